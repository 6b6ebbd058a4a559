"""This set of video ops runs on the Triton kernels, in fp32 or 16 bits."""

import torch
from torch import Tensor

from tribe_kernels._common.tiles import tiling_architecture
from tribe_kernels.fused.brain.plans import plan_for
from tribe_kernels.fused.linear import fused_linear
from tribe_kernels.fused.norm import add_and_normalise as add_layer_norm
from tribe_kernels.fused.video import attention, reference
from tribe_kernels.fused.video.reference import linear
from tribe_kernels.fused.video.rope import rotate_queries_and_keys

__all__ = ["add_layer_norm", "attend", "linear", "linear_gelu", "rotate_queries_and_keys"]


def attend(qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply RoPE and attention. Overwrites `qkv`.

    Attention is PyTorch's, except where `attention.is_preferred` chooses the kernel.
    """
    use_kernel = attention.is_preferred(qkv)
    rotate_queries_and_keys(qkv, cos, sin, values_to_bf16=use_kernel and qkv.dtype == torch.float16)
    if not use_kernel:
        return reference.attention(qkv)
    q, k, v = qkv.flatten(2).unbind(1)
    return attention.attention(q, k, v.view(torch.bfloat16))


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return GELU(x·weightᵀ + bias) from one launch, with the tiles of the brain encoder's `up` product."""
    aligned = all(width % 8 == 0 for width in weight.shape)  # TMA needs rows aligned to 16 bytes
    plan = plan_for(tiling_architecture(x.device) if aligned else 0, x.dtype, len(x))
    return fused_linear(x, weight, weight.dtype, plan.up, bias=bias, activate=True)
