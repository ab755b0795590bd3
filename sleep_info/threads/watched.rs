// SPDX-License-Identifier: GPL-2.0

//! The table of a watched thread, which that thread's lock protects.

use super::{
    timeline::{Account, Span},
    SleepCounts,
};
use crate::{
    kapi::task::sched::TaskOrIrq,
    sleep_info::{
        table::{
            find_or_insert,
            lru::{Entry, Index, Shard, Snapshot},
            sleeps::Resuming,
            trace::{Trace, SHORT},
        },
        unwind,
    },
};
use core::{mem::size_of, slice};
use kernel::prelude::*;

pub(crate) const THREAD_ENTRIES: usize = 32;

pub(crate) type ShortKey = (Trace<SHORT>, ());

// The allocator rounds up to a power of two, so one word more would cost a thread 4 or 8 KiB.
const _: () = assert!(THREAD_ENTRIES * size_of::<Entry<ShortKey>>() <= 4096);
const _: () = assert!(THREAD_ENTRIES * size_of::<(u64, SleepCounts)>() <= 8192);

pub(crate) struct ThreadTable {
    pub(crate) index: Index<ShortKey, SleepCounts>,
    shard: Shard<SleepCounts>,
    pub(crate) account: Account,
}

impl ThreadTable {
    /// The table has no start time until it is reset.
    #[inline(never)]
    pub(super) fn new() -> Result<KBox<Self>> {
        let table = Self {
            index: Index::new(THREAD_ENTRIES, 0).ok_or(ENOMEM)?,
            shard: Shard::new(THREAD_ENTRIES).ok_or(ENOMEM)?,
            account: Account::new(0),
        };
        Ok(KBox::new(table, GFP_KERNEL)?)
    }

    pub(super) fn reset(&mut self, now: u64) {
        self.index.reset(now);
        self.account = Account::new(now);
    }

    #[inline(never)]
    pub(super) fn record(&mut self, sleeper: &Resuming<'_>, sleep: Span, waker: &TaskOrIrq) {
        let mut key = (Trace::new(sleeper.state), ());
        if unwind::sleeper_once(sleeper.walker, sleeper.stack, &mut key.0).is_err() {
            sleeper.stats.backtraces_incomplete.count();
        }
        let shards = slice::from_mut(&mut self.shard);
        let row = find_or_insert(&mut self.index, shards, &key, sleeper.stats);
        if let Some(counts) = row.and_then(|row| self.shard.touch(row, sleep.to)) {
            counts.add(sleep.since(self.account.joined));
            counts.waker = *waker;
        }
    }

    pub(crate) fn copy_to(&self, copy: &mut Snapshot<ShortKey, SleepCounts>) {
        copy.begin(&self.index);
        copy.add(&self.index, &self.shard);
    }
}
