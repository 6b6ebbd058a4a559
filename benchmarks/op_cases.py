"""These cases run the kernel library's ops at real sizes, each beside its fastest known PyTorch peers.

Each function in `OPS` yields the cases for one op.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import flex_attention

import op_peers as peers
import tribe_kernels as tk

Form = Callable[..., Tensor | tuple[Tensor, ...]]
EXPERT_SIZES = [(16384, 8, 1152, 4608), (32768, 64, 2048, 1024)]  # rows, experts, in, out
CHOICES = {8: 2, 64: 8}  # how many experts each token chooses, by the number of experts


@dataclass(frozen=True)
class Case:
    """A case is one row of the table: the inputs, the library's op, and the peers to time against it."""

    name: str
    inputs: list[Tensor]
    library_op: Form
    peers: Mapping[str, Form]
    bytes_moved: float = 0  # bytes that must be read or written
    flops: float = 0
    timed: str = "forward"  # or "backward", or "training" for both
    graphed: bool = True


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def compiled(form: Form, mode: str = "default") -> Form:
    return torch.compile(form, dynamic=False, fullgraph=True, mode=mode)


def scale_norm() -> Iterator[Case]:
    for rows, width in [(131072, 1152), (32768, 4096)]:
        x, g = randn(rows, width), randn(1)
        forms = {"F.rms_norm": peers.rms_norm, "compiled": compiled(peers.scale_norm)}
        case = Case(f"{rows} x {width}", [x, g], tk.scale_norm, forms, bytes_moved=2 * x.nbytes)
        yield case
        yield replace(case, timed="backward", bytes_moved=3 * x.nbytes)


def rope() -> Iterator[Case]:
    for shape, pairs in [((512, 8, 200, 144), 36), ((8, 32, 4096, 128), 64)]:
        x, tables = randn(*shape), tk.rope_tables(shape[2], 2 * pairs, device="cuda")
        forms = {"compiled": compiled(peers.rope), "compiled, by flip": compiled(peers.rope_by_flip)}
        yield Case(f"{shape}, {pairs} pairs", [x, *tables], tk.rope, forms, bytes_moved=2 * x.nbytes)


def _both_passes(case: Case) -> Iterator[Case]:
    """Yield a case of attention, and then its backward pass."""
    yield case
    # Count the backward pass as the usual five products, although the library computes seven.
    yield replace(case, timed="backward", flops=2.5 * case.flops)


def attention() -> Iterator[Case]:
    """Yield cases named (batch, heads, length, channels), against each backend of SDPA that accepts them."""
    for batch, length, width, causal, dtype in [
        (8, 200, 144, False, torch.bfloat16),
        (64, 200, 144, False, torch.bfloat16),
        (16, 1024, 144, False, torch.bfloat16),
        (4, 4096, 144, False, torch.bfloat16),
        (4, 4096, 144, True, torch.bfloat16),
        (4, 4096, 64, False, torch.bfloat16),
        (4, 4096, 128, False, torch.bfloat16),
        (4, 4096, 256, False, torch.bfloat16),
        (4, 1024, 144, False, torch.float32),
    ]:
        shape = batch, 8, length, width
        inputs = [randn(*shape, dtype=dtype) for _ in range(3)]
        case = Case(
            f"{shape}{', causal' if causal else ''}{', fp32' if dtype == torch.float32 else ''}",
            inputs,
            partial(tk.attention, causal=causal),
            peers.sdpa_backends(*inputs, causal=causal),
            flops=4 * batch * 8 * length**2 * width / (2 if causal else 1),
        )
        yield from _both_passes(case)
        if width == 64:
            yield replace(case, name=f"{case.name}, eager", graphed=False)

    yield from _both_passes(
        Case(
            "(4, 8, 1024, 144) on 4096 keys, causal",
            [randn(4, 8, length, 144) for length in (1024, 4096, 4096)],
            partial(tk.attention, causal=True),
            {"causal_lower_right": peers.sdpa_lower_right},
            flops=4 * 4 * 8 * 1024 * (4096 - 512) * 144,
        )
    )

    inputs = [randn(4, n_heads, 4096, 128) for n_heads in (32, 8, 8)]
    yield from _both_passes(
        Case(
            "(4, 32, 4096, 128) on 8 key heads, causal",
            inputs,
            partial(tk.attention, causal=True),
            peers.sdpa_backends(*inputs, causal=True),
            flops=4 * 4 * 32 * 4096**2 * 128 / 2,
        )
    )

    inputs = [randn(8, 8, 4096, 128) for _ in range(3)]
    lengths = torch.linspace(256, 4096, 8, device="cuda").int()
    masked = peers.sdpa_backends(*inputs, mask=peers.padding_mask(lengths, inputs[1]))
    flex = partial(compiled(flex_attention), block_mask=peers.padding_blocks(lengths, 4096))
    yield from _both_passes(
        Case(
            "(8, 8, 4096, 128) with 256 to 4096 keys",
            inputs,
            partial(tk.attention, key_lengths=lengths),
            {f"{name} with a mask": form for name, form in masked.items()} | {"FlexAttention": flex},
            flops=4 * 8 * 4096 * int(lengths.sum()) * 128,
        )
    )


