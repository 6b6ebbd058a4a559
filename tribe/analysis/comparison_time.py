"""Find the time that two stimuli or two predictions share, once B is moved by an offset."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.core.arrays import MAX_HOURS
from tribe.core.errors import TribeError
from tribe.core.series import BIASED_FIRST_SECONDS, BIASED_LAST_SECONDS, TimeWindow
from tribe.prediction import Prediction
from tribe_weights.config import FEATURE_RATE

_ROUNDING = 1e-6  # seconds
_SPANS_NAMED = 5


class SharedTime(NamedTuple):
    """The seconds of A that are compared. Second t of A is compared with second t + `offset` of B."""

    start: float
    end: float
    offset: float
    spans: tuple[TimeWindow, TimeWindow]  # all that A and B cover, each in its own seconds
    reliable: TimeWindow  # between the biased edges of both, in the seconds of A

    @property
    def left_out(self) -> list[tuple[float, float]]:
        """For A and for B, the seconds before and after the shared time."""
        return [
            (max(0.0, round(self.start + shift - first, 3)), max(0.0, round(last - self.end - shift, 3)))
            for (first, last), shift in zip(self.spans, (0.0, self.offset), strict=True)
        ]

    def describe(self) -> str:
        """Say what is compared, and how much of each side is not."""
        if not self.offset and not any(map(any, self.left_out)):
            return f"All of both is compared, from {self.start:g} to {self.end:g} s."
        sides = []
        for side, (before, after) in zip("AB", self.left_out, strict=True):
            ends = {"first": before, "last": after}
            parts = " and ".join(f"the {end} {seconds:g} s" for end, seconds in ends.items() if seconds)
            sides.append(f"{parts or 'nothing'} of {side}")
        return (
            f"Seconds {self.start:g} to {self.end:g} of A are compared with {self.start + self.offset:g} to "
            f"{self.end + self.offset:g} of B, and all times are those of A. "
            f"That leaves out {sides[0]}, and {sides[1]}."
        )


def check_offset(offset: float) -> float:
    if isinstance(offset, bool) or not isinstance(offset, Real) or not abs(offset) <= MAX_HOURS * 3600:
        raise TribeError(
            f"the offset is {offset!r}; give the seconds by which B's content comes later, such as 5 or -2.5"
        )
    return float(offset)


def share_features(durations: tuple[float, float], offset: float) -> SharedTime:
    """Return the time to which two stimuli's features are cropped. The offset is rounded to whole steps."""
    spans = ((0.0, durations[0]), (0.0, durations[1]))
    rounded = round(offset * FEATURE_RATE) / FEATURE_RATE
    start, end = max(0.0, -rounded), min(durations[0], durations[1] - rounded)
    if end - start < min(1 / FEATURE_RATE, *durations) - _ROUNDING:
        raise _nothing_shared(spans, offset)
    # The network is given only the shared time, so the biased edges are those of that time.
    return SharedTime(start, end, rounded, spans, (start + BIASED_FIRST_SECONDS, end - BIASED_LAST_SECONDS))


def share_rows(a: Prediction, b: Prediction, offset: float) -> tuple[Prediction, Prediction, SharedTime]:
    """Cut two predictions to the time points of A that B covers. B is interpolated if its own lie between."""
    if a.clock != b.clock or not math.isclose(a.repetition_time, b.repetition_time):
        raise TribeError(
            f"the two have TRs of {a.repetition_time:g} and {b.repetition_time:g} s, on the {a.clock}'s and "
            f"the {b.clock}'s clock; compare predictions that were saved alike, best without --tr"
        )
    a, b = a.without_padding(), b.without_padding()
    spans, lag, wanted = (a.covered, b.covered), a.clock_offset, a.times + offset
    rows = np.flatnonzero((wanted >= b.start - _ROUNDING) & (wanted <= b.times[-1] + _ROUNDING))
    if not len(rows):
        raise _nothing_shared(spans, offset)
    start = round(float(a.times[rows[0]]) - lag, 6)
    end = round(min(start + len(rows) * a.repetition_time, spans[0][1], spans[1][1] - offset), 6)
    reliable = (
        max(0.0, -offset) + BIASED_FIRST_SECONDS,
        min(a.stimulus_end, b.stimulus_end - offset) - BIASED_LAST_SECONDS,
    )
    shared_a, shared_b = (
        replace(
            part,
            data=part.interpolate(times),
            start=round(float(times[0]), 9),
            uncropped_end=part.stimulus_end if len(rows) < len(part.data) else part.uncropped_end,
            ablations={},
        )
        for part, times in ((a, a.times[rows]), (b, wanted[rows]))
    )
    return shared_a, shared_b, SharedTime(start, end, offset, spans, reliable)


def spans_where(is_set: NDArray[np.bool_], shared: SharedTime, rate: float) -> list[TimeWindow]:
    """Return the stretches that a mask covers. It has `rate` values for each second of the shared time."""
    edges = np.flatnonzero(np.diff(is_set, prepend=False, append=False))
    times = np.minimum(shared.start + edges / rate, shared.end).tolist()
    return [(start, end) for start, end in zip(times[::2], times[1::2], strict=True) if start < end]


def describe_spans(spans: Sequence[TimeWindow]) -> str:
    """Return text such as "from 3 to 4.5 s and from 9 to 10 s"."""
    parts = [f"from {start:g} to {end:g} s" for start, end in spans[:_SPANS_NAMED]]
    if len(spans) > _SPANS_NAMED:
        parts[-1] = f"in {len(spans) - _SPANS_NAMED + 1} more places"
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _nothing_shared(spans: tuple[TimeWindow, TimeWindow], offset: float) -> TribeError:
    return TribeError(
        f"A covers {spans[0][0]:g} to {spans[0][1]:g} s and B {spans[1][0]:g} to {spans[1][1]:g} s, so with "
        f"an offset of {offset:g} s they share no time; the offset is how much later B's content comes"
    )
