"""`model.predict_many`."""

import itertools

import numpy as np
import pytest
import torch

import tribe
from checkpoints import random_features
from reference_data import LIMITS, relative_error
from tribe.engine.network import runner
from tribe.engine.network.plain import PlainNetwork


@pytest.fixture
def paths(tmp_path):
    """Of one to three windows, each with its own modalities."""
    for index in range(12):
        arrays = random_features(1 + 5 * index, seed=index)
        np.savez(tmp_path / f"{index:02}.npz", **dict(list(arrays.items())[index % 3 :]))
    return sorted(tmp_path.glob("*.npz"))


@pytest.fixture
def batches(monkeypatch):
    """The inputs in each batch."""
    seen, stacked = [], runner.stack_windows
    monkeypatch.setitem(runner.MAX_BATCH, "cpu", 64)
    monkeypatch.setattr(
        runner,
        "stack_windows",
        lambda chosen, device: seen.append([id(w) for w, _ in chosen]) or stacked(chosen, device),
    )
    monkeypatch.setattr("tribe.engine.pipeline.LONGEST_WAIT", 999)
    return seen


@pytest.mark.parametrize("precision", LIMITS)
def test_shared_batches_give_each_its_own_result_in_order(small_weights, paths, batches, precision):
    model = tribe.load(small_weights, precision=precision)
    outcomes = list(model.predict_many([paths[0].parent, "absent.npz", paths[0]]))
    assert max(len(set(batch)) for batch in batches) >= 8
    assert [outcome.path.name for outcome in outcomes] == [
        *(path.name for path in paths),
        "absent.npz",
        "00.npz",
    ]
    absent = outcomes.pop(-2)
    assert (absent.prediction, type(absent.error)) == (None, tribe.TribeError)
    for outcome in outcomes:
        alone = model.predict(outcome.path)
        assert relative_error(outcome.prediction.data, alone.data) < LIMITS[precision]
        assert outcome.prediction.provenance == alone.provenance


def test_a_wrong_item_is_an_outcome_too(small_weights, paths, tmp_path):
    (tmp_path / "empty").mkdir()
    model = tribe.load(small_weights)
    outcomes = list(model.predict_many([paths[0], "a\0b", 3, tmp_path / "empty", paths[1]]))
    assert [outcome.error is None for outcome in outcomes] == [True, False, False, False, True]
    assert (outcomes[2].path, "is not a stimulus" in str(outcomes[2].error)) == (None, True)
    assert "nothing to predict" in str(outcomes[3].error)
    assert [outcome.path for outcome in model.predict_many(3)] == [None]


def test_an_endless_source_is_read_only_a_little_ahead(small_weights, paths):
    taken = itertools.count()
    outcomes = tribe.load(small_weights).predict_many(paths[0] for _ in taken)
    assert next(taken) == 0
    assert all(outcome.prediction for outcome in itertools.islice(outcomes, 100))
    assert next(taken) < 140


def test_one_that_overflows_is_recomputed_in_fp32_alone(small_weights, paths, batches):
    np.savez(paths[1], **{name: 1e7 * array for name, array in random_features(4).items()})
    model = tribe.load(small_weights, precision="fp16")
    with pytest.warns(tribe.TribeWarning, match="computed again in fp32"):
        outcomes = list(model.predict_many(paths[:3]))
    assert [outcome.prediction.provenance.precision for outcome in outcomes] == ["fp16", "fp32", "fp16"]
    assert relative_error(outcomes[2].prediction.data, model.predict(paths[2]).data) < LIMITS["fp16"]


def test_running_out_of_memory_shrinks_the_batch_permanently(small_weights, paths, batches, monkeypatch):
    encode = PlainNetwork.encode

    def cramped(*given):
        if len(batches[-1]) > 4:
            raise torch.OutOfMemoryError
        return encode(*given)

    monkeypatch.setattr(PlainNetwork, "encode", cramped)
    with pytest.warns(tribe.TribeWarning, match="short of memory"):
        assert all(
            outcome.prediction for outcome in tribe.load(small_weights, device="cpu").predict_many(paths * 3)
        )
    assert max(map(len, batches[3:])) == 4


def test_paths_features_and_mappings_can_be_mixed(small_weights, paths):
    model, arrays = tribe.load(small_weights), random_features(9)
    stimuli = [tribe.Features(**arrays), paths[3], {"audio": arrays["audio"]}, {"smell": arrays["audio"]}]
    *good, bad = model.predict_many(stimuli)
    assert [outcome.path for outcome in good] == [None, paths[3], None]
    for outcome, stimulus in zip(good, stimuli, strict=False):
        assert relative_error(outcome.prediction.data, model.predict(stimulus).data) < LIMITS[model.precision]
    assert "no key is named text, audio or video" in str(bad.error)
    assert [outcome.error for outcome in model.predict_many(arrays)] == [None]
