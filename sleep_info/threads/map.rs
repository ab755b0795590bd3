// SPDX-License-Identifier: GPL-2.0

//! What is kept for each thread, since `task_struct` has no room for it.
//!
//! Each thread has its own lock. Only adding and removing one takes a lock that all CPUs share.

use super::{
    process::Member,
    timeline::{Phase, Span, Timeline},
    watched::ThreadTable,
};
use crate::{
    common::task_index::TaskIndex,
    kapi::{
        alloc::{array, Array},
        compat::ARef,
        cpu::now_ns,
        sync::{
            cpu_local::HookGuard,
            hook_lock::{Guard, HookLock},
        },
        task::{
            pid::Namespace,
            sched::{self, Status, TaskOrIrq},
            TaskExt,
        },
    },
    sleep_info::{stacks::StackIds, table::LockBusy},
};
use core::sync::atomic::{fence, Ordering};
use kernel::{prelude::*, task::Task};

pub(crate) struct Thread {
    /// The reference also keeps another task from getting this one's address.
    pub(crate) task: ARef<Task>,
    pub(super) timeline: Timeline,
    /// The context that made the timeline's last wake-up.
    pub(super) waker: TaskOrIrq,
    /// The stacks of its latest sleep, in the table of the whole system.
    pub(crate) stacks: StackIds,
    /// A probe cannot free this table, so it never removes a thread that has one.
    pub(crate) table: Option<KBox<ThreadTable>>,
    pub(crate) member: Option<Member>,
}

impl Thread {
    fn new(task: &Task) -> Self {
        let phase = match sched::is_dead(task) {
            true => Phase::Dead,
            false => Phase::Unknown,
        };
        Self {
            task: task.into(),
            timeline: Timeline::new(phase, now_ns()),
            waker: TaskOrIrq::default(),
            stacks: StackIds::default(),
            table: None,
            member: None,
        }
    }

    /// Returns the phase that it is in, up to this moment.
    pub(super) fn current_span(&self) -> Span {
        self.timeline.current(now_ns(), || read_phase(&self.task))
    }

    #[cold]
    pub(super) fn forget_waker(&mut self) {
        self.waker = TaskOrIrq::default();
        self.stacks.set_waker(0);
        self.member.iter_mut().for_each(|it| it.stacks.set_waker(0));
    }

    pub(super) fn is_dead(&self) -> bool {
        self.timeline.phase() == Phase::Dead
    }

    /// Tells whether it is watched or followed, and so is needed without a global table too.
    pub(super) fn is_accounted(&self) -> bool {
        self.table.is_some() || self.member.is_some()
    }
}

/// Reads from the scheduler's fields what a task is doing, when no probe has seen it switch.
pub(super) fn read_phase(task: &Task) -> Phase {
    match Status::of(task) {
        Status::Running => Phase::Running,
        Status::Runnable => Phase::Runnable,
        Status::Asleep(state) => Phase::Asleep {
            state: state as u8,
            exact: false,
        },
    }
}

/// Whether a thread may take the room that the map keeps beyond its limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Priority {
    Normal,
    /// For a thread that may be stuck.
    High,
}

pub(crate) struct ThreadMap {
    pub(crate) index: TaskIndex,
    slots: Array<HookLock<Option<Thread>>>,
    /// This is held to change `index`, and is taken before the lock of a slot.
    membership: HookLock<()>,
}

impl ThreadMap {
    pub(super) fn new() -> Result<Self> {
        let present = Namespace::Initial.threads().count();
        let index = TaskIndex::with_room_for(2 * present).ok_or(ENOMEM)?;
        Ok(Self {
            slots: array(index.slot_count(), || HookLock::new(None)).ok_or(ENOMEM)?,
            index,
            membership: HookLock::new(()),
        })
    }

    /// Locks a slot, which may have been emptied or reused since it was found.
    #[inline]
    pub(super) fn lock<'a>(
        &'a self,
        guard: &'a HookGuard,
        slot: usize,
    ) -> Result<Guard<'a, Option<Thread>>, LockBusy> {
        let locked = self.slots.get(slot).and_then(|slot| slot.lock(guard));
        locked.ok_or(LockBusy)
    }

    /// Tells whether `task` is in the map, or the map is below its limit.
    pub(super) fn has_room_for(&self, task: &Task) -> bool {
        !self.index.is_full() || self.index.find(task.address()).is_some()
    }

    /// Runs `work` on the thread of `task`. Returns `None` if that is not in the map.
    #[inline(always)]
    pub(crate) fn with<R>(
        &self,
        guard: &HookGuard,
        task: &Task,
        work: impl FnOnce(&mut Thread) -> R,
    ) -> Result<Option<R>, LockBusy> {
        let Some(slot) = self.index.find(task.address()) else {
            return Ok(None);
        };
        let mut locked = self.lock(guard, slot)?;
        match locked.as_mut() {
            Some(thread) if thread.task.address() == task.address() => Ok(Some(work(thread))),
            _ => Ok(None),
        }
    }

    /// Runs `work` on the thread of `task`, which is added if need be. Returns `None` if there is
    /// no room for it. A dead thread stays in the map only if it has a table.
    pub(super) fn with_added<R>(
        &self,
        guard: &HookGuard,
        task: &Task,
        priority: Priority,
        work: impl FnOnce(&mut Thread) -> R,
    ) -> Result<Option<R>, LockBusy> {
        if priority == Priority::Normal && !self.has_room_for(task) {
            return Ok(None);
        }
        let key = task.address();
        let _membership = self.membership.lock(guard).ok_or(LockBusy)?;
        let insert = || match priority {
            Priority::Normal => self.index.insert(key),
            Priority::High => self.index.insert_past_limit(key),
        };
        let Some(slot) = self.index.find(key).or_else(insert) else {
            return Ok(None);
        };
        let mut locked = self.lock(guard, slot)?;
        // This pairs with the barrier in `__schedule()`. Either the probe on the task's last switch
        // finds the slot, or we see that the task is dead.
        fence(Ordering::SeqCst);
        let thread = locked.get_or_insert_with(|| Thread::new(task));
        let result = work(thread);
        if thread.is_dead() && thread.table.is_none() {
            // The caller's reference to the task outlives this one, so nothing is freed.
            *locked = None;
            self.index.remove(key);
        }
        Ok(Some(result))
    }

    /// Removes the thread in `slot` if `is_unneeded`, and returns it to be dropped without a lock.
    pub(super) fn remove_if(
        &self,
        guard: &HookGuard,
        slot: usize,
        is_unneeded: impl FnOnce(&mut Thread) -> bool,
    ) -> Result<Option<Thread>, LockBusy> {
        let _membership = self.membership.lock(guard).ok_or(LockBusy)?;
        let mut locked = self.lock(guard, slot)?;
        let Some(thread) = locked.as_mut() else {
            return Ok(None);
        };
        if !is_unneeded(thread) {
            return Ok(None);
        }
        self.index.remove(thread.task.address());
        Ok(locked.take())
    }
}
