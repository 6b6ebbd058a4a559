"""Find the volumes of a recording that a stimulus covers, and the stimulus's time for each of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.core.errors import TribeError

MIN_VOLUMES = 5


class Overlap(NamedTuple):
    volumes: slice
    times: NDArray[np.float64]  # for each of those volumes, the time at which to read the prediction


def find_overlap(n_volumes: int, tr: float, start: float, delay: float, first: float, last: float) -> Overlap:
    """Match the volumes with a prediction whose time points run from `first` to `last`.

    The first volume was taken at `start`, and `delay` is the stimulus's onset plus the haemodynamic lag.
    The recording is never interpolated, because that would average its noise and inflate r.
    """
    recorded = start + np.arange(n_volumes) * tr
    covered = np.flatnonzero((recorded - delay > first - 1e-6) & (recorded - delay < last + 1e-6))
    if len(covered) < MIN_VOLUMES:
        until = f"to {delay + last:g} s" if np.isfinite(last) else "s onwards"
        raise TribeError(
            f"the recording runs from {start:g} to {start + (n_volumes - 1) * tr:g} s and the prediction is "
            f"for {delay + first:g} {until}; scoring needs {MIN_VOLUMES} volumes within that time, so check "
            "the onset and the TR"
        )
    return Overlap(slice(int(covered[0]), int(covered[-1]) + 1), recorded[covered] - delay)
