"""Use every kind of page in headless Chromium, at a desktop's size and a phone's. They share one browser."""

import csv
import re
from dataclasses import replace

import numpy as np
import pytest

import tribe
from browser import DESKTOP, HOSTILE, PHONE, check_fits, find, numbers, open_tab, pixels, region_map
from checkpoints import random_features
from synthetic_media import number_shown, write_film
from tribe import Prediction
from tribe.analysis.conditions import ContrastPlan
from tribe.analysis.estimates import Sampling
from tribe.analysis.experiments import Experiment
from tribe.core.provenance import Provenance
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
    tab.fill("#search", "hippocampus")
    assert "mostly on the medial wall: L_H, R_H." in tab.inner_text("#matches")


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
    assert "It has 8 trials in 80 s." in tab.inner_text("#facts")
    assert "None" not in tab.title() + tab.inner_text("#facts")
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


# A comparison


@pytest.fixture(scope="module")
def comparison_page(folder):
    """B's content comes 2 s later. The largest difference lies in a biased edge, and the next at 6 s."""
    a = noise(12)
    b = np.concatenate([noise(2, seed=1), a])
    a[1] += 3 * region_map("L_V1")
    a[6] += 0.5 * region_map("L_44")
    b[8] -= 1.5 * region_map("L_44")
    film = write_film(folder / "slow.mp4", 14, fps=2)
    sides = [
        Prediction(data, provenance=Provenance("lab/weights", stimulus=name), stimulus=film, words=[word])
        for data, name, word in ((a, HOSTILE, ("first", 6.0, 0.5)), (b, "b.mp4", ("second", 8.0, 0.5)))
    ]
    tribe.compare(*sides, offset=2).save(folder / "ab.html", folder / "ab.tsv")
    return folder / "ab.html"


@both_sizes
def test_a_comparison_opens_where_the_two_differ_most(show, comparison_page, size):
    tab = show(comparison_page, size)
    check_fits(tab, ".picture >> nth=1", "#panels")
    table = {
        (row["region"], float(row["time"])): [float(row[name]) for name in ("a", "b", "difference")]
        for row in read_rows(comparison_page.with_suffix(".tsv"))
    }
    assert (tab.inner_text("#clock"), tab.inner_text("#finding button").split()[0]) == ("6.0 s", "L_44")
    assert numbers(tab.inner_text("#area span")) == pytest.approx(table["L_44", 6], abs=0.006)
    assert numbers(tab.inner_text("#legend")) == pytest.approx([0.5, -1.5], abs=0.01)
    assert [number_in_picture(tab, f".picture >> nth={side}") for side in (0, 1)] == [12, 16]
    assert [text.strip() for text in tab.locator(".words").all_text_contents()] == ["first", "second"]
    assert tab.inner_text(".caption >> nth=1") == "B: b.mp4 at 8.0 s"
    colours = tab.evaluate(
        "panels.map(({ frames }) => frames[6 * VERTICES + outline.indexOf(1)] * data.limit / 127)"
    )
    assert colours == pytest.approx([0.5, -1.5, 2], abs=0.05)  # all three are on the one scale
    for remark in ("2 s of B", "no test of significance", "not ranked"):
        assert remark in tab.inner_text("#more")
    assert not any(python in tab.inner_text("#facts") for python in ("[", "None", "True", "False"))

    find(tab, "L_V1")
    tab.fill("#slider", "1")
    assert numbers(tab.inner_text("#area span")) == pytest.approx(table["L_V1", 1], abs=0.006)
    tab.locator("#finding button").press("Enter")
    assert (tab.inner_text("#clock"), tab.inner_text("#area").split(",")[0]) == ("6.0 s", "L_44")
    tab.click("text=Sound B")
    assert tab.evaluate("audible.map(({ audio }) => audio.muted)") == [True, False]


def test_a_comparison_marks_the_changed_features_or_says_that_nothing_differs(show, run, tmp_path):
    features = random_features(24)
    np.savez("a.npz", **features)
    features["video"][..., 12:16] += 1
    np.savez("b.npz", **features)
    assert run("compare", "a.npz", "b.npz", "-o", "ab.html").status == 0
    tab = show(tmp_path / "ab.html", PHONE)
    strip, mark = (tab.locator(f"[aria-label=video]{part}").bounding_box() for part in ("", " button"))
    span = np.array([mark["x"] - strip["x"], mark["width"]]) / strip["width"] * 12
    assert (span, tab.locator(".track button").count()) == (pytest.approx([6, 2], abs=0.05), 1)
    tab.fill("#slider", "0")
    tab.tap(".track button")
    assert tab.inner_text("#clock") == "6.0 s"

    assert run("compare", "a.npz", "a.npz", "-o", "same.html").status == 0
    assert show(tmp_path / "same.html", PHONE).inner_text("#finding") == "The two predictions do not differ."
    assert "leaves out" not in tab.inner_text("#facts")


# An explanation


@pytest.fixture(scope="module")
def explanation_page(folder, cortical_weights):
    words = [("river", 1.0, 0.5), (HOSTILE, 2.0, 0.5), ("bridge", 4.0, 0.5)]
    features = tribe.Features(**random_features(12), words=words)
    tribe.load(cortical_weights, device="cpu").explain(features, regions="STSdp,L_A1").save(
        folder / "why.html", folder / "why.tsv"
    )
    return folder / "why.html"


@both_sizes
def test_an_explanation_shades_each_word_and_second_and_goes_there(show, explanation_page, size):
    tab, rows = show(explanation_page, size), read_rows(explanation_page.with_suffix(".tsv"))
    check_fits(tab, ".scene", "#transcript")
    effects = {(row["modality"], float(row["onset"])): float(row["effect"]) for row in rows}
    largest = max(effects, key=lambda part: abs(effects[part]))
    assert tab.inner_text("#clock") == f"{largest[1]:.1f} s"
    assert numbers(tab.inner_text("#largest button >> nth=0")) == pytest.approx([effects[largest]], rel=0.006)

    def shades(selector):
        """Return each button's opacity, negative where it is blue."""
        styles = tab.locator(selector).evaluate_all("(all) => all.map(({ style }) => style.background)")
        colours = [[*map(float, re.findall(r"[\d.]+", style)), 1.0] for style in styles]
        return [opacity if red > blue else -opacity for red, _, blue, opacity, *_ in colours]

    of_video = np.array([effects["video", second] for second in range(6)])
    assert shades("[aria-label=video] button") == pytest.approx(of_video / abs(effects[largest]), abs=0.01)
    of_words = np.array([effects["text", second] for second in (1, 2, 4)])
    assert shades("#transcript button") == pytest.approx(of_words / abs(of_words).max(), abs=0.01)

    tab.click("#transcript >> text=river")
    assert tab.inner_text("#clock") == "1.0 s"
    tab.keyboard.press("ArrowRight")
    tab.keyboard.press("ArrowRight")
    assert (tab.inner_text("#clock"), tab.inner_text("#transcript [aria-current]")) == ("4.0 s", "bridge")
    assert tab.inner_text("#transcript button >> nth=1") == HOSTILE
    tab.tap("[aria-label=audio] button >> nth=3")
    assert tab.inner_text("#clock") == "3.0 s"
    assert numbers(tab.inner_text("#effect")) == pytest.approx([effects["audio", 3]], rel=0.006)
    assert "does not take out a shot" in tab.inner_text("#limits")
