// SPDX-License-Identifier: GPL-2.0

//! Gives each of a changing set of tasks a place, and finds it again without a lock.
//!
//! A task's place is one of the 64 from its *home*, and a word at the home says which of those are
//! taken by its own tasks. So one load rules out most other tasks, and removals leave no trace
//! that would slow later lookups down. Writers exclude one another.

use crate::kapi::alloc::{array, Array};
use core::sync::atomic::{
    AtomicU64, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

const REACH: usize = u64::BITS as usize;
const FREE: usize = 0;

#[derive(Default)]
struct Cell {
    /// Bit `n` is set if the key `n` cells on has its home here.
    family: AtomicU64,
    key: AtomicUsize,
}

pub(crate) struct Places {
    /// There are `REACH` more than homes, so that no neighbourhood wraps.
    cells: Array<Cell>,
    shift: u32,
    len: AtomicUsize,
    limit: usize,
}

impl Places {
    /// `limit` is a power of two. With twice as many homes, a full neighbourhood is a rarity.
    pub(crate) fn new(limit: usize) -> Option<Self> {
        Some(Self {
            cells: array(2 * limit + REACH, Cell::default)?,
            shift: u64::BITS - (2 * limit).checked_ilog2()?,
            len: AtomicUsize::new(0),
            limit,
        })
    }

    /// One more than the highest place.
    pub(crate) fn end(&self) -> usize {
        self.cells.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len.load(Relaxed) >= self.limit
    }

    #[inline]
    fn home(&self, key: usize) -> usize {
        let hash = (key as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash.wrapping_shr(self.shift) as usize
    }

    #[inline]
    fn family(&self, home: usize) -> u64 {
        self.cells
            .get(home)
            .map_or(0, |cell| cell.family.load(Acquire))
    }

    /// True for every key that has a place, and for few others.
    #[inline]
    pub(crate) fn may_have(&self, key: usize) -> bool {
        self.family(self.home(key)) != 0
    }

    #[inline]
    pub(crate) fn find(&self, key: usize) -> Option<usize> {
        let home = self.home(key);
        let mut family = self.family(home);
        while family != 0 {
            let place = home.wrapping_add(family.trailing_zeros() as usize);
            if self.cells.get(place)?.key.load(Relaxed) == key {
                return Some(place);
            }
            family &= family - 1;
        }
        None
    }

    /// `key` is not 0 and has no place yet. Fails at the limit or in a full neighbourhood.
    pub(crate) fn insert(&self, key: usize) -> Option<usize> {
        let home = self.home(key);
        let neighbours = self.cells.get(home..home + REACH)?;
        let mut cells = neighbours.iter().enumerate();
        let (distance, cell) = cells.find(|(_, cell)| cell.key.load(Relaxed) == FREE)?;
        if self.is_full() {
            return None;
        }
        cell.key.store(key, Relaxed);
        neighbours.first()?.family.fetch_or(1 << distance, Release);
        self.len.fetch_add(1, Relaxed);
        Some(home + distance)
    }

    pub(crate) fn remove(&self, key: usize) -> Option<()> {
        let (home, place) = (self.home(key), self.find(key)?);
        let family = &self.cells.get(home)?.family;
        family.fetch_and(!(1 << (place - home)), Release);
        self.cells.get(place)?.key.store(FREE, Relaxed);
        self.len.fetch_sub(1, Relaxed);
        Some(())
    }

    /// Includes every place that stays taken while this is iterated.
    pub(crate) fn taken(&self) -> impl Iterator<Item = usize> + '_ {
        let cells = self.cells.iter().enumerate();
        cells.filter_map(|(place, cell)| (cell.key.load(Relaxed) != FREE).then_some(place))
    }
}
