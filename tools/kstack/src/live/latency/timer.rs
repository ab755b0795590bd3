// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The module's timers, which stand in for the irqsoff family of tracers.

mod timeline;

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;

use super::{FETCH_PERIOD, Kind, LongestSections, Sampling, SectionSource};
use crate::live::control::Descriptor;
use crate::live::diagnosis;
use timeline::{Cause, Event, Limits, Timeline};

const FILE: &str = "/proc/kstack_latency";

/// The periods that the module takes.
pub const MIN_PERIOD: Duration = Duration::from_micros(50);
pub const MAX_PERIOD: Duration = Duration::from_millis(100);
const DEFAULT_PERIOD: Duration = Duration::from_micros(250);

/// The module gives a section a backtrace if it is seen to last this many periods.
const MIN_PERIODS: u32 = 2;

/// The period that finds sections of `min`, or else the nearest one.
pub fn period_for(min: Option<Duration>) -> Duration {
    min.map_or(DEFAULT_PERIOD, |min| {
        (min / MIN_PERIODS).clamp(MIN_PERIOD, DEFAULT_PERIOD)
    })
}

/// What one read of the file gives.
#[derive(Default)]
struct Reading {
    has_high_resolution: bool,
    is_preemptible: bool,
    cpus: usize,
    period_ns: u64,
    lost: u64,
    events: Vec<Event>,
}

impl Reading {
    fn parse(text: &str) -> Result<Self> {
        let lines = text.strip_prefix("version 1\n");
        let lines = lines.context("the loaded module is of another release than kstack")?;
        let mut reading = Self::default();
        for line in lines.lines() {
            (reading.add_line(line)).with_context(|| format!("{FILE} has a bad line: {line}"))?;
        }
        Ok(reading)
    }

    fn add_line(&mut self, line: &str) -> Option<()> {
        let (key, rest) = line.split_once(' ')?;
        match key {
            "" => (self.events.last_mut()?.stack).push(rest.to_owned()),
            "high_resolution" => self.has_high_resolution = rest == "1",
            "preemptible" => self.is_preemptible = rest == "1",
            "cpus" => self.cpus = rest.parse().ok()?,
            "period" => self.period_ns = rest.parse().ok()?,
            "lost" => self.lost = rest.parse().ok()?,
            cause => self.events.push(parse_event(cause, rest)?),
        }
        Some(())
    }
}

/// Parses `CPU START END TID COMM`.
fn parse_event(cause: &str, text: &str) -> Option<Event> {
    let mut words = text.splitn(5, ' ');
    Some(Event {
        cause: match cause {
            "stall" => Cause::Stall,
            "late" => Cause::Late,
            "irqsoff" => Cause::IrqsOff,
            "handler" => Cause::Handler,
            "preemptoff" => Cause::PreemptOff { is_sampled: false },
            "sampled" => Cause::PreemptOff { is_sampled: true },
            _ => return None,
        },
        cpu: words.next()?.parse().ok()?,
        span: words.next()?.parse().ok()?..words.next()?.parse().ok()?,
        pid: words.next()?.parse().ok()?,
        comm: words.next()?.to_owned(),
        stack: Vec::new(),
    })
}

/// Opens the module's file, or says why its timers cannot look for `kind`.
pub fn open(kind: Kind) -> Result<Descriptor> {
    let file = diagnosis::module_file(FILE)?;
    ensure!(
        Reading::parse(&file.read()?)?.has_high_resolution,
        "the kernel has no high-resolution timers; it needs CONFIG_HIGH_RES_TIMERS, a clock that \
         supports them, and no `highres=off`"
    );
    if kind != Kind::Irqsoff {
        diagnosis::ftrace_enabled()?;
    }
    Ok(file)
}

pub struct Timers {
    file: Descriptor,
    timeline: Timeline,
}

impl Timers {
    pub fn start(kind: Kind, period: Duration) -> Result<Self> {
        let file = open(kind)?;
        match file.send(format_args!("{} {}", kind.name(), period.as_micros())) {
            Err(Errno::BUSY) => bail!("another kstack is using the timers; wait for it to end"),
            result => result.context("cannot start the module's timers")?,
        }
        // The timers start one by one, so the first events lack the other CPUs'.
        file.read()?;
        Ok(Self {
            file,
            timeline: Timeline::new(kind),
        })
    }
}

impl SectionSource for Timers {
    fn fetch(&mut self, longest: &mut LongestSections) -> Result<()> {
        let reading = Reading::parse(&self.file.read()?)?;
        let resolution_us = reading.period_ns.div_ceil(1000);
        let min_us = (resolution_us * u64::from(MIN_PERIODS)).max(longest.min_us);
        let sampling = longest.sampling.get_or_insert_with(Sampling::default);
        (sampling.resolution_us, sampling.min_us) = (resolution_us, min_us);
        sampling.preemptible = reading.is_preemptible;
        longest.lost = reading.lost;

        let limits = Limits {
            online_cpus: reading.cpus,
            period: reading.period_ns,
            min: min_us * 1000,
        };
        let found = self.timeline.add(reading.events, limits);
        for stall_us in found.stalls_us {
            sampling.stalls += 1;
            sampling.longest_stall_us = sampling.longest_stall_us.max(stall_us);
        }
        found.sections.into_iter().for_each(|it| longest.add(it));
        Ok(())
    }

    fn finish(&mut self, longest: &mut LongestSections) -> Result<()> {
        // A fetch yields the sections of the one before it.
        self.fetch(longest)?;
        thread::sleep(FETCH_PERIOD);
        self.fetch(longest)
    }
}
