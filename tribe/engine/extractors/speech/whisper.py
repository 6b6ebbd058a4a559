"""The recogniser runs Whisper on up to 30 s of speech, to find its language or its timed words."""

import functools
import math
import zlib
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.core.words import Word
from tribe.engine.extractors.pool import to_finite_array
from tribe.engine.extractors.speech import quirks
from tribe.engine.extractors.speech.alignment import FRAME, align_words, spoken_letters
from tribe.engine.extractors.speech.network import Heard, Past, Whisper
from tribe.engine.extractors.speech.tokens import SpecialTokens, Tokenizer
from tribe.engine.runtime import Runtime
from tribe_weights.backbones import Backbone

# The thresholds of Whisper's authors: two for a passage without speech, and one for a decoder that loops.
_NO_SPEECH, _UNSURE, _REPETITIVE = 0.6, -1.0, 2.4
# large-v3-turbo never predicts its token for no speech, but for noise it is unsure of the language.
_SURE_LANGUAGE = 0.95
_TIMING_HEADS = 6  # the attention heads that are averaged to time the words
_WITHOUT_SPACES = ("zh", "ja", "th", "lo", "my", "yue")  # languages that put no spaces between words


class _Decoded(NamedTuple):
    """What the decoder wrote for one passage."""

    tokens: list[int]
    log_probabilities: list[float]  # of each token, and then of the end if it was reached
    first_scores: Tensor  # of the token that follows the prompt's first


