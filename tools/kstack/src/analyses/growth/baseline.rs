// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the old recording shows to be nothing new.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Name, Source};
use crate::model::recording::{Location, OwnCode, Recording, Row};

/// Realignment and pushed arguments make one function's rows differ by up to this much.
const MAX_VARIATION: u64 = 64;

pub struct Baseline<'a> {
    recordings: [&'a Recording; 2],
    own: OwnCode,
    /// Each caller with its callee.
    calls: HashSet<(Name, Name)>,
    /// The functions without a hook that made calls. The calls of such a function are not recorded.
    untraced: HashSet<Name>,
    deepest_entries: HashMap<Name, u64>,
}

impl<'a> Baseline<'a> {
    pub fn new(old: &'a Recording, new: &'a Recording) -> Self {
        let name = |text: &String| Name::of(&Location::from_text(text));
        let listed = old
            .calls
            .iter()
            .flat_map(|(callee, sites)| sites.iter().map(|it| (name(it), name(callee))));
        let pairs = old.all_chains().flat_map(|chain| chain.rows.windows(2));
        let pairs = pairs.map(|rows| (Name::of(&rows[1].location), Name::of(&rows[0].location)));
        let mut deepest_entries = HashMap::new();
        for entry in &old.functions {
            let depth = deepest_entries
                .entry(Name::of(&entry.location))
                .or_default();
            *depth = entry.depth.max(*depth);
        }
        let callers = old.calls.values().flatten().map(name);
        Self {
            recordings: [old, new],
            own: OwnCode::new(new, []),
            calls: listed.chain(pairs).collect(),
            untraced: callers
                .filter(|it| !deepest_entries.contains_key(it))
                .collect(),
            deepest_entries,
        }
    }

    /// Whether the binary of `location` is not known to be the same in both recordings.
    pub fn has_changed(&self, location: &Location) -> bool {
        let runs = self.recordings.iter().flat_map(|it| &it.runs);
        let ids = BTreeSet::from_iter(runs.map(|run| {
            let kernel = run.kernel.as_ref()?;
            location
                .module
                .as_ref()
                .map_or(kernel.build_id.as_ref(), |it| kernel.modules.get(it))
        }));
        ids.len() > 1 || ids.contains(&None)
    }

    /// Whether the user may have changed the code at `location`, or what it does.
    pub fn is_users(&self, location: &Location) -> bool {
        self.own.has(location) || self.has_changed(location)
    }

    /// Whether two rows of one function differ for a reason.
    pub fn is_resized(&self, old: &Row, new: &Row, source: Source) -> bool {
        let is_exact = source != Source::Functions;
        self.has_changed(&new.location)
            || is_exact
                && self.own.has(&new.location)
                && old.size.abs_diff(new.size) > MAX_VARIATION
    }

    /// Whether the user's code has made a call that it did not make before.
    pub fn is_new_call(&self, caller: &Location, callee: &Location) -> bool {
        let call = (Name::of(caller), Name::of(callee));
        self.is_users(caller) && !self.calls.contains(&call) && !self.untraced.contains(&call.1)
    }

    /// Whether a frame that the old chain lacks is in changed code, and takes its `callee` deeper than
    /// that has been before.
    pub fn may_have_grown(&self, row: &Row, callee: Option<&Row>) -> bool {
        /// An entry's depth has a return address more than its caller's row, at most.
        const PUSHED: u64 = 8;
        let known = callee.and_then(|it| self.deepest_entries.get(&Name::of(&it.location)));
        self.has_changed(&row.location) && known.is_none_or(|&depth| depth + PUSHED < row.depth)
    }
}
