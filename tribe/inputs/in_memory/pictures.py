"""Turn a user's images and frames into 8-bit RGB."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tribe.core.errors import TribeError
from tribe.inputs.in_memory.values import as_numbers
from tribe.inputs.media.images import on_white
from tribe.inputs.media.limits import MAX_FRAME_PIXELS, MAX_IMAGE_PIXELS, check_pixels

_CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
_DARKEST_PEAK = 32  # of 255; values that stay below it may as well be a 0 to 1 scale that overshoots
_AS_BYTES = "convert it to uint8, from 0 for black to 255 for white"


def image_as_rgb(image: Any) -> NDArray[np.uint8]:
    """Return a copy of a PIL image or an array, as (1, height, width, 3)."""
    pixels = _channels_last(image)
    check_pixels("the image", pixels.shape[1], pixels.shape[0], MAX_IMAGE_PIXELS)
    return _as_rgb([pixels])


def frames_as_rgb(frames: Any) -> NDArray[np.uint8]:
    """Return a copy of an array with four axes, or of a list of images, as (frames, height, width, 3)."""
    if isinstance(frames, Image.Image):
        raise TribeError("this is one PIL image; give a list of them, or give it as image=")
    if hasattr(frames, "shape") or isinstance(frames, str) or not isinstance(frames, Iterable):
        frames = as_numbers(frames)
        _check_frames_come_first(frames.shape)
    # A generator may draw every frame into the same array.
    is_lazy = not isinstance(frames, Sequence | np.ndarray)
    pictures = [_channels_last(frame).copy() if is_lazy else _channels_last(frame) for frame in frames]
    if not pictures:
        raise TribeError("there are no frames")
    for index, picture in enumerate(pictures):
        if picture.shape[:2] != pictures[0].shape[:2] or picture.dtype != pictures[0].dtype:
            raise TribeError(
                f"frame {index} is {picture.dtype} of shape {picture.shape}, and frame 0 is "
                f"{pictures[0].dtype} of shape {pictures[0].shape}; give all the same size and type"
            )
    check_pixels("each frame", pictures[0].shape[1], pictures[0].shape[0], MAX_FRAME_PIXELS)
    return _as_rgb(pictures)


def _check_frames_come_first(shape: tuple[int, ...]) -> None:
    if len(shape) != 4:
        raise TribeError(
            f"expected the shape (frames, height, width, 3), got {shape}; for grey frames add a last axis "
            "with frames[..., None], and give a single picture as image="
        )
    could_be_channels = shape[0] == 3 and shape[3] not in _CHANNELS
    if could_be_channels or (shape[2] in _CHANNELS and shape[1] not in _CHANNELS and shape[3] > 4):
        raise TribeError(
            f"in the shape {shape}, the frames need not be the first axis; "
            "give (frames, height, width, 3), or a list of frames"
        )


def _channels_last(image: Any) -> NDArray[Any]:
    """Return one picture as (height, width, channels), with its values as they are."""
    if isinstance(image, Image.Image):
        if image.mode not in ("I", "F"):  # those have no fixed range, so they are judged as arrays are
            return on_white(ImageOps.exif_transpose(image) or image)
        image = np.asarray(image)
    if (pixels := as_numbers(image)).ndim == 2:
        return pixels[..., None]
    first, last = (pixels.ndim == 3 and pixels.shape[axis] in _CHANNELS for axis in (0, -1))
    if first and last:
        raise TribeError(
            f"in the shape {pixels.shape}, the channels could be the first axis or the last; "
            "give a PIL image, or a picture of at least 5 by 5 pixels"
        )
    if not (first or last):
        raise TribeError(
            f"expected a picture of shape (height, width), (height, width, 3) or (3, height, width), "
            f"got {pixels.shape}"
        )
    return pixels.transpose(1, 2, 0) if first else pixels


def _as_rgb(pictures: list[NDArray[Any]]) -> NDArray[np.uint8]:
    """Convert the pictures one by one, all on the same scale."""
    factor = _factor_to_bytes(pictures)
    result = np.empty((len(pictures), *pictures[0].shape[:2], 3), np.uint8)
    for rgb, picture in zip(result, pictures, strict=True):
        if factor is None:
            values = (picture >> 8).astype(np.uint8)  # as for a 16-bit file
        elif picture.dtype == np.uint8:
            values = picture
        else:
            values = np.rint(picture.astype(np.float32) * factor).astype(np.uint8)
        rgb[:] = on_white(Image.fromarray(values)) if values.shape[-1] == 4 else values
    return result


def _factor_to_bytes(pictures: list[NDArray[Any]]) -> int | None:
    """Return what puts the values on the scale of 0 to 255, or None for 16 bits. Raise if it is unclear."""
    dtype = pictures[0].dtype
    if dtype in (np.uint8, np.bool_):
        return 1 if dtype == np.uint8 else 255
    low, high = min(each.min() for each in pictures), max(each.max() for each in pictures)
    values = f"its {dtype} values run from {low:g} to {high:g}"
    if dtype.kind == "u" and dtype.itemsize == 2:
        if 0 < high <= 255:
            raise TribeError(f"{values}, so white could be 255 or 65,535; {_AS_BYTES}")
        return None
    if low < 0 or high > 255:
        raise TribeError(f"{values}, which fits neither 0 to 1 nor 0 to 255; {_AS_BYTES}")
    if high == 0 or high >= _DARKEST_PEAK:
        return 1
    # Only whole numbers this small could also be a dark picture on the other scale.
    if high <= 1 and any((each % 1).any() for each in pictures):
        return 255
    raise TribeError(f"{values}, so white could be 1 or 255; {_AS_BYTES}")
