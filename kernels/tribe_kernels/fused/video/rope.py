"""These kernels apply rotary position embedding (RoPE) to the queries and keys of a packed QKV product.

qkv is [rows, 3, heads, D], and the tables cos and sin are [rows, D] in fp32. Neighbouring channels (a, b)
become (a·cos₀ - b·sin₀, b·cos₁ + a·sin₁). Because each channel has its own angle, the tables can encode time,
image row and image column together. They can also hold V-JEPA 2's layout, in which the two channels of a pair
rotate by different angles.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._common.layout import block_for, cdiv
from tribe_kernels.fused.video.fp8_reference import ROWS_PER_SCALE, SMALLEST_SCALE

BLOCK_HEADS = 16


@triton.jit
def rotate_pairs(x: tl.tensor, cos: tl.tensor, sin: tl.tensor) -> tl.tensor:
    """Return x with each pair of neighbouring channels rotated."""
    a, b = x.reshape(x.shape[0], x.shape[1] // 2, 2).split()
    return x * cos + tl.join(-b, a).reshape(x.shape) * sin


@triton.jit
def _rotate_kernel(
    qkv_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    blocks: tl.constexpr = (2 * HEADS + BLOCK_H - 1) // BLOCK_H
    row = (tl.program_id(0) // blocks).to(tl.int64)
    heads = tl.program_id(0) % blocks * BLOCK_H + tl.arange(0, BLOCK_H)[:, None]
    channels = tl.arange(0, BLOCK_D)[None, :]
    cos = tl.load(cos_ptr + row * D + channels, channels < D, 0.0)
    sin = tl.load(sin_ptr + row * D + channels, channels < D, 0.0)
    pointers, inside = (
        qkv_ptr + (row * 3 * HEADS + heads) * D + channels,
        (heads < 2 * HEADS) & (channels < D),
    )
    x = tl.load(pointers, inside, 0.0).to(tl.float32)
    tl.store(pointers, rotate_pairs(x, cos, sin), inside)


@triton.jit
def _rotate_to_int8_kernel(
    qkv_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    out_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
    SMALLEST: tl.constexpr,
) -> None:
    head, block = tl.program_id(0), tl.program_id(1)
    rows, channels = (block * BLOCK + tl.arange(0, BLOCK)).to(tl.int64)[:, None], tl.arange(0, D)[None, :]
    cos, sin = tl.load(cos_ptr + rows * D + channels), tl.load(sin_ptr + rows * D + channels)
    for part in tl.static_range(2):
        packed_head = part * HEADS + head
        x = rotate_pairs(
            tl.load(qkv_ptr + (rows * 3 * HEADS + packed_head) * D + channels).to(tl.float32), cos, sin
        )
        scale = tl.maximum(tl.max(tl.abs(x)) / 127, SMALLEST)
        tl.store(
            out_ptr + (rows * 2 * HEADS + packed_head) * D + channels,
            tl.floor(x * (1 / scale) + 0.5).to(tl.int8),
        )
        tl.store(scales_ptr + packed_head * tl.num_programs(1) + block, scale)


def check_tables(cos: Tensor, sin: Tensor, rows: int, head_dim: int) -> None:
    """Raise if a kernel would misread these tables."""
    if head_dim % 2 or any(x.shape != (rows, head_dim) or not x.is_contiguous() for x in (cos, sin)):
        raise ValueError(
            f"expected an even head width and contiguous tables [{rows}, {head_dim}], "
            f"got a width of {head_dim} and tables {list(cos.shape)} and {list(sin.shape)}"
        )


def _checked_sizes(qkv: Tensor, cos: Tensor, sin: Tensor) -> tuple[int, int, int]:
    """Return (rows, heads, D). Raise if the kernels would misread these tensors."""
    rows, _, heads, head_dim = qkv.shape
    check_tables(cos, sin, rows, head_dim)
    if not qkv.is_contiguous():
        raise ValueError("qkv must be contiguous; call .contiguous() on it")
    return rows, heads, head_dim


def rotate_queries_and_keys(qkv: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Rotate the queries and keys of `qkv` in place."""
    rows, heads, head_dim = _checked_sizes(qkv, cos, sin)
    _rotate_kernel[(rows * cdiv(2 * heads, BLOCK_HEADS),)](
        qkv,
        cos,
        sin,
        HEADS=heads,
        D=head_dim,
        BLOCK_H=BLOCK_HEADS,
        BLOCK_D=block_for(head_dim),
        num_warps=2,
        enable_fp_fusion=True,
    )


def rotate_to_int8(qkv: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rotated queries and keys as int8 [rows, 2, heads, D], and their scales.

    Each block of 128 rows of a head is scaled by its own largest entry. The scales are [2, heads, blocks],
    and multiplying by them restores the original size.
    """
    rows, heads, head_dim = _checked_sizes(qkv, cos, sin)
    if rows % ROWS_PER_SCALE or head_dim != block_for(head_dim):
        raise ValueError(
            f"expected rows a multiple of {ROWS_PER_SCALE} and D a power of two, got {list(qkv.shape)}"
        )
    out = qkv.new_empty(rows, 2, heads, head_dim, dtype=torch.int8)
    scales = qkv.new_empty(2, heads, rows // ROWS_PER_SCALE, dtype=torch.float32)
    _rotate_to_int8_kernel[(heads, rows // ROWS_PER_SCALE)](
        qkv,
        cos,
        sin,
        out,
        scales,
        HEADS=heads,
        D=head_dim,
        BLOCK=ROWS_PER_SCALE,
        SMALLEST=SMALLEST_SCALE,
        num_warps=8,
        enable_fp_fusion=True,
    )
    return out, scales
