// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What tells one chain from another: whose code its bytes are in, and the frames that only it has.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::phrases;
use crate::model::names;
use crate::model::recording::{Chain, OnTop, Recording, Row};

/// How many modules a line names.
const MAX_MODULES: usize = 8;

/// The module of a row, or else the folder of its source.
fn layer(row: &Row) -> String {
    let file = row
        .source
        .last()
        .and_then(|frame| frame.source.file.as_deref());
    let folders = file.filter(|it| !it.starts_with('/')).map(|file| {
        let mut components = Vec::from_iter(names::path_components(file));
        components.pop();
        // A driver's folder is one level further down than a file system's.
        let levels = if components.first() == Some(&"drivers") {
            3
        } else {
            2
        };
        components.truncate(levels);
        components.join("/")
    });
    match (&row.location.module, folders.filter(|it| !it.is_empty())) {
        (Some(module), _) => format!("[{module}]"),
        (None, _) if row.location.is_random_offset() => "random offset".to_owned(),
        (None, _) if row.location.symbol().is_none() => "unknown".to_owned(),
        (None, folders) => folders.unwrap_or_else(|| "kernel".to_owned()),
    }
}

/// The bytes of the `count` largest layers of `chain`, or nothing if all its code is in one.
pub fn of(chain: &Chain, count: usize) -> String {
    let on_top = OnTop::of(&chain.rows);
    let mut bytes =
        BTreeMap::from_iter(on_top.map(|it| (format!("{} on top", it.cause), it.bytes)));
    for row in &chain.rows[on_top.map_or(0, |it| it.rows)..] {
        *bytes.entry(layer(row)).or_default() += row.size;
    }
    if bytes
        .keys()
        .all(|it| matches!(it.as_str(), "kernel" | "unknown" | "random offset"))
    {
        return String::new();
    }
    let mut layers = Vec::from_iter(bytes.into_iter().filter(|&(_, bytes)| bytes > 0));
    layers.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let layers = layers
        .iter()
        .take(count)
        .map(|(layer, bytes)| format!("{layer} {bytes}"));
    Vec::from_iter(layers).join(", ")
}

/// The largest frames of `chain` that none of the `deeper` chains has, or else that the most alike lacks.
pub fn distinct_frames(chain: &Chain, deeper: &[&Chain]) -> String {
    /// Comparing with every deeper chain would take quadratic time in a long list.
    const MAX_COMPARED: usize = 32;
    let deeper = deeper
        .iter()
        .filter(|it| it.stack == chain.stack)
        .take(MAX_COMPARED);
    let deeper = Vec::from_iter(deeper.map(|it| HashSet::<&str>::from_iter(it.functions())));
    let outside = |others: &[HashSet<&str>]| {
        let is_own = |row: &&Row| {
            others
                .iter()
                .all(|it| !it.contains(&*row.location.function))
        };
        Vec::from_iter(chain.rows.iter().filter(is_own))
    };
    let from_nearest = || {
        deeper
            .chunks(1)
            .map(outside)
            .filter(|it| !it.is_empty())
            .min_by_key(Vec::len)
    };
    let rows = Some(outside(&deeper))
        .filter(|rows| !rows.is_empty())
        .or_else(from_nearest);
    phrases::largest_frames(rows.unwrap_or_else(|| chain.rows.iter().collect()))
}

/// A sentence on how deep each module's code was entered, which the system's chains can hide.
pub fn deepest_by_module(recording: &Recording) -> Option<String> {
    let mut seen = HashSet::new();
    let entries = recording.functions.iter().filter_map(|entry| {
        let module = entry
            .location
            .module
            .as_ref()
            .filter(|&it| seen.insert(it))?;
        Some(format!("[{module}] {}", entry.depth))
    });
    let entries = Vec::from_iter(entries);
    let more = match entries.len().saturating_sub(MAX_MODULES) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    (!entries.is_empty() && recording.through().is_empty()).then(|| {
        let named = entries[..entries.len().min(MAX_MODULES)].join(", ");
        format!("Deepest call in each module: {named}{more}. `record --through NAME` keeps one's chains.")
    })
}
