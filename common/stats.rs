// SPDX-License-Identifier: GPL-2.0

//! Counters of whatever was skipped, evicted or truncated.

use crate::kapi::fs::text::Text;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::prelude::*;

/// A counter that works in any context.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn count(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn clear(&self) {
        self.0.store(0, Relaxed);
    }
}

/// Declares the counters. Their names are the keys of the `stats` file.
macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Default)]
        pub(crate) struct Stats {
            $($(#[$doc])* pub(crate) $name: Counter,)*
        }

        impl Stats {
            pub(crate) fn all(&self) -> impl Iterator<Item = (&'static str, &Counter)> {
                [$((stringify!($name), &self.$name),)*].into_iter()
            }
        }
    };
}

counters! {
    /// Calls in an NMI or a similar exception that might have been recorded.
    skipped_nmi,
    /// Calls that would have been recorded, had RCU been watching.
    skipped_rcu_idle,
    /// Calls on a stack that is neither the running task's nor the interrupt stack.
    skipped_other_stack,
    /// Calls from an interrupt that arrived inside the hook, on top of the tracer's own frames.
    skipped_inside_hook,
    /// Calls dropped because the holder of the tables' lock did not let go.
    skipped_lock_busy,
    /// Calls too close to the end of the stack to take the lock. Only the maximum has their depth.
    skipped_no_room,
    /// Calls too close to the end of the stack to unwind. Their depth is still recorded.
    unwind_no_room,
    /// Chains in which the unwinder lost its way.
    unwind_failed,
    /// Chains of more rows than a table has.
    chains_truncated,
    /// Chains that deeper ones pushed out of `stack_trace_top`.
    top_evicted,
    /// Calls of functions for which `stack_functions` has no room.
    functions_dropped,
    /// Calls for which a recording's table of calls has no room.
    calls_dropped,
    /// Calls below an entry point for which a recording's table of those has no room.
    entry_points_dropped,
    /// Modules whose functions a recording could not add to its filter.
    modules_missed,
    /// Calls for which lean mode's table of samples has no room.
    samples_dropped,
    /// Times that a recording could not paint or measure a stack.
    peaks_missed,
    /// Names that could not be kept when their module went.
    names_dropped,
    /// Maxima above `stack_warn_size` that another replaced before they were printed.
    warnings_merged,
    /// Maxima above `stack_warn_size` on an offline CPU, which cannot ask for the printing.
    warnings_delayed,
    /// Sleeps that a table missed, because there were more threads than the limit.
    sleeps_dropped,
    /// Threads that were not followed with their process.
    threads_missed,
    /// Waits for a lock that were not noted, because too many tasks waited at once.
    lock_waits_dropped,
    /// Entries that newer ones pushed out of a table of sleeps or of callers.
    entries_evicted,
    /// Entries made for a backtrace that has more frames than an entry has.
    entries_truncated,
    /// Sleeps and calls that were counted under a backtrace in which the unwinder lost its way.
    backtraces_incomplete,
    /// Calls that `/proc/stacktrace` missed, in an NMI or while RCU was not watching.
    callers_skipped,
}

impl Stats {
    pub(crate) fn show(&self, out: &mut Text) -> Result {
        (self.all()).try_for_each(|(name, count)| writeln!(out, "{name} {}", count.get()))
    }
}
