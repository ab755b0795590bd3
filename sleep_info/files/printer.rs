// SPDX-License-Identifier: GPL-2.0

//! The text of entries and frames, of the tables in `/proc`, and of `sleep_tasks`.

use crate::{
    common::symbols::{Escaped, Names, StoredAddress},
    kapi::{
        cpu::cond_resched_killable, fs::text::Text, sort::sort, task::access::may_see_addresses,
    },
    sleep_info::{
        table::{
            lru::{Counts, Entry, Key, Snapshot, Summary},
            new_snapshot,
            trace::Backtrace,
        },
        threads::{
            collector::Collector,
            map::Thread,
            process::ThreadLine,
            status::Activity,
            watched::{ShortKey, THREAD_ENTRIES},
            SleepCounts,
        },
        SleepInfo,
    },
};
use core::cmp::Reverse;
use kernel::prelude::*;

/// Returns `items` in the order of their keys. Items with equal keys keep their order.
pub(super) fn sorted<T: Copy, K: Ord + Copy>(
    items: impl Iterator<Item = T>,
    key: impl Fn(T) -> K,
) -> Result<impl Iterator<Item = T>> {
    let (mut all, mut order) = (KVVec::new(), KVVec::new());
    for (index, item) in items.enumerate() {
        all.push(item, GFP_KERNEL)?;
        order.push((key(item), index), GFP_KERNEL)?;
    }
    sort(&mut order);
    Ok((order.into_iter()).filter_map(move |(_, index)| all.get(index).copied()))
}

/// Returns the entries with the largest total, and then count, first.
pub(super) fn largest_first<K: Key, T: Counts>(
    table: &Snapshot<K, T>,
) -> Result<impl Iterator<Item = (&Entry<K>, &T)>> {
    sorted(table.entries(), |(_, counts)| {
        let Summary { count, total, .. } = counts.summary();
        Reverse((total, count))
    })
}

/// A printer locks the symbol names, which holds off the unloading of modules. Make it before
/// copying a table, so that the copy's addresses keep their names.
pub(super) struct Printer<'a> {
    pub(super) out: &'a mut Text,
    pub(super) names: Names<'a>,
    /// This is 0 if the reader may not see addresses, and otherwise has all bits set.
    pub(super) address_mask: usize,
}

impl<'a> Printer<'a> {
    pub(super) fn new(out: &'a mut Text, info: &'a SleepInfo) -> Self {
        Self {
            out,
            names: info.symbols.names(),
            address_mask: if may_see_addresses() { usize::MAX } else { 0 },
        }
    }

    /// Returns the frames as they were in the epoch `closed_in`, or else as they are now.
    pub(super) fn stored<'b>(
        &self,
        backtrace: Backtrace<'b>,
        closed_in: Option<u32>,
    ) -> impl Iterator<Item = StoredAddress> + 'b {
        let epoch = closed_in.map_or(self.names.epoch(), |epoch| epoch as usize);
        (backtrace.frames()).map(move |frame| StoredAddress::new(frame, epoch))
    }

    pub(super) fn frames(&mut self, backtrace: Backtrace<'_>, closed_in: Option<u32>) -> Result {
        self.frame_lines("\t", self.stored(backtrace, closed_in))
    }

    pub(super) fn frame_lines(
        &mut self,
        start: &str,
        frames: impl Iterator<Item = StoredAddress>,
    ) -> Result {
        for (index, frame) in frames.enumerate() {
            let address = frame.address & self.address_mask;
            let name = Escaped(self.names.name(frame).unwrap_or(b"?+0x0/0x0"));
            writeln!(self.out, "{start}{index} {address:#018x} {name}")?;
        }
        cond_resched_killable()
    }

    /// Writes a table in the format of the files in `/proc`.
    pub(super) fn table<T: Counts>(&mut self, table: &Snapshot<ShortKey, T>) -> Result {
        for (entry, counts) in largest_first(table)? {
            let Summary { count, total, max } = counts.summary();
            writeln!(self.out, "\n{count} {} {}", total / 1000, max / 1000)?;
            self.frames(entry.key.backtrace(), entry.closed_in)?;
        }
        Ok(())
    }

    /// Calls `show` with each watched thread that the caller may trace, in the order of their ids.
    #[inline(never)]
    pub(super) fn each_watched(
        &mut self,
        collector: &Collector,
        show: impl Fn(
            &mut Self,
            &ThreadLine,
            &mut Option<Activity>,
            &Snapshot<ShortKey, SleepCounts>,
        ) -> Result,
    ) -> Result {
        let mut copy = new_snapshot(THREAD_ENTRIES)?;
        for (_, slot) in sorted(collector.watched(), |(tid, _)| tid)? {
            let account_of = |thread: &mut Thread, _: &_| {
                let table = thread.table.as_ref()?;
                table.copy_to(&mut copy);
                Some((table.account, 0))
            };
            let mut sleep = None;
            match collector.read_status(slot, &mut sleep, account_of) {
                Some(status) if status.may_be_traced => {
                    show(self, &status.line, &mut sleep, &copy)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Writes `sleep_tasks`.
    pub(super) fn tasks(&mut self, collector: &Collector) -> Result {
        self.each_watched(collector, |this, line, _, table| {
            let (tid, comm) = (line.ids.thread.number(), Escaped(&line.comm));
            writeln!(this.out, "thread {tid} {comm}")?;
            this.table(table)?;
            writeln!(this.out)
        })
    }
}
