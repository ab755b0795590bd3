// SPDX-License-Identifier: GPL-2.0

//! Options that several subcommands share.

use crate::frame::Frame;
use crate::names::Pattern;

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
    /// Says why a result is empty, so that a misspelt filter is not taken for good news.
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
