// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Drives the stack tracer: the module, or failing that the kernel's C tracer.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;

use super::c_tracer::{self, CTracer};
use super::control::Descriptor;
use super::lean::Learner;
use super::{Snapshot, diagnosis, record_file, system};
use crate::analyses::inference;
use crate::model::notify::Notify;
use crate::model::recording::{ORDINARY_UNTRACED_BYTES, OwnCode, Recording, ReturnAddress};

pub(super) const FILE: &str = "/proc/kstack_record";

/// How often `start` is sent. The module answers `EAGAIN` until it has found the size of the random
/// offset, which takes far fewer attempts.
const MAX_START_ATTEMPTS: usize = 10_000;

/// Which calls a recording keeps. Without any pattern, that is all.
#[derive(Default)]
pub struct Scope {
    /// Only those of these functions.
    pub filter: Vec<String>,
    /// Only those with such code on their stack.
    pub through: Vec<String>,
    /// Not those of the hot functions, within this bound.
    pub lean: Option<u64>,
}

impl Scope {
    /// The module's commands, which are named as the options are, with their arguments.
    fn commands(&self) -> impl Iterator<Item = (&'static str, String)> {
        let filter = self.filter.iter().map(|it| ("filter", it.clone()));
        let through = self.through.iter().map(|it| ("through", it.clone()));
        (filter.chain(through)).chain(self.lean.map(|it| ("lean", it.to_string())))
    }

    pub(super) fn send(&self, descriptor: &Descriptor) -> Result<()> {
        for (option, value) in self.commands() {
            match (descriptor.send(format_args!("{option} {value}")), option) {
                (Err(Errno::INVAL), "filter") => bail!(
                    "--filter {value} matches no function that can be traced; for a module that \
                     is not loaded yet, give :mod:NAME"
                ),
                (Err(Errno::INVAL), "through") => bail!(
                    "--through {value}: give one word, such as NAME, 'NAME*' or FUNCTION:mod:MODULE"
                ),
                (Err(Errno::INVAL), _) => bail!(
                    "the loaded module has no lean mode; install this kstack's, and run `rmmod {}`",
                    system::MODULE
                ),
                (Err(Errno::TOOBIG), _) => bail!("--through takes at most 64 patterns"),
                (result, _) => result.with_context(|| format!("cannot set --{option} {value}"))?,
            }
        }
        Ok(())
    }
}

pub enum Tracer {
    Module(Descriptor),
    C(CTracer),
}

/// A tracer that is recording. Dropping it leaves the kernel as it was.
pub enum Session {
    Module(ModuleSession),
    C(c_tracer::Session),
}

pub struct ModuleSession {
    descriptor: Descriptor,
    /// The build ids of the modules that were loaded at the start.
    modules: BTreeMap<String, String>,
    through: Vec<String>,
    learner: Option<Learner>,
}

impl Tracer {
    pub fn find() -> Result<Self> {
        let reason = match diagnosis::module_file(FILE) {
            Ok(descriptor) => return Ok(Self::Module(descriptor)),
            Err(reason) => reason,
        };
        match diagnosis::c_tracer_directory() {
            Ok(directory) => Ok(Self::C(CTracer::new(directory, reason.to_string()))),
            // The kernel has the C tracer and no module, so the C tracer's error is the more useful
            // one.
            Err(other) if !system::has_module() && Path::new(system::SYSCTL).exists() => Err(other),
            Err(_) => Err(reason),
        }
    }

    /// Why only the C tracer's files can be used, if that is so.
    pub fn limitation(&self) -> Option<&str> {
        match self {
            Self::Module(_) => None,
            Self::C(tracer) => Some(tracer.reason()),
        }
    }

