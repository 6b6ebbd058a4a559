"""This kernel applies RoPE element by element: y = x·cos ± partner·sin.

A channel's partner is the other channel of its pair. A neighbouring thread loads it too, so it comes from the
cache. Positions and channels are treated as one axis, so that a head of 144 channels leaves no thread idle.
"""

import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._common.alignment import aligned, vector_strides
from tribe_kernels._common.layout import block_for, cdiv, dense_rows
from tribe_kernels._common.tiles import Tiles


@triton.jit(
    do_not_specialize=[
        "x_batch",
        "x_head",
        "x_position",
        "y_batch",
        "y_head",
        "y_position",
        "n_heads",
        "length",
    ]
)
def _rope_kernel(
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    x_batch: tl.tensor,  # this and the next five are strides, in vectors
    x_head: tl.tensor,
    x_position: tl.tensor,
    y_batch: tl.tensor,
    y_head: tl.tensor,
    y_position: tl.tensor,
    n_heads: tl.tensor,
    length: tl.tensor,
    D: tl.constexpr,
    PAIRS: tl.constexpr,
    INVERSE: tl.constexpr,
    VECTOR: tl.constexpr,  # channels that one instruction moves
    VECTORS: tl.constexpr,
    HEADS: tl.constexpr,  # heads that share one read of the tables, which are as large as a head
) -> None:
    per_position: tl.constexpr = D // VECTOR
    blocks, groups = (
        tl.cdiv(length.to(tl.int64) * per_position, VECTORS).to(tl.int32),
        tl.cdiv(n_heads, HEADS),
    )
    group, first = tl.program_id(0) // blocks, (tl.program_id(0) % blocks).to(tl.int64) * VECTORS
    batch, head = (group // groups).to(tl.int64), group % groups * HEADS
    vectors = (first % per_position).to(tl.int32) + tl.arange(0, VECTORS)[:, None]
    positions = first // per_position + vectors // per_position
    channels = vectors % per_position * VECTOR + tl.arange(0, VECTOR)[None, :]
    in_first_half, rotated = channels < PAIRS, channels < 2 * PAIRS
    pairs = channels - tl.where(in_first_half, 0, PAIRS)
    partners = pairs + tl.where(in_first_half, PAIRS, 0)

    cos = tl.load(cos_ptr + positions * PAIRS + pairs, mask=(positions < length) & rotated, other=1.0)
    sin = tl.load(sin_ptr + positions * PAIRS + pairs, mask=(positions < length) & rotated, other=0.0)
    x_ptr += (batch * x_batch + positions * x_position) * VECTOR
    y_ptr += (batch * y_batch + positions * y_position) * VECTOR
    loaded = ()
    for i in tl.static_range(HEADS):  # load everything first: no load can be moved ahead of a store
        rows_ptr = x_ptr + (head + i).to(tl.int64) * x_head * VECTOR
        inside = positions < tl.where(head + i < n_heads, length, 0)
        values = tl.load(rows_ptr + channels, mask=inside, other=0.0)
        partner = tl.load(rows_ptr + partners, mask=inside & rotated, other=0.0)
        loaded += ((values, partner, inside),)  # type: ignore[assignment]
    cos, sin = cos.to(tl.float32), sin.to(tl.float32) * tl.where(in_first_half != INVERSE, -1.0, 1.0)
    for i in tl.static_range(HEADS):
        values, partner, inside = loaded[i]
        result = values.to(tl.float32) * cos + partner.to(tl.float32) * sin
        tl.store(y_ptr + (head + i).to(tl.int64) * y_head * VECTOR + channels, result, mask=inside)


def tiles_for(n_heads: int, vector: int) -> Tiles:
    """Choose the tiles. `m` counts heads, and `n` counts vectors of channels."""
    heads_per_program = block_for(n_heads, most=4)
    return Tiles(heads_per_program, 1024 // (heads_per_program * vector), warps=1)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, inverse: bool, y: Tensor) -> None:
    """Write the rotated x into `y`."""
    batch, n_heads, length, width = x.shape
    x = dense_rows(x)
    vector, strides = vector_strides(x, y)
    tiles = tiles_for(n_heads, vector)
    _rope_kernel[(batch * cdiv(n_heads, tiles.m) * cdiv(length * width // vector, tiles.n),)](
        x,
        y,
        aligned(cos),
        aligned(sin),
        *strides,
        n_heads,
        length,
        D=width,
        PAIRS=cos.shape[1],
        INVERSE=inverse,
        VECTOR=vector,
        VECTORS=tiles.n,
        HEADS=tiles.m,
        **tiles.launch_options(),
    )
