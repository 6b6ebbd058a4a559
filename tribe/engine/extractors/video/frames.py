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


def resize_and_crop(rgb: Pixels, crop: int) -> HashedPixels:
    """Resize a frame and cut out its centre. Every picture, from any track, is prepared here.

    The resize must stay in 8 bits, or the features change.
    """
    rgb, short = middle_of_strip(rgb), crop * 256 // 224
    height, width = (short * side // min(rgb.shape[:2]) for side in rgb.shape[:2])
    image = torch.from_numpy(np.require(rgb, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    resized = F.interpolate(image, (height, width), mode="bilinear", antialias=True)[0].permute(1, 2, 0)
    top, left = (height - crop) // 2, (width - crop) // 2
    pixels = np.ascontiguousarray(resized.numpy()[top : top + crop, left : left + crop])
    return HashedPixels(pixels, hashlib.sha256(pixels.data).digest())


def stack_clip(frames: list[HashedPixels]) -> HashedPixels:
    digest = hashlib.sha256(b"".join(frame.digest for frame in frames)).digest()
    return HashedPixels(np.stack([frame.pixels for frame in frames]), digest)


@contextmanager
def open_clips(track: PictureTrack, numbers: FrameNumbers, crop: int) -> Iterator[Iterator[HashedPixels]]:
    """Start decoding at once, and give an iterator with one clip for each row of frame numbers.

    The rows must be in order of time. One thread decodes, several resize, and one stacks the clips.
    """
    stop, n_threads = threading.Event(), min(_MAX_THREADS, core_count())

    def prepare(frame: Frame) -> tuple[int, HashedPixels]:
        return frame.number, resize_and_crop(frame.load(), crop)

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
