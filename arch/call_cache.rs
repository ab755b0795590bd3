// SPDX-License-Identifier: GPL-2.0

//! A cache with which a trampoline skips calls that have been seen at least as deep before.
//!
//! A call's key is made of the function and the call site. A slot holds that key plus a limit, so
//! one subtraction tests both and no slot is ever torn. Keys that share a slot differ by more than a
//! stack's size. Whatever a slot holds stays true, so writers need no lock.

use super::{bindings, this, Call, StackKind, THREAD_SIZE};
use crate::kapi::alloc::{zeroed_words, Words};
use core::{
    mem::size_of,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use kernel::prelude::*;

pub(super) const SLOTS: usize = 1 << bindings::RST_CALL_CACHE_BITS;

const _: () = assert!(THREAD_SIZE < SLOTS << this::INSTRUCTION_ALIGNMENT_BITS);

/// Returns a table's address. On x86 it is in words, which saves the trampoline a register.
pub(super) fn base_of(table: &[AtomicU64]) -> usize {
    let unit = if cfg!(CONFIG_X86_64) {
        size_of::<u64>()
    } else {
        1
    };
    table.as_ptr() as usize / unit
}

#[inline]
pub(super) fn key_of(call: &Call<'_>) -> usize {
    (call
        .address
        .wrapping_mul(bindings::RST_CALL_CACHE_MULTIPLIER))
    .wrapping_add(call.caller)
}

#[inline]
pub(super) fn index_of(key: usize) -> usize {
    (key >> this::INSTRUCTION_ALIGNMENT_BITS) % SLOTS
}

/// A two-way cache. One way follows the other in memory, and the first has the newer call.
pub(crate) struct CallCache(Words<{ 2 * SLOTS }>);

impl CallCache {
    pub(crate) fn new() -> Result<Self> {
        zeroed_words().map(Self)
    }

    pub(super) fn base(&self) -> usize {
        base_of(&*self.0)
    }

    /// Makes the trampoline skip calls with the key of `call` on a stack of `kind`, to depth `limit`.
    #[inline]
    pub(crate) fn insert(&self, call: &Call<'_>, kind: StackKind, limit: usize) {
        let key = match kind {
            StackKind::Task => key_of(call),
            StackKind::Irq => !key_of(call),
        };
        let index = index_of(key);
        let (Some(first), Some(second)) = (self.0.get(index), self.0.get(SLOTS + index)) else {
            return;
        };
        let base = key.wrapping_sub(bindings::RST_CALL_CACHE_BIAS) as u64;
        let old = first.load(Relaxed);
        let new = base.wrapping_add(limit.min(THREAD_SIZE) as u64);
        // A needless store would take the cache line from every other CPU.
        if old != new {
            if old.wrapping_sub(base) > THREAD_SIZE as u64 {
                second.store(old, Relaxed);
            }
            first.store(new, Relaxed);
        }
    }

    pub(crate) fn clear(&self) {
        for slot in self.0.iter() {
            slot.store(0, Relaxed);
        }
    }
}
