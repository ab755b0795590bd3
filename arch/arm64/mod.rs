// SPDX-License-Identifier: GPL-2.0

//! arm64. A function saves its return address in a *frame record*, which points to its caller's.
//!
//! gcc puts the record below the locals and clang above them, so it marks no boundary between
//! frames. A row's depth is that of the stack pointer at its call, and [`code`] finds that in the
//! prologue of the function that it called.
//!
//! [`cursor`] follows the records. `unwind` uses it to find the boundaries of frames, and
//! `backtrace` to list the addresses.

#[cfg(with_sleep)]
pub(super) mod backtrace;
mod code;
mod cursor;
mod instruction;
mod shape_cache;
#[cfg(with_sleep)]
mod unmask;
mod unwind;

pub(crate) use unwind::Unwinder;

use super::{
    bindings,
    layout::{Layout, WORD},
    read_word, Call, Callee, OnStack,
};
use crate::kapi::kallsyms::NameBuffer;
use code::{Code, RECORD_SIZE};

/// The unwinder reports a return address at the bottom of the frame that saved it.
pub(crate) const LAYOUT: Layout = Layout::LinkBelowLocals;

pub(super) const INSTRUCTION_ALIGNMENT_BITS: u32 = instruction::SIZE.ilog2();

/// The size of ftrace's call instruction.
pub(super) const CALL_SIZE: usize = instruction::SIZE;

/// Where the trampoline's return address is, relative to the position of a call.
///
/// The trampoline pushes one record for the traced function, and below it one for itself.
pub(super) const ADDRESS_OFFSET: isize = CALLER_OFFSET - RECORD_SIZE as isize;

/// Where the traced function's return address is, relative to the position of a call.
pub(super) const CALLER_OFFSET: isize = -(WORD as isize);

/// Returns the start of the 4 GiB that hold the text of the kernel and of every module.
#[inline]
pub(crate) fn text_origin() -> usize {
    (bindings::stack_trace_save as *const () as usize).wrapping_sub(1 << 31)
}

fn kernel_code() -> Code<impl Fn(usize) -> Option<u32>> {
    Code(|address| {
        // SAFETY: The helper handles the fault at an address that is not mapped.
        u32::try_from(unsafe { bindings::rst_read_instruction(address) }).ok()
    })
}

/// Returns the address of the frame record of the traced function's caller.
fn callers_record(call: &Call<'_>) -> usize {
    // SAFETY: Our trampoline and ftrace's both push a record for the traced function just below its
    // stack pointer, and by the invariant of `call` one of them is still running.
    unsafe { read_word(call.position.wrapping_sub(RECORD_SIZE)) }
}

/// Returns the target of the call that returns to `address`, if there is a call before it.
pub(super) fn callee_before(address: usize) -> Option<Callee> {
    let (code, call) = (kernel_code(), address.wrapping_sub(instruction::SIZE));
    match instruction::direct_call_offset((code.0)(call)?) {
        Some(offset) => Some(Callee::At(call.wrapping_add_signed(offset))),
        None => code.follows_call(address).then_some(Callee::Indirect),
    }
}

/// Returns whether the function at `start` has a call site of ftrace's.
pub(crate) fn has_hook(start: usize) -> bool {
    /// `mov x9, x30`, which ftrace puts before each site. A landing pad may precede it.
    const SAVE_LINK_REGISTER: u32 = 0xaa1e_03e9;

    let mut addresses = [start, start.wrapping_add(instruction::SIZE)].into_iter();
    addresses.any(|address| (kernel_code().0)(address) == Some(SAVE_LINK_REGISTER))
}

/// Returns whether the code at `address`, which returns to `caller`, has just turned interrupts on.
#[cfg(with_sleep)]
pub(crate) fn follows_unmask(address: usize, caller: Option<usize>) -> bool {
    unmask::follows_unmask(kernel_code().0, address, caller)
}

/// Returns the frame's size, if the function of `site` has more than `bound` bytes below its record.
pub(super) fn unwritten_frame(site: usize, bound: usize, names: &mut NameBuffer) -> Option<usize> {
    let (record, locals, size) = kernel_code().first_frame(site)?;
    // A function that calls nothing may have no record, and then that is a later function's.
    let mut is_own = || {
        names
            .symbol(site)
            .is_some_and(|it| it.extent.contains(&record))
    };
    (locals > bound && is_own()).then_some(size)
}

/// Returns a saved return address without its pointer authentication code, which varies by task.
#[inline]
pub(super) fn plain_address(word: usize) -> usize {
    word | (usize::MAX << bindings::RST_VA_BITS_MIN)
}

/// Returns the depth of the return address into the function of the row at `depth`.
pub(super) fn return_slot(stack: &OnStack<'_>, depth: usize) -> usize {
    let mut record = stack.depth.wrapping_add(RECORD_SIZE);
    let mut next = stack.depth_of(callers_record(stack.call));
    while depth < next && next < record {
        record = next;
        next = stack.depth_of(stack.word(record));
    }
    record.wrapping_sub(WORD)
}
