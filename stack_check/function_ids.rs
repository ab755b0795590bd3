// SPDX-License-Identifier: GPL-2.0

//! Numbers that say whether two addresses are in one function.
//!
//! The number is a hash of the function's name and module, so it also survives a reload.

use crate::{
    arch::layout::Location,
    kapi::kallsyms::{NameBuffer, Style},
};
use kernel::prelude::*;

const SLOTS: usize = 1 << 11;

#[derive(Zeroable)]
struct Slot {
    address: usize,
    id: u32,
}

/// A direct-mapped cache, because a symbol lookup takes thousands of instructions.
#[derive(Zeroable)]
pub(super) struct FunctionIds {
    slots: [Slot; SLOTS],
    buffer: NameBuffer,
}

impl FunctionIds {
    /// The number of the function at `location`. A symbol lookup takes much stack.
    pub(super) fn look_up(&mut self, location: Location) -> u32 {
        let (address, index) = address_and_index(location);
        let Some(slot) = self.slots.get_mut(index) else {
            return address as u32;
        };
        if slot.address != address {
            let id = fnv1a(self.buffer.name(address, Style::Function));
            *slot = Slot { address, id };
        }
        slot.id
    }

    /// As [`Self::look_up`], but an address that is not cached counts as a function of its own.
    pub(super) fn cached(&self, location: Location) -> u32 {
        let (address, index) = address_and_index(location);
        let slot = self.slots.get(index).filter(|slot| slot.address == address);
        slot.map_or(address as u32, |slot| slot.id)
    }

    pub(super) fn clear(&mut self) {
        for slot in &mut self.slots {
            slot.address = 0;
        }
    }
}

fn address_and_index(location: Location) -> (usize, usize) {
    let address = location.within_function();
    (address, (address ^ address >> 11) % SLOTS)
}

pub(super) fn fnv1a(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, &byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}
