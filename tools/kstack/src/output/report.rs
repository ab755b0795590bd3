// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shows a recording in each format.

mod backtraces;
mod coverage;
mod flame;
pub mod growth;
mod html;
mod layers;
mod peaks;
pub mod phrases;
pub mod rows;
mod sleep_phrases;
mod sleeps;
mod stacks;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::analyses::coverage::{self as entry_points, Coverage};
use crate::analyses::headroom::Listed;
use crate::analyses::recorded_binaries::RecordedBinaries;
use crate::model::recording::{OwnCode, Recording};
use crate::output::destination::Destination;
use crate::output::terminal::{Output, PLAIN, WARNING};
use flame::FlameGraph;
pub use html::{growth_page, page as html_page};
use sleep_phrases::Backtraces;

/// How many chains or sleeps a table lists by default.
const TABLE_TOP: usize = 10;
/// How many chains or sleeps a page or a flame graph has by default.
const PAGE_TOP: usize = 200;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Columns for people
    #[default]
    Table,
    /// A recording, which `kstack report` reads
    Json,
    /// One line for each stack, for flame graph tools
    Folded,
    /// A flame graph
    Svg,
    /// One page with everything, which needs no network
    Html,
}

impl Format {
    fn of_file(path: &Path) -> Option<Self> {
        clap::ValueEnum::from_str(path.extension()?.to_str()?, true).ok()
    }
}

/// What a report shows besides the recording itself.
pub struct Findings {
    pub own: OwnCode,
    pub coverage: Vec<Coverage>,
    /// Only a page has room for these.
    pub predictions: Vec<Listed>,
}

impl Findings {
    pub fn new(recording: &Recording, binaries: Option<&RecordedBinaries>) -> Self {
        let named = binaries.iter().flat_map(|it| it.own_modules());
        let own = OwnCode::new(recording, named.map(|(_, name)| name.clone()));
        Self {
            coverage: entry_points::tables(recording, &own, binaries),
            own,
            predictions: Vec::new(),
        }
    }
}

/// The options that say how to show a recording.
#[derive(clap::Args, Default)]
#[command(about = None, long_about = None)]
pub struct View {
    /// What to write [default: by the extension of --output, or else table]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// Write to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// How many chains and sleeps to list; 0 lists all [default: 10 in a table, or else 200]
    #[arg(long, value_name = "COUNT")]
    top: Option<usize>,

    /// In a table, give each sleep its whole backtrace
    #[arg(long)]
    stacks: bool,
}

impl View {
    pub fn destination(&self) -> Result<Destination> {
        self.output
            .as_deref()
            .map_or(Ok(Destination::Stdout), Destination::check)
    }

    pub fn format(&self) -> Format {
        (self
            .format
            .or_else(|| Format::of_file(self.output.as_ref()?)))
        .unwrap_or_default()
    }

    fn top(&self, default: usize) -> usize {
        match self.top {
            Some(0) => usize::MAX,
            top => top.unwrap_or(default),
        }
    }

    /// Writes `recording` in the chosen format.
    pub fn save(
        &self,
        recording: &Recording,
        findings: &Findings,
        destination: &Destination,
    ) -> Result<()> {
        let top = self.top(PAGE_TOP);
        // A flame graph has one unit, so it shows sleeps only in the absence of chains.
        let graph = || match &recording.sleeps {
            Some(sleeps) if !recording.has_stacks() => FlameGraph::of_sleeps(sleeps),
            _ => FlameGraph::of_stacks(recording, top),
        };
        match self.format() {
            Format::Table => destination.write(|out| self.write_table(recording, findings, out)),
            Format::Json => destination.write_recording(recording),
            Format::Folded => destination.write(|out| {
                Ok(graph()
                    .folded()
                    .try_for_each(|line| writeln!(out, "{line}"))?)
            }),
            Format::Svg => destination.write(|out| {
                let graph = graph();
                ensure!(
                    !graph.is_empty(),
                    "nothing with a size or a time was recorded, so there is no flame graph"
                );
                Ok(writeln!(out, "{}", graph.svg()?)?)
            }),
            Format::Html => destination
                .write(|out| Ok(writeln!(out, "{}", html_page(recording, findings, top)?)?)),
        }
    }

    pub fn write_table(
        &self,
        recording: &Recording,
        findings: &Findings,
        out: &mut Output,
    ) -> Result<()> {
        let top = self.top(TABLE_TOP);
        for (index, run) in recording.runs.iter().enumerate().take(top.max(TABLE_TOP)) {
            let label = phrases::run_prefix(recording, index);
            out.line(PLAIN, &format!("{label}{}", phrases::run(run)))?;
        }
        write_omitted_count(out, recording.runs.len(), top.max(TABLE_TOP), "runs")?;
        if let Some(sleeps) = &recording.sleeps {
            let backtraces = if self.stacks {
                Backtraces::Whole
            } else {
                Backtraces::WaitChannel
            };
            sleeps::write(sleeps, top, backtraces, out)?;
        }
        if recording.sleeps.is_none() || recording.has_stacks() {
            stacks::write(recording, findings, top, out)?;
        }
        let notes = phrases::notes(recording);
        if !notes.is_empty() {
            writeln!(out)?;
        }
        Ok(notes.iter().try_for_each(|note| out.line(WARNING, note))?)
    }
}

/// Writes a line that says that only `shown` of `count` things are listed, if that is so.
pub fn write_omitted_count(
    out: &mut Output,
    count: usize,
    shown: usize,
    things: &str,
) -> std::io::Result<()> {
    if count > shown {
        writeln!(
            out,
            "These are {shown} of {count} {things}; --top 0 shows all."
        )?;
    }
    Ok(())
}
