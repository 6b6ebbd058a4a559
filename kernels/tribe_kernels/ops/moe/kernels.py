"""This module runs a mixture of experts and its gradients, by launching the kernels of each step in turn."""

from torch import Tensor

from tribe_kernels.ops.moe.dispatch import kernels as dispatch
from tribe_kernels.ops.moe.grouped import kernels as grouped
from tribe_kernels.ops.moe.grouped.weight_grad import weight_grad
from tribe_kernels.ops.moe.op import Steps
from tribe_kernels.ops.moe.sort import kernels as sort
from tribe_kernels.ops.moe.sort.op import MAX_COUNTED_EXPERTS, sort_by_expert
from tribe_kernels.ops.moe.topk import kernels as topk
from tribe_kernels.ops.moe.topk.op import MAX_RANKED_EXPERTS, logits_gradient, topk_route


def _route(logits: Tensor, k: int, renormalize: bool, steps: Steps) -> None:
    """Choose each token's experts, and find the sorted row of each choice."""
    n_experts = logits.shape[1]
    if n_experts <= MAX_COUNTED_EXPERTS:
        topk.forward(logits, k, renormalize, steps.weights, steps.experts)
        sort.sort(steps.experts, n_experts, steps.offsets, None, None, steps.positions)
    else:  # these ops use PyTorch for what their kernels cannot hold
        weights, experts = topk_route(logits.detach(), k, renormalize=renormalize)
        choices = sort_by_expert(experts.flatten(), n_experts)
        steps.weights.copy_(weights)
        steps.experts.copy_(experts)
        steps.offsets.copy_(choices.offsets)
        steps.positions.copy_(choices.positions.view(-1, k))


def forward(
    x: Tensor,
    logits: Tensor,
    up: Tensor,
    down: Tensor,
    k: int,
    renormalize: bool,
    activation: str,
    keep: bool,
    out: Tensor,
    *outputs: Tensor,
) -> None:
    """Write the mixture into `out`, and the fields of `Steps` into `outputs`."""
    steps = Steps(*outputs)
    if not x.shape[0]:
        steps.offsets.zero_()
        return
    _route(logits, k, renormalize, steps)
    dispatch.dispatch(x, steps.positions, steps.rows)
    schedule, pre = grouped.schedule_tiles(steps.rows, steps.offsets, None), steps.pre if keep else None
    grouped.multiply(steps.rows, up, schedule, steps.hidden, activation=activation, pre=pre)
    grouped.multiply(steps.hidden, down, schedule, steps.y)
    dispatch.combine(steps.y, steps.weights, steps.positions, out)


def backward(
    d_out: Tensor,
    logits: Tensor,
    up: Tensor,
    down: Tensor,
    experts: Tensor,
    weights: Tensor,
    offsets: Tensor,
    positions: Tensor,
    rows: Tensor,
    pre: Tensor,
    hidden: Tensor,
    y: Tensor,
    renormalize: bool,
    activation: str,
    wanted: list[bool],
    dx: Tensor,
    d_logits: Tensor,
    d_up: Tensor,
    d_down: Tensor,
) -> None:
    """Write the gradients that are `wanted` into the last four arguments."""
    if not d_out.shape[0]:
        d_up.zero_()
        d_down.zero_()
        return
    wants_x, wants_logits, wants_up, wants_down = wanted
    dy, d_weights = y.new_empty(y.shape), weights.new_empty(weights.shape)
    dispatch.combine_backward(d_out, y, weights, positions, dy, d_weights)
    if wants_down:
        weight_grad(hidden, dy, offsets, None, down.dtype, d_down)
    if wants_x or wants_up:
        schedule, d_pre = grouped.schedule_tiles(dy, offsets, None), y.new_empty(y.shape[0], up.shape[1])
        grouped.multiply(
            dy, down.mT, schedule, d_pre, activation=activation, pre=pre.contiguous(), backward=True
        )
        if wants_up:
            weight_grad(rows, d_pre, offsets, None, up.dtype, d_up)
        if wants_x:
            d_rows = dy  # nothing reads dy after this, so its memory is reused
            grouped.multiply(d_pre, up.mT, schedule, d_rows)
            dispatch.combine(d_rows, None, positions, dx)
    if wants_logits and logits.shape[1] <= MAX_RANKED_EXPERTS:
        topk.backward(d_weights, logits, experts, renormalize, d_logits)
    elif wants_logits:
        d_logits.copy_(logits_gradient(d_weights, logits.detach(), experts, renormalize))
