// SPDX-License-Identifier: GPL-2.0

//! A cache of the ORC unwinder's step at each return address.
//!
//! A step depends only on the address, `rsp` and `rbp`. So repeating it gives the unwinder's own
//! result, in a tenth of the instructions that the unwinder takes to look the step up.

use crate::arch::layout::WORD;
use core::{
    ops::{ControlFlow, Deref},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// The size of the cache. An address can be in either of two neighbouring slots.
pub(crate) const SLOTS: usize = 1 << 12;

/// The number of words below a return address in which a function may have pushed `rbp`.
const PUSHES: u32 = 8;

/// How to get from a frame to its caller's. Sizes are in bytes.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Rule {
    /// The frame has a fixed size. `saved` has a bit for each pushed word that may be the caller's
    /// `rbp`, and none if the function leaves `rbp` alone.
    Fixed { size: u16, saved: u8 },
    /// `rbp` points at the caller's `rbp`, which is below the return address.
    Framed,
    /// There is no caller, if the frame is this far from the top of the stack.
    Outermost { depth: u16 },
}

impl Rule {
    /// Returns the rule for a frame of fixed size that ends at `top` and has saved `rbp`.
    ///
    /// The unwinder gives only the value, which several of the pushed registers may have had.
    pub(crate) fn with_saved_rbp(
        size: u16,
        top: usize,
        rbp: usize,
        word: impl Fn(usize) -> Option<usize>,
    ) -> Option<Self> {
        let pushes = (usize::from(size) / WORD).saturating_sub(1) as u32;
        let saved = (0..pushes.min(PUSHES))
            .filter(|&push| word(pushed_word(top, push)) == Some(rbp))
            .fold(0, |bits, push| bits | 1 << push);
        (saved != 0).then_some(Self::Fixed { size, saved })
    }

    /// Returns whether at most one pushed word can be the saved `rbp`, so that no doubt is left.
    pub(crate) fn is_certain(self) -> bool {
        !matches!(self, Self::Fixed { saved, .. } if saved.count_ones() > 1)
    }

    fn pack(self) -> Packed {
        let (kind, saved, size) = match self {
            Self::Fixed { size, saved } => (FIXED, saved, size),
            Self::Framed => (FRAMED, 0, 0),
            Self::Outermost { depth } => (OUTERMOST, 0, depth),
        };
        Packed(u32::from(size) << 16 | u32::from(saved) << 8 | u32::from(kind))
    }
}

const FIXED: u8 = 1;
const FRAMED: u8 = 2;
const OUTERMOST: u8 = 3;

/// A rule as a slot holds it. A walk saves a third of its instructions by never unpacking it.
#[derive(Clone, Copy)]
struct Packed(u32);

impl Packed {
    #[inline]
    fn kind(self) -> u8 {
        self.0 as u8
    }

    #[inline]
    fn saved(self) -> u8 {
        (self.0 >> 8) as u8
    }

    #[inline]
    fn size(self) -> u16 {
        (self.0 >> 16) as u16
    }

    fn unpack(self) -> Option<Rule> {
        let (size, saved) = (self.size(), self.saved());
        match self.kind() {
            FIXED => Some(Rule::Fixed { size, saved }),
            FRAMED => Some(Rule::Framed),
            OUTERMOST => Some(Rule::Outermost { depth: size }),
            _ => None,
        }
    }
}

/// Returns the position of a function's push number `push`. Its return address is just below `top`.
fn pushed_word(top: usize, push: u32) -> usize {
    top.wrapping_sub((push as usize + 2) * WORD)
}

/// Returns the saved `rbp`, if all the words in which the frame below `top` may have saved it agree.
#[inline(always)]
fn saved_rbp(top: usize, saved: u8, word: impl Fn(usize) -> Option<usize>) -> Option<usize> {
    // The usual case is that `rbp` is pushed first.
    if saved == 1 {
        return word(pushed_word(top, 0));
    }
    agreed_rbp(top, saved, word)
}

#[inline]
fn agreed_rbp(top: usize, saved: u8, word: impl Fn(usize) -> Option<usize>) -> Option<usize> {
    let candidate = |bits: u8| word(pushed_word(top, bits.trailing_zeros()));
    let rbp = candidate(saved)?;
    let mut others = saved & saved.wrapping_sub(1);
    while others != 0 {
        if candidate(others)? != rbp {
            return None;
        }
        others &= others - 1;
    }
    Some(rbp)
}

/// A cache that all CPUs read and fill without a lock.
///
/// A slot holds a rule above the lower half of its address. The upper half is the same for all text.
pub(crate) struct Rules<S>(S);

impl<S: Deref<Target = [AtomicU64; SLOTS]>> Rules<S> {
    /// `slots` must be all zeros.
    pub(crate) fn new(slots: S) -> Self {
        Self(slots)
    }

    #[inline]
    fn pair(&self, address: usize) -> Option<[&AtomicU64; 2]> {
        let index = ((address as u32).wrapping_mul(0x9e37_79b1) >> (32 - SLOTS.ilog2())) as usize;
        Some([self.0.get(index)?, self.0.get(index ^ 1)?])
    }

    #[inline]
    fn packed(&self, address: usize) -> Option<Packed> {
        let [first, second] = self.pair(address)?;
        let holds = |slot: &AtomicU64| {
            Some(slot.load(Relaxed)).filter(|&bits| bits as u32 == address as u32)
        };
        let bits = holds(first).or_else(|| holds(second))?;
        Some(Packed((bits >> 32) as u32))
    }

    pub(crate) fn get(&self, address: usize) -> Option<Rule> {
        self.packed(address)?.unpack()
    }

