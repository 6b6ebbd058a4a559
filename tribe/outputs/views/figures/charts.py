"""Draw a figure's charts: curves over time, and a map's regions as dots."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from tribe.outputs.context import Listing, StimulusValues
from tribe.outputs.views.figures.content import Chart, Curve
from tribe.outputs.views.figures.sheet import (
    LABEL_HEIGHT,
    LABEL_PADDING,
    LINE,
    MARGIN,
    NORMAL,
    SMALL,
    Box,
    Sheet,
)
from tribe.outputs.views.outlines import LabelPlacer, shortened

_CHART_HEIGHT, _RIGHT_MARGIN, _TICKS_HEIGHT = 62, 12, 4 + SMALL * LINE
_Y_STEPS = 5
_MAX_LABELS, _MAX_LABEL_LENGTH = 12, 24
_MAX_NAME_LENGTH, _NAME_HEIGHT = 90, 1.22 * SMALL
_LANE_HEIGHT, _MAX_LANES_HEIGHT = 6, 60

Range = tuple[float, float]


def draw_charts(sheet: Sheet, charts: Sequence[Chart]) -> None:
    """Draw the charts below each other, with their time axes aligned."""
    if not (charts := [chart for chart in charts if chart.curves]):
        return
    curves = [curve for chart in charts for curve in chart.curves]
    ends = (curve.times + curve.widths for curve in curves if curve.widths is not None)
    span = _range_of(np.concatenate([*(curve.times for curve in curves), *ends]), margin=0)
    numbers = (text for chart in charts for text in _ticks(_heights_of(chart), _Y_STEPS).values())
    left = MARGIN + SMALL * LINE + 6 + max(map(sheet.width_of, numbers), default=0)
    for chart in charts:
        _draw_chart(sheet, chart, span, left)


def _heights_of(chart: Chart) -> Range:
    values = np.concatenate([[0], *(curve.values for curve in chart.curves)])
    return _range_of(values, margin=0.2 if chart.labels else 0.06)


def _draw_chart(sheet: Sheet, chart: Chart, span: Range, left: float) -> None:
    theme, heights = sheet.theme, _heights_of(chart)
    y_ticks = _ticks(heights, _Y_STEPS)
    sheet.paragraph(chart.title, NORMAL, theme.ink)
    top, width = sheet.y + 4, sheet.width - _RIGHT_MARGIN - left
    height = max(_CHART_HEIGHT, sheet.width_of(y_label := sheet.fitted(chart.y_label, 2 * _CHART_HEIGHT)))
    axes = sheet.axes((left, top, width, height))
    for start, end in chart.shaded:
        axes.axvspan(start, end, color=theme.shade, linewidth=0, zorder=0)
    axes.axhline(0, color=theme.rule, linewidth=0.5)
    for time in chart.marks:
        axes.axvline(time, color=theme.ink, linewidth=0.6, linestyle=":")
    legend = [(curve.label, _draw_curve(axes, curve, theme.curve(curve.colour))) for curve in chart.curves]
    axes.set_yticks(list(y_ticks), list(y_ticks.values()))
    axes.set_ylim(heights)
    sheet.text(MARGIN + 3, top + height / 2, y_label, rotation=90, ha="center", va="center")
    _draw_labels(sheet, chart, (left, top, width, height), span, heights)
    sheet.y = top + height
    _label_x(sheet, axes, span, (left, width), ["time (s)"])
    sheet.y += _TICKS_HEIGHT + SMALL * LINE + 2
    sheet.legend([(text, style) for text, style in legend if text])


def _draw_labels(sheet: Sheet, chart: Chart, box: Box, span: Range, heights: Range) -> None:
    """Put each label near its point, and off the bars where there is room."""
    left, top, width, height = box
    across, down = partial(np.interp, xp=span, fp=(0, width)), partial(np.interp, xp=heights, fp=(height, 0))
    bars = np.zeros((int(height), int(width)), bool)
    for curve in chart.curves:
        if chart.labels and curve.widths is not None:
            for start, length, value in zip(curve.times, curve.widths, curve.values, strict=True):
                upper, lower = sorted(down([0, value]).astype(int))
                bars[upper : lower + 1, int(across(start)) : int(across(start + length)) + 1] = True
    placer = LabelPlacer(bars, LABEL_HEIGHT)
    labels = [
        (shortened(text, _MAX_LABEL_LENGTH), (float(across(time)), float(down(value))))
        for time, value, text in chart.labels[:_MAX_LABELS]
    ]
    for _, point in labels:
        placer.keep_clear(*point)
    for text, point in labels:
        if label := placer.place(text, sheet.width_of(text) + LABEL_PADDING, point):
            sheet.label(label, left, top)


def draw_regions(sheet: Sheet, listing: Listing) -> None:
    """Give each region a row. A contrast shows its stimuli on the left, and its effect on the right."""
    responses, stimuli, theme = listing.responses, listing.stimuli, sheet.theme
    if not responses:
        return
    sheet.paragraph(listing.title, NORMAL, theme.ink)
    n_conditions = len(stimuli.conditions) if stimuli else 1
    names_width = 0.36 * sheet.inner_width
    names = [
        [(line, theme.ink) for line in sheet.wrapped(shortened(each.region, _MAX_NAME_LENGTH), names_width)]
        + [
            (line, theme.faint)
            for line in sheet.wrapped(shortened(each.plain_name, _MAX_NAME_LENGTH), names_width)
        ]
        for each in responses
    ]
    lanes_height = min(_MAX_LANES_HEIGHT, (n_conditions + 1) * _LANE_HEIGHT)
    row_height = max(lanes_height, max(map(len, names)) * _NAME_HEIGHT + 2)
    top, height = sheet.y + 2, row_height * len(responses)
    for row, lines in enumerate(names):
        for index, (line, colour) in enumerate(lines):
            y = top + (row + 0.5) * row_height + (index - (len(lines) - 1) / 2) * _NAME_HEIGHT
            sheet.text(MARGIN, y, line, color=colour)
    sheet.y = top + height
    left, right = MARGIN + names_width + 4, sheet.width - MARGIN
    rows = np.arange(len(responses))

    def add_axes(start: float, end: float, values: NDArray[Any], label: Sequence[str]) -> Axes:
        axes = sheet.axes((start, top, end - start, height))
        axes.spines["left"].set_visible(False)
        for row in rows[::2]:
            axes.axhspan(row - 0.5, row + 0.5, color=theme.shade, linewidth=0, zorder=0)
        axes.axvline(0, color=theme.rule, linewidth=0.6, zorder=1)
        axes.set(yticks=[], ylim=(len(rows) - 0.5, -0.5))
        _label_x(sheet, axes, _range_of(np.append(values, 0), 0.08), (start, end - start), label)
        return axes

    dot: dict[str, Any] = {"marker": "o", "linestyle": "none", "markeredgewidth": 0}
    if not stimuli:
        values = np.array([response.mean for response in responses])
        axes = add_axes(left, right, values, [f"{next(iter(listing.columns))}, mean over the region"])
        axes.plot(values, rows, color=theme.ink, markersize=3.5, **dot)
        sheet.y += _TICKS_HEIGHT + SMALL * LINE + 3
        return
    middle = left + 0.55 * (right - left)
    axes = add_axes(left, middle - 4, np.concatenate(stimuli.values), ["response to", "each stimulus"])
    legend = _draw_stimuli(axes, stimuli, [theme.curve(index) for index in range(n_conditions)], dot)
    bounds = np.empty((2, 0)) if stimuli.intervals is None else stimuli.intervals
    label = ["effect, with its", "95% interval"] if bounds.size else ["effect"]
    axes = add_axes(middle + 4, right, np.append(bounds, stimuli.effects), label)
    axes.hlines(rows[: bounds.shape[1]], *bounds, color=theme.ink, linewidth=0.9)
    axes.plot(stimuli.effects, rows, color=theme.ink, markersize=3.5, **dot)
    sheet.y += _TICKS_HEIGHT + 2 * SMALL * LINE + 2
    sheet.legend(legend)


def _draw_stimuli(
    axes: Axes, stimuli: StimulusValues, colours: Sequence[str], dot: dict[str, Any]
) -> list[tuple[str, dict[str, Any]]]:
    """Give each condition a lane within each row, and return the legend's entries."""
    legend, lane = [], 0.85 / len(colours)
    for index, (name, values) in enumerate(zip(stimuli.conditions, stimuli.values, strict=True)):
        # Stimuli are spread across their lane, so that equal values do not hide each other.
        spread = ((np.arange(len(values)) + 0.5) / len(values) - 0.5) * 0.6
        y = np.arange(values.shape[1]) + lane * (index - (len(colours) - 1) / 2 + spread[:, None])
        style: dict[str, Any] = dot | {"color": colours[index], "markersize": 2.8}
        axes.plot(values.ravel(), y.ravel(), alpha=0.8, **style)
        legend.append((f"{name} (n = {len(values)})", style))
    return legend


