"""Find where two pictures differ only outside the central square, which the model does not see."""

from collections.abc import Iterator
from itertools import repeat
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tribe.analysis.comparison_time import SharedTime, describe_spans, spans_where
from tribe.core.progress import long_step
from tribe.inputs.media.rgb import Pixels
from tribe.inputs.media.shapes import SEEN_SHARE
from tribe.inputs.tracks.base import PictureTrack, Times

_RATE, _CELLS = 4, 32  # frames that are checked a second, and the cells along each side of one
# Changes are in levels of 255, averaged over a cell. Strong compression changed cells by up to 27, and
# those outside the square by up to twice as much as those inside.
_MAX_NOISE, _TIMES_NOISE, _VISIBLE = 32, 3, 8


class _Thumbnails(NamedTuple):
    """A frame, averaged into cells. Averaging hides the noise of compression."""

    square: NDArray[np.int16]  # the part that the model sees
    whole: NDArray[np.int16]
    is_outside: NDArray[np.bool_]  # which cells of `whole` reach outside the square
    aspect: float


def describe_changes_outside_square(
    a: PictureTrack, b: PictureTrack, shared: SharedTime, offset: float
) -> list[str]:
    """Return a remark if at any time the pictures differ where the model does not look, and only there."""
    if a.key == b.key and not offset:
        return []
    times = np.arange(shared.start, shared.end, 1 / _RATE)
    inside, outside = np.zeros((2, len(times)))
    with long_step("Comparing the pictures") as report:
        pairs = zip(_thumbnails(a, times), _thumbnails(b, np.maximum(0, times + offset)), strict=True)
        for index, (first, second) in enumerate(pairs):
            report(index, len(times))
            inside[index] = np.abs(first.square - second.square).max()
            is_reshaped = abs(first.aspect / second.aspect - 1) > 0.01
            outside[index] = (
                255 if is_reshaped else np.abs(first.whole - second.whole)[first.is_outside].max()
            )
    is_unseen = (inside <= _MAX_NOISE) & (outside > _TIMES_NOISE * inside + _VISIBLE)
    if not (spans := spans_where(is_unseen, shared, _RATE)):
        return []
    return [
        f"The pictures differ visibly only outside the central square {describe_spans(spans)}, and the model "
        "does not see that. With --framing whole, it sees all of the picture."
    ]


def _thumbnails(track: PictureTrack, times: Times) -> Iterator[_Thumbnails]:
    numbers, counts = np.unique(track.numbers_at(times[:, None]), return_counts=True)
    for frame, count in zip(track.frames(numbers, Event()), counts.tolist(), strict=True):
        yield from repeat(_shrink(frame.load()), count)


def _shrink(rgb: Pixels) -> _Thumbnails:
    image = Image.fromarray(rgb)
    (width, height), side = image.size, SEEN_SHARE * min(image.size)
    left, top = (width - side) / 2, (height - side) / 2
    square, whole = (
        np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX, box), np.int16)
        for box in ((left, top, left + side, top + side), None)
    )
    from_edge = np.minimum(np.arange(_CELLS), np.arange(_CELLS)[::-1]) / _CELLS
    is_outside = (from_edge[:, None] < top / height) | (from_edge < left / width)
    return _Thumbnails(square, whole, is_outside, width / height)
