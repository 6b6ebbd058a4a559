"""Pack a stimulus into a page: JPEG frames, MP3 sound and its words. `viewer/stimuli.js` plays them."""

import base64
import io
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

import av
import numpy as np
from PIL.Image import Image

from tribe.core.provenance import Provenance
from tribe.core.series import Series
from tribe.core.text import name_as_text
from tribe.inputs.media.shapes import SEEN_SHARE
from tribe.outputs.views import captions
from tribe.outputs.views.page_facts import in_words
from tribe.outputs.views.playback import SOUND_RATE, Playback

MAX_SOUND_SECONDS = 1200
_MAX_PICTURES, _PICTURE_RATE, _PICTURE_SIZE = 600, 2, (400, 300)
_PICTURE_BYTES = 11000  # for each picture of the stimulus; more if there are under 100
_JPEG_LEVELS = ((1, 80), (1, 55), (1, 35), (2, 50), (4, 50))  # (shrink factor, JPEG quality), best first


class Embedded(NamedTuple):
    data: dict[str, Any]
    description: str  # what the page holds of the file, in sentences


def embed(series: Series, label: str = "", name: str = "") -> Embedded:
    """Pack the part of the stimulus that the series covers. `label` and `name` tell several apart."""
    playback, seconds = Playback.of(series), series.seconds
    count = min(_MAX_PICTURES, math.ceil(seconds * _PICTURE_RATE)) if playback.has_video else 1
    times, budget = np.arange(count) * seconds / count, _PICTURE_BYTES * max(1, 100 / count)
    keeps_sound = playback.has_sound and seconds <= MAX_SOUND_SECONDS
    with (
        ThreadPoolExecutor(1) as thread,
        closing(playback.frames(times, _PICTURE_SIZE, rough=True)) as frames,
    ):
        sound = thread.submit(_mp3, playback, seconds) if keeps_sound else None
        pictures = list(_jpegs(frames, budget))
    square, seen = _seen_part(series.provenance) if pictures else (None, "")
    data = {
        "label": label,
        "caption": label if name == label else f"{label}: {name}",
        "start": series.start,
        "pictures": pictures,
        "square": square,
        "seen": seen,
        "sound": sound.result() if sound else None,
        "lines": captions.lines(series),
    }
    return Embedded(data, _describe(series, playback, len(pictures), keeps_sound))


def _seen_part(provenance: Provenance) -> tuple[float | None, str]:
    """Return the size of the square to draw, if any, and the picture's caption."""
    if provenance.modalities is not None and "video" not in provenance.modalities:
        return None, "The model was not given the picture."
    if provenance.framing == "whole":
        return None, "The model saw the whole picture."
    return SEEN_SHARE, "The model sees only the square."


def _describe(series: Series, playback: Playback, n_pictures: int, keeps_sound: bool) -> str:
    if not series.stimulus:
        return "The page holds the stimulus's words, but no picture or sound." if series.words else ""
    name = name_as_text(series.stimulus.name)
    parts = {
        "a small picture" if n_pictures == 1 else f"{n_pictures} small frames": n_pictures,
        "the sound in mono": keeps_sound,
        "the words": series.words,
    }
    held = in_words([part for part, is_held in parts.items() if is_held])
    sentences = [f"The page holds {held} of {name}." if held else f"The page holds nothing of {name}."]
    if playback.undecodable:
        sentences.append(f"Its {playback.undecodable} could not be read, and is left out.")
    if playback.has_sound and not keeps_sound:
        sentences.append(f"Its sound is left out, as it lasts over {MAX_SOUND_SECONDS / 60:g} minutes.")
    return " ".join(sentences)


def _jpegs(frames: Iterable[Image], budget: float) -> Iterator[str]:
    """Encode each frame at the best level that fits `budget` bytes.

    Neighbouring frames are alike, so the search starts one level above the previous frame's.
    """
    level = 0
    for frame in frames:
        for shrink, quality in _JPEG_LEVELS[max(0, level - 1) :]:
            frame.reduce(shrink).save(buffer := io.BytesIO(), "JPEG", quality=quality, optimize=True)
            level = _JPEG_LEVELS.index((shrink, quality))
            if buffer.tell() <= budget:
                break
        yield base64.b64encode(buffer.getvalue()).decode()


def _mp3(playback: Playback, seconds: float) -> str:
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp3") as file:
        track: Any = file.add_stream("libmp3lame", SOUND_RATE // 2, {"compression_level": "7"}, layout="mono")
        track.codec_context.bit_rate = 48000
        for chunk in playback.sound(seconds, "mono"):
            file.mux(track.encode(chunk))
        file.mux(track.encode())
    return base64.b64encode(buffer.getvalue()).decode()
