"""The tracks of a video, sound or image file."""

from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from threading import Event
from typing import cast

import av
import numpy as np

from tribe.core.arrays import Array
from tribe.core.errors import prefix_errors
from tribe.inputs.media.container import Media, Picture, Sound
from tribe.inputs.media.decoding import check_picture, decode_frames
from tribe.inputs.media.images import read_image
from tribe.inputs.media.misread import sound_key, was_picture_misread
from tribe.inputs.media.rgb import Pixels, upright_rgb
from tribe.inputs.media.shapes import is_strip
from tribe.inputs.media.sound import TRACK_RATE, file_samples, track_samples
from tribe.inputs.tracks.base import (
    TIME_TOLERANCE,
    Frame,
    FrameNumbers,
    PictureTrack,
    SoundTrack,
    Times,
    evenly_spaced_numbers,
)


class VideoFile(PictureTrack):
    """The picture of a video file."""

    def __init__(self, media: Media, sha256: str) -> None:
        self.media, self.key, self._picture = media, [sha256], cast(Picture, media.picture)
        self.n_frames = len(self._picture.times)

    def numbers_at(self, times: Times) -> FrameNumbers:
        if self._picture.rate is not None:
            return evenly_spaced_numbers(times, self._picture.rate, self.n_frames)
        n_shown = np.searchsorted(self._picture.times, times + TIME_TOLERANCE, side="right")
        return np.maximum(0, n_shown - 1).astype(np.int64)

    def frames(self, numbers: FrameNumbers, stop: Event) -> Iterator[Frame]:
        for number, frame in decode_frames(self.media, numbers, stop):
            yield Frame(number, partial(self._to_rgb, frame), frame.width * frame.height)

    def check_frames(self) -> None:
        check_picture(self.media)

    def was_misread(self) -> bool:
        return was_picture_misread(self.media)

    def _to_rgb(self, frame: av.VideoFrame) -> Pixels:
        with prefix_errors(self.media.path):
            return upright_rgb(frame, self._picture.pixel_aspect)


class ImageFile(PictureTrack):
    """A still image. Its pixels are not kept, since a run may show thousands."""

    is_still, n_frames = True, 1

    def __init__(self, path: Path, sha256: str, size: tuple[int, int]) -> None:
        self.key, self._path, self._size = [sha256], path, size

    def numbers_at(self, times: Times) -> FrameNumbers:
        return np.zeros(times.shape, np.int64)

    def frames(self, numbers: FrameNumbers, stop: Event) -> Iterator[Frame]:
        yield Frame(0, partial(read_image, self._path), self._size[0] * self._size[1])

    def was_misread(self) -> bool:
        return is_strip(*self._size)


class SoundFile(SoundTrack):
    """The sound of a video or sound file."""

    def __init__(self, media: Media, sha256: str) -> None:
        self.media, self.key = media, [sha256, *sound_key(media)]
        self.rate = TRACK_RATE if media.picture else cast(Sound, media.sound).rate

    def samples(self) -> Generator[Array, None, None]:
        return track_samples(self.media) if self.media.picture else file_samples(self.media)
