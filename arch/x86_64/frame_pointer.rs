// SPDX-License-Identifier: GPL-2.0

//! The frame-pointer unwinder, which skips the caller of a function that has no frame.
//!
//! The traced function has none yet, and an interrupted one may have none.

use crate::{
    arch::{
        layout::{Frame, Step, WORD},
        Call, OnStack,
    },
    kapi::bindings::{self, unwind_state},
};
use core::{mem, ptr};

/// Where the kernel's unwinder is to stop skipping the hook's frames.
///
/// That is at once: ftrace's frames hold a copy of a return address, and trying to undo a
/// kretprobe there would use up the unwinder's list of them.
#[inline(always)]
pub(super) fn first_frame(_: &Call<'_>) -> usize {
    // SAFETY: This only reads a register.
    unsafe { bindings::rst_frame_pointer() }
}

/// Where the return address of the present frame is stored.
pub(super) fn return_slot(state: &unwind_state) -> usize {
    (state.bp as usize).wrapping_add(WORD)
}

pub(super) struct Repairs {
    position: usize,
    /// The frame pointer of the traced function's caller.
    callers_frame: usize,
    gap_reported: bool,
}

impl Repairs {
    /// Moves `state`, which is within the hook, to the traced function.
    ///
    /// The return address into its caller lies one word above its own, as if it had a frame there.
    pub(super) fn start(state: &mut unwind_state, call: &Call<'_>) -> Self {
        let mut frame = state.bp as usize;
        let mut lowest = state.stack_info.begin as usize;
        while (lowest..call.position).contains(&frame) {
            lowest = frame.wrapping_add(WORD);
            // SAFETY: This is a word of the live stack, between the hook and the call.
            frame = unsafe { bindings::rst_read_stack_word(frame) };
        }
        state.bp = call.position.wrapping_sub(WORD) as *mut usize;
        state.next_bp = call.position as *mut usize;
        // Without it, the next step does not mind that those two frames overlap.
        state.orig_sp = ptr::null_mut();
        Self {
            position: call.position,
            callers_frame: frame,
            gap_reported: false,
        }
    }

    /// Prepares the next step, or gives one to take in its place.
    pub(super) fn before_step(
        &mut self,
        state: &mut unwind_state,
        stack: &OnStack<'_>,
    ) -> Option<Step> {
        if state.bp as usize == self.position {
            state.next_bp = self.callers_frame as *mut usize;
        }
        if state.regs.is_null() || mem::take(&mut self.gap_reported) {
            return None;
        }
        self.gap_reported = may_lack_frame(state, stack);
        self.gap_reported.then_some(Step::Frame(Frame::unplaced(0)))
    }
}

/// Whether the interrupted function has pushed nothing, or only the frame pointer.
///
/// A stale return address at the bottom of its frame looks the same, so this is only a doubt.
fn may_lack_frame(state: &mut unwind_state, stack: &OnStack<'_>) -> bool {
    // SAFETY: The unwinder found saved registers there, on a stack that is still live.
    let (sp, bp) = unsafe { ((*state.regs).sp, (*state.regs).bp) };
    let bottom = stack.word(stack.top.wrapping_sub(sp));
    let ip = mem::replace(&mut state.ip, bottom);
    // SAFETY: This only asks whether `state.ip` is kernel text.
    let is_text = unsafe { bindings::unwind_get_return_address(state) } != 0;
    state.ip = ip;
    is_text || bottom == bp
}
