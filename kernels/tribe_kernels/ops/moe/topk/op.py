"""This module defines top-k routing, its PyTorch reference and its gradient."""

from typing import Any

import torch
from torch import Tensor

from tribe_kernels._common.arguments import check_counts, check_floats, check_shape
from tribe_kernels._common.registry import define_op

MAX_RANKED_EXPERTS = 4096  # the kernels hold a token's logits in registers; more use the reference


def reference(logits: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Return each token's k largest probabilities and their experts, in plain PyTorch."""
    ranked, experts = logits.softmax(-1).sort(descending=True, stable=True)
    weights = ranked[:, :k]
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, experts[:, :k]


def backward_reference(d_weights: Tensor, logits: Tensor, experts: Tensor, renormalize: bool) -> Tensor:
    """Return the gradient of the logits, in plain PyTorch."""
    if renormalize:  # the same as a softmax over the chosen experts alone
        logits = torch.full_like(logits, -torch.inf).scatter(1, experts, logits.gather(1, experts))
    probabilities, d = logits.softmax(-1), torch.zeros_like(logits).scatter(1, experts, d_weights)
    return probabilities * (d - (probabilities * d).sum(-1, keepdim=True))


_forward = define_op(
    "topk_route",
    reference=reference,
    launcher="moe.topk.kernels:forward",
    allocate=lambda logits, k, renormalize: (
        logits.new_empty(logits.shape[0], k),
        logits.new_empty(logits.shape[0], k, dtype=torch.int64),
    ),
    fits=lambda logits, *rest: logits.shape[1] <= MAX_RANKED_EXPERTS,
)
logits_gradient = define_op(
    "topk_route_backward",
    reference=backward_reference,
    launcher="moe.topk.kernels:backward",
    allocate=lambda d_weights, logits, *rest: logits.new_empty(logits.shape),
    fits=lambda d_weights, logits, *rest: logits.shape[1] <= MAX_RANKED_EXPERTS,
)


def _save_for_backward(ctx: Any, inputs: tuple[Tensor, int, bool], output: tuple[Tensor, Tensor]) -> None:
    logits, _, ctx.renormalize = inputs
    ctx.save_for_backward(logits, output[1])


def _gradients(ctx: Any, d_weights: Tensor, d_experts: Tensor) -> tuple[Tensor, None, None]:
    return logits_gradient(d_weights, *ctx.saved_tensors, ctx.renormalize), None, None


_forward.register_autograd(_gradients, setup_context=_save_for_backward)


def check_logits(logits: Tensor, k: int) -> None:
    """Raise unless `logits` is [tokens, experts] with at least k experts."""
    check_floats(logits=logits)
    check_shape("logits", logits, "tokens", "experts")
    check_counts(k=k)
    if k > logits.shape[1]:
        raise ValueError(f"logits must be [tokens, at least {k}] to choose k = {k}, got {list(logits.shape)}")


def topk_route(logits: Tensor, k: int, *, renormalize: bool = False) -> tuple[Tensor, Tensor]:
    """Choose the k most probable experts for each token.

    The probabilities are a softmax over all experts, computed in fp32. Ties go to the expert with the lower
    id. A row that contains NaN or +inf, or only -inf, gives NaN weights and the experts 0 to k - 1. With more
    than 4,096 experts, the PyTorch reference runs instead of the kernel.

    Parameters
    ----------
    logits : Tensor
        The router's scores, `[T, E]` (tokens, experts).
    k : int
        The number of experts to choose for each token.
    renormalize : bool
        If True, scale each token's k weights so that they sum to 1.

    Returns
    -------
    weights : Tensor
        The chosen experts' probabilities in descending order, `[T, k]`, with the dtype of `logits`.
    experts : Tensor
        The chosen experts' ids, `[T, k]`, as int64.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> logits = torch.tensor([[0.2, 0.1, 0.6, 0.1]]).log()
    >>> tk.topk_route(logits, k=2, renormalize=True)
    (tensor([[0.7500, 0.2500]]), tensor([[2, 0]]))
    """
    check_logits(logits, k)
    weights, experts = _forward(logits, k, bool(renormalize))
    return weights, experts
