import math

import pytest
import torch

from kernel_checks import assert_close, every_dtype
from tribe_kernels._common.tiles import Tiles, tiling_architecture
from tribe_kernels.fused.video import fp8_reference, reference

kernels = pytest.importorskip("tribe_kernels.fused.video.kernels")
attention = pytest.importorskip("tribe_kernels.fused.video.attention")
rope = pytest.importorskip("tribe_kernels.fused.video.rope")
linear = pytest.importorskip("tribe_kernels.fused.linear")
fp8 = pytest.importorskip("tribe_kernels.fused.video.fp8")
pytestmark = [
    pytest.mark.usefixtures("guarded_outputs"),
    pytest.mark.parametrize("served", ["kernels"], indirect=True),
]


@every_dtype
@pytest.mark.parametrize(("rows", "width"), [(1, 2), (7, 24), (5, 1408), (3, 1024)])
def test_the_stream_takes_the_sum_and_the_result_is_its_norm(randn, rows, width, dtype):
    stream, update = randn(rows, width, scale=30).add_(100), randn(rows, width, dtype=dtype)
    gain, bias = randn(width), randn(width)
    wide = stream.double()
    expected = reference.add_layer_norm(wide, update.double(), gain.double(), bias.double(), 1e-6, wide.dtype)
    got = kernels.add_layer_norm(stream, update, gain, bias, 1e-6, dtype)
    assert got.dtype == dtype
    assert_close(got, expected, dtype)
    assert_close(stream, wide, torch.float32)
    assert torch.equal(kernels.add_layer_norm(stream, None, gain, bias, 1e-6, dtype), got)


@every_dtype
def test_the_feed_forward_layer_goes_into_the_stream(randn, dtype):
    stream, update, norm = randn(130, 24), randn(130, 24, dtype=dtype), (randn(24), randn(24))
    up, down = (
        (randn(a, b, dtype=dtype, scale=b**-0.5), randn(a, dtype=dtype)) for a, b in [(48, 24), (24, 48)]
    )
    layers, expected = ([x.double() for x in layer] for layer in (norm, up, down)), stream.double()
    expected += reference.feed_forward(expected, update.double(), *layers, 1e-6)
    assert kernels.feed_forward(stream, update, norm, up, down, 1e-6) is None
    assert_close(stream, expected, dtype)


@every_dtype
@pytest.mark.parametrize(("rows", "heads"), [(128, 1), (256, 3)])
def test_the_qkv_product_rotates_only_the_keys(randn, served, rows, heads, dtype):
    if served.type == "cuda" and (dtype == torch.float32 or tiling_architecture(served) != 90):
        pytest.skip("its tiles need the shared memory of sm_90, and 16 bits")
    width, angles = 64 * heads, randn(rows, 64, scale=3)
    x, weight, bias = (
        randn(*shape, dtype=dtype) for shape in [(rows, width), (3 * width, width), (3 * width,)]
    )
    plain = reference.split_heads(x.double() @ weight.double().T + bias, angles)
    reference.rotate_queries_and_keys(rotated := plain.clone(), angles.cos().double(), angles.sin().double())
    q, k, v = kernels.project(x, weight, bias, angles.cos(), angles.sin())
    assert v.dtype == (torch.bfloat16 if dtype == torch.float16 else dtype)
    assert_close(q, plain[:, 0].flatten(1), dtype)
    assert_close(k, rotated[:, 1].flatten(1), dtype)
    assert_close(v, plain[:, 2].flatten(1), v.dtype, roundings=1 if served.type == "cuda" else 2)


@every_dtype
@pytest.mark.parametrize(("rows", "heads", "head_dim"), [(1, 1, 2), (7, 2, 12), (3, 22, 64), (2, 9, 80)])
def test_queries_and_keys_turn_and_values_stay(randn, rows, heads, head_dim, dtype):
    qkv, angles = randn(rows, 3, heads, head_dim, dtype=dtype), randn(rows, head_dim, scale=3)
    expected = qkv.double()
    reference.rotate_queries_and_keys(expected, angles.cos().double(), angles.sin().double())
    kernels.rotate_queries_and_keys(qkv, angles.cos(), angles.sin())
    assert_close(qkv, expected, dtype)
    assert torch.equal(qkv[:, 2].double(), expected[:, 2])


@every_dtype
@pytest.mark.parametrize(("rows", "n_in", "n_out"), [(3, 12, 30), (130, 24, 48), (3001, 16, 264)])
def test_the_product_ends_in_bias_and_gelu(randn, rows, n_in, n_out, dtype):
    x, weight, bias = (randn(*shape, dtype=dtype) for shape in [(rows, n_in), (n_out, n_in), (n_out,)])
    expected = reference.linear_gelu(x.double(), weight.double(), bias.double())
    assert_close(kernels.linear_gelu(x, weight, bias), expected, dtype)


