"""Draw the inflated cortex.

The vertices behind each pixel are worked out once. After that, a frame takes only a sparse product and a
look-up in a table of colours.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tribe.brain.surface import HEMISPHERES, fsaverage5, inflated
from tribe.core.arrays import Array
from tribe.core.spaces import N_VERTICES
from tribe.outputs.options import DEFAULT_VIEWS
from tribe.outputs.views import colours

_GREYS, _LIGHTS = 32, 48  # how many levels of each the colour table has
_LAMP = np.array([-0.25, 0.4, 0.88])  # the light's direction (right, up, near), as in viewer/brain.js

Pixels = NDArray[np.uint8]  # (height, width, 4)
Floats = NDArray[np.float64]


class Placement(NamedTuple):
    """Where one view of one hemisphere goes in the picture."""

    side: str
    view: str
    x: float  # of its centre, in pixels
    y: float
    zoom: float  # pixels per mm


@dataclass(frozen=True, eq=False)
class Raster:
    """The rasterised views, ready to be painted with values."""

    pixels: NDArray[np.intp]  # the pixels that show cortex, as indices into a flat picture
    weights: Any  # sparse (pixels, vertices)
    light: Floats  # the brightness of each pixel, from 0 to 1
    facing: Floats  # how directly each pixel faces the viewer, from 0 on the rim to 1
    views: NDArray[np.intp]  # the index of each pixel's placement
    zero_indices: NDArray[np.int32]  # for each pixel, the index in `_colour_table` of the value zero

    def paint(self, values: Array, limit: float, picture: Pixels, threshold: float = 0) -> None:
        """Colour the cortex on a scale from -`limit` to `limit`. Other pixels are left as they are."""
        exact = self.weights @ colours.to_steps(values, limit).astype(np.float32)
        if threshold:
            exact[abs(exact) < colours.STEPS * threshold / limit] = 0
        steps = np.rint(exact).astype(np.int32)
        picture.view(np.uint32).reshape(-1)[self.pixels] = _colour_table().take(self.zero_indices + steps)

    def paint_colours(self, rgb: Floats, picture: Pixels) -> None:
        """Colour the cortex from a (vertices, 3) array of red, green and blue, each from 0 to 255."""
        picture.reshape(-1, 4)[self.pixels, :3] = _apply_light(self.weights @ rgb, self.light[:, None])


def view_sizes(views: Sequence[str]) -> Floats:
    """Return the width and height in mm that a hemisphere needs in each view, with a margin."""
    extent = np.ptp(inflated().coordinates, axis=0) * 1.07
    return np.array([abs(_camera("L", view)[:2]) @ extent for view in views])


def arrange_views(
    box: tuple[int, int, int, int], *, side_by_side: bool, views: Sequence[str] = DEFAULT_VIEWS
) -> tuple[Placement, ...]:
    """Fit the views of both hemispheres into a box of (left, top, width, height).

    Each hemisphere gets a column if `side_by_side`, and otherwise a row.
    """
    left, top, width, height = box
    widths, heights = view_sizes(views).T
    lengths, breadth = (heights, widths.max()) if side_by_side else (widths, heights.max())
    room = (height, width) if side_by_side else (width, height)
    zoom = min(room[0] / lengths.sum(), room[1] / (2 * breadth))
    centres = lengths.cumsum() - lengths / 2 - lengths.sum() / 2
    placements = []
    for side, across in zip(HEMISPHERES, (-breadth / 2, breadth / 2), strict=True):
        for view, along in zip(views, centres, strict=True):
            x, y = (across, along) if side_by_side else (along, across)
            placements.append(
                Placement(side, view, left + width / 2 + zoom * x, top + height / 2 + zoom * y, zoom)
            )
    return tuple(placements)


@functools.lru_cache(maxsize=4)
def rasterise(placements: tuple[Placement, ...], width: int) -> Raster:
    """Work out the pixels of the views in a picture of this width. The views must lie inside the picture."""
    parts = [_rasterise_view(placement, width) for placement in placements]
    pixels, vertices, vertex_weights, light, facing = map(np.concatenate, zip(*parts, strict=True))
    views = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])
    starts = 3 * np.arange(len(pixels) + 1, dtype=np.int32)
    weights = csr_array(
        (vertex_weights.astype(np.float32).ravel(), vertices.ravel(), starts), (len(pixels), N_VERTICES)
    )
    grey = np.interp(
        weights @ colours.cortex_greys(), (colours.WALL_GREY, colours.GYRUS_GREY), (0, _GREYS - 1)
    )
    shade = np.rint(light * (_LIGHTS - 1)) * _GREYS + np.rint(grey)
    zero_indices = (shade * (2 * colours.STEPS + 1) + colours.STEPS).astype(np.int32)
    return Raster(pixels, weights, light, facing, views, zero_indices)


def _camera(side: str, view: str) -> Floats:
    """Return the viewer's right, up and near directions in RAS, as the rows of a matrix."""
    outward = -1.0 if side == "L" else 1.0
    near, up = {
        "lateral": ((outward, 0, 0), (0, 0, 1)),
        "medial": ((-outward, 0, 0), (0, 0, 1)),
        "ventral": ((0, 0, -1), (outward, 0, 0)),
        "dorsal": ((0, 0, 1), (-outward, 0, 0)),
        "anterior": ((0, 1, 0), (0, 0, 1)),
        "posterior": ((0, -1, 0), (0, 0, 1)),
    }[view]
    return np.array([np.cross(up, near), up, near], np.float64)


