// SPDX-License-Identifier: GPL-2.0

//! Recognises a chain that has been unwound before, without unwinding it.
//!
//! A chain is identified by a key for its innermost call, and by four of its return addresses. Those
//! are spread over its bytes, the last just below its random offset or else at its top. An entry says
//! how far above the call they lie and holds a hash of them, so a lookup reads four words of the
//! stack and does not depend on the offset. Readers take no lock: an entry that is being replaced
//! merely fails to match. Writers exclude one another.

use super::chain::Chain;
use crate::arch::layout::WORD;
use core::{
    ops::Deref,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// The bits of a return address's distance from the call, in words: enough for a stack of 64 KiB.
const DISTANCE_BITS: u32 = 13;
const TAG_BITS: u32 = u64::BITS - 4 * DISTANCE_BITS - 1;

/// Marks an entry that [`ChainCache::forget_provisional`] drops.
const PROVISIONAL: u64 = 1 << 63;

/// An entry is two words: the distances above a tag, and the hash.
pub(crate) const ENTRY_WORDS: usize = 2;

/// How long the cache keeps a chain, unless newer ones push it out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retention {
    Permanent,
    /// Until [`ChainCache::forget_provisional`].
    Provisional,
}

/// The distances from a call of the four return addresses that identify its chain.
#[derive(Clone, Copy)]
pub(crate) struct ReturnSlots(u64);

impl ReturnSlots {
    /// `random_row` is the depth of the row that has the random offset. `slot` gives the depth of the
    /// return address of the row at a depth.
    pub(crate) fn of(
        chain: &Chain,
        random_row: Option<usize>,
        slot: impl Fn(usize) -> usize,
    ) -> Self {
        let depth = chain.depth() as usize;
        let bytes = depth.saturating_sub(random_row.unwrap_or(0));
        // Chains that differ in a quarter of their bytes then differ in one of the four, as a rule.
        let distance = |quarters: usize| {
            let byte = depth - bytes * quarters / 4;
            let rows = chain.rows().map(|row| row.depth as usize);
            let holder = rows.take_while(|&depth| depth >= byte).last();
            depth.saturating_sub(holder.map_or(0, &slot)) / WORD % (1 << DISTANCE_BITS)
        };
        Self((1..=4).fold(0, |distances, at| {
            distances << DISTANCE_BITS | distance(at) as u64
        }))
    }
}

pub(crate) struct ChainCache<S> {
    words: S,
    bucket_words: usize,
    /// Turns the bits of a key into the index of the first word of a bucket.
    bucket_mask: usize,
    /// Part of every key, so that changing it forgets everything at once.
    salt: AtomicU64,
    /// Part of the hash of every provisional entry, so that changing it forgets those.
    provisional_salt: AtomicU64,
}

impl<S: Deref<Target = [AtomicU64]>> ChainCache<S> {
    /// `words` are all zero. Their number is a power of two, as is `ways`, the most chains that can
    /// be cached for one key.
    pub(crate) fn new(words: S, ways: usize) -> Self {
        let bucket_words = ways * ENTRY_WORDS;
        Self {
            bucket_mask: words.len().saturating_sub(bucket_words),
            bucket_words,
            words,
            salt: AtomicU64::new(0),
            provisional_salt: AtomicU64::new(0),
        }
    }

    #[inline]
    fn key(&self, call: usize) -> u64 {
        (call as u64 ^ self.salt.load(Relaxed)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[inline]
    fn bucket(&self, key: u64) -> &[AtomicU64] {
        let first = (key >> 44) as usize & self.bucket_mask;
        let bucket = self.words.get(first..first.wrapping_add(self.bucket_words));
        bucket.unwrap_or_default()
    }

    /// Whether the running chain has been inserted. `word` reads its stack at any depth.
    #[inline(always)]
    pub(crate) fn contains(
        &self,
        call: usize,
        depth: usize,
        word: impl Fn(usize) -> usize,
    ) -> bool {
        let key = self.key(call);
        for entry in self.bucket(key).chunks_exact(ENTRY_WORDS) {
            let [distances, hash] = entry else { break };
            let distances = distances.load(Relaxed);
            if distances % (1 << TAG_BITS) == tag(key)
                && self.digest(key, distances, depth, &word) == hash.load(Relaxed)
            {
                return true;
            }
        }
        false
    }

    /// Adds the running chain.
    pub(crate) fn insert(
        &self,
        call: usize,
        depth: usize,
        ReturnSlots(distances): ReturnSlots,
        retention: Retention,
        word: impl Fn(usize) -> usize,
    ) {
        let key = self.key(call);
        let is_provisional = retention == Retention::Provisional;
        let distances =
            distances << TAG_BITS | tag(key) | (u64::from(is_provisional) * PROVISIONAL);

        // The newest chain is the likeliest to repeat, so it goes first and the oldest drops out.
        let mut moving = [distances, self.digest(key, distances, depth, &word)];
        for entry in self.bucket(key).chunks_exact(ENTRY_WORDS) {
            for (old, new) in entry.iter().zip(&mut moving) {
                let carried = old.load(Relaxed);
                old.store(core::mem::replace(new, carried), Relaxed);
            }
        }
    }

    #[inline(always)]
    fn digest(
        &self,
        key: u64,
        distances: u64,
        depth: usize,
        word: &impl Fn(usize) -> usize,
    ) -> u64 {
        let salt = match distances & PROVISIONAL {
            0 => 0,
            _ => self.provisional_salt.load(Relaxed),
        };
        let mut hash = key ^ salt;
        // rustc would leave a `fold` out of line, which costs the hook a quarter more.
        for index in 0..4 {
            let distance =
                (distances >> (TAG_BITS + index * DISTANCE_BITS)) as usize % (1 << DISTANCE_BITS);
            hash = hash.rotate_left(15) ^ word(depth.wrapping_sub(distance * WORD)) as u64;
        }
        hash
    }

    /// Forgets the chains that were inserted as provisional, in constant time.
    pub(crate) fn forget_provisional(&self) {
        self.provisional_salt.fetch_add(1 << 52 | 1, Relaxed);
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
fn tag(key: u64) -> u64 {
    (key >> 32) % (1 << TAG_BITS)
}
