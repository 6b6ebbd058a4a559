"""Resample sound with the windowed-sinc filter that training used.

FFmpeg's resampler would change the audio features by up to 10%, and SciPy's takes a second to import.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tribe.core.arrays import Array

RATE = 16000
_ZERO_CROSSINGS, _ROLL_OFF = 24, 0.945


def resample(samples: Array, rate: int) -> Array:
    """Return the samples at 16 kHz. The filter sees the first and last samples repeated beyond the ends."""
    if rate == RATE or not len(samples):
        return samples
    down, up = rate // math.gcd(rate, RATE), RATE // math.gcd(rate, RATE)
    cutoff = _ROLL_OFF * min(up, down) / (up * down)  # zero crossings per tick of the two rates' common grid
    count = math.floor(np.float32(up * len(samples) / down))
    reach = math.ceil(_ZERO_CROSSINGS / cutoff / up) + 1  # in input samples
    padded = np.pad(samples.astype(np.float64), (reach, reach + 1), mode="edge")
    windows, ticks = sliding_window_view(padded, 2 * reach + 1), np.arange(-reach, reach + 1) * up
    result = np.empty(count, np.float32)
    for phase in range(min(up, count)):  # every `up`-th output has the same weights
        nearest, remainder = divmod(phase * down, up)
        taps, outputs = _taps((ticks - remainder) * cutoff), result[phase::up]
        # Unlike `@`, einsum does not copy windows that overlap.
        outputs[:] = np.einsum("ij,j->i", windows[nearest::down][: len(outputs)], taps / taps.sum())
    return result


def _taps(crossings: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the filter's weights at these distances from its centre, which count zero crossings."""
    u = np.clip(crossings, -_ZERO_CROSSINGS, _ZERO_CROSSINGS)
    return np.asarray(np.sinc(u) * np.cos(np.pi * u / (2 * _ZERO_CROSSINGS)) ** 2)
