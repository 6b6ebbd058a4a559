"""The audio job turns a stimulus's sound into features, and caches them chunk by chunk."""

from contextlib import ExitStack, closing
from typing import cast

import numpy as np

from tribe.core.arrays import Array
from tribe.core.errors import warn
from tribe.core.progress import Progress
from tribe.core.threads import Prefetcher
from tribe.engine.extractors.audio.conformer import SoundEncoder
from tribe.engine.extractors.cache import Cache
from tribe.engine.extractors.estimates import block_operations
from tribe.engine.extractors.pool import BackbonePool, to_finite_array
from tribe.engine.extractors.preloading import Need
from tribe.inputs.media.chunks import chunks_of
from tribe.inputs.media.resample import RATE
from tribe.inputs.media.sound import is_silent
from tribe.inputs.raw import RawStimulus
from tribe.inputs.tracks.base import SoundTrack
from tribe_weights.backbones import Backbone
from tribe_weights.recipes import Groups

_FRAME_RATE, _BLOCK_PARAMETERS = 50, 23  # of Wav2Vec-BERT; see `block_operations`
_CHUNKS_AHEAD = 32  # decoded before they are needed; each takes 4 MB


def estimate_operations(backbone: Backbone, seconds: float) -> float:
    """Estimate the floating-point operations for this many seconds of sound."""
    sizes = backbone.width, backbone.depth, _BLOCK_PARAMETERS
    return sum(block_operations(_FRAME_RATE * chunk.duration, *sizes) for chunk in chunks_of(seconds))


class AudioJob:
    """The extraction of one stimulus's audio features. Call `start_decoding`, and then `run`."""

    def __init__(
        self, stimulus: RawStimulus, backbone: Backbone, groups: Groups, pool: BackbonePool, cache: Cache
    ) -> None:
        self._name, self._track = stimulus.name, cast(SoundTrack, stimulus.sound)
        self._backbone, self._groups, self._pool = backbone, groups, pool
        self._cache = cache.scope(
            backbone,
            pool.runtime.precision,
            groups,
            *self._track.key,
            check=stimulus.check_unchanged,
        )
        self._entries = {chunk: self._cache.get(chunk) or {} for chunk in chunks_of(stimulus.duration)}
        self._missing = [chunk for chunk, entry in self._entries.items() if not entry]
        self.operations = sum(estimate_operations(backbone, chunk.duration) for chunk in self._missing)

    @property
    def need(self) -> Need:
        return Need(self._backbone, SoundEncoder, self._warm_up)

    def start_decoding(self, stack: ExitStack) -> None:
        """Start to decode the chunks that are not cached, on a thread that ends when the stack closes."""
        waves, depth = self._track.chunks(self._missing), min(len(self._missing), _CHUNKS_AHEAD)
        self.waves = stack.enter_context(closing(Prefetcher(waves, depth)))

    def run(self, progress: Progress) -> Array:
        """Return the features, (groups, width, steps)."""
        for count, (chunk, wave) in enumerate(zip(self._missing, self.waves, strict=False), 1):
            self._entries[chunk] = {
                "steps": self._encode(wave, chunk.steps),
                "silent": np.array(is_silent(wave)),
            }
            self._cache.put(chunk, **self._entries[chunk])
            progress("audio", count, len(self._missing))
        if all(entry["silent"] for entry in self._entries.values()):
            warn(f"{self._name}: its sound is silent, so the audio features are those of silence")
        return np.concatenate([entry["steps"] for entry in self._entries.values()], axis=-1)

    def _warm_up(self, encoder: SoundEncoder) -> None:
        """Encode silence of the first chunk's length, because CUDA's libraries plan anew for each length."""
        chunk = self._missing[0]
        encoder(np.zeros(round(RATE * chunk.duration), np.float32), chunk.steps, self._groups)

    def _encode(self, wave: Array, steps: int) -> Array:
        return self._pool.run(
            self._backbone,
            SoundEncoder,
            lambda encoder: to_finite_array(encoder(wave, steps, self._groups)),
        )
