import math
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import float64_ops
from kernel_checks import (
    AWKWARD,
    assert_close,
    assert_matches,
    every_dtype,
    on_every_card,
    relaid,
    seeded_cases,
)
from tribe_kernels import attention
from tribe_kernels._common.tiles import Tiles, multiprocessors

pytestmark = pytest.mark.usefixtures("guarded_outputs")


def check(q, k, v, **options):
    def op(q, k, v):
        out, lse = attention(q, k, v, return_lse=True, **options)
        return out, lse.where(lse != -math.inf, 0)

    # In 16 bits, a gradient has met three roundings: of the output, of dS and its own.
    assert_matches(op, partial(float64_ops.attention, **options), [q, k, v], roundings=3, terms=0.25)


def check_one_channel(q, k, v, key_lengths):
    """Do as `check` does for heads of one channel in bf16, without a causal mask.

    A row of dq is then one number, whose rounding errors cannot average out. They can pass the limit even if
    all sums are exact, so dq is compared with a formula that rounds the output and dS as the kernel does.
    """
    narrow, wide = ([x.detach().to(dtype).requires_grad_() for x in (q, k, v)] for dtype in (q.dtype, float))
    out, lse = attention(*narrow, key_lengths=key_lengths, return_lse=True)
    got, expected = (
        (out, lse.where(lse != -math.inf, 0)),
        float64_ops.attention(*wide, key_lengths=key_lengths),
    )
    generator = torch.Generator(q.device).manual_seed(1)
    d_out, d_lse = (torch.randn(y.shape, generator=generator, device=y.device).to(y.dtype) for y in got)
    got += torch.autograd.grad(got, narrow, (d_out, d_lse))
    dk, dv = torch.autograd.grad(expected, wide[1:], (d_out.double(), d_lse.double()))

    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], dim=1) for x in (k, v))
    is_padding = torch.arange(k.shape[2], device=k.device) >= key_lengths[:, None, None, None]
    weights = (q.double() @ k.mT).masked_fill(is_padding, -math.inf).softmax(-1).nan_to_num()
    delta = (d_out.double() * out.detach()).sum(-1) - d_lse
    dq = (weights * (d_out.double() @ v.mT - delta[..., None])).bfloat16().double() @ k
    for actual, exact, roundings in zip(got, (*expected, dq, dk, dv), (3, 3, 1, 3, 3), strict=True):
        assert_close(actual, exact, q.dtype, roundings=roundings, terms=0.25)


@on_every_card
@seeded_cases(12)
def test_any_shape_and_layout(randn, seed, dtype):
    rng = random.Random(seed)
    (m, n, d, width), batch = rng.choices(AWKWARD, k=4), rng.choice([(1, 1), (1, 3), (2, 1), (2, 2)])
    q, k, v = (relaid(randn(*batch, *shape, dtype=dtype), rng) for shape in ((m, d), (n, d), (n, width)))
    check(q, k, v, causal=bool(seed % 2))


@on_every_card
@every_dtype
def test_packed_heads_of_144(randn, dtype):
    check(*randn(1, 200, 3, 2, 144, dtype=dtype).permute(2, 0, 3, 1, 4))


@on_every_card
@pytest.mark.parametrize(
    ("dtype", "d", "width"),
    [(torch.half, 256, 256), (torch.half, 200, 40), (torch.bfloat16, 16, 250), (torch.float32, 256, 256)],
    ids=str,
)
def test_the_widest_heads(randn, dtype, d, width):
    check(*(randn(1, 1, *shape, dtype=dtype) for shape in ((70, d), (134, d), (134, width))), causal=True)


@on_every_card
@pytest.mark.parametrize(("m", "n"), [(256, 256), (257, 385), (385, 257), (1, 257), (257, 1)])
def test_the_causal_diagonal_across_several_blocks(randn, m, n):
    check(*(randn(1, 1, length, 16, dtype=torch.half) for length in (m, n, n)), causal=True)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("width", [64, 128, 144])
def test_sequences_long_enough_for_the_large_tiles(randn, width, causal):
    check(*(randn(1, 1, length, width, dtype=torch.half) for length in (520, 584, 584)), causal=causal)


@pytest.mark.parametrize("causal", [False, True])
def test_more_short_heads_of_144_than_multiprocessors(randn, served, causal):
    n_heads = multiprocessors(served) + 1
    check(*(randn(1, n_heads, 61, 144, dtype=torch.half) for _ in range(3)), causal=causal)


@pytest.mark.parametrize("edge", [16, 17, 49])
def test_an_edge_that_ends_in_the_early_block_or_either_half_of_the_late_one(randn, edge):
    check(*(randn(1, 1, 64 + edge, 16, dtype=torch.half) for _ in range(3)))


def test_causal_is_bottom_right(randn):
    q, k = randn(1, 1, 2, 16, scale=0), randn(1, 1, 4, 16)
    out = attention(q, k, torch.eye(4, device=q.device)[None, None], causal=True)
    torch.testing.assert_close(out[0, 0].cpu(), torch.tensor([[1 / 3, 1 / 3, 1 / 3, 0], [1 / 4] * 4]))


