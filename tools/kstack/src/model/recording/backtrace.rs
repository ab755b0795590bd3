// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A backtrace that the kernel printed: in an oops, a warning or a dump of tasks.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Location, Stack, Variable};
use crate::model::arch::Arch;
use crate::model::source::SourceFrame;

/// The most frames of a backtrace: a stack of 64 KiB that holds nothing but return addresses.
pub const MAX_FRAMES: usize = 8192;

/// The part of a backtrace that lies on one stack. The kernel prints no sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backtrace {
    /// An index into [`Recording::runs`](super::Recording::runs).
    pub run: usize,
    /// The kind of stack.
    pub stack: Stack,
    /// The machine, if the text shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// The task that was running or was dumped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskName>,
    /// The letter of its state, in a dump of tasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<char>,
    /// The least that it had been blocked for, if it was reported as hung.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_s: Option<u64>,
    /// The lock that it was waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<Wait>,
    /// The fewest bytes that its stack has ever had left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_left: Option<u64>,
    /// Whether the kernel reported that this chain overflowed its stack.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overflowed: bool,
    /// The bytes that were left at the overflow, which is negative past the stack's end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left: Option<i64>,
    /// Whether the unwinder confirmed no frame, so that some may be left over from earlier calls.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub guessed: bool,
    /// Innermost first. An `[unknown]` one stands for lines that were cut from the text.
    pub frames: Vec<BacktraceFrame>,
}

/// A frame of a [`Backtrace`], or one that was inferred for a peak.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BacktraceFrame {
    /// Its bytes, if a binary or a list of frames has given them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// Whether `size` is only the least, as with `alloca`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub at_least: bool,
    /// Where the function resumes, or was interrupted.
    #[serde(flatten)]
    pub location: Location,
    /// As in a [`Row`](super::Row).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<SourceFrame>,
    /// As in a [`Row`](super::Row).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locals: Vec<Variable>,
}

/// A task, as the kernel's messages name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskName {
    /// Its name.
    pub comm: String,
    /// The thread's id.
    pub pid: u32,
}

/// What a hung task waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// The kind of lock in the kernel's words, such as `mutex`.
    pub lock: String,
    /// The task that probably holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<TaskName>,
}

impl Backtrace {
    /// The bytes in use by the kernel's own report.
    pub fn depth(&self, stack_size: u64) -> Option<u64> {
        stack_size.checked_add_signed(self.left?.checked_neg()?)
    }

    /// The sum of the sizes that are known.
    pub fn sized_bytes(&self) -> u64 {
        self.frames.iter().filter_map(|frame| frame.size).sum()
    }

    /// The bytes that were certainly in use.
    pub fn least_depth(&self, stack_size: u64) -> u64 {
        let sized = if self.guessed { 0 } else { self.sized_bytes() };
        self.depth(stack_size).unwrap_or(sized)
    }
}

impl BacktraceFrame {
    /// A frame of which only the location is known.
    pub fn new(location: Location) -> Self {
        Self {
            size: None,
            at_least: false,
            location,
            source: Vec::new(),
            locals: Vec::new(),
        }
    }
}

impl fmt::Display for TaskName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.comm, self.pid)
    }
}
