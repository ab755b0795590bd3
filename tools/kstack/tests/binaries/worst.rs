// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack worst`.

use serde_json::Value;

use crate::support::{ARM64, GCC, Scratch, X86, function, number, rows};

fn with_calls() -> Scratch {
    let scratch = Scratch::with(&["calls.S"]);
    scratch.run(&format!("{X86} -c calls.S"));
    scratch
}

/// A chain as `TOTAL: FUNCTION BYTES, ...; REASON FUNCTION CALLEE, ...`.
pub fn chain(scratch: &Scratch, arguments: &str) -> String {
    let chain: Value = scratch.json(&format!("worst {arguments}"))["chains"][0].clone();
    let steps = rows(&chain["steps"], &["function", "size"]).join(", ");
    let reasons = rows(&chain["reasons"], &["reason", "function", "callee"]).join(", ");
    assert_eq!(chain["lower_bound"], !reasons.is_empty());
    format!(
        "{}: {steps}; {}",
        chain["total"],
        reasons.replace(" null", "")
    )
}

#[test]
fn equals_what_a_running_program_uses() {
    let scratch = Scratch::with(&["chain.c"]);
    for options in ["-O0", "-O2", "-O2 -fno-omit-frame-pointer"] {
        scratch.run(&format!(
            "{GCC} {options} -fno-stack-protector chain.c -o chain"
        ));
        let down_to_mark: u64 = scratch.run("./chain").trim().parse().unwrap();
        let mark = number(&scratch.frames("chain")["mark"]["size"]);
        let worst = &scratch.json("worst chain top")["chains"][0];
        assert_eq!(
            number(&worst["total"]),
            down_to_mark + mark,
            "{options}: {worst}"
        );
        assert_eq!(worst["lower_bound"], false);
    }
}

#[test]
fn follows_calls_tail_calls_and_cold_parts() {
    let scratch = with_calls();
    for (function, expected) in [
        ("top", "350: top 50, middle 200, leaf 100; "),
        ("tail_caller", "1000: tail_caller 0, big_leaf 1000; "),
        ("early_call", "1008: early_call 8, big_leaf 1000; "),
        ("hot", "1040: hot 40, big_leaf 1000; "),
        ("on_irq_stack", "16: on_irq_stack 16; "),
        ("spin_a", "8: spin_a 8; "),
    ] {
        assert_eq!(chain(&scratch, &format!("calls.o {function}")), expected);
    }
}

#[test]
fn says_why_a_figure_is_a_lower_bound() {
    let scratch = with_calls();
    for (function, expected) in [
        ("ping", "320: ping 20, pong 300; recursion ping"),
        ("pong", "420: pong 300, ping 20, leaf 100; recursion pong"),
        ("pointer", "20: pointer 20; indirect_call pointer"),
        ("retpoline", "20: retpoline 20; indirect_call retpoline"),
        ("grower", "16: grower 16; unbounded_frame grower"),
        (
            "importer",
            "20: importer 20; missing_callee importer elsewhere",
        ),
        (
            "beside_the_chain",
            "1020: beside_the_chain 20, big_leaf 1000; indirect_call pointer",
        ),
    ] {
        assert_eq!(chain(&scratch, &format!("calls.o {function}")), expected);
    }
    assert_eq!(
        scratch.run("kstack worst calls.o importer"),
        "importer: at least 20 bytes\n\
         DEPTH  SIZE  FUNCTION  NOTE\n   \
            20    20  importer  missing callee\n\
         can be deeper: missing callee elsewhere in importer\n"
    );
}

#[test]
fn every_exit_is_followed_or_makes_a_lower_bound() {
    let scratch = Scratch::with(&[]);
    let key = "1: nop; jmp *TABLE(,%rdi,8); 2: ret; jmp 1b; .pushsection .rodata; TABLE: .quad";
    let table = |name, first| format!("{} {first}; .popsection", key.replace("TABLE", name));
    let code = [
        ("falls", "push %rbx"),
        ("leaf", "sub $992, %rsp; add $992, %rsp; ret"),
        ("by_cases", &table("cases", "2b")),
        ("by_handlers", &table("handlers", "leaf")),
        (
            "by_return",
            "call 1f; 2: pause; jmp 2b; 1: mov %rax, (%rsp); ret",
        ),
        ("switches", "mov (%rdi), %rsp; push %rax; call leaf; ud2"),
        (
            "on_irq_stack",
            "mov %rsp, (%rdi); mov %rdi, %rsp; call leaf; call leaf; pop %rsp; ret",
        ),
    ];
    scratch.write(
        "a.s",
        code.map(|(name, body)| function(name, body)).concat(),
    );
    scratch.run(&format!("{X86} -c a.s"));
    scratch.run("ld.lld a.o -o linked");
    for binary in ["a.o", "linked"] {
        for (name, expected) in [
            ("falls", "1008: falls 8, leaf 1000; "),
            ("by_cases", "8: by_cases 8; "),
            ("by_handlers", "8: by_handlers 8; indirect_call by_handlers"),
            ("by_return", "16: by_return 16; indirect_call by_return"),
            (
                "switches",
                "1008: switches 8, leaf 1000; partial_frame switches",
            ),
            ("on_irq_stack", "8: on_irq_stack 8; "),
        ] {
            assert_eq!(chain(&scratch, &format!("{binary} {name}")), expected);
        }
    }
}

