// SPDX-License-Identifier: GPL-2.0

//! A table of the backtraces at which threads have slept, which the scheduler's probe counts in.
//!
//! Threads mostly sleep where they, or their like, have slept before. So each shard remembers the
//! path and the row of recent sleeps, and a stack that matches one is neither unwound nor looked up.

use super::{
    lru::{Counts, Index, Label, RowId},
    trace::{mix, Trace},
    LockBusy, SharedTable,
};
use crate::{
    arch::backtrace::{Path, SavedStack, Walker},
    common::stats::{Counter, Stats},
    kapi::{
        alloc::{array, Array},
        sync::cpu_local::{CpuLocal, HookGuard},
    },
    sleep_info::unwind,
};
use kernel::{prelude::*, sync::Arc};

const RECENT_BITS: u32 = 7;

#[derive(Clone, Copy, Default)]
struct Recent<L> {
    path: Path,
    label: L,
    row: RowId,
    state: u8,
}

/// The sum of the sleeps that a table's options have left out.
#[derive(Clone, Copy, Default)]
pub(crate) struct Filtered {
    pub(crate) count: u64,
    pub(crate) total: u64,
}

/// What each shard has besides its counts.
pub(crate) struct Local<L> {
    recent: Array<Recent<L>>,
    filtered: Filtered,
}

impl<L: Label> Local<L> {
    #[inline(always)]
    fn recent(&mut self, sleeper: &Resuming<'_>, label: &L) -> Option<&mut Recent<L>> {
        let hash = mix(
            0,
            label.folded() ^ sleeper.walker.hint(sleeper.stack) as u64,
        );
        self.recent.get_mut((hash >> (64 - RECENT_BITS)) as usize)
    }
}

/// A thread that is about to run again, and the context of the probe that sees it.
pub(crate) struct Resuming<'a> {
    pub(crate) guard: &'a HookGuard,
    pub(crate) stack: SavedStack<'a>,
    pub(crate) cpu: u32,
    pub(crate) state: u8,
    pub(crate) now: u64,
    pub(crate) walker: &'a Walker,
    pub(crate) stats: &'a Arc<Stats>,
}

impl Resuming<'_> {
    /// Returns a copy for a call that is out of line, so that the original can stay in registers.
    #[inline(always)]
    pub(crate) fn copy(&self) -> Self {
        Self { ..*self }
    }
}

pub(crate) struct SleepTable<const WORDS: usize, L, T> {
    pub(crate) table: SharedTable<(Trace<WORDS>, L), T, Local<L>>,
    /// The sleeps that it should have, but has missed.
    pub(crate) dropped: Counter,
}

impl<const WORDS: usize, L: Label, T: Counts> SleepTable<WORDS, L, T> {
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        let local = || {
            Some(Local {
                recent: array(1 << RECENT_BITS, Recent::default)?,
                filtered: Filtered::default(),
            })
        };
        Ok(Self {
            table: SharedTable::with_local(capacity, local)?,
            dropped: Counter::default(),
        })
    }

    /// Calls `count` with the counts of the sleep's entry, and the time of the table's start.
    #[inline(always)]
    pub(crate) fn record(
        &self,
        sleeper: &Resuming<'_>,
        label: L,
        count: impl Fn(&mut T, u64),
    ) -> Result<(), LockBusy> {
        let counted = self.table.with_shard(
            sleeper.guard,
            sleeper.cpu,
            #[inline(always)]
            |index, shard, local| {
                let recent = local.recent(sleeper, &label)?;
                let is_same = recent.state == sleeper.state
                    && recent.label == label
                    && recent.path.matches(sleeper.stack);
                let row = match is_same.then(|| index.row(recent.row)).flatten() {
                    Some(row) => row,
                    None => Self::look_up(index, recent, &sleeper.copy(), &{ label })?,
                };
                count(shard.touch(row, sleeper.now)?, index.started());
                Some(())
            },
        )?;
        match counted {
            Some(()) => Ok(()),
            None => self.record_new(&sleeper.copy(), &{ label }, count),
        }
    }

    /// Unwinds the sleeper and finds its row. `recent` gets both.
    #[inline(never)]
    fn look_up(
        index: &Index<(Trace<WORDS>, L), T>,
        recent: &mut Recent<L>,
        sleeper: &Resuming<'_>,
        label: &L,
    ) -> Option<usize> {
        let mut key = (Trace::new(sleeper.state), *label);
        (recent.state, recent.label, recent.row) = (sleeper.state, *label, RowId::default());
        let outcome = unwind::sleeper(sleeper.walker, sleeper.stack, &mut key.0, &mut recent.path);
        let row = index.find(&key)?;
        if outcome.is_err() {
            sleeper.stats.backtraces_incomplete.count();
        }
        recent.row = index.id_of(row);
        Some(row)
    }

    #[cold]
    #[inline(never)]
    fn record_new(
        &self,
        sleeper: &Resuming<'_>,
        label: &L,
        count: impl Fn(&mut T, u64),
    ) -> Result<(), LockBusy> {
        let mut key = (Trace::new(sleeper.state), *label);
        if unwind::sleeper_once(sleeper.walker, sleeper.stack, &mut key.0).is_err() {
            sleeper.stats.backtraces_incomplete.count();
        }
        (self.table).record_new(sleeper.guard, &key, sleeper.now, sleeper.stats, count)
    }

    /// Counts a sleep that gets no entry.
    #[inline(never)]
    pub(crate) fn count_filtered(
        &self,
        sleeper: &Resuming<'_>,
        length: u64,
    ) -> Result<(), LockBusy> {
        (self.table).with_shard(sleeper.guard, sleeper.cpu, |_, _, local| {
            local.filtered.count = local.filtered.count.wrapping_add(1);
            local.filtered.total = local.filtered.total.saturating_add(length);
        })
    }

    pub(crate) fn filtered(&self, context: &CpuLocal<()>) -> Filtered {
        let mut sum = Filtered::default();
        self.table.for_each_shard(context, |_, (_, local)| {
            sum.count = sum.count.wrapping_add(local.filtered.count);
            sum.total = sum.total.saturating_add(local.filtered.total);
        });
        sum
    }
}
