// SPDX-License-Identifier: GPL-2.0

//! The tables of `sleep_detail`.

use super::{
    detail_lines::{lost_line, shares, thread_line},
    printer::{sorted, Printer},
};
use crate::{
    common::symbols::Escaped,
    kapi::{cpu::now_ns, task::TaskExt},
    sleep_info::{
        stacks::store::StackId,
        table::{
            lru::Snapshot,
            trace::{Trace, LONG},
            LockBusy,
        },
        threads::{
            collector::Collector,
            cpu_waits::ThreadKey,
            detailed::{DetailedCounts, DetailedTable, Sleeper},
            map::Thread,
            process::{Process, ProcessIndex, ThreadLine},
            sleepers::Sleepers,
            timeline::{Account, Phase, Span},
        },
    },
};
use kernel::{prelude::*, task::Task};

pub(super) const FIRST_LINE: &str = "version 1";

type Entries = Snapshot<(Trace<LONG>, Sleeper), DetailedCounts>;

impl Printer<'_> {
    pub(super) fn detail(&mut self, collector: &Collector) -> Result {
        self.global(collector)?;
        for (index, process) in collector.followed() {
            self.process(collector, index, &process)?;
        }
        self.each_watched(collector, |this, line, sleep, table| {
            writeln!(
                this.out,
                "table kind=thread tid={} elapsed_ns={} comm={}",
                line.ids.thread.number(),
                now_ns().saturating_sub(table.started),
                Escaped(&line.comm)
            )?;
            thread_line(this.out, line, table.started)?;
            this.finished(table)?;
            let mut sleepers = Sleepers::new(collector, None);
            sleepers.add(sleep)?;
            this.in_progress(&mut sleepers, None)
        })
    }

    /// Writes the table of `/proc/sleep`, if that is being collected.
    #[inline(never)]
    fn global(&mut self, collector: &Collector) -> Result {
        let Some(global) = collector.global.cloned() else {
            return Ok(());
        };
        // The entries are read first, so that a sleep that ends meanwhile is not shown twice.
        let table = global.table.snapshot(&collector.context)?;
        let mut sleepers = all_sleepers(collector, None, table.started)?;
        let elapsed = now_ns().saturating_sub(table.started);
        writeln!(self.out, "table kind=global elapsed_ns={elapsed}")?;
        self.finished(&table)?;
        lost_line(self.out, global.dropped.get(), 0, 0)?;
        self.in_progress(&mut sleepers, None)
    }

    /// Writes a descriptor's table of the whole system.
    #[inline(never)]
    pub(super) fn system(&mut self, collector: &Collector, table: &DetailedTable) -> Result {
        let entries = table.sleeps.table.snapshot(&collector.context)?;
        let mut sleepers = all_sleepers(collector, Some(table), entries.started)?;
        let elapsed = now_ns().saturating_sub(entries.started);
        writeln!(self.out, "table kind=global elapsed_ns={elapsed}")?;
        self.detailed(collector, (table, &entries), &mut sleepers, 0)
    }

    #[inline(never)]
    pub(super) fn process(
        &mut self,
        collector: &Collector,
        index: ProcessIndex,
        process: &Process,
    ) -> Result {
        let entries = process.table.sleeps.table.snapshot(&collector.context)?;
        let others =
            collector.retry(|guard| Ok(process.exited.lock(guard).ok_or(LockBusy)?.others));
        let mut sleepers = Sleepers::new(collector, Some(&process.table));
        let live = read_all(collector, &mut sleepers, |thread, span| {
            let member = thread.member.as_mut().filter(|it| it.process == index)?;
            Some((*member.account(process, span), member.stacks.user()))
        })?;
        // The lock is taken for each line, so that no exiting thread waits for the whole copy.
        let exited = (0..).map_while(|position| {
            collector.retry(|guard| {
                let exited = process.exited.lock(guard).ok_or(LockBusy)?;
                Ok(exited.lines.get(position).copied().flatten())
            })
        });
        let mut lines = KVVec::new();
        for line in Iterator::chain(exited, live.iter().copied()) {
            lines.push(line, GFP_KERNEL)?;
        }
        if process.missed.get() != 0 {
            let process_of = |task: &Task| collector.retry(|it| collector.process_of(it, task));
            sleepers
                .add_untracked(|it| process_of(it) != Some(index) && process.id.includes(it))?;
        }

        writeln!(
            self.out,
            "table kind=process pid={} elapsed_ns={} missed={}",
            process.id.number(),
            now_ns().saturating_sub(process.started),
            process.missed.get()
        )?;
        let lost_waits = self.threads(collector, process, &lines)?;
        if others.threads != 0 {
            let (threads, times) = (others.threads, others.times);
            writeln!(self.out, "others threads={threads} {times}")?;
        }
        self.detailed(
            collector,
            (&process.table, &entries),
            &mut sleepers,
            lost_waits,
        )
    }

    /// Writes the threads with their waits for a CPU. Returns the time of those that were evicted.
    #[inline(never)]
    fn threads(
        &mut self,
        collector: &Collector,
        process: &Process,
        lines: &[ThreadLine],
    ) -> Result<u64> {
        for slot in collector.threads.index.used_slots() {
            collector.visit(slot, |guard, it| collector.settle_cpu_wait(guard, it).ok());
        }
        let cpu_waits = process.cpu_waits.snapshot(&collector.context)?;
        // A thread that exited during the read is among both the live and the exited ones.
        let key_of = |line: &ThreadLine| ThreadKey(line.account.joined, line.task_address);
        let mut previous = None;
        for line in sorted(lines.iter(), key_of)? {
            if previous.replace(key_of(line)) == Some(key_of(line)) {
                continue;
            }
            thread_line(self.out, line, process.started)?;
            if let Some((_, waits)) = cpu_waits.entries().find(|it| it.0.key == key_of(line)) {
                writeln!(self.out, "cpu_waits total_ns={}", waits.total)?;
                shares(self.out, "ran_instead", &waits.ran)?;
            }
        }
        Ok(cpu_waits.evicted.counts.total)
    }

    /// Writes all of a detailed table that comes after its threads.
    fn detailed(
        &mut self,
        collector: &Collector,
        (table, entries): (&DetailedTable, &Entries),
        sleepers: &mut Sleepers<'_>,
        lost_waits: u64,
    ) -> Result {
        let stacks = table.stacks.as_ref();
        stacks.iter().for_each(|it| it.catch_up());
        self.finished_in_detail(entries, stacks)?;
        let filtered = table.sleeps.filtered(&collector.context);
        writeln!(
            self.out,
            "filtered count={} total_ns={} sleeping_ns={}",
            filtered.count, filtered.total, sleepers.filtered
        )?;
        let lost_stacks = stacks.map_or(0, |it| it.dropped.get());
        lost_line(
            self.out,
            table.sleeps.dropped.get(),
            lost_stacks,
            lost_waits,
        )?;
        self.in_progress(sleepers, stacks)
    }
}

