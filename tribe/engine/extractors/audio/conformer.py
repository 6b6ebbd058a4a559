"""The audio encoder runs Wav2Vec-BERT 2.0 on a chunk of sound, and samples its hidden states at 2 Hz."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tribe.core.arrays import Array
from tribe.engine.extractors.audio.mel import MelSettings, mel_frames
from tribe.engine.extractors.loading import mixed_precision
from tribe.engine.extractors.tensors import LayerNorm, Linear, StoredTensors, read_settings
from tribe.engine.runtime import Runtime
from tribe_weights.backbones import Backbone
from tribe_weights.files import read_json
from tribe_weights.recipes import Groups

# Attention takes this many queries at a time: few enough for a CPU's cache, and enough to keep a GPU busy.
_CPU_QUERIES, _GPU_QUERIES = 128, 1536
_CPU_FRAMES = 750  # a feed-forward layer takes this many at a time, which saves memory and is no slower
_DEFAULTS = {
    "num_attention_heads": 16,
    "intermediate_size": 4096,
    "feature_projection_input_dim": 160,
    "layer_norm_eps": 1e-5,
    "left_max_position_embeddings": 64,
    "right_max_position_embeddings": 8,
}
_SUPPORTED = {"position_embeddings_type": ("relative_key",), "hidden_act": ("swish", "silu")}


class _FeedForward(NamedTuple):
    norm: LayerNorm
    up: Linear
    down: Linear

    def add_half(self, x: Tensor) -> None:
        """Add half of this layer's output to `x`, in place."""
        for frames in x.split(_CPU_FRAMES, dim=1) if x.is_cpu else [x]:
            frames.add_(self.down(F.silu(self.up(self.norm(frames)))), alpha=0.5)


