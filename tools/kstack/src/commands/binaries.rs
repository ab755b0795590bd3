// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the commands that read binaries share: loading them, and notes and columns about them.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::analyses::recorded_binaries::{RecordedBinaries, installed};
use crate::analyses::{inference, listed_sizes};
use crate::live::system;
use crate::model::frame::Frame;
use crate::model::names;
use crate::model::recording::{OwnCode, Recording};
use crate::output::progress::Progress;
use crate::output::terminal;
use crate::readers::binary::Detail;
use crate::readers::input::{Input, Reader};
use crate::readers::program::{FunctionId, Program};

/// As [`Program::load`], with progress on standard error.
pub fn load_program(paths: &[impl AsRef<Path>]) -> Result<Program> {
    Program::load_with(&Reader::new(Detail::Calls).with_observer(Progress), paths)
}

/// Prints a note for each of the `found` functions that `query` names by an alias.
pub fn note_aliases(program: &Program, query: &str, found: &[FunctionId]) {
    let typed = query.rsplit(':').next().unwrap_or(query);
    for function in found.iter().map(|&id| program.function(id)) {
        let mut names = function.entry_symbols().map(|s| names::demangle(&s.name));
        let own = names.next().filter(|own| !own.ends_with(typed));
        if let Some((own, alias)) = own.zip(names.find(|name| name.ends_with(typed))) {
            terminal::note(format_args!("{alias} shares its code with {own}"));
        }
    }
}

/// The options that name binaries.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct BinaryPaths {
    /// The recorded kernel's vmlinux or vmlinuz, or its build directory with the modules
    #[arg(long, value_name = "PATH")]
    vmlinux: Option<PathBuf>,

    /// A recorded module of your own, or a directory of them (repeatable)
    #[arg(long, value_name = "PATH")]
    module: Vec<PathBuf>,

    /// Without --vmlinux and --module, use the recorded binaries that are installed below DIR
    #[arg(long, value_name = "DIR", default_value = "/", conflicts_with_all = ["vmlinux", "module"])]
    sysroot: PathBuf,
}

impl BinaryPaths {
    pub fn modules(&self) -> &[PathBuf] {
        &self.module
    }

    /// Loads the binaries, matches them with `recording` and sizes its backtraces. Returns `None`
    /// if none was named or found.
    pub fn load(&self, recording: &mut Recording) -> Result<Option<RecordedBinaries>> {
        let paths: Vec<&PathBuf> = self.vmlinux.iter().chain(&self.module).collect();
        let mut binaries = match paths.is_empty() {
            true => self.load_installed(recording)?,
            false => Some(load_for(recording, &paths)?),
        };
        let own = OwnCode::new(recording, []);
        binaries
            .iter_mut()
            .for_each(|it| it.set_own(&self.module, &own));
        Ok(binaries)
    }

    fn load_installed(&self, recording: &mut Recording) -> Result<Option<RecordedBinaries>> {
        let root = self.sysroot.display();
        ensure!(
            self.sysroot.is_dir(),
            "--sysroot {root}: it is not a directory"
        );
        let found = installed::find(recording, &self.sysroot, &system::release());
        if found.kernels.is_empty() && self.sysroot != Path::new("/") {
            terminal::note(format_args!("{root} has no kernel of the recorded build"));
        }
        // Nobody asked for these files, so the recording is shown without them if they are unusable.
        let mut failure = None;
        for kernel in &found.kernels {
            let paths = Vec::from_iter([kernel].into_iter().chain(&found.modules));
            match load_for(recording, &paths) {
                Ok(binaries) => {
                    let (kernel, count) = (kernel.display(), found.modules.len());
                    terminal::note(format_args!(
                        "using {kernel} and {count} installed module(s)"
                    ));
                    return Ok(Some(binaries));
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.inspect(|error| terminal::note(format_args!("{error:#}")));
        Ok(None)
    }
}

/// Loads `modules` alone, as the user's own.
pub fn load_modules(recording: &mut Recording, modules: &[PathBuf]) -> Result<RecordedBinaries> {
    let mut binaries = load_for(recording, &Vec::from_iter(modules))?;
    binaries.set_own(modules, &OwnCode::new(recording, []));
    Ok(binaries)
}

/// Adds source lines and variables to the rows of `recording`, and frames to its peaks.
pub fn annotate(recording: &mut Recording, binaries: &RecordedBinaries) -> Result<()> {
    binaries.annotate(recording.all_chains_mut())?;
    inference::infer(recording, Some(binaries));
    inference::annotate(&mut recording.peaks, binaries)
}

fn load_for(recording: &mut Recording, paths: &[&PathBuf]) -> Result<RecordedBinaries> {
    let reader = Reader::new(Detail::Calls).with_observer(Progress);
    let (mut binaries, mut listed) = (Vec::new(), Vec::new());
    let inputs = reader.each(paths, |path, input| match input {
        // A backtrace has no sizes of its own, so a list of frames is of use to it.
        Input::Frames(_) if !recording.backtraces.is_empty() => Ok(input),
        _ => Ok(Input::Binary(Box::new(input.into_binary(path)?))),
    })?;
    for input in inputs {
        match input {
            Input::Binary(binary) => binaries.push(*binary),
            Input::Frames(mut frames) => listed.append(&mut frames),
        }
    }
    let binaries = RecordedBinaries::new(Program::new(binaries)?, recording, terminal::note)?;
    binaries.size_backtraces(&mut recording.backtraces)?;
    listed_sizes::size_backtraces(&mut recording.backtraces, &listed);
    Ok(binaries)
}

/// Whether a table has a BINARY column, which is of use only if there are several binaries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BinaryColumn {
    Shown,
    Hidden,
}

impl BinaryColumn {
    pub fn for_frames(frames: &[Frame]) -> Self {
        if frames.iter().any(|frame| frame.binary != frames[0].binary) {
            Self::Shown
        } else {
            Self::Hidden
        }
    }

    pub fn for_program(program: &Program) -> Self {
        if program.binaries().len() > 1 {
            Self::Shown
        } else {
            Self::Hidden
        }
    }

    /// The cell for `binary`. A table leaves out a column whose cells are all empty.
    pub fn cell(self, binary: &str) -> &str {
        match self {
            Self::Shown => binary,
            Self::Hidden => "",
        }
    }
}
