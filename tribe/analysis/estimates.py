"""Estimate each trial's response from the prediction of a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.core.series import Series
from tribe.inputs.events.trials import Trial

# A trial cannot be told from the others if they explain over 99% of its regressor.
MAX_VARIANCE_INFLATION = 100
_RESPONSE_SECONDS = 33.0  # nilearn's response ends after 32 s
_SAMPLES_PER_SECOND = 50  # at which nilearn convolves; fixed, so that the estimates do not depend on the TR
_RIDGE = 1e-10  # keeps the equations solvable if trials that no contrast uses coincide
_VERTICES_AT_ONCE = 512

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Sampling:
    """The time points of a run that lie outside its biased edges."""

    rows: slice
    times: Floats  # in seconds of the stimulus, whichever clock the prediction is on
    step: float  # between two of them
    width: float  # the seconds of stimulus that one of the network's time points stands for
    lag: float

    @classmethod
    def of(cls, series: Series) -> "Sampling":
        width = 1.0 if series.clock == "scanner" else series.repetition_time
        first, last = series.reliable_span
        middles = series.times + width / 2
        rows = slice(int(middles.searchsorted(first)), int(middles.searchsorted(last, side="right")))
        times = series.times[rows] - series.clock_offset
        if len(times) < 2:
            raise TribeError(
                "the run is too short: it has under two time points between its first 4 s and its last 3 s, "
                "which are biased; present the trials within one longer run"
            )
        return cls(rows, times, series.repetition_time, width, series.hemodynamic_offset)

    @classmethod
    def expected(cls, duration: float) -> "Sampling":
        """Return the sampling that the published weights give a run of this length."""
        return cls.of(Series(np.zeros((math.ceil(duration), 1), np.float32), duration=duration))

    @property
    def span(self) -> tuple[float, float]:
        return float(self.times[0]), float(self.times[-1]) + self.width

    def covers(self, trial: Trial) -> bool:
        """Return True if at least half of the trial lies within the time points."""
        start, end = self.span
        inside = min(trial.end, end) - max(trial.onset, start)
        return trial.onset < end and inside >= (trial.end - trial.onset) / 2 - 1e-9

    def interpolation(self, times: Floats) -> sparse.csr_array:
        """Return the matrix, (times, time points), that interpolates linearly and holds the ends."""
        positions = ((times - self.times[0]) / self.step).round(6).clip(0, len(self.times) - 1)
        before = positions.astype(int).clip(max=len(self.times) - 2)
        shares, rows = positions - before, np.arange(len(times))
        return sparse.csr_array(
            (np.r_[1 - shares, shares], (np.r_[rows, rows], np.r_[before, before + 1])),
            shape=(len(times), len(self.times)),
        )


class Estimator:
    """A linear map from a run's time points to one estimate for each wanted trial.

    Making one checks the design, and needs no prediction.
    """

    def __init__(
        self, trials: Sequence[Trial], wanted: Sequence[int], sampling: Sampling, method: str
    ) -> None:
        """`wanted` are indices into `trials`. With `glm`, the other trials are modelled too."""
        self._rows = sampling.rows
        if method == "onset":
            trials, wanted = [trials[index] for index in wanted], range(len(wanted))
            columns = [_covered_time_points(trial, sampling) for trial in trials]
        else:
            columns = [_regressor(trial, sampling) for trial in trials]
            columns.append(sparse.csr_array(np.ones((1, len(sampling.times)))))
        self._transposed = sparse.vstack(columns, format="csr")  # the design matrix's transpose
        products = (self._transposed @ self._transposed.T).toarray()
        norms = np.sqrt(products.diagonal())
        norms[norms == 0] = 1  # a trial that lies outside the run
        products /= np.outer(norms, norms)
        np.fill_diagonal(products, 1 + _RIDGE)
        inverse = np.linalg.inv(products)
        _check_separable(trials, wanted, inverse, method)
        self._unmixing = (inverse / np.outer(norms, norms))[wanted] if method == "glm" else None

    def apply(self, data: Array) -> Array:
        """Return (wanted trials, vertices), given the run's (time points, vertices)."""
        n_trials = self._transposed.shape[0] if self._unmixing is None else len(self._unmixing)
        estimates = np.empty((n_trials, data.shape[1]), np.float32)
        for start in range(0, data.shape[1], _VERTICES_AT_ONCE):
            part = slice(start, start + _VERTICES_AT_ONCE)
            values = data[self._rows, part].astype(np.float64)
            if self._unmixing is None:
                estimates[:, part] = self._transposed @ values
            else:  # the constant takes up any offset; without one, a flat vertex gets exactly 0
                estimates[:, part] = self._unmixing @ (self._transposed @ (values - values[0]))
        return estimates


