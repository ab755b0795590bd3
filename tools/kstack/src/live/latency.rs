// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds the longest stretches for which something held a CPU, with the kernel's own tracers or
//! the module's timers.

mod critical;
mod holder;
mod instance;
mod softirq;
pub mod timer;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::workload::{Outcome, Signals, Workload};
use super::{control, diagnosis, system};
use crate::model::notify::Notify;
use crate::model::recording::Location;
use critical::CriticalSections;
use instance::Instance;
use softirq::Softirqs;
use timer::Timers;

/// How often new sections are fetched from the kernel.
const FETCH_PERIOD: Duration = Duration::from_millis(20);

/// The ways to hold a CPU.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Interrupts are off
    Irqsoff,
    /// Preemption is off
    Preemptoff,
    /// Either is off
    Preemptirqsoff,
    /// A softirq's handler runs
    Softirq,
}

impl Kind {
    /// The name on the command line. Except for `softirq`, it is also the name of the kernel's
    /// tracer.
    pub fn name(self) -> &'static str {
        match self {
            Self::Irqsoff => "irqsoff",
            Self::Preemptoff => "preemptoff",
            Self::Preemptirqsoff => "preemptirqsoff",
            Self::Softirq => "softirq",
        }
    }

    /// The kernel options that ftrace needs for this kind.
    pub fn options(self) -> &'static str {
        match self {
            Self::Irqsoff => "CONFIG_IRQSOFF_TRACER",
            Self::Preemptoff => "CONFIG_PREEMPT_TRACER",
            Self::Preemptirqsoff => "CONFIG_IRQSOFF_TRACER and CONFIG_PREEMPT_TRACER",
            Self::Softirq => "CONFIG_EVENT_TRACING",
        }
    }

    /// Whether it takes the module's timers, because ftrace is not seen to have this tracer.
    pub fn needs_timers(self) -> bool {
        let tracers = || control::read(&system::tracefs()?.join("available_tracers")).ok();
        self != Self::Softirq
            && !tracers().is_some_and(|all| all.split_whitespace().any(|it| it == self.name()))
    }

    /// Fails, with advice, if this kernel cannot find such sections now.
    pub fn check(self) -> Result<()> {
        let (name, options) = (self.name(), self.options());
        if self.needs_timers() {
            diagnosis::root()?;
            let context = || format!("ftrace offers no {name} tracer ({options})");
            return timer::open(self).map(drop).with_context(context);
        }
        let root = diagnosis::tracefs()?;
        if self == Self::Softirq {
            ensure!(
                root.join(softirq::ENTRY_EVENT).exists(),
                "the kernel has no softirq events; it needs {options}"
            );
            return Ok(());
        }
        // These two settings apply to all instances. Somebody has set them on purpose, so do not
        // change them.
        for (file, needed) in [("tracing_on", 1), ("tracing_thresh", 0)] {
            let file = root.join(file);
            ensure!(
                control::read_number(&file)? == needed,
                "the {name} tracer cannot work until you run `echo {needed} > {}`",
                file.display()
            );
        }
        Ok(())
    }
}

/// The longest of the sections that have one cause.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Section {
    pub duration_us: u64,
    /// How many were seen.
    pub count: u64,
    pub cpu: u32,
    pub pid: u32,
    pub comm: String,
    /// The code to look at: the first caller outside locking code, or the longest callback.
    pub holder: Option<Location>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began: Option<Location>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Location>,
    /// The backtrace at the section's end, innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<Location>,
    /// Whether the backtrace is from within the section instead.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sampled: bool,
    /// A softirq's name, or `hardirq`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vector: Option<String>,
    /// When a softirq began, by the trace clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_us: Option<u64>,
}

impl Section {
    fn has_cause_of(&self, other: &Self) -> bool {
        let same = |a: &Option<Location>, b: &Option<Location>| {
            a.as_ref().map(|a| (&a.function, &a.module))
                == b.as_ref().map(|b| (&b.function, &b.module))
        };
        self.vector == other.vector
            && same(&self.holder, &other.holder)
            && same(&self.began, &other.began)
            && same(&self.ended, &other.ended)
    }
}

/// How well the module's timers could see.
#[derive(Default, Serialize)]
pub struct Sampling {
    /// The timers' period, by which a section may be longer than it is given.
    #[serde(skip)]
    pub resolution_us: u64,
    /// The shortest section that is listed.
    pub min_us: u64,
    /// Whether the kernel preempts its own code. If not, all of that has preemption off.
    pub preemptible: bool,
    /// How often a timer was late by `min_us` or more for no reason in the kernel's code.
    pub stalls: u64,
    pub longest_stall_us: u64,
}

