"""Load a language model's tokenizer, and tokenize many prefixes of one text in little more than one pass."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tribe.engine.extractors.loading import load_errors, load_pretrained
from tribe_weights.backbones import Backbone
from tribe_weights.files import read_json

_TAIL = 48  # cutting a text changes no token that is more than this many characters before the cut
_OVERLAP = 3  # this many tokens at the start of a tail must match those of the whole text
# These classes of transformers tokenize as their tokenizer.json says. Others, such as Llama 2's, add rules.
_PLAIN_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend", "GPT2Tokenizer", "GPT2TokenizerFast")
_NO_LIMIT = 2**31

Ids = NDArray[np.int64]  # token ids; an array is faster than a list to slice and compare


class Tokenizer(NamedTuple):
    """Turns texts into token ids, without special tokens."""

    encode: Callable[[list[str]], list[list[int]]]
    encode_with_offsets: Callable[[str], Any] | None  # gives `ids` and their `offsets`; None if it cannot
    max_tokens: int

    @classmethod
    def load(cls, backbone: Backbone) -> "Tokenizer":
        """Read the model's tokenizer.json, or leave an unusual tokenizer to transformers."""
        path, settings_path = (
            backbone.fetch() / name for name in ("tokenizer.json", "tokenizer_config.json")
        )
        settings = read_json(settings_path) if settings_path.exists() else {}
        is_plain = isinstance(settings, dict) and settings.get("tokenizer_class") in _PLAIN_CLASSES
        if is_plain and path.exists() and not settings.get("add_prefix_space"):
            with load_errors(backbone):
                tokenizer = tokenizers.Tokenizer.from_file(str(path))
            return cls.of(tokenizer, int(settings.get("model_max_length") or _NO_LIMIT))
        loaded = load_pretrained(backbone, "AutoTokenizer")
        if loaded.is_fast:
            return cls.of(loaded.backend_tokenizer, loaded.model_max_length)
        options = {"add_special_tokens": False, "verbose": False}
        return cls(lambda texts: loaded(texts, **options)["input_ids"], None, loaded.model_max_length)

    @classmethod
    def of(cls, tokenizer: Any, max_tokens: int = _NO_LIMIT) -> "Tokenizer":
        """Wrap a tokenizer of the `tokenizers` library."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return cls(
            lambda texts: [each.ids for each in tokenizer.encode_batch_fast(texts, add_special_tokens=False)],
            lambda text: tokenizer.encode(text, add_special_tokens=False),
            min(max_tokens, _NO_LIMIT),
        )


def token_ids(tokenizer: Tokenizer, strings: Iterable[str]) -> dict[str, Ids]:
    """Return the token ids of each string.

    A prefix of the longest string reuses that string's ids, and only its tail is tokenized again. Any other
    string is tokenized in full.
    """
    strings, ids = list(dict.fromkeys(strings)), {}
    longest = max(strings, key=len)
    if tokenizer.encode_with_offsets:
        encoded = tokenizer.encode_with_offsets(longest)
        whole = encoded.ids
        ids[longest] = np.array(whole, np.int64)
        tokens_before = {end: count for count, (_, end) in enumerate(encoded.offsets, 1)}
        cuts = {
            text: text.rfind(" ", 0, max(0, len(text) - _TAIL))
            for text in strings
            if longest.startswith(text)
        }
        cuts = {text: cut for text, cut in cuts.items() if cut in tokens_before}
        tails = tokenizer.encode([text[cut:] for text, cut in cuts.items()])
        for (text, cut), tail in zip(cuts.items(), tails, strict=True):
            shared = tokens_before[cut]
            if len(tail) > _OVERLAP and tail[:_OVERLAP] == whole[shared : shared + _OVERLAP]:
                ids[text] = np.concatenate([ids[longest][:shared], tail])
    if remaining := [text for text in strings if text not in ids]:
        for text, text_ids in zip(remaining, tokenizer.encode(remaining), strict=True):
            ids[text] = np.array(text_ids, np.int64)
    return ids
