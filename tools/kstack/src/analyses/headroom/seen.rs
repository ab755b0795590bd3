// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions and the calls of the binaries that a recording has seen.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::analyses::recorded_binaries::RecordedBinaries;
use crate::model::frame::Kind;
use crate::model::function::{Call, Callee};
use crate::model::recording::{Location, OnTop, Recording, Stack};
use crate::readers::program::{FunctionId, Program};

/// The most tail calls in a row that are looked through.
const MAX_TAIL_CALLS: usize = 4;

/// A function, and the index of one of its calls.
pub type Site = (FunctionId, usize);

pub struct Seen {
    /// Whether the recording has the table of calls, and not only chains.
    pub has_calls: bool,
    functions: HashSet<FunctionId>,
    /// What each call that was made went to.
    calls: HashMap<Site, BTreeSet<FunctionId>>,
    /// The most bytes that were in use when each function was called.
    entries: HashMap<(FunctionId, Stack), u64>,
}

impl Seen {
    pub fn new(recording: &Recording, binaries: &RecordedBinaries) -> Self {
        let program = &binaries.program;
        let function = |at: &Location| Some(binaries.find_in_any_run(at)?.function);
        let listed = recording.calls.iter().flat_map(|(callee, sites)| {
            let sites = sites.iter().map(|site| Location::from_text(site));
            sites.map(|site| (site, Location::from_text(callee)))
        });
        // An interrupt can arrive just after a call, where it looks like that call's callee.
        let pairs = recording
            .all_chains()
            .flat_map(|chain| chain.rows.windows(2));
        let pairs = pairs.filter(|rows| OnTop::of(rows).is_none());
        let pairs = pairs.map(|rows| (rows[1].location.clone(), rows[0].location.clone()));

        let mut seen = Self {
            functions: recording.locations().filter_map(function).collect(),
            has_calls: !recording.calls.is_empty(),
            calls: HashMap::new(),
            entries: deepest_entries(recording, binaries),
        };
        let mut returns: BTreeMap<Site, BTreeSet<FunctionId>> = BTreeMap::new();
        for (site, callee) in listed.chain(pairs) {
            seen.functions.extend(function(&site));
            let Some(site) = binaries.site(&site) else {
                continue;
            };
            // Static functions can share a name, and then only the call tells which one is meant.
            let direct = program.callee(site.0, &program.function(site.0).calls[site.1]);
            let direct =
                direct.filter(|&it| Some(program.function(it).symbol()) == callee.symbol());
            returns
                .entry(site)
                .or_default()
                .extend(direct.or_else(|| function(&callee)));
        }
        for (site, callees) in returns {
            seen.add(program, site, &callees);
        }
        seen.functions.extend(seen.calls.values().flatten());
        seen
    }

    /// Adds the calls by which `callees` came to return to `site`. Some were tail calls.
    fn add(&mut self, program: &Program, site: Site, callees: &BTreeSet<FunctionId>) {
        let direct = program.callee(site.0, &program.function(site.0).calls[site.1]);
        for &callee in callees {
            let roots = direct
                .iter()
                .chain(callees.iter().filter(|_| direct.is_none()));
            let path = (roots.filter(|&&root| root != callee)).find_map(|&root| {
                Some((
                    root,
                    tail_calls(program, root, &|it| it == Some(callee), MAX_TAIL_CALLS)?,
                ))
            });
            // Failing that, a tail call went through a pointer.
            let through_pointer = || {
                let root = direct.filter(|&root| root != callee)?;
                Some((
                    root,
                    tail_calls(program, root, &|it| it.is_none(), MAX_TAIL_CALLS)?,
                ))
            };
            let (first, path) = path
                .or_else(through_pointer)
                .unwrap_or((callee, Vec::new()));
            self.calls.entry(site).or_default().insert(first);
            for (site, target) in path {
                self.calls
                    .entry(site)
                    .or_default()
                    .insert(target.unwrap_or(callee));
            }
        }
    }

    pub fn has_run(&self, function: FunctionId) -> bool {
        self.functions.contains(&function)
    }

