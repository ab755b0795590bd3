// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How deep each function of the binaries was entered in a recording, and in which context.

use std::collections::{BTreeMap, HashMap};

use super::Step;
use super::contexts::{Context, Contexts};
use super::kernel::{Forbidden, Role};
use crate::analyses::recorded_binaries::RecordedBinaries;
use crate::model::recording::{Chain, Location, OnTop, Recording, Row, Stack};
use crate::readers::program::FunctionId;

/// A function's deepest entry in one context.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub context: Context,
    pub stack: Stack,
    pub run: usize,
    /// The sizes of its callers' rows, added up.
    pub entry_depth: u64,
    /// Its own row and its callers', if a kept chain passes it at that depth.
    rows: Option<&'a [Row]>,
}

impl<'a> Start<'a> {
    /// A start of which no caller is known.
    pub fn new(context: Context, stack: Stack, entry_depth: u64) -> Self {
        Self {
            context,
            stack,
            run: 0,
            entry_depth,
            rows: None,
        }
    }

    pub fn callers(&self) -> Option<&'a [Row]> {
        self.rows?.get(1..)
    }

    /// How deep the stack is known to have been in the function.
    pub fn reached(&self) -> u64 {
        self.rows.map_or(self.entry_depth, |rows| rows[0].depth)
    }
}

/// The deepest entry of each function in each context.
pub struct Observed<'a> {
    binaries: &'a RecordedBinaries,
    deepest: BTreeMap<(FunctionId, Stack), Vec<Start<'a>>>,
    /// The recorded functions that match no single function of the binaries.
    pub unmatched: Vec<&'a Location>,
}

impl<'a> Observed<'a> {
    pub fn new(
        recording: &'a Recording,
        binaries: &'a RecordedBinaries,
        contexts: &mut Contexts<'_>,
    ) -> Self {
        let mut observed = Self {
            binaries,
            deepest: BTreeMap::new(),
            unmatched: Vec::new(),
        };
        // Chains are added first, so that at equal depth the entry with known callers is kept.
        // Chains also have the functions without a hook.
        for chain in recording.all_chains() {
            observed.add_chain(chain, contexts);
        }
        // Without the table of calls, most callers of a function are not known.
        let mut called = HashMap::new();
        if !recording.calls.is_empty() {
            called.extend(contexts.of_observed_calls());
        }
        for entry in &recording.functions {
            let Some(found) = binaries.find_in_any_run(&entry.location) else {
                observed.unmatched.push(&entry.location);
                continue;
            };
            let unknown = || contexts.unknown(found.function, Forbidden::RECLAIM);
            let mut context = called.get(&found.function).copied().unwrap_or_else(unknown);
            context.forbidden = context.forbidden.and(Forbidden::on(entry.stack));
            let entry_depth = binaries.entry_depth(found.function, entry);
            observed.add(Start::new(context, entry.stack, entry_depth));
        }
        observed
    }

    fn add_chain(&mut self, chain: &'a Chain, contexts: &mut Contexts<'_>) {
        let on_top = OnTop::of(&chain.rows).map_or(0, |it| it.rows);
        let mut forbidden = Forbidden::on(chain.stack);
        let mut caller: Option<(Context, usize)> = None;
        for (index, row) in chain.rows.iter().enumerate().rev() {
            let location = &row.location;
            // A row without a name may stand for reclaim.
            if index < on_top || location.symbol().is_none() && !location.is_random_offset() {
                forbidden = forbidden.and(Forbidden::RECLAIM);
            }
            let Some(found) = self.binaries.find(chain.run, location) else {
                forbidden = forbidden.and(Role::of(&location.function).forbids);
                continue;
            };
            let entered = caller.and_then(|(caller, call)| {
                contexts.prepare(&[caller]);
                let mut targets = contexts.calls.of(caller.function).iter();
                contexts.enter(
                    caller,
                    targets.find(|it| (it.call, it.callee) == (call, found.function))?,
                )
            });
            let mut context =
                entered.unwrap_or_else(|| contexts.unknown(found.function, forbidden));
            context.forbidden = context.forbidden.and(forbidden);
            forbidden = context.forbidden;
            caller = self
                .binaries
                .site(location)
                .map(|(_, call)| (context, call));
            // Interrupts' entry code also serves user space, but this interrupt came from the kernel.
            if index < on_top && !self.binaries.program.function(found.function).is_traceable {
                continue;
            }
            self.add(Start {
                run: chain.run,
                rows: Some(&chain.rows[index..]),
                ..Start::new(context, chain.stack, row.depth - row.size)
            });
        }
    }

    fn add(&mut self, start: Start<'a>) {
        let starts = self
            .deepest
            .entry((start.context.function, start.stack))
            .or_default();
        match starts
            .iter_mut()
            .find(|known| known.context == start.context)
        {
            Some(known)
                if (start.entry_depth, start.reached()) > (known.entry_depth, known.reached()) =>
            {
                *known = start
            }
            Some(_) => {}
            None => starts.push(start),
        }
    }

    pub fn starts(&self) -> impl Iterator<Item = Start<'a>> {
        self.deepest.values().flatten().copied()
    }

    pub fn has(&self, function: FunctionId) -> bool {
        (Stack::ALL.iter()).any(|&stack| self.deepest.contains_key(&(function, stack)))
    }

    /// The functions that a kept chain has above `start`.
    pub fn callers(&self, start: &Start<'a>) -> impl Iterator<Item = FunctionId> {
        let rows = start.callers().into_iter().flatten();
        rows.filter_map(|row| Some(self.binaries.find(start.run, &row.location)?.function))
    }

    /// Moves `start` down to the last of `steps` that was observed at exactly the predicted depth,
    /// unless its callers would then be unknown. Returns the new start and the steps from there.
    pub(super) fn advance<'s>(
        &self,
        start: Start<'a>,
        mut steps: Vec<Step<'s>>,
    ) -> (Start<'a>, Vec<Step<'s>>) {
        let (mut last, mut entry_depth) = ((0, start), start.entry_depth);
        for (index, step) in steps.iter().enumerate() {
            let starts = self.deepest.get(&(step.function, start.stack));
            let seen = starts.into_iter().flatten().find(|seen| {
                seen.entry_depth == entry_depth && (seen.rows.is_some() || start.rows.is_none())
            });
            last = seen.map_or(last, |&seen| (index, seen));
            entry_depth += step.bytes;
        }
        (last.1, steps.split_off(last.0))
    }
}
