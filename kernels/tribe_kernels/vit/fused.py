"""The kernels, under the names that `reference` has."""

from tribe_kernels.vit.mlp import linear_gelu
from tribe_kernels.vit.norm import add_layer_norm
from tribe_kernels.vit.rope import rotate_queries_and_keys

__all__ = ["add_layer_norm", "linear_gelu", "rotate_queries_and_keys"]
