// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack headroom`.

mod output;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use super::binaries::BinaryPaths;
use super::gate::is_deeper_than_shown;
use super::options::{ExcludedCalls, Filter, StackSize, TableOrJson, parse_bytes};
use crate::analyses::headroom::{Confidence, Headroom, Question, Unresolved};
use crate::analyses::recorded_binaries::RecordedBinaries;

use crate::model::recording::{Location, Origin, Recording};
use crate::output::destination::Destination;
use crate::output::report::phrases;
use crate::output::terminal;
use crate::readers::recording_file;
use output::Report;

/// How many predictions get their rows shown, unless all are asked for.
const DETAILED: usize = 2;

const EXAMPLES: &str = "\
Examples:
  kstack headroom kstack.json --vmlinux vmlinux
  kstack headroom kstack.json --vmlinux vmlinux --module driver.ko --file driver.ko
  kstack headroom kstack.json --vmlinux build/ --confidence high --limit 12k";

/// Rank the deep stacks that have not happened yet
///
/// A prediction is a function's deepest observed entry plus the deepest static chain below it.
/// Each call of that chain costs up to a few guesses, by what the recording shows of it, and none
/// within your own modules. The fewer guesses, the higher the confidence.
/// --name and --file choose the observed functions to start from.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A recording, or text with stack_trace tables; several of one build merge
    #[arg(value_name = "RECORDING", required = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    binary_paths: BinaryPaths,

    /// The least confidence to list
    #[arg(long, value_enum, value_name = "LEVEL", default_value_t = Confidence::Medium)]
    confidence: Confidence,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    calls: ExcludedCalls,

    /// Exit with 1 if an observed stack or a listed prediction is deeper than BYTES, and
    /// otherwise with 2 if the recording cannot show that none is
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    limit: Option<u64>,

    #[command(flatten)]
    stack_size: StackSize,

    /// How many predictions to list; 0 lists all, each with its rows
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    top: usize,

    /// How to print the predictions
    #[arg(long, value_enum, default_value_t)]
    format: TableOrJson,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut recording = recording_file::open_all(&self.files)?;
        self.stack_size.apply(&mut recording);
        ensure!(
            !recording.chains.is_empty(),
            "the recording has no stacks; make one with `kstack record`"
        );
        let binaries = (self.binary_paths.load(&mut recording)?)
            .context("give the recorded kernel with --vmlinux, or a module with --module")?;
        ensure!(
            binaries.is_one_build(),
            "the runs are of different builds; give those of one"
        );
        let program = &binaries.program;
        self.calls.note_unused(program);

        let is_wanted = |id| {
            self.filter
                .accepts(&program.binary(id).frame(program.function(id)))
        };
        let question = Question {
            confidence: self.confidence,
            excluded: &self.calls.exclude,
            is_wanted: &is_wanted,
        };
        let headroom = Headroom::new(&recording, &binaries, &question);
        ensure!(
            headroom.starts > 0,
            "no observed function is in these binaries and passes --name and --file"
        );
        let notes = notes(&recording, &binaries, &headroom);
        let (top, detailed) = match self.top {
            0 => (usize::MAX, usize::MAX),
            top => (top, DETAILED),
        };
        let report = Report::new(&headroom, top, notes)?;
        Destination::Stdout.write(|out| match self.format {
            TableOrJson::Table => report.write(&recording, detailed, out),
            TableOrJson::Json => Ok(out.write_json(&report)?),
        })?;

        let observed = recording
            .usages()
            .map(|usage| usage.depth)
            .max()
            .unwrap_or(0);
        let predicted = report.deepest().map_or(0, |listed| listed.depth);
        let depth = observed.max(predicted);
        let Some(limit) = self.limit.filter(|&limit| depth > limit) else {
            let fails = self.limit.is_some() && is_deeper_than_shown(&recording, "--limit")?;
            if self.limit.is_some() && !fails {
                self.ensure_all_was_seen(&recording, &binaries, &headroom)?;
            }
            return Ok(ExitCode::from(u8::from(fails)));
        };
        let verb = if predicted > observed {
            "may reach"
        } else {
            "reached"
        };
        terminal::note(format_args!(
            "a stack {verb} {depth} bytes, {} over the limit of {limit}",
            depth - limit
        ));
        Ok(ExitCode::FAILURE)
    }

    /// Fails if functions may have run that no prediction could start from.
    fn ensure_all_was_seen(
        &self,
        recording: &Recording,
        binaries: &RecordedBinaries,
        headroom: &Headroom<'_>,
    ) -> Result<()> {
        const UNCHECKED: &str = "so --limit cannot be checked";
        for run in recording
            .runs
            .iter()
            .filter(|run| run.origin == Origin::Module)
        {
            let name = run.file.as_deref().unwrap_or("the recording");
            ensure!(
                run.has_all_functions(),
                "{name} lacks the functions above its floor, or lost some, {UNCHECKED}; record without --floor"
            );
        }
        let program = &binaries.program;
        for path in self.binary_paths.modules() {
            let is_seen =
                |id| program.binary(id).path().starts_with(path) && headroom.seen.has_run(id);
            if !program.function_ids().any(is_seen) {
                bail!(
                    "no function of {} ran in the recording, {UNCHECKED}",
                    path.display()
                );
            }
        }
        Ok(())
    }
}

/// What the predictions could not take into account.
fn notes(
    recording: &Recording,
    binaries: &RecordedBinaries,
    headroom: &Headroom<'_>,
) -> Vec<String> {
    let mut notes = phrases::overflows(recording);
    let peaks = recording.peaks_beyond_chains();
    let peaks = peaks.filter(|peak| peak.is_unexplained());
    notes.extend(peaks.map(|peak| phrases::peak(recording, peak) + "."));
    notes.extend(phrases::notes(recording));
    if recording.functions.is_empty() {
        notes.push(
            "There is no table of functions, so predictions start only from the chains' rows."
                .to_owned(),
        );
    }
    let Unresolved { own, below } = headroom.unresolved;
    if own + below > 0 {
        notes.push(match binaries.own_modules().next() {
            Some(_) => format!(
                "Calls through pointers that no prediction follows: {own} in your modules, and {below} \
                 in what ran below them."
            ),
            None => format!("Calls through pointers that no prediction follows: {below} in what ran."),
        });
    }
    let (ambiguous, absent): (Vec<&Location>, Vec<&Location>) = headroom
        .unmatched
        .iter()
        .partition(|at| binaries.has(at.module.as_deref()));
    let absent = absent
        .iter()
        .map(|at| at.module.as_deref().unwrap_or("vmlinux"));
    let absent = Vec::from_iter(absent.collect::<BTreeSet<&str>>());
    if !absent.is_empty() {
        notes.push(format!(
            "Nothing is predicted in what was not given: {}.",
            absent.join(", ")
        ));
    }
    if !ambiguous.is_empty() {
        notes.push(format!(
            "{} observed functions are left out, because their names fit no one function.",
            ambiguous.len()
        ));
    }
    notes
}
