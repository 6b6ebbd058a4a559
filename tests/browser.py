"""Open pages in headless Chromium with the network off, and read what they show."""

import io
import os
import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from tribe.brain.atlas import load_builtin_atlas

HOSTILE = '</script><img src=x onerror="alert(1)"><!--{{data}}'
DESKTOP, PHONE = {"width": 1100, "height": 760}, {"width": 390, "height": 844}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def region_map(region):
    atlas = load_builtin_atlas("hcp")
    return (atlas.labels == atlas.regions.index(region)).astype(np.float32)


@contextmanager
def open_tab():
    """Yield a tab, and the list of the errors, dialogs and requests that its pages cause."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium on the path")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=[*QUIET, "--enable-unsafe-swiftshader"]
        )
        tab, faults = browser.new_context(offline=True, has_touch=True).new_page(), []
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: faults.append(dialog))
        tab.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent.url))
        yield tab, faults
        browser.close()


def pixels(tab, selector):
    shot = tab.screenshot(clip=tab.locator(selector).bounding_box())
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)


def numbers(text):
    """Return the signed numbers in a text."""
    return [
        float(number) for number in re.findall(r"[-+]\d[\d.]*(?:e-\d+)?", text.replace("\N{MINUS SIGN}", "-"))
    ]


def find(tab, query):
    """Choose the best match for a query, with the keyboard alone."""
    tab.keyboard.press("/")
    tab.keyboard.insert_text(query)
    tab.keyboard.press("Enter")


def check_fits(tab, *selectors):
    """Check that no text is cut or sticks out sideways, and that these parts share the first screen."""
    cut = tab.evaluate(
        """[...document.querySelectorAll("html, h1, p, .row, #legend, #views, figcaption")]
        .filter((node) => node.scrollWidth > node.clientWidth + 1).map((node) => node.id || node.tagName)"""
    )
    assert cut == []
    tab.evaluate("scrollTo(0, 0)")
    for selector in selectors:
        box = tab.locator(selector).bounding_box()
        assert box["y"] + box["height"] <= tab.viewport_size["height"], selector
