"""The kernels, under the names that `reference` has."""

import torch
from torch import Tensor

from tribe_kernels.vit import attention, reference
from tribe_kernels.vit.mlp import linear_gelu
from tribe_kernels.vit.norm import add_layer_norm
from tribe_kernels.vit.reference import linear
from tribe_kernels.vit.rope import rotate_queries_and_keys

__all__ = ["add_layer_norm", "attend", "linear", "linear_gelu", "rotate_queries_and_keys"]


def attend(qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """It uses `qkv` up."""
    is_ours = attention.wins(qkv)
    rotate_queries_and_keys(qkv, cos, sin, values_to_bf16=is_ours and qkv.dtype == torch.float16)
    if not is_ours:
        return reference.attention(qkv)
    q, k, v = qkv.flatten(2).unbind(1)
    return attention.attention(q, k, v.view(torch.bfloat16))
