import base64
import io
import json
from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image

import tribe
from synthetic_media import number_shown, tag_display_matrix, write_film
from tribe import Prediction, TribeError, TribeWarning, contrast
from tribe.brain.atlas import load_builtin_atlas
from tribe.brain.surface import fsaverage5
from tribe.core.provenance import Provenance
from tribe.outputs.views import picture, raster
from tribe.outputs.views.playback import Playback

PLACEMENTS = raster.arrange_views(picture.BRAIN_BOX, side_by_side=False)


def region_map(*regions):
    atlas = load_builtin_atlas("hcp")
    return np.isin(atlas.labels, [atlas.regions.index(name) for name in regions]).astype(np.float32)


def drawn(tmp_path, data, **options):
    Prediction(np.atleast_2d(data)).save(tmp_path / "a.png", **options)
    return np.asarray(Image.open(tmp_path / "a.png")).astype(int)


def views(pixels):
    """Return each view's part of the picture."""
    return {
        f"{p.side} {p.view}": pixels[round(p.y) - 150 : round(p.y) + 150, round(p.x) - 228 : round(p.x) + 228]
        for p in PLACEMENTS
    }


def warm(pixels):
    return pixels[..., 0].astype(int) - pixels[..., 2] > 60


@pytest.mark.parametrize(
    ("region", "seen_in", "half"),
    [
        ("L_8Av", {"L lateral"}, "left"),
        ("R_8Av", {"R lateral"}, "right"),
        ("L_7m", {"L medial"}, "left"),
        ("R_7m", {"R medial"}, "right"),
    ],
)
def test_an_area_shows_in_the_right_view_and_half(tmp_path, region, seen_in, half):
    seen = {name: warm(part) for name, part in views(drawn(tmp_path, region_map(region))).items()}
    assert {name for name, mask in seen.items() if mask.sum() > 300} == seen_in
    assert (np.nonzero(seen[min(seen_in)])[1].mean() < 228) == (half == "left")


def test_the_ventral_view_shows_the_fusiform_behind_and_hides_the_crown(tmp_path):
    assert np.nonzero(warm(views(drawn(tmp_path, region_map("L_VVC")))["L ventral"]))[1].mean() > 228
    assert not warm(views(drawn(tmp_path, region_map("L_6d")))["L ventral"]).any()


def test_the_wall_is_not_coloured_and_does_not_set_the_scale(tmp_path):
    values = region_map("L_V1") * fsaverage5().cortex
    walled = np.where(fsaverage5().cortex, values, np.float32(50))
    plain, loud = (drawn(tmp_path, data, regions="V1") for data in (values, walled))
    assert np.array_equal(plain, loud)


def test_every_significant_vertex_has_colour(tmp_path):
    noise = np.random.default_rng(0).standard_normal((2, 20, 1, 20484), np.float32)
    a, b = (
        [*map(Prediction, group)]
        for group in (noise[0] + 3 * region_map("L_44") + 90 * region_map("R_44"), noise[1])
    )
    contrast(a, b).save(tmp_path / "x.png")
    shown = [
        warm(views(np.asarray(Image.open(tmp_path / name)))["L lateral"]).sum()
        for name in ("x_t.png", "x_fdr.png")
    ]
    assert shown[0] < 300 < shown[1]


def test_vmax_fixes_the_scale_across_stimuli(tmp_path):
    def lateral(data, **options):
        return views(drawn(tmp_path, data, **options))["L lateral"]

    a, b = region_map("L_44"), region_map("L_44") + 9 * region_map("R_44")
    assert not np.array_equal(lateral(a), lateral(b))
    assert np.array_equal(lateral(a, vmax=2), lateral(b, vmax=2))


@pytest.mark.parametrize(("moment", "sides"), [("peak", "R"), (0.9, "L"), ("1", "R"), ("mean", "LR")])
def test_the_moment_shown(tmp_path, moment, sides):
    parts = views(drawn(tmp_path, [region_map("L_44"), 2 * region_map("R_44")], moment=moment, vmax=1))
    assert "".join(side for side in "LR" if warm(parts[f"{side} lateral"]).any()) == sides


def test_a_moment_past_the_end_is_refused(tmp_path):
    with pytest.raises(TribeError, match="no moment at 1 s"):
        drawn(tmp_path, region_map("L_44"), moment=1)


