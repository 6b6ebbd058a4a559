"""Whisper's encoder and decoder. Matrices have the runtime's precision; norms and the stream are in fp32."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.engine.extractors.speech import mel
from tribe.engine.extractors.speech.alignment import FRAME
from tribe.engine.extractors.tensors import LayerNorm, Linear, StoredTensors, read_settings
from tribe.engine.runtime import TORCH_DTYPES, Runtime
from tribe.inputs.media.resample import RATE
from tribe_weights.backbones import Backbone
from tribe_weights.files import read_json

_DEFAULTS = {
    "vocab_size": 51865,
    "num_mel_bins": 80,
    "max_source_positions": 1500,
    "max_target_positions": 448,
    "decoder_layers": 4,
    "encoder_attention_heads": 6,
    "decoder_attention_heads": 6,
    "encoder_ffn_dim": 1536,
    "decoder_ffn_dim": 1536,
}
_EPS, _KERNEL = 1e-5, 3


class _Attention(NamedTuple):
    norm: LayerNorm
    qkv: Linear  # the three projections, one after another
    out: Linear


class _CrossAttention(NamedTuple):
    norm: LayerNorm
    query: Linear
    key_value: Linear
    out: Linear


class _FeedForward(NamedTuple):
    norm: LayerNorm
    up: Linear
    down: Linear

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(F.gelu(self.up(self.norm(x).to(self.up.weight.dtype))))


class Heard(NamedTuple):
    """What one block of the decoder knows of the sound. Each tensor is (1, heads, frames, channels)."""

    keys: Tensor
    values: Tensor


@dataclass
class Past:
    """The queries, keys and values of the tokens that the decoder has read."""

    blocks: list[Tensor]  # each is (positions, 3 * width), and is filled up to `length`
    length: int = 0


class Whisper:
    """Whisper's weights. Tokens are looked up on the CPU, which saves a GPU several launches for each."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        config = read_settings(backbone, _DEFAULTS, {"activation_function": ("gelu",)})
        tensors, width = StoredTensors(backbone, runtime, "model."), backbone.width
        _check_settings(backbone, config)
        self._device, self._dtype = runtime.device, TORCH_DTYPES[runtime.precision]
        self._n_bands: int = config["num_mel_bins"]
        self._encoder_heads: int = config["encoder_attention_heads"]
        self._decoder_heads: int = config["decoder_attention_heads"]
        self.n_tokens: int = config["vocab_size"]
        self.max_tokens: int = config["max_target_positions"]
        self.max_samples: int = config["max_source_positions"] * FRAME

        def convolution(name: str, n_in: int) -> Linear:
            weight = tensors.on_device(f"{name}.weight", width, n_in, _KERNEL)
            return Linear(weight.flatten(1), tensors.on_device(f"{name}.bias", width))

        def joined(name: str, parts: str) -> Linear:
            """Return several projections as one. That of the keys is stored without a bias."""
            layers = [tensors.linear(f"{name}.{p}_proj", width, width, has_bias=p != "k") for p in parts]
            biases = [weight.new_zeros(width) if bias is None else bias for weight, bias in layers]
            return Linear(torch.cat([layer.weight for layer in layers]), torch.cat(biases))

        def attention(name: str) -> _Attention:
            return _Attention(
                tensors.layer_norm(f"{name}_layer_norm", width, _EPS),
                joined(name, "qkv"),
                tensors.linear(f"{name}.out_proj", width, width),
            )

        def feed_forward(name: str, inner: int) -> _FeedForward:
            return _FeedForward(
                tensors.layer_norm(f"{name}.final_layer_norm", width, _EPS),
                tensors.linear(f"{name}.fc1", inner, width),
                tensors.linear(f"{name}.fc2", width, inner),
            )

        def encoder_block(index: int) -> tuple[_Attention, _FeedForward]:
            name = f"encoder.layers.{index}"
            return attention(f"{name}.self_attn"), feed_forward(name, config["encoder_ffn_dim"])

        def decoder_block(index: int) -> tuple[_Attention, _CrossAttention, _FeedForward]:
            name = f"decoder.layers.{index}"
            cross = _CrossAttention(
                tensors.layer_norm(f"{name}.encoder_attn_layer_norm", width, _EPS),
                tensors.linear(f"{name}.encoder_attn.q_proj", width, width),
                joined(f"{name}.encoder_attn", "kv"),
                tensors.linear(f"{name}.encoder_attn.out_proj", width, width),
            )
            return attention(f"{name}.self_attn"), cross, feed_forward(name, config["decoder_ffn_dim"])

        self._convolutions = convolution("encoder.conv1", self._n_bands), convolution("encoder.conv2", width)
        self._frame_positions = tensors.on_device(
            "encoder.embed_positions.weight", config["max_source_positions"], width, dtype=torch.float32
        )
        self._encoder = tensors.read_blocks(encoder_block, backbone.depth)
        self._encoder_norm = tensors.layer_norm("encoder.layer_norm", width, _EPS)
        inputs, outputs = _names_of_embeddings(tensors, config)
        self._embeddings = tensors.stored(inputs, self.n_tokens, width)
        self._token_positions = tensors.stored("decoder.embed_positions.weight", self.max_tokens, width)
        self._decoder = tensors.read_blocks(decoder_block, config["decoder_layers"])
        self._decoder_norm = tensors.layer_norm("decoder.layer_norm", width, _EPS)
        self._output = tensors.on_device(outputs, self.n_tokens, width)

    def encode(self, wave: Array) -> list[Heard]:
        """Run the encoder on the first `max_samples` of a wave, and return what each decoder block needs."""
        x = mel.log_mel(wave, self._n_bands, self.max_samples).to(self._dtype).contiguous().to(self._device)
        for stride, convolution in enumerate(self._convolutions, 1):
            # The convolutions run as matrix products, so that a GPU need not load cuDNN.
            x = F.gelu(convolution(F.pad(x, (0, 0, 1, 1)).unfold(0, _KERNEL, stride).flatten(1)))
        x = x + self._frame_positions
        for attention, feed_forward in self._encoder:
            qkv = attention.qkv(attention.norm(x).to(self._dtype))
            x += attention.out(_attend(*_split_heads(qkv, 3, self._encoder_heads)))
            x += feed_forward(x)
        x = self._encoder_norm(x).to(self._dtype)
        return [
            Heard(*_split_heads(cross.key_value(x), 2, self._decoder_heads)) for _, cross, _ in self._decoder
        ]

    def empty_past(self) -> Past:
        """Return the past of a decoder that has read nothing."""
        weights = [attention.qkv.weight for attention, _, _ in self._decoder]
        return Past([weight.new_empty(self.max_tokens, len(weight)) for weight in weights])

    def scores(self, tokens: list[int], heard: list[Heard], past: Past) -> Tensor:
        """Return the scores of the token after each of `tokens`, and add them to `past`.

        Only the first call with a `past` may give more than one token.
        """
        x, _ = self._decode(tokens, heard, past)
        return F.linear(self._decoder_norm(x).to(self._dtype), self._output)

    def cross_queries(self, tokens: list[int], heard: list[Heard]) -> list[Tensor]:
        """Return the queries with which each block attends to the sound, (1, heads, tokens, channels)."""
        return self._decode(tokens, heard, self.empty_past())[1]

    def _decode(self, tokens: list[int], heard: list[Heard], past: Past) -> tuple[Tensor, list[Tensor]]:
        """Return the last block's output, and each block's queries for the sound."""
        start, end = past.length, past.length + len(tokens)
        queries: list[Tensor] = []
        x = (self._embeddings[tokens].float() + self._token_positions[start:end]).to(self._device)
        for (attention, cross, feed_forward), sound, qkv in zip(
            self._decoder, heard, past.blocks, strict=True
        ):
            qkv[start:end] = attention.qkv(attention.norm(x).to(self._dtype))
            q, k, v = _split_heads(qkv[:end], 3, self._decoder_heads)
            x += attention.out(_attend(q[:, :, start:], k, v, is_causal=not start))
            queries += _split_heads(cross.query(cross.norm(x).to(self._dtype)), 1, self._decoder_heads)
            x += cross.out(_attend(queries[-1], *sound))
            x += feed_forward(x)
        past.length = end
        return x, queries