def _rasterise_view(placement: Placement, width: int) -> tuple[Any, Any, Floats, Floats, Floats]:
    """Return the pixels that one view covers, and the three vertices, weights, light and facing of each."""
    hemisphere, triangles = HEMISPHERES[placement.side], fsaverage5().triangles_of(placement.side)
    points = inflated().coordinates[hemisphere] @ _camera(placement.side, placement.view).T
    corners = points[triangles]
    face_normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals = np.column_stack([np.bincount(triangles.ravel(), np.repeat(axis, 3)) for axis in face_normals.T])
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)

    triangles = triangles[face_normals[:, 2] > 1e-9]  # those that face the viewer
    on_screen = (points[:, :2] * (placement.zoom, -placement.zoom) + (placement.x, placement.y))[triangles]
    low = np.ceil(on_screen.min(axis=1)).astype(np.intp)
    sizes = np.floor(on_screen.max(axis=1)).astype(np.intp) - low + 1
    counts = sizes.prod(axis=1)
    # Try every pixel in each triangle's bounding box. It is inside if no barycentric weight is negative.
    owners = np.repeat(np.arange(len(triangles)), counts)
    down, across = np.divmod(
        np.arange(len(owners)) - np.repeat(counts.cumsum() - counts, counts), sizes[owners, 0]
    )
    x, y = low[owners, 0] + across, low[owners, 1] + down
    to_weights = np.linalg.inv(np.concatenate([on_screen, np.ones((len(on_screen), 3, 1))], axis=2))
    weights = x[:, None] * to_weights[owners, 0] + y[:, None] * to_weights[owners, 1] + to_weights[owners, 2]
    inside = (weights >= -1e-6).all(axis=1)
    pixels, vertices, weights = (y * width + x)[inside], triangles[owners[inside]], weights[inside]

    # Where several triangles cover a pixel, keep the nearest.
    order = np.lexsort((-(weights * points[vertices, 2]).sum(axis=1), pixels))
    nearest = order[np.diff(pixels[order], prepend=-1) > 0]
    pixels, vertices, weights = pixels[nearest], vertices[nearest], weights[nearest]
    pixel_normals = np.einsum("pv,pvx->px", weights, normals[vertices])
    # The rim fades into the background, which also smooths the outline.
    rim = (pixel_normals[:, 2] / 0.45).clip(0.1, 1) ** 0.7
    light = (0.42 + 0.58 * (pixel_normals @ _LAMP).clip(0, 1)) * rim
    return pixels, (hemisphere.start + vertices).astype(np.int32), weights, light, pixel_normals[:, 2]


def _apply_light(colour: Floats, light: Floats) -> Pixels:
    """Blend colours into the background as the light falls from 1 to 0."""
    return np.rint(colours.BACKGROUND + (colour - colours.BACKGROUND) * light).clip(0, 255).astype(np.uint8)


@functools.cache
def _colour_table() -> NDArray[np.uint32]:
    """Return every possible colour as packed RGBA, indexed by light, grey and step of the scale."""
    unlit = colours.over_grey(np.linspace(colours.WALL_GREY, colours.GYRUS_GREY, _GREYS))
    table = np.full((_LIGHTS, *unlit.shape[:2], 4), 255, np.uint8)
    table[..., :3] = _apply_light(unlit, np.linspace(0, 1, _LIGHTS)[:, None, None, None])
    return table.view(np.uint32).reshape(-1)
