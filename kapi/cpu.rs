// SPDX-License-Identifier: GPL-2.0

//! CPUs, the context that code runs in, and running code in another context.

use super::{bindings, compat::might_sleep};
use kernel::{
    error::{from_result, to_result},
    ffi::{c_int, c_uint, c_void},
    prelude::*,
};

/// What a [`Hotplug`] calls.
pub(crate) trait OnlineListener {
    /// Runs in a thread that is bound to the CPU. An error keeps the CPU from coming online.
    fn came_online() -> Result;
}

/// Tells a listener of each CPU that is online, and of those that come until it is dropped.
///
/// # Invariants
///
/// It holds a hotplug state that has been set up.
pub(crate) struct Hotplug(c_int);

impl Hotplug {
    pub(crate) fn new<T: OnlineListener>() -> Result<Self> {
        extern "C" fn online<T: OnlineListener>(_cpu: c_uint) -> c_int {
            from_result(|| T::came_online().map(|()| 0))
        }

        // SAFETY: The callback is valid until `drop` has removed the state.
        let state = unsafe { bindings::rst_cpuhp_setup(Some(online::<T>)) };
        to_result(state)?;
        // INVARIANT: Set up above.
        Ok(Self(state))
    }
}

impl Drop for Hotplug {
    fn drop(&mut self) {
        // SAFETY: By the invariant the state has been set up.
        unsafe { bindings::rst_cpuhp_remove(self.0) };
    }
}

/// From process context, runs `work` in a hard interrupt on this CPU, and waits for it.
pub(crate) fn run_in_interrupt<F: FnMut()>(mut work: F) {
    /// # Safety
    ///
    /// `work` is a valid `F` that nothing else uses.
    unsafe extern "C" fn call<F: FnMut()>(work: *mut c_void) {
        // SAFETY: By the function's requirements.
        unsafe { (*work.cast::<F>())() }
    }

    // With interrupts off, the wait would never end.
    might_sleep();
    let work = core::ptr::from_mut(&mut work).cast();
    // SAFETY: The helper calls `call` once with `work`, on top of this task, before it returns.
    unsafe { bindings::rst_run_in_interrupt(Some(call::<F>), work) };
}

/// Sleeps until every other CPU has gone through a context switch.
pub(crate) fn switch_on_each_cpu() {
    // SAFETY: It has no requirement that memory safety depends on.
    unsafe { bindings::rst_switch_on_each_cpu() };
}

/// Whether this is an NMI, or an exception that the kernel treats as one.
pub(crate) fn in_nmi() -> bool {
    // SAFETY: This only reads the preemption count.
    unsafe { bindings::rst_in_nmi() }
}

/// Whether this is process context, and not an interrupt of any kind.
pub(crate) fn in_task() -> bool {
    // SAFETY: This only reads the preemption count.
    unsafe { bindings::rst_in_task() }
}

/// The CPU that runs this, which may change unless preemption is off.
pub(crate) fn this_cpu() -> u32 {
    // SAFETY: This only reads a per-CPU variable.
    unsafe { bindings::rst_this_cpu() }
}

/// One more than the highest number that a CPU can have.
pub(crate) fn possible_cpus() -> usize {
    // SAFETY: This only reads a variable.
    unsafe { bindings::rst_nr_cpu_ids() as usize }
}

/// `CLOCK_MONOTONIC`, in any context.
pub(crate) fn now_ns() -> u64 {
    // SAFETY: The fast clock takes no lock.
    unsafe { bindings::rst_now_ns() }
}

/// Lets other tasks run during a long loop in process context.
pub(crate) fn cond_resched() {
    // SAFETY: It has no requirement that memory safety depends on.
    unsafe { bindings::rst_cond_resched() };
}

#[cfg(with_sleep)]
pub(crate) fn msleep(ms: u32) {
    // SAFETY: It has no requirement that memory safety depends on.
    unsafe { bindings::rst_msleep(ms) };
}

/// As [`cond_resched`], but fails with `EINTR` if the task has been killed.
pub(crate) fn cond_resched_killable() -> Result {
    cond_resched();
    // SAFETY: This only reads from `current`.
    let is_killed = unsafe { bindings::rst_fatal_signal_pending() };
    (!is_killed).then_some(()).ok_or(EINTR)
}
