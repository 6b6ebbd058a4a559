"""This kernel computes attention. Each program keeps a block of queries, and loops over the keys.

Softmax may subtract any reference score from a query's scores. The usual choice is the highest so far, and
the sums are rescaled whenever that changes. With `fixed_reference`, the kernel saves both steps: it subtracts
the highest score among the first 16 keys. If a sum then leaves the range of fp32, which takes a score about
80 above the reference, the block is computed again in the usual way.
"""

import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._common.alignment import aligned
from tribe_kernels._common.heads import (
    Heads,
    Parts,
    add_weighted,
    heads_argument,
    inner_products,
    load_block,
    part_descriptors,
    position_pointers,
    scale_parts,
    store_parts,
    stream_parts,
    zero_parts,
)
from tribe_kernels._common.intrinsics import start_next_kernel, wait_for_previous_kernel
from tribe_kernels._common.layout import aligned_rows, cdiv, tma_can_access
from tribe_kernels._common.tiles import Tiles
from tribe_kernels.ops.attention.blocks import (
    LOG2_E,
    NARROW,
    count_keys,
    edge_blocks,
    key_bounds,
    last_key_seen,
    passes_for,
    program_block,
)

Sums = tuple[tl.tensor, tl.tensor, Parts]  # each query's reference score, sum of weights and sum of values

_SMALLEST_SCALE = 1e-30  # stands in for 0, which would turn a masked score of -inf into NaN
_LOWEST_SCORE = tl.constexpr(-3e38)  # finite, so that a block of masked keys adds 0 and not NaN
_SMALLEST_SUM, _LARGEST_SUM = tl.constexpr(2.0**-20), tl.constexpr(2.0**120)


@triton.jit
def _add_key_block(
    q: "Parts",
    k: "Parts",
    v: "Parts",
    visible: tl.tensor | None,
    scale: tl.tensor,
    sums: "Sums",
    FIXED: tl.constexpr,
) -> "Sums":
    """Return the sums with one more block of keys."""
    reference, weight_sum, totals = sums
    scores = inner_products(q, k)
    if visible is not None:
        scores = tl.where(visible, scores, float("-inf"))
    if FIXED:
        weights = tl.exp2(scores * scale - (reference * scale)[:, None])
    else:
        highest = tl.maximum(reference, tl.max(scores, 1))
        # Subtract before scaling. For huge scores, one rounding of the product would exceed exp2's range.
        weights, rescale = (
            tl.exp2((scores - highest[:, None]) * scale),
            tl.exp2((reference - highest) * scale),
        )
        reference, weight_sum, totals = highest, weight_sum * rescale, scale_parts(totals, rescale[:, None])
    return reference, weight_sum + tl.sum(weights, 1), add_weighted(totals, weights, v)


@triton.jit
def _add_masked_block(
    q: "Parts",
    source: "tuple[Heads, Heads, tl.tensor, tl.tensor, tl.tensor]",
    keys: tl.tensor,
    last_seen: tl.tensor,
    scale: tl.tensor,
    sums: "Sums",
    D: tl.constexpr,
    V: tl.constexpr,
    FIXED: tl.constexpr,
) -> "Sums":
    """Load keys that may reach into the padding or past the end, and add those that each query sees."""
    k, v, batch, head, n_real = source
    k_block, v_block = (
        load_block(k, batch, head, keys, n_real, D),
        load_block(v, batch, head, keys, n_real, V),
    )
    return _add_key_block(q, k_block, v_block, keys[None, :] <= last_seen[:, None], scale, sums, FIXED)  # type: ignore[no-any-return]


@triton.jit
def _is_out_of_range(sums: "Sums", sees_a_key: tl.tensor) -> tl.tensor:
    """Return whether a fixed reference has failed for any query. NaN counts as a failure."""
    _, weight_sum, totals = sums
    size = weight_sum
    for i in tl.static_range(len(totals)):
        size += tl.sum(tl.abs(totals[i]), 1)
    is_fine = (weight_sum > _SMALLEST_SUM) & (size < _LARGEST_SUM)
    return tl.max(tl.where(sees_a_key & ~is_fine, 1, 0)) > 0