#[test]
fn paths_can_be_excluded() {
    let scratch = with_calls();
    scratch.run("ld.lld calls.o -o vmlinux --unresolved-symbols=ignore-all");
    for (options, last) in [("", "leaf 100;"), ("--all-paths", "panic ")] {
        let chain = chain(&scratch, &format!("vmlinux noisy {options}"));
        assert!(chain.contains(&format!("noisy 20, {last}")), "{chain}");
    }
    let noisy = |excluded| chain(&scratch, &format!("calls.o noisy --exclude {excluded}"));
    assert_eq!(noisy("pan*"), "520: noisy 20, _printk 500; ");
    assert_eq!(noisy("panic,printk"), "120: noisy 20, leaf 100; ");
    assert_eq!(
        chain(&scratch, "calls.o importer --exclude elsewhere"),
        "20: importer 20; "
    );
    let (_, note) = scratch.expect(0, "kstack worst calls.o noisy --exclude painc");
    assert!(note.contains("painc matches no function"), "{note}");
}

#[test]
fn entry_points_are_the_uncalled_functions_deepest_first() {
    let report = with_calls().json("worst calls.o --top 0 --exclude noisy");
    assert_eq!(
        rows(&report["chains"], &["function"]).join(" "),
        "hot beside_the_chain early_call tail_caller pong top retpoline importer grower \
         on_irq_stack spin_a"
    );
}

#[test]
fn crosses_from_module_to_module_to_kernel() {
    let scratch = Scratch::with(&[]);
    let frame = |name, bytes, call| function(name, &format!("sub sp, sp, #{bytes}; {call}; brk 0"));
    let kernel = frame("core", 64, "bl helper") + &frame("helper", 16, "nop");
    // The library's own `helper` is not the kernel's.
    let library = frame("service", 128, "bl core") + &frame("helper", 2048, "nop");
    for (name, code) in [
        ("kernel.o", kernel),
        ("library.ko", library),
        ("driver.ko", frame("probe", 32, "bl service; bl helper")),
    ] {
        scratch.write("code.s", code);
        scratch.run(&format!("{ARM64} -c code.s -o {name}"));
    }
    scratch.run("ld.lld kernel.o -o vmlinux");
    let expected = "240: probe 32, service 128, core 64, helper 16; ";
    assert_eq!(chain(&scratch, ". probe"), expected);
    assert_eq!(
        chain(&scratch, "driver.ko probe --with library.ko --with vmlinux"),
        expected
    );
    let report = scratch.json("worst library.ko --with vmlinux");
    assert_eq!(
        rows(&report["chains"], &["function", "total"]),
        ["helper 2048", "service 208"]
    );
    scratch.refuses("worst vmlinux driver.ko", &["--with driver.ko"]);

    scratch.write("code.s", function("other", "ret"));
    scratch.run(&format!("{X86} -c code.s -o x86.ko"));
    scratch.refuses("worst vmlinux --with x86.ko", &["arm64", "x86-64"]);
}

#[test]
fn chains_are_gated_by_a_limit_and_by_an_earlier_build() {
    let scratch = Scratch::with(&[]);
    let frame = |name, bytes, call| function(name, &format!("sub ${bytes},%rsp; call {call}; ud2"));
    let layers =
        frame("one", 736, "two") + &frame("two", 736, "three") + &frame("three", 736, "last");
    for (name, code) in [
        ("old", frame("write", 464, "last")),
        ("new", frame("write", 464, "one") + &layers),
    ] {
        scratch.write(
            "a.s",
            code + &function("last", "ret") + &function("read", "ret"),
        );
        scratch.run(&format!("{X86} -c a.s -o {name}.ko"));
    }
    scratch.write(
        "old.json",
        scratch.run("kstack worst old.ko --top 0 --format json"),
    );
    scratch.run("kstack worst new.ko --limit 2712");
    scratch.expect(1, "kstack worst new.ko --limit 2711");
    for baseline in ["old.ko", "old.json"] {
        let gate = format!("kstack worst new.ko --baseline {baseline} --max-growth");
        let (_, said) = scratch.expect(1, &format!("{gate} 2231"));
        assert!(
            said.contains("write grew from 480 to 2712 bytes: one 744"),
            "{said}"
        );
        scratch.run(&format!("{gate} 2232"));
    }
    scratch.write(
        "cut.json",
        scratch.run("kstack worst old.ko --top 1 --format json"),
    );
    scratch.refuses("worst new.ko --baseline cut.json", &["--top 0"]);
}
