// SPDX-License-Identifier: GPL-2.0

//! Threads counted by their peak stack use.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Enough for stacks of 256 KiB.
const MAX_BUCKETS: usize = 14;

/// The upper bounds of the buckets: powers of two up to half the stack, then finer steps.
pub(crate) fn bounds(stack_size: usize) -> impl Iterator<Item = usize> {
    let coarse = (10..stack_size.max(1).ilog2()).map(|power| 1 << power);
    let fine =
        [10, 12, 13, 14, 15, 16].map(|sixteenths| (stack_size / 16).wrapping_mul(sixteenths));
    coarse.chain(fine)
}

#[derive(Default)]
pub(crate) struct Histogram([AtomicU64; MAX_BUCKETS]);

impl Histogram {
    /// Counts a thread in the first bucket whose bound is at least `used`.
    pub(crate) fn add(&self, used: usize, stack_size: usize) {
        let mut buckets = bounds(stack_size).zip(&self.0);
        if let Some((_, count)) = buckets.find(|&(bound, _)| used <= bound) {
            count.fetch_add(1, Relaxed);
        }
    }

    /// In the order of [`bounds`].
    pub(crate) fn counts(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.iter().map(|count| count.load(Relaxed))
    }

    pub(crate) fn clear(&self) {
        for count in &self.0 {
            count.store(0, Relaxed);
        }
    }
}
