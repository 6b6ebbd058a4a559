"""Outline the chosen regions on the brain, and find places for their labels. Both styles use this."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tribe.brain.atlas import area_of
from tribe.core.spaces import N_VERTICES
from tribe.outputs.context import WriteContext
from tribe.outputs.options import MAX_DRAWN_REGIONS
from tribe.outputs.views.raster import Raster

Mask = NDArray[np.bool_]
_RIM = 0.6  # the cosine below which the surface faces too far away
_MAX_LABEL_LENGTH = 28
_LINE_SAMPLES = 16
_SEARCH_STEPS = 60  # the places that are tried along each side of the picture


class Area(NamedTuple):
    """One hemisphere's part of a region."""

    name: str  # without its side
    side: str
    vertices: NDArray[np.intp]


class Label(NamedTuple):
    """A text, and the point that it names. Positions count from the picture's top left corner."""

    text: str
    x: float  # of the text's centre
    y: float
    point: tuple[float, float]


def chosen_areas(context: WriteContext) -> list[Area]:
    """Return the areas that `regions` chooses. If wildcards choose too many, only the named ones are kept."""
    if not context.options.regions:
        return []
    regions = context.options.chosen_regions(context.series.space, or_cortex=True).entries
    if len({area_of(region.name) for region in regions}) > MAX_DRAWN_REGIONS:
        named = set(context.options.named_regions)
        regions = tuple(region for region in regions if named & set(region.chosen_by))
    parts = (
        Area(area_of(region.name), side, region.vertices[region.vertices // (N_VERTICES // 2) == index])
        for region in regions
        for index, side in enumerate("LR")
    )
    return [part for part in parts if len(part.vertices)]


class Outlines:
    """The areas as they are seen in a picture of this (height, width)."""

    def __init__(self, areas: Sequence[Area], raster: Raster, shape: tuple[int, int], thickness: int) -> None:
        self.line, self.halo, self.inside = (np.zeros(shape, bool) for _ in range(3))
        self.points: dict[tuple[str, str], tuple[float, float]] = {}  # by each visible area's name and side
        self._pixels: dict[tuple[str, str], NDArray[np.intp]] = {}
        for area in areas:
            is_member = np.zeros(N_VERTICES, np.float32)
            is_member[area.vertices] = 1
            seen = raster.weights @ is_member > 0.5
            seen = _without_slivers(seen, raster)
            if seen.any():
                self._add(area, raster.pixels[seen], raster.facing[seen], thickness)

    def _add(self, area: Area, pixels: NDArray[np.intp], facing: NDArray[np.float64], thickness: int) -> None:
        self._pixels[area.name, area.side] = pixels
        rows, columns = np.divmod(pixels, self.line.shape[1])
        top, left = (max(0, int(each.min()) - 2 * thickness) for each in (rows, columns))
        part = np.s_[top : rows.max() + 2 * thickness + 1, left : columns.max() + 2 * thickness + 1]
        inside = np.zeros_like(self.line[part])
        inside[rows - top, columns - left] = True
        depth = ndimage.distance_transform_edt(inside)
        line = inside & (depth <= thickness)
        self.inside[part] |= inside
        self.line[part] |= line
        self.halo[part] |= ndimage.binary_dilation(line, iterations=max(1, thickness // 2))
        # The label points into the widest part that faces the viewer.
        best = (depth[rows - top, columns - left] * facing).argmax()
        self.points[area.name, area.side] = (float(columns[best]), float(rows[best]))

    def paint(self, picture: NDArray[np.uint8], line: Sequence[int], halo: Sequence[int]) -> None:
        """Draw the outlines into an RGBA picture. The halo makes them show on any colour."""
        picture[self.halo], picture[self.line] = (*halo, 255), (*line, 255)

    def labels(
        self,
        areas: Sequence[Area],
        width_of: Callable[[str], float],
        height: float,
        box: tuple[int, int, int, int],
        texts: Sequence[tuple[float, float, float]] = (),
    ) -> tuple[list[Label], list[Area]]:
        """Return labels within the box, and the areas that are hidden or for which no label fits.

        `texts` are the centres and widths of other texts, which stay clear.
        """
        left, top, box_width, box_height = box
        part = np.s_[top : top + box_height, left : left + box_width]
        placer = LabelPlacer(self.inside[part], height)
        for x, y, width in texts:
            placer.keep_clear(x - left, y - top, width)
        labels, left_over = [], []
        for area in areas:
            text, label = shortened(area.name, _MAX_LABEL_LENGTH), None
            if point := self.points.get((area.name, area.side)):
                others = self.inside.copy()
                others.flat[self._pixels[area.name, area.side]] = False
                label = placer.place(text, width_of(text), (point[0] - left, point[1] - top), others[part])
            if label and point:
                labels.append(Label(text, left + label.x, top + label.y, point))
            else:
                left_over.append(area)
        return labels, left_over


def _without_slivers(seen: Mask, raster: Raster) -> Mask:
    """Drop the views in which an area shows only on the rim, where its outline would be a stray stroke."""
    views = np.unique(raster.views[seen & (raster.facing > _RIM)])
    return seen & np.isin(raster.views, views)


class LabelPlacer:
    """Puts labels of one height near their points. They never overlap, and avoid the `busy` pixels."""

    def __init__(self, busy: Mask, height: float) -> None:
        self._size, self._height = busy.shape[::-1], height
        self._busy_sums = np.pad(busy.cumsum(axis=0, dtype=np.int32).cumsum(axis=1), ((1, 0), (1, 0)))
        self._taken: list[tuple[float, float, float]] = []  # each label's centre and width

    def keep_clear(self, x: float, y: float, width: float = 0) -> None:
        """Let no later label cover this point, or a text of this width around it."""
        self._taken.append((x, y, width))

    def place(
        self, text: str, width: float, point: tuple[float, float], others: Mask | None = None
    ) -> Label | None:
        """Return the label at the best free place, or None. Its line avoids crossing the `others`."""
        half_width, half_height = width / 2, self._height / 2
        if width >= self._size[0] or self._height >= self._size[1]:
            return None
        x, y = np.meshgrid(
            np.linspace(half_width, self._size[0] - half_width, _SEARCH_STEPS),
            np.linspace(half_height, self._size[1] - half_height, 2 * _SEARCH_STEPS),
        )
        left, right, top, bottom = (
            edge.astype(int) for edge in (x - half_width, x + half_width, y - half_height, y + half_height)
        )
        sums = self._busy_sums
        covered = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        gap = np.hypot((abs(x - point[0]) - half_width).clip(0), (abs(y - point[1]) - half_height).clip(0))
        cost = gap + 0.2 * np.hypot(x - point[0], y - point[1]) + 12 * covered / width
        if others is not None:  # a label on the far side of a neighbour would seem to name that one
            shares = np.linspace(0, 1, _LINE_SAMPLES)[:, None, None]
            rows, columns = (start + shares * (end - start) for start, end in ((point[1], y), (point[0], x)))
            crossed = others[
                rows.astype(int).clip(0, len(others) - 1), columns.astype(int).clip(0, others.shape[1] - 1)
            ]
            cost += 5 * crossed.mean(axis=0) * np.hypot(x - point[0], y - point[1])
        for other_x, other_y, other_width in self._taken:
            is_too_near = abs(x - other_x) < (width + other_width + self._height / 2) / 2
            cost[is_too_near & (abs(y - other_y) < 1.1 * self._height)] = np.inf
        best = int(cost.argmin())
        if np.isinf(cost.flat[best]):
            return None
        self._taken.append((float(x.flat[best]), float(y.flat[best]), width))
        return Label(text, *self._taken[-1][:2], point)


def describe_unlabelled(areas: Sequence[Area]) -> str:
    """Name the areas that got no label, or return an empty string."""
    names = ", ".join(f"{area.side} {area.name}" for area in areas)
    return f"Hidden or not labelled in these views: {names}" if areas else ""


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
