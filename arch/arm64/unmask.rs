// SPDX-License-Identifier: GPL-2.0

//! Tells from the machine code whether interrupts were turned on just before one arrived.

use super::instruction::SIZE;

/// How many instructions a CPU is allowed to run before it takes a pending interrupt.
const REACH: usize = 8;

/// Whether an instruction that can turn interrupts on comes shortly before `address`.
///
/// It may also come before `caller`, where that function returns to. `word` reads the kernel's text.
pub(crate) fn follows_unmask(
    word: impl Fn(usize) -> Option<u32>,
    address: usize,
    caller: Option<usize>,
) -> bool {
    let follows = |end: usize| {
        (1..=REACH).any(|back| word(end.wrapping_sub(back * SIZE)).is_some_and(can_unmask))
    };
    follows(address) || caller.is_some_and(follows)
}

fn can_unmask(instruction: u32) -> bool {
    const REGISTER: u32 = 0x1f;
    const MSR_DAIF: u32 = 0xd51b_4220;
    const MSR_ICC_PMR: u32 = 0xd518_4600;
    /// `msr daifclr, #2`, and the bits for the other kinds of exception.
    const CLEAR_IRQ_MASK: u32 = 0xd503_42ff;
    const OTHER_MASKS: u32 = 0x0d00;

    matches!(instruction & !REGISTER, MSR_DAIF | MSR_ICC_PMR)
        || instruction & !OTHER_MASKS == CLEAR_IRQ_MASK
}