/// Lists the sleeps in progress of all tasks that `table` wants, even of those past the limit.
fn all_sleepers<'a>(
    collector: &'a Collector,
    table: Option<&'a DetailedTable>,
    started: u64,
) -> Result<Sleepers<'a>> {
    let is_wanted = |task: &Task| table.map_or(true, |it| it.options.wants_task(task));
    let mut sleepers = Sleepers::new(collector, table);
    read_all(collector, &mut sleepers, |thread, span| {
        let is_listed = matches!(span.phase, Phase::Asleep { .. }) && is_wanted(&thread.task);
        is_listed.then(|| (Account::new(started), thread.stacks.user()))
    })?;
    let is_tracked = |task: &Task| collector.threads.index.find(task.address()).is_some();
    sleepers.add_untracked(|task| !is_tracked(task) && is_wanted(task))?;
    Ok(sleepers)
}

/// Reads each thread for which `account_of` returns an account, and adds its sleep to `sleepers`.
#[inline(never)]
fn read_all(
    collector: &Collector,
    sleepers: &mut Sleepers<'_>,
    account_of: impl Fn(&mut Thread, &Span) -> Option<(Account, StackId)>,
) -> Result<KVVec<ThreadLine>> {
    let (mut lines, mut sleep) = (KVVec::new(), None);
    for slot in collector.threads.index.used_slots() {
        if let Some(status) = collector.read_status(slot, &mut sleep, &account_of) {
            sleepers.add(&mut sleep)?;
            lines.push(status.line, GFP_KERNEL)?;
        }
    }
    Ok(lines)
}
