"""The speech job recognises the words in a stimulus's sound, and caches them passage by passage."""

import json
from typing import Any, cast

import numpy as np

from tribe.core.arrays import Array
from tribe.core.errors import warn
from tribe.core.progress import Progress
from tribe.core.words import Word
from tribe.engine.extractors.cache import Cache
from tribe.engine.extractors.estimates import block_operations
from tribe.engine.extractors.pool import BackbonePool
from tribe.engine.extractors.speech.alignment import FRAME
from tribe.engine.extractors.speech.quirks import version_of_words
from tribe.engine.extractors.speech.vad import Stretch, find_passages
from tribe.engine.extractors.speech.whisper import Recogniser
from tribe.inputs.media.chunks import chunks_of
from tribe.inputs.media.resample import RATE
from tribe.inputs.media.sound import is_silent
from tribe.inputs.raw import RawStimulus
from tribe.inputs.tracks.base import SoundTrack
from tribe_weights.backbones import Backbone

_PADDING = round(0.2 * RATE)  # samples that Whisper hears before and after a passage
_SHORTEST_SPLIT = 4 * RATE  # samples; a shorter passage that fails is not split any further
_LANGUAGE_PASSAGES = 3  # the language is detected from this many of the longest passages


class SpeechJob:
    """The recognition of one stimulus's speech."""

    def __init__(self, stimulus: RawStimulus, backbone: Backbone, pool: BackbonePool, cache: Cache) -> None:
        self._stimulus, self._backbone, self._pool = stimulus, backbone, pool
        self._track = cast(SoundTrack, stimulus.sound)
        self._cache = cache.scope(
            backbone,
            pool.runtime.language_cache_label,
            self._track.key[0],
            stimulus.language,
            *self._track.key[1:],
            *version_of_words(backbone.config),
            check=stimulus.check_unchanged,
        )
        self._result = self._load("all")
        n_passes = 0 if self._result else 1 + stimulus.duration / 20
        self.operations = 1.5 * n_passes * block_operations(30 * RATE / FRAME, backbone.width, backbone.depth)

    def run(self, progress: Progress) -> tuple[tuple[Word, ...], str | None]:
        """Return the words and their language. The language is None if there is no speech."""
        result = self._result = self._result or self._store("all", self._recognise(progress))
        return tuple(Word(*word) for word in result["words"]), result["language"]

    def warn_about_lost_speech(self) -> None:
        """After `run`, warn about the passages for which Whisper gave no usable text."""
        if self._result and (lost := self._result["lost"]):
            times = ", ".join(f"{start:.0f} to {end:.0f} s" for start, end in lost[:5])
            warn(f"{self._stimulus.name}: the speech at {times} was not understood and has no words")

    def _recognise(self, progress: Progress) -> dict[str, Any]:
        """Return the language, the words, and the times whose speech was not understood (`lost`)."""
        chunks = chunks_of(self._stimulus.duration)
        wave = np.concatenate(list(self._track.chunks(chunks)))
        result: dict[str, Any] = {"language": None, "words": [], "lost": []}
        if is_silent(wave):
            return result
        wave /= max(wave.max(), -wave.min())  # the voice detector misses quiet recordings
        if not (passages := find_passages(wave)):
            return result
        result["language"] = language = self._stimulus.language or self._detect_language(wave, passages)
        for index, passage in enumerate(passages):
            # The padding must not reach into the passages on either side, or words would appear twice.
            low = max(passage[0].start - _PADDING, passages[index - 1][-1].end if index else 0)
            high = min(
                passage[-1].end + _PADDING,
                passages[index + 1][0].start if index + 1 < len(passages) else len(wave),
            )
            key = [language, low, high, passage]
            part = self._load(key) or self._store(
                key, self._recognise_passage(wave, low, high, passage, language)
            )
            result["words"] += part["words"]
            result["lost"] += part["lost"]
            progress("speech", index + 1, len(passages))
        return result

    def _detect_language(self, wave: Array, passages: list[list[Stretch]]) -> str:
        longest = sorted(passages, key=lambda passage: -sum(end - start for start, end in passage))
        samples = [wave[passage[0].start : passage[-1].end] for passage in longest[:_LANGUAGE_PASSAGES]]
        return str(self._pool.run(self._backbone, Recogniser, lambda whisper: whisper.language(samples)))

    def _recognise_passage(
        self, wave: Array, low: int, high: int, passage: list[Stretch], language: str
    ) -> dict[str, Any]:
        """Return the `words` and the `lost` times between the samples `low` and `high`."""
        middles = np.arange(low + FRAME // 2, high, FRAME)
        voiced = np.any([(start <= middles) & (middles < end) for start, end in passage], axis=0)
        words = self._pool.run(
            self._backbone, Recogniser, lambda whisper: whisper.words(wave[low:high], voiced, language)
        )
        if words is not None:
            shifted = [
                (text, round(low / RATE + start, 3), round(length, 3)) for text, start, length in words
            ]
            return {"words": shifted, "lost": []}
        if high - low < _SHORTEST_SPLIT:
            return {"words": [], "lost": [(low / RATE, high / RATE)]}
        # The decoder repeated itself or ran out of tokens. Splitting at a quiet moment usually helps.
        third = (high - low) // 3 // FRAME * FRAME
        loudness = wave[low + third : low + 2 * third].reshape(-1, FRAME).std(axis=1)
        cut = low + third + FRAME * int(loudness.argmin())
        first, second = (
            self._recognise_passage(wave, a, b, passage, language) for a, b in ((low, cut), (cut, high))
        )
        return {name: first[name] + second[name] for name in first}

    def _load(self, key: Any) -> dict[str, Any] | None:
        entry = self._cache.get(key)
        return dict(json.loads(entry["json"].tobytes())) if entry else None

    def _store(self, key: Any, value: dict[str, Any]) -> dict[str, Any]:
        self._cache.put(key, json=np.frombuffer(json.dumps(value).encode(), np.uint8))
        return value
