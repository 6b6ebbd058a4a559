"""Values across the brain over time. This is what the writers and the views read."""

import math
import reprlib
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tribe.core.arrays import MAX_HOURS, Array, as_float32
from tribe.core.errors import TribeError
from tribe.core.marks import DAMAGED_RECORD
from tribe.core.options import CLOCKS, check_choice
from tribe.core.provenance import Provenance
from tribe.core.spaces import UNKNOWN, Space, guess_space
from tribe.core.words import Word, check_words
from tribe_weights.config import FEATURE_RATE

# Users of the published weights report that predictions are biased this close to a stimulus's start and end.
BIASED_FIRST_SECONDS, BIASED_LAST_SECONDS = 4.0, 3.0
MAX_TIME_POINTS = 2 * MAX_HOURS * 3600
SHORTEST_TR, LONGEST_TR = 0.1, 30.0

TimeWindow = tuple[float, float]  # start and end, in seconds of the stimulus


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """The data of a `tribe.Prediction`, without the methods that save and show it."""

    data: Array  # (time points, vertices)
    _: KW_ONLY
    space: Space = UNKNOWN  # guessed from the width of `data` unless it is given
    start: float = 0.0  # the time of the first time point
    repetition_time: float = 1.0
    duration: float | None = None  # of the stimulus, in seconds; None if unknown
    clock: str = "stimulus"  # or `scanner`, once the haemodynamic lag is put back in
    hemodynamic_offset: float = 5.0
    provenance: Provenance = field(default_factory=Provenance)
    inputs: tuple[Path, ...] = ()  # the files that it came from, which saving never overwrites
    stimulus: Path | None = None  # the video, sound or image, for movies and pages
    shown_sha256: str | None = None  # the hash that this file must still have
    words: tuple[Word, ...] | None = None
    quantity: str | None = None  # what the values are, if they are not the response itself
    analysis: Mapping[str, Any] | None = None  # how a contrast, a score or a comparison was made
    uncropped_end: float | None = None  # after `crop`: the second at which the whole stimulus ends
    is_difference: bool = False  # True for `a - b`, which `quantity` then names
    ablations: "Mapping[str, Series]" = field(default_factory=dict)  # what each modality adds

    def __post_init__(self) -> None:
        data = as_float32("the prediction", self.data)
        space = self.space if self.space.is_known or not data.ndim else guess_space(data.shape[-1])
        if data.ndim != 2 or data.size == 0 or data.shape[1] != space.size:
            raise TribeError(
                f"the prediction has shape {data.shape}; expected (time points, "
                f"{space.size if self.space.is_known else 'vertices'}), with at least one of each"
            )
        if not 0 < self.repetition_time < float("inf"):
            raise TribeError(
                f"the repetition time is {self.repetition_time}; it must be in seconds and above zero"
            )
        if (
            not math.isfinite(self.start)
            or not 0 < (1 if self.duration is None else self.duration) < math.inf
        ):
            raise TribeError(
                f"the start is {self.start} and the duration {self.duration}; both must be seconds"
            )
        if self.uncropped_end is not None and not math.isfinite(self.uncropped_end):
            raise TribeError(DAMAGED_RECORD)
        check_choice("clock", self.clock, CLOCKS)
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "space", space)
        object.__setattr__(self, "inputs", tuple(path.absolute() for path in self.inputs))
        object.__setattr__(self, "words", None if self.words is None else check_words(self.words))

    @property
    def times(self) -> NDArray[np.float64]:
        """The start of each time point, in seconds from the start of the stimulus."""
        return self.start + np.arange(len(self.data), dtype=np.float64) * self.repetition_time

    @property
    def seconds(self) -> float:
        """The time that all time points cover together."""
        return len(self.data) * self.repetition_time

    @property
    def is_map(self) -> bool:
        """True for the map of a contrast or a score, which has one value a vertex and no time axis."""
        return bool(self.analysis) and len(self.data) == 1 and not self.is_difference

    @property
    def clock_offset(self) -> float:
        """The seconds by which `times` lag behind the events that cause them."""
        return self.hemodynamic_offset if self.clock == "scanner" else 0.0

    @property
    def reliable_span(self) -> tuple[float, float]:
        """The times between the two biased edges. In a short stimulus the first lies after the second."""
        match (self.analysis or {}).get("ReliableSpan"):  # a comparison has the edges of both its sides
            case [float(first), float(last)]:
                return self.clock_offset + first, self.clock_offset + last
        end = self.clock_offset + self.stimulus_end
        return self.clock_offset + BIASED_FIRST_SECONDS, end - BIASED_LAST_SECONDS

    @property
    def stimulus_end(self) -> float:
        """The second at which the whole stimulus ends: its duration, or else as the time points show it."""
        return self.duration or self.uncropped_end or self._end_of_rows

    @property
    def covered(self) -> TimeWindow:
        """The seconds of the stimulus that the time points stand for."""
        start = self.start - self.clock_offset
        end = min(start + self.seconds, self.stimulus_end)
        return round(max(0.0, start), 6), round(max(0.0, start, end), 6)

    @property
    def excerpt(self) -> TimeWindow | None:
        """After `crop`, the seconds of the stimulus that are left. Otherwise None."""
        return None if self.uncropped_end is None else self.covered

    @property
    def description(self) -> str | None:
        """What the values are, unless they are simply the response to a whole stimulus."""
        if not self.excerpt:
            return self.quantity
        seconds = f"from {self.excerpt[0]:g} to {self.excerpt[1]:g} s"
        return f"{self.quantity}, {seconds}" if self.quantity else f"Excerpt {seconds}"

    @property
    def _end_of_rows(self) -> float:
        return float(self.times[-1]) - self.clock_offset + self._row_seconds

    @property
    def _row_seconds(self) -> float:
        """How much of the stimulus one time point stands for. A scanner's volumes keep the network's 1 s."""
        return 1.0 if self.clock == "scanner" else self.repetition_time

    def is_near_edge(self, time: float) -> bool:
        """Return True if most of the time point that starts at `time` lies in a biased edge."""
        return not self.reliable_span[0] <= time + self._row_seconds / 2 <= self.reliable_span[1]

    def ends_within_last_time_point(self, duration: float) -> bool:
        """Return True if a stimulus of this duration would have given just these time points."""
        end = self.uncropped_end or self._end_of_rows
        return self.clock == "stimulus" and end - self.repetition_time < duration <= end + 1e-6

    def without_padding(self) -> Self:
        """Drop the time points that are not a response to the stimulus.

        Those are a last one that holds no feature step, and a scanner's volumes before the lag has passed.
        """
        seconds = self.times - self.clock_offset + 1e-9
        end = max(1, round(FEATURE_RATE * self.duration)) / FEATURE_RATE if self.duration else math.inf
        kept = np.flatnonzero((seconds < end) & ((seconds >= 0) | (self.clock == "stimulus")))
        if self.is_map or len(kept) in (0, len(self.data)):
            return self
        ablations = {name: change.without_padding() for name, change in self.ablations.items()}
        return replace(
            self,
            data=self.data[kept[0] : kept[-1] + 1],
            start=float(self.times[kept[0]]),
            ablations=ablations,
        )

    def rows_within(self, window: TimeWindow) -> slice:
        """Return the time points that start within these seconds of the stimulus. Raise if there is none."""
        # Rounding must not push a time point out of the window.
        first, stop = (self.times - self.clock_offset + 1e-9).searchsorted(window).tolist()
        if first == stop:
            start, end = window
            when = f"from {start:g} to {end:g} s" if end < math.inf else f"at {start:g} s or later"
            raise TribeError(
                f"none of its {len(self.data)} time points starts {when}; "
                f"they cover {self.covered[0]:g} to {self.covered[1]:g} s"
            )
        return slice(first, stop)

    def crop(self, start: float = 0.0, end: float | None = None) -> Self:
        """Keep the time points that start from second `start` of the stimulus and before second `end`.

        The excerpt keeps its times, so its words, its stimulus and the biased edges stay in their places.
        After `resample`, the seconds are still the stimulus's, and the volumes' `times` are 5 s later.

        Parameters
        ----------
        start : float
            The first second to keep.
        end : float, optional
            The second before which to stop. The default is the end of the stimulus.

        Returns
        -------
        Prediction
            Its `data` is a copy, of shape (time points, vertices).

        Examples
        --------
        >>> long_prediction.crop(4, 7).times
        array([4., 5., 6.])
        """
        if self.is_map:
            raise TribeError("a single map has no time to crop; leave out --window")
        window = check_window((start, math.inf if end is None else end))
        rows = self.rows_within(window)
        if self.clock == "scanner" and window[0] == 0:  # the volumes before the lag belong to the start
            rows = slice(0, rows.stop)
        times = self.times[rows]
        if len(times) == len(self.data):
            return replace(self, data=self.data.copy())
        since, until = times[0] - self.clock_offset, times[-1] + self.repetition_time
        words = self.words and tuple(
            word for word in self.words if word.start < until and (word.end > since or word.start >= since)
        )
        return replace(
            self,
            data=self.data[rows].copy(),
            start=round(float(times[0]), 9),
            uncropped_end=self.stimulus_end,
            words=words,
            ablations={name: change.crop(start, end) for name, change in self.ablations.items()},
        )

    def interpolate(self, times: NDArray[np.float64], columns: slice = slice(None)) -> Array:
        """Return the values at these times, linearly interpolated. The first and the last value are held."""
        positions = ((times - self.start) / self.repetition_time).round(6).clip(0, len(self.data) - 1)
        data = self.data[:, columns]
        values = np.empty((len(times), data.shape[1]), np.float32)
        for target, position in zip(values, positions.tolist(), strict=True):
            before, share = int(position), position % 1
            target[:] = (1 - share) * data[before] + share * data[before + 1] if share else data[before]
        return values

    def resample(self, tr: float) -> Self:
        """Sample the prediction as a scanner would, with the haemodynamic lag included.

        Volume i is the response expected `i * tr` seconds after the stimulus began, so a GLM can use the
        volumes as they are. Values are interpolated linearly, and the first one is held until the lag of 5 s
        has passed. The volumes continue until 5 s after the last time point. An excerpt from `crop` gives
        only those of the volumes that lie within it.

        Parameters
        ----------
        tr : float
            The scanner's repetition time, from 0.1 to 30 s.

        Returns
        -------
        Prediction
            Its `data` has shape (volumes, vertices), and its `times` are those of the volumes.

        Examples
        --------
        >>> prediction.resample(tr=2).times
        array([0., 2., 4., 6.])
        """
        if self.is_map:
            raise TribeError("a single map has no time to resample; leave out --tr and --clock")
        tr, lag = check_tr(tr), self.hemodynamic_offset - self.clock_offset
        n_volumes = max(1, math.floor((self.times[-1] + lag) / tr + 1e-6) + 1)
        if n_volumes > MAX_TIME_POINTS:
            raise TribeError(
                f"a TR of {tr:g} s gives {n_volumes:,} volumes; the limit is {MAX_TIME_POINTS:,}"
            )
        is_late = self.excerpt and self.excerpt[0] > 0  # holding its first value would invent a response
        first = math.ceil((self.start + lag) / tr - 1e-6) if is_late else 0
        if first >= n_volumes:
            raise TribeError(
                f"no volume at a TR of {tr:g} s lies within so short an excerpt; keep more of it"
            )
        return replace(
            self,
            data=self.interpolate(np.arange(first, n_volumes) * tr - lag),
            start=round(first * tr, 9),
            repetition_time=tr,
            clock="scanner",
            ablations={name: change.resample(tr) for name, change in self.ablations.items()},
        )

    def summary(self) -> dict[str, Any]:
        """Return the facts that `--json` prints and that receipts keep."""
        return {
            "rows": len(self.data),
            "vertices": self.space.size,
            "repetition_time": self.repetition_time,
            **vars(self.provenance),
        }


def check_window(window: Any) -> TimeWindow:
    """Return a start and an end as floats, or raise unless they are rising seconds of a stimulus."""
    try:
        start, end = map(float, () if isinstance(window, str) else window)
    except (TypeError, ValueError, OverflowError):
        start = end = math.nan
    if not 0 <= start < end:
        raise TribeError(
            f"the window is {reprlib.repr(window)}; give its start and a later end, in seconds from 0"
        )
    return start, end


def check_tr(tr: float) -> float:
    """Return a scanner's repetition time as a float, or raise unless it is a plausible number of seconds."""
    if not isinstance(tr, Real) or isinstance(tr, bool) or not SHORTEST_TR <= tr <= LONGEST_TR:
        raise TribeError(
            f"a TR of {tr!r} is implausible; give it in seconds, from {SHORTEST_TR:g} to {LONGEST_TR:g}"
        )
    return float(tr)
