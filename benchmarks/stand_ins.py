"""Seeded backbones of any size, saved to folders, for benchmarks and tests that download nothing."""

from __future__ import annotations

import functools
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

VIT_G = {"hidden_size": 1408, "num_hidden_layers": 40, "num_attention_heads": 22, "mlp_ratio": 48 / 11}
LLAMA_3B = {
    "hidden_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "intermediate_size": 8192,
    "vocab_size": 128256,
}
W2V_BERT: dict[str, Any] = {}  # the class's defaults
WHISPER_TURBO = {"d_model": 1280, "encoder_layers": 32, "decoder_layers": 4} | {
    f"{part}_{name}": size
    for part in ("encoder", "decoder")
    for name, size in (("attention_heads", 20), ("ffn_dim", 5120))
}

_VOCABULARY = """the a of and to in it was she he they we said saw heard river window morning letter garden
station teacher winter bridge quietly suddenly never always opened carried followed remembered old green"""


@dataclass(frozen=True)
class Bench:
    """What the benchmarks share. Each backbone is saved when it is first asked for."""

    folder: Path
    device: str
    profile: bool
    max_autotune: bool
    whisper: str

    @functools.cached_property
    def text(self) -> Path:
        return save_text_model(self.folder / "text", LLAMA_3B)

    @functools.cached_property
    def audio(self) -> Path:
        return save_audio_model(self.folder / "audio", W2V_BERT)

    @functools.cached_property
    def video(self) -> Path:
        return save_video_model(self.folder / "video", VIT_G)

    @functools.cached_property
    def speech(self) -> Path:
        folder, config = (
            self.folder / "speech",
            transformers.AutoConfig.from_pretrained(self.whisper, **WHISPER_TURBO),
        )
        _seeded(config, transformers.AutoModelForSpeechSeq2Seq).save_pretrained(folder)
        for part in (
            transformers.AutoTokenizer,
            transformers.AutoFeatureExtractor,
            transformers.GenerationConfig,
        ):
            part.from_pretrained(self.whisper).save_pretrained(folder)
        return folder


def prose(n_words: int, seed: int = 0) -> list[str]:
    """Words in sentences, some of which are questions."""
    draw, vocabulary = random.Random(seed), _VOCABULARY.split()
    marks = [""] * 26 + [",", ",", ".", ".", "?"]
    return [draw.choice(vocabulary) + draw.choice(marks) for _ in range(n_words)]


def save_video_model(folder: Path, sizes: dict[str, Any]) -> Path:
    _seeded(transformers.VJEPA2Config(**sizes)).save_pretrained(folder)
    return folder


def save_audio_model(folder: Path, sizes: dict[str, Any]) -> Path:
    _seeded(transformers.Wav2Vec2BertConfig(**sizes)).save_pretrained(folder)
    transformers.SeamlessM4TFeatureExtractor(padding_value=1.0).save_pretrained(folder)
    return folder


def save_text_model(folder: Path, sizes: dict[str, Any], kind: str = "llama") -> Path:
    """In bfloat16, as Llama is. The tokenizer merges `?.` into one token, as Llama's does."""
    _seeded(transformers.AutoConfig.for_model(kind, **sizes)).to(torch.bfloat16).save_pretrained(folder)
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator([" ".join(prose(2000)).replace("?", "?.")], 380, show_progress=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer).save_pretrained(folder)
    return folder


@torch.no_grad()
def _seeded(config: Any, kind: Any = None) -> Any:
    with torch.random.fork_rng(), torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        torch.manual_seed(0)
        model = (kind or transformers.AutoModel).from_config(config)
        for name, values in model.named_parameters():
            if values.ndim == 1:  # biases start at 0 and gains at 1, which would hide a mix-up
                values += 0.1 * torch.randn_like(values)
            elif "distance_embedding" in name:
                values.normal_()
            elif values.ndim == 2 and "embed" not in name:  # so that attention is not flat at any width
                values.normal_(0, values.shape[1] ** -0.5)
    return model
