// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The metrics of `kstack watch`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{Result, Write};
use std::time::SystemTime;

use super::directory::Directory;
use crate::model::recording::{Bucket, Recording, Stack, incomplete};
use crate::output::report::phrases;

/// Whether calls are being traced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Tracing,
    Waiting,
}

/// The counts of one recording, or the sums of several.
#[derive(Clone, Default)]
struct Counts {
    /// By the bound of their bucket.
    exited_threads: BTreeMap<u64, u64>,
    /// By the name of the module's counter.
    drops: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
pub struct Metrics {
    /// Of the recordings that have ended, so that no counter falls when the next one starts.
    earlier: Counts,
    total: Counts,
    histogram: Vec<Bucket>,
    is_incomplete: bool,
    unhooked: u64,
}

impl Metrics {
    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }

    pub fn start_run(&mut self) {
        self.earlier = self.total.clone();
    }

    /// Takes the latest reading of the running recording.
    pub fn add(&mut self, recording: &Recording) {
        let run = &recording.runs[0];
        self.total = self.earlier.clone();
        for bucket in &recording.histogram {
            *self.total.exited_threads.entry(bucket.peak).or_default() += bucket.exited;
        }
        for (name, _) in incomplete::COUNTERS {
            *self.total.drops.entry(name).or_default() += run.stats.get(name).unwrap_or(&0);
        }
        self.histogram = recording.histogram.clone();
        self.is_incomplete = !run.incomplete.is_empty();
        self.unhooked = run.lean.map_or(0, |it| it.unhooked);
    }

    pub fn write(&self, directory: &Directory, state: State, out: &mut impl Write) -> Result<()> {
        let one = |value: u64| Some((String::new(), value));
        let by_peak = |peak: u64, count: u64| (label("peak_bytes", peak), count);
        let maxima = Stack::ALL.map(|it| (label("stack", it.name()), directory.maximum(it)));
        let left = directory.stack_size().into_iter().flat_map(|size| {
            (maxima.iter()).map(move |(label, used)| (label.clone(), phrases::left(*used, size)))
        });
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |it| it.as_secs());

        let help = "Whether calls are being traced.";
        family(out, "tracing", help, one((state == State::Tracing).into()))?;
        let help = "Whether the running recording may have missed a deeper stack.";
        family(out, "incomplete", help, one(self.is_incomplete.into()))?;
        let help = "The most that a stack has used on this kernel.";
        family(out, "stack_max_bytes", help, maxima.clone())?;
        let help = "What that maximum leaves of the stack.";
        family(out, "stack_left_bytes", help, left)?;
        let help = "The size of a stack.";
        family(
            out,
            "stack_size_bytes",
            help,
            directory.stack_size().and_then(one),
        )?;
        let help = "Live threads that have run, by the bound of their peak's bucket.";
        let live = self.histogram.iter().map(|it| by_peak(it.peak, it.live));
        family(out, "threads", help, live)?;
        let help = "Threads that have exited, by the bound of their peak's bucket.";
        let exited = self
            .total
            .exited_threads
            .iter()
            .map(|(&peak, &count)| by_peak(peak, count));
        family(out, "exited_threads_total", help, exited)?;
        let help = "Calls and stacks that were missed, and that may hide a maximum.";
        let drops = self
            .total
            .drops
            .iter()
            .map(|(name, count)| (label("reason", name), count));
        family(out, "dropped_total", help, drops)?;
        let help = "The most functions that lean mode has had unhooked at once.";
        family(out, "unhooked_functions", help, one(self.unhooked))?;
        let help = "Recordings that wait in memory because they could not be written.";
        family(
            out,
            "unsaved_recordings",
            help,
            one(directory.unsaved() as u64),
        )?;
        let help = "When these metrics were written.";
        family(out, "updated_timestamp_seconds", help, one(now))
    }
}

/// The values are numbers and fixed words, which need no escapes.
fn label(name: &str, value: impl Display) -> String {
    format!("{{{name}=\"{value}\"}}")
}

/// Writes a metric with a value for each label. By Prometheus's convention, its name tells its type.
fn family(
    out: &mut impl Write,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, impl Display)>,
) -> Result<()> {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    writeln!(
        out,
        "# HELP kstack_{name} {help}\n# TYPE kstack_{name} {kind}"
    )?;
    (samples.into_iter())
        .try_for_each(|(label, value)| writeln!(out, "kstack_{name}{label} {value}"))
}
