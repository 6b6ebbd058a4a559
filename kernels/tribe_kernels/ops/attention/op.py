"""This module defines the attention op, its PyTorch reference and its gradients.

With S = scale·q·kᵀ, the op computes lse = ln Σ exp S, the weights P = exp(S - lse), and out = P·v.
q is [B, H, M, D], k is [B, K, N, D] and v is [B, K, N, V]. K divides H.
"""

import math
from typing import Any, Literal, overload

import torch
from torch import Tensor

from tribe_kernels._common.arguments import (
    autocast,
    check_floats,
    check_integers,
    check_number,
    check_one_device,
    check_one_dtype,
    check_shape,
    empty_by_position,
    empty_heads_like,
    sum_dtype,
)
from tribe_kernels._common.registry import define_op

MAX_HEAD_DIM = 256


def _is_real(k: Tensor, key_lengths: Tensor | None) -> Tensor:
    """Return which keys are not padding, as [B, 1, N, 1]."""
    positions = torch.arange(k.shape[2], device=k.device).view(1, 1, -1, 1)
    return positions < (k.shape[2] if key_lengths is None else key_lengths.view(-1, 1, 1, 1))


def _visible(q: Tensor, k: Tensor, causal: bool, key_lengths: Tensor | None) -> Tensor:
    """Return which keys each query sees, as [B, 1, M, N]."""
    n_queries, n_keys = q.shape[2], k.shape[2]
    visible = _is_real(k, key_lengths).mT.expand(-1, -1, n_queries, -1)
    return visible.tril(n_keys - n_queries) if causal else visible


