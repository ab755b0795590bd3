# SPDX-License-Identifier: GPL-2.0
"""Compares kstack's frame sizes with those that the compiler wrote for -fstack-usage.

usage: kstack_agreement.py KSTACK BUILD_DIR

The .su files are read here and the disassembly comes from llvm-objdump, so nothing of the
expected values passes through kstack.
"""

import collections
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

LLVM = os.environ.get("LLVM", "-19")
TARGET = 0.999
HOST_DIRECTORIES = {"scripts", "tools"}
UNWIND_TABLES = [".orc_unwind", ".orc_unwind_ip", ".debug_frame", ".eh_frame", ".eh_frame_hdr"]

SAME = "identical"
ARGUMENTS = "identical without pushed arguments, which clang leaves out"
ROUNDED = "identical once realignment is accounted for as the code does it"
OTHER = "different"

Expected = collections.namedtuple("Expected", "size is_clang is_unbounded")


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def unnumbered(name):
    """gcc writes `f.isra` for the symbol `f.isra.0`."""
    return re.sub(r"\.\d+", "", name)


def read_su(path):
    functions = collections.defaultdict(list)
    for line in path.read_text().splitlines():
        place, size, kind = line.split("\t")
        has_column = re.search(r":\d+:\d+:", place)
        name = unnumbered(place.rsplit(":", 1)[1])
        functions[name].append(Expected(int(size), not has_column, kind == "dynamic"))
    return functions


@functools.cache
def realignment(path, symbol):
    """The alignment that the prologue forces, and the bytes that it has pushed by then."""
    code = run(f"llvm-objdump{LLVM}", "--no-show-raw-insn", f"--disassemble-symbols={symbol}", path)
    found = re.search(r"andq\s+\$-(0x\w+), %rsp|and\s+sp, x\d+, #(0x\w+)", code)
    if not found:
        return None
    alignment = int(found[1], 16) if found[1] else 2**64 - int(found[2], 16)
    return alignment, 8 * code[: found.start()].count("pushq")


def classify(frame, expected, object_path):
    is_x86 = frame["arch"] == "x86-64"
    written = expected.size + (8 if is_x86 and expected.is_clang else 0)
    size, fixed = frame["size"], frame.get("fixed", frame["size"])
    if expected.is_unbounded != (frame["kind"] == "unbounded"):
        return OTHER
    if size == written:
        return SAME
    symbol = frame.get("symbol", frame["function"])
    aligned = realignment(object_path, symbol) if fixed < size else None
    if aligned is None:
        return ARGUMENTS if is_x86 and expected.is_clang and fixed == written else OTHER
    alignment, pushed = aligned
    if is_x86 and expected.is_clang:
        # clang reports the locals' size before it rounds it up for the `sub`.
        written = 8 + pushed + -(-(expected.size - pushed) // alignment) * alignment
    return ROUNDED if fixed == written else OTHER


def frames_of(kstack, path):
    result = subprocess.run(
        [kstack, "frames", "--format", "json", path], capture_output=True, text=True, check=False
    )
    if "unsupported architecture" in result.stderr or "no functions" in result.stderr:
        return None
    result.check_returncode()
    return json.loads(result.stdout)["frames"]


def by_name(frames):
    named = collections.defaultdict(list)
    for frame in frames:
        names = [frame.get("symbol", frame["function"]), *frame.get("aliases", [])]
        for name in {unnumbered(name) for name in names}:
            named[name].append(frame)
    return named


def compare(title, units, frames_by_unit):
    """Prints how the frames agree with the .su files, and returns whether the target is met."""
    counts = collections.defaultdict(list)
    absent = 0
    for su in units:
        frames = frames_by_unit(su)
        if frames is None:
            continue
        named = by_name(frames)
        for name, written in read_su(su).items():
            found = sorted(named[name], key=lambda frame: frame["size"])
            absent += max(len(written) - len(found), 0)
            for frame, expected in zip(found, sorted(written)):
                kind = classify(frame, expected, su.with_suffix(".o"))
                counts[kind].append(f"{name} {frame['size']} for {expected.size}")

    total = sum(map(len, counts.values()))
    if total == 0:
        sys.exit(f"{title}: no function could be compared")
    print(f"{title}: {total} functions; {absent} more of the .su files were not found")
    for kind in (SAME, ARGUMENTS, ROUNDED, OTHER):
        if counts[kind]:
            print(f"  {len(counts[kind]):6} {len(counts[kind]) / total:8.3%}  {kind}")
    for example in counts[OTHER][:20]:
        print(f"{'':19}{example}")
    return len(counts[OTHER]) <= total * (1 - TARGET)


def by_source(kstack, vmlinux, build, units):
    """Finds a unit's frames in a vmlinux."""
    frames = frames_of(kstack, vmlinux)
    if any(frame.get("file") == "init/main.c" for frame in frames):
        # Debug information names each function's file, and fs/select.su is about fs/select.c.
        by_file = collections.defaultdict(list)
        for frame in frames:
            by_file[os.path.splitext(frame.get("file", ""))[0]].append(frame)
        return lambda su: by_file[str(su.relative_to(build).with_suffix(""))]

    # Without it, only a name that one unit alone has can be placed.
    users = collections.Counter(name for su in units for name in read_su(su))
    named = by_name(frames)
    return lambda su: list(
        {
            frame["address"]: frame
            for name in read_su(su)
            if users[name] == 1
            for frame in named[name]
        }.values()
    )


def main():
    kstack, build = sys.argv[1], Path(sys.argv[2])
    units = [
        su
        for su in sorted(build.rglob("*.su"))
        if su.relative_to(build).parts[0] not in HOST_DIRECTORIES and su.with_suffix(".o").exists()
    ]
    is_met = compare("objects", units, lambda su: frames_of(kstack, su.with_suffix(".o")))
    vmlinux = build / "vmlinux"
    if vmlinux.exists():
        is_met &= compare("vmlinux", units, by_source(kstack, vmlinux, build, units))
        with tempfile.TemporaryDirectory() as scratch:
            bare = Path(scratch, "vmlinux")
            renames = [f"--rename-section={name}=.hidden{name}" for name in UNWIND_TABLES]
            run(f"llvm-objcopy{LLVM}", *renames, vmlinux, bare)
            in_bare = by_source(kstack, bare, build, units)
            is_met &= compare("vmlinux, no unwind tables", units, in_bare)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
