// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack delta` of recordings, `--baseline`, and what a report says of a driver's chains.

use serde_json::{Value, json};

use crate::support::{Scratch, rows};

/// The rows of `name size, ...`, outermost first. A name that starts with `d_` is the driver's.
fn chain(frames: &str) -> Value {
    let mut depth = 0;
    let row = |frame: &str| {
        let (name, size) = frame.trim().split_once(' ').unwrap();
        let size: u64 = size.parse().unwrap();
        depth += size;
        let module = name.starts_with("d_").then_some("demo");
        json!({"depth": depth, "size": size, "function": name, "module": module})
    };
    let mut rows = Vec::from_iter(frames.split(',').map(row));
    rows.reverse();
    json!({"run": 0, "stack": "task", "depth": depth, "count": 1, "rows": rows})
}

/// A recording through the driver, whose entry point is the second frame.
fn through(build: &str, frames: &str) -> Value {
    let kernel =
        json!({"release": "6.12", "arch": "x86_64", "build_id": "01", "modules": {"demo": build}});
    let chain = chain(frames);
    let row = chain["rows"].as_array().unwrap().len() - 2;
    json!({
        "format": 1,
        "runs": [{"origin": "module", "stack_size": 16384, "floor": 1, "kernel": kernel, "through": ["demo"]}],
        "entry_points": [{"entered": chain["rows"][row + 1]["depth"], "row": row, "chain": chain}],
        "chains": [chain],
    })
}

const BEFORE: &str = "entry 500, d_write 400, kmalloc 72, leaf 8";

