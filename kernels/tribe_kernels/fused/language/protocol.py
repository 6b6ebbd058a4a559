"""This module says which functions both sets of language ops provide."""

from typing import Protocol

from torch import Tensor


class LanguageOps(Protocol):
    """The modules `kernels` and `reference` provide these steps of a Llama block."""

    def add_rms_norm(self, stream: Tensor, update: Tensor, gain: Tensor, eps: float) -> Tensor:
        """Add `update` to the fp32 `stream` [tokens, width] in place, and return the sum's RMSNorm."""

    def rotate(self, heads: Tensor, cos: Tensor, sin: Tensor) -> None:
        """Apply RoPE in place to `heads` [batch, tokens, heads, D]. The tables are [tokens, D / 2].

        Channels j and j + D / 2 turn as a pair. `heads` may be the first heads of a contiguous tensor.
        """

    def swiglu(self, gate_and_up: Tensor) -> Tensor:
        """Return SiLU(gate)·up, given the two side by side as [tokens, 2 · inner]."""
