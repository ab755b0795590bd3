// SPDX-License-Identifier: GPL-2.0

//! A walk along the frame records, each a saved `%rbp` with a return address above it.
//!
//! Left to itself, the kernel's unwinder skips the caller of a function that has no record, and
//! takes copies of a return address for the real one. So we choose every step, and it only says
//! where a return that was redirected really goes.

mod code;

use crate::{
    arch::{
        layout::{Frame, Step, WORD},
        Call, OnStack,
    },
    kapi::bindings::{self, pt_regs, unwind_state},
};
use code::{Prologue, Prologues};
use core::{mem, ptr};

/// Entry code sets this bit in `%rbp` to say that it points to saved registers.
const REGISTERS: usize = 1;

/// How many registers a function can save just below its record.
const CALLEE_SAVED: usize = 6;

/// Where the kernel's unwinder is to stop skipping the hook's frames, which is at once.
#[inline(always)]
pub(super) fn first_frame(_: &Call<'_>) -> usize {
    // SAFETY: This only reads a register.
    unsafe { bindings::rst_frame_pointer() }
}

/// Where the return address of the present frame is stored.
pub(super) fn return_slot(state: &unwind_state) -> usize {
    (state.bp as usize).wrapping_add(WORD)
}

/// Where `record`, or the registers that it stands for, keep the next one.
fn link(record: usize) -> usize {
    match record & REGISTERS {
        0 => record,
        _ => (record & !REGISTERS).wrapping_add(mem::offset_of!(pt_regs, bp)),
    }
}

fn word(stack: &OnStack<'_>, address: usize) -> usize {
    stack.word(stack.top.wrapping_sub(address))
}

/// How the function that the next step leaves is related to `%rbp`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Stage {
    /// It has made a call, so the record is its own.
    Calling = 0,
    /// It is at its first instruction, and the record is its caller's.
    Entering,
    /// It was interrupted, and the record may be its caller's.
    Doubtful,
    /// It was reached from a `Doubtful` one.
    AfterDoubt,
}

/// All zeros are valid for this.
pub(super) struct Guide {
    stage: Stage,
    /// What `%rbp` holds in that function.
    record: usize,
    prologues: Prologues,
}

impl Guide {
    /// Moves `state`, which is within the hook, to the traced function.
    pub(super) fn start(&mut self, state: &mut unwind_state, call: &Call<'_>) {
        let mut record = state.bp as usize;
        let mut lowest = state.stack_info.begin as usize;
        while (lowest..call.position).contains(&link(record)) {
            lowest = link(record).wrapping_add(WORD);
            // SAFETY: This is a word of the live stack, between the hook and the call.
            record = unsafe { bindings::rst_read_stack_word(link(record)) };
        }
        (self.stage, self.record) = (Stage::Entering, record);
        state.bp = call.position.wrapping_sub(WORD) as *mut usize;
    }

    /// Sets the unwinder's next step up, or gives one to take in its place.
    pub(super) fn before_step(
        &mut self,
        state: &mut unwind_state,
        stack: &OnStack<'_>,
    ) -> Option<Step> {
        match self.next_record(state, stack) {
            Ok(record) => {
                state.next_bp = record as *mut usize;
                // Without these it has nothing to check the step against, and cannot warn.
                (state.bp, state.orig_sp) = (ptr::null_mut(), ptr::null_mut());
                None
            }
            Err(step) => Some(step),
        }
    }

    /// Where a record would have to be for the next return address to lie above it.
    fn next_record(
        &mut self,
        state: &mut unwind_state,
        stack: &OnStack<'_>,
    ) -> Result<usize, Step> {
        let stage = mem::replace(&mut self.stage, Stage::Calling);
        let slot = return_slot(state);
        let mut owner = Some(state.ip);
        let bottom = if state.regs.is_null() {
            if stack.top.wrapping_sub(slot) <= outermost_depth(stack) {
                return Err(Step::End);
            }
            slot.wrapping_add(WORD)
        } else {
            (state.regs as usize).wrapping_add(mem::size_of::<pt_regs>())
        };
        match stage {
            Stage::Entering => return Ok(slot),
            // The function that was skipped is our trampoline.
            Stage::AfterDoubt if code::callee(state.ip).is_some_and(super::is_in_trampoline) => {
                return Err(Step::Hook);
            }
            Stage::Doubtful => (owner, self.stage) = (None, Stage::AfterDoubt),
            _ if !state.regs.is_null() => self.check_interrupted(state, stack)?,
            Stage::Calling | Stage::AfterDoubt => {}
        }
        self.follow(stack, bottom, owner).ok_or(Step::Lost)
    }

