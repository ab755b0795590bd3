// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The recordings of `kstack watch`, which also carry its maxima over a restart.

use std::fs::{self, File};
use std::io::ErrorKind;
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
    /// None for another kernel's recording, or for a damaged one.
    usages: Vec<Usage>,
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
            let recording =
                recording.filter(|it| it.runs[0].kernel.as_ref().is_some_and(is_running));
            Entry {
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

    /// The most that this kind of stack has used on the running kernel.
    pub fn maximum(&self, stack: Stack) -> u64 {
        let depths = self.entries.iter().map(|it| it.depth(stack));
        depths.max().unwrap_or(0)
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
            unsaved: Some(recording),
        });
    }

    /// Writes what is unsaved, and then removes the oldest files beyond the limit.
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

    /// The oldest entry that `is_wanted`, and that is not the last to hold either maximum.
    fn first_superseded(&self, is_wanted: impl Fn(&Entry) -> bool) -> Option<usize> {
        let indexes = 0..self.entries.len();
        let deepest = Stack::ALL
            .map(|stack| (indexes.clone()).max_by_key(|&it| self.entries[it].depth(stack)));
        (indexes.clone()).find(|&it| is_wanted(&self.entries[it]) && !deepest.contains(&Some(it)))
    }
}
