// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How the chains of two recordings differ, and how much of that a change of code accounts for.
//!
//! Two runs of one kernel differ by chance: an allocation takes its slow path, a lock is contended, an
//! interrupt arrives. So a chain has *grown* only by bytes that it gained and that are in larger
//! frames, in changed code, or below a call that the user's code did not make before.

mod baseline;
mod sides;

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::model::names;
use crate::model::recording::{Location, ORDINARY_UNTRACED_BYTES, Recording, Row, Stack};
use baseline::Baseline;
use sides::Side;
pub use sides::Source;

/// One function of either chain of a pair, or of both.
#[derive(Serialize)]
pub struct FramePair {
    #[serde(flatten)]
    pub location: Location,
    pub old: Option<u64>,
    pub new: Option<u64>,
    /// Whether its change is one of code, and not of chance.
    pub counts: bool,
}

impl FramePair {
    pub fn change(&self) -> i64 {
        self.new.unwrap_or(0) as i64 - self.old.unwrap_or(0) as i64
    }
}

/// A chain of the old recording and its like in the new one. Either can be missing.
#[derive(Serialize)]
pub struct Pair {
    pub source: Source,
    pub stack: Stack,
    /// The entry point, or else the function with the largest frame.
    #[serde(flatten)]
    pub name: Location,
    /// The bytes without what landed on top. Those of an entry point count from its call.
    pub old: Option<u64>,
    pub new: Option<u64>,
    pub old_on_top: u64,
    pub new_on_top: u64,
    /// The part of the increase that changed code accounts for.
    pub growth: u64,
    /// Innermost first.
    pub frames: Vec<FramePair>,
}

impl Pair {
    /// The new bytes minus the old, if there are both.
    pub fn change(&self) -> Option<i64> {
        Some(self.new? as i64 - self.old? as i64)
    }

    /// Whether it has fewer bytes, and changed code accounts for some of that.
    pub fn has_shrunk(&self) -> bool {
        self.change().is_some_and(|change| change < 0) && explained(&self.frames) < 0
    }

    /// Whether its bytes differ, but only by chance.
    pub fn is_other_path(&self) -> bool {
        self.change().is_some_and(|change| change != 0) && self.growth == 0 && !self.has_shrunk()
    }
}

/// The change that changed code accounts for.
fn explained(frames: &[FramePair]) -> i64 {
    let counted = frames.iter().filter(|it| it.counts);
    counted.map(FramePair::change).sum()
}

/// The pairs of chains, with the greatest growth first.
pub fn compare(old: &Recording, new: &Recording) -> Result<Vec<Pair>> {
    let patterns = |it: &Recording| HashSet::<String>::from_iter(it.through().iter().cloned());
    ensure!(
        patterns(old) == patterns(new),
        "the recordings have different chains; make both with the same --through"
    );
    let baseline = Baseline::new(old, new);
    let [mut olds, news] = [old, new].map(|it| sides::of(it, &baseline));
    ensure!(
        !olds.is_empty() && !news.is_empty(),
        "a recording has no chain, so nothing can be compared"
    );

    let mut candidates = Vec::new();
    for (new_index, new) in news.iter().enumerate() {
        for (old_index, old) in olds.iter().enumerate() {
            let is_only = olds.len() == 1 && news.len() == 1 && new.source == Source::Chain;
            let likeness = new.likeness(old).or(is_only.then_some(0));
            candidates.extend(likeness.map(|it| (Reverse(it), new_index, old_index)));
        }
    }
    candidates.sort_unstable();
    let (mut partners, mut taken) = (vec![None; news.len()], HashSet::new());
    for (_, new, old) in candidates {
        if partners[new].is_none() && taken.insert(old) {
            partners[new] = Some(old);
        }
    }
    let paired = news.iter().zip(partners).map(|(new, partner)| {
        // A chain without a partner has grown if it beats every old one that is like it, or else all.
        let rivals = olds
            .iter()
            .filter(|old| (old.source, old.stack) == (new.source, new.stack));
        let rival = rivals.max_by_key(|old| (new.likeness(old).is_some(), old.bytes()));
        let old = partner.map(|index| &olds[index]);
        let rivals_bytes = old.or(rival).map_or(0, Side::bytes);
        pair(old, Some(new), rivals_bytes, &baseline)
    });
    let mut pairs = Vec::from_iter(paired);
    let mut indexes = 0..;
    olds.retain(|_| indexes.next().is_some_and(|index| !taken.contains(&index)));
    pairs.extend(olds.iter().map(|old| pair(Some(old), None, 0, &baseline)));
    // A chain that was put together from the table of functions is of use only where it has grown.
    pairs.retain(|it| it.source != Source::Functions || it.growth > 0);
    pairs.extend(peak_pairs(old, new));
    pairs.sort_by_key(|it| Reverse((it.growth, it.change().map(i64::unsigned_abs), it.new)));
    Ok(pairs)
}

