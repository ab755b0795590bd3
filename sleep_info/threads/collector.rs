// SPDX-License-Identifier: GPL-2.0

//! The probes that count sleeps. They run in the scheduler.

use super::{
    cpu_waits::CpuRuns,
    detailed::DetailedTable,
    lock_waits::LockWaits,
    map::{read_phase, Priority, Thread, ThreadMap},
    process::{Process, ProcessIndex, MAX_PROCESSES},
    runs::RESOLUTION,
    timeline::{Part, Phase, Span},
    SleepCounts,
};
use crate::{
    arch::backtrace::{SavedStack, Walker},
    common::stats::Stats,
    kapi::{
        alloc::Array,
        cpu::now_ns,
        sync::{
            cpu_local::{CpuLocal, HookGuard},
            deferred::Deferred,
            rcu::RcuPointer,
        },
        task::{
            lock::Lock,
            paint::NextTask,
            sched::{self, SleepState},
            TaskExt,
        },
        trace::{
            sched_probes::{probe_clock, SchedListener, SwitchReason},
            tracepoint::{Switch, SwitchListener},
        },
    },
    sleep_info::{
        stacks::StackIds,
        table::{
            sleeps::{Resuming, SleepTable},
            trace::SHORT,
            LockBusy,
        },
        Reaper,
    },
};
use core::{
    num::NonZeroUsize,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};
use kernel::{prelude::*, sync::Arc, task::Task};

/// The table of `/proc/sleep`.
pub(crate) type GlobalTable = SleepTable<SHORT, (), SleepCounts>;

/// The bits of [`Collector::needs`]: a table of all threads, one of a process, and one with stacks.
const ALL_THREADS: u8 = 1;
const RUNS: u8 = 2;
const STACKS: u8 = 4;

/// All that the probes use.
pub(crate) struct Collector {
    /// A summary of the tables, which spares the probes from looking at each.
    needs: AtomicU8,
    /// The table of `/proc/sleep`. While it is set, every sleeper is added to `threads`.
    pub(crate) global: RcuPointer<GlobalTable>,
    /// A descriptor's table of the whole system. Each sleeper that it wants is added too.
    pub(crate) system: RcuPointer<DetailedTable>,
    pub(super) processes: KBox<[RcuPointer<Process>; MAX_PROCESSES]>,
    pub(crate) threads: ThreadMap,
    pub(super) lock_waits: LockWaits,
    pub(super) cpus: Array<CpuRuns>,
    pub(crate) walker: Walker,
    /// This gives a guard to process context, and to the probes that run with interrupts on.
    pub(crate) context: CpuLocal<()>,
    reaper: Arc<Deferred<Reaper>>,
    pub(super) stats: Arc<Stats>,
}

/// This is out of line so that the unboxed array is in no caller's frame.
#[inline(never)]
fn no_processes() -> Result<KBox<[RcuPointer<Process>; MAX_PROCESSES]>> {
    Ok(KBox::new(
        core::array::from_fn(|_| RcuPointer::none()),
        GFP_KERNEL,
    )?)
}

impl Collector {
    #[inline(never)]
    pub(super) fn new(reaper: Arc<Deferred<Reaper>>, stats: Arc<Stats>) -> Result<Arc<Self>> {
        let threads = ThreadMap::new()?;
        let collector = Self {
            needs: AtomicU8::new(0),
            global: RcuPointer::none(),
            system: RcuPointer::none(),
            processes: no_processes()?,
            lock_waits: LockWaits::new(threads.index.slot_count() / 2).ok_or(ENOMEM)?,
            threads,
            cpus: CpuRuns::for_each_cpu().ok_or(ENOMEM)?,
            walker: Walker::new()?,
            context: CpuLocal::new()?,
            reaper,
            stats,
        };
        Ok(Arc::new(collector, GFP_KERNEL)?)
    }

    /// Call this when a table has been added or removed, and before any thread joins a new one.
    pub(super) fn update_needs(&self) {
        let mut needs = 0;
        if self.global.is_some() || self.system.is_some() {
            needs |= ALL_THREADS;
        }
        if self.system.cloned().is_some_and(|it| it.stacks.is_some()) {
            needs |= STACKS;
        }
        for (_, process) in self.followed() {
            needs |= RUNS | process.table.stacks.as_ref().map_or(0, |_| STACKS);
        }
        self.needs.store(needs, Relaxed);
    }

    #[inline]
    fn needs(&self, any_of: u8) -> bool {
        self.needs.load(Relaxed) & any_of != 0
    }

    #[inline]
    pub(super) fn has_global(&self) -> bool {
        self.needs(ALL_THREADS)
    }

