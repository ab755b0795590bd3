// SPDX-License-Identifier: GPL-2.0

//! Tells which calls have chosen code on their stack, for a recording that keeps only those.
//!
//! An *entry point* is a chosen function that other code has called. A call of one marks its stack, and
//! the first call from further out takes the mark away. That needs no unwinding where the caller has a
//! hook, because that caller's own entry was seen. Callers without one, such as Rust code, are stepped
//! over by the sizes that their frames had when they were last unwound.
//!
//! An entry point's limit is where a call would add more than any before, or could be a new maximum.
//! It counts from the entry, so the random offset does not blur it.
//!
//! A mark has the lowest limit of the entry points that it covers, and keeps it when an inner one
//! returns. So for a call beyond that limit, all frames up to the outermost entry point are stepped over.

pub(crate) mod address_cache;
mod classes;
pub(crate) mod entry_points;
pub(crate) mod patterns;
mod steps;

use super::chain::{Chain, MAX_ROWS};
use crate::{
    arch::{
        self,
        layout::Location,
        stack_marks::{Mark, Marking, StackMarks},
        Call, OnStack, StackKind,
    },
    common::stats::Stats,
    kapi::{sync::cpu_local::CpuLocal, task::THREAD_SIZE},
};
use classes::{Class, Classes};
use core::ops::Range;
use entry_points::{AddedBytes, EntryPoint, Usage};
use kernel::{prelude::*, sync::Arc};
use patterns::Patterns;
use steps::{Step, Steps};

/// The most frames that are stepped over. A longer run of them is unwound.
const MAX_STEPS: usize = 64;

/// What can be told of a call without unwinding it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Outside,
    /// It may be below chosen code, but is no new maximum and changes nothing for an entry point.
    Covered,
    /// The same, provided that its whole chain has been stored before.
    CoveredIfKnown,
    Unknown,
}

/// The recording's state for one kind of stack.
#[derive(Clone, Copy)]
pub(super) struct Maximum {
    pub(super) kind: StackKind,
    pub(super) size: usize,
    /// The most by which a stored depth exceeds the same chain's on a stack.
    pub(super) random_span: usize,
}

impl Maximum {
    /// The mark for an entry point that was called with `entered` bytes in use, and has had `most`.
    #[inline]
    fn mark(self, entered: usize, most: Usage) -> Mark {
        let room = most.added.min(self.size.saturating_sub(most.entered));
        let limit = entered.saturating_add(room).min(THREAD_SIZE);
        Mark { entered, limit }
    }
}

/// The classes of a chain's named rows, and after them one without flags.
type RowClasses = [Class; MAX_ROWS + 1];

pub(super) struct Through {
    pub(super) marks: Arc<StackMarks>,
    classes: Classes,
    steps: Steps,
    added: AddedBytes,
    /// What [`Self::learn`] leaves for [`Self::store`], so that nothing is looked up under the lock.
    row_classes: CpuLocal<RowClasses>,
}

/// The mark that covers both.
fn merged(known: Option<Mark>, mark: Mark) -> Option<Mark> {
    Some(known.map_or(mark, |known| Mark {
        entered: known.entered.min(mark.entered),
        limit: known.limit.min(mark.limit),
    }))
}

impl Through {
    pub(super) fn new(patterns: Patterns) -> Result<Self> {
        Ok(Self {
            marks: Arc::new(StackMarks::new()?, GFP_KERNEL)?,
            classes: Classes::new(patterns)?,
            steps: Steps::new()?,
            added: AddedBytes::new()?,
            row_classes: CpuLocal::new()?,
        })
    }

    /// The most that an entry point has had. One that the table has no room for can only be a maximum.
    #[inline]
    fn most(&self, entry_point: Class, maximum: Maximum, entered: usize) -> Usage {
        self.added
            .get(entry_point.key(maximum.kind))
            .unwrap_or(Usage {
                entered: entered + maximum.random_span,
                added: THREAD_SIZE,
            })
    }

    /// Whether the call can never be the first to be seen below an entry point. Only such a call may
    /// be cached, since any other may have to move a mark.
    #[inline(never)]
    pub(super) fn keeps_mark(&self, call: &Call<'_>) -> bool {
        (self.cached_classes(call)).is_some_and(|(callee, caller)| callee.keeps_mark(caller))
    }

