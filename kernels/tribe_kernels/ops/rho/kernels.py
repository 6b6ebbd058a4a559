"""These kernels compute rho routing and the gradient of its query.

The forward pass is one launch, in which each program either reads for a source or updates a target.
A state is read once per edge. To keep those repeated reads in the L2 cache, the programs go through all the
nodes for one block of columns before they start on the next block.
"""

import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._common.alignment import aligned
from tribe_kernels._common.layout import block_for, cdiv
from tribe_kernels._common.product import accumulate
from tribe_kernels._common.tiles import Tiles

# Kernels put this annotation in quotes, because Triton would try to compile a bare name.
Csr = tuple[tl.tensor, tl.tensor, tl.tensor]  # offsets, neighbours, and how many neighbours
Lists = tuple[tl.tensor, tl.tensor]  # without the count: in a tuple, Triton would specialise on its value


@triton.jit
def _edge_range(edges: "Csr", node: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the start and end of a node's edges, clamped to the list."""
    start, end = tl.load(edges[0] + node), tl.load(edges[0] + node + 1)
    return tl.maximum(start, 0), tl.minimum(end, edges[2])


@triton.jit
def _follow_edge(
    edges: "Csr", edge: tl.tensor, end: tl.tensor, n_nodes: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the node that an edge leads to, and whether that node exists."""
    node = tl.maximum(tl.load(edges[1] + edge, mask=edge < end, other=0), 0)
    return node.to(tl.int64), (edge < end) & (node < n_nodes)


@triton.jit
def _sum_states(
    factor: tl.tensor,
    cells_ptr: tl.tensor,  # a tile of the first target's state
    inside: tl.tensor,
    edges: "Csr",
    source: tl.tensor,
    n_targets: tl.tensor,
    SIZE: tl.constexpr,
    TOGETHER: tl.constexpr,  # how many loads are in flight at once
) -> tl.tensor:
    """Return `factor` times the sum of one tile of state over a source's targets."""
    start, end = _edge_range(edges, source)
    total, n_edges = tl.zeros(cells_ptr.shape, tl.float32), 0
    for first in range(start, end, TOGETHER):
        for i in tl.static_range(TOGETHER):
            target, exists = _follow_edge(edges, first + i, end, n_targets)
            total += tl.load(cells_ptr + target * SIZE, mask=tl.where(exists, inside, False), other=0.0).to(
                tl.float32
            )
            n_edges += tl.where(exists, 1, 0)
    return tl.where(n_edges > 0, total * factor.to(tl.float32), 0.0)  # zero even if the factor is NaN


@triton.jit(do_not_specialize=["n_reads", "n_writes", "n_sources", "n_targets"])
def _route_kernel(
    query_ptr: tl.tensor,
    value_ptr: tl.tensor,
    rho_ptr: tl.tensor,
    context_ptr: tl.tensor,
    next_ptr: tl.tensor,
    read_lists: "Lists",
    n_reads: tl.tensor,
    write_lists: "Lists",
    n_writes: tl.tensor,
    decay: tl.tensor,
    n_sources: tl.tensor,
    n_targets: tl.tensor,
    L: tl.constexpr,
    E: tl.constexpr,
    BLOCK_L: tl.constexpr,
    BLOCK_E: tl.constexpr,
    TOGETHER: tl.constexpr,
    SOURCES: tl.constexpr,  # sources whose outer products are summed by one `tl.dot`
) -> None:
    reads, writes = (read_lists[0], read_lists[1], n_reads), (write_lists[0], write_lists[1], n_writes)
    blocks: tl.constexpr = (E + BLOCK_E - 1) // BLOCK_E
    sweep, node = tl.program_id(0) // (n_sources + n_targets), tl.program_id(0) % (n_sources + n_targets)
    batch, columns = (sweep // blocks).to(tl.int64), sweep % blocks * BLOCK_E + tl.arange(0, BLOCK_E)
    query_ptr += batch * n_sources * L
    if node < n_targets:
        start, end = _edge_range(writes, node)
        value_ptr += batch * n_sources * E
        for top in range(0, L, BLOCK_L):
            rows = top + tl.arange(0, BLOCK_L)[:, None]
            cells, inside = (
                ((batch * n_targets + node) * L + rows) * E + columns[None, :],
                (rows < L) & (columns < E)[None, :],
            )
            old = tl.load(rho_ptr + cells, mask=inside, other=0.0)
            gained = tl.zeros((BLOCK_L, BLOCK_E), tl.float32)
            for first in tl.range(start, end, SOURCES, num_stages=1):
                sources, exist = _follow_edge(writes, first + tl.arange(0, SOURCES), end, n_sources)
                queries = tl.load(
                    query_ptr + sources[None, :] * L + rows, mask=exist[None, :] & (rows < L), other=0.0
                )
                wanted = exist[:, None] & (columns < E)[None, :]
                values = tl.load(value_ptr + sources[:, None] * E + columns[None, :], mask=wanted, other=0.0)
                gained = accumulate(queries, values, gained)
            tl.store(next_ptr + cells, decay * old.to(tl.float32) + gained, mask=inside)
    else:
        source, context = node - n_targets, tl.zeros((BLOCK_E,), tl.float32)
        for top in range(0, L, BLOCK_L):
            rows = top + tl.arange(0, BLOCK_L)[:, None]
            query = tl.load(query_ptr + source.to(tl.int64) * L + rows, mask=rows < L, other=0.0)
            cells, inside = (
                (batch * n_targets * L + rows) * E + columns[None, :],
                (rows < L) & (columns < E)[None, :],
            )
            states = _sum_states(query, rho_ptr + cells, inside, reads, source, n_targets, L * E, TOGETHER)
            context += tl.sum(states, 0)
        tl.store(context_ptr + (batch * n_sources + source) * E + columns, context, mask=columns < E)


@triton.jit(do_not_specialize=["n_reads", "n_writes", "n_sources", "n_targets"])
def _query_grad_kernel(
    d_context_ptr: tl.tensor,
    d_next_ptr: tl.tensor,
    value_ptr: tl.tensor,
    rho_ptr: tl.tensor,
    d_query_ptr: tl.tensor,
    read_lists: "Lists",
    n_reads: tl.tensor,
    written_lists: "Lists",
    n_writes: tl.tensor,
    n_sources: tl.tensor,
    n_targets: tl.tensor,
    L: tl.constexpr,
    E: tl.constexpr,
    BLOCK_L: tl.constexpr,
    BLOCK_E: tl.constexpr,
    TOGETHER: tl.constexpr,
) -> None:
    reads, written = (read_lists[0], read_lists[1], n_reads), (written_lists[0], written_lists[1], n_writes)
    blocks: tl.constexpr = (L + BLOCK_L - 1) // BLOCK_L
    sweep, source = tl.program_id(0) // n_sources, tl.program_id(0) % n_sources
    batch, rows = (sweep // blocks).to(tl.int64), sweep % blocks * BLOCK_L + tl.arange(0, BLOCK_L)[:, None]
    total = tl.zeros((BLOCK_L, BLOCK_E), tl.float32)
    for left in range(0, E, BLOCK_E):
        columns = left + tl.arange(0, BLOCK_E)[None, :]
        cells, inside = (batch * n_targets * L + rows) * E + columns, (rows < L) & (columns < E)
        entries = (batch * n_sources + source) * E + columns
        d_context = tl.load(d_context_ptr + entries, mask=columns < E, other=0.0)
        value = tl.load(value_ptr + entries, mask=columns < E, other=0.0)
        total += _sum_states(d_context, rho_ptr + cells, inside, reads, source, n_targets, L * E, TOGETHER)
        total += _sum_states(value, d_next_ptr + cells, inside, written, source, n_targets, L * E, TOGETHER)
    tl.store(d_query_ptr + (batch * n_sources + source) * L + rows, tl.sum(total, 1)[:, None], mask=rows < L)


def tiles_for(latent: int, width: int) -> Tiles:
    """Choose the tiles. `m` counts a state's rows, `n` its columns, `k` neighbours loaded at once."""
    return Tiles(block_for(latent, least=16, most=32), block_for(width, least=16, most=32), 4, warps=2)


def _csr_arguments(lists: list[Tensor]) -> tuple[tuple[Tensor, Tensor], int]:
    """Return the kernel arguments for the first CSR list in `lists`."""
    return (lists[0], lists[1]), len(lists[1])


def route(
    query: Tensor,
    value: Tensor,
    rho: Tensor,
    reads: list[Tensor],
    writes: list[Tensor],
    decay: float,
    context: Tensor,
    next_rho: Tensor,
) -> None:
    """Write one step's results into `context` and `next_rho`."""
    (batch, n_targets, latent, width), n_sources = rho.shape, query.shape[1]
    tiles = tiles_for(latent, width)
    _route_kernel[(batch * cdiv(width, tiles.n) * (n_sources + n_targets),)](
        *map(aligned, (query, value, rho)),
        context,
        next_rho,
        *_csr_arguments(reads),
        *_csr_arguments(writes),
        decay,
        n_sources,
        n_targets,
        L=latent,
        E=width,
        BLOCK_L=tiles.m,
        BLOCK_E=tiles.n,
        TOGETHER=tiles.k,
        SOURCES=64 if len(writes[1]) > 32 * n_targets else 16,
        **tiles.launch_options(),
    )


def query_grad(
    d_context: Tensor,
    d_next: Tensor,
    value: Tensor,
    rho: Tensor,
    reads: list[Tensor],
    written: list[Tensor],
    d_query: Tensor,
) -> None:
    """Write the gradient of the query into `d_query`."""
    (batch, n_targets, latent, width), n_sources = rho.shape, value.shape[1]
    tiles = query_grad_tiles_for(latent, width)
    _query_grad_kernel[(batch * cdiv(latent, tiles.m) * n_sources,)](
        *map(aligned, (d_context, d_next, value, rho)),
        d_query,
        *_csr_arguments(reads),
        *_csr_arguments(written),
        n_sources,
        n_targets,
        L=latent,
        E=width,
        BLOCK_L=tiles.m,
        BLOCK_E=tiles.n,
        TOGETHER=tiles.k,
        **tiles.launch_options(),
    )


def query_grad_tiles_for(latent: int, width: int) -> Tiles:
    """Choose the tiles for the query's gradient. The fields mean the same as in `tiles_for`."""
    columns = block_for(width, most=128)
    return Tiles(block_for(latent, most=1024 // columns), columns, 4)
