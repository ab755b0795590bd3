// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The entry points of the user's own code: how deep each was entered, what it added, and which never ran.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::graph::{CallGraph, Reach, ReasonKind};
use super::headroom::Seen;
use super::pointers::{Pointers, Values};
use super::recorded_binaries::RecordedBinaries;
use crate::model::function::{Binding, Call};
use crate::model::recording::{Location, OnTop, OwnCode, Recording};
use crate::readers::program::FunctionId;

/// Whether a function ran during a recording.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    #[default]
    Ran,
    NeverRan,
    /// It has no hook, or the recording left some functions out.
    NotSeen,
}

/// What is known of one entry point, on whichever stack its figures were highest.
#[derive(Clone, Default)]
pub struct EntryPoint {
    pub status: Status,
    /// The most bytes that were in use when it was called.
    pub entered: Option<u64>,
    /// The most that it and its callees took.
    pub added: Option<u64>,
    /// Its deepest static chain within its module.
    pub own_worst: Option<u64>,
    /// Whether recursion, a pointer or a frame of unknown size may add to that.
    pub can_be_deeper: bool,
    /// The same through the kernel too, if that was given.
    pub worst: Option<u64>,
}

/// The entry points of one module, or the chosen ones of the kernel itself.
pub struct Coverage {
    pub module: Option<String>,
    /// Those that ran come first, and the largest of each kind.
    pub entry_points: Vec<(String, EntryPoint)>,
    /// Whether `added` is only the most that a kept chain shows.
    pub added_is_least: bool,
    /// How many of the module's functions ran, and how many it has.
    pub functions: Option<(usize, usize)>,
}

type Table = BTreeMap<Location, EntryPoint>;

/// One table for each module with code that is the user's `own`.
pub fn tables(
    recording: &Recording,
    own: &OwnCode,
    binaries: Option<&RecordedBinaries>,
) -> Vec<Coverage> {
    let mut table = Table::new();
    for it in &recording.entry_points {
        let known = table.entry(it.location()).or_default();
        (known.entered, known.added) = (
            known.entered.max(Some(it.entered)),
            known.added.max(Some(it.added())),
        );
    }
    let added_is_least = recording.through().is_empty();
    if added_is_least {
        add_observed(&mut table, recording, own);
    }
    let counts = binaries.map_or_else(BTreeMap::new, |it| add_static(&mut table, recording, it));
    // On x86, the table of functions counts the return address that the hook's own call has pushed.
    let is_x86 = (recording.runs.iter().flat_map(|run| &run.kernel)).any(|it| it.arch == "x86_64");
    for entry in &recording.functions {
        if let Some(known) = table.get_mut(&entry.location.whole_function()) {
            known.entered = known
                .entered
                .max(Some(entry.depth.saturating_sub(8 * u64::from(is_x86))));
        }
    }

    let modules = BTreeSet::from_iter(table.keys().map(|it| it.module.clone()));
    let coverage = |module: Option<String>| {
        let own = table
            .iter()
            .filter(|(location, _)| location.module == module);
        let mut entry_points =
            Vec::from_iter(own.map(|(at, it)| (at.function.clone(), it.clone())));
        entry_points
            .sort_by_key(|(_, it)| (it.status, Reverse((it.added, it.own_worst, it.entered))));
        let functions = module.as_ref().and_then(|name| counts.get(name).copied());
        Coverage {
            module,
            entry_points,
            added_is_least,
            functions,
        }
    };
    modules.into_iter().map(coverage).collect()
}

/// Adds the functions that other code was seen to call, in a recording of the whole system.
fn add_observed(table: &mut Table, recording: &Recording, own: &OwnCode) {
    for (callee, sites) in &recording.calls {
        let callee = Location::from_text(callee);
        if own.has(&callee)
            && sites
                .iter()
                .any(|it| Location::from_text(it).module != callee.module)
        {
            table.entry(callee.whole_function()).or_default();
        }
    }
    for chain in &recording.chains {
        let rows = &chain.rows[OnTop::of(&chain.rows).map_or(0, |it| it.rows)..];
        for pair in rows.windows(2) {
            let (row, caller) = (&pair[0], &pair[1]);
            if own.has(&row.location) && caller.location.module != row.location.module {
                let known = table.entry(row.location.whole_function()).or_default();
                known.entered = known.entered.max(Some(caller.depth));
                known.added = known.added.max(Some(rows[0].depth - caller.depth));
            }
        }
    }
}

