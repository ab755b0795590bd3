// SPDX-License-Identifier: GPL-2.0

//! Threads and their stacks.

use super::bindings;
use kernel::prelude::*;

/// The size of a thread's stack.
pub(crate) const THREAD_SIZE: usize = bindings::RST_THREAD_SIZE;

/// A task's name, padded with NULs.
pub(crate) type Comm = [u8; 16];

/// A thread as it was a moment ago.
pub(crate) struct Thread {
    pub(crate) tid: i32,
    /// The bytes of its stack that are no longer as they were allocated.
    pub(crate) stack_used: u32,
    pub(crate) comm: Comm,
}

const NO_THREAD: bindings::rst_thread = bindings::rst_thread {
    tid: 0,
    used: 0,
    comm: [0; 16],
};

/// The live threads in the caller's pid namespace, by id. Nothing is held between two of them.
///
/// Fails with `ENXIO` on a kernel that erases its stacks, and with them the peaks.
pub(crate) fn threads() -> Result<impl Iterator<Item = Thread>> {
    if cfg!(any(CONFIG_GCC_PLUGIN_STACKLEAK, CONFIG_KSTACK_ERASE)) {
        return Err(ENXIO);
    }
    let mut found = NO_THREAD;
    let threads = core::iter::from_fn(move || {
        // SAFETY: `found` is valid for writes.
        unsafe { bindings::rst_find_thread(found.tid + 1, &mut found) }.then_some(Thread {
            tid: found.tid,
            stack_used: found.used,
            comm: found.comm,
        })
    });
    Ok(threads.filter(|thread| thread.stack_used != 0))
}

/// The running task's id in the initial pid namespace, and its name.
pub(crate) fn current_identity() -> (i32, Comm) {
    let mut thread = NO_THREAD;
    // SAFETY: `thread` is valid for writes.
    unsafe { bindings::rst_current_identity(&mut thread) };
    (thread.tid, thread.comm)
}

/// The lowest address of the running task's stack.
pub(crate) fn current_stack() -> usize {
    // SAFETY: This only reads from `current`.
    unsafe { bindings::rst_current_stack() }
}

/// Whether the marker at the far end of the running task's stack has been overwritten.
pub(crate) fn current_stack_end_corrupted() -> bool {
    // SAFETY: A running task has a stack.
    unsafe { bindings::rst_current_stack_end_corrupted() }
}

/// [`Thread::stack_used`] for the running task.
pub(crate) fn current_stack_used() -> u32 {
    // SAFETY: A running task has a stack, and the saved registers at its top end the scan.
    unsafe { bindings::rst_current_stack_used() }
}

#[inline]
pub(super) fn current_raw() -> *mut bindings::task_struct {
    // SAFETY: This only reads a per-CPU variable.
    unsafe { bindings::rst_current() }
}
