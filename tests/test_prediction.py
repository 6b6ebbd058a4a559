import json
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

import tribe
from synthetic_media import write_film
from tribe import Prediction, Provenance, TribeError, TribeWarning
from tribe.outputs.views import captions
from tribe.outputs.views.playback import Playback

WORDS = (("one", 1.0, 0.5), ("two", 5.0, 0.5), ("three", 16.0, 0.5))


def clip(seed, rows=20, width=20484, **made):
    made = {
        "weights": "w",
        "untrained": False,
        "stimulus": f"{seed}.mp4",
        "stimulus_sha256": str(seed),
    } | made
    values = np.random.default_rng(seed).standard_normal((rows, width), np.float32)
    return Prediction(values, provenance=Provenance(**made), words=WORDS)


A, B = clip(0), clip(1)


def test_numpy_sees_the_data_and_copies_only_when_it_must():
    assert np.asarray(A) is A.data
    assert np.asarray(A, copy=False) is A.data
    assert not np.shares_memory(np.array(A), A.data)
    assert np.asarray(A, np.float64).dtype == np.float64
    with pytest.raises(ValueError, match="copy"):
        np.asarray(A, np.float64, copy=False)


@pytest.mark.parametrize("suffix", [".npz", ".npy"])
def test_an_excerpt_keeps_its_times_edges_and_provenance_through_a_file(tmp_path, suffix):
    excerpt = replace(A, ablations={"text": B}).crop(2).crop(4, 10)
    assert np.array_equal(excerpt.ablations["text"].data, B.data[4:10])
    assert [word.text for word in excerpt.words] == ["two"]
    assert captions.lines(excerpt)[0][0].start == 1
    for each in (excerpt, tribe.load_prediction(excerpt.save(tmp_path / f"x{suffix}")[0])):
        assert np.array_equal(each.data, A.data[4:10])
        assert each.times.tolist() == [4, 5, 6, 7, 8, 9]
        assert (each.provenance, each.reliable_span) == (A.provenance, (4, 17))
        assert "from 4 to 10 s" in repr(each)
        assert captions.title(each) == "0.mp4: Excerpt from 4 to 10 s"


def test_export_writes_a_window_with_its_times_in_every_format(run):
    A.save("a.npz")
    outputs = [f"-o{name}" for name in ("x.tsv", "x.nii", "x.dtseries.nii", "x.func.gii", "x.npz")]
    assert run("export", "a.npz", "--window", "4:6", "--resolution", 10, *outputs).status == 0
    assert pd.read_csv("x.tsv", sep="\t")["time"].tolist() == [4, 5]
    assert nibabel.load("x.nii").header["toffset"] == 4
    assert nibabel.load("x.dtseries.nii").header.get_axis(0).time.tolist() == [4, 5]
    for sidecar in (Path("x.json").read_text(), nibabel.load("x.L.func.gii").meta["tribe"]):
        assert json.loads(sidecar)["StartTime"] == 4
        assert "from 4 to 6 s" in json.loads(sidecar)["Description"]
    assert "they cover 4 to 6 s" in run("export", "x.npz", "--window", "8:", "-o", "y.tsv").err


@pytest.mark.parametrize(("start", "tr"), [(0, 2), (4, 2), (4, 1.49), (3, 0.8)])
def test_a_resampled_excerpt_has_the_volumes_of_the_whole(start, tr):
    whole, part = A.resample(tr), A.crop(start, 12).resample(tr)
    inside = (whole.times <= 16 + 1e-9) & ((whole.times >= start + 5 - 1e-9) | (start == 0))
    np.testing.assert_allclose(part.times, whole.times[inside])
    np.testing.assert_allclose(part.data, whole.data[inside], atol=1e-5)
    assert part.reliable_span == (9, 22)
    np.testing.assert_allclose(whole.crop(start, 11.001).times, part.times)


def test_an_excerpt_plays_its_own_part_of_the_stimulus(tmp_path):
    write_film(film := tmp_path / "film.mp4", 6)
    whole = Prediction(A.data[:6])
    assert Playback.of(whole.with_stimulus(film).crop(2, 4)).start == 2
    assert whole.crop(0, 2).with_stimulus(film).duration == pytest.approx(6, abs=0.1)


def test_an_excerpt_is_scored_against_its_own_volumes():
    recording = np.concatenate([B.data[:5], A.data])
    with pytest.warns(TribeWarning, match="mostly chance"):
        result = tribe.score(A.crop(8, 16), recording, tr=1)
    assert (result.r, result.summary()["rows"]) == (pytest.approx(1), 8)
    assert result.maps["r"].description == "Pearson r with the recording"


