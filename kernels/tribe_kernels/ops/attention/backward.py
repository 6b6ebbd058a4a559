"""These kernels compute attention's gradients from the saved logsumexp, in two passes without atomics.

With P the softmax weights, let δ = Σ d_out∘out - d_lse and dS = P∘(d_out·vᵀ - δ).
The first pass, over blocks of queries, stores δ and computes dq = scale·dS·k.
The second, over blocks of keys, holds P and dS transposed and computes dk = scale·dSᵀ·q and dv = Pᵀ·d_out.
It sums over all the query heads that share a key head.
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
    load_parts,
    part_descriptors,
    position_pointers,
    scale_parts,
    store_parts,
    stream_parts,
    zero_parts,
)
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


@triton.jit
def _weights(
    a: "Parts", b: "Parts", lse: tl.tensor, visible: tl.tensor | None, scale: tl.tensor
) -> tl.tensor:
    """Recompute a block of softmax weights from the saved logsumexp."""
    weights = tl.exp2(inner_products(a, b) * (scale * LOG2_E) - lse * LOG2_E)
    if visible is not None:
        weights = tl.where(visible, weights, 0.0)
    return weights


@triton.jit
def _add_key_block(
    resident: "tuple[Parts, Parts, tl.tensor, tl.tensor]",
    k: "Parts",
    v: "Parts",
    visible: tl.tensor | None,
    scale: tl.tensor,
    dq: "Parts",
) -> "Parts":
    """Add one block of keys' terms to dq."""
    q, d_out, lse, delta = resident
    weights = _weights(q, k, lse[:, None], visible, scale)
    return add_weighted(dq, weights * (inner_products(d_out, v) - delta[:, None]), k)  # type: ignore[no-any-return]


@triton.jit
def _add_edge_keys(
    resident: "tuple[Parts, Parts, tl.tensor, tl.tensor]",
    source: "tuple[Heads, Heads, tl.tensor, tl.tensor, tl.tensor]",
    keys: tl.tensor,
    last_seen: tl.tensor,
    scale: tl.tensor,
    dq: "Parts",
    D: tl.constexpr,
    V: tl.constexpr,
) -> "Parts":
    """Load keys that may reach into the padding or past the end, and add their terms to dq."""
    k, v, batch, head, n_real = source
    k_block, v_block = (
        load_block(k, batch, head, keys, n_real, D),
        load_block(v, batch, head, keys, n_real, V),
    )
    return _add_key_block(resident, k_block, v_block, keys[None, :] <= last_seen[:, None], scale, dq)  # type: ignore[no-any-return]


@triton.jit(do_not_specialize=["n_heads", "n_queries", "n_keys"])
def _by_queries_kernel(
    q: "Heads",
    k: "Heads",
    v: "Heads",
    d_out: "Heads",
    out: "Heads",
    dq: "Heads",
    d_lse_ptr: tl.tensor | None,
    lse_ptr: tl.tensor,
    delta_ptr: tl.tensor,
    lengths_ptr: tl.tensor | None,
    k_main: tl.tensor | None,
    k_tail: tl.tensor | None,
    v_main: tl.tensor | None,
    v_tail: tl.tensor | None,
    n_heads: tl.tensor,
    n_queries: tl.tensor,
    n_keys: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    V: tl.constexpr,
    DK_WIDTH: tl.constexpr,
    DV_WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    EARLY: tl.constexpr,
    LATE: tl.constexpr,
) -> None:
    batch, head, first_query = program_block(n_queries, n_heads, BLOCK_M, CAUSAL)
    rows, key_head = first_query + tl.arange(0, BLOCK_M), head // GROUP
    lead, n_real = n_keys - n_queries, count_keys(lengths_ptr, batch, n_keys)
    last_seen = last_key_seen(rows, lead, n_real, CAUSAL)
    unmasked_end, edge, end = key_bounds(first_query, lead, n_real, BLOCK_M, BLOCK_N, CAUSAL)
    entries = (batch * n_heads + head).to(tl.int64) * n_queries + rows
    # The incoming gradient of a query without keys is often NaN, so it is not loaded.
    has_keys = (rows < n_queries) & (last_seen >= 0)

    q_block = load_block(q, batch, head, rows, n_queries, D)
    d_out_block = load_parts(position_pointers(d_out, batch, head, rows[:, None]), has_keys[:, None], V)
    out_block = load_block(out, batch, head, rows, n_queries, V)
    lse = tl.load(lse_ptr + entries, mask=has_keys, other=0.0)
    delta = tl.zeros((BLOCK_M,), tl.float32)
    for i in tl.static_range(len(out_block)):
        delta += tl.sum(out_block[i].to(tl.float32) * d_out_block[i].to(tl.float32), 1)
    if d_lse_ptr is not None:
        delta -= tl.load(d_lse_ptr + entries, mask=has_keys, other=0.0)
    tl.store(delta_ptr + entries, delta, mask=rows < n_queries)

    resident, totals = (q_block, d_out_block, lse, delta), zero_parts(BLOCK_M, D)
    source = k, v, batch, key_head, n_real
    if EARLY:
        totals = _add_edge_keys(resident, source, edge + tl.arange(0, EARLY), last_seen, scale, totals, D, V)
    for diagonal in tl.static_range(2 if CAUSAL else 1):
        for first in range(
            unmasked_end if diagonal else 0, tl.minimum(end, edge) if diagonal else unmasked_end, BLOCK_N
        ):
            k_block = stream_parts(k, k_main, k_tail, batch, key_head, first, BLOCK_N, D)
            v_block = stream_parts(v, v_main, v_tail, batch, key_head, first, BLOCK_N, V)
            visible = first + tl.arange(0, BLOCK_N)[None, :] <= last_seen[:, None] if diagonal else None
            totals = _add_key_block(resident, k_block, v_block, visible, scale, totals)
    if end > edge + EARLY:
        keys = edge + EARLY + tl.arange(0, LATE)
        totals = _add_edge_keys(resident, source, keys, last_seen, scale, totals, D, V)
    dq_ptr = position_pointers(dq, batch, head, rows[:, None])
    store_parts(dq_ptr, rows[:, None] < n_queries, scale_parts(totals, scale), DK_WIDTH)


