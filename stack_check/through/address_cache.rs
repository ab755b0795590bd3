// SPDX-License-Identifier: GPL-2.0

//! A cache of one number for each address of kernel text.
//!
//! A slot holds an address's low half and its number in one word, so no access needs a lock. All text
//! lies within 4 GiB, which makes that half unique.

use crate::arch::text_origin;
use core::{
    ops::{Deref, Range},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

pub(crate) const SLOTS: usize = 1 << 17;

/// An address can be in any of this many neighbouring slots.
const WAYS: usize = 4;

pub(crate) struct AddressCache<S>(S);

/// The distance from the start of all text. It is not 0, which an empty slot has.
#[inline]
fn key(address: usize) -> Option<u32> {
    (u32::try_from(address.wrapping_sub(text_origin())).ok()).filter(|&key| key != 0)
}

impl<S: Deref<Target = [AtomicU64; SLOTS]>> AddressCache<S> {
    /// `slots` are all zero.
    pub(crate) fn new(slots: S) -> Self {
        Self(slots)
    }

    #[inline]
    fn ways(&self, key: u32) -> &[AtomicU64] {
        let first = (key.wrapping_mul(0x9e37_79b9) >> (32 - SLOTS.ilog2())) as usize & !(WAYS - 1);
        self.0.get(first..first + WAYS).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn get(&self, address: usize) -> Option<u32> {
        let key = key(address)?;
        let mut slots = self.ways(key).iter().map(|slot| slot.load(Relaxed));
        let slot = slots.find(|&slot| slot as u32 == key)?;
        Some((slot >> 32) as u32)
    }

    /// The new number goes first, and pushes out its predecessor or else the oldest.
    pub(crate) fn insert(&self, address: usize, number: u32) {
        let Some(key) = key(address) else { return };
        let mut carried = u64::from(number) << 32 | u64::from(key);
        for slot in self.ways(key) {
            carried = slot.swap(carried, Relaxed);
            if carried as u32 == key {
                break;
            }
        }
    }

    pub(crate) fn remove(&self, range: &Range<usize>) {
        for slot in self.0.iter() {
            if range.contains(&text_origin().wrapping_add(slot.load(Relaxed) as u32 as usize)) {
                slot.store(0, Relaxed);
            }
        }
    }
}
