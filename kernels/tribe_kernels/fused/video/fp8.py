"""This set of video ops gives all four products of a block fp8 (e4m3) operands. It needs sm_89 or later.

The caller scales the gains and weights so that no operand can exceed 448, the largest e4m3 value, and passes
each product the factors that undo this. A normalised row has a known length, so the weights alone give a
bound on every activation. No input can therefore overflow, and no scale has to be measured.

The residual stream stays in fp32, as it does with fp16. `linear_gelu` sums in the tensor cores' own
accumulator, which is narrower than fp32. The other three products are cuBLAS's, and sum in fp32.
"""

import torch
from torch import Tensor

from tribe_kernels._common.tiles import Tiles, is_hopper
from tribe_kernels.fused.linear import fused_linear
from tribe_kernels.fused.norm import add_and_normalise as add_layer_norm
from tribe_kernels.fused.video import attention, kernels, rope
from tribe_kernels.fused.video.fp8_reference import FP8
from tribe_kernels.fused.video.protocol import Layer
from tribe_kernels.fused.video.reference import split_heads

__all__ = ["add_layer_norm", "attend", "feed_forward", "linear", "linear_gelu", "self_attention"]

_HOPPER_TILES = Tiles(128, 128, 128, warps=8, registers=128, tma=True, tma_out=True)
_OTHER_TILES = Tiles(128, 128, 64, warps=8)


def attend(qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply RoPE and attention to the bf16 `qkv`, and return fp8. This may overwrite `qkv`.

    On sm_90, queries and keys are rounded to int8, which is as fast there as e4m3 and more precise. The
    softmax weights and the values stay in bf16, for its range. Other cards use PyTorch's attention, in bf16.
    """
    if not attention.is_preferred(qkv, qkv.shape[3]):
        return kernels.attend(qkv, cos, sin).to(FP8)
    rounded, scales = rope.rotate_to_int8(qkv, cos, sin)
    q, k = rounded.flatten(2).unbind(1)
    return attention.attention(q, k, qkv[:, 2].flatten(1), FP8, scales=scales)


def linear(x: Tensor, weight: Tensor, bias: Tensor, x_scale: Tensor, weight_scale: Tensor) -> Tensor:
    """Return x_scale·weight_scale·x·weightᵀ + bias, in the dtype of the bias."""
    # This is how PyTorch exposes cuBLAS's fp8 product, despite the underscore.
    return torch._scaled_mm(x, weight.T, x_scale, weight_scale, bias, None, bias.dtype)  # noqa: SLF001


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor, factor: float, out_factor: float) -> Tensor:
    """Return out_factor·GELU(factor·x·weightᵀ + bias), in fp8."""
    tiles = _HOPPER_TILES if is_hopper(x.device) else _OTHER_TILES
    return fused_linear(x, weight, x.dtype, tiles, bias=bias, gain=factor, out_gain=out_factor, activate=True)


def self_attention(x: Tensor, qkv: Layer, out: Layer, cos: Tensor, sin: Tensor) -> Tensor:
    """Return the output of attention on x."""
    return linear(attend(split_heads(linear(x, *qkv), cos), cos, sin), *out)


def feed_forward(stream: Tensor, update: Tensor, norm: Layer, up: Layer, down: Layer, eps: float) -> Tensor:
    """Add `update` to `stream`, and return the output of the feed-forward layer on the sum."""
    return linear(linear_gelu(add_layer_norm(stream, update, norm[0], norm[1], eps, FP8), *up), *down)
