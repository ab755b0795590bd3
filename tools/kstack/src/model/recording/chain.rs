// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One stack, frame by frame.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Location;
use crate::model::source::SourceFrame;

/// The starts of the names of the code by which an interrupt or an exception enters the kernel.
const INTERRUPT_ENTRIES: [&str; 7] = [
    "asm_sysvec_",
    "asm_common_interrupt",
    "asm_spurious_interrupt",
    "asm_exc_",
    "asm_fred_entrypoint_kernel",
    "el1h_64_",
    "el1_irq",
];
/// Parts of the names of the functions that give the CPU away only if another task wants it.
const PREEMPTION: [&str; 3] = ["preempt_schedule", "cond_resched", "might_resched"];

/// The innermost rows of a chain, if they landed on top of it by chance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OnTop {
    /// How many rows they are.
    pub rows: usize,
    /// Their bytes.
    pub bytes: u64,
    /// What they are, such as `an interrupt`.
    pub cause: &'static str,
}

impl OnTop {
    /// Finds them among the `rows` of a chain.
    pub fn of(rows: &[Row]) -> Option<Self> {
        let cause = |name: &str| {
            if name.starts_with("asm_exc_") || name == "el1h_64_sync" {
                Some("an exception")
            } else if INTERRUPT_ENTRIES.iter().any(|it| name.starts_with(it)) {
                Some("an interrupt")
            } else {
                (PREEMPTION.iter().any(|it| name.contains(it))).then_some("preemption")
            }
        };
        // An entry in the outermost row came from user space, and so is no part of another chain.
        let mut inner = rows.split_last()?.1.iter().enumerate().rev();
        let (last, cause) =
            inner.find_map(|(at, row)| Some((at, cause(&row.location.function)?)))?;
        Some(Self {
            rows: last + 1,
            bytes: rows[..=last].iter().map(|row| row.size).sum(),
            cause,
        })
    }
}

/// The kinds of stack.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Stack {
    /// The stack of a thread.
    #[default]
    Task,
    /// The stack of a CPU, for hard and soft interrupts.
    Interrupt,
}

impl Stack {
    /// Both kinds.
    pub const ALL: [Self; 2] = [Self::Task, Self::Interrupt];

    pub(super) fn is_task(&self) -> bool {
        *self == Self::Task
    }

    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Interrupt => "interrupt",
        }
    }
}

/// Who ran a chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    /// Its name, with `\xNN` for a backslash and for all but printable ASCII.
    pub comm: String,
    /// The thread's id.
    pub pid: u32,
    /// The CPU that it was on.
    pub cpu: u32,
    /// The time since boot.
    pub time_us: u64,
}

/// A local variable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub type_name: String,
    /// Its bytes in the frame.
    pub size: u64,
}

/// One frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The bytes in use down to and with this frame.
    pub depth: u64,
    /// The frame's own bytes.
    pub size: u64,
    /// Where the function resumes.
    #[serde(flatten)]
    pub location: Location,
    /// From debug information: the innermost inlined function first, the real one last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<SourceFrame>,
    /// From debug information: the frame's largest variables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locals: Vec<Variable>,
}

impl Row {
    /// A row without debug information.
    pub fn new(depth: u64, size: u64, location: Location) -> Self {
        Self {
            depth,
            size,
            location,
            source: Vec::new(),
            locals: Vec::new(),
        }
    }
}

/// A call chain. The sizes of its rows add up to its depth.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// An index into [`Recording::runs`](super::Recording::runs).
    pub run: usize,
    /// The kind of stack that it was on.
    pub stack: Stack,
    /// The Depth of its first row.
    pub depth: u64,
    /// How many of the merged chains went through the same functions. This one is the deepest.
    pub count: u64,
    /// Who ran it, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    /// The frames, innermost first.
    pub rows: Vec<Row>,
}

impl Chain {
    /// A chain of the first run.
    pub fn new(stack: Stack, task: Option<Task>, rows: Vec<Row>) -> Self {
        Self {
            run: 0,
            stack,
            depth: rows.first().map_or(0, |row| row.depth),
            count: 1,
            task,
            rows,
        }
    }

    /// The names of its functions, innermost first.
    pub fn functions(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.rows.iter().map(|row| row.location.function.as_str())
    }

    /// Whether under a quarter of this chain's bytes are in functions that `deeper` lacks. The
    /// module applies the same rule to its runners-up.
    pub(super) fn is_variation_of(&self, deeper: &Self) -> bool {
        let shared: HashSet<&str> = deeper.functions().collect();
        let own = (self.rows.iter()).filter(|row| !shared.contains(&*row.location.function));
        self.stack == deeper.stack && own.map(|row| row.size).sum::<u64>() * 4 < self.depth
    }
}
