"""Save models of any size with seeded random weights, so that benchmarks and tests need no real ones."""

from __future__ import annotations

import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
import yaml
from filelock import FileLock
from safetensors.torch import save_file
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from checkouts import Checkout
from tribe_weights.config import read_config
from tribe_weights.recipes import PUBLISHED_RECIPES
from tribe_weights.untrained import seeded_tensors, untrained

VIT_G = {"hidden_size": 1408, "num_hidden_layers": 40, "num_attention_heads": 22, "mlp_ratio": 48 / 11}
LLAMA_3B = {
    "hidden_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "intermediate_size": 8192,
    "vocab_size": 128256,
}
W2V_BERT: dict[str, Any] = {}  # the config class's defaults are the real sizes
WHISPER_TURBO = {"d_model": 1280, "encoder_layers": 32, "decoder_layers": 4, "num_mel_bins": 128} | {
    f"{part}_{name}": size
    for part in ("encoder", "decoder")
    for name, size in (("attention_heads", 20), ("ffn_dim", 5120))
}
# What the seeded Whisper hears in any passage: 42 words, as many as people say in 15 s.
HEARD = (
    "The night train reached the border an hour late, and nobody in our carriage had slept. A woman across "
    "from me was peeling an orange very slowly. Where are you going? I told her about my brother, who keeps "
    "bees in Wales."
)

_VOCABULARY = """the a of and to in it was she he they we said saw heard river window morning letter garden
station teacher winter bridge quietly suddenly never always opened carried followed remembered old green"""


@dataclass(frozen=True)
class Bench:
    """The options and models that the sections of `main.py` share. Each model is saved on first use."""

    folder: Path  # for what a later run can reuse
    scratch: Path  # for results
    checkouts: tuple[Checkout, ...]  # this one, and then any earlier one
    device: str
    rounds: int
    profile: bool
    max_autotune: bool
    whisper: str

    @property
    def this(self) -> Checkout:
        return self.checkouts[0]

    @property
    def backend(self) -> str:
        """The backend that every timed run must have used."""
        return "triton" if self.device == "cuda" else "torch"

    def keep(self, name: str, fill: Callable[[Path], object]) -> Path:
        """Return the folder of this name. Unless it is complete, call `fill` on an empty one first."""
        folder, unfinished = self.folder / name, self.folder / f"{name}.unfinished"
        with FileLock(self.scratch / f"{name}.lock"):
            if not folder.exists():
                shutil.rmtree(unfinished, ignore_errors=True)
                unfinished.mkdir()
                fill(unfinished)
                unfinished.rename(folder)
        return folder

    def keep_file(self, name: str, write: Callable[[Path], object]) -> Path:
        """Return the file of this name, which is kept in a folder of its own."""
        return self.keep(Path(name).stem, lambda folder: write(folder / name)) / name

    @property
    def checkpoint(self) -> Path:
        return self.keep("checkpoint", save_checkpoint)

    @property
    def backbones(self) -> dict[str, Path]:
        return {"text": self.text, "audio": self.audio, "video": self.video}

    @property
    def text(self) -> Path:
        return self.keep("text", lambda folder: save_text_model(folder, LLAMA_3B))

    @property
    def audio(self) -> Path:
        return self.keep("audio", lambda folder: save_audio_model(folder, W2V_BERT))

    @property
    def video(self) -> Path:
        return self.keep("video", lambda folder: save_video_model(folder, VIT_G))

    @property
    def speech(self) -> Path:
        return self.keep("speech", lambda folder: save_speech_model(folder, WHISPER_TURBO, self.whisper))


def prose(n_words: int, seed: int = 0) -> list[str]:
    """Return random words that are punctuated as sentences, some of which are questions."""
    generator, vocabulary = random.Random(seed), _VOCABULARY.split()
    marks = [""] * 26 + [",", ",", ".", ".", "?"]
    return [generator.choice(vocabulary) + generator.choice(marks) for _ in range(n_words)]


def save_checkpoint(folder: Path) -> None:
    """Save a seeded brain encoder as Meta publishes it: `best.ckpt` and `config.yaml`."""
    checkpoint = untrained()
    tensors = {f"model.{name}": tensor for name, tensor in checkpoint.tensors.items()}
    torch.save({"state_dict": tensors, "model_build_args": checkpoint.build_args}, folder / "best.ckpt")
    (folder / "config.yaml").write_text(yaml.safe_dump(_with_recipes(checkpoint.config_text)))


