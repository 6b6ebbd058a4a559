"""`Stimulus`, which users make from arrays, and how it is opened."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

from tribe.core.errors import TribeError, prefix_errors
from tribe.core.features import check_duration
from tribe.core.words import Words
from tribe.inputs.media.limits import MAX_SAMPLE_RATE
from tribe.inputs.raw import NamedSource, RawStimulus, choose_modalities, modalities_of
from tribe.inputs.stimulus import language_code, length_of, read_given, with_transcript
from tribe.inputs.transcripts.reading import Transcript, from_text

if TYPE_CHECKING:
    from tribe.inputs.tracks.base import PictureTrack, SoundTrack

_MAX_FPS, _LOWEST_SAMPLE_RATE = 10_000, 1000


@dataclass
class Contents:
    """What a `Stimulus` holds, once it has been checked."""

    given: list[str]  # the names of the arguments that hold it
    picture: PictureTrack | None = None
    sound: SoundTrack | None = None
    transcript: Transcript | None = None


class Stimulus:
    """A stimulus in memory. `Model.predict` and the other methods take it in place of a file.

    It gives the features of a lossless file with the same content. The arrays are checked and copied at once.
    They may be NumPy arrays or tensors, and their colours are in the order red, green, blue.

    Parameters
    ----------
    frames : array of shape (frames, height, width, 3), or list of images, optional
        A video. The channels may also come second, and there may be 1 (grey) or 4 (with alpha).
    fps : float, optional
        The frames a second. `frames` need it.
    sound : array of shape (samples,), (samples, channels) or (channels, samples), optional
        A waveform: floats from -1 to 1, or int16. Without `text` or `words`, its speech is recognised.
    sample_rate : int, optional
        The samples a second. `sound` needs it.
    image : PIL image, or array of shape (height, width, 3), (3, height, width) or (height, width), optional
        A still picture. Its values, like those of `frames`, run from 0 to 255, or are floats from 0 to 1.
    duration : float, optional
        The seconds for which an image is shown, or that a text lasts. Frames and sound have their own length.
    text : str, optional
        Words without times. They are aligned to `sound`, or else spread over the duration, or else timed
        at 150 words a minute.
    words : DataFrame, or list of (text, start, duration), optional
        Timed words, in seconds. A DataFrame has the columns of a transcript: `text`, `start` and `duration`.

    Attributes
    ----------
    duration : float
        The length in seconds.

    Examples
    --------
    >>> sentence = tribe.Stimulus(text="The baker lit his oven.")
    >>> model.predict(sentence).data.shape
    (2, 20484)
    >>> frames = torch.zeros(60, 48, 64, 3, dtype=torch.uint8)
    >>> tribe.Stimulus(frames=frames, fps=30, words=[("Dark.", 0.5, 0.4)])
    Stimulus(frames, words, duration=2)
    """

    def __init__(
        self,
        *,
        frames: Any = None,
        fps: float | None = None,
        sound: Any = None,
        sample_rate: int | None = None,
        image: Any = None,
        duration: float | None = None,
        text: str | None = None,
        words: Words | None = None,
    ) -> None:
        parts = {"frames": frames, "image": image, "sound": sound, "text": text, "words": words}
        given = [name for name, value in parts.items() if value is not None]
        _check_combination(given, fps, sample_rate, duration)
        self.contents = Contents(given)
        seconds = None if duration is None else check_duration(duration)
        if {"frames", "image", "sound"} & set(given):
            seconds = self._read_media(frames, fps, image, sound, sample_rate) or seconds
        self.contents.transcript = None if words is None else read_given(words)
        if text is not None:
            if not isinstance(text, str):
                raise TribeError(
                    f"text must be a str, not a {type(text).__name__}; give timed words as words="
                )
            with prefix_errors("text"):
                self.contents.transcript = from_text(text, seconds, "the text")
        if seconds is None:
            if not (self.contents.transcript and (timed := self.contents.transcript.words())):
                raise TribeError("words: there are no words in it")
            seconds = length_of(timed)
        self.duration: float = seconds

    def _read_media(self, frames: Any, fps: Any, image: Any, sound: Any, sample_rate: Any) -> float | None:
        """Make the tracks, and return their seconds. An image alone has none."""
        from tribe.inputs.in_memory.pictures import frames_as_rgb, image_as_rgb
        from tribe.inputs.in_memory.sounds import sound_as_samples
        from tribe.inputs.media.container import round_duration
        from tribe.inputs.tracks.arrays import FrameArray, SampleArray

        seconds = None
        if sound is not None:
            rate = _check_sample_rate(sample_rate)
            with prefix_errors("sound"):
                samples = sound_as_samples(sound, rate)
                seconds = check_duration(len(samples) / rate)
        if frames is not None:
            fps = _check_fps(fps)
            with prefix_errors("frames"):
                pixels = frames_as_rgb(frames)
                seconds = round_duration(check_duration(max(len(pixels) / fps, seconds or 0)))
            self.contents.picture = FrameArray(pixels, fps)
        if image is not None:
            with prefix_errors("image"):
                self.contents.picture = FrameArray(image_as_rgb(image), None)
        if sound is not None:
            self.contents.sound = SampleArray(samples, rate, None if frames is None else seconds)
        return seconds

    def __repr__(self) -> str:
        return f"Stimulus({', '.join(self.contents.given)}, duration={self.duration:g})"


def open_in_memory(
    stimulus: Stimulus, modalities: list[str] | None, language: str | None, align: bool
) -> RawStimulus:
    """Open a `Stimulus`, and warn about each modality that is asked for but that it lacks."""
    contents = stimulus.contents
    picture, sound, transcript = contents.picture, contents.sound, contents.transcript
    name, keys = " and ".join(contents.given), [track and track.key for track in (picture, sound)]
    files = (transcript.path,) if transcript and transcript.path else ()
    sha256 = hashlib.sha256(json.dumps([keys, stimulus.duration]).encode()).hexdigest()
    source = NamedSource(files, sha256, name)
    raw = RawStimulus(f"the {name}", source, stimulus.duration, (), picture, sound)
    if transcript and "text" in (modalities or ["text"]):
        # Times that were given in Python are kept, as they are for a file's `words`.
        is_alignable = bool(files) or "text" in contents.given
        raw = with_transcript(raw, transcript, stimulus.duration, align and is_alignable)
    has = modalities_of(text=sound if raw.words is None else raw.words, audio=sound, video=picture)
    return replace(
        raw,
        modalities=choose_modalities(raw.name, has, modalities, modalities or (), "it has no words"),
        language=None if language is None else language_code(language),
    )


def _check_combination(given: list[str], fps: object, sample_rate: object, duration: object) -> None:
    if not given:
        raise TribeError("the Stimulus is empty; give it frames, sound, an image, text or words")
    for first, second in (("frames", "image"), ("text", "words")):
        if first in given and second in given:
            raise TribeError(f"give a Stimulus either {first} or {second}, not both")
    for part, name, value in (("frames", "fps", fps), ("sound", "sample_rate", sample_rate)):
        if (part in given) != (value is not None):
            raise TribeError(f"{part} and {name} belong together; give both or neither")
    has_length = "frames" in given or "sound" in given
    if has_length and duration is not None:
        raise TribeError("frames and sound have their own length; leave out duration")
    if "image" in given and not has_length and duration is None:
        raise TribeError("say for how many seconds the image is shown, such as duration=3")


def _check_fps(fps: Any) -> float:
    if not (isinstance(fps, Real) and 0 < float(fps) <= _MAX_FPS):
        raise TribeError(f"fps is {fps!r}; give the frames a second, above 0 and at most {_MAX_FPS:,}")
    return float(fps)


def _check_sample_rate(rate: Any) -> int:
    if not (isinstance(rate, Real) and _LOWEST_SAMPLE_RATE <= float(rate) <= MAX_SAMPLE_RATE) or rate % 1:
        raise TribeError(
            f"sample_rate is {rate!r}; give a whole number of samples a second, "
            f"from {_LOWEST_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,}"
        )
    return round(float(rate))
