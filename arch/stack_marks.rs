// SPDX-License-Identifier: GPL-2.0

//! Marks on the stacks that may hold chosen code, by which a trampoline ignores all other calls.
//!
//! Each page of a stack has a slot, chosen by its address. The slot is 0, or else the lowest stack
//! position at which a call is left to the call cache. On a stack without a mark, the trampoline skips
//! the calls that are known not to enter the chosen code.
//!
//! A mark that outlives its reason costs only time. So two marked stacks that have one slot leave
//! it marked for good.

use super::{
    bindings,
    call_cache::{self, base_of, index_of, key_of},
    layout::WORD,
    Call, OnStack, THREAD_SIZE,
};
use crate::kapi::alloc::{zeroed_words, Words};
use core::sync::atomic::Ordering::Relaxed;
use kernel::prelude::*;

const MARKS: usize = 1 << bindings::RST_STACK_MARK_BITS;
const BYTES_PER_MARK: usize = 1 << bindings::RST_STACK_MARK_SHIFT;

/// The slot of a stack that has not been unwound yet. Its task may be within the chosen code already.
const UNVERIFIED: u64 = u64::MAX - 1;
const SHARED: u64 = u64::MAX;

/// The depths that a marked stack has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark {
    /// The bytes in use when the outermost chosen function was called.
    pub(crate) entered: usize,
    /// A deeper call takes the slow path.
    pub(crate) limit: usize,
}

/// What is known of a stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marking {
    Unmarked,
    Marked(Mark),
    /// Only unwinding can tell.
    Unknown,
}

pub(crate) struct StackMarks {
    /// The marks, and after them the keys of the calls that need none.
    slots: Words<{ MARKS + call_cache::SLOTS }>,
    /// [`Mark::entered`] for each mark. Only the mark's own stack uses it.
    entered: Words<MARKS>,
}

fn index(position: usize) -> usize {
    position / BYTES_PER_MARK % MARKS
}

/// Returns the depth of the position in `slot`, if that lies in `stack`.
fn own_limit(stack: &OnStack<'_>, slot: u64) -> Option<usize> {
    Some(stack.depth_of(slot as usize)).filter(|depth| (1..=THREAD_SIZE).contains(depth))
}

impl StackMarks {
    pub(crate) fn new() -> Result<Self> {
        let marks = Self {
            slots: zeroed_words()?,
            entered: zeroed_words()?,
        };
        (marks.slots.iter().take(MARKS)).for_each(|slot| slot.store(UNVERIFIED, Relaxed));
        Ok(marks)
    }

    pub(super) fn base(&self) -> usize {
        base_of(&*self.slots)
    }

    #[inline]
    pub(crate) fn get(&self, stack: &OnStack<'_>) -> Marking {
        let index = index(stack.call.position);
        let (Some(slot), Some(entered)) = (self.slots.get(index), self.entered.get(index)) else {
            return Marking::Unknown;
        };
        match slot.load(Relaxed) {
            UNVERIFIED | SHARED => Marking::Unknown,
            slot => own_limit(stack, slot).map_or(Marking::Unmarked, |limit| {
                let entered = entered.load(Relaxed) as usize;
                Marking::Marked(Mark { entered, limit })
            }),
        }
    }

    /// Marks `stack`, or with `None` takes its mark away.
    pub(crate) fn set(&self, stack: &OnStack<'_>, mark: Option<Mark>) {
        let position = |depth: usize| stack.top.wrapping_sub(depth.clamp(WORD, THREAD_SIZE));
        let new = mark.map_or(0, |mark| position(mark.limit) as u64);
        for page in 1..=THREAD_SIZE / BYTES_PER_MARK {
            let index = index(position(page * BYTES_PER_MARK));
            let (Some(slot), Some(entered)) = (self.slots.get(index), self.entered.get(index))
            else {
                continue;
            };
            let old = slot.load(Relaxed);
            let is_free = matches!(old, 0 | UNVERIFIED) || own_limit(stack, old).is_some();
            let is_set = is_free && slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok();
            match mark {
                Some(mark) if is_set => entered.store(mark.entered as u64, Relaxed),
                Some(_) => slot.store(SHARED, Relaxed),
                None => {}
            }
        }
    }

    /// Makes the trampoline skip calls with the key of `call` on every stack without a mark.
    #[inline]
    pub(crate) fn skip_unmarked(&self, call: &Call<'_>) {
        let key = key_of(call);
        if let Some(slot) = self.slots.get(MARKS + index_of(key)) {
            slot.store(key as u64, Relaxed);
        }
    }

    /// Undoes every [`Self::skip_unmarked`].
    pub(crate) fn forget_calls(&self) {
        (self.slots.iter().skip(MARKS)).for_each(|slot| slot.store(0, Relaxed));
    }
}
