// SPDX-License-Identifier: GPL-2.0

//! The code that runs inside traced functions: which calls to skip, and unwinding the others.

mod sample;
mod store;
mod through;

use super::{
    call_table::Edge,
    chain::Chain,
    search::{search, Outcome},
    warning::Warning,
    Calls, Scratch, Tracer,
};
use crate::{
    arch::{
        self,
        hook::{ignoring_own_calls, Binding, Handler, Next, Trampolines},
        layout::{Frame, Step},
        Call, OnStack, StackKind,
    },
    kapi::{
        cpu,
        notifier::CrashListener,
        sync::{
            cpu_local::{EnterError, HookGuard, IrqState},
            deferred::Deferred,
        },
        task,
    },
};
use core::sync::atomic::Ordering::Relaxed;
use kernel::{prelude::*, sync::Arc};

/// What the hook does only if it has enough stack left, so as not to cause an overflow itself.
#[derive(Clone, Copy)]
enum Work {
    /// An overflow under the lock would keep the tables from the console.
    Lock,
    Unwind,
    /// Symbols tell runners-up apart.
    LookUp,
}

impl Work {
    #[inline]
    fn has_room(self, call: &Call<'_>) -> bool {
        // Sanitizers enlarge the frames, and without ORC the unwinder looks up symbols.
        let is_large = cfg!(any(CONFIG_KASAN, CONFIG_LOCKDEP, not(CONFIG_UNWINDER_ORC)));
        let to_unwind = if is_large { 2048 } else { 768 };
        call.has_room_for(match self {
            Self::Lock => to_unwind / 2,
            Self::Unwind => to_unwind,
            Self::LookUp => to_unwind * 2,
        })
    }
}

/// The handler of the trampolines.
pub(crate) struct Checker {
    tracer: Arc<Tracer>,
    warning: Deferred<Warning>,
}

#[inline]
fn edge(call: &Call<'_>, kind: StackKind) -> Edge {
    Edge {
        site: call.caller(),
        callee: call.address(),
        on_irq_stack: kind == StackKind::Irq,
    }
}

impl Binding for Trampolines {
    type Handler = Checker;
}

impl Handler for Checker {
    /// Whether the call would change no table. This takes no lock.
    #[inline(always)]
    fn can_skip(&self, call: &Call<'_>) -> bool {
        let tracer = &*self.tracer;
        if tracer.is_paused.load(Relaxed) {
            return true;
        }
        match &tracer.through {
            None => !tracer.is_sampling() && self.is_known(call),
            Some(through) => !call.is_through_ftrace() && self.can_skip_through(through, call),
        }
    }

    #[inline]
    fn examine(&self, call: &Call<'_>) -> Next {
        if let Some(through) = &self.tracer.through {
            return self.examine_through(through, call);
        }
        if self.tracer.is_sampling() && Work::Lock.has_room(call) {
            // A call that cannot be examined is no sample, and the burst takes another.
            let _ = self.enter(call, |guard, scratch| self.add_sample(guard, scratch, call));
            if self.is_known(call) {
                return Next::Resume;
            }
        }
        self.under_guard(call, |guard, scratch| match call.on_stack() {
            Some((kind, stack)) => self.update_tables(guard, scratch, kind, &stack),
            None => {
                self.count_other_stack(guard, call);
                Next::Resume
            }
        })
    }

    #[cold]
    #[inline(never)]
    fn sample(&self, call: &Call<'_>) {
        // The caller repeats until it has enough samples, so one may be lost.
        let _ = self.enter(call, |guard, scratch| {
            self.unwind(guard, scratch, &call.on_stack()?.1);
            let mut tables = self.tracer.tables.lock(guard)?;
            let random_offset = &mut tables.recording.as_mut()?.random_offset;
            random_offset.add_sample(&scratch.chain);
            Some(())
        });
    }
}

impl Checker {
    pub(super) fn new(tracer: Arc<Tracer>) -> Result<Self> {
        let warning = Deferred::new(Warning::new(tracer.clone()))?;
        Ok(Self { tracer, warning })
    }

    #[inline]
    fn enter<R>(
        &self,
        call: &Call<'_>,
        work: impl FnOnce(&HookGuard, &mut Scratch) -> R,
    ) -> Result<R, EnterError> {
        let irqs = match call.masked_interrupts() {
            true => IrqState::MaskedUntraced,
            false => IrqState::Traced,
        };
        (self.tracer.scratch).enter_from(irqs, |guard, scratch| {
            ignoring_own_calls(guard, call, || work(guard, scratch))
        })
    }

