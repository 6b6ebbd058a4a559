"""The layers share these argument types and checks."""

import torch
from torch import Tensor

from tribe_kernels._common.arguments import check_floats

Device = torch.device | str | None


def check_width(x: Tensor, dim: int) -> None:
    """Raise unless x is a floating-point tensor [..., dim]."""
    check_floats(x=x)
    if x.ndim == 0 or x.shape[-1] != dim:
        raise ValueError(f"x must be [..., {dim}], got {list(x.shape)}")