def test_the_factors_for_fp8_apply_before_the_bias_and_after_gelu(randn):
    """The operands are fp16 here, so that this runs on any card and in the interpreter."""
    x, weight, bias = randn(70, 48, dtype=torch.half), randn(80, 48, dtype=torch.half), randn(80)
    got = linear.fused_linear(
        x, weight, torch.half, Tiles(64, 64, 64), bias=bias, gain=0.25, out_gain=7.0, activate=True
    )
    expected = 7 * reference.linear_gelu(0.25 * x.double(), weight.double(), bias.double())
    assert_close(got, expected, torch.half)


@pytest.mark.parametrize(
    ("spread", "shift"),
    [(1, 0), (6, 0), (30, 0), (1, -25), (1, -200), (1, 200)],
    ids=["flat", "peaked", "beyond the range of the weights", "low", "far below zero", "far above zero"],
)
def test_attention_is_right_however_far_the_scores_spread(randn, served, spread, shift):
    narrow, wide = (
        (torch.float16, torch.bfloat16) if served.type == "cuda" else (torch.float32, torch.float32)
    )
    qkv, angles = randn(256, 3, 2, 64, dtype=narrow), randn(256, 64, scale=3)
    angles[5], angles[:, :2] = 0, 0
    qkv[:, 0] *= spread
    qkv[200, 1] = 3 * qkv[5, 0] / spread  # a key that outscores all those near its query
    qkv[:, 0, :, 0], qkv[:, 1, :, 0] = shift, 8  # adds `shift` to every score
    qkv[:, 2] = values = qkv[:, 2].to(wide)
    expected = qkv.double()
    reference.rotate_queries_and_keys(expected, angles.cos().double(), angles.sin().double())
    expected[:, 1] = qkv[:, 1]  # the kernel takes the keys as they are
    scale = math.log2(math.e) / 8
    expected[:, 0] = (scale * expected[:, 0]).to(narrow).double() / scale  # and rounds the rotated queries
    q, k, _ = qkv.flatten(2).unbind(1)
    assert_close(
        attention.attention(q, k, values.flatten(1), wide, tables=(angles.cos(), angles.sin())),
        reference.attention(expected),
        wide,
        roundings=max(spread, abs(shift) / 4) if narrow == torch.float32 else 1,
    )


def rescaled(rounded, scales):
    return (
        rounded
        * scales.repeat_interleave(fp8_reference.ROWS_PER_SCALE, 2).permute(2, 0, 1)[..., None].double()
    )


def test_int8_is_the_nearest_step_of_each_block(randn):
    qkv, angles = randn(384, 3, 3, 64, dtype=torch.float16), randn(384, 64, scale=3)
    qkv[128:256] *= 50
    qkv[256:, 1, 2] = 0
    expected = qkv.double()
    reference.rotate_queries_and_keys(expected, angles.cos().double(), angles.sin().double())
    rounded, scales = rope.rotate_to_int8(qkv, angles.cos(), angles.sin())
    largest = expected[:, :2].unflatten(0, (3, -1)).abs().amax((1, 4)).permute(1, 2, 0)
    torch.testing.assert_close(127 * scales, largest.float())
    steps = rescaled(torch.ones_like(rounded), scales)
    assert ((rescaled(rounded, scales) - expected[:, :2]).abs() < 0.5001 * steps).all()


@pytest.mark.parametrize("spread", [1, 30], ids=["flat", "beyond the range of the weights"])
def test_attention_scales_int8_by_the_scales_of_each_block(randn, served, spread):
    wide = torch.bfloat16 if served.type == "cuda" else torch.float32
    rounded = randn(384, 2, 2, 64, scale=30).clamp(-127, 127).to(torch.int8)
    scales, values = randn(2, 2, 3).abs() / 30 + 0.01, randn(384, 1, 2, 64, dtype=wide)
    scales[1, :, 2] *= spread
    q, k = rounded.flatten(2).unbind(1)
    assert_close(
        attention.attention(q, k, values.flatten(1), wide, scales=scales),
        reference.attention(torch.cat([rescaled(rounded, scales), values], 1)),
        wide,
        roundings=spread if wide == torch.float32 else 1,
    )


