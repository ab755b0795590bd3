// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack report` on recordings. `recording-1.json` is a real one of format 1, and never changes.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Scratch, list, number, rows};

const RECORDING: &str = include_str!("fixtures/recording-1.json");
const TABLE: &str = include_str!("fixtures/stack_trace.txt");
const FORMATS: [&str; 5] = ["table", "json", "folded", "svg", "html"];

fn stored() -> Value {
    serde_json::from_str(RECORDING).unwrap()
}

fn scratch() -> Scratch {
    Scratch::with(&["recording-1.json", "stack_trace.txt"])
}

fn total(array: &Value, key: &str) -> u64 {
    list(array).iter().map(|object| number(&object[key])).sum()
}

fn total_weight(folded: &str) -> u64 {
    folded
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap())
        .sum()
}

#[test]
fn format_1_is_read_without_loss() {
    assert_eq!(scratch().json("report recording-1.json"), stored());
}

#[test]
fn the_summary_says_what_is_left() {
    let depth = number(&stored()["chains"][0]["depth"]);
    let table = scratch().run("kstack report recording-1.json");
    assert!(
        table.contains(&format!("task stack used {depth} of 16384 bytes")),
        "{table}"
    );
    assert!(
        table.contains(&format!("; {} are left", 16384 - depth)),
        "{table}"
    );
    assert!(table.contains("Deepest interrupt stack") && table.contains("Runners-up"));
}

#[test]
fn keys_of_later_releases_are_ignored() {
    let (scratch, mut later) = (scratch(), stored());
    later["novelty"] = json!([1]);
    later["chains"][0]["rows"][0]["novelty"] = json!({});
    scratch.write("later.json", later.to_string());
    assert_eq!(
        scratch.run("kstack report later.json"),
        scratch.run("kstack report recording-1.json")
    );
}

#[test]
fn flame_graphs_weigh_bytes_or_microseconds() {
    let (scratch, stored) = (scratch(), stored());
    let bytes = total(&stored["chains"], "depth");
    assert_eq!(
        total_weight(&scratch.run("kstack report recording-1.json --format folded")),
        bytes
    );
    let svg = scratch.run("kstack report recording-1.json --format svg");
    assert!(svg.contains(&format!("total_samples=\"{bytes}\"")));
    let folded = scratch.run("kstack report stack_trace.txt --format folded");
    assert!(
        folded.starts_with("[task];entry_SYSCALL_64_after_hwframe 176\n"),
        "{folded}"
    );

    let sleeps = list(&stored["sleeps"]["finished"])
        .iter()
        .filter(|sleep| sleep["state"] == "D");
    let microseconds: u64 = sleeps.map(|sleep| number(&sleep["total_ns"]) / 1000).sum();
    let folded = scratch.run("kstack report recording-1.json --sleeps --state D --format folded");
    assert!(microseconds > 0);
    assert_eq!(total_weight(&folded), microseconds);
}

#[test]
fn several_files_make_one_list() {
    let (scratch, stored) = (scratch(), stored());
    scratch.write(
        "deep.txt",
        "0) 9000 8 leaf+0x4/0x9\n1) 8992 8992 huge+0x1/0x9\n",
    );
    let merged = scratch.json("report recording-1.json deep.txt recording-1.json");
    let mut expected = vec!["9000 1 1".to_owned()];
    expected.extend(
        list(&stored["chains"])
            .iter()
            .map(|chain| format!("{} 0 2", chain["depth"])),
    );
    assert_eq!(
        rows(&merged["chains"], &["depth", "run", "count"]),
        expected
    );
    assert_eq!(merged["functions"], stored["functions"]);
    for (table, key) in [("/histogram", "live"), ("/sleeps/finished", "total_ns")] {
        let sum = |recording: &Value| total(recording.pointer(table).unwrap(), key);
        assert_eq!(sum(&merged), 2 * sum(&stored));
    }
    let table = scratch.run("kstack report recording-1.json deep.txt");
    assert!(
        table.contains("Deepest task stack: 9000 bytes, deep.txt"),
        "{table}"
    );
}

#[test]
fn top_drops_variations_before_a_different_chain() {
    let scratch = scratch();
    let variation = |n| {
        format!(
            "0) {} {n} twig_{n}+0x1/0x9\n1) 9000 9000 trunk+0x1/0x9\n",
            9000 + n
        )
    };
    scratch.write("many.txt", (1..30).map(variation).collect::<String>());
    let table = scratch.run("kstack report many.txt stack_trace.txt --top 3");
    assert!(
        table.contains("sensor_filter.isra.0 [sensor] 1200") && table.contains("3 of 30 chains"),
        "{table}"
    );
}

