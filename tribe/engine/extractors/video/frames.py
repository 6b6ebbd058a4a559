"""Turn a picture track into the clips that the encoder reads. Each frame is resized once, in advance."""

import hashlib
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from tribe.core.threads import Prefetcher, core_count, map_in_threads
from tribe.inputs.media.chunks import Chunk
from tribe.inputs.media.rgb import Pixels
from tribe.inputs.media.shapes import middle_of_strip
from tribe.inputs.tracks.base import Frame, FrameNumbers, PictureTrack

CLIP_FRAMES, CLIP_RATE = 64, 16
_FRAMES_AHEAD, _CLIPS_AHEAD, _MAX_THREADS = 32, 3, 8
_BYTES_PER_PIXEL = 8  # while a frame is being prepared


class HashedPixels(NamedTuple):
    """A frame, (crop, crop, 3), or a clip, (64, crop, crop, 3). Equal pixels have equal digests."""

    pixels: Pixels
    digest: bytes


def clip_offsets(chunk: Chunk) -> NDArray[np.float64]:
    """Return when each step's frames are, in seconds from the chunk's start. The shape is (steps, 64).

    A clip shows the 4 s that end with its step, so a chunk's first clips begin before the chunk.
    """
    ends = np.arange(1, chunk.steps + 1) * chunk.duration / chunk.steps
    return np.asarray(ends[:, None] - np.arange(CLIP_FRAMES)[::-1] / CLIP_RATE)


def frame_numbers(track: PictureTrack, chunk: Chunk, tiling: str) -> FrameNumbers:
    """Return the frames of each step's clip, (steps, 64).

    The video's first frame stands in for earlier times. With the `reference` tiling, each chunk's does.
    """
    earliest = 0 if tiling == "reference" else -chunk.start
    return track.numbers_at(chunk.start + np.maximum(earliest, clip_offsets(chunk)))


def resize_and_crop(rgb: Pixels, crop: int, framing: str = "centre") -> HashedPixels:
    """Turn a frame into the square that the encoder reads. Every picture, from any track, comes here."""
    pixels = _whole_on_black(rgb, crop) if framing == "whole" else _central_square(rgb, crop)
    return HashedPixels(pixels, hashlib.sha256(pixels.data).digest())


def _central_square(rgb: Pixels, crop: int) -> Pixels:
    """Cut out the centre as training did. That loses a border on all four sides, even of a square."""
    rgb, short = middle_of_strip(rgb), crop * 256 // 224
    height, width = (short * side // min(rgb.shape[:2]) for side in rgb.shape[:2])
    top, left = (height - crop) // 2, (width - crop) // 2
    return np.ascontiguousarray(_resize(rgb, height, width)[top : top + crop, left : left + crop])


def _whole_on_black(rgb: Pixels, crop: int) -> Pixels:
    """Fit the frame's longer side to the square, and leave the rest black."""
    height, width = (max(1, round(crop * side / max(rgb.shape[:2]))) for side in rgb.shape[:2])
    top, left = (crop - height) // 2, (crop - width) // 2
    pixels = np.zeros((crop, crop, 3), np.uint8)
    pixels[top : top + height, left : left + width] = _resize(rgb, height, width)
    return pixels


def _resize(rgb: Pixels, height: int, width: int) -> Pixels:
    """The resize must stay in 8 bits, or the features change."""
    image = torch.from_numpy(np.require(rgb, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    return F.interpolate(image, (height, width), mode="bilinear", antialias=True)[0].permute(1, 2, 0).numpy()


def stack_clip(frames: list[HashedPixels]) -> HashedPixels:
    digest = hashlib.sha256(b"".join(frame.digest for frame in frames)).digest()
    return HashedPixels(np.stack([frame.pixels for frame in frames]), digest)


@contextmanager
def open_clips(
    track: PictureTrack, numbers: FrameNumbers, crop: int, framing: str = "centre"
) -> Iterator[Iterator[HashedPixels]]:
    """Start decoding at once, and give an iterator with one clip for each row of frame numbers.

    The rows must be in order of time. One thread decodes, several resize, and one stacks the clips.
    """
    stop, n_threads = threading.Event(), min(_MAX_THREADS, core_count())

    def prepare(frame: Frame) -> tuple[int, HashedPixels]:
        return frame.number, resize_and_crop(frame.load(), crop, framing)

    def bytes_needed(frame: Frame) -> int:
        return _BYTES_PER_PIXEL * frame.n_pixels

    def assemble() -> Generator[HashedPixels, None, None]:
        prepared = map_in_threads(
            prepare, track.frames(np.unique(numbers), stop), n_threads, 2 * n_threads, bytes_needed
        )
        recent: dict[int, HashedPixels] = {}
        with closing(Prefetcher(prepared, _FRAMES_AHEAD)) as frames:
            for count, row in enumerate(numbers.tolist(), 1):
                recent = {number: frame for number, frame in recent.items() if number >= row[0]}
                while row[-1] not in recent:
                    recent.update([next(frames)])
                if count == len(numbers):
                    next(frames, None)  # the decoder may still find damage that the last frames depend on
                yield stack_clip([recent[number] for number in row])

    with closing(Prefetcher(assemble(), _CLIPS_AHEAD)) as clips:
        try:
            yield clips
        finally:
            stop.set()  # or closing would wait until the decoder reaches the next frame that is wanted
