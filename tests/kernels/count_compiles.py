"""Call ops at twenty lengths, and print how many versions of each kernel Triton would compile.

python count_compiles.py 90

Nothing is compiled or launched, so this needs no GPU.
"""

import json
import sys
from collections import Counter, defaultdict
from functools import partial

import torch
import triton
from ahead_of_time import AbsentDriver

import tribe_kernels as tk
from tribe_kernels._common import registry, tiles

LENGTHS = (1, 2, 7, 16, 17, 33, 64, 100, 127, 128, 200, 256, 511, 512, 777, 1024, 2049, 3000, 4096, 5000)


def empty(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, requires_grad=True)


def heads(batch, length, width, by_position):
    return empty(batch, length, 3, width).transpose(1, 2) if by_position else empty(batch, 3, length, width)


def attention(batch, length, width, causal):
    inputs = [heads(batch, length, width, by_position=False) for _ in range(3)]
    return partial(tk.attention, causal=causal), inputs


def padded_attention(batch, length, width):
    # Lengths are often slices of a longer list, which start at any address.
    lengths = torch.full((batch + length,), length)[length:]
    q, k, v = (empty(batch, length, n_heads, width).transpose(1, 2) for n_heads in (4, 2, 2))
    return partial(tk.attention, key_lengths=lengths), [q, k, v]


def rope(batch, length, width):
    # Tables are often slices of longer ones, which start at any address.
    cos, sin = torch.empty(2, batch + length, width // 2)[:, batch:]
    return partial(tk.rope, cos=cos, sin=sin), [heads(batch, length, width, by_position=length % 3 == 0)]


def scale_norm(batch, length, width):
    x = empty(batch, length, width)
    return tk.scale_norm, [x[:, 0] if length % 3 == 1 else x, empty(1)]


def rho_route(batch, length, width):
    nodes = 1 + length // 40
    ends = torch.arange(length) % nodes
    graph = tk.RouteGraph.from_edges(ends, ends, nodes, nodes)
    shapes = (nodes, 5), (nodes, width), (nodes, 5, width)
    # Steps are often slices of a sequence, which start at any address.
    return partial(tk.rho_route, graph=graph, decay=0.9), [empty(2, batch, *shape)[1] for shape in shapes]


def moe(batch, length, width, **options):
    layer = tk.MoE(width, width, 8, 2, dtype=torch.bfloat16, **options)
    return layer, [empty(batch, length, width)]


def separate_moe_ops(batch, length, width):
    def mix(x, logits, weight):
        weights, experts = tk.topk_route(logits, 2)
        rows, plan = tk.dispatch(x, experts, 8)
        tk.grouped_matmul_weight_grad(rows, rows, plan.offsets)
        return tk.combine(tk.grouped_matmul(rows, weight, plan.row_experts), weights, plan)

    return mix, [empty(batch * length, width), empty(batch * length, 8), empty(8, width, width)]


CASES = {
    "attention": partial(attention, causal=False),
    "causal attention": partial(attention, causal=True),
    "padded attention": padded_attention,
    "rope": rope,
    "scale_norm": scale_norm,
    "rho_route": rho_route,
    "moe": moe,
    "swiglu": partial(moe, activation="swiglu"),
    "moe ops": separate_moe_ops,
}


def count_versions(case, width):
    """Return the number of versions of each kernel, counting each of its launches in a step apart."""
    versions, launches = defaultdict(set), Counter()

    def record(direction, *, key, fn, **details):
        name = f"{fn.name}, {direction}"
        launches[name] += 1
        versions[f"{name}, launch {launches[name]}"].add(key)
        return True  # which tells Triton to skip the compilation and the launch

    for i, length in enumerate(LENGTHS):
        launches.clear()
        op, inputs = case((1, 2, 3)[i % 3], length, width)
        triton.knobs.runtime.jit_cache_hook = partial(record, "forward")
        outputs = op(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        triton.knobs.runtime.jit_cache_hook = partial(record, "backward")
        torch.autograd.grad(outputs, inputs, [torch.empty_like(y) for y in outputs])
    return {kernel: len(keys) for kernel, keys in versions.items()}


def main(architecture):
    triton.runtime.driver.set_active(AbsentDriver(architecture))
    registry.kernels_run_on, tiles.tiling_architecture = lambda device: True, lambda device: architecture
    report = {
        name: {width: count_versions(case, width) for width in (64, 111)} for name, case in CASES.items()
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(int(sys.argv[1]))
