"""This module defines the loss that spreads tokens evenly over the experts."""

from torch import Tensor

from tribe_kernels._common.arguments import (
    check_floats,
    check_integers,
    check_one_device,
    check_shape,
    sum_dtype,
)
from tribe_kernels.ops.moe.sort.op import sort_by_expert


def load_balancing_loss(logits: Tensor, experts: Tensor) -> Tensor:
    """Compute the Switch Transformer's load-balancing loss, scaled so that even routing gives 1.

    The loss is E · Σ f·p over the E experts, where f is an expert's share of all the choices and p is its
    mean probability. It approaches E / k when every token is sure of the same k experts. Add a small multiple
    of it, such as 0.01, to the training loss. Its gradient reaches the logits through p.

    Parameters
    ----------
    logits : Tensor
        The router's scores, `[..., E]`, as from `MoE` with `return_routing=True`.
    experts : Tensor
        The integer ids of each token's experts, `[..., k]`. An id below 0 or above E - 1 is padding, and is
        not counted. A token that has only such ids is left out, whatever its logits hold. So
        `experts.masked_fill(padded[..., None], -1)` leaves out the padding of a batch.

    Returns
    -------
    Tensor
        The loss, a scalar in fp32 (float64 for float64 logits). It is 0 if there are no tokens.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> logits = torch.tensor([[0.9, 0.1], [0.1, 0.9]]).log()
    >>> tk.load_balancing_loss(logits, torch.tensor([[0], [1]]))
    tensor(1.)
    >>> tk.load_balancing_loss(logits[[0, 0]], torch.tensor([[0], [0]]))
    tensor(1.8000)
    """
    check_floats(logits=logits)
    check_integers(experts=experts)
    check_one_device(logits=logits, experts=experts)
    if logits.ndim == 0 or logits.shape[-1] == 0:
        raise ValueError(f"logits must be [..., experts] with at least one expert, got {list(logits.shape)}")
    check_shape("experts", experts, *logits.shape[:-1], "k", matching="logits")
    n_experts, experts, dtype = logits.shape[-1], experts.long(), sum_dtype(logits)

    # The sort counts each expert's choices. `bincount` would make the CPU wait for the GPU.
    offsets = sort_by_expert(experts.flatten(), n_experts).offsets
    shares = offsets.diff().to(dtype) / offsets[-1].clamp_min(1)
    counted = ((experts >= 0) & (experts < n_experts)).any(-1)
    probabilities = logits.where(counted[..., None], 0).softmax(-1, dtype=dtype)
    each_token = (probabilities * shares).sum(-1) * counted
    return n_experts * each_token.sum() / counted.sum().clamp_min(1)
