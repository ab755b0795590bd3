// SPDX-License-Identifier: GPL-2.0

//! Splits a sum of durations among the few tasks or interrupts that caused most of it.
//!
//! A listed share is never more than its cause's true one. What is not listed is the rest of the sum.

use super::lru::add_time;

/// A task or an interrupt.
pub(crate) trait Cause: Copy + Default {
    fn is_same(&self, other: &Self) -> bool;

    /// Returns the cause that stands for all tasks with this one's name, unless it is no task.
    fn namesakes(&self) -> Option<Self>;
}

pub(crate) const MAX_SHARES: usize = 5;

/// Two shares lose their ids only to save one that is at least this part of their sum.
const MAX_JOINED: u64 = 16;

#[derive(Clone, Copy, Default)]
pub(crate) struct Share<C> {
    pub(crate) cause: C,
    /// This is 0 while the share is not in use.
    pub(crate) count: u64,
    pub(crate) total: u64,
}

impl<C> Share<C> {
    #[inline(always)]
    fn add(&mut self, count: u64, total: u64) {
        self.count = self.count.wrapping_add(count);
        add_time(&mut self.total, total);
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Shares<C>([Share<C>; MAX_SHARES]);

impl<C: Cause> Shares<C> {
    /// Returns the index of the share, if `cause` had one of its own already.
    #[inline(always)]
    pub(crate) fn add(&mut self, cause: &C, count: u64, total: u64) -> Option<usize> {
        for (index, share) in self.0.iter_mut().enumerate() {
            if share.cause.is_same(cause) {
                share.add(count, total);
                return Some(index);
            }
        }
        self.add_new(cause, count, total);
        None
    }

    /// Returns the cause for which [`Self::add`] has just returned `index`.
    pub(crate) fn cause(&self, index: usize) -> Option<&C> {
        self.0.get(index).map(|share| &share.cause)
    }

    fn find(&mut self, cause: &C) -> Option<&mut Share<C>> {
        self.0.iter_mut().find(|share| share.cause.is_same(cause))
    }

    #[inline(never)]
    fn add_new(&mut self, cause: &C, count: u64, total: u64) {
        let mut new = Share {
            cause: *cause,
            count,
            total,
        };
        if let Some(share) = cause.namesakes().and_then(|all| self.find(&all)) {
            return share.add(count, total);
        }
        if self.0.iter().all(|share| share.count != 0) {
            self.join_namesakes(&mut new);
        }
        // A cause that stands for several tasks may just have got a share.
        if let Some(share) = self.find(cause) {
            return share.add(new.count, new.total);
        }
        // Only the smallest share ever goes, so a newcomer can grow and the others stay.
        let smallest = self.0.iter_mut().min_by_key(|it| (it.total, it.count));
        if let Some(smallest) = smallest.filter(|_| new.count != 0) {
            *smallest = new;
        }
    }

    /// Makes one share of the two smallest with one name, so that short-lived tasks add up.
    ///
    /// That leaves a share unused, which may be `new`.
    fn join_namesakes(&mut self, new: &mut Share<C>) -> Option<()> {
        let share = |index: usize| self.0.get(index).unwrap_or(new);
        let mut best = None;
        for second in 1..=MAX_SHARES {
            for first in 0..second {
                let all = share(first).cause.namesakes();
                let all = all.filter(|all| {
                    (share(second).cause.namesakes()).is_some_and(|it| it.is_same(all))
                });
                let sum = share(first).total.saturating_add(share(second).total);
                if let Some(all) = all.filter(|_| best.map_or(true, |(least, _)| sum < least)) {
                    best = Some((sum, (first, second, all)));
                }
            }
        }
        let least = self.0.iter().map(|it| it.total).min()?;
        let (_, (first, second, all)) = best.filter(|it| it.0 / MAX_JOINED <= least)?;
        let taken = core::mem::take(self.0.get_mut(second).unwrap_or(new));
        if self.find(&all).is_none() {
            self.0.get_mut(first)?.cause = all;
        }
        self.find(&all)?.add(taken.count, taken.total);
        Some(())
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for share in other.iter() {
            self.add(&share.cause, share.count, share.total);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Share<C>> {
        self.0.iter().filter(|share| share.count != 0)
    }
}
