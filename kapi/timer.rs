// SPDX-License-Identifier: GPL-2.0

//! A high-resolution timer on each CPU, and the code that it interrupts.

use super::{bindings, sync::cpu_local::HookGuard};
use core::ptr;
use kernel::{error::from_err_ptr, ffi::c_void, prelude::*, sync::Arc};

/// What [`CpuTimers`] call, on the timer's CPU with interrupts off. Times are `CLOCK_MONOTONIC`.
pub(crate) trait TimerListener: Send + Sync + 'static {
    /// Returns the first expiry. It runs again when the CPU has been offline.
    fn starting(&self) -> u64;

    /// Runs in a hard interrupt, also on `PREEMPT_RT`, and returns the next expiry.
    fn expired(&self, preemption: Preemption) -> u64;

    fn stopped(&self);
}

/// Whether the code that a timer interrupted can be preempted, if it is the kernel's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Preemption {
    On,
    /// It has turned preemption or softirqs off, or this kernel preempts nothing.
    Off,
    InSoftirq,
}

impl Preemption {
    /// Only for a timer's callback, before anything has changed the preemption count.
    fn of_interrupted() -> Self {
        // SAFETY: These only read the preemption count.
        let (in_softirq, is_atomic) = unsafe {
            (
                bindings::rst_interrupted_softirq(),
                bindings::rst_interrupted_atomic(),
            )
        };
        if in_softirq {
            Self::InSoftirq
        } else if is_atomic || !is_kernel_preemptible() {
            Self::Off
        } else {
            Self::On
        }
    }
}

/// What the running hard interrupt has interrupted.
#[derive(Clone, Copy)]
pub(crate) enum Interrupted {
    User,
    Kernel { address: usize, in_softirq: bool },
}

impl Interrupted {
    /// Returns `None` outside a hard interrupt, and in one that does not publish its registers.
    pub(crate) fn get(_: &HookGuard) -> Option<Self> {
        // SAFETY: Interrupts are off, so the registers are this CPU's and stay valid.
        match unsafe { bindings::rst_interrupted_address() } {
            bindings::RST_INTERRUPTED_UNKNOWN => None,
            bindings::RST_INTERRUPTED_USER => Some(Self::User),
            address => Some(Self::Kernel {
                address,
                // SAFETY: This only reads the preemption count.
                in_softirq: unsafe { bindings::rst_interrupted_softirq() },
            }),
        }
    }
}

/// Whether the preemption model, which can change at run time, preempts the kernel's own code.
pub(crate) fn is_kernel_preemptible() -> bool {
    // SAFETY: This only reads a variable.
    unsafe { bindings::rst_kernel_is_preemptible() }
}

/// Without them a timer waits for the scheduler's next tick.
pub(crate) fn has_high_resolution_timers() -> bool {
    // SAFETY: This only reads a variable.
    unsafe { bindings::rst_has_high_resolution_timers() }
}

/// Runs a timer on each CPU that is online, and on those that come, until it is dropped.
///
/// # Invariants
///
/// `raw` is from `rst_cpu_timers_start()`, whose data is `*_listener`.
pub(crate) struct CpuTimers<T> {
    raw: *mut c_void,
    _listener: Arc<T>,
}

// SAFETY: Any thread may stop the timers.
unsafe impl<T: Send + Sync> Send for CpuTimers<T> {}

impl<T: TimerListener> CpuTimers<T> {
    pub(crate) fn start(listener: Arc<T>) -> Result<Self> {
        let ops = bindings::rst_timer_ops {
            starting: Some(Self::starting),
            expired: Some(Self::expired),
            stopped: Some(Self::stopped),
            data: ptr::from_ref::<T>(&listener).cast(),
        };
        // SAFETY: The helper copies `ops`, and the listener lives until `drop` has stopped the timers.
        let raw = from_err_ptr(unsafe { bindings::rst_cpu_timers_start(&ops) })?;
        // INVARIANT: Started above.
        Ok(Self {
            raw,
            _listener: listener,
        })
    }

    /// # Safety
    ///
    /// `listener` is a valid `T`.
    unsafe extern "C" fn starting(listener: *const c_void) -> u64 {
        // SAFETY: By the function's requirements.
        unsafe { &*listener.cast::<T>() }.starting()
    }

    /// # Safety
    ///
    /// `listener` is a valid `T`.
    unsafe extern "C" fn expired(listener: *const c_void) -> u64 {
        // SAFETY: By the function's requirements.
        unsafe { &*listener.cast::<T>() }.expired(Preemption::of_interrupted())
    }

    /// # Safety
    ///
    /// `listener` is a valid `T`.
    unsafe extern "C" fn stopped(listener: *const c_void) {
        // SAFETY: By the function's requirements.
        unsafe { &*listener.cast::<T>() }.stopped();
    }
}

impl<T> Drop for CpuTimers<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the timers were started. No callback runs after this call.
        unsafe { bindings::rst_cpu_timers_stop(self.raw) };
    }
}
