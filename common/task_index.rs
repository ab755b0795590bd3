// SPDX-License-Identifier: GPL-2.0

//! Gives each of a changing set of tasks a numbered slot, and finds it again without a lock.
//!
//! This is a hopscotch hash table. A key's slot is one of the 64 from its bucket on, and the bucket's
//! bitmap says which of those hold its keys. So one load rules out most other tasks, and a removal
//! leaves no tombstone that would slow later lookups down. Writers exclude one another.

use crate::kapi::alloc::{array, memory_size, Array};
use core::sync::atomic::{
    AtomicU64, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

const SLOTS_PER_BUCKET: usize = u64::BITS as usize;
const FREE: usize = 0;

/// Probes cannot allocate, so there is room for one thread for this many bytes of memory.
const MEMORY_PER_THREAD: usize = 256 << 10;
const MIN_LIMIT: usize = 1 << 11;
const MAX_LIMIT: usize = 1 << 18;

pub(crate) struct TaskIndex {
    /// One for each bucket. Bit `n` is set if the key `n` slots further on belongs to it.
    bitmaps: Array<AtomicU64>,
    /// There are `SLOTS_PER_BUCKET` more than buckets, so that no bucket's slots wrap.
    keys: Array<AtomicUsize>,
    len: AtomicUsize,
    limit: usize,
    last_bucket: usize,
}

impl TaskIndex {
    /// `limit` is a power of two. With twice as many buckets, a bucket's slots are seldom all used.
    pub(crate) fn new(limit: usize) -> Option<Self> {
        Some(Self {
            bitmaps: array(2 * limit, AtomicU64::default)?,
            keys: array(2 * limit + SLOTS_PER_BUCKET, AtomicUsize::default)?,
            len: AtomicUsize::new(0),
            limit,
            last_bucket: 2 * limit - 1,
        })
    }

    /// With room for as many threads as this machine is likely to have.
    pub(crate) fn for_all_threads() -> Option<Self> {
        Self::with_room_for(0)
    }

    /// As [`Self::for_all_threads`], but for no fewer than `threads`.
    pub(crate) fn with_room_for(threads: usize) -> Option<Self> {
        let limit = (memory_size() / MEMORY_PER_THREAD).max(threads);
        Self::new(limit.clamp(MIN_LIMIT, MAX_LIMIT).next_power_of_two())
    }

    /// One more than the highest slot.
    pub(crate) fn slot_count(&self) -> usize {
        self.keys.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len.load(Relaxed) >= self.limit
    }

    #[inline]
    fn hash(key: usize) -> usize {
        key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40
    }

    /// The key's bucket, and that bucket's bitmap.
    #[inline]
    fn bucket(bitmaps: &[AtomicU64], key: usize) -> Option<(usize, &AtomicU64)> {
        let bucket = Self::hash(key) & bitmaps.len().checked_sub(1)?;
        Some((bucket, bitmaps.get(bucket)?))
    }

    /// True if any of `keys` has a slot, and seldom otherwise.
    #[inline]
    pub(crate) fn may_contain<const N: usize>(&self, keys: [usize; N]) -> bool {
        let bitmaps = &*self.bitmaps;
        let buckets = keys
            .into_iter()
            .filter_map(|key| Self::bucket(bitmaps, key));
        buckets.fold(0, |all, (_, bitmap)| all | bitmap.load(Relaxed)) != 0
    }

    #[inline(always)]
    pub(crate) fn find(&self, key: usize) -> Option<usize> {
        // Most keys are in the first slot of their bucket.
        let first = Self::hash(key) & self.last_bucket;
        match self.keys.get(first)?.load(Acquire) == key {
            true => Some(first),
            false => self.search(key),
        }
    }

    #[inline]
    fn search(&self, key: usize) -> Option<usize> {
        let (bucket, bitmap) = Self::bucket(&self.bitmaps, key)?;
        let mut bitmap = bitmap.load(Acquire);
        while bitmap != 0 {
            let slot = bucket.wrapping_add(bitmap.trailing_zeros() as usize);
            if self.keys.get(slot)?.load(Relaxed) == key {
                return Some(slot);
            }
            bitmap &= bitmap - 1;
        }
        None
    }

    /// `key` is not 0 and has no slot yet. Fails at the limit or if its bucket's slots are all used.
    pub(crate) fn insert(&self, key: usize) -> Option<usize> {
        (!self.is_full()).then(|| self.insert_past_limit(key))?
    }

    /// As [`Self::insert`], for the keys that matter most. It goes on to a quarter past the limit.
    pub(crate) fn insert_past_limit(&self, key: usize) -> Option<usize> {
        if self.len.load(Relaxed) >= self.limit + self.limit / 4 {
            return None;
        }
        let (bucket, bitmap) = Self::bucket(&self.bitmaps, key)?;
        let mut slots = self
            .keys
            .get(bucket..bucket + SLOTS_PER_BUCKET)?
            .iter()
            .enumerate();
        let (distance, free) = slots.find(|(_, key)| key.load(Relaxed) == FREE)?;
        free.store(key, Release);
        bitmap.fetch_or(1 << distance, Release);
        self.len.fetch_add(1, Relaxed);
        Some(bucket + distance)
    }

    pub(crate) fn remove(&self, key: usize) -> Option<()> {
        let (bucket, bitmap) = Self::bucket(&self.bitmaps, key)?;
        let slot = self.find(key)?;
        bitmap.fetch_and(!(1 << (slot - bucket)), Release);
        self.keys.get(slot)?.store(FREE, Relaxed);
        self.len.fetch_sub(1, Relaxed);
        Some(())
    }

    /// Includes every slot that stays in use while this is iterated.
    pub(crate) fn used_slots(&self) -> impl Iterator<Item = usize> + '_ {
        let keys = self.keys.iter().enumerate();
        keys.filter_map(|(slot, key)| (key.load(Relaxed) != FREE).then_some(slot))
    }
}
