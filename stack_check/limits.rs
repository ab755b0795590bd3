// SPDX-License-Identifier: GPL-2.0

//! The depths up to which the hook may skip a call.

use super::{Tables, Tracer};
use crate::arch::{self, StackKind};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The value of a threshold that no depth exceeds.
pub(super) const OFF: usize = usize::MAX;

/// What is known of one kind of stack.
struct State {
    max_size: usize,
    /// [`OFF`] if this kind has no runners-up and functions.
    floor: usize,
    /// The depth that a chain must exceed to be a runner-up.
    runner_up_threshold: usize,
    /// For a recording, its deepest call without regard to the random offset.
    deepest_call: Option<usize>,
    /// The most that the random offset adds to a call's depth in the maximum and the runners-up.
    random_span: usize,
}

struct Limits {
    /// A call up to this deep changes no table, whatever it is.
    any_call: usize,
    /// A call up to this deep changes no table either, if its site has called its function as deep before.
    known_call: usize,
    /// A deeper call is skipped only if its whole chain is known.
    unknown_chain: usize,
    /// A deeper call is never skipped.
    deepest: usize,
}

impl State {
    fn limits(&self) -> Limits {
        let no_maximum = self.max_size.saturating_sub(self.random_span);
        let no_runner_up = self.runner_up_threshold.saturating_sub(self.random_span);
        // This only rises, so the limits that are in the call cache stay valid.
        let known_call = (self.floor.max(self.deepest_call.unwrap_or(0) / 4 * 3)).min(no_maximum);
        Limits {
            any_call: self.floor.min(no_maximum),
            known_call,
            deepest: self.deepest_call.unwrap_or(self.max_size),
            unknown_chain: match self.deepest_call {
                Some(_) => known_call.max(no_runner_up).min(no_maximum),
                None => self.floor.max(no_runner_up),
            },
        }
    }
}

/// The [`Limits`] of each kind of stack, for the hook to read without the lock.
pub(super) struct CurrentLimits {
    pub(super) any_task_call: AtomicUsize,
    pub(super) known_call: [AtomicUsize; 2],
    pub(super) unknown_chain: [AtomicUsize; 2],
    pub(super) deepest: [AtomicUsize; 2],
}

impl CurrentLimits {
    pub(super) fn new() -> Self {
        Self {
            any_task_call: AtomicUsize::new(0),
            known_call: Default::default(),
            deepest: Default::default(),
            unknown_chain: [OFF; 2].map(AtomicUsize::new),
        }
    }
}

impl Tracer {
    /// Brings what the hook reads without the lock up to date.
    pub(super) fn update_limits(&self, tables: &Tables) {
        let [task, irq] = StackKind::ALL.map(|kind| {
            let runners_up = tables.runners_up(kind);
            let state = State {
                max_size: self.max_size(kind),
                floor: runners_up.map_or(OFF, |_| self.floor.load(Relaxed)),
                runner_up_threshold: runners_up.map_or(0, |it| it.threshold() as usize),
                deepest_call: tables
                    .recording
                    .as_ref()
                    .map(|it| *kind.of(&it.deepest_call)),
                random_span: self.random_span(kind),
            };
            let limits = state.limits();
            (kind.of(&self.limits.unknown_chain)).store(limits.unknown_chain, Relaxed);
            kind.of(&self.limits.known_call)
                .store(limits.known_call, Relaxed);
            kind.of(&self.limits.deepest).store(limits.deepest, Relaxed);
            match self.is_paused.load(Relaxed) {
                true => OFF,
                false => limits.any_call,
            }
        });
        self.limits.any_task_call.store(task, Relaxed);
        match (tables.is_attached, self.is_sampling()) {
            (true, true) => arch::hook::set_limits(0, 0),
            (true, false) => arch::hook::set_limits(task, irq),
            (false, _) => {}
        }
    }
}
