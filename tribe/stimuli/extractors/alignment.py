"""Word times from where Whisper's decoder looked while it wrote each token."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tribe.arrays import Array
from tribe.stimuli.media.resample import RATE
from tribe.words import Word

FRAME = 320  # samples in one of Whisper's positions
_SMOOTHING = 7  # frames
_QUIET = 0.03  # of a word's loudest frame


def timed_words(
    pieces: list[list[str]], attention: Array, wave: Array, voiced: NDArray[np.bool_]
) -> list[Word]:
    """`attention` is (heads, tokens and the end mark, frames), and `pieces` has each word's tokens."""
    from scipy.ndimage import median_filter

    spread = attention.std(axis=1, keepdims=True) + np.float32(1e-12)
    standard = (attention - attention.mean(axis=1, keepdims=True)) / spread
    affinity = median_filter(standard, (1, 1, _SMOOTHING), mode="mirror").mean(axis=0)[:-1]
    n_frames = affinity.shape[1]
    loudness = wave[: n_frames * FRAME].reshape(n_frames, FRAME).std(axis=1)
    spoken = [index for index, text in enumerate(t for word in pieces for t in word) if _is_spoken(text)]
    frames = np.flatnonzero(voiced[:n_frames])
    if not 0 < len(spoken) <= len(frames):  # more tokens than can be said in the time
        return []
    edges = np.append(first_frames(affinity[spoken][:, frames]), len(frames))

    words, token = [], 0
    for word in pieces:
        text, count = "".join("".join(word).replace('"', "").split()), sum(map(_is_spoken, word))
        if count:
            own = frames[edges[token] : edges[token + count]]
            own = own[loudness[own] >= _QUIET * loudness[own].max()]
            words.append(Word(text, own[0] * FRAME / RATE, (own[-1] + 1 - own[0]) * FRAME / RATE))
        token += count
    return words


def first_frames(affinity: Array) -> NDArray[np.intp]:
    """Give each frame to one token, in order and at least one each, so that the sum is greatest."""
    n_tokens, n_frames = affinity.shape
    best = np.full(n_tokens, -np.inf)
    best[0] = affinity[0, 0]
    begins = np.zeros((n_frames, n_tokens), bool)
    for frame in range(1, n_frames):
        advanced = np.append(-np.inf, best[:-1])
        begins[frame] = advanced > best
        best = np.maximum(best, advanced) + affinity[:, frame]
    firsts, token = np.zeros(n_tokens, np.intp), n_tokens - 1
    for frame in range(n_frames - 1, 0, -1):
        if begins[frame, token]:
            firsts[token], token = frame, token - 1
    return firsts


def _is_spoken(text: str) -> bool:
    return not text or any(letter.isalnum() or letter in "%&$" for letter in text)
