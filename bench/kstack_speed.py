# SPDX-License-Identifier: GPL-2.0
"""Times kstack beside checkstack.pl, and on an input ten times as large.

usage: kstack_speed.py KSTACK BUILD_DIR
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

LLVM = os.environ.get("LLVM", "-19")
ROUNDS = 7
MIB = 1 << 20
SCALE = 10

MIN_SPEEDUP = 30
MAX_WORST_SECONDS = 2
MAX_EXTRA_MEMORY = 100 * MIB
# Growth counts as linear up to this multiple of the input's.
MAX_OVER_LINEAR = 1.25


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: float


def measure_once(command: Sequence[str | Path]) -> Cost:
    start = perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{command} failed")
    return Cost(perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def measure(commands: dict[str, Sequence[str | Path]]) -> list[Cost]:
    """Runs the commands in turn, so that a busy moment hits all alike, and prints the medians."""
    rounds = [[measure_once(command) for command in commands.values()] for _ in range(ROUNDS)]
    costs = [Cost._make(map(statistics.median, zip(*runs))) for runs in zip(*rounds)]
    for name, cost in zip(commands, costs):
        print(f"  {name:28} {cost.wall:7.3f} s {cost.cpu:7.3f} s CPU {cost.memory / MIB:6.0f} MiB")
    return costs


def verdict(is_met: bool, text: str) -> bool:
    print(f"  {'met' if is_met else 'MISSED':7}{text}")
    return is_met


def beside_checkstack(kstack: str, build: Path) -> list[bool]:
    vmlinux = build / "vmlinux"
    size = vmlinux.stat().st_size
    pipeline = 'set -o pipefail; objdump -d "$0" | perl "$1" x86_64'
    print(f"vmlinux of {size / MIB:.0f} MiB, medians of {ROUNDS}, load {os.getloadavg()[0]:.1f}")
    peer, frames, worst = measure(
        {
            "objdump -d | checkstack.pl": [
                *("bash", "-c", pipeline, vmlinux),
                build / "source/scripts/checkstack.pl",
            ],
            "kstack frames": [kstack, "frames", vmlinux],
            "kstack worst": [kstack, "worst", vmlinux],
        }
    )
    speedup, memory = peer.wall / frames.wall, max(frames.memory, worst.memory)
    limit = size + MAX_EXTRA_MEMORY
    faster = f"{speedup:.0f} times as fast ({MIN_SPEEDUP}), {peer.cpu / frames.cpu:.0f} by CPU time"
    return [
        verdict(speedup >= MIN_SPEEDUP, f"frames is {faster}"),
        verdict(worst.wall < MAX_WORST_SECONDS, f"worst: {worst.wall:.2f} s ({MAX_WORST_SECONDS})"),
        verdict(memory < limit, f"peak memory: {memory / MIB:.0f} MiB ({limit / MIB:.0f})"),
    ]


def link_copies(build: Path, scratch: Path, count: int) -> Path:
    """Links copies of the whole kernel, each with its own symbols, tables and debug information."""
    copies = [scratch / f"{index}.o" for index in range(count)]
    for index, copy in enumerate(copies):
        if not copy.exists():
            rename = f"--prefix-symbols=k{index}_"
            subprocess.run([f"llvm-objcopy{LLVM}", rename, build / "vmlinux.o", copy], check=True)
    linked = scratch / f"vmlinux-{count}"
    # The result never runs, so it can do without the symbols of the kernel's linker script.
    options = ["--unresolved-symbols=ignore-all", "--noinhibit-exec", "--no-warnings"]
    subprocess.run([f"ld.lld{LLVM}", *options, *copies, "-o", linked], check=True)
    return linked


def scaling(kstack: str, build: Path) -> list[bool]:
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (link_copies(build, Path(scratch), count) for count in (1, SCALE))
        print(f"1 and {SCALE} copies of the kernel in one file")
        for command in ("frames", "worst"):
            one, many = measure(
                {
                    f"kstack {command}, 1": [kstack, command, small],
                    f"kstack {command}, {SCALE}": [kstack, command, large],
                }
            )
            # Other work on the machine delays a long run more than a short one.
            time, memory = many.cpu / one.cpu, many.memory / one.memory
            is_linear = max(time, memory) <= SCALE * MAX_OVER_LINEAR
            text = f"{command} takes {time:.1f} times the CPU time, {memory:.1f} times the memory"
            results.append(verdict(is_linear, text))
    return results


def main() -> int:
    kstack, build = sys.argv[1], Path(sys.argv[2])
    return 0 if all(beside_checkstack(kstack, build) + scaling(kstack, build)) else 1


if __name__ == "__main__":
    sys.exit(main())
