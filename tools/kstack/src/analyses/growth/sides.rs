// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The chains of one recording that are to be compared.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::Name;
use super::baseline::Baseline;
use crate::model::recording::{Location, MAX_ROWS, OnTop, Recording, Row, Stack};

/// The most chains of a recording that are compared. A merged one can have any number.
const MAX_CHAINS: usize = 200;
/// Two chains are alike if they share this many hundredths of their functions.
const MIN_LIKENESS: usize = 40;

/// The table of a recording that a chain is from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Chain,
    EntryPoint,
    /// Each row is the distance between the deepest entries of a module's function and of its callee.
    Functions,
    Peak,
}

/// A chain without what landed on top of it.
pub struct Side {
    pub source: Source,
    pub stack: Stack,
    /// Innermost first. There is at least one.
    pub rows: Vec<Row>,
    pub on_top: u64,
    names: HashSet<Name>,
}

impl Side {
    fn new(source: Source, stack: Stack, rows: &[Row]) -> Self {
        let on_top = OnTop::of(rows);
        let rows = rows[on_top.map_or(0, |it| it.rows)..].to_vec();
        Self {
            source,
            stack,
            names: rows.iter().map(|row| Name::of(&row.location)).collect(),
            rows,
            on_top: on_top.map_or(0, |it| it.bytes),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.rows.iter().map(|row| row.size).sum()
    }

    pub fn name(&self) -> Location {
        let named = self
            .rows
            .iter()
            .filter(|row| row.location.symbol().is_some());
        let row = match self.source {
            Source::Chain => named.max_by_key(|row| row.size),
            _ => self.rows.last(),
        };
        row.map_or_else(Location::unknown, |row| row.location.whole_function())
    }

    /// How many hundredths of their functions two chains share, if they can be a pair.
    pub fn likeness(&self, other: &Self) -> Option<usize> {
        if (self.source, self.stack) != (other.source, other.stack) {
            return None;
        } else if self.source != Source::Chain {
            return (Name::of(&self.name()) == Name::of(&other.name())).then_some(100);
        }
        let shared = self.names.intersection(&other.names).count();
        Some(100 * shared / (self.names.len() + other.names.len() - shared))
            .filter(|&it| it >= MIN_LIKENESS)
    }
}

pub fn of(recording: &Recording, baseline: &Baseline<'_>) -> Vec<Side> {
    if !recording.through().is_empty() {
        let entry_points = recording.entry_points.iter();
        return entry_points
            .map(|it| Side::new(Source::EntryPoint, it.chain.stack, it.rows()))
            .collect();
    }
    let chains = recording.top_chains(MAX_CHAINS).into_iter();
    let chains = chains.map(|it| Side::new(Source::Chain, it.stack, &it.rows));
    chains
        .chain(
            Stack::ALL
                .into_iter()
                .flat_map(|it| of_functions(recording, it, baseline)),
        )
        .collect()
}

/// The system's chains push a driver's out of the runners-up, but every function's deepest entry is
/// kept. This makes of those one chain for each entry point of the user's modules.
fn of_functions(recording: &Recording, stack: Stack, baseline: &Baseline<'_>) -> Vec<Side> {
    let entries = recording.functions.iter().filter(|it| it.stack == stack);
    let entries =
        entries.filter(|it| it.location.module.is_some() && baseline.is_users(&it.location));
    let entries = BTreeMap::from_iter(entries.map(|it| (it.location.function_symbol(), it)));
    // The deepest caller stands for all. A function that other code calls has none.
    let caller = |symbol: &String| {
        let callee = entries[symbol];
        let sites = recording
            .calls
            .get(symbol)?
            .iter()
            .map(|it| Location::from_text(it));
        let callers = sites.map(|site| {
            entries
                .get_key_value(&site.function_symbol())
                .filter(|_| site.module == callee.location.module)
        });
        let callers = callers.collect::<Option<Vec<_>>>()?.into_iter();
        Some(
            callers
                .filter(|(_, it)| it.depth < callee.depth)
                .max_by_key(|(_, it)| it.depth)?
                .0,
        )
    };
    let callers = BTreeMap::from_iter(
        entries
            .keys()
            .filter_map(|symbol| Some((symbol, caller(symbol)?))),
    );
    let mut deepest: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
    for symbol in entries.keys() {
        let path = std::iter::successors(Some(symbol), |it| callers.get(it).copied());
        let path = Vec::from_iter(path.take(MAX_ROWS));
        let known = deepest.entry(path[path.len() - 1]).or_default();
        if known
            .first()
            .is_none_or(|&it| entries[it].depth < entries[symbol].depth)
        {
            *known = path;
        }
    }
    let side = |path: Vec<&String>| {
        let mut inner = entries[path[0]].depth;
        let rows = path.into_iter().map(|symbol| {
            let depth = std::mem::replace(&mut inner, entries[symbol].depth);
            Row::new(depth, depth - inner, entries[symbol].location.clone())
        });
        Side::new(Source::Functions, stack, &Vec::from_iter(rows))
    };
    deepest.into_values().map(side).collect()
}
