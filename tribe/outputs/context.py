"""What a format's writer is given."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.brain.anatomy import Anatomy, outside_medial_wall
from tribe.brain.atlas import Atlas
from tribe.core.arrays import Array, describe_non_finite
from tribe.core.errors import TribeError
from tribe.core.progress import Progress, ignore_progress
from tribe.core.series import Series
from tribe.core.spaces import N_VERTICES
from tribe.outputs.options import SaveOptions


class Response(NamedTuple):
    """One listed region's response."""

    region: str
    members: tuple[str, ...]  # the atlas's own regions that it joins: one side, both, or a group's members
    curve: Array  # its mean at each time point
    mean: float
    peak: float
    peak_time: float
    plain_name: str = ""


class StimulusValues(NamedTuple):
    """What a contrast's tests are taken across, in each listed region."""

    conditions: list[str]
    values: list[Array]  # for each condition, (stimuli, regions)
    effects: NDArray[np.float64]  # (regions,)
    intervals: NDArray[np.float64] | None  # (2, regions): the effects' 95% intervals, if there is a test


class Listing(NamedTuple):
    """The regions that the terminal, a picture or a page lists, from the highest to the lowest."""

    title: str
    responses: list[Response]
    columns: dict[str, list[str]]  # under each heading, a cell for each response
    notes: list[str]
    stimuli: StimulusValues | None = None

    @property
    def short_columns(self) -> dict[str, list[str]]:
        """The first and the last column, which are all that fit beside a brain."""
        headings = list(self.columns)
        return {heading: self.columns[heading] for heading in (headings[0], headings[-1])}


@dataclass(frozen=True)
class WriteContext:
    """The series to write into one file, and the options that shape that file."""

    series: Series
    options: SaveOptions
    name: str = ""  # the file's final name; the writer's path is a temporary one
    side: str = ""  # L or R, in formats where each hemisphere has a file
    progress: Progress = ignore_progress
    listing: Listing | None = None  # for a contrast or a score, whose table decides what is listed
    companions: Sequence[Path] = ()  # all outputs of this result, which a methods paragraph describes

    @property
    def anatomy(self) -> Anatomy:
        return Anatomy.of(self.series.space, self.options.subcortex)

    @functools.cached_property
    def has_nan_on_wall(self) -> bool:
        """Whether the medial wall holds NaN, as other tools leave it. Raises for NaN anywhere else."""
        data, is_used = self.series.data, outside_medial_wall(self.series.space)
        is_finite = np.isfinite(data.min(axis=0)) & np.isfinite(data.max(axis=0))  # needs no copy of the data
        if not is_finite[is_used].all():
            problem = describe_non_finite(np.where(is_used, data, np.float32(0)))
            raise TribeError(f"the prediction holds {problem}; predict it again")
        return not is_finite.all()

    @property
    def cortex(self) -> Array:
        """The cortical values, (time points, 20484). They are finite, except perhaps on the medial wall."""
        self.check_finite()
        return self.series.data[:, :N_VERTICES]

    @property
    def is_zero_missing(self) -> bool:
        """True if a zero stands for a vertex without a value, as in the map of a score."""
        return bool((self.series.analysis or {}).get("ZeroIsMissing"))

    def regions(self, *, or_cortex: bool = False) -> Atlas:
        """Return `SaveOptions.chosen_regions`, without the vertices at which the series has no value."""
        atlas = self.options.chosen_regions(self.series.space, or_cortex=or_cortex)
        if self.is_zero_missing:
            return atlas.restricted_to(self.series.data[0] != 0)
        return atlas.restricted_to(outside_medial_wall(self.series.space)) if self.has_nan_on_wall else atlas

    def check_finite(self) -> None:
        """Raise if the series holds NaN or infinity outside the medial wall."""
        _ = self.has_nan_on_wall

    def report(self, done: int, total: int) -> None:
        self.progress("write", done, total)
