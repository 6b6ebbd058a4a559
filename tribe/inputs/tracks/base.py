"""What every picture track and every sound track can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.core.arrays import Array
from tribe.inputs.media.chunks import Chunk
from tribe.inputs.media.resample import resample

FrameNumbers = NDArray[np.int64]
Times = NDArray[np.float64]

TIME_TOLERANCE = 1e-5  # seconds; a frame that appears this much after a time is shown at that time


class Frame(NamedTuple):
    """A frame whose pixels can be fetched later, on any thread."""

    number: int
    load: Callable[[], NDArray[np.uint8]]  # returns RGB, (height, width, 3), at the frame's own size
    n_pixels: int


class PictureTrack(ABC):
    """A sequence of frames. Their numbers never decrease with time."""

    key: list[str]  # for the cache: it changes whenever the frames do
    is_still = False  # True if one image is shown all the time

    @abstractmethod
    def numbers_at(self, times: Times) -> FrameNumbers:
        """Return the frames that are shown at these seconds. The last axis runs through one clip."""

    @abstractmethod
    def frames(self, numbers: FrameNumbers, stop: Event) -> Iterator[Frame]:
        """Yield these frames, which must be in order. Setting `stop` ends any decoding early."""

    def contents(self, numbers: FrameNumbers) -> FrameNumbers:
        """Return a label for each frame. Frames with the same label are known to look the same."""
        return numbers

    def check_frames(self) -> None:
        """Raise if any frame is damaged. This may decode all of them."""
        return

    def was_misread(self) -> bool:
        """Return whether version 0.1.0 got other pixels from this track. Raise if it is damaged."""
        return False


class SoundTrack(ABC):
    """A mono sound."""

    key: list[str]  # for the cache: it changes whenever the samples do
    rate: int  # samples a second

    @abstractmethod
    def samples(self) -> Generator[Array, None, None]:
        """Yield the whole sound from its start, in pieces of any length."""

    def chunks(self, chunks: Iterable[Chunk]) -> Generator[Array, None, None]:
        """Yield each chunk's samples at 16 kHz. The chunks must be in order, and are resampled separately."""
        ranges = ((round(chunk.start * self.rate), round(chunk.duration * self.rate)) for chunk in chunks)
        with closing(cut_samples(self.samples(), ranges)) as waves:
            for wave in waves:
                yield resample(wave, self.rate)


def cut_samples(
    pieces: Generator[Array, None, None], ranges: Iterable[tuple[int, int]]
) -> Generator[Array, None, None]:
    """Yield the samples of each (first, count) in order. Where the pieces have ended, there are fewer."""
    with closing(pieces):
        piece, piece_start = np.zeros(0, np.float32), 0
        for first, count in ranges:
            wave, filled = np.zeros(count, np.float32), 0
            while True:
                low, high = max(first, piece_start), min(first + count, piece_start + len(piece))
                if low < high:
                    wave[low - first : high - first] = piece[low - piece_start : high - piece_start]
                    filled = high - first
                if piece_start + len(piece) >= first + count or (following := next(pieces, None)) is None:
                    break
                piece, piece_start = following, piece_start + len(piece)
            yield wave[:filled]


def evenly_spaced_numbers(times: Times, rate: float, n_frames: int) -> FrameNumbers:
    """Return the frames at these times, for a video with a constant frame rate."""
    numbers = np.floor(rate * times + TIME_TOLERANCE).astype(np.int64)
    # After the last frame, a clip repeats the latest frame that it has shown.
    numbers = np.maximum.accumulate(np.where(numbers < n_frames, numbers, -1), axis=-1)
    return np.where(numbers < 0, n_frames - 1, numbers)
