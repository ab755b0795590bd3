// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack latency`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::options::TableOrJson;
use super::tracing;
use crate::live::latency::{self, Kind, LongestSections, Sampling, Section, timer};
use crate::live::workload::{Workload, parse_duration};
use crate::model::frame::JSON_FORMAT;
use crate::model::recording::Location;
use crate::output::destination::Destination;
use crate::output::report::{phrases, write_omitted_count};
use crate::output::terminal::Align::{Left, Right};
use crate::output::terminal::{self, BOLD, Output, PLAIN, Table, WARNING};

const EXAMPLES: &str = "\
Examples:
  kstack latency irqsoff -- ./test.sh
  kstack latency preemptoff --duration 10 --min 500us
  kstack latency softirq --duration 10 --format json";

const STALL_ADVICE: &str =
    "They can take time from a section, or make a short one seem that long. Trust one seen often.";

/// The least number of sections that the tracer is asked for, since several may have one cause.
const MIN_WANTED: usize = 32;
/// How many sections get their stack shown, unless all are asked for.
const STACKS: usize = 3;

/// Find the code that holds a CPU for longest
///
/// It uses the kernel's own tracers and events in a private instance. Where the kernel has no such
/// tracer, the module samples each CPU with a timer.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to look for
    #[arg(value_enum)]
    kind: Kind,

    /// Leave out sections shorter than this, such as 500us or 2ms
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    min: Option<Duration>,

    /// Use the module's timers even if the kernel has the tracer, with this period, from 50us to
    /// 100ms. By default it is 250us, or half of --min if that is less
    #[arg(long, value_name = "TIME", value_parser = parse_resolution)]
    resolution: Option<Duration>,

    /// How many causes to show, the longest first; 0 shows all, each with its stack
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    top: usize,

    /// How to print the sections
    #[arg(long, value_enum, default_value_t)]
    format: TableOrJson,

    /// Write to FILE instead of standard output
    #[arg(
        short,
        long,
        value_name = "FILE",
        default_value = "-",
        hide_default_value = true
    )]
    output: PathBuf,

    #[command(flatten)]
    workload: Workload,
}

fn parse_resolution(text: &str) -> Result<Duration, &'static str> {
    // The module takes whole microseconds.
    let period = Duration::from_micros((parse_duration(text)?.as_secs_f64() * 1e6).round() as u64);
    let is_allowed = (timer::MIN_PERIOD..=timer::MAX_PERIOD).contains(&period);
    (is_allowed.then_some(period)).ok_or("give a time from 50us to 100ms")
}

#[derive(Serialize)]
struct Report<'a> {
    format: u32,
    kind: Kind,
    method: &'static str,
    resolution_us: u64,
    #[serde(flatten)]
    sampling: Option<&'a Sampling>,
    elapsed_us: u64,
    lost: u64,
    /// How many causes there are before `--top`.
    count: usize,
    sections: &'a [Section],
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(
            self.kind != Kind::Softirq || self.resolution.is_none(),
            "softirqs are timed exactly; leave out --resolution"
        );
        let destination = Destination::check(&self.output)?;
        let fallback = || (self.kind.needs_timers()).then(|| timer::period_for(self.min));
        let period = self.resolution.or_else(fallback);
        if period.is_some() {
            tracing::load_module_if_installed();
        }
        let mut longest =
            LongestSections::new(self.min.unwrap_or_default(), self.top.max(MIN_WANTED));
        let outcome = latency::measure(
            self.kind,
            period,
            &self.workload,
            &mut longest,
            terminal::note,
        )?;
        let count = longest.sections.len();
        let (listed, with_stacks) = match self.top {
            0 => (count, count),
            top => (count.min(top), STACKS),
        };
        let sampling = longest.sampling.as_ref();
        let report = Report {
            format: JSON_FORMAT,
            kind: self.kind,
            method: sampling.map_or("ftrace", |_| "timer"),
            resolution_us: sampling.map_or(1, |it| it.resolution_us),
            sampling,
            elapsed_us: outcome.elapsed.as_micros() as u64,
            lost: longest.lost,
            count,
            sections: &longest.sections[..listed],
        };
        destination.write(|out| match self.format {
            TableOrJson::Table => Ok(report.write(out, with_stacks)?),
            TableOrJson::Json => Ok(out.write_json(&report)?),
        })?;
        Ok(ExitCode::from(tracing::exit_status(&outcome)))
    }
}

