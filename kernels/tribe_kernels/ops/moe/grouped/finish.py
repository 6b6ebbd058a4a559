"""These functions finish a tile of a grouped product: they apply an activation, or its derivative.

`pre` holds the activation's inputs. For GELU it is [rows, N]. For SwiGLU it is [2·rows, N], with all the
gates first. `place` locates a tile's rows. With TMA it is the first row and the number of rows. Otherwise it
is the number of each row, and a mask of those that exist.
"""

import triton
import triton.language as tl
from triton.tools.ragged_tma import load_ragged, to_ragged_indices

from tribe_kernels._common.intrinsics import gelu
from tribe_kernels._common.product import split_in_halves


@triton.jit
def _store(
    matrix: tl.tensor,
    place: tl.tuple,
    left: tl.tensor,
    tile: tl.tensor,
    N: tl.constexpr,
    STRIDE: tl.constexpr,
    TMA: tl.constexpr,
) -> None:
    """Store a tile in a matrix of N columns, whose rows are STRIDE elements apart."""
    tile = tile.to(matrix.dtype if TMA else matrix.dtype.element_ty)  # first, which frees registers
    if TMA:  # this is Triton's `store_ragged`, which its interpreter cannot run
        outer, inner, top = to_ragged_indices(place[0], place[1], 0)
        matrix.store([outer, inner, top, left], tile.reshape(1, 1, tile.shape[0], tile.shape[1]))
    else:
        columns = left + tl.arange(0, tile.shape[1])[None, :]
        tl.store(matrix + place[0] * STRIDE + columns, tile, mask=place[1] & (columns < N))


@triton.jit
def _load(
    matrix: tl.tensor,
    place: tl.tuple,
    left: tl.tensor,
    WIDTH: tl.constexpr,
    N: tl.constexpr,
    TMA: tl.constexpr,
) -> tl.tensor:
    """Load a tile of WIDTH columns in fp32, from a contiguous matrix of N columns."""
    if TMA:
        tile = load_ragged(matrix, place[0], place[1], [0, left])
    else:
        columns = left + tl.arange(0, WIDTH)[None, :]
        tile = tl.load(matrix + place[0] * N + columns, mask=place[1] & (columns < N), other=0.0)
    return tile.to(tl.float32)


@triton.jit
def _gelu_slope(x: tl.tensor) -> tl.tensor:
    """Return Φ(x) + x·φ(x).

    Φ is formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8 and reuses the exponential of φ.
    """
    density = 0.3989422804014327 * tl.exp2(-0.7213475204444817 * x * x)
    t = 1 / (1 + 0.2316419 * tl.abs(x))
    series = 0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)))
    tail = density * t * series
    return tl.where(x < 0, tail, 1 - tail) + x * density


@triton.jit
def finish_tile(
    total: tl.tensor,
    y: tl.tensor,
    y_up: tl.tensor | None,
    pre: tl.tensor | None,
    place: tl.tuple,
    column: tl.tensor,
    n_rows: tl.tensor,
    N: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BACKWARD: tl.constexpr,
    HALVES: tl.constexpr,
    TMA: tl.constexpr,
) -> None:
    """Store the activation of `total` in y, and its inputs in `pre` if that is given.

    With BACKWARD, `total` is the gradient of the activation, and y gets the gradient of `pre`. For SwiGLU,
    y and `y_up` are then the left and right halves of one matrix.
    """
    if ACTIVATION == "swiglu" and not BACKWARD:
        gate, up = split_in_halves(total)
        if pre is not None:
            _store(pre, place, column, gate, N, N, TMA)
        hidden = gate * tl.sigmoid(gate) * up
        if pre is not None:
            _store(pre, (place[0] + n_rows, place[1]), column, up, N, N, TMA)
        _store(y, place, column, hidden, N, N, TMA)
    else:
        dtype: tl.constexpr = y.dtype if TMA else y.dtype.element_ty
        WIDTH: tl.constexpr = total.shape[1] // 2 if HALVES else total.shape[1]
        pieces = split_in_halves(total) if HALVES else (total,)
        for i in tl.static_range(len(pieces)):
            piece, left = pieces[i], column + i * WIDTH
            if ACTIVATION is None:
                _store(y, place, left, piece, N, N, TMA)
            elif not BACKWARD:
                if pre is not None:
                    _store(pre, place, left, piece, N, N, TMA)
                _store(y, place, left, gelu(piece, dtype == tl.float32), N, N, TMA)
            elif ACTIVATION == "gelu":
                _store(y, place, left, piece * _gelu_slope(_load(pre, place, left, WIDTH, N, TMA)), N, N, TMA)
            else:
                gate = _load(pre, place, left, WIDTH, N, TMA)
                sigmoid = tl.sigmoid(gate)
                d_up = piece * sigmoid * gate
                slope = piece * sigmoid + d_up * (1 - sigmoid)
                _store(y_up, place, left, d_up, N, 2 * N, TMA)
                up = _load(pre, (place[0] + n_rows, place[1]), left, WIDTH, N, TMA)
                _store(y, place, left, slope * up, N, 2 * N, TMA)
