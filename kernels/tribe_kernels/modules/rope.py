"""The layer for rotary position embedding."""

from torch import Tensor, nn

from tribe_kernels._common.arguments import check_floats
from tribe_kernels.ops.rope.op import check_rotation, rope, rope_tables


class RotaryEmbedding(nn.Module):
    """A layer that applies `rope` to the first `rotary_dim` channels of each head.

    It builds its tables on every call, because `module.half()` would round stored ones.

    Parameters
    ----------
    rotary_dim : int
        The number of channels to rotate. It must be even.
    base : float
        The base of the frequencies, as in `rope_tables`.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> rotary, x = tk.RotaryEmbedding(16), torch.randn(2, 4, 10, 32)
    >>> torch.allclose(rotary(x[:, :, 7:], start=7), rotary(x)[:, :, 7:], atol=1e-5)
    True
    """

    def __init__(self, rotary_dim: int, *, base: float = 10000.0) -> None:
        super().__init__()
        check_rotation(rotary_dim, base)
        self.rotary_dim, self.base = rotary_dim, base

    def tables(self, x: Tensor, start: int = 0) -> tuple[Tensor, Tensor]:
        """Build the tables with which `rope` rotates `x`.

        Parameters
        ----------
        x : Tensor
            Queries or keys, `[B, H, N, D]`, with D at least `rotary_dim`.
        start : int
            The position of the first of the N entries.

        Returns
        -------
        cos : Tensor
            The cosines, `[N, rotary_dim / 2]`, in fp32.
        sin : Tensor
            The sines, with the same shape and dtype.
        """
        check_floats(x=x)
        if x.ndim != 4 or x.shape[3] < self.rotary_dim:
            raise ValueError(
                f"x must be [batch, heads, positions, at least {self.rotary_dim}], got {list(x.shape)}"
            )
        return rope_tables(x.shape[2], self.rotary_dim, base=self.base, start=start, device=x.device)

    def forward(self, x: Tensor, start: int = 0) -> Tensor:
        """Rotate each head by its positions.

        Parameters
        ----------
        x : Tensor
            Queries or keys, `[B, H, N, D]`, with D at least `rotary_dim`.
        start : int
            The position of the first of the N entries.

        Returns
        -------
        Tensor
            The rotated input, `[B, H, N, D]`.
        """
        return rope(x, *self.tables(x, start))

    def extra_repr(self) -> str:
        return f"{self.rotary_dim}, base={self.base}"
