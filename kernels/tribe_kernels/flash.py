"""Attention by online softmax: out = softmax(scale·q·kᵀ)·v.

q and out are [B, H, M, D], k and v [B, H, N, D], each with any strides but a contiguous last axis.
Blocks must be powers of two wide, so a head is read as a main and a tail block: 144 is 128 + 16.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._product import accumulate
from tribe_kernels.tiles import Tiles

# Quoted where they annotate kernels, because Triton would try to compile a bare name.
Strides = tuple[tl.tensor, tl.tensor, tl.tensor]  # batch, head, position
Pair = tuple[tl.tensor, tl.tensor]  # the main and the tail block


@triton.jit
def _load_heads(
    rows_ptr: tl.tensor, inside: tl.tensor, D: tl.constexpr, MAIN: tl.constexpr, TAIL: tl.constexpr
) -> "Pair":
    main_channels = tl.arange(0, MAIN)[None, :]
    main = tl.load(rows_ptr + main_channels, mask=inside & (main_channels < D), other=0.0)
    tail = main  # unused without a tail
    if TAIL:
        tail_channels = MAIN + tl.arange(0, TAIL)[None, :]
        tail = tl.load(rows_ptr + tail_channels, mask=inside & (tail_channels < D), other=0.0)
    return main, tail


@triton.jit
def _absorb(
    q: "Pair",
    k: "Pair",
    v: "Pair",
    visible: tl.tensor | None,
    scale: tl.tensor,
    peak: tl.tensor,
    mass: tl.tensor,
    main: tl.tensor,
    tail: tl.tensor,
    TAIL: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Add a block of keys to each query's highest score, sum of weights and weighted sum of values."""
    scores = accumulate(q[0], k[0].T, None)
    if TAIL:
        scores = accumulate(q[1], k[1].T, scores)
    if visible is not None:
        scores = tl.where(visible, scores, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - new_peak[:, None])
    fade = tl.exp2(peak - new_peak)
    mass = mass * fade + tl.sum(weights, 1)
    weights = weights.to(v[0].dtype)
    main = accumulate(weights, v[0], main * fade[:, None])
    if TAIL:
        tail = accumulate(weights, v[1], tail * fade[:, None])
    return new_peak, mass, main, tail


@triton.jit(do_not_specialize=["n_heads", "n_queries", "n_keys"])
def _attention_kernel(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    out_ptr: tl.tensor,
    q_strides: "Strides",
    k_strides: "Strides",
    v_strides: "Strides",
    out_strides: "Strides",
    n_heads: tl.tensor,
    n_queries: tl.tensor,
    n_keys: tl.tensor,
    scale: tl.tensor,  # times log2(e)
    D: tl.constexpr,
    MAIN: tl.constexpr,
    TAIL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    EDGE: tl.constexpr,  # a block just wide enough for the keys that fill no whole one
) -> None:
    query_blocks = tl.cdiv(n_queries, BLOCK_M)
    sequence = tl.program_id(0) // query_blocks
    batch, head = (sequence // n_heads).to(tl.int64), (sequence % n_heads).to(tl.int64)
    queries = tl.program_id(0) % query_blocks * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    q_ptr += batch * q_strides[0] + head * q_strides[1] + queries.to(tl.int64) * q_strides[2]
    out_ptr += batch * out_strides[0] + head * out_strides[1] + queries.to(tl.int64) * out_strides[2]
    k_ptr += batch * k_strides[0] + head * k_strides[1]
    v_ptr += batch * v_strides[0] + head * v_strides[1]

    q = _load_heads(q_ptr, queries < n_queries, D, MAIN, TAIL)
    peak = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    mass = tl.zeros((BLOCK_M,), tl.float32)
    main = tl.zeros((BLOCK_M, MAIN), tl.float32)
    tail = tl.zeros((BLOCK_M, TAIL if TAIL else 1), tl.float32)
    whole = n_keys // BLOCK_N * BLOCK_N
    if EDGE:  # first, so that its loads are in flight together with q's
        edge = (whole + tl.arange(0, EDGE)).to(tl.int64)
        k = _load_heads(k_ptr + edge[:, None] * k_strides[2], edge[:, None] < n_keys, D, MAIN, TAIL)
        v = _load_heads(v_ptr + edge[:, None] * v_strides[2], edge[:, None] < n_keys, D, MAIN, TAIL)
        peak, mass, main, tail = _absorb(q, k, v, edge[None, :] < n_keys, scale, peak, mass, main, tail, TAIL)
    for first in range(0, whole, BLOCK_N):
        keys = tl.cast(first, tl.int64) + tl.arange(0, BLOCK_N)[:, None]
        everything = tl.full((BLOCK_N, 1), True, tl.int1)
        k_block = _load_heads(k_ptr + keys * k_strides[2], everything, D, MAIN, TAIL)
        v_block = _load_heads(v_ptr + keys * v_strides[2], everything, D, MAIN, TAIL)
        peak, mass, main, tail = _absorb(q, k_block, v_block, None, scale, peak, mass, main, tail, TAIL)

    share = 1 / mass[:, None]
    main_channels = tl.arange(0, MAIN)[None, :]
    tl.store(out_ptr + main_channels, main * share, mask=(queries < n_queries) & (main_channels < D))
    if TAIL:
        tail_channels = MAIN + tl.arange(0, TAIL)[None, :]
        tl.store(out_ptr + tail_channels, tail * share, mask=(queries < n_queries) & (tail_channels < D))


def _block_for(size: int) -> int:
    """The narrowest block that `tl.dot` takes and that holds `size`, or 0 for nothing."""
    return max(16, triton.next_power_of_2(size)) if size > 0 else 0


def flash_attention(q: Tensor, k: Tensor, v: Tensor, *, tiles: Tiles) -> Tensor:
    """Attention without a mask. The result is stored as [B, M, H, D], so merging heads copies nothing."""
    if q.ndim != 4 or k.shape != v.shape or k.shape[:2] + k.shape[3:] != q.shape[:2] + q.shape[3:]:
        shapes = ", ".join(str(list(x.shape)) for x in (q, k, v))
        raise ValueError(f"expected q [B, H, M, D] and k, v [B, H, N, D], got {shapes}")
    if any(x.stride(3) != 1 for x in (q, k, v)):
        raise ValueError("the last axis of q, k and v must be contiguous")
    batch, n_heads, n_queries, head_dim = q.shape
    n_keys = k.shape[2]
    out = q.new_empty(batch, n_queries, n_heads, head_dim).transpose(1, 2)
    main = _block_for(head_dim // 2 + 1)
    _attention_kernel[(batch * n_heads * triton.cdiv(n_queries, tiles.m),)](
        q,
        k,
        v,
        out,
        *(x.stride()[:3] for x in (q, k, v, out)),
        n_heads,
        n_queries,
        n_keys,
        math.log2(math.e) / math.sqrt(head_dim),
        D=head_dim,
        MAIN=main,
        TAIL=_block_for(head_dim - main),
        BLOCK_M=tiles.m,
        BLOCK_N=tiles.n,
        EDGE=_block_for(n_keys % tiles.n),
        **tiles.launch_options(),
    )
    return out


def flash_attention_reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]), dim=-1) @ v
