"""This kernel computes the queries, keys and values in the form that `attention.py` reads.

Before it stores a tile, it applies RoPE to the keys and converts the values to bf16. That saves a pass over
the result. The attention kernel rotates the queries, since it loads each of them only once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._common.layout import cdiv
from tribe_kernels._common.product import (
    product_shape,
    split_in_halves,
    tile_argument,
    tile_corner,
    tile_product,
)
from tribe_kernels._common.tiles import Tiles
from tribe_kernels.fused.video.attention import HEAD_DIM
from tribe_kernels.fused.video.rope import check_tables, rotate_pairs

TILES = Tiles(128, 4 * HEAD_DIM, 64, warps=8, persistent=1)


@triton.jit
def _qkv_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    bias_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
    VALUES_TO_BF16: tl.constexpr,
) -> None:
    first, stride = tl.program_id(0), tl.num_programs(0)
    n_tiles = tl.cdiv(ROWS, BLOCK_M) * tl.cdiv(3 * WIDTH, 4 * D)
    for turn in tl.range(tl.cdiv(n_tiles - first, stride), flatten=True):
        row, column = tile_corner(first + turn * stride, ROWS, 3 * WIDTH, BLOCK_M, 4 * D)
        tile = tile_product(x, weight, row, column, ROWS, 3 * WIDTH, WIDTH, BLOCK_M, 4 * D, BLOCK_K, True)
        left, right = split_in_halves(tile)
        heads = split_in_halves(left) + split_in_halves(right)
        rows, channels = row + tl.arange(0, BLOCK_M)[:, None], tl.arange(0, D)[None, :]
        has_keys = (column + 3 * D + channels >= WIDTH) & (column + channels < 2 * WIDTH)
        cos = tl.load(cos_ptr + rows * D + channels, has_keys, 0.0)
        sin = tl.load(sin_ptr + rows * D + channels, has_keys, 0.0)
        for i in tl.static_range(4):
            start = column + i * D
            head = heads[i] + tl.load(bias_ptr + start + channels, start + channels < 3 * WIDTH, 0.0)
            is_key = (start >= WIDTH) & (start < 2 * WIDTH)
            stored = tl.where(is_key, rotate_pairs(head, cos, sin), head).to(out.dtype)
            if VALUES_TO_BF16:
                stored = tl.where(start < 2 * WIDTH, stored, head.to(tl.bfloat16).to(out.dtype, bitcast=True))
            out.store([row, start], stored)


def project(
    x: Tensor, weight: Tensor, bias: Tensor, cos: Tensor, sin: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the queries, the rotated keys and the values, each [rows, width]. fp16 values become bf16.

    weight is [3 · width, width], and the tables are [rows, 64]. The rows must be a multiple of 128.
    """
    rows, n_out, width = product_shape(x, weight)
    check_tables(cos, sin, rows, HEAD_DIM)
    if n_out != 3 * width or width % HEAD_DIM or rows % TILES.m:
        raise ValueError(
            f"expected rows a multiple of {TILES.m}, heads of {HEAD_DIM} and a weight [3 x width, width]; "
            f"got x {list(x.shape)} and weight {list(weight.shape)}"
        )
    out = x.new_empty(rows, n_out)
    _qkv_kernel[(TILES.n_programs(rows // TILES.m * cdiv(n_out, TILES.n), x.device),)](
        tile_argument(x, TILES.m, TILES.k, True),
        tile_argument(weight, TILES.n, TILES.k, True),
        tile_argument(out, TILES.m, HEAD_DIM, True),
        bias,
        cos,
        sin,
        ROWS=rows,
        WIDTH=width,
        D=HEAD_DIM,
        BLOCK_M=TILES.m,
        BLOCK_K=TILES.k,
        VALUES_TO_BF16=x.dtype == torch.float16,
        **TILES.launch_options(),
    )
    q, k, v = out.chunk(3, dim=1)
    return q, k, v.view(torch.bfloat16) if x.dtype == torch.float16 else v
