// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Predictions as JSON and as tables.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use crate::analyses::headroom::{Confidence, Headroom, Listed, Part, Unresolved};
use crate::model::frame::JSON_FORMAT;
use crate::model::recording::Recording;
use crate::output::report::rows::{self, ShownRow};
use crate::output::report::{phrases, write_omitted_count};
use crate::output::terminal::Align::{Left, Right};
use crate::output::terminal::{BAD, BOLD, Output, PLAIN, Table, WARNING};

#[derive(Serialize)]
pub struct Report {
    format: u32,
    /// How many predictions there are before `--top`.
    count: usize,
    predictions: Vec<Listed>,
    unresolved_calls: Unresolved,
    notes: Vec<String>,
}

impl Report {
    pub fn new(headroom: &Headroom<'_>, top: usize, notes: Vec<String>) -> Result<Self> {
        Ok(Self {
            format: JSON_FORMAT,
            count: headroom.count(),
            predictions: headroom.list(top)?,
            unresolved_calls: headroom.unresolved,
            notes,
        })
    }

    pub fn deepest(&self) -> Option<&Listed> {
        self.predictions
            .iter()
            .rev()
            .max_by_key(|listed| listed.depth)
    }

    /// Writes the rows of the first `detailed` predictions, and then a line for each prediction.
    pub fn write(&self, recording: &Recording, detailed: usize, out: &mut Output) -> Result<()> {
        for listed in self.predictions.iter().take(detailed) {
            write_rows(listed, out)?;
            writeln!(out)?;
        }
        let mut table = Table::new([
            ("DEPTH", Right),
            ("OBSERVED", Right),
            ("PREDICTED", Right),
            ("CONFIDENCE", Left),
            ("STACK", Left),
            ("BELOW", Left),
            ("LARGEST PREDICTED FRAMES", Left),
        ]);
        for listed in &self.predictions {
            table.row(
                if listed.left < 0 { BAD } else { PLAIN },
                [
                    listed.depth.to_string(),
                    listed.observed.to_string(),
                    listed.predicted.to_string(),
                    listed.confidence.name().to_owned(),
                    listed.stack.name().to_owned(),
                    listed.start.name(),
                    phrases::largest_frames(listed.predicted_rows()),
                ],
            );
        }
        table.write(out)?;
        write_omitted_count(out, self.count, self.predictions.len(), "predictions")?;
        self.notes
            .iter()
            .try_for_each(|note| out.line(WARNING, note))?;
        self.write_summary(recording, out)
    }

    fn write_summary(&self, recording: &Recording, out: &mut Output) -> Result<()> {
        let Some(first) = self.deepest() else {
            return Ok(writeln!(
                out,
                "No static chain goes far below what was observed."
            )?);
        };
        let usage = recording.usages().find(|usage| usage.stack == first.stack);
        let observed = usage.map_or(0, |usage| usage.depth);
        let outcome = match first.left {
            ..0 => format!("overflows it by {}", -first.left),
            left => format!("leaves {left}"),
        };
        let (stack, depth) = (first.stack.name(), first.depth);
        let summary = format!(
            "The {stack} stack reached {observed} bytes. The deepest prediction, {depth}, \
             {outcome}."
        );
        writeln!(out)?;
        Ok(out.line(if first.left < 0 { BAD } else { BOLD }, &summary)?)
    }
}

fn write_rows(listed: &Listed, out: &mut Output) -> Result<()> {
    let Listed {
        depth,
        observed,
        predicted,
        ..
    } = listed;
    let basis = match listed.confidence {
        Confidence::Observed => "from calls that were all observed".to_owned(),
        level => format!("with {} confidence", level.name()),
    };
    let start = listed.start.name();
    let title = match observed {
        0 => format!("{depth} bytes below {start}, whose callers are not known, predicted {basis}"),
        _ => format!(
            "{depth} bytes: {observed} observed on entering {start}, and {predicted} predicted {basis}"
        ),
    };
    out.line(BOLD, &title)?;
    let mut table = Table::new([
        ("DEPTH", Right),
        ("SIZE", Right),
        ("PART", Left),
        ("LOCATION", Left),
        ("POINTER", Left),
        ("SOURCE", Left),
        ("LARGEST LOCALS", Left),
    ]);
    for marked in listed
        .rows
        .chunk_by(|a, b| (a.part, &a.pointer) == (b.part, &b.pointer))
    {
        let (part, pointer) = (marked[0].part, &marked[0].pointer);
        let is_predicted = !part.is_caller() && part != Part::Entered;
        let shown = marked.iter().map(|marked| ShownRow::of_row(&marked.row));
        let own_bytes: u64 = marked.iter().map(|marked| marked.row.size).sum();
        for row in rows::fold(
            shown.collect(),
            own_bytes.saturating_add_signed(listed.left),
        ) {
            table.row(
                if is_predicted { WARNING } else { PLAIN },
                [
                    row.depth_cell(),
                    row.size_cell(),
                    part.label().to_owned(),
                    row.location.to_string(),
                    pointer.clone().unwrap_or_default(),
                    phrases::line(row.source),
                    phrases::locals(row.locals),
                ],
            );
            if let Some(remark) = row.remark {
                table.remark(WARNING, remark);
            }
        }
    }
    Ok(table.write(out)?)
}
