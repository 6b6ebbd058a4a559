"""Triton kernels for PyTorch: ScaleNorm, RoPE, attention, mixtures of experts and graph routing.

Each op also has a plain PyTorch reference, which runs wherever the kernels cannot. The package depends only
on torch and Triton, and imports Triton when an op is first called on an NVIDIA GPU.
"""

from tribe_kernels.modules import GroupedLinear, MoE, RhoRouter, RotaryEmbedding, ScaleNorm, SelfAttention
from tribe_kernels.ops.attention.op import attention
from tribe_kernels.ops.moe.balance import load_balancing_loss
from tribe_kernels.ops.moe.dispatch.op import DispatchPlan, combine, dispatch
from tribe_kernels.ops.moe.grouped.op import grouped_matmul, grouped_matmul_weight_grad
from tribe_kernels.ops.moe.topk.op import topk_route
from tribe_kernels.ops.norm.op import scale_norm
from tribe_kernels.ops.rho.graph import RouteGraph
from tribe_kernels.ops.rho.op import rho_route
from tribe_kernels.ops.rope.op import rope, rope_tables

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
    "load_balancing_loss",
    "rho_route",
    "rope",
    "rope_tables",
    "scale_norm",
    "topk_route",
]
