"""These cases call each op forward and backward on each class of tiles, at the widest size it is used for.

Run as a program, this file makes the calls on the GPU, so that compute-sanitizer can watch them.
"""

import sys
from functools import partial

import torch

import tribe_kernels as tk


def _call(op, *inputs):
    inputs = [x.requires_grad_() for x in inputs]
    outputs = op(*inputs)
    outputs = [y for y in (outputs if isinstance(outputs, tuple) else [outputs]) if y.requires_grad]
    torch.autograd.grad(outputs, inputs, [torch.ones_like(y) for y in outputs])


def cases(device):
    def add(name, op, *shapes, dtype=torch.bfloat16):
        calls[name] = lambda: _call(op, *(torch.randn(shape, device=device).to(dtype) for shape in shapes))

    def ids(*shape, below):
        return torch.randint(-1, below + 1, shape, device=device)

    def there_and_back(x, weights):
        rows, plan = tk.dispatch(x, ids(*weights.shape, below=1023), 1023)
        return tk.combine(rows, weights, plan)

    def moe(activation):
        layer = tk.MoE(72, 264, 4, 2, activation=activation, device=device, dtype=torch.bfloat16)
        x = torch.randn(201, 72, device=device).bfloat16()
        with torch.no_grad():  # which does not store the activation's input
            layer(x)
        _call(layer, x)

    calls = {f"moe {activation}": partial(moe, activation) for activation in ("gelu", "swiglu")}
    graph = tk.RouteGraph([-3, 2, 4, 99], [1, 2, -5, 7, 1], [0, 30, 1], [3, -1, 2]).to(device)
    for width in (67, 16_400):
        add(f"scale_norm {width}", tk.scale_norm, (3, width), (1,))
    add("rope", tk.rope, (1, 3, 13, 144), (13, 36), (13, 36))
    add("topk_route", partial(tk.topk_route, k=3), (5, 4000))
    add("dispatch", there_and_back, (131, 67), (131, 3))
    crowded = tk.RouteGraph.from_edges([0, 1, 2] * 23, [1] * 69, 3, 2).to(device)
    for name, edges in {"raw lists": graph, "high in-degree": crowded}.items():
        route = partial(tk.rho_route, graph=edges, decay=0.9)
        add(f"rho_route {name}", route, (2, 3, 40), (2, 3, 130), (2, 2, 40, 130), dtype=torch.float)
    for dtype, width, length, causal in [
        (torch.bfloat16, 64, 70, False),
        (torch.bfloat16, 64, 639, True),
        (torch.bfloat16, 128, 520, False),
        (torch.bfloat16, 160, 130, False),
        (torch.bfloat16, 160, 520, False),
        (torch.bfloat16, 160, 639, True),
        (torch.bfloat16, 256, 520, False),
        (torch.float32, 64, 63, False),
        (torch.float32, 160, 31, False),
        (torch.float32, 256, 31, False),
    ]:
        attention = partial(tk.attention, causal=causal)
        add(f"attention {dtype} {width} {length}", attention, *3 * [(1, 2, length, width)], dtype=dtype)
    add("attention on more heads than multiprocessors", tk.attention, *3 * [(35, 4, 61, 160)])
    for dtype, length in [(torch.bfloat16, 70), (torch.bfloat16, 520), (torch.float32, 40)]:
        lengths = torch.tensor([0, length - 3, length + 9], device=device)
        padded = partial(tk.attention, causal=length > 100, key_lengths=lengths)
        add(
            f"padded attention {dtype} {length}",
            padded,
            (3, 4, length, 111),
            *2 * [(3, 2, length, 111)],
            dtype=dtype,
        )
    for dtype, rows in [
        (torch.bfloat16, 67),
        (torch.bfloat16, 401),
        (torch.float32, 67),
    ]:
        for name, order in {"shuffled": ids(rows, below=3), "sorted": ids(rows, below=3).sort()[0]}.items():
            product = partial(tk.grouped_matmul, row_experts=order)
            add(f"grouped_matmul {dtype} {rows} {name}", product, (rows, 520), (3, 584, 520), dtype=dtype)
    return calls


if __name__ == "__main__":
    share, shares = map(int, sys.argv[1:])
    torch.manual_seed(0)
    for case in list(cases("cuda").values())[share::shares]:
        case()
    torch.cuda.synchronize()
    print("all calls made")
