// SPDX-License-Identifier: GPL-2.0

//! Asks a CPU to enter the scheduler, and notices when it does.
//!
//! `sched_switch` stays silent if the same task goes on, and `__schedule()` cannot be traced. So an
//! ftrace callback is put on the function by which it tells RCU.

use super::ftrace::{Callback, Entry, Ops, OpsState};
use crate::kapi::{bindings, sync::cpu_local::HookGuard};
use kernel::{prelude::*, sync::Arc};

/// Makes this CPU enter the scheduler at its next chance, as a waking task would.
pub(crate) fn set_need_resched(_: &HookGuard) {
    // SAFETY: Interrupts are off, so the flag and the preemption count are of the same task.
    unsafe { bindings::rst_set_need_resched() };
}

/// Whether this CPU has been asked to enter the scheduler, and has not done so yet.
pub(crate) fn need_resched(_: &HookGuard) -> bool {
    // SAFETY: This only reads from `current`.
    unsafe { bindings::rst_need_resched() }
}

pub(crate) trait ScheduleListener: Send + Sync + 'static {
    /// Runs early in `__schedule()`, which `return_address` is in.
    fn scheduling(&self, return_address: usize);
}

struct Forward<T>(Arc<T>);

impl<T: ScheduleListener> Callback for Forward<T> {
    fn called(&self, entry: &Entry) {
        self.0.scheduling(entry.caller());
    }
}

/// Calls a [`ScheduleListener`] until it is dropped.
pub(crate) struct ScheduleHook<T: ScheduleListener> {
    _ops: Ops<Forward<T>>,
}

impl<T: ScheduleListener> ScheduleHook<T> {
    pub(crate) fn register(listener: Arc<T>) -> Result<Self> {
        #[cfg(not(CONFIG_TINY_RCU))]
        // SAFETY: This only takes an address.
        let sites = [unsafe { bindings::rst_rcu_note_context_switch_address() }];
        // There it is a macro, around a function that is not exported.
        #[cfg(CONFIG_TINY_RCU)]
        let sites = super::ftrace::matching_sites(b"rcu_qs")?;

        let mut ops = Ops::new(Forward(listener))?;
        ops.make_permanent()?;
        ops.select(&sites, OpsState::On)?;
        Ok(Self { _ops: ops })
    }
}
