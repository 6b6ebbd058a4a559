"""Each kernel, with each shipped tile, against its reference in float64: on a GPU or in the interpreter."""

import pytest
import torch
import torch.nn.functional as F

import brain_op_references as references

pytest.importorskip("triton")

from kernel_checks import assert_close
from tribe_kernels.fused.brain import linear, pool, project, residual
from tribe_kernels.fused.brain.plans import PLANS, plan_for
from tribe_kernels.fused.brain.stream import Stream
from tribe_kernels.ops.attention.forward import attention_forward

pytestmark = pytest.mark.usefixtures("guarded_outputs")
HALF_PLANS = [plan for plans in PLANS.values() for plan in plans.values()]
SAFE = plan_for(0, torch.float16, 0)


def case_name(value):
    return str(value)[6:] if isinstance(value, torch.dtype) else f"{value.m}x{value.n}x{value.k}"


def shipped(*steps):
    """Every (dtype, tiles) with which these steps can be launched."""
    half = dict.fromkeys(getattr(plan, step) for plan in HALF_PLANS for step in steps)
    full = dict.fromkeys(getattr(plan_for(0, torch.float32, 0), step) for step in steps)
    cases = [pytest.param(torch.float32, tiles) for tiles in full]
    cases += [pytest.param(torch.float16, tiles) for tiles in half]
    # The interpreter computes bf16 wrongly.
    cases += [pytest.param(torch.bfloat16, tiles, marks=pytest.mark.gpu) for tiles in half]
    return pytest.mark.parametrize(("dtype", "tiles"), cases, ids=case_name)


@pytest.fixture
def randn(device, request):
    tiles = getattr(request.node, "callspec", None) and request.node.callspec.params.get("tiles")
    if tiles and tiles.tma and device.type == "cuda" and torch.cuda.get_device_capability()[0] < 9:
        pytest.skip("these tiles are for sm_90")
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, dtype=torch.float32, scale=1.0: (
        torch.randn(shape, generator=generator).mul(scale).to(device, dtype)
    )


def assert_stream(stream, expected, dtype):
    assert stream.values.dtype == torch.float32
    assert_close(stream.values, expected, torch.float32)
    assert torch.equal(stream.rounded, stream.values.to(dtype))
    torch.testing.assert_close(stream.squares.sum(1), stream.values.square().sum(1))


def in_parts(values, dtype, parts=3):
    squares = torch.stack([part.square().sum(1) for part in values.chunk(parts, dim=1)], dim=1)
    return Stream(values, values.to(dtype), squares)


@shipped("head")
def test_linear(randn, dtype, tiles):
    x, weight, bias = randn(131, 72, dtype=dtype), randn(296, 72, dtype=dtype), randn(296)
    got = linear.linear(x, weight, bias, tiles=tiles)
    assert got.dtype == torch.float32
    assert_close(got, F.linear(x.double(), weight.double(), bias.double()), torch.float32)


def test_linear_reaches_every_tile_of_an_incomplete_band(randn):
    x, weight, bias = randn(11 * 64 - 1, 16, dtype=torch.half), randn(136, 16, dtype=torch.half), randn(136)
    expected = F.linear(x.double(), weight.double(), bias.double())
    assert_close(linear.linear(x, weight, bias, tiles=SAFE.head), expected, torch.float32)