def _draw_curve(axes: Axes, curve: Curve, colour: str) -> dict[str, Any]:
    """Draw a line or bars, and return the style of their sample in the legend."""
    if curve.widths is None:
        style: dict[str, Any] = {
            "color": colour,
            "linewidth": 0.9,
            "linestyle": "--" if curve.dashed else "-",
        }
        axes.plot(curve.times, curve.values, marker="." if len(curve.times) == 1 else "", **style)
        return style
    bars = [
        [(start, 0), (start, value), (start + width, value), (start + width, 0)]
        for start, width, value in zip(curve.times, curve.widths, curve.values, strict=True)
    ]
    axes.add_collection(PolyCollection(bars, color=colour, linewidth=0.2))
    return {"color": colour, "linewidth": 3}


def _label_x(sheet: Sheet, axes: Axes, span: Range, extent: Range, lines: Sequence[str]) -> None:
    """Set the horizontal axis, whose left end and width are `extent`. Ticks get room for their numbers."""
    left, width = extent
    for count in range(max(4, int(width / 26)), 0, -1):
        ticks = _ticks(span, count)
        step = np.diff([*ticks]).min(initial=span[1] - span[0]) * width / (span[1] - span[0])
        if max(map(sheet.width_of, ticks.values()), default=0) + 3 <= step:
            break
    # A number may reach 3 points beyond the axis, which is less than half the gap to the next chart.
    room = {tick: 3 + width * min(tick - span[0], span[1] - tick) / (span[1] - span[0]) for tick in ticks}
    ticks = {tick: text for tick, text in ticks.items() if sheet.width_of(text) / 2 <= room[tick] + 0.9}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlim(span)
    for index, line in enumerate(lines):
        sheet.text(
            left + width / 2, sheet.y + _TICKS_HEIGHT + (index + 0.5) * SMALL * LINE, line, ha="center"
        )


def _range_of(values: NDArray[Any], margin: float) -> Range:
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    extra = margin * (high - low) if high > low else 1
    return low - extra, high + extra


def _ticks(span: Range, max_steps: int) -> dict[float, str]:
    """Return round values within the span, each with its text."""
    values = MaxNLocator(max_steps, steps=[1, 2, 5, 10]).tick_values(*span)
    return {float(value): f"{value + 0.0:g}" for value in values if span[0] <= value <= span[1]}
