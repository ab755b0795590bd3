// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack check`.

use crate::delta::builds;
use crate::support::{GCC, Scratch, X86, number};

#[test]
fn a_frame_may_reach_the_limit_but_not_exceed_it() {
    let scratch = builds(
        &["a.c big 2048", "a.c small 8"],
        &["a.c big 2049", "a.c small 8"],
    );
    scratch.run("kstack check old.su");
    let (report, _) = scratch.expect(1, "kstack check new.su");
    assert!(
        report.contains("2049  big") && !report.contains("small"),
        "{report}"
    );
    scratch.run("kstack check new.su --limit 2049");
    scratch.run("kstack check new.su --exclude b?g");
    scratch.refuses("check new.su --name absent", &["nothing was checked"]);

    let (json, _) = scratch.expect(1, "kstack check new.su --format json");
    let verdict: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(verdict["passed"], false);
    assert_eq!(verdict["over_limit"][0]["function"], "big");
}

#[test]
fn the_default_limit_is_the_builds() {
    let scratch = Scratch::with(&[]);
    scratch.write("build/fs/a.su", "a.c:1:1:f\t1500\tstatic\n");
    scratch.write(
        "build/.config",
        "CONFIG_64BIT=y\r\nCONFIG_FRAME_WARN=1024\r\n",
    );
    for path in ["build", "build/fs/a.su"] {
        let (report, _) = scratch.expect(1, &format!("kstack check {path}"));
        assert!(report.contains("1024 bytes (CONFIG_FRAME_WARN"), "{report}");
    }
    scratch.run("kstack check build --limit 1500");
    scratch.write("build/.config", "CONFIG_FRAME_WARN=0\n");
    assert_eq!(scratch.json("check build")["limit"], 2048);
    scratch.write("build/.config", "CONFIG_FRAME_WARN=lots\n");
    scratch.refuses("check build", &[".config", "lots", "--limit"]);
}

#[test]
fn growth_over_a_baseline() {
    let scratch = builds(
        &["a.c f 100", "a.c g 900"],
        &["a.c f 132", "a.c g 8", "a.c new 500"],
    );
    scratch.write(
        "old.json",
        scratch.run("kstack frames old.su --format json"),
    );
    for baseline in ["old.su", "old.json"] {
        let check = format!("kstack check new.su --baseline {baseline}");
        assert!(scratch.expect(1, &check).0.contains("+32  f"));
        scratch.expect(1, &format!("{check} --max-growth 31"));
        scratch.run(&format!("{check} --max-growth 32"));
        scratch.expect(1, &format!("{check} --max-growth 32 --limit 499"));
    }

    scratch.write("new.su", "a.c:1:1:f\t16\tdynamic\n");
    let (report, _) = scratch.expect(1, "kstack check new.su --baseline old.su --max-growth 999");
    assert!(report.contains("now unbounded"), "{report}");
    scratch.write("other.su", "b.c:1:1:h\t16\tstatic\n");
    scratch.refuses(
        "check new.su --baseline other.su",
        &["no function in common"],
    );
}

/// The help and the manual say by how much the two figures differ.
#[test]
fn the_figure_is_at_least_that_of_the_compilers_warning() {
    let scratch = Scratch::with(&["shapes.c"]);
    for (compiler, before) in [(GCC, "frame size of "), (X86, "frame size (")] {
        let build = format!("{compiler} -O2 -Wframe-larger-than=50000 -c shapes.c");
        let (_, warning) = scratch.expect(0, &build);
        let digits = warning
            .split_once(before)
            .unwrap()
            .1
            .split([' ', ')'])
            .next()
            .unwrap();
        let extra =
            number(&scratch.frames("shapes.o")["huge"]["size"]) - digits.parse::<u64>().unwrap();
        assert!(
            if compiler == X86 {
                extra == 8
            } else {
                extra <= 32
            },
            "{build}: {extra}"
        );
    }
}

#[test]
fn findings_read_as_a_compilers_errors() {
    let scratch = Scratch::with(&[]);
    let source =
        |bytes| format!("void use(char *);\n\nvoid roomy(void) {{ char b[{bytes}]; use(b); }}\n");
    for (name, bytes) in [("old", 100), ("new", 900)] {
        scratch.write("a.c", source(bytes));
        scratch.run(&format!("{X86} -O2 -g -fstack-usage -c a.c -o {name}.o"));
    }
    for arguments in [
        "new.o --limit 512",
        "new.su --limit 512",
        "new.o --baseline old.o",
    ] {
        let (table, errors) = scratch.expect(1, &format!("kstack check {arguments}"));
        assert!(
            errors.contains("a.c:3: error: 'roomy' has a frame"),
            "{errors}"
        );
        if arguments.contains("--limit") {
            scratch.write("both", table + &errors);
            assert_eq!(
                Vec::from_iter(scratch.frames("both").into_keys()),
                ["roomy"]
            );
        }
    }
}
