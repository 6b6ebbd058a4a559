"""Triton kernels for PyTorch, each with a reference that runs wherever the kernels do not.

This package knows only torch and triton, and imports triton when it first meets an NVIDIA GPU.
"""

from tribe_kernels.modules import GroupedLinear, MoE, RhoRouter, RotaryEmbedding, ScaleNorm, SelfAttention
from tribe_kernels.ops.attention import attention
from tribe_kernels.ops.dispatch import DispatchPlan, combine, dispatch
from tribe_kernels.ops.grouped import grouped_matmul, grouped_matmul_weight_grad
from tribe_kernels.ops.rho import rho_route
from tribe_kernels.ops.rope import rope, rope_tables
from tribe_kernels.ops.route_graph import RouteGraph
from tribe_kernels.ops.scale_norm import scale_norm
from tribe_kernels.ops.topk import topk_route

__all__ = [
    "DispatchPlan",
    "GroupedLinear",
    "MoE",
    "RhoRouter",
    "RotaryEmbedding",
    "RouteGraph",
    "ScaleNorm",
    "SelfAttention",
    "attention",
    "combine",
    "dispatch",
    "grouped_matmul",
    "grouped_matmul_weight_grad",
    "rho_route",
    "rope",
    "rope_tables",
    "scale_norm",
    "topk_route",
]
