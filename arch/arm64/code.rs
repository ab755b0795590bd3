// SPDX-License-Identifier: GPL-2.0

//! Finds the top of a function's frame by reading its code. A doubtful case gives `None`.

use super::instruction::{
    Instruction::{self, *},
    SIZE,
};
use core::ops::Range;

/// A frame record is the address of the caller's record, then the return address.
pub(crate) const RECORD_SIZE: usize = 16;

/// ftrace's call site is at most the third instruction, after a landing pad and [`CopyLink`].
const ENTRY_SIZE: usize = 3 * SIZE;

/// The most instructions between a frame's allocation and the setting of its record.
const MAX_PROLOGUE: usize = 64;

/// How far into a function its prologue is looked for.
const MAX_FUNCTION: usize = 1 << 14;

/// How many instructions are followed from where a function was interrupted.
const MAX_PATH: usize = 512;

/// The frame of a function that has made a call.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Shape {
    /// There is no frame yet: the call went to ftrace's trampoline, which made a record for it.
    Entry,
    /// The top of the frame is this many bytes above its record.
    Framed(usize),
}

/// The frame of a function that was interrupted.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Interrupted {
    /// The frame pointer points to the function's own record.
    Framed,
    /// The frame pointer and the link register are as the caller left them, and the frame has this
    /// many bytes.
    Unframed(usize),
}

/// The kernel's text, as a function that reads the instruction at an address if it is mapped.
pub(crate) struct Code<F>(pub(crate) F);

impl<F: Fn(usize) -> Option<u32>> Code<F> {
    fn at(&self, address: usize) -> Option<Instruction> {
        (self.0)(address).map(Instruction::decode)
    }

    pub(crate) fn follows_call(&self, address: usize) -> bool {
        self.at(address.wrapping_sub(SIZE)) == Some(Call)
    }

    /// Returns the frame that `function` has when it resumes at `address`.
    pub(crate) fn shape(&self, function: &Range<usize>, address: usize) -> Option<Shape> {
        let may_be_entry = address.wrapping_sub(function.start) <= ENTRY_SIZE
            && matches!(
                self.at(address.wrapping_sub(2 * SIZE)),
                Some(CopyLink | Kprobe)
            );
        for at in function.clone().step_by(SIZE).take(MAX_FUNCTION) {
            if may_be_entry && at == address {
                return Some(Shape::Entry);
            }
            if let SetRecord(offset) = self.at(at)? {
                let above = self.allocated(function.start, at)?.checked_sub(offset)?;
                return (above >= RECORD_SIZE).then_some(Shape::Framed(above));
            }
        }
        None
    }

    /// Finds the first prologue from `start` on. Returns where it sets the record, the bytes that it
    /// allocates below the record, and all that it allocates.
    pub(crate) fn first_frame(&self, start: usize) -> Option<(usize, usize, usize)> {
        let from = |first: usize, count| (first..).step_by(SIZE).take(count);
        let decoded = |at| Some((at, self.at(at)?));
        let (record, offset) =
            from(start, MAX_FUNCTION)
                .map_while(decoded)
                .find_map(|(at, it)| match it {
                    SetRecord(offset) => Some((at, offset)),
                    _ => None,
                })?;
        let is_prologue = |(_, it): &(usize, Instruction)| match it {
            MoveStack(change) => *change < 0,
            AllocateBy(_) | Constant { .. } | Nop | Other => true,
            _ => false,
        };
        let rest = from(record + SIZE, MAX_PROLOGUE).map_while(decoded);
        let below = (rest.take_while(is_prologue)).fold(0, |bytes, (_, it)| match it {
            MoveStack(change) => bytes + change.unsigned_abs(),
            _ => bytes,
        });
        Some((
            record,
            offset + below,
            self.allocated(start, record)? + below,
        ))
    }

    /// Returns the bytes of stack that the prologue just before `end` allocates.
    ///
    /// The search goes back no further than `start`. A prologue need not be at the start of its
    /// function, but nothing before it moves the stack pointer.
    fn allocated(&self, start: usize, end: usize) -> Option<usize> {
        let (mut bytes, mut by_register, mut at) = (0usize, None, end);
        for _ in 0..MAX_PROLOGUE {
            if at == start {
                return by_register.is_none().then_some(bytes);
            }
            at = at.wrapping_sub(SIZE);
            match self.at(at)? {
                MoveStack(change) => bytes = bytes.checked_add_signed(change.wrapping_neg())?,
                AllocateBy(register) if by_register.is_none() => by_register = Some(register),
                Constant { register, value } if by_register == Some(register) => {
                    bytes = bytes.checked_add(value)?;
                    by_register = None;
                }
                Kprobe if self.is_before_site(start, at) => at = start,
                AllocateBy(_) | SetStack | RestoreRecord | RestoreLink | Kprobe => return None,
                // The loop of an atomic operation can be scheduled into the middle of a prologue.
                Branch(_) if bytes == 0 => {}
                CopyLink | Call | Jump(_) | Branch(_) | Return | Unfollowable => at = start,
                Constant { .. } | SetRecord(_) | Nop | Other => {}
            }
        }
        None
    }

    /// Returns whether `at` is where [`CopyLink`] is in a function that can be traced.
    fn is_before_site(&self, start: usize, at: usize) -> bool {
        at.wrapping_sub(start) <= SIZE && matches!(self.at(at.wrapping_add(SIZE)), Some(Nop | Call))
    }

    /// Returns the frame of the function that is about to run the instruction at `address`.
    ///
    /// Any path from there gives the answer, by setting the record up, by needing it, or by returning
    /// without it.
    pub(crate) fn interrupted(&self, address: usize) -> Option<Interrupted> {
        let mut at = address;
        let mut freed = Some(0isize);
        let unframed = |bytes: isize| usize::try_from(bytes).ok().map(Interrupted::Unframed);
        for step in 0..MAX_PATH {
            let mut advance = SIZE as isize;
            match self.at(at)? {
                Call => match self.at(at.wrapping_sub(SIZE))? {
                    CopyLink => {}
                    Kprobe => return None,
                    _ => return Some(Interrupted::Framed),
                },
                RestoreRecord => return Some(Interrupted::Framed),
                SetRecord(_) => {
                    return unframed(freed?.checked_add_unsigned(self.allocated(0, at)?)?)
                }
                Return => return unframed(freed?),
                MoveStack(change) => freed = freed.and_then(|freed| freed.checked_add(change)),
                AllocateBy(_) | SetStack => freed = None,
                Jump(offset) => advance = offset,
                // Going straight on for this long means a loop, which a branch forwards leaves.
                Branch(offset) if step >= MAX_PATH / 2 && offset > 0 => advance = offset,
                RestoreLink | Kprobe | Unfollowable => return None,
                Branch(_) | Constant { .. } | CopyLink | Nop | Other => {}
            }
            at = at.wrapping_add_signed(advance);
        }
        None
    }
}