class Recogniser:
    """Whisper with its tokenizer."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        self._backbone, self._model = backbone, Whisper(backbone, runtime)
        self._special = SpecialTokens.read(backbone, self._model.n_tokens)
        self._languages = self._special.languages
        self._is_large_v3 = quirks.is_large_v3(backbone.config)
        if Tokenizer.has_file(backbone):
            self._tokenizer = Tokenizer(backbone, self._model.n_tokens)

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        """Load the tokenizer at its first use, so that transformers is not imported in the background."""
        return Tokenizer(self._backbone, self._model.n_tokens)

    def language(self, waves: list[Array]) -> str:
        """Return the code of the most likely language. Longer waves count for more."""
        if not self._languages:
            return "en"
        model, start = self._model, [self._special.start]
        scores = torch.cat([self._scores(start, model.encode(wave), model.empty_past()) for wave in waves])
        probabilities = scores[:, list(self._languages.values())].softmax(-1).numpy()
        return list(self._languages)[int((probabilities.T @ [len(wave) for wave in waves]).argmax())]

    def words(self, wave: Array, voiced: NDArray[np.bool_], language: str) -> list[Word] | None:
        """Return the words, timed to fall on `voiced` frames. Return None if the passage should be split."""
        if len(wave) > self._model.max_samples:
            return None
        prompt, heard = self._prompt(language), self._model.encode(wave)
        if self._is_noise(decoded := self._transcribe(prompt, heard)):
            return []
        if self._has_looped(decoded):
            return None
        if not (words := self._split_words(decoded.tokens, language)):
            return []
        if language == "en" and quirks.lacks_punctuation(words):
            words = quirks.copy_punctuation(words, self._transcribe_punctuated(prompt, heard))
        spellings = [self._spell(word, language) for word in words]
        tokens = prompt + [token for spelling in spellings for token in spelling]
        if len(tokens) > self._model.max_tokens:
            return None
        attention = self._cross_attention(tokens, heard, len(wave) // FRAME)[len(prompt) :]
        return align_words(words, list(map(len, spellings)), to_finite_array(attention), wave, voiced)

    def _prompt(self, language: str) -> list[int]:
        """Return the tokens that ask for a transcript in this language, without timestamps."""
        special, task = self._special, []
        if language in self._languages:
            task = [self._languages[language], *special.task]
        elif language != "en":
            raise TribeError(
                f"{self._backbone.name} does not know the language {language}; use another speech model"
            )
        return [special.start, *task, special.no_timestamps]

    def _scores(self, tokens: list[int], heard: list[Heard], past: Past) -> Tensor:
        """Return the decoder's scores on the CPU. Choosing a token there needs just one wait for a GPU."""
        return torch.from_numpy(to_finite_array(self._model.scores(tokens, heard, past)))

    def _transcribe(self, prompt: list[int], heard: list[Heard]) -> _Decoded:
        """Decode a passage. It always takes the most likely token, so that every run gives the same words."""
        past, end = self._model.empty_past(), self._tokenizer.end
        scores = self._scores(prompt, heard, past)
        decoded = _Decoded([], [], scores[0])
        banned = torch.zeros(end + 1)
        banned[[token for token in self._special.suppressed if 0 <= token < end]] = -torch.inf
        while past.length < self._model.max_tokens:
            log_probabilities = (scores[-1, : end + 1] + banned).log_softmax(-1).numpy()
            token = int(log_probabilities.argmax())
            decoded.log_probabilities.append(float(log_probabilities[token]))
            if token == end:
                break
            decoded.tokens.append(token)
            scores = self._scores([token], heard, past)
        return decoded

    def _transcribe_punctuated(self, prompt: list[int], heard: list[Heard]) -> list[str]:
        """Return the words that Whisper writes when it believes that punctuated English came before."""
        earlier = self._tokenizer.punctuated_prompt[: self._model.max_tokens // 2]
        decoded = self._transcribe(earlier + prompt, heard)
        return [] if self._has_looped(decoded) else self._split_words(decoded.tokens, "en")

    def _is_noise(self, decoded: _Decoded) -> bool:
        """Return whether Whisper doubts that it hears speech, and what it wrote confirms that doubt."""
        no_speech = float(decoded.first_scores.softmax(-1)[self._special.no_timestamps - 1])
        if no_speech > _NO_SPEECH and np.mean(decoded.log_probabilities) < _UNSURE:
            return True
        has_doubts = no_speech > _NO_SPEECH
        if self._is_large_v3 and self._languages:
            has_doubts |= (
                float(decoded.first_scores[list(self._languages.values())].softmax(-1).max()) < _SURE_LANGUAGE
            )
        first_probability = math.exp(decoded.log_probabilities[0])
        return has_doubts and quirks.looks_invented(self._tokenizer.decode(decoded.tokens), first_probability)

    def _has_looped(self, decoded: _Decoded) -> bool:
        """Return whether the decoder repeated itself, or ran out of tokens before the end."""
        text, has_ended = (
            self._tokenizer.decode(decoded.tokens).encode(),
            len(decoded.log_probabilities) > len(decoded.tokens),
        )
        return not has_ended or len(text) > _REPETITIVE * len(zlib.compress(text))

    def _cross_attention(self, tokens: list[int], heard: list[Heard], n_frames: int) -> Tensor:
        """Return the mean attention, (tokens, frames), of the sharpest heads, which follow the speech."""
        best = torch.empty(0, len(tokens), n_frames, device=heard[0].keys.device)
        for queries, sound in zip(self._model.cross_queries(tokens, heard), heard, strict=True):
            q, k = queries[0], sound.keys[0, :, :n_frames]
            heads = torch.cat([best, torch.softmax((q * q.shape[-1] ** -0.5) @ k.mT, -1, torch.float32)])
            sharpness = heads.norm(dim=1).sum(1) + heads.norm(dim=2).sum(1)
            best = heads[sharpness.argsort(descending=True)[:_TIMING_HEADS]]
        return best.mean(0)

    def _split_words(self, tokens: list[int], language: str) -> list[str]:
        if language not in _WITHOUT_SPACES:
            return list(filter(spoken_letters, self._tokenizer.decode(tokens).replace('"', "").split()))
        words: list[str] = []  # each is one token, or the few tokens that make up one character
        pending: list[int] = []
        for token in tokens:
            pending.append(token)
            if not (text := self._tokenizer.decode(pending)).endswith("\N{REPLACEMENT CHARACTER}"):
                for piece in text.replace('"', "").split():
                    words.append(words.pop() + piece if words and not spoken_letters(piece) else piece)
                pending = []
        return list(filter(spoken_letters, words))

    def _spell(self, word: str, language: str) -> list[int]:
        """Return the tokens that spell a word letter by letter."""
        spelling = spoken_letters(word) if language in _WITHOUT_SPACES else " " + spoken_letters(word)
        return [token for letter in spelling for token in self._tokenizer.encode(letter)]