/// A function under a name that stays the same from build to build.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Name(String, Option<String>);

impl Name {
    fn of(location: &Location) -> Self {
        Self(
            names::stem(&location.function).to_owned(),
            location.module.clone(),
        )
    }
}

fn pair(
    old: Option<&Side>,
    new: Option<&Side>,
    rivals_bytes: u64,
    baseline: &Baseline<'_>,
) -> Pair {
    let [old_rows, new_rows]: [&[Row]; 2] = [old, new].map(|it| it.map_or(&[][..], |it| &it.rows));
    let names = |rows: &[Row]| Vec::from_iter(rows.iter().rev().map(|it| Name::of(&it.location)));
    let (old_names, new_names) = (names(old_rows), names(new_rows));
    let (mut olds, mut news) = (old_rows.iter().rev(), new_rows.iter().enumerate().rev());
    let (mut frames, mut is_new_path) = (Vec::new(), false);
    let Some(side) = new.or(old) else {
        unreachable!("a pair has a chain")
    };
    for step in diff::slice(&old_names, &new_names) {
        let (old, new) = match step {
            diff::Result::Left(_) => (olds.next(), None),
            diff::Result::Right(_) => (None, news.next()),
            diff::Result::Both(..) => (olds.next(), news.next()),
        };
        let (location, counts) = match (old, new) {
            (Some(old), Some((_, new))) => {
                is_new_path = false;
                (&new.location, baseline.is_resized(old, new, side.source))
            }
            (_, Some((index, new))) => {
                let caller = new_rows.get(index + 1).map(|it| &it.location);
                is_new_path |= caller.is_some_and(|it| baseline.is_new_call(it, &new.location));
                let callee = index.checked_sub(1).map(|at| &new_rows[at]);
                (
                    &new.location,
                    is_new_path || baseline.may_have_grown(new, callee),
                )
            }
            (Some(old), None) => (&old.location, baseline.has_changed(&old.location)),
            (None, None) => continue,
        };
        frames.push(FramePair {
            location: Location {
                offset: None,
                ..location.clone()
            },
            old: old.map(|row| row.size),
            new: new.map(|(_, row)| row.size),
            counts,
        });
    }
    frames.reverse();
    let increase = new.map_or(0, Side::bytes).saturating_sub(rivals_bytes);
    Pair {
        source: side.source,
        stack: side.stack,
        name: side.name(),
        old: old.map(Side::bytes),
        new: new.map(Side::bytes),
        old_on_top: old.map_or(0, |it| it.on_top),
        new_on_top: new.map_or(0, |it| it.on_top),
        growth: increase.min(explained(&frames).max(0) as u64),
        frames,
    }
}

/// Frames that call nothing traced show only in a peak. These are the new peaks that such frames made.
fn peak_pairs<'a>(old: &'a Recording, new: &'a Recording) -> impl Iterator<Item = Pair> + 'a {
    new.peaks_beyond_chains()
        .filter(|it| it.is_unexplained())
        .filter_map(|peak| {
            let usage = old.usages().find(|it| it.stack == peak.stack)?;
            let old_peak = old.peaks.iter().find(|it| it.stack == peak.stack);
            let untraced = old_peak
                .map_or(0, |it| it.untraced)
                .max(ORDINARY_UNTRACED_BYTES);
            let innermost = peak.inferred.first().map(|it| it.location.whole_function());
            Some(Pair {
                source: Source::Peak,
                stack: peak.stack,
                name: innermost.unwrap_or_else(Location::unknown),
                old: Some(usage.depth),
                new: Some(peak.depth),
                old_on_top: 0,
                new_on_top: 0,
                growth: (peak.depth.saturating_sub(usage.depth))
                    .min(peak.untraced.saturating_sub(untraced)),
                frames: Vec::new(),
            })
        })
}
