// SPDX-License-Identifier: GPL-2.0

//! The code that runs inside traced functions.

use super::{
    chain::Chain,
    runners_up::{Origin, Verdict},
    search::{search, Outcome},
    warning::Warning,
    Kind, Records, Scratch, Tracer,
};
use crate::{
    arch::{
        self,
        hook::{ignoring_own_calls, Handler},
        layout::{Frame, Step},
        Call, OnStack,
    },
    kapi::{
        context::{self, Entered, Refusal},
        deferred::Deferred,
        log,
        notifier::CrashListener,
        task,
    },
};
use core::sync::atomic::Ordering::Relaxed;
use kernel::{prelude::*, sync::Arc};

/// With less stack left than this, unwinding could itself cause the overflow.
///
/// Sanitizers enlarge the frames, and without ORC the unwinder looks up symbols.
const ROOM_TO_UNWIND: usize = if cfg!(any(CONFIG_KASAN, CONFIG_LOCKDEP, not(CONFIG_UNWINDER_ORC))) {
    2048
} else {
    768
};

/// The same for telling runners-up apart, which looks up symbols.
const ROOM_TO_COMPARE: usize = 2 * ROOM_TO_UNWIND;

pub(super) struct Checker {
    tracer: Arc<Tracer>,
    warning: Deferred<Warning>,
}

impl Handler for Checker {
    /// Whether the call is on a task's stack and would change no table. This takes no lock.
    #[inline(always)]
    fn is_old_news(&self, call: &Call<'_>) -> bool {
        let Some(stack) = call.on_task_stack() else {
            return false;
        };
        let tracer = &*self.tracer;
        let (address, depth) = (call.address(), stack.depth());
        if depth > tracer.max_size(Kind::Task) {
            false
        } else if depth > tracer.bar.load(Relaxed) {
            let word = |at| call.task_stack_word(at);
            tracer.seen.contains(address, depth, word)
        } else {
            depth <= tracer.floor.load(Relaxed) || tracer.functions.covers(address, depth)
        }
    }

    #[inline]
    fn examine(&self, call: &Call<'_>) {
        if call.on_task_stack().is_none() && self.is_shallow_elsewhere(call) {
            return;
        }
        let stats = &*self.tracer.stats;
        let examined = self.tracer.scratch.enter(|entered, scratch| {
            ignoring_own_calls(entered, call, || self.place(entered, scratch, call))
        });
        match examined {
            Ok(Health::Sound) | Err(Refusal::Nested) => {}
            Ok(Health::Overrun) => self.stop_the_kernel(),
            Err(Refusal::Nmi) => stats.skipped_nmi.count(),
            Err(Refusal::RcuIdle) => stats.skipped_rcu_idle.count(),
        }
    }
}

impl Checker {
    pub(super) fn new(tracer: Arc<Tracer>) -> Result<Self> {
        let warning = Deferred::new(Warning::new(tracer.clone()))?;
        Ok(Self { tracer, warning })
    }

    #[inline]
    fn is_shallow_elsewhere(&self, call: &Call<'_>) -> bool {
        let tracer = &*self.tracer;
        match call.on_irq_stack() {
            Some(stack) => stack.depth() <= tracer.max_size(Kind::Irq),
            // Every context switch comes this way, so it has to be quick.
            None => call.depth_on_any_task_stack() <= tracer.task_limit() && context::in_task(),
        }
    }

    /// Finds the stack that the call is on, and records it there.
    #[inline]
    fn place(&self, entered: &Entered, scratch: &mut Scratch, call: &Call<'_>) -> Health {
        let (kind, stack) = match call.on_task_stack() {
            Some(stack) => (Kind::Task, Some(stack)),
            None => {
                scratch.unwinder.learn_irq_stack(entered, call);
                (Kind::Irq, call.on_irq_stack())
            }
        };
        match stack {
            Some(stack) => self.record(entered, scratch, kind, &stack),
            None => {
                self.tracer.stats.skipped_other_stack.count();
                Health::Sound
            }
        }
    }

