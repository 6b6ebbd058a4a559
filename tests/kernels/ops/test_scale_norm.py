import math
import random

import pytest
import torch

import float64_ops
from kernel_checks import AWKWARD, assert_close, assert_matches, every_dtype, relaid, seeded_cases
from tribe_kernels import scale_norm
from tribe_kernels.ops.norm.op import backward_reference, reference

pytestmark = pytest.mark.usefixtures("guarded_outputs")


@seeded_cases(18)
def test_any_shape_and_layout(randn, seed, dtype):
    rng = random.Random(seed)
    shape = [*rng.choices((1, 2, 5), k=rng.randrange(4)), rng.choice((*AWKWARD, 1152, 2049))]
    x, g = (
        relaid(randn(*shape, dtype=dtype), rng),
        randn(*[1] * (seed % 2), dtype=rng.choice([dtype, torch.float32])),
    )
    assert_matches(scale_norm, float64_ops.scale_norm, [x, g], terms=1)


@every_dtype
@pytest.mark.parametrize("width", [16384, 40001])
def test_rows_as_wide_as_a_block_and_wider(randn, dtype, width):
    assert_matches(scale_norm, float64_ops.scale_norm, [randn(3, width, dtype=dtype), randn(1)])


def test_squares_beyond_fp16_do_not_overflow(randn):
    x = randn(3, 100, dtype=torch.half, scale=1e4)
    assert_close(scale_norm(x, 0.5), float64_ops.scale_norm(x.double(), torch.tensor(0.5)), torch.half)


@pytest.mark.parametrize("scale", [0, 1e-14, 1e-9])
def test_the_floor_is_on_the_norm_and_a_zero_row_stays_zero(randn, scale):
    assert_matches(scale_norm, float64_ops.scale_norm, [randn(3, 20, scale=scale), randn(1)])


def test_nan_spoils_its_whole_row_and_no_other(randn):
    x = randn(3, 20)
    x[1, 4] = math.nan
    assert scale_norm(x, 1.0).isnan().sum(1).tolist() == [0, 20, 0]


@pytest.mark.parametrize("extreme", [1e18, 1e30, math.inf, -math.inf])
def test_an_extreme_value_gives_what_the_reference_gives(randn, extreme):
    x, dy, g = randn(3, 20), randn(3, 20), randn()
    x[1, 4] = dy[2, 7] = extreme
    y = scale_norm(x.requires_grad_(), g)
    torch.testing.assert_close(y, reference(x, g), rtol=5e-6, atol=1e-5, equal_nan=True)
    (dx,) = torch.autograd.grad(y, x, dy)
    torch.testing.assert_close(dx, backward_reference(dy, x, g)[0], rtol=5e-6, atol=1e-5, equal_nan=True)


def test_a_broadcast_gradient(randn):
    x, g = randn(5, 24).requires_grad_(), randn(1).requires_grad_()
    wide = x.detach().double().requires_grad_()
    scale_norm(x, g).sum().backward()
    float64_ops.scale_norm(wide, g.detach()).sum().backward()
    assert_close(x.grad, wide.grad, torch.float32)


@pytest.mark.parametrize("shape", [(0, 8), (2, 0, 8), (3, 0)])
def test_empty(randn, shape):
    assert_matches(scale_norm, float64_ops.scale_norm, [randn(*shape), randn(1)])
