"""Picture -> video features."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import repeat

import numpy as np
import torch

from tribe.arrays import Array
from tribe.prediction import Progress
from tribe.stimuli.cache import Cache
from tribe.stimuli.chunks import Chunk, chunks_of
from tribe.stimuli.extractors.jobs import block_operations
from tribe.stimuli.extractors.residents import Residents, finite
from tribe.stimuli.extractors.vjepa import ClipEncoder
from tribe.stimuli.media import frames
from tribe.stimuli.media.images import read_image
from tribe.stimuli.raw import RawStimulus
from tribe_weights.backbones import Backbone
from tribe_weights.config import FEATURE_RATE
from tribe_weights.recipes import Groups

SAVE_INTERVAL = 20.0  # seconds. A CPU needs hours for a chunk, so unfinished ones are cached too.


def operations_for(backbone: Backbone, seconds: float) -> float:
    config, side = backbone.config, backbone.size("crop_size") // backbone.config.get("patch_size", 16)
    tokens, parameters = (
        frames.CLIP_FRAMES // config.get("tubelet_size", 2) * side**2,
        4 + 2 * config.get("mlp_ratio", 4),
    )
    return FEATURE_RATE * seconds * block_operations(tokens, backbone.width, backbone.depth, parameters)


class VideoJob:
    def __init__(
        self, stimulus: RawStimulus, backbone: Backbone, groups: Groups, residents: Residents, cache: Cache
    ) -> None:
        self._stimulus, self._backbone, self._groups, self._residents = stimulus, backbone, groups, residents
        self._crop = backbone.size("crop_size")
        self._shelf = cache.shelf(
            backbone, residents.runtime.precision, groups, stimulus.content, check=stimulus.check_unchanged
        )
        self._done: dict[Chunk, list[Array]] = {
            chunk: list(entry["steps"]) if (entry := self._shelf.get(chunk)) else []
            for chunk in chunks_of(stimulus.duration)
        }
        self._left = [chunk for chunk, done in self._done.items() for _ in range(chunk.steps - len(done))]

    @property
    def operations(self) -> float:
        clips = len(self._left) if self._stimulus.media else min(len(self._left), 1)
        return operations_for(self._backbone, clips / FEATURE_RATE)

    def run(self, progress: Progress) -> Array:
        if self._left:
            with self._clips() as clips:
                self._encode(clips, progress)
        return np.stack([step for done in self._done.values() for step in done], axis=-1)

    def _clips(self) -> AbstractContextManager[Iterable[frames.Shown]]:
        media = self._stimulus.media
        if media is None or media.picture is None:
            still = frames.prepared(read_image(self._stimulus.path), self._crop)
            return nullcontext(repeat(frames.clip_of([still] * frames.CLIP_FRAMES)))
        numbers = [
            frames.frame_numbers(media.picture, chunk)[len(done) :] for chunk, done in self._done.items()
        ]
        return frames.clips(media, np.concatenate(numbers), self._crop)

    def _encode(self, clips: Iterable[frames.Shown], progress: Progress) -> None:
        seen: dict[bytes, Array] = {}
        saved = time.monotonic()
        for count, (chunk, clip) in enumerate(zip(self._left, clips, strict=False), 1):
            if clip.digest not in seen:
                seen[clip.digest] = self._vectors(torch.from_numpy(clip.pixels))
            done = self._done[chunk]
            done.append(seen[clip.digest])
            if len(done) == chunk.steps or time.monotonic() - saved >= SAVE_INTERVAL:
                self._shelf.put(chunk, steps=np.stack(done))
                saved = time.monotonic()
            progress(count, len(self._left))

    def _vectors(self, clip: torch.Tensor) -> Array:
        return self._residents.run(
            self._backbone, ClipEncoder.load, lambda encoder: finite(encoder(clip, self._groups))
        )
