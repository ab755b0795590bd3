// SPDX-License-Identifier: GPL-2.0

//! Tells from the machine code whether interrupts were turned on just before one arrived.
//!
//! A pending interrupt is taken one instruction after `sti`, and that instruction may be a jump, a
//! call or a return. The code is not decoded, so an operand can pass for `sti`.

const STI: u8 = 0xfb;
const RET: u8 = 0xc3;
const CALL: u8 = 0xe8;
const CALL_SIZE: usize = 5;
const MAX_INSTRUCTION_SIZE: usize = 15;

/// How many bytes are searched for a jump or a return.
const REACH: usize = 1024;

/// Whether `sti` can have been the last instruction but one before `address`.
///
/// `caller` is where that function returns to, and `byte` reads the kernel's text.
pub(crate) fn follows_unmask(
    byte: impl Fn(usize) -> Option<u8>,
    address: usize,
    caller: Option<usize>,
) -> bool {
    let code = Code(byte);
    let jumps_here = |next| code.jump_target(next) == Some(address);
    let is_call_after_sti = |end: usize| code.is_sti(end.wrapping_sub(CALL_SIZE + 1));

    let before = |distance| address.wrapping_sub(distance);
    code.after_each_sti(before(MAX_INSTRUCTION_SIZE + 1), MAX_INSTRUCTION_SIZE + 1)
        .next()
        .is_some()
        || code
            .after_each_sti(before(REACH), 2 * REACH)
            .any(jumps_here)
        || code.callee_before(address).is_some_and(|callee| {
            code.after_each_sti(callee, REACH)
                .any(|next| (code.0)(next) == Some(RET))
        })
        || caller.is_some_and(|caller| match code.callee_before(caller) {
            Some(callee) if callee == address => is_call_after_sti(caller),
            // The callee may have jumped to another function, or to a return thunk.
            Some(callee) => code.after_each_sti(callee, REACH).any(jumps_here),
            None => false,
        })
}

struct Code<F>(F);

impl<F: Fn(usize) -> Option<u8>> Code<F> {
    fn is_sti(&self, address: usize) -> bool {
        (self.0)(address) == Some(STI)
    }

    /// The addresses that follow each `sti` in the `len` bytes from `start`.
    fn after_each_sti(&self, start: usize, len: usize) -> impl Iterator<Item = usize> + '_ {
        let addresses = (0..len).map(move |offset| start.wrapping_add(offset));
        addresses
            .filter(|&address| self.is_sti(address))
            .map(|address| address.wrapping_add(1))
    }

    /// The target of an instruction that ends at `end` with a 32-bit distance.
    fn far_target(&self, end: usize) -> Option<usize> {
        let back = |distance| (self.0)(end.wrapping_sub(distance));
        let distance = i32::from_le_bytes([back(4)?, back(3)?, back(2)?, back(1)?]);
        Some(end.wrapping_add_signed(distance as isize))
    }

    fn callee_before(&self, end: usize) -> Option<usize> {
        let is_call = (self.0)(end.wrapping_sub(CALL_SIZE))? == CALL;
        self.far_target(end).filter(|_| is_call)
    }

    /// Where the instruction at `start` goes, if it is a direct jump with or without a condition.
    fn jump_target(&self, start: usize) -> Option<usize> {
        let at = |offset| start.wrapping_add(offset);
        match ((self.0)(start)?, (self.0)(at(1))?) {
            (0xeb | 0x70..=0x7f, distance) => {
                Some(at(2).wrapping_add_signed(distance as i8 as isize))
            }
            (0xe9, _) => self.far_target(at(5)),
            (0x0f, 0x80..=0x8f) => self.far_target(at(6)),
            _ => None,
        }
    }
}
