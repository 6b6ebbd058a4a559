"""These language ops run on Triton kernels. Each reads its input once, and computes in fp32."""

import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._common.layout import block_for, cdiv
from tribe_kernels.fused.norm import add_and_normalise

_BLOCK_HEADS, _BLOCK_CHANNELS = 16, 1024


def add_rms_norm(stream: Tensor, update: Tensor, gain: Tensor, eps: float) -> Tensor:
    """Add `update` to `stream` in place, and return the sum's RMSNorm in the dtype of `update`."""
    return add_and_normalise(stream, update, gain, None, eps, update.dtype)


@triton.jit(do_not_specialize=["n_tokens"])
def _rotate_kernel(
    heads_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    n_tokens: tl.tensor,
    STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    PAIRS: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_P: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    heads, pairs = tl.program_id(1) * BLOCK_H + tl.arange(0, BLOCK_H)[:, None], tl.arange(0, BLOCK_P)[None, :]
    cos = tl.load(cos_ptr + row % n_tokens * PAIRS + pairs, pairs < PAIRS, 0.0)
    sin = tl.load(sin_ptr + row % n_tokens * PAIRS + pairs, pairs < PAIRS, 0.0)
    first, inside = heads_ptr + row * STRIDE + heads * 2 * PAIRS + pairs, (heads < HEADS) & (pairs < PAIRS)
    a, b = tl.load(first, inside).to(tl.float32), tl.load(first + PAIRS, inside).to(tl.float32)
    tl.store(first, a * cos - b * sin, inside)
    tl.store(first + PAIRS, b * cos + a * sin, inside)


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Apply RoPE in place to `heads` [batch, tokens, heads, D]."""
    batch, n_tokens, n_heads, head_dim = heads.shape
    # `view` raises for a layout that the kernel would misread.
    rows = heads.view(batch * n_tokens, n_heads * head_dim)
    if rows.stride(1) != 1 or not cos.shape == sin.shape == (n_tokens, head_dim / 2):
        raise ValueError(
            f"expected contiguous heads of an even width, and tables [{n_tokens}, {head_dim // 2}]; "
            f"got heads {list(heads.shape)} and tables {list(cos.shape)} and {list(sin.shape)}"
        )
    _rotate_kernel[(len(rows), cdiv(n_heads, _BLOCK_HEADS))](
        rows,
        cos.contiguous(),
        sin.contiguous(),
        n_tokens,
        STRIDE=rows.stride(0),
        HEADS=n_heads,
        PAIRS=head_dim // 2,
        BLOCK_H=_BLOCK_HEADS,
        BLOCK_P=block_for(head_dim // 2),
        enable_fp_fusion=True,
    )


@triton.jit
def _swiglu_kernel(in_ptr: tl.tensor, out_ptr: tl.tensor, INNER: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row, channels = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(in_ptr + row * 2 * INNER + channels, channels < INNER, 0.0).to(tl.float32)
    up = tl.load(in_ptr + row * 2 * INNER + INNER + channels, channels < INNER, 0.0).to(tl.float32)
    tl.store(out_ptr + row * INNER + channels, gate * tl.sigmoid(gate) * up, channels < INNER)


def swiglu(gate_and_up: Tensor) -> Tensor:
    """Return SiLU(gate)·up."""
    rows, inner = len(gate_and_up), gate_and_up.shape[1] // 2
    out = gate_and_up.new_empty(rows, inner)
    _swiglu_kernel[(rows, cdiv(inner, _BLOCK_CHANNELS))](
        gate_and_up.contiguous(), out, INNER=inner, BLOCK=_BLOCK_CHANNELS, enable_fp_fusion=True
    )
    return out
