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
