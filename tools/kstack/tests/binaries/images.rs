// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Kernels as they are booted, whose symbols come from kallsyms or a `System.map`.

pub mod kernel;

use serde_json::{Value, json};

use crate::support::{ARM64, Scratch, X86, function, list, number, rows};
use kernel::{Kernel, PACKERS, Tables, zboot};

/// A function that makes another build, in which all others have moved.
const ADDED: &str = "void added(void) { asm(\".rept 100; nop; .endr\"); }\n";

/// The name, the size and the kind of each frame, sorted.
fn sizes(scratch: &Scratch, path: &str) -> Vec<String> {
    let report = scratch.json(&format!("frames {path}"));
    let mut sizes = rows(&report["frames"], &["function", "size", "kind"]);
    sizes.sort();
    sizes
}

/// Asserts that `image` has the frames of the kernel that it was made from.
#[track_caller]
fn assert_same_frames(Kernel(scratch): &Kernel, image: &[u8], case: impl std::fmt::Debug) {
    scratch.write("image", image);
    assert_eq!(
        sizes(scratch, "image"),
        sizes(scratch, "linked"),
        "{case:?}"
    );
}

#[test]
fn every_layout_of_kallsyms_is_read() {
    use Tables::*;
    for tables in [Linux46, Linux420, Linux62, Linux64, Linux64PerCpu, Linux70] {
        let kernel = Kernel::build(X86, tables);
        assert_same_frames(&kernel, &kernel.bzimage("gzip -c"), tables);
        let (image, linked) = (kernel.0.frames("image"), kernel.0.frames("linked"));
        let compilers = kernel.0.compilers_size("kernel.su", "bottom");
        assert_eq!(number(&image["bottom"]["size"]), compilers + 8);
        assert_eq!(image["top"]["address"], linked["top"]["address"]);
        assert_eq!(image["top"]["global"], true);
        assert_ne!(image["bottom"]["global"], true);
    }
    for tables in [Linux420, Linux64, Linux64Relocatable, Linux70] {
        let kernel = Kernel::build(ARM64, tables);
        assert_same_frames(&kernel, &kernel.arm64_image(), tables);
        let compilers = kernel.0.compilers_size("kernel.su", "bottom");
        assert_eq!(kernel.0.frames("image")["bottom"]["size"], compilers);
    }
}

#[test]
fn every_compression_of_kbuild_is_unpacked() {
    let kernel = Kernel::build(X86, Tables::Linux64);
    assert_same_frames(&kernel, &kernel.stripped(), "stripped");
    for packer in PACKERS {
        let image = kernel.bzimage(packer);
        assert_same_frames(&kernel, &image, packer);
        kernel.0.write("cut", &image[..image.len() - 100]);
        kernel.0.refuses("frames cut", &["cut: ", "truncated"]);
    }
    let kernel = Kernel::build(ARM64, Tables::Linux64);
    let image = kernel.arm64_image();
    for packer in PACKERS {
        let packed = kernel.0.output(&format!("{packer} flat")).stdout;
        assert_same_frames(&kernel, &packed, packer);
        assert_same_frames(&kernel, &zboot(&packed), packer);
    }
    kernel.0.write("cut", &image[..0x1_0100]);
    kernel.0.refuses("frames cut", &["cut: ", "truncated"]);
}

#[test]
fn a_changed_byte_in_an_lzop_block_is_noticed() {
    let scratch = Scratch::with(&[]);
    scratch.write("a.su", "a.c:1:2:f\t800\tstatic\n");
    let packed = scratch.output("lzop -c a.su").stdout;
    scratch.write("packed", &packed);
    assert_eq!(scratch.frames("packed")["f"]["size"], 800);
    let size = packed.windows(3).rposition(|it| it == b"800").unwrap();
    scratch.write(
        "packed",
        [&packed[..size], b"1", &packed[size + 1..]].concat(),
    );
    scratch.refuses("frames packed", &["checksum"]);
}

#[test]
fn the_commands_work_on_an_image() {
    let kernel = Kernel::build(X86, Tables::Linux70);
    let scratch = &kernel.0;
    scratch.write("vmlinuz", kernel.bzimage("zstd -qc"));
    let chain = |path| {
        let report = scratch.json(&format!("worst {path} top"));
        rows(&report["chains"][0]["steps"], &["function", "size"])
    };
    assert_eq!(chain("vmlinuz"), chain("linked"));
    assert_eq!(chain("vmlinuz").len(), 3);
    assert_eq!(scratch.json("delta linked vmlinuz")["changes"], json!([]));
    scratch.expect(1, "kstack check --limit 600 vmlinuz");
    scratch.expect(0, "kstack check --limit 800 vmlinuz");
    scratch.refuses("explain vmlinuz top", &["vmlinuz: ", "debug package"]);
}

