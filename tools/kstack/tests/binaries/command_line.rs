// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What all commands share: help, pipes, escaping and the units of options.

use std::fs::File;
use std::io;

use crate::support::Scratch;

const COMMANDS: [&str; 11] = [
    "frames", "delta", "check", "explain", "worst", "record", "report", "headroom", "sleep",
    "latency", "doctor",
];

#[test]
fn help_completions_and_man_pages_know_every_command() {
    let scratch = Scratch::with(&[]);
    scratch.run("kstack man --dir man");
    let texts = [
        "--help",
        "man",
        "completions bash",
        "completions zsh",
        "completions fish",
    ]
    .map(|arguments| scratch.run(&format!("kstack {arguments}")));
    for command in COMMANDS {
        assert!(texts.iter().all(|text| text.contains(command)), "{command}");
        let example = format!("Examples:\n  kstack {command} ");
        assert!(
            scratch
                .run(&format!("kstack {command} --help"))
                .contains(&example)
        );
        assert!(scratch.path(&format!("man/kstack-{command}.1")).is_file());
    }
    assert!(scratch.run("kstack man").contains(r"max\-growth"));
    for page in ["record", "sleep", "latency"] {
        let text = String::from_utf8(scratch.read(&format!("man/kstack-{page}.1"))).unwrap();
        let synopsis = text.split(".SH").nth(2).unwrap();
        assert!(synopsis.contains(r"\-\- COMMAND"), "{synopsis}");
    }
    scratch.refuses("frames", &["<PATH>"]);
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let scratch = Scratch::with(&["mixed.su"]);
    for (arguments, status) in [
        ("frames mixed.su", 0),
        ("frames mixed.su --format json", 0),
        ("completions bash", 0),
        ("check mixed.su --limit 8", 1),
    ] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let mut command = scratch.command(&format!("kstack {arguments}"));
        let output = command.stdout(writer).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        let complaint = said.lines().find(|line| !line.contains(": error: '"));
        assert_eq!((output.status.code(), complaint), (Some(status), None));
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let scratch = Scratch::with(&["mixed.su"]);
    let full = File::create("/dev/full").unwrap();
    let output = scratch
        .command("kstack frames mixed.su")
        .stdout(full)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn a_dash_is_standard_input() {
    let scratch = Scratch::with(&["mixed.su"]);
    let input = File::open(scratch.path("mixed.su")).unwrap();
    let output = scratch
        .command("kstack frames -")
        .stdin(input)
        .output()
        .unwrap();
    assert_eq!(
        output.stdout,
        scratch.run("kstack frames mixed.su").as_bytes()
    );
}

#[test]
fn no_escape_sequence_reaches_a_pipe() {
    let scratch = Scratch::with(&[]);
    // Colour codes in a pasted text are dropped, but JSON and binaries can have them in names.
    let list = |size| {
        let frame = format!(r#""function": "f\u001b[31m", "file": "\u001b[2J.c", "size": {size}"#);
        format!(r#"{{"frames": [{{{frame}}}]}}"#)
    };
    scratch.write("a.su", list(8));
    scratch.write("b.su", list(16));
    scratch.write("bad.su", "\x07[31m\n");
    for arguments in [
        "frames a.su",
        "frames a.su --format checkstack",
        "frames a.su --format stackusage",
        "delta a.su b.su",
        "delta a.su b.su --format stackdelta",
        "check b.su --baseline a.su",
        "frames bad.su",
    ] {
        let output = scratch.output(&format!("kstack {arguments}"));
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            text.contains("[31m") && !text.contains(['\x1b', '\x07']),
            "{arguments}: {text}"
        );
    }
}

#[test]
fn json_escapes_what_a_terminal_would_obey() {
    let scratch = Scratch::with(&[]);
    let name = "f\u{9b}\u{7f}\u{202e}\u{2028}é";
    scratch.write("a.su", format!("a.c:1:1:{name}x\t8\tstatic\n"));
    scratch.write("b.su", format!("a.c:1:1:{name}x\t16\tstatic\n"));
    for arguments in ["frames a.su", "delta a.su b.su", "check b.su --limit 8"] {
        let output = scratch.output(&format!("kstack {arguments} --format json"));
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.contains(r"f\u009b\u007f\u202e\u2028éx"), "{text}");
    }
}

#[test]
fn every_size_option_takes_a_unit() {
    let scratch = Scratch::with(&[]);
    scratch.write("a.su", "a.c:1:1:f\t1024\tstatic\n");
    scratch.write("b.su", "a.c:1:1:f\t2049\tstatic\n");
    assert_eq!(scratch.json("check a.su --limit 1k")["limit"], 1024);
    scratch.expect(
        1,
        "kstack check b.su --limit 4K --baseline a.su --max-growth 1k",
    );
    assert!(
        scratch
            .run("kstack frames a.su --min 1KiB")
            .contains("1024")
    );
    assert!(
        scratch
            .run("kstack delta a.su b.su --min 1k")
            .contains("+1025")
    );
}
