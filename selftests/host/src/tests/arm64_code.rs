// SPDX-License-Identifier: GPL-2.0

//! The code is written as text, so that the encodings are the assembler's.

use super::seeded;
use crate::arch::arm64::code::{
    Code,
    Interrupted::{self, Unframed},
    Shape,
};
use proptest::prelude::*;
use std::{
    env,
    io::Write,
    process::{Command, Stdio},
};

const START: usize = 0x1000;
const KPROBE: &str = "brk #4";

fn assemble(source: &str) -> Vec<u32> {
    let suffix = env::var("LLVM").unwrap_or("-19".into());
    let suffix = if suffix.starts_with('-') { &suffix } else { "" };
    let script = format!(
        "llvm-mc{suffix} -triple=aarch64 -mattr=+v8.5a -filetype=obj |
         llvm-objcopy{suffix} -O binary -j .text - -"
    );
    let mut shell = Command::new("sh");
    let piped = shell.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = piped.args(["-c", &script]).spawn().unwrap();
    let lines = source.replace(';', "\n");
    writeln!(child.stdin.take().unwrap(), "{lines}").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "cannot assemble {source}");
    let words = output.stdout.chunks(4);
    words
        .map(|word| u32::from_le_bytes(word.try_into().unwrap()))
        .collect()
}

fn code_of(words: &[u32]) -> Code<impl Fn(usize) -> Option<u32> + '_> {
    Code(|address: usize| words.get(address.checked_sub(START)? / 4).copied())
}

/// The shape of a function that resumes after its last instruction.
fn shape(source: &str) -> Option<Shape> {
    let words = assemble(source);
    let end = START + 4 * words.len();
    let code = code_of(&words);
    code.shape(&(START..end + 4), end)
}

/// The verdict before each instruction.
fn interrupted(source: &str) -> Vec<Option<Interrupted>> {
    let words = assemble(source);
    let code = code_of(&words);
    (0..words.len())
        .map(|index| code.interrupted(START + 4 * index))
        .collect()
}

#[test]
fn a_record_below_the_locals_has_the_whole_frame_above_it() {
    for (prologue, above) in [
        ("stp x29, x30, [sp, -368]!; mov x29, sp", 368),
        (
            "sub sp, sp, 688; stp x29, x30, [sp, 16]; add x29, sp, 16",
            672,
        ),
        (
            "sub sp, sp, 2, lsl 12; stp x29, x30, [sp]; mov x29, sp",
            8192,
        ),
        (
            "mov x12, 5008; sub sp, sp, x12; stp x29, x30, [sp]; mov x29, sp",
            5008,
        ),
    ] {
        let function = format!("bti c; mov x9, x30; nop; paciasp; {prologue}; bl .");
        assert_eq!(shape(&function), Some(Shape::Framed(above)), "{prologue}");
    }
}

#[test]
fn a_record_above_the_locals_has_only_saved_registers_above_it() {
    for (prologue, above) in [
        (
            "stp x29, x30, [sp, -96]!; mov x29, sp; sub sp, sp, 3248",
            96,
        ),
        (
            "sub sp, sp, 480; stp x29, x30, [sp, 448]; add x29, sp, 448",
            32,
        ),
        (
            "str x30, [x18], 8; stp x29, x30, [sp, -16]!; mov x29, sp",
            16,
        ),
        (
            "str d8, [sp, -48]!; stp x29, x30, [sp, 16]; add x29, sp, 16",
            32,
        ),
    ] {
        let function = format!("{prologue}; bl .");
        assert_eq!(shape(&function), Some(Shape::Framed(above)), "{prologue}");
    }
}

#[test]
fn an_epilogue_before_a_late_prologue_is_not_counted() {
    let function = "cbz x0, 1f; ldp x29, x30, [sp], 32; add sp, sp, 16; ret
        1: stp x29, x30, [sp, -32]!; mov x29, sp; bl .";
    assert_eq!(shape(function), Some(Shape::Framed(32)));
}

