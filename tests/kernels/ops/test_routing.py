import math
import random
from functools import partial

import pytest
import torch

import float64_ops
from kernel_checks import AWKWARD, assert_close, assert_matches, every_dtype, relaid, seeded_cases
from tribe_kernels import combine, dispatch, topk_route

pytestmark = pytest.mark.usefixtures("guarded_outputs")


def check_route(logits, k, renormalize):
    expected = logits.argsort(descending=True, stable=True)[:, :k]
    weights, experts = topk_route(logits, k, renormalize=renormalize)
    assert (weights.dtype, experts.dtype) == (logits.dtype, torch.int64)
    assert torch.equal(experts, expected)
    formula = partial(float64_ops.route_weights, experts=expected, renormalize=renormalize)
    assert_close(weights, formula(logits.double()), logits.dtype)
    assert_matches(lambda x: topk_route(x, k, renormalize=renormalize)[0], formula, [logits], terms=0.1)


@seeded_cases(15)
def test_topk_at_any_size_with_ties_to_the_lower_id(randn, seed, dtype):
    rng = random.Random(seed)
    tokens, n_experts = rng.choices(AWKWARD, k=2)
    logits = relaid(randn(tokens, n_experts, dtype=dtype, scale=4).round() / 4, rng)
    check_route(logits, rng.choice([1, min(2, n_experts), min(24, n_experts)]), renormalize=bool(seed % 2))


@pytest.mark.parametrize("n_experts", [4096, 4097])
def test_topk_of_very_many_experts(randn, n_experts):
    check_route(randn(2, n_experts), 3, renormalize=False)


@pytest.mark.parametrize("renormalize", [False, True])
def test_rows_without_a_softmax_keep_nan_weights_and_valid_experts(served, renormalize):
    inf = math.inf
    logits = torch.tensor([[0, 1, math.nan], [0, 1, inf], [-inf] * 3, [-inf, -inf, 1e30]], device=served)
    weights, experts = topk_route(logits, 2, renormalize=renormalize)
    assert weights[:3].isnan().all()
    assert weights[3].tolist() == [1, 0]
    assert experts.tolist() == [[0, 1], [0, 1], [0, 1], [2, 0]]


@every_dtype
@pytest.mark.parametrize("renormalize", [False, True])
def test_large_and_infinite_logits(served, dtype, renormalize):
    big, inf = 30_000, math.inf
    rows = [[big] * 3, [-big] * 3, [big, -big, big], [-big, big, -big], [-inf, big, big], [-inf, -big, -inf]]
    check_route(torch.tensor(rows, dtype=dtype, device=served), 2, renormalize)


def check_plan(x, experts, n_experts):
    rows, plan = dispatch(x, experts, n_experts)
    ids = [e if 0 <= e < n_experts else n_experts for e in experts.flatten().tolist()]
    order = sorted(range(len(ids)), key=ids.__getitem__)
    assert torch.equal(rows, x.repeat_interleave(experts.shape[1], 0)[order])
    assert plan.row_experts.tolist() == sorted(ids)
    assert plan.offsets.tolist() == [
        0,
        *torch.tensor(ids).long().bincount(minlength=n_experts).cumsum(0)[:n_experts].tolist(),
    ]
    assert plan.positions.flatten()[order].tolist() == list(range(len(ids)))
    return order, plan


@seeded_cases(15)
def test_dispatch_sorts_stably_and_combine_sums_back(randn, seed, dtype):
    rng = random.Random(seed)
    (tokens, width, n_experts), k = rng.choices(AWKWARD, k=3), rng.choice([1, 2, 5])
    x = relaid(randn(tokens, width, dtype=dtype), rng)
    ids = torch.tensor(rng.choices(range(-1, n_experts + 1), k=tokens * k), device=x.device).view(tokens, k)
    experts = relaid(ids.to(rng.choice([torch.int64, torch.int32, torch.int16, torch.uint8])), rng)
    order, plan = check_plan(x, experts, n_experts)
    assert_matches(
        lambda x: dispatch(x, experts, n_experts)[0], lambda x: x.repeat_interleave(k, 0)[order], [x], terms=1
    )
    y, weights = (
        randn(tokens * k, width, dtype=dtype),
        randn(tokens, k, dtype=rng.choice([dtype, torch.float32])),
    )
    owners = torch.tensor(order, device=x.device) // k
    assert_matches(
        partial(combine, plan=plan),
        lambda y, w: y.new_zeros(x.shape).index_add(0, owners, y * w.flatten()[order, None]),
        [relaid(y, rng), relaid(weights, rng)],
        terms=1,
    )


@pytest.mark.parametrize(("tokens", "n_experts"), [(16_500, 70), (2500, 1023), (300, 1024)])
def test_dispatch_of_many_tokens_or_experts(randn, tokens, n_experts):
    x = randn(tokens, 1)
    check_plan(x, randn(tokens, 2, scale=n_experts / 2).abs().long(), n_experts)


@every_dtype
def test_rows_wider_than_a_block(randn, dtype):
    x, weights = randn(3, 2050, dtype=dtype), randn(3, 2, dtype=dtype)
    experts = torch.tensor([[1, 0], [0, 2], [2, 1]], device=x.device)

    def there_and_back(x, weights):
        rows, plan = dispatch(x, experts, 3)
        return combine(rows, weights, plan)

    assert_matches(
        there_and_back, lambda x, w: x * w.sum(1, keepdim=True), [x, weights], roundings=2, terms=1
    )


def test_combine_sums_in_fp32(served):
    y = torch.tensor([[2048], [1], [1]], dtype=torch.half, device=served)
    _, plan = dispatch(y[:1], torch.arange(3, device=served)[None], 3)
    assert combine(y, torch.ones_like(y.T), plan).item() == 2050


@pytest.mark.parametrize(("tokens", "width", "k"), [(0, 8, 2), (3, 0, 2), (3, 8, 0)])
def test_empty(randn, tokens, width, k):
    x, weights = randn(tokens, width), randn(tokens, k)
    _, plan = check_plan(x, weights.abs().long(), 4)
    assert_matches(
        lambda x, w: combine(dispatch(x, weights.abs().long(), 4)[0], w, plan),
        lambda x, w: x * w.sum(1, keepdim=True),
        [x, weights],
    )
    check_route(randn(0, 4), 2, renormalize=True)
