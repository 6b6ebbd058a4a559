"""The cases of `growth.py` for video, sound and images."""

import wave
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from growth_cases import Job, Refusal

_SETUP = """
import numpy as np, scipy.signal
from tribe.engine.extractors.video import frames
from tribe.inputs.media.chunks import chunks_of
from tribe.inputs.media.images import read_image
from tribe.inputs.opening import open_stimulus
"""
_READ_SOUND = """
stimulus = open_stimulus(path, ["audio"])
sum(map(len, stimulus.sound.chunks(chunks_of(stimulus.duration))))
"""
_READ_PICTURE = """
stimulus = open_stimulus(path, ["video"])
rows = [frames.frame_numbers(stimulus.picture, c, "seamless") for c in chunks_of(stimulus.duration)]
with frames.open_clips(stimulus.picture, np.concatenate(rows), 256) as clips:
    sum(1 for clip in clips)
"""
_READ_IMAGE = "frames.resize_and_crop(read_image(path), 256)"


def write_video(path: Path, seconds: float, width: int, height: int, rate: int = 25) -> Path:
    """Write a video in which a ramp of greys moves sideways."""
    ramp = np.tile(np.arange(width).astype(np.uint8), (height * 3 // 2, 1))
    with av.open(path, "w") as file:
        stream: Any = file.add_stream("libx264", rate, options={"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = width, height
        for index in range(round(seconds * rate)):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(ramp, index, axis=1), "yuv420p")))
        file.mux(stream.encode())
    return path


def write_sound(path: Path, seconds: int, rate: int, signs: Sequence[int] = (1,)) -> Path:
    """Write a WAV file with the same noise in each channel, times that channel's sign."""
    second = np.outer(np.random.default_rng(0).integers(-9000, 9000, rate), signs).astype("<i2").tobytes()
    with wave.open(str(path), "wb") as file:
        file.setparams((len(signs), 2, rate, 0, "NONE", ""))
        for _ in range(seconds):
            file.writeframes(second)
    return path


def write_image(path: Path, width: int, height: int) -> Path:
    Image.new("RGB", (width, height), "teal").save(path)
    return path


def extracting(write: Callable[[Path], Path], *options: str) -> Callable[[Path], Sequence[object]]:
    """Return a function that writes an input, and gives the arguments that extract its features."""
    return lambda folder: ["extract", write(folder), "-o", "features.npz", *options]


JOBS = [
    Job(
        "the frames of 30 s of MPEG-TS at 360p",
        lambda folder, scale: write_video(folder / "a.ts", 30 * scale, 640, 360),
        _SETUP,
        _READ_PICTURE,
    ),
    Job(
        "the frames of 1 s at 3.5 megapixels (then 8K)",
        lambda folder, scale: write_video(
            folder / "a.mp4", 1, *((2560, 1368) if scale == 1 else (8192, 4320))
        ),
        _SETUP,
        _READ_PICTURE,
    ),
    Job(
        "2 minutes of stereo in opposite phase",
        lambda folder, scale: write_sound(folder / "a.wav", 120 * scale, 48000, (1, -1)),
        _SETUP,
        _READ_SOUND,
    ),
    Job(
        "10 s of sound at 76,799 Hz (then 767,999)",
        lambda folder, scale: write_sound(folder / "a.wav", 10, 76800 * scale - 1),
        _SETUP,
        _READ_SOUND,
    ),
    Job(
        "30 s of sound with 6 channels",
        lambda folder, scale: write_sound(folder / "a.wav", 30, 48000, [1] * 6 * scale),
        _SETUP,
        _READ_SOUND,
    ),
    Job(
        "a photo of 12 megapixels",
        lambda folder, scale: write_image(
            folder / "a.jpg", *((4000, 3000) if scale == 1 else (12000, 10000))
        ),
        _SETUP,
        _READ_IMAGE,
    ),
    Job(
        "an image of 20,000 x 2 pixels",
        lambda folder, scale: write_image(folder / "a.png", 20000 * scale, 2),
        _SETUP,
        _READ_IMAGE,
    ),
]
REFUSALS = [
    Refusal(
        "an image of 13,000 x 13,000 pixels",
        extracting(lambda folder: write_image(folder / "a.png", 13000, 13000), "--duration", "1"),
        "limit of 120 megapixels",
    ),
    Refusal(
        "video of 15,360 x 8,640 pixels",
        extracting(lambda folder: write_video(folder / "a.mp4", 1, 15360, 8640, rate=4)),
        "limit of 67 megapixels",
    ),
    Refusal(
        "sound at 1,000,003 Hz",
        extracting(lambda folder: write_sound(folder / "a.wav", 1, 1_000_003)),
        "limit of 768,000 Hz",
    ),
    Refusal(
        "sound with 128 channels",
        extracting(lambda folder: write_sound(folder / "a.wav", 1, 48000, [1] * 128)),
        "limit of 64",
    ),
]
