// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Every call that a prediction may make, with its cost in guesses.

use std::collections::HashMap;

use super::seen::Seen;
use crate::analyses::error_paths::ErrorPaths;
use crate::analyses::pointers::{Basis, Pointers};
use crate::model::function::Callee;
use crate::model::names::Pattern;
use crate::readers::program::{FunctionId, Program};

/// The guesses of a call that joins two chains which did not happen together.
const JOINED: usize = 3;
/// The guesses of a call that a function did not make, although it ran.
const NOT_MADE: usize = 4;

/// How a call's target is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resolution {
    Direct,
    /// The recording has it as a target of this call.
    Observed,
    Stored(Basis),
}

/// One function that one call may reach.
#[derive(Clone)]
pub struct Target {
    /// The index of the call in its function.
    pub call: usize,
    pub callee: FunctionId,
    pub resolution: Resolution,
    pub is_observed: bool,
    pub guesses: usize,
}

/// The targets of each function's calls.
pub struct Calls(HashMap<FunctionId, Vec<Target>>);

impl Calls {
    /// A call costs nothing within the user's own modules, or as a part of a chain that did happen.
    /// Each halving of a pointer's targets is one guess more.
    pub fn new(
        program: &Program,
        (seen, pointers): (&Seen, &Pointers),
        excluded: &[Pattern],
        is_own: impl Fn(FunctionId) -> bool,
    ) -> Self {
        let errors = ErrorPaths::new(program);
        let is_followed = |id: FunctionId| {
            let mut symbols = program.function(id).symbols.iter();
            !errors.has(id)
                && !symbols.any(|it| excluded.iter().any(|glob| glob.matches_symbol(&it.name)))
        };
        let may_have_run = |id| seen.has_run(id) || !program.function(id).is_traceable;
        let targets = |caller: FunctionId| {
            let mut targets = Vec::new();
            let calls = program.function(caller).calls.iter().enumerate();
            for (index, call) in calls.filter(|(_, call)| !call.switches_stack) {
                let direct = program.callee(caller, call);
                let observed = Vec::from_iter(seen.callees((caller, index)));
                let mut add = |callee, resolution, for_pointer: usize| {
                    let is_observed = observed.contains(&callee);
                    let guesses = if is_own(caller) && is_own(callee) {
                        0
                    } else if is_observed {
                        let among = if direct.is_none() {
                            observed.len().ilog2()
                        } else {
                            0
                        };
                        let is_joined = !seen.are_deepest_together(caller, call.depth, callee);
                        among as usize + JOINED * usize::from(is_joined)
                    } else if seen.would_have_seen(program, caller, callee) {
                        for_pointer + NOT_MADE
                    } else if seen.has_calls && seen.has_run(callee) {
                        for_pointer + JOINED
                    } else {
                        for_pointer + 2 - usize::from(may_have_run(callee))
                    };
                    if is_followed(callee) {
                        targets.push(Target {
                            call: index,
                            callee,
                            resolution,
                            is_observed,
                            guesses,
                        });
                    }
                };
                direct
                    .into_iter()
                    .for_each(|it| add(it, Resolution::Direct, 0));
                for &callee in observed.iter().filter(|&&it| Some(it) != direct) {
                    add(callee, Resolution::Observed, 0);
                }
                let Some(stored) = pointers.targets(caller, index) else {
                    continue;
                };
                let resolution = Resolution::Stored(stored.basis.clone());
                for &callee in stored.functions.iter().filter(|it| !observed.contains(it)) {
                    // A target that is known to be in use is no choice among all.
                    let choices = if seen.has_run(callee) || is_own(callee) {
                        1
                    } else {
                        stored.functions.len()
                    };
                    add(callee, resolution.clone(), 1 + choices.ilog2() as usize);
                }
            }
            (caller, targets)
        };
        Self(program.function_ids().map(targets).collect())
    }

    pub fn of(&self, caller: FunctionId) -> &[Target] {
        self.0.get(&caller).map_or(&[], Vec::as_slice)
    }

    /// How many calls of `caller` go through a pointer, and have no known target.
    pub fn unresolved(&self, program: &Program, caller: FunctionId) -> usize {
        let calls = program.function(caller).calls.iter().enumerate();
        let indirect = calls.filter(|(_, call)| call.callee == Callee::Indirect);
        indirect
            .filter(|&(index, _)| self.of(caller).iter().all(|it| it.call != index))
            .count()
    }
}
