"""Draw everything in a picture except the brain: text, the colour bar and the time course."""

import functools
import json
import math
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from tribe.core.series import Series
from tribe.outputs.context import Response, WriteContext
from tribe.outputs.formats import sidecar
from tribe.outputs.views import captions, colours
from tribe.outputs.views.colours import FAINT, INK, Colour
from tribe.outputs.views.outlines import Label
from tribe.outputs.views.raster import Pixels, Placement, view_sizes

Box = tuple[int, int, int, int]  # left, top, width, height

_UNICODE_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "Arial.ttf", "arial.ttf", "NotoSans-Regular.ttf")
LABEL_SIZE = 0.9
_SMALLEST_TEXT = 11  # pixels
_SMOOTHING = 3  # Pillow's lines are jagged, so they are drawn larger and shrunk


class Canvas:
    """An image to draw on. `unit` is the size of ordinary text in pixels, and other sizes follow from it."""

    def __init__(self, size: tuple[int, int], unit: int) -> None:
        self.image, self.unit = Image.new("RGBA", size, colours.BACKGROUND), unit
        self._draw = ImageDraw.Draw(self.image)
        self.view_names: list[tuple[float, float, float]] = []  # the centre and width of each

    def pixels(self) -> Pixels:
        return np.array(self.image)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        colour: Colour = FAINT,
        size: float = 1,
        anchor: str = "lm",
        max_width: float = 1e4,
    ) -> float:
        """Draw text, shortened to fit `max_width`, and return its width. `anchor` is as in Pillow."""
        text, font = _text_and_font(text[:300], round(size * self.unit))
        while len(text) > 4 and font.getlength(text) > max_width:
            text = text[:-4] + "..."
        self._draw.text((x, y), text, colour, font, anchor)
        return float(font.getlength(text))

    def width_of(self, text: str, size: float = 1) -> float:
        text, font = _text_and_font(text[:300], round(size * self.unit))
        return float(font.getlength(text))

    def plain_name(self, x: float, y: float, text: str, size: float, max_width: float) -> None:
        """Draw what a region's code stands for. A long name is set smaller before it is shortened."""
        if text and max_width > 3 * self.unit:
            shrink = min(1, 0.95 * max_width / (self.width_of(text, size) or 1))
            self.text(x, y, text, FAINT, max(size * shrink, _SMALLEST_TEXT / self.unit), max_width=max_width)

    def speech_line(self, line: str, n_spoken: int) -> None:
        """Draw one centred line of speech, with its first `n_spoken` characters highlighted."""
        line, font = _text_and_font(line[:300], round(1.5 * self.unit))
        position = (max(0, (self.image.width - font.getlength(line)) / 2), self.image.height / 2)
        self._draw.text(position, line, FAINT, font, "lm")
        self._draw.text(position, line[:n_spoken], INK, font, "lm")

    def heading(self, series: Series, left: int, top: int, title: str | None = None) -> None:
        """Draw the title, and below it any alert and the subtitle."""
        max_width, alert = self.image.width - 2 * left, captions.alert(series)
        self.text(left, top, captions.title(series, title), INK, 1.9, max_width=max_width)
        indent = self.text(left, top + 2 * self.unit, alert + "   ", colours.ALERT) if alert else 0
        subtitle = captions.subtitle(series)
        if title is not None and series.description and series.description not in title:
            subtitle = f"{subtitle}  |  {series.description}"
        self.text(left + indent, top + 2 * self.unit, subtitle, max_width=max_width - indent)

    def label_views(self, placements: Sequence[Placement]) -> None:
        """Label the hemispheres, and also the views if each view has a column."""
        side_by_side = placements[0].y == placements[len(placements) // 2].y
        # Views from above and below need less height than the others.
        spare = view_sizes(["lateral"])[0, 1] - view_sizes([each.view for each in placements])[:, 1].max()
        rise, drop = 62 - spare / 2, 84 - spare / 2
        for placement in placements:
            if placement.view == placements[0].view:
                (width, _), (length, _) = view_sizes([placement.view, "lateral"])
                reach = (104 - (length - width) / 2.4) * placement.zoom
                x = placement.x + (reach if side_by_side and placement.side == "R" else -reach)
                y = placement.y - rise * placement.zoom
                self.view_names.append((x, y, self.text(x, y, placement.side, INK, 1.4, "mm")))
            if placement.side == "R" and not side_by_side:
                x, y = placement.x, placement.y + drop * placement.zoom
                self.view_names.append((x, y, self.text(x, y, placement.view, anchor="mm")))

    def label(self, label: Label) -> None:
        """Draw a region's label on a dark plate."""
        half_width, half_height = (self.width_of(label.text, LABEL_SIZE) + self.unit / 2) / 2, 0.6 * self.unit
        plate = (label.x - half_width, label.y - half_height, label.x + half_width, label.y + half_height)
        self._draw.rounded_rectangle(plate, self.unit // 4, colours.BACKGROUND)
        self.text(label.x, label.y, label.text, INK, LABEL_SIZE, "mm")

    def leader(self, label: Label) -> None:
        """Draw the line from a label to its region."""
        for colour, width in ((colours.BACKGROUND, 4), (INK, 2)):
            self._draw.line((label.x, label.y, *label.point), colour, width)

    def colour_bar(self, box: Box, limit: float, label: str, threshold: float = 0) -> None:
        left, top, width, height = box
        label += f" (grey: within +/-{threshold:g})" if threshold else ""
        bar = Image.fromarray(colours.colour_bar(threshold / limit).round().astype(np.uint8))
        self.image.paste(bar.resize((width, height), Image.Resampling.BILINEAR), (left, top))
        for fraction, anchor in ((-1, "lm"), (0, "mm"), (1, "rm")):
            self.text(
                left + width * (fraction + 1) / 2,
                top + height + self.unit,
                f"{fraction * limit:g}",
                anchor=anchor,
            )
        self.text(left, top - self.unit, label, max_width=width)

    def dot(self, x: float, y: float, colour: Colour) -> None:
        """Draw the coloured dot of a legend."""
        size = round(0.6 * self.unit)
        disc = Image.new("L", (8 * size, 8 * size))
        ImageDraw.Draw(disc).ellipse((0, 0, 8 * size - 1, 8 * size - 1), 255)
        self.image.paste((*colour, 255), (round(x), round(y - size / 2)), disc.reduce(8))

    def time_course(self, box: Box, responses: Sequence[Response], series: Series) -> None:
        """Plot each region's curve, and shade the biased edges. The last value is held to the end."""
        left, top, width, height = box
        start, step, seconds = series.start, series.repetition_time, series.seconds
        low = min([0.0, *(float(response.curve.min()) for response in responses)])
        high = max([0.0, *(response.peak for response in responses)])
        margin = 0.08 * (high - low) or 1
        chart = Image.new("RGB", (width * _SMOOTHING, height * _SMOOTHING), colours.PANEL)
        draw = ImageDraw.Draw(chart)
        first, last = ((time - start) / seconds * chart.width for time in series.reliable_span)
        for edge in (
            (min(first, -1), 0, first, chart.height),
            (last, 0, max(last, chart.width), chart.height),
        ):
            draw.rectangle(edge, colours.EDGE)

        def y_of(value: Any) -> Any:
            return (high + margin - value) / (high - low + 2 * margin) * chart.height

        for value in _ticks(low - margin, high + margin, 4):
            draw.line(
                (0, y_of(value), chart.width, y_of(value)),
                colours.RULE,
                _SMOOTHING * (2 if value == 0 else 1),
            )
            self.text(
                left - self.unit / 2, top + y_of(value) / _SMOOTHING, f"{value:g}", size=0.85, anchor="rm"
            )
        for time in _ticks(start, start + seconds, 12):
            self.text(
                left + width * (time - start) / seconds,
                top + height + self.unit,
                f"{time:g} s",
                size=0.85,
                anchor="mm",
            )
        for response, colour in reversed(list(zip(responses, colours.CURVES, strict=False))):
            heights = y_of(np.append(response.curve, response.curve[-1]).astype(np.float64))
            points = np.column_stack([np.arange(len(heights)) * step / seconds * chart.width, heights])
            is_sparse = len(points) < width / 4
            thickness = round(_SMOOTHING * self.unit / (7 if is_sparse else 14))
            draw.line(points.ravel().tolist(), colour, thickness, "curve" if is_sparse else None)
        self.image.paste(chart.reduce(_SMOOTHING), (left, top))


def mark_time(pixels: Pixels, chart: Box, position: float, n_time_points: int) -> None:
    """Draw a vertical line over a time course. `position` is in time points, and may be fractional."""
    left, top, width, height = chart
    x = left + round(width * position / n_time_points)
    pixels[top : top + height, x : x + 2, :3] = INK


def save_png(pixels: Pixels, context: WriteContext, path: Path | IO[bytes], dpi: int | None = None) -> None:
    """Save the picture, with its description and provenance in the file's metadata."""
    metadata = PngInfo()
    metadata.add_text("Description", sidecar.headline(context.series))
    metadata.add_text("tribe", json.dumps(sidecar.describe(context)))
    Image.fromarray(pixels).convert("RGB").save(
        path, "PNG", pnginfo=metadata, compress_level=4, dpi=dpi and (dpi, dpi)
    )


def _ticks(low: float, high: float, max_steps: int) -> list[float]:
    """Return round values between `low` and `high`, which divide the range into at most `max_steps` steps."""
    power = 10.0 ** math.floor(math.log10((high - low) / max_steps))
    step = next(size * power for size in (1, 2, 5, 10) if (high - low) / (size * power) <= max_steps)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def _text_and_font(text: str, size: int) -> tuple[str, Any]:
    """Return the text as it can be drawn, and the font for it.

    Pillow's default font has only ASCII. Other text uses a system font, or loses its accents if there is
    none.
    """
    text = "".join(character if character.isprintable() else " " for character in text)
    if not text.isascii() and (font := _unicode_font(size)):
        return unicodedata.normalize("NFC", text), font
    unaccented = "".join(
        part for part in unicodedata.normalize("NFKD", text) if not unicodedata.combining(part)
    )
    return unaccented.encode("ascii", "replace").decode(), _default_font(size)


_default_font = functools.cache(ImageFont.load_default)


@functools.cache
def _unicode_font(size: int) -> Any:
    """Return the first of `_UNICODE_FONTS` that is installed, or None."""
    for name in _UNICODE_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return None
