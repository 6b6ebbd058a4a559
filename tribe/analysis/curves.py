"""Average each condition's response in each region around the onsets of its trials."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tribe.analysis.conditions import FittedPlan
from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.atlas import Atlas
from tribe.core.arrays import Array
from tribe.core.series import Series

TIMES = range(-4, 13)  # in seconds from a trial's onset


class Curves(NamedTuple):
    """One condition's curves, taken across its distinct stimuli."""

    mean: Array  # (times, regions); NaN where no trial has a usable time point
    sem: Array
    n: list[int]  # the stimuli behind each time


def response_curves(fitted: FittedPlan, run: Series, atlas: Atlas) -> dict[str, Curves]:
    """Return each condition's curves. Time points in the run's biased edges are left out."""
    sampling, trials = fitted.sampling, fitted.plan.trials
    regions = atlas.means(run.data[sampling.rows])

    def around(onset: float) -> Array:
        times = onset + np.array(TIMES, np.float64)
        is_usable = (sampling.times[0] - 1e-6 <= times) & (times <= sampling.times[-1] + 1e-6)
        return np.where(is_usable[:, None], sampling.interpolation(times) @ regions, np.nan).astype(
            np.float32
        )

    curves = {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about times without a value
        for name, stimuli in fitted.conditions.items():
            if not stimuli:
                continue
            showings = ([around(trials[index].onset) for index in each.trials] for each in stimuli.values())
            values = np.stack([np.nanmean(repeats, axis=0) for repeats in showings])
            n = np.isfinite(values).any(axis=2).sum(axis=0)
            sem = np.nanstd(values, axis=0, ddof=1) / np.sqrt(n, dtype=np.float32)[:, None]
            curves[name] = Curves(np.nanmean(values, axis=0), sem, n.tolist())
    return curves


def curve_rows(fitted: FittedPlan, run: Series, regions: Atlas) -> Iterator[tuple[Any, ...]]:
    """Yield a row with `marks.CURVE_COLUMNS` for each condition, region and time."""
    atlas = regions.restricted_to(outside_medial_wall(run.space))
    for condition, (mean, sem, n) in response_curves(fitted, run, atlas).items():
        for column, region in enumerate(atlas.regions):
            for row, time in enumerate(TIMES):
                yield condition, region, time, mean[row, column], sem[row, column], n[row]
