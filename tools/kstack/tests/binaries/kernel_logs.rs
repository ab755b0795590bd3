// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack report` on oopses, dumps of tasks and other messages of the kernel.

use serde_json::Value;

use crate::support::{ARM64, Scratch, X86, function, list, rows};

const OOPS: &str = include_str!("fixtures/oops-x86.txt");
const BLOCKED: &str = include_str!("fixtures/blocked.txt");
const SU: &str = "walk.c:5:6:walk_node\t304\tstatic\nwalk.c:17:6:walk_child\t96\tstatic\n";

fn with_log(text: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::with(&[]);
    scratch.write("log", text);
    scratch.write("walk.su", SU);
    scratch
}

/// Each backtrace as its stack and its functions.
fn chains(text: &str) -> Vec<String> {
    let report = with_log(text).json("report log");
    let chain = |it: &Value| {
        let functions = rows(&it["frames"], &["function"]).join(" ");
        format!("{}: {functions}", it["stack"].as_str().unwrap())
    };
    list(&report["backtraces"]).iter().map(chain).collect()
}

fn squeezed(text: &str) -> String {
    let line = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    text.lines().map(line).collect()
}

#[track_caller]
fn assert_has(report: &str, parts: &[&str]) {
    for part in parts {
        assert!(squeezed(report).contains(part), "no `{part}` in:\n{report}");
    }
}

#[test]
fn an_oops_whose_first_line_is_quoted_again_is_one_overflow() {
    let line = |mark| OOPS.lines().find(|line| line.contains(mark)).unwrap();
    let (registers, first) = (line("RIP: 0010"), line("guard page was hit"));
    let log = format!("{OOPS}---[ end trace 0 ]---\n{registers}\nIt began with: {first}\n");
    assert_eq!(chains(&log), chains(OOPS));
}

#[test]
fn an_oops_gets_its_sizes_from_a_list_and_folds_its_cycle() {
    let scratch = with_log(OOPS);
    scratch.write(
        "base.json",
        scratch.run("kstack frames walk.su --format json"),
    );
    scratch.write(
        "clang.su",
        "walk.c:5:walk_node\t296\tstatic\nwalk.c:17:walk_child\t88\tstatic\n",
    );
    scratch.run("kstack report log -o saved.json");
    for arguments in [
        "log --module walk.su",
        "log --module clang.su",
        "saved.json --module base.json",
    ] {
        let report = scratch.run(&format!("kstack report {arguments}"));
        // The fault was 8 bytes past the end, and seven frames of 1504 bytes were printed.
        assert_has(
            &report,
            &[
                "16392 304 walk_node+0x1c [demo]\n16088 96 walk_child+0x31 [demo]\n",
                "2 functions, 3 times: 400 bytes a turn, 1200 in all; at most 40 turns fit",
                "14888 14888 [unknown]",
                "stack of 16384 bytes overflowed in walk_node+0x1c [demo]",
            ],
        );
        assert!(!report.contains("kfree") && !report.contains("missing sizes"));
    }
    let page = scratch.run("kstack report log --module walk.su --format html");
    assert!(page.contains("400 bytes a turn") && page.contains("walk_child [demo]: 288 bytes"));
    assert_has(
        &scratch.run("kstack report log"),
        &["2 functions, 3 times\n", "give demo with --module"],
    );
    scratch.expect(1, "kstack report log --limit 32k");
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    for log in [OOPS, BLOCKED] {
        let read = |text: &[u8]| {
            let report = with_log(text).json("report log");
            (
                report["backtraces"].clone(),
                report["threads"].clone(),
                report["runs"].clone(),
            )
        };
        let messages = || log.lines().map(|line| line.split_once("] ").unwrap().1);
        let prefixed = |prefix: &str| {
            messages()
                .map(|line| format!("{prefix}{line}\n"))
                .collect::<String>()
        };
        let mut saved: Vec<String> = [
            "",
            "> > ",
            "Dec  1 10:00:01 box kernel: ",
            "<4>[   12.500000][  T311] ",
            "[Tue Dec  1 10:00:01 2026] ",
            "kern  :warn  : [ 12.5] ",
            "2026-12-01T10:00:01.1234567Z ",
            "\x1b[32m[   12.500000] \x1b[0m\x1b[1m",
        ]
        .map(prefixed)
        .into();
        let wrapped = log.replace('=', "=3D").replace("+0x", "=\n+0x");
        saved.extend([
            log.replace('\n', "\r\n"),
            log.replace('\n', "\n\n"),
            log.replace(' ', "\u{a0}"),
            squeezed(log),
            format!("\0\0\0\n{log}\0"),
            format!("It hangs:\n\n```\n$ dmesg\n{log}```\nAny idea?\n"),
            format!(
                "From: a@example.org\nContent-Transfer-Encoding: quoted-printable\n\n{wrapped}"
            ),
        ]);
        let clean = read(log.as_bytes());
        assert!(!list(&clean.0).is_empty());
        for text in saved {
            assert_eq!(read(text.as_bytes()), clean, "{text}");
        }
        let utf16 = format!("\u{feff}{log}")
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect::<Vec<u8>>();
        assert_eq!(read(&utf16), clean);
    }
}

