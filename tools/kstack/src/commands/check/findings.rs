// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Prints what fails a check as a compiler prints errors, so that editors and CI pick it up.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use super::Report;
use crate::model::frame::{Address, Frame};
use crate::model::source::SourceLine;
use crate::output::terminal;
use crate::readers::input::Input;

/// The lines at which functions start, by their binaries and addresses.
type Lines = HashMap<(Option<Arc<str>>, Option<Address>), SourceLine>;

/// Looks up, while its binary is open, the source of each frame that may turn out to fail.
pub struct Sources<'a> {
    least_limit: u64,
    /// The name and the size of each frame of the baseline.
    baseline: Option<HashSet<(&'a str, u64)>>,
    lines: Mutex<Lines>,
}

impl<'a> Sources<'a> {
    pub fn new(least_limit: u64, baseline: Option<&'a [Frame]>) -> Self {
        let key = |frame: &'a Frame| (frame.function.as_str(), frame.size);
        Self {
            least_limit,
            baseline: baseline.map(|frames| frames.iter().map(key).collect()),
            lines: Mutex::default(),
        }
    }

    pub fn frames_of(&self, input: Input) -> Vec<Frame> {
        let Input::Binary(binary) = &input else {
            return input.into_frames();
        };
        let may_fail = |frame: &Frame| {
            let has_changed =
                |old: &HashSet<_>| !old.contains(&(frame.function.as_str(), frame.size));
            frame.size > self.least_limit || self.baseline.as_ref().is_some_and(has_changed)
        };
        let frames = Vec::from_iter(binary.functions().iter().map(|it| binary.frame(it)));
        let mut suspects = binary
            .functions()
            .iter()
            .zip(&frames)
            .filter(|it| may_fail(it.1))
            .peekable();
        if let Some(debug_info) = suspects.peek().and_then(|_| binary.debug_info().ok()) {
            let lines = Vec::from_iter(suspects.filter_map(|(function, frame)| {
                let outermost = debug_info
                    .source_frames(debug_info.entry(function))
                    .ok()?
                    .pop()?;
                Some(((frame.binary.clone(), frame.address), outermost.source))
            }));
            self.lines
                .lock()
                .iter_mut()
                .for_each(|known| known.extend(lines.clone()));
        }
        frames
    }

    pub fn print(&self, report: &Report<'_>) {
        let lines = self.lines.lock();
        let print = |frame: &Frame, message: String| {
            let known = lines
                .iter()
                .find_map(|it| it.get(&(frame.binary.clone(), frame.address)));
            let position = match (known.filter(|it| it.file.is_some()), frame.line) {
                (Some(source), _) => source.to_string(),
                (None, Some(line)) => format!("{}:{line}", frame.origin()),
                (None, None) => frame.origin().to_owned(),
            };
            let position = if position.is_empty() {
                "kstack"
            } else {
                &position
            };
            terminal::error_at(position, format_args!("'{}' {message}", frame.function));
        };
        for frame in &report.over_limit {
            print(
                frame,
                format!(
                    "has a frame of {} bytes, over the limit of {}",
                    frame.size, report.limit
                ),
            );
        }
        for change in &report.grown {
            let (old, new) = change.sizes();
            let (old, new) = (old.unwrap_or(0), new.unwrap_or(0));
            print(
                change.frame(),
                match change.lost_bound() {
                    true => format!("had a frame of {old} bytes, which is now unbounded"),
                    false => format!("has a frame that grew from {old} to {new} bytes"),
                },
            );
        }
    }
}
