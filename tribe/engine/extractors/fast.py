"""Choose what `--fast` computes exactly, and measure how far its approximation is off.

A probe is an approximated step or word that is also computed exactly. It serves only to measure the error,
and does not enter the features.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch

from tribe.core.arrays import Array

Item = TypeVar("Item")


def spread_out(items: Sequence[Item], count: int) -> list[Item]:
    """Return at most `count` items, from the middle of equal parts of the sequence."""
    count = min(count, len(items))
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]


def relative_error(approximate: Array, exact: Array, all_vectors: Array) -> float:
    """Return the RMS error of the probes, as a fraction of how much all the vectors vary.

    Each array is (steps or words, groups, width). The size of the vectors themselves would flatter the
    approximation, because most of a feature is the same throughout a stimulus.
    """
    variance = float(torch.from_numpy(all_vectors).var(dim=0, correction=0).mean())
    mean_square = float(np.square(approximate - exact, dtype=np.float64).mean())
    return round((mean_square / (variance or mean_square)) ** 0.5, 4) if mean_square else 0.0