#[test]
fn each_stack_of_a_backtrace_is_a_chain_of_its_own() {
    let x86 = "RIP: 0010:poll+0x8/0x40\nCall Trace:\n <IRQ>\n net_rx+0x10/0x40\n </IRQ>\n <TASK>\n\
        asm_irq+0x1a/0x20\nRIP: 0010:copy+0x4/0x40\nRSP: 0018:ffffc90000147f00\n read+0x30/0x80\n\
        RIP: 0033:0x7f483a37e719\n </TASK>\nAllocated by task 1:\n kmalloc+0x1/0x2\n";
    assert_eq!(
        chains(x86),
        ["interrupt: poll net_rx", "task: asm_irq copy read"]
    );
    let nmi = "Call Trace:\n <NMI>\n report+0x1/0x2\nRIP: 0010:spin+0x4/0x40\n </NMI>\n <TASK>\n lock+0x1/0x2\n";
    assert_eq!(chains(nmi), ["task: spin lock"]);
    let arm64 =
        "Call trace:\n poll+0x8/0x40 (P)\n call_on_irq_stack+0x24/0x4c\n el1h_64_irq+0x64/0x68\n";
    assert_eq!(
        chains(arm64),
        ["interrupt: poll", "task: call_on_irq_stack el1h_64_irq"]
    );
}

#[test]
fn other_spellings_of_a_backtrace() {
    for (text, expected) in [
        (
            "[<0>] wait+0x1/0x2\n[<0>] read+0x3/0x4 [demo]\n",
            "wait read",
        ),
        (
            "Call Trace:\n [<ffffffff81000010>] wait+0x1/0x2\n [<ffffffff81000020>] ? old+0x1/0x2\n",
            "wait",
        ),
        (
            "Call Trace:\n check lib/a.h:6 [inline]\n wait+0x1/0x2 lib/a.c:7\n",
            "wait",
        ),
        (
            "Call Trace:\n wait (a.h:6 (discriminator 2) a.c:7)\n <a::B as c::D>::f (a.rs:1) demo\n",
            "wait <a::B as c::D>::f",
        ),
        (
            "PC is at wait+0x1/0x2\nCall trace:\n wait from read+0x3/0x4\n",
            "wait read",
        ),
        (
            "Call Trace:\n wait+0x1/0x2\n [...]\n read+0x3/0x4\n",
            "wait [unknown] read",
        ),
        (
            "[1][ T1] Call Trace:\n[1][ T2] other+0x1/0x2\n[1][ T1] wait+0x1/0x2\n",
            "wait",
        ),
        (
            "Call trace:\n wait+0x1/0x2\n #0: ffff (lock){+.+.}, at: read+0x3/0x4\n",
            "wait",
        ),
    ] {
        assert_eq!(chains(text), [format!("task: {expected}")], "{text}");
    }
    let guessed = with_log("Call Trace:\n ? walk_node+0x1/0x2\n ? walk_child+0x3/0x4\n");
    let report = guessed.run("kstack report log --module walk.su");
    assert!(
        report.contains("confirmed none") && !report.contains("400"),
        "{report}"
    );
}

