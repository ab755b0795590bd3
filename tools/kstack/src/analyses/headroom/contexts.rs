// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Carries constant arguments down calls: which are NULL, and what an allocation's flags forbid.

use std::collections::{BTreeMap, HashMap, HashSet};

use rayon::prelude::*;

use super::calls::{Calls, Resolution, Target};
use super::kernel::{Forbidden, PAGE_ALLOCATORS, Role, leaves_reclaim_open};
use crate::analyses::pointers::Values;
use crate::readers::flow::{Assumptions, CallFacts, Facts, Nullness};
use crate::readers::program::{FunctionId, Program};

/// A function, as some of its callers call it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context {
    pub function: FunctionId,
    pub forbidden: Forbidden,
    assumed: Assumptions,
}

/// Which of a function's arguments matter, each as a bit mask.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Uses {
    /// They become the flags of an allocation.
    flags: u8,
    /// It or a callee compares them with zero.
    tested: u8,
}

pub struct Contexts<'a> {
    program: &'a Program,
    values: &'a Values<'a>,
    pub calls: &'a Calls,
    uses: HashMap<FunctionId, Uses>,
    roles: HashMap<FunctionId, Role>,
    /// The facts of each function under the assumptions that have been prepared.
    assuming: HashMap<(FunctionId, Assumptions), Facts>,
}

fn bits(mask: u8) -> impl Iterator<Item = usize> {
    (0..u8::BITS as usize).filter(move |index| mask >> index & 1 != 0)
}

impl<'a> Contexts<'a> {
    pub fn new(program: &'a Program, values: &'a Values<'a>, calls: &'a Calls) -> Self {
        let role = |id| (id, Role::of(program.function(id).symbol()));
        Self {
            program,
            values,
            calls,
            uses: find_uses(program, values, calls),
            roles: program.function_ids().map(role).collect(),
            assuming: HashMap::new(),
        }
    }

    /// `function`, with nothing known of its arguments.
    pub fn unknown(&self, function: FunctionId, forbidden: Forbidden) -> Context {
        // Flags that are not known may well forbid reclaim. Its callers show which there are.
        let by_flags = match self.uses[&function].flags {
            0 => Forbidden::default(),
            _ => Forbidden::RECLAIM,
        };
        Context {
            function,
            forbidden: forbidden.and(by_flags).and(self.roles[&function].forbids),
            assumed: Assumptions::default(),
        }
    }

    /// Works out the facts that [`Self::enter`] needs for these callers.
    pub fn prepare(&mut self, contexts: &[Context]) {
        let keys = contexts.iter().map(|it| (it.function, it.assumed));
        let keys =
            keys.filter(|key| key.1 != Assumptions::default() && !self.assuming.contains_key(key));
        let facts: Vec<_> = (HashSet::<_>::from_iter(keys).into_par_iter())
            .filter_map(|key| Some((key, self.values.facts_assuming(key.0, key.1)?)))
            .collect();
        self.assuming.extend(facts);
    }

    /// The context of `target` below `caller`, unless it cannot be called from there.
    pub fn enter(&self, caller: Context, target: &Target) -> Option<Context> {
        let facts = self.assuming.get(&(caller.function, caller.assumed));
        let facts = facts.or_else(|| self.values.facts(caller.function))?;
        let CallFacts { arguments, .. } = facts.calls[target.call].as_ref()?;
        let (uses, role) = (self.uses[&target.callee], self.roles[&target.callee]);
        let flags = bits(uses.flags).map(|index| &arguments[index]);
        let forbidden = flags.fold(caller.forbidden, Forbidden::with_flags);
        let mut assumed = Assumptions::default();
        // An observed target may have been reached by a tail call, with other arguments.
        for index in bits(uses.tested).filter(|_| target.resolution != Resolution::Observed) {
            assumed[index] = arguments[index].nullness;
        }
        role.is_allowed(forbidden).then_some(Context {
            function: target.callee,
            forbidden: forbidden.and(role.forbids),
            assumed,
        })
    }

    /// For each function that observed calls lead to, a context that has all that any of them forbids,
    /// and only what all of them assume.
    pub fn of_observed_calls(&mut self) -> BTreeMap<FunctionId, Context> {
        let observed = |id| self.calls.of(id).iter().filter(|it| it.is_observed);
        let callers = self
            .program
            .function_ids()
            .filter(|&id| observed(id).next().is_some());
        let called = HashSet::<_>::from_iter(
            self.program
                .function_ids()
                .flat_map(observed)
                .map(|it| it.callee),
        );
        let roots = callers.filter(|id| !called.contains(id));
        let mut pending = Vec::from_iter(roots.map(|id| self.unknown(id, Forbidden::default())));
        let mut known = BTreeMap::from_iter(pending.iter().map(|&it| (it.function, it)));
        while !pending.is_empty() {
            self.prepare(&pending);
            for caller in std::mem::take(&mut pending) {
                let targets = self
                    .calls
                    .of(caller.function)
                    .iter()
                    .filter(|it| it.is_observed);
                // That a call was made shows it to be allowed, below some other caller.
                let callees = targets.map(|it| {
                    self.enter(caller, it)
                        .unwrap_or(self.unknown(it.callee, caller.forbidden))
                });
                for mut callee in callees {
                    if let Some(old) = known.get(&callee.function) {
                        callee.forbidden = callee.forbidden.and(old.forbidden);
                        for (new, _) in callee
                            .assumed
                            .iter_mut()
                            .zip(old.assumed)
                            .filter(|(new, old)| **new != *old)
                        {
                            *new = Nullness::Unknown;
                        }
                    }
                    if known.insert(callee.function, callee) != Some(callee) {
                        pending.push(callee);
                    }
                }
            }
        }
        known
    }
}

/// Passes what each function's arguments are used for on to those of its callers.
fn find_uses(program: &Program, values: &Values<'_>, calls: &Calls) -> HashMap<FunctionId, Uses> {
    let own_uses = |id| {
        let name = program.function(id).symbol();
        // A copy that the compiler made may have lost arguments.
        let is_allocator =
            PAGE_ALLOCATORS.iter().any(|it| name.starts_with(it)) && !name.contains('.');
        let tested = values.facts(id).map_or(0, |facts| facts.tested);
        (
            id,
            Uses {
                flags: is_allocator.into(),
                tested,
            },
        )
    };
    let mut uses: HashMap<FunctionId, Uses> = program.function_ids().map(own_uses).collect();
    let mut callers: HashMap<FunctionId, Vec<(FunctionId, &Target)>> = HashMap::new();
    for caller in program.function_ids() {
        for target in calls.of(caller) {
            callers
                .entry(target.callee)
                .or_default()
                .push((caller, target));
        }
    }
    let mut pending = Vec::from_iter(program.function_ids());
    while let Some(callee) = pending.pop() {
        let Uses { flags, tested } = uses[&callee];
        for &(caller, target) in callers.get(&callee).into_iter().flatten() {
            let Some(facts) = values
                .facts(caller)
                .and_then(|it| it.calls[target.call].as_ref())
            else {
                continue;
            };
            let old = uses[&caller];
            let decides = |index: &usize| leaves_reclaim_open(&facts.arguments[*index]);
            let new = Uses {
                flags: bits(flags)
                    .filter(decides)
                    .fold(old.flags, |all, it| all | facts.arguments[it].made_from),
                tested: bits(tested).fold(old.tested, |all, it| all | facts.arguments[it].copy_of),
            };
            if new != old {
                uses.insert(caller, new);
                pending.push(caller);
            }
        }
    }
    uses
}