def test_any_name_can_be_a_title_and_the_picture_carries_its_provenance(tmp_path):
    provenance = Provenance(stimulus="größe\n日本語\udcff" * 40, untrained=True)
    Prediction(np.zeros((2, 20484)), provenance=provenance).save(tmp_path / "a.png", tmp_path / "a.html")
    assert json.loads(Image.open(tmp_path / "a.png").text["tribe"])["Untrained"]


def test_each_modality_has_its_primary_colour(tmp_path):
    areas = {"text": "L_STSdp", "audio": "R_A5", "video": "L_V1"}
    changes = {name: Prediction(-region_map(area)[None], quantity=name) for name, area in areas.items()}
    Prediction(np.ones((1, 20484)), ablations=changes).save(tmp_path / "a.npy")
    parts = views(np.asarray(Image.open(tmp_path / "a_ablate-rgb.png")).astype(int))
    for channel, view in enumerate(("L lateral", "R lateral", "L medial")):
        ordered = np.sort(parts[view], axis=-1)
        leading = parts[view].argmax(axis=-1)[ordered[..., 2] - ordered[..., 1] > 80]
        assert np.bincount(leading).argmax() == channel


def test_the_movie_keeps_brain_stimulus_sound_and_words_in_step(tmp_path):
    film = write_film(tmp_path / "film.mp4", 3)
    words = [("word", 2.0, 0.5)]
    Prediction(
        np.stack([0 * region_map("L_44"), region_map("L_44"), region_map("R_44")]), stimulus=film, words=words
    ).save(tmp_path / "b.mp4")
    with av.open(tmp_path / "b.mp4") as file:
        frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
        file.seek(0)
        sound = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert (len(frames), frames[0].shape) == (72, (720, 1280, 3))
    assert abs(len(sound) / 44100 - 3) < 0.1
    assert abs(np.abs(np.fft.rfft(sound)).argmax() / 3 - 440) < 25
    for second, expected in enumerate([(False, False), (True, False), (False, True)]):
        frame = frames[24 * second]
        assert number_shown(frame[280:320, 320:360]) == 10 * second
        assert (warm(frame[95:555, 660:955]).sum() > 50, warm(frame[95:555, 955:]).sum() > 50) == expected
        assert (frame[512:548, 40:640].max() > 150) == (second == 2)  # the caption, below the stimulus


def test_a_missing_stimulus_gives_a_warning_and_a_movie_without_it(tmp_path):
    with pytest.warns(TribeWarning, match="no such file.*shown without it"):
        Prediction(region_map("L_44")[None], stimulus=tmp_path / "gone.mp4").save(tmp_path / "b.mp4")
    with av.open(tmp_path / "b.mp4") as file:
        assert (file.streams.video[0].frames, len(file.streams.audio)) == (12, 0)


@pytest.mark.parametrize("rough", [False, True])
def test_frames_come_upright_and_on_time(tmp_path, rough):
    tag_display_matrix(film := write_film(tmp_path / "film.mp4", 1, fps=30, sound=False), 0, 1, -1, 0)
    frames = list(Playback.open(film).frames(np.array([0, 0.5, 0.5, 9]), (300, 400), rough=rough))
    assert {frame.size for frame in frames} == {(300, 400)}
    shown = [number_shown(np.asarray(frame)) for frame in frames]
    assert shown == pytest.approx([0, 15, 15, 29], abs=3 if rough else 0)


def test_attaching_a_stimulus_brings_its_words_and_protects_both(tmp_path):
    film = write_film(tmp_path / "film.mp4", 1)
    (tmp_path / "film.tsv").write_text("text\tstart\tduration\nHello\t0.25\t0.5\n")
    attached = Prediction(region_map("L_44")[None]).with_stimulus(film)
    assert attached.words == (("Hello", 0.25, 0.5),)
    for name in ("film.mp4", "film.tsv"):
        with pytest.raises(TribeError, match="is an input"):
            attached.save(tmp_path / name)
    with pytest.raises(TribeError, match="it lasts 1 s, and the prediction 9 s"):
        Prediction(np.ones((9, 20484))).with_stimulus(film)


def test_a_notebook_gets_a_page_a_picture_and_text():
    prediction = Prediction(region_map("L_44")[None])
    shown = prediction._repr_mimebundle_()
    assert Image.open(io.BytesIO(base64.b64decode(shown["image/png"]))).width == 1920
    assert shown["text/html"].startswith("<iframe sandbox")
    assert list(tribe.Prediction(np.ones((1, 50)))._repr_mimebundle_()) == ["text/plain"]
    assert "NaN" in replace(prediction, data=prediction.data * np.nan)._repr_mimebundle_()["text/plain"]
