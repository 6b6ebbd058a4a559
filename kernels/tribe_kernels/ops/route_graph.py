"""A model saved whole with `torch.save` may name `RouteGraph` by this module, where it once was."""

from tribe_kernels.ops.rho.graph import RouteGraph

__all__ = ["RouteGraph"]