    /// The classes of the callee and the caller.
    #[inline]
    fn cached_classes(&self, call: &Call<'_>) -> Option<(Class, Class)> {
        let callee = self.classes.cached(call.address())?;
        Some((callee, self.classes.cached(call.caller())?))
    }

    /// Brings the stack's mark up to date from the caches alone. This takes no lock, but an
    /// interrupt must not see the mark half set.
    #[inline]
    pub(super) fn check(&self, maximum: Maximum, stack: &OnStack<'_>) -> Verdict {
        let old = match self.marks.get(stack) {
            Marking::Unmarked => None,
            Marking::Marked(mark) => Some(mark),
            Marking::Unknown => return Verdict::Unknown,
        };
        let Some((callee, caller)) = self.cached_classes(stack.call()) else {
            return Verdict::Unknown;
        };
        let entered = stack.depth().saturating_sub(arch::LAYOUT.size_at_entry());
        let covers = |old: Mark| old.entered < entered && stack.depth() <= old.limit;
        let verdict = match old {
            // Most walks are on an unmarked stack, for which the compiler makes a shorter copy.
            None => self.walk(maximum, stack, None, (callee, caller)),
            Some(old) if covers(old) && callee.keeps_mark(caller) => Some(Verdict::Covered),
            Some(_) => self.walk(maximum, stack, old, (callee, caller)),
        };
        verdict.unwrap_or(Verdict::Unknown)
    }

    /// Steps outwards from a call, with these classes of callee and caller, to find its entry points.
    #[inline(always)]
    fn walk(
        &self,
        maximum: Maximum,
        stack: &OnStack<'_>,
        old: Option<Mark>,
        (mut inner, mut outer): (Class, Class),
    ) -> Option<Verdict> {
        let exceeded = old.filter(|old| stack.depth() > old.limit);
        let deepest_end = exceeded.map_or(usize::MAX, |old| old.entered);
        let mut address = stack.call().caller();
        // `depth` is the bottom of the frame of `outer`.
        let mut depth = stack.depth().checked_sub(arch::LAYOUT.size_at_entry())?;
        let (mut mark, mut steps, mut is_on_top, mut is_long) = (None, 0, false, false);
        let mut may_be_deeper = false;
        loop {
            is_on_top |= inner.has(Class::PREEMPTS);
            if inner.is_entered_from(outer) {
                let most = self.most(inner, maximum, depth);
                if stack.depth() > depth + most.added && !is_on_top {
                    return None;
                }
                may_be_deeper |= depth + maximum.random_span > most.entered;
                mark = merged(mark, maximum.mark(depth, most));
            }
            if outer.has(Class::ENDS_WALK) {
                if depth <= deepest_end {
                    break;
                }
                is_long = true;
            }
            match self.steps.get(address).filter(|_| steps < MAX_STEPS)? {
                Step::Over { size, slot } => {
                    depth = depth.checked_sub(size.into())?;
                    address = stack.any_word(depth + usize::from(slot));
                }
                Step::EntryCode { outermost } => {
                    if depth <= outermost.into() {
                        depth = 0;
                    }
                    break;
                }
            }
            (inner, outer, steps) = (outer, self.classes.cached(address)?, steps + 1);
        }

        // An entry point that was called from this frame or a deeper one has returned, or is in `mark`.
        match old.filter(|old| old.entered < depth) {
            Some(old) => mark = merged(mark, old),
            None if outer.has(Class::CHOSEN) => return None,
            // A realigned frame can mislead a step, and the walk then misses the outermost entry point.
            None if is_long && mark.map(|it| it.entered) != Some(deepest_end) => return None,
            None => {}
        }
        if mark != old {
            self.marks.set(stack, mark);
        }
        if let Some(mark) = mark {
            return Some(match may_be_deeper || stack.depth() > mark.limit {
                true => Verdict::CoveredIfKnown,
                false => Verdict::Covered,
            });
        }
        if steps == 0 {
            self.marks.skip_unmarked(stack.call());
        }
        Some(Verdict::Outside)
    }

    /// Handles a call that is on no stack of ours, as some in a context switch are.
    pub(super) fn ignore(&self, call: &Call<'_>) {
        let [callee, caller] =
            [call.address(), call.caller()].map(|it| self.classes.get(Location::after_call(it)));
        if callee.keeps_mark(caller) && !caller.has(Class::CHOSEN) {
            self.marks.skip_unmarked(call);
        }
    }

