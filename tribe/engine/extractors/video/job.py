"""The video job turns a stimulus's picture into features, and caches them chunk by chunk."""

import functools
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import takewhile
from typing import cast

import numpy as np
import torch

from tribe.core.arrays import Array
from tribe.core.options import ExtractOptions
from tribe.core.progress import Progress
from tribe.engine.extractors.cache import Cache
from tribe.engine.extractors.estimates import block_operations
from tribe.engine.extractors.fast import relative_error
from tribe.engine.extractors.pool import AsyncCopy, BackbonePool, wait_in_turn
from tribe.engine.extractors.preloading import Need
from tribe.engine.extractors.video import frames, skipping
from tribe.engine.extractors.video.skipping import Step
from tribe.engine.extractors.video.vjepa import ClipEncoder
from tribe.inputs.media.chunks import Chunk, chunks_of
from tribe.inputs.raw import RawStimulus
from tribe.inputs.tracks.base import FrameNumbers, PictureTrack
from tribe_weights.backbones import Backbone
from tribe_weights.config import FEATURE_RATE
from tribe_weights.recipes import Groups

SAVE_INTERVAL = 20.0  # seconds. A CPU needs hours for a chunk, so unfinished ones are cached too.


def estimate_operations(backbone: Backbone, seconds: float) -> float:
    """Estimate the floating-point operations for this many seconds of video."""
    config, side = backbone.config, backbone.size("crop_size") // backbone.config.get("patch_size", 16)
    tokens = frames.CLIP_FRAMES // config.get("tubelet_size", 2) * side**2
    parameters = 4 + 2 * config.get("mlp_ratio", 4)
    return FEATURE_RATE * seconds * block_operations(tokens, backbone.width, backbone.depth, parameters)