@triton.jit(do_not_specialize=["n_heads", "n_queries", "n_keys"])
def _attention_kernel(
    q: "Heads",
    k: "Heads",
    v: "Heads",
    out: "Heads",
    lse_ptr: tl.tensor | None,
    lengths_ptr: tl.tensor | None,
    k_main: tl.tensor | None,
    k_tail: tl.tensor | None,
    v_main: tl.tensor | None,
    v_tail: tl.tensor | None,
    n_heads: tl.tensor,
    n_queries: tl.tensor,
    n_keys: tl.tensor,
    scale: tl.tensor,  # already multiplied by log2(e), and always positive
    D: tl.constexpr,
    V: tl.constexpr,
    OUT_WIDTH: tl.constexpr,
    GROUP: tl.constexpr,  # this many query heads share a key head
    CAUSAL: tl.constexpr,
    FIXED: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    EARLY: tl.constexpr,
    LATE: tl.constexpr,
    CHAINED: tl.constexpr = False,
) -> None:
    wait_for_previous_kernel(CHAINED)
    batch, head, first_query = program_block(n_queries, n_heads, BLOCK_M, CAUSAL)
    queries, key_head = first_query + tl.arange(0, BLOCK_M), head // GROUP
    lead, n_real = n_keys - n_queries, count_keys(lengths_ptr, batch, n_keys)
    last_seen = last_key_seen(queries, lead, n_real, CAUSAL)
    unmasked_end, edge, end = key_bounds(first_query, lead, n_real, BLOCK_M, BLOCK_N, CAUSAL)
    source = k, v, batch, key_head, n_real

    # If this is computed after the loop, registers spill when they are capped at 128.
    out_ptr = position_pointers(out, batch, head, queries[:, None])
    q_block = load_block(q, batch, head, queries, n_queries, D)
    lowest, zeros = tl.full((BLOCK_M,), _LOWEST_SCORE, tl.float32), tl.zeros((BLOCK_M,), tl.float32)
    reference = lowest
    if FIXED:
        keys = tl.arange(0, NARROW)
        scores = inner_products(q_block, load_block(k, batch, key_head, keys, n_real, D))
        reference = tl.max(tl.where(keys[None, :] <= last_seen[:, None], scores, _LOWEST_SCORE), 1)
        reference = tl.where(last_seen < 0, 0.0, reference)
    sums = reference, zeros, zero_parts(BLOCK_M, V)
    if EARLY:
        sums = _add_masked_block(
            q_block, source, edge + tl.arange(0, EARLY), last_seen, scale, sums, D, V, FIXED
        )
    for diagonal in tl.static_range(2 if CAUSAL else 1):
        for first in range(
            unmasked_end if diagonal else 0, tl.minimum(end, edge) if diagonal else unmasked_end, BLOCK_N
        ):
            k_block = stream_parts(k, k_main, k_tail, batch, key_head, first, BLOCK_N, D)
            v_block = stream_parts(v, v_main, v_tail, batch, key_head, first, BLOCK_N, V)
            visible = first + tl.arange(0, BLOCK_N)[None, :] <= last_seen[:, None] if diagonal else None
            sums = _add_key_block(q_block, k_block, v_block, visible, scale, sums, FIXED)
    if LATE:  # noqa: SIM102 (this test is made at compile time, the next at run time)
        if end > edge + EARLY:
            late_keys = edge + EARLY + tl.arange(0, LATE)
            sums = _add_masked_block(q_block, source, late_keys, last_seen, scale, sums, D, V, FIXED)
    if FIXED:  # noqa: SIM102
        if _is_out_of_range(sums, (last_seen >= 0) & (queries < n_queries)):
            sums = lowest, zeros, zero_parts(BLOCK_M, V)
            for start in range(0, end, 2 * NARROW):  # in small blocks, which need few registers
                more_keys = start + tl.arange(0, 2 * NARROW)
                sums = _add_masked_block(q_block, source, more_keys, last_seen, scale, sums, D, V, False)

    start_next_kernel(CHAINED)
    reference, weight_sum, totals = sums
    weight_sum = tl.where(last_seen < 0, 1.0, weight_sum)
    store_parts(
        out_ptr, queries[:, None] < n_queries, scale_parts(totals, 1 / weight_sum[:, None]), OUT_WIDTH
    )
    if lse_ptr is not None:
        lse = tl.where(last_seen < 0, float("-inf"), (reference * scale + tl.log2(weight_sum)) / LOG2_E)
        entries = (batch * n_heads + head).to(tl.int64) * n_queries + queries
        tl.store(lse_ptr + entries, lse, mask=queries < n_queries)


def attention_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float,
    key_lengths: Tensor | None,
    out: Tensor,
    lse: Tensor | None,
    tiles: Tiles | None = None,
) -> None:
    """Write softmax(scale·q·kᵀ)·v into `out`, and each query's logsumexp into `lse` if it is given.

    The shapes are those in `op.py`, and are not checked here. Views of a packed QKV product are read without
    a copy. `tiles` are for a caller whose length never changes: the kernel is compiled for that length.
    """
    if scale < 0:  # the kernel subtracts the highest score, which a negative scale would make the lowest
        q, scale = -q, -scale
    q, k, v = aligned_rows(q), aligned_rows(k), aligned_rows(v)
    (batch, n_heads, n_queries, head_dim), (_, n_key_heads, n_keys, _) = q.shape, k.shape
    only_length = n_keys if tiles and key_lengths is None else None
    tiles = tiles or passes_for(q, k, v, causal).forward
    tma = tiles.tma and tma_can_access(k, v)
    _attention_kernel[(batch * n_heads * cdiv(n_queries, tiles.m),)](
        *map(heads_argument, (q, k, v, out)),
        lse,
        None if key_lengths is None else aligned(key_lengths),
        *part_descriptors(k, tiles.n, tma),
        *part_descriptors(v, tiles.n, tma),
        n_heads,
        n_queries,
        n_keys,
        max(scale, _SMALLEST_SCALE) * LOG2_E.value,
        D=head_dim,
        V=v.shape[3],
        OUT_WIDTH=out.shape[3],
        GROUP=n_heads // n_key_heads,
        CAUSAL=causal,
        FIXED=tiles.fixed_reference,
        BLOCK_M=tiles.m,
        BLOCK_N=tiles.n,
        **edge_blocks(tiles, only_length),
        **tiles.launch_options(),
    )
