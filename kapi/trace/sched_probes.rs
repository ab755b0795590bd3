// SPDX-License-Identifier: GPL-2.0

//! Probes on the tracepoints for creating, switching, waking, moving and freeing a task, and for
//! its waits for locks.

use super::tracepoint::{Probe, Switch, SwitchListener};
use crate::kapi::{
    bindings,
    sync::cpu_local::HookGuard,
    task::{
        self,
        lock::Lock,
        sched::{state_bits, SleepState},
        TaskExt,
    },
};
use core::sync::atomic::{AtomicBool, Ordering};
use kernel::{
    ffi::{c_int, c_uint, c_void},
    prelude::*,
    sync::Arc,
    task::Task,
};

/// Why a task leaves its CPU.
#[derive(Clone, Copy)]
pub(crate) enum SwitchReason {
    /// It was preempted, yielded, or had a signal pending when it tried to sleep.
    Runnable,
    Sleep(SleepState),
    Exit,
}

impl Switch<'_> {
    #[inline]
    pub(crate) fn reason(&self) -> SwitchReason {
        // In Linux 6.12, `state` is stale if a pending signal cancelled the sleep.
        if self.is_final() {
            SwitchReason::Exit
        } else if self.is_preemption || self.state == 0 || state_bits(self.previous()) == 0 {
            SwitchReason::Runnable
        } else {
            SwitchReason::Sleep(SleepState::of(self.previous(), self.state))
        }
    }
}

/// Returns `CLOCK_MONOTONIC`, give or take a microsecond, and the CPU. [`now_ns`] costs far more.
///
/// [`now_ns`]: crate::kapi::cpu::now_ns
#[inline]
pub(crate) fn probe_clock(_: &HookGuard) -> (u64, u32) {
    // SAFETY: Interrupts are off, so nothing else uses this CPU's last reading.
    let moment = unsafe { bindings::rst_probe_clock() };
    (moment.ns, moment.cpu)
}

/// None of the methods may sleep.
pub(crate) trait SchedListener: SwitchListener {
    /// Tells whether to report a switch. This runs at every one, so it must be cheap.
    fn wants_switch(&self, previous: &Task, next: &Task) -> bool;

    /// Tells whether to call [`Self::waking`]. This runs at every wake-up, so it must be cheap.
    fn wants_waking(&self, task: &Task) -> bool;

    /// The running context is waking `task`, which may not have left its CPU yet.
    ///
    /// This runs under the scheduler's locks. It must wake no task, which also prevents recursion.
    fn waking(&self, guard: &HookGuard, task: &Task);

    /// `task` is about to move to another CPU. This runs under the scheduler's locks.
    fn migrating(&self, guard: &HookGuard, task: &Task);

    /// The running task is about to sleep on `lock`. This can repeat before [`Self::lock_wait_ends`].
    fn lock_wait_begins(&self, task: &Task, lock: Lock);

    /// A wait for the lock at `address` has ended. That may be a spinlock, in any context.
    fn lock_wait_ends(&self, task: &Task, address: usize);

    /// `parent` is running, with interrupts on, and `child` is yet to run.
    fn created(&self, parent: &Task, child: &Task);

    /// `task` is dead and reaped, and is about to drop its reference to itself. Interrupts are on.
    fn freeing(&self, task: &Task);
}

/// While this is set, and for a grace period after, every switch notes the task that it runs.
static KNOWS_RUNNING_TASKS: AtomicBool = AtomicBool::new(false);

/// Returns the task that runs on `cpu`, while [`Probes`] exist. During a switch, that is the old one.
pub(crate) fn running_on(_: &HookGuard, cpu: u32) -> Option<&Task> {
    if !KNOWS_RUNNING_TASKS.load(Ordering::Acquire) {
        return None;
    }
    // SAFETY: The helper checks the CPU's number.
    let task = unsafe { bindings::rst_running_task(cpu) };
    // SAFETY: The pointer changes before a task's last switch, and the task drops its reference to
    // itself a grace period after that. Interrupts are off for the lifetime of the result.
    (!task.is_null()).then(|| unsafe { task::from_raw(task) })
}

/// Calls a listener until it is dropped. Only one may exist at a time.
pub(crate) struct Probes<T> {
    /// Each waits for a grace period as it is dropped, so the probe on switches comes last.
    _attached: [Probe<T>; 7],
}

impl<T> Drop for Probes<T> {
    fn drop(&mut self) {
        KNOWS_RUNNING_TASKS.store(false, Ordering::Relaxed);
    }
}

impl<T: SchedListener> Probes<T> {
    pub(crate) fn attach(listener: &Arc<T>) -> Result<Self> {
        // SAFETY: Each function below has the signature of the tracepoint that is named with it.
        let attach = |name, function| unsafe { Probe::attach(name, function, listener.clone()) };
        // A wake-up without its switch is harmless, and so is the end of a wait without its start.
        let attached = [
            attach(c"sched_waking", Self::sched_waking as *mut c_void)?,
            attach(c"sched_migrate_task", Self::migrate_task as *mut c_void)?,
            attach(c"contention_end", Self::contention_end as *mut c_void)?,
            attach(c"contention_begin", Self::contention_begin as *mut c_void)?,
            // Unlike sched_process_fork, this sees the workers of io_uring and vhost.
            attach(c"task_newtask", Self::task_newtask as *mut c_void)?,
            attach(c"sched_process_free", Self::process_free as *mut c_void)?,
            attach(c"sched_switch", Self::sched_switch as *mut c_void)?,
        ];
        // SAFETY: This is process context.
        unsafe { bindings::rst_find_running_tasks() };
        KNOWS_RUNNING_TASKS.store(true, Ordering::Release);
        Ok(Self {
            _attached: attached,
        })
    }

