"""Fit one subject's gain and change, and measure them on held-out data. docs/fitting.md gives the method."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tribe.analysis.alignment import MIN_VOLUMES, Overlap
from tribe.analysis.cleaning import Cleaner
from tribe.analysis.splits import Integers, Mask, Split, Timeline
from tribe.analysis.studies import Run
from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.engine import ridge

N_STEPS = 3  # that `fit_subject` reports
_LEAST_IMPROVEMENT = 0.005  # of r


class AlignedRun(NamedTuple):
    """A run's volumes within its stimulus."""

    run: Run
    overlap: Overlap
    seconds: Integers  # each volume's place on the subject's timeline

    def side(self, seconds: Mask) -> tuple[slice, Cleaner] | None:
        """Return the stretch that holds these seconds and its cleaner, or None if it is too short to clean.

        Each side of a cut is cleaned alone. A trend fitted across the cut would carry data from one over.
        """
        rows, offset = np.flatnonzero(seconds[self.seconds]), self.overlap.volumes.start
        if len(rows) >= MIN_VOLUMES:
            with suppress(TribeError):  # its confounds would leave nothing
                cleaner = self.run.cleaner(slice(offset + rows[0], offset + rows[-1] + 1))
                return slice(rows[0], rows[-1] + 1), cleaner
        return None


class RunData(NamedTuple):
    aligned: AlignedRun
    embedding: Array  # (volumes, hidden)
    recording: Array  # (volumes, targets); a target is a vertex or a parcel


class Fit(NamedTuple):
    gain: float
    change: Array  # (hidden, targets)
    score: float
    average_score: float
    held_out_seconds: float


class _Samples(NamedTuple):
    """The cleaned volumes of one side of a split."""

    x: Array
    y: Array  # z-scores, and NaN where a run did not measure a target
    seconds: Integers


def check_split(runs: Sequence[AlignedRun], split: Split) -> None:
    """Raise unless each side has enough volumes to be cleaned."""
    for seconds in split:
        if not any(run.side(seconds) for run in runs):
            raise TribeError(
                f"{seconds.sum()} s lie on one side of the split, too few volumes to remove the trend and "
                "the confounds; use fewer confounds, or longer runs"
            )


def has_helped(score: float, average_score: float) -> bool:
    """Return whether a fit's held-out r is clearly above both the average subject's and zero."""
    return score >= max(average_score, 0) + _LEAST_IMPROVEMENT


def fit_subject(
    runs: Sequence[RunData],
    timeline: Timeline,
    average: Array,
    device: torch.device,
    report: Callable[[int], object],
) -> Fit:
    """Fit on a part and score on the rest, then fit on all with the same penalties.

    A change that has not helped is dropped, since it would only add noise. The scores stay as they were
    measured, because the better of two would be biased.
    `average` is the average subject's head, (hidden, targets), with NaN for targets that are left out.
    """
    split, is_target = timeline.hold_out(), np.isfinite(average[0])
    check_split([run.aligned for run in runs], split)
    average = np.nan_to_num(average)

    x, y, seconds = _gather(runs, split.train, is_target)
    gain = _remove_average(x, y, average)
    folds = [(fold.train[seconds], fold.test[seconds]) for fold in timeline.folds(split.train)]
    if not (folds := [(train, test) for train, test in folds if train.any() and test.any()]):
        raise TribeError("the stimuli repeat too much to choose the penalties; add runs that show others")
    penalties = ridge.choose_penalties(x, y, folds, device)
    report(1)

    change = ridge.solve(x, y, penalties, device)
    x, y, seconds = _gather(runs, split.test, is_target)
    average_prediction = x @ average
    scores = _mean_r(gain * average_prediction + x @ change, y), _mean_r(average_prediction, y)
    del change, average_prediction
    report(2)

    x, y, _ = _gather(runs, np.ones_like(split.test), is_target)
    gain = _remove_average(x, y, average)
    if has_helped(*scores):
        change = ridge.solve(x, y, penalties, device)
    else:
        change = np.zeros_like(average)
        gain = gain or 1.0  # or the head would predict nothing but zeros
    report(3)
    return Fit(gain, change, *scores, held_out_seconds=int(split.test.sum()))


def _gather(runs: Sequence[RunData], seconds: Mask, is_target: Mask) -> _Samples:
    xs, ys, places = [], [], []
    for aligned, embedding, recording in runs:
        if side := aligned.side(seconds):
            rows, cleaner = side
            kept = seconds[aligned.seconds[rows]]  # repeats of held-out seconds may lie within the stretch
            xs.append(cleaner.clean(embedding[rows])[kept])
            ys.append(cleaner.standardise(recording[rows])[kept])
            places.append(aligned.seconds[rows][kept])
    x, y = np.concatenate(xs), np.concatenate(ys)
    y[:, ~is_target] = np.nan
    if np.isnan(y).all():
        raise TribeError("no vertex or parcel of the recordings varies; check that they hold fMRI")
    if not x.any():
        raise TribeError("the stimuli do not change over time, so there is nothing to fit; use others")
    return _Samples(x, y, np.concatenate(places))


def _remove_average(x: Array, y: Array, average: Array) -> float:
    """Fit the gain, and subtract the scaled prediction from `y` in place. Missing values become zero."""
    prediction, is_missing = x @ average, np.isnan(y)
    y[is_missing] = prediction[is_missing] = 0
    power = _products(prediction, prediction).sum()
    gain = max(0.0, float(_products(prediction, y).sum() / power)) if power else 0.0
    prediction *= gain
    y -= prediction
    return gain


def _mean_r(prediction: Array, y: Array) -> float:
    """Return Pearson's r, averaged over the measured targets. A constant prediction counts as 0."""
    is_measured = ~np.isnan(y)
    prediction, y = np.where(is_measured, prediction, 0), np.where(is_measured, y, 0)
    norms = np.sqrt(_products(prediction, prediction) * _products(y, y))  # cleaning has removed the means
    r = np.divide(_products(prediction, y), norms, out=np.zeros_like(norms), where=norms > 0)
    return float(r[is_measured.any(axis=0)].mean())


def _products(a: Array, b: Array) -> NDArray[np.float64]:
    sums: NDArray[np.float64] = np.einsum("tv,tv->v", a, b, dtype=np.float64)
    return sums
