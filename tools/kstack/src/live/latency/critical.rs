// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The irqsoff family of tracers.
//!
//! These tracers keep only the longest section. To get more, kstack reads each new record and
//! lowers the maximum again. It lowers it no further than the list needs, because the kernel drops
//! a section during which another CPU sets a record.

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::instance::Instance;
use super::{Kind, LongestSections, Section, SectionSource, holder, parse_task};
use crate::live::control;
use crate::model::recording::Location;

const MAXIMUM: &str = "tracing_max_latency";

/// How often a record is read again if a longer one replaces it meanwhile. That is frequent only at
/// the start of a run.
const MAX_READ_ATTEMPTS: usize = 8;

pub struct CriticalSections<'a> {
    instance: &'a Instance,
    /// What the maximum was last lowered to.
    threshold_us: u64,
}

impl<'a> CriticalSections<'a> {
    pub fn start(instance: &'a Instance, kind: Kind, threshold_us: u64) -> Result<Self> {
        // A record is three entries, but reading it steps through all older ones in the buffer.
        instance.write("buffer_size_kb", 4)?;
        instance
            .write("current_tracer", kind.name())
            .map_err(
                |error| match error.downcast_ref().and_then(Errno::from_io_error) {
                    Some(Errno::BUSY) => anyhow::anyhow!(
                        "the kernel runs one irqsoff or preemptoff tracer at a time, and one is in \
                     use; write nop to the current_tracer that has it"
                    ),
                    _ => error,
                },
            )?;
        // A paused tracer would miss sections. A torn read shows as a change of the maximum
        // instead.
        instance.write("trace_options", "nopause-on-trace")?;
        instance.write(MAXIMUM, threshold_us)?;
        Ok(Self {
            instance,
            threshold_us,
        })
    }

    fn maximum(&self) -> Result<u64> {
        Ok(control::read_number(&self.instance.path(MAXIMUM))? as u64)
    }
}

impl SectionSource for CriticalSections<'_> {
    fn fetch(&mut self, longest: &mut LongestSections) -> Result<()> {
        let mut maximum = self.maximum()?;
        if maximum <= self.threshold_us {
            return Ok(());
        }
        for _ in 0..MAX_READ_ATTEMPTS {
            let section = parse(&control::read(&self.instance.path("trace"))?);
            let before = std::mem::replace(&mut maximum, self.maximum()?);
            if before != maximum {
                continue;
            }
            self.threshold_us = longest.threshold_us();
            (self.instance.write(MAXIMUM, self.threshold_us)).context("the tracer has gone")?;
            match section.filter(|section| section.duration_us == maximum) {
                Some(section) => longest.add(section),
                None => longest.lost += 1,
            }
            break;
        }
        Ok(())
    }
}

fn parse(trace: &str) -> Option<Section> {
    let after = |label: &str| Some(trace.split_once(label)?.1);
    let number = |label: &str| after(label)?.split([' ', ',']).next()?.parse::<u64>().ok();
    let (comm, pid) = parse_task(after("| task: ")?.split_once(" (uid:")?.0)?;
    let (entries, frames) = trace.rsplit_once("<stack trace>").unwrap_or((trace, ""));
    let entries = entries.lines().filter(|line| !line.starts_with('#'));
    let entries: Vec<Location> = entries
        .filter_map(|line| Some(Location::from_text(line.rsplit_once(": ")?.1)))
        .collect();
    // The heading has only a name. The entries add its offset and module.
    let location = |label: &str, entries: &mut dyn Iterator<Item = &Location>| {
        let named = Location::from_text(after(label)?.lines().next()?);
        let mut same = entries.filter(|entry| entry.function == named.function);
        same.next().cloned().or(Some(named))
    };
    let ended = location("=> ended at:", &mut entries.iter().rev());
    let frames = frames.lines().filter_map(|line| line.strip_prefix(" => "));
    let stack: Vec<Location> = frames.map(Location::from_text).collect();
    Some(Section {
        duration_us: number("# latency: ")?,
        cpu: number("CPU#")? as u32,
        pid,
        comm,
        holder: holder::find(ended.iter().chain(&stack)).cloned(),
        began: location("=> started at:", &mut entries.iter()),
        ended,
        stack,
        ..Section::default()
    })
}
