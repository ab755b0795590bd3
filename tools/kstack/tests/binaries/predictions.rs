// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which predictions are made: by what ran, by constant arguments, and through pointers.

use serde_json::{Value, json};

use crate::support::{ARM64, GCC, Scratch, X86, function, list, number, rows};

const COMPILERS: [&str; 3] = [X86, ARM64, GCC];
const MODULE_NAME: &str = "char name[] __attribute__((section(\".modinfo\"))) = \"name=demo\";\n";

fn kernel(compiler: &str) -> Scratch {
    let scratch = Scratch::with(&["allocator.c"]);
    scratch.run(&format!(
        "{compiler} -O2 -g -fno-pic -fno-stack-protector -fstack-usage -c allocator.c"
    ));
    scratch.run("ld.lld -e submit allocator.o -o vmlinux");
    scratch
}

/// Saves a recording in which each of `functions` was entered at a depth of about 1000.
fn record(scratch: &Scratch, functions: &[&str], module: Option<&str>, calls: Value) {
    let entry = |name: &&str| json!({"function": name, "module": module, "depth": 1000});
    let row = json!({"depth": 64, "size": 64, "function": "[unknown]"});
    let recording = json!({
        "format": 1,
        "runs": [{"origin": "module", "stack_size": 16384, "floor": 1}],
        "chains": [{"run": 0, "stack": "task", "depth": 64, "count": 1, "rows": [row]}],
        "functions": Vec::from_iter(functions.iter().map(entry)),
        "calls": calls,
    });
    scratch.write("a.json", recording.to_string());
}

/// The functions of the deepest prediction below `start`, which a known caller has called.
fn deepest_below(scratch: &Scratch, start: &str) -> String {
    scratch.write(
        "a.txt",
        format!("Depth Size Location\n0) 1008 8 {start}\n1) 1000 1000 caller\n"),
    );
    let report = scratch.json("headroom a.txt --vmlinux vmlinux");
    rows(&report["predictions"][0]["rows"], &["function"])[0].clone()
}

#[test]
fn an_allocations_flags_and_a_null_argument_rule_calls_out() {
    for compiler in COMPILERS {
        let scratch = kernel(compiler);
        for (start, last) in [
            ("may_reclaim", "swap_writepage"),
            ("zeroed", "swap_writepage"),
            ("without_io", "try_to_free_pages"),
            ("atomic", "__alloc_pages"),
            ("without_head", "headless_path"),
            ("with_head", "add_to_batch"),
        ] {
            assert_eq!(
                deepest_below(&scratch, start),
                last,
                "{start} by {compiler}"
            );
        }
    }
}

#[test]
fn a_pointer_leads_to_what_tables_have_in_its_member() {
    for compiler in COMPILERS {
        let scratch = kernel(compiler);
        record(&scratch, &["submit", "call_back"], None, json!({}));
        let report = scratch.json("headroom a.json --vmlinux vmlinux");
        assert_eq!(
            rows(&report["predictions"][0]["rows"], &["function", "pointer"])[..2],
            ["disk_submit null", "submit disk_operations.submit"],
            "{compiler}"
        );
        assert_eq!(report["unresolved_calls"]["below"], 1, "{compiler}");
    }
}

#[test]
fn a_modules_large_frame_behind_a_pointer_fails_the_limit() {
    for (debug, pointer) in [("-g", "disk_operations.submit"), ("", "offset")] {
        let scratch = Scratch::with(&["allocator.c"]);
        let source = String::from_utf8(scratch.read("allocator.c")).unwrap();
        scratch.write("demo.c", source + MODULE_NAME);
        scratch.run(&format!(
            "{X86} -O2 {debug} -fno-pic -mcmodel=kernel -c demo.c -o demo.ko"
        ));
        record(&scratch, &["submit"], Some("demo"), json!({}));
        let gate = "headroom a.json --module demo.ko --name submit";
        let report = scratch.json(gate);
        assert_eq!(report["predictions"][0]["rows"][1]["pointer"], pointer);
        scratch.expect(1, &format!("kstack {gate} --limit 3k"));
        let said = scratch.run(&format!("kstack {gate} --limit 8k"));
        assert!(
            said.contains("no prediction follows: 1 in your modules"),
            "{said}"
        );
        scratch.expect(1, "kstack worst demo.ko submit --limit 2k");
    }
}

