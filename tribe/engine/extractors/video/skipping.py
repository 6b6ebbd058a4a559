"""With `--fast`, encode every second clip and interpolate the rest. Neighbours share 56 of 64 frames."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from tribe.core.arrays import Array
from tribe.engine.extractors.fast import spread_out
from tribe.inputs.media.chunks import Chunk

Step = tuple[Chunk, int]  # a chunk, and the index of a step within it
_SKIPPED_PER_PROBE, _FEWEST_PROBES = 16, 4
FAST_SHARE = (1 + 1 / _SKIPPED_PER_PROBE) / 2  # of the clips of a long video, the share that is encoded


def is_skipped(chunk: Chunk, index: int) -> bool:
    """Return True for every second step, except a chunk's last, which has only one neighbour in it."""
    return index % 2 == 1 and index != chunk.steps - 1


def choose_probes(chunks: Iterable[Chunk]) -> list[Step]:
    """Return the skipped steps that are encoded after all, to measure the error."""
    skipped = [(chunk, index) for chunk in chunks for index in range(chunk.steps) if is_skipped(chunk, index)]
    return spread_out(skipped, max(_FEWEST_PROBES, math.ceil(len(skipped) / _SKIPPED_PER_PROBE)))


def steps_to_encode(chunks: list[Chunk], fast: bool) -> list[Step]:
    """Return the steps whose clips must be encoded, in order of time."""
    probes = set(choose_probes(chunks)) if fast else set()
    steps = ((chunk, index) for chunk in chunks for index in range(chunk.steps))
    return [step for step in steps if not (fast and is_skipped(*step)) or step in probes]


def interpolate(chunk: Chunk, encoded: Mapping[int, Array]) -> Array:
    """Return a chunk's vectors, (steps, groups, width), with each skipped step the mean of its neighbours."""
    return np.stack(
        [
            (encoded[i - 1] + encoded[i + 1]) / 2 if is_skipped(chunk, i) else encoded[i]
            for i in range(chunk.steps)
        ]
    )