def _for_each_query_head(x: Tensor, q: Tensor, key_lengths: Tensor | None) -> Tensor:
    """Return keys or values with one head for each of q's, and with zeros for padding."""
    return x.where(_is_real(x, key_lengths), 0).repeat_interleave(q.shape[1] // x.shape[1], dim=1)


def reference(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, key_lengths: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the output and the logsumexp, in plain PyTorch."""
    visible = _visible(q, k, causal, key_lengths)
    k, v = (_for_each_query_head(x, q, key_lengths) for x in (k, v))
    scores = (scale * q @ k.mT).where(visible, -math.inf)
    return scores.softmax(-1).where(visible, 0) @ v, scores.logsumexp(-1)


def backward_reference(
    d_out: Tensor,
    d_lse: Tensor | None,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    causal: bool,
    scale: float,
    key_lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of q, k and v, in plain PyTorch."""
    visible, is_real, n_key_heads = _visible(q, k, causal, key_lengths), _is_real(k, key_lengths), k.shape[1]
    k, v = (_for_each_query_head(x, q, key_lengths) for x in (k, v))
    weights = (scale * q @ k.mT).where(visible, -math.inf).softmax(-1).where(visible, 0)
    sees_a_key = visible.any(-1, keepdim=True)
    q, d_out = q.where(sees_a_key, 0), d_out.where(sees_a_key, 0)
    delta = (d_out * out).sum(-1) - (0 if d_lse is None else d_lse)
    d_scores = (weights * (d_out @ v.mT - delta[..., None])).where(visible, 0)
    dk, dv = (
        x.unflatten(1, (n_key_heads, -1)).sum(2).where(is_real, 0)
        for x in (scale * d_scores.mT @ q, weights.mT @ d_out)
    )
    return scale * d_scores @ k, dk, dv


_forward = define_op(
    "attention",
    reference=reference,
    launcher="attention.forward:attention_forward",
    allocate=lambda q, k, v, *rest: (
        empty_by_position(q, v.shape[3]),
        q.new_empty(q.shape[:3], dtype=sum_dtype(q)),
    ),
)
_backward = define_op(
    "attention_backward",
    reference=backward_reference,
    launcher="attention.backward:attention_backward",
    allocate=lambda d_out, d_lse, q, k, v, *rest: tuple(empty_heads_like(x) for x in (q, k, v)),
)


def _save_for_backward(
    ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, bool, float, Tensor | None], output: tuple[Tensor, Tensor]
) -> None:
    q, k, v, ctx.causal, ctx.scale, key_lengths = inputs
    ctx.save_for_backward(q, k, v, *output, key_lengths)
    ctx.set_materialize_grads(False)  # lse seldom has a gradient


def _gradients(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    q, k, v, out, lse, key_lengths = ctx.saved_tensors
    d_out = torch.zeros_like(out) if d_out is None else d_out
    return *_backward(d_out, d_lse, q, k, v, out, lse, ctx.causal, ctx.scale, key_lengths), None, None, None


_forward.register_autograd(_gradients, setup_context=_save_for_backward)


def check_key_lengths(key_lengths: Tensor, **batch: Tensor) -> None:
    """Raise unless there is one integer for each sequence of the one tensor in `batch`, on its device."""
    ((name, sequences),) = batch.items()
    check_integers(key_lengths=key_lengths)
    check_one_device(**batch, key_lengths=key_lengths)
    check_shape("key_lengths", key_lengths, sequences.shape[0], matching=name)


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = ...,
    scale: float | None = ...,
    key_lengths: Tensor | None = ...,
    return_lse: Literal[False] = ...,
) -> Tensor: ...
@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = ...,
    scale: float | None = ...,
    key_lengths: Tensor | None = ...,
    return_lse: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    key_lengths: Tensor | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Compute softmax(scale·q·kᵀ)·v for each head.

    There is no argument for other masks, a bias or dropout. The op follows `torch.autocast`. The kernel holds
    a head in up to two blocks, each a power of two wide, so 144 channels cost as much as 128 + 16. Inputs
    whose heads do not start and end on 16 bytes, such as 111 channels, are copied first.

    Parameters
    ----------
    q : Tensor
        Queries, `[B, H, M, D]` (batch, heads, queries, channels). D is at most 256.
    k : Tensor
        Keys, `[B, K, N, D]`. K must divide H. Each key head serves H / K neighbouring query heads, as with
        PyTorch's `enable_gqa`.
    v : Tensor
        Values, `[B, K, N, V]`. V is at most 256.
    causal : bool
        If True, query i sees key j only if j ≤ i + N - M, so the last query sees every key. PyTorch's
        `is_causal` agrees with this only when M = N. A query that sees no key gets an output of zeros,
        zero gradients and a logsumexp of -inf.
    scale : float or None
        The factor applied to the scores. The default is 1/√D.
    key_lengths : Tensor or None
        For a padded batch, the number of real keys in each sequence: integers, `[B]`, on the device of q.
        They are clamped to lie between 0 and N. Later keys and values are ignored, even if they are NaN, and
        get zero gradients. Queries are never taken for padding, so a NaN in q spreads to the gradients of k
        and v. The causal mask stays where it is without this argument.
    return_lse : bool
        If True, also return the logsumexp of each query's scores.

    Returns
    -------
    out : Tensor
        The result, `[B, H, M, V]`. It is stored as `[B, M, H, V]`, so that merging the heads with
        `out.transpose(1, 2).flatten(2)` copies nothing.
    lse : Tensor
        Returned only if `return_lse` is True: the natural logsumexp, `[B, H, M]`, in fp32. Gradients flow
        through it.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> q, k, v = torch.randn(2, 4, 10, 32), torch.randn(2, 4, 50, 32), torch.randn(2, 4, 50, 16)
    >>> out, lse = tk.attention(q, k, v, causal=True, return_lse=True)
    >>> out.shape, lse.shape
    (torch.Size([2, 4, 10, 16]), torch.Size([2, 4, 10]))

    Here four query heads share two key heads, and the second sequence has only 30 keys.

    >>> tk.attention(q, k[:, :2], v[:, :2], key_lengths=torch.tensor([50, 30])).shape
    torch.Size([2, 4, 10, 16])
    """
    check_floats(q=q, k=k, v=v)
    check_one_device(q=q, k=k, v=v)
    q, k, v = autocast(q), autocast(k), autocast(v)
    check_one_dtype(q=q, k=k, v=v)
    check_shape("q", q, "batch", "heads", "queries", "channels")
    check_shape("k", k, q.shape[0], "heads", "keys", q.shape[3], matching="q")
    if k.shape[1] != q.shape[1] and not (0 < k.shape[1] < q.shape[1] and q.shape[1] % k.shape[1] == 0):
        raise ValueError(
            f"the heads of k must divide those of q, got {k.shape[1]} and {q.shape[1]}; "
            "both must be [batch, heads, positions, channels]"
        )
    check_shape("v", v, *k.shape[:3], "channels", matching="k")
    for name, x in (("q", q), ("v", v)):
        if not 1 <= x.shape[3] <= MAX_HEAD_DIM:
            raise ValueError(
                f"{name} must be [batch, heads, positions, 1 to {MAX_HEAD_DIM}], got {list(x.shape)}"
            )
    if key_lengths is not None:
        check_key_lengths(key_lengths, q=q)
    scale = q.shape[3] ** -0.5 if scale is None else scale
    check_number("scale", scale)
    out, lse = _forward(q, k, v, bool(causal), float(scale), key_lengths)
    return (out, lse) if return_lse else out
