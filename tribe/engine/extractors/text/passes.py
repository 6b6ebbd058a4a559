"""What the text encoder gives a language model for one pass, besides the tokens."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import Tensor

Receivers = Mapping[int, Callable[[Tensor], None]]  # by the index of the hidden state that each wants


class Branches(NamedTuple):
    """Describes a pass whose last tokens continue the earlier ones from various places."""

    mask: Tensor  # (tokens of the branches, all tokens); it is added to the scores of attention
    positions: Tensor  # of all tokens
