// SPDX-License-Identifier: GPL-2.0

//! The lines of `sleep_detail`.

use super::printer::{largest_first, sorted, Printer};
use crate::{
    common::symbols::{Escaped, StoredAddress},
    kapi::{
        fs::text::Text,
        kallsyms::Style,
        task::{
            lock::LockOwner,
            sched::{Kind, SleepState, TaskOrIrq},
            Comm,
        },
    },
    sleep_info::{
        stacks::{mappings::Place, store::StackId, Stacks},
        table::{
            lru::{Entry, Key, Snapshot},
            shares::Shares,
            trace::{Backtrace, End, Trace, LONG, SHORT},
        },
        threads::{
            detailed::{DetailedCounts, Sleeper},
            process::ThreadLine,
            sleepers::{Item, Sleepers, Wait},
            status::{RUNNABLE, RUNNING},
            SleepCounts,
        },
    },
};
use core::{cmp::Reverse, fmt};
use kernel::prelude::*;

/// The `state` field. Readers know only the letters of `ps`, so finer ones have fields of their own.
struct State<'a>(Backtrace<'a>);

impl fmt::Display for State<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = match self.0.state {
            RUNNING => RUNNABLE,
            state if state == SleepState::Frozen as u8 => SleepState::Uninterruptible as u8,
            state => state,
        };
        write!(out, "state={}", char::from(letter))
    }
}

/// The `frozen` and `cut` fields.
struct Marks<'a>(Backtrace<'a>);

impl fmt::Display for Marks<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frozen = u8::from(self.0.state == SleepState::Frozen as u8);
        write!(
            out,
            "frozen={frozen} cut={}",
            u8::from(self.0.end != End::Outermost)
        )
    }
}

impl Printer<'_> {
    /// Writes the entries and the `evicted` line of a table without details.
    pub(super) fn finished(&mut self, table: &Snapshot<(Trace<SHORT>, ()), SleepCounts>) -> Result {
        for (entry, counts) in largest_first(table)? {
            self.entry(entry, counts, None)?;
        }
        evicted_line(self.out, table.evicted.entries, &table.evicted.counts)
    }

    pub(super) fn finished_in_detail(
        &mut self,
        table: &Snapshot<(Trace<LONG>, Sleeper), DetailedCounts>,
        stacks: Option<&Stacks>,
    ) -> Result {
        for (entry, counts) in largest_first(table)? {
            let sleeper = &entry.key.1;
            self.entry(entry, &counts.sleeps, Some(&sleeper.comm))?;
            shares(self.out, "woken_by", &counts.wakers)?;
            self.waker_stack(stacks, sleeper.stacks.waker())?;
            user_stack(self.out, stacks, sleeper.stacks.user())?;
        }
        evicted_line(
            self.out,
            table.evicted.entries,
            &table.evicted.counts.sleeps,
        )
    }

    fn entry(
        &mut self,
        entry: &Entry<impl Key>,
        counts: &SleepCounts,
        comm: Option<&Comm>,
    ) -> Result {
        let backtrace = entry.key.backtrace();
        write!(
            self.out,
            "entry {} count={} total_ns={} max_ns={} blocked_ns={} runqueue_ns={} partial={} {}",
            State(backtrace),
            counts.count(),
            counts.total,
            counts.max,
            counts.blocked,
            counts.runqueue(),
            counts.partial,
            Marks(backtrace)
        )?;
        if let Some(comm) = comm {
            write!(self.out, " comm={}", Escaped(comm))?;
        }
        write!(self.out, "\nhistogram{}\nwaker", counts.histogram)?;
        end_with(self.out, &counts.waker)?;
        self.frames(backtrace, entry.closed_in)
    }

    fn waker_stack(&mut self, stacks: Option<&Stacks>, id: StackId) -> Result {
        let Some(stack) = stacks.and_then(|it| it.get(id)) else {
            return Ok(());
        };
        writeln!(self.out, "waker_stack cut={}", u8::from(stack.is_cut()))?;
        self.frame_lines("waker_frame ", stack.kernel_frames())
    }

    /// Writes the `sleeping` lines, and then the `holder` lines.
    pub(super) fn in_progress(
        &mut self,
        sleepers: &mut Sleepers<'_>,
        stacks: Option<&Stacks>,
    ) -> Result {
        sleepers.find_holders()?;
        let oldest_first = |(_, it): (_, &Item)| (!it.is_in_table, Reverse(it.activity.age));
        for (id, item) in sorted(sleepers.items.iter().enumerate(), oldest_first)? {
            let (activity, backtrace) = (&item.activity, item.activity.trace.backtrace());
            write!(
                self.out,
                "{} tid={} pid={} {} age_ns={} counted_ns={} exact={} woken={} {} tracked={} id={id} ",
                if item.is_in_table { "sleeping" } else { "holder" },
                activity.ids.thread.number(),
                activity.ids.process.number(),
                State(backtrace),
                activity.age,
                activity.counted,
                u8::from(activity.exact),
                u8::from(activity.woken),
                Marks(backtrace),
                u8::from(activity.tracked)
            )?;
            if !item.is_in_table {
                write!(self.out, "on_cpu={} ", u8::from(backtrace.state == RUNNING))?;
            }
            writeln!(self.out, "comm={}", Escaped(&activity.comm))?;
            if !activity.may_be_traced() {
                continue;
            }
            match item.is_in_table {
                true => self.frames(backtrace, None)?,
                false => self.frame_lines("holder_frame ", self.stored(backtrace, None))?,
            }
            user_stack(self.out, stacks, activity.user_stack)?;
            item.wait.iter().try_for_each(|wait| self.lock(wait))?;
        }
        Ok(())
    }

    fn lock(&mut self, wait: &Wait) -> Result {
        let (kind, address) = (wait.lock.kind(), wait.lock.address());
        write!(
            self.out,
            "lock kind={kind} address={:#x}",
            address & self.address_mask
        )?;
        match (wait.holder, wait.owner) {
            (Some(id), _) => write!(self.out, " owner=task id={id}"),
            (None, LockOwner::Task(_)) => write!(self.out, " owner=gone"),
            (None, LockOwner::Readers) => write!(self.out, " owner=readers"),
            (None, LockOwner::None) => write!(self.out, " owner=none"),
        }?;
        let stored = StoredAddress {
            address,
            epoch: self.names.epoch(),
            style: Style::Instruction,
        };
        // Without the names of data, kallsyms gives a module's data that of its last function.
        if let Some(name) = self
            .names
            .name(stored)
            .filter(|_| cfg!(CONFIG_KALLSYMS_ALL))
        {
            write!(self.out, " symbol={}", Escaped(name))?;
        }
        writeln!(self.out)
    }
}

