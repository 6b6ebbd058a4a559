"""Write a series as a picture: views of the brain, the strongest regions, and their time course.

One moment in a `.png` for the screen is drawn here. `figures/` lays out all the others.
"""

from itertools import cycle
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from tribe.brain.surface import fsaverage5
from tribe.core.arrays import Array
from tribe.outputs.context import Listing, Response, WriteContext
from tribe.outputs.views import captions, colours, outlines, raster
from tribe.outputs.views.canvas import LABEL_SIZE, Box, Canvas, mark_time, save_png
from tribe.outputs.views.figures.content import SHADING_NOTE, Brains, Chart, Content, Curve, biased_edges
from tribe.outputs.views.ranking import EDGE_NOTE, list_regions

WIDTH, HEIGHT, HEIGHT_OF_A_MAP, UNIT = 1920, 1080, 850, 20
MARGIN, PANEL_LEFT, PANEL_WIDTH = 60, 1520, 340
BRAIN_BOX = (MARGIN - 10, 140, 1420, 650)  # left, top, width, height
_CHART = (MARGIN + 50, 850, WIDTH - 2 * MARGIN - 50, 170)
_TABLE_TOP, _COLUMN_ENDS = 375, (PANEL_LEFT + PANEL_WIDTH - 85, PANEL_LEFT + PANEL_WIDTH)
_MAX_TWO_LINE_ROWS, _MAX_WIDENING, _GAP = 10, 500, 16
_SMALL = 0.8  # the size of plain names


def write(context: WriteContext, path: Path | IO[bytes]) -> None:
    options, is_vector = context.options, context.name.lower().endswith((".pdf", ".svg"))
    if is_vector or options.style == "paper" or len(options.moment_times) > 1:
        from tribe.outputs.views.figures.drawing import write_figure

        write_figure(figure_content(context), context, path)
    else:
        _write_for_screen(context, path)


def _write_for_screen(context: WriteContext, path: Path | IO[bytes]) -> None:
    series, options, limit = context.series, context.options, colours.scale_limit(context)
    listing = list_regions(context, colours.N_CURVES)
    has_time = len(series.data) > 1
    ((values, index, label),) = _choose_moments(context)
    if has_time and label.endswith("*"):
        listing = listing._replace(notes=[EDGE_NOTE])
    canvas = Canvas((WIDTH, HEIGHT if has_time else HEIGHT_OF_A_MAP), UNIT)
    if has_time:
        listing = listing._replace(
            title=f"{listing.title}, whole {'excerpt' if series.excerpt else 'stimulus'}"
        )
    table = _Table(canvas, listing, has_time)
    left, top, width, height = BRAIN_BOX
    box = (left, top, width - table.widening, height)
    placements = raster.arrange_views(box, side_by_side=False, views=options.views)
    canvas.heading(series, MARGIN, 60, options.title)
    canvas.label_views(placements)
    canvas.colour_bar((PANEL_LEFT, 250, PANEL_WIDTH, 18), limit, captions.unit(series), options.threshold)
    table.draw()
    if has_time:
        canvas.text(PANEL_LEFT, 175, label, colours.INK, 1.3, max_width=PANEL_WIDTH)
        canvas.time_course(_CHART, listing.responses, series)
        canvas.text(WIDTH - MARGIN, _CHART[1] - 14, SHADING_NOTE, size=0.8, anchor="rm")
    pixels = canvas.pixels()
    if has_time and index is not None:
        mark_time(pixels, _CHART, index, len(series.data))
    surface = raster.rasterise(placements, WIDTH)
    surface.paint(values, limit, pixels, options.threshold)
    canvas.image.paste(Image.fromarray(pixels))
    _draw_areas(canvas, context, surface, box)
    save_png(canvas.pixels(), context, path)


def figure_content(context: WriteContext) -> Content:
    """Return what a figure shows: the moments and their regions' curves, or a map and its regions."""
    series, listing = context.series, list_regions(context, colours.N_CURVES)
    content = Content(captions.title(series), limit=colours.scale_limit(context), unit=captions.unit(series))
    if len(series.data) == 1:
        listing = listing._replace(columns={content.unit: []}) if not context.listing else listing
        return content._replace(brains=[Brains("", context.cortex[0])], listing=listing, notes=listing.notes)
    moments = _choose_moments(context)
    curves = [
        Curve(": ".join(filter(None, (each.region, each.plain_name))), series.times, each.curve, index)
        for index, each in enumerate(listing.responses)
    ]
    shaded = biased_edges(series)
    marks = [float(series.times[each.row]) for each in moments if each.row is not None]
    notes = [SHADING_NOTE] if shaded else []
    return content._replace(
        brains=[Brains(each.label, each.values) for each in moments],
        charts=[Chart(curves, content.unit, listing.title, marks, shaded)],
        notes=notes + ([EDGE_NOTE] if any(each.label.endswith("*") for each in moments) else []),
    )


