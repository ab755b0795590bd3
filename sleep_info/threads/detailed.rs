// SPDX-License-Identifier: GPL-2.0

//! The table of a followed process, or a descriptor's table of the whole system.
//!
//! Unlike that of `/proc/sleep`, it has long backtraces, names the sleepers, splits each entry among
//! its wakers, and has options.

use super::{
    timeline::{Part, Span},
    SleepCounts,
};
use crate::{
    common::symbols::Symbols,
    kapi::task::{
        cgroup::Cgroup,
        sched::{SleepState, TaskOrIrq},
        Comm, TaskExt,
    },
    sleep_info::{
        stacks::{StackIds, Stacks},
        table::{
            lru::{Counts, Label, Summary},
            shares::{Cause, Shares},
            sleeps::{Resuming, SleepTable},
            trace::LONG,
            LockBusy,
        },
    },
};
use core::cmp::Ordering;
use kernel::{prelude::*, sync::Arc, task::Task};

/// Which sleeps a table wants, and what it keeps of them.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) comm: Option<Comm>,
    pub(crate) cgroup: Option<Arc<Cgroup>>,
    /// The shortest sleep, in nanoseconds.
    pub(crate) min: u64,
    /// The [`state_bit`] of each state that is left out.
    unwanted_states: u32,
    pub(crate) wakers: bool,
    pub(crate) user: bool,
}

#[inline]
fn state_bit(letter: u8) -> u32 {
    1 << (letter % 32)
}

impl Options {
    /// Leaves out the states that are not among `letters`. A frozen task counts as `D`.
    pub(crate) fn set_states(&mut self, letters: &[u8]) {
        let mut wanted = letters.iter().fold(0, |bits, &it| bits | state_bit(it));
        if letters.contains(&(SleepState::Uninterruptible as u8)) {
            wanted |= state_bit(SleepState::Frozen as u8);
        }
        self.unwanted_states = !wanted;
    }

    #[inline(always)]
    pub(crate) fn wants_task(&self, task: &Task) -> bool {
        (self.comm.is_none() && self.cgroup.is_none()) || self.matches(task)
    }

    #[inline(never)]
    fn matches(&self, task: &Task) -> bool {
        self.comm.map_or(true, |comm| comm == task.comm())
            && self.cgroup.as_ref().map_or(true, |it| it.contains(task))
    }

    #[inline]
    pub(crate) fn wants_state(&self, letter: u8) -> bool {
        self.unwanted_states & state_bit(letter) == 0
    }

    /// A sleep whose start was not seen may be of any length.
    #[inline]
    pub(crate) fn wants_length(&self, length: u64, is_exact: bool) -> bool {
        length >= self.min || !is_exact
    }

    fn is_filtering(&self) -> bool {
        self.comm.is_some() || self.cgroup.is_some() || self.min != 0 || self.unwanted_states != 0
    }
}

/// What tells entries with the same backtrace apart.
#[derive(Clone, Copy, Default, Eq)]
#[repr(align(8))]
pub(crate) struct Sleeper {
    pub(crate) comm: Comm,
    pub(crate) stacks: StackIds,
}

impl Sleeper {
    #[inline]
    fn words(&self) -> [u64; 3] {
        let comm = u128::from_ne_bytes(self.comm);
        [comm as u64, (comm >> 64) as u64, self.stacks.0]
    }
}

/// A comparison of arrays could become a call of `memcmp()`.
impl PartialEq for Sleeper {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let ([a, b, c], [x, y, z]) = (self.words(), other.words());
        a == x && b == y && c == z
    }
}

impl Label for Sleeper {
    #[inline]
    fn folded(&self) -> u64 {
        let [first, second, stacks] = self.words();
        first.wrapping_add(second) ^ stacks
    }
}

impl Cause for TaskOrIrq {
    #[inline]
    fn is_same(&self, other: &Self) -> bool {
        self.is_same(other)
    }

    fn namesakes(&self) -> Option<Self> {
        self.namesakes()
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct DetailedCounts {
    pub(crate) sleeps: SleepCounts,
    pub(crate) wakers: Shares<TaskOrIrq>,
    /// The share of the last waker, which saves copying that. It counts from 1, and at 0 `sleeps` has it.
    last_share: usize,
}

impl DetailedCounts {
    #[inline(always)]
    fn add(&mut self, sleep: Part, waker: &TaskOrIrq) {
        self.sleeps.add(sleep);
        match self.wakers.add(waker, 1, sleep.length) {
            Some(index) => self.last_share = index + 1,
            None => (self.last_share, self.sleeps.waker) = (0, *waker),
        }
    }
}

impl Counts for DetailedCounts {
    /// The last waker of the sum is in its `sleeps`.
    fn merge(&mut self, other: &Self, last_use: Ordering) {
        self.sleeps.merge(&other.sleeps, last_use);
        self.wakers.merge(&other.wakers);
        let last = (other.last_share.checked_sub(1)).and_then(|index| other.wakers.cause(index));
        if let Some(waker) = last.filter(|_| last_use.is_gt()) {
            self.sleeps.waker = *waker;
        }
    }

    fn summary(&self) -> Summary {
        self.sleeps.summary()
    }
}

pub(crate) struct DetailedTable {
    pub(crate) sleeps: SleepTable<LONG, Sleeper, DetailedCounts>,
    pub(crate) options: Options,
    is_filtering: bool,
    /// This is `None` unless the options ask for wakers' or user-space stacks.
    pub(crate) stacks: Option<Stacks>,
}

impl DetailedTable {
    #[inline(never)]
    pub(super) fn new(capacity: usize, options: &Options, symbols: &Arc<Symbols>) -> Result<Self> {
        let stacks = (options.wakers || options.user).then(|| Stacks::new(symbols.clone()));
        Ok(Self {
            sleeps: SleepTable::new(capacity)?,
            options: options.clone(),
            is_filtering: options.is_filtering(),
            stacks: stacks.transpose()?,
        })
    }

    /// Counts `part` of a sleep of `task`.
    #[inline(always)]
    pub(super) fn record(
        &self,
        sleeper: &Resuming<'_>,
        (task, stacks): (&Task, StackIds),
        (sleep, part): (&Span, Part),
        waker: &TaskOrIrq,
    ) -> Result<(), LockBusy> {
        if self.is_filtering && !self.wants(task, sleeper.state, sleep) {
            return self.sleeps.count_filtered(&sleeper.copy(), part.length);
        }
        let comm = task.comm();
        self.sleeps.record(
            sleeper,
            Sleeper { comm, stacks },
            #[inline(always)]
            move |counts, _| counts.add(part, waker),
        )
    }

    #[inline(always)]
    fn wants(&self, task: &Task, state: u8, sleep: &Span) -> bool {
        let options = &self.options;
        options.wants_state(state)
            && options.wants_length(sleep.length_since(0), sleep.is_exact())
            && options.wants_task(task)
    }
}
