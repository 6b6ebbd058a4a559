"""Lay out a figure, and write it as `.pdf`, `.svg` or `.png`."""

import io
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from tribe.core.errors import warn
from tribe.core.seals import sealed
from tribe.core.version import __version__
from tribe.outputs.context import WriteContext
from tribe.outputs.formats import sidecar
from tribe.outputs.views import captions
from tribe.outputs.views.canvas import save_png
from tribe.outputs.views.figures import brains, charts
from tribe.outputs.views.figures.content import Content
from tribe.outputs.views.figures.sheet import LARGE, NORMAL, ONE_COLUMN, TWO_COLUMNS, Sheet, font_families
from tribe.outputs.views.figures.themes import THEMES

PNG_DPI = 450
_SETTINGS = {
    "text.parse_math": False,  # a title may hold dollar signs
    "text.hinting": "none",  # so that text has the same width in every format
    "pdf.fonttype": 42,  # TrueType, which journals ask for
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "tribe",  # the same figure gives the same bytes
}
_LOCK = threading.RLock()  # matplotlib's settings and fonts are shared by all threads


def write_figure(content: Content, context: WriteContext, path: Path | IO[bytes]) -> None:
    """Write the format that `context.name` asks for. The context also gives the options and the marks."""
    suffix = context.name.lower().rpartition(".")[2]
    with figure_settings():
        figure = lay_out(content, context)
        if suffix in ("pdf", "svg"):
            assert isinstance(path, Path)
            path.write_bytes(sealed(_as_vectors(figure, suffix, context)))
            return
        figure.set_dpi(PNG_DPI)
        canvas = FigureCanvasAgg(figure)
        pixels, size = canvas.print_to_buffer()
    save_png(np.frombuffer(pixels, np.uint8).reshape(*size[::-1], 4), context, path, PNG_DPI)


@contextmanager
def figure_settings() -> Iterator[None]:
    """Draw with matplotlib's defaults and tribe's settings. The user's own come back afterwards."""
    with _LOCK, matplotlib.style.context(["default", _SETTINGS, {"font.family": font_families()}]):
        yield


def lay_out(content: Content, context: WriteContext) -> Figure:
    """Return the figure. It is one column wide, or two if it has several maps."""
    series, options = context.series, context.options
    theme = THEMES[options.style_for(context.name)]
    sheet, notes = Sheet(TWO_COLUMNS if len(content.brains) > 1 else ONE_COLUMN, theme), list(content.notes)
    sheet.paragraph(content.title[:300] if options.title is None else options.title, LARGE, theme.ink)
    sheet.paragraph(captions.alert(series), NORMAL, theme.alert)
    sheet.y += 2
    if content.brains:
        notes.append(brains.draw_brains(sheet, content.brains, content.limit, context))
        brains.draw_colour_bar(sheet, content.limit, options.threshold, content.unit)
    charts.draw_charts(sheet, content.charts)
    if content.listing:
        charts.draw_regions(sheet, content.listing)
    # Another title must not hide that this is an excerpt, a difference or a thresholded map.
    quantity = series.description if options.title is not None else None
    for note in filter(None, (*notes, quantity, captions.subtitle(series))):
        sheet.paragraph(note[:1000])
    if sheet.missing:
        warn(
            f"{context.name}: no font has {''.join(sorted(sheet.missing))[:20]}, so boxes are drawn instead; "
            "give another --title or name"
        )
    return sheet.finish()


def _as_vectors(figure: Figure, suffix: str, context: WriteContext) -> bytes:
    description = json.dumps(sidecar.describe(context))
    own = (
        {"Subject": description, "CreationDate": None}
        if suffix == "pdf"
        else {"Description": description, "Date": None}
    )
    metadata = {"Title": sidecar.headline(context.series), "Creator": f"tribe {__version__}", **own}
    figure.savefig(buffer := io.BytesIO(), format=suffix, metadata=metadata)
    # matplotlib tells browsers not to smooth pictures, which breaks up the outlines of shrunken brains.
    return buffer.getvalue().replace(b"image-rendering:crisp-edges;image-rendering:pixelated", b"")