def _split_heads(x: Tensor, n_parts: int, n_heads: int) -> tuple[Tensor, ...]:
    """Split (positions, parts * width) into views that are each (1, heads, positions, channels)."""
    return x.view(1, len(x), n_parts, n_heads, -1).transpose(1, 3).unbind(2)


def _attend(q: Tensor, k: Tensor, v: Tensor, *, is_causal: bool = False) -> Tensor:
    """Return the result of attention, (positions, width)."""
    return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)[0].transpose(0, 1).flatten(1)


def _names_of_embeddings(tensors: StoredTensors, config: dict[str, Any]) -> tuple[str, str]:
    """Return the names of the tokens' input and output matrices. Tied ones may be stored under either."""
    names, stored = ("decoder.embed_tokens.weight", "proj_out.weight"), []
    for name in names:
        with suppress(TribeError):
            tensors.stored(name, None, None)
            stored.append(name)
    return (stored[0], stored[-1]) if stored and config.get("tie_word_embeddings", True) else names


def _check_settings(backbone: Backbone, config: dict[str, Any]) -> None:
    """Raise if the heads do not divide the width, or the model expects another kind of spectrogram."""
    for name in ("encoder_attention_heads", "decoder_attention_heads"):
        if not config[name] or backbone.width % config[name]:
            raise TribeError(f"{backbone.name}: {name} in its config.json is not valid; get a new copy")
    stored = read_json(backbone.folder / "preprocessor_config.json")
    expected = {"sampling_rate": RATE, "n_fft": mel.FFT, "hop_length": mel.HOP}
    for name, value in (expected | {"feature_size": config["num_mel_bins"]}).items():
        if not isinstance(stored, dict) or stored.get(name, value) != value:
            raise TribeError(
                f"{backbone.name}: {name} in its preprocessor_config.json must be {value}; get a new copy"
            )
