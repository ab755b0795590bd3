// SPDX-License-Identifier: GPL-2.0

//! Who ran while the threads of followed processes waited for a CPU.

use super::{
    collector::Collector,
    map::Thread,
    process::Process,
    runs::{Runs, RESOLUTION},
    timeline::Span,
};
use crate::{
    kapi::{
        alloc::Array,
        cpu::possible_cpus,
        sync::{cpu_local::HookGuard, hook_lock::HookLock},
        task::{
            sched::{self, Status, TaskOrIrq},
            TaskExt,
        },
        trace::sched_probes::running_on,
    },
    sleep_info::table::{
        lru::{Counts, Key, Summary},
        shares::Shares,
        trace::mix,
        LockBusy,
    },
};
use core::{
    cmp::Ordering,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use kernel::{prelude::*, task::Task};

/// A thread of a followed process: the time at which it joined, and the address of its task.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ThreadKey(pub(crate) u64, pub(crate) usize);

impl Key for ThreadKey {
    fn hash(&self) -> u64 {
        mix(mix(0, self.0), self.1 as u64)
    }
}

/// A thread's waits for a CPU of at least [`RESOLUTION`].
#[derive(Clone, Copy, Default)]
pub(crate) struct CpuWaits {
    pub(crate) total: u64,
    pub(crate) ran: Shares<TaskOrIrq>,
}

impl Counts for CpuWaits {
    fn merge(&mut self, other: &Self, _: Ordering) {
        self.total = self.total.saturating_add(other.total);
        self.ran.merge(&other.ran);
    }

    fn summary(&self) -> Summary {
        Summary {
            total: self.total,
            ..Summary::default()
        }
    }
}

#[repr(align(64))]
pub(super) struct CpuRuns {
    /// The time from which a switch notes a run. Only its own CPU uses this.
    due: AtomicU64,
    runs: HookLock<Runs<TaskOrIrq>>,
}

impl CpuRuns {
    #[inline(never)]
    pub(super) fn for_each_cpu() -> Option<Array<Self>> {
        let mut cpus = Array::new();
        for _ in 0..possible_cpus() {
            let (due, runs) = (AtomicU64::new(0), HookLock::new(Runs::new()?));
            cpus.push(Self { due, runs }, GFP_KERNEL).ok()?;
        }
        Some(cpus)
    }

    /// Notes that `task` leaves this CPU.
    #[inline]
    pub(super) fn switch(&self, guard: &HookGuard, task: &Task, now: u64) {
        if now >= self.due.load(Relaxed) {
            self.push(guard, task, now);
        }
    }

    #[cold]
    #[inline(never)]
    fn push(&self, guard: &HookGuard, task: &Task, now: u64) {
        self.due.store(now.wrapping_add(RESOLUTION), Relaxed);
        if let Some(mut runs) = self.runs.lock(guard) {
            runs.push(now, TaskOrIrq::of_task(guard, task));
        }
    }
}

impl Collector {
    /// Counts what has not been counted of the wait for a CPU that `span` ends with.
    #[cold]
    #[inline(never)]
    pub(super) fn count_cpu_wait(
        &self,
        guard: &HookGuard,
        thread: &mut Thread,
        process: &Process,
        span: Span,
    ) -> Result<(), LockBusy> {
        let Some(member) = &mut thread.member else {
            return Ok(());
        };
        let joined = member.account(process, &span).joined;
        let from = span.runnable_since().max(joined).max(member.waited_until);
        let total = span.to.saturating_sub(from);
        if total < RESOLUTION {
            return Ok(());
        }
        member.waited_until = span.to;

        let cpu = sched::cpu_of(&thread.task);
        let running = running_on(guard, cpu).map(|task| TaskOrIrq::of_task(guard, task));
        let runs = self
            .cpus
            .get(cpu as usize)
            .and_then(|it| it.runs.lock(guard));
        let runs = runs.ok_or(LockBusy)?;
        let count = |waits: &mut CpuWaits, _| {
            waits.total = waits.total.saturating_add(total);
            let add = |who: &_, length| _ = waits.ran.add(who, 1, length);
            runs.split(from, span.to, &running.unwrap_or_default(), add);
        };
        let key = ThreadKey(joined, thread.task.address());
        (process.cpu_waits).record(guard, &key, span.to, &self.stats, count)
    }

    /// Counts a member's wait for a CPU so far, before it moves to another or its table is read.
    pub(crate) fn settle_cpu_wait(
        &self,
        guard: &HookGuard,
        thread: &mut Thread,
    ) -> Result<(), LockBusy> {
        let process = (thread.member.as_ref()).and_then(|it| self.process(guard, it.process));
        match process {
            Some(process) if Status::of(&thread.task) == Status::Runnable => {
                let span = thread.current_span();
                self.count_cpu_wait(guard, thread, process, span)
            }
            _ => Ok(()),
        }
    }
}