fn time(microseconds: u64) -> String {
    phrases::time(microseconds * 1000)
}

impl Report<'_> {
    fn write_method(&self, out: &mut Output) -> io::Result<()> {
        let resolution = time(self.resolution_us);
        let Some(sampling) = self.sampling else {
            return writeln!(out, "Method: ftrace, with a resolution of {resolution}.");
        };
        writeln!(
            out,
            "Method: a timer on each CPU, with a resolution of {resolution}. A section may be that \
             much\nlonger than is shown, and none under {} is shown.",
            time(sampling.min_us)
        )?;
        if !sampling.preemptible && self.kind != Kind::Irqsoff {
            writeln!(
                out,
                "This kernel does not preempt its own code, so a section lasts until that schedules."
            )?;
        }
        if sampling.stalls > 0 {
            let (count, longest) = (sampling.stalls, time(sampling.longest_stall_us));
            let stalls = format!(
                "Stalls that no code explains, as by a hypervisor or firmware: {count}, the longest {longest}."
            );
            out.line(WARNING, &stalls)?;
            out.line(WARNING, STALL_ADVICE)?;
        }
        Ok(())
    }

    fn write(&self, out: &mut Output, stacks: usize) -> io::Result<()> {
        let (name, elapsed) = (self.kind.name(), time(self.elapsed_us));
        if self.sections.is_empty() {
            writeln!(out, "No {name} section was seen in {elapsed}.")?;
        } else {
            out.line(BOLD, &format!("The longest {name} sections in {elapsed}"))?;
        }
        let mut table = Table::new([
            ("LONGEST", Right),
            ("SEEN", Right),
            ("CPU", Right),
            ("TASK", Left),
            ("VECTOR", Left),
            ("HELD BY", Left),
            ("BEGAN", Left),
            ("ENDED", Left),
        ]);
        for section in self.sections {
            let end = |location: &Option<Location>, after_us: u64| match (location, section.time_us)
            {
                (Some(location), _) => location.to_string(),
                (None, Some(time)) => format!("{:.6}", (time + after_us) as f64 / 1e6),
                (None, None) => String::new(),
            };
            table.row(
                PLAIN,
                [
                    time(section.duration_us),
                    section.count.to_string(),
                    section.cpu.to_string(),
                    format!("{} ({})", section.comm, section.pid),
                    section.vector.clone().unwrap_or_default(),
                    section
                        .holder
                        .as_ref()
                        .map(Location::name)
                        .unwrap_or_default(),
                    end(&section.began, 0),
                    end(&section.ended, section.duration_us),
                ],
            );
        }
        table.write(out)?;
        write_omitted_count(out, self.count, self.sections.len(), "causes")?;
        for section in self
            .sections
            .iter()
            .take(stacks)
            .filter(|s| !s.stack.is_empty())
        {
            writeln!(out)?;
            let when = if section.sampled {
                "during"
            } else {
                "at the end of"
            };
            out.line(
                BOLD,
                &format!("The stack {when} {}", time(section.duration_us)),
            )?;
            (section.stack.iter()).try_for_each(|frame| out.line(PLAIN, &format!("  {frame}")))?;
        }
        writeln!(out)?;
        self.write_method(out)?;
        if self.lost > 0 {
            out.line(
                WARNING,
                &format!("The kernel dropped {} events or records.", self.lost),
            )?;
        }
        Ok(())
    }
}
