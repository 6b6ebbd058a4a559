"""The ops as `torch.library` and the compiler see them: on a GPU if there is one."""

import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import tribe_kernels as tk

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NAMES = [
    "scale_norm",
    "rope",
    "attention",
    "padded_attention",
    "grouped_matmul",
    "weight_grad",
    "routing",
    "moe",
    "rho_route",
]


def call(name, n=5, dtype=torch.float32, device=DEVICE):
    """A function of float tensors that uses this op, and inputs for it with n rows."""
    torch.manual_seed(0)
    ids, offsets = (
        torch.tensor([2, 0, -1, 2, 1, 0, 0], device=device),
        torch.tensor([0, 1, 1, 4], device=device),
    )
    graph, moe = (
        tk.RouteGraph.from_edges([0, 1, 1], [2, 0, 2], 2, 3).to(device),
        tk.MoE(8, 16, 3, 2).to(device, dtype),
    )

    gated = tk.MoE(8, 16, 3, 2, activation="swiglu").to(device, dtype)

    def two_mixtures(x):
        out, logits, experts = gated(x, return_routing=True)
        return moe(x), out, tk.load_balancing_loss(logits, experts)

    def routing(x, logits):
        weights, experts = tk.topk_route(logits, 2, renormalize=True)
        rows, plan = tk.dispatch(x, experts, 3)
        return tk.combine(rows * plan.row_experts[:, None], weights, plan)

    def attention(*qkv):
        return tk.attention(*(x.transpose(1, 2) for x in qkv), causal=True, return_lse=True)

    lengths = torch.tensor([3, 1], device=device)

    def padded_attention(*qkv):
        return tk.attention(*(x.transpose(1, 2) for x in qkv), key_lengths=lengths)

    function, *shapes = {
        "scale_norm": (tk.scale_norm, (n, 8), (1,)),
        "rope": (lambda x, cos, sin: tk.rope(x.transpose(1, 2), cos, sin), (2, n, 3, 8), (n, 3), (n, 3)),
        "attention": (attention, (2, n, 3, 8), (2, n + 1, 3, 8), (2, n + 1, 3, 4)),
        "padded_attention": (padded_attention, (2, n, 4, 8), (2, n, 2, 8), (2, n, 2, 4)),
        "grouped_matmul": (lambda x, w: tk.grouped_matmul(x, w, ids[: x.shape[0]]), (n, 8), (3, 16, 8)),
        "weight_grad": (
            lambda x, dy: tk.grouped_matmul_weight_grad(x, dy, offsets) * x.sum(),
            (n, 8),
            (n, 16),
        ),
        "routing": (routing, (n, 8), (n, 3)),
        "moe": (two_mixtures, (n, 8)),
        "rho_route": (lambda *x: tk.rho_route(*x, graph, 0.9), (n, 2, 4), (n, 2, 8), (n, 3, 4, 8)),
    }[name]
    return function, [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def outputs_and_gradients(function, inputs):
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum(y.sin().sum() for y in outputs)
    return *outputs, *torch.autograd.grad(loss, inputs, materialize_grads=True)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        if op.namespace == "tribe_kernels":
            self.seen.append((op, arguments))
        return op(*arguments, **(options or {}))


@pytest.mark.parametrize("name", NAMES)
def test_opcheck_passes_on_every_call_forward_and_backward(name):
    with Calls() as calls:
        outputs_and_gradients(*call(name))
    assert calls.seen
    for op, arguments in calls.seen:
        differentiable = not op.name().endswith(("_backward", "_grad"))
        fresh = tree_map_only(
            torch.Tensor,
            lambda x, wanted=differentiable: (
                x.detach().clone().requires_grad_(wanted and x.is_floating_point())
            ),
            arguments,
        )
        torch.library.opcheck(op, fresh)


@pytest.mark.parametrize("name", NAMES)
def test_compiles_to_one_graph_at_changing_sizes(name):
    torch.compiler.reset()
    function, _ = call(name)
    # On a CPU, Inductor would spend minutes in the C++ compiler on the glue around our ops.
    compiled = torch.compile(
        function, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager"
    )
    for n in (5, 7):
        _, inputs = call(name, n)
        torch.testing.assert_close(
            outputs_and_gradients(compiled, inputs), outputs_and_gradients(function, inputs)
        )


@pytest.mark.parametrize("name", [name for name in NAMES if name != "weight_grad"])
def test_float64_takes_the_reference_and_passes_gradcheck(name):
    assert torch.autograd.gradcheck(*call(name, dtype=torch.double), fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_results_can_be_modified_in_place(name):
    function, inputs = call(name)
    outputs = function(*inputs)
    for y in outputs if isinstance(outputs, tuple) else [outputs]:
        expected = y + inputs[0].sum()
        assert torch.equal(y.add_(inputs[0].sum()), expected)


@pytest.mark.parametrize("name", NAMES)
def test_forward_mode_is_refused_rather_than_zero(name):
    function, inputs = call(name)
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(function, tuple(inputs), tuple(inputs))


def test_moe_inference_is_one_op_that_passes_opcheck_and_compiles():
    moe, inputs = tk.MoE(8, 16, 3, 2, device=DEVICE), [torch.randn(5, 8, device=DEVICE)]
    with torch.no_grad():
        with Calls() as calls:
            expected = moe(*inputs)
        ((op, arguments),) = calls.seen
        torch.library.opcheck(op, tree_map_only(torch.Tensor, torch.Tensor.detach, arguments))
        torch.testing.assert_close(torch.compile(moe, fullgraph=True, backend="aot_eager")(*inputs), expected)


@pytest.mark.parametrize("name", NAMES)
def test_shapes_can_be_traced_on_the_meta_device(name):
    traced, real = (outputs_and_gradients(*call(name, device=device)) for device in ("meta", "cpu"))
    assert [(x.shape, x.dtype) for x in traced] == [(x.shape, x.dtype) for x in real]


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_cuda_graph_replays_forward_and_backward_on_new_values(name):
    with torch.cuda.stream(torch.cuda.Stream()):
        function, inputs = call(name, dtype=torch.bfloat16)
        outputs_and_gradients(function, inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            captured = outputs_and_gradients(function, inputs)
        for x in inputs:
            x.detach().normal_()
        graph.replay()
        assert all(map(torch.equal, captured, outputs_and_gradients(function, inputs)))


def test_the_library_works_without_triton():
    program = (
        "import sys; sys.modules['triton'] = None; import torch, tribe_kernels;"
        "print(tuple(tribe_kernels.MoE(4, 8, 2, 1)(torch.ones(3, 4)).shape))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "(3, 4)"
