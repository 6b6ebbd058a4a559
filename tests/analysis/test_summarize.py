import json
import os
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

import tribe
from tribe import Prediction, Provenance, TribeError, TribeWarning
from tribe.analysis import groups, summaries
from tribe.brain.surface import fsaverage5
from tribe.core.spaces import CORTEX
from tribe.outputs.options import SaveOptions


def noise(seed, rows=6, **fields):
    return Prediction(np.random.default_rng(seed).standard_normal((rows, 20484), np.float32), **fields)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{kind}_{name}" for kind in ("moving", "static") for name in ("cat", "dog", "fox")]
    predictions = {name: noise(seed, 4 + seed) for seed, name in enumerate(names)}
    for name, prediction in predictions.items():
        prediction.save(f"out/{name}.npz")
    return predictions


def test_each_prediction_and_region_has_a_row(saved):
    table = pd.DataFrame(tribe.summarize("out", regions="V1,FFC", window=(1, 4)))
    assert list(table) == ["stimulus", "region", "duration", "mean", "peak", "peak_time"]
    expected = [
        (name, region, len(curve), curve[1:4].mean(dtype=float), curve[1:4].max(), 1 + curve[1:4].argmax())
        for name, prediction in saved.items()
        for region, curve in prediction.regions(select="V1,FFC").items()
    ]
    assert list(table.itertuples(index=False, name=None)) == expected


def test_the_command_writes_what_python_returns_and_may_run_again(run, saved):
    for flags, options in [((), {}), (("--rdm",), {"rdm": True})]:
        for _ in range(2):
            result = run("summarize", "out", "-o", "x.csv", "--atlas", "yeo7", "--pooled", "--json", *flags)
            assert json.loads(result.out)["stimuli"] == list(saved)
        expected = pd.DataFrame(tribe.summarize("out", atlas="yeo7", pooled=True, **options))
        pd.testing.assert_frame_equal(pd.read_csv("x.csv"), expected, rtol=1e-6)
    assert "Visual" in tribe.summarize("out", atlas="yeo7", pooled=True)["region"]


def test_the_matrix_is_one_minus_r_also_for_nearly_equal_patterns():
    shared = noise(0, 1).data + 100
    predictions = [Prediction(shared + 1e-3 * noise(seed).data) for seed in (1, 2, 3)]
    table = tribe.summarize(predictions, regions="V1,V2,V3,V4,STS*", window=(2, 5), rdm=True)
    chosen = SaveOptions.parse(regions="V1,V2,V3,V4,STS*").chosen_regions(CORTEX).labels >= 0
    chosen &= fsaverage5().cortex
    means = [each.data[2:5, chosen].mean(axis=0, dtype=float).astype(np.float32) for each in predictions]
    assert table.pop("stimulus (1 - r)") == list(table) == ["0", "1", "2"]
    np.testing.assert_allclose(list(table.values()), squareform(pdist(means, "correlation")), rtol=1e-6)


@pytest.mark.parametrize("rdm", [False, True])
def test_one_prediction_is_in_memory_at_a_time(saved, monkeypatch, rdm):
    arrays, n_alive = [], []

    def load(path):
        n_alive.append(sum(array() is not None for array in arrays))
        prediction = tribe.load_prediction(path)
        owner = prediction.data.base if isinstance(prediction.data.base, np.ndarray) else prediction.data
        arrays.append(weakref.ref(owner))  # any view would keep it alive
        return prediction

    monkeypatch.setattr(groups, "load_prediction", load)
    tribe.summarize("out", rdm=rdm)
    assert n_alive == [0] * 6


def test_a_generator_is_not_held_whole():
    references, n_alive = [], []

    def make(seed):
        n_alive.append(sum(reference() is not None for reference in references))
        references.append(weakref.ref(prediction := noise(seed, 1)))
        return prediction

    assert len(tribe.summarize(map(make, range(6)), regions="L_V1")["mean"]) == 6
    assert max(n_alive) == 1


