// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What is watched: a command, a stretch of time, or whatever happens until a signal.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::model::notify::Notify;
use crate::model::recording::Run;

/// How long kstack waits before it forwards a signal, since a terminal has sent it to the command
/// too.
const FORWARD_DELAY: Duration = Duration::from_millis(300);
/// How long kstack waits for a signalled command. One that is stuck in the kernel never ends.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// The options that say how long to watch.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Workload {
    /// Stop after this long, such as 10, 0.5, 200ms, 5m or 1h; a command is then terminated
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,

    /// The command to run. With neither this nor --duration, kstack runs until Ctrl-C
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let units = [
        ("us", 1e-6),
        ("ms", 0.001),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
        ("", 1.0),
    ];
    (units.iter())
        .find_map(|(unit, factor)| {
            Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * factor)
        })
        .filter(|seconds| (1e-6..=1e9).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or("give a time above 0, such as 10, 0.5, 50us, 200ms, 5m or 1h")
}

/// Catches the signals that would end kstack, so that it can clean up.
pub struct Signals {
    /// The number of the last signal, or 0.
    caught: Arc<AtomicUsize>,
    /// Becomes readable after a signal, also after SIGCHLD.
    wakeups: PipeReader,
}

impl Signals {
    /// Installs the handlers. Call it before any setting is changed.
    pub fn catch() -> Result<Self> {
        let (wakeups, writer) = io::pipe()?;
        let caught = Arc::default();
        for signal in [SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGCHLD] {
            if signal == SIGHUP && is_under_nohup() {
                continue;
            } else if signal != SIGCHLD {
                signal_hook::flag::register_usize(signal, Arc::clone(&caught), signal as usize)?;
            }
            signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
        }
        Ok(Self { caught, wakeups })
    }

    fn caught(&self) -> Option<Signal> {
        Signal::from_named_raw(self.caught.load(SeqCst) as i32)
    }

    /// Waits for `period`, and returns whether no signal has come.
    pub fn continues_after(&self, period: Duration) -> bool {
        let deadline = Instant::now() + period;
        while self.caught().is_none() && Instant::now() < deadline {
            self.wait(Some(deadline));
        }
        self.caught().is_none()
    }

    /// Sleeps until a signal arrives or `deadline` passes.
    fn wait(&self, deadline: Option<Instant>) {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        let mut files = [PollFd::new(&self.wakeups, PollFlags::IN)];
        if poll(&mut files, timeout.as_ref()) == Ok(1) {
            // The bytes are only a wake-up, so a failed read does no harm.
            let _ = (&self.wakeups).read(&mut [0; 64]);
        }
    }
}

fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    (ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()))
        .is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}

pub fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

/// Starts `command`, and returns it with its start time.
pub fn spawn(command: &mut Command) -> Result<(Child, Instant)> {
    let started = Instant::now();
    Ok((
        command.spawn().with_context(|| cannot_run(command))?,
        started,
    ))
}

/// A workload that has started.
pub struct Running<'a> {
    workload: &'a Workload,
    signals: &'a Signals,
    notify: Notify,
    child: Option<Child>,
    started: Instant,
    /// When the wait ended.
    ended: Option<Instant>,
    /// Whether the command had ended by itself by then.
    is_finished: bool,
}

/// How a workload ended.
pub struct Outcome {
    pub elapsed: Duration,
    /// Whether a signal or --duration ended the wait for a command.
    pub is_cut_short: bool,
    command: Vec<String>,
    /// The exit status as a shell gives it, or `None` if the command would not end.
    status: Option<i32>,
    /// Whether --duration ended the command, which is no failure.
    timed_out: bool,
}

/// How a workload's command failed.
pub enum Failure {
    /// It ended with this status, as a shell gives it.
    Status(i32),
    /// It did not end when it was signalled.
    StillRunning,
}

