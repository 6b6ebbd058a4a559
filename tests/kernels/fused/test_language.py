import pytest
import torch

from kernel_checks import assert_close, every_dtype
from tribe_kernels.fused.language import reference

kernels = pytest.importorskip("tribe_kernels.fused.language.kernels")
pytestmark = [
    pytest.mark.usefixtures("guarded_outputs"),
    pytest.mark.parametrize("served", ["kernels"], indirect=True),
]


@every_dtype
@pytest.mark.parametrize(("rows", "width"), [(1, 2), (7, 24), (3, 3072)])
def test_the_stream_takes_the_sum_and_the_result_is_its_norm(randn, rows, width, dtype):
    stream, update, gain = (
        randn(rows, width, scale=30).add_(100),
        randn(rows, width, dtype=dtype),
        randn(width),
    )
    wide = stream.double()
    expected = reference.add_rms_norm(wide, update.double(), gain.double(), 1e-5)
    got = kernels.add_rms_norm(stream, update, gain, 1e-5)
    assert got.dtype == dtype
    assert_close(got, expected, dtype)
    assert_close(stream, wide, torch.float32)


@every_dtype
@pytest.mark.parametrize(
    ("batch", "tokens", "turned", "head_dim"), [(1, 1, 1, 2), (2, 5, 3, 12), (2, 3, 32, 128)]
)
def test_the_first_heads_turn_and_the_others_stay(randn, batch, tokens, turned, head_dim, dtype):
    heads, angles = (
        randn(batch, tokens, turned + 2, head_dim, dtype=dtype),
        randn(tokens, head_dim // 2, scale=3),
    )
    expected = heads.double()
    reference.rotate(expected[:, :, :turned], angles.cos().double(), angles.sin().double())
    kernels.rotate(heads[:, :, :turned], angles.cos(), angles.sin())
    assert_close(heads, expected, dtype)
    assert torch.equal(heads[:, :, turned:].double(), expected[:, :, turned:])


@every_dtype
@pytest.mark.parametrize(("rows", "inner"), [(1, 2), (5, 48), (2, 1500)])
def test_swiglu(randn, rows, inner, dtype):
    x = randn(rows, 2 * inner, dtype=dtype, scale=3)
    x[0, 0] = -200  # whose exponential overflows
    assert_close(kernels.swiglu(x), reference.swiglu(x.double()), dtype)


def test_tables_of_another_length_are_refused(randn):
    with pytest.raises(ValueError, match="tables"):
        kernels.rotate(randn(1, 4, 2, 8), randn(3, 4), randn(3, 4))
