// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Every call that a prediction may make, with its cost in guesses.

use std::collections::{HashMap, HashSet};

use super::MAX_GUESSES;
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
    /// The caller ran without making it, so a prediction takes it only for a good many bytes.
    pub must_gain: bool,
}

/// The targets of each function's calls.
pub struct Calls(HashMap<FunctionId, Vec<Target>>);

impl Target {
    /// Whether a prediction of more than low confidence may take it.
    pub fn is_followed(&self) -> bool {
        self.guesses <= MAX_GUESSES
    }
}

/// What the cost of a call depends on.
struct Evidence<'a, F> {
    program: &'a Program,
    seen: &'a Seen,
    pointers: &'a Pointers,
    is_own: F,
    with_one_caller: HashSet<FunctionId>,
}

impl<F: Fn(FunctionId) -> bool> Evidence<'_, F> {
    /// A call costs nothing within the user's own modules, or as a part of a chain that did happen.
    /// Each halving of a pointer's targets is one guess more.
    fn targets(&self, caller: FunctionId, index: usize) -> Vec<Target> {
        let (program, seen, is_own) = (self.program, self.seen, &self.is_own);
        let call = &program.function(caller).calls[index];
        let direct = program.callee(caller, call);
        let observed = Vec::from_iter(seen.callees((caller, index)));
        let mut targets = Vec::new();
        let mut add = |callee, resolution, for_pointer: usize| {
            let is_observed = observed.contains(&callee);
            let is_not_made = !is_observed && seen.would_have_seen(program, caller, callee);
            let guesses = if is_own(caller) && is_own(callee) {
                0
            } else if is_observed {
                let among = direct.map_or(observed.len().ilog2(), |_| 0);
                let is_joined = !seen.are_deepest_together(program, (caller, call), callee);
                among as usize + JOINED * usize::from(is_joined)
            } else if is_not_made {
                for_pointer + NOT_MADE
            } else if seen.has_run(callee) {
                for_pointer + if seen.has_calls { JOINED } else { 1 }
            } else {
                for_pointer + 1 + usize::from(program.function(callee).is_traceable)
            };
            targets.push(Target {
                call: index,
                callee,
                resolution,
                is_observed,
                guesses,
                must_gain: is_not_made && !is_own(callee),
            });
        };
        if let Some(callee) = direct {
            add(callee, Resolution::Direct, 0);
        }
        for &callee in observed.iter().filter(|&&it| Some(it) != direct) {
            add(callee, Resolution::Observed, 0);
        }
        if let Some(stored) = self.pointers.targets(caller, index) {
            let resolution = Resolution::Stored(stored.basis.clone());
            for &callee in stored.functions.iter().filter(|it| !observed.contains(it)) {
                // A target that is known to be in use is no choice among all.
                let is_in_use = seen.has_run(callee) || is_own(callee);
                let choices = if is_in_use { 1 } else { stored.functions.len() };
                add(callee, resolution.clone(), 1 + choices.ilog2() as usize);
            }
        }
        self.rule_out_callbacks(caller, &mut targets);
        targets
    }

    /// A target that is in no table of operations comes with an object, such as a notifier chain,
    /// which the caller's caller chooses. With several of each, nothing tells which belong together.
    fn rule_out_callbacks(&self, caller: FunctionId, targets: &mut [Target]) {
        if targets.len() < 2 || self.with_one_caller.contains(&caller) {
            return;
        }
        for target in targets {
            let is_callback = target.resolution != Resolution::Direct
                && !self.pointers.in_tables.contains(&target.callee);
            if is_callback && !(self.is_own)(target.callee) {
                target.guesses = MAX_GUESSES + 1;
            }
        }
    }
}

impl Calls {
    pub fn new(
        program: &Program,
        (seen, pointers): (&Seen, &Pointers),
        excluded: &[Pattern],
        is_own: impl Fn(FunctionId) -> bool,
    ) -> Self {
        let errors = ErrorPaths::new(program);
        let is_allowed = |id: FunctionId| {
            let mut symbols = program.function(id).symbols.iter();
            !errors.has(id)
                && !symbols.any(|it| excluded.iter().any(|glob| glob.matches_symbol(&it.name)))
        };
        let evidence = Evidence {
            program,
            seen,
            pointers,
            is_own,
            with_one_caller: seen.with_one_caller(),
        };
        let targets = |caller: FunctionId| {
            let calls = program.function(caller).calls.iter().enumerate();
            let targets = (calls.filter(|(_, call)| !call.switches_stack))
                .flat_map(|(index, _)| evidence.targets(caller, index));
            (caller, targets.filter(|it| is_allowed(it.callee)).collect())
        };
        Self(program.function_ids().map(targets).collect())
    }

    pub fn of(&self, caller: FunctionId) -> &[Target] {
        self.0.get(&caller).map_or(&[], Vec::as_slice)
    }

    /// How many calls of `caller` go through a pointer, and have no target that is followed.
    pub fn unresolved(&self, program: &Program, caller: FunctionId) -> usize {
        let calls = program.function(caller).calls.iter().enumerate();
        let indirect = calls.filter(|(_, call)| call.callee == Callee::Indirect);
        let followed = || self.of(caller).iter().filter(|it| it.is_followed());
        indirect
            .filter(|&(index, _)| followed().all(|it| it.call != index))
            .count()
    }
}
