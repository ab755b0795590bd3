// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The top layer: the command line.
//!
//! Each subcommand is a module with an `Args` struct, whose comment is its help, and a `run`
//! method.

mod binaries;
mod check;
mod completions;
mod delta;
mod doctor;
mod explain;
mod frames;
mod gate;
mod headroom;
mod latency;
mod man;
mod options;
mod record;
mod report;
mod sleep;
mod tracing;
mod watch;
mod worst;

pub use report::exercise_report;
pub use worst::exercise_pointers;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::output::terminal;

/// The exit status of an error. A failed check is 1.
const ERROR: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  kstack frames --min 512 vmlinux          the large frames
  kstack delta old/vmlinux new/vmlinux     what a change did to them
  kstack check --limit 1024 driver.ko      fail if a frame is too large
  kstack explain vmlinux do_sys_poll       what fills a frame
  kstack worst vmlinux vfs_read            the deepest chain below a function
  kstack record -- ./test.sh               the deepest stacks while a command runs
  kstack watch                             the same for good, with metrics
  kstack report kstack.json -o out.html    a recording as a page
  kstack headroom kstack.json --vmlinux .  the deep stacks that have not happened yet
  kstack sleep -p 1234 --duration 5        where a process waits
  kstack latency irqsoff --duration 10     who keeps interrupts off
  kstack doctor                            what works on this kernel

Exit status: 0 for success, 1 for a failed check, 2 for an error, 3 if a command that kstack ran
failed.";

/// Measure and explain the Linux kernel's stack use
#[derive(Parser)]
#[command(name = "kstack", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Frames(frames::Args),
    Delta(delta::Args),
    Check(check::Args),
    Explain(explain::Args),
    Worst(worst::Args),
    Record(record::Args),
    Watch(watch::Args),
    Report(report::Args),
    Headroom(headroom::Args),
    Sleep(sleep::Args),
    Latency(latency::Args),
    Doctor(doctor::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Cli {
    /// Runs the chosen subcommand.
    fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Frames(args) => args.run(),
            Command::Delta(args) => args.run(),
            Command::Check(args) => args.run(),
            Command::Explain(args) => args.run(),
            Command::Worst(args) => args.run(),
            Command::Record(args) => args.run(),
            Command::Watch(args) => args.run(),
            Command::Report(args) => args.run(),
            Command::Headroom(args) => args.run(),
            Command::Sleep(args) => args.run(),
            Command::Latency(args) => args.run(),
            Command::Doctor(args) => args.run(),
            Command::Completions(args) => args.run(),
            Command::Man(args) => args.run(),
        }
    }
}

/// Runs the `kstack` command with the arguments of this process.
pub fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        terminal::note(format_args!("{error:#}"));
        ExitCode::from(ERROR)
    })
}
