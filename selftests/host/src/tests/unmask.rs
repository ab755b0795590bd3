// SPDX-License-Identifier: GPL-2.0

//! The encodings are LLVM's.

use crate::arch::{arm64, x86_64};

/// Whether `sti` is found before `address`, with these pieces of code among `int3`s.
fn x86(pieces: &[(usize, &[u8])], address: usize, caller: Option<usize>) -> bool {
    let byte = |at: usize| {
        let mut bytes = pieces
            .iter()
            .filter_map(|(start, code)| code.get(at.checked_sub(*start)?));
        Some(bytes.next().copied().unwrap_or(0xcc))
    };
    x86_64::unmask::follows_unmask(byte, address, caller)
}

#[test]
fn x86_finds_sti_before_each_kind_of_instruction() {
    // A call of 0x1000, which returns to 0x9000.
    let call: (usize, &[u8]) = (0x8ffb, &[0xe8, 0x00, 0x80, 0xff, 0xff]);
    for (next, address, caller) in [
        (&[0x5b][..], 0x1002, None),                             // pop %rbx
        (&[0xc3], 0x9000, None),                                 // ret
        (&[0xeb, 0x80], 0x0f83, None),                           // jmp
        (&[0x75, 0x70], 0x1073, None),                           // jne
        (&[0xe9, 0x00, 0x02, 0x00, 0x00], 0x1206, None),         // jmp
        (&[0x0f, 0x84, 0x00, 0xfe, 0xff, 0xff], 0x0e07, None),   // je
        (&[0xe8, 0x00, 0x40, 0x00, 0x00], 0x5006, Some(0x1006)), // call
        (&[0xe9, 0x00, 0x40, 0x00, 0x00], 0x5006, Some(0x9000)), // a tail call
    ] {
        let finds =
            |first: &[u8], address| x86(&[(0x1000, first), (0x1001, next), call], address, caller);
        assert!(finds(&[0xfb], address), "{next:x?}");
        assert!(!finds(&[0xfa], address), "{next:x?}");
        assert!(!finds(&[0xfb], address + 0x20), "{next:x?}");
    }
}

#[test]
fn arm64_finds_the_writes_that_can_unmask_an_interrupt() {
    let finds = |instruction, address| {
        const NOP: u32 = 0xd503_201f;
        let word = |at| Some(if at == 0x1000 { instruction } else { NOP });
        arm64::unmask::follows_unmask(word, address, None)
    };
    // msr daifclr with #2, #3 and #15; msr daif, x19; msr icc_pmr_el1, x8.
    for instruction in [
        0xd503_42ff,
        0xd503_43ff,
        0xd503_4fff,
        0xd51b_4233,
        0xd518_4608,
    ] {
        assert!(finds(instruction, 0x1004));
        assert!(!finds(instruction, 0x1000));
        assert!(!finds(instruction, 0x1100));
    }
    // msr daifclr, #4; msr daifset, #3; mrs x1, daif.
    for instruction in [0xd503_44ff, 0xd503_43df, 0xd53b_4221] {
        assert!(!finds(instruction, 0x1004));
    }
}
