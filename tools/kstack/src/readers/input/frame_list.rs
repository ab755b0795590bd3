// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads any text that lists frames, as people save or paste it.
//!
//! Lines that are nothing like a frame's, such as titles and prompts, are passed over. One that is
//! like a frame's but cannot be read is an error, so that a gate never misses a frame.

use anyhow::{Result, anyhow};

use super::frames_table::{Columns, is_sentence};
use super::{FunctionLimit, build_log, checkstack, frames_json, stack_usage};
use crate::model::frame::{Evidence, Frame};
use crate::readers::content::INPUT_ADVICE;
use crate::readers::text;

/// How much of a bad line an error shows.
const QUOTED_CHARS: usize = 60;

pub(super) fn parse(text: &str, function_limit: &FunctionLimit) -> Result<Vec<Frame>> {
    let json = text::unfenced(text);
    if text::is_json(json) {
        return frames_json::parse(json, function_limit);
    }
    let text = text::plain(text);
    let lines = (1..).zip(text::lines(&text).map(text::unquoted));
    let lines = lines.filter(|(_, line)| !line.is_empty());
    if build_log::has_frame_warning(&text) {
        let frames = build_log::parse(lines)?;
        function_limit.add(frames.len())?;
        return Ok(frames);
    }
    let count = text::lines(&text).filter(|line| !line.is_empty()).count();
    function_limit.add(count)?;
    let mut frames: Vec<Frame> = Vec::with_capacity(count);
    let (mut columns, mut last_row) = (None, 0);
    for (number, line) in lines.clone() {
        let frame = if let Some(heading) = Columns::parse(line) {
            (columns, last_row) = (Some(heading), number);
            continue;
        } else if let Some(frame) = columns.and_then(|columns| columns.parse_row(line)) {
            // A sentence may follow the table, but not touch its last row.
            if last_row + 1 < number && frame.as_ref().is_ok_and(is_sentence) {
                continue;
            }
            last_row = number;
            frame
        } else if checkstack::is_line(line) {
            checkstack::parse_line(line)
        } else if stack_usage::is_line(line) {
            stack_usage::parse_line(line, frames.last())
        } else {
            continue;
        };
        frames.push(frame.map_err(|cause| {
            anyhow!(
                "line {number}: {cause}: `{}`; correct or remove the line",
                quoted(line)
            )
        })?);
    }
    if frames
        .iter()
        .any(|frame| frame.evidence == Evidence::Checkstack)
    {
        checkstack::remove_repeats(&mut frames);
    }
    match lines.clone().next() {
        Some((number, line)) if frames.is_empty() => Err(anyhow!(
            "it is not an ELF file, nor a list of frames (line {number} is `{}`); {INPUT_ADVICE}",
            quoted(line)
        )),
        _ => Ok(frames),
    }
}

fn quoted(line: &str) -> String {
    line.chars().take(QUOTED_CHARS).collect()
}
