// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Options that several subcommands share.

use crate::live::lean;
use crate::model::frame::Frame;
use crate::model::names::Pattern;
use crate::model::recording::{MAX_DEPTH, Recording, State};
use crate::output::terminal;
use crate::readers::program::Program;

/// How a result is printed.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum TableOrJson {
    /// Columns for people
    #[default]
    Table,
    /// One object for programs
    Json,
}

/// Chooses frames by name and by file.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Filter {
    /// Only functions whose name contains TEXT, or matches it if it has * or ? (repeatable)
    #[arg(long, visible_alias = "function", value_name = "TEXT")]
    name: Vec<Pattern>,

    /// Only functions whose source file or binary contains or matches TEXT (repeatable)
    #[arg(long, value_name = "TEXT")]
    file: Vec<Pattern>,
}

impl Filter {
    /// The message for an empty result, so that a misspelt filter is not taken for a pass.
    pub fn none_passes(count: usize) -> String {
        format!("none of the {count} functions passes the filters")
    }

    pub fn accepts(&self, frame: &Frame) -> bool {
        let has_name = |pattern: &Pattern| {
            (frame.names()).any(|name| pattern.is_part_of(name) || pattern.matches_function(name))
        };
        let has_file = |pattern: &Pattern| {
            let mut paths = frame.file.iter().chain(&frame.binary);
            paths.any(|path| pattern.is_part_of(path) || pattern.matches_path(path))
        };
        (self.name.is_empty() || self.name.iter().any(has_name))
            && (self.file.is_empty() || self.file.iter().any(has_file))
    }
}

/// The size of the stack that depths are compared with.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct StackSize {
    /// The size of the kernel's stacks, such as 8k [default: the recorded one, or else 16k]
    #[arg(long, value_name = "BYTES", value_parser = parse_stack_size)]
    stack_size: Option<u64>,
}

impl StackSize {
    pub fn apply(&self, recording: &mut Recording) {
        let Some(size) = self.stack_size else { return };
        for run in &mut recording.runs {
            if !run.stack_size_assumed && run.stack_size != size {
                let real = run.stack_size;
                run.notes.push(format!(
                    "The stack had {real} bytes, not the {size} of --stack-size."
                ));
            }
        }
        recording.set_stack_size(size);
    }
}

fn parse_stack_size(text: &str) -> Result<u64, &'static str> {
    Some(parse_bytes(text)?)
        .filter(|size| (1024..=MAX_DEPTH).contains(size))
        .ok_or("a stack has between 1k and 16384k bytes")
}

pub fn parse_bytes(text: &str) -> Result<u64, &'static str> {
    let lower = text.to_ascii_lowercase();
    let kibibytes = ["k", "kb", "kib"]
        .iter()
        .find_map(|unit| lower.strip_suffix(unit));
    let unit = if kibibytes.is_some() { 1024 } else { 1 };
    let number = kibibytes.unwrap_or(text).trim().parse::<u64>().ok();
    (number.and_then(|number| number.checked_mul(unit)))
        .ok_or("give a number of bytes, such as 8192 or 8k")
}

pub fn parse_lean_bound(text: &str) -> Result<u64, String> {
    let (least, most) = (lean::BOUNDS.start(), lean::BOUNDS.end());
    Some(parse_bytes(text)?)
        .filter(|bytes| lean::BOUNDS.contains(bytes))
        .ok_or_else(|| format!("give between {least} and {most} bytes"))
}

/// Chooses sleeps by their state.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct States {
    /// Only sleeps in these states (separated by commas)
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    pub state: Vec<State>,
}

impl States {
    pub fn apply(&self, recording: &mut Recording) {
        if let Some(sleeps) = recording.sleeps.as_mut().filter(|_| !self.state.is_empty()) {
            sleeps.keep_states(&self.state);
        }
    }
}

/// Drops calls from the chains that are searched.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct ExcludedCalls {
    /// Do not follow calls to these functions; * and ? are wildcards (repeatable, or separated by
    /// commas)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub exclude: Vec<Pattern>,
}

impl ExcludedCalls {
    /// Prints a note for each pattern that has no effect, since it may be misspelt.
    pub fn note_unused(&self, program: &Program) {
        for pattern in self
            .exclude
            .iter()
            .filter(|pattern| !program.mentions(pattern))
        {
            terminal::note(format_args!("--exclude {pattern} matches no function"));
        }
    }
}
