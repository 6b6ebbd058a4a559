"""The ScaleNorm layer."""

import torch
from torch import Tensor, nn

from tribe_kernels._common.arguments import (
    check_counts,
)
from tribe_kernels.modules.arguments import Device, check_width
from tribe_kernels.ops.norm.op import scale_norm


class ScaleNorm(nn.Module):
    """A layer that applies `scale_norm` with a learned gain, `g`, which starts at 1.

    Parameters
    ----------
    dim : int
        The size of the input's last axis.
    device : torch.device, str or None
        The device on which to create the parameters.
    dtype : torch.dtype or None
        The dtype of the parameters.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> tk.ScaleNorm(4)(torch.tensor([3.0, 0.0, 4.0, 0.0])).detach()
    tensor([1.2000, 0.0000, 1.6000, 0.0000])
    """

    def __init__(self, dim: int, *, device: Device = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        check_counts(dim=dim)
        self.dim = dim
        self.g = nn.Parameter(torch.empty(1, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the gain to 1."""
        nn.init.ones_(self.g)

    def forward(self, x: Tensor) -> Tensor:
        """Scale each row to the length g·√dim.

        Parameters
        ----------
        x : Tensor
            The input, `[..., dim]`.

        Returns
        -------
        Tensor
            The scaled rows, `[..., dim]`.
        """
        check_width(x, self.dim)
        return scale_norm(x, self.g)

    def extra_repr(self) -> str:
        return str(self.dim)
