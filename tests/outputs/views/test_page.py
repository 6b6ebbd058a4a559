"""Test the page in headless Chromium with the network off."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from synthetic_media import number_shown, write_film
from tribe import Prediction
from tribe.analysis.conditions import ContrastPlan
from tribe.analysis.estimates import Sampling
from tribe.analysis.experiments import Experiment
from tribe.brain.atlas import load_builtin_atlas
from tribe.core.series import Provenance
from tribe.inputs.events.reading import read_events
from tribe.outputs.views import page as page_module

HOSTILE = '</script><img src=x onerror="alert(1)"><!--{{data}}'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def region_map(region):
    return (load_builtin_atlas("hcp").labels == load_builtin_atlas("hcp").regions.index(region)).astype(
        np.float32
    )


@pytest.fixture(scope="module")
def browser():
    if not (
        program := next(
            filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
        )
    ):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium on the path")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[*QUIET, "--enable-unsafe-swiftshader"]
        )


@pytest.fixture
def show(browser, tmp_path):
    """Yield a function that opens a page, then check that there was no error, dialog or request."""
    context, faults = browser.new_context(offline=True, viewport={"width": 1100, "height": 700}), []
    tab = context.new_page()
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("dialog", lambda dialog: faults.append(dialog))
    tab.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url)
    )

    def show(prediction, *, framed=False):
        if isinstance(prediction, Path):
            shutil.copy(prediction, tmp_path / "a.html")
        elif framed:
            (tmp_path / "a.html").write_text(prediction._repr_mimebundle_()["text/html"], encoding="utf-8")
        else:
            prediction.save(tmp_path / "a.html")
        tab.goto((tmp_path / "a.html").as_uri())
        return tab

    yield show
    context.close()
    assert faults == []


def pixels(tab, selector):
    return np.asarray(Image.open(io.BytesIO(tab.locator(selector).screenshot())).convert("RGB")).astype(int)


def warm_pixels(tab):
    drawn = pixels(tab, "#brain")
    return np.argwhere(drawn[..., 0] - drawn[..., 2] > 60), drawn.shape[1]


def test_slider_play_drag_and_click_change_what_is_drawn(show, tmp_path):
    data = np.stack([0 * region_map("L_44"), region_map("L_44"), 0.9 * region_map("R_MT")])
    provenance, words = Provenance("lab/weights", stimulus=HOSTILE), [(HOSTILE, 1.0, 0.5)]
    tab = show(
        Prediction(data, provenance=provenance, words=words, stimulus=write_film(tmp_path / "film.mp4", 3))
    )
    assert (tab.title(), tab.inner_text("h1"), tab.inner_text("#words")) == (HOSTILE, HOSTILE, "")
    assert "lab/weights" in tab.inner_text("#facts")
    assert pixels(tab, "#brain").max() > 140
    assert len(warm_pixels(tab)[0]) == 0

    tab.fill("#slider", "1")
    positions, width = warm_pixels(tab)
    assert 0 < positions[:, 1].mean() < width / 4  # the left hemisphere's front
    assert tab.inner_text("#words").strip() == HOSTILE
    assert number_shown(pixels(tab, "#picture")[60:70, 130:140]) == 10

    chart, (y, x) = pixels(tab, "#chart"), positions.mean(axis=0)
    tab.click("#brain", position={"x": x, "y": y})
    assert tab.inner_text("#legend [aria-pressed=true]") == "L_44"
    assert tab.inner_text("#tip").split() == ["L_44", "+1.00"]
    assert not np.array_equal(pixels(tab, "#chart"), chart)
    tab.click("#regions button >> nth=1")
    assert tab.inner_text("#legend [aria-pressed=true]") == "MT"

    box = tab.locator("#brain").bounding_box()
    tab.mouse.move(box["x"] + x, box["y"] + y)
    tab.mouse.down()
    tab.mouse.move(box["x"] + x + 80, box["y"] + y, steps=2)
    tab.mouse.up()
    assert warm_pixels(tab)[0][:, 1].mean() > x + 20  # it follows the pointer
    tab.click("text=Medial")
    assert len(warm_pixels(tab)[0]) == 0
    tab.click("text=Lateral")

    tab.click("#play")
    tab.wait_for_selector("#clock:text('3.0 s')")
    assert tab.get_attribute("#play", "aria-label") == "Play"
    assert warm_pixels(tab)[0][:, 1].mean() > width / 2
    assert tab.evaluate("audio.duration") == pytest.approx(3, abs=0.2)


def test_the_controls_fit_a_notebooks_width(show):
    tab = show(Prediction(np.stack([region_map("L_44")] * 2)))
    tab.set_viewport_size({"width": 800, "height": 760})
    assert tab.locator("#play").bounding_box()["y"] < 730


def test_a_map_has_no_time(show):
    tab = show(Prediction(region_map("L_44")[None], quantity="t of a minus b", analysis={"Statistic": "t"}))
    assert (tab.inner_text("h1"), tab.is_visible("#slider")) == ("t of a minus b", False)
    assert len(warm_pixels(tab)[0]) > 100


def test_a_long_prediction_is_downsampled_and_keeps_its_times(show, monkeypatch):
    monkeypatch.setattr(page_module, "MAX_FRAMES", 2)
    tab = show(Prediction(np.stack([region_map("L_44")] * 3 + [region_map("R_44")] * 2)))
    assert (tab.get_attribute("#slider", "max"), "mean of 3 time points" in tab.inner_text("#facts")) == (
        "5",
        True,
    )
    tab.fill("#slider", "3")
    positions, width = warm_pixels(tab)
    assert positions[:, 1].min() > width / 2


def test_the_page_runs_within_a_notebooks_frame(show):
    tab = show(Prediction(np.stack([region_map("L_44")] * 2)), framed=True)
    assert tab.frame_locator("iframe").locator("#regions button").first.inner_text().split()[0] == "44"


def test_an_experiments_report_shows_each_contrast_with_its_curves(show, tmp_path):
    events = {"onset": range(8, 72, 8), "duration": [1] * 8, "trial_type": ["faces", HOSTILE] * 4}
    data = 0.01 * np.random.default_rng(0).standard_normal((80, 20484), np.float32)
    data[8:72:16] += region_map("R_FFC")
    data[16:72:16] += 2 * region_map("L_PHA1")
    run = Prediction(data)
    plan = ContrastPlan.plan(read_events(events, to_present=False), None, "onset", 0.05)
    Experiment(plan.fit(Sampling.of(run)), run, []).save(tmp_path, formats="npz")
    tab = show(tmp_path / "report.html")
    assert tab.locator("#contrast option").all_text_contents() == [f"{HOSTILE} - faces", f"faces - {HOSTILE}"]
    assert tab.inner_text("#area").startswith("L_PHA1, parahippocampal")
    tab.select_option("#contrast", index=1)
    tab.select_option("#map", "t")
    assert tab.inner_text("#title") == f"t of faces - {HOSTILE}"
    assert tab.locator("#regions button").first.inner_text().startswith("R_FFC")
    assert tab.evaluate("data.atlas.names[labels[frames.indexOf(Math.max(...frames))]]") == "R_FFC"
    tab.locator("#regions button", has_text="L_PHA1").click()
    assert "effect -2, 95% CI" in tab.inner_text("#area")
    curve = tab.evaluate("conditionCurve(conditions[0], 0, state.curves[0].members).series")
    np.testing.assert_allclose(curve[3:6], [0, 2, 0], atol=0.01)
