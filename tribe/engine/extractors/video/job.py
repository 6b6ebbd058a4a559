"""The video job turns a video's picture, or a still image, into features, and caches them chunk by chunk."""

import functools
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import takewhile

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
from tribe.engine.extractors.video.vjepa import ClipEncoder
from tribe.inputs.media.chunks import Chunk, chunks_of
from tribe.inputs.media.decoding import check_picture
from tribe.inputs.media.images import read_image
from tribe.inputs.media.misread import was_picture_misread
from tribe.inputs.media.shapes import is_strip
from tribe.inputs.stimulus import RawStimulus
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
        self._stimulus, self._backbone, self._groups, self._pool = stimulus, backbone, groups, pool
        self.need, self._crop = Need(backbone, ClipEncoder), backbone.size("crop_size")
        # A still image has no seams, and only one clip.
        self._tiling, self._is_fast = options if stimulus.media else ("reference", False)
        self.error: float | None = None  # of the approximation, once `run` has made one
        self._cache = cache.scope(
            backbone,
            pool.runtime.video_precision,
            groups,
            stimulus.file_sha256,
            check=stimulus.check_unchanged,
        )
        self._was_misread = functools.cache(functools.partial(_was_misread, stimulus))
        self._steps = {chunk: self._cached_steps(chunk) for chunk in chunks_of(stimulus.duration)}
        self._missing = self._find_missing(self._is_fast)
        # Without a GPU, the encoder would take hours to reach damage that decoding alone finds in seconds.
        if self._missing and stimulus.media and pool.runtime.device.type != "cuda":
            check_picture(stimulus.media)
        self.operations, self.fast_operations = (
            estimate_operations(
                backbone, (len(steps) if stimulus.media else min(len(steps), 1)) / FEATURE_RATE
            )
            for steps in (self._missing, self._find_missing(fast=True))
        )

    def start_decoding(self, stack: ExitStack) -> None:
        """Start to decode the clips that are not cached, on threads that end when the stack closes."""
        self._clips = self._open_clips(stack) if self._missing else []

    def run(self, progress: Progress) -> Array:
        """Return the features, (groups, width, steps)."""
        last_saved, last_missing = time.monotonic(), dict(self._missing)
        results = wait_in_turn(self._start_clips(), self._pool.runtime.device)
        for count, ((chunk, index), vectors) in enumerate(zip(self._missing, results, strict=True), 1):
            self._steps[chunk][index] = vectors
            if index == last_missing[chunk] or time.monotonic() - last_saved >= SAVE_INTERVAL:
                self._write_cache(chunk)
                last_saved = time.monotonic()
            progress("video", count, len(self._missing))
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

    def _find_missing(self, fast: bool) -> list[skipping.Step]:
        """Return the steps that must be encoded and are not in the cache."""
        needed = skipping.steps_to_encode(list(self._steps), fast)
        return [(chunk, index) for chunk, index in needed if index not in self._steps[chunk]]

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

    def _open_clips(self, stack: ExitStack) -> Iterable[frames.HashedPixels]:
        if (media := self._stimulus.media) is None or media.picture is None:
            still = frames.resize_and_crop(read_image(self._stimulus.path), self._crop)
            return [frames.stack_clip([still] * frames.CLIP_FRAMES)] * len(self._missing)
        by_chunk = {chunk: frames.frame_numbers(media.picture, chunk, self._tiling) for chunk in self._steps}
        numbers = np.stack([by_chunk[chunk][index] for chunk, index in self._missing])
        return stack.enter_context(frames.open_clips(media, numbers, self._crop))

    def _start_clips(self) -> Iterator[AsyncCopy]:
        """Start to encode each clip. Equal clips are encoded once."""
        started: dict[bytes, AsyncCopy] = {}
        for clip in self._clips:
            if clip.digest not in started:
                started[clip.digest] = self._start(torch.from_numpy(clip.pixels))
            yield started[clip.digest]

    def _start(self, pixels: torch.Tensor) -> AsyncCopy:
        return self._pool.start(self._backbone, ClipEncoder, lambda encoder: encoder(pixels, self._groups))


def _was_misread(stimulus: RawStimulus) -> bool:
    """Return whether version 0.1.0 got other pixels from the stimulus. Raise if its picture is damaged."""
    if stimulus.media:
        return was_picture_misread(stimulus.media)
    return is_strip(*read_image(stimulus.path).shape[:2])


def _cache_key(chunk: Chunk, tiling: str) -> list[float | str]:
    """Return a chunk's key in the cache. The first chunk is the same in both tilings."""
    return [*chunk, tiling] if chunk.start and tiling != "reference" else [*chunk]
