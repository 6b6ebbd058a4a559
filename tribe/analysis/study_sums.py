"""Go through a study one stimulus and one run at a time, and keep only the sums that its scores need."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tribe.analysis import shifts
from tribe.analysis.alignment import Overlap
from tribe.analysis.ceilings import CleaningLoss, GroupAgreement, GroupMean, match_volumes
from tribe.analysis.cleaning import column_parts
from tribe.analysis.scores import check_unseen, find_scored, warn_if_unreliable
from tribe.analysis.studies import Run, Study
from tribe.analysis.study_stimuli import StudyStimulus, timing_of
from tribe.core.arrays import Array
from tribe.core.progress import long_step
from tribe.core.provenance import Provenance
from tribe.prediction import Prediction, load_prediction

Predict = Callable[[StudyStimulus], Prediction]


class StudySums:
    """Each subject's r, the group's agreement and the agreement by chance, all by vertex."""

    def __init__(self, study: Study, predict: Predict) -> None:
        self.study, n_vertices = study, study.space.size
        self.volumes = Counter[str]()  # that were scored, by subject
        self.group = GroupAgreement(n_vertices)
        self.cleaning_loss = CleaningLoss(study.space)
        self._has_confounds = any(run.confounds for run in study.runs)
        self.shared_films = 0
        self.largest_gap = 0.0  # in seconds, between volumes of two subjects that were averaged
        self.shifted = np.zeros((shifts.N_SHIFTS, n_vertices), np.float32)
        self.provenances: dict[StudyStimulus, Provenance] = {}
        self.inputs = dict.fromkeys(study.inputs)
        self._rows = {subject: row for row, subject in enumerate(study.subjects)}
        self._r, self._weights = np.zeros((2, len(study.subjects), n_vertices), np.float32)
        self._expected = Counter[str]()
        for run in study.runs:
            self._expected[run.subject] += _count(run.expected_volumes)
        for runs in study.films:
            self._add_film(sorted(runs, key=lambda run: self._rows[run.subject]), predict)

    @property
    def subjects_r(self) -> Array:
        """(subjects, vertices): the mean r of each one's runs, weighted by their volumes, or else NaN."""
        with np.errstate(invalid="ignore"):
            return np.asarray(self._r / self._weights)

    def _add_film(self, runs: list[Run], predict: Predict) -> None:
        # There may be a saved prediction for each subject, so those are read only when they are needed.
        made = cache(lambda stimulus: predict(stimulus).without_padding())
        overlaps, seconds = {}, {}
        for run in runs:
            with self.study.at(run):
                first, last, lag = run.stimulus.timing or timing_of(made(run.stimulus))
                overlaps[run] = run.overlap(first, last, lag)
                seconds[run] = overlaps[run].times + lag
        matching = match_volumes(seconds)
        mean = GroupMean(matching, self.study.space.size)
        span = min(each[0] for each in seconds.values()), max(each[-1] for each in seconds.values())
        with long_step(f"Scoring {runs[0].stimulus.path.name}"):
            for (stimulus, _), alike in groupby(runs, lambda run: (run.stimulus, run.header.parcels)):
                prediction = load_prediction(stimulus.path) if stimulus.is_prediction else made(stimulus)
                self._add_runs(
                    prediction.without_padding(), {run: overlaps[run] for run in alike}, span, mean
                )
        if len({run.subject for run in matching.picks}) < 2:
            return
        self.group.add(mean)
        self.shared_films += 1
        self.largest_gap = max(self.largest_gap, matching.largest_gap)
        if self._has_confounds:
            lag = timing_of(prediction)[2]
            on_its_clock = {run: Overlap(overlaps[run].volumes, seconds[run] - lag) for run in runs}
            self.cleaning_loss.add(prediction, matching, on_its_clock)

    def _add_runs(
        self, prediction: Prediction, runs: Mapping[Run, Overlap], span: tuple[float, float], mean: GroupMean
    ) -> None:
        """Add runs that have one prediction and the same parcels. `span` is the time that any run covers."""
        first = next(iter(runs))
        self.provenances[first.stimulus] = prediction.provenance
        self.inputs |= dict.fromkeys(prediction.inputs)
        start, end = _positions(prediction, np.array(span) - timing_of(prediction)[2])
        rows, parcels = slice(int(start), int(np.ceil(end)) + 1), first.header.parcels
        predicted = parcels.average(prediction.data[rows]) if parcels else prediction.data[rows]
        summed = np.zeros_like(predicted)
        for run, overlap in runs.items():
            sampling = _interpolation(_positions(prediction, overlap.times) - rows.start, len(predicted))
            weighted = self._add_run(run, overlap, sampling @ predicted, prediction, mean)
            summed += sampling.T @ weighted
        products = shifts.shifted_products(predicted, summed, shifts.draw_shifts(first.film))
        self.shifted += np.nan_to_num(parcels.spread(products), copy=False) if parcels else products

    def _add_run(
        self, run: Run, overlap: Overlap, x: Array, prediction: Prediction, mean: GroupMean
    ) -> Array:
        """Add one run, given `x`, the prediction at its volumes, which is overwritten.

        Return the cleaned recording, scaled so that its products with `x` add up to the run's share of r.
        """
        recording, n_volumes, parcels = self.study.read(run), len(x), run.header.parcels
        prefix, y = f"{self.study.name}: row {run.row}: ", np.empty_like(x)
        r, x_spread = np.empty((2, x.shape[1]))
        with self.study.at(run):
            check_unseen(recording, prediction.provenance.fitted_on)
            cleaner = run.cleaner(overlap.volumes)
            for part in column_parts(x):
                x[:, part], x_spread[part] = cleaner.varying_part(x[:, part])
                y[:, part] = cleaner.standardise(recording.values[overlap.volumes, part])
                r[part] = np.einsum("tv,tv->v", x[:, part], y[:, part], dtype=np.float64)
            r = (r / (n_volumes * x_spread)).clip(-1, 1)
            y[:, np.isnan(r)] = np.nan
            by_vertex = parcels.spread(r) if parcels else r
            scored = find_scored(by_vertex, self.study.space, prefix)
        warn_if_unreliable(prefix, n_volumes, run.tr, prediction.seconds)
        self._r[self._rows[run.subject], scored] += n_volumes * by_vertex[scored]
        self._weights[self._rows[run.subject], scored] += n_volumes
        self.volumes[run.subject] += n_volumes
        mean.add(run, *(parcels.spread(each) if parcels else each for each in (x, y)))
        share = _count(run.expected_volumes) / self._expected[run.subject] / len(self._rows)
        y *= (share / (n_volumes * x_spread)).astype(np.float32)
        y[:, np.isnan(r)] = 0
        return y


def _count(volumes: slice) -> int:
    return int(volumes.stop - volumes.start)


def _positions(prediction: Prediction, times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return where these times lie among the prediction's rows."""
    rows = (times - prediction.start) / prediction.repetition_time
    return rows.round(6).clip(0, len(prediction.data) - 1)


def _interpolation(positions: NDArray[np.float64], n_rows: int) -> Any:
    """Return the sparse (positions, rows) matrix that interpolates linearly between rows."""
    before, share = positions.astype(np.intp), positions % 1
    rows = np.r_[before, np.minimum(before + 1, n_rows - 1)]
    weights = np.r_[1 - share, share].astype(np.float32)
    return csr_array((weights, (np.tile(np.arange(len(before)), 2), rows)), shape=(len(before), n_rows))