    /// # Safety
    ///
    /// Only `sched_switch` may call this, with a valid `T`.
    unsafe extern "C" fn sched_switch(
        listener: *mut c_void,
        is_preemption: bool,
        previous: *mut bindings::task_struct,
        next: *mut bindings::task_struct,
        state: c_uint,
    ) {
        // SAFETY: The tracepoint passes valid pointers, with interrupts off.
        unsafe {
            match (*listener.cast::<T>())
                .wants_switch(task::from_raw(previous), task::from_raw(next))
            {
                true => Self::report_switch(listener, is_preemption, previous, next, state),
                false => bindings::rst_set_running_task(next),
            }
        }
    }

    /// This is out of line so that its caller saves no registers for a switch that is not wanted.
    ///
    /// # Safety
    ///
    /// The arguments are those of a running `sched_switch`.
    #[inline(never)]
    unsafe extern "C" fn report_switch(
        listener: *mut c_void,
        is_preemption: bool,
        previous: *mut bindings::task_struct,
        next: *mut bindings::task_struct,
        state: c_uint,
    ) {
        // SAFETY: These are the tracepoint's arguments. The second call writes a per-CPU variable.
        unsafe {
            Probe::<T>::sched_switch(listener, is_preemption, previous, next, state);
            bindings::rst_set_running_task(next);
        }
    }

    /// # Safety
    ///
    /// Only `sched_migrate_task` may call this, with a valid `T`.
    unsafe extern "C" fn migrate_task(
        listener: *mut c_void,
        task: *mut bindings::task_struct,
        _destination: c_int,
    ) {
        // SAFETY: The tracepoint passes valid pointers, under a scheduler's lock with interrupts off.
        unsafe { (*listener.cast::<T>()).migrating(&HookGuard::assume(), task::from_raw(task)) };
    }

    /// # Safety
    ///
    /// Only `contention_begin` may call this, with a valid `T`.
    unsafe extern "C" fn contention_begin(listener: *mut c_void, lock: *mut c_void, flags: c_uint) {
        // SAFETY: The tracepoint passes the pointer that it was given.
        let listener = unsafe { &*listener.cast::<T>() };
        if let Some(lock) = Lock::contended(lock as usize, flags) {
            task::with_current(|task| listener.lock_wait_begins(task, lock));
        }
    }

    /// # Safety
    ///
    /// Only `contention_end` may call this, with a valid `T`.
    unsafe extern "C" fn contention_end(listener: *mut c_void, lock: *mut c_void, _error: c_int) {
        // SAFETY: The tracepoint passes the pointer that it was given.
        let listener = unsafe { &*listener.cast::<T>() };
        task::with_current(|task| listener.lock_wait_ends(task, lock as usize));
    }

    /// # Safety
    ///
    /// Only `sched_waking` may call this, with a valid `T`.
    unsafe extern "C" fn sched_waking(listener: *mut c_void, task: *mut bindings::task_struct) {
        // SAFETY: The tracepoint passes valid pointers.
        let (listener, task) = unsafe { (&*listener.cast::<T>(), task::from_raw(task)) };
        if listener.wants_waking(task) {
            // SAFETY: The caller is `sched_waking`.
            unsafe { Self::report_waking(listener, task) };
        }
    }

    /// This is out of line so that its caller saves no registers for a wake-up that is not wanted.
    ///
    /// # Safety
    ///
    /// `sched_waking` is running for `task`.
    #[inline(never)]
    unsafe fn report_waking(listener: &T, task: &Task) {
        // Waking the running task ends no sleep, and can be done with interrupts on.
        if task.address() != task::with_current(Task::address) {
            // SAFETY: Any other task is woken under its `pi_lock`, with interrupts off.
            listener.waking(&unsafe { HookGuard::assume() }, task);
        }
    }

    /// # Safety
    ///
    /// Only `task_newtask` may call this, with a valid `T`.
    unsafe extern "C" fn task_newtask(
        listener: *mut c_void,
        child: *mut bindings::task_struct,
        _flags: u64,
    ) {
        // SAFETY: The tracepoint passes valid pointers.
        let (listener, child) = unsafe { (&*listener.cast::<T>(), task::from_raw(child)) };
        if !child.is_idle_task() {
            task::with_current(|parent| listener.created(parent, child));
        }
    }

    /// # Safety
    ///
    /// Only `sched_process_free` may call this, with a valid `T`.
    unsafe extern "C" fn process_free(listener: *mut c_void, task: *mut bindings::task_struct) {
        // SAFETY: The tracepoint passes valid pointers, before the task drops its own reference.
        let (listener, task) = unsafe { (&*listener.cast::<T>(), task::from_raw(task)) };
        listener.freeing(task);
    }
}