@shipped("up")
def test_norm_linear_gelu(randn, dtype, tiles):
    x, weight, bias = randn(131, 136, scale=3), randn(296, 136, dtype=dtype, scale=0.2), randn(296)
    got = linear.norm_linear_gelu(in_parts(x, dtype), 0.8, weight, bias, tiles=tiles)
    assert_close(got, references.norm_linear_gelu(x.double(), 0.8, weight.double(), bias.double()), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("scale", [0, 1e-14, 1e-3, 5e3])
def test_norm_holds_at_zero_at_its_floor_and_where_squares_pass_fp16(randn, dtype, scale):
    x, weight, bias = randn(3, 72, scale=scale), randn(64, 72, dtype=dtype, scale=0.2), randn(64)
    x = x.to(dtype).float()
    got = linear.norm_linear_gelu(in_parts(x, dtype), 1.2, weight, bias, tiles=plan_for(0, dtype, 0).up)
    assert_close(got, references.norm_linear_gelu(x.double(), 1.2, weight.double(), bias.double()), dtype)


@shipped("qkv")
def test_norm_linear_rope(randn, dtype, tiles):
    x, weight = randn(250, 72), randn(296, 72, dtype=dtype, scale=0.2)
    rotation = linear.Rotation(randn(75).sigmoid() ** 4, steps=200)
    got = linear.norm_linear_rope(in_parts(x, dtype), 1.1, weight, rotation, tiles=tiles)
    assert_close(got, references.norm_linear_rope(x.double(), 1.1, weight.double(), rotation), dtype)


@shipped("output", "down")
@pytest.mark.parametrize("with_bias", [False, True])
def test_residual_linear(randn, dtype, tiles, with_bias):
    x, weight = randn(131, 136, dtype=dtype), randn(152, 136, dtype=dtype, scale=0.1)
    skip, scale, bias = randn(131, 152), randn(152), randn(152) if with_bias else None
    before = skip.clone()
    got = residual.residual_linear(x, weight, bias, in_parts(skip, dtype), scale, tiles=tiles)
    wide = [None if t is None else t.double() for t in (x, weight, bias, skip, scale)]
    assert_stream(got, references.residual_linear(*wide), dtype)
    assert torch.equal(skip, before)


@shipped("project")
@pytest.mark.parametrize("bounds", [(0, 144, 144, 176), (0, 7, 30, 101)], ids=["masked", "unaligned"])
def test_project(randn, device, dtype, tiles, bounds):
    features = randn(2, bounds[-1], 13, dtype=dtype).float()
    present = torch.tensor([[True, bounds[1] != bounds[2], False], [False, False, True]], device=device)
    parts = project.Projectors(
        randn(24, bounds[-1], dtype=dtype, scale=0.1), randn(72), bounds, randn(13, 72)
    )
    wide = project.Projectors(parts.weight.double(), parts.bias.double(), bounds, parts.positions.double())
    got = project.project(features, present, parts, tiles=tiles)
    assert_stream(got, references.project(features.double(), present, wide), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("steps", "n_rows"), [(20, 10), (20, 8), (7, 7), (5, 1), (3, 5)])
def test_norm_pool(randn, dtype, steps, n_rows):
    x = randn(2, steps, 72)
    assert_close(pool.norm_pool(x, 0.9, n_rows, dtype), references.norm_pool(x.double(), 0.9, n_rows), dtype)


def assert_attention(q, k, v, tiles):
    """Check the kernel as the brain encoder launches it, writing the heads side by side."""
    batch, heads, n_queries, head_dim = q.shape
    out = q.new_empty(batch, n_queries, heads, head_dim).transpose(1, 2)
    attention_forward(
        q, k, v, causal=False, scale=head_dim**-0.5, key_lengths=None, out=out, lse=None, tiles=tiles
    )
    expected = torch.softmax(q.double() @ k.double().mT * head_dim**-0.5, dim=-1) @ v.double()
    assert_close(out, expected, q.dtype)


@shipped("attention")
def test_attention_reads_packed_heads_of_144(randn, dtype, tiles):
    q, k, v = randn(1, 200, 3, 2, 144, dtype=dtype, scale=1.5).permute(2, 0, 3, 1, 4)
    assert_attention(q, k, v, tiles)


@pytest.mark.parametrize(
    ("n_queries", "n_keys", "head_dim"), [(1, 1, 8), (7, 67, 48), (67, 13, 72), (5, 64, 64), (3, 33, 104)]
)
def test_attention_at_awkward_sizes(randn, n_queries, n_keys, head_dim):
    q, k, v = (randn(2, 3, n, head_dim, dtype=torch.half) for n in (n_queries, n_keys, n_keys))
    assert_attention(q, k, v, SAFE.attention)


def test_attention_survives_scores_far_beyond_exp(randn):
    q, k, v = (randn(1, 1, 40, 32, dtype=torch.half, scale=scale) for scale in (30, 30, 1))
    assert_attention(q, k, v, SAFE.attention)


def test_wrong_shapes_are_named(randn):
    with pytest.raises(ValueError, match=r"weight \[N, K\], got \[4, 16\] and \[8, 32\]"):
        linear.linear(randn(4, 16), randn(8, 32), randn(8), tiles=SAFE.head)