    /// Whether the recording would show a call from `caller` to `callee`, had that been made. A callee
    /// without a hook shows by its own calls.
    pub fn would_have_seen(
        &self,
        program: &Program,
        caller: FunctionId,
        callee: FunctionId,
    ) -> bool {
        let is_traceable = |id| program.function(id).is_traceable;
        let made_no_call = || {
            let calls = program
                .function(callee)
                .calls
                .iter()
                .filter(|it| !it.is_tail);
            let mut callees = calls.filter_map(|call| program.callee(callee, call));
            !self.has_run(callee) && callees.any(is_traceable)
        };
        self.has_calls && self.has_run(caller) && (is_traceable(callee) || made_no_call())
    }

    pub fn deepest_entry(&self, function: FunctionId, stack: Stack) -> Option<u64> {
        self.entries.get(&(function, stack)).copied()
    }

    /// Whether the deepest entry of `callee` was by `call`, right below that of `caller`. A run of such
    /// calls was on one stack together.
    pub fn are_deepest_together(
        &self,
        program: &Program,
        (caller, call): (FunctionId, &Call),
        callee: FunctionId,
    ) -> bool {
        Stack::ALL.into_iter().any(|stack| {
            let entries =
                (self.deepest_entry(caller, stack)).zip(self.deepest_entry(callee, stack));
            entries.is_some_and(|(outer, inner)| leads_to(program, (caller, outer), call, inner))
        })
    }

    /// The functions that just one other was seen to call.
    pub fn with_one_caller(&self) -> HashSet<FunctionId> {
        let mut callers = HashMap::new();
        for (&(caller, _), callees) in &self.calls {
            for &callee in callees {
                let only = callers.entry(callee).or_insert(Some(caller));
                only.take_if(|it| *it != caller);
            }
        }
        (callers.into_iter())
            .filter_map(|(callee, only)| only.and(Some(callee)))
            .collect()
    }

    pub fn callees(&self, site: Site) -> impl Iterator<Item = FunctionId> {
        self.calls.get(&site).into_iter().flatten().copied()
    }
}

/// Whether `call` leads to `depth` if its caller was entered with `entry` bytes in use.
pub fn leads_to(
    program: &Program,
    (caller, entry): (FunctionId, u64),
    call: &Call,
    depth: u64,
) -> bool {
    /// Realignment can make a frame this much smaller than its most.
    const SLACK: u64 = 64;
    let is_fixed = program.function(caller).layout.kind == Kind::Fixed;
    let least = call.depth.saturating_sub(if is_fixed { 0 } else { SLACK });
    (entry + least..=entry + call.depth).contains(&depth)
}

fn deepest_entries(
    recording: &Recording,
    binaries: &RecordedBinaries,
) -> HashMap<(FunctionId, Stack), u64> {
    let function = |at: &Location| Some(binaries.find_in_any_run(at)?.function);
    let listed = recording.functions.iter().filter_map(|entry| {
        let id = function(&entry.location)?;
        Some(((id, entry.stack), binaries.entry_depth(id, entry)))
    });
    let in_chains = recording.all_chains().flat_map(|chain| {
        (chain.rows.iter()).filter_map(|row| {
            Some((
                (function(&row.location)?, chain.stack),
                row.depth - row.size,
            ))
        })
    });
    let mut entries = HashMap::new();
    for (key, depth) in listed.chain(in_chains) {
        let known = entries.entry(key).or_default();
        *known = depth.max(*known);
    }
    entries
}

/// At most `limit` tail calls from `from`, the last to a target that `is_end`. An indirect one has none.
fn tail_calls(
    program: &Program,
    from: FunctionId,
    is_end: &dyn Fn(Option<FunctionId>) -> bool,
    limit: usize,
) -> Option<Vec<(Site, Option<FunctionId>)>> {
    let calls = program.function(from).calls.iter().enumerate();
    let mut steps = Vec::from_iter(calls.filter(|(_, call)| call.is_tail).filter_map(
        |(index, call)| {
            let target = program.callee(from, call);
            (target.is_some() || call.callee == Callee::Indirect).then_some(((from, index), target))
        },
    ));
    steps.sort_by_key(|&(_, target)| !is_end(target));
    steps.into_iter().find_map(|step| {
        let mut path = match is_end(step.1) {
            true => Vec::new(),
            false => tail_calls(program, step.1?, is_end, limit.checked_sub(1)?)?,
        };
        path.push(step);
        Some(path)
    })
}
