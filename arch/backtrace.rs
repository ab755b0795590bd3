// SPDX-License-Identifier: GPL-2.0

//! Backtraces without frame sizes, of the running code and of a task that is off its CPU.
//!
//! The backtrace of a task that is off its CPU starts at the caller of `__schedule()`.

pub(crate) use super::this::backtrace::walk_running;
#[cfg(CONFIG_UNWINDER_ORC)]
pub(crate) use super::this::orc::{rules::Path, walker::Walker};

use super::{bindings, layout::Location};
use crate::kapi::{
    sync::cpu_local::HookGuard,
    task::{
        paint::NextTask,
        sched::{is_dead, stack_of, Status},
        TaskExt,
    },
};
use core::{marker::PhantomData, ops::ControlFlow};
use kernel::task::Task;

/// Receives the locations of a backtrace, innermost first, until it breaks.
pub(crate) trait Sink: FnMut(Location) -> ControlFlow<()> {}

impl<F: FnMut(Location) -> ControlFlow<()>> Sink for F {}

/// The backtrace is cut short, or empty, because a caller could not be found.
pub(crate) struct Incomplete;

/// The stack of a task that is off its CPU, or the callers' part of the stack that is in use.
///
/// # Invariants
///
/// The `THREAD_SIZE` bytes from `bottom` are a stack of `task`. For `'a` they stay mapped, and
/// this CPU's interrupts are off.
#[derive(Clone, Copy)]
pub(crate) struct SavedStack<'a> {
    task: &'a Task,
    #[cfg_attr(
        CONFIG_UNWINDER_FRAME_POINTER,
        expect(dead_code, reason = "only the kernel's unwinder reads the stack")
    )]
    bottom: usize,
    _interrupts_off: PhantomData<&'a HookGuard>,
}

impl<'a> SavedStack<'a> {
    /// Returns the stack of the task that is about to get this CPU.
    #[inline]
    pub(crate) fn of_next(_: &'a HookGuard, next: &NextTask<'a>) -> Self {
        let task = next.task();
        // INVARIANT: A stack is freed only after its task has run, which `next` rules out.
        Self {
            task,
            bottom: stack_of(task),
            _interrupts_off: PhantomData,
        }
    }

    /// # Safety
    ///
    /// `task` is the running task. `bottom` is that of its stack, or of this CPU's interrupt stack.
    #[cfg(CONFIG_UNWINDER_ORC)]
    pub(super) unsafe fn of_running(_: &'a HookGuard, task: &'a Task, bottom: usize) -> Self {
        // INVARIANT: Neither stack is freed while the task runs, and both have that size.
        Self {
            task,
            bottom,
            _interrupts_off: PhantomData,
        }
    }

    /// Runs `walk` while holding a reference to the stack of `task`, unless the task is running.
    ///
    /// The caller should keep the task off its CPU meanwhile. Otherwise the backtrace may be wrong,
    /// and if the task dies its stack is leaked, because `put_task_stack()` is not exported.
    pub(crate) fn with_reference(
        _: &HookGuard,
        task: &Task,
        walk: impl FnOnce(SavedStack<'_>) -> Result<(), Incomplete>,
    ) -> Result<(), Incomplete> {
        if matches!(Status::of(task), Status::Running) || is_dead(task) {
            return Err(Incomplete);
        }
        // SAFETY: The task is valid.
        let bottom = unsafe { bindings::rst_try_get_task_stack(task.raw()) };
        if bottom == 0 {
            return Err(Incomplete);
        }
        // INVARIANT: The reference and the guard outlive this value, which `walk` cannot keep.
        let result = walk(SavedStack {
            task,
            bottom,
            _interrupts_off: PhantomData,
        });
        // SAFETY: This drops the reference that was taken above.
        unsafe { bindings::rst_put_task_stack(task.raw()) };
        result
    }

    pub(super) fn task(self) -> &'a Task {
        self.task
    }
}

#[cfg(not(CONFIG_UNWINDER_FRAME_POINTER))]
impl SavedStack<'_> {
    pub(super) fn bottom(self) -> usize {
        self.bottom
    }

    /// Returns the word at `address`, if that is a word of this stack.
    #[inline]
    pub(super) fn word(self, address: usize) -> Option<usize> {
        self.word_at_offset(address.wrapping_sub(self.bottom))
    }

    /// Returns the word that is `offset` bytes above the bottom, if that is a word of this stack.
    #[inline]
    pub(super) fn word_at_offset(self, offset: usize) -> Option<usize> {
        if offset & !(super::THREAD_SIZE - super::WORD) != 0 {
            return None;
        }
        // SAFETY: The word is aligned and within the stack, which by the invariant is mapped.
        Some(unsafe { super::read_word(self.bottom.wrapping_add(offset)) })
    }
}

/// Without a cache there are no steps to keep, so this matches no stack.
#[cfg(not(CONFIG_UNWINDER_ORC))]
#[derive(Clone, Copy, Default)]
pub(crate) struct Path(());

#[cfg(not(CONFIG_UNWINDER_ORC))]
impl Path {
    pub(crate) fn matches(&self, _: SavedStack<'_>) -> bool {
        false
    }

    pub(crate) fn clear(&mut self) {}
}

/// Unwinds tasks that are off their CPU. Following frame records is fast, so there is no cache.
#[cfg(not(CONFIG_UNWINDER_ORC))]
pub(crate) struct Walker;

#[cfg(not(CONFIG_UNWINDER_ORC))]
impl Walker {
    pub(crate) fn new() -> kernel::error::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn clear_cache(&self) {}

    pub(crate) fn hint(&self, _: SavedStack<'_>) -> usize {
        0
    }

    pub(crate) fn walk_cached(
        &self,
        _: SavedStack<'_>,
        _: &mut [u32],
        _: &mut Path,
    ) -> Option<usize> {
        None
    }

    pub(crate) fn walk_running(
        &self,
        guard: &HookGuard,
        mut sink: impl FnMut(Option<Location>) -> ControlFlow<()>,
    ) -> Result<(), Incomplete> {
        walk_running(guard, |location| sink(Some(location)))
    }

    #[inline]
    pub(crate) fn walk(&self, stack: SavedStack<'_>, sink: impl Sink) -> Result<(), Incomplete> {
        super::this::backtrace::walk_saved(stack, sink)
    }
}
