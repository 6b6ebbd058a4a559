"""These kernels compute ScaleNorm and its gradients.

A program keeps the first block of each of its rows in registers. Only the rest of a wider row is read twice.
"""

import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._common.alignment import vector_strides
from tribe_kernels._common.layout import block_for, cdiv, dense_rows
from tribe_kernels._common.tiles import Tiles


@triton.jit
def norm_factor(squares: tl.tensor, gain: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Return gain·√WIDTH / max(‖x‖, 1e-12), given the sum of the squares of x."""
    return gain * WIDTH**0.5 * tl.rsqrt(tl.maximum(squares, 1e-24, propagate_nan=tl.PropagateNan.ALL))


@triton.jit
def _load(
    rows_ptr: tl.tensor, inside: tl.tensor, block: tl.tensor, D: tl.constexpr, BLOCK_D: tl.constexpr
) -> tl.tensor:
    columns = tl.cast(block, tl.int64) * BLOCK_D + tl.arange(0, BLOCK_D)[None, :]
    return tl.load(rows_ptr + columns, mask=inside & (columns < D), other=0.0).to(tl.float32)


@triton.jit
def _store(
    rows_ptr: tl.tensor, inside: tl.tensor, block: tl.tensor, tile: tl.tensor, D: tl.constexpr
) -> None:
    columns = tl.cast(block, tl.int64) * tile.shape[1] + tl.arange(0, tile.shape[1])[None, :]
    tl.store(rows_ptr + columns, tile, mask=inside & (columns < D))


@triton.jit(do_not_specialize=["x_stride", "n_rows"])
def _scale_norm_kernel(
    x_ptr: tl.tensor,
    g_ptr: tl.tensor,
    y_ptr: tl.tensor,
    x_stride: tl.tensor,
    n_rows: tl.tensor,
    D: tl.constexpr,
    VECTOR: tl.constexpr,  # the unit of the strides, in channels
    BLOCK_M: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    blocks: tl.constexpr = (D + BLOCK_D - 1) // BLOCK_D
    rows = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    x_ptr, y_ptr, inside = x_ptr + rows * x_stride * VECTOR, y_ptr + rows * D, rows < n_rows
    gain = tl.load(g_ptr).to(tl.float32)
    x = _load(x_ptr, inside, 0, D, BLOCK_D)
    squares = x * x
    for block in range(1, blocks):
        x_block = _load(x_ptr, inside, block, D, BLOCK_D)
        squares += x_block * x_block
    factor = norm_factor(tl.sum(squares, 1), gain, D)[:, None]
    _store(y_ptr, inside, 0, x * factor, D)
    for block in range(1, blocks):
        _store(y_ptr, inside, block, _load(x_ptr, inside, block, D, BLOCK_D) * factor, D)


@triton.jit(do_not_specialize=["dy_stride", "x_stride", "n_rows"])
def _scale_norm_backward_kernel(
    dy_ptr: tl.tensor,
    x_ptr: tl.tensor,
    g_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    terms_ptr: tl.tensor,
    dy_stride: tl.tensor,
    x_stride: tl.tensor,
    n_rows: tl.tensor,
    D: tl.constexpr,
    VECTOR: tl.constexpr,  # the unit of the strides, in channels
    BLOCK_M: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    blocks: tl.constexpr = (D + BLOCK_D - 1) // BLOCK_D
    rows = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    dy_ptr, x_ptr = dy_ptr + rows * dy_stride * VECTOR, x_ptr + rows * x_stride * VECTOR
    dx_ptr, inside = dx_ptr + rows * D, rows < n_rows
    gain = tl.load(g_ptr).to(tl.float32)
    x, dy = _load(x_ptr, inside, 0, D, BLOCK_D), _load(dy_ptr, inside, 0, D, BLOCK_D)
    squares, x_dot_dy = tl.sum(x * x, 1), tl.sum(x * dy, 1)
    for block in range(1, blocks):
        x_block = _load(x_ptr, inside, block, D, BLOCK_D)
        squares += tl.sum(x_block * x_block, 1)
        x_dot_dy += tl.sum(x_block * _load(dy_ptr, inside, block, D, BLOCK_D), 1)
    factor = norm_factor(squares, 1.0, D)[:, None]
    tl.store(terms_ptr + rows, x_dot_dy[:, None] * factor, mask=inside)
    # Below the floor the norm is a constant, so it adds nothing to the gradient.
    radial = tl.where(squares >= 1e-24, x_dot_dy / tl.maximum(squares, 1e-24), 0.0)[:, None]
    _store(dx_ptr, inside, 0, (dy - x * radial) * (gain * factor), D)
    for block in range(1, blocks):
        tangent = _load(dy_ptr, inside, block, D, BLOCK_D) - _load(x_ptr, inside, block, D, BLOCK_D) * radial
        _store(dx_ptr, inside, block, tangent * (gain * factor), D)


def tiles_for(width: int) -> Tiles:
    """Choose the tiles for rows of this width."""
    block = block_for(width, most=16384)
    return Tiles(max(2048 // block, 1), block, warps=max(block // 512, 4))


def _as_matrix(x: Tensor) -> Tensor:
    """Return x as [rows, width], with each row contiguous."""
    return dense_rows(x.reshape(-1, x.shape[-1]))


def forward(x: Tensor, g: Tensor, y: Tensor) -> None:
    """Write ScaleNorm of x into `y`."""
    x = _as_matrix(x)
    (n_rows, width), tiles = x.shape, tiles_for(x.shape[1])
    vector, strides = vector_strides(x)
    _scale_norm_kernel[(cdiv(n_rows, tiles.m),)](
        x,
        g,
        y,
        *strides,
        n_rows,
        D=width,
        VECTOR=vector,
        BLOCK_M=tiles.m,
        BLOCK_D=tiles.n,
        **tiles.launch_options(),
    )


def backward(dy: Tensor, x: Tensor, g: Tensor, dx: Tensor, terms: Tensor) -> None:
    """Write the gradient of x into `dx`, and each row's contribution to that of g into `terms`."""
    if x.numel() == 0:
        terms.zero_()
        return
    dy, x = _as_matrix(dy), _as_matrix(x)
    (n_rows, width), tiles = x.shape, tiles_for(x.shape[1])
    vector, strides = vector_strides(dy, x)
    _scale_norm_backward_kernel[(cdiv(n_rows, tiles.m),)](
        dy,
        x,
        g,
        dx,
        terms,
        *strides,
        n_rows,
        D=width,
        VECTOR=vector,
        BLOCK_M=tiles.m,
        BLOCK_D=tiles.n,
        **tiles.launch_options(),
    )
