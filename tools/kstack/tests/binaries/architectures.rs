// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What differs on 32-bit ARM, i386 and riscv64, and on the machines whose code is not decoded.

use crate::support::{ARM, I386, NO_TABLES, RISCV64, Scratch, THUMB, function, rows};
use crate::worst::chain;

const LINK: &str = "ld.lld --unresolved-symbols=ignore-all";
/// Each target that is not decoded, with the name that kstack gives to its machine.
const NOT_DECODED: [(&str, &str); 9] = [
    ("powerpc-linux-gnu", "ppc"),
    ("powerpc64le-linux-gnu", "ppc64"),
    ("powerpc64-linux-gnu -mabi=elfv2", "ppc64"),
    ("s390x-linux-gnu", "s390x"),
    ("mips-linux-gnu", "mips"),
    ("mipsel-linux-gnu", "mips"),
    ("mips64el-linux-gnuabi64", "mips64"),
    (
        "loongarch64-linux-gnu -Xclang -target-feature -Xclang +relax",
        "loongarch64",
    ),
    ("riscv32-linux-gnu", "riscv32"),
];

#[test]
fn chains_are_the_sum_of_the_compilers_figures() {
    let scratch = Scratch::with(&["calls.c"]);
    // Without `-mregparm`, i386 would push arguments, which clang's figures lack.
    let i386 = format!("{I386} -mregparm=3");
    for (compiler, return_address) in [(ARM, 0), (THUMB, 0), (RISCV64, 0), (&i386, 4)] {
        scratch.run(&format!(
            "{compiler} -O2 -fno-pic {NO_TABLES} -fstack-usage -c calls.c"
        ));
        scratch.run(&format!("{LINK} calls.o -o linked"));
        let size = |name| scratch.compilers_size("calls.su", name) + return_address;
        let [top, far, bottom] = ["top", "far", "bottom"].map(size);
        let total = top + far + bottom;
        let expected = format!("{total}: top {top}, passes_on 0, far {far}, bottom {bottom}; ");
        for binary in ["calls.o", "linked"] {
            assert_eq!(
                chain(&scratch, &format!("{binary} top")),
                expected,
                "{compiler}"
            );
            for name in ["pointer", "tail_pointer"] {
                let found = chain(&scratch, &format!("{binary} {name}"));
                assert!(
                    found.ends_with(&format!("; indirect_call {name}")),
                    "{compiler}: {found}"
                );
            }
        }
        let found = chain(&scratch, "calls.o external");
        assert!(found.ends_with("external elsewhere"), "{compiler}: {found}");
        let changes = &scratch.json("delta calls.su calls.o")["changes"];
        assert_eq!(rows(changes, &["function"]), [""; 0], "{compiler}");
    }
}

#[test]
fn arm_and_thumb_code_call_each_other() {
    let scratch = Scratch::with(&[]);
    let source = [
        (".arm", "top", "push {r4, lr}; bl middle; pop {r4, pc}"),
        (".thumb", "before", "bx lr"),
        (
            ".thumb",
            "middle",
            "push {r4-r6, lr}; bl bottom; pop {r4-r6, pc}",
        ),
        (
            ".arm",
            "bottom",
            "sub sp, sp, #100; add sp, sp, #100; mov pc, lr",
        ),
        (
            ".arm",
            "old_call",
            "push {r4, lr}; mov lr, pc; ldr pc, [r0]; pop {r4, pc}",
        ),
    ];
    let source = source.map(|(set, name, body)| format!("{set}\n{}", function(name, body)));
    scratch.write("code.s", format!(".syntax unified\n{}", source.concat()));
    scratch.run(&format!("{ARM} -c code.s"));
    scratch.run(&format!("{LINK} code.o -o linked"));
    for binary in ["code.o", "linked"] {
        assert_eq!(
            chain(&scratch, &format!("{binary} top")),
            "124: top 8, middle 16, bottom 100; "
        );
        assert_eq!(
            chain(&scratch, &format!("{binary} old_call")),
            "8: old_call 8; indirect_call old_call"
        );
    }

    scratch.run("llvm-objcopy --wildcard --strip-symbol=$* linked bare");
    scratch.refuses("check bare", &["bare: ", "stripped", "Thumb"]);
}

