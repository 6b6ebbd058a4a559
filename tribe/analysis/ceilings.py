"""Compare a prediction with the mean of the subjects who share a stimulus, and find the noise ceiling.

No recording is interpolated. Where subjects were sampled at different moments of the stimulus, each gives
the volume that lies nearest to a common moment, so that every value keeps all of its noise.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.analysis.alignment import MIN_VOLUMES, Overlap
from tribe.analysis.cleaning import Cleaner, column_parts
from tribe.analysis.studies import Run
from tribe.brain.anatomy import outside_medial_wall
from tribe.core.arrays import Array
from tribe.core.series import Series
from tribe.core.spaces import Space

N_STRETCHES = 10  # of each stimulus. How much the agreement varies among them gives its standard error
_CLEARLY_ABOVE_ZERO = 2.82  # standard errors: p < 0.01, one-sided, for Student's t with 9 degrees of freedom
_SAMPLED_VERTICES = 256

Values = NDArray[np.float64]
Indices = NDArray[np.intp]
Average = Callable[[Values], Values]  # from (rows, vertices), which may hold NaN, to (rows, regions)


class Matching(NamedTuple):
    """The moments of one stimulus that at least two subjects were recorded at."""

    n_moments: int
    picks: dict[Run, tuple[Indices, Indices]]  # each run's moments, and its volume for each of them
    largest_gap: float  # in seconds, between two volumes that stand for the same moment


def match_volumes(times: Mapping[Run, Values]) -> Matching:
    """Match the runs of one stimulus, given each volume's seconds since the stimulus began."""
    # With the longest TR as the step, no volume stands for two moments.
    step = max(run.tr for run in times)
    phase = _central_phase([seconds[0] for run, seconds in times.items() if run.tr == step], step)
    first = np.floor((min(seconds[0] for seconds in times.values()) - phase) / step)
    last = np.ceil((max(seconds[-1] for seconds in times.values()) - phase) / step)
    moments = phase + step * np.arange(first, last + 1)
    nearest, covered = {}, defaultdict[str, Any](lambda: np.zeros(len(moments), bool))
    for run, seconds in times.items():
        volumes = np.floor((moments - seconds[0]) / run.tr + 0.5 + 1e-6).astype(np.intp)
        nearest[run] = np.where((volumes >= 0) & (volumes < len(seconds)), volumes, -1)
        covered[run.subject] |= nearest[run] >= 0
    is_shared = np.sum(list(covered.values()), axis=0) >= 2
    n_moments, picks = int(is_shared.sum()), {}
    earliest, latest = np.full(n_moments, np.inf), np.full(n_moments, -np.inf)
    for run, volumes in nearest.items():
        if len(own := np.flatnonzero(volumes[is_shared] >= 0)) >= MIN_VOLUMES:
            picks[run] = own, volumes[is_shared][own]
            taken = times[run][picks[run][1]]
            earliest[own], latest[own] = np.minimum(earliest[own], taken), np.maximum(latest[own], taken)
    return Matching(n_moments, picks, round(float((latest - earliest).max(initial=0)), 3))


def _central_phase(starts: list[float], step: float) -> float:
    """Return the start from which the volumes of all the other runs lie least far."""
    counts = Counter(round(float(start) % step, 6) for start in starts)
    phases, weights = np.array(list(counts)), np.array(list(counts.values()))
    return min(counts, key=lambda phase: weights @ np.abs((phases - phase + step / 2) % step - step / 2))


class _Mean:
    """Sums of recordings and of predictions, at each moment and vertex, and how many went into them."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.recorded, self.predicted = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        self.count = np.zeros(shape, np.uint16)


class GroupMean:
    """Averages the subjects of one stimulus. Runs are added one at a time, and each subject's together."""

    def __init__(self, matching: Matching, n_vertices: int) -> None:
        self._picks, self._shape = matching.picks, (matching.n_moments, n_vertices)
        self._last_runs = {run.subject: run for run in matching.picks}
        self.group, self._subject = _Mean(self._shape), _Mean(self._shape)
        self.products = np.zeros(self._shape, np.float32)  # summed over all pairs of subjects

    def add(self, run: Run, predicted: Array, recorded: Array) -> None:
        """Add a run's cleaned series. Repeated runs are averaged, so that each subject counts once."""
        if run not in self._picks:
            return
        (moments, volumes), subject = self._picks[run], self._subject
        rows = slice(moments[0], moments[-1] + 1)  # a run covers one stretch of time
        for part in column_parts(recorded):
            x, y = _z_scores(predicted[volumes, part]), _z_scores(recorded[volumes, part])
            is_measured = np.isfinite(x[0] + y[0])
            x[:, ~is_measured] = y[:, ~is_measured] = 0
            subject.predicted[rows, part] += x
            subject.recorded[rows, part] += y
            subject.count[rows, part] += is_measured
        if run is self._last_runs[run.subject]:
            self._add_subject()

    def _add_subject(self) -> None:
        group, subject = self.group, self._subject
        for moment in range(self._shape[0]):
            n_runs = np.maximum(subject.count[moment], 1)
            recorded = subject.recorded[moment] / n_runs
            self.products[moment] += recorded * group.recorded[moment]
            group.recorded[moment] += recorded
            group.predicted[moment] += subject.predicted[moment] / n_runs
            group.count[moment] += subject.count[moment] > 0
        for array in (subject.recorded, subject.predicted, subject.count):
            array.fill(0)