/// The sections that have been found so far.
pub struct LongestSections {
    /// One section for each cause. They are sorted longest first when the run is over.
    pub sections: Vec<Section>,
    /// Events that the kernel dropped, and records that changed while they were read.
    pub lost: u64,
    /// Set if the sections are from the module's timers.
    pub sampling: Option<Sampling>,
    min_us: u64,
    wanted: usize,
    /// The `wanted` longest durations.
    longest_durations: BinaryHeap<Reverse<u64>>,
}

impl LongestSections {
    /// Prepares to find the `wanted` longest sections of at least `min`.
    pub fn new(min: Duration, wanted: usize) -> Self {
        Self {
            sections: Vec::new(),
            lost: 0,
            sampling: None,
            min_us: min.as_micros() as u64,
            wanted,
            longest_durations: BinaryHeap::new(),
        }
    }

    /// The duration that a section needs to be among the longest.
    fn threshold_us(&self) -> u64 {
        let shortest = self
            .longest_durations
            .peek()
            .filter(|_| self.longest_durations.len() == self.wanted);
        shortest.map_or(self.min_us, |&Reverse(duration)| duration)
    }

    fn add(&mut self, mut section: Section) {
        if section.duration_us < self.min_us {
            return;
        }
        self.longest_durations.push(Reverse(section.duration_us));
        if self.longest_durations.len() > self.wanted {
            self.longest_durations.pop();
        }
        section.count = 1;
        match self
            .sections
            .iter_mut()
            .find(|known| known.has_cause_of(&section))
        {
            Some(known) if known.duration_us >= section.duration_us => known.count += 1,
            Some(known) => {
                *known = Section {
                    count: known.count + 1,
                    ..section
                }
            }
            None => self.sections.push(section),
        }
    }
}

/// A running tracer that yields sections.
trait SectionSource {
    /// Adds what the kernel has seen since the last call.
    fn fetch(&mut self, longest: &mut LongestSections) -> Result<()>;

    /// Adds the rest.
    fn finish(&mut self, longest: &mut LongestSections) -> Result<()> {
        self.fetch(longest)
    }
}

/// Runs `workload`, and adds its sections of `kind` to `longest`. They come from the module's timers
/// if those are given a period, and otherwise from ftrace.
pub fn measure(
    kind: Kind,
    period: Option<Duration>,
    workload: &Workload,
    longest: &mut LongestSections,
    notify: Notify,
) -> Result<Outcome> {
    if period.is_none() || kind.needs_timers() {
        kind.check()?;
    }
    workload.check()?;
    let signals = Signals::catch()?;
    let create_instance = || Instance::create(&diagnosis::tracefs()?, notify);
    let instance = period.is_none().then(create_instance).transpose()?;
    let mut source: Box<dyn SectionSource> = match (&instance, kind) {
        (None, _) => Box::new(Timers::start(kind, period.unwrap_or_default())?),
        (Some(instance), Kind::Softirq) => Box::new(Softirqs::start(instance)?),
        (Some(instance), _) => Box::new(CriticalSections::start(
            instance,
            kind,
            longest.threshold_us(),
        )?),
    };
    let mut running = workload.start(&signals, notify)?;
    while running.continues_after(FETCH_PERIOD) {
        source.fetch(longest)?;
    }
    if let Some(instance) = &instance {
        instance.write("tracing_on", 0)?;
    }
    source.finish(longest)?;
    longest
        .sections
        .sort_by_key(|section| Reverse(section.duration_us));
    Ok(running.finish())
}

/// Splits `COMM-PID`, of which the first part may be anything.
fn parse_task(text: &str) -> Option<(String, u32)> {
    let (comm, pid) = text.trim().rsplit_once('-')?;
    Some((comm.to_owned(), pid.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_longest_of_each_cause_and_raises_the_threshold() {
        let mut longest = LongestSections::new(Duration::from_micros(5), 3);
        let mut thresholds = Vec::new();
        for (duration_us, holder) in [(10, "a+0x1"), (4, "c"), (30, "a+0x2"), (20, "b"), (25, "a")]
        {
            let holder = Some(Location::from_text(holder));
            longest.add(Section {
                duration_us,
                holder,
                ..Section::default()
            });
            thresholds.push(longest.threshold_us());
        }
        assert_eq!(thresholds, [5, 5, 5, 10, 20]);
        let found: Vec<_> = longest
            .sections
            .iter()
            .map(|s| (s.duration_us, s.count))
            .collect();
        assert_eq!(found, [(30, 3), (20, 1)]);
    }
}