#[test]
fn the_depth_is_the_stack_pointers() {
    let arm64 = "Insufficient stack space to handle exception!\nFAR: 0xffff800080a37f10\n\
        Task stack: [0xffff800080a38000..0xffff800080a40000]\nIRQ stack: [0xffff800080008000..0xffff800080010000]\n\
        pc : leaf+0x4/0x40\nlr : caller+0x8/0x40\nsp : ffff800080a38060\nKernel panic - not syncing\nCall trace:\n\
        panic+0x1/0x2\n __bad_stack+0x88/0x8c\n leaf+0x4/0x40\n outer+0x8/0x40\n";
    assert_eq!(chains(arm64), ["task: leaf caller outer"]);
    // Without a backtrace of its own, an overflow must not take that of another CPU.
    let (registers, _) = arm64.split_once("Call trace").unwrap();
    let registers = registers.replace("pc :", "CPU: 0 PID: 7 Comm: sh\npc :");
    let other_cpu =
        "CPU: 1 PID: 0 Comm: swapper/1\npc : idle+0x4/0x40\nCall trace:\n idle+0x4/0x40\n";
    assert_eq!(
        chains(&(registers + other_cpu)),
        ["task: leaf caller", "task: idle"]
    );
    let x86 = "RIP: 0010:leaf+0x4/0x40\nRSP: 0018:ffffc90000147f00 EFLAGS: 00010246\nCR2: ffffc90000147ef8\n\
        Call Trace:\n outer+0x8/0x40\n";
    let hashed = "BUG: stack guard page was hit at 000000008ec16325 (stack is 0000000068a067dc..00000000b4f7fcaf)\n";
    for (text, options, depth) in [
        (arm64.to_owned(), "", 32768 - 0x60),
        (format!("{hashed}{x86}"), "", 16384 + 0x100),
        (
            format!("{hashed}Oops: 0000 [#1] SMP KASAN\n{x86}"),
            "",
            32768 + 0x100,
        ),
        (
            format!("PANIC: double fault, error_code: 0x0\n{x86}"),
            "--stack-size 8k",
            8192 + 0x100,
        ),
    ] {
        let report = with_log(text).run(&format!("kstack report log {options}"));
        assert_has(&report, &[&format!("Overflowed task stack: {depth} bytes")]);
    }
    // Neither of these backtraces is the chain that overflowed.
    let other_cause = format!(
        "PANIC: double fault\n{}",
        x86.replace("CR2: ffffc9", "CR2: 000000")
    );
    let found_later = format!("corrupted stack end detected inside scheduler\n{x86}");
    for text in [other_cause, found_later] {
        assert!(
            !with_log(text)
                .run("kstack report log")
                .contains("Overflowed")
        );
    }
}

#[test]
fn a_binary_gives_the_size_at_each_instruction() {
    for (compiler, bodies, offsets, sizes) in [
        (
            X86,
            [
                "push %rbx; sub $96, %rsp; call leaf; ud2",
                "sub $40, %rsp; call leaf; ud2",
            ],
            [1, 9],
            "16 48",
        ),
        (
            ARM64,
            [
                "sub sp, sp, #16; sub sp, sp, #96; bl leaf; brk 0",
                "sub sp, sp, #48; bl leaf; brk 0",
            ],
            [4, 8],
            "16 48",
        ),
    ] {
        let [leaf, outer] = offsets;
        let log =
            |outer| format!("RIP: 0010:leaf+{leaf:#x}/0x40\nCall Trace:\n outer+{outer:#x}/0x40\n");
        let scratch = with_log(log(outer));
        scratch.write(
            "kernel.s",
            function("leaf", bodies[0]) + &function("outer", bodies[1]),
        );
        scratch.run(&format!("{compiler} -c kernel.s"));
        scratch.run("ld.lld kernel.o -o vmlinux");
        let report = scratch.json("report log --vmlinux vmlinux");
        assert_eq!(
            rows(&report["backtraces"][0]["frames"], &["size"]).join(" "),
            sizes
        );
        // A backtrace can show that a limit was passed, but never that it was kept.
        scratch.expect(1, "kstack report log --vmlinux vmlinux --limit 60");
        scratch.expect(2, "kstack report log --vmlinux vmlinux --limit 8k");
        scratch.write("log", log(outer + 4));
        scratch.refuses("report log --vmlinux vmlinux", &["another build"]);
    }
}

#[test]
fn a_log_finds_the_installed_kernel_that_its_offsets_fit() {
    let trace = "Call Trace:\n leaf+0x0/0x1\n a+0x9/0xb\n b+0x9/0xb\n c+0x9/0xb\n";
    let scratch = with_log(format!(
        "CPU: 0 PID: 7 Comm: a Tainted: G  W  6.12.0-x #1\n{trace}"
    ));
    let install = |path: &str, body: &str| {
        let callers = ["a", "b", "c"].map(|name| function(name, body));
        scratch.write("kernel.s", function("leaf", "ret") + &callers.concat());
        scratch.run(&format!("{X86} -c kernel.s"));
        scratch.run("ld.lld kernel.o -o linked");
        scratch.write(path, scratch.read("linked"));
    };
    let sizes = || {
        let report = scratch.json("report log --sysroot root");
        rows(&report["backtraces"][0]["frames"], &["size"]).join(" ")
    };
    let (rebuilt, running) = (
        "push %rbx; sub $8, %rsp; call leaf; ud2",
        "sub $40, %rsp; call leaf; ud2",
    );
    install("root/lib/modules/6.12.0-x/build/vmlinux", rebuilt);
    install("root/boot/vmlinux-6.12.0-y", running);
    assert_eq!(sizes(), "null null null null");
    install("root/boot/vmlinux-6.12.0-x", running);
    assert_eq!(sizes(), "8 48 48 48");
}

