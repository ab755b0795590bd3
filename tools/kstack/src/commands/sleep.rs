// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack sleep`.

use std::process::ExitCode;

use anyhow::Result;

use super::options::States;
use super::tracing;
use crate::live::sleep::{Options, Scope, SleepWatch};
use crate::live::system;
use crate::live::workload::{Signals, Workload};
use crate::model::recording::{Origin, Recording, State};
use crate::output::destination::Destination;
use crate::output::report::{Findings, Format, View};
use crate::output::terminal;

const EXAMPLES: &str = "\
Examples:
  kstack sleep -- ./test.sh
  kstack sleep -p 1234 --duration 5
  kstack sleep --state D --duration 10 -o off-cpu.svg
  kstack sleep --cgroup system.slice/db.service --min 5ms --wakers --user";

/// Show where a command, a process or the whole system sleeps, and who holds it up
///
/// A command or a process is followed with its threads and its descendants. For the whole system,
/// idle kernel threads are left out unless --state names I.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Follow this process, at most until it exits
    #[arg(short, long)]
    pid: Option<u32>,

    /// Watch the whole system, even if there is a command
    #[arg(short, long, conflicts_with = "pid")]
    all: bool,

    /// For kstack's own use: have this process followed through that descriptor, and become the command
    #[arg(long, hide = true)]
    exec: Option<i32>,

    #[command(flatten)]
    states: States,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    view: View,

    #[command(flatten)]
    workload: Workload,
}

impl Args {
    pub fn run(mut self) -> Result<ExitCode> {
        if let Some((descriptor, command)) = self.exec.zip(self.workload.command()) {
            match SleepWatch::exec(descriptor, command)? {}
        }
        let scope = match self.pid {
            Some(pid) => Scope::Process(pid),
            None if self.all || !self.workload.has_command() => Scope::System,
            None => Scope::Command,
        };
        if scope == Scope::System && self.states.state.is_empty() {
            self.states.state = vec![State::S, State::D];
        }
        self.workload.check()?;
        let destination = self.view.destination()?;
        tracing::load_module_if_installed();
        let signals = Signals::catch()?;
        let mut watch = SleepWatch::find()?;
        watch.configure(&self.options, &self.states.state)?;

        let mut running = watch.start(scope, &self.workload, &signals, terminal::note)?;
        watch.wait(&mut running, &self.workload);
        let watched = watch.finish()?;
        let outcome = running.finish();
        let mut recording = Recording::new(system::describe_run(Origin::Module, None));
        outcome.describe_in(&mut recording.runs[0]);
        watched.add_to(&mut recording);

        // Save first, since the terminal may be gone. Print the table even if saving has failed,
        // since it is then all that is left of the run.
        let findings = Findings::new(&recording, None);
        let saved = self.view.save(&recording, &findings, &destination);
        if !matches!(destination, Destination::Stdout) {
            Destination::Stdout.write(|out| self.view.write_table(&recording, &findings, out))?;
        } else if matches!(self.view.format(), Format::Folded | Format::Svg) {
            // A flame graph has no place for what is missing from it.
            for note in &recording.runs[0].notes {
                terminal::note(format_args!("{note}"));
            }
        }
        saved?;
        Ok(ExitCode::from(tracing::exit_status(&outcome)))
    }
}
