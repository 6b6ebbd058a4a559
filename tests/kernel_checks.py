"""These helpers compare kernels and their gradients with formulas in float64."""

import math

import pytest
import torch

LIMITS = {torch.float32: 5e-6, torch.float16: 2**-10, torch.bfloat16: 2**-7}
AWKWARD = (1, 2, 3, 7, 13, 16, 24, 33, 64, 67, 72, 130)

every_dtype = pytest.mark.parametrize("dtype", LIMITS, ids=lambda dtype: str(dtype)[6:])


def seeded_cases(count):
    """Parametrize a property test with `count` seeds, which cycle through the three dtypes."""
    cases = [(seed, list(LIMITS)[seed % 3]) for seed in range(count)]
    return pytest.mark.parametrize(
        ("seed", "dtype"), cases, ids=lambda value: str(value).removeprefix("torch.")
    )


def assert_close(got, expected, dtype, *, roundings=1, terms=0.0):
    """Compare row by row, so that one wrong row cannot hide among many.

    When the terms of a sum cancel, its error depends on their size and not on the result's. Give that size as
    `terms` where it can happen.
    """
    assert got.shape == expected.shape
    got, expected = torch.atleast_1d(got.detach().double(), expected.detach())
    size = expected.norm(dim=-1).clamp(min=terms * math.sqrt(expected.shape[-1]))
    error = (got - expected).norm(dim=-1)
    assert (error <= roundings * LIMITS[dtype] * size).all(), f"error {(error / size).max():.1e}"


def assert_matches(op, formula, inputs, **limits):
    """Compare `op` with `formula` in float64: the outputs, and the gradients of all inputs."""
    before = [x.clone() for x in inputs]
    narrow = [x.detach().requires_grad_() for x in inputs]
    wide = [x.detach().double().requires_grad_() for x in inputs]
    got, expected = (y if isinstance(y, tuple) else (y,) for y in (op(*narrow), formula(*wide)))
    generator = torch.Generator(inputs[0].device).manual_seed(1)
    grads = [torch.randn(y.shape, generator=generator, device=y.device).to(y.dtype) for y in got]
    got += torch.autograd.grad(got, narrow, grads)
    expected += torch.autograd.grad(expected, wide, [grad.double() for grad in grads], materialize_grads=True)
    for actual, exact in zip(got, expected, strict=True):
        assert_close(actual, exact, inputs[0].dtype, **limits)
    assert all(torch.equal(x, original) for x, original in zip(inputs, before, strict=True))


def relaid(x, rng):
    """Return the same values in a random layout: with permuted axes, padded rows or an unaligned start."""
    order = list(range(x.ndim))
    if rng.random() < 0.5:
        order = rng.sample(order[:-1], x.ndim - 1) + order[-1:] if rng.random() < 0.7 else order[::-1]
    gap = rng.choice([0, 0, 1, 8])
    sizes = [x.shape[axis] for axis in order]
    storage = x.new_full((*sizes[:-1], sizes[-1] + gap), math.nan if x.is_floating_point() else 0)
    return storage[..., gap:].permute([order.index(axis) for axis in range(x.ndim)]).copy_(x)


on_every_card = pytest.mark.parametrize(
    "served", ["kernels", "kernels before sm_90", "reference"], indirect=True
)
