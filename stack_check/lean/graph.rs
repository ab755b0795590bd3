// SPDX-License-Identifier: GPL-2.0

//! Chooses which functions of a call graph to unhook.
//!
//! A *gap* is a path from one unhooked function to another that passes no hook. It may pass code that
//! cannot be traced, and may join calls that were never on a stack together. Functions are tried in
//! turn, and one stays hooked if it would make a gap larger than the bound. So every cycle keeps a
//! hook.

use crate::kapi::alloc::{array, Array};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum HookState {
    /// The function has no call site.
    Absent,
    On,
    Off,
}

/// A call from one function to another, which are given by their indexes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) struct Call {
    pub(crate) caller: usize,
    pub(crate) callee: usize,
    /// From the caller's entry to the callee's.
    pub(crate) bytes: u32,
}

struct Search<'a> {
    calls: &'a [Call],
    bound: u32,
    /// For each function, the longest path to it from an unhooked one, with no hook in between.
    /// Anything beyond the bound is stored as one more than it.
    longest: Array<Option<u32>>,
    /// The functions whose callees have yet to hear of a longer path, and a flag for each.
    pending: Array<usize>,
    is_pending: Array<bool>,
}

impl Search<'_> {
    /// Extends the paths to `first` through it. Returns `None` if that makes a gap too large.
    fn unhook(&mut self, first: usize, hooks: &[HookState]) -> Option<()> {
        let longest = self.longest.get_mut(first)?.get_or_insert(0);
        (*longest <= self.bound).then_some(())?;
        self.is_pending.fill(false);
        *self.pending.first_mut()? = first;
        let mut len = 1;
        while len > 0 {
            len -= 1;
            let caller = *self.pending.get(len)?;
            *self.is_pending.get_mut(caller)? = false;
            let start = self.calls.partition_point(|call| call.caller < caller);
            let calls = self.calls.get(start..)?.iter();
            for call in calls.take_while(|call| call.caller == caller) {
                // A call counts for something, or a cycle of empty frames would pass.
                let bytes = (*self.longest.get(caller)?)?.saturating_add(call.bytes.max(1));
                let bytes = Some(bytes.min(self.bound + 1));
                let (hook, known) = (*hooks.get(call.callee)?, self.longest.get_mut(call.callee)?);
                if bytes <= *known {
                    continue;
                }
                *known = bytes;
                if hook == HookState::Off && bytes > Some(self.bound) {
                    return None;
                }
                let is_pending = self.is_pending.get_mut(call.callee)?;
                if hook != HookState::On && !core::mem::replace(is_pending, true) {
                    *self.pending.get_mut(len)? = call.callee;
                    len += 1;
                }
            }
        }
        Some(())
    }
}

/// Turns off as many of the `wanted` hooks as `bound` allows, the earlier ones first.
///
/// No hook is off yet, and `calls` is sorted. Returns `None` if there is no memory.
pub(crate) fn unhook(
    hooks: &mut [HookState],
    calls: &[Call],
    wanted: impl Iterator<Item = usize>,
    bound: u32,
) -> Option<()> {
    let mut accepted = array(hooks.len(), || None)?;
    let mut search = Search {
        calls,
        bound,
        longest: array(hooks.len(), || None)?,
        pending: array(hooks.len(), || 0)?,
        is_pending: array(hooks.len(), || false)?,
    };
    for function in wanted {
        *hooks.get_mut(function)? = HookState::Off;
        let (from, to) = match search.unhook(function, hooks) {
            Some(()) => (&search.longest, &mut accepted),
            None => {
                *hooks.get_mut(function)? = HookState::On;
                (&accepted, &mut search.longest)
            }
        };
        to.iter_mut()
            .zip(from.iter())
            .for_each(|(to, from)| *to = *from);
    }
    Some(())
}
