"""The ops share these argument checks and conventions. None of them reads a tensor's values.

The checks take keyword arguments, so that an error can name the argument at fault.
"""

import numbers

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def is_certain(condition: bool) -> bool:
    """Return a condition on sizes, or False if `torch.compile` cannot decide it without the data.

    That happens with sizes such as the length of a result of `nonzero`.
    """
    # While the compiler traces this function, a symbolic condition passes for a bool.
    if isinstance(condition, bool) and not torch.compiler.is_compiling():
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # slow to import

    return guard_or_false(condition)


def _sizes_agree(size: int, wanted: int) -> bool:
    """Return whether two sizes can be equal. If only the data can tell, the compiled program checks it."""
    if is_certain(size == wanted):
        return True
    if is_certain(size != wanted):
        return False
    torch._check(size == wanted)  # noqa: SLF001 (PyTorch documents this name)
    return True


def _check_kind(tensors: dict[str, Tensor], dtypes: tuple[torch.dtype, ...], kind: str) -> None:
    """Raise unless each argument is a tensor with one of `dtypes`, which `kind` lists in words."""
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
        if tensor.dtype not in dtypes:
            raise TypeError(f"{name} must be {kind}, got {tensor.dtype}")


def check_floats(**tensors: Tensor) -> None:
    """Raise unless each argument is a floating-point tensor without a forward-mode tangent."""
    _check_kind(tensors, FLOATS, "float32, float16, bfloat16 or float64")
    for name, tensor in tensors.items():
        if unpack_dual(tensor).tangent is not None:  # a custom op would silently drop it
            raise NotImplementedError(
                f"{name} has a tangent, but these ops have no forward-mode derivatives; use reverse mode"
            )


def check_integers(**tensors: Tensor) -> None:
    """Raise unless each argument is an integer tensor."""
    _check_kind(tensors, INTEGERS, "int64, int32, int16, int8 or uint8")


def check_one_dtype(**tensors: Tensor) -> None:
    """Raise unless all the tensors have the dtype of the first."""
    (first_name, first_tensor), *others = tensors.items()
    for name, tensor in others:
        if tensor.dtype != first_tensor.dtype:
            raise TypeError(f"{name} must be {first_tensor.dtype} to match {first_name}, got {tensor.dtype}")


def check_one_device(**tensors: Tensor) -> None:
    """Raise unless all the tensors are on the device of the first."""
    (first_name, first_tensor), *others = tensors.items()
    for name, tensor in others:
        if tensor.device != first_tensor.device:
            raise ValueError(
                f"{name} must be on {first_tensor.device} to match {first_name}, got {tensor.device}"
            )


def check_shape(name: str, tensor: Tensor, *axes: int | str, matching: str = "") -> None:
    """Raise unless the tensor has these axes. An integer fixes an axis's size; a name allows any size."""
    if tensor.ndim != len(axes) or not all(
        isinstance(axis, str) or _sizes_agree(size, axis)
        for size, axis in zip(tensor.shape, axes, strict=True)
    ):
        reason = f" to match {matching}" if matching else ""
        raise ValueError(f"{name} must be [{', '.join(map(str, axes))}]{reason}, got {list(tensor.shape)}")


def check_counts(*, least: int = 1, **counts: int) -> None:
    """Raise unless each count is an integer of at least `least`."""
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, (numbers.Integral, torch.SymInt)):
            raise TypeError(f"{name} must be an integer, got {type(count).__name__}")
        if is_certain(count < least):
            raise ValueError(f"{name} must be at least {least}, got {count}")


def check_number(name: str, value: float) -> None:
    """Raise unless `value` is a real Python number, or the compiler's symbol for one."""
    if not isinstance(value, (numbers.Real, torch.SymFloat, torch.SymInt)):
        raise TypeError(f"{name} must be a Python number, got {type(value).__name__}")


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """Return the dtype that `torch.autocast` would give this tensor in a matrix product."""
    kind = tensor.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind) and tensor.dtype != torch.float64:
        return torch.get_autocast_dtype(kind)
    return tensor.dtype


def autocast(tensor: Tensor) -> Tensor:
    """Cast the tensor as `torch.autocast` would for a matrix product."""
    dtype = autocast_dtype(tensor)
    return tensor if dtype == tensor.dtype else tensor.to(dtype)


def sum_dtype(tensor: Tensor) -> torch.dtype:
    """Return the dtype in which this tensor is summed: float64 for float64, and otherwise fp32."""
    return torch.promote_types(tensor.dtype, torch.float32)


def empty_by_position(like: Tensor, width: int) -> Tensor:
    """Allocate [B, H, N, width] stored as [B, N, H, width], so that merging heads copies nothing."""
    batch, n_heads, length, _ = like.shape
    # A transposed view would be simpler, but autograd would not let a caller modify it in place.
    strides = length * n_heads * width, width, n_heads * width, 1
    return like.new_empty_strided((batch, n_heads, length, width), strides)


def empty_heads_like(x: Tensor) -> Tensor:
    """Allocate [B, H, N, D] with heads and positions stored in x's order, which saves autograd a copy."""
    # The compiler must choose the same order as the call itself, even where it cannot compare the strides.
    by_position = is_certain(x.stride(1) == x.shape[3]) or is_certain(x.stride(1) <= x.stride(2))
    return empty_by_position(x, x.shape[3]) if by_position else x.new_empty(x.shape)