    /// Examines a call with `work`, or counts why that cannot be done.
    #[inline]
    fn under_guard(
        &self,
        call: &Call<'_>,
        work: impl FnOnce(&HookGuard, &mut Scratch) -> Next,
    ) -> Next {
        let stats = &*self.tracer.stats;
        match self.enter(call, work) {
            Ok(Next::Resume) | Err(EnterError::Nested) => {}
            Ok(Next::Bug) => return self.report_overflow(),
            Err(EnterError::Nmi) => stats.skipped_nmi.count(),
            Err(EnterError::RcuIdle) => stats.skipped_rcu_idle.count(),
        }
        Next::Resume
    }

    /// Whether the tables have all that the call would give them.
    #[inline(always)]
    fn is_known(&self, call: &Call<'_>) -> bool {
        let tracer = &*self.tracer;
        let Some((kind, stack)) = call.on_stack() else {
            // Every context switch comes this way, so it has to be quick.
            return call.depth_on_any_task_stack() <= tracer.limits.any_task_call.load(Relaxed)
                && cpu::in_task();
        };
        let depth = stack.depth();
        if depth > kind.of(&tracer.limits.deepest).load(Relaxed) {
            false
        } else if depth > kind.of(&tracer.limits.unknown_chain).load(Relaxed) {
            self.is_known_chain(kind, &stack)
        } else if let Some(calls) = &tracer.calls {
            self.is_known_call(calls, call, kind, depth)
        } else {
            let functions = tracer.functions_at(kind, depth);
            functions.map_or(true, |functions| functions.covers(call.address(), depth))
        }
    }

    /// The key of a call in the chain cache. A depth tells chains apart, unless it is random.
    #[inline(always)]
    fn chain_key(&self, kind: StackKind, stack: &OnStack<'_>) -> usize {
        let depth = match self.tracer.random_span(kind) {
            0 => stack.depth(),
            _ => 0,
        };
        let caller = stack.call().caller().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        stack.call().address().wrapping_add(caller) ^ (depth << 32) ^ kind as usize
    }

    #[inline(always)]
    fn is_known_chain(&self, kind: StackKind, stack: &OnStack<'_>) -> bool {
        let (key, word) = (self.chain_key(kind, stack), |at| stack.any_word(at));
        self.tracer.chain_cache.contains(key, stack.depth(), word)
    }

    /// Counts a call on another stack. The call cache takes that for a task's, as in a context switch.
    fn count_other_stack(&self, guard: &HookGuard, call: &Call<'_>) {
        let tracer = &*self.tracer;
        tracer.stats.skipped_other_stack.count();
        if let Some(calls) = tracer.calls.as_ref().filter(|_| cpu::in_task()) {
            if let Some(_tables) = tracer.tables.lock(guard) {
                self.add_call(call, StackKind::Task, 0);
            }
            self.cache(calls, call, StackKind::Task, call.depth_on_any_task_stack());
        }
    }

    /// Unwinds a call if that can change a table, and stores what it finds.
    #[inline]
    fn update_tables(
        &self,
        guard: &HookGuard,
        scratch: &mut Scratch,
        kind: StackKind,
        stack: &OnStack<'_>,
    ) -> Next {
        let tracer = &*self.tracer;
        let depth = stack.depth();
        let may_be_runner_up = depth > kind.of(&tracer.limits.unknown_chain).load(Relaxed);
        let needs_chain = depth > tracer.max_size(kind)
            || (may_be_runner_up || self.may_raise(kind, stack))
                && !(tracer.random_span(kind) != 0 && self.is_known_chain(kind, stack));
        if !needs_chain && tracer.calls.is_none() {
            return Next::Resume;
        }
        if !Work::Lock.has_room(stack.call()) {
            return self.raise_maximum_without_lock(guard, kind, depth);
        }
        let outcome = needs_chain.then(|| self.unwind(guard, scratch, stack));
        self.store_call(guard, kind, stack, Some(&mut scratch.chain).zip(outcome))
    }

    /// Takes the lock, and stores a call together with its chain if that was `unwound`.
    #[inline]
    fn store_call(
        &self,
        guard: &HookGuard,
        kind: StackKind,
        stack: &OnStack<'_>,
        unwound: Option<(&mut Chain, Outcome)>,
    ) -> Next {
        let (tracer, depth) = (&*self.tracer, stack.depth());
        let has_chain = unwound.is_some();
        let is_inside_hook = matches!(unwound, Some((_, Outcome::InsideHook)));
        let Some(mut tables) = tracer.tables.lock(guard) else {
            tracer.stats.skipped_lock_busy.count();
            return Next::Resume;
        };
        if tracer.is_paused.load(Relaxed) {
            return Next::Resume;
        }
        let own_depth = if is_inside_hook { 0 } else { depth };
        if let Some(recording) = &mut tables.recording {
            let raise = |known: &mut usize, depth: usize| *known = depth.max(*known);
            raise(kind.of_mut(&mut recording.deepest_call), own_depth);
            raise(kind.of_mut(&mut recording.deepest_with_hook), depth);
        }
        let mut next = Next::Resume;
        if let Some((chain, _)) = unwound.filter(|_| !is_inside_hook) {
            next = self.store_chain(guard, &mut tables, kind, stack, chain);
            if let Some(through) = &tracer.through {
                through.store(
                    tables.entry_points_mut(),
                    (self.maximum(kind), stack),
                    chain,
                    &tracer.stats,
                );
            }
        }
        if has_chain || depth > kind.of(&tracer.limits.deepest).load(Relaxed) {
            tracer.update_limits(&tables);
        }
        self.add_call(stack.call(), kind, own_depth);
        next
    }