def save_small_checkpoint(folder: Path, feature_dims: dict[str, tuple[int, int]], n_outputs: int) -> None:
    """Save a seeded brain encoder so small that its time and memory are those of handling the data."""
    folder.mkdir()
    settings = _with_recipes(untrained(feature_dims).config_text)
    settings["brain_model_config"] |= {
        "hidden": 64,
        "low_rank_head": 16,
        "encoder": {"depth": 1, "heads": 2, "ff_mult": 1},
    }
    sizes = {"feature_dims": feature_dims, "n_outputs": n_outputs, "n_output_timesteps": 100}
    (folder / "config.yaml").write_text(text := yaml.safe_dump(settings))
    config = read_config(text, sizes, {"predictor.weights": (1, 16, n_outputs)})
    save_file(seeded_tensors(config), folder / "model.safetensors")


def _with_recipes(config_text: str) -> dict[str, Any]:
    settings: dict[str, Any] = yaml.safe_load(config_text)
    for name, recipe in PUBLISHED_RECIPES.items():  # a real config also says how to extract features
        backbone = {
            "model_name": recipe.model,
            "layers": list(recipe.depths),
            "cache_n_layers": recipe.kept_states,
        }
        settings["data"][f"{name}_feature"] = {"image": backbone} if name == "video" else backbone
    return settings


def save_video_model(folder: Path, sizes: dict[str, Any]) -> Path:
    """Save a seeded V-JEPA 2, and return its folder."""
    _build_seeded(transformers.VJEPA2Config(**sizes)).save_pretrained(folder)
    return folder


def save_audio_model(folder: Path, sizes: dict[str, Any]) -> Path:
    """Save a seeded Wav2Vec-BERT with its feature extractor, and return its folder."""
    _build_seeded(transformers.Wav2Vec2BertConfig(**sizes)).save_pretrained(folder)
    transformers.SeamlessM4TFeatureExtractor(padding_value=1.0).save_pretrained(folder)
    return folder


def save_text_model(folder: Path, sizes: dict[str, Any], kind: str = "llama") -> Path:
    """Save a seeded language model with a tokenizer, and return its folder.

    As in Llama, the weights are bfloat16 and the tokenizer merges `?.` into one token.
    """
    _build_seeded(transformers.AutoConfig.for_model(kind, **sizes)).to(torch.bfloat16).save_pretrained(folder)
    trainer = ByteLevelBPETokenizer()
    trainer.train_from_iterator([" ".join(prose(2000)).replace("?", "?.")], 380, show_progress=False)
    tokenizer = Tokenizer.from_str(trainer.to_str())
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder


@torch.no_grad()
def save_speech_model(folder: Path, sizes: dict[str, Any], whisper: str) -> Path:
    """Save a seeded Whisper that detects English and writes `HEARD` for any sound, and return its folder.

    The tokenizer and settings are those of the multilingual model `whisper`, whose weights are not needed.
    """
    config = transformers.AutoConfig.from_pretrained(whisper, **sizes)
    tokenizer = transformers.AutoTokenizer.from_pretrained(whisper)
    model = _build_seeded(config, transformers.AutoModelForSpeechSeq2Seq)
    model.generation_config = transformers.GenerationConfig.from_pretrained(whisper)
    script = f"<|en|><|transcribe|><|notimestamps|> {HEARD}<|endoftext|>"
    tokens, decoder = tokenizer.encode(script, add_special_tokens=False), model.model.decoder
    # The output matrix holds the tokens' embeddings. So the token that wins at a position is the one whose
    # embedding drowns all else there.
    embeddings = torch.randn(config.vocab_size, config.d_model, generator=torch.Generator().manual_seed(0))
    decoder.embed_tokens.weight.copy_(embeddings)
    decoder.embed_positions.weight[: len(tokens)].copy_(50 * embeddings[tokens])
    for part in (model.half(), tokenizer, transformers.WhisperFeatureExtractor(config.num_mel_bins)):
        part.save_pretrained(folder)
    return folder


@torch.no_grad()
def _build_seeded(config: Any, auto_class: Any = None) -> Any:
    """Return a model whose random weights are the same each time on a given device."""
    with torch.random.fork_rng(), torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        torch.manual_seed(0)
        model = (auto_class or transformers.AutoModel).from_config(config)
        for name, values in model.named_parameters():
            if values.ndim == 1:  # biases start at 0 and gains at 1, which would hide a swap of two
                values += 0.1 * torch.randn_like(values)
            elif "distance_embedding" in name:
                values.normal_()
            elif values.ndim == 2 and "embed" not in name:  # keeps attention uneven, whatever the width
                values.normal_(0, values.shape[1] ** -0.5)
    return model
