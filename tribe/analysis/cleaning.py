"""Remove the mean, a linear trend and the confounds from a run, and likewise from its prediction."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tribe.core.arrays import Array
from tribe.core.errors import TribeError

MIN_DEGREES_OF_FREEDOM = 3
_VALUES_AT_ONCE = 2**17  # few enough for a CPU's cache, however long the recording is
_ROUNDING = 2e-7  # of float32: a series that varies by a smaller share of its size is constant

Values = NDArray[np.float64]


class Cleaner:
    """Regresses a run's confounds out of any series that has a row for each of its volumes."""

    def __init__(self, n_volumes: int, confounds: Values | None = None) -> None:
        ramp = np.linspace(-1, 1, n_volumes)
        self.basis = np.column_stack([np.full(n_volumes, n_volumes**-0.5), ramp / np.linalg.norm(ramp)])
        if confounds is None:
            return
        # Scaling makes the rank independent of units: a rotation is about 0.001, and white matter 10,000.
        with np.errstate(invalid="ignore"):
            scaled = self._z_scores(confounds / np.abs(confounds).max(axis=0), rounding=1e-12)
        directions, sizes, _ = np.linalg.svd(np.nan_to_num(scaled), full_matrices=False)
        self.basis = np.column_stack([self.basis, directions[:, sizes > 1e-9 * sizes[0]]])
        if n_volumes - self.basis.shape[1] < MIN_DEGREES_OF_FREEDOM:
            raise TribeError(
                f"its {confounds.shape[1]} confounds would leave nothing of the {n_volumes} volumes that the "
                "stimulus covers; use fewer confounds, or a longer stimulus"
            )

    def clean(self, series: NDArray[Any]) -> Array:
        """Return what is left of each column of (volumes, columns), in its own units."""
        cleaned = np.empty(series.shape, np.float32)
        for part in column_parts(series):
            cleaned[:, part] = self._residuals(series[:, part])
        return cleaned

    def standardise(self, series: NDArray[Any]) -> Array:
        """Return the z-scores of what is left. A column becomes NaN if that is only rounding error."""
        cleaned = np.empty(series.shape, np.float32)
        for part in column_parts(series):
            cleaned[:, part] = self._z_scores(series[:, part])
        return cleaned

    def varying_part(self, series: NDArray[Any], rounding: float = _ROUNDING) -> tuple[Values, Values]:
        """Return what is left, and its standard deviation, which is NaN if that is only rounding error."""
        rest = self._residuals(series)
        with np.errstate(invalid="ignore"):
            spread = np.sqrt(np.einsum("tv,tv->v", rest, rest) / len(rest))
            return rest, np.where(spread > rounding * np.abs(series).max(axis=0), spread, np.nan)

    def _z_scores(self, series: NDArray[Any], rounding: float = _ROUNDING) -> Values:
        rest, spread = self.varying_part(series, rounding)
        with np.errstate(invalid="ignore"):
            return rest / spread

    def _residuals(self, series: NDArray[Any]) -> Values:
        rest = series.astype(np.float64, order="C")
        with np.errstate(invalid="ignore"):
            rest -= self.basis @ (self.basis.T @ rest)
        return rest


def column_parts(series: NDArray[Any]) -> list[slice]:
    """Cut the columns into parts, so that working in float64 takes little memory."""
    width = max(1, _VALUES_AT_ONCE // len(series))
    return [slice(first, first + width) for first in range(0, series.shape[1], width)]
