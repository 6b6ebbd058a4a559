"""Write the stimuli that the sections of `main.py` share. Each is written on first use."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from films import WORDS_PER_MINUTE, read_speech, write_film, write_transcript
from stand_ins import Bench, prose
from tribe_weights.untrained import FEATURE_DIMS

CLIP_SECONDS, FILM_SECONDS, FEATURE_SECONDS = 15, 60, 100
ALL_MODALITIES = ("audio", "text", "video")


def count_words(seconds: int) -> int:
    """Return the number of words in the transcript of a film of this length."""
    return seconds * WORDS_PER_MINUTE // 60


def clip(bench: Bench) -> Path:
    """Return a short video of 720p, which has speech and a transcript."""
    return bench.keep_file("clip.mp4", lambda path: write_film(path, CLIP_SECONDS, 720, read_speech()))


def clip_without_transcript(bench: Bench) -> Path:
    return bench.keep_file("untranscribed.mp4", lambda path: shutil.copy(clip(bench), path))


def film(bench: Bench) -> Path:
    """Return a video of 1080p, which has sound and a transcript."""
    return bench.keep_file("film.mp4", lambda path: write_film(path, FILM_SECONDS))


def story(bench: Bench, first: int, end: int, seconds: int) -> Path:
    """Return a transcript of the words from `first` to `end` of one endless text, spread over `seconds`."""
    name, texts = f"story-{first}-{end}-{seconds}.tsv", prose(end)[first:]
    return bench.keep_file(name, lambda path: write_transcript(path, texts, seconds / len(texts)))


def features(bench: Bench) -> Path:
    """Return a file of random features."""
    random = np.random.default_rng(0)
    arrays: dict[str, Any] = {
        name: random.standard_normal((*size, 2 * FEATURE_SECONDS), np.float32)
        for name, size in FEATURE_DIMS.items()
    }
    return bench.keep_file("features.npz", lambda path: np.savez(path, **arrays))