@pytest.mark.gpu
@every_dtype
@pytest.mark.parametrize(
    ("rows", "heads", "head_dim"), [(8192, 22, 64), (128, 1, 64), (200, 2, 64), (128, 2, 24)]
)
def test_attending_at_any_size(randn, rows, heads, head_dim, dtype):
    width, angles = heads * head_dim, randn(rows, head_dim, scale=3)
    x = randn(rows, width, dtype=dtype)
    layers = [
        (randn(n, width, dtype=dtype, scale=width**-0.5), randn(n, dtype=dtype)) for n in (3 * width, width)
    ]
    wide = ([part.double() for part in layer] for layer in layers)
    expected = reference.self_attention(x.double(), *wide, angles.cos().double(), angles.sin().double())
    has_bf16_values = dtype == torch.float16 and attention.supports(rows, head_dim)
    got = kernels.self_attention(x, *layers, angles.cos(), angles.sin())
    assert_close(got, expected, torch.bfloat16 if has_bf16_values else dtype, roundings=2)


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "n_in", "n_out"), [(130, 48, 80), (8192, 1408, 6144), (8192, 6144, 1408)])
def test_the_fp8_ops_round_as_their_references(randn, served, rows, n_in, n_out):
    if tiling_architecture(served) < 89:
        pytest.skip("needs fp8")
    stream, update = randn(rows, n_in), randn(rows, n_in, dtype=torch.float16)
    norm, weight = (
        (randn(n_in), randn(n_in), 1e-6, fp8_reference.FP8),
        randn(n_out, n_in).to(fp8_reference.FP8),
    )
    x, unit = fp8_reference.add_layer_norm(stream.clone(), update, *norm), stream.new_tensor(n_in**-0.25)
    for name, arguments in {
        "add_layer_norm": lambda: (stream.clone(), update, *norm),
        "linear": lambda: (x, weight, torch.ones(n_out, device=served).half(), unit, unit),
        "linear_gelu": lambda: (x, weight, torch.ones(n_out, device=served), n_in**-0.5, 7.0),
    }.items():
        got, expected = (getattr(ops, name)(*arguments()).float() for ops in (fp8, fp8_reference))
        # A value next to a tie may round the other way, by up to an eighth.
        assert (got - expected).norm() < 2**-6 * expected.norm(), name


def test_queries_and_keys_round_as_in_the_reference(randn, served, monkeypatch):
    """Without the last rounding to e4m3, which would hide that to int8."""
    monkeypatch.setattr(attention, "is_preferred", lambda *arguments: True)
    for ops in (fp8, fp8_reference):
        monkeypatch.setattr(ops, "FP8", torch.float32)
    qkv = randn(256, 3, 2, 64, dtype=torch.bfloat16 if served.type == "cuda" else torch.float32, scale=2)
    angles = randn(256, 64, scale=3)
    got, expected = (ops.attend(qkv, angles.cos(), angles.sin()) for ops in (fp8, fp8_reference))
    unrounded = reference.attend(qkv.float(), angles.cos(), angles.sin())
    assert 5 * (got - expected).norm() < (unrounded - expected).norm() < 2**-4 * expected.norm()


@pytest.mark.gpu
def test_attention_in_8_bits_rounds_as_its_reference(randn, served):
    if tiling_architecture(served) != 90:
        pytest.skip("only Hopper rounds queries and keys")
    qkv, angles = randn(8192, 3, 22, 64, dtype=torch.bfloat16, scale=2), randn(8192, 64, scale=3)
    got, expected = (ops.attend(qkv, angles.cos(), angles.sin()).float() for ops in (fp8, fp8_reference))
    assert (got - expected).norm() < 2**-6 * expected.norm()


def test_tensors_that_the_kernels_would_misread_are_refused(randn):
    with pytest.raises(ValueError, match="contiguous"):
        kernels.add_layer_norm(randn(4, 8), randn(8, 4).T, randn(8), randn(8), 1e-6, torch.half)
    with pytest.raises(ValueError, match="tables"):
        kernels.rotate_queries_and_keys(randn(4, 3, 2, 8), randn(4, 4), randn(4, 4))
    with pytest.raises(ValueError, match="multiple of 128"):
        rope.rotate_to_int8(randn(4, 3, 2, 8), randn(4, 8), randn(4, 8))
    with pytest.raises(ValueError, match="give scales for int8"):
        attention.attention(*randn(2, 128, 64).to(torch.int8), randn(128, 64), torch.half)
    for scales in (randn(2, 1, 1), randn(2, 2, 2).mT):
        with pytest.raises(ValueError, match="contiguous scales"):
            attention.attention(
                *randn(2, 256, 128).to(torch.int8), randn(256, 128), torch.half, scales=scales
            )
