"""Find how well a prediction agrees with a study by chance, by shifting it in a circle against the runs.

All runs of one stimulus take the same shift. Otherwise a response that the subjects share, and that has
nothing to do with the prediction, would pass for significant.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from tribe.analysis.cleaning import column_parts
from tribe.core.arrays import Array

N_SHIFTS = 1000  # the first of them is no shift at all


def draw_shifts(film: int) -> NDArray[np.intp]:
    """Return a stimulus's shifts in steps of 1 / `N_SHIFTS` of its length. Each has its own order."""
    return np.insert(1 + np.random.default_rng(film).permutation(N_SHIFTS - 1), 0, 0)


def shifted_products(predicted: Array, recorded: Array, shifts: NDArray[np.intp]) -> Array:
    """Return each column's sum of products over time, as (shifts, columns), for each circular shift.

    `recorded` is a weighted sum of cleaned runs, so the unshifted sum is that with the cleaned prediction.
    The prediction keeps its trend here: without it, slow noise gave 6 to 7% false positives instead of 5%.
    """
    n_rows = len(predicted)
    products = np.empty((n_rows, predicted.shape[1]), np.float32)
    for part in column_parts(predicted):
        x = np.nan_to_num(predicted[:, part] - predicted[:, part].mean(axis=0), copy=False)
        spectrum = fft.rfft(x, axis=0) * fft.rfft(recorded[:, part], axis=0).conj()
        products[:, part] = fft.irfft(spectrum, n_rows, axis=0)
    return products[shifts * n_rows // N_SHIFTS]


def p_values(shifted: NDArray[Any]) -> NDArray[np.float64]:
    """Return the share of all shifts that agree at least as well as the first, which is no shift."""
    return np.asarray((shifted >= shifted[0]).mean(axis=0), np.float64)
