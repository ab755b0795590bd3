// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Drives the module's sleep tables.

mod detail;
mod options;
mod user;

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Error, Result, bail, ensure};
use rustix::io::{Errno, FdFlags, fcntl_setfd};

use super::control::Descriptor;
use super::diagnosis;
use super::workload::{self, Running, Signals, Workload};
use crate::model::notify::Notify;
use crate::model::recording::{Recording, State};
use detail::Table;
pub use options::Options;
use user::UserFiles;

const FILE: &str = "/proc/kstack_sleep";

const START_POLL: Duration = Duration::from_millis(2);
const EXIT_POLL: Duration = Duration::from_millis(100);
/// The module holds a mapped file, and so its mount, until kstack has taken it.
const FILE_POLL: Duration = Duration::from_millis(10);

/// Whose sleeps are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    System,
    /// A process with its threads and descendants.
    Process(u32),
    /// The workload's command with its threads and descendants.
    Command,
}

/// A table of sleeps, which the module keeps for as long as this lives.
pub struct SleepWatch {
    descriptor: Descriptor,
    /// The process that is followed, or `None` for the whole system.
    followed: Option<u32>,
    /// This is `None` unless user-space stacks are wanted.
    files: Option<UserFiles>,
}

impl SleepWatch {
    pub fn find() -> Result<Self> {
        Ok(Self {
            descriptor: diagnosis::module_file(FILE)?,
            followed: None,
            files: None,
        })
    }

    /// Gives the table its options. Call it before [`SleepWatch::start`].
    pub fn configure(&mut self, options: &Options, states: &[State]) -> Result<()> {
        self.files = options.wants_user_stacks().then(UserFiles::default);
        options.send(states, &self.descriptor)
    }

    /// Waits for the workload. Without a command, the end of the followed process ends that too.
    pub fn wait(&mut self, running: &mut Running<'_>, workload: &Workload) {
        let period = match (&self.files, self.followed) {
            (Some(_), _) => FILE_POLL,
            (None, Some(_)) if !workload.has_command() => EXIT_POLL,
            _ => Duration::MAX,
        };
        running.wait_until(period, || {
            if let Some(files) = &mut self.files {
                files.take_new(&self.descriptor);
            }
            !workload.has_command() && self.has_ended()
        });
    }

    /// Starts a table, and then the workload.
    pub fn start<'a>(
        &mut self,
        scope: Scope,
        workload: &'a Workload,
        signals: &'a Signals,
        notify: Notify,
    ) -> Result<Running<'a>> {
        match scope {
            Scope::Command => {
                return workload.start_with(signals, notify, |command| self.spawn(command));
            }
            Scope::Process(pid) => self.follow(pid)?,
            Scope::System => self.watch_system()?,
        }
        workload.start(signals, notify)
    }

    /// Reads the table. Returns `None` if it has not been started yet.
    fn table(&self) -> Result<Option<Table>> {
        let text = self.descriptor.read()?;
        detail::parse(&text, self.followed, &mut UserFiles::default()).context(FILE)
    }

    fn watch_system(&self) -> Result<()> {
        match self.descriptor.send("all") {
            Err(Errno::BUSY) => bail!("another kstack is watching the system; wait for it to end"),
            result => result.context("cannot watch the system"),
        }
    }

    fn follow(&mut self, id: u32) -> Result<()> {
        let pid = status_field(id, "Tgid:").and_then(|pid| pid.parse().ok());
        let pid = pid.with_context(|| format!("there is no process {id}"))?;
        self.followed = Some(pid);
        request(&self.descriptor, pid)
    }

    /// Starts `command` through [`SleepWatch::exec`] in another kstack, so that none of its sleeps
    /// is missed. `Command::pre_exec` would need sockets, which a small kernel lacks.
    fn spawn(&mut self, command: &Command) -> Result<(Child, Instant)> {
        let inherited = self.descriptor.0.try_clone()?;
        fcntl_setfd(&inherited, FdFlags::empty())?;
        let mut kstack = Command::new(env::current_exe().context("cannot find kstack itself")?);
        kstack
            .args(["sleep", "--exec", &inherited.as_raw_fd().to_string(), "--"])
            .arg(command.get_program())
            .args(command.get_args());
        let (mut child, _) = workload::spawn(&mut kstack)?;
        self.followed = Some(child.id());
        // The other kstack's start-up is no part of the command's time.
        loop {
            let (has_exited, now) = (child.try_wait()?.is_some(), Instant::now());
            if let Some(table) = self.table()? {
                return Ok((child, now.checked_sub(table.elapsed).unwrap_or(now)));
            }
            ensure!(!has_exited, "the command was not run");
            thread::sleep(START_POLL);
        }
    }

    /// Asks the module to follow this process through the parent's descriptor, and then executes
    /// `command`.
    pub fn exec(inherited: RawFd, mut command: Command) -> Result<Infallible> {
        let target = fs::read_link(format!("/proc/self/fd/{inherited}"));
        ensure!(
            target.is_ok_and(|target| target.as_os_str() == FILE),
            "--exec is for kstack's own use"
        );
        // SAFETY: It is open, and this process has not opened that file itself, so nothing owns it.
        let descriptor = Descriptor(unsafe { File::from_raw_fd(inherited) });
        request(&descriptor, std::process::id())?;
        // The table must end with the parent, so the command must not inherit the descriptor.
        drop(descriptor);
        Err(command.exec()).with_context(|| workload::cannot_run(&command))
    }

    /// Whether the followed process has ended.
    fn has_ended(&self) -> bool {
        // A main thread that has exited stays as a zombie while other threads run.
        let is_running = |pid| {
            status_field(pid, "State:").is_some_and(|state| !state.starts_with('Z'))
                || status_field(pid, "Threads:").is_some_and(|count| count != "1")
        };
        self.followed.is_some_and(|pid| !is_running(pid))
    }

    /// Reads the table and stops it.
    pub fn finish(mut self) -> Result<WatchedSleeps> {
        let text = self.descriptor.read()?;
        let mut files = self.files.take().unwrap_or_default();
        files.take_new(&self.descriptor);
        let table = detail::parse(&text, self.followed, &mut files).context(FILE)?;
        let mut table = table.context("the table was never started")?;
        table.sleeps.binaries = files.used();
        Ok(WatchedSleeps(table))
    }
}

/// What a [`SleepWatch`] saw.
pub struct WatchedSleeps(Table);

impl WatchedSleeps {
    pub fn add_to(self, recording: &mut Recording) {
        recording.runs[0].notes.extend(self.0.notes());
        recording.sleeps = Some(self.0.sleeps);
        recording.normalize();
    }
}

fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim().to_owned())
}

fn request(descriptor: &Descriptor, pid: u32) -> Result<()> {
    let cause = |error| match error {
        Errno::SRCH => Error::msg("it has exited"),
        Errno::BUSY => Error::msg("it is followed already, by itself or with an ancestor"),
        Errno::NOSPC => Error::msg("the module follows as many processes or threads as it can"),
        Errno::PERM => Error::msg("that takes CAP_SYS_PTRACE"),
        _ => Error::new(error),
    };
    (descriptor.send(format_args!("follow {pid}")).map_err(cause))
        .with_context(|| format!("cannot follow process {pid}"))
}
