"""A matplotlib figure that is filled from the top down. Lengths are in points from its top left corner."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import Any

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D, ScaledTranslation

from tribe.outputs.views.figures.themes import Theme
from tribe.outputs.views.outlines import Label

POINTS_PER_MM = 72 / 25.4
ONE_COLUMN, TWO_COLUMNS = 85 * POINTS_PER_MM, 180 * POINTS_PER_MM
SMALL, NORMAL, LARGE = 6, 7, 8  # sizes of text
MARGIN = 4
LINE = 1.3  # the height of a line, relative to its text
LABEL_HEIGHT, LABEL_PADDING = SMALL * LINE + 1, 3
# matplotlib brings the first. The others supply further scripts, if they are installed.
_FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")
_MISSING = "\N{WHITE SQUARE}"

Box = tuple[float, float, float, float]  # left, top, width, height


@functools.cache
def font_families() -> list[str]:
    installed = set(font_manager.fontManager.get_font_names())
    return [name for name in _FONTS if name in installed]


@functools.cache
def _drawable() -> set[int]:
    fonts = (font_manager.get_font(font_manager.findfont(name)) for name in font_families())
    return {code for font in fonts for code in font.get_charmap()}


class Sheet:
    """Draw at `y`, then move it down. `finish` gives the figure the height that was used."""

    def __init__(self, width: float, theme: Theme) -> None:
        self.width, self.theme, self.y = width, theme, float(MARGIN)
        self.inner_width = width - 2 * MARGIN
        self.figure = Figure((width / 72, 1), facecolor=theme.background)
        self.missing: set[str] = set()  # the characters that no font has
        self._boxes: dict[Axes, Box] = {}
        from_top = ScaledTranslation(0, 1, self.figure.transFigure)  # type: ignore[arg-type]
        self._transform = Affine2D().scale(1 / 72, -1 / 72) + self.figure.dpi_scale_trans + from_top

    def width_of(self, text: str, size: float = SMALL) -> float:
        font = font_manager.FontProperties(family=font_families(), size=size)
        return float(text_to_path.get_text_width_height_descent(self._clean(text), font, ismath=False)[0])

    def fitted(self, text: str, width: float, size: float = SMALL) -> str:
        """Return the text, with its end replaced by an ellipsis if it is too wide."""
        text = text[: int(width)]
        while len(text) > 2 and (needed := self.width_of(text, size)) > width:
            text = text[: min(len(text) - 2, int(len(text) * width / needed))] + "\N{HORIZONTAL ELLIPSIS}"
        return text

    def text(self, x: float, y: float, text: str, size: float = SMALL, **style: Any) -> None:
        """Draw one line of text. By default it starts at `x`, and `y` is its middle."""
        style = {"color": self.theme.ink, "ha": "left", "va": "center_baseline"} | style
        self.figure.text(x, y, self._clean(text), size=size, transform=self._transform, **style)

    def wrapped(self, text: str, width: float, size: float = SMALL) -> list[str]:
        """Break text into lines of at most this width."""
        lines: list[str] = []
        for word in text.split():
            if lines and self.width_of(f"{lines[-1]} {word}", size) <= width:
                lines[-1] += f" {word}"
                continue
            while (fitted := self.fitted(word, width, size)) != word:  # such as a long file name
                lines.append(word[: len(fitted) - 1])
                word = word[len(fitted) - 1 :]
            lines.append(word)
        return lines

    def paragraph(self, text: str, size: float = SMALL, colour: str | None = None) -> None:
        """Draw text over the whole width, on as many lines as it needs."""
        for line in self.wrapped(text, self.inner_width, size):
            self.text(MARGIN, self.y + size * LINE / 2, line, size, color=colour or self.theme.faint)
            self.y += size * LINE

    def line(self, xs: Sequence[float], ys: Sequence[float], **style: Any) -> None:
        self.figure.add_artist(Line2D(xs, ys, transform=self._transform, **style))

    def label(self, label: Label, left: float, top: float, scale: float = 1) -> None:
        """Draw a label with a line to its point. Its positions are in a picture at (left, top)."""
        x, y, theme = left + scale * label.x, top + scale * label.y, self.theme
        xs, ys = [x, left + scale * label.point[0]], [y, top + scale * label.point[1]]
        self.line(xs, ys, color=theme.background, linewidth=0.9)
        self.line(xs, ys, color=theme.ink, linewidth=0.4)
        box = {"facecolor": theme.background, "edgecolor": "none", "boxstyle": "round,pad=0.12"}
        self.text(x, y, label.text, ha="center", bbox=box)

    def legend(self, entries: Sequence[tuple[str, dict[str, Any]]]) -> None:
        """Draw each text beside a sample of its line or dot, in as many columns as fit."""
        if not entries:
            return
        sample = 13
        widest = sample + 6 + max(self.width_of(text[:200]) for text, _ in entries)
        n_columns = max(1, int(self.inner_width // widest))
        for index, (text, style) in enumerate(entries):
            row, column = divmod(index, n_columns)
            x, y = MARGIN + column * widest, self.y + (row + 0.5) * SMALL * LINE
            self.line([x, x + 5, x + 10], [y] * 3, markevery=[1], **style)
            lines = self.wrapped(text[:200], self.inner_width - sample) or [""]  # several only in one column
            for number, line in enumerate(lines):
                self.text(x + sample, y + number * SMALL * LINE, line)
            self.y += (len(lines) - 1) * SMALL * LINE
        self.y += (row + 1) * SMALL * LINE + 3

    def axes(self, box: Box) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1), facecolor="none")
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set(color=self.theme.faint, linewidth=0.5)
        axes.tick_params(colors=self.theme.faint, labelsize=SMALL, length=2, width=0.5, pad=1.5)
        self._boxes[axes] = box
        return axes

    def finish(self) -> Figure:
        total = self.y + MARGIN
        self.figure.set_size_inches(self.width / 72, total / 72)
        for axes, (left, top, width, height) in self._boxes.items():
            axes.set_position(
                (left / self.width, 1 - (top + height) / total, width / self.width, height / total)
            )
        return self.figure

    def _clean(self, text: str) -> str:
        text = "".join(each if each.isprintable() else " " for each in unicodedata.normalize("NFC", text))
        missing = {each for each in text if ord(each) not in _drawable()}
        self.missing |= missing
        return "".join(_MISSING if each in missing else each for each in text)
