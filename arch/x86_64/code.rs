// SPDX-License-Identifier: GPL-2.0

//! Reads the kernel's text, and the names of its symbols.

use crate::arch::{bindings, is_in_trampoline, Callee};

const CALL_DIRECT: u8 = 0xe8;
const CALL_INDIRECT: u8 = 0xff;

/// Returns the target of the call that returns to `address`, if the bytes before it look like one.
pub(in crate::arch) fn callee_before(address: usize) -> Option<Callee> {
    let back = |distance| byte_at(address.wrapping_sub(distance));
    if back(5)? == CALL_DIRECT {
        let offset = i32::from_le_bytes([back(4)?, back(3)?, back(2)?, back(1)?]);
        return Some(Callee::At(address.wrapping_add_signed(offset as isize)));
    }
    // Other instructions have the same opcode. Bits 3 to 5 of the next byte are 2 for a call.
    let is_indirect = |length: usize| {
        back(length) == Some(CALL_INDIRECT)
            && back(length - 1).is_some_and(|byte| byte >> 3 & 7 == 2)
    };
    let mut lengths = [2, 3, 4, 6, 7].into_iter();
    lengths.any(is_indirect).then_some(Callee::Indirect)
}

/// Returns whether the function at `start` is seen to call the hook. One that another tracer shares is not.
pub(crate) fn has_hook(start: usize) -> bool {
    const ENDBR_SIZE: usize = 4;

    [0, ENDBR_SIZE].into_iter().any(|skipped| {
        let callee = callee_before(start.wrapping_add(skipped + super::CALL_SIZE));
        matches!(callee, Some(Callee::At(target)) if is_in_trampoline(target))
    })
}

/// Returns the byte at `address`, if it is mapped.
pub(super) fn byte_at(address: usize) -> Option<u8> {
    // SAFETY: The helper handles the fault at an address that is not mapped.
    u8::try_from(unsafe { bindings::rst_read_code_byte(address) }).ok()
}

/// Returns a [`byte_at`] for long searches, which reads a block at a time.
#[cfg(with_sleep)]
pub(super) fn buffered_reader() -> impl Fn(usize) -> Option<u8> {
    /// It divides a page, so a block is mapped whole or not at all.
    const SIZE: usize = 128;

    let block = core::cell::RefCell::new((None, [0; SIZE]));
    move |address| {
        let (start, bytes) = &mut *block.try_borrow_mut().ok()?;
        let wanted = address - address % SIZE;
        if *start != Some(wanted) {
            // SAFETY: `bytes` has that size. The helper handles the fault at an unmapped address.
            let is_read = unsafe { bindings::rst_read_code(bytes.as_mut_ptr(), wanted, SIZE) };
            *start = is_read.then_some(wanted);
        }
        start.and(bytes.get(address % SIZE).copied())
    }
}

/// Prints as much of `name+0x1/0x2` as fits. The lookup needs much stack.
pub(super) fn print_symbol(address: usize, buffer: &mut [u8]) -> &[u8] {
    // SAFETY: The helper writes only within `buffer`, and does not dereference `address`.
    let len = unsafe { bindings::rst_print_symbol(buffer.as_mut_ptr(), buffer.len(), address) };
    buffer.get(..len).unwrap_or(&[])
}
