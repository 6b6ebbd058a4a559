import pickle
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call

import float64_ops
import tribe_kernels as tk
from kernel_checks import assert_close, assert_matches


def with_parameters(module):
    names = [name for name, _ in module.named_parameters()]
    return lambda x, *values: functional_call(module, dict(zip(names, values, strict=True)), x)


@pytest.mark.parametrize("shape", [(16,), (2, 3, 16), (0, 16), (2, 0, 16)])
def test_moe_keeps_any_leading_axes(randn, shape):
    x = randn(*shape)
    moe = tk.MoE(16, 16, 2, 1, device=x.device)
    assert torch.equal(moe(x), moe(x.view(-1, 16)).view(shape))
    assert [y.shape for y in moe(x, return_routing=True)] == [shape, (*shape[:-1], 2), (*shape[:-1], 1)]


def test_the_router_may_stay_in_fp32(randn):
    x = randn(9, 16, dtype=torch.half)
    moe = tk.MoE(16, 16, 3, 2, device=x.device, dtype=torch.half)
    moe.router.float()
    expected = float64_ops.moe(x.double(), *(p.double() for p in moe.parameters()), k=2)
    for training in (False, True):
        with torch.set_grad_enabled(training):
            assert_close(moe(x), expected, torch.half, roundings=5)


def test_moe_checks_k_without_gradients_too():
    moe = tk.MoE(8, 8, 4, 2).requires_grad_(False)
    moe.k = 6
    with pytest.raises(ValueError, match="to choose k = 6"):
        moe(torch.ones(3, 8))


def test_moe_exports_for_any_number_of_tokens():
    moe, x = tk.MoE(8, 8, 4, 2), torch.randn(9, 8)
    exported = torch.export.export(moe, (x[:5],), dynamic_shapes=({0: torch.export.Dim("tokens", min=2)},))
    assert torch.equal(exported.module()(x), moe(x))


def test_moe_trains():
    torch.manual_seed(0)
    x, moe = torch.randn(256, 8), tk.MoE(8, 32, 4, 2)
    target, optimizer = x * x[:, :1].sign(), torch.optim.Adam(moe.parameters(), lr=2e-2)
    router = moe.router.weight.clone()
    for _ in range(100):
        loss = F.mse_loss(moe(x), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.2 * target.var()
    assert not torch.equal(router, moe.router.weight)


def test_modules_follow_autocast_and_keep_fp32_gradients(randn):
    x = randn(1, 20, 32)
    for module in (tk.MoE(32, 16, 2, 2), tk.SelfAttention(32, 2, rotary=tk.RotaryEmbedding(8))):
        expected = module.to(x.device)(x)
        with torch.autocast(x.device.type, torch.half):
            y = module(x)
        assert y.dtype == torch.half
        assert_close(y, expected.double(), torch.half, roundings=6)
        y.sum().backward()
        assert all(p.grad.dtype == torch.float32 and p.grad.any() for p in module.parameters())


def test_autocast_does_not_reach_inside_a_reference():
    graph = tk.RouteGraph.from_edges([0], [0], 1, 1)
    inputs = torch.randn(1, 1, 4), torch.randn(1, 1, 4), torch.randn(1, 1, 4, 4), graph, 0.9
    with torch.autocast("cpu"):
        context, _ = tk.rho_route(*inputs)
    assert torch.equal(context, tk.rho_route(*inputs)[0])


def test_self_attention_with_shared_key_heads_treats_a_padded_sequence_as_if_alone(randn, served):
    module = tk.SelfAttention(32, 4, n_kv_heads=2, causal=True, rotary=tk.RotaryEmbedding(8), device=served)
    x, lengths = randn(3, 9, 32), torch.tensor([9, 4, 0], device=served)
    x[1, 4:], x[2] = torch.nan, torch.inf
    out = module(x.requires_grad_(), key_lengths=lengths)
    assert out.isfinite().all()
    assert module.qkv.weight.shape == (32 + 2 * 16, 32)
    alone = torch.cat([module(x[:1])[0], module(x[1:2, :4])[0]])
    padded, inputs = torch.cat([out[0], out[1, :4]]), [x, *module.parameters()]
    torch.testing.assert_close(padded, alone)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in (padded, alone)))


