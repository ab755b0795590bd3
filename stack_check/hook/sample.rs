// SPDX-License-Identifier: GPL-2.0

//! The part of the hook that samples calls for lean mode.

use super::Checker;
use crate::{
    arch::Call,
    kapi::sync::cpu_local::HookGuard,
    stack_check::{search::Outcome, Scratch},
};
use core::sync::atomic::Ordering::Relaxed;

impl Checker {
    /// Counts a call of a burst, and the first time that it is made adds its chain.
    #[inline(never)]
    pub(super) fn add_sample(&self, guard: &HookGuard, scratch: &mut Scratch, call: &Call<'_>) {
        let tracer = &*self.tracer;
        let Some(mut tables) = tracer.tables.lock(guard).filter(|_| tracer.is_sampling()) else {
            return;
        };
        if tracer.calls_to_sample.fetch_sub(1, Relaxed) == 1 {
            tracer.update_limits(&tables);
        }
        let (callee, caller) = (call.address(), call.caller());
        let counted = tables
            .samples
            .as_mut()
            .and_then(|it| it.count(callee, caller));
        drop(tables);

        let stored = match counted {
            Some(true) => self.add_frames(guard, scratch, call),
            Some(false) => Some(()),
            None => None,
        };
        if stored.is_none() {
            tracer.stats.samples_dropped.count();
        }
    }

    fn add_frames(&self, guard: &HookGuard, scratch: &mut Scratch, call: &Call<'_>) -> Option<()> {
        let outcome = (call.on_stack()).map(|(_, stack)| self.search(guard, scratch, &stack));
        let mut tables = self.tracer.tables.lock(guard)?;
        let (samples, callee, caller) = (tables.samples.as_mut()?, call.address(), call.caller());
        match outcome {
            // A context switch makes a few calls on the next task's stack, as deep as that slept.
            None => samples.add_frame(callee, caller, 0),
            Some(Outcome::InsideHook) => samples.uncount(callee, caller),
            Some(_) => samples.add_chain(&scratch.chain, caller),
        }
    }
}
