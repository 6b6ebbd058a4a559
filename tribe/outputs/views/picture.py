"""Write a series as a `.png`: six views of one moment, the strongest regions, and their time course."""

from itertools import cycle
from pathlib import Path
from typing import IO

import numpy as np

from tribe.brain.surface import fsaverage5
from tribe.core.arrays import Array
from tribe.outputs.context import Listing, Response, WriteContext
from tribe.outputs.views import captions, colours, raster
from tribe.outputs.views.canvas import Canvas, mark_time, save_png
from tribe.outputs.views.ranking import EDGE_NOTE, list_regions

WIDTH, HEIGHT, HEIGHT_OF_A_MAP, UNIT = 1920, 1080, 850, 20
MARGIN, PANEL_LEFT, PANEL_WIDTH = 60, 1520, 340
BRAIN_BOX = (MARGIN - 10, 140, 1420, 650)  # left, top, width, height
_CHART = (MARGIN + 50, 850, WIDTH - 2 * MARGIN - 50, 170)
_TABLE_TOP, _COLUMN_ENDS = 375, (PANEL_LEFT + PANEL_WIDTH - 85, PANEL_LEFT + PANEL_WIDTH)
_MAX_TWO_LINE_ROWS, _MAX_WIDENING, _GAP = 10, 500, 16
_SMALL = 0.8  # the size of plain names
_SHADING = "shaded: predictions are biased near the start and the end"


def write(context: WriteContext, path: Path | IO[bytes]) -> None:
    series, limit = context.series, colours.scale_limit(context)
    listing = list_regions(context, colours.N_CURVES)
    has_time = len(series.data) > 1
    values, index, label = _choose_moment(context)
    if has_time and index is not None and series.is_near_edge(series.times[index]):
        label, listing = f"{label}*", listing._replace(notes=[EDGE_NOTE])
    canvas = Canvas((WIDTH, HEIGHT if has_time else HEIGHT_OF_A_MAP), UNIT)
    if has_time:
        listing = listing._replace(
            title=f"{listing.title}, whole {'excerpt' if series.excerpt else 'stimulus'}"
        )
    table = _Table(canvas, listing, has_time)
    left, top, width, height = BRAIN_BOX
    placements = raster.arrange_views((left, top, width - table.widening, height), side_by_side=False)
    canvas.heading(series, MARGIN, 60)
    canvas.label_views(placements)
    canvas.colour_bar((PANEL_LEFT, 250, PANEL_WIDTH, 18), limit, captions.unit(series))
    table.draw()
    if has_time:
        canvas.text(PANEL_LEFT, 175, label, colours.INK, 1.3, max_width=PANEL_WIDTH)
        canvas.time_course(_CHART, listing.responses, series)
        canvas.text(WIDTH - MARGIN, _CHART[1] - 14, _SHADING, size=0.8, anchor="rm")
    pixels = canvas.pixels()
    if has_time and index is not None:
        mark_time(pixels, _CHART, index, len(series.data))
    raster.rasterise(placements, WIDTH).paint(values, limit, pixels)
    save_png(pixels, context, path)


def _choose_moment(context: WriteContext) -> tuple[Array, int | None, str]:
    """Return the values to show, the index of their time point (None for the mean), and a label."""
    data, moment, times = context.cortex, context.options.moment, context.series.times
    if moment == "mean":
        return data.mean(axis=0, dtype=np.float64).astype(np.float32), None, "Mean over time"
    if isinstance(moment, float):
        index = int(times.searchsorted(moment + 1e-9)) - 1
        return data[index], index, f"At {times[index]:g} s"
    cortex = fsaverage5().cortex
    index = int(np.argmax([np.linalg.norm(values[cortex].clip(0).astype(np.float64)) for values in data]))
    return data[index], index, f"At its peak, {times[index]:g} s"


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
