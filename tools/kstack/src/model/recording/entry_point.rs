// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A function by which other code entered the code that a recording was to pass through.

use serde::{Deserialize, Serialize};

use super::{Chain, Location, Row};

/// An entry point on one kind of stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryPoint {
    /// The most bytes that were in use when it was called.
    pub entered: u64,
    /// Its own row of `chain`.
    pub row: usize,
    /// The chain in which it and its callees took most, without an interrupt or a preemption on top.
    pub chain: Chain,
}

impl EntryPoint {
    /// The rows of its callees, and last its own.
    pub fn rows(&self) -> &[Row] {
        &self.chain.rows[..=self.row]
    }

    /// The function.
    pub fn location(&self) -> Location {
        self.chain.rows[self.row].location.whole_function()
    }

    /// The most bytes that it and its callees took.
    pub fn added(&self) -> u64 {
        self.rows().iter().map(|row| row.size).sum()
    }
}
