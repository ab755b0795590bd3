// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The differences between the chains of two recordings, as text.

use std::cmp::Reverse;
use std::io::{Result, Write};

use crate::analyses::growth::{FramePair, Pair, Source};
use crate::model::recording::Stack;
use crate::output::terminal::Align::{Left, Right};
use crate::output::terminal::{BAD, BOLD, GOOD, Output, PLAIN, Table};

/// How many pairs get their frames shown, and how many frames a sentence names.
const DETAILED: usize = 5;

pub fn name(pair: &Pair) -> String {
    let name = pair.name.name();
    let stack = if pair.stack == Stack::Interrupt {
        ", on the interrupt stack"
    } else {
        ""
    };
    match pair.source {
        Source::Chain => format!("the chain through {name}{stack}"),
        Source::EntryPoint => format!("{name} with its callees{stack}"),
        Source::Functions => format!("the module's deepest call below {name}{stack}"),
        Source::Peak => format!("the peak in {name}{stack}"),
    }
}

/// The old and the new bytes, what explains the difference, and what landed on top.
pub fn change(pair: &Pair) -> String {
    let mut text = match (pair.old, pair.new, pair.change()) {
        (Some(old), Some(new), Some(change)) => format!("{old} to {new} bytes ({change:+})"),
        (_, Some(new), _) => format!("{new} bytes, only in the new recording"),
        (old, ..) => format!("{} bytes, only in the old recording", old.unwrap_or(0)),
    };
    if pair.is_other_path() {
        text += ", by another path through the same code";
    } else if pair.change() > Some(pair.growth as i64) {
        text += &format!(", of which changed code explains {}", pair.growth);
    }
    if pair.old_on_top + pair.new_on_top > 0 {
        let (old, new) = (pair.old_on_top, pair.new_on_top);
        text += &format!("; interrupts or preemption on top added {old} and {new}");
    }
    text
}

/// One line that says how a pair has grown.
pub fn sentence(pair: &Pair) -> String {
    let mut causes = Vec::from_iter(pair.frames.iter().filter(|it| it.counts && it.change() > 0));
    causes.sort_by_key(|it| Reverse(it.change()));
    let causes = causes
        .iter()
        .take(DETAILED)
        .map(|it| format!("{} {:+}", it.location.name(), it.change()));
    let causes = Vec::from_iter(causes).join(", ");
    let colon = if causes.is_empty() { "" } else { ": " };
    format!(
        "{} grew by {} bytes, {}{colon}{causes}",
        name(pair),
        pair.growth,
        change(pair)
    )
}

/// The old size, the new size, the change, a note and the function.
pub fn cells(frame: &FramePair) -> [String; 5] {
    let size = |size: Option<u64>| size.map_or("-".to_owned(), |it| it.to_string());
    let note = match (frame.old, frame.new) {
        _ if frame.change() == 0 => "",
        _ if !frame.counts => "other path",
        (None, _) => "added",
        (_, None) => "removed",
        _ => "resized",
    };
    let change = Some(frame.change())
        .filter(|&it| it != 0)
        .map(|it| format!("{it:+}"));
    [
        size(frame.old),
        size(frame.new),
        change.unwrap_or_default(),
        note.to_owned(),
        frame.location.name(),
    ]
}

/// How many of all the `pairs` grew, shrank and so on.
pub fn summary(pairs: &[Pair]) -> String {
    let count =
        |is_counted: &dyn Fn(&Pair) -> bool| pairs.iter().filter(|it| is_counted(it)).count();
    format!(
        "{} chains paired: {} grew, {} shrank, {} took another path; {} only new, {} only old",
        count(&|it| it.change().is_some()),
        count(&|it| it.growth > 0 && it.old.is_some()),
        count(&Pair::has_shrunk),
        count(&Pair::is_other_path),
        count(&|it| it.old.is_none()),
        count(&|it| it.new.is_none()),
    )
}

/// Writes the frames that differ in the first few pairs, and a line for each of the others.
pub fn write(pairs: &[&Pair], out: &mut Output) -> Result<()> {
    let is_detailed = |it: &&&Pair| it.growth > 0 || it.change().is_some();
    let detailed = pairs.iter().take_while(is_detailed).take(DETAILED).count();
    for pair in &pairs[..detailed] {
        out.line(BOLD, &format!("{}: {}", name(pair), change(pair)))?;
        let mut table = Table::new([
            ("OLD", Right),
            ("NEW", Right),
            ("CHANGE", Right),
            ("NOTE", Left),
            ("FUNCTION", Left),
        ]);
        for frame in pair.frames.iter().filter(|it| it.change() != 0) {
            let style = match frame.change() {
                _ if !frame.counts => PLAIN,
                1.. => BAD,
                _ => GOOD,
            };
            table.row(style, cells(frame));
        }
        table.write(out)?;
        writeln!(out)?;
    }
    for pair in &pairs[detailed..] {
        out.line(
            if pair.growth > 0 { BAD } else { PLAIN },
            &format!("{}: {}", name(pair), change(pair)),
        )?;
    }
    Ok(())
}
