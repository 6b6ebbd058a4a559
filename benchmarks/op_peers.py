"""These peers compute the kernel library's ops in stock PyTorch, for `ops.py` to time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.flex_attention import BlockMask, create_block_mask


def rms_norm(x: Tensor, g: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], g.expand(x.shape[-1]), eps=1e-24)


def scale_norm(x: Tensor, g: Tensor) -> Tensor:
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-24).rsqrt() * g).to(x.dtype)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    h = cos.shape[1]
    a, b = x[..., :h], x[..., h : 2 * h]
    return torch.cat([(a * cos - b * sin).to(x.dtype), (a * sin + b * cos).to(x.dtype), x[..., 2 * h :]], -1)


def rope_by_flip(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply RoPE as one elementwise expression over blocks of h channels, with no concatenation."""
    blocks = x.view(*x.shape[:-1], -1, 2, cos.shape[1])
    signs = torch.arange(2, device=x.device)[:, None] * 2 - 1
    turned = blocks * cos[:, None, None] + blocks.flip(-2) * (sin[:, None, None] * signs)
    first = torch.arange(blocks.shape[-3], device=x.device)[:, None, None] == 0
    return turned.where(first, blocks).to(x.dtype).flatten(-3)


def sdpa(
    backend: SDPBackend, causal: bool, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None
) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
        )


def sdpa_backends(
    q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False, mask: Tensor | None = None
) -> dict[str, Callable[..., Tensor]]:
    """Return, by name, each of SDPA's fused backends that accepts these inputs."""
    call = cuda.SDPAParams(q, k, v, mask, 0.0, causal, q.shape[1] != k.shape[1])
    backends = {
        "cuDNN": (SDPBackend.CUDNN_ATTENTION, cuda.can_use_cudnn_attention),
        "flash": (SDPBackend.FLASH_ATTENTION, cuda.can_use_flash_attention),
        "efficient": (SDPBackend.EFFICIENT_ATTENTION, cuda.can_use_efficient_attention),
    }
    return {
        name: partial(sdpa, backend, causal, mask=mask)
        for name, (backend, accepts) in backends.items()
        if accepts(call)
    }


def padding_mask(key_lengths: Tensor, k: Tensor) -> Tensor:
    """Return SDPA's mask for padded keys. It is additive, as SDPA converts booleans on each call."""
    padding = torch.arange(k.shape[2], device=k.device) >= key_lengths[:, None, None, None]
    return k.new_zeros(padding.shape).masked_fill(padding, -torch.inf)


