"""This kernel adds an update to the residual stream and applies the next norm, in one pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tribe_kernels._common.layout import block_for


@triton.jit
def _add_and_normalise_kernel(
    stream_ptr: tl.tensor,
    update_ptr: tl.tensor | None,
    later_ptr: tl.tensor | None,
    gain_ptr: tl.tensor,
    bias_ptr: tl.tensor | None,
    out_ptr: tl.tensor,
    eps: tl.tensor,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    inside, offsets = columns < H, tl.program_id(0).to(tl.int64) * H + columns
    x = tl.load(stream_ptr + offsets, inside, 0.0)
    if update_ptr is not None:
        x += tl.load(update_ptr + offsets, inside, 0.0).to(tl.float32)
        tl.store(
            stream_ptr + offsets, x if later_ptr is None else x + tl.load(later_ptr + columns, inside), inside
        )
    if bias_ptr is not None:
        x = tl.where(inside, x - tl.sum(x) / H, 0.0)
    normed = x * tl.rsqrt(tl.sum(x * x) / H + eps) * tl.load(gain_ptr + columns, inside, 0.0)
    if bias_ptr is not None:
        normed += tl.load(bias_ptr + columns, inside, 0.0)
    tl.store(out_ptr + offsets, normed, inside)


def add_and_normalise(
    stream: Tensor,
    update: Tensor | None,
    gain: Tensor,
    bias: Tensor | None,
    eps: float,
    dtype: torch.dtype,
    *,
    add_afterwards: Tensor | None = None,
) -> Tensor:
    """Add any `update` to the fp32 `stream` [rows, H] in place, and return the sum's LayerNorm in `dtype`.

    Without a bias it is RMSNorm, which does not subtract the mean either. `add_afterwards` [H] goes into the
    stream together with the update, but not into the norm.
    """
    if any(x is not None and (x.shape != stream.shape or not x.is_contiguous()) for x in (stream, update)):
        raise ValueError(
            f"stream and update must be contiguous, and both have the shape {list(stream.shape)}"
        )
    rows, width = stream.shape
    out = stream.new_empty(rows, width, dtype=dtype)
    _add_and_normalise_kernel[(rows,)](
        stream,
        update,
        add_afterwards,
        gain,
        bias,
        out,
        eps,
        H=width,
        BLOCK=block_for(width),
        enable_fp_fusion=True,
    )
    return out