def _z_scores(series: Array) -> Array:
    centred = series - series.mean(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(centred / np.sqrt(np.einsum("tv,tv->v", centred, centred) / len(centred)))


class GroupAgreement:
    """Running sums, over all shared stimuli, for the r against the group's mean and for the ceilings."""

    def __init__(self, n_vertices: int) -> None:
        # The subjects' mean pairwise product, and the number of moments that went into it.
        self._agreement, self._moments = np.zeros((2, N_STRETCHES, n_vertices))
        self._xy, self._xx, self._yy = np.zeros((3, n_vertices))

    def add(self, mean: GroupMean) -> None:
        group = mean.group
        for moment, count in enumerate(group.count):
            n, stretch = count.astype(np.float64), moment * N_STRETCHES // len(group.count)
            share = (n >= 2) / np.maximum(n, 1)
            x, y = share * group.predicted[moment], share * group.recorded[moment]
            self._agreement[stretch] += 2 * share * mean.products[moment] / np.maximum(n - 1, 1)
            self._moments[stretch] += n >= 2
            self._xy += x * y
            self._xx += x * x
            self._yy += y * y

    def averaged(self, average: Average) -> Values:
        """Return three rows: r against the mean, c, and the variance of the mean of the z-scored runs."""
        with np.errstate(invalid="ignore", divide="ignore"):
            n_moments = self._moments.sum(axis=0)
            group_r, c = self._xy / np.sqrt(self._xx * self._yy), self._agreement.sum(axis=0) / n_moments
            return average(np.stack([group_r, c, self._yy / n_moments]))

    def statistics(self, average: Average, loss: "CleaningLoss") -> dict[str, Values]:
        """Return `group_r`, `ceiling` and `group_ceiling`, with NaN where there is none."""
        (group_r, c, variance), (kept_of_c, kept_of_variance) = self.averaged(average), loss.kept_shares()
        with np.errstate(invalid="ignore", divide="ignore"):
            error = average(self._agreement / self._moments).std(axis=0, ddof=1) / N_STRETCHES**0.5
            c = np.where(c > _CLEARLY_ABOVE_ZERO * error, c / kept_of_c, np.nan)
            # The mean of n single runs has the variance (1 + (n - 1) c) / n. Repeated runs lower it.
            return {
                "group_r": group_r.clip(-1, 1),
                "ceiling": np.sqrt(c).clip(max=1),
                "group_ceiling": np.sqrt(c * kept_of_variance / variance).clip(max=1),
            }


class CleaningLoss:
    """How much subjects' agreement falls because each one's confounds remove another part of the response.

    That does not lower r, since the prediction loses the same part, so r could exceed an uncorrected
    ceiling. The loss is measured on the prediction, as if every subject had responded exactly like it.
    """

    def __init__(self, space: Space) -> None:
        vertices = np.flatnonzero(outside_medial_wall(space))
        self._sample = vertices[:: math.ceil(len(vertices) / _SAMPLED_VERTICES)]
        self._cleaned, self._detrended = (GroupAgreement(len(self._sample)) for _ in range(2))

    def add(self, prediction: Series, matching: Matching, runs: Mapping[Run, Overlap]) -> None:
        """Add one stimulus. Each overlap's times must be on this prediction's clock."""
        sample = Series(
            prediction.data[:, self._sample],
            start=prediction.start,
            repetition_time=prediction.repetition_time,
        )
        for agreement in (self._cleaned, self._detrended):
            mean = GroupMean(matching, len(self._sample))
            for run, (volumes, times) in runs.items():
                cleaner = run.cleaner(volumes) if agreement is self._cleaned else Cleaner(len(times))
                response = cleaner.standardise(sample.interpolate(times))
                mean.add(run, response, response)
            agreement.add(mean)

    def kept_shares(self) -> tuple[float, float]:
        """Return the shares of c and of the variance of the subjects' mean response that cleaning leaves."""
        cleaned, detrended = (
            each.averaged(lambda rows: rows)[1:] for each in (self._cleaned, self._detrended)
        )
        is_known = np.isfinite(cleaned + detrended).all(axis=0)
        cleaned, detrended = cleaned[:, is_known].sum(axis=1), detrended[:, is_known].sum(axis=1)
        if min(cleaned[0], detrended[0]) <= 0:  # as when nothing was added
            return 1.0, 1.0
        of_c, of_variance = np.minimum(cleaned / detrended, 1)
        return float(of_c), float(of_variance)
