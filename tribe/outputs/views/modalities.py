"""Draw what each modality adds in one picture: text in red, audio in green and video in blue."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from tribe.brain.surface import fsaverage5
from tribe.core.spaces import N_VERTICES
from tribe.outputs.context import WriteContext
from tribe.outputs.views import captions, colours, raster
from tribe.outputs.views.canvas import Canvas, save_png
from tribe.outputs.views.picture import BRAIN_BOX, HEIGHT_OF_A_MAP, MARGIN, PANEL_LEFT, UNIT, WIDTH
from tribe_weights.config import MODALITIES

# The colour of each of MODALITIES.
_PRIMARIES = np.array([(255, 45, 45), (40, 230, 70), (50, 100, 255)], np.float64)


def write(context: WriteContext, path: Path) -> None:
    """Write a `.png`. The hue shows which modalities matter at a vertex, and its strength how much."""
    series, cortex = context.series, fsaverage5().cortex
    rms = np.zeros((N_VERTICES, len(MODALITIES)))
    for name, change in series.ablations.items():
        values = replace(context, series=change).cortex
        rms[:, MODALITIES.index(name)] = np.sqrt(
            np.einsum("tv,tv->v", values, values, dtype=np.float64) / len(values)
        )
    rms[~cortex] = 0  # the medial wall may hold NaN
    largest = rms.max(axis=1, keepdims=True)
    limit = float(f"{np.percentile(largest[cortex], 95):.2g}") or 1.0
    # The ratios are squared, as they are seldom far enough apart to give a clear hue.
    hues = ((rms / largest.clip(1e-30)) ** 2 @ _PRIMARIES).clip(0, 255)
    opacity = (largest / limit).clip(0, 1) * cortex[:, None]
    vertex_colours = opacity * hues + (1 - opacity) * 255 * 0.6 * colours.cortex_greys()[:, None]

    canvas, placements = (
        Canvas((WIDTH, HEIGHT_OF_A_MAP), UNIT),
        raster.arrange_views(BRAIN_BOX, side_by_side=False),
    )
    canvas.heading(
        series, MARGIN, 60, f"{captions.title(series, context.options.title)}: what each modality adds"
    )
    canvas.label_views(placements)
    present = [index for index, name in enumerate(MODALITIES) if name in series.ablations]
    mixes = [list(mix) for count in (1, 2, 3) for mix in combinations(present, count)]
    for row, mix in enumerate(mixes):
        red, green, blue = _PRIMARIES[mix].sum(axis=0).clip(0, 255).astype(int).tolist()
        canvas.dot(PANEL_LEFT, 250 + 46 * row, (red, green, blue))
        canvas.text(PANEL_LEFT + 24, 250 + 46 * row, " + ".join(MODALITIES[i] for i in mix), colours.INK, 1.1)
    notes = (
        "By the change in the prediction",
        "when each is left out (RMS over",
        f"time). Full colour from {limit:g}.",
    )
    for row, note in enumerate(notes):
        canvas.text(PANEL_LEFT, 280 + 46 * len(mixes) + 28 * row, note)
    pixels = canvas.pixels()
    raster.rasterise(placements, WIDTH).paint_colours(vertex_colours, pixels)
    save_png(pixels, context, path)