#[test]
fn a_dump_of_tasks_says_who_waits_for_whom() {
    let report = with_log(BLOCKED.repeat(2)).run("kstack report log");
    assert_has(
        &report,
        &[
            "reader (311), state D, blocked for over 120 s, 13432 bytes left",
            "__mutex_lock+0x300\ngadget_read+0x28 [gadget]",
            "flusher (305), state S, 11200 bytes left",
            "reader (311) waits for flusher (305), which probably holds its mutex.",
        ],
    );
    assert_eq!(report.matches("gadget_read").count(), 1);
    let waits = "INFO: task reader:311 <writer> blocked on an rw-semaphore likely owned by task kworker/u4:1:305 <reader>";
    let rwsem = BLOCKED.replace(
        "INFO: task reader:311 is blocked on a mutex likely owned by task flusher:305.",
        waits,
    );
    assert_has(
        &with_log(rwsem).run("kstack report log"),
        &["waits for kworker/u4:1 (305), which probably holds its rw-semaphore"],
    );

    for (header, left) in [
        (
            "task:a b             state:R  running task     stack:    0 pid:    7 ppid:     1 flags:0x00004000",
            Value::Null,
        ),
        (
            "kworker/0:1     D13432     7      1 0x80000000",
            13432.into(),
        ),
        (
            "bash            D ffff88003fc13b80 12040     7      1 0x00000080",
            12040.into(),
        ),
    ] {
        let report =
            with_log(format!("{header}\nCall Trace:\n schedule+0x1/0x2\n")).json("report log");
        let backtrace = &report["backtraces"][0];
        assert_eq!(
            (&backtrace["task"]["pid"], &backtrace["least_left"]),
            (&7.into(), &left)
        );
    }
}

#[test]
fn greatest_stack_depths_become_peaks() {
    let log = "[ 4.1] worker used greatest stack depth: 2480 bytes left\n\
        [ 5.2] Web Content (812) used greatest stack depth: 720 bytes left\n";
    let scratch = with_log(log);
    let threads = |options| {
        rows(
            &scratch.json(&format!("report log {options}"))["threads"],
            &["comm", "tid", "used"],
        )
    };
    assert_eq!(threads(""), ["Web Content 812 15664", "worker 0 13904"]);
    assert_eq!(
        threads("--stack-size 8k"),
        ["Web Content 812 7472", "worker 0 5712"]
    );
    assert_has(
        &scratch.run("kstack report log"),
        &["Web Content (812) had 720 bytes left"],
    );
    scratch.expect(1, "kstack report log --limit 15k");
    scratch.expect(2, "kstack report log --limit 16k");
    // Only a larger stack can have had this much left.
    scratch.write("log", log.replace("2480", "24800"));
    assert_eq!(threads(""), ["Web Content 812 32048", "worker 0 7968"]);
}

#[test]
fn a_tracers_table_folds_its_cycle_too() {
    let frames = [(8, "a")]
        .into_iter()
        .chain([(200, "b"), (56, "a")].repeat(5))
        .chain([(176, "entry")]);
    let (mut depth, mut table) = (8 + 5 * 256 + 176, String::new());
    for (index, (size, name)) in frames.enumerate() {
        table += &format!("{index}) {depth} {size} {name}+0x5/0x10\n");
        depth -= size;
    }
    let scratch = with_log(table);
    // The other frames leave 16200 bytes.
    let cycle =
        "^ a cycle of these 2 functions, 5 times: 256 bytes a turn, 1280 in all; 63 turns fit";
    assert_has(
        &scratch.run("kstack report log"),
        &[&format!(
            "1464 8 a+0x5\n1456 200 b+0x5\n1256 56 a+0x5\n{cycle}\n176 176 entry"
        )],
    );
    assert!(
        scratch
            .run("kstack report log --format html")
            .contains(cycle)
    );
    assert_eq!(
        list(&scratch.json("report log")["chains"][0]["rows"]).len(),
        12
    );
}

#[test]
fn a_log_that_is_too_long_or_has_no_names_is_refused() {
    with_log(format!("Call Trace:\n{}", " f+0x1/0x2\n".repeat(8192)))
        .refuses("report log", &["limit of 8192 frames"]);
    with_log("Call Trace:\n 0xffffffff81000010\n")
        .refuses("report log", &["no backtrace with symbols"]);
}
