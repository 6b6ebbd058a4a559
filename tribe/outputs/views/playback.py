"""Play the stimulus beside the brain: give its frames at chosen times, and its sound."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, repeat
from pathlib import Path
from typing import Any, TypeVar

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tribe.core.errors import TribeError, prefix_errors, warn
from tribe.core.files import Source
from tribe.core.series import Series
from tribe.core.text import name_as_text, text_as_name
from tribe.inputs import suffixes
from tribe.inputs.media import decoding
from tribe.inputs.media.checks import open_media
from tribe.inputs.media.container import Media, probe
from tribe.inputs.media.images import read_image
from tribe.inputs.media.rgb import upright_rgb
from tribe.inputs.media.sound import decode_sound
from tribe.inputs.ownership import is_written_by_tribe
from tribe.inputs.transcripts import reading as transcripts
from tribe.inputs.transcripts.beside import transcripts_beside

SOUND_RATE = 44100

AnySeries = TypeVar("AnySeries", bound=Series)


@dataclass(frozen=True)
class Playback:
    """A video or sound file, a still image, or neither if there is no stimulus to show."""

    media: Media | None = None
    still: Image.Image | None = None
    start: float = 0.0  # the second of the stimulus at which playing begins
    undecodable: str = ""  # the part of the file that had to be left out

    @classmethod
    def open(cls, path: Path) -> "Playback":
        if suffixes.is_image(path):
            return cls(still=Image.fromarray(read_image(path)))
        try:
            return cls(open_media(path, ("audio", "video"))[0])
        except TribeError as error:
            # A prediction can be made from one part of a file whose other part cannot be decoded.
            with suppress(TribeError):
                if (media := open_media(path, ["video"])[0]).picture:
                    warn(f"{error}. It is shown without its sound")
                    return cls(replace(media, sound=None), undecodable="sound")
            with suppress(TribeError):
                if (media := open_media(path, ["audio"])[0]).sound:
                    warn(f"{error}. It is played without its picture")
                    return cls(replace(media, picture=None), undecodable="picture")
            raise

    @classmethod
    def of(cls, series: Series) -> "Playback":
        """Open the stimulus of a series. If that fails, warn and show the brain without it."""
        try:
            return replace(cls.open(series.stimulus), start=series.start) if series.stimulus else cls()
        except TribeError as error:
            warn(f"{error}. The brain is shown without it")
            return cls(undecodable="content")

    @property
    def has_video(self) -> bool:
        return bool(self.media and self.media.picture)

    @property
    def has_sound(self) -> bool:
        return bool(self.media and self.media.sound)

    def frames(
        self, times: NDArray[np.float64], max_size: tuple[int, int], *, rough: bool = False
    ) -> Generator[Image.Image, None, None]:
        """Yield an image for each time, scaled to fit `max_size`.

        With `rough` this is faster, but an image may be a frame or two early.
        """
        if self.still:
            yield from repeat(ImageOps.contain(self.still, max_size), len(times))
        if not (self.media and (picture := self.media.picture)):
            return
        numbers = np.maximum(
            0, picture.times.searchsorted(self.start + times + 1e-5, side="right") - 1
        ).astype(np.int64)
        wanted, repeats = np.unique(numbers, return_counts=True)
        decoded = decoding.decode_frames(self.media, wanted, care="rough" if rough else "usual")
        for (_, frame), count in zip(decoded, repeats, strict=True):
            with prefix_errors(self.media.path):
                rgb = np.ascontiguousarray(upright_rgb(frame, picture.pixel_aspect, max(max_size)))
            yield from repeat(ImageOps.contain(Image.fromarray(rgb), max_size), count)

    def sound(self, seconds: float, layout: str) -> Iterator[av.AudioFrame]:
        """Yield the first `seconds` of the sound, as frames for an audio encoder."""
        if not (self.media and self.media.sound):
            return
        written, channels = 0, av.AudioLayout(layout).nb_channels
        n_skipped = round(self.start * SOUND_RATE)
        silence = np.zeros((min(max(0, -n_skipped), round(seconds * SOUND_RATE)), 1), np.float32)
        for whole in chain([silence], decode_sound(self.media, format="flt", layout=layout, rate=SOUND_RATE)):
            piece, n_skipped = whole[max(0, n_skipped) :], n_skipped - len(whole)
            samples: Any = np.broadcast_to(piece, (len(piece), channels))[
                : round(seconds * SOUND_RATE) - written
            ]
            if len(samples):
                frame = av.AudioFrame.from_ndarray(np.nan_to_num(samples).reshape(1, -1), "flt", layout)
                frame.sample_rate, frame.time_base, frame.pts = SOUND_RATE, Fraction(1, SOUND_RATE), written
                written += len(samples)
                yield frame
            elif len(piece):
                return


def attach_stimulus(series: AnySeries, path: Path, transcript: Path | None, force: bool) -> AnySeries:
    """Return a copy of the series that has this stimulus, and the words of its transcript."""
    if path.suffix.lower() not in suffixes.MEDIA or is_written_by_tribe(path):
        raise TribeError(
            f"{path}: this is not a stimulus that can be shown; name the video, sound or image "
            "that the prediction was made from"
        )
    media = Playback.open(path).media if suffixes.is_image(path) else probe(path, parts=())
    sha256 = Source.of([path]).sha256
    if not force and (difference := _difference_from_stimulus(series, path, sha256, media)):
        raise TribeError(
            f"{path} does not seem to be the stimulus of this prediction: {difference}. Name that stimulus "
            "or, if this is a re-encoded copy of it, use --force (force=True)"
        )
    parsed = None
    if transcript or not series.words:
        parsed = (
            transcripts.read_transcript(transcript)
            if transcript
            else next(iter(transcripts_beside(path)), None)
        )
    if parsed and parsed.is_plain_text:
        raise TribeError(f"{transcript}: its words have no times; give a timed transcript")
    return replace(
        series,
        stimulus=path.absolute(),
        shown_sha256=sha256,
        duration=series.duration
        or (media.duration if media and series.ends_within_last_time_point(media.duration) else None),
        words=parsed.words() if parsed else series.words,
        inputs=(*series.inputs, path, *([parsed.path] if parsed and parsed.path else [])),
    )


def _difference_from_stimulus(series: Series, path: Path, sha256: str, media: Media | None) -> str | None:
    """Return what shows that a file is not the series's stimulus: its hash, or else its length."""
    provenance, other_content = series.provenance, "its content differs"
    if provenance.media_sha256:
        return other_content if sha256 != provenance.media_sha256 else None
    # Version 1 of predictions has only one hash, of the stimulus followed by its transcript.
    first, *others = provenance.stimulus_files or [""]
    if Path(first).suffix.lower() in suffixes.MEDIA:
        files = [path, *(path.parent / Path(text_as_name(name)).name for name in others)]
        if provenance.stimulus_sha256 and all(file.is_file() for file in files):
            return other_content if Source.of(files).sha256 != provenance.stimulus_sha256 else None
        if name_as_text(path.name) != first:
            return f"that was {first}, and another name cannot be checked without {', '.join(others)}"
    elif Path(first).suffix.lower() in suffixes.RAW:
        return f"that was {first}"
    end = series.stimulus_end
    is_excerpt = series.start > 0 and media and media.duration > end
    if media and not is_excerpt and abs(media.duration - end) > 2 * series.repetition_time:
        return f"it lasts {media.duration:g} s, and the prediction {end:g} s"
    return None
