// SPDX-License-Identifier: GPL-2.0

//! What has run on a CPU lately, which tells a thread that had to wait for it who ran instead.

use crate::kapi::alloc::{array, Array};

/// A run is noted at the first switch this long after the last one, in nanoseconds.
///
/// So shorter ones cost next to nothing. They are sampled, each as often as its length deserves.
pub(crate) const RESOLUTION: u64 = 100_000;

const MAX_RUNS: usize = 32;

/// The latest runs. Each begins as the one before ends.
pub(crate) struct Runs<T> {
    /// Each has the time of its end.
    runs: Array<(u64, T)>,
    newest: usize,
}

impl<T: Default> Runs<T> {
    pub(crate) fn new() -> Option<Self> {
        let runs = array(MAX_RUNS, Default::default)?;
        Some(Self { runs, newest: 0 })
    }

    pub(crate) fn push(&mut self, end: u64, who: T) {
        self.newest = (self.newest + 1) % MAX_RUNS;
        if let Some(run) = self.runs.get_mut(self.newest) {
            *run = (end, who);
        }
    }

    /// Gives `visit` each run's part of the time from `from` to `to`, as far as that is known.
    ///
    /// `running` has had the CPU since the newest run.
    pub(crate) fn split(&self, from: u64, to: u64, running: &T, mut visit: impl FnMut(&T, u64)) {
        let (mut end, mut who) = (to, running);
        for age in 0..MAX_RUNS {
            let Some((start, before)) = self.runs.get((self.newest + MAX_RUNS - age) % MAX_RUNS)
            else {
                return;
            };
            let length = end.min(to).saturating_sub(from.max(*start));
            if length != 0 {
                visit(who, length);
            }
            if *start <= from {
                return;
            }
            (end, who) = (*start, before);
        }
    }
}
