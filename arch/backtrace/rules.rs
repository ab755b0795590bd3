// SPDX-License-Identifier: GPL-2.0

//! What the ORC unwinder did at each return address, so that it need not be asked again.
//!
//! Its step depends on nothing but the address, `rsp` and `rbp`. So repeating a step that it has
//! made gives its own answer, in a tenth of the instructions that it takes to look the step up.

use crate::arch::layout::WORD;
use core::{
    ops::Deref,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Each address has two neighbouring slots.
pub(crate) const SLOTS: usize = 1 << 12;

/// The words below a return address in which a function may have pushed `rbp`.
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
    /// The rule for a frame of fixed size that ends at `top` and has saved `rbp`.
    ///
    /// The unwinder tells only the value, which several of the pushed registers may have had.
    pub(crate) fn saving(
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

    /// Whether seeing the step again could tell nothing new.
    pub(crate) fn is_certain(self) -> bool {
        !matches!(self, Self::Fixed { saved, .. } if saved.count_ones() > 1)
    }

    fn pack(self) -> u32 {
        match self {
            Self::Fixed { size, saved } => u32::from(size) << 16 | u32::from(saved) << 8 | 1,
            Self::Framed => 2,
            Self::Outermost { depth } => u32::from(depth) << 16 | 3,
        }
    }

    #[inline]
    fn unpack(bits: u32) -> Option<Self> {
        let (size, saved) = ((bits >> 16) as u16, (bits >> 8) as u8);
        match bits as u8 {
            1 => Some(Self::Fixed { size, saved }),
            2 => Some(Self::Framed),
            3 => Some(Self::Outermost { depth: size }),
            _ => None,
        }
    }
}

fn pushed_word(top: usize, push: u32) -> usize {
    top.wrapping_sub((push as usize + 2) * WORD)
}

/// The value of `rbp`, if all the words in which the frame below `top` may have saved it agree.
#[inline]
fn saved_rbp(top: usize, saved: u8, word: impl Fn(usize) -> Option<usize>) -> Option<usize> {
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
/// A slot holds a rule below the lower half of its address. The upper half is the same for all text.
pub(crate) struct Rules<S>(S);

impl<S: Deref<Target = [AtomicU64; SLOTS]>> Rules<S> {
    /// `slots` are zeroes.
    pub(crate) fn new(slots: S) -> Self {
        Self(slots)
    }

    #[inline]
    fn pair(&self, address: usize) -> [&AtomicU64; 2] {
        let index = ((address as u32).wrapping_mul(0x9e37_79b1) >> (32 - SLOTS.ilog2())) as usize;
        [&self.0[index], &self.0[index ^ 1]]
    }

    #[inline]
    pub(crate) fn get(&self, address: usize) -> Option<Rule> {
        let [first, second] = self.pair(address);
        let holds = |slot: &AtomicU64| {
            Some(slot.load(Relaxed)).filter(|&bits| (bits >> 32) as u32 == address as u32)
        };
        Rule::unpack(holds(first).or_else(|| holds(second))? as u32)
    }

    pub(crate) fn learn(&self, address: usize, rule: Rule) {
        let rule = match (self.get(address), rule) {
            (Some(Rule::Fixed { saved: old, .. }), Rule::Fixed { size, saved })
                if old & saved != 0 =>
            {
                let saved = old & saved;
                Rule::Fixed { size, saved }
            }
            _ => rule,
        };
        let [first, second] = self.pair(address);
        let new = (address as u64) << 32 | u64::from(rule.pack());
        let old = first.swap(new, Relaxed);
        if old != 0 && old >> 32 != new >> 32 {
            second.store(old, Relaxed);
        }
    }

    pub(crate) fn clear(&self) {
        for slot in self.0.iter() {
            slot.store(0, Relaxed);
        }
    }

    /// Gives `visit` the return address of each frame but the first, for as long as it wants more.
    ///
    /// The first frame starts at `rsp`, above its return address and `rbp`. Returns `None` at an
    /// address without a rule, such as one that function_graph or a kretprobe has put there.
    #[inline]
    pub(crate) fn walk(
        &self,
        mut rsp: usize,
        stack_top: usize,
        word: impl Fn(usize) -> Option<usize>,
        mut visit: impl FnMut(usize) -> bool,
    ) -> Option<()> {
        let mut rule = self.get(word(rsp.wrapping_sub(WORD))?)?;
        let (mut saver_top, mut saver_bits) = (rsp, 1);
        loop {
            let top = match rule {
                Rule::Fixed { size, saved } => {
                    let top = rsp.wrapping_add(size.into());
                    if saved != 0 {
                        (saver_top, saver_bits) = (top, saved);
                    }
                    top
                }
                Rule::Framed => {
                    let top = saved_rbp(saver_top, saver_bits, &word)?.wrapping_add(2 * WORD);
                    (saver_top, saver_bits) = (top, 1);
                    top
                }
                Rule::Outermost { depth } => {
                    return (stack_top.wrapping_sub(rsp) == depth.into()).then_some(());
                }
            };
            // With the bounds of `word`, this ends the loop on any stack.
            if top <= rsp {
                return None;
            }
            rsp = top;
            let address = word(rsp.wrapping_sub(WORD))?;
            rule = self.get(address)?;
            if !visit(address) {
                return Some(());
            }
        }
    }
}
