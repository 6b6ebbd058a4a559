"""The colours of all views: a symmetric scale over grey cortex, on a dark background."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from tribe.brain.surface import fsaverage5, inflated
from tribe.core.arrays import Array
from tribe.outputs.context import WriteContext

Colour = tuple[int, int, int]

BACKGROUND, PANEL, RULE = (13, 16, 23), (22, 26, 36), (52, 59, 76)
INK, FAINT, ALERT = (234, 238, 246), (146, 155, 175), (255, 122, 110)
EDGE = (44, 40, 52)  # behind a time course, where the prediction is biased
N_CURVES = 6  # unless more regions are named
_CURVE_CODES = (
    "ffbe46 5ec8ff ff7da0 78de96 ba9cff ebebdc ff6e3c 30b0a0 d8e650 e060e0 "
    "5078ff c08858 a0f0f0 e04050 50a030 ffd0e0 8090a8 b0a000 9050d0 ffe8a0"
)
CURVES = [ImageColor.getrgb(f"#{code}")[:3] for code in _CURVE_CODES.split()]
STEPS = 127  # colours on each side of zero
WALL_GREY, SULCUS_GREY, GYRUS_GREY = 0.27, 0.44, 0.68

# Each row is a position on the scale, then red, green, blue and opacity.
_STOPS = np.array(
    [
        (-1.00, 170, 240, 255, 1),
        (-0.72, 40, 160, 250, 1),
        (-0.42, 35, 85, 205, 0.9),
        (-0.10, 60, 80, 160, 0),
        (0.10, 160, 50, 50, 0),
        (0.42, 210, 35, 35, 0.9),
        (0.72, 252, 135, 20, 1),
        (1.00, 255, 240, 130, 1),
    ]
)
_SAMPLED_TIME_POINTS = 256


def hex_code(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)


def scale() -> NDArray[np.float64]:
    """Return the scale's 255 colours as red, green, blue and opacity, starting at the negative end."""
    positions = np.linspace(-1, 1, 2 * STEPS + 1)
    return np.column_stack([np.interp(positions, _STOPS[:, 0], stops) for stops in _STOPS.T[1:]])


def to_steps(values: Array, limit: float) -> NDArray[np.float64]:
    """Return each vertex's position on the scale, from -STEPS to STEPS. The medial wall gets 0."""
    with np.errstate(over="ignore"):
        fractions = np.where(fsaverage5().cortex, values, 0) / np.float64(limit)
    return np.asarray(STEPS * fractions.clip(-1, 1))


def over_grey(grey: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the scale as it looks over each grey (0 to 1), with shape (greys, 255, 3)."""
    colours, opacity = np.split(scale(), [3], axis=1)
    return np.asarray(opacity * colours + (1 - opacity) * 255 * grey[:, None, None])


def colour_bar(threshold: float = 0) -> NDArray[np.float64]:
    """Return the scale over a middle grey, (1, 255, 3). `threshold` is a fraction of the scale's end."""
    bar = over_grey(np.array([(SULCUS_GREY + GYRUS_GREY) / 2]))
    bar[0, abs(np.linspace(-1, 1, 2 * STEPS + 1)) < threshold] = bar[0, STEPS]
    return bar


def cortex_greys() -> NDArray[np.float64]:
    """Return each vertex's grey: light on a gyrus, dark in a sulcus, and darkest on the medial wall."""
    depth = (1 + np.tanh(3.0 * inflated().depth.astype(np.float64))) / 2
    return np.where(fsaverage5().cortex, GYRUS_GREY + depth * (SULCUS_GREY - GYRUS_GREY), WALL_GREY)


def scale_limit(context: WriteContext) -> float:
    """Return the value at the end of the scale: `vmax`, or else a round number that few values exceed."""
    if context.options.vmax:
        return context.options.vmax
    sample = context.cortex[:: math.ceil(len(context.cortex) / _SAMPLED_TIME_POINTS)]
    magnitudes = np.abs(sample[:, fsaverage5().cortex])
    magnitudes = magnitudes[magnitudes > 0]  # a thresholded map is mostly zero
    limit = np.percentile(magnitudes, 99.9) if len(magnitudes) else 1.0
    is_thresholded = (context.series.analysis or {}).get("Thresholded")
    if is_thresholded and len(magnitudes):  # every significant value must be visible
        limit = min(limit, 3 * magnitudes.min())
    return float(f"{max(limit, 1.25 * context.options.threshold):.2g}")
