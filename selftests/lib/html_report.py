# SPDX-License-Identifier: GPL-2.0
"""Opens reports of the kept recording in Chromium, and compares what it draws with the JSON."""

import copy
import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from importlib import import_module
from pathlib import Path
from typing import Any

KEPT = Path(__file__).parents[2] / "tools/kstack/tests/binaries/fixtures/recording-1.json"
RECORDING: dict[str, Any] = json.loads(KEPT.read_text())
HOSTILE = "</script></svg>\"'><img src=//x onerror=alert(1)>&amp;"
FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage",
]

# For each piece of text, its colour and the colour behind it.
TEXT_COLOURS = """
    const behind = element => {
        if (element.tagName === 'text') return getComputedStyle(element.previousSibling).fill;
        const colour = getComputedStyle(element).backgroundColor;
        return colour === 'rgba(0, 0, 0, 0)' ? behind(element.parentElement) : colour;
    };
    return [...document.querySelectorAll('body *:not(script, title)')]
        .filter(element => [...element.childNodes].some(node => node.nodeValue?.trim()))
        .map(element => [
            getComputedStyle(element)[element.tagName === 'text' ? 'fill' : 'color'],
            behind(element),
        ]);
"""


def start_browser() -> Any:
    # Selenium is there only where this test has set itself up, so the type check must not need it.
    webdriver = import_module("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = import_module("selenium.webdriver.chrome.service").Service
    return webdriver.Chrome(service=service(shutil.which("chromedriver")), options=options)


def luminance(colour: str) -> float:
    """As WCAG 2 defines it."""
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return float(0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2])


def contrast(one: str, other: str) -> float:
    darker, lighter = sorted([luminance(one), luminance(other)])
    return (lighter + 0.05) / (darker + 0.05)


