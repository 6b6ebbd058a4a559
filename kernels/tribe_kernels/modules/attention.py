"""The self-attention layer."""

from typing import Any

import torch
from torch import Tensor, nn

from tribe_kernels._common.arguments import check_counts, check_floats, check_shape
from tribe_kernels.modules.arguments import Device
from tribe_kernels.modules.rope import RotaryEmbedding
from tribe_kernels.ops.attention.op import MAX_HEAD_DIM, attention, check_key_lengths
from tribe_kernels.ops.rope.op import rope


class SelfAttention(nn.Module):
    """A multi-head self-attention layer: `attention` between two linear projections without bias.

    Parameters
    ----------
    dim : int
        The number of input and output channels.
    n_heads : int
        The number of heads. It must divide `dim`, into heads of at most 256 channels.
    n_kv_heads : int or None
        The number of key and value heads, which must divide `n_heads`. The default is `n_heads`.
        The rows of `qkv.weight` are those of all the query heads, then the key heads, then the value heads.
    causal : bool
        If True, each position attends only to itself and to earlier positions.
    rotary : RotaryEmbedding or None
        A position embedding to apply to the queries and keys.
    device : torch.device, str or None
        The device on which to create the parameters.
    dtype : torch.dtype or None
        The dtype of the parameters.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> layer = tk.SelfAttention(64, n_heads=2, rotary=tk.RotaryEmbedding(16))
    >>> layer(torch.randn(3, 10, 64)).shape
    torch.Size([3, 10, 64])
    """

    def __init__(
        self,
        dim: int,
        n_heads: int,
        *,
        n_kv_heads: int | None = None,
        causal: bool = False,
        rotary: RotaryEmbedding | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        n_kv_heads = n_heads if n_kv_heads is None else n_kv_heads
        check_counts(dim=dim, n_heads=n_heads, n_kv_heads=n_kv_heads)
        if n_heads % n_kv_heads:
            raise ValueError(f"n_kv_heads must divide n_heads, got {n_kv_heads} and {n_heads}")
        if dim % n_heads or dim // n_heads > MAX_HEAD_DIM:
            raise ValueError(
                f"dim must split into n_heads equal heads of at most {MAX_HEAD_DIM}, got {dim} and {n_heads}"
            )
        if not isinstance(rotary, RotaryEmbedding | None):
            raise TypeError(f"rotary must be a RotaryEmbedding or None, got {type(rotary).__name__}")
        if rotary is not None and rotary.rotary_dim > dim // n_heads:
            raise ValueError(
                f"rotary_dim must be at most the head width, {dim // n_heads}, got {rotary.rotary_dim}"
            )
        self.n_heads, self.n_kv_heads, self.causal, self.rotary = n_heads, n_kv_heads, causal, rotary
        self.qkv = nn.Linear(
            dim, dim + 2 * n_kv_heads * (dim // n_heads), bias=False, device=device, dtype=dtype
        )
        self.output = nn.Linear(dim, dim, bias=False, device=device, dtype=dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A layer that was pickled without `n_kv_heads` shares no heads.
        super().__setstate__({"n_kv_heads": state["n_heads"], **state})  # type: ignore[no-untyped-call]

    def forward(self, x: Tensor, key_lengths: Tensor | None = None) -> Tensor:
        """Apply attention within each sequence.

        Parameters
        ----------
        x : Tensor
            The sequences, `[B, N, dim]`.
        key_lengths : Tensor or None
            For a padded batch, the length of each sequence: integers, `[B]`, on the device of `x`. Later rows
            of `x` are taken to be zeros and are not attended to, so what they hold reaches no result and no
            gradient. The results in those rows are not zeros, so leave them out of the loss.

        Returns
        -------
        Tensor
            The result, `[B, N, dim]`.
        """
        check_floats(x=x)
        check_shape("x", x, "batch", "positions", self.qkv.in_features)
        if key_lengths is not None:
            check_key_lengths(key_lengths, x=x)
            is_real = torch.arange(x.shape[1], device=x.device) < key_lengths[:, None]
            x = x.where(is_real[..., None], 0)
        counts = [self.n_heads, self.n_kv_heads, self.n_kv_heads]
        heads = self.qkv(x).unflatten(2, (sum(counts), -1))
        q, k, v = (part.transpose(1, 2) for part in heads.split(counts, dim=2))
        if self.rotary is not None:
            cos, sin = self.rotary.tables(q)
            q, k = rope(q, cos, sin), rope(k, cos, sin)
        mixed = attention(q, k, v, causal=self.causal, key_lengths=key_lengths)
        out: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return out

    def extra_repr(self) -> str:
        return f"n_heads={self.n_heads}, n_kv_heads={self.n_kv_heads}, causal={self.causal}"