    /// Fills the caches from a chain that has just been unwound. Returns whether it has chosen code.
    #[inline(never)]
    pub(super) fn learn(&self, stack: &OnStack<'_>, chain: &Chain) -> bool {
        let has_chosen = self.row_classes.enter(|_, classes| {
            let mut classes = classes.iter_mut();
            let mut has_chosen = false;
            let mut inner = None;
            for (index, row) in chain.rows().enumerate() {
                let class = row.location.map(|location| self.classes.get(location));
                if let Some((class, slot)) = class.and_then(|it| Some((it, classes.next()?))) {
                    has_chosen |= class.has(Class::CHOSEN);
                    *slot = class;
                }
                if let Some((inner, class)) = inner.zip(class) {
                    self.learn_step(stack, chain, index - 1, inner, class);
                }
                // The first row is a function's entry, to which nothing returns.
                inner = class.filter(|_| index > 0);
            }
            if let Some(inner) = inner {
                self.learn_step(stack, chain, chain.len() - 1, inner, Class::default());
            }
            if let Some(end) = classes.next() {
                *end = Class::default();
            }
            has_chosen
        });
        has_chosen.unwrap_or(false)
    }

    /// Learns the step from row `index`, which has class `own`, to a caller of class `outer`.
    fn learn_step(
        &self,
        stack: &OnStack<'_>,
        chain: &Chain,
        index: usize,
        own: Class,
        outer: Class,
    ) -> Option<()> {
        let row = chain.row(index)?;
        let address = row.location.filter(|it| !it.interrupted)?.address;
        let may_be_entry_code = |class: Class| !class.has(Class::CHOSEN | Class::ENDS_WALK);
        match chain.row(index + 1).and_then(|next| next.location) {
            Some(caller) if caller.interrupted => {
                may_be_entry_code(own).then(|| self.steps.learn_entry_code(address, 0))
            }
            // The frame that has the random offset cannot be stepped over.
            _ if index + 2 >= chain.len() && may_be_entry_code(own) && may_be_entry_code(outer) => {
                self.steps.learn_entry_code(address, row.depth);
                Some(())
            }
            caller => self.steps.learn_frame(stack, row, caller?.address),
        }
    }

    /// Credits the chain that this CPU has just learned from to each entry point in it, and marks the
    /// stack. Needs the lock.
    ///
    /// The chain's depths count the random offset at its largest, and so may exceed the stack's.
    #[inline(never)]
    pub(super) fn store(
        &self,
        table: &mut [EntryPoint],
        (maximum, stack): (Maximum, &OnStack<'_>),
        chain: &Chain,
        stats: &Stats,
    ) {
        let kind = maximum.kind;
        let mark = self.row_classes.enter(|_, classes| {
            let named = (chain.rows().enumerate()).filter(|(_, row)| row.location.is_some());
            let pairs = classes.iter().zip(classes.iter().skip(1));
            // What lands on top of an entry point comes by chance, and is not its doing.
            let (mut mark, mut is_on_top) = (None, false);
            for ((index, row), (&own, &caller)) in named.zip(pairs) {
                is_on_top |=
                    own.has(Class::PREEMPTS) || row.location.is_some_and(|it| it.interrupted);
                if !own.is_entered_from(caller) {
                    continue;
                }
                let entered = row.depth.saturating_sub(row.size) as usize;
                let added = (chain.depth() as usize).saturating_sub(entered);
                let credited = if is_on_top { 0 } else { added };
                let slot = self.added.raise(
                    own.key(kind),
                    Usage {
                        entered,
                        added: credited,
                    },
                );
                match slot.and_then(|(slot, old)| Some((table.get_mut(slot)?, old))) {
                    Some((entry_point, old)) => {
                        entry_point.raise_entered(entered);
                        if credited > old {
                            entry_point.set_chain(kind, chain, index);
                        }
                    }
                    None => stats.entry_points_dropped.count(),
                }
                let entered = stack.depth().saturating_sub(added);
                mark = merged(
                    mark,
                    maximum.mark(entered, self.most(own, maximum, entered)),
                );
            }
            mark
        });
        // A chain that could not be unwound may have no entry point, and leaves the mark as it is.
        if let Ok(mark @ Some(_)) = mark {
            self.marks.set(stack, mark);
        }
    }

    /// Forgets the addresses of `going`, which other code may get next.
    pub(super) fn forget(&self, going: &Range<usize>) {
        self.classes.forget(going);
        self.steps.forget(going);
        self.marks.forget_calls();
    }
}
