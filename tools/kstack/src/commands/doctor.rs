// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack doctor`.

use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::options::TableOrJson;
use crate::live::latency::Kind;
use crate::live::sleep::SleepWatch;
use crate::live::tracer::Tracer;
use crate::live::{diagnosis, module, system};
use crate::model::frame::JSON_FORMAT;
use crate::output::destination::Destination;
use crate::output::terminal::Align::Left;
use crate::output::terminal::{BAD, PLAIN, Table, WARNING};

const EXAMPLES: &str = "\
Examples:
  kstack doctor --format json
  sudo kstack doctor

Exit status: 1 if `kstack record` cannot work at all.";

/// Say what works on this kernel, and how to get the rest
///
/// It changes nothing.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How to print the findings
    #[arg(long, value_enum, default_value_t)]
    format: TableOrJson,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Partial,
    Missing,
    Unknown,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<String>,
}

#[derive(Serialize)]
struct Report {
    format: u32,
    release: String,
    checks: Vec<Check>,
}

impl Check {
    fn new(name: &str, status: Status, advice: impl Into<Option<String>>) -> Self {
        Self {
            name: name.to_owned(),
            status,
            advice: advice.into(),
        }
    }

    fn of<T>(name: &str, result: Result<T>) -> Self {
        match result {
            Ok(_) => Self::new(name, Status::Ok, None),
            Err(error) => Self::new(name, Status::Missing, format!("{error:#}")),
        }
    }
}

/// The check for a command that would load the module first. Its result is unknown, because
/// `doctor` loads nothing.
fn once_loaded(name: &str) -> Option<Check> {
    let is_locked_down = system::lockdown().is_some_and(|mode| mode == "confidentiality");
    (module::is_loadable() && !is_locked_down).then(|| {
        let advice = format!(
            "it will load the module; to tell if that works, run `modprobe {}`",
            system::MODULE
        );
        Check::new(name, Status::Unknown, advice)
    })
}

fn record() -> Check {
    let tracer = Tracer::find().and_then(|tracer| diagnosis::ftrace_enabled().map(|()| tracer));
    match tracer.as_ref().map(Tracer::limitation) {
        Ok(None) => Check::new("record", Status::Ok, None),
        Ok(Some(reason)) => Check::new(
            "record",
            Status::Partial,
            format!("only the deepest task stack: {reason}"),
        ),
        Err(error) => Check::new("record", Status::Missing, format!("{error:#}")),
    }
}

fn latency(kind: Kind) -> Check {
    let name = format!("latency {}", kind.name());
    if !kind.needs_timers() {
        return Check::of(&name, kind.check());
    }
    once_loaded(&name).unwrap_or_else(|| match kind.check() {
        Ok(()) => {
            let advice = format!(
                "the module's timers miss short sections; for those, use {}",
                kind.options()
            );
            Check::new(&name, Status::Partial, advice)
        }
        error => Check::of(&name, error),
    })
}

fn lockdown() -> Check {
    const NAME: &str = "no lockdown";
    let advice = |mode| format!("it is at `{mode}`; {}", diagnosis::LIFT_LOCKDOWN);
    match system::lockdown() {
        Some(mode) if mode == "integrity" => {
            let advice = "it is at `integrity`, which closes debugfs; kstack does without that";
            Check::new(NAME, Status::Partial, advice.to_owned())
        }
        Some(mode) if mode != "none" => Check::new(NAME, Status::Missing, advice(mode)),
        None if SleepWatch::find().is_err() && system::lacks_securityfs_mount() => {
            let advice = "to tell, run `mount -t securityfs none /sys/kernel/security`";
            Check::new(NAME, Status::Unknown, advice.to_owned())
        }
        _ => Check::new(NAME, Status::Ok, None),
    }
}

fn guard_page() -> Check {
    const NAME: &str = "stack guard page";
    match system::has_guard_page() {
        Some(true) => Check::new(NAME, Status::Ok, None),
        Some(false) => Check::new(
            NAME,
            Status::Missing,
            "an overflow corrupts memory unnoticed; the kernel needs CONFIG_VMAP_STACK".to_owned(),
        ),
        None => Check::new(
            NAME,
            Status::Unknown,
            "no configuration was found; look for CONFIG_VMAP_STACK=y in it".to_owned(),
        ),
    }
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let record = once_loaded("record").unwrap_or_else(record);
        let status = ExitCode::from(u8::from(record.status == Status::Missing));
        let mut checks = vec![
            Check::of("root", diagnosis::root()),
            Check::of("module", diagnosis::module()),
            Check::of("debugfs", diagnosis::debugfs()),
            Check::of("tracefs", diagnosis::tracefs()),
            lockdown(),
            guard_page(),
            record,
            once_loaded("sleep").unwrap_or_else(|| Check::of("sleep", SleepWatch::find())),
        ];
        checks.extend(Kind::value_variants().iter().copied().map(latency));
        let report = Report {
            format: JSON_FORMAT,
            release: system::release(),
            checks,
        };
        Destination::Stdout.write(|out| {
            if self.format == TableOrJson::Json {
                return Ok(out.write_json(&report)?);
            }
            let mut table = Table::new([("CHECK", Left), ("STATUS", Left), ("WHAT TO DO", Left)]);
            for Check {
                name,
                status,
                advice,
            } in report.checks
            {
                let (style, word) = match status {
                    Status::Ok => (PLAIN, "ok"),
                    Status::Partial => (WARNING, "partial"),
                    Status::Missing => (BAD, "missing"),
                    Status::Unknown => (WARNING, "unknown"),
                };
                table.row(style, [name, word.to_owned(), advice.unwrap_or_default()]);
            }
            out.line(PLAIN, &format!("Linux {}", report.release))?;
            Ok(table.write(out)?)
        })?;
        Ok(status)
    }
}
