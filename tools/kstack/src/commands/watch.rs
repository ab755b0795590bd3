// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack watch`.

mod directory;
mod metrics;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::options::{parse_bytes, parse_lean_bound};
use super::tracing;
use crate::live::watch::{Step, Watch};
use crate::live::workload::{Signals, parse_duration};
use crate::live::{diagnosis, system};
use crate::model::recording::{Recording, Usage};
use crate::output::destination::Destination;
use crate::output::report::phrases;
use crate::output::terminal;
use directory::Directory;
use metrics::{Metrics, State};

const EXAMPLES: &str = "\
Examples:
  kstack watch
  kstack watch --threshold 10k --metrics /var/lib/prometheus/node-exporter/kstack.prom
  kstack report /var/lib/kstack/deepest-task

Exit status: 0 after a signal, or 2 if it cannot start.";

/// Leave lean mode on for good, save each new maximum, and write metrics for Prometheus
///
/// It runs until a signal. It steps aside for `kstack record`, for the tracer's switch and for
/// rmmod, and resumes by itself.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to save the recordings. The maxima of this kernel's are those to beat
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kstack")]
    directory: PathBuf,

    /// How many recordings to keep. The oldest go first, but never the deepest
    #[arg(long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u16).range(4..=1000))]
    keep: u16,

    /// The file for node_exporter's textfile collector [default: DIR/kstack.prom]
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,

    /// Log each new maximum above BYTES [default: three quarters of the stack]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    threshold: Option<u64>,

    /// How often to measure the stacks and write the metrics
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_duration)]
    interval: Duration,

    /// How far the full tracer's maximum may be beyond the figures
    #[arg(long, value_name = "BYTES", default_value = "512", value_parser = parse_lean_bound)]
    lean: u64,
}

/// Where the recordings go.
struct Outputs {
    directory: Directory,
    metrics: Metrics,
    metrics_file: Destination,
    threshold: Option<u64>,
    /// The last failure to read or to write, so that a lasting one is logged once.
    failure: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        diagnosis::root()?;
        tracing::load_module_if_installed();
        let mut watch = Watch::new(self.lean, terminal::note)?;
        let kernel = system::kernel();
        let directory = Directory::open(&self.directory, self.keep.into(), kernel)?;
        let metrics_file = self.metrics.unwrap_or(self.directory.join("kstack.prom"));
        let mut outputs = Outputs {
            directory,
            metrics: Metrics::default(),
            metrics_file: Destination::new(&metrics_file)?,
            threshold: self.threshold,
            failure: None,
        };
        let signals = Signals::catch()?;

        let (mut pause, mut next_reading) = (Duration::ZERO, Instant::now());
        while signals.continues_after(pause) {
            pause = match watch.step() {
                Step::Wait(period) => period,
                Step::Started => {
                    outputs.metrics.start_run();
                    next_reading = Instant::now();
                    Duration::ZERO
                }
                Step::Ended(recording) => {
                    outputs.update(Ok(recording.map(|it| *it)), State::Waiting);
                    Duration::ZERO
                }
            };
            if Instant::now() >= next_reading {
                let state = if watch.is_tracing() {
                    State::Tracing
                } else {
                    State::Waiting
                };
                outputs.update(watch.read(), state);
                next_reading = Instant::now() + self.interval;
            }
            pause = pause.min(next_reading.saturating_duration_since(Instant::now()));
        }
        outputs.update(watch.read(), State::Waiting);
        Ok(ExitCode::SUCCESS)
    }
}

impl Outputs {
    /// Takes a reading. No failure ends the watch: the next update tries again.
    fn update(&mut self, reading: Result<Option<Recording>>, state: State) {
        let state = if reading.is_ok() {
            state
        } else {
            State::Waiting
        };
        let read = reading.map(|recording| recording.into_iter().for_each(|it| self.add(it)));
        let saved = self.directory.save();
        let written =
            (self.metrics_file).write(|out| Ok(self.metrics.write(&self.directory, state, out)?));
        let failure = read
            .and(saved)
            .and(written)
            .err()
            .map(|it| format!("{it:#}"));
        match &failure {
            _ if failure == self.failure => {}
            Some(failure) => terminal::note(format_args!("{failure}; trying again")),
            None => terminal::note(format_args!("the files are up to date again")),
        }
        self.failure = failure;
    }

    fn add(&mut self, recording: Recording) {
        let reasons = &recording.runs[0].incomplete;
        if !reasons.is_empty() && !self.metrics.is_incomplete() {
            terminal::note(format_args!(
                "a deep stack may be missed. {}",
                reasons.join(" ")
            ));
        }
        self.metrics.add(&recording);
        let size = recording.runs[0].stack_size;
        let threshold = self.threshold.unwrap_or(size / 4 * 3);
        let is_new = |usage: &Usage| usage.depth > self.directory.maximum(usage.stack);
        let new = Vec::from_iter(recording.usages().filter(is_new));
        let Some(&first) = new.first() else {
            return;
        };
        let path = self.directory.path_for(&recording, first);
        for &usage in new.iter().filter(|it| it.depth > threshold) {
            terminal::note(format_args!(
                "{} {} See {}",
                phrases::usage(&recording, usage),
                phrases::cause(&recording, usage),
                path.display()
            ));
        }
        self.directory.add(path, recording);
    }
}
