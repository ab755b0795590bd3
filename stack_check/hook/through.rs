// SPDX-License-Identifier: GPL-2.0

//! The hook of a recording that keeps only the chains through chosen code.

use super::{Checker, Work};
use crate::{
    arch::{hook::Next, stack_marks::Marking, Call, OnStack, StackKind},
    kapi::sync::cpu_local::HookGuard,
    stack_check::{
        search::Outcome,
        through::{Through, Verdict},
        Scratch,
    },
};

impl Checker {
    /// As [`Handler::examine`](crate::arch::hook::Handler::examine), but for any call at all.
    #[inline(never)]
    pub(super) fn examine_through(&self, through: &Through, call: &Call<'_>) -> Next {
        let verdict = call
            .on_stack()
            .map(|(kind, stack)| through.check(kind, &stack));
        if verdict == Some(Verdict::Outside)
            || verdict == Some(Verdict::Inside) && self.is_known(call)
        {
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
