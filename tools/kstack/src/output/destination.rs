// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writes a file so that a reader never sees half of it.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::model::recording::Recording;
use crate::output::terminal::Output;

/// Where a result is going to be written.
pub enum Destination {
    Stdout,
    /// A device or a pipe, which is written in place.
    Stream(PathBuf),
    /// A file, which is replaced in one step.
    File(PathBuf),
}

/// What a file holds, which decides its permissions and whether the old file is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    Recording,
    Report,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn is_stdout(path: &Path) -> bool {
    let is_same = |(file, stdout): (fs::Metadata, rustix::fs::Stat)| {
        (file.dev(), file.ino()) == (stdout.st_dev, stdout.st_ino)
    };
    let stdout = rustix::fs::fstat(rustix::stdio::stdout()).ok();
    path == Path::new("-") || path.metadata().ok().zip(stdout).is_some_and(is_same)
}

/// The file that writing to `path` would reach.
///
/// The file is opened first, so that the kernel follows the links and applies
/// `fs.protected_symlinks` and `fs.protected_regular`. A rename alone would bypass both.
fn resolve(path: &Path) -> Result<PathBuf> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(std::path::absolute(path)?),
        Err(error) if path.is_symlink() => return Err(error).context("its link is not followed"),
        result => result?,
    };
    let reached = File::options()
        .append(true)
        .create(true)
        .open(path)?
        .metadata()?;
    let target = fs::canonicalize(path)?;
    let named = target.symlink_metadata()?;
    ensure!(
        (named.dev(), named.ino()) == (reached.dev(), reached.ino()),
        "it was replaced meanwhile"
    );
    Ok(target)
}

impl Destination {
    /// Fails now if writing would fail later for want of a directory or a permission.
    pub fn check(path: &Path) -> Result<Self> {
        let destination = Self::new(path)?;
        if let Self::File(target) = &destination {
            tempfile::tempfile_in(target.parent().unwrap_or(target))
                .map_err(|error| std::io::Error::from(error.kind()))
                .with_context(|| cannot_write(path))?;
        }
        Ok(destination)
    }

    /// As [`Self::check`], for a writer that can wait for the directory or for room.
    pub fn new(path: &Path) -> Result<Self> {
        ensure!(
            !path.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/"),
            "{}: it is a directory",
            cannot_write(path)
        );
        if is_stdout(path) {
            return Ok(Self::Stdout);
        } else if path.exists() && !path.is_file() {
            return Ok(Self::Stream(path.to_owned()));
        }
        resolve(path)
            .map(Self::File)
            .with_context(|| cannot_write(path))
    }

    /// Whether writing here would replace the file at `path`.
    pub fn replaces(&self, path: &Path) -> bool {
        matches!(self, Self::File(target) if fs::canonicalize(path).is_ok_and(|p| p == *target))
    }

    /// Writes the output of `write`. If that fails, a file keeps its old content.
    pub fn write(&self, write: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
        self.write_as(Contents::Report, write)
    }

    /// Writes a recording. Only its owner may read the file, and the old file stays as `.old`.
    pub fn write_recording(&self, recording: &Recording) -> Result<()> {
        self.write_as(Contents::Recording, |out| Ok(out.write_json(recording)?))
    }

    fn write_as(
        &self,
        contents: Contents,
        write: impl FnOnce(&mut Output) -> Result<()>,
    ) -> Result<()> {
        let fill = |mut out: Output| {
            write(&mut out)?;
            anyhow::Ok(out.flush()?)
        };
        match self {
            Self::Stdout => fill(Output::stdout()),
            Self::Stream(path) => (File::create(path).map_err(Into::into))
                .and_then(|file| fill(Output::to(file)))
                .with_context(|| cannot_write(path)),
            Self::File(path) => replace(path, contents, fill).with_context(|| cannot_write(path)),
        }
    }
}

fn replace(
    target: &Path,
    contents: Contents,
    fill: impl FnOnce(Output) -> Result<()>,
) -> Result<()> {
    let old = target.symlink_metadata().ok().filter(fs::Metadata::is_file);
    let permissions = match &old {
        _ if contents == Contents::Recording => Permissions::from_mode(0o600),
        Some(old) => old.permissions(),
        None => Permissions::from_mode(0o666),
    };
    let file = tempfile::Builder::new()
        .prefix(".kstack")
        .permissions(permissions)
        .tempfile_in(target.parent().unwrap_or(target))?;
    fill(Output::to(file.as_file().try_clone()?))?;
    file.as_file().sync_all()?;
    if contents == Contents::Recording {
        give_to_sudo_user(file.as_file());
        if old.is_some_and(|old| old.len() > 0) {
            keep_as_old(target)?;
        }
    }
    file.persist(target)?;
    Ok(())
}

/// Gives `file` to the user who ran `sudo`, so that `kstack report` can read it without `sudo`.
fn give_to_sudo_user(file: &File) {
    let [user, group] = ["SUDO_UID", "SUDO_GID"].map(|name| std::env::var(name).ok()?.parse().ok());
    // If that is not allowed, the file keeps its owner.
    let _ = fchown(file, user, group);
}

fn keep_as_old(target: &Path) -> Result<()> {
    let mut old = target.as_os_str().to_owned();
    old.push(".old");
    // With a hard link the file never disappears, but some file systems can only rename.
    let _ = fs::remove_file(&old);
    (fs::hard_link(target, &old).or_else(|_| fs::rename(target, &old)))
        .with_context(|| format!("cannot keep the old one as {}", old.display()))
}
