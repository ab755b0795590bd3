// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How far down a stack was written, by traced code or by any other.

use serde::{Deserialize, Serialize};

use super::{BacktraceFrame, Location, Stack};

/// How far ordinary code goes beyond the deepest traced call: the last function's frame, and an
/// interrupt's registers.
pub const ORDINARY_UNTRACED_BYTES: u64 = 512;

/// The highest peak of one kind of stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peak {
    /// An index into [`Recording::runs`](super::Recording::runs).
    pub run: usize,
    /// The kind of stack.
    pub stack: Stack,
    /// The bytes, with the random offset at its largest.
    pub depth: u64,
    /// The bytes that were really written.
    pub measured: u64,
    /// How far that is beyond the run's deepest traced call.
    pub untraced: u64,
    /// Whose stack it was.
    #[serde(flatten)]
    pub owner: Owner,
    /// The return addresses that the stack still held afterwards, the deepest first. Some may be
    /// left from other chains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub return_addresses: Vec<ReturnAddress>,
    /// The frames as far as they can be told, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inferred: Vec<BacktraceFrame>,
}

impl Peak {
    /// Whether the peak is too far beyond the traced calls for ordinary code to explain it.
    pub fn is_unexplained(&self) -> bool {
        self.untraced > ORDINARY_UNTRACED_BYTES
    }
}

/// The thread or the CPU that a stack belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Owner {
    /// A task's stack.
    Thread {
        /// Its name, with `\xNN` for a backslash and for all but printable ASCII.
        comm: String,
        /// Its id in the initial pid namespace.
        tid: u32,
    },
    /// An interrupt stack.
    Cpu {
        /// Its number.
        cpu: u32,
    },
}

/// A word of a stack that follows a call instruction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReturnAddress {
    /// Its distance from the top.
    pub depth: u64,
    /// Where it points.
    #[serde(flatten)]
    pub location: Location,
    /// What that instruction calls, unless it goes through a pointer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callee: Option<Location>,
}
