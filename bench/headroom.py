# SPDX-License-Identifier: GPL-2.0
"""usage: headroom.py LIGHT HEAVY PREDICTIONS

Compares the predictions that were made from one recording with another that was held back.
"""

import json
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# Two chains this close in depth can differ by the tracer's own row and by realignment alone.
SLACK = 128


def name(location: Json) -> tuple[str, str | None]:
    return location["function"].split(".")[0], location.get("module")


def deepest(recording: Json) -> int:
    """Of a task's stack, by a chain or a peak."""
    found = recording["chains"] + recording.get("peaks", [])
    return int(max(item["depth"] for item in found if item["stack"] == "task"))


def main(paths: list[str]) -> None:
    light, heavy, report = (json.loads(Path(path).read_text()) for path in paths)
    entries: dict[tuple[str, str | None], int] = {}
    for entry in light["functions"] + heavy["functions"]:
        entries[name(entry)] = max(entries.get(name(entry), 0), entry["depth"])

    print(f"{'predicted':>9} {'confidence':<10} {'entered as deep':<16} below")
    reached = 0
    for prediction in report["predictions"]:
        traced = [row for row in prediction["rows"] if row["part"] != "untraced"][0]
        is_reached = entries.get(name(traced), 0) + SLACK >= traced["depth"] - traced["size"]
        reached += is_reached
        print(f"{prediction['depth']:>9} {prediction['confidence']:<10} "
              f"{'yes' if is_reached else 'no':<16} {prediction['function']}")
    predicted = max(prediction["depth"] for prediction in report["predictions"])
    error = 100 * (deepest(heavy) / predicted - 1)
    print(f"light {deepest(light)}, predicted {predicted}, heavy {deepest(heavy)}: {error:+.0f}%, "
          f"{'meets' if abs(error) <= 15 else 'MISSES'} 15%")
    print(f"{reached} of {len(report['predictions'])} had their last traced function entered as "
          "deep; only the source can show the others possible")


if __name__ == "__main__":
    main(sys.argv[1:])
