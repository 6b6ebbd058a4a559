"""Use every kind of page in headless Chromium, at a desktop's size and a phone's. They share one browser."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import tribe
from browser import DESKTOP, HOSTILE, PHONE, check_fits, find, numbers, open_tab, pixels, region_map
from synthetic_media import number_shown, write_film
from tribe import Prediction
from tribe.analysis.conditions import ContrastPlan
from tribe.analysis.estimates import Sampling
from tribe.analysis.experiments import Experiment
from tribe.core.series import Provenance
from tribe.inputs.events.reading import read_events
from tribe.outputs.views import page, page_media

both_sizes = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
LONG_NAME = "a_very_long_file_name_without_any_space_" * 2


@pytest.fixture(scope="module")
def browser():
    with open_tab() as opened:
        yield opened


@pytest.fixture
def show(browser):
    """Yield a function that opens a page, then check that there was no error, dialog or request."""
    tab, faults = browser
    faults.clear()

    def show(path, size=DESKTOP):
        tab.goto("about:blank")  # or the last page would be drawn again at the new size
        tab.set_viewport_size(size)
        tab.goto(path.as_uri())
        return tab

    yield show
    assert faults == []


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture(scope="module")
def film(folder):
    return write_film(folder / "film.mp4", 3)


def noise(n_rows, seed=0):
    return 0.01 * np.random.default_rng(seed).standard_normal((n_rows, 20484), np.float32)


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def warm_pixels(tab, selector=".scene"):
    drawn = pixels(tab, selector)
    return np.argwhere(drawn[..., 0] - drawn[..., 2] > 60), drawn.shape[1]


def number_in_picture(tab, selector=".picture"):
    picture = pixels(tab, selector)
    return number_shown(picture[len(picture) // 2, picture.shape[1] // 2])


# A prediction


@pytest.fixture(scope="module")
def prediction_page(folder, film):
    data = np.stack([0 * region_map("L_44"), region_map("L_44"), 0.9 * region_map("R_MT")])
    data += np.float32([[0], [0], [1.5]]) * region_map("R_FFC")
    provenance, words = Provenance("lab/weights", stimulus=HOSTILE), [(HOSTILE, 1.0, 0.5)]
    Prediction(data, provenance=provenance, words=words, stimulus=film).save(
        folder / "a.html", folder / "a.tsv"
    )
    return folder / "a.html"


def test_slider_play_drag_and_click_change_what_is_drawn(show, prediction_page):
    tab = show(prediction_page)
    assert (tab.title(), tab.inner_text("h1"), tab.inner_text(".words")) == (HOSTILE, HOSTILE, "")
    assert "The weights are lab/weights." in tab.inner_text("#facts")
    assert "6 small frames, the sound in mono and the words of film.mp4" in tab.inner_text("#facts")
    assert "pools both sides" in tab.inner_text("#notes")
    assert pixels(tab, ".scene").max() > 140
    assert len(warm_pixels(tab)[0]) == 0

    tab.fill("#slider", "1")
    positions, width = warm_pixels(tab)
    assert 0 < positions[:, 1].mean() < width / 4  # the left hemisphere's front
    assert tab.inner_text(".words").strip() == HOSTILE
    assert number_in_picture(tab) == 10

    chart, box = pixels(tab, "#chart"), tab.locator(".scene").bounding_box()
    y, x = positions.mean(axis=0) + np.array([box["y"], box["x"]])
    tab.mouse.click(x, y)
    assert tab.inner_text("#legend [aria-pressed=true]") == "L_44+1.00"
    assert tab.inner_text(".tip").split()[:2] == ["L_44", "+1.00"]
    assert not np.array_equal(pixels(tab, "#chart"), chart)
    tab.fill("#slider", "1.5")
    assert tab.inner_text(".tip").split()[:2] == ["L_44", "+0.50"]  # the pointer has not moved

    tab.fill("#slider", "1")
    tab.mouse.down()
    tab.mouse.move(x + 80, y)
    tab.mouse.up()
    assert warm_pixels(tab)[0][:, 1].mean() > x - box["x"] + 20  # it follows the pointer
    tab.click("#views >> text=Medial")
    assert len(warm_pixels(tab)[0]) == 0

    tab.click("#regions button:has-text('MT')")
    tab.fill("#slider", "2.7")
    tab.locator("#regions [aria-pressed=true]").press("Space")
    tab.wait_for_selector("#clock:text('3.0 s')")
    assert tab.get_attribute("#play", "aria-label") == "Play"
    assert tab.inner_text("#legend [aria-pressed=true]").startswith("MT")
    assert warm_pixels(tab)[0][:, 1].mean() > width / 2
    assert tab.evaluate("audible[0].audio.duration") == pytest.approx(3, abs=0.2)


@both_sizes
def test_the_keyboard_finds_any_area_and_reads_the_tables_value(show, prediction_page, size):
    tab = show(prediction_page, size)
    check_fits(tab, ".picture", ".scene", "#play")
    tab.fill("#slider", "1.6")
    tab.keyboard.press("ArrowRight")
    assert tab.inner_text("#clock") == "2.0 s"
    find(tab, "right fusiform face")
    assert tab.inner_text("#area").startswith("R_FFC, fusiform face")
    assert tab.inner_text("#views [aria-pressed=true]") == "Ventral"
    in_table = float(read_rows(prediction_page.with_suffix(".tsv"))[2]["R_FFC"])
    assert numbers(tab.inner_text("#area")) == [in_table] == [1.5]

    tab.locator("#legend [aria-pressed=true]").press("Enter")  # removes the curve
    assert "R_FFC" not in tab.inner_text("#legend")
    assert tab.evaluate("document.activeElement.parentElement.id") == "legend"
    tab.keyboard.press("Shift+ArrowLeft")
    assert (tab.locator("#views [aria-pressed=true]").count(), tab.inner_text("#clock")) == (0, "2.0 s")
    best = tab.evaluate("['ffa', 'mt', 'l_v1', 'v1', 'places'].map((query) => findRegions(query)[0].name)")
    assert best == ["FFA", "MT", "L_V1", "V1", "PPA"]
    assert tab.evaluate("data.atlas.names.filter((name) => findRegions(name)[0].name !== name)") == []


def test_the_square_is_the_part_of_the_frame_that_the_encoder_gets(show, prediction_page):
    from tribe.engine.extractors.video.frames import resize_and_crop

    tab = show(prediction_page)
    width, height = tab.evaluate("[stimuli[0].image.naturalWidth, stimuli[0].image.naturalHeight]")
    x, y, side = (float(tab.get_attribute(".picture rect", name)) for name in ("x", "y", "width"))
    rows, columns = np.mgrid[:height, :width]
    frame = np.stack([255 * columns / width, 255 * rows / height, 0 * rows], axis=-1).round().astype(np.uint8)
    corners = resize_and_crop(frame, 256).pixels[[0, -1], [0, -1], :2] / 255 * (width, height)
    np.testing.assert_allclose(corners, [[x, y], [x + side, y + side]], atol=3)

    tab.evaluate(
        "void (window.graphics = panels[0].brain.gl.getExtension('WEBGL_lose_context')).loseContext()"
    )
    tab.wait_for_selector(".failure:has-text('lost its WebGL context')")
    tab.evaluate("graphics.restoreContext()")
    tab.wait_for_selector(".failure", state="hidden")
    assert pixels(tab, ".scene").max() > 140


@pytest.mark.parametrize(
    ("provenance", "caption"),
    [(Provenance(framing="whole"), "whole picture"), (Provenance(modalities=("audio",)), "not given")],
)
def test_no_square_is_drawn_unless_the_model_saw_just_that(film, provenance, caption):
    data = page_media.embed(Prediction(noise(3), provenance=provenance, stimulus=film)).data
    assert data["square"] is None
    assert caption in data["seen"]


def test_an_excerpt_of_a_difference_plays_at_its_own_times(show, film, tmp_path, monkeypatch):
    monkeypatch.setattr(page_media, "MAX_SOUND_SECONDS", 1)
    a = Prediction(
        np.float32([[1], [2], [4]]) * region_map("L_V1"), stimulus=film, words=[("late", 2.0, 0.5)]
    )
    excerpt = (a - replace(a, data=a.data / 2)).crop(1, 3)
    excerpt.save(tmp_path / "a.html", title=HOSTILE + LONG_NAME, regions="L_V1,MT*", vmax=3)
    tab = show(tmp_path / "a.html", PHONE)
    check_fits(tab, ".picture", ".scene")
    assert tab.inner_text("h1") == HOSTILE + LONG_NAME
    assert tab.inner_text("#headings").startswith("Chosen regions: L_V1, MT*")
    assert (tab.inner_text("#clock"), number_in_picture(tab), tab.inner_text(".words")) == ("1.0 s", 10, "")
    tab.keyboard.press("ArrowRight")
    assert (tab.inner_text("#clock"), number_in_picture(tab), tab.inner_text(".words")) == (
        "2.0 s",
        20,
        "late",
    )
    assert tab.inner_text("#legend button >> nth=0") == "L_V1+2.00"
    for fact in ("ends at 3, as fixed by --vmax", "TR is assumed", "sound is left out", "from 1 to 3 s"):
        assert fact in tab.inner_text("#facts")


def test_a_long_prediction_is_downsampled_and_runs_within_a_notebooks_frame(show, monkeypatch, tmp_path):
    monkeypatch.setattr(page, "MAX_FRAMES", 2)
    prediction = Prediction(np.stack([region_map("L_44")] * 3 + [region_map("R_44")] * 2))
    (tmp_path / "a.html").write_text(prediction._repr_mimebundle_()["text/html"], encoding="utf-8")
    frame = show(tmp_path / "a.html", {"width": 800, "height": 800}).frames[1]
    assert frame.inner_text("#regions button >> nth=0").split()[0] == "44"
    assert frame.get_attribute("#slider", "max") == "5"
    assert "mean of 3 time points" in frame.inner_text("#facts")
    assert frame.locator("#play").bounding_box()["y"] < 730
    frame.fill("#slider", "3")
    assert frame.evaluate(
        "['L_44', 'R_44'].map((name) => panels[0].reading(findRegions(name)[0].members))"
    ) == [
        "+0.00",
        "+1.00",
    ]


# A contrast and an experiment


@both_sizes
def test_a_tap_on_a_contrast_gives_the_name_and_the_tables_value(show, folder, size):
    if not (folder / "contrast.html").exists():
        a = [Prediction(noise(2, seed) + 0.7 * region_map("L_44")) for seed in range(2)]
        tribe.contrast(a, [Prediction(noise(2, seed)) for seed in (2, 3)]).save(folder / "contrast.html")
    tab = show(folder / "contrast.html", size)
    check_fits(tab, ".scene", "#area")
    assert not tab.is_visible("#slider")
    y, x = warm_pixels(tab)[0].mean(axis=0)
    tab.tap(".scene canvas", position={"x": x, "y": y})
    (row,) = (row for row in read_rows(folder / "contrast_regions.tsv") if row["region"] == "L_44")
    assert tab.inner_text("#area").startswith("L_44, ")
    assert numbers(tab.inner_text("#area")) == pytest.approx([float(row["effect"])], abs=0.005)
    facts = tab.inner_text("#facts")
    assert "They hold 2 and 2 stimuli. The test is Welch's t" in facts
    assert not any(python in facts for python in ("[", "None", "True"))


@pytest.fixture(scope="module")
def experiment(folder):
    events = {"onset": range(8, 72, 8), "duration": [1] * 8, "trial_type": ["faces", HOSTILE] * 4}
    data = noise(80)
    data[8:72:16] += region_map("R_FFC")
    data[16:72:16] += 2 * region_map("L_PHA1")
    run = Prediction(data)
    plan = ContrastPlan.plan(read_events(events, to_present=False), None, "onset", 0.05)
    result = Experiment(plan.fit(Sampling.of(run)), run, [])
    result.save(folder / "experiment", formats="npz")
    return result


@both_sizes
def test_an_experiments_report_shows_each_contrast_with_its_curves(show, folder, experiment, size):
    tab = show(folder / "experiment" / "report.html", size)
    assert tab.locator("#contrast option").all_text_contents() == [f"{HOSTILE} - faces", f"faces - {HOSTILE}"]
    assert tab.inner_text("#area").startswith("L_PHA1, parahippocampal")
    tab.select_option("#contrast", index=1)
    tab.select_option("#map", "t")
    check_fits(tab, ".scene", "#chart")
    assert tab.inner_text("#title") == f"t of faces - {HOSTILE}"
    assert tab.evaluate("data.atlas.names[labels[panels[0].frames.indexOf(127)]]") == "R_FFC"
    table = experiment[f"faces - {HOSTILE}"].regions("hcp", "R_FFC")
    first = tab.inner_text("#regions button >> nth=0")
    assert (first.split()[0], numbers(first)[0]) == ("R_FFC", pytest.approx(table["t"][0], abs=0.005))
    tab.locator("#regions button", has_text="L_PHA1").press("Enter")
    assert "effect -2, 95% CI" in tab.inner_text("#area")
    assert numbers(" ".join(tab.locator("#legend .value").all_text_contents())) == [0, 2]
    curve = tab.evaluate("conditionCurve(conditions[0], 0).series")
    np.testing.assert_allclose(curve[3:6], [0, 2, 0], atol=0.01)