def test_excerpts_of_one_film_count_apart_unless_they_overlap():
    first, second = [A.crop(4, 6), A.crop(6, 8)], [A.crop(10, 12), A.crop(12, 14), A.crop(13, 15)]
    with pytest.warns(TribeWarning, match="1 of 3 are left out"):
        result = tribe.contrast(first, second)
    assert (result.summary()["a"], result.summary()["b"]) == (2, 2)
    cropped, windowed = tribe.contrast(A.crop(4, 9), B.crop(4, 9)), tribe.contrast(A, B, window=(4, 9))
    assert np.array_equal(cropped.maps["effect"].data, windowed.maps["effect"].data)
    assert "0.mp4 (4 to 9 s) minus 1.mp4 (4 to 9 s)" in repr(cropped.maps["effect"])


def test_a_difference_says_what_it_is_and_keeps_the_marks_of_both(tmp_path):
    marked = clip(
        1, 30, untrained=True, fast=True, fast_error={"video": 0.1}, extractors={"video": "v in fp8"}
    )
    difference = A.crop(4, 10) - marked.crop(4, 10)
    for each in (difference, tribe.load_prediction(difference.save(tmp_path / "x.npz")[0])):
        assert np.array_equal(each.data, A.data[4:10] - marked.data[4:10])
        assert (each.start, each.reliable_span) == (4, (4, 17))
        assert captions.title(each) == "0.mp4 (exact) minus 1.mp4 (fast), from 4 to 10 s"
        assert all(mark in captions.subtitle(each) for mark in ("--fast", "fp8"))
        assert "minus" in repr(each)
        assert "UNTRAINED" in repr(each)


def test_a_difference_shows_only_the_stimulus_and_words_that_both_have(tmp_path):
    a, b = (replace(each, stimulus=tmp_path / each.provenance.stimulus) for each in (A, B))
    different, same = a - replace(b, words=WORDS[:1]), a - a
    assert (different.stimulus, different.words) == (None, None)
    assert (same.stimulus, same.words) == (a.stimulus, a.words)


def test_derived_predictions_merge_only_with_their_like():
    deep_a, deep_b = clip(0, width=8808), clip(1, width=8808)
    merged = (A - B).crop(4, 6).merge((deep_a - deep_b).crop(4, 6))
    assert (merged.data.shape, merged.description) == ((2, 29292), "0.mp4 minus 1.mp4, from 4 to 6 s")
    for other in (deep_a, deep_b - deep_a):
        with pytest.raises(TribeError, match="different quantities"):
            (A - B).merge(other)


@pytest.mark.parametrize(
    ("derive", "message"),
    [
        (lambda: A - clip(1, 1), "20 time points at TR 1 s and 1 time points"),
        (lambda: A.crop(0, 5) - A.crop(5, 10), "from 5 s; `crop` both"),
        (lambda: A - clip(1, width=8808), "20484 and 8808"),
        (lambda: A - B.resample(1), "different clocks"),
        (lambda: A.resample(1) - B.resample(2), "TRs of 1 and 2 s"),
        (lambda: A.crop(0, 1) - tribe.contrast(A, B).maps["effect"], "is no prediction"),
        (lambda: tribe.contrast(A, B).maps["effect"].crop(0, 1), "no time to crop"),
        (lambda: A.crop(10, 4), "a later end"),
        (lambda: A.crop(-1), "seconds from 0"),
        (lambda: A.crop(20, 30), "they cover 0 to 20 s"),
        (lambda: A.crop(4, 5).resample(2), "so short an excerpt"),
    ],
)
def test_what_cannot_be_derived(derive, message):
    with pytest.raises(TribeError, match=message):
        derive()


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_features_come_back_from_their_file(tmp_path, suffix):
    features = tribe.Features(text=np.ones((2, 3, 4)), duration=2, words=WORDS[:1], made_up=True)
    features.save(path := tmp_path / f"x{suffix}")
    loaded = tribe.Features.load(path)
    assert isinstance(loaded, tribe.Features)
    assert np.array_equal(loaded.text, features.text)
    assert (loaded.duration, loaded.words, loaded.made_up, loaded.inputs) == (
        2,
        features.words,
        True,
        (path,),
    )
    with pytest.raises(TribeError, match="this is a prediction"):
        tribe.Features.load(A.crop(0, 1).save(tmp_path / "prediction.npz")[0])
