import itertools
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

import tribe
from tribe import Prediction, TribeError, TribeWarning
from tribe.core.provenance import Provenance
from tribe.inputs.ownership import is_written_by_tribe
from tribe.outputs.context import WriteContext
from tribe.outputs.options import SaveOptions
from tribe.outputs.views import outlines, picture, raster
from tribe.outputs.views.figures import brains, drawing
from tribe.outputs.views.figures.content import Chart, Content, Curve

ATLAS = tribe.atlas("hcp")
NOISE = np.random.default_rng(0).standard_normal((14, 20484), np.float32)
MARKS = Provenance(
    weights="w",
    untrained=True,
    stimulus="a_long_name" * 20 + ".mp4",
    fast_error={"video": 0.2},
    framing="whole",
    extractors={"video": "v in fp8"},
)
TWENTY = "V1,V2,V3,V4,MT,MST,FST,V4t,LO1,LO2,A1,A4,A5,STSdp,STSda,STSvp,44,45,FFC,PHA1"
TITLE = r"$5 <b>&amp; $\frac"


@pytest.fixture(autouse=True)
def _coarse_brains(monkeypatch):
    monkeypatch.setattr(brains, "_PIXELS_PER_POINT", 2)
    monkeypatch.setattr(drawing, "PNG_DPI", 144)


def lit(*regions):
    values = np.zeros((1, 20484), np.float32)
    for region in regions:
        values[0, ATLAS[region]] = 1
    return values


def laid_out(series, listing=None, content=None, **options):
    """Return a figure and its texts, after checking that each is legible, whole and clear of the others."""
    context = WriteContext(series, SaveOptions.parse(**options), "a.pdf", listing=listing)
    with drawing.figure_settings():
        figure = drawing.lay_out(content or picture.figure_content(context), context)
        figure.set_dpi(144)
        renderer = FigureCanvasAgg(figure).get_renderer()
        ticks = (axes.get_xticklabels() + axes.get_yticklabels() for axes in figure.axes if axes.axison)
        texts = [text for text in itertools.chain(figure.texts, *ticks) if text.get_text()]
        boxes = [(text.get_text(), Text.get_window_extent(text, renderer)) for text in texts]
    assert min(text.get_fontsize() for text in texts) >= 6
    assert [name for name, box in boxes if figure.bbox.count_contains(box.corners()) < 4] == []
    assert [(a, b) for (a, one), (b, other) in itertools.combinations(boxes, 2) if one.overlaps(other)] == []
    return figure, [name for name, _ in boxes]


def test_a_crowded_figure_fits_one_column_and_shows_every_label_and_mark():
    figure, texts = laid_out(Prediction(NOISE, provenance=MARKS).crop(2, 12), regions=TWENTY)
    assert figure.get_figwidth() * 25.4 == pytest.approx(85)
    assert {texts.count(name) for name in ("V1", "MT", "STSdp", "FFC", "PHA1")} == {2}
    for mark in ("UNTRAINED", "--fast", "fp8", "whole frame", "from 2 to 12 s", "z-scored BOLD"):
        assert mark in " ".join(texts)


def test_several_moments_fit_two_columns_and_show_their_own_values():
    data = np.concatenate([lit("L_44"), lit(), -lit("R_44"), lit(), lit()]) * 1e-5
    figure, texts = laid_out(Prediction(data), moment="2,0,1,3,4", views="lateral", regions="7m")
    assert figure.get_figwidth() * 25.4 == pytest.approx(180)
    assert [text for text in texts if text.startswith("At")] == [f"At {time} s*" for time in range(5)]
    assert "Hidden or not labelled in these views: L 7m, R 7m" in texts
    redness = [np.subtract(*axes.images[0].get_array().T[::2], dtype=int) for axes in figure.axes[:3]]
    halves = [[half.flat[abs(half).argmax()] for half in np.array_split(each, 2)] for each in redness]
    assert np.sign(halves).tolist() == [[1, 0], [0, 0], [0, -1]]


def test_a_contrast_shows_each_stimulus_and_the_interval_of_its_table():
    a, b = ([Prediction(row[None]) for row in rows] for rows in (NOISE[:4] + lit("L_MT"), NOISE[4:9]))
    result, options = tribe.contrast(a, b), SaveOptions.parse(regions="L_STSdp,L_MT")
    figure, texts = laid_out(result.main_map, result.list_regions(options)[0], regions="L_STSdp,L_MT")
    table, (dots, effects) = result.regions("hcp", "L_MT"), figure.axes[-2:]
    for line, group in zip(dots.lines[1:], (a, b), strict=True):
        x, y = line.get_data()
        assert x[y < 0.5] == pytest.approx([each.data[0, ATLAS["L_MT"]].mean() for each in group], abs=1e-6)
    interval = effects.collections[0].get_segments()[0][:, 0]
    assert interval == pytest.approx([table["ci_low"][0], table["ci_high"][0]])
    assert {"A (n = 4)", "B (n = 5)"} <= set(texts)


