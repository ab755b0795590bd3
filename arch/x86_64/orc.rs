// SPDX-License-Identifier: GPL-2.0

//! The ORC unwinder, which knows every frame at every instruction and needs no help.

use crate::{
    arch::{
        layout::{Step, WORD},
        Call, OnStack,
    },
    kapi::bindings::unwind_state,
};

/// Where the kernel's unwinder is to stop skipping the hook's frames.
pub(super) fn first_frame(call: &Call<'_>) -> usize {
    call.position
}

/// Where the return address of the present frame is stored.
pub(super) fn return_slot(state: &unwind_state) -> usize {
    state.sp.wrapping_sub(WORD)
}

pub(super) struct Guide;

impl Guide {
    pub(super) fn start(&mut self, _: &mut unwind_state, _: &Call<'_>) {}

    pub(super) fn before_step(&mut self, _: &mut unwind_state, _: &OnStack<'_>) -> Option<Step> {
        None
    }
}
