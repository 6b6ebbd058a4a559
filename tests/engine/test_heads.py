import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tribe
from checkpoints import random_features, write_checkpoint
from fitted_heads import planted_head, response_of
from tribe.batch.request import Request
from tribe.core.options import PredictOptions
from tribe.engine.loading import LoadOptions, open_checkpoint
from tribe.engine.network.plain import merge_head
from tribe.engine.network.weights import Weights
from tribe.inputs.heads import open_subject
from tribe.inputs.opening import ReadOptions

FEATURES = random_features(50, seed=1)


@pytest.fixture(scope="module")
def model(small_weights):
    return tribe.load(small_weights, device="cpu")


@pytest.fixture(scope="module")
def head(model):
    return planted_head(model)


@pytest.fixture(scope="module")
def cortical(cortical_weights):
    return tribe.load(cortical_weights, device="cpu")


def test_a_head_and_its_file_predict_the_gain_times_the_average_plus_the_change(model, head, tmp_path):
    path = head.save(tmp_path / "head.safetensors")
    for subject in (head, path, str(path)):
        many = [outcome.prediction for outcome in model.predict_many([FEATURES] * 2, subject=subject)]
        for prediction in (model.predict(FEATURES, subject=subject), *many):
            assert_allclose(prediction.data, response_of(head, model, FEATURES), atol=1e-5)


def test_switching_subjects_leaves_no_trace_and_a_replaced_file_is_read_again(model, head, tmp_path):
    before, other = model.predict(FEATURES).data, planted_head(model, seed=1)
    for each in (head, other, head):
        path = each.save(tmp_path / "head.safetensors")
        assert_allclose(
            model.predict(FEATURES, subject=path).data, response_of(each, model, FEATURES), atol=1e-5
        )
    assert_array_equal(model.predict(FEATURES).data, before)


def test_ablations_and_the_module_use_the_head(model, head):
    without = {name: values for name, values in FEATURES.items() if name != "text"}
    expected = response_of(head, model, FEATURES) - response_of(head, model, without)
    assert_allclose(
        model.predict(FEATURES, subject=head, ablate=True).ablations["text"].data, expected, atol=1e-5
    )
    audio = random_features(20)["audio"]
    responses = model.network(subject=head)(audio=torch.from_numpy(audio)[None])
    assert responses.requires_grad
    assert_allclose(responses[0].detach(), response_of(head, model, {"audio": audio}), atol=1e-5)


def test_rounding_to_16_bits_adds_no_constant_to_a_vertex(small_weights, head):
    shifted, checkpoint = replace(head, centre=head.centre + 10), open_checkpoint(small_weights)
    responses = []
    for dtype in (torch.float32, torch.bfloat16):
        weight, bias = merge_head(Weights(checkpoint, torch.device("cpu"), dtype), shifted)
        responses.append(weight.float() @ torch.tensor(shifted.centre) + bias)
    assert_allclose(*responses, atol=1e-5)


def _check_kernels(weights, device, precision, tolerance):
    plain = tribe.load(weights, device="cpu")
    fused = tribe.load(weights, device=str(device), backend="triton", precision=precision)
    features = random_features(20, seed=1)
    for subject in (planted_head(plain), None, planted_head(plain, seed=1)):
        expected = plain.predict(features, subject=subject).data
        error = fused.predict(features, subject=subject).data - expected
        assert np.linalg.norm(error) < tolerance * np.linalg.norm(expected)


@pytest.mark.large
def test_the_kernels_agree_with_pytorch_as_heads_are_switched(small_weights, device):
    _check_kernels(small_weights, device, "fp16", 5 * torch.finfo(torch.float16).eps)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 5e-3), ("bf16", 4e-2)])
def test_a_replayed_graph_agrees_with_pytorch_as_heads_are_switched(cortical_weights, precision, tolerance):
    _check_kernels(cortical_weights, "cuda", precision, tolerance)


def test_other_weights_refuse_a_head(head, tmp_path):
    other = write_checkpoint(tmp_path / "other", edit=lambda tensors: tensors["predictor.bias"].add_(1))
    with pytest.raises(tribe.TribeError, match=r"fitted for the weights small \(\w{8}\), not for other"):
        tribe.load(other, device="cpu").predict(FEATURES, subject=head)


@pytest.mark.parametrize("name", ["saved.npz", "saved.npy"])
def test_a_saved_prediction_records_the_head_and_its_recordings(model, head, tmp_path, name):
    model.predict(FEATURES, subject=head).save(tmp_path / name)
    saved = tribe.load_prediction(tmp_path / name)
    assert saved.provenance.subject == f"sub-01 (head {head.sha256[:8]})"
    assert (saved.provenance.head_sha256, saved.provenance.fitted_on) == (head.sha256, head.recordings)
    assert (model.predict(FEATURES) - saved).provenance.fitted_on == head.recordings