@triton.jit
def _add_query_block(
    resident: "tuple[Parts, Parts]",
    q: "Parts",
    d_out: "Parts",
    lse: tl.tensor,
    delta: tl.tensor,
    visible: tl.tensor | None,
    scale: tl.tensor,
    dk: "Parts",
    dv: "Parts",
    DV_FIRST: tl.constexpr,
) -> tuple["Parts", "Parts"]:
    """Add one block of queries' terms to dk and dv."""
    k, v = resident
    weights = _weights(k, q, lse[None, :], visible, scale)  # [keys, queries]
    if DV_FIRST:
        dv = add_weighted(dv, weights, d_out)
        d_weights = inner_products(v, d_out)
    else:
        d_weights = inner_products(v, d_out)
        dv = add_weighted(dv, weights, d_out)
    return add_weighted(dk, weights * (d_weights - delta[None, :]), q), dv


@triton.jit
def _add_edge_queries(
    resident: "tuple[Parts, Parts]",
    source: "tuple[Heads, Heads, tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]",
    rows: tl.tensor,
    first_to_see: tl.tensor | None,
    scale: tl.tensor,
    dk: "Parts",
    dv: "Parts",
    D: tl.constexpr,
    V: tl.constexpr,
    DV_FIRST: tl.constexpr,
) -> tuple["Parts", "Parts"]:
    """Load queries that may reach past the end, and add their terms to dk and dv."""
    q, d_out, lse_ptr, delta_ptr, batch, head, n_queries = source
    visible = rows[None, :] < n_queries  # their zeros would give NaN with an infinite key
    if first_to_see is not None:
        visible &= rows[None, :] >= first_to_see
    return _add_query_block(  # type: ignore[no-any-return]
        resident,
        load_block(q, batch, head, rows, n_queries, D),
        load_block(d_out, batch, head, rows, n_queries, V),
        tl.load(lse_ptr + rows, mask=rows < n_queries, other=0.0),
        tl.load(delta_ptr + rows, mask=rows < n_queries, other=0.0),
        visible,
        scale,
        dk,
        dv,
        DV_FIRST,
    )


@triton.jit
def _store_key_gradients(
    rows_ptr: tl.tensor,
    keys: tl.tensor,
    n_real: tl.tensor,
    n_keys: tl.tensor,
    parts: "Parts",
    WIDTH: tl.constexpr,
) -> None:
    """Store the gradients of a block of keys or values, with zeros for padding."""
    kept = ()
    for i in tl.static_range(len(parts)):
        kept += (tl.where(keys < n_real, parts[i], 0.0),)  # type: ignore[assignment]
    store_parts(rows_ptr, keys < n_keys, kept, WIDTH)


