// SPDX-License-Identifier: GPL-2.0

//! A table of backtraces that evicts the least recently used.
//!
//! The [`Index`] gives each backtrace a row, and changes only when a new backtrace comes. A row's
//! counts are split over [`Shard`]s, so CPUs that count a known backtrace write to no shared memory.
//! That rules out a list in order of use. Instead, each shard stamps a row with the time of its use,
//! and the index has a heap of the stamps that it last saw. An eviction updates the top of the heap
//! until the same row stays there, so each use pays for at most one such step.

use super::trace::{mix, Backtrace, Trace};
use crate::kapi::alloc::{array, boxed, Array, Boxed};
use core::{cmp::Ordering, ops::Range};

/// Counts as the files in `/proc` show them. The times are in nanoseconds.
#[derive(Default)]
pub(crate) struct Summary {
    pub(crate) count: u64,
    pub(crate) total: u64,
    pub(crate) max: u64,
}

/// As `saturating_add()`, which takes twice the instructions because it never branches.
#[inline(always)]
pub(crate) fn add_time(sum: &mut u64, time: u64) {
    #[cold]
    #[inline(never)]
    fn saturate(sum: &mut u64) {
        *sum = u64::MAX;
    }

    let has_overflowed;
    (*sum, has_overflowed) = sum.overflowing_add(time);
    if has_overflowed {
        saturate(sum);
    }
}

/// What is counted for an entry.
pub(crate) trait Counts: Copy + Default {
    /// Adds `other`. `last_use` compares the time of its last use with that of `self`.
    fn merge(&mut self, other: &Self, last_use: Ordering);

    fn summary(&self) -> Summary;
}

/// A plain number counts calls, which take no time.
impl Counts for u64 {
    fn merge(&mut self, other: &Self, _: Ordering) {
        *self = self.wrapping_add(*other);
    }

    fn summary(&self) -> Summary {
        Summary {
            count: *self,
            ..Summary::default()
        }
    }
}

/// A part of the key that tells two entries with the same backtrace apart.
pub(crate) trait Label: Copy + Default + PartialEq {
    /// Returns a word that depends on all of it.
    fn folded(&self) -> u64;
}

impl Label for () {
    #[inline]
    fn folded(&self) -> u64 {
        0
    }
}

/// What tells one entry from the others.
pub(crate) trait Key: Copy + Default + PartialEq {
    /// Returns a hash whose upper bits are well mixed.
    fn hash(&self) -> u64;

    fn backtrace(&self) -> Backtrace<'_> {
        Backtrace::default()
    }
}

impl<const WORDS: usize, L: Label> Key for (Trace<WORDS>, L) {
    #[inline]
    fn hash(&self) -> u64 {
        mix(self.0.hash(), self.1.folded())
    }

    fn backtrace(&self) -> Backtrace<'_> {
        self.0.backtrace()
    }
}

/// A row, until its table next loses an entry. The default is no row.
#[derive(Clone, Copy, Default)]
pub(crate) struct RowId {
    row: u16,
    generation: u64,
}

/// No table has this row, so it ends a bucket's list.
const NO_ROW: u16 = u16::MAX;

#[derive(Clone, Copy, Default)]
pub(crate) struct Entry<K> {
    pub(crate) key: K,
    /// The epoch in which a frame's text was unloaded. A closed entry is never found again.
    pub(crate) closed_in: Option<u32>,
    /// This tells the entry from earlier ones in the same row.
    serial: u32,
    next: u16,
}

/// A row's counts, and the time of their last use.
#[derive(Clone, Copy, Default)]
struct Stamped<T> {
    stamp: u64,
    counts: T,
}

impl<T: Counts> Stamped<T> {
    /// This is out of line so that the new value is in no caller's frame.
    #[inline(never)]
    fn clear(&mut self) {
        *self = Self::default();
    }

    fn merge(&mut self, other: &Self) {
        self.counts
            .merge(&other.counts, other.stamp.cmp(&self.stamp));
        self.stamp = self.stamp.max(other.stamp);
    }
}

/// One CPU's share of the counts of each row.
pub(crate) struct Shard<T> {
    rows: Array<Stamped<T>>,
    last_stamp: u64,
}

impl<T: Counts> Shard<T> {
    #[inline(never)]
    pub(crate) fn new(capacity: usize) -> Option<Self> {
        Some(Self {
            rows: array(capacity, Stamped::default)?,
            last_stamp: 0,
        })
    }

