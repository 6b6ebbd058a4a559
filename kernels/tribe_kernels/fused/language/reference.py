"""These language ops are plain PyTorch. The `torch` backend runs them, and tests compare kernels to them."""

import torch
import torch.nn.functional as F
from torch import Tensor


def add_rms_norm(stream: Tensor, update: Tensor, gain: Tensor, eps: float) -> Tensor:
    """Add `update` to `stream` in place, and return the sum's RMSNorm in the dtype of `update`."""
    stream += update
    return F.rms_norm(stream, gain.shape, gain, eps).to(update.dtype)


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Apply RoPE in place to `heads` [batch, tokens, heads, D]."""
    (a, b), cos, sin = heads.chunk(2, dim=-1), cos[:, None], sin[:, None]
    heads.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1))


def swiglu(gate_and_up: Tensor) -> Tensor:
    """Return SiLU(gate)·up."""
    gate, up = gate_and_up.chunk(2, dim=-1)
    return F.silu(gate) * up