    /// Stores `rule`. Of the words that may be the saved `rbp`, it keeps those that both rules have.
    pub(crate) fn insert(&self, address: usize, rule: Rule) {
        let rule = match (self.get(address), rule) {
            (Some(Rule::Fixed { saved: old, .. }), Rule::Fixed { size, saved })
                if old & saved != 0 =>
            {
                let saved = old & saved;
                Rule::Fixed { size, saved }
            }
            _ => rule,
        };
        let Some([first, second]) = self.pair(address) else {
            return;
        };
        let new = u64::from(rule.pack().0) << 32 | u64::from(address as u32);
        let old = first.swap(new, Relaxed);
        if old != 0 && old as u32 != new as u32 {
            second.store(old, Relaxed);
        }
    }

    pub(crate) fn clear(&self) {
        for slot in self.0.iter() {
            slot.store(0, Relaxed);
        }
    }

    /// Gives `visit` the step to each caller and that caller's `rsp`, until it breaks.
    ///
    /// Positions count from the `bottom` of a stack of `size` bytes. The first frame starts at
    /// `rsp`, above its return address and `rbp`. Returns the position of the outermost return address,
    /// unless `visit` broke. Returns `None` at an address without a rule, such as one that function_graph
    /// or a kretprobe has put there.
    #[inline(always)]
    pub(crate) fn walk(
        &self,
        mut rsp: usize,
        (bottom, size): (usize, usize),
        word: impl Fn(usize) -> Option<usize> + Copy,
        mut visit: impl FnMut(Step, usize) -> ControlFlow<()>,
    ) -> Option<ControlFlow<(), u16>> {
        let mut rule = self.packed(word(rsp.wrapping_sub(WORD))?)?;
        // These describe the latest frame that saved `rbp`, which is read only when a rule needs it.
        let (mut saver_top, mut saver_bits) = (rsp, 1_u8);
        loop {
            let (distance, saved);
            if rule.kind() == FIXED {
                (distance, saved) = (rule.size() as i16, 0);
                rsp = rsp.wrapping_add(rule.size().into());
                if rule.saved() != 0 {
                    (saver_top, saver_bits) = (rsp, rule.saved());
                }
            } else if rule.kind() == FRAMED {
                let first = saver_bits.trailing_zeros() % PUSHES;
                let back = pushed_word(saver_top, first).wrapping_sub(rsp.wrapping_sub(WORD));
                (distance, saved) = (back as i16, saver_bits >> first);
                rsp = above_record(saved_rbp(saver_top, saver_bits, word)?, bottom);
                (saver_top, saver_bits) = (rsp, 1);
            } else {
                let depth = size.wrapping_sub(rsp);
                let has_ended = rule.kind() == OUTERMOST && depth == rule.size().into();
                return has_ended.then_some(ControlFlow::Continue(rsp.wrapping_sub(WORD) as u16));
            }
            let address = word(rsp.wrapping_sub(WORD))?;
            rule = self.packed(address)?;
            let step = Step {
                address: address as u32,
                distance,
                saved,
            };
            if visit(step, rsp).is_break() {
                return Some(ControlFlow::Break(()));
            }
        }
    }
}

/// Returns the position at which the caller's frame starts, if `rbp` points at a frame record.
#[inline]
fn above_record(rbp: usize, bottom: usize) -> usize {
    rbp.wrapping_sub(bottom).wrapping_add(2 * WORD)
}

/// How a walk got from one return address to the next.
#[derive(Clone, Copy, Default)]
pub(crate) struct Step {
    /// The lower half of the next return address.
    pub(crate) address: u32,
    /// The way to its slot or, if the frame is left by `rbp`, back to where that was saved.
    distance: i16,
    /// For a frame that is left by `rbp`, the words from there on down that may be its saved value.
    saved: u8,
}

/// A walk of more steps is not kept.
const MAX_STEPS: usize = 31;

/// The steps of a whole walk from `__schedule()`, which show whether another stack has the same frames.
///
/// That takes no search for rules, and neither a copy nor a hash of the addresses.
#[derive(Clone, Copy, Default)]
pub(crate) struct Path {
    steps: [Step; MAX_STEPS],
    len: u16,
    /// The position of the outermost return address, or 0 unless the walk is whole.
    last_slot: u16,
}

impl Path {
    #[inline]
    pub(crate) fn push(&mut self, step: Step) {
        if let Some(room) = self.steps.get_mut(usize::from(self.len)) {
            *room = step;
        }
        self.len = self.len.wrapping_add(1);
    }

    #[inline]
    pub(crate) fn end(&mut self, last_slot: u16) {
        self.last_slot = last_slot;
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        (self.len, self.last_slot) = (0, 0);
    }

    /// Tells whether [`Rules::walk`] would make these steps, if it starts at the same address.
    ///
    /// `size` is a power of two. As long as the addresses agree, the steps are the stack's own and so
    /// stay within it. That is why a position can be masked, which is cheaper than checking it.
    #[inline(always)]
    pub(crate) fn is_repeated(
        &self,
        rsp: usize,
        (bottom, size): (usize, usize),
        word: impl Fn(usize) -> Option<usize> + Copy,
    ) -> Option<()> {
        let within = |position: usize| position & (size - WORD);
        let mut slot = rsp.wrapping_sub(WORD);
        for step in self.steps.get(..self.len.into())? {
            slot = within(slot.wrapping_add_signed(step.distance.into()));
            if step.saved != 0 {
                let rbp = match step.saved {
                    1 => word(slot)?,
                    saved => agreed_rbp(slot.wrapping_add(2 * WORD), saved, word)?,
                };
                slot = within(above_record(rbp, bottom).wrapping_sub(WORD));
            }
            (word(slot)? as u32 == step.address).then_some(())?;
        }
        (slot == self.last_slot.into()).then_some(())
    }
}
