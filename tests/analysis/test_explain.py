"""`Model.explain` gives the effects that can be worked out by hand with `predict`."""

import logging
from itertools import count

import numpy as np
import pytest
import torch

import tribe
from checkpoints import random_features, write_checkpoint
from synthetic_media import write_film
from tribe.brain.subcortex import read_subcortex
from tribe.engine.extractors.text.job import TextJob, words_to_steps
from tribe.engine.network.plain import Head, PlainNetwork

ATLAS = tribe.atlas("hcp")
STS = np.r_[ATLAS["L_STSdp"], ATLAS["R_STSdp"]]
ROUNDING = 2e-7  # of a mean of fp32 predictions near 1


@pytest.fixture(scope="module")
def model(cortical_weights):
    return tribe.load(cortical_weights, device="cpu")


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch that the plain network runs."""
    sizes, encode = [], PlainNetwork.encode
    monkeypatch.setattr(
        PlainNetwork, "encode", lambda self, x, present: sizes.append(len(x)) or encode(self, x, present)
    )
    return sizes


def without_second(arrays, modality, second):
    changed = arrays[modality].copy()
    changed[..., 2 * second : 2 * second + 2] = 0 if modality == "text" else changed.mean(-1, keepdims=True)
    return arrays | {modality: changed}


def by_hand(model, arrays, changed, rows=slice(None), vertices=STS, **options):
    before, after = (model.predict(x, **options).data[rows, vertices] for x in (arrays, changed))
    return (before - after).mean(dtype=np.float64)


def effect_of(table, modality, onset):
    rows = zip(table["modality"], table["onset"], table["effect"], strict=True)
    (effect,) = (effect for *key, effect in rows if key == [modality, onset])
    return effect


def check_seconds(model, arrays, table, seconds, **options):
    for modality in arrays:
        for second in seconds:
            expected = by_hand(model, arrays, without_second(arrays, modality, second), **options)
            assert effect_of(table, modality, second) == pytest.approx(expected, rel=1e-3, abs=ROUNDING)
            assert abs(expected) > 50 * ROUNDING


@pytest.mark.parametrize(
    ("steps", "tiling", "window", "seconds"),
    [
        (13, "seamless", None, [0, 6]),  # a padded window, and half a last second
        (47, "seamless", None, [4, 14, 23]),  # in one, three and one of the windows of 10 s
        (47, "reference", None, [10, 23]),
        (47, "seamless", (7, 12), [9, 16]),
    ],
)
def test_seconds_equal_those_worked_out_by_hand(model, steps, tiling, window, seconds):
    arrays, rows = random_features(steps), slice(*window or [None])
    table = model.explain(arrays, regions="STSdp", window=window, tiling=tiling)
    assert list(table) == ["modality", "onset", "duration", "word", "effect"]
    assert (len(table["effect"]), table["duration"][-2:]) == (3 * (steps + 1) // 2, [1, 0.5])
    assert table.target == pytest.approx(
        model.predict(arrays, tiling=tiling).data[rows, STS].mean(), abs=1e-6
    )
    check_seconds(model, arrays, table, seconds, rows=rows, tiling=tiling)


def test_a_film_of_two_windows_equals_its_effects_by_hand(media_weights, monkeypatch, tmp_path):
    model, film = tribe.load(media_weights, device="cpu"), tmp_path / "film.mp4"
    write_film(film, 11, fps=2)
    # The first two share a step, the third crosses a window's end, and the last begins after the film.
    words = [("the", 0.5, 0.2), ("river", 0.6, 0.9), ("opened", 9.4, 1.2), ("never", 10.7, 3)]
    jobs, run = [], TextJob.run
    monkeypatch.setattr(TextJob, "run", lambda self, progress: jobs.append(self) or run(self, progress))
    table = model.explain(film, regions="STSdp", words=words, window=(0, 11))
    ((vectors,), features) = [job.vectors for job in jobs], model.extract(film, words=words)
    assert table["word"][:5] == ["the", "river", "opened", "never", None]
    arrays = features.arrays | {"duration": features.duration}
    for index in range(len(words)):
        others = vectors * (np.arange(len(words)) != index)[:, None, None]
        changed = arrays | {"text": words_to_steps(features.words, others, features.duration)}
        expected = by_hand(model, arrays, changed, slice(11))
        assert table["effect"][index] == pytest.approx(expected, rel=1e-3)
    for modality in ("audio", "video"):
        changed = without_second(arrays, modality, 0)
        expected = by_hand(model, arrays, changed, slice(11))
        assert effect_of(table, modality, 0) == pytest.approx(expected, rel=0.02)


def test_overlapping_regions_count_each_vertex_once_for_the_chosen_subject(tmp_path):
    weights = write_checkpoint(tmp_path / "w", {"model.low_rank_head": None}, outputs=20484, subject_rows=4)
    model, arrays = tribe.load(weights, device="cpu"), random_features(8)
    table = model.explain(arrays, regions="STSdp,both=L_STSdp+L_V1", subject="study/bo")
    check_seconds(model, arrays, table, [1], vertices=np.r_[STS, ATLAS["L_V1"]], subject="study/bo")


def test_regions_may_span_both_sets_of_weights(cortical_weights, subcortical_mask, tmp_path):
    deep = write_checkpoint(tmp_path / "deep", {"data.duration_trs": 6}, outputs=8808)
    model, arrays = tribe.load(cortical_weights, subcortical_weights=deep, device="cpu"), random_features(16)
    region = read_subcortex(subcortical_mask).atlas.entries[0]
    table = model.explain(arrays, regions=["STSdp", region.name], subcortical_mask=subcortical_mask)
    check_seconds(model, arrays, table, [3], vertices=np.r_[STS, 20484 + region.vertices])


def test_a_last_time_point_of_padding_is_left_out(model):
    arrays = random_features(8)
    table = model.explain(tribe.Features(**arrays, duration=4.02), regions="STSdp")
    assert (len(table.prediction.data), len(table["effect"])) == (5, 12)
    check_seconds(model, arrays, table, [3])


def test_seconds_of_text_name_their_words_and_what_changes_nothing_has_no_effect(model, batches):
    text = np.zeros((2, 24, 6), np.float32)
    text[..., 2:4] = 1
    words = [("a", 0.9, 0.2), ("b", 1.5, 0.2)]
    table = model.explain(tribe.Features(text, video=np.full((2, 14, 6), 0.1), words=words), regions="V1")
    assert table["word"] == [None, "a b", None, None, None, None]
    assert (np.flatnonzero(table["effect"]).tolist(), batches) == ([1], [1, 2])
    assert "still picture" in table.limits[-1]
    assert "still picture" not in model.explain(random_features(4), regions="V1").limits[-1]


def test_the_cost_grows_with_the_length_and_a_window_skips_the_rest(model, batches, monkeypatch):
    heads, forward = [], Head.forward
    monkeypatch.setattr(Head, "forward", lambda self, x: heads.append(len(x)) or forward(self, x))

    def count_runs(seconds, window=None):
        batches.clear(), heads.clear()
        table = model.explain({"audio": random_features(2 * seconds)["audio"]}, regions="A1", window=window)
        assert sum(heads) == seconds // 5 - 1  # only for the prediction itself
        return sum(batches) - sum(heads), np.flatnonzero(table["effect"]).tolist()

    # Windows of 10 s start every 5 s. Each runs once unchanged, and once for each of its seconds.
    assert [count_runs(seconds)[0] for seconds in (30, 60)] == [5 * 11, 11 * 11]
    assert count_runs(60, (41, 43)) == (2 * 11, list(range(35, 50)))


def test_running_out_of_memory_halves_the_batch(cortical_weights, model, monkeypatch):
    arrays, encode, calls = random_features(6), PlainNetwork.encode, count()
    expected = model.explain(arrays, regions="STSdp")["effect"]

    def limited(self, features, present):
        if next(calls) > 1 and len(features) > 2:
            raise torch.OutOfMemoryError
        return encode(self, features, present)

    monkeypatch.setattr(PlainNetwork, "encode", limited)
    with pytest.warns(tribe.TribeWarning, match="batches of 2"):
        table = tribe.load(cortical_weights, device="cpu").explain(arrays, regions="STSdp")
    assert table["effect"] == pytest.approx(expected, abs=ROUNDING)


def test_a_16_bit_model_explains_in_fp32_and_builds_that_network_once(cortical_weights, model, monkeypatch):
    arrays, built, build = random_features(4), [], PlainNetwork.__init__
    expected = model.explain(arrays, regions="STSdp")["effect"]
    monkeypatch.setattr(PlainNetwork, "__init__", lambda *arguments: built.append(build(*arguments)))
    rounding = tribe.load(cortical_weights, device="cpu", precision="bf16")
    for _ in range(2):
        table = rounding.explain(arrays, regions="STSdp")
        assert table["effect"] == pytest.approx(expected, abs=ROUNDING)
    assert (len(built), table.prediction.provenance.precision) == (1, "fp32")


def test_progress_and_an_estimate_are_given(model, monkeypatch, caplog):
    clock, reports = count(step=20), []
    monkeypatch.setattr("tribe.engine.explaining.monotonic", lambda: next(clock))
    with caplog.at_level(logging.INFO, "tribe"):
        model.explain(random_features(6), regions="V1", progress=lambda *counts: reports.append(counts))
    assert reports == [(1, 1), (0, 9), (3, 9), (7, 9), (9, 9)]
    assert caplog.messages == ["Explaining runs the network 9 times, which will take about 30 s"]
    clock = count(step=2000)
    with pytest.warns(tribe.TribeWarning, match="about 50 minutes. An NVIDIA GPU"):
        model.explain(random_features(6), regions="V1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regions": None}, "name the regions"),
        ({"regions": "STSdq"}, "STSdq"),
        ({"regions": "V1", "window": (5, 2)}, "later end"),
        ({"regions": "V1", "window": (30, 40)}, "none of its"),
        ({"regions": "V1", "subject": "nobody"}, "subject"),
    ],
)
def test_mistakes_are_refused_before_any_extraction(model, options, message):
    with pytest.raises(tribe.TribeError, match=message):  # these weights could extract nothing
        model.explain(tribe.Stimulus(text="The baker lit his oven."), **options)


@pytest.mark.large
def test_the_fused_network_gives_the_same_effects(device, tmp_path):
    changes = {"model.encoder": {"depth": 1, "heads": 2, "ff_mult": 1}}
    weights, arrays = write_checkpoint(tmp_path / "w", changes, outputs=20484), random_features(3)
    fused, plain = (
        tribe.load(weights, **options).explain(arrays, regions="STSdp")["effect"]
        for options in ({"device": str(device), "backend": "triton"}, {"device": "cpu"})
    )
    assert fused == pytest.approx(plain, rel=1e-3, abs=ROUNDING)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_the_ten_largest_effects_on_a_gpu_agree_with_the_cpu(cortical_weights, model, backend):
    arrays = random_features(47)
    expected = np.array(model.explain(arrays, regions="STSdp")["effect"])
    table = tribe.load(cortical_weights, device="cuda", backend=backend).explain(arrays, regions="STSdp")
    largest = np.argsort(-np.abs(expected))[:10]
    assert np.array(table["effect"])[largest] == pytest.approx(expected[largest], rel=0.02)
