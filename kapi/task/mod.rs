// SPDX-License-Identifier: GPL-2.0

//! Threads and their stacks: what the kernel crate's [`Task`] lacks.

pub(crate) mod access;
#[cfg(with_sleep)]
pub(crate) mod cgroup;
#[cfg(with_sleep)]
pub(crate) mod id;
#[cfg(with_sleep)]
pub(crate) mod lock;
pub(crate) mod paint;
pub(crate) mod pid;
#[cfg(with_sleep)]
pub(crate) mod sched;
#[cfg(with_sleep)]
pub(crate) mod user;

use super::bindings;
use core::ptr;
use kernel::{ffi::c_uint, task::Task};

/// The size of a thread's stack.
pub(crate) const THREAD_SIZE: usize = bindings::RST_THREAD_SIZE;

/// A task's name, padded with NULs.
pub(crate) type Comm = [u8; 16];

const _: () = assert!(bindings::RST_OFFSET_COMM % 8 == 0 && cfg!(target_endian = "little"));

/// The most that `CONFIG_RANDOMIZE_KSTACK_OFFSET` adds to a system call's stack.
pub(crate) const MAX_RANDOM_OFFSET: u32 = bindings::RST_MAX_RANDOM_OFFSET;

/// Fields of a task that can be read in any context, though they may change at any time.
///
/// The offsets come from C. bindgen loses the alignment of an empty member, so in some
/// configurations its offsets are wrong, and so is [`Task::pid`].
///
/// # Safety
///
/// [`Self::raw`] returns a task that is valid while `self` is.
pub(crate) unsafe trait TaskExt {
    fn raw(&self) -> *mut bindings::task_struct;

    /// Returns a number that no other task has while this one is valid.
    #[inline]
    fn address(&self) -> usize {
        self.raw() as usize
    }

    /// Returns the stack pointer that its last context switch saved, or on arm64 the frame pointer.
    #[inline]
    fn saved_frame(&self) -> usize {
        // SAFETY: The field is an `unsigned long`.
        unsafe { field(self, bindings::RST_OFFSET_SAVED_FRAME) }
    }

    /// Returns its id in the initial pid namespace.
    #[inline]
    fn global_tid(&self) -> i32 {
        // SAFETY: The field is a `pid_t`.
        unsafe { field(self, bindings::RST_OFFSET_PID) }
    }

    /// Returns its name. During a renaming, that may be part of each name.
    #[inline]
    fn comm(&self) -> Comm {
        // A volatile read of the array would go byte by byte.
        // SAFETY: The field is an array of that many bytes, and is aligned as a word is.
        let half = |at| unsafe { field::<u64>(self, bindings::RST_OFFSET_COMM + at) };
        (u128::from(half(8)) << 64 | u128::from(half(0))).to_le_bytes()
    }

    #[inline]
    fn is_idle_task(&self) -> bool {
        self.global_tid() == 0
    }

    fn is_kernel_thread(&self) -> bool {
        // SAFETY: The field is an `unsigned int`.
        unsafe { field::<c_uint>(self, bindings::RST_OFFSET_FLAGS) & bindings::PF_KTHREAD != 0 }
    }

    /// Tells whether it has exited as `wait` sees it, which is a little before its last switch.
    fn has_exited(&self) -> bool {
        // SAFETY: The field is an `int`.
        unsafe { field::<i32>(self, bindings::RST_OFFSET_EXIT_STATE) != 0 }
    }

    /// Tells whether it has lost its ids. If nobody waits for it, that is before its last switch.
    fn is_reaped(&self) -> bool {
        // SAFETY: The field is a pointer.
        unsafe { field::<usize>(self, bindings::RST_OFFSET_THREAD_PID) == 0 }
    }
}

// SAFETY: A `Task` is a transparent wrapper of a valid `task_struct`.
unsafe impl TaskExt for Task {
    #[inline]
    fn raw(&self) -> *mut bindings::task_struct {
        ptr::from_ref(self).cast_mut().cast()
    }
}

/// Reads a field as `READ_ONCE()` does.
///
/// # Safety
///
/// `task_struct` has a `T` at `offset`, and any value is a valid `T`.
#[inline]
unsafe fn field<T>(task: &(impl TaskExt + ?Sized), offset: usize) -> T {
    // SAFETY: The task is valid, and the caller guarantees the rest.
    unsafe { task.raw().byte_add(offset).cast::<T>().read_volatile() }
}

/// # Safety
///
/// `raw` is a task whose reference count stays above zero for `'a`.
#[inline]
pub(in crate::kapi) unsafe fn from_raw<'a>(raw: *mut bindings::task_struct) -> &'a Task {
    // SAFETY: `Task` is a transparent wrapper, and the caller guarantees the rest.
    unsafe { &*raw.cast() }
}

/// Runs `work` on the running task. Unlike `current!()`, this calls nothing that is traced.
#[inline]
pub(crate) fn with_current<R>(work: impl FnOnce(&Task) -> R) -> R {
    // SAFETY: A task holds a reference to itself while it runs.
    work(unsafe { from_raw(bindings::rst_current()) })
}

/// Returns the lowest address of the running task's stack.
pub(crate) fn current_stack() -> usize {
    // SAFETY: This only reads from `current`.
    unsafe { bindings::rst_current_stack() }
}

/// Tells whether the marker at the far end of the running task's stack has been overwritten.
pub(crate) fn current_stack_end_corrupted() -> bool {
    // SAFETY: A running task has a stack.
    unsafe { bindings::rst_current_stack_end_corrupted() }
}
