import math
import random
from functools import partial

import pytest
import torch

import float64_ops
from kernel_checks import AWKWARD, assert_matches, every_dtype, relaid, seeded_cases
from tribe_kernels import RouteGraph, rho_route

pytestmark = pytest.mark.usefixtures("guarded_outputs")


def check(inputs, graph, reads, writes, decay=0.97):
    formula = partial(float64_ops.rho_route, reads=reads, writes=writes, decay=decay)
    assert_matches(
        partial(rho_route, graph=graph.to(inputs[0].device), decay=decay), formula, inputs, terms=1
    )


def check_edges(inputs, sources, targets):
    edges = sources, targets, inputs[0].shape[1], inputs[2].shape[1]
    check(inputs, RouteGraph.from_edges(*edges), *2 * [float64_ops.edge_counts(*edges)])


def draw(randn, batch, n_sources, n_targets, latent, width, dtype=torch.float32):
    shapes = (n_sources, latent), (n_sources, width), (n_targets, latent, width)
    return [randn(batch, *shape, dtype=dtype) for shape in shapes]


@seeded_cases(12)
def test_any_graph_shape_and_layout(randn, seed, dtype):
    rng = random.Random(seed)
    n_sources, n_targets, n_edges = rng.randint(1, 5), rng.randint(1, 5), rng.choice([1, 4, 13])
    inputs = draw(randn, rng.randint(1, 2), n_sources, n_targets, *rng.choices(AWKWARD[:-1], k=2), dtype)
    sources, targets = (rng.choices(range(n), k=n_edges) for n in (n_sources, n_targets))
    check_edges([relaid(x, rng) for x in inputs], sources, targets)


@every_dtype
def test_a_global_node(randn, dtype):
    check_edges(draw(randn, 1, 37, 2, 8, 16, dtype), [*range(37), 0], [1] * 37 + [0])


def test_a_state_wider_than_a_block(randn):
    check_edges(draw(randn, 1, 2, 2, 40, 130), [0, 1, 1], [1, 0, 1])


def test_reads_see_the_old_state_and_a_repeated_edge_counts_twice(served):
    graph = RouteGraph.from_edges([0, 0], [0, 0], n_sources=2, n_targets=2).to(served)
    query, value, rho = torch.tensor([[2.0, 9], [3, 9], [10, 100]], device=served)[:, None, :, None]
    context, next_rho = rho_route(query, value, rho[..., None], graph, 0.5)
    assert context.flatten().tolist() == [2 * 2 * 10, 0]
    assert next_rho.flatten().tolist() == [5 + 2 * 2 * 3, 50]


def test_an_absent_state_is_zeros(randn):
    query, value, rho = draw(randn, 2, 3, 2, 4, 5)
    graph = RouteGraph.from_edges([0, 2], [1, 0], 3, 2).to(query.device)
    context, next_rho = rho_route(query, value, None, graph, 0.9)
    assert not context.any()
    assert torch.equal(next_rho, rho_route(query, value, 0 * rho, graph, 0.9)[1])


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
def test_the_state_may_stay_fp32_under_16_bit_inputs(randn, dtype):
    query, value, rho = draw(randn, 1, 3, 2, 16, 16)
    inputs = [query.to(dtype), value.to(dtype), rho]
    check_edges(inputs, [0, 1, 2], [1, 1, 0])
    graph = RouteGraph.from_edges([], [], 3, 2).to(rho.device)
    context, next_rho = rho_route(*inputs, graph, 1.0)
    assert context.dtype == dtype
    assert torch.equal(next_rho, rho)


def test_nan_travels_along_edges_only(randn):
    query, value, rho = draw(randn, 1, 2, 2, 4, 4)
    query[0, 0], value[0, 0], rho[0, 0] = math.nan, math.nan, math.nan
    context, next_rho = rho_route(
        query, value, rho, RouteGraph.from_edges([1], [1], 2, 2).to(rho.device), 0.9
    )
    assert context.isfinite().all()
    assert next_rho[0, 1].isfinite().all()


@pytest.mark.parametrize("extreme", [1e30, math.inf])
@pytest.mark.parametrize("spoiled", range(3), ids=["query", "value", "rho"])
def test_an_extreme_value_gives_what_the_reference_gives(randn, spoiled, extreme):
    # With positive values nothing cancels, so the order of a sum cannot decide between inf and NaN.
    inputs = [x.abs() for x in draw(randn, 1, 3, 2, 5, 6)]
    inputs[spoiled][0, 1, 2] = extreme
    graph = RouteGraph.from_edges([0, 1, 2], [1, 1, 0], 3, 2).to(inputs[0].device)

    def results(dtype):
        leaves = [x.detach().to(dtype).requires_grad_() for x in inputs]
        outputs = rho_route(*leaves, graph, 0.9)
        gradients = torch.autograd.grad(outputs, leaves, [torch.ones_like(y) for y in outputs])
        return [y.float() for y in (*outputs, *gradients)]

    torch.testing.assert_close(results(torch.float32), results(torch.float64), rtol=5e-6, atol=0)


def test_raw_lists_skip_large_indices_clamp_negative_ones_and_need_not_be_transposes(randn):
    graph = RouteGraph([-3, 2, 4, 99], [1, 2, -5, 2**40, 1], [0, 3, 1], [3, -1, 2])
    reads = float64_ops.edge_counts([0, 1, 2], [1, 0, 1], 3, 2)
    writes = float64_ops.edge_counts([0, 2], [0, 0], 3, 2)
    check(draw(randn, 2, 3, 2, 4, 5), graph, reads, writes)


@pytest.mark.parametrize("empty", range(5), ids=["batch", "sources", "targets", "latent", "width"])
def test_empty(randn, empty):
    sizes = [0 if axis == empty else 2 for axis in range(5)]
    edges = [0, 1] if sizes[1] and sizes[2] else []
    check_edges(draw(randn, *sizes), edges, edges)
