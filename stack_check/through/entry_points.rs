// SPDX-License-Identifier: GPL-2.0

//! How deep each entry point of the chosen code was called, and the most bytes that it and its callees added.

use crate::{
    arch::StackKind,
    kapi::alloc::{array, Array},
    stack_check::chain::Chain,
};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use kernel::prelude::*;

pub(crate) const SLOTS: usize = 512;

/// The most slots that a lookup tries.
const MAX_PROBES: usize = 64;

/// What the hook reads without the lock. Writers exclude one another, and free no slot.
#[derive(Default)]
struct Slot {
    /// 0 while the slot is free.
    key: AtomicU32,
    entered: AtomicU32,
    added: AtomicU32,
}

/// The bytes in use when an entry point was called, and those that came on top.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) entered: usize,
    pub(super) added: usize,
}

/// An open-addressed hash table. A key stands for a function on one kind of stack, and is not 0.
pub(crate) struct AddedBytes(Array<Slot>);

impl AddedBytes {
    pub(super) fn new() -> Result<Self> {
        array(SLOTS, Slot::default).map(Self).ok_or(ENOMEM)
    }

    /// The slot of `key`, or else a free one.
    #[inline]
    fn find(&self, key: u32) -> Option<(usize, &Slot)> {
        let indexes = (0..MAX_PROBES).map(|step| ((key >> 8) as usize + step) % SLOTS);
        let mut slots = indexes.filter_map(|index| Some((index, self.0.get(index)?)));
        slots.find(|(_, slot)| [0, key].contains(&slot.key.load(Relaxed)))
    }

    /// The most of each so far, or `None` if there is no room for `key`.
    #[inline]
    pub(super) fn get(&self, key: u32) -> Option<Usage> {
        let (_, slot) = self.find(key)?;
        Some(Usage {
            entered: slot.entered.load(Relaxed) as usize,
            added: slot.added.load(Relaxed) as usize,
        })
    }

    /// Returns the index of the key's slot, and the bytes that it had added before.
    pub(super) fn raise(
        &self,
        key: u32,
        Usage { entered, added }: Usage,
    ) -> Option<(usize, usize)> {
        let (index, slot) = self.find(key)?;
        slot.key.store(key, Relaxed);
        slot.entered.fetch_max(entered as u32, Relaxed);
        Some((index, slot.added.fetch_max(added as u32, Relaxed) as usize))
    }
}

/// What the tables have on the entry point in one slot of [`AddedBytes`].
#[derive(Zeroable)]
pub(crate) struct EntryPoint {
    chain: Chain,
    row: usize,
    entered: usize,
    is_on_irq_stack: bool,
}

impl EntryPoint {
    /// The chain in which it added most. It is empty while the slot is free.
    pub(crate) fn deepest(&self) -> &Chain {
        &self.chain
    }

    /// Its own row of the chain.
    pub(crate) fn row(&self) -> usize {
        self.row
    }

    /// The most bytes that were in use when it was called.
    pub(crate) fn entered(&self) -> usize {
        self.entered
    }

    pub(crate) fn kind(&self) -> StackKind {
        match self.is_on_irq_stack {
            true => StackKind::Irq,
            false => StackKind::Task,
        }
    }

    pub(super) fn raise_entered(&mut self, entered: usize) {
        self.entered = self.entered.max(entered);
    }

    pub(super) fn set_chain(&mut self, kind: StackKind, chain: &Chain, row: usize) {
        self.chain.copy_from(chain);
        (self.row, self.is_on_irq_stack) = (row, kind == StackKind::Irq);
    }

    /// Copies nothing through the stack.
    pub(crate) fn copy_from(&mut self, other: &Self) {
        self.set_chain(other.kind(), &other.chain, other.row);
        self.entered = other.entered;
    }
}
