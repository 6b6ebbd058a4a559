"""TRIBE v2 on Triton kernels. It computes what `plain.py` does, with five kernel launches for each layer."""

import math
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tribe.engine.network import plain
from tribe.engine.network.weights import Weights
from tribe_kernels.fused.brain.linear import Rotation, linear, norm_linear_gelu, norm_linear_rope
from tribe_kernels.fused.brain.plans import Plan, plan_for
from tribe_kernels.fused.brain.pool import norm_pool
from tribe_kernels.fused.brain.project import Projectors, project
from tribe_kernels.fused.brain.residual import residual_linear
from tribe_kernels.fused.brain.stream import Stream
from tribe_kernels.ops.attention.forward import attention_forward
from tribe_weights import Checkpoint


class FusedNetwork:
    """The whole network, for inference only. Call `use_subject` before `head`.

    A `Plan` holds each kernel's tile sizes. The default is the one tuned for the GPU and the batch size.
    """

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, architecture: int
    ) -> None:
        self.config, self.dtype, self.architecture = checkpoint.config, dtype, architecture
        weights, steps = Weights(checkpoint, device, dtype), self.config.window_steps
        self.input_projection = FusedInputProjection(plain.InputProjection(weights), dtype)
        self.layers = [FusedLayer(plain.Layer(weights, index), steps) for index in range(self.config.depth)]
        self.final_gain = plain.ScaleNorm(weights, "encoder.final_norm").stored_gain
        self._weights = weights
        padded = self.config.outputs + -self.config.outputs % 32  # so that each result starts on a cache line
        self.head_weight = torch.zeros(padded, self.config.hidden, dtype=dtype, device=device)
        self.head_bias = torch.zeros(padded, dtype=torch.float32, device=device)

    def __call__(self, features: Tensor, present: Tensor, plan: Plan | None = None) -> Tensor:
        return self.head(self.encode(features, present, plan), plan)

    def encode(self, features: Tensor, present: Tensor, plan: Plan | None = None) -> Tensor:
        """Return what the head reads, as `PlainNetwork.encode` does, but in the precision of the products."""
        batch, _, steps = features.shape
        plan = plan or plan_for(self.architecture, self.dtype, batch * steps)
        x = self.input_projection(features, present, plan)
        for layer in self.layers:
            x = layer(x, plan)
        stream = x.values.unflatten(0, (batch, steps))
        return norm_pool(stream, self.final_gain, self.config.window_rows, self.dtype)

    def head(self, encoded: Tensor, plan: Plan | None = None) -> Tensor:
        """Map [batch, time points, hidden] to [batch, time points, vertices]."""
        plan = plan or plan_for(self.architecture, self.dtype, len(encoded) * self.config.window_steps)
        padded = linear(encoded.flatten(0, 1), self.head_weight, self.head_bias, tiles=plan.head)
        return padded.view(len(encoded), -1, len(self.head_weight))[..., : self.config.outputs]

    def use_subject(self, choice: plain.HeadChoice) -> None:
        """Put this subject's head into one matrix. In place, as CUDA graphs keep its address."""
        weight, bias = plain.merge_head(self._weights, choice)
        self.head_weight[: self.config.outputs] = weight
        self.head_bias[: self.config.outputs] = bias


class FusedInputProjection:
    """Run all projectors in one kernel.

    MLP projectors, smoothing and a combiner run in PyTorch instead. No published checkpoint has them.
    """

    def __init__(self, embedding: plain.InputProjection, dtype: torch.dtype) -> None:
        config, self.dtype = embedding.config, dtype
        self.parts: Projectors | plain.InputProjection = embedding
        if not (config.projector.hidden_sizes or config.smoothing or config.combiner):
            linears = {
                name: _weight_and_bias(mlp.get_submodule("0")) for name, mlp in embedding.projectors.items()
            }
            masked = embedding.positions.new_zeros(config.projected)
            self.parts = Projectors(
                weight=torch.cat([weight for weight, _ in linears.values()], dim=1),
                bias=torch.cat([linears[name][1] if name in linears else masked for name in config.features]),
                bounds=(0, *accumulate(size.channels if size else 0 for size in config.features.values())),
                positions=embedding.positions.detach().contiguous(),
            )

    def __call__(self, features: Tensor, present: Tensor, plan: Plan) -> Stream:
        if isinstance(self.parts, Projectors):
            return project(features, present, self.parts, tiles=plan.project)
        return Stream.from_values(self.parts(features, present).flatten(0, 1), self.dtype)


class FusedLayer:
    """One transformer layer. Each norm runs inside the product that follows it."""

    def __init__(self, layer: plain.Layer, steps: int) -> None:
        attention, feed_forward = layer.attention, layer.feed_forward
        self.gains = layer.attention_norm.stored_gain, layer.feed_forward_norm.stored_gain
        self.skips = layer.attention_skip.detach(), layer.feed_forward_skip.detach()
        self.heads, self.output = attention.heads, attention.output.weight.detach().contiguous()
        self.up, self.down = (
            [tensor.contiguous() for tensor in _weight_and_bias(part)]
            for part in (feed_forward.up, feed_forward.down)
        )
        # The kernel rotates neighbouring channels. Reordering q and k alike for that leaves q·k unchanged.
        head_dim, n = len(self.output) // self.heads, len(attention.frequencies)
        order = [j + offset for j in range(n) for offset in (0, n)] + list(range(2 * n, head_dim))
        q, k = (
            part.weight.unflatten(0, (self.heads, -1))[:, order].flatten(0, 1)
            for part in (attention.query, attention.key)
        )
        self.qkv = torch.cat([q, k, attention.value.weight])
        frequencies = F.pad(attention.frequencies, (0, head_dim // 2 - n)).repeat(2 * self.heads)
        self.rotation = Rotation(frequencies, steps)

    def __call__(self, x: Stream, plan: Plan) -> Stream:
        qkv = norm_linear_rope(x, self.gains[0], self.qkv, self.rotation, tiles=plan.qkv)
        q, k, v = (
            qkv.unflatten(0, (-1, self.rotation.steps))
            .unflatten(2, (3, self.heads, -1))
            .permute(2, 0, 3, 1, 4)
        )
        mixed = qkv.new_empty(x.values.shape)  # the kernel writes the heads side by side
        out = mixed.view(len(q), self.rotation.steps, self.heads, -1).transpose(1, 2)
        scale = 1 / math.sqrt(q.shape[3])
        attention_forward(
            q, k, v, causal=False, scale=scale, key_lengths=None, out=out, lse=None, tiles=plan.attention
        )
        x = residual_linear(mixed, self.output, None, x, self.skips[0], tiles=plan.output)
        wide = norm_linear_gelu(x, self.gains[1], self.up[0], self.up[1], tiles=plan.up)
        return residual_linear(wide, self.down[0], self.down[1], x, self.skips[1], tiles=plan.down)


def _weight_and_bias(layer: Any) -> tuple[Tensor, Tensor]:
    """Return the tensors of a `plain.Linear` that has a bias."""
    return layer.weight.detach(), layer.bias.detach()