@triton.jit(do_not_specialize=["n_heads", "n_queries", "n_keys"])
def _by_keys_kernel(
    q: "Heads",
    k: "Heads",
    v: "Heads",
    d_out: "Heads",
    dk: "Heads",
    dv: "Heads",
    lse_ptr: tl.tensor,
    delta_ptr: tl.tensor,
    lengths_ptr: tl.tensor | None,
    q_main: tl.tensor | None,
    q_tail: tl.tensor | None,
    d_out_main: tl.tensor | None,
    d_out_tail: tl.tensor | None,
    n_heads: tl.tensor,
    n_queries: tl.tensor,
    n_keys: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    V: tl.constexpr,
    DK_WIDTH: tl.constexpr,
    DV_WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    EARLY: tl.constexpr,
    LATE: tl.constexpr,
    DV_FIRST: tl.constexpr,
) -> None:
    HALF: tl.constexpr = LATE // 2 if LATE > NARROW else LATE
    batch, key_head, first_key = program_block(n_keys, n_heads // GROUP, BLOCK_M, False)
    rows, n_real = first_key + tl.arange(0, BLOCK_M), count_keys(lengths_ptr, batch, n_keys)
    keys = rows[:, None]
    first_to_see = keys + (n_queries - n_keys) if CAUSAL else None
    # Queries from `start` on see some of these keys, and those from `unmasked_start` on see them all. Earlier
    # ones are never loaded, because the incoming gradient of a query without keys is often NaN.
    start = tl.maximum(first_key + n_queries - n_keys, 0) if CAUSAL else 0
    if lengths_ptr is not None:
        start = tl.where(first_key < n_real, start, n_queries)  # a block of padding has nothing to do
    edge = start + (n_queries - start) // BLOCK_N * BLOCK_N
    unmasked_start = tl.minimum(start + tl.cdiv(BLOCK_M, BLOCK_N) * BLOCK_N, edge) if CAUSAL else start

    resident = (
        load_block(k, batch, key_head, rows, n_real, D),
        load_block(v, batch, key_head, rows, n_real, V),
    )
    k_totals, v_totals = zero_parts(BLOCK_M, D), zero_parts(BLOCK_M, V)
    for member in tl.range(GROUP, disable_licm=True):  # values hoisted out of this loop would spill
        head = key_head * GROUP + member
        sequence = (batch * n_heads + head).to(tl.int64) * n_queries
        source = q, d_out, lse_ptr + sequence, delta_ptr + sequence, batch, head, n_queries
        if EARLY:
            early = edge + tl.arange(0, EARLY)
            k_totals, v_totals = _add_edge_queries(
                resident, source, early, first_to_see, scale, k_totals, v_totals, D, V, DV_FIRST
            )
        for diagonal in tl.static_range(2 if CAUSAL else 1):
            for first in range(
                start if diagonal else unmasked_start, unmasked_start if diagonal else edge, BLOCK_N
            ):
                queries = first + tl.arange(0, BLOCK_N)
                k_totals, v_totals = _add_query_block(
                    resident,
                    stream_parts(q, q_main, q_tail, batch, head, first, BLOCK_N, D),
                    stream_parts(d_out, d_out_main, d_out_tail, batch, head, first, BLOCK_N, V),
                    tl.load(lse_ptr + sequence + queries),
                    tl.load(delta_ptr + sequence + queries),
                    queries[None, :] >= first_to_see if diagonal else None,
                    scale,
                    k_totals,
                    v_totals,
                    DV_FIRST,
                )
        # In two halves, the late block needs no more registers than the loop.
        for rest in tl.range(edge + EARLY, n_queries, HALF, num_stages=1, disable_licm=True):
            late = rest + tl.arange(0, HALF)
            k_totals, v_totals = _add_edge_queries(
                resident, source, late, first_to_see, scale, k_totals, v_totals, D, V, DV_FIRST
            )
    dk_ptr, dv_ptr = (
        position_pointers(dk, batch, key_head, keys),
        position_pointers(dv, batch, key_head, keys),
    )
    _store_key_gradients(dk_ptr, keys, n_real, n_keys, scale_parts(k_totals, scale), DK_WIDTH)
    _store_key_gradients(dv_ptr, keys, n_real, n_keys, v_totals, DV_WIDTH)


def attention_backward(
    d_out: Tensor,
    d_lse: Tensor | None,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    causal: bool,
    scale: float,
    key_lengths: Tensor | None,
    dq: Tensor,
    dk: Tensor,
    dv: Tensor,
) -> None:
    """Write the gradients of q, k and v into `dq`, `dk` and `dv`."""
    d_out, q, k, v, out = map(aligned_rows, (d_out, q, k, v, out))
    (batch, n_heads, n_queries, head_dim), (_, n_key_heads, n_keys, _) = q.shape, k.shape
    lse, delta = lse.contiguous(), lse.new_empty(lse.shape)
    d_lse, key_lengths = (None if x is None else aligned(x) for x in (d_lse, key_lengths))

    def launch(
        kernel: triton.JITFunction,
        tiles: Tiles,
        kept: Tensor,
        looped: tuple[Tensor, Tensor],
        *arguments: object,
        **options: bool,
    ) -> None:
        tma = tiles.tma and tma_can_access(*looped)
        kernel[(batch * kept.shape[1] * cdiv(kept.shape[2], tiles.m),)](
            *map(heads_argument, (q, k, v, d_out)),
            *arguments,
            lse,
            delta,
            key_lengths,
            *part_descriptors(looped[0], tiles.n, tma),
            *part_descriptors(looped[1], tiles.n, tma),
            n_heads,
            n_queries,
            n_keys,
            scale,
            D=head_dim,
            V=v.shape[3],
            DK_WIDTH=dk.shape[3],
            DV_WIDTH=dv.shape[3],
            GROUP=n_heads // n_key_heads,
            CAUSAL=causal,
            BLOCK_M=tiles.m,
            BLOCK_N=tiles.n,
            **options,
            **edge_blocks(tiles),
            **tiles.launch_options(),
        )

    passes = passes_for(q, k, v, causal)
    launch(_by_queries_kernel, passes.by_queries, q, (k, v), heads_argument(out), heads_argument(dq), d_lse)
    gradients = heads_argument(dk), heads_argument(dv)
    launch(_by_keys_kernel, passes.by_keys, k, (q, d_out), *gradients, DV_FIRST=passes.dv_first)