fn user_stack(out: &mut Text, stacks: Option<&Stacks>, id: StackId) -> Result {
    let Some(stack) = stacks.and_then(|it| it.get(id)) else {
        return Ok(());
    };
    let places = || stack.places().into_iter().flatten();
    let frames = places()
        .skip(1)
        .take_while(|it| !matches!(it, Place::NoCode));
    let len = 1 + frames.count();
    writeln!(
        out,
        "user_stack futex={:#x} cut={} mapped={}",
        stack.futex,
        u8::from(stack.is_cut() || len < stack.addresses().count()),
        u8::from(stack.places().is_some())
    )?;
    for (index, (address, place)) in stack.addresses().zip(places()).take(len).enumerate() {
        let keyword = if index == 0 {
            "user_program"
        } else {
            "user_frame"
        };
        write!(out, "{keyword} address={address:#x}")?;
        if let Place::File { number, offset } = place {
            write!(out, " file={number} offset={offset:#x}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

pub(super) fn thread_line(out: &mut Text, line: &ThreadLine, table_started: u64) -> Result {
    writeln!(
        out,
        "thread tid={} pid={} exited={} start_ns={} {} comm={}",
        line.ids.thread.number(),
        line.ids.process.number(),
        u8::from(line.exited),
        line.account.joined.saturating_sub(table_started),
        line.account.times,
        Escaped(&line.comm)
    )
}

fn evicted_line(out: &mut Text, entries: u64, sum: &SleepCounts) -> Result {
    writeln!(
        out,
        "evicted entries={entries} count={} total_ns={} blocked_ns={} runqueue_ns={}",
        sum.count(),
        sum.total,
        sum.blocked,
        sum.runqueue()
    )
}

pub(super) fn lost_line(out: &mut Text, sleeps: u64, stacks: u64, cpu_waits: u64) -> Result {
    writeln!(
        out,
        "lost sleeps={sleeps} stacks={stacks} cpu_waits_ns={cpu_waits}"
    )
}

/// Writes a line for each share, the largest first.
pub(super) fn shares(out: &mut Text, keyword: &str, shares: &Shares<TaskOrIrq>) -> Result {
    for share in sorted(shares.iter(), |share| Reverse(share.total))? {
        write!(
            out,
            "{keyword} count={} total_ns={}",
            share.count, share.total
        )?;
        end_with(out, &share.cause)?;
    }
    Ok(())
}

/// Ends a line with the fields that describe `who`.
fn end_with(out: &mut Text, who: &TaskOrIrq) -> Result {
    match who.kind() {
        Kind::Task(id, comm) => {
            writeln!(
                out,
                " kind=task tid={} comm={}",
                id.number(),
                Escaped(&comm)
            )
        }
        Kind::Tasks(comm) => writeln!(out, " kind=tasks comm={}", Escaped(&comm)),
        Kind::SoftIrq => writeln!(out, " kind=softirq"),
        Kind::HardIrq => writeln!(out, " kind=hardirq"),
        Kind::Unknown => writeln!(out, " kind=unknown"),
    }
}
