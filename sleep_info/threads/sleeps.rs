// SPDX-License-Identifier: GPL-2.0

//! The counts of one entry in a table of sleeps.

use super::timeline::Part;
use crate::sleep_info::table::lru::{add_time, Counts, Summary};
use core::{cmp::Ordering, fmt};

const BUCKETS: usize = 28;

/// Counts of durations, with a bucket for each power of two of microseconds.
///
/// Counts have 48 bits: 32 would overflow within hours, and 64 would cost each thread 4 KiB more.
#[derive(Clone, Copy, Default)]
pub(crate) struct Histogram {
    low: [u32; BUCKETS],
    high: [u16; BUCKETS],
}

impl Histogram {
    #[inline(always)]
    fn count(&mut self, nanoseconds: u64) {
        let bits = (nanoseconds / 1000 * 2 + 1).ilog2();
        let bucket = (bits as usize).min(BUCKETS - 1);
        match self.low.get_mut(bucket) {
            Some(low) if *low != u32::MAX => *low += 1,
            _ => self.add(bucket, 1),
        }
    }

    #[inline(never)]
    fn add(&mut self, bucket: usize, count: u64) {
        if let (Some(low), Some(high)) = (self.low.get_mut(bucket), self.high.get_mut(bucket)) {
            let sum = u64::from(*low).wrapping_add(count);
            *low = sum as u32;
            *high = high.wrapping_add((sum >> 32) as u16);
        }
    }

    fn counts(&self) -> impl Iterator<Item = u64> + '_ {
        let halves = self.low.iter().zip(&self.high);
        halves.map(|(&low, &high)| u64::from(high) << 32 | u64::from(low))
    }
}

/// Writes ` FROM=COUNT` for each bucket that is not empty.
impl fmt::Display for Histogram {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut used = self.counts().enumerate().filter(|&(_, count)| count != 0);
        used.try_for_each(|(bucket, count)| write!(out, " {}={count}", 1u64 << bucket >> 1))
    }
}

/// The sleeps at one backtrace, in nanoseconds. A `W` describes the waker of a sleep.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sleeps<W> {
    pub(crate) total: u64,
    pub(crate) max: u64,
    /// The part of `total` before the wake-ups.
    pub(crate) blocked: u64,
    /// The number of sleeps that began before the table did.
    pub(crate) partial: u64,
    pub(crate) histogram: Histogram,
    pub(crate) waker: W,
}

impl<W: Copy> Sleeps<W> {
    /// Counts a sleep, but leaves `waker` to the caller.
    #[inline(always)]
    pub(crate) fn add(&mut self, sleep: Part) {
        add_time(&mut self.total, sleep.length);
        add_time(&mut self.blocked, sleep.blocked);
        if sleep.length > self.max {
            self.max = sleep.length;
        }
        self.partial = self.partial.wrapping_add(sleep.partial);
        self.histogram.count(sleep.length);
    }

    pub(crate) fn count(&self) -> u64 {
        self.histogram.counts().sum()
    }

    /// Returns the part of `total` after the wake-ups.
    pub(crate) fn runqueue(&self) -> u64 {
        self.total.saturating_sub(self.blocked)
    }
}

impl<W: Copy + Default> Counts for Sleeps<W> {
    fn merge(&mut self, other: &Self, last_use: Ordering) {
        self.total = self.total.saturating_add(other.total);
        self.max = self.max.max(other.max);
        self.blocked = self.blocked.saturating_add(other.blocked);
        self.partial = self.partial.wrapping_add(other.partial);
        for (bucket, count) in other.histogram.counts().enumerate() {
            self.histogram.add(bucket, count);
        }
        if last_use.is_gt() {
            self.waker = other.waker;
        }
    }

    fn summary(&self) -> Summary {
        Summary {
            count: self.count(),
            total: self.total,
            max: self.max,
        }
    }
}
