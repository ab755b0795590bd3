// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack check`.

mod config;
mod findings;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::binaries::BinaryColumn;
use super::frames::write_table;
use super::options::{Filter, TableOrJson, parse_bytes};
use crate::analyses::delta::{self, Change};
use crate::model::frame::{self, Frame, JSON_FORMAT, Kind, Obstacle};
use crate::model::names::Pattern;
use crate::output::progress::Progress;
use crate::output::terminal::{self, BAD, GOOD, Output, WARNING};
use crate::readers::binary::Detail;
use crate::readers::input::Reader;
use findings::Sources;

const EXAMPLES: &str = "\
Examples:
  kstack check build/
  kstack check --limit 1024 driver.ko
  kstack check --baseline baseline.json --max-growth 64 vmlinux";

/// The kernel's own defaults for 64-bit and 32-bit machines.
const DEFAULT_LIMIT: u64 = 2048;
const DEFAULT_LIMIT_32_BIT: u64 = 1280;
/// The obstacles that keep a check from passing, each with the words before the functions' names.
const UNMEASURED: [(Obstacle, &str); 3] = [
    (Obstacle::UnknownInstruction, "an unknown instruction is in"),
    (
        Obstacle::FramePointer,
        "call frame information stops at the frame pointer in",
    ),
    (
        Obstacle::NoCallFrameInformation,
        "call frame information is missing for",
    ),
];
/// How many functions a note names.
const MAX_NAMED: usize = 5;

/// Fail if a frame is too large or has grown
///
/// Exits 1 if a frame exceeds the limit, or has grown since the baseline by more than is allowed.
/// Otherwise it exits 2 if some code could not be measured, and names it. Each finding is also
/// printed on standard error, as FILE:LINE: error: MESSAGE.
///
/// kstack counts the whole frame, so its figure is a little above the one in the compiler's
/// -Wframe-larger-than warning. gcc's counts only the locals. clang's also counts the saved
/// registers, but on x86 neither the return address nor pushed arguments.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Anything that `kstack frames` reads
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// The largest frame that passes [default: CONFIG_FRAME_WARN from the build's .config, or 2048,
    /// or 1280 for 32-bit code]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    limit: Option<u64>,

    /// An earlier build, or its `kstack frames --format json`
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,

    /// How much a frame may grow over the baseline
    #[arg(long, value_name = "BYTES", default_value_t = 0, value_parser = parse_bytes, requires = "baseline")]
    max_growth: u64,

    /// Let these functions pass; * and ? are wildcards (repeatable, or separated by commas)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    exclude: Vec<Pattern>,

    #[command(flatten)]
    filter: Filter,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: TableOrJson,
}

#[derive(Serialize)]
struct Report<'a> {
    format: u32,
    passed: bool,
    limit: u64,
    /// `--limit`, the path of a .config, or `default`.
    limit_source: String,
    checked: usize,
    over_limit: Vec<&'a Frame>,
    #[serde(serialize_with = "as_rows")]
    grown: Vec<Change<'a>>,
    unbounded: Vec<&'a Frame>,
    partial: Vec<&'a Frame>,
    /// How many files and functions have code that could not be measured.
    unmeasured: usize,
}

