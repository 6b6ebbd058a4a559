"""This module divides attention into blocks, and chooses their sizes for each card.

Each program keeps one block of positions (queries, say) and loops over blocks of the others (keys). The
positions left over after the last whole block are called the edge. They get blocks of their own, so that the
loop never has to mask its loads.

Each width gets two sets of kernels, one for short sequences and one for long ones. Nothing else that is
compiled depends on a length. Heads of 129 to 160 channels have one more forward kernel, for large batches of
short sequences.
"""

import math
from functools import partial
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._common.heads import part_widths
from tribe_kernels._common.layout import block_for
from tribe_kernels._common.tiles import Tiles, is_hopper, multiprocessors

LOG2_E = tl.constexpr(math.log2(math.e))  # the GPU's exponential is in base 2
LONG = 512  # positions
NARROW = tl.constexpr(16)  # the fewest positions that a block can have


class Passes(NamedTuple):
    """Each of attention's three kernels has its own tiles.

    `m` counts the positions that a program keeps, and `n` those that it loads in each step of its loop.
    """

    forward: Tiles
    by_queries: Tiles
    by_keys: Tiles
    dv_first: bool = False  # compute dv before dS; this is faster only where it saves spilling registers


def _uniform(tiles: Tiles) -> Passes:
    return Passes(tiles, tiles, tiles)


def passes_for(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Passes:
    """Choose the tiles for these inputs by their dtype, head width, length and card."""
    width = max(sum(part_widths(x.shape[3])) for x in (q, v))
    if q.element_size() == 4:  # an fp32 product is three TF32 products, which need more room
        if width <= 64:
            return _uniform(Tiles(64, 32, stages=2))
        return _uniform(Tiles(32, 16, warps=2, stages=1) if width <= 160 else Tiles(16, 32, stages=1))
    if not is_hopper(q.device):  # these fit the smallest cards' 99 kB, and have not been timed
        if width <= 64:
            return Passes(Tiles(128, 64), Tiles(64, 64), Tiles(64, 32))
        if width <= 160:
            return Passes(Tiles(64, 32), Tiles(64, 32, stages=2), Tiles(64, 16, stages=2))
        return _uniform(Tiles(32, 32, stages=2))
    if max(q.shape[2], k.shape[2]) < LONG:  # building TMA descriptors would cost more time than TMA saves
        fills_gpu = q.shape[0] * q.shape[1] > multiprocessors(q.device)
        return _short_passes(width, causal, fills_gpu)
    return _long_passes(width, causal, q.dtype == torch.bfloat16)


def _short_passes(width: int, causal: bool, fills_gpu: bool) -> Passes:
    tiles = partial(Tiles, early=not causal)
    if width <= 64:
        return Passes(tiles(64, 64), tiles(128, 64), tiles(64, 64))
    if width <= 128:
        return Passes(tiles(64, 64), tiles(64, 64, stages=2), tiles(64, 32))
    if width <= 160:
        forward = tiles(128, 32, warps=8, registers=128) if fills_gpu else tiles(64, 64, stages=2)
        return Passes(forward, tiles(64, 64, stages=2), tiles(64, 32))
    return Passes(Tiles(128, 64, warps=8, stages=2), Tiles(64, 32), Tiles(64, 64, warps=8, stages=2))


def _long_passes(width: int, causal: bool, is_bf16: bool) -> Passes:
    tiles = partial(Tiles, tma=True)
    forward = partial(tiles, fixed_reference=is_bf16)  # weights above 1 could overflow fp16
    if width <= 64:
        return Passes(forward(128, 64) if is_bf16 else forward(64, 128), tiles(128, 64), tiles(64, 64))
    by_keys = tiles(64, 32) if causal else tiles(64, 64, stages=2)  # to avoid spills
    if width <= 128:
        return Passes(forward(64, 64), tiles(64, 64, stages=2), by_keys)
    if width <= 160:
        by_queries = tiles(64, 64, stages=2)
        return Passes(forward(128, 32, warps=8, registers=128), by_queries, by_keys, dv_first=not causal)
    return Passes(forward(128, 32, warps=8, stages=4), tiles(64, 32), tiles(64, 64, warps=8, stages=2))


def edge_blocks(tiles: Tiles, only_length: int | None = None) -> dict[str, int]:
    """Return the kernel options EARLY and LATE: the sizes of two blocks that cover the edge, or 0 for none.

    The early block is loaded together with the loop's first blocks, which matters for short sequences. The
    late one is behind a branch, which lets it share memory and registers with the loop. It must follow the
    loop, or the assembler makes each product wait for the one before. If the kernel is compiled for one
    length, `only_length`, it gets the smallest block that covers that length's edge.
    """
    if only_length is None:
        return {"EARLY": NARROW.value if tiles.early else 0, "LATE": tiles.n}
    left_over = only_length % tiles.n
    size = block_for(left_over, least=NARROW.value) if left_over else 0
    is_early = size == NARROW.value
    return {"EARLY": size if is_early else 0, "LATE": 0 if is_early else size}


@triton.jit
def program_block(
    length: tl.tensor, n_heads: tl.tensor, BLOCK: tl.constexpr, LAST_FIRST: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return this program's batch, head and first position.

    `LAST_FIRST` reverses the order of the blocks, so that the causal blocks with the most work start first.
    """
    blocks = tl.cdiv(length, BLOCK)
    sequence, block = tl.program_id(0) // blocks, tl.program_id(0) % blocks
    return sequence // n_heads, sequence % n_heads, (blocks - 1 - block if LAST_FIRST else block) * BLOCK


@triton.jit
def count_keys(lengths_ptr: tl.tensor | None, batch: tl.tensor, n_keys: tl.tensor) -> tl.tensor:
    """Return how many keys of this sequence are not padding."""
    if lengths_ptr is not None:
        n_keys = tl.minimum(tl.maximum(tl.load(lengths_ptr + batch), 0), n_keys).to(tl.int32)
    return n_keys


@triton.jit
def last_key_seen(queries: tl.tensor, lead: tl.tensor, n_real: tl.tensor, CAUSAL: tl.constexpr) -> tl.tensor:
    """Return the last key that each query sees, or a negative number. `lead` is keys minus queries."""
    return tl.minimum(queries + lead, n_real - 1) if CAUSAL else tl.zeros_like(queries) + (n_real - 1)


@triton.jit
def key_bounds(
    first_query: tl.tensor,
    lead: tl.tensor,
    n_real: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return three key positions for a block of queries, given the number of keys that are not padding.

    They are the end of the whole blocks that need no mask, the start of the edge, and the end of the keys
    that any of these queries can see.
    """
    edge = n_real // BLOCK_N * BLOCK_N
    unmasked_end, end = edge, n_real
    if CAUSAL:
        seen_by_first = first_query + 1 + lead
        unmasked_end = tl.minimum(tl.maximum(seen_by_first, 0) // BLOCK_N * BLOCK_N, edge)
        end = tl.minimum(seen_by_first + BLOCK_M - 1, n_real)
    return unmasked_end, edge, end
