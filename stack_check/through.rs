// SPDX-License-Identifier: GPL-2.0

//! Tells which calls have chosen code on their stack, for a recording that keeps only those.
//!
//! An *entry point* is a chosen function that other code has called. A call of one marks its stack, and
//! the first call from further out takes the mark away. That needs no unwinding where the caller has a
//! hook, because that caller's own entry was seen. Callers without one, such as Rust code, are stepped
//! over by the sizes that their frames had when they were last unwound.

pub(crate) mod address_cache;
pub(crate) mod entry_points;
pub(crate) mod patterns;

use super::{chain::Chain, function_ids::fnv1a};
use crate::{
    arch::{
        self,
        layout::{Location, WORD},
        stack_marks::{Mark, Marking, StackMarks},
        Call, OnStack, StackKind,
    },
    common::stats::Stats,
    kapi::{
        alloc::{zeroed_words, Words},
        kallsyms::NameBuffer,
        sync::cpu_local::CpuLocal,
        task::THREAD_SIZE,
    },
};
use address_cache::AddressCache;
use core::ops::Range;
use entry_points::{AddedBytes, EntryPoint};
use kernel::{prelude::*, sync::Arc};
use patterns::Patterns;

/// The most frames without a hook that are stepped over. A longer run of them is unwound.
const MAX_STEPS: usize = 32;

/// Parts of the names of the functions that give the CPU away only if another task wants it.
const PREEMPTION: [&[u8]; 3] = [b"preempt_schedule", b"cond_resched", b"might_resched"];

/// What is known of the function at an address: three flags below a hash of its name.
#[derive(Clone, Copy)]
struct Class(u32);

impl Class {
    const CHOSEN: u32 = 1;
    const HAS_HOOK: u32 = 2;
    const PREEMPTS: u32 = 4;
    const FLAGS: u32 = 7;

    #[inline]
    fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    #[inline]
    fn is_entered_from(self, caller: Self) -> bool {
        self.has(Self::CHOSEN) && !caller.has(Self::CHOSEN)
    }

    /// The function's key in [`AddedBytes`].
    #[inline]
    fn key(self, kind: StackKind) -> u32 {
        self.0 & !Self::FLAGS | (1 + kind as u32)
    }
}

/// How to get from a return address to the next one: the frame's size above the distance of its
/// return address from its top.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Step(u32);

impl Step {
    /// Only the kernel's entry code calls this function, whose frame has the random offset.
    const LAST: Self = Self(u32::MAX);

    fn new(size: usize, slot: usize) -> Option<Self> {
        let half = |bytes| u16::try_from(bytes).ok().map(u32::from);
        Some(Self(half(size)? << 16 | half(slot)?))
    }
}

/// What can be told of a call without unwinding it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Outside,
    /// It may be below chosen code, but adds no more to an entry point than an earlier call did.
    Inside,
    Unknown,
}

