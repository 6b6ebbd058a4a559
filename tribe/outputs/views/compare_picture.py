"""Draw a comparison: A, B and their difference on one scale, and the listed regions' curves."""

from pathlib import Path

import numpy as np

from tribe.brain.surface import fsaverage5
from tribe.core.arrays import Array
from tribe.outputs.context import WriteContext
from tribe.outputs.options import SaveOptions
from tribe.outputs.views import captions, colours
from tribe.outputs.views.compare_page import Report
from tribe.outputs.views.figures.content import Brains, Chart, Content, Curve, biased_edges
from tribe.outputs.views.figures.drawing import write_figure

_NO_TEST = "Two stimuli allow no test of significance."
_SHADING = "Shaded: the biased start and end, which are not ranked."


def write(report: Report, options: SaveOptions, name: str, path: Path) -> None:
    sides = {"A": report.a, "B": report.b, "A minus B": report.difference}
    contexts = {label: WriteContext(series, options) for label, series in sides.items()}
    moments = _choose_moments(report, options)
    charts = _charts(report, options, [row for row in moments.values() if row is not None])
    is_shaded = any(chart.shaded for chart in charts)
    content = Content(
        title=f"{report.names[0]} (A) and {report.names[1]} (B)",
        brains=[
            Brains(f"{label}{when}", _values_at(context.cortex, row))
            for when, row in moments.items()
            for label, context in contexts.items()
        ],
        limit=max(colours.scale_limit(context) for context in _that_set_the_scale(list(contexts.values()))),
        unit=captions.unit(report.a),
        charts=charts,
        notes=[*report.remarks, f"{_NO_TEST} {_SHADING}" if is_shaded else _NO_TEST],
    )
    write_figure(content, WriteContext(report.difference, options, name, listing=report.listing), path)


def _that_set_the_scale(contexts: list[WriteContext]) -> list[WriteContext]:
    """Leave out a series that is all zero, whose scale would be an arbitrary 1."""
    return [context for context in contexts if context.cortex[:, fsaverage5().cortex].any()] or contexts


def _choose_moments(report: Report, options: SaveOptions) -> dict[str, int | None]:
    """Return the end of each moment's label, and its time point. None stands for the mean over time."""
    times = report.difference.times
    wanted = options.moment_times or (
        report.largest[:1] if report.largest and options.moment == "peak" else ()
    )
    rows = [int(times.searchsorted(time + 1e-6)) - 1 for time in wanted]
    return {f" at {times[row]:g} s": row for row in rows} or {", mean over time": None}


def _values_at(cortex: Array, row: int | None) -> Array:
    return np.asarray(cortex.mean(axis=0, dtype=np.float64) if row is None else cortex[row], np.float32)


def _charts(report: Report, options: SaveOptions, rows: list[int]) -> list[Chart]:
    """Return a chart of the first listed region's two curves, and one of every listed region's difference."""
    series, responses = report.difference, report.listing.responses
    if not responses or len(series.data) < 2:
        return []
    times, shaded = series.times, biased_edges(series)
    marks, top = times[rows].tolist(), responses[0]
    atlas = WriteContext(series, options).regions(or_cortex=True)
    a, b = (atlas.means(part.data)[:, atlas.regions.index(top.region)] for part in (report.a, report.b))
    both = [
        Curve(f"{top.region}, A", times, a, colour=0),
        Curve(f"{top.region}, B", times, b, colour=0, dashed=True),
    ]
    differences = [
        Curve(each.region, times, each.curve, colour=index) for index, each in enumerate(responses)
    ]
    return [
        Chart(both, y_label=captions.unit(report.a), marks=marks, shaded=shaded),
        Chart(differences, y_label="A minus B", marks=marks, shaded=shaded),
    ]
