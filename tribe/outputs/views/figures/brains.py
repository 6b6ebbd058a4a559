"""Draw a figure's brains, side by side, and their colour bar."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from PIL import ImageColor

from tribe.core.arrays import Array
from tribe.outputs.context import WriteContext
from tribe.outputs.views import colours, outlines, raster
from tribe.outputs.views.figures import themes
from tribe.outputs.views.figures.content import Brains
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

_PIXELS_PER_POINT = 450 / 72
_MAX_IN_A_ROW, _GAP, _VIEW_NAMES_WIDTH = 4, 6, 9
_BAR_WIDTH, _BAR_HEIGHT = 130, 5


def draw_brains(sheet: Sheet, maps: Sequence[Brains], limit: float, context: WriteContext) -> str:
    """Give each map a column for each hemisphere and a row for each view. Return a note on missing labels."""
    views, theme = context.options.views, sheet.theme
    n_columns = math.ceil(len(maps) / math.ceil(len(maps) / _MAX_IN_A_ROW))
    step = (sheet.inner_width - _VIEW_NAMES_WIDTH + _GAP) / n_columns
    sizes = raster.view_sizes(views)
    width = step - _GAP
    height = width * sizes[:, 1].sum() / (2 * raster.view_sizes(["lateral"])[0, 0])
    shape = round(height * _PIXELS_PER_POINT), round(width * _PIXELS_PER_POINT)
    box = (0, 0, shape[1], shape[0])
    placements = raster.arrange_views(box, side_by_side=True, views=views)
    surface, scale = raster.rasterise(placements, shape[1]), 1 / _PIXELS_PER_POINT
    unlabelled = outlines.chosen_areas(context)
    borders = outlines.Outlines(unlabelled, surface, shape, thickness=3)
    for index, brains in enumerate(maps):
        left = MARGIN + _VIEW_NAMES_WIDTH + step * (index % n_columns)
        if index % n_columns == 0:
            heading = sheet.y + NORMAL * LINE / 2
            top = sheet.y + NORMAL * LINE + 2
            sheet.y = top + height + 3
            for view in placements[: len(views)]:
                y = top + view.y * scale
                sheet.text(MARGIN + 3, y, view.view, rotation=90, ha="center", va="center", color=theme.faint)
        sheet.text(
            left + width / 2, heading, sheet.fitted(brains.label, width - 20, NORMAL), NORMAL, ha="center"
        )
        sheet.text(left + 2, heading, "L", NORMAL, color=theme.faint)
        sheet.text(left + width - 2, heading, "R", NORMAL, ha="right", color=theme.faint)
        picture = np.full((*shape, 4), (*ImageColor.getrgb(theme.background), 255), np.uint8)
        _paint(surface, brains.values, limit, context.options.threshold, picture, theme)
        borders.paint(picture, ImageColor.getrgb(theme.ink), ImageColor.getrgb(theme.background))
        _show(sheet, picture[..., :3], (left, top, width, height)).set_axis_off()
        if unlabelled:  # each area is labelled once, in the first map that has room
            labels, unlabelled = borders.labels(
                unlabelled,
                lambda text: (sheet.width_of(text) + LABEL_PADDING) / scale,
                LABEL_HEIGHT / scale,
                box,
            )
            for label in labels:
                sheet.label(label, left, top, scale)
    return outlines.describe_unlabelled(unlabelled)


def draw_colour_bar(sheet: Sheet, limit: float, threshold: float, unit: str) -> None:
    fractions = np.linspace(-1, 1, 2 * colours.STEPS + 1)
    if sheet.theme is themes.PAPER:
        greys = np.full(len(fractions), 0.87)
        bar = themes.paper_colours(fractions, greys, threshold / limit)[None]
    else:
        bar = colours.colour_bar(threshold / limit)
    axes = _show(
        sheet,
        bar.round().astype(np.uint8),
        ((sheet.width - _BAR_WIDTH) / 2, sheet.y, _BAR_WIDTH, _BAR_HEIGHT),
    )
    axes.spines[:].set_visible(True)
    axes.set_yticks([])
    ticks = [-1, 0, 1]
    axes.set_xticks(np.linspace(*axes.get_xlim(), 3).tolist(), [f"{tick * limit:g}" for tick in ticks])
    sheet.y += _BAR_HEIGHT + 4 + SMALL * LINE
    label = f"{unit} (grey: within \N{PLUS-MINUS SIGN}{threshold:g})" if threshold else unit
    sheet.text(
        sheet.width / 2,
        sheet.y + NORMAL * LINE / 2,
        sheet.fitted(label, sheet.inner_width, NORMAL),
        NORMAL,
        ha="center",
    )
    sheet.y += NORMAL * LINE + 5


def _paint(
    surface: raster.Raster,
    values: Array,
    limit: float,
    threshold: float,
    picture: raster.Pixels,
    theme: themes.Theme,
) -> None:
    if theme is not themes.PAPER:
        surface.paint(values, limit, picture, threshold)
        return
    fractions = surface.weights @ colours.to_steps(values, limit) / colours.STEPS
    greys = np.interp(colours.cortex_greys(), (colours.WALL_GREY, colours.GYRUS_GREY), themes.PAPER_GREYS)
    unlit = themes.paper_colours(fractions, surface.weights @ greys, threshold / limit)
    # The light is soft, so that colours stay close to the bar's. The darker rim sets the brain off the page.
    picture.reshape(-1, 4)[surface.pixels, :3] = (unlit * (0.62 + 0.38 * surface.light[:, None])).clip(0, 255)


def _show(sheet: Sheet, picture: raster.Pixels, box: Box) -> Axes:
    axes = sheet.axes(box)
    axes.imshow(picture, aspect="auto", interpolation="none")
    return axes