def test_two_heads_of_one_name_are_different_subjects_in_a_contrast(model, head):
    a, b = (model.predict(FEATURES, subject=each) for each in (head, planted_head(model, seed=1)))
    with pytest.raises(tribe.TribeError, match="differ in subject"):
        tribe.contrast(a, b)


def test_with_subcortical_weights_the_voxels_are_the_average_subjects(cortical_weights, cortical, tmp_path):
    subcortical = write_checkpoint(tmp_path / "subcortical", outputs=8808)
    whole, head = (
        tribe.load(cortical_weights, subcortical_weights=subcortical, device="cpu"),
        planted_head(cortical),
    )
    with pytest.warns(tribe.TribeWarning, match="the subcortex is the average subject's"):
        values = whole.predict(FEATURES, subject=head).data
    assert_allclose(values[:, :20484], response_of(head, cortical, FEATURES), atol=1e-5)
    assert_array_equal(values[:, 20484:], whole.predict(FEATURES).data[:, 20484:])


def test_an_explanation_is_linear_in_the_head(cortical):
    doubled = planted_head(cortical, gain=2, change=np.zeros((96, 20484)))
    average, fitted = (
        np.array(cortical.explain(random_features(6), regions="V1", subject=subject)["effect"])
        for subject in (None, doubled)
    )
    assert_allclose(fitted, 2 * average, atol=1e-6)
    assert np.abs(average).max() > 1e-4


def test_a_folder_is_made_again_when_the_heads_content_changes_but_not_its_path(run, cortical, tmp_path):
    def predict(path):
        result = run(
            "predict", "clip.npz", "-o", "out/", "--format", "npz", "--subject", path, "--bids", "--json"
        )
        assert result.status == 0, result.err
        (output,) = tmp_path.glob("out/sub-01/func/sub-01_*.npz")
        assert json.loads(result.out)["failed"] == 0
        return output.stat().st_mtime_ns, tribe.load_prediction(output).provenance.head_sha256

    head, other = planted_head(cortical), planted_head(cortical, seed=1)
    first = predict(head.save("a.safetensors"))
    assert predict(head.save("copy.safetensors")) == first
    assert (first[1], predict(other.save("a.safetensors"))[1]) == (head.sha256, other.sha256)


def test_a_worker_gets_only_the_heads_path_and_refuses_a_changed_file(model, head, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    opened = open_subject(str(head.save("head.safetensors")))
    request = Request("predict", LoadOptions("untrained"), ReadOptions(), PredictOptions(opened))
    sent = pickle.dumps(request.for_other_processes())
    assert len(sent) < head.change.nbytes / 4
    monkeypatch.chdir(tmp_path.parent)
    subject = pickle.loads(sent).predicting.subject
    assert model.predict(FEATURES, subject=subject).provenance.head_sha256 == head.sha256
    planted_head(model, seed=1).save(tmp_path / "head.safetensors")
    with pytest.raises(tribe.TribeError, match="has changed since the run began"):
        model.predict(FEATURES, subject=subject)


def test_a_head_among_stimuli_is_not_taken_for_features(run, head):
    head.save("head.safetensors")
    assert "give it as --subject" in run("predict", "head.safetensors", "-o", "a.npz").err
    result = run("predict", ".", "-o", "out/", "--format", "npz", "--json")
    assert (result.status, len(json.loads(result.out)["results"])) == (0, 1)


def test_compare_uses_the_head_for_both_stimuli(run, cortical):
    doubled = planted_head(cortical, gain=2, change=np.zeros((96, 20484))).save("head.safetensors")
    np.savez("other.npz", **random_features(5, seed=1))
    assert run("compare", "clip.npz", "other.npz", "-o", "ab.npz", "--subject", doubled).status == 0
    expected = cortical.predict("clip.npz").data - cortical.predict("other.npz").data
    saved = tribe.load_prediction("ab.npz").data
    assert_allclose(saved, 2 * expected[: len(saved)], atol=1e-5)


def test_an_experiment_uses_the_head_and_its_methods_say_so(cortical, media_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, events = tribe.load(media_weights, device="cpu"), ["onset\tduration\ttrial_type\tstim_file"]
    for index, word in enumerate(["cat", "dog", "run", "sit"]):
        Path(f"{word}.txt").write_text(f"the {word}")
        events.append(f"{10 + 10 * index}\t2\t{'noun' if index < 2 else 'verb'}\t{word}.txt")
    Path("events.tsv").write_text("\n".join(events))
    identity = model.predict("cat.txt").provenance.weights_sha256
    head = planted_head(cortical, gain=2, change=np.zeros((96, 20484)), weights_sha256=identity)
    average, fitted = (
        model.experiment("events.tsv", contrasts=["noun - verb"], subject=subject)["noun - verb"]
        for subject in (None, head)
    )
    assert_allclose(fitted.main_map.data, 2 * average.main_map.data, atol=1e-5)
    fitted.save("methods.md")
    assert "The output head was fitted to 2 runs of this subject" in Path("methods.md").read_text("utf-8")
