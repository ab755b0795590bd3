// SPDX-License-Identifier: GPL-2.0

//! x86-64. A call pushes its return address, so that address's slot is the boundary of two frames.
//!
//! [`cursor`] wraps the kernel's unwinder. `unwind` uses it to find the slots, and `backtrace` to
//! list the addresses. What depends on the kind of unwinder is in `orc` or `frame_pointer`.

#[cfg(with_sleep)]
pub(super) mod backtrace;
mod code;
mod cursor;
#[cfg(CONFIG_UNWINDER_FRAME_POINTER)]
mod frame_pointer;
#[cfg(CONFIG_UNWINDER_ORC)]
pub(super) mod orc;
mod redirects;
#[cfg(with_sleep)]
mod unmask;
mod unwind;

pub(super) use code::callee_before;
pub(crate) use code::has_hook;
#[cfg(CONFIG_UNWINDER_FRAME_POINTER)]
use frame_pointer as method;
#[cfg(CONFIG_UNWINDER_ORC)]
use orc as method;
pub(crate) use unwind::Unwinder;

use super::{
    bindings,
    layout::{Layout, WORD},
    OnStack,
};
use crate::kapi::kallsyms::NameBuffer;

pub(crate) const LAYOUT: Layout = Layout::ReturnAboveLocals;

pub(super) const INSTRUCTION_ALIGNMENT_BITS: u32 = 0;

/// The size of ftrace's call instruction.
pub(super) const CALL_SIZE: usize = bindings::RST_CALL_SIZE;

/// Where the trampoline's return address is, relative to the position of a call.
pub(super) const ADDRESS_OFFSET: isize = 0;

/// Where the traced function's return address is, relative to the position of a call.
pub(super) const CALLER_OFFSET: isize = WORD as isize;

/// Returns the start of the 4 GiB that hold the text of the kernel and of every module.
#[inline]
pub(crate) fn text_origin() -> usize {
    !0 << 32
}

/// Returns whether the code at `address`, which returns to `caller`, has just turned interrupts on.
#[cfg(with_sleep)]
pub(crate) fn follows_unmask(address: usize, caller: Option<usize>) -> bool {
    unmask::follows_unmask(code::buffered_reader(), address, caller)
}

/// No frame ends unwritten, since a call pushes its return address below it.
pub(super) fn unwritten_frame(_site: usize, _bound: usize, _: &mut NameBuffer) -> Option<usize> {
    None
}

/// Returns the address that a saved return address stands for. x86 does not sign them.
#[inline]
pub(super) fn plain_address(word: usize) -> usize {
    word
}

/// Returns the depth of the return address of the row at `depth`, which is the row's lowest word.
pub(super) fn return_slot(_: &OnStack<'_>, depth: usize) -> usize {
    depth
}
