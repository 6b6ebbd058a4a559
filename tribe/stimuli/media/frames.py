"""A video as the clips that the encoder reads. Each frame is decoded and prepared once, ahead of its use."""

from __future__ import annotations

import hashlib
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import NamedTuple, TypeVar, cast

import av
import numpy as np
import torch
import torch.nn.functional as F
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from tribe.arrays import DAMAGED
from tribe.errors import TribeError
from tribe.stimuli.chunks import Chunk
from tribe.stimuli.media.container import Media, Picture, opened
from tribe.threads import core_count

CLIP_FRAMES, CLIP_RATE = 64, 16
_FRAMES_AHEAD, _CLIPS_AHEAD, _MAX_THREADS = 32, 3, 8

Pixels = NDArray[np.uint8]
Numbers = NDArray[np.int64]
T = TypeVar("T")
_local = threading.local()


class Shown(NamedTuple):
    """A frame (C, C, 3) or a clip (64, C, C, 3). Equal pixels have equal digests."""

    pixels: Pixels
    digest: bytes


def frame_numbers(picture: Picture, chunk: Chunk) -> Numbers:
    """(steps, 64): the 4 s that end with each step. Before the chunk's start, its first frame repeats."""
    ends = np.arange(1, chunk.steps + 1) * chunk.duration / chunk.steps
    times = chunk.start + np.maximum(0, ends[:, None] - np.arange(CLIP_FRAMES)[::-1] / CLIP_RATE)
    if picture.rate is None:
        return np.maximum(0, np.searchsorted(picture.times, times + 1e-5, side="right") - 1).astype(np.int64)
    numbers, count = np.floor(picture.rate * times + 1e-5).astype(np.int64), len(picture.times)
    held = np.maximum.accumulate(
        np.where(numbers < count, numbers, -1), axis=1
    )  # past the end: the slot before
    return np.where(held < 0, count - 1, held)


def prepared(rgb: Pixels, crop: int) -> Shown:
    """Resize and crop. The resize stays in 8 bits, whose rounding the features feel."""
    short = crop * 256 // 224
    height, width = (short * side // min(rgb.shape[:2]) for side in rgb.shape[:2])
    image = torch.from_numpy(np.require(rgb, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    resized = F.interpolate(image, (height, width), mode="bilinear", antialias=True)[0].permute(1, 2, 0)
    top, left = (height - crop) // 2, (width - crop) // 2
    pixels = np.ascontiguousarray(resized.numpy()[top : top + crop, left : left + crop])
    return Shown(pixels, hashlib.sha256(pixels.data).digest())


def clip_of(frames: list[Shown]) -> Shown:
    digest = hashlib.sha256(b"".join(frame.digest for frame in frames)).digest()
    return Shown(np.stack([frame.pixels for frame in frames]), digest)


@contextmanager
def clips(media: Media, numbers: Numbers, crop: int) -> Iterator[Iterator[Shown]]:
    """A clip for each row of frame numbers. Rows must be in order of time."""
    stop = threading.Event()

    def prepare(frame: av.VideoFrame) -> Shown:
        try:
            return prepared(_upright(frame), crop)
        except (av.FFmpegError, OSError) as error:
            raise TribeError(
                f"{media.path}: FFmpeg cannot turn its colours into RGB; convert it to BT.709"
            ) from error

    def submitted() -> Generator[tuple[int, Future[Shown]], None, None]:
        for number, frame in _decoded(media, np.unique(numbers), stop):
            yield number, pool.submit(prepare, frame)

    def assembled() -> Generator[Shown, None, None]:
        held: dict[int, Future[Shown]] = {}
        with closing(_ahead(submitted(), _FRAMES_AHEAD)) as frames:
            for row in numbers.tolist():
                held = {number: frame for number, frame in held.items() if number >= row[0]}
                while row[-1] not in held:
                    held.update([next(frames)])
                yield clip_of([held[number].result() for number in row])

    with (
        ThreadPoolExecutor(min(_MAX_THREADS, core_count())) as pool,
        closing(_ahead(assembled(), _CLIPS_AHEAD)) as ready,
    ):
        try:
            yield ready
        finally:
            stop.set()  # the decoder may be far from the next frame that is wanted


def _ahead(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """The same items, made on another thread at most `depth` ahead."""
    thread = ThreadPoolExecutor(1)
    try:
        pending = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
        items.close()


def _decoded(media: Media, wanted: Numbers, stop: threading.Event) -> Iterator[tuple[int, av.VideoFrame]]:
    """The wanted frames in order. One that the decoder does not give is replaced by its neighbour."""
    picture, waiting = cast(Picture, media.picture), deque(wanted.tolist())
    with opened(media.path) as container:
        stream = cast(av.VideoStream, container.streams[picture.stream])
        stream.codec_context.thread_type = "AUTO"
        last, last_number = None, -1
        for count, frame in enumerate(container.decode(stream)):
            stamps, stamp = picture.stamps, frame.pts
            number = count if stamps is None or stamp is None else int(stamps.searchsorted(stamp))
            _check_gap(picture, last_number, number)
            while waiting and waiting[0] <= number:
                yield waiting[0], frame if waiting.popleft() == number or last is None else last
            if not waiting or stop.is_set():
                return
            last, last_number = frame, number
        _check_gap(picture, last_number, len(picture.times))
        if last is None:
            raise TribeError(DAMAGED)
        yield from ((number, last) for number in waiting)


def _check_gap(picture: Picture, before: int, after: int) -> None:
    """A few frames at a cut may be undecodable. More than that is damage."""
    lost = picture.times[before + 1 : after]
    if len(lost) and lost[-1] - lost[0] > 0.5:
        raise TribeError(f"the picture from {lost[0]:.1f} to {lost[-1]:.1f} s does not decode; {DAMAGED}")


def _upright(frame: av.VideoFrame) -> Pixels:
    """8-bit RGB, turned and mirrored as a player shows it."""
    if not hasattr(_local, "converter"):
        _local.converter = VideoReformatter()  # setting one up costs as much as using it
    rgb = cast(Pixels, _local.converter.reformat(frame, format="rgb24").to_ndarray())
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return rgb
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # (x, y) -> (ax + cy, bx + dy)
    if abs(b) > abs(a):
        rgb, a, d = rgb.transpose(1, 0, 2), c, b
    return rgb[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