#[test]
fn a_modules_own_ladder_counts_however_long_it_is() {
    let scratch = Scratch::with(&[]);
    let step = |n| {
        function(
            &format!("f{n}"),
            &format!("sub $312,%rsp; call f{}; ud2", n + 1),
        )
    };
    let ladder: String = (0..40).map(step).collect();
    let rest = function("f40", "ret")
        + &function("probe", "ret")
        + &function("_RNvCs1_4demo4walk", "sub $9000,%rsp; ud2");
    scratch.write(
        "demo.s",
        ladder + &rest + ".section .modinfo,\"a\"\n.asciz \"name=demo\"\n",
    );
    scratch.run(&format!("{X86} -c demo.s -o demo.ko"));
    for (entered, depth) in [("f0", 992 + 40 * 320 + 8), ("probe", 40 * 320 + 8)] {
        record(&scratch, &[entered], Some("demo"), json!({}));
        let report = scratch.json("headroom a.json --module demo.ko --confidence high");
        assert_eq!(number(&report["predictions"][0]["depth"]), depth);
        assert_eq!(report["predictions"][1]["rows"][0]["part"], "untraced");
        scratch.expect(1, "kstack headroom a.json --module demo.ko --limit 8k");
    }
}

#[test]
fn chains_of_observed_calls_come_first() {
    let scratch = Scratch::with(&[]);
    // The `sub` takes 7 bytes, a direct call 5 and an indirect one 2.
    let frame = |name, bytes, calls| function(name, &format!("sub ${bytes},%rsp; {calls}; ud2"));
    let code = frame("top", 392, "call *%rax; call rare")
        + &function("stub", "jmp stacked")
        + &frame("stacked", 992, "call bottom")
        + &frame("bottom", 492, "nop")
        + &frame("rare", 4992, "nop");
    scratch.write("kernel.s", code);
    scratch.run(&format!("{X86} -c kernel.s"));
    scratch.run("ld.lld -e top kernel.o -o vmlinux");
    let calls = json!({"stub": ["top+0x9"], "stacked": ["top+0x9"], "bottom": ["stacked+0xc"]});
    record(&scratch, &["top"], None, calls);
    // `stacked` and `bottom` were at their deepest together, but not below the deepest `top`.
    let mut recording: Value = serde_json::from_slice(&scratch.read("a.json")).unwrap();
    let entries = [
        ("top", 1000),
        ("stub", 600),
        ("stacked", 600),
        ("bottom", 1600),
    ];
    recording["functions"] = entries
        .map(|(name, depth)| json!({"function": name, "depth": depth}))
        .into();
    scratch.write("a.json", recording.to_string());
    let report = scratch.json("headroom a.json --vmlinux vmlinux");
    assert_eq!(
        rows(&report["predictions"], &["depth", "confidence"]),
        ["2892 observed", "6392 high"]
    );
    assert_eq!(
        rows(&report["predictions"][0]["rows"], &["function", "pointer"])[..4],
        ["bottom null", "stacked null", "stub null", "top observed"]
    );
    let only = scratch.json("headroom a.json --vmlinux vmlinux --confidence observed");
    assert_eq!(list(&only["predictions"]).len(), 1);
    scratch.expect(
        1,
        "kstack headroom a.json --vmlinux vmlinux --top 1 --limit 6k",
    );
    let page = scratch.run("kstack report a.json --vmlinux vmlinux --format html");
    assert!(page.contains("Predictions") && page.contains("6392"));
}

/// Links functions that each take `bytes` and then run their code. The `sub` is 7 bytes long.
fn link(scratch: &Scratch, frames: &[(&str, u32, &str)], data: &str) {
    let frame = |&(name, bytes, code): &(&str, u32, &str)| {
        function(name, &format!("sub ${},%rsp; {code}; ud2", bytes - 8))
    };
    scratch.write(
        "kernel.s",
        String::from_iter(frames.iter().map(frame)) + data,
    );
    scratch.run(&format!("{X86} -c kernel.s"));
    scratch.run(&format!("ld.lld -e {} kernel.o -o vmlinux", frames[0].0));
}

/// The predictions for a recording with these `calls`, and these bytes in use at each function's call.
fn predict(scratch: &Scratch, entries: &[(&str, u32)], calls: Value) -> Value {
    record(scratch, &[], None, calls);
    let mut recording: Value = serde_json::from_slice(&scratch.read("a.json")).unwrap();
    let entry = |(name, bytes): &(&str, u32)| json!({"function": name, "depth": bytes + 8});
    recording["functions"] = entries.iter().map(entry).collect();
    scratch.write("a.json", recording.to_string());
    scratch.json("headroom a.json --vmlinux vmlinux")
}

