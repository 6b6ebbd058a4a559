"""What only a GPU can show: the benchmark's sizes, repeatable bits, huge tensors and memory errors."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import float64_ops
import tribe_kernels as tk
from kernel_checks import assert_close, assert_matches

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("served", ["kernels"], indirect=True)]
BF16 = torch.bfloat16


@pytest.fixture
def card_to_itself(served, tmp_path_factory):
    """Workers take turns at the tests that need tens of GB."""
    if torch.cuda.get_device_properties(served).total_memory < 70e9:
        pytest.skip("needs a card with 80 GB")
    with FileLock(tmp_path_factory.getbasetemp().parent / "large-tensors.lock"):
        yield
        torch.cuda.empty_cache()


@pytest.fixture(autouse=True)
def _free_memory():
    yield
    torch.cuda.empty_cache()


def results(op, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    outputs = op(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return [x.detach() for x in (*outputs, *torch.autograd.grad(outputs, inputs, outputs))]


def check(op, formula, inputs, **limits):
    assert_matches(op, formula, inputs, **limits)
    assert all(map(torch.equal, results(op, inputs), results(op, inputs)))


def test_scale_norm(randn):
    check(tk.scale_norm, float64_ops.scale_norm, [randn(12800, 1152, dtype=BF16), randn(1)])


def test_rope(randn):
    tables = tk.rope_tables(200, 72, device="cuda")
    check(tk.rope, float64_ops.rope, [randn(64, 8, 200, 144, dtype=BF16), *tables])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("batch", "heads", "length"), [(64, 8, 200), (4, 8, 1024), (1, 2, 4096)])
def test_attention(randn, batch, heads, length, causal):
    inputs = [randn(batch, heads, length, 144, dtype=BF16) for _ in range(3)]
    ours = partial(tk.attention, causal=causal)
    # δ comes from the rounded output. That leaves an error in dq which shrinks with the number of keys seen.
    terms = 1 / torch.arange(1, length + 1, device="cuda") if causal else 0
    check(ours, lambda *qkv: float64_ops.attention(*qkv, causal)[0], inputs, roundings=3, terms=terms)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize(
    ("rows", "n_experts", "n_in", "n_out"), [(16384, 8, 1152, 4608), (32768, 64, 2048, 1024)]
)
def test_grouped_matmul(randn, rows, n_experts, n_in, n_out, order):
    ids = randn(rows, scale=n_experts / 3).abs().long()
    ids = ids.sort().values if order == "sorted" else ids
    ours, formula = (partial(f, row_experts=ids) for f in (tk.grouped_matmul, float64_ops.grouped_matmul))
    check(ours, formula, [randn(rows, n_in, dtype=BF16), randn(n_experts, n_out, n_in, dtype=BF16)])


@pytest.mark.parametrize("activation", ["gelu", "swiglu"])
def test_moe(randn, activation):
    moe = tk.MoE(1152, 4608, 8, 2, activation=activation, device="meta")
    # These logits are exact in bf16, so that float64 chooses the same experts.
    x, router = randn(8192, 1152, dtype=BF16).sign(), randn(8, 1152, dtype=BF16).sign() / 32
    up, down = (
        randn(*w.shape, dtype=BF16, scale=w.shape[2] ** -0.5) for w in (moe.up.weight, moe.down.weight)
    )

    def ours(x, *weights):
        return torch.func.functional_call(moe, dict(zip(moe.state_dict(), weights, strict=True)), x)

    formula = partial(float64_ops.moe, k=2, activation=activation)
    check(ours, formula, [x, router, up, down], roundings=5)
    assert torch.equal(ours(x, router, up, down), results(ours, [x, router, up, down])[0])


@pytest.mark.parametrize(
    ("batch", "n_sources", "n_targets", "degree", "latent", "width"),
    [
        (2, 128, 128, 8, 16, 64),
        (2, 512, 512, 8, 24, 96),
        (1, 2048, 2048, 12, 32, 128),
        (1, 2048, 8, 1, 32, 128),
    ],
)
def test_rho_route(randn, batch, n_sources, n_targets, degree, latent, width):
    sources = torch.arange(n_sources).repeat_interleave(degree)
    targets = torch.randint(n_targets, sources.shape, generator=torch.Generator().manual_seed(0))
    edges = sources.tolist(), targets.tolist(), n_sources, n_targets
    counts, graph = float64_ops.edge_counts(*edges), tk.RouteGraph.from_edges(*edges).cuda()
    shapes = (n_sources, latent), (n_sources, width), (n_targets, latent, width)
    formula = partial(float64_ops.rho_route, reads=counts, writes=counts, decay=0.97)
    check(
        partial(tk.rho_route, graph=graph, decay=0.97), formula, [randn(batch, *s) for s in shapes], terms=1
    )


def huge(*shape):
    return torch.randn(shape, dtype=BF16, device="cuda")


def assert_last_rows_stand_alone(op, *inputs):
    """Along the first axis, results past element 2^31 are those of the last rows by themselves."""
    assert inputs[0].numel() > 2**31 or inputs[-1].numel() > 2**31
    whole = [x[-3:].clone() for x in results(op, inputs)]
    for got, expected in zip(whole, results(op, [x[-3:].clone() for x in inputs]), strict=True):
        assert_close(got, expected.double(), BF16, roundings=3)


def route(x, logits):
    weights, experts = tk.topk_route(logits, 1)
    rows, plan = tk.dispatch(x, experts * 0, 1)
    return tk.combine(rows, weights, plan)


@pytest.mark.usefixtures("card_to_itself")
@pytest.mark.parametrize("name", ["scale_norm", "rope", "attention", "routing", "rho_route"])
def test_past_two_to_the_31_elements(name):
    tables, graph = (
        tk.rope_tables(64, 32, device="cuda"),
        tk.RouteGraph.from_edges([0, 1], [1, 1], 2, 2).cuda(),
    )
    n = 2**17 + 5
    op, *shapes = {
        "scale_norm": (lambda x: tk.scale_norm(x, 0.5) * x[:, :1], (n, 128 * 128)),
        "rope": (lambda x: tk.rope(x, *tables), (n, 4, 64, 64)),
        "attention": (lambda x: tk.attention(x, x, x, scale=0.02), (n, 4, 64, 64)),
        "routing": (lambda x: route(x, x), (4 * n, 4096)),
        "rho_route": (
            partial(tk.rho_route, graph=graph, decay=0.5),
            (n, 2, 64),
            (n, 2, 128),
            (n, 2, 64, 128),
        ),
    }[name]
    assert_last_rows_stand_alone(op, *(huge(*shape) for shape in shapes))


@pytest.mark.usefixtures("card_to_itself")
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize(
    ("rows", "n_experts", "width"),
    [(2**21 + 5, 3, 1024), (300, 515, 2048), (300, 515, 2047)],
    ids=["rows", "weights", "unaligned"],
)
def test_grouped_matmul_past_two_to_the_31_elements(rows, n_experts, width, order):
    ids = torch.arange(rows - 3, device="cuda") % 2
    ids = torch.cat([ids.sort().values if order == "sorted" else ids, ids.new_full((3,), n_experts - 1)])
    if order == "shuffled":
        ids[-4], ids[-3] = n_experts - 1, 0
    x, weight, own = huge(rows, width), huge(n_experts, width, width), ids == n_experts - 1
    y, dx, dw = results(partial(tk.grouped_matmul, row_experts=ids), [x, weight])
    assert_close(y[own], x[own].double() @ weight[-1].double().T, BF16)
    assert_close(dx[own], y[own].double() @ weight[-1].double(), BF16)
    assert_close(dw[-1], y[own].double().T @ x[own].double(), BF16)


@pytest.mark.usefixtures("card_to_itself")
def test_a_weight_so_wide_that_one_tile_spans_two_to_the_31_elements():
    x, grad = huge(2, 17_000_000), huge(2, 128)
    dw = tk.grouped_matmul_weight_grad(x, grad, torch.tensor([0, 2], device="cuda"))
    assert_close(dw[0, -2:], grad.double().T[-2:] @ x.double(), torch.float32)


@pytest.mark.parametrize("share", range(8))
def test_memcheck_finds_nothing(served, share):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    command = ["compute-sanitizer", "--tool=memcheck", "--error-exitcode=1", sys.executable]
    command += [Path(__file__).with_name("op_calls.py"), str(share), "8"]
    # PyTorch's allocator would hide an overrun inside one of its large blocks.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    if "Device not supported" in run.stdout:
        pytest.skip("compute-sanitizer does not run on this host")
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]
    assert "all calls made" in run.stdout
    assert "ERROR SUMMARY: 0 errors" in run.stdout
