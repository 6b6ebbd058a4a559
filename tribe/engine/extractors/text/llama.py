"""Llama's forward pass, as far as its hidden states.

With an fp32 residual stream, transformers' own would spend as long on norms, rotations and casts as on matrix
products.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from tribe.engine.extractors.pool import copy_to_device
from tribe.engine.extractors.tensors import Linear, StoredTensors, read_settings
from tribe.engine.extractors.text.passes import Branches, Receivers
from tribe.engine.runtime import OLDEST_ARCHITECTURE, TORCH_DTYPES, Runtime
from tribe_kernels.fused.language import reference
from tribe_kernels.fused.language.protocol import LanguageOps
from tribe_weights.backbones import Backbone

_DEFAULTS = {
    "num_attention_heads": 32,
    "intermediate_size": 11008,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
    "attention_bias": False,
    "mlp_bias": False,
}


def is_plain_llama(config: Mapping[str, Any]) -> bool:
    """Return whether this is a Llama with the usual activation and positions, which `Llama` can run."""
    is_usual = config["model_type"] == "llama" and config.get("hidden_act", "silu") == "silu"
    return is_usual and _rope_settings(config)["rope_type"] in ("default", "llama3")


class _Block(NamedTuple):
    attention_gain: Tensor
    qkv: Linear
    out: Linear
    mlp_gain: Tensor
    gate_and_up: Linear
    down: Linear


def _choose_ops(backend: str) -> LanguageOps:
    if backend == "torch":
        return reference
    from tribe_kernels.fused.language import kernels  # these need Triton, which is optional

    return kernels


class Llama:
    """Llama's weights. The embeddings stay on the CPU, so that the rest fits a GPU of 8 GB."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        config, tensors = read_settings(backbone, _DEFAULTS, {}), StoredTensors(backbone, runtime, "model.")
        width, inner, n_heads = backbone.width, config["intermediate_size"], config["num_attention_heads"]
        self._runtime, self._eps, self._ops = runtime, config["rms_norm_eps"], _choose_ops(runtime.backend)
        self._head_dim, n_key_heads = (
            config.get("head_dim", width // n_heads),
            config.get("num_key_value_heads", n_heads),
        )
        self._head_counts = [n_heads, n_key_heads, n_key_heads]  # of the queries, the keys and the values
        self._has_flash_attention = (
            runtime.architecture >= OLDEST_ARCHITECTURE and runtime.precision != "fp32"
        )

        def gain(name: str) -> Tensor:
            return tensors.on_device(f"{name}.weight", width, dtype=torch.float32)

        def read_block(index: int) -> _Block:
            name, attention_bias, mlp_bias = f"layers.{index}", config["attention_bias"], config["mlp_bias"]
            qkv = {
                f"{name}.self_attn.{part}_proj": count * self._head_dim
                for part, count in zip("qkv", self._head_counts, strict=True)
            }
            gate_and_up = {f"{name}.mlp.{part}_proj": inner for part in ("gate", "up")}
            return _Block(
                gain(f"{name}.input_layernorm"),
                tensors.joined_linear(qkv, width, has_bias=attention_bias),
                tensors.linear(
                    f"{name}.self_attn.o_proj", width, n_heads * self._head_dim, has_bias=attention_bias
                ),
                gain(f"{name}.post_attention_layernorm"),
                tensors.joined_linear(gate_and_up, width, has_bias=mlp_bias),
                tensors.linear(f"{name}.mlp.down_proj", width, inner, has_bias=mlp_bias),
            )

        self._embeddings = tensors.stored("embed_tokens.weight", None, width)
        self._blocks = tensors.read_blocks(read_block, backbone.depth)
        self._last_gain = gain("norm")
        self._frequencies = _rotary_frequencies(config, self._head_dim).to(runtime.device)

    def run(self, ids: Tensor, wanted: Tensor, receivers: Receivers, branches: Branches | None) -> None:
        """Run on `ids`, (batch, tokens), and give each state that has a receiver to it.

        The states are the input of each block, and then the normalised output. A receiver gets only the
        tokens that `wanted` lists, by their indices in the flattened batch.
        """
        ops, device, eps = self._ops, self._runtime.device, self._eps
        distinct, places = ids.flatten().unique(return_inverse=True)  # far fewer embeddings to copy
        embedded = copy_to_device(F.embedding(distinct, self._embeddings), device)
        stream = embedded[copy_to_device(places, device)].float()
        update = torch.zeros_like(stream, dtype=TORCH_DTYPES[self._runtime.precision])
        positions = branches.positions if branches else torch.arange(ids.shape[1], device=device)
        angles = positions[:, None] * self._frequencies
        cos, sin = angles.cos(), angles.sin()
        mask = branches.mask.repeat(self._head_counts[0] // self._head_counts[1], 1) if branches else None
        for state, block in enumerate(self._blocks):
            x = ops.add_rms_norm(stream, update, block.attention_gain, eps)
            if state in receivers:
                receivers[state](stream[wanted])
            heads = block.qkv(x).view(*ids.shape, -1, self._head_dim)
            ops.rotate(heads[:, :, : sum(self._head_counts[:2])], cos, sin)
            mixed = self._attend(heads, mask)
            if block is self._blocks[-1]:  # no later block reads the other tokens
                stream, mixed = stream[wanted], mixed[wanted]
            x = ops.add_rms_norm(stream, block.out(mixed), block.mlp_gain, eps)
            update = block.down(ops.swiglu(block.gate_and_up(x)))
        if receive := receivers.get(len(self._blocks)):
            receive(F.rms_norm(stream + update, stream.shape[1:], self._last_gain, eps))

    def _attend(self, heads: Tensor, mask: Tensor | None) -> Tensor:
        """Return (batch x tokens, channels), given the queries, keys and values as (batch, tokens, heads, D).

        Several query heads share each key head, which is never copied. `mask` is that of the branches'
        tokens, repeated for each of those query heads.
        """
        q, k, v = heads.transpose(1, 2).split(self._head_counts, dim=1)
        if mask is None:
            return self._attend_causally(q, k, v).transpose(1, 2).flatten(2).flatten(0, 1)
        trunk = q.shape[2] - len(mask) * k.shape[1] // q.shape[1]  # the tokens before the branches
        # A mask makes attention several times slower, so the trunk's tokens do without.
        of_trunk = self._attend_causally(*(x[:, :, :trunk] for x in (q, k, v)))
        queries = q[:, :, trunk:]
        of_branches = F.scaled_dot_product_attention(
            queries.reshape(1, k.shape[1], len(mask), -1), k, v, mask
        )
        return torch.cat(
            [x[0].transpose(0, 1) for x in (of_trunk, of_branches.reshape(queries.shape))]
        ).flatten(1)

    def _attend_causally(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        attend = partial(F.scaled_dot_product_attention, is_causal=True)
        if self._has_flash_attention or not q.is_cuda:
            return attend(q, k, v, enable_gqa=True)
        # A GPU's other kernel knows no shared heads. So each key head goes in as a batch entry of its own.
        groups = q.unflatten(1, (k.shape[1], -1))
        k, v = (shared[:, :, None].expand_as(groups) for shared in (k, v))
        return torch.stack([attend(*sequence) for sequence in zip(groups, k, v, strict=True)]).flatten(1, 2)


def _rope_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of the rotary embedding. transformers 4 and 5 store them under different names."""
    stored = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {"rope_type": stored.get("type", "default"), "rope_theta": config.get("rope_theta")} | stored


def _rotary_frequencies(config: Mapping[str, Any], head_dim: int) -> Tensor:
    """Return the angle by which each pair of channels turns from one token to the next."""
    settings = _rope_settings(config)
    frequencies: Tensor = 1 / settings["rope_theta"] ** (torch.arange(0, head_dim, 2).float() / head_dim)
    if settings["rope_type"] == "default":
        return frequencies
    # Llama 3 slows the pairs that turn only a few times over its first context length, to reach a longer one.
    turns = settings["original_max_position_embeddings"] / (2 * math.pi / frequencies)
    fewest, most = settings["low_freq_factor"], settings["high_freq_factor"]
    kept = ((turns - fewest) / (most - fewest)).clamp(0, 1)
    return cast(Tensor, (1 - kept) * frequencies / settings["factor"] + kept * frequencies)