fn deepest(report: &Value) -> &Value {
    let predictions = list(&report["predictions"]).iter();
    predictions.max_by_key(|it| number(&it["depth"])).unwrap()
}

#[test]
fn callbacks_are_not_paired_with_callers_by_guess() {
    let frames = [
        ("clock", 400, "call notify"),
        ("network", 400, "call notify"),
        ("notify", 200, "call *%rax"),
        ("on_clock", 200, "nop"),
        ("on_network", 3000, "nop"),
    ];
    let entries = [
        ("clock", 5000),
        ("network", 1000),
        ("notify", 5400),
        ("on_clock", 5600),
        ("on_network", 1600),
    ];
    let table = ".data; .type ops,@object; ops: .quad on_clock, on_network; .size ops,16\n";
    let (one, both) = (json!(["clock+0xc"]), json!(["clock+0xc", "network+0xc"]));
    for (data, callers, depth, unresolved) in [
        ("", &both, 4600, 1),
        ("", &one, 8600, 0),
        (table, &both, 8600, 0),
    ] {
        let scratch = Scratch::with(&[]);
        link(&scratch, &frames, data);
        let site = ["notify+0x9"];
        let calls = json!({"notify": callers, "on_clock": site, "on_network": site});
        let report = predict(&scratch, &entries, calls);
        assert_eq!(deepest(&report)["depth"], depth);
        assert_eq!(report["unresolved_calls"]["below"], unresolved);
    }
}

#[test]
fn callers_are_inferred_and_not_entered_again() {
    let scratch = Scratch::with(&[]);
    let frames = [
        ("copy_up", 2000, "call open_lower"),
        ("shallow", 400, "call open_lower"),
        ("open_lower", 400, "call dispatch"),
        ("dispatch", 200, "call copy_up; call plain"),
        ("plain", 600, "nop"),
    ];
    link(&scratch, &frames, "");
    let entries = [
        ("copy_up", 1000),
        ("shallow", 1200),
        ("open_lower", 3000),
        ("dispatch", 3400),
    ];
    let calls = json!({
        "open_lower": ["copy_up+0xc", "shallow+0xc"],
        "dispatch": ["open_lower+0xc"],
    });
    let report = predict(&scratch, &entries, calls);
    assert_eq!(
        rows(&deepest(&report)["rows"], &["function", "size", "part"]),
        [
            "plain 600 never_ran",
            "dispatch 200 entered",
            "open_lower 400 inferred",
            "copy_up 2000 inferred",
            "[unknown] 1000 observed"
        ]
    );
}

#[test]
fn a_call_that_was_not_made_must_add_much() {
    for (bytes, last) in [(1200, "usual"), (1400, "rare")] {
        let scratch = Scratch::with(&[]);
        let frames = [
            ("top", 400, "call usual; call rare"),
            ("usual", 1000, "nop"),
            ("rare", bytes, "call traced"),
        ];
        let traced = function("traced", "call __fentry__; ret") + &function("__fentry__", "ret");
        link(&scratch, &frames, &traced);
        let calls = json!({"usual": ["top+0xc"]});
        let report = predict(&scratch, &[("top", 1000)], calls);
        assert!(rows(&deepest(&report)["rows"], &["function"]).contains(&last.to_owned()));
    }
}

#[test]
fn a_preempted_task_does_not_balance_the_load() {
    let scratch = Scratch::with(&[]);
    let frames = [
        ("schedule", 400, "call pick"),
        ("preempt_schedule_irq", 400, "call pick"),
        ("pick", 400, "call sched_balance_rq"),
        ("sched_balance_rq", 1000, "nop"),
    ];
    link(&scratch, &frames, "");
    for (start, last) in [
        ("schedule", "sched_balance_rq"),
        ("preempt_schedule_irq", "pick"),
    ] {
        assert_eq!(deepest_below(&scratch, start), last);
    }
}

#[test]
fn an_argument_outlives_a_paravirtual_call() {
    for (delay, last) in [(0, "run_now"), (500, "queue")] {
        let scratch = Scratch::with(&[]);
        let top = format!("mov ${delay},%ecx; call queue");
        let queue = "call *pv_ops(%rip); test %rcx,%rcx; jne 1f; call run_now; 1: nop";
        let frames = [
            ("top", 400, &*top),
            ("queue", 400, queue),
            ("run_now", 1000, "nop"),
        ];
        link(&scratch, &frames, ".data; pv_ops: .quad 0\n");
        assert_eq!(deepest_below(&scratch, "top"), last);
    }
}
