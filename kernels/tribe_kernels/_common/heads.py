"""These helpers load and store blocks of positions in a tensor [B, H, N, width] of attention heads.

The last axis must be contiguous; the others may have any stride. Triton's blocks must be a power of two wide,
so a head is held in a main part and an optional tail. For example, 144 channels are held as 128 + 16.
"""

import functools

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from tribe_kernels._common.layout import advance, byte_strides
from tribe_kernels._common.product import accumulate

# Kernels put these annotations in quotes, because Triton would try to compile a bare name.
Heads = tuple[tl.tensor, ...]  # a pointer, then the byte strides of batch, head and position
Parts = tuple[tl.tensor, ...]  # each part is [positions, channels of that part]


def heads_argument(x: Tensor) -> tuple[Tensor | int, ...]:
    """Return the kernel argument for x: the tensor itself, followed by its byte strides."""
    return x, *byte_strides(x)


@functools.cache
def part_widths(width: int) -> tuple[int, int]:
    """Return the widths of the main part and of the tail, which is 0 if there is none.

    No part is narrower than 16, the least that `tl.dot` accepts.
    """
    return _main_width(width), _tail_width(width)


@triton.constexpr_function
def _main_width(width: int) -> int:
    return max(1 << (width // 2).bit_length(), 16)


@triton.constexpr_function
def _tail_width(width: int) -> int:
    rest: int = width - _main_width(width)
    return max(1 << (rest - 1).bit_length(), 16) if rest > 0 else 0


def part_descriptors(x: Tensor, rows: int, tma: bool) -> list[TensorDescriptor | None]:
    """Return the TMA descriptors of x's main part and tail, with None for each that is not needed."""
    widths = part_widths(x.shape[3])
    return [
        TensorDescriptor.from_tensor(x, [1, 1, rows, width]) if tma and width else None for width in widths
    ]


@triton.jit
def position_pointers(x: "Heads", batch: tl.tensor, head: tl.tensor, positions: tl.tensor) -> tl.tensor:
    """Return a pointer to the first channel of each of these positions in one head."""
    return advance(advance(advance(x[0], batch, x[1]), head, x[2]), positions, x[3])


@triton.jit
def load_parts(rows_ptr: tl.tensor, inside: tl.tensor, WIDTH: tl.constexpr) -> "Parts":
    """Load the parts of each row, with zeros where `inside` is false."""
    main = tl.arange(0, _main_width(WIDTH))[None, :]
    parts = (tl.load(rows_ptr + main, mask=inside & (main < WIDTH), other=0.0),)
    if _tail_width(WIDTH):
        tail = _main_width(WIDTH) + tl.arange(0, _tail_width(WIDTH))[None, :]
        parts += (tl.load(rows_ptr + tail, mask=inside & (tail < WIDTH), other=0.0),)  # type: ignore[assignment]
    return parts


@triton.jit
def load_block(
    x: "Heads", batch: tl.tensor, head: tl.tensor, positions: tl.tensor, end: tl.tensor, WIDTH: tl.constexpr
) -> "Parts":
    """Load these positions of one head, with zeros for those from `end` on."""
    rows = positions[:, None]
    return load_parts(position_pointers(x, batch, head, rows), rows < end, WIDTH)  # type: ignore[no-any-return]


@triton.jit
def stream_parts(
    x: "Heads",
    main: tl.tensor | None,
    tail: tl.tensor | None,
    batch: tl.tensor,
    head: tl.tensor,
    first: tl.tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> "Parts":
    """Load a block that lies wholly inside the sequence, with TMA if there are descriptors."""
    if main is None:
        rows_ptr = position_pointers(x, batch, head, tl.cast(first, tl.int64) + tl.arange(0, ROWS)[:, None])
        parts = load_parts(rows_ptr, tl.full((ROWS, 1), True, tl.int1), WIDTH)
    else:
        parts = (main.load([batch, head, first, 0]).reshape(ROWS, _main_width(WIDTH)),)
        if tail is not None:
            parts += (tail.load([batch, head, first, _main_width(WIDTH)]).reshape(ROWS, _tail_width(WIDTH)),)
    return parts  # type: ignore[no-any-return]


@triton.jit
def store_parts(rows_ptr: tl.tensor, inside: tl.tensor, parts: "Parts", WIDTH: tl.constexpr) -> None:
    """Store the parts of each row for which `inside` is true."""
    for i in tl.static_range(len(parts)):
        channels = i * parts[0].shape[1] + tl.arange(0, parts[i].shape[1])[None, :]
        tl.store(rows_ptr + channels, parts[i], mask=inside & (channels < WIDTH))


@triton.jit
def zero_parts(ROWS: tl.constexpr, WIDTH: tl.constexpr) -> "Parts":
    """Return parts filled with fp32 zeros."""
    parts = (tl.zeros((ROWS, _main_width(WIDTH)), tl.float32),)
    if _tail_width(WIDTH):
        parts += (tl.zeros((ROWS, _tail_width(WIDTH)), tl.float32),)  # type: ignore[assignment]
    return parts


@triton.jit
def scale_parts(parts: "Parts", factor: tl.tensor) -> "Parts":
    """Multiply each part by `factor`."""
    products = ()
    for i in tl.static_range(len(parts)):
        products += (parts[i] * factor,)  # type: ignore[assignment]
    return products


@triton.jit
def inner_products(a: "Parts", b: "Parts") -> tl.tensor:
    """Return a·bᵀ, summed over the parts."""
    total = accumulate(a[0], b[0].T, None)
    if len(a) == 2:
        total = accumulate(a[1], b[1].T, total)
    return total


@triton.jit
def add_weighted(totals: "Parts", weights: tl.tensor, parts: "Parts") -> "Parts":
    """Return totals + weights·parts, after rounding the weights to the parts' dtype."""
    rounded, sums = weights.to(parts[0].dtype), ()
    for i in tl.static_range(len(parts)):
        sums += (accumulate(rounded, parts[i], totals[i]),)  # type: ignore[assignment]
    return sums
