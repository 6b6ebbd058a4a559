"""What a figure shows. `drawing.write_figure` lays it out. This module does not load matplotlib."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tribe.core.arrays import Array
from tribe.core.series import Series
from tribe.outputs.context import Listing

SHADING_NOTE = "shaded: predictions are biased near the start and the end"


class Brains(NamedTuple):
    """One map, which is drawn in each view of both hemispheres."""

    label: str
    values: Array  # (20484,)


class Curve(NamedTuple):
    label: str  # for the legend; empty for none
    times: NDArray[Any]
    values: NDArray[Any]
    colour: int = 0  # an index into the style's colours
    dashed: bool = False
    widths: NDArray[Any] | None = None  # if given, bars of these widths start at `times`


class Chart(NamedTuple):
    """Curves over time."""

    curves: Sequence[Curve]
    y_label: str
    title: str = ""
    marks: Sequence[float] = ()  # the times of vertical lines
    shaded: Sequence[tuple[float, float]] = ()
    labels: Sequence[tuple[float, float, str]] = ()  # a time, a value and a text; the first are placed first


class Content(NamedTuple):
    """A figure's parts, from top to bottom."""

    title: str
    brains: Sequence[Brains] = ()  # side by side, on one colour scale
    limit: float = 1.0  # the end of that scale
    unit: str = ""
    charts: Sequence[Chart] = ()
    listing: Listing | None = None  # a map's regions, which are drawn as dots
    notes: Sequence[str] = ()


def biased_edges(series: Series) -> list[tuple[float, float]]:
    """Return the stretches of a series's curve that a chart shades."""
    (first, last), end = series.reliable_span, float(series.times[-1])
    edges = ((series.start, min(first, end)), (max(last, series.start), end))
    return [(start, stop) for start, stop in edges if start < stop]