#[test]
fn an_atomic_operation_within_a_prologue_does_not_hide_the_frame() {
    let add = "1: ldxr w9, [x0]; add w9, w9, 1; stxr w10, w9, [x0]; cbnz w10, 1b";
    let exchange = "1: ldxr w9, [x0]; cbnz w9, 2f; stxr w10, w1, [x0]; cbnz w10, 1b; 2: dmb ish";
    for atomic in [add, exchange] {
        let function = format!("cbz x0, .; stp x29, x30, [sp, -32]!; {atomic}; mov x29, sp; bl .");
        assert_eq!(shape(&function), Some(Shape::Framed(32)), "{atomic}");
        assert_eq!(interrupted(&function)[2..7], [Some(Unframed(32)); 5]);
    }
}

#[test]
fn ftraces_call_comes_before_any_frame() {
    for entry in ["mov x9, x30", "bti c; mov x9, x30", KPROBE] {
        assert_eq!(shape(&format!("{entry}; bl .")), Some(Shape::Entry));
    }
}

#[test]
fn a_kprobe_is_harmless_only_at_the_entry() {
    let rest = "stp x29, x30, [sp, -32]!; mov x29, sp; bl .";
    assert_eq!(
        shape(&format!("{KPROBE}; nop; {rest}")),
        Some(Shape::Framed(32))
    );
    assert_eq!(shape(&format!("mov x9, x30; nop; {KPROBE}; {rest}")), None);
}

#[test]
fn unusual_prologues_give_no_number() {
    for prologue in [
        "nop; str x30, [sp, -16]!",
        "add x29, sp, 304",
        "sub sp, sp, x3; stp x29, x30, [sp, -16]!; mov x29, sp",
        "and sp, x9, -64; stp x29, x30, [sp, -16]!; mov x29, sp",
    ] {
        assert_eq!(shape(&format!("{prologue}; bl .")), None, "{prologue}");
    }
}

#[test]
fn an_interrupted_function_has_its_record_from_prologue_to_epilogue() {
    let found = interrupted(
        "mov x9, x30; bl .; cbz x0, 1f
        sub sp, sp, 64; stp x29, x30, [sp, 48]; add x29, sp, 48
        bl .; ldp x29, x30, [sp, 48]; add sp, sp, 64; 1: ret",
    );
    let (none, some, framed) = (Unframed(0), Unframed(64), Interrupted::Framed);
    let wanted = [
        none, none, none, none, some, some, framed, framed, some, none,
    ];
    assert_eq!(found, wanted.map(Some));
}

#[test]
fn a_loop_is_left_by_its_exit() {
    let found = interrupted("1: ldr x1, [x0]; cbz x1, 2f; b 1b; 2: add sp, sp, 16; ret");
    assert_eq!(found[..4], [Some(Unframed(16)); 4]);
}

#[test]
fn a_path_that_cannot_be_followed_gives_no_verdict() {
    for path in [
        "b .",
        "br x1",
        "ret x9",
        "ldr x30, [sp]; ret",
        "mov sp, x1; ret",
        KPROBE,
    ] {
        assert_eq!(interrupted(path)[0], None, "{path}");
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn no_text_makes_it_panic_or_hang(words in prop::collection::vec(any::<u32>(), 1..64)) {
        let code = code_of(&words);
        let function = START..START + 4 * words.len();
        for address in function.clone().step_by(4) {
            code.interrupted(address);
            let shape = code.shape(&function, address);
            prop_assert!(!matches!(shape, Some(Shape::Framed(..16))));
        }
    }
}

#[test]
fn the_first_frame_counts_the_locals_below_its_record() {
    let clang = "stp x29, x30, [sp, -32]!; str x28, [sp, 16]; mov x29, sp";
    for (source, record, below, size) in [
        (
            format!("{clang}; sub sp, sp, 4096; mov x1, x0; sub sp, sp, 80; bl ."),
            2,
            4176,
            4208,
        ),
        (
            format!("cbz x0, 1f; ret; 1: {clang}; sub sp, sp, 608; add sp, sp, 608"),
            4,
            608,
            640,
        ),
        (format!("{clang}; bl .; sub sp, sp, 608"), 2, 0, 32),
        (
            "sub sp, sp, 352; stp x29, x30, [sp, 320]; add x29, sp, 320; ret".into(),
            2,
            320,
            352,
        ),
        (
            "sub sp, sp, 2064; stp x29, x30, [sp]; mov x29, sp; ret".into(),
            2,
            0,
            2064,
        ),
    ] {
        let frame = code_of(&assemble(&source)).first_frame(START);
        assert_eq!(frame, Some((START + 4 * record, below, size)), "{source}");
    }
}
