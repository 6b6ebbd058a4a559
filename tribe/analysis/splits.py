"""Split a subject's data so that no second of a stimulus is on both sides.

A split divides the distinct seconds of the stimuli, and each volume goes where its second does. So a film
that several runs show is cut at the same place in all of them.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe_weights.config import FEATURE_RATE

MIN_SECONDS = 120  # of distinct stimulus, for one subject
GAP_SECONDS = 15  # left out around the held-out seconds, since a response lasts about 10 s
_N_FOLDS = 4
_MIN_HELD_OUT_SECONDS, _MIN_TRAINING_SECONDS = 24, 40
_FILM_STRIDE = 10**6  # more seconds than any stimulus has
_SAMPLED_CHANNELS = 64  # of each modality; enough to tell two steps apart

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]


class Split(NamedTuple):
    """Two masks over the seconds of a `Timeline`. The seconds of the gap are in neither."""

    train: Mask
    test: Mask


@dataclass(frozen=True)
class Timeline:
    """The distinct seconds that one subject's runs cover, one film after the other."""

    positions: Integers  # rising; each is a film's number times the stride, plus a second of that film
    content: Mapping[int, Integers] = field(default_factory=dict)  # each film's `content_keys`

    @classmethod
    def of(cls, stretches: Iterable[tuple[int, float, float]]) -> "Timeline":
        """Join the runs, each given as its film and the times of its first and last volume."""
        seconds = [
            film * _FILM_STRIDE + np.arange(max(0, math.floor(first)), math.floor(last) + 1)
            for film, first, last in stretches
        ]
        return cls(np.unique(np.concatenate(seconds)))

    def locate(self, film: int, times: NDArray[np.float64]) -> Integers:
        """Return the index of the second in which each of these times of a film lies."""
        return np.searchsorted(self.positions, film * _FILM_STRIDE + np.floor(times).clip(0).astype(np.int64))

    def hold_out(self) -> Split:
        """Hold out the last films, or the last fifth if whole films would be too few or too many seconds."""
        total = len(self.positions)
        if total < MIN_SECONDS:
            raise TribeError(
                f"the runs cover only {total} s of distinct stimulus, too little to hold any out; fitting "
                f"needs {MIN_SECONDS} s, and many minutes to be of use"
            )
        starts = _film_starts(self.positions)
        least = max(total / 10, _MIN_HELD_OUT_SECONDS)
        fitting = starts[(total - starts >= least) & (total - starts <= 0.55 * total)]
        cut = _nearest(fitting, 0.8 * total) if len(fitting) else round(0.8 * total)
        test = np.arange(total) >= cut
        if (train := self._apart_from(test)).sum() < _MIN_TRAINING_SECONDS:
            raise TribeError(
                f"only {train.sum()} s of the stimuli do not repeat what is held out; add runs that show "
                "other stimuli"
            )
        return Split(train, test)

    def folds(self, within: Mask) -> list[Split]:
        """Split these seconds for cross-validation: into whole films if their sizes allow, else blocks."""
        indices = np.flatnonzero(within)
        total, starts = len(indices), _film_starts(self.positions[indices])
        cuts = [round(total * k / _N_FOLDS) for k in range(_N_FOLDS + 1)]
        if len(starts):
            by_film = sorted({0, total, *(_nearest(starts, cut) for cut in cuts[1:-1])})
            sizes = np.diff(by_film) / total
            cuts = by_film if sizes.min() >= 0.1 and sizes.max() <= 2 / 3 else cuts
        tests = [np.isin(np.arange(len(within)), indices[first:end]) for first, end in pairwise(cuts)]
        return [Split(within & self._apart_from(test), test) for test in tests]

    def _apart_from(self, test: Mask) -> Mask:
        """Return the seconds that lie a gap away from the tested ones, and from any repeat of those."""
        taken = np.union1d(self.positions[test], self._repeats_of(self.positions[test]))
        before = np.searchsorted(taken, self.positions - GAP_SECONDS, side="left")
        is_apart: Mask = before == np.searchsorted(taken, self.positions + GAP_SECONDS, side="right")
        return is_apart

    def _repeats_of(self, positions: Integers) -> Integers:
        """Return the positions whose features also occur at these, as when runs share one clip."""
        if not self.content:
            return positions
        keys = np.concatenate(list(self.content.values()))
        of_steps = np.concatenate(
            [
                film * _FILM_STRIDE + (np.arange(len(steps)) // FEATURE_RATE).astype(np.int64)
                for film, steps in self.content.items()
            ]
        )
        return of_steps[np.isin(keys, keys[np.isin(of_steps, positions) & (keys != 0)])]


def content_keys(arrays: Iterable[Array]) -> Integers:
    """Return a number for each step of a stimulus's (channels, steps), which is equal where they repeat.

    It stands for the change from the step before, and is 0 without one. So blanks and pauses match nothing.
    """
    samples = [array[:: max(1, len(array) // _SAMPLED_CHANNELS)].T for array in arrays]
    n_steps = max(map(len, samples))
    steps = np.hstack([np.pad(sample, [(0, n_steps - len(sample)), (0, 0)]) for sample in samples])
    keys = np.zeros(n_steps, np.int64)
    for step in 1 + np.flatnonzero((steps[1:] != steps[:-1]).any(axis=1)):
        digest = hashlib.sha256(steps[step - 1 : step + 1].tobytes()).digest()
        keys[step] = int.from_bytes(digest[:7])
    return keys


def _film_starts(positions: Integers) -> Integers:
    """Return the indices at which the second film and each later one begin."""
    return 1 + np.flatnonzero(np.diff(positions // _FILM_STRIDE))


def _nearest(candidates: Integers, wanted: float) -> int:
    return int(candidates[np.abs(candidates - wanted).argmin()])