    /// Makes the entry in `row` the most recently used, even if the clock has not moved.
    #[inline]
    pub(crate) fn touch(&mut self, row: usize, now: u64) -> Option<&mut T> {
        let stamped = self.rows.get_mut(row)?;
        self.last_stamp = now.max(self.last_stamp.wrapping_add(1));
        stamped.stamp = self.last_stamp;
        Some(&mut stamped.counts)
    }
}

/// All the shards of one table.
pub(crate) trait Shards<T> {
    fn for_each(&mut self, visit: impl FnMut(&mut Shard<T>));
}

impl<T> Shards<T> for [Shard<T>] {
    fn for_each(&mut self, visit: impl FnMut(&mut Shard<T>)) {
        self.iter_mut().for_each(visit);
    }
}

/// Visits what each shard has counted for the entry in `row`.
fn for_each_share<T>(
    shards: &mut (impl Shards<T> + ?Sized),
    row: usize,
    mut visit: impl FnMut(&mut Stamped<T>),
) {
    shards.for_each(|shard| shard.rows.get_mut(row).into_iter().for_each(&mut visit));
}

/// The sum of what a table has evicted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Evicted<T> {
    pub(crate) entries: u64,
    pub(crate) counts: T,
}

pub(crate) struct Index<K, T> {
    /// The first `len` rows are in use.
    entries: Array<Entry<K>>,
    len: usize,
    buckets: Array<u16>,
    /// This has every row, with a stamp no later than its true one. The earliest is on top.
    heap: Array<(u64, u16)>,
    last_serial: u32,
    /// This rises whenever an entry can no longer be found.
    generation: u64,
    /// This is boxed, or each function that makes a table would have copies of it in its frame.
    evicted: Boxed<Evicted<T>>,
    started: u64,
}

impl<K: Key, T: Counts> Index<K, T> {
    /// `capacity` must be below 65,535, and equal to that of each shard.
    #[inline(never)]
    pub(crate) fn new(capacity: usize, now: u64) -> Option<Self> {
        let mut index = Self {
            entries: array(capacity, Entry::default)?,
            len: 0,
            buckets: array(4 * capacity, || NO_ROW)?,
            heap: array(capacity, || (0, 0))?,
            last_serial: 0,
            generation: 0,
            evicted: boxed()?,
            started: now,
        };
        index.reset(now);
        Some(index)
    }

    /// Empties the table. The shards are cleared row by row, as new entries are added.
    pub(crate) fn reset(&mut self, now: u64) {
        self.generation += 1;
        self.buckets.fill(NO_ROW);
        for (row, node) in self.heap.iter_mut().enumerate() {
            *node = (0, row as u16);
        }
        (self.len, *self.evicted, self.started) = (0, Evicted::default(), now);
    }

    #[inline]
    pub(crate) fn started(&self) -> u64 {
        self.started
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len == self.entries.len()
    }

    fn in_use(&self) -> &[Entry<K>] {
        self.entries.get(..self.len).unwrap_or(&[])
    }

    #[inline]
    fn bucket(&self, key: &K) -> usize {
        ((key.hash() >> 32) as usize).wrapping_mul(self.buckets.len()) >> 32
    }

    #[inline(always)]
    pub(crate) fn find(&self, key: &K) -> Option<usize> {
        let mut row = *self.buckets.get(self.bucket(key))?;
        // An entry is linked in only at the head, so the list has no loop.
        loop {
            let entry = self.entries.get(usize::from(row))?;
            if entry.key == *key {
                return Some(row.into());
            }
            row = entry.next;
        }
    }

    pub(crate) fn id_of(&self, row: usize) -> RowId {
        RowId {
            row: row as u16,
            generation: self.generation,
        }
    }

    /// Returns the row, if it is certainly the one that [`Self::find`] would give.
    #[inline]
    pub(crate) fn row(&self, id: RowId) -> Option<usize> {
        (id.generation == self.generation).then_some(id.row.into())
    }

    /// Gives a row to an entry that [`Self::find`] does not know.
    pub(crate) fn insert(
        &mut self,
        key: &K,
        shards: &mut (impl Shards<T> + ?Sized),
    ) -> Option<usize> {
        let row = if self.is_full() {
            self.evict(shards)?
        } else {
            self.len += 1;
            self.len - 1
        };
        for_each_share(shards, row, |share| *share = Stamped::default());

        self.last_serial = self.last_serial.wrapping_add(1);
        let bucket = self.bucket(key);
        *self.entries.get_mut(row)? = Entry {
            key: *key,
            closed_in: None,
            serial: self.last_serial,
            next: core::mem::replace(self.buckets.get_mut(bucket)?, row as u16),
        };
        Some(row)
    }

