"""From features as users lay them out to the windows that the network reads."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tribe
import tribe_weights
from checkpoints import random_features, write_checkpoint
from tribe import Features, TribeError
from tribe.engine.network.layouts import channels_by_steps
from tribe.engine.network.windows import Windows
from tribe_weights.config import FeatureSize

LAYOUTS = {
    "standard": lambda x: x,
    "channels, steps": lambda x: x.reshape(-1, x.shape[-1]),
    "steps, channels": lambda x: x.reshape(-1, x.shape[-1]).T,
    "steps, groups, width": lambda x: x.transpose(2, 0, 1),
}


@pytest.fixture(scope="module")
def model(small_weights):
    return tribe.load(small_weights, device="cpu")


@pytest.mark.parametrize("batch_axis", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("changes", [{}, {"model.layer_aggregation": "mean"}], ids=["cat", "mean"])
@pytest.mark.parametrize("build_args", [True, False])
def test_every_layout_gives_the_same_prediction(tmp_path, layout, batch_axis, changes, build_args):
    model = tribe.load(write_checkpoint(tmp_path / "w", changes, build_args=build_args), device="cpu")
    features = random_features(31)
    given = {name: LAYOUTS[layout](x).copy() for name, x in features.items()}
    given = {name: x[None] if batch_axis else x for name, x in given.items()}
    assert np.array_equal(model.predict(given).data, model.predict(features).data)


def test_arrays_may_be_read_only_or_stored_backwards(model):
    features = random_features(15)
    views = {name: x[..., ::-1].copy()[..., ::-1] for name, x in features.items()}
    read_only = {name: np.broadcast_to(x, x.shape) for name, x in features.items()}
    for arrays in (views, read_only):
        assert np.array_equal(model.predict(arrays).data, model.predict(features).data)


@given(groups=st.integers(1, 3), width=st.integers(4, 6), steps=st.integers(1, 19), batch_axis=st.booleans())
def test_a_layout_is_read_rightly_or_called_ambiguous(groups, width, steps, batch_axis):
    x = np.arange(groups * width * steps, dtype=np.float32).reshape(groups, width, steps)
    for layout in LAYOUTS.values():
        array = layout(x)[None] if batch_axis else layout(x)
        try:
            got = channels_by_steps("x", array, FeatureSize(groups * width, groups, width), False)
        except TribeError:
            assert array.shape[-2:] == (steps, steps)
        else:
            looks_standard = array.shape[:2] == (groups, width) and array.ndim == 3
            assert np.array_equal(got, (array if looks_standard else x).reshape(groups * width, -1))


def test_a_square_array_is_ambiguous(model):
    with pytest.raises(
        TribeError, match=r"reads as \(groups x width, steps\) and as \(steps, groups x width\)"
    ):
        model.predict({"audio": np.zeros((20, 20))})


def test_steps_first_is_not_mistaken_when_only_the_product_of_the_sizes_is_known():
    x = np.random.default_rng(0).random((2, 10, 10), dtype=np.float32)
    got = channels_by_steps("x", x.transpose(2, 0, 1), FeatureSize(20, None, None), False)
    assert np.array_equal(got, x.reshape(20, 10))


def test_a_wrong_width_says_what_was_expected(model):
    with pytest.raises(
        TribeError, match=r"audio has shape \(2, 11, 5\), but these weights expect \(2, 10, steps\)"
    ):
        model.predict({"audio": np.zeros((2, 11, 5))})


@pytest.mark.parametrize(
    ("duration", "steps", "windows", "rows"),
    [(0.5, 1, 1, 1), (1.001, 2, 1, 2), (3.3, 7, 1, 4), (10, 20, 1, 10), (10.2, 20, 2, 11), (None, 21, 2, 11)],
)
def test_the_duration_sets_rows_and_windows(model, small_weights, duration, steps, windows, rows):
    features = Features(**random_features(steps), duration=duration)
    assert len(Windows.of(features, tribe_weights.load(small_weights).config)) == windows
    assert model.predict(features).times.tolist() == list(range(rows))


def test_a_modality_left_out_still_sets_the_duration(model):
    audio, video = random_features(8)["audio"], random_features(50)["video"]
    prediction = model.predict({"audio": audio, "video": video}, modalities="Audio")
    padded = np.pad(audio, [(0, 0), (0, 0), (0, 42)])
    assert prediction.provenance.modalities == ("audio",)
    assert np.array_equal(prediction.data, model.predict({"audio": padded}).data)


@pytest.mark.parametrize(
    ("modalities", "message"), [("text", "only audio"), ("smell", "unknown"), ([], "unknown")]
)
def test_modalities_that_cannot_be_used_are_errors(model, modalities, message):
    with pytest.raises(TribeError, match=message):
        model.predict({"audio": random_features()["audio"]}, modalities=modalities)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_length_of_an_unused_modality_that_does_not_fit_is_not_guessed(model, layout):
    features = {"audio": random_features(8)["audio"], "video": LAYOUTS[layout](np.ones((2, 99, 50)))}
    with pytest.raises(TribeError, match="video does not fit these weights"):
        model.predict(features, modalities="audio")
    assert len(model.predict(features | {"duration": 25}, modalities="audio").data) == 25
