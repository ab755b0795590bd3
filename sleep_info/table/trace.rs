// SPDX-License-Identifier: GPL-2.0

//! A backtrace and the state that goes with it, packed so that 32 short ones fit in a page.

use crate::arch::{layout::Location, text_origin};
use core::ops::Range;

/// A return address in ordinary text takes one word. This leaves room for three other frames.
const SPARE_WORDS: usize = 6;

/// The words for the 20 frames that the files in `/proc` show.
pub(crate) const SHORT: usize = 20 + SPARE_WORDS;
/// The words for 64 frames.
pub(crate) const LONG: usize = 64 + SPARE_WORDS;

/// Most backtraces end within this many words, and the rest need then not be looked at.
const HEAD: usize = 10;

/// Either marker is followed by the two halves of a full address.
const FAR: u32 = u32::MAX - 1;
const INTERRUPTED: u32 = u32::MAX;

/// Why a backtrace has no more frames.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(crate) enum End {
    #[default]
    Outermost,
    NoRoom,
    /// The unwinder could not find the next one.
    Lost,
}

#[derive(Clone, Copy)]
pub(crate) struct Trace<const WORDS: usize> {
    /// The words after the first `used` are zero.
    words: [u32; WORDS],
    used: u8,
    /// The number of used words that are not a frame's first.
    extra: u8,
    state: u8,
    end: End,
}

impl<const WORDS: usize> Default for Trace<WORDS> {
    #[inline]
    fn default() -> Self {
        Self::new(0)
    }
}

impl<const WORDS: usize> Trace<WORDS> {
    pub(crate) const MAX_FRAMES: usize = WORDS - SPARE_WORDS;

    /// `state` is the letter of a sleep, or 0.
    #[inline]
    pub(crate) fn new(state: u8) -> Self {
        Self {
            words: [0; WORDS],
            used: 0,
            extra: 0,
            state,
            end: End::Outermost,
        }
    }

    /// Fills an empty trace with return addresses in ordinary text. Returns whether `walk` could.
    ///
    /// `walk` stores offsets from [`text_origin`], and returns the number of frames that it saw.
    #[inline(always)]
    pub(crate) fn fill(&mut self, walk: impl FnOnce(&mut [u32]) -> Option<usize>) -> bool {
        let Some(frames) = self.words.get_mut(..Self::MAX_FRAMES).and_then(walk) else {
            *self = Self::new(self.state);
            return false;
        };
        self.used = frames.min(Self::MAX_FRAMES) as u8;
        if frames > Self::MAX_FRAMES {
            self.end = End::NoRoom;
        }
        true
    }

    /// Adds the next frame outwards. Returns whether there was room.
    #[inline]
    pub(crate) fn push(&mut self, frame: Location) -> bool {
        let offset = frame.address.wrapping_sub(text_origin());
        if !frame.interrupted && offset < FAR as usize {
            return self.append([offset as u32]);
        }
        let marker = if frame.interrupted { INTERRUPTED } else { FAR };
        self.append([marker, frame.address as u32, (frame.address >> 32) as u32])
    }

    #[inline]
    fn append<const N: usize>(&mut self, words: [u32; N]) -> bool {
        let used = usize::from(self.used);
        match self.words.get_mut(used..).and_then(<[_]>::first_chunk_mut) {
            Some(room) if used < Self::MAX_FRAMES + usize::from(self.extra) => *room = words,
            _ => {
                self.end = End::NoRoom;
                return false;
            }
        }
        self.used = self.used.wrapping_add(N as u8);
        self.extra = self.extra.wrapping_add(N as u8 - 1);
        true
    }

    /// Notes that the unwinder could not go on.
    pub(crate) fn mark_lost(&mut self) {
        self.end = End::Lost;
    }

    pub(crate) fn backtrace(&self) -> Backtrace<'_> {
        Backtrace {
            words: self.words.get(..self.used.into()).unwrap_or(&[]),
            state: self.state,
            end: self.end,
        }
    }

    /// Returns a hash whose upper bits are well mixed.
    #[inline]
    pub(crate) fn hash(&self) -> u64 {
        let hash = self.part(0..HEAD).fold(self.state.into(), mix);
        self.part(self.tail()).fold(hash, mix)
    }

    /// Returns the used words after the head, in whole pairs.
    #[inline]
    fn tail(&self) -> Range<usize> {
        HEAD..usize::from(self.used) + 1
    }

    #[inline(always)]
    fn same_part(&self, other: &Self, range: Range<usize>) -> bool {
        self.part(range.clone()).eq(other.part(range))
    }

    /// Returns the words in `range`, two at a time.
    #[inline(always)]
    fn part(&self, range: Range<usize>) -> impl Iterator<Item = u64> + '_ {
        // Unless it is inlined, `chunks_exact()` leaves a division that can panic.
        let word = |index| u64::from(self.words.get(index).copied().unwrap_or(0));
        (range.start / 2..range.end / 2).map(move |pair| word(2 * pair + 1) << 32 | word(2 * pair))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.used == 0
    }
}

impl<const WORDS: usize> PartialEq for Trace<WORDS> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        (self.used, self.state, self.end) == (other.used, other.state, other.end)
            && self.same_part(other, 0..HEAD)
            && self.same_part(other, self.tail())
    }
}

/// The contents of a [`Trace`] of any size.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backtrace<'a> {
    words: &'a [u32],
    pub(crate) state: u8,
    pub(crate) end: End,
}

impl<'a> Backtrace<'a> {
    /// Returns the frames, innermost first.
    pub(crate) fn frames(self) -> impl Iterator<Item = Location> + 'a {
        let mut words = self.words.iter().copied();
        core::iter::from_fn(move || {
            let first = words.next()?;
            let address = match first {
                FAR | INTERRUPTED => words.next()? as usize | (words.next()? as usize) << 32,
                offset => text_origin().wrapping_add(offset as usize),
            };
            Some(Location {
                address,
                interrupted: first == INTERRUPTED,
            })
        })
    }
}

/// Mixes a word into a hash.
#[inline]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
