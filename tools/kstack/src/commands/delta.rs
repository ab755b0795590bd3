// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack delta`.

mod chains;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::options::{Filter, parse_bytes};
use crate::analyses::delta::{self, Change};
use crate::model::frame::{Frame, JSON_FORMAT, Kind};
use crate::model::names;
use crate::output::destination::Destination;
use crate::output::progress::Progress;
use crate::output::terminal::{self, Align, BAD, GOOD, Output, PLAIN, Table, escaped};
use crate::readers::input::{HoldsChains, Reader, UNKNOWN_FILE};

const EXAMPLES: &str = "\
Examples:
  kstack delta old/vmlinux new/vmlinux
  kstack delta --min 64 baseline.json build/
  kstack delta --format stackdelta old.su new.su
  kstack delta before.json after.json -o delta.html";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// Columns for people
    #[default]
    Table,
    /// One object for programs
    Json,
    /// The lines of scripts/stackdelta, which leave out added and removed functions
    Stackdelta,
    /// One page, for two recordings or tables
    Html,
}

/// Show the frames that changed, were added or were removed between two builds
///
/// Two recordings or stack_trace tables are compared chain by chain, with the frames that changed each.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The old build: anything that `kstack frames` reads, or else a recording or a table
    old: PathBuf,

    /// The new one
    new: PathBuf,

    /// Only changes of at least this size, up or down
    #[arg(long, value_name = "BYTES", default_value_t = 0, value_parser = parse_bytes)]
    min: u64,

    #[command(flatten)]
    filter: Filter,

    /// How to print the changes [default: by the extension of --output, or else table]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// Write to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// A change as JSON has it.
#[derive(Serialize)]
pub(super) struct Row<'a> {
    file: Option<&'a str>,
    binary: Option<&'a str>,
    function: &'a str,
    old: Option<u64>,
    new: Option<u64>,
    change: i64,
    status: &'static str,
    kind: Kind,
}

impl<'a> Row<'a> {
    pub fn new(change: Change<'a>) -> Self {
        let (frame, (old, new)) = (change.frame(), change.sizes());
        Self {
            file: frame.file.as_deref(),
            binary: frame.binary.as_deref(),
            function: change.function(),
            old,
            new,
            change: change.growth(),
            status: match change {
                Change::Added(_) => "added",
                Change::Removed(_) => "removed",
                Change::Kept(..) => "changed",
            },
            kind: frame.kind,
        }
    }
}

#[derive(Serialize)]
struct Report<'a> {
    format: u32,
    changes: Vec<Row<'a>>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let destination =
            (self.output.as_deref()).map_or(Ok(Destination::Stdout), Destination::check)?;
        for input in [&self.old, &self.new] {
            ensure!(
                !destination.replaces(input),
                "{} is an input; give --output another name",
                input.display()
            );
        }
        let reader = Reader::for_comparison().with_observer(Progress);
        let (old, new) = rayon::join(
            || reader.frames(&[&self.old]),
            || reader.frames(&[&self.new]),
        );
        fn chains_of(frames: &Result<Vec<Frame>>) -> Option<&HoldsChains> {
            frames.as_ref().err()?.downcast_ref()
        }
        match (chains_of(&old), chains_of(&new)) {
            (Some(old), Some(new)) => {
                destination.write(|out| chains::write(&self, &old.0, &new.0, out))?
            }
            (Some(_), None) => bail!(new.err().unwrap_or_else(different_kinds)),
            (None, Some(_)) => bail!(old.err().unwrap_or_else(different_kinds)),
            (None, None) => {
                let (old, new) = (old?, new?);
                destination.write(|out| self.write_frames(&old, &new, out))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn format(&self) -> Format {
        let extension = self
            .output
            .as_ref()
            .and_then(|path| path.extension()?.to_str());
        let of_file = || clap::ValueEnum::from_str(extension?, true).ok();
        self.format.or_else(of_file).unwrap_or_default()
    }

    fn write_frames(&self, old: &[Frame], new: &[Frame], out: &mut Output) -> Result<()> {
        let mut changes = delta::compare(old, new);
        let count = changes.len();
        changes.retain(|change| self.filter.accepts(change.frame()));
        let compared = changes.len();
        if compared == 0 {
            terminal::note(format_args!("{}", Filter::none_passes(count)));
        }
        if changes
            .iter()
            .any(|change| change.counts_differently() && change.differs())
        {
            terminal::note(format_args!(
                "a compiler's warning and checkstack.pl leave out pushed registers, so small changes may not be real"
            ));
        }
        changes.retain(|change| {
            change.differs() && (change.growth().unsigned_abs() >= self.min || change.lost_bound())
        });

        match self.format() {
            Format::Table => {
                table(&changes).write(out)?;
                out.line(PLAIN, &summary(&changes, compared))?;
            }
            Format::Json => out.write_json(&Report {
                format: JSON_FORMAT,
                changes: changes.into_iter().map(Row::new).collect(),
            })?,
            Format::Stackdelta => stackdelta(out, changes)?,
            Format::Html => bail!("a page is for two recordings, and these are builds"),
        }
        Ok(())
    }
}

fn different_kinds() -> anyhow::Error {
    anyhow::anyhow!("one input has frames and the other chains; give two builds or two recordings")
}

pub(super) fn table(changes: &[Change<'_>]) -> Table<6> {
    let mut table = Table::new([
        ("OLD", Align::Right),
        ("NEW", Align::Right),
        ("CHANGE", Align::Right),
        ("NOTE", Align::Left),
        ("FUNCTION", Align::Left),
        ("FILE", Align::Left),
    ]);
    for &change in changes {
        let (old, new) = change.sizes();
        let size = |size: Option<u64>| size.map_or("-".to_owned(), |size| size.to_string());
        let note = match change {
            Change::Added(_) => "added",
            Change::Removed(_) => "removed",
            Change::Kept(..) if change.lost_bound() => "now unbounded",
            Change::Kept(..) => "",
        };
        table.row(
            if change.growth() > 0 || change.lost_bound() {
                BAD
            } else {
                GOOD
            },
            [
                size(old),
                size(new),
                format!("{:+}", change.growth()),
                note.to_owned(),
                change.function().to_owned(),
                change.frame().origin().to_owned(),
            ],
        );
    }
    table
}

fn summary(changes: &[Change<'_>], compared: usize) -> String {
    let [mut grew, mut shrank, mut added, mut removed] = [0; 4];
    for change in changes {
        *match change {
            Change::Added(_) => &mut added,
            Change::Removed(_) => &mut removed,
            Change::Kept(..) if change.growth() > 0 || change.lost_bound() => &mut grew,
            Change::Kept(..) => &mut shrank,
        } += 1;
    }
    format!("{compared} compared: {grew} grew, {shrank} shrank, {added} new, {removed} gone")
}

fn stackdelta(out: &mut Output, mut changes: Vec<Change<'_>>) -> io::Result<()> {
    changes.sort_by_key(|change| (change.frame().origin(), change.function()));
    for change in changes {
        let (frame, growth) = (change.frame(), change.growth());
        if let (Some(old), Some(new)) = change.sizes()
            && growth != 0
        {
            let file = Some(frame.origin()).filter(|file| !file.is_empty());
            let (file, name) = (
                escaped(file.unwrap_or(UNKNOWN_FILE)),
                names::stem(change.function()),
            );
            writeln!(out, "{file}\t{}\t{old}\t{new}\t{growth:+}", escaped(name))?;
        }
    }
    Ok(())
}