    #[inline]
    pub(super) fn process<'a>(
        &'a self,
        guard: &'a HookGuard,
        index: ProcessIndex,
    ) -> Option<&'a Process> {
        self.processes
            .get(usize::from(index) % MAX_PROCESSES)?
            .get(guard)
    }

    #[inline]
    pub(super) fn count_if_busy<T>(&self, guard: &HookGuard, outcome: Result<T, LockBusy>) {
        if outcome.is_err() {
            self.count_busy(guard);
        }
    }

    /// It is not known which tables have missed something, so each says that it may have.
    #[cold]
    #[inline(never)]
    fn count_busy(&self, guard: &HookGuard) {
        self.stats.skipped_lock_busy.count();
        let processes = self.processes.iter().filter_map(|it| it.get(guard));
        let detailed = Iterator::chain(processes.map(|it| &it.table), self.system.get(guard));
        detailed.for_each(|table| table.sleeps.dropped.count());
        if let Some(table) = self.global.get(guard) {
            table.dropped.count();
        }
    }

    /// Handles a switch in which `previous` enters `phase`.
    #[inline(always)]
    fn switch(&self, guard: &HookGuard, previous: &Task, next: NextTask<'_>, phase: Phase) {
        let (now, cpu) = probe_clock(guard);
        if self.needs(RUNS) {
            if let Some(runs) = self.cpus.get(cpu as usize) {
                runs.switch(guard, previous, now);
            }
        }
        self.count_if_busy(guard, self.switch_out(guard, previous, phase, now));
        let outcome = self.threads.with(
            guard,
            next.task(),
            #[inline(always)]
            |thread| self.switch_in(guard, thread, &next, (now, cpu)),
        );
        self.count_if_busy(guard, outcome);
    }

    #[inline(always)]
    fn switch_out(
        &self,
        guard: &HookGuard,
        task: &Task,
        phase: Phase,
        now: u64,
    ) -> Result<(), LockBusy> {
        let known = self.threads.with(
            guard,
            task,
            #[inline(always)]
            |thread| {
                let ended = thread.timeline.switch_out(phase, now);
                self.account(guard, thread, &ended);
                if self.needs(STACKS) {
                    self.add_user_stacks(guard, thread);
                }
            },
        )?;
        match (known, phase) {
            (Some(()), Phase::Dead) => self.remove_dead(guard, task),
            (None, Phase::Asleep { .. }) if self.has_global() => {
                self.add_sleeper(guard, task, phase)
            }
            _ => Ok(()),
        }
    }

    /// Adds a task to the map and runs `work` on it, if a table of all threads wants it.
    pub(super) fn add_for_global(
        &self,
        guard: &HookGuard,
        task: &Task,
        phase: Phase,
        work: impl FnOnce(&mut Thread),
    ) -> Result<bool, LockBusy> {
        let system = (self.system.get(guard)).filter(|it| it.options.wants_task(task));
        // An idle task never exits, so nothing would remove it.
        if task.is_idle_task() || (system.is_none() && !self.global.is_some()) {
            return Ok(true);
        }
        let priority = match phase {
            Phase::Asleep { state, .. } if state == SleepState::Uninterruptible as u8 => {
                Priority::High
            }
            _ => Priority::Normal,
        };
        let is_added = self.threads.with_added(guard, task, priority, work)?;
        Ok(is_added.is_some())
    }

    #[cold]
    #[inline(never)]
    fn add_sleeper(&self, guard: &HookGuard, task: &Task, asleep: Phase) -> Result<(), LockBusy> {
        let switch_out = |thread: &mut Thread| {
            thread.timeline.switch_out(asleep, now_ns());
            self.add_user_stacks(guard, thread);
        };
        if !self.add_for_global(guard, task, asleep, switch_out)? {
            self.stats.sleeps_dropped.count();
            let system = (self.system.get(guard)).filter(|it| it.options.wants_task(task));
            system.iter().for_each(|it| it.sleeps.dropped.count());
            self.global
                .get(guard)
                .iter()
                .for_each(|it| it.dropped.count());
        }
        Ok(())
    }

    /// A watched thread is not removed, so that its table can be read while it is a zombie.
    #[cold]
    #[inline(never)]
    fn remove_dead(&self, guard: &HookGuard, task: &Task) -> Result<(), LockBusy> {
        self.threads
            .with(guard, task, |thread| self.leave(guard, thread))?;
        let Some(slot) = self.threads.index.find(task.address()) else {
            return Ok(());
        };
        let is_unneeded =
            |thread: &mut Thread| thread.task.address() == task.address() && thread.table.is_none();
        // The task still holds a reference to itself, so dropping ours frees nothing.
        self.threads.remove_if(guard, slot, is_unneeded).map(drop)
    }

    #[inline(always)]
    fn switch_in(
        &self,
        guard: &HookGuard,
        thread: &mut Thread,
        task: &NextTask<'_>,
        (now, cpu): (u64, u32),
    ) {
        let ended = thread.timeline.switch_in(now);
        let Phase::Asleep { state, .. } = ended.phase else {
            self.account_resuming(guard, thread, &ended);
            return;
        };
        if !ended.was_woken() {
            thread.forget_waker();
        }
        let account = self.account_resuming(guard, thread, &ended);
        let sleeper = &Resuming {
            guard,
            stack: SavedStack::of_next(guard, task),
            cpu,
            state,
            now,
            walker: &self.walker,
            stats: &self.stats,
        };
        let waker = &thread.waker;
        if let Some(table) = self.global.get(guard) {
            let outcome = table.record(
                sleeper,
                (),
                #[inline(always)]
                move |counts, start| {
                    counts.add(ended.since(start));
                    counts.waker = *waker;
                },
            );
            self.count_if_busy(guard, outcome);
        }
        if let Some(table) = self.system.get(guard) {
            // The rest of the system is none of this table's business, so it is not even summed.
            if table.options.wants_task(task.task()) {
                let who = (task.task(), thread.stacks);
                let sleep = (&ended, ended.since(table.sleeps.table.created));
                self.count_if_busy(guard, table.record(sleeper, who, sleep, waker));
            }
        }
        if let Some((process, part, stacks)) = account {
            let (who, sleep) = ((task.task(), stacks), (&ended, part));
            self.count_if_busy(guard, process.table.record(sleeper, who, sleep, waker));
        }
        if let Some(table) = &mut thread.table {
            table.record(&sleeper.copy(), ended, waker);
        }
    }

    /// As [`Self::account`], for a span that may end with a wait for a CPU.
    #[inline(always)]
    fn account_resuming<'a>(
        &'a self,
        guard: &'a HookGuard,
        thread: &mut Thread,
        ended: &Span,
    ) -> Option<(&'a Process, Part, StackIds)> {
        let (process, part, stacks) = self.account(guard, thread, ended)?;
        if part.length.wrapping_sub(part.blocked) >= RESOLUTION {
            self.count_if_busy(guard, self.count_cpu_wait(guard, thread, process, *ended));
        }
        Some((process, part, stacks))
    }

    /// Adds a span to the thread's accounts. Returns its process, with its part and stacks there.
    #[inline(always)]
    fn account<'a>(
        &'a self,
        guard: &'a HookGuard,
        thread: &mut Thread,
        ended: &Span,
    ) -> Option<(&'a Process, Part, StackIds)> {
        if let Some(table) = &mut thread.table {
            table.account.add(ended);
        }
        let member = thread.member.as_mut()?;
        let process = self.process(guard, member.process)?;
        let account = member.account(process, ended);
        account.add(ended);
        Some((process, ended.since(account.joined), member.stacks))
    }
}

