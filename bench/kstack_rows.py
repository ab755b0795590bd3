# SPDX-License-Identifier: GPL-2.0
"""Compares kstack's frame sizes with the Size column of the tracer's tables.

usage: kstack_rows.py KSTACK VMLINUX < TABLES
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

from kstack_frames import Frame, read_frames

ROW = re.compile(r"\s*(\d+)\)\s+(\d+)\s+(\d+)\s+(\S+)\+(0x\w+)/0x\w+$")
# The registers that an interrupt saves are in the row of its entry code and the row after that.
INTERRUPT_ENTRY = ("asm_sysvec_", "asm_common_", "asm_exc_")

EXACT = "equal to a fixed frame"
WITHIN = "within a frame that kstack marks as not fixed"
OTHER = "different"

# A function, the offset of a return address in it, and the Size of that row.
Site = tuple[str, str, int]


def classify(size: int, frames: list[Frame]) -> str:
    if any(frame.kind == "fixed" and frame.size == size for frame in frames):
        return EXACT
    for frame in frames:
        most = float("inf") if frame.kind == "unbounded" else frame.size
        if frame.fixed <= size <= most:
            return WITHIN
    return OTHER


def main() -> int:
    frames = defaultdict(list)
    for frame in read_frames(sys.argv[1], Path(sys.argv[2])):
        for name in frame.symbols:
            frames[name].append(frame)

    sites: set[Site] = set()
    interrupted: set[Site] = set()
    callee = ""
    for row in filter(None, (ROW.match(line.rstrip()) for line in sys.stdin)):
        number, depth, size = map(int, row.group(1, 2, 3))
        name, offset = row.group(4, 5)
        # Row 0 is seen before its prologue, and the last row holds all up to the stack's top.
        if number != 0 and depth != size:
            at_interrupt = name.startswith(INTERRUPT_ENTRY) or callee.startswith(INTERRUPT_ENTRY)
            site = (name.removesuffix(".cold"), offset, size)
            (interrupted if at_interrupt else sites).add(site)
        callee = name
    if not sites:
        sys.exit("the tracer's tables have no rows")

    counts = defaultdict(list)
    for name, offset, size in sorted(sites):
        sizes = [frame.size for frame in frames[name]]
        counts[classify(size, frames[name])].append(f"{name}+{offset} {size} for {sizes}")
    print(f"the tracer's rows: {len(sites)} different call sites")
    print(f"  {len(interrupted):6}  more left out: they hold an interrupt's saved registers")
    for kind in (EXACT, WITHIN, OTHER):
        print(f"  {len(counts[kind]):6}  {kind}")
    for example in counts[OTHER]:
        print(f"{'':10}{example}")
    return 1 if counts[OTHER] else 0


if __name__ == "__main__":
    sys.exit(main())
