import math
import random
from functools import partial

import pytest
import torch
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

import float64_ops
import tribe_kernels as tk
from kernel_checks import AWKWARD, assert_close, assert_matches, every_dtype, relaid, seeded_cases

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
both_activations = pytest.mark.parametrize("activation", ["gelu", "swiglu"])


def layer(k, **options):
    """Return the layer as a function of its input and its three weights."""

    def apply(x, router, up, down, **call_options):
        moe = tk.MoE(x.shape[-1], down.shape[2], len(up), k, device="meta", **options)
        weights = {"router.weight": router, "up.weight": up, "down.weight": down}
        return functional_call(moe, weights, x, call_options, strict=True)

    return apply


def routed_clearly(randn, dtype, tokens, dim, hidden, n_experts, activation="gelu"):
    """Inputs and parameters whose logits are exact in every type, so that all choose the same experts."""
    x, router = randn(tokens, dim, dtype=dtype).sign(), randn(n_experts, dim, dtype=dtype).sign() / 8
    up = randn(n_experts, hidden * (2 if activation == "swiglu" else 1), dim, dtype=dtype, scale=dim**-0.5)
    return [x, router, up, randn(n_experts, dim, hidden, dtype=dtype, scale=hidden**-0.5)]


def check(inputs, k, **options):
    moe = layer(k, **options)
    assert_matches(moe, partial(float64_ops.moe, k=k, **options), inputs, roundings=5, terms=0.25)
    assert torch.equal(moe(*inputs), moe(inputs[0].detach().requires_grad_(), *inputs[1:]))


@pytest.mark.usefixtures("guarded_outputs")
@every_dtype
@both_activations
def test_the_layer_is_the_weighted_sum_of_its_experts(randn, dtype, activation):
    inputs = routed_clearly(randn, dtype, 37, 24, 40, 5, activation)
    check(inputs, 2, activation=activation, renormalize=activation == "swiglu")


@pytest.mark.usefixtures("guarded_outputs")
@pytest.mark.parametrize(
    "served",
    ["kernels", pytest.param("kernels before sm_90", marks=pytest.mark.large), "reference"],
    indirect=True,
)
@both_activations
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_experts_that_fill_several_large_tiles(randn, dtype, activation):
    check(routed_clearly(randn, dtype, 135, 72, 136, 2, activation), 2, activation=activation)


@pytest.mark.usefixtures("guarded_outputs")
@seeded_cases(6)
def test_swiglu_at_any_shape_and_layout(randn, seed, dtype):
    rng = random.Random(seed)
    tokens, dim, hidden = rng.choice([1, 7, 33]), rng.choice([13, 16, 33]), rng.choice(AWKWARD)
    inputs = routed_clearly(randn, dtype, tokens, dim, hidden, 3, "swiglu")
    check([relaid(x, rng) for x in inputs], rng.choice([1, 3]), activation="swiglu")


@pytest.mark.parametrize("n_experts", [1024, 4097])
@pytest.mark.parametrize(
    "served", [pytest.param("kernels", marks=pytest.mark.gpu), "reference"], indirect=True
)
def test_more_experts_than_the_routing_kernels_hold(randn, n_experts):
    x, router, up, down = routed_clearly(randn, torch.float32, 3, 8, 8, n_experts, "swiglu")
    check([x, router, up, down], 2, activation="swiglu", renormalize=True)


@pytest.mark.usefixtures("guarded_outputs")
@pytest.mark.parametrize("trained", range(4), ids=["x", "router", "up", "down"])
def test_any_one_input_can_be_trained_alone(randn, trained):
    inputs = routed_clearly(randn, torch.half, 5, 8, 8, 2, "swiglu")
    wide = [x.double() for x in inputs]
    layer(2, activation="swiglu")(
        *inputs[:trained], inputs[trained].requires_grad_(), *inputs[trained + 1 :]
    ).sum().backward()
    wide[trained].requires_grad_()
    float64_ops.moe(*wide, k=2, activation="swiglu").sum().backward()
    assert_close(inputs[trained].grad, wide[trained].grad, torch.half, roundings=5, terms=0.25)