fn as_rows<S: serde::Serializer>(changes: &[Change<'_>], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(changes.iter().copied().map(super::delta::Row::new))
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let reader = match self.baseline {
            Some(_) => Reader::for_comparison(),
            None => Reader::new(Detail::Frames),
        };
        let reader = reader.with_observer(Progress);
        let baseline = (self.baseline.as_ref()).map(|path| reader.frames(&[path]));
        let baseline = baseline.transpose()?;
        let limit = match self.limit {
            Some(limit) => Some((limit, "--limit".to_owned())),
            None => config::frame_warn(&self.paths[0])?,
        };
        let least_limit = limit
            .as_ref()
            .map_or(DEFAULT_LIMIT_32_BIT, |(limit, _)| *limit);
        let sources = Sources::new(least_limit, baseline.as_deref());
        let mut frames = reader.frames_by(&self.paths, |input| sources.frames_of(input))?;
        frame::sort_largest_first(&mut frames);
        let (limit, limit_source) =
            limit.unwrap_or_else(|| (default_limit(&frames), "default".to_owned()));

        let checked: Vec<&Frame> = frames.iter().filter(|frame| self.covers(frame)).collect();
        ensure!(
            !checked.is_empty(),
            "{}, so nothing was checked",
            Filter::none_passes(frames.len())
        );
        let grown = match &baseline {
            Some(baseline) => self.grown(baseline, &frames)?,
            None => Vec::new(),
        };
        let checked_where = |is_wanted: &dyn Fn(&Frame) -> bool| -> Vec<&Frame> {
            checked
                .iter()
                .copied()
                .filter(|frame| is_wanted(frame))
                .collect()
        };
        let over_limit = checked_where(&|frame| frame.size > limit);
        let mut unmeasured = reader.unmeasured();
        for (obstacle, words) in UNMEASURED {
            let frames = checked_where(&|frame| frame.obstacle == Some(obstacle));
            if !frames.is_empty() {
                terminal::note(format_args!(
                    "not measured: {words} {}; --exclude lets a function pass",
                    some_names(&frames)
                ));
            }
            unmeasured += frames.len();
        }
        let has_failed = !over_limit.is_empty() || !grown.is_empty();
        let report = Report {
            format: JSON_FORMAT,
            passed: !has_failed && unmeasured == 0,
            limit,
            limit_source,
            checked: checked.len(),
            over_limit,
            grown,
            unbounded: checked_where(&|frame| frame.kind == Kind::Unbounded),
            partial: checked_where(&|frame| frame.kind == Kind::Partial),
            unmeasured,
        };

        let mut out = Output::stdout();
        match self.format {
            TableOrJson::Table => self.write(
                &mut out,
                &report,
                checked[0],
                BinaryColumn::for_frames(&frames),
            )?,
            TableOrJson::Json => out.write_json(&report)?,
        }
        out.flush()?;
        sources.print(&report);
        ensure!(
            has_failed || report.passed,
            "the check cannot pass, because some code was not measured"
        );
        Ok(ExitCode::from(u8::from(has_failed)))
    }

    /// Whether `frame` passes the filters and is not excluded.
    fn covers(&self, frame: &Frame) -> bool {
        let excludes = |pattern: &Pattern| frame.names().any(|name| pattern.matches_function(name));
        self.filter.accepts(frame) && !self.exclude.iter().any(excludes)
    }

    /// The functions that grew too much. New functions are not among them; only the limit applies
    /// to those.
    fn grown<'a>(&self, baseline: &'a [Frame], frames: &'a [Frame]) -> Result<Vec<Change<'a>>> {
        let mut changes = delta::compare(baseline, frames);
        changes.retain(|change| matches!(change, Change::Kept(..)));
        ensure!(
            !changes.is_empty(),
            "the baseline has no function in common with the build; is it of the same code?"
        );
        ensure!(
            !changes.iter().any(|change| change.may_hide_growth()),
            "a build log or a checkstack list leaves out a part of each frame, so it can be checked \
             only against a baseline of its own kind"
        );
        changes.retain(|change| {
            let has_grown = u64::try_from(change.growth()).is_ok_and(|g| g > self.max_growth);
            (has_grown || change.lost_bound()) && self.covers(change.frame())
        });
        Ok(changes)
    }

    fn write(
        &self,
        out: &mut Output,
        report: &Report<'_>,
        largest: &Frame,
        binary_column: BinaryColumn,
    ) -> io::Result<()> {
        let Report { checked, .. } = report;
        let limit = format!(
            "the limit of {} bytes ({})",
            report.limit, report.limit_source
        );
        let (style, word) = match report.unmeasured {
            0 => (GOOD, "ok"),
            _ => (WARNING, "incomplete"),
        };
        match report.over_limit.len() {
            0 => {
                let largest = format!("the largest is {}, {}", largest.function, largest.size);
                out.line(
                    style,
                    &format!("{word}: {checked} frames within {limit}; {largest}"),
                )?;
            }
            count => {
                out.line(
                    BAD,
                    &format!("FAIL: {count} of {checked} frames over {limit}"),
                )?;
                write_table(out, report.over_limit.iter().copied(), binary_column)?;
                if largest.binary.is_some() {
                    writeln!(out, "To see what fills one: kstack explain PATH FUNCTION")?;
                }
            }
        }

        let growth = format!("grew by more than {} bytes", self.max_growth);
        match report.grown.len() {
            0 if self.baseline.is_none() => {}
            0 => out.line(style, &format!("{word}: no frame {growth}"))?,
            count => {
                out.line(BAD, &format!("FAIL: {count} of {checked} frames {growth}"))?;
                super::delta::table(&report.grown).write(out)?;
            }
        }

        for (frames, part) in [
            (&report.unbounded, "the fixed part of an unbounded frame"),
            (&report.partial, "the known part of a partial frame"),
        ] {
            if !frames.is_empty() {
                let names = some_names(frames);
                out.line(WARNING, &format!("note: only {part} counts: {names}"))?;
            }
        }
        Ok(())
    }
}

/// The limit for code without a configuration. Text inputs may not name their machine.
fn default_limit(frames: &[Frame]) -> u64 {
    let mut arches = frames.iter().filter_map(|frame| frame.arch).peekable();
    if arches.peek().is_some() && arches.all(|arch| arch.word_size() == 4) {
        DEFAULT_LIMIT_32_BIT
    } else {
        DEFAULT_LIMIT
    }
}

/// The first few names of `frames`, and how many more there are.
fn some_names(frames: &[&Frame]) -> String {
    let named = frames
        .iter()
        .take(MAX_NAMED)
        .map(|frame| frame.function.as_str());
    let names = named.collect::<Vec<_>>().join(", ");
    match frames.len().saturating_sub(MAX_NAMED) {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}