impl Workload {
    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn command(&self) -> Option<Command> {
        let (program, arguments) = self.command.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments);
        Some(command)
    }

    /// Fails if there is no such command. Call it first, so that a mistyped name does not reset the
    /// tracer's tables.
    pub fn check(&self) -> Result<()> {
        let Some(program) = self.command.first().map(Path::new) else {
            return Ok(());
        };
        let runs = |file: &Path| file.is_file() && access(file, Access::EXEC_OK).is_ok();
        let exists = match env::var_os("PATH") {
            _ if program.as_os_str().as_encoded_bytes().contains(&b'/') => runs(program),
            Some(path) => env::split_paths(&path).any(|directory| runs(&directory.join(program))),
            None => true,
        };
        ensure!(
            exists,
            "cannot run {}: there is no such command, or it is not executable",
            program.display()
        );
        Ok(())
    }

    pub fn start<'a>(&'a self, signals: &'a Signals, notify: Notify) -> Result<Running<'a>> {
        self.start_with(signals, notify, spawn)
    }

    /// As [`Workload::start`], where `spawn` starts the command.
    pub fn start_with<'a>(
        &'a self,
        signals: &'a Signals,
        notify: Notify,
        spawn: impl FnOnce(&mut Command) -> Result<(Child, Instant)>,
    ) -> Result<Running<'a>> {
        ensure!(signals.caught().is_none(), "interrupted before the start");
        let (child, started) = self.command().as_mut().map(spawn).transpose()?.unzip();
        let started = started.unwrap_or_else(Instant::now);
        if child.is_none() && self.duration.is_none() {
            notify(format_args!("recording; press Ctrl-C to stop"));
        }
        Ok(Running {
            workload: self,
            signals,
            notify,
            child,
            started,
            ended: None,
            is_finished: false,
        })
    }
}

impl Running<'_> {
    fn has_exited(&mut self) -> bool {
        (self.child.as_mut()).is_some_and(|child| !matches!(child.try_wait(), Ok(None)))
    }

    /// Waits for at most `period`, and returns whether the workload is still going.
    pub fn continues_after(&mut self, period: Duration) -> bool {
        let pause = Instant::now().checked_add(period);
        let end = self
            .workload
            .duration
            .map(|duration| self.started + duration);
        loop {
            let has_passed =
                |time: Option<Instant>| time.is_some_and(|time| Instant::now() >= time);
            let (has_exited, is_signalled) = (self.has_exited(), self.signals.caught().is_some());
            if has_exited || is_signalled || has_passed(end) {
                self.is_finished |= self.ended.is_none() && has_exited && !is_signalled;
                self.ended.get_or_insert_with(Instant::now);
                return false;
            } else if has_passed(pause) {
                return true;
            }
            self.signals.wait(pause.into_iter().chain(end).min());
        }
    }

    /// Waits until the workload ends or `is_over`, which is asked once in each `period`.
    pub fn wait_until(&mut self, period: Duration, mut is_over: impl FnMut() -> bool) {
        while self.continues_after(period) && !is_over() {}
        self.ended.get_or_insert_with(Instant::now);
    }

    fn exits_within(&mut self, period: Duration) -> bool {
        let deadline = Instant::now() + period;
        while !self.has_exited() && Instant::now() < deadline {
            self.signals.wait(Some(deadline));
        }
        self.has_exited()
    }

    /// Ends the command, if it is still running.
    fn stop_command(&mut self) {
        let signal = self.signals.caught();
        let Some(pid) = self.child.as_ref().map(Pid::from_child) else {
            return;
        };
        if !self.exits_within(signal.map_or(Duration::ZERO, |_| FORWARD_DELAY)) {
            // If this fails the command does not end, which is reported next.
            let _ = kill_process(pid, signal.unwrap_or(Signal::TERM));
            if !self.exits_within(EXIT_TIMEOUT) {
                (self.notify)(format_args!("the command (pid {pid}) is still running"));
            }
        }
    }

    /// Ends the command. Call it after the tables have been read, so that they show what the
    /// command was doing.
    pub fn finish(mut self) -> Outcome {
        let elapsed = self.ended.unwrap_or_else(Instant::now) - self.started;
        let timed_out = self.signals.caught().is_none() && !self.has_exited();
        self.stop_command();
        let status = (self.child.take()).and_then(|mut child| child.try_wait().ok()?);
        let words = self.workload.command.iter();
        Outcome {
            elapsed,
            is_cut_short: self.workload.has_command() && !self.is_finished,
            command: words
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
            status: status.and_then(|status| status.code().or(status.signal().map(|n| 128 + n))),
            timed_out,
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.stop_command();
    }
}

impl Outcome {
    /// Stores the time, the command and its exit status in `run`.
    pub fn describe_in(&self, run: &mut Run) {
        run.elapsed_us = Some(self.elapsed.as_micros() as u64);
        run.command = self.command.clone();
        run.status = self.status.filter(|_| !self.timed_out);
    }

    /// How the command failed, if there was one and it did.
    pub fn failure(&self) -> Option<Failure> {
        match self.status {
            _ if self.command.is_empty() || self.timed_out => None,
            Some(0) => None,
            Some(status) => Some(Failure::Status(status)),
            None => Some(Failure::StillRunning),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, milliseconds) in [
            ("10", 10_000),
            ("0.5s", 500),
            ("250ms", 250),
            ("2m", 120_000),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_millis(milliseconds))
            );
        }
        for text in ["", "0", "-1", "nan", "inf", "1e99", "5 days"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
