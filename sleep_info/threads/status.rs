// SPDX-License-Identifier: GPL-2.0

//! Reads the present state of threads, from process context.

use super::{
    collector::Collector,
    map::Thread,
    process::ThreadLine,
    timeline::{Account, Phase, Span},
};
use crate::{
    arch::backtrace::SavedStack,
    kapi::{
        compat::ARef,
        sync::cpu_local::HookGuard,
        task::{
            access::require_ptrace,
            id::Ids,
            sched::{self, Pinned, SleepState, Status},
            user::{AddressSpace, UserEntry},
            Comm, TaskExt,
        },
    },
    sleep_info::{
        stacks::{store::StackId, Stacks},
        table::{
            trace::{Trace, LONG},
            LockBusy,
        },
        unwind,
    },
};
use kernel::{prelude::*, task::Task};

/// The state of a task that is on a CPU, and of one that waits for a CPU.
pub(crate) const RUNNING: u8 = b'C';
pub(crate) const RUNNABLE: u8 = b'R';

/// What a task is doing at one moment: the fields of a `sleeping` or a `holder` line, and its frames.
pub(crate) struct Activity {
    pub(crate) task: ARef<Task>,
    pub(crate) ids: Ids,
    pub(crate) comm: Comm,
    pub(crate) trace: Trace<LONG>,
    pub(crate) age: u64,
    /// The part of `age` since the table's start.
    pub(crate) counted: u64,
    pub(crate) exact: bool,
    pub(crate) woken: bool,
    /// Whether the probes know the task. If not, nothing is known of its age.
    pub(crate) tracked: bool,
    /// While the task's count of switches is this, it has not moved.
    pub(crate) switches: usize,
    pub(crate) user_stack: StackId,
}

impl Activity {
    #[inline]
    fn new(guard: &HookGuard, task: &Task, state: u8) -> Self {
        Self {
            task: task.into(),
            ids: Ids::NONE.updated(guard, task),
            comm: task.comm(),
            trace: Trace::new(state),
            age: 0,
            counted: 0,
            exact: false,
            woken: false,
            tracked: false,
            switches: sched::switches(task),
            user_stack: 0,
        }
    }

    pub(crate) fn state(&self) -> u8 {
        self.trace.backtrace().state
    }

    pub(crate) fn is_asleep(&self) -> bool {
        !matches!(self.state(), RUNNING | RUNNABLE)
    }

    /// Tells whether the reader passes the ptrace check for the task.
    pub(crate) fn may_be_traced(&self) -> bool {
        require_ptrace(&self.task).is_ok()
    }
}

/// A copy of a thread's state at one moment.
pub(crate) struct ThreadStatus {
    pub(crate) line: ThreadLine,
    /// Whether the reader passes the ptrace check for the thread.
    pub(crate) may_be_traced: bool,
}

impl Collector {
    /// Runs `work` with interrupts off, and repeats it until it gets its locks.
    pub(crate) fn retry<R>(&self, mut work: impl FnMut(&HookGuard) -> Result<R, LockBusy>) -> R {
        self.context.enter_until_some(|guard| work(guard).ok())
    }

    /// Runs `work` under the lock of the thread in `slot`, if there is one.
    pub(crate) fn visit<R>(
        &self,
        slot: usize,
        mut work: impl FnMut(&HookGuard, &mut Thread) -> Option<R>,
    ) -> Option<R> {
        self.retry(|guard| {
            let mut locked = self.threads.lock(guard, slot)?;
            Ok(locked.as_mut().and_then(|thread| work(guard, thread)))
        })
    }

    /// Runs `work` under the lock of the thread of `task`, if that is in the map.
    pub(crate) fn visit_task<R>(
        &self,
        task: &Task,
        mut work: impl FnMut(&mut Thread) -> Option<R>,
    ) -> Option<R> {
        self.retry(|guard| self.threads.with(guard, task, &mut work))?
    }