#[test]
fn the_limit_is_exact() {
    let scratch = scratch();
    scratch.run("kstack report stack_trace.txt --limit 2088");
    let (_, stderr) = scratch.expect(1, "kstack report stack_trace.txt --limit 2k");
    assert!(
        stderr.contains("2088 bytes, 40 over the limit of 2048"),
        "{stderr}"
    );
    let mut empty = stored();
    empty["chains"] = json!([]);
    scratch.write("empty.json", empty.to_string());
    scratch.expect(2, "kstack report empty.json --limit 2k");
}

#[test]
fn damaged_and_newer_recordings_are_refused() {
    let scratch = scratch();
    let changed = |pointer: &str, value: Value| {
        let mut recording = stored();
        *recording.pointer_mut(pointer).unwrap() = value;
        recording.to_string()
    };
    for (text, words) in [
        (
            RECORDING[..RECORDING.len() / 2].to_owned(),
            &["truncated or damaged"][..],
        ),
        (
            r#"{"format": 2, "chains": 5}"#.to_owned(),
            &["format 2", "newer kstack"],
        ),
        (
            r#"{"format": 1, "frames": []}"#.to_owned(),
            &["not a recording"],
        ),
        (
            changed("/chains/1/rows/2/size", json!(1)),
            &["chain 2 do not add up"],
        ),
        (changed("/chains/0/rows", json!([])), &["chain 1"]),
        (changed("/chains/0/run", json!(1)), &["a run is missing"]),
        (changed("/chains/0/depth", json!(-1)), &["damaged"]),
        (
            changed("/runs/0/stack_size", json!(0)),
            &["size is impossible"],
        ),
    ] {
        scratch.write("bad.json", text);
        scratch.write("page.html", "old");
        scratch.refuses(
            "report recording-1.json bad.json -o page.html",
            &[&["bad.json"], words].concat(),
        );
        assert_eq!(scratch.read("page.html"), b"old");
    }
}

#[test]
fn the_extension_chooses_the_format_and_no_input_is_lost() {
    let scratch = scratch();
    for (name, start) in [
        ("a.html", "<!DOCTYPE html>"),
        ("a.SVG", "<?xml"),
        ("a.json", "{"),
        ("a.txt", "Linux"),
    ] {
        assert_eq!(
            scratch.run(&format!("kstack report recording-1.json -o {name}")),
            ""
        );
        assert!(scratch.read(name).starts_with(start.as_bytes()), "{name}");
    }
    scratch.refuses(
        "report stack_trace.txt -o stack_trace.txt",
        &["is an input"],
    );
    scratch.refuses(
        "report stack_trace.txt -o no/a.html",
        &["cannot write no/a.html"],
    );
    assert_eq!(scratch.read("stack_trace.txt"), TABLE.as_bytes());
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 6);
}

fn replace_strings(value: &mut Value, key: &str, text: &str) {
    match value {
        Value::String(old) if !["origin", "stack", "state", "address"].contains(&key) => {
            *old = text.to_owned();
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace_strings(item, key, text)),
        Value::Object(fields) => fields
            .iter_mut()
            .for_each(|(key, v)| replace_strings(v, key, text)),
        _ => {}
    }
}

#[test]
fn names_stay_text_in_every_format() {
    let (scratch, mut hostile) = (scratch(), stored());
    replace_strings(&mut hostile, "", "\x1b[2J\u{9b}\u{202e}\n<blink>\";a 7");
    scratch.write("hostile.json", hostile.to_string());
    for format in FORMATS {
        let text = scratch.run(&format!("kstack report hostile.json --format {format}"));
        assert!(
            text.contains("[2J") && !text.contains(['\x1b', '\u{9b}', '\u{202e}']),
            "{format}"
        );
        assert_eq!(
            text.contains("<blink>"),
            !["svg", "html"].contains(&format),
            "{format}"
        );
    }
    assert_eq!(
        scratch.json("report hostile.json")["runs"][0]["kernel"],
        hostile["runs"][0]["kernel"]
    );
}

#[test]
fn the_largest_numbers_overflow_nothing() {
    let (scratch, mut huge) = (scratch(), stored());
    for table in ["/sleeps/finished", "/sleeps/threads", "/histogram"] {
        for object in huge.pointer_mut(table).unwrap().as_array_mut().unwrap() {
            let fields = object.as_object_mut().unwrap().iter_mut();
            let is_sum =
                |key: &str| key.ends_with("_ns") || ["count", "live", "exited"].contains(&key);
            fields
                .filter(|(key, _)| is_sum(key))
                .for_each(|(_, value)| *value = json!(u64::MAX));
        }
    }
    scratch.write("huge.json", huge.to_string());
    for format in FORMATS {
        scratch.run(&format!(
            "kstack report huge.json huge.json --sleeps --format {format}"
        ));
    }
}
