"""The part of a picture that the model sees. A very long, thin one is cut down to its middle."""

import numpy as np
from numpy.typing import NDArray

SEEN_SHARE = 224 / 256  # the side of the square that the model sees, as a share of a frame's shorter side
_STRIP_RATIO = 64  # resizing a picture of this shape as a whole takes 20 MB
_KEPT_RATIO = 5  # the resize also reads the pixels next to the central square


def is_strip(side: int, other_side: int) -> bool:
    return max(side, other_side) > _STRIP_RATIO * min(side, other_side)


def middle_of_strip(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the middle of a strip, and any other picture whole."""
    height, width = pixels.shape[:2]
    if not is_strip(height, width):
        return pixels
    cut = (max(height, width) - _KEPT_RATIO * min(height, width)) // 2
    return pixels[cut:-cut] if height > width else pixels[:, cut:-cut]
