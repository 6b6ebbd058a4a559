"""These formulas state what each op must compute, and share no code with the library.

Autograd gives their gradients.
"""

import math

import torch
import torch.nn.functional as F


def scale_norm(x, g):
    return F.normalize(x, dim=-1, eps=1e-12) * math.sqrt(x.shape[-1]) * g.reshape(())


def rope(x, cos, sin):
    h = cos.shape[1]
    turned = torch.complex(x[..., :h], x[..., h : 2 * h]) * torch.complex(cos, sin)
    return torch.cat([turned.real, turned.imag, x[..., 2 * h :]], dim=-1)


def attention(q, k, v, causal=False, scale=None, key_lengths=None):
    """Return the output, and the logsumexp with 0 in place of -inf."""
    m, n = q.shape[2], k.shape[2]
    i, j = torch.arange(m, device=q.device)[:, None], torch.arange(n, device=q.device)
    visible = (j <= i + n - m) | (not causal)
    if key_lengths is not None:
        real = j < key_lengths[:, None, None, None]
        visible, k, v = visible & real, k.where(real.mT, 0), v.where(real.mT, 0)
    shared = torch.arange(q.shape[1], device=q.device) * k.shape[1] // max(1, q.shape[1])
    scores = torch.einsum("bhmd,bhnd->bhmn", q, k[:, shared]) * (
        q.shape[3] ** -0.5 if scale is None else scale
    )
    sees = visible.any(-1, keepdim=True)
    scores = scores.masked_fill(~visible & sees, -math.inf)
    return (scores.softmax(-1) * sees) @ v[:, shared], scores.logsumexp(-1).where(sees[..., 0], 0)


def grouped_matmul(x, weight, row_experts):
    y = torch.zeros(len(x), weight.shape[1], dtype=x.dtype, device=x.device)
    for expert, expert_weight in enumerate(weight):
        (rows,) = (row_experts.long() == expert).nonzero(as_tuple=True)
        y = y.index_add(0, rows, x[rows] @ expert_weight.T)
    return y


def route_weights(logits, experts, renormalize=False):
    weights = logits.softmax(-1).gather(1, experts)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights


def moe(x, router, up, down, k, renormalize=False, activation="gelu"):
    logits = x @ router.T
    experts = logits.argsort(descending=True, stable=True)[:, :k]
    gates = torch.zeros_like(logits).scatter(1, experts, route_weights(logits, experts, renormalize))
    out = 0
    for e in experts.unique().tolist():
        pre, width = x @ up[e].T, down.shape[2]
        hidden = F.gelu(pre) if activation == "gelu" else F.silu(pre[:, :width]) * pre[:, width:]
        out = out + gates[:, e, None] * (hidden @ down[e].T)
    return out


def load_balancing_loss(logits, experts):
    n_experts = logits.shape[-1]
    shares = experts.flatten().bincount(minlength=n_experts).double() / experts.numel()
    return n_experts * shares @ logits.softmax(-1).reshape(-1, n_experts).mean(0)


def rho_route(query, value, rho, reads, writes, decay):
    """Route along the edges that `reads` and `writes` [S, T] count."""
    seen = torch.einsum("st,btle->bsle", reads.to(rho), rho)
    gained = torch.einsum("st,bsle->btle", writes.to(rho), query[..., None] * value[:, :, None])
    return (query[..., None] * seen).sum(2), decay * rho + gained


def edge_counts(sources, targets, n_sources, n_targets):
    counts = torch.zeros(n_sources, n_targets)
    for source, target in zip(sources, targets, strict=True):
        counts[source, target] += 1
    return counts
