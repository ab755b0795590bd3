// SPDX-License-Identifier: GPL-2.0

//! Gives each distinct sequence of words a number, without a lock. Nothing is ever removed.
//!
//! A record is a header, its key, and notes that its user can change.

use crate::{
    kapi::alloc::{array, Array},
    sleep_info::table::trace::mix,
};
use core::sync::atomic::{
    AtomicU32, AtomicU64, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

/// The position of a record. No record is at 0.
pub(crate) type StackId = u32;

/// The store has a bucket for this many words.
const WORDS_PER_BUCKET: usize = 16;

/// An insertion gives up after other CPUs have changed its bucket this often.
const MAX_ATTEMPTS: usize = 8;

pub(crate) struct Record<'a> {
    pub(crate) key: &'a [AtomicU64],
    pub(crate) notes: &'a [AtomicU64],
    next: StackId,
}

pub(crate) struct Store {
    words: Array<AtomicU64>,
    /// The newest record of each. A record is linked in only at the head, so a list has no loop.
    buckets: Array<AtomicU32>,
    used: AtomicUsize,
}

impl Store {
    pub(crate) fn new(words: usize) -> Option<Self> {
        Some(Self {
            words: array(words, AtomicU64::default)?,
            buckets: array(words / WORDS_PER_BUCKET, AtomicU32::default)?,
            used: AtomicUsize::new(1),
        })
    }

    #[inline]
    pub(crate) fn get(&self, id: StackId) -> Option<Record<'_>> {
        let (header, rest) = self.words.get(id as usize..)?.split_first()?;
        let header = Some(header.load(Relaxed)).filter(|_| id != 0)?;
        let key_len = usize::from((header >> 32) as u16);
        Some(Record {
            key: rest.get(..key_len)?,
            notes: rest.get(key_len..key_len + (header >> 48) as usize)?,
            next: header as StackId,
        })
    }

    #[inline]
    fn list(&self, first: StackId) -> impl Iterator<Item = (StackId, Record<'_>)> {
        let with_id = |id| Some((id, self.get(id)?));
        core::iter::successors(with_id(first), move |(_, record)| with_id(record.next))
    }

    /// Returns the record for `key`. A new one has `notes` zeroes. Fails if the store is full.
    ///
    /// Two CPUs that add the same key at once may each get a record.
    pub(crate) fn find_or_insert(&self, key: &[u64], notes: u16) -> Option<StackId> {
        let hash = key.iter().copied().fold(0, mix);
        let bucket = ((hash >> 32) as usize).wrapping_mul(self.buckets.len()) >> 32;
        let bucket = self.buckets.get(bucket)?;
        let is_same = |record: &Record<'_>| {
            record.key.len() == key.len()
                && (record.key.iter().zip(key)).all(|(old, &new)| old.load(Relaxed) == new)
        };
        let found = self.list(bucket.load(Acquire)).find(|it| is_same(&it.1));
        (found.map(|(id, _)| id)).or_else(|| self.insert(bucket, key, notes))
    }

    #[cold]
    fn insert(&self, bucket: &AtomicU32, key: &[u64], notes: u16) -> Option<StackId> {
        let size = 1 + key.len() + usize::from(notes);
        let start = self.used.fetch_add(size, Relaxed);
        let (header, rest) = self.words.get(start..start + size)?.split_first()?;
        for (word, &value) in rest.iter().zip(key) {
            word.store(value, Relaxed);
        }
        let sizes = u64::from(notes) << 48 | u64::from(u16::try_from(key.len()).ok()?) << 32;
        let id = StackId::try_from(start).ok()?;
        (0..MAX_ATTEMPTS).find_map(|_| {
            let next = bucket.load(Acquire);
            header.store(sizes | u64::from(next), Relaxed);
            (bucket.compare_exchange(next, id, Release, Relaxed).ok()).map(|_| id)
        })
    }

    /// Visits each record, until `visit` fails.
    pub(crate) fn try_for_each<E>(
        &self,
        mut visit: impl FnMut(Record<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        for bucket in self.buckets.iter() {
            for (_, record) in self.list(bucket.load(Acquire)) {
                visit(record)?;
            }
        }
        Ok(())
    }
}
