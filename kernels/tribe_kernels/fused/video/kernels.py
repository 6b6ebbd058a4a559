"""This set of video ops runs on the Triton kernels, in fp32 or 16 bits."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tribe_kernels._common.tiles import tiling_architecture
from tribe_kernels.fused.brain.plans import plan_for
from tribe_kernels.fused.linear import fused_linear
from tribe_kernels.fused.norm import add_and_normalise as add_layer_norm
from tribe_kernels.fused.video import attention, reference
from tribe_kernels.fused.video.protocol import Layer
from tribe_kernels.fused.video.qkv import project
from tribe_kernels.fused.video.rope import rotate_queries_and_keys

__all__ = ["add_layer_norm", "attend", "feed_forward", "linear_gelu", "self_attention"]


def self_attention(x: Tensor, qkv: Layer, out: Layer, cos: Tensor, sin: Tensor) -> Tensor:
    """Return the output of attention on x."""
    if attention.is_preferred(x, cos.shape[1]):
        mixed = attention.attention(*project(x, qkv[0], qkv[1], cos, sin), x.dtype, tables=(cos, sin))
    else:
        mixed = attend(reference.split_heads(F.linear(x, *qkv), cos), cos, sin)
    return F.linear(mixed, *out)


def attend(qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply RoPE, and then PyTorch's attention. Overwrites `qkv`."""
    rotate_queries_and_keys(qkv, cos, sin)
    return reference.attention(qkv)


def feed_forward(stream: Tensor, update: Tensor, norm: Layer, up: Layer, down: Layer, eps: float) -> None:
    """Add `update` to `stream`, and then the output of the feed-forward layer on the sum.

    cuBLAS adds its product to the stream as it stores it. It cannot add a bias too, so the norm does.
    """
    x = add_layer_norm(stream, update, norm[0], norm[1], eps, update.dtype, add_afterwards=down[1])
    inner = linear_gelu(x, *up)
    if stream.is_cuda and inner.dtype != stream.dtype:
        torch.addmm(stream, inner, down[0].T, out_dtype=stream.dtype, out=stream)
    else:  # fp32, or Triton's interpreter
        stream.addmm_(inner.float(), down[0].T.float())


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return GELU(x·weightᵀ + bias) from one launch, with the tiles of the brain encoder's `up` product."""
    aligned = all(width % 8 == 0 for width in weight.shape)  # TMA needs rows aligned to 16 bytes
    plan = plan_for(tiling_architecture(x.device) if aligned else 0, x.dtype, len(x))
    return fused_linear(x, weight, weight.dtype, plan.up, bias=bias, activate=True)
