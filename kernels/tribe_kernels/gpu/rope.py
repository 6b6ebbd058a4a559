"""RoPE as an elementwise pass: y = x·cos ± partner·sin.

Channels go in vectors that never straddle the edge of a half, so a head of 144 with 36 pairs idles no thread.
A vector's partner is one that a neighbouring thread loads too, and comes from the cache.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels.gpu._heads import Heads, heads, positions_of
from tribe_kernels.gpu._layout import dense_rows
from tribe_kernels.tiles import Tiles


@triton.jit(do_not_specialize=["n_sequences", "n_heads", "length"])
def _rope_kernel(
    x: "Heads",
    y: "Heads",
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    n_sequences: tl.tensor,
    n_heads: tl.tensor,
    length: tl.tensor,
    D: tl.constexpr,
    PAIRS: tl.constexpr,
    INVERSE: tl.constexpr,
    VECTOR: tl.constexpr,
    VECTORS: tl.constexpr,
    SEQUENCES: tl.constexpr,  # that share one read of the tables, which are as large as a head
) -> None:
    per_position: tl.constexpr = D // VECTOR
    blocks = tl.cdiv(length.to(tl.int64) * per_position, VECTORS).to(tl.int32)
    first = (tl.program_id(0) % blocks).to(tl.int64) * VECTORS
    vectors = (first % per_position).to(tl.int32) + tl.arange(0, VECTORS)[:, None]
    positions, channel = first // per_position + vectors // per_position, vectors % per_position * VECTOR
    lanes, low, turned = tl.arange(0, VECTOR)[None, :], channel < PAIRS, channel < 2 * PAIRS
    inside = positions < length

    entries = positions * PAIRS + tl.where(low, channel, channel - PAIRS) + lanes
    cos = tl.load(cos_ptr + entries, mask=inside & turned, other=1.0).to(tl.float32)
    sin = tl.load(sin_ptr + entries, mask=inside & turned, other=0.0).to(tl.float32)
    partner = tl.where(low, channel + PAIRS, channel - PAIRS)
    sequence, loaded = (tl.program_id(0) // blocks).to(tl.int64) * SEQUENCES, ()
    batch, head = sequence // n_heads, (sequence % n_heads).to(tl.int32)
    for i in tl.static_range(SEQUENCES):  # all loads first, since none may pass a store
        rows_ptr = positions_of(x, batch + (head + i) // n_heads, (head + i) % n_heads, positions) + lanes
        present = tl.where(sequence + i < n_sequences, inside, False)
        own = tl.load(rows_ptr + channel, mask=present, other=0.0)
        loaded += ((own, tl.load(rows_ptr + partner, mask=present & turned, other=0.0)),)  # type: ignore[assignment]
    sin = tl.where(low != INVERSE, -sin, sin)
    for i in tl.static_range(SEQUENCES):
        rows_ptr = positions_of(y, batch + (head + i) // n_heads, (head + i) % n_heads, positions) + lanes
        result = loaded[i][0].to(tl.float32) * cos + loaded[i][1].to(tl.float32) * sin
        tl.store(rows_ptr + channel, result, mask=tl.where(sequence + i < n_sequences, inside, False))


def tiles_for(vector: int) -> Tiles:
    """m counts sequences, and n vectors."""
    return Tiles(4, 1024 // vector)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, inverse: bool, y: Tensor) -> None:
    (batch, n_heads, length, width), pairs = x.shape, cos.shape[1]
    vector = math.gcd(16 // x.element_size(), width, pairs)
    tiles = tiles_for(vector)
    _rope_kernel[(triton.cdiv(batch * n_heads, tiles.m) * triton.cdiv(length * width // vector, tiles.n),)](
        heads(dense_rows(x)),
        heads(y),
        cos.contiguous(),
        sin.contiguous(),
        batch * n_heads,
        n_heads,
        length,
        D=width,
        PAIRS=pairs,
        INVERSE=inverse,
        VECTOR=vector,
        VECTORS=tiles.n,
        SEQUENCES=tiles.m,
        **tiles.launch_options(),
    )
