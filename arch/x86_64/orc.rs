// SPDX-License-Identifier: GPL-2.0

//! The ORC unwinder, which knows every frame of compiled code at every instruction.
//!
//! Each of its steps searches a table, so two caches avoid most steps: [`last_walk`] for the stack
//! tracer, and `rules` for tasks that are off their CPU and for their wakers.

mod last_walk;
#[cfg(with_sleep)]
pub(in crate::arch) mod rules;
#[cfg(with_sleep)]
pub(in crate::arch) mod walker;

use super::{
    code::{byte_at, print_symbol},
    cursor::Cursor,
    unwind::step_cursor,
};
use crate::arch::{
    bindings::{self, unwind_state},
    layout::{Location, Step, WORD},
    Call, OnStack,
};
use last_walk::{FrameSize, LastWalk};

/// Returns the address below which the unwinder is to skip frames, which are the hook's.
pub(super) fn first_frame(call: &Call<'_>) -> usize {
    call.position
}

/// Returns the address of the slot that holds the return address into the present frame.
pub(super) fn return_slot(state: &unwind_state) -> usize {
    state.sp.wrapping_sub(WORD)
}

/// As `unwind_next_frame()`, but also leaves code without ORC data: retpoline thunks and BPF.
///
/// # Safety
///
/// `state` has been started, its task is valid, and that task's stacks are mapped.
#[inline]
pub(super) unsafe fn next_frame(
    state: &mut unwind_state,
    may_look_up: impl FnOnce() -> bool,
) -> bool {
    let had_error = state.error;
    let from = Location {
        address: state.ip,
        interrupted: state.signal,
    };
    // SAFETY: The helper only compares the address.
    if from.interrupted && unsafe { bindings::rst_is_in_retpoline(from.address) } {
        // For address 0 the unwinder takes the return address from the top of the stack.
        (state.ip, state.sp) = (0, state.sp.wrapping_add(pushed_by_retpoline(from.address)));
    }
    // SAFETY: The caller guarantees the state and its stacks.
    let has_moved = unsafe { bindings::unwind_next_frame(state) };
    // Up to Linux 6.18 the unwinder leaves BPF code by its frame pointer, but reports an error as
    // for any other guess.
    if cfg!(CONFIG_BPF_JIT) && state.error && has_moved && !had_error && may_look_up() {
        state.error = !is_in_bpf_frame(from);
    }
    has_moved
}

/// Returns how many bytes a retpoline thunk has pushed by the time that it reaches `address`.
#[inline(never)]
fn pushed_by_retpoline(address: usize) -> usize {
    /// A thunk's only push is a call over an `int3`.
    const PUSH: [u8; 6] = [0xe8, 1, 0, 0, 0, 0xcc];

    let is_push = |start| {
        (start..)
            .zip(PUSH)
            .all(|(at, byte)| byte_at(at) == Some(byte))
    };
    let thunk = address & !(bindings::RST_RETPOLINE_THUNK_SIZE - 1);
    match (thunk..=address.saturating_sub(PUSH.len())).any(is_push) {
        true => WORD,
        false => 0,
    }
}

/// Returns whether `location` is in BPF code, at a point where `%rbp` is that code's own.
///
/// Only its name tells such code from a kprobe's, which has no frame pointer.
#[inline(never)]
fn is_in_bpf_frame(location: Location) -> bool {
    /// The JIT sets `%rbp` within this many bytes of the start of a program or a trampoline.
    const PROLOGUE_SIZE: usize = 32;
    const LEAVE: u8 = 0xc9;

    let mut buffer = [0; 96];
    let symbol = print_symbol(location.within_function(), &mut buffer);
    if !symbol.starts_with(b"bpf_") || symbol.starts_with(b"bpf_dispatcher_") {
        return false;
    }
    // An epilogue is `leave; ret` or `leave; add $8, %rsp; ret`.
    let is_not_leave =
        |back| byte_at(location.address.wrapping_sub(back)).is_some_and(|it| it != LEAVE);
    !location.interrupted
        || offset_in(symbol).is_some_and(|offset| offset >= PROLOGUE_SIZE)
            && is_not_leave(1)
            && is_not_leave(5)
}

/// Returns the offset in `name+0xOFFSET/0xSIZE`.
fn offset_in(symbol: &[u8]) -> Option<usize> {
    let offset = symbol.split(|&byte| byte == b'+' || byte == b'/').nth(1)?;
    let mut digits = offset.strip_prefix(b"0x")?.iter();
    digits.try_fold(0, |sum, &digit| {
        Some(sum << 4 | char::from(digit).to_digit(16)? as usize)
    })
}

/// Takes the stack tracer's steps from the last walk where it can, and from the cursor otherwise.
///
/// All zeros are a valid value.
pub(super) struct Stepper(LastWalk);

impl Stepper {
    pub(super) fn start(&mut self, _: &mut Cursor<'_>, _: &OnStack<'_>) {
        self.0.start();
    }

    #[inline]
    pub(super) fn step(&mut self, cursor: &mut Cursor<'_>, stack: &OnStack<'_>) -> Step {
        // Once one step is repeated all the others are too, so the cursor may stay behind.
        if let Some(step) = self.0.repeat(|depth| stack.word(depth)) {
            return step;
        }
        let (bottom, frame_pointer) = (cursor.state().sp, cursor.state().bp);
        let step = step_cursor(cursor, stack);
        // A frame of variable size needs a frame pointer, which points into it.
        let size = match (bottom..cursor.state().sp).contains(&frame_pointer) {
            true => FrameSize::Variable,
            false => FrameSize::Fixed,
        };
        self.0.add(&step, size);
        step
    }
}