def test_only_responses_count_and_each_stimulus_once(saved):
    a, b = saved["moving_cat"], noise(9, 4)
    (a - b).save("out/difference.npz", "differences/one.npz")
    tribe.contrast(a, b).save("out/map.npz")
    b.save("out/moving_cat_ablate-text.npz")
    a.save("out/copies/old.npz")
    os.utime("out/copies/old.npz", (1, 1))
    with pytest.warns(TribeWarning, match="each stimulus counts once"):
        assert tribe.summarize("out", regions="L_V1")["stimulus"] == list(saved)
    assert tribe.summarize("differences", regions="L_V1")["stimulus"] == ["one"]
    with pytest.raises(TribeError, match=r"is a response, but out.difference\.npz is a difference"):
        tribe.summarize(["out/static_cat.npz", "out/difference.npz"])


def test_times_are_seconds_of_the_stimulus_on_either_clock():
    prediction = Prediction(np.zeros((12, 20484)) + (np.arange(12) == 7)[:, None])
    for each in (prediction, prediction.resample(1), prediction.crop(5, 11).resample(1)):
        assert tribe.summarize(each, regions="L_V1", window=(5, 9))["peak_time"] == [7]


def test_names_stay_text_and_unique(run):
    for seed, name in enumerate(["=1+1", "a\tb", "stimulus (1 - r)", "x"]):
        noise(seed, 1).save(f"out/{name}.npz")
    noise(9, 1).save("out/x.npy")
    assert run("summarize", *sorted(Path("out").glob("*.np?")), "--rdm", "-o", "x.tsv").status == 0
    table = pd.read_csv("x.tsv", sep="\t", index_col=0)
    assert list(table) == list(table.index) == ["'=1+1", "a\\tb", "stimulus (1 - r) (3)", "x (4)", "x (5)"]


def test_patterns_pair_by_what_their_wildcards_match(run, saved):
    a, b = list(saved.values())[:3], list(saved.values())[3:]
    expected = tribe.contrast(a, b, paired=True).maps["t"].data
    assert run("contrast", "out/moving_*", "out/s[t]atic_???.npz", "-o", "x.npz").status == 0
    assert run("contrast", "out/moving_*", "out/static_*.npz", "--paired", "-o", "x.npz").status == 0
    assert np.array_equal(tribe.load_prediction("x_t.npz").data, expected)
    Path("out/static_fox.npz").rename("out/static_owl.npz")
    with pytest.raises(TribeError, match=r"differ in \['fox', 'owl'\]"):
        tribe.contrast("out/moving_*", "out/static_*", paired=True)


def test_a_real_name_wins_over_a_pattern(saved):
    noise(7).save("out/moving_[cd]*.npz", "set [1]/a.npz")
    assert tribe.summarize("out/moving_[cd]*.npz", regions="L_V1")["stimulus"] == ["moving_[cd]*"]
    assert tribe.summarize("set [1]/*", regions="L_V1")["stimulus"] == ["a"]
    assert tribe.summarize("set*", regions="L_V1")["stimulus"] == ["a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out/flying_*", "no file matches this pattern"),
        ("out out/flying.npz", "no such file or folder"),
        ("out -o x.png", "ends in .tsv or .csv"),
        ("out -o mine.tsv", "was not written by tribe"),
        ("out --window 4:5", "none of its 4 time points starts from 4 to 5 s"),
        ("out --window 4", "must be START:END"),
        ("out --regions V99", "V99"),
        ("out/moving_cat.npz --rdm", "needs from 2 to 7 distinct stimuli, and got 1"),
        ("out out --rdm", "and got 12"),
        ("out flat.npz --rdm", "flat.npz: its mean does not vary"),
        ("flat.npz other.npz", "differ in subject"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(run, saved, monkeypatch, arguments, message):
    monkeypatch.setattr(summaries, "MAX_RDM_STIMULI", 7)
    Path("mine.tsv").write_text("stimulus\tregion\trating\n")
    Prediction(np.ones((1, 20484)), provenance=Provenance(subject="average")).save("flat.npz")
    noise(8, 1, provenance=Provenance(subject="2")).save("other.npz")
    result = run("summarize", *arguments.split(), "-o", "x.tsv")
    assert (result.status, message in " ".join(result.err.split())) == (2, True), result.err
    assert not Path("x.tsv").exists()
