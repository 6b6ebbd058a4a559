import re

import pytest
import torch

import tribe_kernels as tk


def f(*shape, **options):
    return torch.ones(shape, **options)


def i(*shape):
    return torch.zeros(shape, dtype=torch.long)


HEADS = f(1, 2, 3, 8)
GRAPH = tk.RouteGraph.from_edges([0], [1], 2, 3)
_, PLAN = tk.dispatch(f(3, 8), i(3, 2), 4)

WRONG_VALUES = {
    "x must be [..., width], got []": lambda: tk.scale_norm(f(), 1.0),
    "g must be one scalar, [] or [1], got [8]": lambda: tk.scale_norm(f(2, 8), f(8)),
    "g must be on cpu to match x, got meta": lambda: tk.scale_norm(f(2, 8), f(1, device="meta")),
    "x must be [batch, heads, positions, channels], got [3, 8]": lambda: tk.rope(f(3, 8), f(3, 4), f(3, 4)),
    "cos must be [3, pairs] to match x, got [5, 4]": lambda: tk.rope(HEADS, f(5, 4), f(5, 4)),
    "sin must be [3, 4] to match cos, got [3, 2]": lambda: tk.rope(HEADS, f(3, 4), f(3, 2)),
    "cos and sin must be [3, at most 4]": lambda: tk.rope(HEADS, f(3, 8), f(3, 8)),
    "rotary_dim must be even": lambda: tk.rope_tables(3, 5),
    "base must be positive, got 0": lambda: tk.RotaryEmbedding(4, base=0),
    "q must be [batch, heads, queries, channels], got [3, 8]": lambda: tk.attention(f(3, 8), HEADS, HEADS),
    "k must be [1, heads, keys, 8] to match q, got [1, 2, 3, 4]": lambda: tk.attention(
        HEADS, f(1, 2, 3, 4), HEADS
    ),
    "the heads of k must divide those of q, got 2 and 3": lambda: tk.attention(f(1, 3, 3, 8), HEADS, HEADS),
    "key_lengths must be [1] to match q, got [2]": lambda: tk.attention(
        HEADS, HEADS, HEADS, key_lengths=f(2).long()
    ),
    "n_kv_heads must divide n_heads, got 3 and 4": lambda: tk.SelfAttention(8, 4, n_kv_heads=3),
    "v must be [1, 2, 3, channels] to match k, got [1, 2, 4, 8]": lambda: tk.attention(
        HEADS, HEADS, f(1, 2, 4, 8)
    ),
    "1 to 256], got [1, 2, 3, 257]": lambda: tk.attention(HEADS, HEADS, f(1, 2, 3, 257)),
    "weight must be [experts, out, 8] to match x, got [2, 8, 4]": lambda: tk.grouped_matmul(
        f(3, 8), f(2, 8, 4), i(3)
    ),
    "row_experts must be [3] to match x, got [3, 1]": lambda: tk.grouped_matmul(f(3, 8), f(2, 4, 8), i(3, 1)),
    "no empty axis, got [0, 4, 8]": lambda: tk.grouped_matmul(f(3, 8), f(0, 4, 8), i(3)),
    "no empty axis, got [2, 0, 8]": lambda: tk.grouped_matmul(f(3, 8), f(2, 0, 8), i(3)),
    "no empty axis, got [2, 4, 0]": lambda: tk.grouped_matmul(f(3, 0), f(2, 4, 0), i(3)),
    "at most 1,073,741,824 rows": lambda: tk.grouped_matmul(
        f(1, 1).expand(2**31, 1), f(1, 1, 1), i(1).expand(2**31)
    ),
    "grad must be [3, out] to match x, got [2, 4]": lambda: tk.grouped_matmul_weight_grad(
        f(3, 8), f(2, 4), i(3)
    ),
    "offsets must be [experts + 1], got []": lambda: tk.grouped_matmul_weight_grad(f(3, 8), f(3, 4), i()),
    "no empty axis, got [0, 5, 8]": lambda: tk.grouped_matmul_weight_grad(f(3, 8), f(3, 5), i(1)),
    "logits must be [tokens, experts], got [4]": lambda: tk.topk_route(f(4), 1),
    "logits must be [tokens, at least 5]": lambda: tk.topk_route(f(3, 4), 5),
    "k must be at least 1, got 0": lambda: tk.topk_route(f(3, 4), 0),
    "experts must be [3, k] to match x, got [3]": lambda: tk.dispatch(f(3, 8), i(3), 4),
    "n_experts must be at least 1, got 0": lambda: tk.dispatch(f(3, 8), i(3, 2), 0),
    "y must be [6, width] to match the plan, got [3, 8]": lambda: tk.combine(f(3, 8), f(3, 2), PLAN),
    "weights must be [3, 2] to match the plan, got [6]": lambda: tk.combine(f(6, 8), f(6), PLAN),
    "query must be [batch, 2, latent]": lambda: tk.rho_route(f(1, 3, 4), f(1, 3, 5), None, GRAPH, 0.9),
    "value must be [1, 2, width]": lambda: tk.rho_route(f(1, 2, 4), f(2, 2, 5), None, GRAPH, 0.9),
    "rho must be [1, 3, 4, 5]": lambda: tk.rho_route(f(1, 2, 4), f(1, 2, 5), f(1, 2, 4, 5), GRAPH, 0.9),
    "graph must be on meta": lambda: tk.rho_route(*2 * [f(1, 2, 4, device="meta")], None, GRAPH, 0.9),
    "targets must lie in [0, 3), but targets[1] is 3": lambda: tk.RouteGraph.from_edges([0, 0], [2, 3], 2, 3),
    "sources must lie in [0, 2), but sources[0] is -1": lambda: tk.RouteGraph.from_edges(
        [-1, -2], [0, 0], 2, 3
    ),
    "targets must be [2] to match sources, got [1]": lambda: tk.RouteGraph.from_edges([0, 0], [0], 2, 3),
    "outside the meta device": lambda: tk.RouteGraph.from_edges(i(1).to("meta"), [0], 1, 1),
    "in_offsets must be [nodes + 1], got [0]": lambda: tk.RouteGraph([0], [], [], []),
    "x must be [..., 8], got [2, 4]": lambda: tk.MoE(8, 8, 2, 1)(f(2, 4)),
    "x must be [..., 8], got [8, 2]": lambda: tk.ScaleNorm(8)(f(8, 2)),
    "k must be at most n_experts = 2, got 3": lambda: tk.MoE(8, 8, 2, 3),
    "dim must split into n_heads equal heads": lambda: tk.SelfAttention(8, 3),
    "rotary_dim must be at most the head width, 4, got 6": lambda: tk.SelfAttention(
        8, 2, rotary=tk.RotaryEmbedding(6)
    ),
    "positions, at least 10], got [1, 2, 3, 8]": lambda: tk.RotaryEmbedding(10)(HEADS),
}
WRONG_TYPES = {
    "x must be a tensor, got list": lambda: tk.scale_norm([1.0], 1.0),
    "x must be float32, float16, bfloat16 or float64, got torch.int64": lambda: tk.scale_norm(i(3), 1.0),
    "g must be a Python number, got NoneType": lambda: tk.scale_norm(f(3), None),
    "v must be torch.float32 to match q, got torch.float16": lambda: tk.attention(HEADS, HEADS, HEADS.half()),
    "key_lengths must be int64": lambda: tk.attention(HEADS, HEADS, HEADS, key_lengths=f(1)),
    "scale must be a Python number, got Tensor": lambda: tk.attention(HEADS, HEADS, HEADS, scale=f()),
    "weight must be torch.float16 to match x": lambda: tk.grouped_matmul(f(3, 8).half(), f(2, 4, 8), i(3)),
    "row_experts must be int64, int32": lambda: tk.grouped_matmul(f(3, 8), f(2, 4, 8), f(3)),
    "k must be an integer, got float": lambda: tk.topk_route(f(3, 4), 2.0),
    "plan must be the DispatchPlan": lambda: tk.combine(f(6, 8), f(3, 2), i(3, 2)),
    "graph must be a RouteGraph": lambda: tk.rho_route(f(1, 2, 4), f(1, 2, 5), None, i(2, 3), 0.9),
    "decay must be a Python number, got Tensor": lambda: tk.rho_route(
        f(1, 2, 4), f(1, 2, 5), None, GRAPH, f()
    ),
    "rotary must be a RotaryEmbedding": lambda: tk.SelfAttention(8, 2, rotary=4),
    "base must be a Python number": lambda: tk.rope_tables(3, 4, base="a"),
    "RouteGraph.from_edges), got str": lambda: tk.RhoRouter("a", 0.9),
    "sources must be a tensor or a list of integers": lambda: tk.RouteGraph.from_edges(None, [0], 1, 1),
    "sources must be int64, int32": lambda: tk.RouteGraph.from_edges([0.5], [0], 2, 3),
}


@pytest.mark.parametrize("message", [*WRONG_VALUES, *WRONG_TYPES])
def test_a_mistake_is_named(message):
    with pytest.raises(ValueError if message in WRONG_VALUES else TypeError, match=re.escape(message)):
        (WRONG_VALUES | WRONG_TYPES)[message]()
