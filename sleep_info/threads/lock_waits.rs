// SPDX-License-Identifier: GPL-2.0

//! The lock that each task waits for, from the tracepoints on contention.
//!
//! Any task can own a lock that a followed one needs, so this has all tasks. Only a task itself
//! changes its slot, and so no lock is needed.

use crate::kapi::alloc::{array, Array};
use core::sync::atomic::{
    AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

const SLOTS_PER_BUCKET: usize = 8;
const FREE: usize = 0;

#[derive(Default)]
struct Slot {
    task: AtomicUsize,
    /// This is 0 in a free slot.
    lock: AtomicUsize,
}

pub(crate) struct LockWaits(Array<[Slot; SLOTS_PER_BUCKET]>);

impl LockWaits {
    /// Up to about `tasks` can wait at once.
    pub(crate) fn new(tasks: usize) -> Option<Self> {
        array(2 * tasks / SLOTS_PER_BUCKET, Default::default).map(Self)
    }

    #[inline]
    fn bucket(&self, task: usize) -> impl Iterator<Item = &Slot> {
        let hash = task.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let bucket = self.0.get(hash.wrapping_mul(self.0.len()) >> 32);
        bucket.map_or(&[][..], |slots| slots).iter()
    }

    #[inline]
    fn find(&self, task: usize) -> Option<&Slot> {
        self.bucket(task).find(|it| it.task.load(Acquire) == task)
    }

    /// Notes that `task` waits for `lock`, which is not 0. Returns whether there was room.
    pub(crate) fn begin(&self, task: usize, lock: usize) -> bool {
        let claim =
            |slot: &&Slot| (slot.task.compare_exchange(FREE, task, Acquire, Relaxed)).is_ok();
        let slot = self.find(task).or_else(|| self.bucket(task).find(claim));
        slot.map(|slot| slot.lock.store(lock, Relaxed)).is_some()
    }

    /// Ends the wait of `task`, unless that is for another lock than the one that has been taken.
    #[inline]
    pub(crate) fn end(&self, task: usize, is_taken: impl FnOnce(usize) -> bool) {
        if let Some(slot) = self.find(task).filter(|it| is_taken(it.lock.load(Relaxed))) {
            slot.lock.store(0, Relaxed);
            slot.task.store(FREE, Release);
        }
    }

    /// Returns the lock of a task that cannot run meanwhile, or 0.
    pub(crate) fn lock_of(&self, task: usize) -> usize {
        self.find(task).map_or(0, |slot| slot.lock.load(Relaxed))
    }
}
