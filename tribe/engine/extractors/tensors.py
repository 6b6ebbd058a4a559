"""Read a backbone's tensors straight from its files. Doing so through transformers takes seconds longer."""

from collections.abc import Callable
from contextlib import closing
from contextvars import copy_context
from typing import Any, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from tribe.core.errors import TribeError
from tribe.core.threads import core_count, map_in_threads
from tribe.engine.extractors.loading import load_errors
from tribe.engine.extractors.upload import upload
from tribe.engine.runtime import TORCH_DTYPES, Runtime
from tribe_weights.backbones import Backbone

Block = TypeVar("Block")

_MAX_THREADS = 8


class Linear(NamedTuple):
    """A linear layer."""

    weight: Tensor
    bias: Tensor | None

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class LayerNorm(NamedTuple):
    """A layer norm, whose parameters stay in fp32."""

    weight: Tensor
    bias: Tensor
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class StoredTensors:
    """A backbone's tensors by name. safetensors files are mapped, so only what is asked for is read."""

    def __init__(self, backbone: Backbone, runtime: Runtime, prefix: str) -> None:
        """`prefix` is dropped from the names. A model that was saved with a head for some task has one."""
        self._name, self._device, self._dtype = backbone.name, runtime.device, TORCH_DTYPES[runtime.precision]
        self._tensors: dict[str, Tensor] = {}
        backbone.fetch()
        for path in backbone.weights_files:
            with load_errors(backbone):
                is_safetensors = path.suffix == ".safetensors"
                stored = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
                self._tensors |= {name.removeprefix(prefix): tensor for name, tensor in stored.items()}

    def stored(self, name: str, *shape: int | None) -> Tensor:
        """Return a tensor as it is stored. Raise unless it has this shape, in which None is any size."""
        if (tensor := self._tensors.get(name)) is None:
            raise TribeError(f"{self._name}: its weights lack {name}; get a complete copy")
        if tensor.ndim != len(shape) or any(
            b not in (a, None) for a, b in zip(tensor.shape, shape, strict=True)
        ):
            raise TribeError(
                f"{self._name}: {name} has the shape {tuple(tensor.shape)}, which does not fit its "
                "config.json; get a new copy"
            )
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise TribeError(f"{self._name}: {name} is quantised; use a copy with at least 16 bits")
        return tensor

    def on_device(self, name: str, *shape: int | None, dtype: torch.dtype | None = None) -> Tensor:
        """Return a tensor on the device. By default it gets the runtime's precision."""
        return upload([self.stored(name, *shape)], self._device, dtype or self._dtype)

    def read_blocks(self, read: Callable[[int], Block], count: int) -> list[Block]:
        """Return `read(index)` for each of a model's blocks. Several threads read them for a GPU."""
        if self._device.type != "cuda":
            return list(map(read, range(count)))
        stream, context = torch.cuda.current_stream(self._device), copy_context()

        def read_on_thread(index: int) -> Block:
            with torch.cuda.device(self._device), torch.cuda.stream(stream):
                return context.copy().run(read, index)

        n_threads = min(_MAX_THREADS, core_count())
        with closing(map_in_threads(read_on_thread, range(count), n_threads, count)) as blocks:
            return list(blocks)

    def linear(
        self, name: str, n_out: int, n_in: int, *, has_bias: bool = True, dtype: torch.dtype | None = None
    ) -> Linear:
        bias = self.on_device(f"{name}.bias", n_out, dtype=dtype) if has_bias else None
        return Linear(self.on_device(f"{name}.weight", n_out, n_in, dtype=dtype), bias)

    def joined_linear(self, sizes: dict[str, int], n_in: int, *, has_bias: bool) -> Linear:
        """Return one layer whose output is that of several side by side. `sizes` gives each name a width."""

        def joined(kind: str, *shape: int) -> Tensor:
            parts = [self.stored(f"{name}.{kind}", n_out, *shape) for name, n_out in sizes.items()]
            return upload(parts, self._device, self._dtype)

        return Linear(joined("weight", n_in), joined("bias") if has_bias else None)

    def layer_norm(self, name: str, width: int, eps: float) -> LayerNorm:
        weight, bias = (
            self.on_device(f"{name}.{part}", width, dtype=torch.float32) for part in ("weight", "bias")
        )
        return LayerNorm(weight, bias, eps)


def read_settings(
    backbone: Backbone, defaults: dict[str, Any], only: dict[str, tuple[str, ...]]
) -> dict[str, Any]:
    """Return a backbone's config, with transformers' `defaults` for what it leaves out.

    Raise if a setting is not of its default's kind, or a setting in `only` has none of the listed values.
    """
    settings = defaults | {name: value for name, value in backbone.config.items() if value is not None}
    for name, default in defaults.items():
        kinds = (int, float) if isinstance(default, float) else type(default)
        if not isinstance(settings[name], kinds) or (not isinstance(default, bool) and settings[name] < 0):
            raise TribeError(f"{backbone.name}: {name} in its config.json is not valid; get a new copy")
    for name, supported in only.items():
        if (value := settings.get(name, supported[0])) not in supported:
            raise TribeError(f"{backbone.name}: {name} {value} is not supported (only {supported[0]})")
    return settings
