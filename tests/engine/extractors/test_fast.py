"""`--fast`: what it approximates, the error that it reports, and how its results are told from exact ones."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import stand_ins
import tribe
from synthetic_media import write_media
from tribe import TribeError, TribeWarning
from tribe.engine.extractors import estimates
from tribe.engine.extractors.text import job as text_job
from tribe.engine.extractors.text.contexts import contexts_of
from tribe.engine.extractors.text.encoder import WordEncoder
from tribe.engine.extractors.video import skipping
from tribe.engine.extractors.video.vjepa import ClipEncoder
from tribe.engine.runtime import Runtime
from tribe.inputs.media.chunks import chunks_of
from tribe.inputs.opening import as_features
from tribe.outputs.views import captions


@pytest.fixture
def model(media_weights):
    return tribe.load(media_weights, precision="fp32")


@pytest.fixture
def film(tmp_path):
    """Give a function that writes a film in which no two clips are alike."""

    def film(name="a.mkv", seconds=6, seed=0):
        frames = np.random.default_rng(seed).integers(
            256, size=(round(4 * seconds), 48, 64, 3), dtype=np.uint8
        )
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        return write_media(path, frames=frames, fps=4)

    return film


def video_of(model, path, **options):
    return model.extract(path, modalities="video", **options)


def test_every_second_clip_and_the_last_are_exact_and_the_rest_interpolated(model, film):
    fast = video_of(model, path := film(), fast=True)
    exact = video_of(model, path)
    kept, skipped = [0, 2, 4, 6, 8, 10, 11], np.array([1, 3, 5, 7, 9])
    np.testing.assert_array_equal(fast.video[..., kept], exact.video[..., kept])
    between = (exact.video[..., skipped - 1] + exact.video[..., skipped + 1]) / 2
    np.testing.assert_array_equal(fast.video[..., skipped], between)
    error = np.sqrt(
        np.mean((fast.video - exact.video)[..., [1, 3, 7, 9]] ** 2) / fast.video.var(axis=2).mean()
    )
    assert (fast.fast_error, exact.fast_error) == ({"video": pytest.approx(error, abs=1e-4)}, None)


@pytest.mark.parametrize(("seconds", "n_encoded"), [(0.5, 1), (1, 2), (15, 20), (60, 65), (600, 647)])
def test_one_skipped_clip_in_sixteen_is_a_probe_and_at_least_four(seconds, n_encoded):
    assert len(skipping.steps_to_encode(chunks_of(seconds), fast=True)) == n_encoded


def test_fast_and_exact_runs_share_encoded_clips_and_never_each_others_results(
    model, media_weights, film, counted
):
    path, uncached = film(seconds=10), tribe.load(media_weights, precision="fp32", cache=False)
    expected = {fast: video_of(uncached, path, fast=fast) for fast in (True, False)}
    calls = counted(ClipEncoder)
    for fast, n_calls in [(True, 15), (True, 15), (False, 20), (True, 20)]:
        features = video_of(model, path, fast=fast)
        np.testing.assert_array_equal(features.video, expected[fast].video)
        assert (len(calls), features.fast_error) == (n_calls, expected[fast].fast_error)


def test_a_long_text_takes_one_pass_for_128_words(model, tmp_path, counted):
    texts = stand_ins.prose(1025 + 128 + 20)
    rows = "".join(f"{text}\t{index / 2}\t0.5\n" for index, text in enumerate(texts))
    (path := tmp_path / "a.tsv").write_text("text\tstart\tduration\n" + rows)
    passes = counted(WordEncoder, "_run_pass")
    fast = model.extract(path, fast=True)
    long_passes = [batch for _, batch, _ in passes if len(batch.ids) > 1000]  # a GPU also warms up
    assert sum(batch.n_rows for batch in long_passes) == 3 + 8  # the eight are probes

    encoder, groups = passes[0][0], passes[0][2]
    text, contexts = contexts_of(texts)

    def alone(index, start_of):
        context = contexts[index]._replace(start=contexts[start_of].start)
        with torch.no_grad():
            return encoder(text, [context], groups)[0].cpu().numpy()

    for index, start_of in {1000: 1000, 1025: 1025, 1152: 1025, 1153: 1153, 1172: 1153}.items():
        np.testing.assert_allclose(fast.text[..., index], alone(index, start_of), atol=2e-5)
    errors = [fast.text[..., index] - alone(index, index) for index in text_job.choose_probes(len(texts))]
    expected = np.sqrt(np.mean(np.square(errors)) / fast.text.var(axis=2).mean())
    assert fast.fast_error == {"text": pytest.approx(expected, abs=1e-4)}


def test_a_short_text_and_an_image_stay_exact(model, tmp_path):
    Image.new("RGB", (40, 40), "red").save(image := tmp_path / "a.png")
    options = {"duration": 3, "words": [("Red", 0.5, 0.4)]}
    fast = model.predict(image, fast=True, **options)
    np.testing.assert_array_equal(fast.data, model.predict(image, **options).data)
    assert (fast.provenance.fast_error, "--fast" in captions.subtitle(fast)) == (None, False)


def test_the_error_is_printed_and_stays_with_the_result(run, media_weights, film):
    options = ["--weights", media_weights, "--modalities", "video"]
    extracted = run("extract", film(), "-o", "a.safetensors", "--fast", *options)
    error = as_features("a.safetensors").fast_error["video"]
    assert f"Error of --fast, against the features' variation over time: video {error:.0%}" in extracted.err
    run("predict", "a.safetensors", "-o", "b.npz", "-o", "b.nii.gz", "-o", "b.html", *options)
    computation = json.loads(Path("b.json").read_text())["Computation"]
    assert (computation["Fast"], computation["FastError"]) == (True, {"video": error})
    assert "approximated by --fast" in captions.subtitle(tribe.load_prediction("b.npz"))
    assert "Error of --fast" in Path("b.html").read_text()


def test_a_folder_is_redone_when_fast_changes_and_a_contrast_refuses_the_mix(run, media_weights, film):
    for seed, name in enumerate(["a/1.mkv", "a/2.mkv", "b/1.mkv", "b/2.mkv"]):
        film(name, 2, seed)

    def predict(folder, *options):
        common = ["--format", "npz", "--weights", media_weights, "--modalities", "video"]
        return run("predict", folder, "-o", f"out-{folder}", *common, *options).err

    assert "Largest error of --fast" in predict("a", "--fast")
    assert "Nothing to do" in predict("a", "--fast")
    predict("b")
    with pytest.raises(TribeError, match="differ in approximation"):
        tribe.contrast("out-a", "out-b")
    assert "--fast" in captions.subtitle(tribe.contrast("out-a", "out-b", mixed=True).maps["effect"])
    assert "2 done" in predict("a")
    assert "--fast" not in captions.subtitle(tribe.contrast("out-a", "out-b").maps["effect"])


def test_a_long_wait_suggests_fast_once(model, film, monkeypatch):
    monkeypatch.setattr(estimates, "FEW_OPERATIONS", 0)
    monkeypatch.setattr(estimates, "operations_per_second", lambda runtime: 1e4)
    if model.device != "cpu":
        pytest.skip("a GPU's estimate has a test of its own")
    with pytest.warns(TribeWarning, match="will take about") as warnings:
        list(model.predict_many([film("a.mkv", 15, 0), film("b.mkv", 15, 1)], modalities="video"))
    assert ["with --fast" in str(warning.message) for warning in warnings] == [True, False]


def test_a_gpu_speaks_of_a_long_wait_only_if_fast_would_shorten_it(monkeypatch, caplog):
    monkeypatch.setattr(estimates, "operations_per_second", lambda runtime: 1e14 / 0.7)
    gpu = Runtime(torch.device("cuda", 0), "torch", "fp16", "")
    with caplog.at_level(logging.INFO, "tribe"):
        for operations, fast_operations in [(5e16, 1e16), (12e16, 12e16), (12e16, 6e16)]:
            estimates.announce_wait(operations, gpu, "film.mp4", fast_operations)
    assert caplog.messages == [
        "film.mp4: the features will take about 20 minutes on this GPU, or 10 minutes with --fast, "
        "which approximates them"
    ]
