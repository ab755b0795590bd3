# SPDX-License-Identifier: GPL-2.0
"""Runs `kstack frames` for the benchmarks that judge its sizes."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# An x86-64 build has some 32-bit objects, and some that hold only data.
NOTHING_TO_READ = ("unsupported architecture", "no functions")


class Frame(NamedTuple):
    """The linker's names come in `symbols`, the function's own first."""

    symbols: tuple[str, ...]
    size: int
    fixed: int
    kind: str
    file: str
    is_x86: bool
    address: str


def read_frames(kstack: str, path: Path) -> list[Frame]:
    command = [kstack, "frames", "--format", "json", str(path)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        if any(cause in result.stderr for cause in NOTHING_TO_READ):
            return []
        sys.exit(result.stderr)
    return [
        Frame(
            symbols=(frame.get("symbol", frame["function"]), *frame.get("aliases", [])),
            size=frame["size"],
            fixed=frame.get("fixed", frame["size"]),
            kind=frame["kind"],
            file=frame.get("file", ""),
            is_x86=frame["arch"] == "x86-64",
            address=frame["address"],
        )
        for frame in json.loads(result.stdout)["frames"]
    ]
