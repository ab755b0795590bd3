// SPDX-License-Identifier: GPL-2.0

//! How to get from a return address to the next one, by the frame that it had when it was last unwound.

use super::address_cache::{AddressCache, SLOTS};
use crate::{
    arch::{layout::WORD, OnStack},
    kapi::alloc::{zeroed_words, Words},
    stack_check::chain::Row,
};
use core::ops::Range;
use kernel::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// The frame has `size` bytes, and its return address lies `slot` bytes below its top.
    Over { size: u16, slot: u16 },
    /// The function is part of the kernel's entry code. With its frame no deeper than `outermost`,
    /// nothing else is on the stack. Otherwise it may have interrupted any code.
    EntryCode { outermost: u16 },
}

/// Stands in the cache for the size of [`Step::EntryCode`]. No frame has an odd size.
const NO_SIZE: u16 = u16::MAX;

pub(super) struct Steps(AddressCache<Words<SLOTS>>);

impl Steps {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(AddressCache::new(zeroed_words()?)))
    }

    #[inline]
    pub(super) fn get(&self, address: usize) -> Option<Step> {
        let number = self.0.get(address)?;
        Some(match ((number >> 16) as u16, number as u16) {
            (NO_SIZE, outermost) => Step::EntryCode { outermost },
            (size, slot) => Step::Over { size, slot },
        })
    }

    fn insert(&self, address: usize, high: u16, low: u16) {
        (self.0).insert(address, u32::from(high) << 16 | u32::from(low));
    }

    /// Learns [`Step::EntryCode`]. The random offset makes `outermost` vary, so the greatest is kept.
    pub(super) fn learn_entry_code(&self, address: usize, outermost: u32) {
        let outermost = u16::try_from(outermost).unwrap_or(0);
        match self.get(address) {
            Some(Step::EntryCode { outermost: known }) if known >= outermost => {}
            _ => self.insert(address, NO_SIZE, outermost),
        }
    }

    /// Learns the step from `row` of the running chain to the address of its `caller`.
    pub(super) fn learn_frame(&self, stack: &OnStack<'_>, row: Row, caller: usize) -> Option<()> {
        let (address, size) = (row.location?.address, u16::try_from(row.size).ok()?);
        if matches!(self.get(address), Some(Step::Over { size: known, .. }) if known == size) {
            return Some(());
        }
        let top = row.depth.checked_sub(row.size)? as usize;
        // function_graph and kretprobes replace an address in its slot.
        let slot = Some(stack.return_slot(top))
            .filter(|&slot| slot % WORD == 0 && stack.any_word(slot) == caller)?;
        self.insert(address, size, slot.checked_sub(top)?.try_into().ok()?);
        Some(())
    }

    pub(super) fn forget(&self, going: &Range<usize>) {
        self.0.remove(going);
    }
}