#[test]
fn a_system_map_serves_a_kernel_without_kallsyms_if_it_fits() {
    for compiler in [X86, ARM64] {
        let kernel = Kernel::build(compiler, Tables::None);
        let scratch = &kernel.0;
        let image = match compiler {
            X86 => kernel.bzimage("gzip -c"),
            _ => kernel.arm64_image(),
        };
        let map = scratch.run("nm -n linked");
        for (image_path, map_path) in [
            ("boot/vmlinuz-6.12.0", "boot/System.map-6.12.0"),
            ("build/arch/any/boot/Image", "build/System.map"),
        ] {
            scratch.write(image_path, &image);
            scratch.refuses(
                &format!("frames {image_path}"),
                &["no kallsyms", "System.map"],
            );
            scratch.write(map_path, &map);
            assert_eq!(sizes(scratch, image_path), sizes(scratch, "linked"));
        }

        let other = Kernel::build_with(compiler, Tables::None, ADDED, "");
        for (map, cause) in [
            (other.0.run("nm -n linked"), "another build"),
            (map + "no symbol\n", "`ADDRESS TYPE NAME`"),
        ] {
            scratch.write("boot/System.map-6.12.0", map);
            scratch.refuses("frames boot/vmlinuz-6.12.0", &["System.map", cause]);
        }
        scratch.refuses("frames build/System.map", &["give only the kernel"]);
    }
}

#[test]
fn code_between_symbols_is_not_given_to_the_function_before_it() {
    let x86 = [
        function("__fentry__", "ret"),
        // Each of these two is followed by a weak function that the linker has replaced.
        function("hooked", "call __fentry__; ret"),
        "nop; call __fentry__; sub $200,%rsp; call top; add $200,%rsp; ret; int3\n".to_owned(),
        function("framed", "push %rbx; call top; pop %rbx; ret"),
        "nop; push %rbx; sub $400,%rsp; call top; add $400,%rsp; pop %rbx; ret; int3\n".to_owned(),
        // A static key leads to the frames of these two, and a warning's trap goes on.
        function("keyed", "nop; ret; push %rbx; call top; pop %rbx; ret"),
        function("warns", "ud2; push %rbx; call top; pop %rbx; ret"),
        function(
            "labelled",
            "push %rbx; nop; inner: push %rbp; pop %rbp; pop %rbx; ret",
        ),
    ];
    let arm64 = [
        function(
            "framed",
            "stp x29,x30,[sp,#-32]!; bl top; ldp x29,x30,[sp],#32; 1: ret",
        ),
        "stp x29,x30,[sp,#-96]!; bl top; ldp x29,x30,[sp],#96; ret\n".to_owned(),
        function("leaf", "ret"),
        "nop; nop; nop; nop; stp x29,x30,[sp,#-64]!; bl top; ldp x29,x30,[sp],#64; ret\n"
            .to_owned(),
        function(
            "keyed",
            "nop; ret; stp x29,x30,[sp,#-48]!; bl top; ldp x29,x30,[sp],#48; ret",
        ),
        // The instructions of an alternative.
        function("patched", "ret"),
        "sub sp,sp,#16; b 1b\n".to_owned(),
    ];
    for (compiler, assembly) in [(X86, x86.concat()), (ARM64, arm64.concat())] {
        let kernel = Kernel::build_with(compiler, Tables::Linux64, "", &assembly);
        let image = match compiler {
            X86 => kernel.stripped(),
            _ => kernel.arm64_image(),
        };
        assert_same_frames(&kernel, &image, compiler);
    }
}

#[test]
fn cold_parts_of_one_name_join_their_own_functions() {
    // The assembler needs distinct names, which are made equal afterwards.
    let twin = |name: &str, size: u32| {
        let hot = format!("sub ${size},%rsp; jz {name}.cold; {name}_back: add ${size},%rsp; ret");
        format!(
            "{name}: {}\n",
            hot.replace(&format!("{name}_back"), &format!(".L{name}"))
        )
    };
    let assembly = [
        twin("twin_a", 40),
        twin("twin_b", 80),
        "twin_b.cold: push $1; push $2; call top; add $16,%rsp; jmp .Ltwin_b\n".to_owned(),
        "twin_a.cold: push $1; call top; add $8,%rsp; jmp .Ltwin_a\n".to_owned(),
    ];
    let kernel = Kernel::build_with(X86, Tables::None, "", &assembly.concat());
    let map = kernel.0.run("nm -n linked");
    (kernel.0).write(
        "System.map",
        map.replace("twin_a", "twin").replace("twin_b", "twin"),
    );
    kernel.0.write("vmlinux", kernel.stripped());
    assert_eq!(
        sizes(&kernel.0, "vmlinux --name twin"),
        ["twin 104 bounded", "twin 56 bounded"]
    );
}

