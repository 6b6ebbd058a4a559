"""The tracks of a run, composed in memory from the tracks of its trials' files."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from threading import Event
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from tribe.core.arrays import Array
from tribe.inputs.media.container import Sound
from tribe.inputs.media.sound import TRACK_RATE, decode_sound, mix_track
from tribe.inputs.tracks.base import (
    TIME_TOLERANCE,
    Frame,
    FrameNumbers,
    PictureTrack,
    SoundTrack,
    Times,
    cut_samples,
)
from tribe.inputs.tracks.files import ImageFile, SoundFile, VideoFile

_GREY = 128
_BLOCK_SAMPLES = 10 * TRACK_RATE  # mixed at a time


class Shown(NamedTuple):
    """A picture in a run. Times are in seconds."""

    onset: float
    duration: float
    track: VideoFile | ImageFile


class Played(NamedTuple):
    """A sound in a run. Times are in seconds."""

    onset: float
    duration: float
    track: SoundFile


class ComposedPicture(PictureTrack):
    """Pictures on mid-grey. They must be in order of time, and must not overlap.

    The frames are numbered through: a blank, the first picture's frames, a blank, the second's, and so on.
    """

    def __init__(self, pictures: Sequence[Shown]) -> None:
        self._pictures, self.key = pictures, _key_of(pictures)
        self._onsets = np.array([picture.onset for picture in pictures])
        self._counts = np.array([picture.track.n_frames for picture in pictures])
        self._firsts = np.cumsum(self._counts + 1) - self._counts  # the number of each picture's first frame
        # Every showing of a file is labelled like its first.
        first_of: dict[str, int] = {}
        self._labels = np.array(
            [
                first_of.setdefault(picture.track.key[0], first)
                for picture, first in zip(pictures, self._firsts, strict=True)
            ]
        )

    def numbers_at(self, times: Times) -> FrameNumbers:
        latest = np.searchsorted(self._onsets, times + TIME_TOLERANCE, side="right") - 1
        numbers = np.zeros(times.shape, np.int64)
        for index in np.unique(latest[latest >= 0]):
            (onset, duration, track), is_its_turn = self._pictures[index], latest == index
            elapsed = np.maximum(0, times[is_its_turn] - onset)
            # With one time to a row, a video that has ended shows its last frame.
            own = track.numbers_at(elapsed[:, None])[:, 0]
            own[elapsed + TIME_TOLERANCE >= duration] = track.n_frames  # the blank after it
            numbers[is_its_turn] = self._firsts[index] + own
        return numbers

    def frames(self, numbers: FrameNumbers, stop: Event) -> Iterator[Frame]:
        indices, own_numbers = self._locate(numbers)
        for index, group in groupby(range(len(numbers)), indices.__getitem__):
            positions = list(group)
            if index < 0:
                yield from (Frame(number, _blank, 1) for number in numbers[positions].tolist())
                continue
            for frame in self._pictures[index].track.frames(own_numbers[positions], stop):
                yield frame._replace(number=int(self._firsts[index]) + frame.number)
            if stop.is_set():
                return

    def contents(self, numbers: FrameNumbers) -> FrameNumbers:
        indices, own_numbers = self._locate(numbers)
        return np.where(indices < 0, 0, self._labels[indices] + own_numbers)

    def check_frames(self) -> None:
        for track in {picture.track.key[0]: picture.track for picture in self._pictures}.values():
            track.check_frames()

    def _locate(self, numbers: FrameNumbers) -> tuple[FrameNumbers, FrameNumbers]:
        """Return each frame's picture, or -1 for a blank, and its number within that picture."""
        indices = np.searchsorted(self._firsts, numbers, side="right") - 1
        own_numbers = numbers - self._firsts[indices]
        return np.where(own_numbers < self._counts[indices], indices, -1), own_numbers


class MixedSound(SoundTrack):
    """Sounds summed over silence. Each is converted as a video's sound is, and the sum is not clipped."""

    rate = TRACK_RATE

    def __init__(self, sounds: Sequence[Played], duration: float) -> None:
        self._sounds, self.key = sounds, _key_of(sounds)
        self._length = math.floor(TRACK_RATE * duration)
        self._is_mono = all(map(_is_mono, sounds))

    def samples(self) -> Generator[Array, None, None]:
        starting: dict[int, list[Played]] = defaultdict(list)
        for sound in self._sounds:
            starting[round(sound.onset * TRACK_RATE) // _BLOCK_SAMPLES].append(sound)
        playing: list[Generator[tuple[int, Array], None, None]] = []
        try:
            for index, start in enumerate(range(0, self._length, _BLOCK_SAMPLES)):
                block = np.zeros(_BLOCK_SAMPLES, np.float32)
                playing += map(self._parts_by_block, starting[index])
                for parts in list(playing):
                    offset, wave = next(parts)
                    block[offset : offset + len(wave)] += wave
                    if offset + len(wave) < _BLOCK_SAMPLES:  # it has ended, so its file can be closed
                        playing.remove(parts)
                        parts.close()
                yield block[: self._length - start]
        finally:
            for parts in playing:
                parts.close()

    def _parts_by_block(self, sound: Played) -> Generator[tuple[int, Array], None, None]:
        """Yield (offset in the block, samples) for one block after another. The last part ends early."""
        offset, length = round(sound.onset * TRACK_RATE) % _BLOCK_SAMPLES, round(sound.duration * TRACK_RATE)
        edges = [0, *range(_BLOCK_SAMPLES - offset, length + 1, _BLOCK_SAMPLES), length]
        ranges = zip(edges, np.diff(edges).tolist(), strict=False)
        # FFmpeg lowers mono by 3 dB to make it stereo, which would leave it quieter than the other trials.
        layout = "mono" if _is_mono(sound) and not self._is_mono else "stereo"
        pieces = mix_track(decode_sound(sound.track.media, format="s16", layout=layout, rate=TRACK_RATE))
        with closing(cut_samples(pieces, ranges)) as waves:
            for index, wave in enumerate(waves):
                yield 0 if index else offset, wave


def _is_mono(sound: Played) -> bool:
    return cast(Sound, sound.track.media.sound).n_channels == 1


def _blank() -> NDArray[np.uint8]:
    return np.full((1, 1, 3), _GREY, np.uint8)


def _key_of(trials: Sequence[Shown] | Sequence[Played]) -> list[str]:
    timeline = [(trial.onset, trial.duration, trial.track.key) for trial in trials]
    return [f"run {hashlib.sha256(json.dumps(timeline).encode()).hexdigest()}"]
