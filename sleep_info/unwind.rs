// SPDX-License-Identifier: GPL-2.0

//! Fills a [`Trace`], leaving out the module's own frames.

use super::table::trace::{Trace, SHORT};
use crate::{
    arch::{
        backtrace::{walk_running, Incomplete, Path, SavedStack, Walker},
        layout::Location,
    },
    kapi::{sync::cpu_local::HookGuard, trace::stacktrace_record::own_text},
};
use core::ops::{ControlFlow, Range};

/// Adds `location` unless it is in the module, and breaks if `trace` is full.
#[inline]
fn add<const WORDS: usize>(
    trace: &mut Trace<WORDS>,
    own_text: &Range<usize>,
    location: Location,
) -> ControlFlow<()> {
    match own_text.contains(&location.address) || trace.push(location) {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(()),
    }
}

/// Fills an empty trace with the frames of a task that is off its CPU, and `path` with the steps.
#[inline(always)]
pub(super) fn sleeper<const WORDS: usize>(
    walker: &Walker,
    stack: SavedStack<'_>,
    trace: &mut Trace<WORDS>,
    path: &mut Path,
) -> Result<(), Incomplete> {
    let is_cached = trace.fill(
        #[inline(always)]
        |offsets| walker.walk_cached(stack, offsets, path),
    );
    if is_cached {
        return Ok(());
    }
    path.clear();
    uncached_sleeper(walker, stack, trace)
}

/// As [`sleeper`], for a caller that has no use for the steps.
#[inline(never)]
pub(super) fn sleeper_once<const WORDS: usize>(
    walker: &Walker,
    stack: SavedStack<'_>,
    trace: &mut Trace<WORDS>,
) -> Result<(), Incomplete> {
    sleeper(walker, stack, trace, &mut Path::default())
}

#[inline(never)]
fn uncached_sleeper<const WORDS: usize>(
    walker: &Walker,
    stack: SavedStack<'_>,
    trace: &mut Trace<WORDS>,
) -> Result<(), Incomplete> {
    let own_text = own_text();
    let outcome = walker.walk(stack, |location| add(trace, &own_text, location));
    outcome.inspect_err(|_| trace.mark_lost())
}

/// Fills an empty trace with the frames of the running code, from `first` outwards.
pub(super) fn caller(
    guard: &HookGuard,
    first: usize,
    trace: &mut Trace<SHORT>,
) -> Result<(), Incomplete> {
    let own_text = own_text();
    let outcome = walk_running(guard, |location: Location| {
        if trace.is_empty() && location.address != first {
            return ControlFlow::Continue(());
        }
        add(trace, &own_text, location)
    });
    if trace.is_empty() {
        let _ = add(trace, &own_text, Location::after_call(first));
        return Err(Incomplete);
    }
    outcome
}
