"""The encoder's attention: the forward kernel of `tribe_kernels.attention`, on the caller's tiles."""

import math

import torch
from torch import Tensor

from tribe_kernels.gpu.attention_forward import forward
from tribe_kernels.ops._arguments import empty_by_position
from tribe_kernels.tiles import Tiles


def flash_attention(q: Tensor, k: Tensor, v: Tensor, *, tiles: Tiles) -> Tensor:
    """Attention without a mask. The result is stored as [B, M, H, D], so merging heads copies nothing."""
    if q.ndim != 4 or k.shape != v.shape or k.shape[:2] + k.shape[3:] != q.shape[:2] + q.shape[3:]:
        shapes = ", ".join(str(list(x.shape)) for x in (q, k, v))
        raise ValueError(f"expected q [B, H, M, D] and k, v [B, H, N, D], got {shapes}")
    out = empty_by_position(q, q.shape[3])
    forward(q, k, v, False, 1 / math.sqrt(q.shape[3]), out, None, tiles)
    return out


def flash_attention_reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]), dim=-1) @ v
