"""This module defines grouped products, in which each row is multiplied by the weight of its expert.

x is [M, K] and weight is [E, N, K]. Internally, expert e has the rows order[offsets[e] : offsets[e + 1]].
If `order` is None, the rows are already sorted and it has the rows offsets[e] : offsets[e + 1].
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from tribe_kernels._common.arguments import (
    autocast,
    check_floats,
    check_integers,
    check_one_device,
    check_one_dtype,
    check_shape,
    sum_dtype,
)
from tribe_kernels._common.registry import define_op
from tribe_kernels.ops.moe.sort.op import check_row_count, sort_by_expert


def _rows_by_expert(offsets: Tensor, order: Tensor | None) -> Iterator[Tensor | slice]:
    """Yield the index of each expert's rows."""
    for start, end in pairwise(offsets.clamp_min(0).tolist()):
        yield slice(start, end) if order is None else order[start:end]


def reference(x: Tensor, weight: Tensor, offsets: Tensor, order: Tensor | None) -> Tensor:
    """Return the grouped product, in plain PyTorch."""
    y = x.new_zeros(len(x), weight.shape[1])
    for rows, expert_weight in zip(_rows_by_expert(offsets, order), weight, strict=True):
        y[rows] = x[rows] @ expert_weight.T
    return y


def weight_grad_reference(
    x: Tensor, grad: Tensor, offsets: Tensor, order: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """Return the gradient of the weight, in plain PyTorch."""
    return torch.stack([grad[rows].T @ x[rows] for rows in _rows_by_expert(offsets, order)])


def _allocate_weight_grad(
    x: Tensor, grad: Tensor, offsets: Tensor, order: Tensor | None, dtype: torch.dtype
) -> Tensor:
    check_row_count(x.shape[0])
    return x.new_empty(offsets.shape[0] - 1, grad.shape[1], x.shape[1], dtype=dtype)


_product = define_op(
    "grouped_matmul",
    reference=reference,
    launcher="moe.grouped.kernels:product",
    allocate=lambda x, weight, *rest: x.new_empty(x.shape[0], weight.shape[1]),
)
_weight_grad = define_op(
    "grouped_matmul_weight_grad",
    reference=weight_grad_reference,
    launcher="moe.grouped.weight_grad:weight_grad",
    allocate=_allocate_weight_grad,
)


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, offsets, order = ctx.saved_tensors
    dx = _product(dy, weight.mT, offsets, order) if ctx.needs_input_grad[0] else None
    dw = _weight_grad(x, dy, offsets, order, weight.dtype) if ctx.needs_input_grad[1] else None
    return dx, dw, None, None


_product.register_autograd(
    _gradients, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


def prepare_operands(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Check x and weight, and return them in the dtype that `torch.autocast` asks for."""
    check_floats(x=x, weight=weight)
    check_one_device(x=x, weight=weight)
    x, weight = autocast(x), autocast(weight)
    check_one_dtype(x=x, weight=weight)
    check_shape("x", x, "rows", "in")
    check_shape("weight", weight, "experts", "out", x.shape[1], matching="x")
    if weight.numel() == 0:
        raise ValueError(f"weight must be [experts, out, in] with no empty axis, got {list(weight.shape)}")
    return x, weight


def grouped_matmul(x: Tensor, weight: Tensor, row_experts: Tensor) -> Tensor:
    """Multiply each row of `x` by the weight of its expert.

    Row m of the result is `weight[row_experts[m]] @ x[m]`. The op follows `torch.autocast`.

    Parameters
    ----------
    x : Tensor
        The rows, `[M, K]`, with M at most 2³⁰. They may be in any order, but the product is fastest when each
        expert's rows are next to each other.
    weight : Tensor
        One matrix for each expert, `[E, N, K]`. A weight stored as `[E, K, N]` can be passed as `weight.mT`,
        which is not copied.
    row_experts : Tensor
        The integer id of each row's expert, `[M]`. A row whose id is below 0 or above E - 1 is padding. Its
        result and its gradient are zero, and it adds nothing to the gradient of the weight.

    Returns
    -------
    Tensor
        The products, `[M, N]`, in the order of the rows of `x`.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> weight = torch.tensor([[[1.0, 1.0]], [[10.0, 10.0]]])
    >>> tk.grouped_matmul(torch.ones(3, 2), weight, torch.tensor([1, 0, -1])).flatten()
    tensor([20.,  2.,  0.])
    """
    x, weight = prepare_operands(x, weight)
    check_integers(row_experts=row_experts)
    check_one_device(x=x, row_experts=row_experts)
    check_shape("row_experts", row_experts, x.shape[0], matching="x")
    rows = sort_by_expert(row_experts, weight.shape[0])
    y: Tensor = _product(x, weight, rows.offsets, rows.order)
    return y


def grouped_matmul_weight_grad(x: Tensor, grad: Tensor, offsets: Tensor) -> Tensor:
    """Compute the gradient of `grouped_matmul`'s weight in fp32.

    Autograd would round this gradient to the dtype of the weight. For each expert, it is the sum of
    `grad[m] ⊗ x[m]` over that expert's rows m. The result repeats bit for bit, and is not itself
    differentiable. The op follows `torch.autocast`.

    Parameters
    ----------
    x : Tensor
        The input of the product, `[M, K]`, sorted by expert.
    grad : Tensor
        The gradient of the product's result, `[M, N]`, in the same order.
    offsets : Tensor
        Integers, `[E + 1]`. Expert e has the rows `offsets[e] : offsets[e + 1]`. Offsets are clamped to lie
        between 0 and M.

    Returns
    -------
    Tensor
        The gradient, `[E, N, K]`, in fp32 (float64 for float64 inputs). An expert without rows gets zeros.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> x, grad = torch.ones(3, 2).half(), torch.ones(3, 1).half()
    >>> tk.grouped_matmul_weight_grad(x, grad, offsets=torch.tensor([0, 0, 3]))[:, 0]
    tensor([[0., 0.],
            [3., 3.]])
    """
    check_floats(x=x, grad=grad)
    check_integers(offsets=offsets)
    check_one_device(x=x, grad=grad, offsets=offsets)
    x, grad = autocast(x), autocast(grad)
    check_one_dtype(x=x, grad=grad)
    check_shape("x", x, "rows", "in")
    check_shape("grad", grad, x.shape[0], "out", matching="x")
    check_shape("offsets", offsets, "experts + 1")
    shape = [offsets.shape[0] - 1, grad.shape[1], x.shape[1]]
    if shape[0] < 1 or shape[1] < 1 or shape[2] < 1:
        raise ValueError(f"offsets, grad and x must give [experts, out, in] with no empty axis, got {shape}")
    dw: Tensor = _weight_grad(x.detach(), grad.detach(), offsets, None, sum_dtype(x))
    return dw