class VideoJob:
    """The extraction of one stimulus's video features. Call `start_decoding`, and then `run`."""

    def __init__(
        self,
        stimulus: RawStimulus,
        options: ExtractOptions,
        backbone: Backbone,
        groups: Groups,
        pool: BackbonePool,
        cache: Cache,
    ) -> None:
        self._track = cast(PictureTrack, stimulus.picture)
        self._backbone, self._groups, self._pool = backbone, groups, pool
        self.need, self._crop = Need(backbone, ClipEncoder), backbone.size("crop_size")
        # A still image has no seams, and only one clip.
        self._tiling = "reference" if self._track.is_still else options.tiling
        self._is_fast, self._framing = options.fast and not self._track.is_still, options.framing
        self.error: float | None = None  # of the approximation, once `run` has made one
        self._cache = cache.scope(
            backbone,
            pool.runtime.video_precision,
            groups,
            *self._track.key,
            *(["whole frame"] if self._framing == "whole" else []),
            check=stimulus.check_unchanged,
        )
        self._was_misread = functools.cache(self._track.was_misread)
        self._steps = {chunk: self._cached_steps(chunk) for chunk in chunks_of(stimulus.duration)}
        self._missing = self._find_missing(self._is_fast)
        self._first_equal, self._to_encode = self._find_distinct(self._missing)
        # Without a GPU, the encoder would take hours to reach damage that decoding alone finds in seconds.
        if self._missing and pool.runtime.device.type != "cuda":
            self._track.check_frames()
        self.operations, self.fast_operations = (
            estimate_operations(backbone, len(clips) / FEATURE_RATE)
            for clips in (self._to_encode, self._find_distinct(self._find_missing(fast=True))[1])
        )

    def start_decoding(self, stack: ExitStack) -> None:
        """Start to decode the clips that are not cached, on threads that end when the stack closes."""
        self._clips: Iterable[frames.HashedPixels] = []
        if self._to_encode:
            numbers = np.stack(list(self._to_encode.values()))
            self._clips = stack.enter_context(
                frames.open_clips(self._track, numbers, self._crop, self._framing)
            )

    def run(self, progress: Progress) -> Array:
        """Return the features, (groups, width, steps)."""
        last_saved, last_missing = time.monotonic(), dict(self._missing)
        results = wait_in_turn(self._start_clips(), self._pool.runtime.device)
        n_encoded = 0
        for chunk, index in self._missing:
            if is_new := (chunk, index) in self._to_encode:
                self._steps[chunk][index], n_encoded = next(results), n_encoded + 1
            else:
                equal_chunk, equal_index = self._first_equal[chunk, index]
                self._steps[chunk][index] = self._steps[equal_chunk][equal_index]
            if index == last_missing[chunk] or time.monotonic() - last_saved >= SAVE_INTERVAL:
                self._write_cache(chunk)
                last_saved = time.monotonic()
            if is_new:
                progress("video", n_encoded, len(self._to_encode))
        if not self._is_fast:
            return np.stack(
                [steps[i] for chunk, steps in self._steps.items() for i in range(chunk.steps)], -1
            )
        by_chunk = {chunk: skipping.interpolate(chunk, steps) for chunk, steps in self._steps.items()}
        features = np.concatenate(list(by_chunk.values()))
        if probes := skipping.choose_probes(by_chunk):
            approximate = np.stack([by_chunk[chunk][index] for chunk, index in probes])
            exact = np.stack([self._steps[chunk][index] for chunk, index in probes])
            self.error = relative_error(approximate, exact, features)
        return np.ascontiguousarray(features.transpose(1, 2, 0))

    def _find_missing(self, fast: bool) -> list[Step]:
        """Return the steps that must be encoded and are not in the cache."""
        needed = skipping.steps_to_encode(list(self._steps), fast)
        return [(chunk, index) for chunk, index in needed if index not in self._steps[chunk]]

    def _find_distinct(self, missing: list[Step]) -> tuple[dict[Step, Step], dict[Step, FrameNumbers]]:
        """Sort the missing steps by what the track knows about its frames, without decoding any.

        Return those that repeat a cached or earlier step, with that step, and the others, with their frames.
        """
        if not missing:
            return {}, {}
        numbers = {chunk: frames.frame_numbers(self._track, chunk, self._tiling) for chunk in self._steps}
        contents = {chunk: self._track.contents(rows) for chunk, rows in numbers.items()}
        cached = [(chunk, index) for chunk, steps in self._steps.items() for index in steps]
        first_with = {contents[chunk][index].tobytes(): (chunk, index) for chunk, index in cached}
        repeats, distinct = {}, {}
        for chunk, index in missing:
            first = first_with.setdefault(contents[chunk][index].tobytes(), (chunk, index))
            if first == (chunk, index):
                distinct[first] = numbers[chunk][index]
            else:
                repeats[chunk, index] = first
        return repeats, distinct

    def _write_cache(self, chunk: Chunk) -> None:
        """Store a chunk's encoded steps. Interpolated ones are never stored, so any run can use an entry."""
        steps, key = self._steps[chunk], _cache_key(chunk, self._tiling)
        if self._is_fast:
            self._cache.put(
                [*key, "fast"], indices=np.array(list(steps)), steps=np.stack(list(steps.values()))
            )
        else:
            done = np.stack([steps[index] for index in takewhile(steps.__contains__, range(chunk.steps))])
            self._cache.put(key, steps=done, checked=np.array(True))

    def _cached_steps(self, chunk: Chunk) -> dict[int, Array]:
        """Return the chunk's cached steps by index. Only a chunk's first 4 s depend on the tiling."""
        steps = dict(enumerate(self._read_cache(chunk, self._tiling)))
        if len(steps) < chunk.steps and (
            entry := self._cache.get([*_cache_key(chunk, self._tiling), "fast"])
        ):
            steps = dict(zip(entry["indices"].tolist(), entry["steps"], strict=True)) | steps
        if chunk.start and len(steps) < chunk.steps:
            other = self._read_cache(chunk, "seamless" if self._tiling == "reference" else "reference")
            is_inside = frames.clip_offsets(chunk)[:, 0] >= 0
            steps = {index: step for index, step in enumerate(other) if is_inside[index]} | steps
        return steps

    def _read_cache(self, chunk: Chunk, tiling: str) -> list[Array]:
        """Return an entry's steps. One from version 0.1.0 is not `checked`, and may be of misread frames."""
        entry = self._cache.get(_cache_key(chunk, tiling))
        return list(entry["steps"]) if entry and ("checked" in entry or not self._was_misread()) else []

    def _start_clips(self) -> Iterator[AsyncCopy]:
        """Start to encode each clip. Clips whose pixels turn out to be equal are encoded once."""
        started: dict[bytes, AsyncCopy] = {}
        for clip in self._clips:
            if clip.digest not in started:
                started[clip.digest] = self._start(torch.from_numpy(clip.pixels))
            yield started[clip.digest]

    def _start(self, pixels: torch.Tensor) -> AsyncCopy:
        return self._pool.start(self._backbone, ClipEncoder, lambda encoder: encoder(pixels, self._groups))


def _cache_key(chunk: Chunk, tiling: str) -> list[float | str]:
    """Return a chunk's key in the cache. The first chunk is the same in both tilings."""
    return [*chunk, tiling] if chunk.start and tiling != "reference" else [*chunk]
