"""The layers of a mixture of experts."""

from typing import Literal, overload

import torch
from torch import Tensor, nn

from tribe_kernels._common.arguments import (
    autocast,
    autocast_dtype,
    check_counts,
    check_one_device,
    check_one_dtype,
)
from tribe_kernels.modules.arguments import Device, check_width
from tribe_kernels.ops.moe.grouped.op import grouped_matmul, prepare_operands
from tribe_kernels.ops.moe.op import ACTIVATION_INPUTS, mix_experts


class GroupedLinear(nn.Module):
    """A linear layer without bias that has one weight matrix for each expert.

    It applies `grouped_matmul` with a learned `weight` of shape `[n_experts, out_features, in_features]`.

    Parameters
    ----------
    in_features : int
        The number of input channels.
    out_features : int
        The number of output channels.
    n_experts : int
        The number of experts.
    device : torch.device, str or None
        The device on which to create the parameters.
    dtype : torch.dtype or None
        The dtype of the parameters.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> layer = tk.GroupedLinear(8, 16, n_experts=4)
    >>> layer(torch.randn(3, 8), row_experts=torch.tensor([2, 0, 2])).shape
    torch.Size([3, 16])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        n_experts: int,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_counts(in_features=in_features, out_features=out_features, n_experts=n_experts)
        self.in_features, self.out_features, self.n_experts = in_features, out_features, n_experts
        self.weight = nn.Parameter(
            torch.empty(n_experts, out_features, in_features, device=device, dtype=dtype)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw each expert's weight at random, as `nn.Linear` does."""
        nn.init.uniform_(self.weight, -(self.in_features**-0.5), self.in_features**-0.5)

    def forward(self, x: Tensor, row_experts: Tensor) -> Tensor:
        """Multiply each row by the weight of its expert.

        Parameters
        ----------
        x : Tensor
            The rows, `[M, in_features]`.
        row_experts : Tensor
            The integer id of each row's expert, `[M]`. An id that is no expert's gives a row of zeros.

        Returns
        -------
        Tensor
            The products, `[M, out_features]`.
        """
        check_width(x, self.in_features)
        return grouped_matmul(x, self.weight, row_experts)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, n_experts={self.n_experts}"


class MoE(nn.Module):
    """A mixture-of-experts layer: each token becomes a weighted sum of its k most probable experts.

    An expert computes down(GELU(up(x))), without bias. With SwiGLU it computes down(SiLU(g)·u), where g and u
    are the first and second halves of up(x). `up.weight` is then `[n_experts, 2·hidden, dim]`, with each
    expert's gate rows first and its up rows after them, as in the fused weights of Mixtral-style models.

    No token is dropped, and the CPU never waits for the GPU. The result has the same bits with and without
    gradients, so the layer can be checkpointed. The router may stay in fp32 while the experts have 16 bits.
    Only the weights of the submodules `up` and `down` are used, so their hooks do not run.

    Parameters
    ----------
    dim : int
        The number of input and output channels.
    hidden : int
        The number of channels inside each expert.
    n_experts : int
        The number of experts.
    k : int
        The number of experts that each token uses.
    activation : {"gelu", "swiglu"}
        The activation inside each expert.
    renormalize : bool
        If True, scale each token's k weights so that they sum to 1.
    device : torch.device, str or None
        The device on which to create the parameters.
    dtype : torch.dtype or None
        The dtype of the parameters.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> moe = tk.MoE(dim=16, hidden=32, n_experts=8, k=2, activation="swiglu")
    >>> out, logits, experts = moe(torch.randn(3, 10, 16), return_routing=True)
    >>> out.shape, logits.shape, experts.shape
    (torch.Size([3, 10, 16]), torch.Size([3, 10, 8]), torch.Size([3, 10, 2]))
    >>> loss = out.square().mean() + 0.01 * tk.load_balancing_loss(logits, experts)
    """

    activation = "gelu"  # for a layer that was pickled without one

    def __init__(
        self,
        dim: int,
        hidden: int,
        n_experts: int,
        k: int,
        *,
        activation: Literal["gelu", "swiglu"] = "gelu",
        renormalize: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_counts(dim=dim, hidden=hidden, n_experts=n_experts, k=k)
        if k > n_experts:
            raise ValueError(f"k must be at most n_experts = {n_experts}, got {k}")
        if not isinstance(activation, str) or activation not in ACTIVATION_INPUTS:
            raise ValueError(f"activation must be 'gelu' or 'swiglu', got {activation!r}")
        self.activation = activation
        self.dim, self.n_experts, self.k, self.renormalize = dim, n_experts, k, renormalize
        self.router = nn.Linear(dim, n_experts, bias=False, device=device, dtype=dtype)
        self.up = GroupedLinear(
            dim, ACTIVATION_INPUTS[activation] * hidden, n_experts, device=device, dtype=dtype
        )
        self.down = GroupedLinear(hidden, dim, n_experts, device=device, dtype=dtype)

    @overload
    def forward(self, x: Tensor, *, return_routing: Literal[False] = False) -> Tensor: ...

    @overload
    def forward(self, x: Tensor, *, return_routing: Literal[True]) -> tuple[Tensor, Tensor, Tensor]: ...

    def forward(self, x: Tensor, *, return_routing: bool = False) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        """Send each token through its k experts, and sum their results.

        Parameters
        ----------
        x : Tensor
            The tokens, `[..., dim]`.
        return_routing : bool
            If True, also return the logits and the chosen experts, which `load_balancing_loss` takes.

        Returns
        -------
        out : Tensor
            The result, `[..., dim]`.
        logits : Tensor
            Only with `return_routing`: the router's scores, `[..., n_experts]`. Gradients flow through them.
        experts : Tensor
            Only with `return_routing`: each token's experts, most probable first, `[..., k]`, as int64.
        """
        check_width(x, self.dim)
        tokens, up = prepare_operands(x.reshape(-1, self.dim), self.up.weight)
        down = autocast(self.down.weight)
        check_one_dtype(x=tokens, down=down)
        check_one_device(x=tokens, down=down)
        logits = self.router(tokens.to(autocast_dtype(self.router.weight)))
        out, experts = mix_experts(tokens, logits, up, down, self.k, self.renormalize, self.activation)
        if not return_routing:
            return out.view(x.shape)
        leading = x.shape[:-1]
        return out.view(x.shape), logits.view(*leading, self.n_experts), experts.view(*leading, self.k)

    def extra_repr(self) -> str:
        return f"k={self.k}, activation={self.activation!r}, renormalize={self.renormalize}"
