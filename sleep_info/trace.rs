// SPDX-License-Identifier: GPL-2.0

//! A backtrace and the state that goes with it, packed so that 32 entries fit in a page.

use crate::arch::backtrace::text_origin;

pub(crate) const MAX_FRAMES: usize = 20;

/// A return address in ordinary text takes one word. This leaves room for three other frames.
const WORDS: usize = MAX_FRAMES + 6;

/// These two words stand before the halves of a whole address.
const FAR: u32 = u32::MAX - 1;
const INTERRUPTED: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Frame {
    pub(crate) address: usize,
    /// Whether the code was interrupted at `address`, rather than having made a call.
    pub(crate) interrupted: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Trace {
    words: [u32; WORDS],
    hash: u32,
    used: u8,
    frames: u8,
    state: u8,
    truncated: bool,
}

impl Trace {
    /// `state` is the letter of a sleep, or 0.
    #[inline]
    pub(crate) fn new(state: u8) -> Self {
        Self {
            state,
            hash: state.into(),
            ..Self::default()
        }
    }

    /// Adds the next frame outwards. Returns whether there was room.
    #[inline]
    pub(crate) fn push(&mut self, frame: Frame) -> bool {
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
        match self.words.get_mut(used..used + N) {
            Some(room) if usize::from(self.frames) < MAX_FRAMES => room.copy_from_slice(&words),
            _ => {
                self.truncated = true;
                return false;
            }
        }
        self.hash = words.into_iter().fold(self.hash, mix);
        self.used = self.used.wrapping_add(N as u8);
        self.frames = self.frames.wrapping_add(1);
        true
    }

    #[inline]
    fn words(&self) -> &[u32] {
        self.words.get(..self.used.into()).unwrap_or(&[])
    }

    /// Innermost first.
    pub(crate) fn frames(&self) -> impl Iterator<Item = Frame> + '_ {
        let mut words = self.words().iter().copied();
        core::iter::from_fn(move || {
            let first = words.next()?;
            let address = match first {
                FAR | INTERRUPTED => words.next()? as usize | (words.next()? as usize) << 32,
                offset => text_origin().wrapping_add(offset as usize),
            };
            Some(Frame {
                address,
                interrupted: first == INTERRUPTED,
            })
        })
    }

    #[inline]
    pub(crate) fn hash(&self) -> u32 {
        self.hash
    }

    pub(crate) fn state(&self) -> u8 {
        self.state
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.frames == 0
    }

    /// Whether a frame was turned away.
    pub(crate) fn is_truncated(&self) -> bool {
        self.truncated
    }
}

impl PartialEq for Trace {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // A loop over the few words in use is shorter than a call of `memcmp()`.
        (self.hash, self.used, self.state) == (other.hash, other.used, other.state)
            && self.words().iter().zip(&other.words).all(|(a, b)| a == b)
    }
}

/// Takes a word into a hash, whose upper bits are the well-mixed ones.
#[inline]
pub(crate) fn mix(hash: u32, word: u32) -> u32 {
    (hash.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b1)
}
