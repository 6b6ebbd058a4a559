"""Rotary positions from tables, applied in place to the query and key heads of a packed QKV product.

qkv is [rows, 3, heads, D]; cos and sin are [rows, D] in fp32. Neighbours (a, b) become
(a·cos₀ - b·sin₀, b·cos₁ + a·sin₁). Each channel has an angle of its own, so the tables can hold any
number of axes, and V-JEPA 2's layout, in which the two channels of a pair turn by different angles.
"""

import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels.gpu._layout import block_for, cdiv

BLOCK_HEADS = 16


@triton.jit
def _rotate_kernel(
    qkv_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
    VALUES_TO_BF16: tl.constexpr,
) -> None:
    touched: tl.constexpr = (3 if VALUES_TO_BF16 else 2) * HEADS
    blocks: tl.constexpr = (touched + BLOCK_H - 1) // BLOCK_H
    row = (tl.program_id(0) // blocks).to(tl.int64)
    heads = tl.program_id(0) % blocks * BLOCK_H + tl.arange(0, BLOCK_H)[:, None]
    channels = tl.arange(0, BLOCK_D)[None, :]
    cos = tl.load(cos_ptr + row * D + channels, channels < D, 0.0)
    sin = tl.load(sin_ptr + row * D + channels, channels < D, 0.0)
    places, inside = qkv_ptr + (row * 3 * HEADS + heads) * D + channels, (heads < touched) & (channels < D)
    x = tl.load(places, inside, 0.0).to(tl.float32)
    a, b = x.reshape(BLOCK_H, BLOCK_D // 2, 2).split()
    turned = (x * cos + tl.join(-b, a).reshape(BLOCK_H, BLOCK_D) * sin).to(qkv_ptr.dtype.element_ty)
    if VALUES_TO_BF16:
        turned = tl.where(heads < 2 * HEADS, turned, x.to(tl.bfloat16).to(turned.dtype, bitcast=True))
    tl.store(places, turned, inside)


def rotate_queries_and_keys(qkv: Tensor, cos: Tensor, sin: Tensor, *, values_to_bf16: bool = False) -> None:
    """`values_to_bf16` also leaves the bits of bf16 in place of the fp16 values."""
    rows, _, heads, head_dim = qkv.shape
    if head_dim % 2 or not cos.shape == sin.shape == (rows, head_dim):
        raise ValueError(f"expected an even D and tables [{rows}, {head_dim}], got {list(cos.shape)}")
    if not all(x.is_contiguous() for x in (qkv, cos, sin)):
        raise ValueError("qkv and the tables must be contiguous")
    _rotate_kernel[(rows * cdiv((2 + values_to_bf16) * heads, BLOCK_HEADS),)](
        qkv,
        cos,
        sin,
        HEADS=heads,
        D=head_dim,
        BLOCK_H=BLOCK_HEADS,
        BLOCK_D=block_for(head_dim),
        VALUES_TO_BF16=values_to_bf16,
        num_warps=2,
        enable_fp_fusion=True,
    )