class _Moment(NamedTuple):
    values: Array
    row: int | None  # None for the mean
    label: str  # it ends in a star near a biased edge


def _choose_moments(context: WriteContext) -> list[_Moment]:
    data, series, times = context.cortex, context.series, context.series.times
    if context.options.moment == "mean":
        return [_Moment(data.mean(axis=0, dtype=np.float64).astype(np.float32), None, "Mean over time")]
    words, rows = "At", [int(times.searchsorted(time + 1e-9)) - 1 for time in context.options.moment_times]
    if not rows:
        cortex = fsaverage5().cortex
        strengths = [np.linalg.norm(values[cortex].clip(0).astype(np.float64)) for values in data]
        words, rows = "At its peak,", [int(np.argmax(strengths))]
    return [
        _Moment(data[row], row, f"{words} {times[row]:g} s{'*' if series.is_near_edge(times[row]) else ''}")
        for row in rows
    ]


def _draw_areas(canvas: Canvas, context: WriteContext, surface: raster.Raster, box: Box) -> None:
    """Outline and label the chosen regions. The labels stay within the brains' box."""
    if not (areas := outlines.chosen_areas(context)):
        return
    borders = outlines.Outlines(areas, surface, (box[1] + box[3], WIDTH), thickness=2)
    pixels = canvas.pixels()
    borders.paint(pixels[: box[1] + box[3]], colours.INK, colours.BACKGROUND)
    canvas.image.paste(Image.fromarray(pixels))
    labels, unlabelled = borders.labels(
        areas, lambda text: canvas.width_of(text, LABEL_SIZE) + UNIT / 2, 1.2 * UNIT, box, canvas.view_names
    )
    for label in labels:
        canvas.leader(label)
    for label in labels:
        canvas.label(label)
    note = outlines.describe_unlabelled(unlabelled)
    canvas.text(MARGIN, _CHART[1] - 16, note, size=_SMALL, max_width=box[2] - MARGIN)


class _Table:
    """The table of regions. Each plain name is below its code, or beside it if there are many rows."""

    def __init__(self, canvas: Canvas, listing: Listing, has_time: bool) -> None:
        self._canvas, self._listing, self._has_time = canvas, listing, has_time
        n_rows = len(listing.responses) + len(listing.notes)
        height = min(54, 430 / (n_rows or 1))
        self._rows = [_TABLE_TOP + 12 + height * (row + 0.5) for row in range(n_rows)]
        self._size, self._is_crowded = min(1, height / 25), n_rows > _MAX_TWO_LINE_ROWS
        self._columns = _COLUMN_ENDS[-len(listing.short_columns) :]
        self._indent, self._names_end = 24 if has_time else 0, self._columns[0] - 75
        codes = (canvas.width_of(response.region, self._size) for response in listing.responses)
        plain_names = (canvas.width_of(response.plain_name, _SMALL) for response in listing.responses)
        self._code_width = max(codes, default=0)
        needed = self._code_width + (_GAP + max(plain_names, default=0) if self._is_crowded else 0)
        # Long names take room from the brain.
        self.widening = int(
            np.clip(PANEL_LEFT + self._indent + needed + 1 - self._names_end, 0, _MAX_WIDENING)
        )

    def draw(self) -> None:
        canvas, listing, left = self._canvas, self._listing, PANEL_LEFT - self.widening
        if listing.responses:
            canvas.text(left, _TABLE_TOP - 35, listing.title, max_width=WIDTH - left)
            for x, (heading, cells) in zip(self._columns, listing.short_columns.items(), strict=True):
                canvas.text(x, _TABLE_TOP, heading, anchor="rm")
                for y, cell in zip(self._rows, cells, strict=False):
                    canvas.text(x, y, cell, colours.INK, self._size, "rm")
        for y, response, colour in zip(self._rows, listing.responses, cycle(colours.CURVES)):
            if self._has_time:
                canvas.dot(left, y, colour)
            self._draw_names(left + self._indent, y, response)
        for y, note in zip(self._rows[len(listing.responses) :], listing.notes, strict=True):
            canvas.text(left, y, note, colours.FAINT if self._has_time else colours.INK, self._size)

    def _draw_names(self, x: float, y: float, response: Response) -> None:
        self._canvas.text(x, y, response.region, colours.INK, self._size, max_width=self._names_end - x)
        if self._is_crowded:
            x += self._code_width + _GAP
            self._canvas.plain_name(x, y, response.plain_name, _SMALL, self._names_end - x)
        else:
            self._canvas.plain_name(x, y + UNIT, response.plain_name, _SMALL, WIDTH - x - UNIT)