impl SwitchListener for Collector {
    #[inline(always)]
    fn switching(&self, guard: &HookGuard, switch: Switch<'_>) {
        let phase = match switch.reason() {
            SwitchReason::Runnable => Phase::Runnable,
            SwitchReason::Sleep(state) => Phase::Asleep {
                state: state as u8,
                exact: true,
            },
            SwitchReason::Exit => Phase::Dead,
        };
        self.switch(guard, switch.previous(), switch.next(), phase);
    }
}

impl SchedListener for Collector {
    #[inline]
    fn wants_switch(&self, previous: &Task, next: &Task) -> bool {
        let tasks = [previous.address(), next.address()];
        self.needs(ALL_THREADS | RUNS) || self.threads.index.may_contain(tasks)
    }

    #[inline]
    fn wants_waking(&self, task: &Task) -> bool {
        self.needs(ALL_THREADS | RUNS) || self.threads.index.may_contain([task.address()])
    }

    #[inline]
    fn waking(&self, guard: &HookGuard, task: &Task) {
        let outcome = self.threads.with(guard, task, |thread| {
            thread
                .timeline
                .wake(probe_clock(guard).0, || read_phase(task));
            if sched::is_frozen_in_place(task) {
                thread.timeline.set_state(SleepState::Frozen as u8);
            }
            thread.waker.set_to_current(guard);
            if self.needs(STACKS) {
                self.add_waker_stacks(guard, thread, task);
            }
        });
        self.count_if_busy(guard, outcome);
    }

    fn migrating(&self, guard: &HookGuard, task: &Task) {
        if self.needs(RUNS) {
            let outcome = (self.threads).with(guard, task, |it| self.settle_cpu_wait(guard, it));
            self.count_if_busy(guard, outcome.and_then(Option::transpose));
        }
    }

    fn lock_wait_begins(&self, task: &Task, lock: Lock) {
        if !self.lock_waits.begin(task.address(), lock.0.get()) {
            self.stats.lock_waits_dropped.count();
        }
    }

    #[inline]
    fn lock_wait_ends(&self, task: &Task, address: usize) {
        let is_taken =
            |lock| NonZeroUsize::new(lock).is_some_and(|it| Lock(it).address() == address);
        self.lock_waits.end(task.address(), is_taken);
    }

    fn created(&self, parent: &Task, child: &Task) {
        if self.threads.index.may_contain([parent.address()]) {
            let inherit = |guard: &_, (): &mut _| {
                self.count_if_busy(guard, self.inherit(guard, parent, child))
            };
            if self.context.enter(inherit).is_err() {
                self.stats.skipped_lock_busy.count();
            }
        }
    }

    fn freeing(&self, task: &Task) {
        if self.threads.index.find(task.address()).is_some() {
            // If this fails, the reaper frees the thread's table when it runs for another thread.
            let _ = self.context.enter(|guard, ()| self.reaper.raise(guard));
        }
    }
}