def test_queries_that_see_nothing_give_zeros_even_from_a_nan_gradient(randn):
    q, k, v = (randn(1, 1, length, 16).requires_grad_() for length in (5, 2, 2))
    out, lse = attention(q, k, v, causal=True, return_lse=True)
    assert lse.dtype == torch.float32
    assert (lse[0, 0] == -math.inf).tolist() == [True, True, True, False, False]
    sees = torch.zeros_like(lse).where(lse > -math.inf, math.nan)
    torch.autograd.backward([out, lse], [torch.ones_like(out) + sees[..., None], 1 + sees])
    assert not out[:, :, :3].any()
    assert not q.grad[:, :, :3].any()
    assert all(x.grad.isfinite().all() for x in (q, k, v))


def test_an_overflowed_query_gives_nan_and_is_not_taken_for_a_blind_one(randn):
    q, k, v = (randn(1, 1, 4, 16, dtype=torch.half) for _ in range(3))
    q[0, 0, 0, 0], k[..., 0] = math.inf, -1
    assert attention(q, k, v)[0, 0].isnan().all(1).tolist() == [True, False, False, False]


@pytest.mark.parametrize("scale", [0.0, -0.3, 0.5])
def test_any_scale(randn, scale):
    check(*(randn(1, 1, 40, 16) for _ in range(3)), scale=scale, causal=True)


def test_any_scale_includes_a_large_negative_one(randn):
    q, k, v = (randn(1, 1, 64, 16, dtype=torch.half) for _ in range(3))
    expected, _ = float64_ops.attention(q.double(), k.double(), v.double(), scale=-10)
    # The weights and the output are each rounded once.
    assert_close(attention(q, k, v, scale=-10), expected, torch.half, roundings=2)


def test_scores_far_below_and_beyond_exp(randn):
    q, k, v = (randn(1, 1, 40, 16).requires_grad_() for _ in range(3))
    for sign in (1, -1):
        inputs = q + 8, k + 8 * sign, v
        out = attention(*inputs)
        # A score near 256 is rounded 256 times as coarsely as one near 1.
        assert_close(
            out, float64_ops.attention(*(x.double() for x in inputs))[0], torch.float32, roundings=256
        )
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(out.sum(), (q, k, v)))


def test_keys_shared_by_all_heads(randn):
    k, v = (randn(2, 1, 70, 16, dtype=torch.half).expand(2, 3, 70, 16) for _ in range(2))
    check(randn(2, 3, 70, 16, dtype=torch.half), k, v)


@pytest.mark.parametrize("used", [0, 1], ids=["out", "lse"])
def test_gradient_of_one_output_alone(randn, used):
    assert_matches(
        lambda *qkv: attention(*qkv, return_lse=True)[used].sum(-1),
        lambda *qkv: float64_ops.attention(*qkv)[used].sum(-1),
        [randn(1, 2, 40, 16) for _ in range(3)],
        terms=1,
    )


def test_agrees_with_sdpa_and_merges_heads_without_a_copy(randn):
    q, k, v = (randn(2, 2, 40, 16) for _ in range(3))
    out = attention(q, k, v, causal=True)
    assert out.transpose(1, 2).is_contiguous()
    expected = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
    assert_close(out, expected, torch.float32)


@pytest.mark.parametrize(
    ("batch", "heads", "m", "n"), [(0, 2, 3, 3), (1, 0, 3, 3), (1, 2, 0, 3), (1, 2, 3, 0)]
)
def test_empty(randn, batch, heads, m, n):
    check(*(randn(batch, heads, length, 16, dtype=torch.half) for length in (m, n, n)), causal=True)


@on_every_card
@seeded_cases(12)
def test_shared_key_heads_and_padded_batches(randn, served, seed, dtype):
    rng = random.Random(seed)
    (m, n, d, width), (n_heads, n_key_heads) = rng.choices(AWKWARD, k=4), rng.choice([(2, 1), (3, 1), (4, 2)])
    shapes = (n_heads, m, d), (n_key_heads, n, d), (n_key_heads, n, width)
    q, k, v = (relaid(randn(3, *shape, dtype=dtype), rng) for shape in shapes)
    kind = rng.choice([torch.int64, torch.int32])
    lengths = torch.tensor([rng.randint(1, n), rng.choice([0, -5]), n + rng.choice([0, 9])], dtype=kind)
    causal, key_lengths = bool(seed % 2), lengths.to(served) if seed % 4 < 3 else None
    if d == 1 and dtype == torch.bfloat16 and served.type == "cuda":
        check_one_channel(q, k, v, key_lengths)
    else:
        check(q, k, v, causal=causal, key_lengths=key_lengths)


@pytest.mark.parametrize("causal", [False, True])
@every_dtype
def test_a_long_padded_batch_with_shared_key_heads(randn, served, causal, dtype):
    if served.type == "cpu" and dtype != torch.half:
        pytest.skip("one type is enough for the slow interpreter")
    q, k, v = (randn(2, *shape, 128, dtype=dtype) for shape in ((2, 70), (1, 530), (1, 530)))
    check(q, k, v, causal=causal, key_lengths=torch.tensor([512, 77], device=served))


