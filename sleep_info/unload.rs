// SPDX-License-Identifier: GPL-2.0

//! Closes the entries that have a frame in a module that is being unloaded, and keeps their names.

use super::{
    table::{
        lru::{Counts, Key, Snapshot},
        new_snapshot, SharedTable,
    },
    threads::{
        collector::Collector, detailed::DetailedTable, session::Session, watched::THREAD_ENTRIES,
    },
    SleepInfo,
};
use crate::{
    common::{
        stats::Stats,
        symbols::{Names, StoredAddress},
    },
    kapi::sync::cpu_local::CpuLocal,
};
use core::ops::Range;
use kernel::prelude::*;

/// One pass over all tables, for the text in `going`.
struct Unload<'a> {
    going: &'a Range<usize>,
    epoch: u32,
    /// The frames of every closed entry so far.
    in_use: KVVec<StoredAddress>,
    stats: &'a Stats,
}

impl Unload<'_> {
    fn keep_names<K: Key, T: Counts>(&mut self, copy: Result<KBox<Snapshot<K, T>>>) {
        let outcome = copy.and_then(|copy| {
            for (entry, _) in copy.entries() {
                let Some(epoch) = entry.closed_in else {
                    continue;
                };
                for frame in entry.key.backtrace().frames() {
                    let address = StoredAddress::new(frame, epoch as usize);
                    self.in_use.push(address, GFP_KERNEL)?;
                }
            }
            Ok(())
        });
        if outcome.is_err() {
            self.stats.names_dropped.count();
        }
    }

    #[inline(never)]
    fn close_shared<K: Key, T: Counts, X>(
        &mut self,
        table: &SharedTable<K, T, X>,
        context: &CpuLocal<()>,
    ) {
        if table.change(context, |index| index.close(self.going, self.epoch)) {
            self.keep_names(table.snapshot(context));
        }
    }

    fn close_detailed(&mut self, table: &DetailedTable, context: &CpuLocal<()>) {
        self.close_shared(&table.sleeps.table, context);
        // A waker's stack has its epoch, so it need not be closed.
        if (table.stacks.as_ref())
            .is_some_and(|it| it.list_kernel_frames(&mut self.in_use).is_err())
        {
            self.stats.names_dropped.count();
        }
    }

    #[inline(never)]
    fn close_watched(&mut self, collector: &Collector, slot: usize) {
        let has_closed = collector.visit(slot, |_, thread| {
            Some(thread.table.as_mut()?.index.close(self.going, self.epoch))
        });
        if has_closed == Some(true) {
            self.keep_names(new_snapshot(THREAD_ENTRIES).map(|mut copy| {
                collector.visit(slot, |_, thread| {
                    thread.table.as_ref().map(|table| table.copy_to(&mut copy))
                });
                copy
            }));
        }
    }
}

impl SleepInfo {
    /// Returns the addresses whose names must be kept. Call this before the epoch of `names` ends.
    #[inline(never)]
    pub(crate) fn text_going(
        &self,
        going: &Range<usize>,
        names: &Names<'_>,
    ) -> KVVec<StoredAddress> {
        let mut unload = Unload {
            going,
            epoch: names.epoch() as u32,
            in_use: KVVec::new(),
            stats: &self.stats,
        };
        if let Some(table) = self.recorder.table.cloned() {
            unload.close_shared(&table, &self.recorder.context);
        }

        self.if_session(|Session { collector, .. }| {
            collector.walker.clear_cache();
            if let Some(global) = collector.global.cloned() {
                unload.close_shared(&global.table, &collector.context);
            }
            if let Some(table) = collector.system.cloned() {
                unload.close_detailed(&table, &collector.context);
            }
            for (_, process) in collector.followed() {
                unload.close_detailed(&process.table, &collector.context);
            }
            for slot in collector.threads.index.used_slots() {
                unload.close_watched(collector, slot);
            }
        });
        unload.in_use
    }

    /// Removes the functions in `gone` from `stacktrace_filter`.
    pub(crate) fn text_gone(&self, gone: &Range<usize>) {
        self.callers.lock().text_gone(gone, &self.symbols);
    }
}
