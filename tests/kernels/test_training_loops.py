"""What training loops do to every op: new threads, changing lengths, and passes without gradients."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import pytest
import torch

import tribe_kernels as tk

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
OPS = [
    "scale_norm",
    "rope",
    "attention",
    "causal attention",
    "grouped_matmul",
    "weight_grad",
    "topk_route",
    "dispatch",
    "combine",
    "moe",
    "rho_route",
]


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def large_call(name, device):
    """Return an op and bf16 inputs for it, large enough for the kernels that use TMA descriptors."""
    torch.manual_seed(0)
    draw = partial(torch.randn, device=device, dtype=torch.bfloat16)
    ids = torch.arange(2048, device=device) // 512
    offsets = torch.arange(0, 2049, 512, device=device)
    experts = torch.randint(4, (1024, 2), device=device)
    _, plan = tk.dispatch(draw(1024, 512), experts, 4)
    graph = tk.RouteGraph.from_edges([0, 1, 1], [2, 0, 2], 2, 3).to(device)
    op, *shapes = {
        "scale_norm": (tk.scale_norm, (2048, 512), (1,)),
        "rope": (tk.rope, (2, 4, 512, 64), (512, 32), (512, 32)),
        "attention": (tk.attention, *3 * [(2, 4, 1024, 64)]),
        "causal attention": (partial(tk.attention, causal=True), *3 * [(2, 4, 1024, 128)]),
        "grouped_matmul": (partial(tk.grouped_matmul, row_experts=ids), (2048, 512), (4, 512, 512)),
        "weight_grad": (partial(tk.grouped_matmul_weight_grad, offsets=offsets), (2048, 512), (2048, 512)),
        "topk_route": (lambda logits: tk.topk_route(logits, 2)[0], (1024, 4)),
        "dispatch": (lambda x: tk.dispatch(x, experts, 4)[0], (1024, 512)),
        "combine": (partial(tk.combine, plan=plan), (2048, 512), (1024, 2)),
        "moe": (tk.MoE(512, 512, 4, 2, device=device, dtype=torch.bfloat16), (1024, 512)),
        "rho_route": (partial(tk.rho_route, graph=graph, decay=0.9), (2, 2, 32), (2, 2, 64), (2, 3, 32, 64)),
    }[name]
    return op, [draw(shape).requires_grad_() for shape in shapes]


def assert_same_on_a_new_thread(work):
    # The second call frees memory that the thread can reuse. Allocating more would give it a CUDA context.
    expected = work()
    work()
    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as pool:
        got = pool.submit(work).result()
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("gradients", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("name", OPS)
def test_a_forward_pass_can_be_a_new_threads_first_work(name, gradients):
    op, inputs = large_call(name, "cuda")

    def forward():
        with torch.set_grad_enabled(gradients):
            return op(*inputs)

    assert_same_on_a_new_thread(forward)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in OPS if name != "weight_grad"])  # it has no gradient
def test_a_backward_pass_can_be_a_new_threads_first_work(name):
    op, inputs = large_call(name, "cuda")
    outputs = as_tuple(op(*inputs))
    grads = [torch.randn_like(y) for y in outputs]

    def backward():
        with torch.autograd.set_multithreading_enabled(False):  # or autograd's own thread does the work
            return torch.autograd.grad(outputs, inputs, grads, retain_graph=True)

    assert_same_on_a_new_thread(backward)


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPS)
def test_results_have_the_same_bits_with_and_without_gradients(name):
    op, inputs = large_call(name, "cuda")
    with torch.no_grad():
        expected = op(*inputs)
    torch.testing.assert_close(op(*inputs), expected, rtol=0, atol=0)


def chosen_positions(name):
    """Return a function that applies an op to the positions of x [B, H, N, 8] that a mask chooses."""
    cos, sin = tk.rope_tables(9, 6, device=DEVICE)
    rotary = tk.RotaryEmbedding(6)
    graph = tk.RouteGraph.from_edges([0, 1, 2], [1, 0, 1], 3, 2).to(DEVICE)

    def apply(x, mask):
        positions = mask.nonzero()[:, 0]
        chosen = x[:, :, positions]
        if name == "rope":
            return tk.rope(chosen, cos[positions], sin[positions])
        if name == "rope, chosen twice":  # the compiler cannot tell that the two lengths are equal
            again = mask.flip(0).nonzero()[:, 0]
            return tk.rope(chosen, cos[again], sin[again])
        if name == "rope of one head":  # the compiler cannot tell which of two strides is the larger
            return tk.rope(x[0, 0, positions][None, None], cos[positions], sin[positions])
        if name == "attention of one head":
            return tk.attention(*3 * [x[0, 0, positions][None, None]])
        if name == "RotaryEmbedding":
            return rotary(chosen)
        if name == "scale_norm":
            return tk.scale_norm(chosen, 0.5)
        if name == "rho_route":
            query, value = chosen.permute(0, 2, 1, 3)
            return tk.rho_route(query, value, None, graph, 0.9)[1]
        if name == "attention to chosen keys":
            return tk.attention(x, chosen, chosen)
        return tk.attention(chosen, chosen, chosen, causal=True)

    return apply


def compiled_with_chosen_lengths(function):
    torch.compiler.reset()
    # On a CPU, Inductor would spend minutes in the C++ compiler on the glue around our ops.
    compiled = torch.compile(
        function, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager"
    )
    return torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)(compiled)  # noqa: SLF001


@pytest.mark.parametrize(
    "name",
    [
        "rope",
        "rope, chosen twice",
        "rope of one head",
        "RotaryEmbedding",
        "scale_norm",
        "rho_route",
        "attention",
        "attention of one head",
        "attention to chosen keys",
    ],
)
def test_a_length_that_depends_on_the_data_compiles(name):
    torch.manual_seed(0)
    function, x = chosen_positions(name), torch.randn(2, 3, 9, 8, device=DEVICE, requires_grad=True)
    compiled = compiled_with_chosen_lengths(function)
    for length in (5, 9, 1, 0):
        mask = torch.randperm(9, device=DEVICE) < length
        got, expected = compiled(x, mask), function(x, mask)
        torch.testing.assert_close(got, expected)
        grad = torch.randn_like(expected)
        torch.testing.assert_close(torch.autograd.grad(got, x, grad), torch.autograd.grad(expected, x, grad))


def test_lengths_that_depend_on_the_data_and_differ_are_refused_at_run_time():
    def rotate(x, tables, x_mask, table_mask):
        cos, sin = tables[:, table_mask.nonzero()[:, 0]]
        return tk.rope(x[:, :, x_mask.nonzero()[:, 0]], cos, sin)

    compiled, order = compiled_with_chosen_lengths(rotate), torch.arange(9, device=DEVICE)
    x, tables = torch.ones(1, 2, 9, 8, device=DEVICE), torch.ones(2, 9, 4, device=DEVICE)
    assert compiled(x, tables, order < 5, order > 3).shape == (1, 2, 5, 8)
    with pytest.raises(RuntimeError, match=r"u\d"):  # the compiler's names for the lengths
        compiled(x, tables, order < 5, order < 1)


@cache
def compile_counts(architecture):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("count_compiles.py"), str(architecture)]
    return json.loads(subprocess.check_output(command, env=environment))


@pytest.mark.parametrize("width", ["64", "111"])
@pytest.mark.parametrize(
    "name",
    [
        "attention",
        "causal attention",
        "padded attention",
        "rope",
        "scale_norm",
        "rho_route",
        "moe",
        "swiglu",
        "moe ops",
    ],
)
@pytest.mark.parametrize("architecture", [90, pytest.param(86, marks=pytest.mark.large)])
def test_twenty_lengths_compile_at_most_two_versions_of_each_kernel(architecture, name, width):
    counts = compile_counts(architecture)[name][width]
    assert {kernel.split(", ")[1] for kernel in counts} == {"forward", "backward"}
    assert max(counts.values()) <= 2, counts
