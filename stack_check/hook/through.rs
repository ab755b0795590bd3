// SPDX-License-Identifier: GPL-2.0

//! The hook of a recording that keeps only the chains through chosen code.

use super::{Checker, Work};
use crate::{
    arch::{hook::Next, stack_marks::Marking, Call, OnStack, StackKind},
    kapi::sync::cpu_local::HookGuard,
    stack_check::{
        search::Outcome,
        through::{Maximum, Through, Verdict},
        Scratch,
    },
};
use core::sync::atomic::Ordering::Relaxed;

impl Checker {
    /// As [`Handler::can_skip`](crate::arch::hook::Handler::can_skip), with interrupts masked.
    #[inline(never)]
    pub(super) fn can_skip_through(&self, through: &Through, call: &Call<'_>) -> bool {
        let (Some((kind, stack)), Some(calls)) = (call.on_stack(), &self.tracer.calls) else {
            return false;
        };
        match through.check(self.maximum(kind), &stack) {
            Verdict::Outside => true,
            Verdict::Covered => self.is_known_call(calls, call, kind, stack.depth()),
            Verdict::CoveredIfKnown => {
                stack.depth() <= kind.of(&self.tracer.limits.deepest).load(Relaxed)
                    && self.is_known_chain(kind, &stack)
            }
            Verdict::Unknown => false,
        }
    }

    #[inline]
    pub(super) fn maximum(&self, kind: StackKind) -> Maximum {
        Maximum {
            kind,
            size: self.tracer.max_size(kind),
            random_span: self.tracer.random_span(kind),
        }
    }

    /// As [`Handler::examine`](crate::arch::hook::Handler::examine).
    #[inline(never)]
    pub(super) fn examine_through(&self, through: &Through, call: &Call<'_>) -> Next {
        // Interrupts were still on when such a call was offered for skipping.
        if call.is_through_ftrace() && self.can_skip_through(through, call) {
            return Next::Resume;
        }
        self.under_guard(call, |guard, scratch| {
            if !Work::LookUp.has_room(call) {
                self.tracer.stats.skipped_no_room.count();
            } else if let Some((kind, stack)) = call.on_stack() {
                return self.update_through(through, guard, scratch, kind, &stack);
            } else {
                self.tracer.stats.skipped_other_stack.count();
                through.ignore(call);
            }
            Next::Resume
        })
    }

    fn update_through(
        &self,
        through: &Through,
        guard: &HookGuard,
        scratch: &mut Scratch,
        kind: StackKind,
        stack: &OnStack<'_>,
    ) -> Next {
        let outcome = self.unwind(guard, scratch, stack);
        if outcome == Outcome::InsideHook {
            return Next::Resume;
        }
        let has_chosen = through.learn(stack, &scratch.chain);
        // The frames that the unwinder lost may be the chosen ones.
        let may_have_chosen =
            outcome != Outcome::Whole && matches!(through.marks.get(stack), Marking::Marked(_));
        if !has_chosen && !may_have_chosen {
            through.marks.set(stack, None);
            return Next::Resume;
        }
        self.store_call(guard, kind, stack, Some((&mut scratch.chain, outcome)))
    }
}
