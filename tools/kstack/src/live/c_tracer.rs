// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Drives the files of `CONFIG_STACK_TRACER`, which give one chain on a task's stack.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Snapshot;
use super::control::{self, SavedSettings};
use super::system::{self, SYSCTL};
use crate::model::notify::Notify;
use crate::model::recording::{
    Chain, Location, MAX_DEPTH, Origin, Recording, Row, Stack, incomplete,
};
use crate::readers::stack_trace;

/// A maximum that no call exceeds. Writing it stops the tracer at once. Turning the tracer off
/// instead would record the deep stack of the code that patches the kernel's text.
const UNREACHABLE_MAXIMUM: u64 = MAX_DEPTH;

pub struct CTracer {
    directory: PathBuf,
    reason: String,
}

/// A recording in progress. Dropping it restores the tracer's settings.
pub struct Session {
    tracer: CTracer,
    saved: SavedSettings,
    /// The maximum before the recording, if the tracer was on.
    maximum_in_use: Option<u64>,
    /// Keeps other kstacks out. It is the last field, so it is released after the settings are
    /// restored.
    _lock: File,
}

fn is_enabled() -> Result<bool> {
    Ok(control::read_number(Path::new(SYSCTL))? != 0)
}

/// Reads the table until two readings agree. The tracer replaces it between two `read()` calls
/// whenever it finds a new maximum, which reading itself can cause.
fn read_settled(path: &Path) -> Result<String> {
    const MAX_READINGS: usize = 100;
    let mut text = control::read(path)?;
    for _ in 0..MAX_READINGS {
        if std::mem::replace(&mut text, control::read(path)?) == text {
            return Ok(text);
        }
    }
    bail!("{} keeps changing; try again", path.display())
}

impl CTracer {
    /// `reason` is why the module is not used.
    pub fn new(directory: PathBuf, reason: String) -> Self {
        Self { directory, reason }
    }

    pub fn reason(&self) -> &str {
        &self.reason
    }

    fn maximum_file(&self) -> PathBuf {
        self.directory.join("stack_max_size")
    }

    /// Reads `stack_max_size`, which the kernel prints as signed but accepts only as unsigned.
    fn maximum(&self) -> Result<u64> {
        Ok(control::read_number(&self.maximum_file())? as u64)
    }

    pub fn start(self, notify: Notify) -> Result<Session> {
        let file = self.maximum_file();
        let lock = control::lock(&file, "the stack tracer")?;
        let (old, was_enabled) = (self.maximum()?, is_enabled()?);
        let mut saved = SavedSettings::new(notify);
        saved.restore_to(&file, old);
        if !was_enabled {
            control::write(&file, UNREACHABLE_MAXIMUM)?;
            saved.change(Path::new(SYSCTL), 1)?;
        }
        control::write(&file, 0)?;
        Ok(Session {
            tracer: self,
            saved,
            maximum_in_use: was_enabled.then_some(old),
            _lock: lock,
        })
    }

    /// Reads the table as it is.
    pub(super) fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot {
            recording: self.read(self.maximum()?)?,
            is_enabled: is_enabled()?,
        })
    }

    fn read(&self, maximum: u64) -> Result<Recording> {
        let path = self.directory.join("stack_trace");
        let tables = stack_trace::parse(&read_settled(&path)?);
        let chain = tables
            .with_context(|| path.display().to_string())?
            .chains
            .pop();
        // The tracer can have a maximum but no rows. It also keeps its old table after the maximum
        // is reset.
        let bare = (maximum < UNREACHABLE_MAXIMUM)
            .then(|| vec![Row::new(maximum, maximum, Location::unknown())]);
        let rows = chain
            .map(|chain| chain.rows)
            .or(bare)
            .filter(|_| maximum > 0);

        let mut run = system::describe_run(Origin::Tracefs, None);
        run.incomplete.push(incomplete::C_TRACER.to_owned());
        if !control::read(&self.directory.join("stack_trace_filter"))?.starts_with("####") {
            run.incomplete.push(incomplete::FILTERED.to_owned());
        }
        run.notes.push(format!(
            "Only the C tracer's files could be used, so interrupt stacks, runners-up, functions \
             and threads are missing. To get them: {}.",
            self.reason
        ));
        let mut recording = Recording::new(run);
        (recording.chains).extend(rows.map(|rows| Chain::new(Stack::Task, None, rows)));
        recording.hide_addresses();
        Ok(recording)
    }
}

impl Session {
    /// Stops recording, runs `after_stop`, and reads the table.
    pub fn finish(mut self, after_stop: impl FnOnce()) -> Result<Recording> {
        let (file, maximum) = (self.tracer.maximum_file(), self.tracer.maximum()?);
        control::write(&file, UNREACHABLE_MAXIMUM)?;
        after_stop();
        // If the tracer was on already, its maximum must include the calls of this run.
        if let Some(old) = self.maximum_in_use {
            self.saved.restore_to(&file, old.max(maximum));
        }
        let mut recording = self.tracer.read(maximum)?;
        if !is_enabled()? {
            (recording.runs[0].incomplete).push(incomplete::TURNED_OFF.to_owned());
        }
        Ok(recording)
    }
}
