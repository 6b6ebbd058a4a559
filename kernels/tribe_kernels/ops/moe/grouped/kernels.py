"""These kernels compute the grouped product.

A first launch divides each expert's rows into tiles, so that the CPU never has to wait for the row counts.
If every expert's rows are consecutive, the product moves whole tiles with TMA. Otherwise it fetches each
row separately.
"""

from dataclasses import replace
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.ragged_tma import create_ragged_descriptor
from triton.tools.tensor_descriptor import TensorDescriptor

from tribe_kernels._common.layout import cdiv, tma_can_access
from tribe_kernels._common.product import accumulate, load_tile, tile_corner
from tribe_kernels._common.tiles import Tiles, is_hopper
from tribe_kernels.ops.moe.grouped.finish import finish_tile

_SCHEDULE = Tiles(32, 64)  # m counts the row tiles that a program schedules, n the experts read at a time


@triton.jit
def are_consecutive(order_ptr: tl.tensor, start: tl.tensor, end: tl.tensor) -> tl.tensor:
    """Return whether the rows order[start:end] are consecutive. The stable sort left them ascending."""
    first = tl.load(order_ptr + start, mask=end > start, other=0)
    return (end <= start) | (
        tl.load(order_ptr + end - 1, mask=end > start, other=0) - first == end - 1 - start
    )


@triton.jit(do_not_specialize=["n_experts"])
def _schedule_kernel(
    offsets_ptr: tl.tensor,
    order_ptr: tl.tensor | None,
    schedule_ptr: tl.tensor,
    n_experts: tl.tensor,
    BLOCK_M: tl.constexpr,
    TILES: tl.constexpr,
    EXPERTS: tl.constexpr,
) -> None:
    tiles = tl.program_id(0) * TILES + tl.arange(0, TILES)
    expert, start, end = tl.zeros_like(tiles), tl.zeros_like(tiles), tl.zeros_like(tiles)
    n_tiles, scattered = 0, 0
    for first in range(0, n_experts, EXPERTS):
        experts = first + tl.arange(0, EXPERTS)
        starts = tl.load(offsets_ptr + experts, mask=experts < n_experts, other=0)
        ends = tl.load(offsets_ptr + experts + 1, mask=experts < n_experts, other=0)
        if order_ptr is not None:
            scattered += tl.sum(tl.where(are_consecutive(order_ptr, starts, ends), 0, 1))
        counts = tl.cdiv(ends - starts, BLOCK_M)
        ranks = tiles[:, None] - (n_tiles + tl.cumsum(counts, 0) - counts)[None, :]
        belongs = (ranks >= 0) & (ranks < counts[None, :])
        expert += tl.sum(tl.where(belongs, experts[None, :], 0), 1)
        start += tl.sum(tl.where(belongs, starts[None, :] + ranks * BLOCK_M, 0), 1)
        end += tl.sum(tl.where(belongs, ends[None, :], 0), 1)
        n_tiles += tl.sum(counts)
    entries, used = schedule_ptr + 4 + 4 * tiles, tiles < n_tiles
    tl.store(entries, expert, mask=used)
    tl.store(entries + 1, start, mask=used)
    tl.store(entries + 2, tl.minimum(end - start, BLOCK_M), mask=used)
    tl.store(entries + 3, start if order_ptr is None else tl.load(order_ptr + start, mask=used), mask=used)
    tl.store(schedule_ptr, n_tiles, mask=tl.program_id(0) == 0)
    tl.store(schedule_ptr + 1, scattered, mask=tl.program_id(0) == 0)


