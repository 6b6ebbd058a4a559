"""The MLP's first product, with its bias and GELU applied to each finished tile."""

from torch import Tensor

from tribe_kernels.encoder import linear
from tribe_kernels.encoder.plans import plan_for
from tribe_kernels.tiles import architecture


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    aligned = all(width % 8 == 0 for width in weight.shape)  # else rows are out of TMA's reach
    plan = plan_for(architecture(x.device) if aligned else 0, x.dtype, len(x))
    return linear.linear_gelu(x, weight, bias, tiles=plan.up)
