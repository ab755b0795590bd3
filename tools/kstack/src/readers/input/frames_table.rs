// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads the table that `kstack frames` and `kstack check` print.

use anyhow::{Result, anyhow};

use crate::model::frame::{Frame, Kind, parse_size};
use crate::model::source;

/// Which of the optional columns a table has.
#[derive(Clone, Copy)]
pub(super) struct Columns {
    has_kind: bool,
    has_binary: bool,
    has_file: bool,
}

/// Whether `word` is a source file's path, with or without a line.
pub(super) fn is_source_file(word: &str) -> bool {
    source::is_source_file(split_line(word).0)
}

fn split_line(source: &str) -> (&str, Option<u32>) {
    let numbered = source
        .rsplit_once(':')
        .and_then(|(file, line)| Some((file, Some(line.parse().ok()?))));
    numbered.unwrap_or((source, None))
}

fn is_binary(word: &str) -> bool {
    word.starts_with("vmlinu") || word.ends_with(".ko") || word.ends_with(".o")
}

/// Whether a row's function is only several plain words, as in a sentence that starts with a number.
pub(super) fn is_sentence(row: &Frame) -> bool {
    let name = &row.function;
    name.contains(' ') && !name.contains("::") && !name.contains(['<', '[']) && !name.ends_with(')')
}

impl Columns {
    /// Reads the line of headings.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.strip_prefix("SIZE")?.split_whitespace().collect();
        let (["KIND", "FUNCTION", rest @ ..] | ["FUNCTION", rest @ ..]) = &words[..] else {
            return None;
        };
        let is_known = rest
            .iter()
            .all(|heading| matches!(*heading, "BINARY" | "FILE"));
        is_known.then(|| Self {
            has_kind: words[0] == "KIND",
            has_binary: rest.contains(&"BINARY"),
            has_file: rest.contains(&"FILE"),
        })
    }

    /// Reads a row, or returns `None` for a line that does not start with a size.
    pub(super) fn parse_row(self, line: &str) -> Option<Result<Frame>> {
        let (size, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let (size, rest) = (parse_size(size)?, rest.trim_start());
        let (first, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let labelled = [Kind::Bounded, Kind::Unbounded, Kind::Partial]
            .into_iter()
            .find(|kind| kind.label() == first && self.has_kind);
        let (kind, rest) = labelled.map_or((Kind::Fixed, rest), |kind| (kind, after));
        if rest.is_empty() {
            return Some(Err(anyhow!("the row was cut before its function")));
        }

        // Cells are two spaces apart, unless the text was squeezed. Empty ones leave no trace.
        let mut rest = rest.trim_start();
        let is_squeezed = !rest.contains("  ");
        let mut take_last = |is_wanted: &dyn Fn(&str) -> bool| {
            let (before, cell) = rest.rsplit_once(if is_squeezed { " " } else { "  " })?;
            is_wanted(cell).then(|| {
                rest = before.trim_end();
                cell
            })
        };
        let is_file = |cell: &str| is_source_file(cell) || !is_squeezed && !is_binary(cell);
        let file = take_last(&|cell| self.has_file && is_file(cell)).map(split_line);
        let binary = take_last(&|cell| self.has_binary && (is_binary(cell) || !is_squeezed));
        Some(Ok(Frame {
            size,
            kind,
            file: file.map(|(file, _)| file.into()),
            line: file.and_then(|(_, line)| line),
            binary: binary.map(Into::into),
            ..Frame::named(rest)
        }))
    }
}
