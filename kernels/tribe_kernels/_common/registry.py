"""This module registers each op with `torch.library`, and chooses between its kernel and its reference."""

import contextlib
import functools
import importlib.util
import inspect
import pkgutil
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tribe_kernels._common.tiles import tiling_architecture

if TYPE_CHECKING:
    from torch._library.custom_ops import CustomOpDef


@functools.cache
def kernels_run_on(device: torch.device) -> bool:
    """Return whether the Triton kernels can run on this device."""
    return (
        device.type == "cuda"
        and torch.version.hip is None
        and tiling_architecture(device) >= 80  # Triton uses no tensor cores on older cards
        and importlib.util.find_spec("triton") is not None
    )


@functools.cache
def _import_launcher(name: str) -> Callable[..., None]:
    """Import a launcher on first use, so that the package works without Triton."""
    return pkgutil.resolve_name(f"tribe_kernels.ops.{name}")  # type: ignore[no-any-return]


_this_thread = threading.local()


def _bind_cuda_context(device: torch.device) -> None:
    """Run a kernel, which gives a new thread its CUDA context. Building a TMA descriptor needs one."""
    if not hasattr(_this_thread, "has_context"):
        torch.zeros(1, device=device)
        _this_thread.has_context = True


def _as_tuple(tensors: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tensors if isinstance(tensors, tuple) else (tensors,)


def _is_float(argument: object) -> bool:
    return isinstance(argument, Tensor) and argument.is_floating_point()


def _without_autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


def define_op(
    name: str,
    *,
    reference: Callable[..., Any],
    launcher: str,
    allocate: Callable[..., Any],
    fits: Callable[..., bool] = lambda *arguments: True,
) -> "CustomOpDef":
    """Register the op `tribe_kernels::name`, with the signature of `reference`.

    `reference` computes the op in PyTorch. It gets its inputs in fp32 or float64, and its result is rounded
    once. `launcher` names the function that launches the kernel, as "module:function" below `ops/`. It runs
    when the device supports the kernels and `fits` accepts the arguments. `allocate` creates the outputs,
    so that the kernel, the reference and the compiler all agree on their dtypes and strides.
    """

    defaults = tuple(parameter.default for parameter in inspect.signature(reference).parameters.values())

    def run(*arguments: Any) -> Any:
        arguments += defaults[len(arguments) :]  # PyTorch drops last arguments that equal their defaults
        device, result = arguments[0].device, allocate(*arguments)
        outputs = _as_tuple(result)
        if not any(map(Tensor.numel, outputs)):
            return result
        is_float64 = torch.float64 in [a.dtype for a in arguments if isinstance(a, Tensor)]
        if kernels_run_on(device) and not is_float64 and fits(*arguments):
            with torch.cuda.device_of(arguments[0]):  # Triton launches on the current device
                _bind_cuda_context(device)
                _import_launcher(launcher)(*arguments, *outputs)
        else:
            widened = [
                a.to(torch.float64 if is_float64 else torch.float32) if _is_float(a) else a for a in arguments
            ]
            with _without_autocast(device):
                for output, value in zip(outputs, _as_tuple(reference(*widened)), strict=True):
                    output.copy_(value)
        return result

    schema = torch.library.infer_schema(reference, mutates_args=())
    op = torch.library.custom_op(f"tribe_kernels::{name}", run, mutates_args=(), schema=schema)
    op.register_fake(allocate)
    return op
