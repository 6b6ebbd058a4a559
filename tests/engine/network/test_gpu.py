"""What only a real card can show: every plan at full size, graphs, memory, and repeatable bits."""

import gc
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import tribe
import tribe_weights
from checkpoints import random_features
from reference_data import LIMITS, relative_error
from tribe.engine.network.plain import PlainNetwork
from tribe.engine.network.weights import Weights
from tribe.engine.runtime import TORCH_DTYPES, Runtime
from tribe_weights.untrained import FEATURE_DIMS

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def model():
    return tribe.load("untrained")


def test_auto_is_triton_in_fp16(model):
    assert (model.device, model.backend, model.precision) == ("cuda:0", "triton", "fp16")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("architecture", [0, 80, 86, 90])
def test_every_plan_at_full_size_is_right_and_repeats_its_bits(architecture, precision):
    from tribe.engine.network.fused import FusedNetwork
    from tribe_kernels.fused.brain.plans import PLANS

    runtime = Runtime.choose("cuda", "triton", precision)
    if architecture > runtime.architecture:
        pytest.skip("these plans are for a later card")
    checkpoint = tribe_weights.load("untrained")
    fused = FusedNetwork(checkpoint, runtime.device, TORCH_DTYPES[precision], architecture)
    oracle = PlainNetwork(Weights(checkpoint, runtime.device, torch.float64))
    fused.use_subject(0)
    torch.manual_seed(0)
    for fewest_rows in PLANS.get(architecture, [0]):
        windows = max(1, math.ceil(fewest_rows / 200))
        inputs = torch.randn(windows, 11008, 200, device="cuda"), torch.rand(windows, 3, device="cuda") < 0.7
        got, expected = fused(*inputs), oracle.head(oracle.encode(*inputs))
        assert ((got - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < LIMITS[precision]
        assert all(torch.equal(fused(*inputs), got) for _ in range(10))


def test_chained_kernels_in_a_graph_give_the_bits_of_unchained_ones():
    from tribe.engine.graphs import Graphs
    from tribe.engine.network.fused import FusedNetwork
    from tribe_kernels.fused.brain.plans import Plan, plan_for

    runtime = Runtime.choose("cuda", "triton", "fp16")
    if runtime.architecture != 90:
        pytest.skip("only sm_90's plan is chained")
    fused = FusedNetwork(tribe_weights.load("untrained"), runtime.device, torch.float16, 90)
    fused.use_subject(0)
    shipped = plan_for(90, torch.float16, 200)
    unchained = Plan(**{step: replace(tiles, chained=False) for step, tiles in vars(shipped).items()})
    assert unchained != shipped
    torch.manual_seed(0)
    present = torch.ones(1, 3, dtype=torch.bool, device="cuda")
    stimuli = torch.randn(2, 1, 11008, 200, device="cuda")  # in turns, so that a stale read shows
    expected, graphs = [fused(x, present, unchained) for x in stimuli], Graphs(fused, runtime.device)
    assert all(torch.equal(graphs(stimuli[i % 2], present), expected[i % 2]) for i in range(2000))


def test_batches_and_buckets_agree_with_the_plain_network(model):
    features = random_features(67 * 200 - 30, FEATURE_DIMS)  # a batch of 64, then 3 in a bucket of 4
    got = model.predict(features).data
    expected = tribe.load("untrained", backend="torch", precision="fp32").predict(features).data
    assert (np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1)).max() < LIMITS["fp16"]
    model.predict(random_features(800, {"audio": FEATURE_DIMS["audio"]}, seed=1))
    assert np.array_equal(model.predict(features).data, got)


@pytest.mark.parametrize("steps", [200, 67 * 200])
def test_a_prediction_can_be_a_new_threads_first_work(model, steps):
    features = random_features(steps, FEATURE_DIMS)
    expected = model.predict(features).data
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(pool.submit(model.predict, features).result().data, expected)


def test_threads_may_share_a_model(model):
    stimuli = [random_features(100 * (i + 1), FEATURE_DIMS, seed=i) for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.predict, stimuli))
    for stimulus, prediction in zip(stimuli, together, strict=True):
        assert np.array_equal(model.predict(stimulus).data, prediction.data)


def test_another_models_graphs_are_not_collected_during_a_capture(small_weights, monkeypatch):
    from tribe.engine.network.fused import FusedNetwork

    call, features = FusedNetwork.encode, random_features()
    collecting = []

    def watched(*given):
        collecting.append(gc.isenabled() and torch.cuda.is_current_stream_capturing())
        return call(*given)

    monkeypatch.setattr(FusedNetwork, "encode", watched)
    tribe.load(small_weights).predict(features)
    assert (collecting, gc.isenabled()) == ([False, False], True)


def test_a_small_card_takes_smaller_batches(model):
    features = random_features(40 * 200, FEATURE_DIMS)
    expected, limited = model.predict(features).data, tribe.load("untrained")
    gc.collect()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 0.9e9  # the weights and a few windows
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    try:
        with pytest.warns(tribe.TribeWarning, match="short of memory"):
            got = limited.predict(features).data
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert relative_error(got, expected) < LIMITS["fp16"]
