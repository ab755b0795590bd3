// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where calls through pointers can go, as far as the binaries tell.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rayon::prelude::*;

use crate::model::function::{Callee, Function};
use crate::readers::StoredPointer;
use crate::readers::debug_info::{Load, Members};
use crate::readers::flow::{Assumptions, Facts, Flow};
use crate::readers::program::{FunctionId, Program};

/// The values within the functions of some of a program's binaries.
pub struct Values<'a> {
    program: &'a Program,
    /// For each binary that was studied, the facts of each function whatever its arguments are.
    binaries: Vec<Option<(Flow<'a>, Vec<Facts>)>>,
}

impl<'a> Values<'a> {
    pub fn new(program: &'a Program, is_studied: impl Fn(usize) -> bool + Sync) -> Self {
        let binaries = program
            .binaries()
            .par_iter()
            .enumerate()
            .map(|(index, binary)| {
                let flow = is_studied(index).then(|| Flow::new(binary))?;
                let facts = (binary.functions().par_iter())
                    .map(|it| flow.facts(it, Assumptions::default()));
                let facts = facts.collect();
                Some((flow, facts))
            });
        Self {
            program,
            binaries: binaries.collect(),
        }
    }

    pub fn facts(&self, id: FunctionId) -> Option<&Facts> {
        Some(&self.binaries[id.binary].as_ref()?.1[id.function])
    }

    pub fn facts_assuming(&self, id: FunctionId, assumed: Assumptions) -> Option<Facts> {
        let (flow, _) = self.binaries[id.binary].as_ref()?;
        Some(flow.facts(self.program.function(id), assumed))
    }
}

/// Why some functions are taken for the targets of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Tables have them in the member that the pointer is loaded from: `structure.member`.
    Member(Arc<str>),
    /// They are in a table that the caller refers to.
    Table,
    /// The module's tables have them at the offset that the pointer is loaded from.
    Offset,
}

/// The functions that one call through a pointer may reach.
#[derive(Clone)]
pub struct Targets {
    pub basis: Basis,
    pub functions: Arc<[FunctionId]>,
}

/// The targets of the calls in the binaries that were studied.
pub struct Pointers {
    /// By the caller and the index of its call.
    targets: HashMap<(FunctionId, usize), Targets>,
    /// The functions whose address some variable holds.
    pub stored: BTreeSet<FunctionId>,
    /// Those that are in a table: a variable that holds more than one function.
    pub in_tables: BTreeSet<FunctionId>,
}

/// The indirect calls and the stored pointers of one binary.
struct Found<'a> {
    calls: Vec<((FunctionId, usize), &'a [Load])>,
    stored: Vec<(FunctionId, StoredPointer)>,
    /// The addresses of code that refer to data, with those of the data.
    references: Vec<(u64, u64)>,
    members: Members,
}

impl Pointers {
    /// Where the member is not known, targets are sought only in the binaries that are the user's `own`.
    pub fn new(values: &Values<'_>, is_own: impl Fn(usize) -> bool) -> Self {
        let found = (0..values.binaries.len()).into_par_iter();
        let found: Vec<(usize, Found<'_>)> = found
            .filter_map(|it| Some((it, find(values, it)?)))
            .collect();
        let mut by_member: HashMap<&str, BTreeSet<FunctionId>> = HashMap::new();
        for (_, binary) in &found {
            for (index, member) in &binary.members.of_stored {
                by_member
                    .entry(member)
                    .or_default()
                    .insert(binary.stored[*index].0);
            }
        }
        let by_member: HashMap<&str, Targets> = (by_member.into_iter())
            .map(|(member, functions)| {
                let (basis, functions) = (
                    Basis::Member(member.into()),
                    functions.into_iter().collect(),
                );
                (member, Targets { basis, functions })
            })
            .collect();

        let mut targets = HashMap::new();
        for (index, binary) in &found {
            let mut has_member = vec![false; binary.calls.len()];
            for (call, member) in &binary.members.of_calls {
                has_member[*call] = true;
                if let Some(known) = by_member.get(member.as_str()) {
                    targets
                        .entry(binary.calls[*call].0)
                        .or_insert_with(|| known.clone());
                }
            }
            let untyped = binary.calls.iter().zip(has_member).filter(|(_, has)| !has);
            for (&(call, loads), _) in untyped.filter(|_| is_own(*index)) {
                let guessed = binary.guess(values.program.function(call.0), loads);
                targets.extend(guessed.map(|it| (call, it)));
            }
        }
        let stored = found.iter().flat_map(|(_, binary)| &binary.stored);
        let variables =
            (found.iter()).flat_map(|(_, it)| it.stored.chunk_by(|a, b| a.1.end == b.1.end));
        let tables = variables.filter(|pointers| pointers.len() > 1);
        Self {
            targets,
            in_tables: tables.flatten().map(|&(function, _)| function).collect(),
            stored: stored.map(|&(function, _)| function).collect(),
        }
    }

    /// The targets of the call with that index in `caller`.
    pub fn targets(&self, caller: FunctionId, call: usize) -> Option<&Targets> {
        self.targets.get(&(caller, call))
    }
}

impl Found<'_> {
    /// The targets of a call whose member is not known, from the caller's own binary.
    fn guess(&self, caller: &Function, loads: &[Load]) -> Option<Targets> {
        let references = Vec::from_iter(caller.parts.iter().flat_map(|part| {
            let first = self.references.partition_point(|&(at, _)| at < part.start);
            self.references[first..]
                .iter()
                .take_while(|(at, _)| *at < part.end)
        }));
        let is_in_table = |it: &StoredPointer| {
            references
                .iter()
                .any(|(_, data)| (it.address.wrapping_sub(it.offset)..it.end).contains(data))
        };
        let is_at_offset = |it: &StoredPointer| {
            loads
                .first()
                .is_some_and(|load| load.offset == it.offset as i64)
        };
        let targets = |basis, is_target: &dyn Fn(&StoredPointer) -> bool| {
            let found = self.stored.iter().filter(|(_, it)| is_target(it));
            let functions: Arc<[_]> = BTreeSet::from_iter(found.map(|it| it.0))
                .into_iter()
                .collect();
            (!functions.is_empty()).then_some(Targets { basis, functions })
        };
        targets(Basis::Table, &is_in_table).or_else(|| targets(Basis::Offset, &is_at_offset))
    }
}

fn find<'a>(values: &'a Values<'_>, index: usize) -> Option<Found<'a>> {
    let (binary, (_, facts)) = (
        &values.program.binaries()[index],
        values.binaries[index].as_ref()?,
    );
    let id = |function| FunctionId {
        binary: index,
        function,
    };
    let mut calls = Vec::new();
    for (function, (content, facts)) in binary.functions().iter().zip(facts).enumerate() {
        for (at, (call, facts)) in content.calls.iter().zip(&facts.calls).enumerate() {
            if let Some(facts) = facts.as_ref().filter(|_| call.callee == Callee::Indirect) {
                calls.push(((id(function), at), &facts.loads[..]));
            }
        }
    }
    let elf = binary.elf().ok()?;
    let mut pointers = elf.stored_pointers();
    pointers.retain(|it| binary.function_at(it.target).is_some());
    let stored = pointers
        .iter()
        .filter_map(|it| Some((id(binary.function_at(it.target)?), *it)));
    let loads = Vec::from_iter(calls.iter().map(|&(_, loads)| loads));
    Some(Found {
        members: (binary.debug_info())
            .map_or_else(|_| Members::default(), |it| it.members(&loads, &pointers)),
        stored: stored.collect(),
        references: elf.references(),
        calls,
    })
}