    fn evict(&mut self, shards: &mut (impl Shards<T> + ?Sized)) -> Option<usize> {
        // Each round updates one row's stamp. The first row that needs no update is the oldest.
        let row = loop {
            let (seen, row) = self.heap.first_mut()?;
            let mut stamp = 0;
            for_each_share(shards, (*row).into(), |share| {
                stamp = stamp.max(share.stamp)
            });
            if stamp <= *seen {
                // The next eviction reads the stamp of the row's new entry.
                *seen = 0;
                break *row;
            }
            *seen = stamp;
            sift_down(&mut self.heap)?;
        };
        for_each_share(shards, row.into(), |share| {
            self.evicted.counts.merge(&share.counts, Ordering::Less)
        });
        self.evicted.entries = self.evicted.entries.wrapping_add(1);
        self.unlink(row);
        Some(row.into())
    }

    /// Does nothing, and returns `None`, if the entry is not in its bucket.
    fn unlink(&mut self, row: u16) -> Option<()> {
        self.generation += 1;
        let entry = self.entries.get(usize::from(row))?;
        let (bucket, after) = (self.bucket(&entry.key), entry.next);
        let mut link = self.buckets.get_mut(bucket)?;
        while *link != row {
            let before = usize::from(*link);
            link = &mut self.entries.get_mut(before)?.next;
        }
        *link = after;
        Some(())
    }

    /// Closes the entries with a frame in `going`, so that code loaded there later gets new ones.
    ///
    /// Returns whether any entry is closed, by this call or an earlier one.
    pub(crate) fn close(&mut self, going: &Range<usize>, epoch: u32) -> bool {
        for row in 0..self.len {
            let Some(entry) = self.entries.get_mut(row) else {
                break;
            };
            let is_hit =
                (entry.key.backtrace().frames()).any(|frame| going.contains(&frame.address));
            if is_hit && entry.closed_in.is_none() {
                entry.closed_in = Some(epoch);
                self.unlink(row as u16);
            }
        }
        self.in_use().iter().any(|entry| entry.closed_in.is_some())
    }
}

/// Restores a heap whose top has grown. Returns `None` if it is empty.
fn sift_down(heap: &mut [(u64, u16)]) -> Option<()> {
    let (top, mut parent) = (*heap.first()?, 0);
    loop {
        let node = |index: usize| Some((*heap.get(index)?, index));
        let children = (2 * parent + 1..2 * parent + 3).filter_map(node);
        let Some((earlier, child)) = children.min().filter(|&(node, _)| node < top) else {
            *heap.get_mut(parent)? = top;
            return Some(());
        };
        *heap.get_mut(parent)? = earlier;
        parent = child;
    }
}

/// A copy of a table, taken one shard at a time so that no two CPUs are held up at once.
///
/// An entry that is evicted meanwhile counts as evicted and not also as an entry.
pub(crate) struct Snapshot<K, T> {
    entries: Array<Option<Entry<K>>>,
    sums: Array<Stamped<T>>,
    pub(crate) evicted: Evicted<T>,
    pub(crate) started: u64,
}

impl<K: Key, T: Counts> Snapshot<K, T> {
    pub(crate) fn new(capacity: usize) -> Option<Self> {
        Some(Self {
            entries: array(capacity, || None)?,
            sums: array(capacity, Stamped::default)?,
            evicted: Evicted::default(),
            started: 0,
        })
    }

    /// Copies the entries without their counts. Call [`Self::add`] for each shard next.
    #[inline(never)]
    pub(crate) fn begin(&mut self, index: &Index<K, T>) {
        let mut entries = index.in_use().iter();
        for (entry, sum) in self.entries.iter_mut().zip(self.sums.iter_mut()) {
            *entry = entries.next().copied();
            sum.clear();
        }
    }

    #[inline(never)]
    pub(crate) fn add(&mut self, index: &Index<K, T>, shard: &Shard<T>) {
        let mut current = index.in_use().iter().zip(shard.rows.iter());
        for (entry, sum) in self.entries.iter_mut().zip(self.sums.iter_mut()) {
            match (entry.as_ref(), current.next()) {
                (Some(old), Some((new, share))) if old.serial == new.serial => sum.merge(share),
                _ => *entry = None,
            }
        }
        (self.evicted, self.started) = (*index.evicted, index.started);
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (&Entry<K>, &T)> {
        let rows = self.entries.iter().zip(self.sums.iter());
        rows.filter_map(|(entry, sum)| Some((entry.as_ref()?, &sum.counts)))
    }
}
