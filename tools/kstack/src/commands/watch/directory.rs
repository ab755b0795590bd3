// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The recordings of `kstack watch`, which also carry its maxima over a restart.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::live::control;
use crate::model::recording::{Kernel, Recording, Stack, Usage};
use crate::output::destination::Destination;
use crate::readers::recording_file;

const PREFIX: &str = "kstack-";
const SUFFIX: &str = ".json";

struct Entry {
    path: PathBuf,
    /// None if the file is damaged.
    usages: Vec<Usage>,
    /// Known only for the running kernel's recordings.
    stack_size: Option<u64>,
    /// Held until it can be written.
    unsaved: Option<Recording>,
}

impl Entry {
    fn depth(&self, stack: Stack) -> u64 {
        let usage = self.usages.iter().find(|it| it.stack == stack);
        usage.map_or(0, |it| it.depth)
    }
}

pub struct Directory {
    path: PathBuf,
    keep: usize,
    /// The oldest first.
    entries: Vec<Entry>,
    _lock: File,
}

/// Whether `name` is one that [`Directory::path_for`] makes. No other file is ever removed.
fn is_own(name: &str) -> bool {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    let stem = name
        .strip_prefix(PREFIX)
        .and_then(|it| it.strip_suffix(SUFFIX));
    matches!(Vec::from_iter(stem.unwrap_or_default().split('-'))[..], [time, stack, depth]
        if is_number(time) && Stack::ALL.iter().any(|it| it.name() == stack) && is_number(depth))
}

impl Directory {
    /// Creates the directory if need be, and locks it. `kernel` is the one that is running.
    pub fn open(path: &Path, keep: usize, kernel: Kernel) -> Result<Self> {
        let cannot_use = || format!("cannot use {}", path.display());
        fs::create_dir_all(path).with_context(cannot_use)?;
        let lock = control::lock(path, &path.display().to_string())?;
        let files = fs::read_dir(path).with_context(cannot_use)?.flatten();
        let own = files.filter(|file| file.file_name().to_str().is_some_and(is_own));
        let mut paths = Vec::from_iter(own.map(|file| file.path()));
        paths.sort();

        let is_running =
            |it: &Kernel| (&it.release, &it.build_id) == (&kernel.release, &kernel.build_id);
        let entry = |path: PathBuf| {
            let recording = recording_file::open_all(std::slice::from_ref(&path)).ok();
            let run = recording.as_ref().map(|it| &it.runs[0]);
            let run = run.filter(|it| it.kernel.as_ref().is_some_and(is_running));
            Entry {
                stack_size: run.map(|it| it.stack_size),
                usages: recording.iter().flat_map(Recording::usages).collect(),
                path,
                unsaved: None,
            }
        };
        Ok(Self {
            path: path.to_owned(),
            keep,
            entries: paths.into_iter().map(entry).collect(),
            _lock: lock,
        })
    }

    /// The running kernel's last recording with the most on this kind of stack.
    fn deepest(&self, stack: Stack) -> Option<&Entry> {
        let own = self.entries.iter().filter(|it| it.stack_size.is_some());
        own.max_by_key(|it| it.depth(stack))
    }

    /// The most that this kind of stack has used on the running kernel.
    pub fn maximum(&self, stack: Stack) -> u64 {
        self.deepest(stack).map_or(0, |it| it.depth(stack))
    }

    pub fn stack_size(&self) -> Option<u64> {
        self.entries.iter().find_map(|it| it.stack_size)
    }

    pub fn unsaved(&self) -> usize {
        self.entries
            .iter()
            .filter(|it| it.unsaved.is_some())
            .count()
    }

    /// Where a recording goes that has this new maximum.
    pub fn path_for(&self, recording: &Recording, Usage { stack, depth, .. }: Usage) -> PathBuf {
        let (time, stack) = (recording.runs[0].time.unwrap_or(0), stack.name());
        (self.path).join(format!("{PREFIX}{time:010}-{stack}-{depth:05}{SUFFIX}"))
    }

    pub fn add(&mut self, path: PathBuf, recording: Recording) {
        self.entries.push(Entry {
            path,
            usages: recording.usages().collect(),
            stack_size: Some(recording.runs[0].stack_size),
            unsaved: Some(recording),
        });
    }

    /// Writes what is unsaved, moves the links, and then removes the oldest files beyond the limit.
    pub fn save(&mut self) -> Result<()> {
        // While the disk is full, only the deepest recordings wait in memory.
        while let Some(index) = self.first_superseded(|it| it.unsaved.is_some()) {
            self.entries.remove(index);
        }
        for entry in &mut self.entries {
            if let Some(recording) = &entry.unsaved {
                Destination::new(&entry.path)?.write_recording(recording)?;
                entry.unsaved = None;
            }
        }
        Stack::ALL.into_iter().try_for_each(|it| self.link(it))?;
        while let Some(index) =
            (self.first_superseded(|_| true)).filter(|_| self.entries.len() > self.keep)
        {
            let path = &self.entries[index].path;
            match fs::remove_file(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => result.with_context(|| format!("cannot remove {}", path.display()))?,
            }
            self.entries.remove(index);
        }
        Ok(())
    }

    /// Points `deepest-STACK` to the recording with that maximum.
    fn link(&self, stack: Stack) -> Result<()> {
        let link = self.path.join(format!("deepest-{}", stack.name()));
        let name = self.deepest(stack).and_then(|it| it.path.file_name());
        let Some(name) = name.filter(|&it| !fs::read_link(&link).is_ok_and(|old| old == it)) else {
            return Ok(());
        };
        let new = tempfile::Builder::new().make_in(&self.path, |path| symlink(name, path));
        (new.and_then(|new| Ok(new.persist(&link)?)))
            .with_context(|| format!("cannot write {}", link.display()))
    }

    /// The oldest entry that `is_wanted`, and that holds no maximum of this kernel or of them all.
    fn first_superseded(&self, is_wanted: impl Fn(&Entry) -> bool) -> Option<usize> {
        let of_all = |stack| self.entries.iter().max_by_key(|it| it.depth(stack));
        let deepest = Stack::ALL.map(|stack| [self.deepest(stack), of_all(stack)]);
        let is_deepest = |entry: &Entry| {
            deepest
                .iter()
                .flatten()
                .flatten()
                .any(|&it| std::ptr::eq(it, entry))
        };
        (self.entries.iter()).position(|it| is_wanted(it) && !is_deepest(it))
    }
}
