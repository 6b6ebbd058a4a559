"""The windows of a stimulus give the same result however they are divided into batches."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tribe
import tribe_weights
from checkpoints import random_features
from tribe.engine.network.joining import JoinedWindows
from tribe.engine.network.tiling import window_weights
from tribe.engine.network.windows import Windows


@pytest.fixture(scope="module")
def config(small_weights):
    return tribe_weights.load(small_weights).config


@given(
    steps=st.integers(1, 120),
    tiling=st.sampled_from(["seamless", "reference"]),
    cuts=st.sets(st.integers(1, 10)),
)
def test_any_division_into_batches_gives_the_same_values(config, steps, tiling, cuts):
    windows = Windows.of(tribe.Features(**random_features(steps)), config, tiling=tiling)
    length, count = config.window_rows, len(windows)
    results = np.random.default_rng(steps).standard_normal((count, length, 3), np.float32)
    expected = np.zeros((windows.starts[-1] + length, 3), np.float32)
    for start, result, share in zip(
        windows.starts, results, window_weights(windows.starts, length), strict=True
    ):
        expected[start : start + length] += result * share[:, None]

    joined = JoinedWindows(windows, 3)
    for first, end in pairwise([0, *sorted(cut for cut in cuts if cut < count), count]):
        batch = torch.from_numpy(results[first:end])
        joined.join(first, batch)  # an attempt that ran out of memory later must leave no trace
        joined.store(first, joined.join(first, batch))
    assert np.array_equal(joined.values, expected[: windows.n_time_points])
