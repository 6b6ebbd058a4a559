"""The text encoder runs a causal language model, and averages its hidden states over each word's tokens.

Most contexts are prefixes of the last one, which is called the trunk, so one pass over the trunk serves them
all. A context that differs from the trunk only in its last few tokens, as when punctuation merges, joins that
pass as a branch. The remaining contexts run in ordinary batches.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tribe.core.errors import warn
from tribe.engine.extractors.pool import copy_to_device
from tribe.engine.extractors.text.contexts import Context
from tribe.engine.extractors.text.llama import Llama, is_plain_llama
from tribe.engine.extractors.text.other_models import TransformersModel
from tribe.engine.extractors.text.passes import Branches
from tribe.engine.extractors.text.tokens import Ids, Tokenizer, token_ids
from tribe.engine.runtime import TORCH_DTYPES, Runtime
from tribe_weights.backbones import Backbone
from tribe_weights.recipes import Groups

_BATCH_TOKENS = 8192
_LONGEST_BRANCH = 16  # tokens; a context that differs from the trunk by more runs separately
_BRANCHING_MODELS = ("llama", "qwen2", "qwen3")  # these take a token's position only from its position id


class _Tokens(NamedTuple):
    """The tokens of one context."""

    ids: Ids
    n_own: int  # this many tokens at the end belong to the word itself


class _Pass(NamedTuple):
    """The input for one forward pass."""

    ids: list[int]  # the rows of the batch, one after the other
    n_rows: int
    word_tokens: dict[int, list[int]]  # for each word, the indices of its tokens in `ids`
    branches: list[tuple[int, int]]  # (tokens shared with the trunk, tokens added), in the order of `ids`


def _count_shared(a: Ids, b: Ids) -> int:
    """Return how many tokens two texts have in common at their start."""
    (differences,) = np.nonzero(a[: len(b)] != b[: len(a)])
    return int(differences[0]) if len(differences) else min(len(a), len(b))


class WordEncoder:
    """A causal language model with its tokenizer."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        config, self._runtime, self._width = backbone.config, runtime, backbone.width
        self._tokenizer = Tokenizer.load(backbone)
        self._model = (Llama if is_plain_llama(config) else TransformersModel)(backbone, runtime)
        self._batch_tokens = _BATCH_TOKENS
        self._last_pass: _Pass | None = None
        has_window = config.get("sliding_window") and config.get("use_sliding_window", True)
        self._can_branch = config["model_type"] in _BRANCHING_MODELS and not has_window

    def __call__(self, text: str, contexts: Sequence[Context], groups: Groups) -> Tensor:
        """Return the vectors, (words, groups, width), that each context would give if it ran alone."""
        device = self._runtime.device
        vectors = torch.zeros(len(contexts), len(groups), self._width, device=device)
        for batch in self._plan_passes(self._tokenize(text, contexts)):
            self._last_pass, words = batch, copy_to_device(torch.tensor(list(batch.word_tokens)), device)
            vectors[words] = self._run_pass(batch, groups)
        return vectors

    def shrink(self) -> bool:
        """Halve the batch size permanently. Return False if the last batch had only one row."""
        if not self._last_pass or self._last_pass.n_rows == 1:
            return False
        self._batch_tokens = len(self._last_pass.ids) // 2
        warn(
            f"{self._runtime.device} is short of memory; "
            f"continuing with batches of {self._batch_tokens} tokens"
        )
        return True

    def _tokenize(self, text: str, contexts: Sequence[Context]) -> dict[int, _Tokens]:
        """Return the tokens of each context, by the index of its word."""
        strings = [text[start:end] for start, end, _ in contexts]
        prefixes = [
            string[: -context.word_length].rstrip() for string, context in zip(strings, contexts, strict=True)
        ]
        ids, limit = token_ids(self._tokenizer, strings + prefixes), self._tokenizer.max_tokens
        return {
            word: _Tokens(ids[string][-limit:], min(max(1, len(ids[string]) - len(ids[prefix])), limit))
            for word, (string, prefix) in enumerate(zip(strings, prefixes, strict=True))
            if len(ids[string])  # a text of only full stops has no tokens
        }

    def _plan_passes(self, tokens: dict[int, _Tokens]) -> Iterator[_Pass]:
        """Yield the pass over the trunk and its branches, and then batches of the remaining contexts."""
        if not tokens:
            return
        trunk, longest_branch = tokens[max(tokens)].ids, _LONGEST_BRANCH if self._can_branch else 0
        shared_pass, alone = _Pass(trunk.tolist(), 1, {}, []), []
        for word, (ids, n_own) in tokens.items():
            shared = _count_shared(ids, trunk)
            has_room = len(shared_pass.ids) + len(ids) - shared <= max(_BATCH_TOKENS, len(trunk))
            can_join = shared > 0 and len(ids) - shared <= longest_branch and has_room
            if not can_join:
                alone.append(word)
                continue
            shift = len(shared_pass.ids) - shared
            shared_pass.word_tokens[word] = [
                i if i < shared else i + shift for i in range(len(ids) - n_own, len(ids))
            ]
            if shared < len(ids):
                shared_pass.ids.extend(ids[shared:].tolist())
                shared_pass.branches.append((shared, len(ids) - shared))
        yield shared_pass

        alone.sort(key=lambda word: -len(tokens[word].ids))
        while alone:
            width = len(tokens[alone[0]].ids)
            count = max(1, self._batch_tokens // width)
            words, alone = alone[:count], alone[count:]
            batch = _Pass([], len(words), {}, [])
            for word in words:  # a causal model never sees padding on the right, so it needs no mask
                ids, n_own = tokens[word]
                end = len(batch.ids) + len(ids)
                batch.word_tokens[word] = list(range(end - n_own, end))
                batch.ids.extend(ids.tolist() + [0] * (width - len(ids)))
            yield batch

    def _run_pass(self, batch: _Pass, groups: Groups) -> Tensor:
        """Return (words, groups, width). Nothing here waits for a GPU, so the next pass can be prepared."""
        device, by_word = self._runtime.device, list(batch.word_tokens.values())
        pairs = [(token, word) for word, tokens in enumerate(by_word) for token in tokens]
        wanted, owners = copy_to_device(torch.tensor(pairs).T.contiguous(), device)
        sums = torch.zeros(len(groups), len(pairs), self._width, device=device)

        def add(state: int, values: Tensor) -> None:
            for group, total in zip(groups, sums, strict=True):
                if state in group:
                    total.add_(values, alpha=1 / len(group))

        ids = torch.from_numpy(np.array(batch.ids)).view(batch.n_rows, -1)
        receivers = {state: partial(add, state) for group in groups for state in group}
        self._model.run(ids, wanted, receivers, self._describe_branches(batch))
        # A product sums each word's tokens in a fixed order, which `index_add` does not on a GPU.
        belongs = (owners == torch.arange(len(by_word), device=device)[:, None]).float()
        return torch.matmul(belongs, sums).div_(belongs.sum(dim=1, keepdim=True)).transpose(0, 1)

    def _describe_branches(self, batch: _Pass) -> Branches | None:
        """Return the mask and positions that let each branch see only its part of the trunk, and itself."""
        if not batch.branches:
            return None
        size, device = len(batch.ids), self._runtime.device
        hidden = np.zeros((2, size), np.int64)  # the range of earlier tokens that each token must not see
        first = trunk = size - sum(length for _, length in batch.branches)
        for shared, length in batch.branches:
            hidden[:, first : first + length] = [[shared], [first]]
            first += length
        start, end = copy_to_device(torch.from_numpy(hidden), device)[..., None]
        tokens = torch.arange(size, device=device)
        masked = (tokens > tokens[trunk:, None]) | ((start[trunk:] <= tokens) & (tokens < end[trunk:]))
        mask = torch.zeros_like(masked, dtype=TORCH_DTYPES[self._runtime.precision])
        return Branches(mask.masked_fill(masked, -torch.inf), tokens - (end - start).flatten())
