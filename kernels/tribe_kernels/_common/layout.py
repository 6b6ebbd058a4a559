"""These helpers let the kernels read tensors with any strides, and choose block sizes."""

import math

import triton
import triton.language as tl
from torch import Tensor


def dense_rows(x: Tensor) -> Tensor:
    """Return x itself if its last axis is contiguous, and otherwise a contiguous copy."""
    return x if x.stride(-1) == 1 else x.contiguous()


def has_aligned_rows(x: Tensor) -> bool:
    """Return whether each row along the last axis is contiguous, and starts and ends on 16 bytes."""
    *steps, last = x.stride()
    return last == 1 and math.gcd(x.data_ptr(), math.gcd(x.shape[-1], *steps) * x.element_size()) % 16 == 0


def aligned_rows(x: Tensor) -> Tensor:
    """Return x itself if it has aligned rows, and otherwise a copy whose rows are widened with zeros."""
    if has_aligned_rows(x):
        return x
    *sizes, width = x.shape
    copy = x.new_zeros(*sizes, width + -width % (16 // x.element_size()))
    copy[..., :width] = x
    return copy


def byte_strides(x: Tensor) -> tuple[int, ...]:
    """Return the strides in bytes of all axes except the last, for `advance`.

    Triton compiles a kernel anew for each choice of which integers are multiples of 16. In bytes, those are
    the strides that allow its widest loads. Rows of an odd size give such strides at some lengths and not at
    others, so theirs are all made odd. `advance` rounds that away.
    """
    size = x.element_size()
    if x.shape[-1] * size % 16:
        return tuple(
            (step * size if n > 1 else size) + 1 for n, step in zip(x.shape[:-1], x.stride(), strict=False)
        )
    return tuple(step * size if n > 1 else 0 for n, step in zip(x.shape[:-1], x.stride(), strict=False))


@triton.jit
def advance(pointer: tl.tensor, index: tl.tensor, byte_stride: tl.tensor) -> tl.tensor:
    """Move a pointer by `index` steps of `byte_stride` bytes, in 64-bit arithmetic."""
    return pointer + tl.cast(index, tl.int64) * (
        byte_stride // (pointer.dtype.element_ty.primitive_bitwidth // 8)
    )


def tma_can_access(*tensors: Tensor) -> bool:
    """Return whether all the tensors have a layout that the tensor memory accelerator supports."""
    for x in tensors:
        *steps, last = x.stride()
        aligned = math.gcd(x.data_ptr(), math.gcd(*steps) * x.element_size()) % 16 == 0
        if not x.numel() or 0 in steps or last != 1 or not aligned:
            return False
    return True


def cdiv(size: int, block: int) -> int:
    """Divide and round up. `triton.cdiv` does the same, but takes several microseconds a call."""
    return -(-size // block)


def block_for(size: int, least: int = 1, most: int = 2**20) -> int:
    """Return the smallest power of two that holds `size`, clamped between `least` and `most`."""
    return min(max(1 << max(size - 1, 0).bit_length(), least), most)
