"""The layer that routes a state along a graph."""

from torch import Tensor, nn

from tribe_kernels.ops.rho.graph import RouteGraph
from tribe_kernels.ops.rho.op import check_route, rho_route


class RhoRouter(nn.Module):
    """A layer that applies `rho_route` along one graph. The caller keeps the state between steps.

    Parameters
    ----------
    graph : RouteGraph
        The edges from S sources to T targets.
    decay : float
        The factor applied to the old state at each step.

    Examples
    --------
    >>> import torch, tribe_kernels as tk
    >>> ring = tk.RouteGraph.from_edges([0, 1, 2], [1, 2, 0], n_sources=3, n_targets=3)
    >>> router, rho = tk.RhoRouter(ring, decay=0.97), None
    >>> for step in range(5):
    ...     context, rho = router(torch.randn(2, 3, 4), torch.randn(2, 3, 8), rho)
    >>> context.shape, rho.shape
    (torch.Size([2, 3, 8]), torch.Size([2, 3, 4, 8]))
    """

    def __init__(self, graph: RouteGraph, decay: float) -> None:
        super().__init__()
        check_route(graph, decay)
        self.graph, self.decay = graph, decay

    def forward(self, query: Tensor, value: Tensor, rho: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Read and update the state for one step.

        Parameters
        ----------
        query : Tensor
            Each source's query, `[B, S, L]`.
        value : Tensor
            Each source's value, `[B, S, E]`.
        rho : Tensor or None
            The state, `[B, T, L, E]`, or None to start from zeros.

        Returns
        -------
        context : Tensor
            What each source read, `[B, S, E]`.
        next_rho : Tensor
            The new state, `[B, T, L, E]`.
        """
        return rho_route(query, value, rho, self.graph, self.decay)

    def extra_repr(self) -> str:
        return f"decay={self.decay}"
