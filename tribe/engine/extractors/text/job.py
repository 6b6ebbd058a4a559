"""The text job turns timed words into features, and caches the words' vectors block by block."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch

from tribe.core.arrays import Array
from tribe.core.progress import Progress
from tribe.core.words import Word
from tribe.engine.extractors.cache import Cache
from tribe.engine.extractors.estimates import block_operations
from tribe.engine.extractors.fast import relative_error, spread_out
from tribe.engine.extractors.pool import AsyncCopy, BackbonePool, wait_in_turn
from tribe.engine.extractors.preloading import Need
from tribe.engine.extractors.text.contexts import CONTEXT_WORDS, Context, contexts_of
from tribe.engine.extractors.text.encoder import WordEncoder
from tribe.engine.extractors.text.llama import is_plain_llama
from tribe_weights.backbones import Backbone
from tribe_weights.config import FEATURE_RATE
from tribe_weights.recipes import Groups

_FIRST_WORDS = CONTEXT_WORDS + 1  # these all see the text from its start, so one pass serves them
_BLOCK_WORDS = 32  # in each block after the first; those words need one pass each
_SHARING_WORDS = 128  # with `--fast`, this many words share the start of their contexts
_N_PROBES = 8
_WINDOW_SECONDS, _CHARACTERS_PER_TOKEN = 100, 4.3

Block = tuple[str, list[Context]]  # the contexts of consecutive words, and the text that they refer to


class TextJob:
    """The extraction of one stimulus's text features."""

    def __init__(
        self,
        words: Sequence[Word],
        duration: float,
        fast: bool,
        backbone: Backbone,
        groups: Groups,
        pool: BackbonePool,
        cache: Cache,
    ) -> None:
        self._words, self._duration = words, duration
        self._backbone, self._groups, self._pool = backbone, groups, pool
        self._cache = cache.scope(backbone, pool.runtime.language_cache_label, groups)
        self.error: float | None = None  # of the approximation, once `run` has made one
        self.vectors: Array | None = None  # (words, groups, width), once `run` has computed them
        self.need = language_model_need(backbone, groups)
        text, contexts = contexts_of([word.text for word in words])
        shared, probes = _share_contexts(contexts), choose_probes(len(contexts))
        fast_blocks = [
            *_split_blocks(text, shared, _SHARING_WORDS),
            *(_block_of(text, [contexts[i]]) for i in probes),
        ]
        self._blocks = fast_blocks if fast else list(_split_blocks(text, contexts, _BLOCK_WORDS))
        self._probes = probes if fast else []
        self._entries = [self._cache.get(block) for block in self._blocks]
        self._missing = [block for block, entry in zip(self._blocks, self._entries, strict=True) if not entry]
        self.operations = sum(map(self._estimate_operations, self._missing))
        self.fast_operations = min(self.operations, sum(map(self._estimate_operations, fast_blocks)))

    def run(self, progress: Progress) -> Array:
        """Return the features, (groups, width, steps)."""
        results = wait_in_turn(map(self._start, self._missing), self._pool.runtime.device)
        shape = len(self._words) + len(self._probes), len(self._groups), self._backbone.width
        all_vectors, first = np.empty(shape, np.float32), 0
        for count, (block, entry) in enumerate(zip(self._blocks, self._entries, strict=True), 1):
            block_vectors = entry["words"] if entry else next(results)
            if not entry:
                self._cache.put(block, words=block_vectors)
            all_vectors[first : first + len(block_vectors)] = block_vectors
            first += len(block_vectors)
            progress("text", count, len(self._blocks))
        vectors, exact_probes = np.split(all_vectors, [len(self._words)])
        if self._probes:
            self.error = relative_error(vectors[self._probes], exact_probes, vectors)
        self.vectors = vectors
        return words_to_steps(self._words, vectors, self._duration)

    def _estimate_operations(self, block: Block) -> float:
        """Estimate a block's work. It takes one pass for each start that its contexts have."""
        text, contexts = block
        one_pass = block_operations(
            len(text) / _CHARACTERS_PER_TOKEN, self._backbone.width, self._backbone.depth
        )
        return len({context.start for context in contexts}) * one_pass

    def _start(self, block: Block) -> AsyncCopy:
        return self._pool.start(self._backbone, WordEncoder, lambda encoder: encoder(*block, self._groups))


