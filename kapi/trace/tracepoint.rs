// SPDX-License-Identifier: GPL-2.0

//! Probes on the scheduler's tracepoints, which are found by name because they are not exported.

use crate::kapi::{
    bindings, compat,
    sync::cpu_local::HookGuard,
    task::{self, paint::NextTask},
};
use core::{ffi::CStr, ptr};
use kernel::{
    error::to_result,
    ffi::{c_uint, c_void},
    prelude::*,
    sync::Arc,
    task::Task,
};

/// A function attached to a tracepoint, until this is dropped.
///
/// # Invariants
///
/// `function` is registered on `tracepoint`, with a pointer to `*data`.
pub(crate) struct Probe<T> {
    tracepoint: *mut bindings::tracepoint,
    function: *mut c_void,
    data: Arc<T>,
}

// SAFETY: The pointers are to statics, and any thread may unregister.
unsafe impl<T: Send + Sync> Send for Probe<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Send + Sync> Sync for Probe<T> {}

impl<T: Send + Sync + 'static> Probe<T> {
    /// # Safety
    ///
    /// `function` takes a pointer to a `T` and then the arguments of the tracepoint `name`.
    pub(super) unsafe fn attach(name: &CStr, function: *mut c_void, data: Arc<T>) -> Result<Self> {
        let tracepoint = find(name).ok_or(ENOENT)?;
        let pointer = ptr::from_ref::<T>(&data).cast_mut().cast();
        // SAFETY: The caller guarantees the signature, and `data` lives until it is unregistered.
        to_result(unsafe { bindings::tracepoint_probe_register(tracepoint, function, pointer) })?;
        // INVARIANT: Registered above.
        Ok(Self {
            tracepoint,
            function,
            data,
        })
    }
}

impl<T> Drop for Probe<T> {
    fn drop(&mut self) {
        let pointer = ptr::from_ref::<T>(&self.data).cast_mut().cast();
        // SAFETY: By the invariant this is what was registered. The second call waits for running
        // probes, before `data` is dropped.
        unsafe {
            bindings::tracepoint_probe_unregister(self.tracepoint, self.function, pointer);
            bindings::rst_tracepoint_synchronize();
        }
    }
}

struct Search<'a> {
    name: &'a CStr,
    found: Option<*mut bindings::tracepoint>,
}

fn find(name: &CStr) -> Option<*mut bindings::tracepoint> {
    /// # Safety
    ///
    /// `tracepoint` is valid, and `search` is a [`Search`] that nothing else uses.
    unsafe extern "C" fn visit(tracepoint: *mut bindings::tracepoint, search: *mut c_void) {
        // SAFETY: The caller guarantees that both are valid, and a tracepoint's name is a C string.
        let (name, search) = unsafe {
            (
                compat::c_str_from_ptr((*tracepoint).name),
                &mut *search.cast::<Search<'_>>(),
            )
        };
        if name == search.name {
            search.found = Some(tracepoint);
        }
    }

    let mut search = Search { name, found: None };
    // SAFETY: The kernel passes each tracepoint and our pointer to `visit`, before it returns.
    unsafe { bindings::for_each_kernel_tracepoint(Some(visit), ptr::from_mut(&mut search).cast()) };
    search.found
}

/// A context switch that is about to happen.
///
/// # Invariants
///
/// `next` is off every CPU for `'a`, and is alive.
pub(crate) struct Switch<'a> {
    previous: &'a Task,
    next: &'a Task,
    pub(super) is_preemption: bool,
    /// The state of `previous` as the scheduler read it.
    pub(super) state: c_uint,
}

impl<'a> Switch<'a> {
    /// Returns the task that is leaving this CPU, and is still running.
    #[inline]
    pub(crate) fn previous(&self) -> &'a Task {
        self.previous
    }

    #[inline]
    pub(crate) fn next(&self) -> NextTask<'a> {
        // SAFETY: By the invariant the task is alive and off every CPU.
        unsafe { NextTask::new(self.next) }
    }

    /// Tells whether the running task is leaving for the last time.
    ///
    /// The exit tracepoint comes earlier: a task then still has to close its files, and can sleep.
    #[inline]
    pub(crate) fn is_final(&self) -> bool {
        self.state == bindings::TASK_DEAD
    }
}

pub(crate) trait SwitchListener: Send + Sync + 'static {
    /// Runs at each context switch with the run queue locked, so it must not wake a task.
    fn switching(&self, guard: &HookGuard, switch: Switch<'_>);
}

impl<T: SwitchListener> Probe<T> {
    pub(crate) fn on_switch(listener: Arc<T>) -> Result<Self> {
        // SAFETY: The function has the signature of that tracepoint.
        unsafe { Self::attach(c"sched_switch", Self::sched_switch as *mut c_void, listener) }
    }

    /// # Safety
    ///
    /// Only `sched_switch` may call this, with a valid `T`.
    #[inline(always)]
    pub(super) unsafe extern "C" fn sched_switch(
        listener: *mut c_void,
        is_preemption: bool,
        previous: *mut bindings::task_struct,
        next: *mut bindings::task_struct,
        state: c_uint,
    ) {
        // SAFETY: The tracepoint passes valid pointers, from the scheduler with interrupts off.
        let (listener, previous, next, guard) = unsafe {
            (
                &*listener.cast::<T>(),
                task::from_raw(previous),
                task::from_raw(next),
                HookGuard::assume(),
            )
        };
        // INVARIANT: `next` is on this locked run queue, and gets the CPU only after the probe.
        let switch = Switch {
            previous,
            next,
            is_preemption,
            state,
        };
        listener.switching(&guard, switch);
    }
}