@on_every_card
@every_dtype
@pytest.mark.parametrize(("causal", "n"), [(False, 90), (True, 90), (False, 512)])
def test_what_the_padding_holds_changes_no_bit(randn, served, causal, n, dtype):
    lengths = torch.tensor([0, 21, 64], device=served)
    is_real = (torch.arange(n, device=served) < lengths[:, None])[:, None, :, None]
    q, k, v = (randn(3, 1, length, 16, dtype=dtype) for length in (20, n, n))

    def results(filler):
        inputs = [
            x.detach().requires_grad_() for x in (q, k.where(is_real, filler), v.where(is_real, filler))
        ]
        out, lse = attention(*inputs, causal=causal, key_lengths=lengths, return_lse=True)
        incoming = torch.ones_like(out).index_fill(0, lengths[:1], filler)  # the first sequence has no keys
        return out, lse, *torch.autograd.grad(out, inputs, incoming)

    out, lse, dq, dk, dv = clean = results(0.0)
    for filler in (math.nan, math.inf):
        assert all(map(torch.equal, results(filler), clean))
    assert not any(x.any() for x in (out[0], dq[0], dk.where(~is_real, 0), dv.where(~is_real, 0)))
    assert (lse[0] == -math.inf).all()


def test_padding_leaves_the_causal_mask_in_place(randn, served):
    q, k, v = randn(1, 1, 3, 16, scale=0), randn(1, 1, 4, 16), torch.eye(4, device=served)[None, None]
    out = attention(q, k, v, causal=True, key_lengths=torch.tensor([3], device=served))
    torch.testing.assert_close(
        out[0, 0].cpu(), torch.tensor([[1 / 2, 1 / 2, 0, 0], *2 * [[1 / 3, 1 / 3, 1 / 3, 0]]])
    )


@every_dtype
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("n", "causal"), [(64, False), (70, True), (576, False)])
def test_huge_equal_scores_give_the_mean_of_the_values(randn, served, n, causal, sign, dtype):
    # Equal scores come out equal on a CPU, and in fp32, only if their sums are exact.
    size = 30_000 if served.type == "cuda" and dtype != torch.float32 else 7 * 2**12
    q, k = (randn(1, 1, length, 64, dtype=dtype).fill_(size) for length in (64, n))
    v = randn(1, 1, n, 64, dtype=dtype, scale=5000)
    expected, _ = float64_ops.attention(q.double(), sign * k.double(), v.double(), causal)
    assert_close(attention(q, sign * k, v, causal=causal), expected, dtype)


@every_dtype
@pytest.mark.parametrize("causal", [False, True])
def test_an_infinite_key_that_no_query_chooses_spoils_no_key_or_value(randn, causal, dtype):
    q, k, v = (randn(1, 1, 70, 16, dtype=dtype) for _ in range(3))
    q[..., 0], k[0, 0, 5, 0] = -1, math.inf
    wide = [x.double().requires_grad_() for x in (k, v)]
    expected = torch.autograd.grad(float64_ops.attention(q.double(), *wide, causal)[0].sum(), wide)
    narrow = [x.requires_grad_() for x in (k, v)]
    for got, exact in zip(
        torch.autograd.grad(attention(q, *narrow, causal=causal).sum(), narrow), expected, strict=True
    ):
        assert_close(got, exact, dtype, roundings=3, terms=0.25)


@pytest.mark.parametrize("served", ["kernels"], indirect=True)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "trouble", [None, "a score far above", "the first scores far below", "huge values", "no keys"]
)
def test_a_fixed_reference_score_gives_way_when_it_must(randn, served, monkeypatch, trouble, causal):
    from tribe_kernels.ops.attention import forward

    dtype, choose = torch.bfloat16 if served.type == "cuda" else torch.float32, forward.passes_for
    if served.type == "cpu":  # the interpreter has no bf16, and fp32 has the same range
        tiles = Tiles(64, 128, fixed_reference=True)
        monkeypatch.setattr(forward, "passes_for", lambda *given: choose(*given)._replace(forward=tiles))
    q, k, v = (randn(1, 1, length, 64, dtype=dtype) for length in (70, 530, 530))
    q[..., 0], k[..., 0] = 8, 0  # so that a key's first channel is added to its scores
    if trouble == "a score far above":
        k[0, 0, 300:302, 0] = 120
    elif trouble == "the first scores far below":
        k[0, 0, :16, 0] = -120
    elif trouble == "huge values":
        k[0, 0, 300, 0], v = 40, v * 1e30
    lengths = torch.tensor([0 if trouble == "no keys" else 500], device=served)
    out, lse = attention(q, k, v, causal=causal, key_lengths=lengths, return_lse=True)
    expected, expected_lse = float64_ops.attention(q.double(), k.double(), v.double(), causal, None, lengths)
    assert_close(out, expected, dtype, roundings=1 if served.type == "cuda" else 8)
    assert_close(lse.where(lse > -math.inf, 0), expected_lse, torch.float32, roundings=4)