    /// All that can be done for a call that has no room to take the lock. No table gets the call.
    #[cold]
    fn raise_maximum_without_lock(&self, guard: &HookGuard, kind: StackKind, depth: usize) -> Next {
        let tracer = &*self.tracer;
        tracer.stats.skipped_no_room.count();
        let is_maximum = depth > kind.of(&tracer.max_size).fetch_max(depth, Relaxed);
        if is_maximum && depth > tracer.warn_size.load(Relaxed) && !self.warning.raise(guard) {
            tracer.stats.warnings_delayed.count();
        }
        match task::current_stack_end_corrupted() {
            true => Next::Bug,
            false => Next::Resume,
        }
    }

    /// Whether this can be the function's deepest entry. Only its chain tells the random offset.
    fn may_raise(&self, kind: StackKind, stack: &OnStack<'_>) -> bool {
        let (tracer, address) = (&*self.tracer, stack.call().address());
        let Some(functions) = tracer.functions_at(kind, stack.depth()) else {
            return false;
        };
        if !functions.has_room_for(address) {
            tracer.stats.functions_dropped.count();
            return false;
        }
        !functions.covers(address, stack.depth() + tracer.random_span(kind))
    }

    /// Adds the call to a recording's table of calls, and to the call cache. Needs the lock.
    fn add_call(&self, call: &Call<'_>, kind: StackKind, depth: usize) {
        let Some(calls) = &self.tracer.calls else {
            return;
        };
        if !calls.table.raise(edge(call, kind), depth) {
            self.tracer.stats.calls_dropped.count();
            self.cache(calls, call, kind, depth);
        }
        self.is_known_call(calls, call, kind, 0);
    }

    /// Whether the call has been this deep before. If so, it goes into the call cache.
    #[inline(always)]
    fn is_known_call(&self, calls: &Calls, call: &Call<'_>, kind: StackKind, depth: usize) -> bool {
        let known = calls.table.depth(edge(call, kind));
        let known = known.filter(|&known| known >= depth);
        known
            .inspect(|&known| self.cache(calls, call, kind, known))
            .is_some()
    }

    #[inline]
    fn cache(&self, calls: &Calls, call: &Call<'_>, kind: StackKind, depth: usize) {
        let limit = kind.of(&self.tracer.limits.known_call).load(Relaxed);
        match &self.tracer.through {
            None => calls.cache.insert(call, kind, depth.min(limit)),
            // The marks catch the deepest chains, of each entry point and of all.
            Some(through) if through.keeps_mark(call) => calls.cache.insert(call, kind, depth),
            Some(_) => {}
        }
    }

    /// Fills the chain of `scratch`.
    #[inline(never)]
    fn search(&self, guard: &HookGuard, scratch: &mut Scratch, stack: &OnStack<'_>) -> Outcome {
        let has_room = Work::Unwind.has_room(stack.call());
        let mut callers = has_room.then(|| scratch.unwinder.callers(guard, stack));
        let outcome = search(
            &mut scratch.chain,
            arch::LAYOUT,
            Frame::at(stack.call().address(), stack.depth()),
            || callers.as_mut().map_or(Step::Lost, |next| next()),
            |depth| stack.return_address(depth),
        );
        scratch.chain.set_epoch(self.tracer.symbols.epoch());
        outcome
    }

    /// As [`Self::search`], and counts what the chain lacks.
    #[inline]
    fn unwind(&self, guard: &HookGuard, scratch: &mut Scratch, stack: &OnStack<'_>) -> Outcome {
        let (stats, outcome) = (&*self.tracer.stats, self.search(guard, scratch, stack));
        match outcome {
            Outcome::Whole => {}
            Outcome::Gaps if Work::Unwind.has_room(stack.call()) => stats.unwind_failed.count(),
            Outcome::Gaps => stats.unwind_no_room.count(),
            Outcome::Truncated => stats.chains_truncated.count(),
            Outcome::InsideHook => stats.skipped_inside_hook.count(),
        }
        outcome
    }

    /// Memory beyond the stack has been overwritten, so nothing can be trusted any more.
    #[cold]
    fn report_overflow(&self) -> Next {
        if self.tracer.crashed.load(Relaxed) {
            return Next::Resume;
        }
        self.tracer.crashing();
        Next::Bug
    }
}