@pytest.mark.usefixtures("guarded_outputs")
@both_activations
def test_no_tokens_give_gradients_of_zero(randn, activation):
    inputs = [x.requires_grad_() for x in routed_clearly(randn, torch.half, 0, 8, 8, 3, activation)]
    out, logits, experts = layer(2, activation=activation)(*inputs, return_routing=True)
    loss = tk.load_balancing_loss(logits, experts)
    assert (out.shape, logits.shape, experts.shape, loss.item()) == ((0, 8), (0, 3), (0, 2), 0)
    assert not any(d.any() for d in torch.autograd.grad(out.sum() + loss, inputs))


def test_the_slope_of_gelu_is_right_far_from_zero_too(served):
    values = torch.cat([torch.linspace(-9, 9, 61), torch.tensor([-3e4, 3e4, 1e18])]).to(served)
    up, wide = values.view(1, -1, 1).clone().requires_grad_(), values.double().requires_grad_()
    one = torch.ones(1, 1, device=served)
    layer(1)(one, one, up, torch.ones_like(up).mT).backward()
    torch.nn.functional.gelu(wide).sum().backward()
    torch.testing.assert_close(up.grad.flatten().double(), wide.grad, rtol=0, atol=5e-6)


def check_checkpointing(x, layers, reentrant):
    def block(x):
        for moe in layers:
            x = x + moe(x)
        return x

    def step(function):
        layers.zero_grad()
        tokens = x.clone().requires_grad_()
        out = function(tokens)
        out.backward(out.detach())
        return out, tokens.grad, [p.grad for p in layers.parameters()]

    checkpointed = step(partial(checkpoint, block, use_reentrant=reentrant))
    torch.testing.assert_close(checkpointed, step(block), rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("options", [{}, {"activation": "swiglu"}], ids=["gelu", "swiglu"])
def test_checkpointing_changes_no_bit(options, reentrant):
    torch.manual_seed(0)
    tokens, dim, hidden = (8192, 1152, 4608) if DEVICE == "cuda" else (64, 16, 32)
    like = {"device": DEVICE, "dtype": torch.bfloat16}
    layers = torch.nn.ModuleList(tk.MoE(dim, hidden, 8, 2, **options, **like) for _ in range(3))
    check_checkpointing(torch.randn(tokens, dim, **like), layers, reentrant)


def test_gradients_flow_through_the_returned_logits(randn):
    def ours(*inputs):
        out, logits, experts = layer(2, activation="swiglu")(*inputs, return_routing=True)
        assert experts.dtype == torch.int64
        assert torch.equal(experts, logits.argsort(descending=True, stable=True)[:, :2])
        return out, logits, tk.load_balancing_loss(logits, experts)

    def formula(x, router, up, down):
        logits = x @ router.T
        loss = float64_ops.load_balancing_loss(logits, logits.argsort(descending=True, stable=True)[:, :2])
        return float64_ops.moe(x, router, up, down, 2, activation="swiglu"), logits, loss

    inputs = routed_clearly(randn, torch.float32, 9, 16, 8, 3, "swiglu")
    assert_matches(ours, formula, inputs, roundings=5, terms=0.25)


@every_dtype
@pytest.mark.parametrize(("leading", "n_experts", "k"), [((), 3, 1), ((67,), 1, 1), ((3, 13), 33, 4)])
def test_the_loss_is_the_switch_transformers(randn, dtype, leading, n_experts, k):
    logits = randn(*leading, n_experts, dtype=dtype, scale=2)
    experts = logits.topk(k).indices
    assert tk.load_balancing_loss(logits, experts).dtype == torch.float32
    ours, formula = (partial(f.load_balancing_loss, experts=experts) for f in (tk, float64_ops))
    assert_matches(ours, formula, [logits], terms=1e-2)


@pytest.mark.parametrize("k", [1, 2, 8])
def test_even_routing_gives_a_loss_of_one(randn, k):
    logits = randn(16, 8)
    experts = torch.arange(16 * k, device=logits.device).view(16, k) % 8
    assert tk.load_balancing_loss(logits, experts).item() == pytest.approx(1)


def test_the_loss_leaves_out_padding_even_if_nan(randn):
    logits = randn(2, 5, 4)
    experts, real = logits.topk(2).indices, randn(2, 5) > 0
    padded = logits.masked_fill(~real[..., None], math.nan).requires_grad_()
    got = tk.load_balancing_loss(padded, experts.masked_fill(~real[..., None], -1))
    expected = tk.load_balancing_loss(logits.requires_grad_()[real], experts[real])
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(torch.autograd.grad(got, padded), torch.autograd.grad(expected, logits))


def test_the_released_layers_weights_load():
    shapes = {"router.weight": (3, 8), "up.weight": (3, 16, 8), "down.weight": (3, 8, 16)}
    weights, moe, x = (
        {name: torch.randn(s) for name, s in shapes.items()},
        tk.MoE(8, 16, 3, 2),
        torch.randn(5, 8),
    )
    moe.load_state_dict(weights)
    expected = float64_ops.moe(x.double(), *(w.double() for w in weights.values()), k=2)
    assert_close(moe(x), expected, torch.float32, roundings=5)


def test_a_program_exported_without_gradients_can_be_trained():
    moe, x = tk.MoE(8, 8, 3, 2, activation="swiglu"), torch.randn(5, 8, requires_grad=True)
    with torch.no_grad():
        exported = torch.export.export(moe, (x.detach(),)).module()
    assert torch.equal(*(torch.autograd.grad(f(x).sum(), x)[0] for f in (exported, moe)))


@pytest.mark.parametrize("name", ["layer", "separate ops", "loss"])
def test_a_token_count_that_depends_on_the_data_compiles(name):
    torch.manual_seed(0)
    torch.compiler.reset()
    moe, x = tk.MoE(8, 8, 3, 2, device=DEVICE), torch.randn(9, 8, device=DEVICE, requires_grad=True)

    def function(x, mask):
        tokens = x[mask.nonzero()[:, 0]]
        if name == "layer":
            return moe(tokens)
        if name == "loss":
            out, logits, experts = moe(tokens, return_routing=True)
            return out + tk.load_balancing_loss(logits, experts)
        weights, experts = tk.topk_route(moe.router(tokens), 2)
        rows, plan = tk.dispatch(tokens, experts, 3)
        scale = tk.grouped_matmul_weight_grad(rows, rows, plan.offsets).sum()
        return scale * tk.combine(moe.up(rows, plan.row_experts), weights, plan)

    # On a CPU, Inductor would spend minutes in the C++ compiler on the glue around our ops.
    compiled = torch.compile(
        function, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager"
    )
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):  # noqa: SLF001
        for count in (5, 9, 1, 0):
            mask = torch.randperm(9, device=DEVICE) < count
            results = [f(x, mask) for f in (compiled, function)]
            torch.testing.assert_close(
                *((y, torch.autograd.grad(y.sum(), (x, moe.up.weight))) for y in results)
            )


MISTAKES = {
    "activation must be 'gelu' or 'swiglu', got 'relu'": lambda: tk.MoE(8, 8, 2, 1, activation="relu"),
    r"up must be \[experts, 16, dim\] to match down and swiglu": lambda: layer(1, activation="swiglu")(
        torch.ones(3, 8), torch.ones(2, 8), torch.ones(2, 8, 8), torch.ones(2, 8, 8)
    ),
    r"experts must be \[3, k\] to match logits, got \[3\]": lambda: tk.load_balancing_loss(
        torch.ones(3, 4), torch.ones(3).long()
    ),
    "at least one expert": lambda: tk.load_balancing_loss(torch.ones(3, 0), torch.ones(3, 1).long()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