def language_model_need(backbone: Backbone, groups: Groups) -> Need:
    """Return what to preload for a text job. The words need not be known yet.

    While transformers builds a model, it changes torch's default dtype for all threads.
    """
    return Need(
        backbone,
        WordEncoder,
        warm_up=lambda encoder: encoder(*contexts_of(["word"] * 40), groups),
        is_thread_safe=is_plain_llama(backbone.config),
    )


def words_to_steps(words: Sequence[Word], vectors: Array, duration: float) -> Array:
    """Return (groups, width, steps), with each word's whole vector added to every step that it covers."""
    covered = [(index, steps) for index, word in enumerate(words) for steps in steps_covered(word)]
    last = max((steps.stop for _, steps in covered), default=1)
    # A word that outlasts the stimulus is cut off one step after the end.
    n_steps = min(max(last, round(FEATURE_RATE * duration)), math.ceil(FEATURE_RATE * duration) + 1)
    features = np.zeros((n_steps, *vectors.shape[1:]), np.float32)
    for index, steps in covered:
        features[steps] += vectors[index]
    return torch.from_numpy(features).permute(1, 2, 0).contiguous().numpy()  # NumPy is several times slower


def steps_covered(word: Word) -> Iterator[slice]:
    """Yield the ranges of steps that a word covers.

    Training rounded times within windows of 100 s, so a word that crosses a window's edge counts in both.
    """
    size = round(FEATURE_RATE * _WINDOW_SECONDS)
    for window in range(
        max(0, math.floor(word.start / _WINDOW_SECONDS)), math.floor(word.end / _WINDOW_SECONDS) + 1
    ):
        start, end = max(word.start, window * _WINDOW_SECONDS), min(word.end, (window + 1) * _WINDOW_SECONDS)
        if end > start or word.end == word.start:
            count = max(1, round(FEATURE_RATE * (end - start)))
            first = window * size + min(
                round(FEATURE_RATE * (start - window * _WINDOW_SECONDS)), size - count
            )
            yield slice(first, first + count)


def _share_contexts(contexts: list[Context]) -> list[Context]:
    """Give each group of later words the start of its first word's context, so that one pass serves it."""
    later = contexts[_FIRST_WORDS:]
    return contexts[:_FIRST_WORDS] + [
        context._replace(start=later[index - index % _SHARING_WORDS].start)
        for index, context in enumerate(later)
    ]


def choose_probes(n_words: int) -> list[int]:
    """Return the indices of the words that measure the error of shared contexts.

    The error grows with a word's position in its group, so the probes are spread over those positions.
    """
    positions = {index: (index - _FIRST_WORDS) % _SHARING_WORDS for index in range(_FIRST_WORDS, n_words)}
    approximated = [index for index, position in positions.items() if position]  # a group's first is exact
    return spread_out(sorted(approximated, key=positions.__getitem__), _N_PROBES)


def _split_blocks(text: str, contexts: list[Context], size: int) -> Iterator[Block]:
    """Yield the first words as one block, and the later ones in blocks of this size."""
    for first, end in pairwise([0, *range(_FIRST_WORDS, len(contexts), size), len(contexts)]):
        yield _block_of(text, contexts[first:end])


def _block_of(text: str, contexts: list[Context]) -> Block:
    """Return the contexts with only the text that they see, so that edits elsewhere keep them cached."""
    low, high = contexts[0].start, max(context.end for context in contexts)
    return text[low:high], [Context(start - low, stop - low, length) for start, stop, length in contexts]
