"""The tracks of frames and samples that are in memory. They give what a lossless file of them would."""

import hashlib
from collections.abc import Generator, Iterator
from functools import partial
from threading import Event
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from tribe.core.arrays import Array
from tribe.inputs.media.channels import average_unknown_layout
from tribe.inputs.media.container import nominal_rate
from tribe.inputs.media.sound import TRACK_RATE, fit_track, mix_track
from tribe.inputs.tracks.base import (
    Frame,
    FrameNumbers,
    PictureTrack,
    SoundTrack,
    Times,
    evenly_spaced_numbers,
)

_PIECE_SAMPLES = 2**16


class FrameArray(PictureTrack):
    """RGB frames, (frames, height, width, 3). Without `fps`, the only frame is a still image."""

    def __init__(self, frames: NDArray[np.uint8], fps: float | None) -> None:
        self._frames, self.key, self.is_still = frames, _key_of(frames, fps), fps is None
        self._rate = 0.0 if fps is None else nominal_rate(fps) or fps

    def numbers_at(self, times: Times) -> FrameNumbers:
        return evenly_spaced_numbers(times, self._rate, len(self._frames))

    def frames(self, numbers: FrameNumbers, stop: Event) -> Iterator[Frame]:
        for number in numbers.tolist():
            yield Frame(number, partial(self._frames.__getitem__, number), self._frames[0, ..., 0].size)


class SampleArray(SoundTrack):
    """A waveform, (samples, channels). With `video_seconds`, it is the sound of a video of that length."""

    def __init__(self, samples: Array, rate: int, video_seconds: float | None) -> None:
        self._samples, self._own_rate, self._video_seconds = samples, rate, video_seconds
        self.rate = TRACK_RATE if video_seconds else rate
        self.key = _key_of(samples, rate, video_seconds)

    def samples(self) -> Generator[Array, None, None]:
        if self._video_seconds:
            yield from fit_track(mix_track(self._as_stereo()), self._video_seconds)
        else:
            yield from (piece.mean(axis=1, dtype=np.float32) for piece in self._pieces())

    def _pieces(self) -> Iterator[Any]:
        for start in range(0, len(self._samples), _PIECE_SAMPLES):
            yield self._samples[start : start + _PIECE_SAMPLES]

    def _as_stereo(self) -> Iterator[NDArray[Any]]:
        """Yield pieces of 16-bit stereo at the rate of a video's sound."""
        converter = av.AudioResampler(format="s16", layout="stereo", rate=TRACK_RATE)

        def convert(frame: av.AudioFrame | None) -> Iterator[NDArray[Any]]:
            return (out.to_ndarray().reshape(out.samples, -1) for out in converter.resample(frame))

        for piece in self._pieces():
            frame = av.AudioFrame.from_ndarray(piece.reshape(1, -1), "flt", f"{piece.shape[1]} channels")
            frame.sample_rate = self._own_rate
            yield from convert(average_unknown_layout(frame))
        yield from convert(None)


def _key_of(values: NDArray[Any], *settings: float | None) -> list[str]:
    digest = hashlib.sha256(repr((values.shape, settings)).encode())
    digest.update(np.ascontiguousarray(values).data)
    return [f"array {digest.hexdigest()}"]
