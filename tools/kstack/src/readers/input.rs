// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Opens the paths that users give: files of any supported kind, and build directories.

mod build_log;
mod checkstack;
mod directory;
mod frame_list;
mod frames_json;
mod frames_table;
mod function_list;
mod lto;
mod reader;
mod selection;
mod stack_usage;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::model::frame::Frame;
use crate::model::recording::Recording;
use crate::readers::binary::{Binary, Detail};
use crate::readers::content::Content;
use crate::readers::recording_file;

pub(crate) use frames_json::FramesJson;
pub use reader::{Observer, Reader};
pub(crate) use stack_usage::UNKNOWN_FILE;

/// The most functions that the text inputs of one command may list. With it, a command needs less
/// than 2 GB of memory.
const MAX_TEXT_FUNCTIONS: usize = 5_000_000;

/// Limits the functions in text inputs, which take several times more memory than their lines.
struct FunctionLimit {
    limit: usize,
    used: AtomicUsize,
}

impl FunctionLimit {
    fn new(limit: usize) -> Self {
        let used = AtomicUsize::new(0);
        Self { limit, used }
    }

    /// Counts `count` more functions, and fails if that exceeds the limit.
    fn add(&self, count: usize) -> Result<()> {
        ensure!(
            self.used.fetch_add(count, Relaxed) + count <= self.limit,
            "the text inputs list more than this command's limit of {} functions; give a part of them",
            self.limit
        );
        Ok(())
    }
}

/// The frames in `paths`. It is an error if there are none.
///
/// A directory may hold code that cannot be measured. Use a [`Reader`] to learn of that.
pub fn read_frames(paths: &[impl AsRef<Path>]) -> Result<Vec<Frame>> {
    Reader::new(Detail::Frames).frames(paths)
}

/// The error for a file that has chains instead of frames. It carries them, since a pipe cannot be
/// read twice.
#[derive(Debug)]
pub(crate) struct HoldsChains(pub Recording);

impl HoldsChains {
    fn of(text: &str) -> Option<anyhow::Error> {
        // A list of frames can be too long to read again as anything else.
        let may_have_chains =
            text.contains("\"chains\"") || text.contains("+0x") || text.contains("Depth");
        let recording = recording_file::parse(Some(text).filter(|_| may_have_chains)?).ok()?;
        (!recording.chains.is_empty()).then(|| Self(recording).into())
    }
}

impl std::error::Error for HoldsChains {}

impl std::fmt::Display for HoldsChains {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            "it is a recording or a tracer's table, not a list of frames; `kstack report` reads it",
        )
    }
}

/// What one file holds.
pub enum Input {
    /// An ELF file.
    Binary(Box<Binary>),
    /// A list of frames: a `.su` file, a script's report, a build log or kstack's own output.
    Frames(Vec<Frame>),
}

impl Input {
    /// The binary, or an error that names `path` as a list of frames.
    pub(crate) fn into_binary(self, path: &Path) -> Result<Binary> {
        match self {
            Self::Binary(binary) => Ok(*binary),
            Self::Frames(_) => anyhow::bail!(
                "{}: it lists frames but holds no code; give a vmlinux, a module or an object",
                path.display()
            ),
        }
    }

    /// Reads `bytes` as the content of a file called `name`.
    pub fn from_bytes(name: &str, bytes: &[u8], detail: Detail) -> Result<Self> {
        let content = Content::from_stream(bytes)?;
        Self::new(
            Path::new(name),
            content,
            detail,
            &FunctionLimit::new(MAX_TEXT_FUNCTIONS),
        )
    }

    fn new(
        path: &Path,
        content: Content,
        detail: Detail,
        function_limit: &FunctionLimit,
    ) -> Result<Self> {
        Ok(match content {
            Content::Binary(bytes) => Self::Binary(Box::new(Binary::analyse(path, bytes, detail)?)),
            Content::Text(text) => {
                let frames = frame_list::parse(&text, function_limit);
                Self::Frames(frames.map_err(|error| HoldsChains::of(&text).unwrap_or(error))?)
            }
        })
    }

    /// The frame of each function.
    pub fn into_frames(self) -> Vec<Frame> {
        match self {
            Self::Binary(binary) => binary
                .functions()
                .par_iter()
                .map(|f| binary.frame(f))
                .collect(),
            Self::Frames(frames) => frames,
        }
    }

    fn function_count(&self) -> usize {
        match self {
            Self::Binary(binary) => binary.functions().len(),
            Self::Frames(frames) => frames.len(),
        }
    }
}
