// SPDX-License-Identifier: GPL-2.0

//! The calls that were sampled: how often each was made, and the size of the caller's frame.
//!
//! An open-addressed hash table, which the hook fills under the lock.

use crate::stack_check::chain::Chain;
use core::ops::Range;

pub(crate) const SLOTS: usize = 1 << 14;

/// The most slots that a lookup tries.
const MAX_PROBES: usize = 32;

/// A call that has failed to be unwound this often is not tried again.
const MAX_UNWINDS: u32 = 4;

const FREE: usize = 0;
/// Takes the place of an address in unloaded text. Its slot does not end a lookup.
const UNLOADED: usize = 1;

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// A return address in the function that was called.
    pub(crate) callee: usize,
    /// That function's own return address.
    pub(crate) caller: usize,
    /// 0 for a call that was seen only further out in another's chain.
    pub(crate) count: u32,
    /// From the caller's entry to the callee's, if that is known.
    pub(crate) bytes: Option<u32>,
}

/// A [`Sample`] as it is stored.
#[derive(Clone, Copy)]
#[cfg_attr(CONFIG_RUST, derive(kernel::prelude::Zeroable))]
struct Slot {
    callee: usize,
    caller: usize,
    count: u32,
    /// Its bytes plus one, or 0.
    size: u32,
}

#[cfg_attr(CONFIG_RUST, derive(kernel::prelude::Zeroable))]
pub(crate) struct Samples {
    slots: [Slot; SLOTS],
    used: usize,
}

impl Samples {
    fn slot(&mut self, callee: usize, caller: usize) -> Option<&mut Slot> {
        let hash = (callee.rotate_left(24) ^ caller).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let first = hash >> (usize::BITS - SLOTS.ilog2());
        let fits = |it: &Slot| it.callee == FREE || (it.callee, it.caller) == (callee, caller);
        let mut indexes = (0..MAX_PROBES).map(|step| (first + step) % SLOTS);
        let index = indexes.find(|&index| self.slots.get(index).is_some_and(fits))?;
        let slot = self.slots.get_mut(index)?;
        self.used += usize::from(slot.callee == FREE);
        (slot.callee, slot.caller) = (callee, caller);
        Some(slot)
    }

    /// Counts a call. Returns whether its chain is wanted, or `None` if there is no room.
    pub(crate) fn count(&mut self, callee: usize, caller: usize) -> Option<bool> {
        let sample = self.slot(callee, caller)?;
        sample.count = sample.count.saturating_add(1);
        Some(sample.size == 0 && sample.count <= MAX_UNWINDS)
    }

    /// Takes back the count of a call that turned out to have no chain of its own.
    pub(crate) fn uncount(&mut self, callee: usize, caller: usize) -> Option<()> {
        let sample = self.slot(callee, caller)?;
        sample.count = sample.count.saturating_sub(1);
        Some(())
    }

    /// Notes that a call was made from a frame of at least `bytes`. Returns `None` if there is no room.
    pub(crate) fn add_frame(&mut self, callee: usize, caller: usize, bytes: u32) -> Option<()> {
        let sample = self.slot(callee, caller)?;
        sample.size = sample.size.max(bytes.saturating_add(1));
        Some(())
    }

    /// Adds each call of a chain, whose row 0 was called from `caller`.
    ///
    /// That call gets its frame only if the rest has found room.
    pub(crate) fn add_chain(&mut self, chain: &Chain, caller: usize) -> Option<()> {
        let address = |row| Some(chain.row(row)?.location?.address);
        for row in (1..chain.len()).rev() {
            if let Some((callee, caller)) = address(row - 1).zip(address(row)) {
                self.add_frame(callee, caller, chain.row(row)?.size)?;
            }
        }
        // The caller is not row 1 if another tracer has replaced the return address, or if it is on
        // another stack.
        match address(0).filter(|_| chain.len() == 1 || address(1).is_some()) {
            Some(callee) => self.add_frame(callee, caller, 0),
            None => Some(()),
        }
    }

    /// The samples in these slots.
    pub(crate) fn in_slots(&self, slots: Range<usize>) -> impl Iterator<Item = Sample> + '_ {
        let slots = self.slots.get(slots).unwrap_or_default();
        let used = slots
            .iter()
            .filter(|it| it.callee > UNLOADED && (it.count, it.size) != (0, 0));
        used.map(|it| Sample {
            callee: it.callee,
            caller: it.caller,
            count: it.count,
            bytes: it.size.checked_sub(1),
        })
    }

    /// Halves the counts, so that newer samples weigh more. A table that is filling up starts anew.
    pub(crate) fn age(&mut self) {
        let is_full = self.used > SLOTS / 4 * 3;
        for sample in &mut self.slots {
            sample.count /= 2;
            if is_full {
                (sample.callee, sample.count, sample.size, self.used) = (FREE, 0, 0, 0);
            }
        }
    }

    /// Forgets the calls from and to `text`.
    pub(crate) fn remove(&mut self, text: &Range<usize>) {
        for sample in self.slots.iter_mut().filter(|it| it.callee != FREE) {
            if text.contains(&sample.callee) || text.contains(&sample.caller) {
                sample.callee = UNLOADED;
            }
        }
    }
}