    /// Fails with the step to take unless the record is the interrupted function's, and whole.
    fn check_interrupted(
        &mut self,
        state: &mut unwind_state,
        stack: &OnStack<'_>,
    ) -> Result<(), Step> {
        // SAFETY: The unwinder found saved registers there, on a stack that is still live.
        let lowest_word = word(stack, unsafe { (*state.regs).sp });
        // Before a prologue and after an epilogue, that is a return address. So may a local be.
        let may_be_bare = lowest_word == self.record || is_text(state, lowest_word);
        match self.prologues.before(state.ip) {
            Prologue::Unknown => return Err(Step::Lost),
            Prologue::Missing => {}
            _ if may_be_bare => {}
            Prologue::Realigning if original_slot(stack, self.record).is_none() => {
                return Err(Step::Lost)
            }
            Prologue::Realigning | Prologue::Plain => return Ok(()),
        }
        self.stage = Stage::Doubtful;
        Err(Step::Frame(Frame::unplaced(0)))
    }

    /// Moves on from the record, if it lies above `bottom`. `owner` is where its function resumes.
    fn follow(
        &mut self,
        stack: &OnStack<'_>,
        bottom: usize,
        owner: Option<usize>,
    ) -> Option<usize> {
        let record = self.record;
        let (start, size) = match record & REGISTERS {
            0 => (record, 2 * WORD),
            _ => (record & !REGISTERS, mem::size_of::<pt_regs>()),
        };
        if start % WORD != 0 || !(bottom..=stack.top.wrapping_sub(size)).contains(&start) {
            return None;
        }
        self.record = word(stack, link(record));
        if record & REGISTERS != 0 {
            return Some(record);
        }

        // ftrace's trampoline makes two records from copies, for the traced function and its
        // caller. Above them are `%rbp` once more and the two real addresses.
        let at = |index: usize| record.wrapping_add(index.wrapping_mul(WORD));
        let is_copy = |copy, original| word(stack, at(copy)) == word(stack, at(original));
        if self.record == at(2) && is_copy(2, 4) && is_copy(1, 5) {
            (self.stage, self.record) = (Stage::Entering, word(stack, at(4)));
            return Some(at(4));
        }

        let is_plain = |at| self.prologues.of_caller(at) == Prologue::Plain;
        Some(match original_slot(stack, record) {
            Some(slot) if !owner.is_some_and(is_plain) => slot.wrapping_sub(WORD),
            _ => record,
        })
    }
}

/// The depth of the address to which a stack's first C function returns.
fn outermost_depth(stack: &OnStack<'_>) -> usize {
    match stack.call.on_task_stack() {
        Some(_) => bindings::RST_ENTRY_SIZE + WORD,
        // The top word holds the previous stack pointer.
        None => 2 * WORD,
    }
}

/// The real slot, if the stack looks as if the return address in `record` were a copy.
///
/// To realign the stack, gcc points a register just above that slot, pushes a copy of the address
/// further down, and saves that register with the others.
fn original_slot(stack: &OnStack<'_>, record: usize) -> Option<usize> {
    let copy = record.wrapping_add(WORD);
    (1..=CALLEE_SAVED)
        .map(|index| word(stack, record.wrapping_sub(index.wrapping_mul(WORD))).wrapping_sub(WORD))
        .filter(|&slot| copy < slot && slot < stack.top && slot % WORD == 0)
        .filter(|&slot| word(stack, slot) == word(stack, copy))
        .min()
}

fn is_text(state: &mut unwind_state, address: usize) -> bool {
    let ip = mem::replace(&mut state.ip, address);
    // SAFETY: This only asks whether `state.ip` is kernel text.
    let is_text = unsafe { bindings::unwind_get_return_address(state) } != 0;
    state.ip = ip;
    is_text
}
