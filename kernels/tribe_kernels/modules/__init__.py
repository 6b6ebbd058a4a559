"""These `nn.Module` classes hold the parameters and settings of the ops."""

from tribe_kernels.modules.attention import SelfAttention
from tribe_kernels.modules.moe import GroupedLinear, MoE
from tribe_kernels.modules.norm import ScaleNorm
from tribe_kernels.modules.rho import RhoRouter
from tribe_kernels.modules.rope import RotaryEmbedding

__all__ = ["GroupedLinear", "MoE", "RhoRouter", "RotaryEmbedding", "ScaleNorm", "SelfAttention"]
