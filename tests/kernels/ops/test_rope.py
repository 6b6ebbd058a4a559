import math
import random

import pytest
import torch

import float64_ops
from kernel_checks import AWKWARD, assert_close, assert_matches, every_dtype, relaid, seeded_cases
from tribe_kernels import rope, rope_tables
from tribe_kernels.ops.rope.op import reference

pytestmark = pytest.mark.usefixtures("guarded_outputs")


@seeded_cases(18)
def test_any_shape_and_layout(randn, seed, dtype):
    rng = random.Random(seed)
    length, width = rng.choice(AWKWARD[:9]), rng.choice(AWKWARD)
    pairs = rng.choice([width // 2, width // 4, rng.randint(0, width // 2)])
    x = randn(rng.randint(1, 3), rng.randint(1, 3), length, width, dtype=dtype)
    tables = randn(2, length, pairs, dtype=rng.choice([dtype, torch.float32]))
    assert_matches(rope, float64_ops.rope, [relaid(t, rng) for t in (x, *tables)], terms=1)


@every_dtype
def test_36_pairs_of_144_channels_turn_and_the_rest_pass_untouched(randn, dtype):
    x = randn(2, 50, 3, 144, dtype=dtype).transpose(1, 2)
    cos, sin = rope_tables(50, 72, device=x.device)
    assert_matches(
        lambda x: rope(x, cos, sin), lambda x: float64_ops.rope(x, cos.double(), sin.double()), [x]
    )
    x[0, 0, 0, [40, 100]] = math.inf
    y = rope(x, cos, sin)
    assert torch.equal(y[..., 72:], x[..., 72:])
    assert y.stride() == x.stride()


@pytest.mark.parametrize("extreme", [3e38, math.inf, -math.inf, math.nan])
def test_an_extreme_value_reaches_only_its_pair(randn, extreme):
    x, (cos, sin) = randn(1, 2, 3, 12), rope_tables(3, 8, start=1)
    x[0, 0, 1, 2] = x[0, 1, 2, 9] = extreme
    got = rope(x, cos.to(x.device), sin.to(x.device))
    torch.testing.assert_close(got.cpu(), reference(x.cpu(), cos, sin, False), equal_nan=True)
    assert (got.abs() < 10).logical_not().nonzero().tolist() == [[0, 0, 1, 2], [0, 0, 1, 6], [0, 1, 2, 9]]


def test_the_gradient_has_a_gradient(randn):
    def second_order(function, x, cos, sin):
        x = x.detach().requires_grad_()
        (dx,) = torch.autograd.grad(function(x, cos, sin).pow(3).sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), x)[0]

    inputs = randn(1, 2, 5, 12), randn(5, 4), randn(5, 4)
    expected = second_order(float64_ops.rope, *(t.double() for t in inputs))
    assert_close(second_order(rope, *inputs), expected, torch.float32)


def test_tables_hold_the_models_angles():
    cos, sin = rope_tables(4, 72, start=196)
    angles = torch.tensor(
        [[n * 10000 ** (-i / 36) for i in range(36)] for n in range(196, 200)], dtype=torch.double
    )
    assert cos.dtype == sin.dtype == torch.float32
    assert (torch.complex(cos, sin) - torch.polar(torch.ones_like(angles), angles)).abs().max() < 200 * 2**-22


@pytest.mark.parametrize(
    ("shape", "pairs"), [((0, 2, 3, 8), 2), ((1, 0, 3, 8), 2), ((1, 2, 0, 8), 2), ((1, 2, 3, 0), 0)]
)
def test_empty(randn, shape, pairs):
    assert_matches(rope, float64_ops.rope, [randn(*shape), *randn(2, shape[2], pairs)])
