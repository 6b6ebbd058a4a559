"""This module defines a mixture of experts as one op, with a second op for all its gradients.

Each token's result is Σ weight · down(activation(up(x))) over its k experts. x is [T, D], logits is [T, E]
and down is [E, D, H]. up is [E, H, D] for GELU, and [E, 2·H, D] for SwiGLU. Separate ops for each step would
take the CPU longer to call than the GPU takes to run them.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tribe_kernels._common.arguments import check_shape
from tribe_kernels._common.registry import define_op
from tribe_kernels.ops.moe.dispatch import op as dispatch
from tribe_kernels.ops.moe.grouped import op as grouped
from tribe_kernels.ops.moe.sort import op as sort
from tribe_kernels.ops.moe.topk import op as topk

ACTIVATION_INPUTS = {"gelu": 1, "swiglu": 2}  # how many outputs of `up` each hidden channel takes


class Steps(NamedTuple):
    """The op returns the result of each step after the mixture itself, because the gradients need them."""

    experts: Tensor  # [T, k]
    weights: Tensor  # [T, k]
    offsets: Tensor  # [E + 1]: where each expert's sorted rows start
    positions: Tensor  # [T, k]: the sorted row of each choice
    rows: Tensor  # [T·k, D]: the tokens, sorted by expert
    pre: Tensor  # [T·k, H]: the activation's input. SwiGLU has twice the rows, gates first. Empty if not kept
    hidden: Tensor  # [T·k, H]: the activation's output
    y: Tensor  # [T·k, D]: the experts' results


def reference(
    x: Tensor,
    logits: Tensor,
    up: Tensor,
    down: Tensor,
    k: int,
    renormalize: bool,
    activation: str,
    keep: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return the mixture and the fields of `Steps`, in plain PyTorch. `pre` is empty without `keep`."""
    weights, experts = topk.reference(logits, k, renormalize)
    offsets, _, order, positions = sort.reference(experts.flatten(), len(up))
    rows, positions = x[order // k], positions.view(-1, k)
    pre = grouped.reference(rows, up, offsets, None)
    if activation == "swiglu":
        gate, linear = pre.chunk(2, dim=1)
        pre, hidden = torch.cat([gate, linear]), F.silu(gate) * linear
    else:
        hidden = F.gelu(pre)
    y = grouped.reference(hidden, down, offsets, None)
    out = dispatch.combine_reference(y, weights, positions)
    return out, experts, weights, offsets, positions, rows, pre if keep else pre[:0], hidden, y


def backward_reference(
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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the gradients of x, logits, up and down, in plain PyTorch. Those not `wanted` are empty."""
    dy, d_weights = dispatch.combine_backward_reference(d_out, y, weights, positions)
    d_hidden = grouped.reference(dy, down.mT, offsets, None)
    if activation == "swiglu":
        gate, linear = pre.tensor_split(2)
        d_pre = torch.cat([torch.ops.aten.silu_backward(d_hidden * linear, gate), d_hidden * F.silu(gate)], 1)
    else:
        d_pre = torch.ops.aten.gelu_backward(d_hidden, pre)
    dx = dispatch.combine_reference(grouped.reference(d_pre, up.mT, offsets, None), None, positions)
    return (
        dx if wanted[0] else dx[:0],
        topk.backward_reference(d_weights, logits, experts, renormalize) if wanted[1] else logits[:0],
        grouped.weight_grad_reference(rows, d_pre, offsets, None, up.dtype) if wanted[2] else up[:0],
        grouped.weight_grad_reference(hidden, dy, offsets, None, down.dtype) if wanted[3] else down[:0],
    )


def _allocate(
    x: Tensor,
    logits: Tensor,
    up: Tensor,
    down: Tensor,
    k: int,
    renormalize: bool,
    activation: str,
    keep: bool,
) -> tuple[Tensor, ...]:
    (n_tokens, width), (n_experts, _, n_hidden) = x.shape, down.shape
    n_rows = n_tokens * k
    n_inputs = ACTIVATION_INPUTS[activation] * n_rows
    sort.check_row_count(n_inputs)
    return x.new_empty(n_tokens, width), *Steps(
        experts=x.new_empty(n_tokens, k, dtype=torch.int64),
        weights=logits.new_empty(n_tokens, k),
        offsets=x.new_empty(n_experts + 1, dtype=torch.int32),
        positions=x.new_empty(n_tokens, k, dtype=torch.int32),
        rows=x.new_empty(n_rows, width),
        pre=x.new_empty(n_inputs if keep else 0, n_hidden),
        hidden=x.new_empty(n_rows, n_hidden),
        y=x.new_empty(n_rows, width),
    )


def _allocate_gradients(
    d_out: Tensor, logits: Tensor, up: Tensor, down: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    wanted = rest[-1]
    return tuple(
        like.new_empty(like.shape[0] if is_wanted else 0, *like.shape[1:])
        for like, is_wanted in zip((d_out, logits, up, down), wanted, strict=True)  # dx is shaped as d_out
    )


_forward = define_op("moe", reference=reference, launcher="moe.kernels:forward", allocate=_allocate)
_backward = define_op(
    "moe_backward",
    reference=backward_reference,
    launcher="moe.kernels:backward",
    allocate=_allocate_gradients,
)


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, logits, up, down, ctx.k, ctx.renormalize, ctx.activation, ctx.kept = inputs
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # or autograd would fill a gradient of zeros for every step
    ctx.save_for_backward(logits, up, down, *(output[1:] if ctx.kept else [x]))


def _gradients(ctx: Any, d_out: Tensor | None, *d_steps: None) -> tuple[Tensor | None, ...]:
    if d_out is None:
        return (None,) * 8
    logits, up, down, *saved = ctx.saved_tensors
    if not ctx.kept:  # a program that was exported without gradients is being trained
        _, *saved = _forward(saved[0], logits, up, down, ctx.k, ctx.renormalize, ctx.activation, True)
    wanted = list(ctx.needs_input_grad[:4])
    gradients = _backward(d_out, logits, up, down, *saved, ctx.renormalize, ctx.activation, wanted)
    return *(d if needed else None for d, needed in zip(gradients, wanted, strict=True)), *(None,) * 4


_forward.register_autograd(_gradients, setup_context=_save_for_backward)


def mix_experts(
    x: Tensor, logits: Tensor, up: Tensor, down: Tensor, k: int, renormalize: bool, activation: str
) -> tuple[Tensor, Tensor]:
    """Return the mixture, and each token's experts.

    The same arithmetic runs with and without gradients. Otherwise a later layer could choose other experts
    when checkpointing repeats it.
    """
    check_shape("the router's logits", logits, x.shape[0], up.shape[0], matching="the experts")
    check_shape("down", down, up.shape[0], x.shape[1], "hidden", matching="up")
    n_inputs = ACTIVATION_INPUTS[activation] * down.shape[2]
    check_shape("up", up, "experts", n_inputs, "dim", matching=f"down and {activation}")
    topk.check_logits(logits, k)
    keep = torch.is_grad_enabled() and any(t.requires_grad for t in (x, logits, up, down))
    out, experts, *_ = _forward(x, logits, up, down, k, bool(renormalize), activation, keep)
    return out, experts
