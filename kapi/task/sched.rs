// SPDX-License-Identifier: GPL-2.0

//! The scheduler's states of a task, and the task or interrupt that runs on a CPU.

use super::{field, id::Id, Comm, TaskExt};
use crate::kapi::{bindings, sync::cpu_local::HookGuard};
use core::marker::PhantomData;
use kernel::{ffi::c_uint, task::Task};

/// How a task sleeps. The value is the letter that `ps` shows.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum SleepState {
    Interruptible = b'S',
    Uninterruptible = b'D',
    Idle = b'I',
    /// `ps` has no letter for this.
    Frozen = b'F',
}

impl SleepState {
    /// `bits` is the state in which `task` sleeps.
    #[inline]
    pub(in crate::kapi) fn of(task: &Task, bits: c_uint) -> Self {
        match bits {
            bindings::TASK_INTERRUPTIBLE => Self::Interruptible,
            _ => Self::of_other(task, bits),
        }
    }

    #[inline(never)]
    fn of_other(task: &Task, bits: c_uint) -> Self {
        const IDLE: c_uint = bindings::TASK_NOLOAD | bindings::TASK_PARKED;
        const UNINTERRUPTIBLE: c_uint = bindings::TASK_UNINTERRUPTIBLE | bindings::TASK_RTLOCK_WAIT;

        // SAFETY: The task is valid.
        let is_cgroup_frozen = || unsafe { bindings::rst_task_is_cgroup_frozen(task.raw(), bits) };
        if bits & bindings::TASK_FROZEN != 0 || is_cgroup_frozen() {
            Self::Frozen
        } else if bits & IDLE != 0 {
            Self::Idle
        } else if bits & UNINTERRUPTIBLE != 0 {
            Self::Uninterruptible
        } else {
            Self::Interruptible
        }
    }
}

/// What a task was doing a moment ago.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Running,
    Runnable,
    Asleep(SleepState),
}

impl Status {
    pub(crate) fn of(task: &Task) -> Self {
        const NOT_ASLEEP: c_uint = bindings::TASK_WAKING | bindings::TASK_NEW | bindings::TASK_DEAD;

        // SAFETY: The task is valid.
        if unsafe { bindings::rst_task_on_cpu(task.raw()) } {
            return Self::Running;
        }
        let bits = state_bits(task);
        // A task that is preempted after setting its state is still runnable.
        // SAFETY: The task is valid.
        let is_runnable = unsafe { bindings::rst_task_is_runnable(task.raw()) };
        if is_runnable || bits == bindings::TASK_RUNNING || bits & NOT_ASLEEP != 0 {
            return Self::Runnable;
        }
        Self::Asleep(SleepState::of(task, bits))
    }
}

#[inline]
pub(in crate::kapi) fn state_bits(task: &Task) -> c_uint {
    // SAFETY: The field is an `unsigned int`.
    unsafe { field(task, bindings::RST_OFFSET_STATE) }
}

/// Tells whether `task` has left its CPU for the last time, or is about to.
pub(crate) fn is_dead(task: &Task) -> bool {
    state_bits(task) == bindings::TASK_DEAD
}

/// Tells whether a freezer other than that of cgroup v2 holds `task`. These need no switch for that.
#[inline]
pub(crate) fn is_frozen_in_place(task: &Task) -> bool {
    state_bits(task) & bindings::TASK_FROZEN != 0
}

/// Returns how often `task` has left a CPU.
pub(crate) fn switches(task: &Task) -> usize {
    // SAFETY: The task is valid.
    unsafe { bindings::rst_task_switches(task.raw()) }
}

/// Returns the CPU on whose run queue `task` is, or last was.
pub(crate) fn cpu_of(task: &Task) -> u32 {
    // SAFETY: The task is valid.
    unsafe { bindings::rst_task_cpu(task.raw()) }
}

/// Returns the lowest address of the stack of `task`, which a dead task may have lost.
#[inline]
pub(crate) fn stack_of(task: &Task) -> usize {
    // SAFETY: The field is a pointer.
    unsafe { field(task, bindings::RST_OFFSET_STACK) }
}

/// A task that cannot be woken, so that if it is asleep it stays where it is.
///
/// # Invariants
///
/// It holds the task's `pi_lock`, and interrupts are off.
pub(crate) struct Pinned<'a>(&'a Task, PhantomData<&'a HookGuard>);

impl<'a> Pinned<'a> {
    /// The caller must hold no lock that a probe takes, because probes run under this one.
    pub(crate) fn new(_: &'a HookGuard, task: &'a Task) -> Self {
        // SAFETY: The task is valid, and interrupts are off.
        unsafe { bindings::rst_lock_wakeups(task.raw()) };
        // INVARIANT: The lock was just taken, and the guard outlives this value.
        Self(task, PhantomData)
    }

    pub(crate) fn task(&self) -> &'a Task {
        self.0
    }

    pub(crate) fn is_asleep(&self) -> bool {
        matches!(Status::of(self.0), Status::Asleep(_))
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariant we hold the lock.
        unsafe { bindings::rst_unlock_wakeups(self.0.raw()) };
    }
}

/// A description of what ran on a CPU, in a form that is cheap to copy.
#[derive(Clone, Copy)]
pub(crate) struct TaskOrIrq(bindings::rst_task_or_irq);

pub(crate) enum Kind {
    Task(Id, Comm),
    /// Several tasks with one name.
    Tasks(Comm),
    SoftIrq,
    HardIrq,
    Unknown,
}

impl Default for TaskOrIrq {
    #[inline]
    fn default() -> Self {
        Self::without_id([0; 16], Self::UNKNOWN)
    }
}

impl TaskOrIrq {
    const UNKNOWN: i32 = i32::MIN;
    const SEVERAL: i32 = i32::MIN + 1;

    #[inline]
    fn without_id(comm: Comm, global: i32) -> Self {
        let tid = bindings::rst_id {
            global,
            ..Id::NONE.0
        };
        Self(bindings::rst_task_or_irq { comm, tid })
    }

    pub(crate) fn of_task(_: &HookGuard, task: &Task) -> Self {
        let mut this = Self::default();
        // SAFETY: The pointers are valid, and with interrupts off RCU keeps the task's pid.
        unsafe { bindings::rst_describe_task(&mut this.0, task.raw()) };
        this
    }

    #[inline]
    pub(crate) fn set_to_current(&mut self, _: &HookGuard) {
        // SAFETY: It is valid for writes, and with interrupts off RCU keeps the running task's pid.
        unsafe { bindings::rst_describe_context(&mut self.0) };
    }

    /// Tells whether both are one kind of interrupt, or one task under one name.
    #[inline]
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let name = |it: &Self| u128::from_ne_bytes(it.0.comm);
        self.0.tid.global == other.0.tid.global && name(self) == name(other)
    }

    /// Returns the description of all tasks with this one's name, unless it is no task.
    pub(crate) fn namesakes(&self) -> Option<Self> {
        let is_task = matches!(self.kind(), Kind::Task(..) | Kind::Tasks(_));
        is_task.then(|| Self::without_id(self.0.comm, Self::SEVERAL))
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        match self.0.tid.global {
            0.. => Kind::Task(Id(self.0.tid), self.0.comm),
            Self::SEVERAL => Kind::Tasks(self.0.comm),
            bindings::RST_SOFTIRQ => Kind::SoftIrq,
            bindings::RST_HARDIRQ => Kind::HardIrq,
            _ => Kind::Unknown,
        }
    }
}
