// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack check` measures all the code that it is given, or names it and does not pass.

use std::fs::File;
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use crate::support::{ARM, ARM64, GCC, RISCV64, Scratch, X86, function, rows};

const SMALL: &str = "void sink(char *p) { asm(\"\" :: \"r\"(p) : \"memory\"); }";
const LARGE: &str = "void sink(char *); void roomy(void) { char b[3000]; sink(b); }";
/// kstack does not decode this code, and it has no call frame information.
const MIPS: &str = "clang --target=mips-linux-gnu -fno-asynchronous-unwind-tables";

/// Compiles `source` into `object`.
fn compile(scratch: &Scratch, compiler: &str, source: &str, object: &str) {
    let path = object.replace(".o", ".c");
    scratch.write(&path, source);
    scratch.run(&format!("{compiler} -O2 -c {path} -o {object}"));
}

fn with_small_object() -> Scratch {
    let scratch = Scratch::with(&[]);
    compile(&scratch, X86, SMALL, "build/small.o");
    scratch
}

fn set_age(scratch: &Scratch, name: &str, seconds: u64) {
    let time = SystemTime::now() - Duration::from_secs(seconds);
    File::open(scratch.path(name))
        .unwrap()
        .set_modified(time)
        .unwrap();
}

#[track_caller]
fn assert_fails_on(scratch: &Scratch, arguments: &str, function: &str) {
    let (report, notes) = scratch.expect(1, &format!("kstack check {arguments}"));
    let is_finding = |line: &str| line.contains(": error: '");
    assert!(
        report.contains(function) && !notes.is_empty() && notes.lines().all(is_finding),
        "{report}{notes}"
    );
}

#[track_caller]
fn assert_not_measured(scratch: &Scratch, arguments: &str, words: &[&str]) {
    let (report, notes) = scratch.expect(2, &format!("kstack check {arguments}"));
    assert!(!report.contains("ok:"), "{report}");
    assert!(words.iter().all(|word| notes.contains(word)), "{notes}");
}

