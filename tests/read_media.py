"""Read a media file as far as the frames and samples that the backbones get."""

from pathlib import Path

import numpy as np

from tribe.engine.extractors.video import frames
from tribe.inputs.media.chunks import chunks_of
from tribe.inputs.opening import open_stimulus

FAULTS = Path(__file__).parent / "faults"


def clips_of(path, crop=16):
    stimulus = open_stimulus(path, ["video"])
    numbers = [
        frames.frame_numbers(stimulus.picture, chunk, "reference") for chunk in chunks_of(stimulus.duration)
    ]
    with frames.open_clips(stimulus.picture, np.concatenate(numbers), crop) as clips:
        return [clip.pixels for clip in clips]


def first_frame(path):
    return clips_of(path, 256)[0][0]


def wave_of(path):
    stimulus = open_stimulus(path, ["audio"])
    return np.concatenate(list(stimulus.sound.chunks(chunks_of(stimulus.duration))))


def loudness(wave, start, end):
    return wave[round(16000 * start) : round(16000 * end)].std()
