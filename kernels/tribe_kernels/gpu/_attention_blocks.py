"""Which blocks an attention program takes and which it meets, and their sizes on each card.

The positions that fill no whole block are the edge. They get a block just wide enough for them, which goes
first so that its loads are in flight with the program's own. No loop then has to mask its loads.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels.gpu._heads import main_width, tail_width
from tribe_kernels.gpu._layout import block_for
from tribe_kernels.tiles import Tiles, is_hopper

LOG2_E = tl.constexpr(math.log2(math.e))  # the GPU's exponential is in base 2


class Passes(NamedTuple):
    """In each, m counts the positions that a program owns, and n those that it meets at a time."""

    forward: Tiles
    by_queries: Tiles
    by_keys: Tiles


def _uniform(tiles: Tiles) -> Passes:
    return Passes(tiles, tiles, tiles)


def passes_for(q: Tensor, k: Tensor, v: Tensor) -> Passes:
    width = max(main_width(x.shape[3]) + tail_width(x.shape[3]) for x in (q, v))
    if q.element_size() == 4:  # three TF32 products each, whose operands crowd registers and shared memory
        if width <= 64:
            return _uniform(Tiles(64, 32, stages=2))
        return _uniform(Tiles(32, 16, warps=2, stages=1) if width <= 160 else Tiles(16, 32, stages=1))
    if not is_hopper(q.device):  # within the 99 kB of the smallest cards; not timed
        if width <= 64:
            return Passes(Tiles(128, 64), Tiles(64, 64), Tiles(64, 32))
        if width <= 160:
            return Passes(Tiles(64, 32), Tiles(64, 32, stages=2), Tiles(64, 16, stages=2))
        return Passes(Tiles(64, 16, stages=2), *2 * [Tiles(32, 16, warps=8, stages=2)])
    if width <= 160:
        return Passes(Tiles(128, 64, warps=8), Tiles(128, 64, warps=8), Tiles(128, 32, warps=8))
    return Passes(Tiles(128, 32, warps=8), Tiles(64, 32), Tiles(64, 32, warps=8))


def edge_block(length: int, block: int) -> int:
    return block_for(length % block, least=16) if length % block else 0


@triton.jit
def own_block(
    length: tl.tensor, n_heads: tl.tensor, BLOCK: tl.constexpr, LAST_FIRST: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's batch, head and first position. Causal blocks with the most work should start first."""
    blocks = tl.cdiv(length, BLOCK)
    sequence, block = tl.program_id(0) // blocks, tl.program_id(0) % blocks
    return sequence // n_heads, sequence % n_heads, (blocks - 1 - block if LAST_FIRST else block) * BLOCK


@triton.jit
def key_bounds(
    first_query: tl.tensor,
    n_queries: tl.tensor,
    n_keys: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Where the whole blocks end that all these queries see, where the edge starts, and where keys end."""
    edge = n_keys // BLOCK_N * BLOCK_N
    clear, end = edge, n_keys
    if CAUSAL:
        seen_by_first = first_query + 1 + n_keys - n_queries
        clear = tl.maximum(seen_by_first, 0) // BLOCK_N * BLOCK_N
        end = tl.minimum(seen_by_first + BLOCK_M - 1, n_keys)
    return clear, edge, end
