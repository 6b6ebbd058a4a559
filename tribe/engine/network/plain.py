"""TRIBE v2 in plain PyTorch. Read this file to see what the model computes.

It runs wherever the Triton kernels do not, and the tests check the fused network against it.
Matrix products use the chosen precision. Norms, sums and the residual stream use at least fp32.
"""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tribe.core.errors import TribeError
from tribe.core.heads import FittedHead
from tribe.engine.network.layouts import matches_size
from tribe.engine.network.tiling import count_time_points
from tribe.engine.network.weights import Weights, at_least_fp32
from tribe_weights.config import FEATURE_RATE, Mlp

HeadChoice = int | FittedHead  # the index of one of the checkpoint's heads, or a head that was fitted

_ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU, "elu": nn.ELU, None: nn.Identity}


class PlainNetwork(nn.Module):
    """The whole network for one window: features in, predicted responses out."""

    def __init__(self, weights: Weights, head: HeadChoice = 0) -> None:
        super().__init__()
        self.config = config = weights.checkpoint.config
        self.input_projection = InputProjection(weights)
        self.layers = nn.Sequential(*(Layer(weights, index) for index in range(config.depth)))
        self.final_norm = ScaleNorm(weights, "encoder.final_norm")
        self.head = Head(weights, head)

    def forward(
        self, *, text: Tensor | None = None, audio: Tensor | None = None, video: Tensor | None = None
    ) -> Tensor:
        """Map features [batch, groups, width, steps] to responses [batch, time points, vertices]."""
        arguments = {"text": text, "audio": audio, "video": video}
        given = {name: x for name, x in arguments.items() if x is not None}
        responses: Tensor = self.head(self.encode(*self._fill_window(given)))
        steps = max(x.shape[-1] for x in given.values())
        return responses[:, : count_time_points(steps / FEATURE_RATE, self.config)].contiguous()

    def encode(self, features: Tensor, present: Tensor) -> Tensor:
        """Return what the head reads, [batch, time points, hidden].

        `features` is a full window of all modalities, [batch, channels, steps]. `present` says which
        modalities each stimulus has, [batch, modalities].
        """
        x = self.final_norm(self.layers(self.input_projection(features, present)))
        # The reference pools after the head. The head is affine, so pooling first is equal and cheaper.
        return pool(x, self.config.window_rows)

    def _fill_window(self, given: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Check the arguments of `forward`, and pad them with zeros into the arguments of `encode`."""
        config, positions = self.config, self.input_projection.positions
        if not given or given.keys() - config.inputs.keys():
            raise TribeError(f"give the network one or more of {', '.join(config.inputs)}, and nothing else")
        batch = max((len(x) for x in given.values() if isinstance(x, Tensor) and x.ndim), default=1)
        parts = []
        for name, size in config.inputs.items():
            if (x := given.get(name)) is None:
                parts.append(positions.new_zeros(batch, size.channels, config.window_steps))
                continue
            if not (
                isinstance(x, Tensor)
                and x.is_floating_point()
                and x.ndim == 4
                and len(x) == batch
                and matches_size(x.shape[1], x.shape[2], size)
                and 0 < x.shape[3] <= config.window_steps
            ):
                raise TribeError(
                    f"{name} must be a floating-point tensor of shape (batch, {str(size)[1:]}, with at most "
                    f"{config.window_steps} steps and the same batch size as the other modalities; "
                    f"got {type(x).__name__} of shape {tuple(getattr(x, 'shape', ()))}"
                )
            x = x.to(positions)
            x = x.mean(dim=1) if config.average_groups else x.flatten(1, 2)
            parts.append(F.pad(x, (0, config.window_steps - x.shape[-1])))
        present = torch.tensor([name in given for name in config.features], device=positions.device)
        return torch.cat(parts, dim=1), present.expand(batch, -1)


class InputProjection(nn.Module):
    """Project each modality, join them, and add the position of each step."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.config = config = weights.checkpoint.config
        self.projectors = nn.ModuleDict(
            {name: _mlp(weights, f"projectors.{name}", config.projector) for name in config.inputs}
        )
        self.smoothing = (
            weights.precise(weights["temporal_smoothing.weight"][:, 0]) if config.smoothing else None
        )
        self.combiner = _mlp(weights, "combiner", config.combiner) if config.combiner else nn.Identity()
        self.positions = weights.precise(weights["time_pos_embed"][0, : config.window_steps])

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        inputs = self.config.inputs
        vectors = dict(zip(inputs, features.mT.split([s.channels for s in inputs.values()], -1), strict=True))
        # An absent modality adds zeros. A present one adds its projector's bias even for zero features.
        absent = self.positions.new_zeros(len(features), len(self.positions), self.config.projected)
        parts = [
            torch.where(present[:, index, None, None], self.projectors[name](vectors[name]), absent)
            if name in inputs
            else absent
            for index, name in enumerate(self.config.features)
        ]
        x = torch.cat(parts, dim=-1)
        if self.smoothing is not None:  # not conv1d, which cuDNN runs in TF32 by default
            size = self.smoothing.shape[1]
            x = (F.pad(x, (0, 0, size // 2, size // 2)).unfold(1, size, 1) * self.smoothing).sum(dim=-1)
        combined: Tensor = self.combiner(x)
        return combined + self.positions


class Layer(nn.Module):
    """One transformer layer. Each half adds its result to a scaled copy of its input."""

    def __init__(self, weights: Weights, index: int) -> None:
        super().__init__()
        first, second = f"encoder.layers.{2 * index}", f"encoder.layers.{2 * index + 1}"
        self.attention_norm = ScaleNorm(weights, f"{first}.0.0")
        self.attention = Attention(weights, f"{first}.1")
        self.attention_skip = weights.precise(weights[f"{first}.2.residual_scale"])
        self.feed_forward_norm = ScaleNorm(weights, f"{second}.0.0")
        self.feed_forward = FeedForward(weights, f"{second}.1")
        self.feed_forward_skip = weights.precise(weights[f"{second}.2.residual_scale"])

    def forward(self, x: Tensor) -> Tensor:
        x = self.attention(self.attention_norm(x)) + x * self.attention_skip
        result: Tensor = self.feed_forward(self.feed_forward_norm(x)) + x * self.feed_forward_skip
        return result


class Attention(nn.Module):
    """Self-attention over all steps of the window, with rotary position embeddings."""

    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.heads = weights.checkpoint.config.heads
        self.query, self.key, self.value, self.output = (
            _linear(weights, f"{name}.to_{part}") for part in ("q", "k", "v", "out")
        )
        self.frequencies = nn.Buffer(weights.rotary_frequencies())

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            linear(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)  # [batch, heads, steps, channels]
            for linear in (self.query, self.key, self.value)
        )
        angles = torch.arange(x.shape[1], device=x.device)[:, None] * self.frequencies
        cos, sin, dtype = angles.cos(), angles.sin(), self.query.weight.dtype
        # On a CPU, the fast attention kernel needs contiguous values.
        mixed = F.scaled_dot_product_attention(
            rotate(q, cos, sin).to(dtype), rotate(k, cos, sin).to(dtype), v.to(dtype).contiguous()
        )
        result: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return result


class FeedForward(nn.Module):
    """Widen each step, apply GELU, and narrow it again."""

    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.up = _linear(weights, f"{name}.ff.0.0")
        self.activation = nn.GELU() if weights.trainable else _InPlaceGelu()
        self.down = _linear(weights, f"{name}.ff.2")

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(self.activation(self.up(x)))
        return result


class Head(nn.Module):
    """Map the encoder's output to one subject's vertices, through a low-rank projection if there is one.

    A fitted head has full rank, so it is a single matrix.
    """

    def __init__(self, weights: Weights, choice: HeadChoice) -> None:
        super().__init__()
        is_low_rank = weights.checkpoint.config.rank and isinstance(choice, int)
        self.low_rank = _linear(weights, "low_rank_head") if is_low_rank else nn.Identity()
        if isinstance(choice, int):
            weight, bias = weights["predictor.weights"][choice].T, weights["predictor.bias"][choice]
        else:
            weight, bias = merge_head(weights, choice)
        self.predictor = Linear(weights.matrix(weight), weights.precise(bias))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.predictor(self.low_rank(x))
        return result


class ScaleNorm(nn.Module):
    """Rescale each step's vector to one learned length."""

    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.stored_gain = weights[f"{name}.g"].item()  # the fused network reads this; `forward` does not
        length = self.stored_gain * math.sqrt(weights.checkpoint.config.hidden)
        self.length = weights.precise(torch.tensor(length, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=-1, eps=1e-12) * self.length


class Linear(nn.Linear):
    """An `nn.Linear` whose product uses the weight's precision, and whose result is at least fp32."""

    def __init__(self, weight: nn.Parameter, bias: nn.Parameter | None) -> None:
        super().__init__(weight.shape[1], weight.shape[0], device="meta")  # meta: no random values are made
        self.weight, self.bias = weight, bias  # type: ignore[assignment]

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        # MKL is faster with the weight first, but for few rows its rounding then depends on memory addresses.
        if x.is_cpu and x.dtype == torch.float32 and x.shape[:-1].numel() >= 64:
            y: Tensor = (self.weight @ x.flatten(0, -2).T).T.unflatten(0, x.shape[:-1])
        else:
            y = F.linear(x, self.weight)
        y = y.to(at_least_fp32(y.dtype))
        return y if self.bias is None else y.add_(self.bias)


class _InPlaceGelu(nn.Module):
    """GELU that overwrites its input. On a CPU, allocating the result takes longer than computing it."""

    def forward(self, x: Tensor) -> Tensor:
        torch.ops.aten.gelu_(x)
        return x


def merge_head(weights: Weights, choice: HeadChoice) -> tuple[Tensor, Tensor]:
    """Return a head as one matrix, [vertices, hidden] in the precision of the products, and its bias."""
    exact = replace(weights, dtype=at_least_fp32(weights.dtype), trainable=False)
    index = choice if isinstance(choice, int) else weights.checkpoint.config.average_subject_index or 0
    head = Head(exact, index)
    weight, bias = head.predictor.weight.detach(), head.predictor.bias.detach()
    if isinstance(head.low_rank, Linear):
        weight = weight @ head.low_rank.weight
    if isinstance(choice, int):
        return weight.to(weights.dtype), bias
    change, centre = (torch.tensor(values).to(weight) for values in (choice.change, choice.centre))
    at_centre = choice.gain * (weight @ centre + bias)
    rounded = (choice.gain * weight).add_(change.T).to(weights.dtype).contiguous()
    # The bias comes from the rounded matrix. Otherwise rounding would be multiplied by the mean embedding.
    return rounded, at_centre - rounded.to(weight.dtype) @ centre


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate channels j and j + n of each head as a pair. The tables are [steps, n]; later channels stay."""
    n = cos.shape[-1]
    a, b, rest = x[..., :n], x[..., n : 2 * n], x[..., 2 * n :]
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], dim=-1)


def pool(x: Tensor, n_time_points: int) -> Tensor:
    """Average steps into time points, as `adaptive_avg_pool1d` does. MPS refuses that op for uneven sizes."""
    steps = x.shape[1]
    spans = [
        (i * steps // n_time_points, math.ceil((i + 1) * steps / n_time_points)) for i in range(n_time_points)
    ]
    return torch.stack([x[:, start:end].mean(dim=1) for start, end in spans], dim=1)


def _linear(weights: Weights, name: str) -> Linear:
    bias = weights.checkpoint.tensors.get(f"{name}.bias")
    return Linear(weights.matrix(weights[f"{name}.weight"]), None if bias is None else weights.precise(bias))


def _mlp(weights: Weights, name: str, shape: Mlp) -> nn.Sequential:
    """Build a projector or the combiner. In the published checkpoints each projector is a single Linear."""
    *hidden, (last, _) = shape.layer_names(name)
    modules = nn.Sequential()
    for linear, norm in hidden:
        modules.append(_linear(weights, linear))
        if norm:
            modules.append(layer_norm := nn.LayerNorm(len(weights[f"{norm}.weight"])))
            layer_norm.weight, layer_norm.bias = (
                weights.precise(weights[f"{norm}.{p}"]) for p in ("weight", "bias")
            )
        modules.append(_ACTIVATIONS[shape.activation]())
    return modules.append(_linear(weights, last))