def _row_experts(rows: int, n_experts: int, load: str) -> tuple[Tensor, Tensor]:
    """Return each row's expert, and the end of each expert's rows.

    Unless `load` is "even", expert e gets a share of the rows in proportion to 1 / (e + 1). The rows are
    sorted by expert unless it is "shuffled".
    """
    ids = torch.arange(rows, device="cuda") // (rows // n_experts)
    if load != "even":
        ids = torch.multinomial(1 / torch.arange(1, n_experts + 1, device="cuda"), rows, replacement=True)
    return ids if load == "shuffled" else ids.sort().values, ids.bincount(minlength=n_experts).cumsum(0).int()


def grouped_matmul() -> Iterator[Case]:
    """Yield cases named (rows, experts, in, out). Peers of sorted rows are given their offsets."""
    tuned = compiled(peers.grouped_mm, "max-autotune-no-cudagraphs")
    for size, load in product(EXPERT_SIZES, ["even", "skewed", "shuffled"]):
        rows, n_experts, n_in, n_out = size
        ids, ends = _row_experts(rows, n_experts, load)
        forms: dict[str, Form] = {"F.grouped_mm": partial(peers.grouped_mm, ends=ends)}
        if load == "shuffled":
            forms = {"sort + F.grouped_mm": partial(compiled(peers.grouped_mm_of_any_order), ids=ids)}
        case = Case(
            f"{size}, {load}",
            [randn(rows, n_in), randn(n_experts, n_out, n_in)],
            partial(tk.grouped_matmul, row_experts=ids),
            forms,
            flops=2 * rows * n_in * n_out,
        )
        forward_only: dict[str, Form] = {"bmm": peers.equal_groups} if load == "even" else {}
        if load != "shuffled":
            forward_only["max-autotune"] = partial(tuned, ends=ends)
        yield replace(case, peers=forms | forward_only)
        if load == "skewed":
            yield replace(case, timed="backward", flops=2 * case.flops)


def grouped_matmul_weight_grad() -> Iterator[Case]:
    for size in EXPERT_SIZES:
        rows, n_experts, n_in, n_out = size
        offsets = F.pad(_row_experts(rows, n_experts, "skewed")[1], (1, 0))
        forms: dict[str, Form] = {
            "F.grouped_mm to bf16": partial(peers.grouped_mm_weight_grad, ends=offsets[1:].clone()),
            "loop of mm": partial(peers.weight_grad_loop, bounds=list(pairwise(offsets.tolist()))),
        }
        library_op = partial(tk.grouped_matmul_weight_grad, offsets=offsets)
        inputs = [randn(rows, n_in), randn(rows, n_out)]
        yield Case(f"{size}, skewed", inputs, library_op, forms, flops=2 * rows * n_in * n_out)


def _dispatch(x: Tensor, experts: Tensor, n_experts: int) -> tuple[Tensor, ...]:
    """Call `tk.dispatch`, and return its results in the form that the peer does."""
    rows, plan = tk.dispatch(x, experts, n_experts)
    return rows, plan.offsets[1:], plan.positions


