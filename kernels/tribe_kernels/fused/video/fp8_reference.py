"""This set of video ops simulates `fp8` in plain PyTorch.

Tests compare the kernels to it, and it shows the effect of their rounding on any device.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tribe_kernels.fused.video import reference
from tribe_kernels.fused.video.protocol import Layer
from tribe_kernels.fused.video.reference import add_layer_norm, split_heads

__all__ = ["add_layer_norm", "attend", "feed_forward", "linear", "linear_gelu", "self_attention"]

FP8, FP8_MAX = torch.float8_e4m3fn, 448.0
# In int8, each block of this many queries or keys of a head shares one scale.
ROWS_PER_SCALE, SMALLEST_SCALE = 128, 1e-12


def attend(qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply RoPE and attention, rounding queries and keys to int8. Only sm_90 rounds them in `fp8`."""
    qkv_fp32 = qkv.to(torch.float32, copy=True)
    reference.rotate_queries_and_keys(qkv_fp32, cos, sin)
    for block in qkv_fp32[:, :2].split(ROWS_PER_SCALE):
        scale = (block.abs().amax((0, 3), keepdim=True) / 127).clamp(min=SMALLEST_SCALE)
        block.div_(scale).round_().mul_(scale)
    return reference.attention(qkv_fp32.half()).to(FP8)


def linear(x: Tensor, weight: Tensor, bias: Tensor, x_scale: Tensor, weight_scale: Tensor) -> Tensor:
    """Return x_scale·weight_scale·x·weightᵀ + bias, in the dtype of the bias."""
    return (x_scale * weight_scale * F.linear(x.float(), weight.float()) + bias).to(bias.dtype)


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor, factor: float, out_factor: float) -> Tensor:
    """Return out_factor·GELU(factor·x·weightᵀ + bias), in fp8."""
    return (out_factor * F.gelu(factor * F.linear(x.float(), weight.float()) + bias)).to(FP8)


def self_attention(x: Tensor, qkv: Layer, out: Layer, cos: Tensor, sin: Tensor) -> Tensor:
    """Return the output of attention on x."""
    return linear(attend(split_heads(linear(x, *qkv), cos), cos, sin), *out)


def feed_forward(stream: Tensor, update: Tensor, norm: Layer, up: Layer, down: Layer, eps: float) -> Tensor:
    """Add `update` to `stream`, and return the output of the feed-forward layer on the sum."""
    return linear(linear_gelu(add_layer_norm(stream, update, norm[0], norm[1], eps, FP8), *up), *down)
