// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack record`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::binaries;
use super::gate::GateOptions;
use super::options::{parse_bytes, parse_lean_bound};
use super::tracing;
use crate::live::sleep::{Scope, SleepWatch};
use crate::live::tracer::{self, Tracer};
use crate::live::workload::{Signals, Workload};
use crate::model::recording::incomplete;
use crate::output::destination::Destination;
use crate::output::report::{Findings, View};
use crate::output::terminal;

const EXAMPLES: &str = "\
Examples:
  kstack record -- ./test.sh
  kstack record --limit 8k -o ci.json -- make check
  kstack record --duration 10m --floor 4096
  kstack record --lean --limit 12k --duration 8h
  kstack record --through mydriver --module mydriver.ko -- ./test.sh
  kstack record --baseline before.json --max-growth 256 -- ./test.sh

Exit status: 1 over the limit or the baseline; otherwise 2 for an error, or with either of those for
an incomplete run; otherwise 3 if the command failed.";

/// Record the deepest stacks of the whole system, and print a summary
///
/// The module is loaded if it is installed. The recording has tables of its own, and leaves the
/// tracer's settings and tables as they were, even if kstack is killed.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to save the recording
    #[arg(short, long, value_name = "FILE", default_value = "kstack.json")]
    output: PathBuf,

    #[command(flatten)]
    gate: GateOptions,

    /// Keep runners-up and functions only of calls deeper than BYTES. 0 keeps only the two
    /// deepest chains and the peaks, and costs less
    #[arg(long, value_name = "BYTES", default_value_t = 1, value_parser = parse_bytes)]
    floor: u64,

    /// Unhook the hot functions, for about 2% of cost. The full tracer's maximum is at most BYTES
    /// beyond the figure. Keeps only the two deepest chains and the peaks
    #[arg(long, value_name = "BYTES", num_args = 0..=1, require_equals = true,
        default_missing_value = "512", value_parser = parse_lean_bound,
        conflicts_with_all = ["floor", "filter", "through", "baseline"])]
    lean: Option<u64>,

    /// Trace only these functions, in the syntax of stack_trace_filter (repeatable). :mod:NAME may
    /// name a module that is not loaded yet. The recording is then incomplete
    #[arg(long, value_name = "PATTERN")]
    filter: Vec<String>,

    /// Keep only the chains that pass through these modules or functions, with all that they call
    /// (repeatable). They need not be loaded yet, and may be Rust code [default: the baseline's]
    #[arg(long, value_name = "PATTERN", conflicts_with = "filter")]
    through: Vec<String>,

    /// A module of your own, for its source lines and its entry points that never ran (repeatable)
    #[arg(long, value_name = "PATH")]
    module: Vec<PathBuf>,

    /// Also record where the command sleeps, or without one the whole system
    #[arg(long)]
    sleeps: bool,

    #[command(flatten)]
    workload: Workload,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        self.workload.check()?;
        let destination = Destination::check(&self.output)?;
        let gate = self.gate.open()?;
        let through = match &gate.baseline {
            Some(baseline) if self.through.is_empty() && self.filter.is_empty() => {
                baseline.through().to_vec()
            }
            _ => self.through.iter().map(|it| as_shown(it)).collect(),
        };
        ensure!(
            self.floor != 0 || through.is_empty(),
            "--through needs a --floor of at least 1"
        );
        for module in &self.module {
            ensure!(
                module.exists(),
                "--module {}: there is no such file",
                module.display()
            );
        }
        let calls = tracer::Scope {
            filter: self.filter,
            through,
            lean: self.lean,
        };
        let floor = self.lean.map_or(self.floor, |_| 0);
        tracing::load_module_if_installed();
        let tracer = Tracer::find()?;
        let signals = Signals::catch()?;
        let mut watch = self.sleeps.then(SleepWatch::find).transpose()?;

        let mut session = tracer.start(floor, &calls, terminal::note)?;
        let scope = if self.workload.has_command() {
            Scope::Command
        } else {
            Scope::System
        };
        let mut running = match &mut watch {
            Some(watch) => watch.start(scope, &self.workload, &signals, terminal::note)?,
            None => self.workload.start(&signals, terminal::note)?,
        };
        let mut pause = Duration::ZERO;
        while running.continues_after(pause) {
            pause = session.learn().unwrap_or(Duration::MAX);
        }
        let mut watched = None;
        let mut recording = session.finish(|| watched = watch.map(SleepWatch::finish))?;
        match watched {
            Some(Ok(watched)) => watched.add_to(&mut recording),
            Some(Err(error)) => recording.runs[0]
                .notes
                .push(format!("The sleeps are missing: {error:#}.")),
            None => {}
        }
        let outcome = running.finish();
        outcome.describe_in(&mut recording.runs[0]);
        if outcome.is_cut_short {
            (recording.runs[0].incomplete).push(incomplete::CUT_SHORT.to_owned());
        }

        let saved = destination.write_recording(&recording);
        let load = |recording: &mut _| {
            let binaries = binaries::load_modules(recording, &self.module)?;
            binaries::annotate(recording, &binaries).map(|()| binaries)
        };
        let binaries = (!self.module.is_empty())
            .then(|| load(&mut recording))
            .transpose();
        let findings = Findings::new(&recording, binaries.iter().flatten().next());
        // Print the summary even if saving has failed, since it is then all that is left of the
        // run.
        if !matches!(destination, Destination::Stdout) {
            Destination::Stdout
                .write(|out| View::default().write_table(&recording, &findings, out))?;
        }
        saved?;
        if matches!(destination, Destination::File(_)) {
            terminal::note(format_args!("saved {}", self.output.display()));
        }
        let status = tracing::exit_status(&outcome);
        Ok(ExitCode::from(
            if gate.fails(&recording, binaries?.as_ref())? {
                1
            } else {
                status
            },
        ))
    }
}

/// A pattern as the kernel shows a module's name: with underscores, whatever its file is called.
fn as_shown(pattern: &str) -> String {
    match pattern.contains('[') {
        true => pattern.to_owned(),
        false => pattern.trim_end_matches(".ko").replace('-', "_"),
    }
}
