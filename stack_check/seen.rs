// SPDX-License-Identifier: GPL-2.0

//! Recognises a chain that has been unwound before, without unwinding it.
//!
//! A chain is known by the traced function, the depth and three *witnesses*: return addresses
//! spread over its bytes. An entry says where the witnesses lie and holds a hash of all five, so the
//! test reads three words of the stack. Readers take no lock: an entry that is being replaced
//! merely fails the test. Writers exclude one another.

use super::chain::Chain;
use core::{
    ops::Deref,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

const BUCKETS: usize = 1 << 12;
const WAYS: usize = 4;

/// An entry is two words: a tag with the witnesses' places in 16 bits each, and the hash.
pub(crate) const WORDS: usize = BUCKETS * WAYS * 2;

pub(crate) struct Seen<S> {
    words: S,
    /// Part of every key, so that changing it forgets everything at once.
    salt: AtomicU64,
}

impl<S: Deref<Target = [AtomicU64; WORDS]>> Seen<S> {
    /// `words` are all zero.
    pub(crate) fn new(words: S) -> Self {
        Self {
            words,
            salt: AtomicU64::new(0),
        }
    }

    #[inline]
    fn key(&self, address: usize, depth: usize) -> u64 {
        let call = address as u64 ^ (depth as u64) << 32;
        (call ^ self.salt.load(Relaxed)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[inline]
    fn bucket(&self, key: u64) -> Option<&[AtomicU64; WAYS * 2]> {
        let first = ((key >> (64 - BUCKETS.ilog2())) as usize).wrapping_mul(WAYS * 2);
        self.words.get(first..)?.first_chunk()
    }

    /// Whether the running chain has been inserted. `word` reads its stack at any place.
    #[inline(always)]
    pub(crate) fn contains(
        &self,
        address: usize,
        depth: usize,
        word: impl Fn(usize) -> usize,
    ) -> bool {
        let key = self.key(address, depth);
        let Some(bucket) = self.bucket(key) else {
            return false;
        };
        for entry in bucket.chunks_exact(2) {
            let [places, hash] = entry else { break };
            let places = places.load(Relaxed);
            if places as u16 == tag(key) && digest(key, places, &word) == hash.load(Relaxed) {
                return true;
            }
        }
        false
    }

    /// Remembers the running chain, which has just been unwound into `chain`.
    ///
    /// `place` says, in 16 bits, where the row at a depth has its return address.
    pub(crate) fn insert(
        &self,
        address: usize,
        depth: usize,
        chain: &Chain,
        place: impl Fn(usize) -> usize,
        word: impl Fn(usize) -> usize,
    ) {
        // Chains that differ in a quarter of their bytes then differ in a witness, as a rule.
        let witness = |quarters: usize| {
            let byte = depth.wrapping_mul(quarters) / 4;
            let rows = chain.rows().map(|row| row.depth as usize);
            let holder = rows.take_while(|&depth| depth >= byte).last();
            u64::from(holder.map_or(0, &place) as u16)
        };
        let key = self.key(address, depth);
        let places = u64::from(tag(key)) | witness(1) << 16 | witness(2) << 32 | witness(3) << 48;

        let Some(bucket) = self.bucket(key) else {
            return;
        };
        // The newest chain is the likeliest to repeat, so it goes first and the oldest drops out.
        let mut moving = [places, digest(key, places, &word)];
        for entry in bucket.chunks_exact(2) {
            for (old, new) in entry.iter().zip(&mut moving) {
                *new = old.swap(*new, Relaxed);
            }
        }
    }

    /// Forgets every chain, in constant time.
    pub(crate) fn forget(&self) {
        self.salt.fetch_add(1 << 52 | 1, Relaxed);
    }

    /// Forgets every chain, and frees the entries.
    pub(crate) fn clear(&self) {
        for word in self.words.iter() {
            word.store(0, Relaxed);
        }
    }
}

/// Bits of the key that do not choose the bucket.
#[inline]
fn tag(key: u64) -> u16 {
    (key >> 32) as u16
}

#[inline(always)]
fn digest(key: u64, places: u64, word: &impl Fn(usize) -> usize) -> u64 {
    [16, 32, 48].iter().fold(key, |hash, shift| {
        hash.rotate_left(21) ^ word(usize::from((places >> shift) as u16)) as u64
    })
}