#[test]
fn a_cross_build_is_read_beside_its_host_tools() {
    let scratch = with_small_object();
    compile(&scratch, MIPS, LARGE, "build/fs/roomy.o");
    assert_not_measured(&scratch, "build", &["fs/roomy.o", "mips", ".su files"]);
    let (json, _) = scratch.expect(2, "kstack check build --format json");
    assert!(json.contains(r#""passed": false"#), "{json}");
    assert_not_measured(&scratch, "build/small.o --baseline build", &["fs/roomy.o"]);

    compile(
        &scratch,
        &format!("{MIPS} -fstack-usage"),
        LARGE,
        "build/fs/roomy.o",
    );
    scratch.run("ld.lld -r build/fs/roomy.o -o build/fs/linked.ko");
    assert_fails_on(&scratch, "build", "roomy");
    scratch.run("kstack check build --limit 4k");

    scratch.write("entry.s", function("entry", "addiu $sp, $sp, -9000"));
    scratch.run(&format!("{MIPS} -c entry.s -o build/entry.o"));
    assert_not_measured(&scratch, "build --limit 4k", &["entry.o"]);
}

#[test]
fn a_kernels_separate_programs_are_left_out() {
    let scratch = with_small_object();
    scratch.write("build/.config", "CONFIG_FRAME_WARN=1024\n");
    for object in ["arch/x86/boot/main.o", "arch/x86/entry/vdso/vdso32/time.o"] {
        compile(&scratch, MIPS, LARGE, &format!("build/{object}"));
    }
    for object in ["arch/x86/tools/relocs.o", "scripts/conf.o", "../source/a.o"] {
        compile(&scratch, X86, LARGE, &format!("build/{object}"));
    }
    symlink("../source", scratch.path("build/source")).unwrap();
    assert_eq!(scratch.json("check build")["checked"], 1);
    compile(&scratch, X86, LARGE, "build/arch/x86/entry/vdso/vma.o");
    assert_fails_on(&scratch, "build", "roomy");
    assert_fails_on(&scratch, "build/arch", "roomy");
}

#[test]
fn lto_objects_count_only_once_they_are_linked() {
    for (compiler, linker) in [
        (format!("{X86} -flto=thin"), "ld.lld -r"),
        (format!("{X86} -flto"), "ld.lld -r"),
        (
            format!("{GCC} -flto"),
            "gcc -flto -r -flinker-output=nolto-rel",
        ),
    ] {
        let scratch = with_small_object();
        compile(&scratch, &compiler, "int table[9];", "build/data.o");
        scratch.run("kstack check build");
        compile(&scratch, &compiler, LARGE, "build/roomy.o");
        assert_not_measured(&scratch, "build", &["roomy.o", "LTO"]);
        scratch.refuses("check build/small.o build/roomy.o", &["roomy.o", "linked"]);

        scratch.run(&format!("{linker} build/roomy.o -o build/driver.ko"));
        assert_fails_on(&scratch, "build", "roomy");
        scratch.run("kstack check build --limit 4k");

        // One object calls into the module without being in it, and one was compiled again.
        let user = "void roomy(void); void user(void) { roomy(); }";
        compile(&scratch, &compiler, user, "build/user.o");
        set_age(&scratch, "build/user.o", 20);
        set_age(&scratch, "build/driver.ko", 10);
        assert_not_measured(&scratch, "build --limit 4k", &["user.o", "roomy.o"]);
    }
}

#[test]
fn code_without_a_symbol_is_measured_or_refused() {
    let source = "void sink(char *); static __attribute__((noinline, section(\".init.text\")))
        void hidden(void) { char b[3000]; sink(b); } void shown(void) { hidden(); }";
    let kept = "static __attribute__((used)) void other(void) {}";
    for compiler in [X86, ARM64] {
        let scratch = Scratch::with(&[]);
        compile(&scratch, compiler, &format!("{source} {kept}"), "a.o");
        scratch.run("llvm-objcopy --discard-all a.o stripped.ko");
        scratch.refuses("check stripped.ko", &["stripped.ko", "static functions"]);

        let whole = scratch.frames("a.o")["hidden"]["size"].clone();
        scratch.run("llvm-objcopy --strip-symbol=hidden a.o partly.ko");
        assert_eq!(
            scratch.frames("partly.ko")["unnamed_after_start"]["size"],
            whole
        );
        assert_fails_on(&scratch, "partly.ko", "unnamed_after_start");
    }
}

#[test]
fn an_unknown_instruction_keeps_the_check_from_passing() {
    for (compiler, unknown) in [
        (X86, ".byte 0x06"),
        (ARM64, ".inst 0x043f501f"),
        (ARM, ".inst 0xe1c0f0d0"),
        (RISCV64, ".insn 4, 0x0000010b"),
    ] {
        let scratch = Scratch::with(&[]);
        let leave = if compiler == ARM { "bx lr" } else { "ret" };
        let code = function("odd", &format!("{unknown}; {leave}")) + &function("plain", leave);
        scratch.write("a.s", code);
        scratch.run(&format!("{compiler} -c a.s"));
        assert_eq!(scratch.frames("a.o")["odd"]["kind"], "partial");
        assert_not_measured(&scratch, "a.o", &["unknown instruction", "odd"]);
        scratch.run("kstack check a.o --exclude odd");
    }
}

#[test]
fn links_are_followed_and_broken_ones_are_named() {
    let scratch = with_small_object();
    compile(&scratch, X86, LARGE, "elsewhere/roomy.o");
    for (target, link) in [
        ("../elsewhere", "drivers"),
        ("..", "up"),
        ("gone", "notes.txt"),
    ] {
        symlink(target, scratch.path(&format!("build/{link}"))).unwrap();
    }
    assert_fails_on(&scratch, "build", "roomy");
    assert_eq!(scratch.json("check build --limit 4k")["checked"], 2);
    for link in ["driver.ko", "folder"] {
        symlink("gone", scratch.path(&format!("build/{link}"))).unwrap();
        assert_not_measured(&scratch, "build --limit 4k", &[link, "leads nowhere"]);
    }
}

#[test]
fn objects_that_are_not_in_the_vmlinux_are_read_too() {
    let scratch = with_small_object();
    compile(
        &scratch,
        X86,
        &LARGE.replace("3000", "200"),
        "build/roomy.o",
    );
    scratch.run("ld.lld build/small.o build/roomy.o -o build/vmlinux");
    scratch.write("old.json", scratch.run("kstack frames build --format json"));

    // The code keeps its length, so only the time tells that it has changed.
    compile(
        &scratch,
        &format!("{X86} -fstack-usage"),
        LARGE,
        "build/roomy.o",
    );
    set_age(&scratch, "build/small.o", 20);
    set_age(&scratch, "build/vmlinux", 10);
    assert_fails_on(&scratch, "build", "roomy.o");
    assert_fails_on(&scratch, "build --limit 4k --baseline old.json", "+2800");
    let changes = &scratch.json("delta old.json build")["changes"];
    let size = scratch.compilers_size("build/roomy.su", "roomy") + 8;
    assert_eq!(
        rows(changes, &["function", "new"]),
        [format!("roomy {size}")]
    );
    let (_, note) = scratch.expect(0, "kstack worst build");
    assert!(
        note.contains("roomy.o: it is newer than the vmlinux"),
        "{note}"
    );

    compile(
        &scratch,
        X86,
        &LARGE.replace("roomy", "never_linked"),
        "build/old.o",
    );
    set_age(&scratch, "build/old.o", 20);
    assert_fails_on(&scratch, "build --exclude roomy", "never_linked");
}

#[test]
fn archives_and_su_files_without_their_objects_are_measured_or_named() {
    let scratch = with_small_object();
    scratch.run("ar rc build/same.a build/small.o");
    scratch.run("ar rcT build/built-in.a build/small.o");
    set_age(&scratch, "build/same.a", 10);
    scratch.run("kstack check build");
    compile(&scratch, X86, LARGE, "roomy.o");
    scratch.run("ar rc build/other.a roomy.o");
    assert_not_measured(&scratch, "build", &["other.a", "archive"]);

    let scratch = with_small_object();
    scratch.write("build/lost.su", "lost.c:1:1:lost\t9000\tstatic\n");
    assert_fails_on(&scratch, "build", "lost");
}
