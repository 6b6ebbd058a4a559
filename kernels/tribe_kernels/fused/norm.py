"""This kernel adds an update to the residual stream and applies the next norm, in one pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._common.layout import block_for


@triton.jit
def _add_and_normalise_kernel(
    stream_ptr: tl.tensor,
    update_ptr: tl.tensor,
    gain_ptr: tl.tensor,
    bias_ptr: tl.tensor | None,
    out_ptr: tl.tensor,
    eps: tl.tensor,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    inside, offsets = columns < H, tl.program_id(0).to(tl.int64) * H + columns
    x = tl.load(stream_ptr + offsets, inside, 0.0) + tl.load(update_ptr + offsets, inside, 0.0).to(tl.float32)
    tl.store(stream_ptr + offsets, x, inside)
    if bias_ptr is not None:
        x = tl.where(inside, x - tl.sum(x) / H, 0.0)
    normed = x * tl.rsqrt(tl.sum(x * x) / H + eps) * tl.load(gain_ptr + columns, inside, 0.0)
    if bias_ptr is not None:
        normed += tl.load(bias_ptr + columns, inside, 0.0)
    tl.store(out_ptr + offsets, normed, inside)


def add_and_normalise(
    stream: Tensor,
    update: Tensor,
    gain: Tensor,
    bias: Tensor | None,
    eps: float,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Add `update` to the fp32 `stream` [rows, H] in place, and return the sum's LayerNorm.

    Without a bias it is RMSNorm, which does not subtract the mean either. The result has the dtype of
    `update`, unless `dtype` is given.
    """
    if stream.shape != update.shape or not (stream.is_contiguous() and update.is_contiguous()):
        raise ValueError(
            "stream and update must be contiguous and have the same shape [rows, H], "
            f"got {list(stream.shape)} and {list(update.shape)}"
        )
    rows, width = stream.shape
    out = update.new_empty(rows, width, dtype=dtype)
    _add_and_normalise_kernel[(rows,)](
        stream, update, gain, bias, out, eps, H=width, BLOCK=block_for(width), enable_fp_fusion=True
    )
    return out