pub(super) struct Through {
    patterns: Patterns,
    pub(super) marks: Arc<StackMarks>,
    classes: AddressCache<Words<{ address_cache::SLOTS }>>,
    steps: AddressCache<Words<{ address_cache::SLOTS }>>,
    added: AddedBytes,
    names: CpuLocal<NameBuffer>,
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
            patterns,
            marks: Arc::new(StackMarks::new()?, GFP_KERNEL)?,
            classes: AddressCache::new(zeroed_words()?),
            steps: AddressCache::new(zeroed_words()?),
            added: AddedBytes::new()?,
            names: CpuLocal::new()?,
        })
    }

    #[inline]
    fn cached_class(&self, address: usize) -> Option<Class> {
        self.classes.get(address).map(Class)
    }

    /// A symbol lookup takes much stack.
    fn class(&self, location: Location) -> Class {
        let look_up = |names: &mut NameBuffer| {
            let function = names.function(location.within_function())?;
            let name = function.name.to_bytes();
            let has_part = |part: &&[u8]| name.windows(part.len()).any(|own| own == *part);
            let module = function.module.map_or(0, |it| fnv1a(it.to_bytes()));
            let flags = [
                (Class::CHOSEN, self.patterns.choose(&function)),
                // Only functions with a hook call `__schedule()`, or else preemption, which is of no
                // interest. It makes many calls, and stepping over it for each would cost much.
                (
                    Class::HAS_HOOK,
                    arch::has_hook(function.start) || name == b"__schedule",
                ),
                (Class::PREEMPTS, PREEMPTION.iter().any(has_part)),
            ];
            let hash = (fnv1a(name) ^ module.rotate_left(16)) & !Class::FLAGS;
            Some(
                (flags.iter().filter(|(_, is_set)| *is_set))
                    .fold(hash, |all, (flag, _)| all | flag),
            )
        };
        self.cached_class(location.address).unwrap_or_else(|| {
            let class = self.names.enter(|_, names| look_up(names).unwrap_or(0));
            Class(class.map_or(0, |class| {
                self.classes.insert(location.address, class);
                class
            }))
        })
    }

    /// The mark for an entry point that was called with `entered` bytes in use.
    #[inline]
    fn mark_for(&self, entry_point: Class, kind: StackKind, entered: usize) -> Mark {
        let added = self.added.get(entry_point.key(kind)).unwrap_or(THREAD_SIZE);
        let limit = entered.saturating_add(added).min(THREAD_SIZE);
        Mark { entered, limit }
    }

    /// Whether the call can never be the first to be seen below an entry point. Only such a call may
    /// be cached, since any other may have to move a mark.
    #[inline(never)]
    pub(super) fn keeps_mark(&self, call: &Call<'_>) -> bool {
        let classes = (self.cached_class(call.address())).zip(self.cached_class(call.caller()));
        classes.is_some_and(|(callee, caller)| {
            caller.has(Class::HAS_HOOK) && !callee.is_entered_from(caller)
        })
    }

    /// Brings the stack's mark up to date from the caches alone. This takes no lock.
    #[inline]
    pub(super) fn check(&self, kind: StackKind, stack: &OnStack<'_>) -> Verdict {
        self.try_check(kind, stack).unwrap_or(Verdict::Unknown)
    }

    #[inline]
    fn try_check(&self, kind: StackKind, stack: &OnStack<'_>) -> Option<Verdict> {
        let old = match self.marks.get(stack) {
            Marking::Unmarked => None,
            Marking::Marked(mark) => Some(mark),
            Marking::Unknown => return None,
        };
        let call = stack.call();
        let (mut inner, mut address) = (self.cached_class(call.address())?, call.caller());
        // `depth` is the bottom of the frame of `outer`.
        let mut depth = stack.depth().checked_sub(arch::LAYOUT.size_at_entry())?;
        let (mut mark, mut steps) = (None, 0);
        let outer = loop {
            let outer = self.cached_class(address)?;
            if inner.is_entered_from(outer) {
                mark = merged(mark, self.mark_for(inner, kind, depth));
            }
            if outer.has(Class::HAS_HOOK) {
                break outer;
            }
            let step = Step(self.steps.get(address).filter(|_| steps < MAX_STEPS)?);
            if step == Step::LAST {
                depth = 0;
                break outer;
            }
            depth = depth.checked_sub((step.0 >> 16) as usize)?;
            address = stack.any_word(depth + usize::from(step.0 as u16));
            (inner, steps) = (outer, steps + 1);
        };

        // An entry point that was called from this frame or a deeper one has returned, or is in `mark`.
        match old.filter(|old| old.entered < depth) {
            Some(old) => mark = merged(mark, old),
            None if outer.has(Class::CHOSEN) => return None,
            None => {}
        }
        if mark != old {
            self.marks.set(stack, mark);
        }
        let Some(mark) = mark else {
            if steps == 0 {
                self.marks.skip_unmarked(call);
            }
            return Some(Verdict::Outside);
        };
        (stack.depth() <= mark.limit).then_some(Verdict::Inside)
    }

    /// Handles a call that is on no stack of ours, as some in a context switch are.
    pub(super) fn ignore(&self, call: &Call<'_>) {
        let classes =
            [call.address(), call.caller()].map(|it| self.class(Location::after_call(it)));
        if self.keeps_mark(call) && !classes.iter().any(|class| class.has(Class::CHOSEN)) {
            self.marks.skip_unmarked(call);
        }
    }

    /// Fills the caches from a chain that has just been unwound. Returns whether it has chosen code.
    #[inline(never)]
    pub(super) fn learn(&self, stack: &OnStack<'_>, chain: &Chain) -> bool {
        let mut has_chosen = false;
        for (index, row) in chain.rows().enumerate() {
            let Some(location) = row.location else {
                continue;
            };
            let class = self.class(location);
            has_chosen |= class.has(Class::CHOSEN);
            if index > 0 && !location.interrupted && !class.has(Class::HAS_HOOK) {
                if let Some(step) = self.step_from(stack, chain, index, class) {
                    self.steps.insert(location.address, step.0);
                }
            }
        }
        has_chosen
    }

    fn step_from(
        &self,
        stack: &OnStack<'_>,
        chain: &Chain,
        index: usize,
        class: Class,
    ) -> Option<Step> {
        let is_entry_code = |class: Class| !class.has(Class::CHOSEN | Class::HAS_HOOK);
        let Some(next) = chain.row(index + 1) else {
            return is_entry_code(class).then_some(Step::LAST);
        };
        let caller = next.location.filter(|caller| !caller.interrupted)?;
        if index + 2 == chain.len() && is_entry_code(class) && is_entry_code(self.class(caller)) {
            return Some(Step::LAST);
        }
        let (top, size) = (next.depth as usize, chain.row(index)?.size as usize);
        // function_graph and kretprobes replace an address in its slot.
        let slot = Some(stack.return_slot(top))
            .filter(|&slot| slot % WORD == 0 && stack.any_word(slot) == caller.address)?;
        Step::new(size, slot.checked_sub(top)?)
    }

    /// Credits `chain` to each entry point in it, and marks the stack. Needs the lock.
    ///
    /// The chain's depths count the random offset at its largest, and so may exceed the stack's.
    #[inline(never)]
    pub(super) fn store(
        &self,
        table: &mut [EntryPoint],
        (kind, stack): (StackKind, &OnStack<'_>),
        chain: &Chain,
        stats: &Stats,
    ) {
        let depth = chain.depth() as usize;
        let class_of = |index: usize| {
            let location = chain.row(index).and_then(|row| row.location);
            location.map_or(Class(0), |location| self.class(location))
        };
        // What lands on top of an entry point comes by chance, and is not its doing.
        let (mut mark, mut is_on_top) = (None, false);
        let mut class = class_of(0);
        for (index, row) in chain.rows().enumerate() {
            is_on_top |=
                class.has(Class::PREEMPTS) || row.location.is_some_and(|it| it.interrupted);
            let caller = match chain.row(index + 1) {
                Some(next) if next.location.is_none() && index + 2 < chain.len() => {
                    class_of(index + 2)
                }
                _ => class_of(index + 1),
            };
            let own = core::mem::replace(&mut class, caller);
            if row.location.is_none() || !own.is_entered_from(caller) {
                continue;
            }
            let entered = row.depth.saturating_sub(row.size) as usize;
            let added = depth.saturating_sub(entered);
            let credited = if is_on_top { 0 } else { added };
            let slot = self.added.raise(own.key(kind), credited);
            match slot.and_then(|(slot, old)| Some((table.get_mut(slot)?, old))) {
                Some((entry_point, old)) => {
                    entry_point.raise_entered(entered);
                    if credited > old {
                        entry_point.set_chain(kind, chain, index);
                    }
                }
                None => stats.entry_points_dropped.count(),
            }
            mark = merged(
                mark,
                self.mark_for(own, kind, stack.depth().saturating_sub(added)),
            );
        }
        // A chain that could not be unwound may have no entry point, and leaves the mark as it is.
        if mark.is_some() {
            self.marks.set(stack, mark);
        }
    }

    /// Forgets the addresses of `going`, which other code may get next.
    pub(super) fn forget(&self, going: &Range<usize>) {
        self.classes.remove(going);
        self.steps.remove(going);
        self.marks.forget_calls();
    }
}