class Report(unittest.TestCase):
    browser: Any

    @classmethod
    def setUpClass(cls) -> None:
        cls.browser = start_browser()
        cls.addClassCleanup(cls.browser.quit)

    def tearDown(self) -> None:
        # A script's error, or anything that the page was not allowed to load, would be here.
        self.assertEqual(self.browser.get_log("browser"), [])

    def show(self, recording: dict[str, Any], scheme: str = "light", width: int = 1280) -> None:
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        page = Path(directory.name) / "report.html"
        command = [os.environ["KSTACK"], "report", "-", "-o", str(page)]
        subprocess.run(command, input=json.dumps(recording), text=True, check=True)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.browser.get(page.as_uri())

    def each(self, selector: str, expression: str) -> list[Any]:
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return list(self.browser.execute_script(script, selector))

    def widths(self, selector: str) -> list[float]:
        return self.each(selector, "e.getBoundingClientRect().width")

    def find(self, selector: str) -> Any:
        return self.browser.find_element("css selector", selector)

    def test_it_refers_to_nothing_outside_itself(self) -> None:
        self.show(RECORDING)
        self.assertEqual(self.each("[src], [href], link, iframe, object", "e.outerHTML"), [])
        self.assertEqual(self.each("html", "performance.getEntriesByType('resource')"), [[]])

    def test_each_frame_takes_its_share_of_the_stack(self) -> None:
        self.show(RECORDING)
        bars = self.widths(".chain .bar")
        self.assertEqual(len(bars), len(RECORDING["chains"]))
        for number, (bar, chain) in enumerate(zip(bars, RECORDING["chains"]), 1):
            sizes = [row["size"] for row in reversed(chain["rows"]) if row["size"]]
            frames = self.widths(f".chain:nth-of-type({number}) .frame")
            self.assertEqual(len(frames), len(sizes))
            for frame, size in zip(frames, sizes):
                self.assertAlmostEqual(frame, bar * size / 16384, delta=0.05)

    def test_the_headline_bars_stand_for_the_whole_stack(self) -> None:
        self.show(RECORDING)
        filled = self.each(".card .bar", """[...e.children].reduce(
            (sum, frame) => sum + frame.getBoundingClientRect().width, 0) / e.clientWidth""")
        for share, stack in zip(filled, ("task", "interrupt"), strict=True):
            depth = next(it["depth"] for it in RECORDING["chains"] if it["stack"] == stack)
            self.assertAlmostEqual(share, depth / 16384, delta=0.005)

    def test_a_click_shows_the_rows(self) -> None:
        self.show(RECORDING)
        innermost = RECORDING["chains"][0]["rows"][0]["function"]
        self.assertFalse(self.find(".chain table").is_displayed())
        self.find(".chain summary").click()
        self.assertIn(innermost, self.find(".chain table").text)

    def test_the_flame_graph_is_weighted_by_bytes_and_zooms(self) -> None:
        self.show(RECORDING)
        box, whole = ".flame [data-name$=': interrupt]'] rect", self.widths(".flame")[0]
        first = ".flame [data-name='[1: task]'] rect"
        depths = [next(chain["depth"] for chain in RECORDING["chains"] if chain["stack"] == stack)
                  for stack in ("task", "interrupt")]
        width = self.widths(first)[0] * depths[1] / depths[0]
        self.assertAlmostEqual(self.widths(box)[0], width, delta=2)
        self.find(box).click()
        self.assertAlmostEqual(self.widths(box)[0], whole, delta=2)
        self.assertEqual(self.widths(first), [0])
        self.find(".flame [data-name='all'] rect").click()
        self.assertAlmostEqual(self.widths(box)[0], width, delta=2)

    def test_the_histogram_and_the_sleeps_are_there_if_recorded(self) -> None:
        self.show(RECORDING)
        cells = self.each("#histogram td.number", "Number(e.textContent)")
        buckets = RECORDING["histogram"]
        self.assertEqual(cells, [b[key] for b in buckets for key in ("peak", "live", "exited")])
        self.assertEqual(len(self.widths("#sleeps details")), len(RECORDING["sleeps"]["finished"]))
        self.assertEqual(len(self.widths(".flame")), 2)
        self.show({**RECORDING, "sleeps": None, "histogram": []})
        self.assertEqual(len(self.widths("#sleeps, #histogram, .flame")), 1)

    def test_search_keeps_the_chains_that_match(self) -> None:
        self.show(RECORDING)
        expected = ["ext4_" in json.dumps(chain) for chain in RECORDING["chains"]]
        self.assertEqual(set(expected), {True, False})
        self.find("#search").send_keys("EXT4_")
        self.assertEqual(self.each(".chain", "e.checkVisibility()"), expected)
        for marked in self.each(".frame.hit", "e.title"), self.each("g.hit", "e.dataset.name"):
            self.assertTrue(marked and all("ext4_" in name for name in marked))
        self.find("#search").send_keys("\b" * 5)
        self.assertEqual(self.each(".item[hidden], .hit", "e.outerHTML"), [])

    def test_text_is_readable_in_light_and_dark(self) -> None:
        for scheme, is_light in ("light", True), ("dark", False):
            self.show(RECORDING, scheme)
            self.find("#search").send_keys("e")
            background = self.each("body", "getComputedStyle(e).backgroundColor")[0]
            self.assertEqual(luminance(background) > 0.5, is_light)
            for text, behind in self.browser.execute_script(TEXT_COLOURS):
                self.assertGreaterEqual(contrast(text, behind), 4.5, (scheme, text, behind))

    def test_it_fits_a_narrow_window(self) -> None:
        self.show(RECORDING, width=400)
        self.find(".chain summary").click()
        self.assertEqual(self.each("html", "e.scrollWidth - e.clientWidth"), [0])

    def test_names_stay_text(self) -> None:
        self.show(RECORDING)
        tags = set(self.each("*", "e.tagName"))
        hostile = copy.deepcopy(RECORDING)
        hostile["runs"][0]["command"] = [HOSTILE]
        chain = hostile["chains"][0]
        chain["task"]["comm"] = chain["rows"][1]["function"] = HOSTILE
        hostile["threads"][0]["comm"] = hostile["sleeps"]["finished"][0]["comm"] = HOSTILE
        self.show(hostile)
        self.assertEqual(set(self.each("*", "e.tagName")), tags)
        for selector in ".runs", ".chain .who", ".sleep .who", ".pair .item":
            self.assertIn(HOSTILE, self.find(selector).text)
        self.find("#search").send_keys("<img src")
        self.assertIn(HOSTILE, self.each(".frame.hit", "e.title")[0])
        self.assertEqual(len(self.widths("g.hit")), 2)


if __name__ == "__main__":
    unittest.main(verbosity=2)