def padding_blocks(key_lengths: Tensor, length: int) -> BlockMask:
    """Return FlexAttention's mask for padded keys, with which it skips whole blocks of padding."""

    def visible(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return key < key_lengths[batch]

    return create_block_mask(visible, len(key_lengths), None, length, length, key_lengths.device)


def sdpa_lower_right(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, causal_lower_right(q.shape[2], k.shape[2]))


def grouped_mm(x: Tensor, weight: Tensor, ends: Tensor) -> Tensor:
    return F.grouped_mm(x, weight.mT, offs=ends)


def equal_groups(x: Tensor, weight: Tensor) -> Tensor:
    """Compute the grouped product with `bmm`, which needs every expert to have as many rows."""
    return torch.bmm(x.view(len(weight), -1, x.shape[1]), weight.mT).flatten(0, 1)


def grouped_mm_of_any_order(x: Tensor, weight: Tensor, ids: Tensor) -> Tensor:
    """Sort the rows by expert, multiply them, and restore their order."""
    rows, ends, positions = dispatch(x, ids[:, None], len(weight))
    return grouped_mm(rows, weight, ends)[positions[:, 0]]


def grouped_mm_weight_grad(x: Tensor, grad: Tensor, ends: Tensor) -> Tensor:
    return F.grouped_mm(grad.T, x, offs=ends)


def weight_grad_loop(x: Tensor, grad: Tensor, bounds: list[tuple[int, int]]) -> Tensor:
    """Compute the weight's gradient in fp32, with one product for each expert."""
    dw = x.new_empty(len(bounds), grad.shape[1], x.shape[1], dtype=torch.float32)
    for expert_dw, (start, end) in zip(dw, bounds, strict=True):
        torch.mm(grad[start:end].T, x[start:end], out_dtype=torch.float32, out=expert_dw)
    return dw


def topk_route(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    weights, experts = logits.softmax(-1, dtype=torch.float32).topk(k)
    return weights.to(logits.dtype), experts


def dispatch(x: Tensor, experts: Tensor, n_experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the sorted rows, the end of each expert's rows, and the row of each choice.

    The ids are sorted as int8, because narrow keys sort in fewer passes.
    """
    ids, order = experts.flatten().to(torch.int8).sort(stable=True)
    every_id = torch.arange(n_experts, device=x.device, dtype=torch.int8)
    positions = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=x.device))
    ends = torch.searchsorted(ids, every_id, right=True, out_int32=True)
    return x[order // experts.shape[1]], ends, positions.view_as(experts)


def combine(y: Tensor, weights: Tensor, positions: Tensor) -> Tensor:
    return (y[positions] * weights[..., None]).sum(1)


def moe_loop(x: Tensor, router: Tensor, up: Tensor, down: Tensor, k: int) -> Tensor:
    """Run the usual layer, in which each expert in turn finds its tokens while the CPU waits."""
    weights, experts = topk_route(x @ router.T, k)
    out = torch.zeros_like(x)
    for expert, (expert_up, expert_down) in enumerate(zip(up.unbind(), down.unbind(), strict=True)):
        tokens, choices = torch.where(experts == expert)
        y = F.linear(F.gelu(F.linear(x[tokens], expert_up)), expert_down)
        out.index_add_(0, tokens, y * weights[tokens, choices, None])
    return out


def moe_sorted_loop(x: Tensor, router: Tensor, up: Tensor, down: Tensor, k: int) -> Tensor:
    """Sort the rows first and then loop over the experts, so that the CPU waits only once."""
    weights, experts = topk_route(x @ router.T, k)
    rows, ends, positions = dispatch(x, experts, len(up))
    slices = rows.split(ends.diff(prepend=ends.new_zeros(1)).tolist())
    each = zip(slices, up.unbind(), down.unbind(), strict=True)
    y = torch.cat([F.linear(F.gelu(F.linear(part, w_up)), w_down) for part, w_up, w_down in each])
    return combine(y, weights, positions)


def swiglu(pre: Tensor) -> Tensor:
    gate, linear = pre.chunk(2, dim=1)
    return F.silu(gate) * linear


def moe_grouped(
    x: Tensor, router: Tensor, up: Tensor, down: Tensor, k: int, activate: Callable[[Tensor], Tensor] = F.gelu
) -> Tensor:
    """Run the layer with `F.grouped_mm`, so that the CPU never waits."""
    weights, experts = topk_route(x @ router.T, k)
    rows, ends, positions = dispatch(x, experts, len(up))
    return combine(grouped_mm(activate(grouped_mm(rows, up, ends)), down, ends), weights, positions)


class _SparseProduct(torch.autograd.Function):
    """This function computes matrix·x + decay·base, with a transpose that was prepared in advance.

    Autograd's own gradient would transpose the sparse matrix on every call.
    """

    @staticmethod
    def forward(
        ctx: Any, matrix: Tensor, transposed: Tensor, x: Tensor, base: Tensor | None, decay: float
    ) -> Tensor:
        ctx.transposed, ctx.decay = transposed, None if base is None else decay
        return matrix @ x if base is None else base.addmm(matrix, x, beta=decay)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, ctx.transposed @ dy, None if ctx.decay is None else ctx.decay * dy, None


# Some versions of torch give `apply` no type.
_sparse_product: Callable[..., Tensor] = _SparseProduct.apply


class Routes:
    """This class computes rho routing in four ways. What depends only on the graph is prepared once."""

    def __init__(
        self, sources: Tensor, targets: Tensor, batch: int, n_sources: int, n_targets: int, decay: float
    ) -> None:
        self.sources, self.targets, self.decay = sources, targets, decay
        ones = torch.ones_like(sources, dtype=torch.float32)
        self.counts = ones.new_zeros(n_sources, n_targets).index_put_(
            (sources, targets), ones, accumulate=True
        )
        whole = torch.block_diag(*batch * [self.counts])
        self.reads, self.writes = self._csr(whole), self._csr(whole.T)
        self.read_lists, self.write_lists = self._padded(self.counts), self._padded(self.counts.T)

    @staticmethod
    def _csr(counts: Tensor) -> Tensor:
        csr = counts.to_sparse_csr()
        return torch.sparse_csr_tensor(
            csr.crow_indices().int(), csr.col_indices().int(), csr.values(), csr.shape
        )

    @staticmethod
    def _padded(counts: Tensor) -> tuple[Tensor, Tensor]:
        """Return each node's neighbours and their edge counts, padded to the largest degree."""
        weights, neighbours = counts.topk(int(counts.count_nonzero(1).max()))
        return neighbours.contiguous(), weights.contiguous()

    @staticmethod
    def _outer(query: Tensor, value: Tensor) -> Tensor:
        return query[..., None] * value[:, :, None]

    def sparse(self, query: Tensor, value: Tensor, rho: Tensor) -> tuple[Tensor, Tensor]:
        """Route with sparse (CSR) matrix products."""
        flat = rho.flatten(2).flatten(0, 1)
        seen = _sparse_product(self.reads, self.writes, flat, None, 0).view(*query.shape, -1)
        outer = self._outer(query, value).flatten(2).flatten(0, 1)
        next_rho = _sparse_product(self.writes, self.reads, outer, flat, self.decay)
        return (query[:, :, None] @ seen)[:, :, 0], next_rho.view_as(rho)

    def dense(self, query: Tensor, value: Tensor, rho: Tensor) -> tuple[Tensor, Tensor]:
        """Route with products by the dense adjacency matrix."""
        counts = self.counts.expand(len(rho), -1, -1)
        seen = torch.bmm(counts, rho.flatten(2)).view(*query.shape, -1)
        next_rho = rho.flatten(2).baddbmm(counts.mT, self._outer(query, value).flatten(2), beta=self.decay)
        return (query[:, :, None] @ seen)[:, :, 0], next_rho.view_as(rho)

    def scattered(self, query: Tensor, value: Tensor, rho: Tensor) -> tuple[Tensor, Tensor]:
        """Route by computing a term for each edge, and summing the terms with `index_add`."""
        queries = query[:, self.sources]
        context = torch.zeros_like(value).index_add(
            1, self.sources, (queries[..., None] * rho[:, self.targets]).sum(2)
        )
        gains = self._outer(queries, value[:, self.sources])
        return context, (self.decay * rho).index_add(1, self.targets, gains)

    def gathered(self, query: Tensor, value: Tensor, rho: Tensor) -> tuple[Tensor, Tensor]:
        """Route by gathering each node's neighbours from padded lists."""
        (targets, reads), (sources, writes) = self.read_lists, self.write_lists
        context = (rho[:, targets] * reads[..., None, None] * query[:, :, None, :, None]).sum((2, 3))
        gains = (query[:, sources] * writes[..., None]).mT @ value[:, sources]
        return context, self.decay * rho + gains