def routing() -> Iterator[Case]:
    for rows, n_experts, dim, _ in EXPERT_SIZES:
        k = CHOICES[n_experts]
        x, logits = randn(rows // k, dim), randn(rows // k, n_experts)
        weights, experts = tk.topk_route(logits, k)
        y, plan = tk.dispatch(x, experts, n_experts)
        size, bytes_moved = f"{len(x)} tokens, {k} of {n_experts}", x.nbytes + y.nbytes
        yield Case(
            f"topk_route, {size}",
            [logits],
            partial(tk.topk_route, k=k),
            {"compiled": partial(compiled(peers.topk_route), k=k)},
            bytes_moved=logits.nbytes + weights.nbytes + experts.nbytes,
        )
        yield Case(
            f"dispatch, {size}",
            [x, experts],
            partial(_dispatch, n_experts=n_experts),
            {"compiled": partial(compiled(peers.dispatch), n_experts=n_experts)},
            bytes_moved=bytes_moved,
        )
        form = partial(compiled(peers.combine), positions=plan.positions)
        yield Case(
            f"combine, {size}", [y, weights], partial(tk.combine, plan=plan), {"compiled": form}, bytes_moved
        )


def moe() -> Iterator[Case]:
    """Yield cases for the whole layer.

    The peers that loop over experts cannot be captured in a CUDA graph, so their cases are eager throughout.
    """
    activations: list[Literal["gelu", "swiglu"]] = ["gelu", "swiglu"]
    for activation, (rows, n_experts, dim, hidden) in product(activations, EXPERT_SIZES):
        k = CHOICES[n_experts]
        layer = tk.MoE(dim, hidden, n_experts, k, activation=activation, device="cuda", dtype=torch.bfloat16)
        x = randn(rows // k, dim)
        inputs = [x, layer.router.weight, layer.up.weight, layer.down.weight]

        def library_op(x: Tensor, *layer_weights: Tensor, layer: tk.MoE = layer) -> Tensor:
            out: Tensor = layer(x)
            return out

        name, flops = f"{len(x)} tokens, {k} of {n_experts}, {dim} to {hidden}", 4 * rows * dim * hidden
        loops = {
            "loop": partial(peers.moe_loop, k=k),
            "loop, sorted first": partial(peers.moe_sorted_loop, k=k),
        }
        grouped = partial(compiled(peers.moe_grouped), k=k)
        if activation == "swiglu":
            gated = {"compiled F.grouped_mm": partial(grouped, activate=peers.swiglu)}
            cases = [Case(f"{name}, SwiGLU", inputs, library_op, gated, flops=1.5 * flops)]
        else:
            cases = [
                Case(f"{name}, eager", inputs, library_op, loops, flops=flops, graphed=False),
                Case(name, inputs, library_op, {"compiled F.grouped_mm": grouped}, flops=flops),
            ]
        for case in cases:
            yield case
            yield replace(case, timed="training", flops=3 * case.flops)


def rho_route() -> Iterator[Case]:
    """Yield cases named (batch, nodes, edges per node, L, E).

    The rate counts each tensor once, although a state is read once for each edge.
    """
    for batch, nodes, n_targets, degree, latent, width in [
        (2, 128, 128, 8, 16, 64),
        (2, 512, 512, 8, 24, 96),
        (1, 2048, 2048, 12, 32, 128),
        (1, 2048, 256, 1, 32, 128),
        (1, 2048, 8, 1, 32, 128),
    ]:
        sources = torch.arange(nodes, device="cuda").repeat_interleave(degree)
        targets = torch.randint_like(sources, n_targets) if degree > 1 else sources % n_targets
        graph = tk.RouteGraph.from_edges(sources, targets, nodes, n_targets)
        shapes = (nodes, latent), (nodes, width), (n_targets, latent, width)
        inputs = [randn(batch, *shape, dtype=torch.float32) for shape in shapes]
        stock = peers.Routes(sources, targets, batch, nodes, n_targets, decay=0.97)
        forms: dict[str, Form] = {"CSR": stock.sparse, "dense": stock.dense}
        forms |= {
            "compiled index_add": compiled(stock.scattered),
            "compiled gather": compiled(stock.gathered),
        }
        case = Case(
            f"{(batch, nodes, degree, latent, width)}"
            + (f" to {n_targets} nodes" if n_targets != nodes else ""),
            inputs,
            partial(tk.rho_route, graph=graph, decay=0.97),
            forms,
            bytes_moved=inputs[0].nbytes + 2 * inputs[1].nbytes + 2 * inputs[2].nbytes,
        )
        yield case
        if nodes == n_targets:
            yield replace(case, timed="backward", bytes_moved=1.5 * case.bytes_moved)


OPS = {
    op.__name__: op
    for op in (
        scale_norm,
        rope,
        attention,
        grouped_matmul,
        grouped_matmul_weight_grad,
        routing,
        moe,
        rho_route,
    )
}