    #[inline]
    fn record(
        &self,
        entered: &Entered,
        scratch: &mut Scratch,
        kind: Kind,
        stack: &OnStack<'_>,
    ) -> Health {
        let tracer = &*self.tracer;
        let depth = stack.depth();
        let above_floor = kind == Kind::Task && depth > tracer.floor.load(Relaxed);
        let contends = above_floor && depth > tracer.bar.load(Relaxed);
        if !contends && depth <= tracer.max_size(kind) {
            if !above_floor {
                return Health::Sound;
            }
            if !tracer.functions.has_room_for(stack.call().address()) {
                tracer.stats.functions_dropped.count();
                return Health::Sound;
            }
        }
        if self.unwind(entered, scratch, stack) == Outcome::Inflated {
            return Health::Sound;
        }

        let Some(mut records) = tracer.records.lock(entered) else {
            tracer.stats.skipped_lock_busy.count();
            return Health::Sound;
        };
        // Another CPU may have gone deeper meanwhile, or a user may have reset the maximum.
        let is_maximum = depth > tracer.max_size(kind);
        if is_maximum {
            self.set_maximum(entered, &mut records, kind, stack, &scratch.chain);
        }
        if above_floor && !tracer.functions.raise(stack.call().address(), depth) {
            tracer.stats.functions_dropped.count();
        }
        // A chain without names would only push out one that has them.
        if contends && stack.has_room_for(ROOM_TO_UNWIND) {
            self.offer(&mut records, stack, &scratch.chain);
        }
        tracer.update_limits(&records);

        if is_maximum && task::current_stack_end_corrupted() {
            Health::Overrun
        } else {
            Health::Sound
        }
    }

    #[inline(never)]
    fn unwind(&self, entered: &Entered, scratch: &mut Scratch, stack: &OnStack<'_>) -> Outcome {
        let stats = &*self.tracer.stats;
        let has_room = stack.has_room_for(ROOM_TO_UNWIND);
        let mut callers = has_room.then(|| scratch.unwinder.callers(entered, stack));
        let outcome = search(
            &mut scratch.chain,
            arch::LAYOUT,
            Frame::at(stack.call().address(), stack.depth()),
            || callers.as_mut().map_or(Step::Lost, |next| next()),
            |depth| stack.return_address(depth),
        );
        scratch.chain.set_epoch(self.tracer.symbols.epoch());
        match outcome {
            Outcome::Whole => {}
            Outcome::Gaps if has_room => stats.unwind_failed.count(),
            Outcome::Gaps => stats.unwind_no_room.count(),
            Outcome::Truncated => stats.chains_truncated.count(),
            Outcome::Inflated => stats.skipped_inside_hook.count(),
        }
        outcome
    }

    #[inline(never)]
    fn set_maximum(
        &self,
        entered: &Entered,
        records: &mut Records,
        kind: Kind,
        stack: &OnStack<'_>,
        chain: &Chain,
    ) {
        let tracer = &*self.tracer;
        let deepest = kind.of_mut(&mut records.deepest);
        if stack.has_room_for(ROOM_TO_UNWIND) {
            deepest.last_unwound.clear();
        } else if deepest.last_unwound.len() == 0 {
            deepest.last_unwound.copy_from(&deepest.chain);
        }
        deepest.chain.copy_from(chain);
        kind.of(&tracer.max_size).store(stack.depth(), Relaxed);

        if stack.depth() > tracer.warn_size.load(Relaxed) {
            if deepest.to_warn_of.len() != 0 {
                tracer.stats.warnings_merged.count();
            }
            if chain.depth() > deepest.to_warn_of.depth() {
                deepest.to_warn_of.copy_from(chain);
            }
            if !self.warning.raise(entered) {
                tracer.stats.warnings_delayed.count();
            }
        }
    }

    #[inline(never)]
    fn offer(&self, records: &mut Records, stack: &OnStack<'_>, chain: &Chain) {
        let tracer = &*self.tracer;
        let (pid, comm) = task::current_identity();
        let origin = Origin {
            time_ns: context::now_ns(),
            pid,
            cpu: context::this_cpu(),
            comm,
        };
        let may_look_up = stack.has_room_for(ROOM_TO_COMPARE);
        let ids = &mut records.function_ids;
        match records
            .runners_up
            .offer(chain, &origin, |at| ids.identify(at, may_look_up))
        {
            Verdict::Refused | Verdict::Listed => {}
            Verdict::Evicted => tracer.stats.top_evicted.count(),
            Verdict::MadeRoom => tracer.seen.forget(),
        }
        let call = stack.call();
        tracer.seen.insert(
            call.address(),
            stack.depth(),
            chain,
            |depth| task::THREAD_SIZE.wrapping_sub(stack.return_slot(depth)),
            |at| call.task_stack_word(at),
        );
    }

    /// Memory beyond the stack has been overwritten, so nothing can be trusted any more.
    #[cold]
    fn stop_the_kernel(&self) {
        if !self.tracer.crashed.load(Relaxed) {
            self.tracer.crashing();
            log::bug();
        }
    }
}

/// The state of the end marker of the running task's stack.
enum Health {
    Sound,
    Overrun,
}