def test_a_score_and_a_chart_with_bars_and_labels_are_legible():
    with pytest.warns(TribeWarning, match="mostly chance"):
        score = tribe.score(Prediction(NOISE), NOISE + NOISE[::-1], tr=1, lag=0)
    _, texts = laid_out(score.main_map, score.list_regions(SaveOptions())[0], views="dorsal,posterior")
    assert "r, mean over the region" in texts
    times, values = 10000 + np.arange(14.0), NOISE[:, 0] * 1e-7
    labels = [(time, value, "a word") for time, value in zip(times, values, strict=True)]
    chart = Chart([Curve("text " * 60, times, values, widths=np.ones(14))], "effect", labels=labels)
    assert laid_out(Prediction(NOISE), content=Content("", charts=[chart]))[1].count("a word") >= 8


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    with matplotlib.rc_context({"text.usetex": True, "savefig.facecolor": "red", "pdf.fonttype": 3}):
        before = dict(matplotlib.rcParams.copy())
        paths = (folder / name for name in ("a.pdf", "a.svg", "a.png"))
        Prediction(NOISE[:3]).save(*paths, style="paper", title=TITLE, views="anterior")
        assert dict(matplotlib.rcParams.copy()) == before
    return folder


def test_the_title_is_text_in_an_svg_and_a_png_is_white(saved):
    assert TITLE in [element.text for element in ElementTree.parse(saved / "a.svg").iter()]
    assert b"pixelated" not in (saved / "a.svg").read_bytes()
    assert Image.open(saved / "a.png").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.skipif(not shutil.which("pdffonts"), reason="needs poppler-utils")
def test_a_pdf_holds_real_text_in_an_embedded_truetype_font(saved):
    text, fonts = (
        subprocess.run(command, capture_output=True, text=True, check=True, cwd=saved)
        for command in (["pdftotext", "a.pdf", "-"], ["pdffonts", "a.pdf"])
    )
    assert (TITLE in text.stdout, text.stderr) == (True, "")
    assert fonts.stdout.splitlines()[2].split()[1:5] == ["CID", "TrueType", "Identity-H", "yes"]


@pytest.mark.parametrize("name", ["a.pdf", "a.svg"])
def test_a_figure_is_tribes_own_until_it_is_edited(saved, tmp_path, name):
    assert is_written_by_tribe(saved / name)
    (tmp_path / name).write_bytes((saved / name).read_bytes().replace(b"DejaVu", b"Dejavu", 1))
    with pytest.raises(TribeError, match="--force"):
        Prediction(NOISE).save(tmp_path / name)


def test_a_character_that_no_font_has_is_reported():
    with pytest.warns(TribeWarning, match="no font has"):
        laid_out(Prediction(NOISE), content=Content("\N{EGYPTIAN HIEROGLYPH A001}"))


@pytest.mark.parametrize("style", ["screen", "paper"])
def test_the_threshold_hides_weaker_values_of_either_sign(tmp_path, style):
    def drawn(data):
        options = {"threshold": 0.6, "vmax": 1, "views": "lateral", "regions": "V1"}
        Prediction(data).save(tmp_path / "a.png", style=style, **options)
        return np.asarray(Image.open(tmp_path / "a.png"))

    blank = drawn(lit())
    assert np.array_equal(drawn(0.59 * (lit("L_44") - lit("R_44"))), blank)
    assert not np.array_equal(drawn(-0.65 * lit("R_44")), blank)


def test_an_outline_surrounds_its_area_and_its_label_points_inside():
    box, picture_of_area = (0, 0, 600, 280), np.zeros((280, 600, 4), np.uint8)
    surface = raster.rasterise(raster.arrange_views(box, side_by_side=False), 600)
    areas = outlines.chosen_areas(WriteContext(Prediction(lit()), SaveOptions.parse(regions="R_8Av")))
    borders = outlines.Outlines(areas, surface, (280, 600), 1)
    surface.paint(lit("R_8Av")[0], 2, picture_of_area)
    is_red = picture_of_area[..., 0].astype(int) - picture_of_area[..., 2] > 90
    assert is_red.sum() > 100
    assert borders.inside[is_red].mean() > 0.95
    (label,), left_over = borders.labels(areas, len, 10, box)
    assert (label.text, left_over) == ("8Av", [])
    assert is_red[int(label.point[1]), int(label.point[0])]


def test_the_screen_picture_outlines_only_named_regions(tmp_path):
    def n_white(**options):
        Prediction(lit()).save(tmp_path / "a.png", views="lateral", **options)
        return (np.asarray(Image.open(tmp_path / "a.png"))[200:740, 600:1100].min(axis=2) > 225).sum()

    assert n_white(regions="L_*") == 0
    assert n_white(regions="L_*,L_8Av") > 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o a.pdf --views top", "view 'top' is unknown"),
        ("-o a.pdf --style dark", "style 'dark' is unknown"),
        ("-o a.pdf --threshold -1", "zero or above"),
        ("-o a.pdf --threshold nan", "zero or above"),
        ("-o a.pdf --threshold 2 --vmax 1", "below vmax"),
        ("-o a.pdf --moment 3,peak", "such as 3 or 3,6,9"),
        ("-o a.pdf --moment " + ",".join(map(str, range(13))), "room for 12 moments"),
        ("-o a.npz --title x", "--title is for .png, .pdf, .svg, .mp4, .html"),
        ("-o a.html --views dorsal", "--views is for .png, .pdf, .svg,"),
        ("-o a.md --resolution 3", "--resolution is for"),
    ],
)
def test_a_wrong_option_is_refused_before_the_weights_are_opened(run, arguments, message):
    result = run("predict", "clip.npz", "--weights", "missing/", *arguments.split())
    assert (result.status, message in " ".join(result.err.split())) == (2, True)


def test_every_moment_must_lie_within_the_prediction(tmp_path):
    with pytest.raises(TribeError, match="no moment at 14 s"):
        Prediction(NOISE).save(tmp_path / "a.svg", moment=[3, 14])