    /// Starts to record the calls that are deeper than `floor` and in `scope`.
    pub fn start(self, floor: u64, scope: &Scope, notify: Notify) -> Result<Session> {
        diagnosis::ftrace_enabled()?;
        let descriptor = match (self, scope.commands().next()) {
            (Self::Module(descriptor), _) => descriptor,
            (Self::C(tracer), None) => return tracer.start(notify).map(Session::C),
            (Self::C(tracer), Some((option, _))) => {
                bail!("--{option} needs the module: {}", tracer.reason())
            }
        };
        scope.send(&descriptor)?;
        match descriptor.send(format_args!("attach {floor}")) {
            Err(Errno::BUSY) => {
                bail!("another kstack is using the stack tracer; wait for it to end")
            }
            Err(Errno::INVAL) => bail!("the floor must be within the stack"),
            result => result.context("cannot turn the tracer on")?,
        }
        ModuleSession::start(descriptor, scope, notify).map(Session::Module)
    }

    /// Reads the tracer's own tables as they are, and changes nothing.
    pub fn snapshot(&self) -> Result<Recording> {
        let Snapshot {
            mut recording,
            is_enabled,
        } = match self {
            Self::Module(descriptor) => record_file::parse(&descriptor.read()?, BTreeMap::new())?,
            Self::C(tracer) => tracer.snapshot()?,
        };
        ensure!(
            is_enabled || !recording.chains.is_empty(),
            "the tracer is off and has recorded nothing; use `kstack record`, or turn it on"
        );
        recording.threads.retain(|it| it.tid != std::process::id());
        Ok(recording)
    }
}

impl Session {
    /// See [`ModuleSession::learn`].
    pub fn learn(&mut self) -> Option<Duration> {
        match self {
            Self::Module(session) => session.learn(),
            Self::C(_) => None,
        }
    }

    /// Stops recording and runs `after_stop`. Only then does it take the slow steps of reading the
    /// tables and releasing the tracer.
    pub fn finish(self, after_stop: impl FnOnce()) -> Result<Recording> {
        match self {
            Self::Module(session) => session.finish(after_stop),
            Self::C(session) => session.finish(after_stop),
        }
    }
}

impl ModuleSession {
    /// Starts the recording of a descriptor that has attached.
    pub(super) fn start(descriptor: Descriptor, scope: &Scope, notify: Notify) -> Result<Self> {
        let modules = system::module_build_ids();
        let mut attempts = (0..MAX_START_ATTEMPTS).map(|_| descriptor.send("start"));
        let started = attempts.find(|result| *result != Err(Errno::AGAIN));
        (started.unwrap_or(Err(Errno::AGAIN))).context("cannot start the recording")?;
        Ok(Self {
            descriptor,
            modules,
            through: scope.through.clone(),
            learner: scope.lean.map(|_| Learner::new(notify)),
        })
    }

    /// Takes a step of lean mode, and returns when the next is due. There is none if the recording
    /// is not lean, or has yielded.
    pub(super) fn learn(&mut self) -> Option<Duration> {
        self.learner.as_mut()?.step(&self.descriptor)
    }

    /// Reads the tables as they are now.
    pub(super) fn read(&self) -> Result<Recording> {
        let text = self.descriptor.read()?;
        let mut recording = record_file::parse(&text, self.modules.clone())?.recording;
        if !self.through.is_empty() {
            recording.runs[0].through = self.through.clone();
            drop_other_peaks(&mut recording);
        }
        inference::infer(&mut recording, None);
        Ok(recording)
    }

    pub(super) fn finish(self, after_stop: impl FnOnce()) -> Result<Recording> {
        (self.descriptor.send("stop")).context("cannot stop the recording")?;
        after_stop();
        self.read()
    }
}

/// Peaks are measured for the whole system. A recording through some code keeps only one that this
/// code made itself, as the deepest return addresses at the peak show.
fn drop_other_peaks(recording: &mut Recording) {
    let own = OwnCode::new(recording, []);
    recording.runs[0].system_peak = recording.peaks.iter().map(|peak| peak.depth).max();
    recording.peaks.retain(|peak| {
        // The last frames may be those of a function without a hook that it called, such as memset.
        // An address further up proves nothing, since a later call may have left it.
        let is_near = |it: &&ReturnAddress| it.depth + ORDINARY_UNTRACED_BYTES >= peak.measured;
        (peak.return_addresses.iter().take_while(is_near)).any(|it| own.has(&it.location))
    });
    recording.threads.clear();
    recording.histogram.clear();
}