fn gate(old: &Value, new: &Value) -> (i32, String) {
    let scratch = Scratch::with(&[]);
    scratch.write("old.json", old.to_string());
    scratch.write("new.json", new.to_string());
    let output = scratch.output("kstack report new.json --baseline old.json --max-growth 100");
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn only_changed_code_makes_a_chain_grow() {
    for (build, frames, status) in [
        ("b", BEFORE, 0),
        ("b", "entry 500, d_write 500, kmalloc 72, leaf 8", 0),
        ("b", "entry 500, d_write 501, kmalloc 72, leaf 8", 1),
        (
            "b",
            "entry 500, d_write 400, d_layer 744, kmalloc 72, leaf 8",
            1,
        ),
        ("b", "entry 500, d_write 400, filp_open 900, leaf 8", 1),
        // Bytes have moved, the caller was deeper, the allocator was slow, and something landed on top.
        (
            "b",
            "entry 500, d_write 40, d_split 360, kmalloc 72, leaf 8",
            0,
        ),
        ("b", "entry 3000, d_write 400, kmalloc 72, leaf 8", 0),
        (
            "b",
            "entry 500, d_write 400, kmalloc 72, new_slab 900, leaf 8",
            0,
        ),
        (
            "b",
            "entry 500, d_write 400, preempt_schedule 16, pick 900, leaf 8",
            0,
        ),
        (
            "b",
            "entry 500, d_write 440, asm_sysvec_timer 128, tick 900, leaf 8",
            0,
        ),
    ] {
        let (got, said) = gate(&through("a", BEFORE), &through(build, frames));
        assert_eq!(got, status, "{frames}: {said}");
    }
}

#[test]
fn only_changed_code_makes_a_chain_shrink() {
    for (frames, counts) in [
        (
            "entry 500, d_write 400, kmalloc 72, new_slab 900, leaf 8",
            "0 shrank, 1 took another path",
        ),
        (
            "entry 500, d_write 400, d_layer 744, kmalloc 72, leaf 8",
            "1 shrank, 0 took another path",
        ),
    ] {
        let scratch = Scratch::with(&[]);
        scratch.write("old.json", through("a", frames).to_string());
        scratch.write("new.json", through("b", BEFORE).to_string());
        let said = scratch.run("kstack delta old.json new.json");
        assert!(said.contains(counts), "{said}");
    }
}

#[test]
fn a_gate_does_not_pass_what_it_cannot_compare() {
    let old = through("a", BEFORE);
    let (mut incomplete, mut whole) = (old.clone(), old.clone());
    incomplete["runs"][0]["incomplete"] = json!(["It was cut short."]);
    whole["runs"][0]["through"] = json!([]);
    for (new, words) in [
        (incomplete, "cut short"),
        (whole, "the same --through"),
        (
            through("a", "entry 500, d_other 40, leaf 8"),
            "no chain in common",
        ),
    ] {
        let (status, said) = gate(&old, &new);
        assert!(status == 2 && said.contains(words), "{said}");
    }
}

#[test]
fn a_drivers_growth_shows_although_the_systems_chains_hide_it() {
    let recording = |build, functions: &[(&str, u64)], calls: Value| {
        let mut recording = through(build, "entry 500, reclaim 6000, leaf 8");
        recording["runs"][0]["through"] = json!([]);
        recording["entry_points"] = json!([]);
        let entry = |(name, depth): &(&str, u64)| json!({"function": name, "module": "demo", "depth": depth});
        (recording["functions"], recording["calls"]) =
            (functions.iter().map(entry).collect(), calls);
        recording
    };
    let direct = json!({"d_write [demo]": ["entry+0x9"], "d_last [demo]": ["d_write+0x9 [demo]"]});
    let old = recording("a", &[("d_write", 500), ("d_last", 900)], direct.clone());
    let entered_deeper = recording("b", &[("d_write", 2500), ("d_last", 2900)], direct);
    assert_eq!(gate(&old, &entered_deeper).0, 0);
    let layered = json!({
        "d_write [demo]": ["entry+0x9"],
        "d_layer [demo]": ["d_write+0x9 [demo]"],
        "d_last [demo]": ["d_layer+0x9 [demo]"],
    });
    let (status, said) = gate(
        &old,
        &recording(
            "b",
            &[("d_write", 500), ("d_layer", 900), ("d_last", 1644)],
            layered,
        ),
    );
    assert!(
        status == 1 && said.contains("d_layer [demo] +744"),
        "{said}"
    );
}

#[test]
fn delta_pairs_pasted_tables_and_names_the_frames() {
    let table = |size: u64| {
        format!(
            "> 0) {} 8 leaf+0x4/0x9\n> 1) {} {size} <walk>+0x4/0x9\n> 2) 176 176 entry+0x4/0x9\n",
            size + 184,
            size + 176
        )
    };
    let scratch = Scratch::with(&["mixed.su"]);
    scratch.write("old.txt", table(592));
    scratch.write("new.txt", table(392));
    let chains = &scratch.json("delta old.txt new.txt")["chains"];
    assert_eq!(rows(chains, &["old", "new", "growth"]), ["776 576 0"]);
    assert_eq!(
        rows(&chains[0]["frames"], &["function", "old", "new"])[1],
        "<walk> 592 392"
    );
    let text = scratch.run("kstack delta old.txt new.txt");
    assert!(
        text.contains("776 to 576 bytes (-200)") && !text.contains("leaf"),
        "{text}"
    );
    scratch.run("kstack delta old.txt new.txt -o delta.html");
    let page = String::from_utf8(scratch.read("delta.html")).unwrap();
    assert!(page.contains("&lt;walk&gt;: 592 bytes") && !page.contains("<walk>"));
    scratch.expect(
        1,
        "kstack report old.txt --baseline new.txt --max-growth 199",
    );
    scratch.run("kstack report old.txt --baseline new.txt --max-growth 200");
    scratch.refuses("delta old.txt mixed.su", &["two builds or two recordings"]);
    scratch.refuses("frames old.txt", &["kstack report"]);
}

#[test]
fn a_report_tells_chains_apart() {
    let mut recording = through("a", BEFORE);
    recording["chains"] = json!([
        chain("entry 500, d_write 400, wait 900, asm_common_interrupt 120, handle 80, leaf 8"),
        chain("entry 500, d_write 400, wait 900, d_rare 100, leaf 8"),
    ]);
    let scratch = Scratch::with(&[]);
    scratch.write("a.json", recording.to_string());
    let report = scratch.run("kstack report a.json");
    let words = Vec::from_iter(report.split_whitespace()).join(" ");
    for part in [
        "^ an interrupt on top: 208 bytes, and 1800 without it",
        "By layer: kernel 1400, [demo] 400, an interrupt on top 208",
        "1908 task kernel 1408, [demo] 500 d_rare [demo] 100 Entry points",
        "500 480 d_write",
    ] {
        assert!(words.contains(part), "no `{part}` in:\n{report}");
    }
}