#[test]
fn the_default_limit_follows_the_word_size() {
    let scratch = Scratch::with(&["calls.c"]);
    for (compiler, limit) in [(THUMB, 1280), (I386, 1280), (RISCV64, 2048)] {
        scratch.run(&format!("{compiler} -O2 -c calls.c"));
        assert_eq!(scratch.json("check calls.o")["limit"], limit, "{compiler}");
    }
}

#[test]
fn a_32_bit_binary_halves_the_assumed_stack_size() {
    let scratch = Scratch::with(&["calls.c"]);
    for (compiler, stack_size) in [(ARM, 8192), (RISCV64, 16384)] {
        scratch.run(&format!("{compiler} -O2 -c calls.c"));
        scratch.run(&format!("{LINK} calls.o -o vmlinux"));
        scratch.write("table.txt", "  0)  304  304   elsewhere+0x4/0x50 [other]\n");
        scratch.write(
            "log.txt",
            "task:a state:D stack:4000 pid:7\nCall trace:\n elsewhere+0x4/0x50 [other]\n",
        );
        let report = scratch.json("report table.txt log.txt --vmlinux vmlinux");
        for run in [0, 1] {
            assert_eq!(report["runs"][run]["stack_size"], stack_size, "{compiler}");
        }
        assert_eq!(report["threads"][0]["used"], stack_size - 4000);
    }
}

#[test]
fn call_frame_information_gives_the_compilers_figures() {
    let scratch = Scratch::with(&["shapes.c"]);
    for (target, arch) in NOT_DECODED {
        for tables in [&format!("-g {NO_TABLES}"), "-fasynchronous-unwind-tables"] {
            let build = format!("clang --target={target} -O2 -fomit-frame-pointer {tables}");
            scratch.run(&format!("{build} -fstack-usage -c shapes.c"));
            let frames = scratch.frames("shapes.o");
            let written = scratch.frames("shapes.su");
            assert!(frames.keys().eq(written.keys()), "{build}");
            for (name, frame) in &frames {
                if written[name]["kind"] == "unbounded" {
                    assert_eq!(frame["obstacle"], "frame_pointer", "{build}: {frame}");
                    assert_eq!(frame["kind"], "partial");
                } else {
                    assert_eq!(frame["size"], written[name]["size"], "{build}: {frame}");
                    assert_eq!(frame["kind"], "fixed", "{build}: {frame}");
                }
                assert_eq!(frame["arch"], arch);
            }
        }
    }
}

#[test]
fn code_that_is_not_described_is_not_passed() {
    let scratch = Scratch::with(&["shapes.c"]);
    let clang = "clang --target=s390x-linux-gnu -O2";
    scratch.run(&format!("{clang} {NO_TABLES} -c shapes.c"));
    scratch.refuses(
        "check shapes.o",
        &["call frame information", "s390x", "CONFIG_DEBUG_INFO"],
    );

    scratch.write("entry.s", function("entry", "aghi %r15, -9000; br %r14"));
    scratch.run(&format!("{clang} -g -c shapes.c"));
    scratch.run(&format!("{clang} -c entry.s"));
    scratch.run(&format!("{LINK} shapes.o entry.o -o vmlinux"));
    assert_eq!(scratch.frames("vmlinux")["large"]["file"], "shapes.c");
    let (_, notes) = scratch.expect(2, "kstack check vmlinux --limit 200k");
    assert!(
        notes.contains("missing for entry") && notes.contains("frame pointer in variable"),
        "{notes}"
    );
    scratch.run("kstack check vmlinux --limit 200k --exclude entry,variable,with_alloca");
    scratch.expect(1, "kstack check vmlinux");
    for command in ["worst vmlinux", "explain vmlinux large"] {
        scratch.refuses(command, &["does not decode s390x", "calls"]);
    }

    scratch.run("clang --target=powerpc64-linux-gnu -mabi=elfv1 -g -c shapes.c");
    scratch.refuses("frames shapes.o", &["ELFv1", ".su files"]);
}
