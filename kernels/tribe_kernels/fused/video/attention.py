"""This kernel computes attention over many tokens with narrow heads.

With 64 channels, the softmax costs as much as the products. Flash attention tracks each query's largest
score so far, and rescales its sums whenever that changes. This kernel saves both steps. Each query subtracts
one fixed reference score: its largest score among the keys next to it. Where those of a whole tile are near
zero, not even that is subtracted.

Softmax weights can then be far above 1, so they and the values are bf16, which has the range of fp32. Queries
and keys can stay in fp16. If a weight is above 2^100, its tile is computed again
from the true maxima, so the result is right for any scores. On the published ViT-L, the largest weight seen
against the reference score was 2^33.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from tribe_kernels._common.product import accumulate
from tribe_kernels._common.tiles import Tiles, is_hopper
from tribe_kernels.fused.video.fp8_reference import ROWS_PER_SCALE
from tribe_kernels.fused.video.rope import check_tables, rotate_pairs

# Two programs fit on a multiprocessor, so one can compute its softmax during the other's products.
TILES = Tiles(128, 64)
HEAD_DIM = 64
_ROWS_PER_SCALE = tl.constexpr(ROWS_PER_SCALE)  # a multiple of both sides of a tile
_LARGEST_SUM = tl.constexpr(2.0**100)  # this leaves room for values of up to 2^27
_NEAR_ZERO = tl.constexpr(40.0)  # as a power of 2


@triton.jit
def _scores(
    queries: tl.tensor,
    k: tl.tensor,
    first: tl.tensor,
    column: tl.tensor,
    scale: tl.tensor,
    k_scales: tl.tensor | None,
) -> tl.tensor:
    """Return the scores of one block of keys, scaled for an exponential in base 2."""
    scores = accumulate(queries, k.load([first, column]).T, None).to(tl.float32)
    if k_scales is not None:  # other queries have been scaled already
        scores *= scale * tl.load(k_scales + first // _ROWS_PER_SCALE)
    return scores


@triton.jit
def _weighted_sums(
    queries: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    column: tl.tensor,
    reference: tl.tensor | None,
    scale: tl.tensor,
    k_scales: tl.tensor | None,
    ROWS: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return each query's weighted sum of the values, and the sum of its weights."""
    mixed, total = tl.zeros(queries.shape, tl.float32), tl.zeros((queries.shape[0],), tl.float32)
    for first in range(0, ROWS, BLOCK_N):
        scores = _scores(queries, k, first, column, scale, k_scales)
        weights = tl.exp2(scores if reference is None else scores - reference[:, None])
        total += tl.sum(weights, 1)
        mixed = accumulate(weights.to(v.dtype), v.load([first, column]), mixed)
    return mixed, total


@triton.jit
def _attention_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    cos_ptr: tl.tensor | None,
    sin_ptr: tl.tensor | None,
    q_scales: tl.tensor | None,
    k_scales: tl.tensor | None,
    out_ptr: tl.tensor,
    scale: tl.tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    row, head = tl.program_id(0) * BLOCK_M, tl.program_id(1)
    column, rows, channels = head * D, row + tl.arange(0, BLOCK_M)[:, None], tl.arange(0, D)[None, :]
    queries = q.load([row, column])
    if q_scales is not None:
        scale *= tl.load(q_scales + head * (ROWS // _ROWS_PER_SCALE) + row // _ROWS_PER_SCALE)
        k_scales += head * (ROWS // _ROWS_PER_SCALE)
    else:
        cos, sin = tl.load(cos_ptr + rows * D + channels), tl.load(sin_ptr + rows * D + channels)
        queries = (rotate_pairs(queries.to(tl.float32), cos, sin) * scale).to(q.dtype)
    reference = tl.max(_scores(queries, k, row, column, scale, k_scales), 1)
    # With int8, subtracting is free: it is part of the instruction that scales a score.
    if q_scales is None and tl.max(tl.abs(reference)) < _NEAR_ZERO:
        mixed, total = _weighted_sums(queries, k, v, column, None, scale, k_scales, ROWS, BLOCK_N)
    else:
        mixed, total = _weighted_sums(queries, k, v, column, reference, scale, k_scales, ROWS, BLOCK_N)
    if tl.max(total) > _LARGEST_SUM:
        for first in range(0, ROWS, BLOCK_N):
            reference = tl.maximum(reference, tl.max(_scores(queries, k, first, column, scale, k_scales), 1))
        mixed, total = _weighted_sums(queries, k, v, column, reference, scale, k_scales, ROWS, BLOCK_N)
    tl.store(out_ptr + rows.to(tl.int64) * WIDTH + column + channels, mixed / total[:, None])


def supports(rows: int, head_dim: int) -> bool:
    """Return whether the kernel can handle this many tokens and this head width."""
    return head_dim == HEAD_DIM and rows % TILES.m == 0


def is_preferred(x: Tensor, head_dim: int) -> bool:
    """Return whether to use this kernel instead of PyTorch's attention, for the tokens in x [rows, ...].

    It is used only where it has been timed against PyTorch's: on sm_90, in 16 bits, with heads of 64.
    """
    return x.element_size() == 2 and is_hopper(x.device) and supports(len(x), head_dim)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dtype: torch.dtype,
    *,
    tables: tuple[Tensor, Tensor] | None = None,
    scales: Tensor | None = None,
) -> Tensor:
    """Return attention in `dtype` over q, k and v, each [rows, heads · 64] with any stride between rows.

    v must be bf16, or fp32 in Triton's interpreter. Floating-point queries are first rotated by RoPE's
    `tables`, (cos, sin). Or q and k are int8, with the `scales` that `rope.rotate_to_int8` returns.
    """
    rows, width = q.shape
    if (
        not (q.shape == k.shape == v.shape and supports(rows, HEAD_DIM))
        or width % HEAD_DIM
        or v.dtype == torch.float16
    ):
        raise ValueError(
            f"q, k and v must all be [rows, heads x {HEAD_DIM}] with rows a multiple of {TILES.m}, "
            "and v must not be fp16; "
            f"got {list(q.shape)}, {list(k.shape)} and {list(v.shape)} in {v.dtype}"
        )
    if (q.dtype == torch.int8) != (scales is not None) or (tables is None) == (scales is None):
        raise ValueError(f"give scales for int8 queries and keys, and tables for others; q is {q.dtype}")
    if tables:
        check_tables(*tables, rows, HEAD_DIM)
    shape = (2, width // HEAD_DIM, rows // ROWS_PER_SCALE)
    if scales is not None and not (scales.shape == shape and scales.is_contiguous()):
        raise ValueError(f"expected contiguous scales {list(shape)}, got {list(scales.shape)}")
    out = q.new_empty(rows, width, dtype=dtype)
    _attention_kernel[(rows // TILES.m, width // HEAD_DIM)](
        TensorDescriptor.from_tensor(q, [TILES.m, HEAD_DIM]),
        TensorDescriptor.from_tensor(k, [TILES.n, HEAD_DIM]),
        TensorDescriptor.from_tensor(v, [TILES.n, HEAD_DIM]),
        *(tables or (None, None)),
        *((None, None) if scales is None else scales),
        out,
        math.log2(math.e) / math.sqrt(HEAD_DIM),
        ROWS=rows,
        WIDTH=width,
        D=HEAD_DIM,
        BLOCK_M=TILES.m,
        BLOCK_N=TILES.n,
        **TILES.launch_options(),
    )
    return out
