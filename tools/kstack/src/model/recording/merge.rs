// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Makes one recording of several.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{Bucket, Recording};

impl Recording {
    /// Joins `recordings` and puts the tables in order. Returns `None` if there is none.
    pub fn merge(recordings: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut normalized_size = 0;
        let mut merged = recordings.into_iter().reduce(|merged, next| {
            let mut merged = merged.append(next);
            // Remove duplicates only after growth by a quarter. That bounds the memory, and keeps
            // the work linear.
            if merged.size() > normalized_size + normalized_size / 4 {
                merged.normalize();
                normalized_size = merged.size();
            }
            merged
        })?;
        merged.normalize();
        Some(merged)
    }

    /// How many rows the tables have that [`Recording::normalize`] can shorten.
    fn size(&self) -> usize {
        let sleeps = self.sleeps.iter().flat_map(|sleeps| &sleeps.finished);
        self.all_chains()
            .map(|chain| chain.rows.len())
            .sum::<usize>()
            + sleeps.map(|sleep| sleep.place.frames.len()).sum::<usize>()
            + self.functions.len()
    }

    /// Appends the runs and the tables of `other`, and renumbers its runs.
    fn append(mut self, mut other: Self) -> Self {
        let first_run = self.runs.len();
        (other.all_chains_mut()).for_each(|chain| chain.run += first_run);
        (other.backtraces.iter_mut()).for_each(|backtrace| backtrace.run += first_run);
        (other.threads.iter_mut()).for_each(|thread| thread.run += first_run);
        (other.peaks.iter_mut()).for_each(|peak| peak.run += first_run);
        self.runs.append(&mut other.runs);
        other
            .chains
            .iter_mut()
            .for_each(|chain| chain.rows.shrink_to_fit());
        self.chains.append(&mut other.chains);
        self.entry_points.append(&mut other.entry_points);
        self.backtraces.append(&mut other.backtraces);
        self.functions.append(&mut other.functions);
        for (callee, mut sites) in other.calls {
            self.calls.entry(callee).or_default().append(&mut sites);
        }
        self.peaks.append(&mut other.peaks);
        self.threads.append(&mut other.threads);
        self.histogram.append(&mut other.histogram);
        if let Some(sleeps) = other.sleeps {
            self.sleeps.get_or_insert_default().append(sleeps);
        }
        self
    }

    /// Sorts the tables, and keeps one line for each chain, function, peak and bucket.
    pub(crate) fn normalize(&mut self) {
        self.chains.sort_by_key(|chain| Reverse(chain.depth));
        let mut deepest_indexes = HashMap::new();
        let mut counts = vec![None; self.chains.len()];
        for (index, chain) in self.chains.iter().enumerate() {
            let names =
                (chain.rows.iter()).map(|row| (&row.location.function, &row.location.module));
            let deepest = *deepest_indexes
                .entry((chain.stack, Vec::from_iter(names)))
                .or_insert(index);
            counts[deepest] = Some(chain.count.saturating_add(counts[deepest].unwrap_or(0)));
        }
        let mut counts = counts.into_iter();
        self.chains.retain_mut(|chain| {
            let count = counts.next().flatten();
            chain.count = count.unwrap_or(0);
            count.is_some()
        });

        (self.entry_points)
            .sort_by_cached_key(|it| (it.location(), it.chain.stack, Reverse(it.added())));
        self.entry_points.dedup_by(|later, kept| {
            let is_same =
                (later.location(), later.chain.stack) == (kept.location(), kept.chain.stack);
            if is_same {
                kept.entered = kept.entered.max(later.entered);
            }
            is_same
        });
        (self.entry_points).sort_by_cached_key(|it| Reverse(it.added()));

        self.functions.sort_by(|a, b| {
            (&a.location, a.stack, Reverse(a.depth)).cmp(&(&b.location, b.stack, Reverse(b.depth)))
        });
        (self.functions).dedup_by(|a, b| (&a.location, a.stack) == (&b.location, b.stack));
        self.functions.sort_by_key(|entry| Reverse(entry.depth));
        (self.peaks).sort_by_key(|peak| (peak.stack, Reverse(peak.depth)));
        self.peaks.dedup_by_key(|peak| peak.stack);
        self.threads.sort_by_key(|thread| Reverse(thread.used));

        self.histogram.sort_by_key(|bucket| bucket.peak);
        self.histogram.dedup_by(|later, kept: &mut Bucket| {
            let is_same = later.peak == kept.peak;
            if is_same {
                kept.live = kept.live.saturating_add(later.live);
                kept.exited = kept.exited.saturating_add(later.exited);
            }
            is_same
        });
        if let Some(sleeps) = &mut self.sleeps {
            sleeps.normalize();
        }
    }
}
