"""Read Whisper's tokenizer, and the special tokens that tell its decoder what to do."""

from typing import Any, NamedTuple

import tokenizers

from tribe.core.errors import TribeError
from tribe.engine.extractors.loading import load_errors, load_pretrained
from tribe.engine.extractors.speech.quirks import PUNCTUATED_PROMPT
from tribe_weights.backbones import Backbone
from tribe_weights.files import read_json


class SpecialTokens(NamedTuple):
    """The tokens that the model's generation_config.json names."""

    start: int
    no_timestamps: int
    languages: dict[str, int]  # by code; empty for a model that knows only English
    task: list[int]  # what follows a language to ask for a transcript
    suppressed: list[int]

    @classmethod
    def read(cls, backbone: Backbone, n_tokens: int) -> "SpecialTokens":
        """Read the file, and raise unless it names tokens that are among the model's `n_tokens`."""
        stored = read_json(backbone.folder / "generation_config.json")

        def invalid(name: str) -> TribeError:
            return TribeError(
                f"{backbone.name}: {name} in its generation_config.json is missing or not valid; "
                "copy that file from the Whisper that this model was made from"
            )

        def setting(name: str, empty: Any = None) -> Any:
            """Return a setting. If `empty` is given, the setting is optional and must be of that type."""
            value = stored.get(name) if isinstance(stored, dict) else None
            if empty is not None and not isinstance(value := value or empty, type(empty)):
                raise invalid(name)
            return value

        def token(name: str, value: Any) -> int:
            if not isinstance(value, int) or not 0 <= value < n_tokens:
                raise invalid(name)
            return value

        start, no_timestamps = (
            token(name, setting(name)) for name in ("decoder_start_token_id", "no_timestamps_token_id")
        )
        languages = {name[2:-2]: token("lang_to_id", id_) for name, id_ in setting("lang_to_id", {}).items()}
        task = [token("task_to_id", setting("task_to_id", {}).get("transcribe"))] if languages else []
        if not all(isinstance(each, int) for each in setting("suppress_tokens", [])):
            raise invalid("suppress_tokens")
        return cls(start, no_timestamps, languages, task, setting("suppress_tokens", []))


class Tokenizer:
    """Turns text into tokens and back."""

    def __init__(self, backbone: Backbone, n_tokens: int) -> None:
        """Read the model's tokenizer.json. Without that file, transformers has to build the tokenizer."""
        if self.has_file(backbone):
            with load_errors(backbone):
                self._tokenizer = tokenizers.Tokenizer.from_file(str(backbone.folder / "tokenizer.json"))
        else:
            self._tokenizer = load_pretrained(backbone, "AutoTokenizer").backend_tokenizer
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.punctuated_prompt = self.encode("<|startofprev|>" + PUNCTUATED_PROMPT)
        end = self._tokenizer.token_to_id("<|endoftext|>")
        if not end or max(end, *self.punctuated_prompt, 0) >= n_tokens:
            raise TribeError(f"{backbone.name}: its tokenizer does not fit its weights; get a new copy")
        self.end: int = end  # all text tokens have lower ids

    @staticmethod
    def has_file(backbone: Backbone) -> bool:
        """Return whether the tokenizer can be read without transformers."""
        return (backbone.folder / "tokenizer.json").exists()

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=False))