    /// Reads the thread in `slot`, unless `account_of` returns `None` for it.
    ///
    /// `account_of` gets the thread's current span, and returns its account up to that span and its
    /// user-space stack. If the thread is asleep, that is stored in `sleep`, which must be `None`.
    #[inline(never)]
    pub(crate) fn read_status(
        &self,
        slot: usize,
        sleep: &mut Option<Activity>,
        mut account_of: impl FnMut(&mut Thread, &Span) -> Option<(Account, StackId)>,
    ) -> Option<ThreadStatus> {
        let (line, task) = self.visit(slot, |guard, thread| {
            let span = thread.current_span();
            let (account, user_stack) = account_of(thread, &span)?;
            let account = account.including(&span);
            let ids = thread.member.as_ref().map_or(Ids::NONE, |it| it.ids);
            let line = ThreadLine::new(guard, &thread.task, ids, account);
            if let Some(sleep) = self.sleep_in_progress(guard, thread, &span, sleep) {
                (sleep.ids, sleep.counted) = (line.ids, account.times.sleeping);
                sleep.user_stack = user_stack;
            }
            Some((line, thread.task.clone()))
        })?;
        Some(ThreadStatus {
            line,
            may_be_traced: require_ptrace(&task).is_ok(),
        })
    }

    #[inline(never)]
    fn sleep_in_progress<'a>(
        &self,
        guard: &HookGuard,
        thread: &Thread,
        span: &Span,
        sleep: &'a mut Option<Activity>,
    ) -> Option<&'a mut Activity> {
        let Phase::Asleep { mut state, exact } = span.phase else {
            return None;
        };
        let status = Status::of(&thread.task);
        if status == Status::Asleep(SleepState::Frozen) {
            state = SleepState::Frozen as u8;
        }
        let sleep = sleep.insert(Activity::new(guard, &thread.task, state));
        (sleep.age, sleep.exact) = (span.length_since(0), exact);
        (sleep.woken, sleep.tracked) = (status == Status::Runnable, true);
        // The lock of `thread` keeps it off its CPU, because the probe that switches it in takes it.
        self.unwind(guard, sleep);
        Some(sleep)
    }

    /// A task that is on a CPU, or is only just leaving it, gets no frames.
    fn unwind(&self, guard: &HookGuard, activity: &mut Activity) {
        let Activity { task, trace, .. } = activity;
        let walk = |stack: SavedStack<'_>| unwind::sleeper_once(&self.walker, stack, trace);
        if SavedStack::with_reference(guard, task, walk).is_err() {
            trace.mark_lost();
        }
    }

    /// Reads what any task is doing from the scheduler's fields, which do not say for how long.
    #[inline(never)]
    pub(crate) fn read_activity(&self, task: &Task, activity: &mut Option<Activity>) {
        self.retry(|guard| {
            let _pinned = Pinned::new(guard, task);
            let state = match Status::of(task) {
                Status::Running => RUNNING,
                Status::Runnable => RUNNABLE,
                Status::Asleep(state) => state as u8,
            };
            let activity = activity.insert(Activity::new(guard, task, state));
            self.unwind(guard, activity);
            // Nothing keeps a runnable task from running meanwhile.
            if Status::of(task) == Status::Running || sched::switches(task) != activity.switches {
                activity.trace = Trace::new(RUNNING);
            }
            Ok(())
        });
    }

    /// Stores the user-space stack of a task that is asleep. Returns it, with the task's switches.
    pub(crate) fn read_user_stack(&self, task: &Task, stacks: &Stacks) -> Option<(StackId, usize)> {
        let (entry, switches) = self.retry(|guard| {
            let pinned = Pinned::new(guard, task);
            Ok(UserEntry::of_sleeper(&pinned).map(|entry| (entry, sched::switches(task))))
        })?;
        let id = stacks.add_user_stack(entry, &AddressSpace::of(task)?);
        let is_unmoved = Status::of(task) != Status::Running && sched::switches(task) == switches;
        is_unmoved.then_some((id, switches))
    }

    /// Returns the id in the caller's namespace and the slot of each watched thread.
    pub(crate) fn watched(&self) -> impl Iterator<Item = (i32, usize)> + '_ {
        self.threads.index.used_slots().filter_map(|slot| {
            let ids = self.visit(slot, |guard, thread| {
                let is_watched = thread.table.is_some() && !thread.task.is_reaped();
                is_watched.then(|| Ids::NONE.updated(guard, &thread.task))
            })?;
            Some((ids.thread.number(), slot))
        })
    }
}
