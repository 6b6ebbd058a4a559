"""Write synthetic videos and transcripts for the benchmarks."""

from __future__ import annotations

from pathlib import Path

import av
import numpy as np
from scipy.ndimage import gaussian_filter

import stand_ins
import tribe
from tribe.core.arrays import Array
from tribe.core.words import Word
from tribe.inputs.transcripts.tables import format_tsv

FPS, WORDS_PER_MINUTE = 30, 170
_SPEECH, _SPOKEN_SECONDS = Path(tribe.__file__).with_name("example") / "speech.flac", (3.9, 15.7)


def read_speech() -> Array:
    """Return the demo's speech as samples at 48 kHz, without the silence around it."""
    with av.open(_SPEECH) as file:
        converter = av.AudioResampler("flt", "mono", 48000)
        parts = [out.to_ndarray()[0] for frame in file.decode(audio=0) for out in converter.resample(frame)]
    start, end = (round(48000 * seconds) for seconds in _SPOKEN_SECONDS)
    return np.concatenate(parts)[start:end]


def write_transcript(path: Path, texts: list[str], interval: float) -> None:
    """Write a table of words, one of which starts every `interval` seconds."""
    path.write_text(format_tsv(Word(text, i * interval, 0.8 * interval) for i, text in enumerate(texts)))


def write_film(path: Path, seconds: int, height: int = 1080, speech: Array | None = None) -> Path:
    """Write an H.264 video with stereo AAC sound, and a transcript beside it. Return the video's path.

    The picture pans across a texture, so that no two clips are alike. The sound is noise, unless `speech`
    gives samples at 48 kHz to repeat.
    """
    random, width = np.random.default_rng(0), height * 16 // 9
    noise = random.standard_normal((height * 3 // 2, width + 2 * seconds * FPS), np.float32)
    texture = (128 + 300 * gaussian_filter(noise, 2)).clip(16, 235).astype(np.uint8)
    with av.open(path, "w") as file:
        bit_rate = round(8e6 * (height / 1080) ** 2)
        film = file.add_stream(
            "libx264", FPS, {"preset": "veryfast"}, width=width, height=height, bit_rate=bit_rate
        )
        track = file.add_stream("aac", 48000, layout="stereo")
        for index in range(seconds * FPS):
            planes = np.ascontiguousarray(texture[:, 2 * index : 2 * index + width])
            file.mux(film.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
            samples = 0.1 * random.standard_normal((2, 48000 // FPS), np.float32)
            if speech is not None:
                samples[:] = speech.take(index * samples.shape[1] + np.arange(samples.shape[1]), mode="wrap")
            sound = av.AudioFrame.from_ndarray(samples, format="fltp", layout="stereo")
            sound.sample_rate = 48000
            file.mux(track.encode(sound))
        file.mux([*film.encode(), *track.encode()])
    texts = stand_ins.prose(seconds * WORDS_PER_MINUTE // 60)
    write_transcript(path.with_suffix(".tsv"), texts, 60 / WORDS_PER_MINUTE)
    return path
