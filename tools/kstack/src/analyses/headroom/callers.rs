// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The callers of a deepest entry that no kept chain has, as far as the observed calls tell.

use std::collections::HashMap;

use super::Step;
use super::calls::Calls;
use super::observed::Start;
use super::seen::{Seen, leads_to};
use crate::model::frame::Kind;
use crate::model::function::Call;
use crate::readers::program::{FunctionId, Program};

/// The most callers that are inferred for one entry.
const MAX_CALLERS: usize = 256;

pub struct Callers<'a, 's> {
    program: &'a Program,
    seen: &'s Seen,
    /// The calls that were made of each function. For one without a hook, those that may have been.
    sites: HashMap<FunctionId, Vec<(FunctionId, &'a Call)>>,
}

impl<'a, 's> Callers<'a, 's> {
    pub fn new(program: &'a Program, seen: &'s Seen, calls: &Calls) -> Self {
        let mut sites: HashMap<_, Vec<_>> = HashMap::new();
        let callers = program.function_ids();
        for caller in callers.filter(|&id| seen.has_calls && seen.has_run(id)) {
            for target in calls.of(caller) {
                let call = &program.function(caller).calls[target.call];
                if target.is_observed || !program.function(target.callee).is_traceable {
                    sites.entry(target.callee).or_default().push((caller, call));
                }
            }
        }
        Self {
            program,
            seen,
            sites,
        }
    }

    /// The callers of `start`, innermost first. Each is the only one whose own deepest entry fits the
    /// depth exactly, or else the only one that was ever deep enough.
    pub(super) fn of(&self, start: &Start<'_>) -> Vec<Step<'a>> {
        let (mut function, mut depth) = (start.context.function, start.entry_depth);
        let next = || {
            let sites = self
                .sites
                .get(&function)
                .filter(|_| start.callers().is_none())?;
            let deepest = |caller| self.seen.deepest_entry(caller, start.stack);
            let fits = sites.iter().filter(|&&(caller, call)| {
                deepest(caller)
                    .is_some_and(|entry| leads_to(self.program, (caller, entry), call, depth))
            });
            let deep_enough = sites.iter().filter(|&&(caller, call)| {
                let is_unseen = !self.program.function(caller).is_traceable;
                is_unseen || deepest(caller).is_some_and(|entry| entry + call.depth >= depth)
            });
            let ((caller, call), entry) = match only_caller(fits) {
                Some(site) => (site, deepest(site.0)?),
                None => only_caller(deep_enough)
                    .and_then(|site| Some((site, depth.checked_sub(site.1.depth)?)))?,
            };
            let kind = self.program.function(caller).layout.kind;
            let step = Step {
                bytes: depth - entry,
                ..Step::new(self.program, caller, Some(call))
            };
            (function, depth) = (caller, entry);
            matches!(kind, Kind::Fixed | Kind::Bounded).then_some(step)
        };
        std::iter::from_fn(next).take(MAX_CALLERS).collect()
    }
}

/// The first of `sites`, if they are all in one function.
fn only_caller<'a: 's, 's>(
    mut sites: impl Iterator<Item = &'s (FunctionId, &'a Call)>,
) -> Option<(FunctionId, &'a Call)> {
    let first = *sites.next()?;
    sites.all(|site| site.0 == first.0).then_some(first)
}
