"""This module says which functions each of the four sets of video ops provides."""

from typing import Any, Protocol

import torch
from torch import Tensor

Layer = tuple[Any, ...]  # the weight and bias of a norm or a product. In fp8, a product's two scales follow.


class VideoOps(Protocol):
    """The modules `kernels`, `reference`, `fp8` and `fp8_reference` provide these steps of a block."""

    def add_layer_norm(
        self,
        stream: Tensor,
        update: Tensor | None,
        gain: Tensor,
        bias: Tensor,
        eps: float,
        dtype: torch.dtype,
    ) -> Tensor:
        """Add any `update` to the fp32 `stream` [tokens, width] in place, and return the sum's LayerNorm."""

    def self_attention(self, x: Tensor, qkv: Layer, out: Layer, cos: Tensor, sin: Tensor) -> Tensor:
        """Return the output of attention on x [tokens, width]. RoPE's tables are [tokens, head width]."""

    def feed_forward(
        self, stream: Tensor, update: Tensor, norm: Layer, up: Layer, down: Layer, eps: float
    ) -> Tensor | None:
        """Add `update` to `stream`, and return the output of the feed-forward layer on the sum.

        None means that this output has been added to the stream too.
        """
