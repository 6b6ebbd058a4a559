"""Find the seconds in which the features of two stimuli differ, and say so."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.analysis.comparison_time import SharedTime, describe_spans, spans_where
from tribe.core.arrays import Array
from tribe.core.series import TimeWindow
from tribe_weights.config import FEATURE_RATE, MODALITIES

_ROUNDING = 1e-5  # steps that differ by less than this share of their size count as equal
_MAX_NOISE = 0.25  # of the features' variation over time
_TIMES_NOISE = 4  # how far a change must stand out from the noise


class FeatureChanges(NamedTuple):
    """Where one modality's features differ."""

    spans: list[TimeWindow]
    noise: float  # a slight difference in nearly every step, as a share of their variation; else 0


def find_changes(
    a: Mapping[str, Array], b: Mapping[str, Array], n_steps: int, shared: SharedTime
) -> dict[str, FeatureChanges]:
    """Compare each modality's features, (channels, steps), over the shared time."""
    changes = {}
    for name in (name for name in MODALITIES if name in a or name in b):
        if name in a and name in b:
            differs, noise = _changed_steps(_padded(a[name], n_steps), _padded(b[name], n_steps))
        else:  # the network reads an absent modality differently from zeros
            differs, noise = np.ones(n_steps, bool), 0.0
        changes[name] = FeatureChanges(spans_where(differs, shared, FEATURE_RATE), noise)
    return changes


def describe_changes(changes: Mapping[str, FeatureChanges]) -> list[str]:
    """Say in which seconds the features differ."""
    remarks = []
    for name, (spans, noise) in changes.items():
        if noise:
            clearly = f"They differ clearly {describe_spans(spans)}." if spans else "No second stands out."
            remarks.append(
                f"The {name} features differ slightly throughout, by {100 * noise:.2g}% of their variation, "
                f"as after re-encoding. That is not marked. {clearly}"
            )
        elif spans:
            remarks.append(f"The {name} features differ {describe_spans(spans)}.")
    if any(change.spans for change in changes.values()):
        remarks.append("The network looks both ways, so the response also moves before a change.")
    return remarks


def _changed_steps(a: Array, b: Array) -> tuple[NDArray[np.bool_], float]:
    """Return the steps that differ, and the noise. Re-encoding changes every step, which would hide edits."""
    distances = np.linalg.norm(a - b, axis=0)
    differs = np.abs(a - b).max(axis=0) > _ROUNDING * np.abs(a).max(axis=0)
    # The lower quartile measures the noise even if most of the stimulus was edited.
    noise = float(np.quantile(distances * differs, 0.25, method="lower"))
    variation = float(np.sqrt(a.var(axis=1).sum()))
    if 0 < noise < _MAX_NOISE * variation:
        return distances > _TIMES_NOISE * noise, noise / variation
    return differs, 0.0


def _padded(array: Array, n_steps: int) -> Array:
    return array if array.shape[1] == n_steps else np.pad(array, ((0, 0), (0, n_steps - array.shape[1])))
