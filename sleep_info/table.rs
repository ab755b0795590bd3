// SPDX-License-Identifier: GPL-2.0

//! Tables of backtraces, each with what has been counted there.

pub(super) mod lru;
pub(super) mod shares;
pub(super) mod sleeps;
pub(super) mod trace;

use crate::{
    common::stats::Stats,
    kapi::{
        cpu::{now_ns, this_cpu},
        sync::{
            cpu_local::{CpuLocal, HookGuard},
            sharded_lock::{AllShards, ShardedLock},
        },
    },
};
use kernel::prelude::*;
use lru::{Counts, Index, Key, Shard, Shards, Snapshot};
use trace::End;

/// The entries of a table that any writer of the files can start.
pub(super) const SHARED_ENTRIES: usize = 512;

/// The holder of a lock did not release it in time, so nothing was done.
pub(crate) struct LockBusy;

/// Returns the row of an entry, which is added if it is new.
pub(super) fn find_or_insert<K: Key, T: Counts>(
    index: &mut Index<K, T>,
    shards: &mut (impl Shards<T> + ?Sized),
    key: &K,
    stats: &Stats,
) -> Option<usize> {
    index.find(key).or_else(|| {
        if index.is_full() {
            stats.entries_evicted.count();
        }
        if key.backtrace().end == End::NoRoom {
            stats.entries_truncated.count();
        }
        index.insert(key, shards)
    })
}

/// This is out of line so that the unboxed value is in no caller's frame.
#[inline(never)]
pub(super) fn new_snapshot<K: Key, T: Counts>(capacity: usize) -> Result<KBox<Snapshot<K, T>>> {
    let snapshot = Snapshot::new(capacity).ok_or(ENOMEM)?;
    Ok(KBox::new(snapshot, GFP_KERNEL)?)
}

impl<T, X> Shards<T> for AllShards<'_, (Shard<T>, X)> {
    fn for_each(&mut self, mut visit: impl FnMut(&mut Shard<T>)) {
        self.for_each_mut(|(shard, _)| visit(shard));
    }
}

/// A table in which many CPUs count at once. Each shard has an `X` besides its counts.
pub(crate) struct SharedTable<K, T, X = ()> {
    lock: ShardedLock<Index<K, T>, (Shard<T>, X)>,
    capacity: usize,
    /// The time of its start, unless it has been reset.
    pub(crate) created: u64,
}

impl<K: Key, T: Counts> SharedTable<K, T> {
    pub(super) fn new(capacity: usize) -> Result<Self> {
        Self::with_local(capacity, || Some(()))
    }
}

impl<K: Key, T: Counts, X> SharedTable<K, T, X> {
    #[inline(never)]
    fn with_local(capacity: usize, local: impl Fn() -> Option<X>) -> Result<Self> {
        let index = Index::new(capacity, 0).ok_or(ENOMEM)?;
        let shard = || Shard::new(capacity).zip(local()).ok_or(ENOMEM);
        let mut lock = ShardedLock::new(index, shard)?;
        // The allocations take time that no sleep could be counted in.
        let created = now_ns();
        lock.get_mut().reset(created);
        Ok(Self {
            lock,
            capacity,
            created,
        })
    }

    /// Runs `work` under the lock of the shard that `cpu` uses.
    #[inline(always)]
    fn with_shard<R>(
        &self,
        guard: &HookGuard,
        cpu: u32,
        work: impl FnOnce(&Index<K, T>, &mut Shard<T>, &mut X) -> R,
    ) -> Result<R, LockBusy> {
        let outcome = self.lock.read(
            guard,
            self.lock.shard_of(cpu),
            #[inline(always)]
            |index, (shard, local)| work(index, shard, local),
        );
        outcome.ok_or(LockBusy)
    }

    /// Calls `count` with the counts of the entry for `key`, and the time of the table's start.
    #[inline]
    pub(super) fn record(
        &self,
        guard: &HookGuard,
        key: &K,
        now: u64,
        stats: &Stats,
        count: impl Fn(&mut T, u64),
    ) -> Result<(), LockBusy> {
        let counted = self.with_shard(guard, this_cpu(), |index, shard, _| {
            count(shard.touch(index.find(key)?, now)?, index.started());
            Some(())
        })?;
        counted.map_or_else(|| self.record_new(guard, key, now, stats, count), Ok)
    }

    #[cold]
    #[inline(never)]
    fn record_new(
        &self,
        guard: &HookGuard,
        key: &K,
        now: u64,
        stats: &Stats,
        count: impl Fn(&mut T, u64),
    ) -> Result<(), LockBusy> {
        let own_shard = self.lock.shard_of(this_cpu());
        let counted = self.lock.write(guard, |index, shards| {
            let row = find_or_insert(index, shards, key, stats)?;
            count(
                shards.get_mut(own_shard)?.0.touch(row, now)?,
                index.started(),
            );
            Some(())
        });
        counted.flatten().ok_or(LockBusy)
    }

    /// From process context, runs `work` while no CPU is counting.
    pub(super) fn change<R>(
        &self,
        context: &CpuLocal<()>,
        work: impl Fn(&mut Index<K, T>) -> R,
    ) -> R {
        context.enter_until_some(|guard| self.lock.write(guard, |index, _| work(index)))
    }

    pub(super) fn reset(&self, context: &CpuLocal<()>) {
        // The clock may be traced, and the stack tracer's lock must not be taken after these locks.
        let now = now_ns();
        self.change(context, |index| index.reset(now));
    }

    /// From process context, visits one shard after another.
    fn for_each_shard(
        &self,
        context: &CpuLocal<()>,
        mut visit: impl FnMut(&Index<K, T>, &mut (Shard<T>, X)),
    ) {
        for shard in 0..self.lock.shard_count() {
            context.enter_until_some(|guard| self.lock.read(guard, shard, &mut visit));
        }
    }

    pub(super) fn snapshot(&self, context: &CpuLocal<()>) -> Result<KBox<Snapshot<K, T>>> {
        let mut copy = new_snapshot(self.capacity)?;
        context.enter_until_some(|guard| self.lock.read(guard, 0, |index, _| copy.begin(index)));
        self.for_each_shard(context, |index, (shard, _)| copy.add(index, shard));
        Ok(copy)
    }
}