def _regressor(trial: Trial, sampling: Sampling) -> sparse.csr_array:
    """Return a trial's expected response, (1, time points). Only the stretch that it reaches is computed."""
    times = sampling.times + sampling.lag
    first = int(times.searchsorted(trial.onset))
    count = int(times.searchsorted(trial.end + _RESPONSE_SECONDS)) - first
    values = np.zeros(0)
    if count > 0:
        # nilearn's time points start before the trial, even if the prediction was cropped within it.
        n_before = math.ceil((times[first] - trial.onset) / sampling.step)
        onset = round(trial.onset - (times[first] - n_before * sampling.step), 6)
        values = _spm_response(onset, trial.duration or 0.0, sampling.step, n_before + count)[n_before:]
    return sparse.csr_array((values, first + np.arange(count), [0, count]), shape=(1, len(times)))


@lru_cache(maxsize=256)
def _spm_response(onset: float, duration: float, step: float, count: int) -> Floats:
    from nilearn.glm.first_level import compute_regressor

    oversampling = max(1, round(step * _SAMPLES_PER_SECOND))
    # nilearn moves an onset up to its next sample, so rounding must not put one just after a sample.
    condition = ([onset - 1e-6], [duration], [1.0])
    times = np.arange(max(2, count)) * step
    regressor, _ = compute_regressor(condition, "spm", times, oversampling=oversampling, min_onset=-step)
    return np.asarray(regressor[:count, 0], np.float64)


def _covered_time_points(trial: Trial, sampling: Sampling) -> sparse.csr_array:
    """Return the weights, (1, time points), of the mean over a trial. A part of a second counts in part."""
    (start, end), width = sampling.span, sampling.width
    start, end = max(start, trial.onset), min(end, max(trial.end, trial.onset + 1e-6))
    # A scanner's volumes lie between the network's time points, which are read back at whole seconds.
    origin = sampling.times[0] if width == sampling.step else 0.0
    steps = np.arange(math.floor((start - origin) / width), math.ceil((end - origin) / width))
    times = origin + steps * width
    overlaps = np.minimum(times + width, end) - np.maximum(times, start)
    return sparse.csr_array(overlaps[None] / overlaps.sum()) @ sampling.interpolation(times)


def _check_separable(trials: Sequence[Trial], wanted: Sequence[int], inverse: Floats, method: str) -> None:
    """Raise if a wanted trial is nearly a mixture of the others. `inverse` is that of their correlations."""
    inflation = np.abs(inverse.diagonal()[wanted])
    if inflation.max() <= MAX_VARIANCE_INFLATION:
        return
    worst = wanted[int(inflation.argmax())]
    dependence = np.abs(inverse[worst])
    dependence[worst] = 0
    partner, remedy = int(dependence.argmax()), "leave more time between the trials"
    if partner == len(trials):
        raise TribeError(
            f"row {trials[worst].row} cannot be told from the baseline; add blank time between the trials"
        )
    first, second = sorted((trials[worst], trials[partner]), key=lambda trial: trial.row)
    if method == "glm" and abs(first.onset - second.onset) >= 1:
        remedy += ", or use --estimate onset"
    raise TribeError(
        f"rows {first.row} and {second.row} (at {first.onset:g} and {second.onset:g} s) cannot be told "
        f"apart, because their responses overlap too much; {remedy}"
    )
