"""Test a weighted sum of groups' means across stimuli, at each vertex or in each region."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tribe.analysis.findings import Columns
from tribe.core.arrays import Array

CONFIDENCE = 0.95
_COLUMNS_AT_ONCE = 2048

Values = NDArray[Any]


def compare_groups(groups: Sequence[Array], weights: Sequence[float], *, paired: bool = False) -> Columns:
    """Return the statistics for each column of the groups, which are (stimuli, vertices or regions).

    `mean_a` is the weighted sum of the means with a positive weight, and `effect` is that minus `mean_b`. If
    every group has two stimuli or more, there are also `t`, `p`, `q`, `df`, `ci_low`, `ci_high` and
    `hedges_g`. Where the stimuli do not vary, t is 0, p is 1, and the last four are NaN.
    """
    signed = np.array(weights, np.float64)
    means = np.stack([group.mean(axis=0, dtype=np.float64) for group in groups])
    mean_a, mean_b = _weighted_sum(signed.clip(min=0), means), _weighted_sum((-signed).clip(min=0), means)
    effect = mean_a - mean_b
    columns = {"mean_a": mean_a, "mean_b": mean_b, "effect": effect}
    sizes = np.array([len(group) for group in groups])
    if sizes.min() < 2:
        return columns
    from scipy import special, stats

    variances = np.stack([variance(group) for group in groups])
    with np.errstate(invalid="ignore", divide="ignore"):
        if paired:
            sums = sum(
                weight * group.astype(np.float64) for weight, group in zip(signed, groups, strict=True)
            )
            error = np.sqrt(variance(np.asarray(sums)) / sizes[0])
            df = np.where(error > 0, sizes[0] - 1.0, np.nan)
        else:  # Welch and Satterthwaite
            shares = (signed**2 / sizes)[:, None] * variances
            error = np.sqrt(shares.sum(axis=0))
            df = 1 / _weighted_sum(1 / (sizes - 1), (shares / shares.sum(axis=0)) ** 2)
        t = np.where(error > 0, effect / error, 0)
        p = np.where(error > 0, 2 * stats.t.sf(np.abs(t), df), 1)
        margin = stats.t.isf((1 - CONFIDENCE) / 2, df) * error
        pooled_df = (sizes - 1).sum()
        pooled_sd = np.sqrt(_weighted_sum(sizes - 1, variances) / pooled_df)
        # Hedges' exact correction for small samples. It is 0 at one degree of freedom, where g has no mean.
        correction = special.poch((pooled_df - 1) / 2, 0.5) / np.sqrt(pooled_df / 2) or np.nan
        # `a + b - c - d` gets the g of `(a + b)/2 - (c + d)/2`.
        scale = max(signed.clip(min=0).sum(), -signed.clip(max=0).sum())
        hedges_g = np.where(error > 0, correction * effect / scale / pooled_sd, np.nan)
    return columns | {
        "t": t,
        "p": p,
        "q": stats.false_discovery_control(p) if len(p) else p,
        "df": df,
        "ci_low": effect - margin,
        "ci_high": effect + margin,
        "hedges_g": hedges_g,
    }


def variance(values: Values) -> Values:
    """Return each column's sample variance in float64. It is exactly 0 where the column is constant."""
    result = np.empty(values.shape[1])
    for start in range(0, values.shape[1], _COLUMNS_AT_ONCE):
        part = values[:, start : start + _COLUMNS_AT_ONCE].astype(np.float64)
        result[start : start + _COLUMNS_AT_ONCE] = (part - part[0]).var(axis=0, ddof=1)
    return result


def _weighted_sum(weights: Values, rows: Values) -> Values:
    return np.asarray((weights[:, None] * rows).sum(axis=0))