def test_self_attention(randn):
    def formula(x, qkv, output):
        q, k, v = (x @ qkv.T).view(2, 19, 3, 2, 16).permute(2, 0, 3, 1, 4)
        tables = [table.double() for table in tk.rope_tables(19, 8, device=x.device)]
        mixed, _ = float64_ops.attention(float64_ops.rope(q, *tables), float64_ops.rope(k, *tables), v, True)
        return mixed.transpose(1, 2).flatten(2) @ output.T

    module = tk.SelfAttention(32, 2, causal=True, rotary=tk.RotaryEmbedding(8))
    inputs = [randn(2, 19, 32), randn(96, 32, scale=0.2), randn(32, 32, scale=0.2)]
    assert_matches(with_parameters(module), formula, inputs)


def test_rotary_embedding_continues_from_a_position_and_survives_half():
    x, rotary = torch.randn(1, 2, 3000, 8), tk.RotaryEmbedding(4)
    assert torch.equal(rotary(x)[:, :, 2990:], rotary.half()(x[:, :, 2990:], start=2990))


def test_the_thin_wrappers_call_their_ops():
    x, ids = torch.randn(2, 6), torch.tensor([2, 0])
    assert torch.equal(tk.ScaleNorm(6)(x), tk.scale_norm(x, 1.0))
    linear = tk.GroupedLinear(6, 4, 3)
    assert 0 < linear.weight.abs().max() <= 6**-0.5
    assert torch.equal(linear(x, ids), tk.grouped_matmul(x, linear.weight, ids))
    router = tk.RhoRouter(tk.RouteGraph.from_edges([0, 1], [0, 0], 2, 1), 0.5)
    _, rho = router(x[None], x[None])
    torch.testing.assert_close(router(x[None], x[None], rho)[1], 1.5 * (x.T @ x)[None, None])


def test_a_graph_is_saved_with_its_module():
    first, second = (
        tk.RhoRouter(tk.RouteGraph.from_edges([0, 1], ends, 2, 2), 0.5) for ends in ([0, 0], [1, 0])
    )
    second.load_state_dict(first.state_dict())
    inputs = torch.randn(1, 2, 3), torch.randn(1, 2, 4), torch.randn(1, 2, 3, 4)
    assert all(map(torch.equal, first(*inputs), second(*inputs)))


def test_the_readmes_example_runs():
    readme = (Path(__file__).parents[2] / "kernels/README.md").read_text(encoding="utf-8")
    exec(readme.split("```python")[1].split("```")[0], names := {})
    assert names["moe"].up.weight.grad.any()
    assert names["mixed"].shape == (400, 288)
    assert names["context"].any()


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("ops.route_graph", "RouteGraph"),
        ("modules", "GroupedLinear"),
        ("modules", "MoE"),
        ("modules", "RhoRouter"),
        ("modules", "RotaryEmbedding"),
        ("modules", "ScaleNorm"),
        ("modules", "SelfAttention"),
    ],
)
def test_a_pickle_finds_each_layer_by_its_released_name(module, name):
    assert pickle.loads(f"ctribe_kernels.{module}\n{name}\n.".encode()) is getattr(tk, name)


def test_layers_pickled_without_their_newer_settings_give_the_same_results():
    x = torch.randn(2, 5, 8)
    for layer, setting in [(tk.SelfAttention(8, 2), "n_kv_heads"), (tk.MoE(8, 8, 3, 2), "activation")]:
        expected = layer(x)
        delattr(layer, setting)
        assert torch.equal(pickle.loads(pickle.dumps(layer))(x), expected)


def test_an_adapter_can_wrap_the_projection_of_self_attention():
    layer, x = tk.SelfAttention(8, 4, n_kv_heads=2), torch.randn(2, 5, 8)
    expected = layer(x)
    layer.qkv = torch.nn.Sequential(layer.qkv)
    layer.qkv.in_features = 8
    assert torch.equal(layer(x), expected)
