"""This set of video ops is plain PyTorch. The `torch` backend runs it, and tests compare kernels to it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tribe_kernels.fused.video.protocol import Layer


def add_layer_norm(
    stream: Tensor, update: Tensor | None, gain: Tensor, bias: Tensor, eps: float, dtype: torch.dtype
) -> Tensor:
    """Add any `update` to `stream` in place, and return the sum's LayerNorm."""
    if update is not None:
        stream += update
    return F.layer_norm(stream, gain.shape, gain, bias, eps).to(dtype)


def split_heads(qkv: Tensor, cos: Tensor) -> Tensor:
    """View the product [rows, 3 · width] as [rows, 3, heads, D]. RoPE's table tells D."""
    return qkv.view(len(qkv), 3, -1, cos.shape[1])


def rotate_queries_and_keys(qkv: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Apply RoPE in place to the queries and keys of `qkv` [rows, 3, heads, D]."""
    x = qkv[:, :2]
    partners = torch.stack([-x[..., 1::2], x[..., 0::2]], dim=-1).flatten(-2)
    x.copy_(x * cos[:, None, None] + partners * sin[:, None, None])


def attention(qkv: Tensor) -> Tensor:
    """Apply attention to `qkv` [rows, 3, heads, D], and return [rows, heads · D]."""
    q, k, v = qkv[None].permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v)[0].transpose(0, 1).flatten(1)


def attend(qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply RoPE and attention. Overwrites `qkv`."""
    rotate_queries_and_keys(qkv, cos, sin)
    return attention(qkv)


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return GELU(x·weightᵀ + bias)."""
    return F.gelu(F.linear(x, weight, bias))


def self_attention(x: Tensor, qkv: Layer, out: Layer, cos: Tensor, sin: Tensor) -> Tensor:
    """Return the output of attention on x."""
    return F.linear(attend(split_heads(F.linear(x, *qkv), cos), cos, sin), *out)


def feed_forward(stream: Tensor, update: Tensor, norm: Layer, up: Layer, down: Layer, eps: float) -> Tensor:
    """Add `update` to `stream`, and return the output of the feed-forward layer on the sum."""
    x = add_layer_norm(stream, update, norm[0], norm[1], eps, update.dtype)
    return F.linear(linear_gelu(x, *up), *down)
