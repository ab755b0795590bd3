// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads a line that names a code address in a backtrace.
//!
//! ```text
//! ? name+0x1c/0x90 [module]           the kernel, with a `?` if the unwinder did not confirm it
//! name (file.c:20) module             after decode_stacktrace.sh
//! name+0x1c/0x90 file.c:20 [module]   syzbot
//! callee from name+0x1c/0x90          32-bit ARM
//! RIP: 0010:name+0x1c/0x90            a register, which may be decoded too
//! ```
//!
//! A log's prefix can be anything, so only the word just before the name is looked at.

use crate::model::names;
use crate::model::recording::{BacktraceFrame, Location};
use crate::model::source::{self, SourceFrame, SourceLine};

/// How many words of a line are searched.
const MAX_WORDS: usize = 100;

/// What a line says of its address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It is the next frame.
    Frame,
    /// It was found on the stack, and may be left over from an earlier call.
    Guess,
    /// Code was interrupted there. x86 does not repeat it among the frames.
    InstructionPointer,
    /// Code was interrupted there, and the frames repeat it.
    ProgramCounter,
    /// It is in the link register, which holds the caller until a function has saved it.
    LinkRegister,
}

pub struct FrameLine {
    pub role: Role,
    pub frame: BacktraceFrame,
}

pub fn parse(line: &str) -> Option<FrameLine> {
    if !line.contains("+0x") && !line.contains(" (") {
        return None;
    }
    let words: Vec<&str> = line.split_whitespace().take(MAX_WORDS).collect();
    let (first, last) = find_name(&words)?;
    let name = words[first..=last].join(" ");
    // A prefix or a segment may touch the name. Rust's names have colons only in pairs.
    let (touches_prefix, name) = match name.split_once("0010:") {
        Some((_, name)) => (false, name),
        None if name.starts_with('<') && !name.starts_with("<0") => (false, &*name),
        None => name
            .rsplit_once([']', ';'])
            .filter(|_| !name.contains("::"))
            .map_or((false, &*name), |(_, name)| (true, name)),
    };
    let before = &words[..first];
    let role = match (touches_prefix, before) {
        (true, _) | (_, []) => Role::Frame,
        (_, [.., "?"]) => Role::Guess,
        (_, [.., "from"]) => Role::Frame,
        (_, [.., "pc" | "epc", ":"]) => Role::ProgramCounter,
        (_, [.., "lr" | "ra", ":"]) => Role::LinkRegister,
        _ if before
            .iter()
            .any(|word| word.ends_with("RIP:") || word.ends_with("EIP:"))
            || before.ends_with(&["PC", "is", "at"]) =>
        {
            Role::InstructionPointer
        }
        // Lockdep's list of held locks, and an old kernel's first line of an oops.
        _ if before.iter().any(|word| matches!(*word, "at:" | "IP:")) => return None,
        (_, [.., word]) if word.ends_with("]?") => Role::Guess,
        (_, [.., word]) if is_prefix(word) => Role::Frame,
        _ => return None,
    };
    let after = &words[last + 1..];
    // arm64 marks a frame that it took from the link register, which may be stale.
    let role = if after.last() == Some(&"(L)") {
        Role::LinkRegister
    } else {
        role
    };
    let name = name.trim_start_matches('(');
    let mut frame = BacktraceFrame::new(Location::parse(&[name])?);
    frame.location.module = module(after, &frame.location);
    frame.source = Vec::from_iter(after.iter().rev().find_map(|word| parse_source(word)).map(
        |source| SourceFrame {
            function: Some(frame.location.function.clone()),
            source,
        },
    ));
    Some(FrameLine { role, frame })
}

/// The first and the last word of the name.
fn find_name(words: &[&str]) -> Option<(usize, usize)> {
    let has_offset = |word: &&str| {
        word.split_once("+0x")
            .is_some_and(|(_, rest)| rest.contains("/0x"))
    };
    if let Some(index) = words.iter().rposition(has_offset) {
        return Some((index, index));
    }
    let starts_sources = |word: &&str| {
        word.starts_with('(') && (parse_source(word).is_some() || word.starts_with("(??:"))
    };
    let last = words.iter().position(starts_sources)?.checked_sub(1)?;
    // A demangled Rust name has spaces between its angle brackets.
    let mut open = 0;
    let first = (0..=last).rev().find(|&index| {
        let word = words[index].replace("->", "");
        open += word.matches('>').count() as isize - word.matches('<').count() as isize;
        open <= 0
    });
    Some((first.unwrap_or(last), last))
}

/// Whether a log's prefix, a quotation mark or an address can end in `word`.
fn is_prefix(word: &str) -> bool {
    let is_time = word.starts_with(|c: char| c.is_ascii_digit()) && word.contains([':', '.']);
    is_time || word.ends_with([']', ':', '>', '|', ';', '#', '*'])
}

/// Reads `FILE:LINE`, which may be in brackets. A decoded line may lack the number.
fn parse_source(word: &str) -> Option<SourceLine> {
    let (file, line) = word.trim_matches(['(', ')']).rsplit_once(':')?;
    let is_line = line == "?" || line.parse::<u32>().is_ok();
    (is_line && source::is_source_file(file)).then(|| SourceLine {
        file: Some(file.to_owned()),
        line: line.parse().ok(),
    })
}

/// The module among the words `after` a name. decode_stacktrace.sh drops its brackets.
fn module(after: &[&str], location: &Location) -> Option<String> {
    let bracketed = after.iter().find_map(|word| word.strip_prefix('['));
    let bare = || {
        let closing = after
            .iter()
            .rposition(|word| word.contains(':') && word.ends_with(')') || word.ends_with("))"))?;
        after
            .get(closing + 1)
            .copied()
            .filter(|_| location.offset.is_none())
    };
    let name = bracketed.or_else(bare)?.trim_end_matches([']', ')']);
    names::is_module_name(name).then(|| name.to_owned())
}