/// Adds what the user's binaries have, and returns how many of each one's functions ran and exist.
fn add_static(
    table: &mut Table,
    recording: &Recording,
    binaries: &RecordedBinaries,
) -> BTreeMap<String, (usize, usize)> {
    let (program, mut counts) = (&binaries.program, BTreeMap::new());
    if binaries.own_modules().next().is_none() || recording.chains.is_empty() {
        return counts;
    }
    let is_own = |binary| binaries.is_own(binary);
    let pointers = Pointers::new(&Values::new(program, is_own), is_own);
    let stays = |id: FunctionId, call: &Call| {
        is_own(id.binary)
            && program
                .callee(id, call)
                .is_none_or(|it| it.binary == id.binary)
    };
    let within = CallGraph::build(program, &[], stays, Some(&pointers), Reach::Limited);
    let whole = binaries
        .has(None)
        .then(|| CallGraph::plausible(program, &[], &pointers));
    let seen = Seen::new(recording, binaries);
    let has_all = recording.runs.iter().all(|run| run.has_all_functions());
    let uncalled = BTreeSet::from_iter(within.entry_points());

    for (binary, name) in binaries.own_modules() {
        let ids = Vec::from_iter(program.function_ids().filter(|id| id.binary == binary));
        counts.insert(
            name.clone(),
            (
                ids.iter().filter(|&&id| seen.has_run(id)).count(),
                ids.len(),
            ),
        );
        for id in ids {
            let function = program.function(id);
            // The kernel may show a function under any of its names.
            let names = function.entry_symbols().map(|it| Location {
                module: Some(name.clone()),
                ..Location::named(&it.name)
            });
            let Some(location) = names
                .map(|it| it.whole_function())
                .min_by_key(|it| !table.contains_key(it))
            else {
                continue;
            };
            let is_exported = function
                .symbols
                .iter()
                .any(|it| it.binding == Binding::Exported);
            let was_entered = table
                .get(&location)
                .is_some_and(|it| it.status == Status::Ran);
            if !was_entered
                && !is_exported
                && !uncalled.contains(&id)
                && !pointers.stored.contains(&id)
            {
                continue;
            }
            let known = table.entry(location).or_default();
            known.own_worst = known.own_worst.max(Some(within.depth(id)));
            known.can_be_deeper |= within
                .worst(id)
                .reasons
                .iter()
                .any(|it| it.kind != ReasonKind::MissingCallee);
            known.worst = known.worst.max(whole.as_ref().map(|graph| graph.depth(id)));
            known.status = match was_entered || seen.has_run(id) {
                true => Status::Ran,
                false if function.is_traceable && has_all => Status::NeverRan,
                false => Status::NotSeen,
            };
        }
    }
    counts
}

/// The greatest depth that the user's code can have reached by the frames that call nothing traced,
/// which only a peak shows. It is `None` unless the binaries have every entry point.
pub fn with_last_frames(
    recording: &Recording,
    own: &OwnCode,
    binaries: &RecordedBinaries,
) -> Option<u64> {
    let program = &binaries.program;
    let is_unseen = |id: FunctionId, call: &Call| {
        let callee = program.callee(id, call);
        binaries.is_own(id.binary)
            && callee.is_some_and(|it| it.binary == id.binary && !program.function(it).is_traceable)
    };
    let graph = CallGraph::with_filter(program, &[], is_unseen);
    let below = |at: &Location| Some(graph.depth(binaries.find_in_any_run(at)?.function));
    let entry_points = recording.entry_points.iter();
    let entry_points =
        entry_points.map(|it| Some(it.entered + below(&it.chain.rows[it.row].location)?));
    let functions = recording
        .functions
        .iter()
        .filter(|it| own.has(&it.location))
        .filter_map(|entry| {
            let function = binaries.find_in_any_run(&entry.location)?.function;
            Some(binaries.entry_depth(function, entry) + graph.depth(function))
        });
    entry_points
        .collect::<Option<Vec<u64>>>()?
        .into_iter()
        .chain(functions)
        .max()
}