#[test]
fn a_directory_yields_each_shipped_kernel_once() {
    let kernel = Kernel::build(X86, Tables::Linux64);
    let scratch = &kernel.0;
    let expected = sizes(scratch, "linked");
    scratch.write("root/boot/vmlinuz-6.12.0", kernel.bzimage("gzip -c"));
    scratch.write("root/boot/vmlinuz-6.12.0.sig", b"\x30\x82\0\x01");
    scratch.write("root/boot/vmlinux-gdb.py", "import os\n");
    assert_eq!(sizes(scratch, "root"), expected);

    scratch.write(
        "root/usr/lib/debug/boot/vmlinux-6.12.0",
        scratch.read("linked"),
    );
    for path in ["root", "root/usr/lib/debug", "root/boot/vmlinuz-6.12.0"] {
        assert_eq!(sizes(scratch, path), expected);
        assert_eq!(scratch.frames(path)["top"]["file"], "kernel.c");
    }

    scratch.write(
        "root/boot/vmlinuz-6.13.0",
        &kernel.bzimage("gzip -c")[..2000],
    );
    let (_, notes) = scratch.expect(2, "kstack check root");
    assert!(
        notes.contains("vmlinuz-6.13.0: the boot image is truncated"),
        "{notes}"
    );
}

fn build_id(scratch: &Scratch, path: &str) -> String {
    let notes = scratch.run(&format!("readelf -n {path}"));
    notes
        .split("Build ID: ")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .to_owned()
}

#[test]
fn a_recording_finds_the_installed_binaries_with_its_build_ids() {
    let kernel = Kernel::build(X86, Tables::Linux64);
    let scratch = &kernel.0;
    let module = "char name[] __attribute__((section(\".modinfo\"))) = \"name=my_fs\";\n\
                  int entry(void) { return SEED; }\n";
    scratch.write("module.c", module);
    for (seed, file) in [(1, "my-fs.ko"), (2, "other.ko")] {
        scratch.run(&format!("{X86} -g -DSEED={seed} -c module.c"));
        scratch.run(&format!("ld.lld -r --build-id module.o -o {file}"));
    }
    let table = "Depth Size Location (1 entries)\n----- ---- --------\n0) SIZE SIZE NAME\n";
    let table = |size, name| table.replace("SIZE", size).replace("NAME", name);
    scratch.write(
        "tables",
        table("200", "top+0x0/0x9") + &table("100", "entry+0x0/0x9 [my_fs]"),
    );
    let mut recording = scratch.json("report tables");
    let recorded = json!({
        "release": "6.12.0",
        "arch": "x86_64",
        "build_id": build_id(scratch, "linked"),
        "modules": { "my_fs": build_id(scratch, "my-fs.ko") },
    });
    for run in recording["runs"].as_array_mut().unwrap() {
        run["kernel"] = recorded.clone();
    }
    scratch.write("recording", recording.to_string());
    let report = || {
        let (json, notes) =
            scratch.expect(0, "kstack report recording --sysroot root --format json");
        let report: Value = serde_json::from_str(&json).unwrap();
        let has_source = |chain: &Value| !chain["rows"][0]["source"].is_null();
        (
            Vec::from_iter(list(&report["chains"]).iter().map(has_source)),
            notes,
        )
    };

    let rebuilt = Kernel::build_with(X86, Tables::Linux64, ADDED, "");
    scratch.write(
        "root/lib/modules/6.12.0/build/vmlinux",
        rebuilt.0.read("linked"),
    );
    scratch.write(
        "root/lib/modules/6.12.0/modules.dep",
        "kernel/my-fs.ko.xz: kernel/a.ko\n",
    );
    let install = |module: &str| {
        let packed = scratch.output(&format!("xz -c {module}")).stdout;
        scratch.write("root/lib/modules/6.12.0/kernel/my-fs.ko.xz", packed);
    };
    install("other.ko");
    let (sources, notes) = report();
    assert_eq!(sources, [false, false]);
    assert!(notes.contains("no kernel of the recorded build"), "{notes}");

    scratch.write("root/boot/vmlinuz-6.12.0", kernel.bzimage("gzip -c"));
    let (sources, notes) = report();
    assert_eq!(sources, [false, false]);
    assert!(
        notes.contains("using root/boot/vmlinuz-6.12.0 and 0 "),
        "{notes}"
    );

    scratch.write(
        "root/usr/lib/debug/boot/vmlinux-6.12.0",
        scratch.read("linked"),
    );
    assert_eq!(report().0, [true, false]);
    install("my-fs.ko");
    assert_eq!(report().0, [true, true]);
    scratch.refuses(
        "report recording --sysroot absent",
        &["absent", "not a directory"],
    );
}
