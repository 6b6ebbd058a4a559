import pytest
import torch

from kernel_checks import assert_close, every_dtype
from tribe_kernels.vit import reference

fused = pytest.importorskip("tribe_kernels.vit.fused")
pytestmark = [
    pytest.mark.usefixtures("guarded_outputs"),
    pytest.mark.parametrize("served", ["kernels"], indirect=True),
]


@every_dtype
@pytest.mark.parametrize(("rows", "width"), [(1, 2), (7, 24), (5, 1408), (3, 1024)])
def test_the_stream_takes_the_sum_and_the_result_is_its_norm(randn, rows, width, dtype):
    stream, update = randn(rows, width, scale=30).add_(100), randn(rows, width, dtype=dtype)
    gain, bias = randn(width), randn(width)
    wide = stream.double()
    expected = reference.add_layer_norm(wide, update.double(), gain.double(), bias.double(), 1e-6)
    got = fused.add_layer_norm(stream, update, gain, bias, 1e-6)
    assert got.dtype == dtype
    assert_close(got, expected, dtype)
    assert_close(stream, wide, torch.float32)


@every_dtype
@pytest.mark.parametrize(("rows", "heads", "head_dim"), [(1, 1, 2), (7, 2, 12), (3, 22, 64), (2, 9, 80)])
def test_queries_and_keys_turn_and_values_stay(randn, rows, heads, head_dim, dtype):
    qkv, angles = randn(rows, 3, heads, head_dim, dtype=dtype), randn(rows, head_dim, scale=3)
    expected = qkv.double()
    reference.rotate_queries_and_keys(expected, angles.cos().double(), angles.sin().double())
    fused.rotate_queries_and_keys(qkv, angles.cos(), angles.sin())
    assert_close(qkv, expected, dtype)
    assert torch.equal(qkv[:, 2].double(), expected[:, 2])


@every_dtype
@pytest.mark.parametrize(("rows", "n_in", "n_out"), [(3, 12, 30), (130, 24, 48), (3001, 16, 264)])
def test_the_product_ends_in_bias_and_gelu(randn, rows, n_in, n_out, dtype):
    x, weight, bias = (randn(*shape, dtype=dtype) for shape in [(rows, n_in), (n_out, n_in), (n_out,)])
    expected = reference.linear_gelu(x.double(), weight.double(), bias.double())
    assert_close(fused.linear_gelu(x, weight, bias), expected, dtype)


def test_tensors_that_the_kernels_would_misread_are_refused(randn):
    with pytest.raises(ValueError, match="contiguous"):
        fused.add_layer_norm(randn(4, 8), randn(8, 4).T, randn(8), randn(8), 1e-6)
    with pytest.raises(ValueError, match="tables"):
        fused.rotate_queries_and_keys(randn(4, 3, 2, 8), randn(4, 4), randn(4, 4))
