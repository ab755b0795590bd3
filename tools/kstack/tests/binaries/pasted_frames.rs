// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Lists of frames as compilers, scripts and kstack write them, and as people paste them.

use crate::support::{Scratch, X86, function, rows};

const SU: &str = "walk.c:5:6:walk_node\t1784\tstatic\nwalk.c:17:6:walk_child\t96\tstatic\n";
const CHECKSTACK: &str = "0xffffffff81001000 roomy [vmlinux]:\t\t\t1376\n0x00000dd1 probe_all [demo]:\t1224\n\
    0x00001321 probe_all [demo]:\t1224\n0x0000aa79 a_long_name [demo]:1088\n0x0000ab00 grow [demo]:\tDynamic (%rax)\n";
const WARNINGS: &str = include_str!("fixtures/frame-warnings.log");

fn read(text: &str, keys: &[&str]) -> Vec<String> {
    let scratch = Scratch::with(&[]);
    scratch.write("list", text);
    rows(&scratch.json("frames list")["frames"], keys)
}

#[test]
fn each_list_reads_the_same_however_it_was_pasted() {
    let keys = ["function", "size", "kind", "file", "binary"];
    let table = "SIZE  KIND     FUNCTION   BINARY   FILE\n 900  bounded  walk_node  demo.ko  fs/walk.c:5\n  96           walk_child vmlinux\n"
        .replace("child v", "child  v");
    for (clean, expected) in [
        (
            SU,
            &[
                "walk_node 1784 fixed walk.c null",
                "walk_child 96 fixed walk.c null",
            ][..],
        ),
        (
            CHECKSTACK,
            &[
                "roomy 1376 fixed null vmlinux",
                "probe_all 1224 fixed null demo.ko",
                "a_long_name 1088 fixed null demo.ko",
                "grow 0 unbounded null demo.ko",
            ],
        ),
        (
            WARNINGS,
            &[
                "run_all 2768 fixed drivers/demo/b.c null",
                "build_reply 1756 fixed drivers/demo/c.c null",
                "probe_all 1184 fixed drivers/demo/a.c null",
            ],
        ),
        (
            &table,
            &[
                "walk_node 900 bounded fs/walk.c demo.ko",
                "walk_child 96 fixed null vmlinux",
            ],
        ),
    ] {
        let each_line = |change: &dyn Fn(&str) -> String| {
            clean
                .lines()
                .map(|line| change(line) + "\n")
                .collect::<String>()
        };
        for text in [
            clean.to_owned(),
            clean.replace('\n', "\r\n"),
            clean.replace('\t', " ").replace(' ', "\u{a0}"),
            each_line(&|line| line.split_whitespace().collect::<Vec<_>>().join(" ")),
            each_line(&|line| format!("> > {line}")),
            each_line(&|line| format!("\x1b[01m\x1b[K{line}\x1b[m\x1b[K")),
            format!(
                "\0Largest frames\n==============\n\n```console\nme@box:~/linux$ cat *.su\n{clean}$ \n```\n2048 is the limit here.\nThanks!\n"
            ),
            format!(
                "MIME-Version: 1.0\nContent-Transfer-Encoding: quoted-printable\n\n{}",
                clean.replace('=', "=3D").replace('_', "=\n_")
            ),
        ] {
            assert_eq!(read(&text, &keys), expected, "{text}");
        }
    }
}

#[test]
fn whatever_kstack_lists_it_reads() {
    let scratch = Scratch::with(&["mixed.su"]);
    let code = function("first", "ret") + &function("_ZN2ns3putEic", "sub $600, %rsp; ud2");
    scratch.write("a.s", code);
    scratch.run(&format!("{X86} -c a.s"));
    let sizes = |input: &str| {
        rows(
            &scratch.json(&format!("frames {input}"))["frames"],
            &["function", "size"],
        )
    };
    for input in ["a.o", "mixed.su", "a.o mixed.su"] {
        for format in ["table", "json", "checkstack", "stackusage"] {
            scratch.write(
                "saved",
                scratch.run(&format!("kstack frames {input} --format {format}")),
            );
            assert_eq!(sizes("saved"), sizes(input), "{input} as {format}");
        }
    }
    scratch.write("saved", scratch.expect(1, "kstack check a.o --limit 100").0);
    assert_eq!(sizes("saved"), ["ns::put(int, char) 608"]);
}

#[test]
fn the_compilers_own_warnings_are_read() {
    let scratch = Scratch::with(&[]);
    scratch.write(
        "a.c",
        "void use(char *);\nvoid small(void) {}\nvoid roomy(void) { char b[3000]; use(b); }\n",
    );
    for compiler in ["gcc", "clang"] {
        let options = "-O2 -c a.c -Wframe-larger-than=1024 -fdiagnostics-color=always";
        scratch.write("log", scratch.expect(0, &format!("{compiler} {options}")).1);
        let frames = scratch.frames("log");
        assert_eq!(Vec::from_iter(frames.keys()), ["roomy"]);
        assert!((3000..3100).contains(&frames["roomy"]["size"].as_u64().unwrap()));
        scratch.expect(1, "kstack check log --limit 2k");
        scratch.run("kstack check log --limit 4k --baseline log");
        // A warning counts less than the binary has, so it could hide growth.
        scratch.refuses("check log --limit 4k --baseline a.o", &["its own kind"]);
    }
}

#[test]
fn a_parallel_builds_warnings_keep_their_functions() {
    let warning = |file, size| {
        format!("{file}:9:1: warning: the frame size of {size} bytes is larger than 1024 bytes\n")
    };
    let log = format!(
        "a.c: In function ‘one’:\nb.c: In function ‘two’:\n{}{}{}\
         ld.lld: warning: d.c:3:0: stack frame size (1200) exceeds limit (1024) in\nfunction 'four'\n",
        warning("a.c", 4000),
        warning("b.c", 3000),
        warning("c.c", 2000)
    );
    assert_eq!(
        read(&log, &["function", "size"]),
        ["one 4000", "two 3000", "[before line 9] 2000", "four 1200"]
    );
}

#[test]
fn an_old_gcc_calls_a_clone_by_its_number() {
    assert_eq!(
        read("a.c:5:6:0\t304\tstatic\n", &["function", "size"]),
        ["0 304"]
    );
}

#[test]
fn a_line_that_was_cut_is_never_passed_over() {
    let scratch = Scratch::with(&[]);
    for cut in [
        "a.c:5:6:big\t4096",
        "a.c:5:6:big 4096 sta",
        "a.c:5:6:big",
        "0x0000ab00 big [demo]:",
        "0x0000ab00 big [de",
    ] {
        scratch.write("list", format!("{SU}{cut}\n"));
        scratch.refuses("check list", &["line 3"]);
    }
    for cut in ["4096", "4096  bounded"] {
        scratch.write("list", format!("SIZE  KIND  FUNCTION\n 96  small\n{cut}\n"));
        scratch.refuses("check list", &["line 3", "cut"]);
    }
    scratch.write(
        "list",
        "a.c:1:1: warning: stack frame size (9000) exceeds limit\n",
    );
    scratch.refuses("check list", &["line 1", "cut"]);
}