class _Convolution(NamedTuple):
    norm: LayerNorm
    widen: Tensor
    depthwise: Tensor
    depthwise_norm: LayerNorm
    out: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the module. Its pointwise layers use `linear`, as cuDNN would round fp32 to TF32."""
        x = F.glu(F.linear(self.norm(x), self.widen[..., 0]))
        causal = F.pad(x.mT, (self.depthwise.shape[-1] - 1, 0))
        x = self.depthwise_norm(F.conv1d(causal, self.depthwise, groups=len(self.depthwise)).mT)
        return F.linear(F.silu(x), self.out[..., 0])


class _Attention(NamedTuple):
    norm: LayerNorm
    qkv: list[Linear]
    distances: Tensor  # a key for each distance from the query
    out: Linear


class _Block(NamedTuple):
    first: _FeedForward
    attention: _Attention
    convolution: _Convolution
    second: _FeedForward
    last_norm: LayerNorm


def _read_block(tensors: StoredTensors, name: str, width: int, config: dict[str, Any]) -> _Block:
    inner, head_dim = config["intermediate_size"], width // config["num_attention_heads"]
    n_distances = config["left_max_position_embeddings"] + 1 + config["right_max_position_embeddings"]

    def norm(part: str) -> LayerNorm:
        return tensors.layer_norm(f"{name}.{part}", width, config["layer_norm_eps"])

    def feed_forward(part: str) -> _FeedForward:
        up = tensors.linear(f"{name}.{part}.intermediate_dense", inner, width)
        return _FeedForward(
            norm(f"{part}_layer_norm"), up, tensors.linear(f"{name}.{part}.output_dense", width, inner)
        )

    attention = _Attention(
        norm("self_attn_layer_norm"),
        [tensors.linear(f"{name}.self_attn.linear_{part}", width, width) for part in "qkv"],
        tensors.on_device(f"{name}.self_attn.distance_embedding.weight", n_distances, head_dim),
        tensors.linear(f"{name}.self_attn.linear_out", width, width),
    )
    convolution = _Convolution(
        norm("conv_module.layer_norm"),
        tensors.on_device(f"{name}.conv_module.pointwise_conv1.weight", 2 * width, width, 1),
        tensors.on_device(f"{name}.conv_module.depthwise_conv.weight", width, 1, None),
        norm("conv_module.depthwise_layer_norm"),
        tensors.on_device(f"{name}.conv_module.pointwise_conv2.weight", width, width, 1),
    )
    return _Block(
        feed_forward("ffn1"), attention, convolution, feed_forward("ffn2"), norm("final_layer_norm")
    )


class SoundEncoder:
    """Wav2Vec-BERT's weights, with a forward pass that needs less memory than that of transformers."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        config = self._config = read_settings(backbone, _DEFAULTS, _SUPPORTED)
        tensors, self._runtime = StoredTensors(backbone, runtime, "wav2vec2_bert."), runtime
        stored = read_json(backbone.folder / "preprocessor_config.json")
        self._mel = MelSettings(**{name: stored[name] for name in MelSettings._fields if name in stored})
        n_inputs = config["feature_projection_input_dim"]
        self._input_norm = tensors.layer_norm(
            "feature_projection.layer_norm", n_inputs, config["layer_norm_eps"]
        )
        self._projection = tensors.linear("feature_projection.projection", backbone.width, n_inputs)
        self._blocks = tensors.read_blocks(
            lambda index: _read_block(tensors, f"encoder.layers.{index}", backbone.width, config),
            backbone.depth,
        )

    def __call__(self, wave: Array, steps: int, groups: Groups) -> Tensor:
        """Return the mean of each group of hidden states, (groups, width, steps).

        The model has 50 frames a second. Each step takes one of them, and not a mean over several.
        """
        mel = mel_frames(wave, self._mel, self._runtime.device)[None]
        inputs = torch.from_numpy(mel).to(self._runtime.device, torch.float32)
        stride = np.float32(mel.shape[1]) / np.float32(steps)  # rounds like F.interpolate's nearest mode
        frames = np.minimum(np.arange(steps, dtype=np.float32) * stride, mel.shape[1] - 1).astype(np.int64)
        chosen = torch.from_numpy(frames).to(inputs.device)
        with mixed_precision(self._runtime):
            x = self._projection(self._input_norm(inputs)).float()
            sums: Tensor = x.new_zeros(len(groups), steps, x.shape[2])
            for state, block in enumerate([None, *self._blocks]):
                x = self._run_block(block, x) if block else x
                for group, total in zip(groups, sums, strict=True):
                    if state in group:
                        total += x[0, chosen]
        return sums.mT / sums.new_tensor(list(map(len, groups)))[:, None, None]

    def _run_block(self, block: _Block, x: Tensor) -> Tensor:
        """Apply one conformer block. Overwrites `x`."""
        block.first.add_half(x)
        x += self._attend(block.attention, block.attention.norm(x))
        x += block.convolution(x)
        block.second.add_half(x)
        return block.last_norm(x)

    def _attend(self, attention: _Attention, x: Tensor) -> Tensor:
        """Apply self-attention with a bias that depends on the distance between query and key.

        The model clamps distances to a few dozen values. So each query is scored once against each of those,
        and the bias is looked up from the scores.
        """
        config = self._config
        q, k, v = (
            linear(x).unflatten(-1, (config["num_attention_heads"], -1)).transpose(1, 2)
            for linear in attention.qkv
        )
        by_distance = F.linear(q * q.shape[-1] ** -0.5, attention.distances)
        before, after = config["left_max_position_embeddings"], config["right_max_position_embeddings"]
        length, size = x.shape[1], _CPU_QUERIES if x.is_cpu else _GPU_QUERIES
        positions, blocks = torch.arange(length, device=x.device), []
        # SDPA would copy a bias whose rows are not aligned to 16 elements.
        buffer = q.new_empty(*q.shape[:2], min(size, length), length + -length % 16)
        for first in range(0, length, size):
            block, near = slice(first, first + size), slice(max(0, first - before), first + size + after)
            scores = by_distance[:, :, block]
            bias = buffer[:, :, : scores.shape[2], :length]
            bias[..., : near.start], bias[..., near.stop :] = scores[..., :1], scores[..., -1:]
            distances = (positions[near] - positions[block, None]).clamp(-before, after) + before
            bias[..., near] = scores.gather(3, distances.expand(*q.shape[:2], -1, -1))
            blocks.append(F.scaled_dot_product_attention(q[:, :, block], k, v, bias))
        return attention.out(torch.cat(blocks, dim=2).transpose(1, 2).flatten(2))