@triton.jit
def rows_at(order_ptr: tl.tensor | None, positions: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Return the rows at these positions of the sorted order, and row 0 where `inside` is false."""
    if order_ptr is None:
        rows = tl.where(inside, positions, 0)
    else:
        rows = tl.load(order_ptr + positions, mask=inside, other=0)
    return rows.to(tl.int64)


@triton.jit
def _weight_tile(
    weight: tl.tensor,
    expert: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TMA: tl.constexpr,
) -> tl.tensor:
    """Load a tile of one expert's weight."""
    if TMA:
        tile = weight.load([expert, row, column]).reshape(ROWS, COLUMNS)
    else:
        expert_weight = weight + expert.to(tl.int64) * HEIGHT * WIDTH
        tile = load_tile(expert_weight, row, column, HEIGHT, WIDTH, ROWS, COLUMNS, False)
    return tile


@triton.jit
def _gated_weight_tile(
    weight: tl.tensor,
    expert: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TMA: tl.constexpr,
) -> tl.tensor:
    """Load a tile of one expert's weight [2, N, K]: ROWS / 2 gate rows above the matching up rows."""
    if TMA:
        tile = weight.load([2 * expert, row, column]).reshape(ROWS, COLUMNS)
    else:
        lanes, columns = tl.arange(0, ROWS)[:, None], column + tl.arange(0, COLUMNS)[None, :]
        rows = row + lanes % (ROWS // 2)
        starts = ((2 * expert + lanes // (ROWS // 2)).to(tl.int64) * N + rows) * K
        tile = tl.load(weight + starts + columns, mask=(rows < N) & (columns < K), other=0.0)
    return tile


@triton.jit
def _compute_tiles(
    x: tl.tensor,
    weight: tl.tensor,
    y: tl.tensor,
    y_up: tl.tensor | None,
    pre: tl.tensor | None,
    order_ptr: tl.tensor | None,
    schedule_ptr: tl.tensor,
    n_rows: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BACKWARD: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PERSISTENT: tl.constexpr,
    HALVES: tl.constexpr,
    TMA_WEIGHT: tl.constexpr,
    TMA_ROWS: tl.constexpr,
) -> None:
    """Compute and store this program's share of the tiles in the schedule."""
    first, stride, row_tiles = tl.program_id(0), tl.num_programs(0), tl.load(schedule_ptr)
    GATED: tl.constexpr = ACTIVATION == "swiglu" and not BACKWARD
    WIDTH: tl.constexpr = BLOCK_N // 2 if GATED else BLOCK_N  # the columns of y that a tile fills
    n_tiles = row_tiles * tl.cdiv(N, WIDTH)
    if first < n_tiles:
        # The compiler removes a loop of one turn, so the output can reuse the operands' shared memory.
        for turn in tl.range(tl.cdiv(n_tiles - first, stride) if PERSISTENT else 1, flatten=PERSISTENT):
            row_tile, column = tile_corner(first + turn * stride, row_tiles, N, 1, WIDTH)
            entry = schedule_ptr + 4 + 4 * row_tile
            expert, count = tl.load(entry), tl.load(entry + 2)
            if TMA_ROWS:
                row = tl.load(entry + 3)
            else:
                inside = tl.arange(0, BLOCK_M)[:, None] < count
                rows = rows_at(order_ptr, tl.load(entry + 1) + tl.arange(0, BLOCK_M)[:, None], inside)
            total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
            for k in range(0, K, BLOCK_K):
                if TMA_ROWS:  # rows past `count` belong to another expert, and are not stored
                    a = x.load([row, k])
                else:
                    depths = k + tl.arange(0, BLOCK_K)[None, :]
                    a = tl.load(x + rows * K + depths, mask=(depths < K) | (K % BLOCK_K == 0), other=0.0)
                if GATED:
                    b = _gated_weight_tile(weight, expert, column, k, N, K, BLOCK_N, BLOCK_K, TMA_WEIGHT).T
                elif TRANSPOSED:
                    b = _weight_tile(weight, expert, k, column, K, N, BLOCK_K, BLOCK_N, TMA_WEIGHT)
                else:
                    b = _weight_tile(weight, expert, column, k, N, K, BLOCK_N, BLOCK_K, TMA_WEIGHT).T
                total = accumulate(a, b, total)
            place = (row, count) if TMA_ROWS else (rows, inside)
            finish_tile(total, y, y_up, pre, place, column, n_rows, N, ACTIVATION, BACKWARD, HALVES, TMA_ROWS)


@triton.jit(do_not_specialize=["n_experts", "n_rows"])
def _grouped_kernel(
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    weight: tl.tensor,
    x_tiles: tl.tensor | None,
    y_tiles: tl.tensor | None,
    y_up: tl.tensor | None,  # this and `pre` are descriptors if `y_tiles` is one, and need sorted rows
    pre: tl.tensor | None,
    order_ptr: tl.tensor | None,
    schedule_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    n_experts: tl.tensor,
    n_rows: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    TRANSPOSED: tl.constexpr,  # the weight is stored as [E, K, N]
    ACTIVATION: tl.constexpr,
    BACKWARD: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    PERSISTENT: tl.constexpr,
    HALVES: tl.constexpr,
) -> None:
    TMA: tl.constexpr = x_tiles is not None
    padding = tl.load(offsets_ptr + n_experts)
    if TMA and (order_ptr is None or tl.load(schedule_ptr + 1) == 0):
        _compute_tiles(
            x_tiles, weight, y_tiles, y_up, pre, None, schedule_ptr, n_rows, N, K, TRANSPOSED,
            ACTIVATION, BACKWARD, BLOCK_M, BLOCK_N, BLOCK_K, PERSISTENT, HALVES, TMA, True,
        )  # fmt: skip
    else:
        _compute_tiles(
            x_ptr, weight, y_ptr, y_up, pre, order_ptr, schedule_ptr, n_rows, N, K, TRANSPOSED,
            ACTIVATION, BACKWARD, BLOCK_M, BLOCK_N, BLOCK_K, PERSISTENT, HALVES, TMA, False,
        )  # fmt: skip

    # Rows that belong to no expert get zeros.
    for block in range(tl.program_id(0), tl.cdiv(n_rows - padding, 16), tl.num_programs(0)):
        positions = padding + block * 16 + tl.arange(0, 16)[:, None]
        rows_ptr = y_ptr + rows_at(order_ptr, positions, positions < n_rows) * N
        for left in range(0, N, 256):
            columns = left + tl.arange(0, 256)[None, :]
            tl.store(rows_ptr + columns, 0.0, mask=(positions < n_rows) & (columns < N))


def tiles_for(x: Tensor, n_experts: int) -> Tiles:
    """Choose the tiles by dtype, card and the mean number of rows per expert.

    The rows choose between only two tiles, because each is compiled separately.
    """
    if x.element_size() == 4:
        return Tiles(64, 64, 32)
    hopper, rows_each = is_hopper(x.device), x.shape[0] / n_experts
    if rows_each < 64:
        return Tiles(64, 128, 64, stages=4, tma=hopper)
    if hopper:
        return Tiles(128, 256, 64, warps=8, stages=4, persistent=1, tma=True, halves=True)
    return Tiles(128, 128, 32, warps=8)  # these fit the smallest cards' 99 kB, and have not been timed


def derivative_tiles(tiles: Tiles) -> Tiles:
    """Choose the tiles of a product that applies an activation's derivative, for the same schedule.

    Two smaller programs share a multiprocessor, so that one multiplies while the other waits for `pre`.
    """
    if tiles.persistent:
        return Tiles(tiles.m, 128, 64, warps=8, registers=128, tma=True, halves=True)
    return replace(tiles, halves=True)


class Schedule(NamedTuple):
    """A schedule assigns rows to tiles. Every product on the same rows can reuse it."""

    tiles: Tiles
    offsets: Tensor
    order: Tensor | None
    # The table is [1 + largest possible number of row tiles, 4]. Its first line holds the number of row
    # tiles, and the number of experts whose rows are not consecutive. Each further line describes a tile:
    # its expert, its start in the sorted order, its number of rows and its first row.
    table: Tensor


def schedule_tiles(x: Tensor, offsets: Tensor, order: Tensor | None) -> Schedule:
    """Divide each expert's rows into tiles, on the GPU."""
    n_rows, n_experts = x.shape[0], offsets.shape[0] - 1
    tiles = tiles_for(x, n_experts)
    row_tiles = n_rows // tiles.m + min(n_experts, n_rows)  # each expert may end in a partial tile
    table = offsets.new_empty(1 + row_tiles, 4)
    _schedule_kernel[(cdiv(row_tiles, _SCHEDULE.m),)](
        offsets,
        order,
        table,
        n_experts,
        BLOCK_M=tiles.m,
        TILES=_SCHEDULE.m,
        EXPERTS=_SCHEDULE.n,
        **_SCHEDULE.launch_options(),
    )
    return Schedule(tiles, offsets, order, table)


def multiply(
    x: Tensor,
    weight: Tensor,
    schedule: Schedule,
    y: Tensor,
    *,
    activation: str | None = None,
    pre: Tensor | None = None,
    backward: bool = False,
) -> None:
    """Write the grouped product into `y`.

    An `activation` needs sorted rows without padding. It is applied to the product, which is also written
    into `pre` if that is given. With `backward`, the product is multiplied by its derivative at `pre`.
    """
    (n_rows, n_in), (n_experts, n_out, _), (tiles, offsets, order, table) = x.shape, weight.shape, schedule
    gated, y_up = activation == "swiglu" and not backward, None
    transposed = not gated and not weight.is_contiguous() and weight.mT.is_contiguous()
    x, weight = x.contiguous(), weight.mT if transposed else weight.contiguous()
    if backward:
        tiles = derivative_tiles(tiles)
        if activation == "swiglu":
            y, y_up = y.chunk(2, dim=1)
    weight_block = [1, tiles.k, tiles.n] if transposed else [1, tiles.n, tiles.k]
    if gated:
        n_out //= 2
        weight, weight_block = weight.view(2 * n_experts, n_out, n_in), [2, tiles.n // 2, tiles.k]
    operands = weight, None, None, y_up, pre
    if tiles.tma and tma_can_access(x, weight, *(m for m in (y, y_up, pre) if m is not None)):
        block = [tiles.m, tiles.n // 2 if tiles.halves or gated else tiles.n]
        operands = (
            TensorDescriptor.from_tensor(weight, weight_block),
            TensorDescriptor.from_tensor(x, [tiles.m, tiles.k]),
            create_ragged_descriptor(y, block),
            None if y_up is None else create_ragged_descriptor(y_up, block),
            None if pre is None else create_ragged_descriptor(pre, block),
        )
    n_tiles = (table.shape[0] - 1) * cdiv(n_out, tiles.n // 2 if gated else tiles.n)
    _grouped_kernel[(tiles.n_programs(n_tiles, x.device),)](
        x,
        y,
        *operands,
        order,
        table,
        offsets,
        n_experts,
        n_rows,
        N=n_out,
        K=n_in,
        TRANSPOSED=transposed,
        ACTIVATION=activation,
        BACKWARD=backward,
        BLOCK_M=tiles.m,
        BLOCK_N=tiles.n,
        BLOCK_K=tiles.k,
        PERSISTENT=tiles.persistent > 0,
        HALVES=tiles.halves,
        **tiles.launch_options(),
    )


def product(x: Tensor, weight: Tensor, offsets: Tensor, order: Tensor | None, y: Tensor) -> None:
    """Schedule the tiles, then write the grouped product into `y`."""
    multiply(x, weight, schedule_tiles(x, offsets, order), y)
