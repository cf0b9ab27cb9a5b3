"""Attention against f64."""

import numpy as np
import pytest
from ops_oracle import check
from support import assert_same, normal

import tilemlir as tm
from tilemlir import ops
from tilemlir.program import STATISTICS

pytestmark = pytest.mark.behaviour


def arrays(batch, heads, kv_heads, queries, keys, size, dtype=np.float32):
    shapes = [(batch, heads, queries, size), *2 * [(batch, kv_heads, keys, size)]]
    return [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "shape",
    [(2, 3, 3, 129, 129, 64), (1, 6, 2, 65, 300, 40), (1, 4, 1, 150, 70, 7), (1, 8, 2, 1, 1025, 128)],
    ids=["square", "grouped, more keys", "one KV head, more queries", "decode"],
)
def test_shapes(target, shape, causal):
    check("attention", *arrays(*shape), causal)


@pytest.mark.parametrize("dtype", [tm.bf16, tm.f16, tm.f64], ids=lambda dtype: dtype.name)
def test_other_float_types(target, dtype):
    check("attention", *arrays(1, 4, 2, 65, 130, 32, dtype), causal=True)


def test_f32_queries_on_a_bf16_cache(target):
    q, k, v = arrays(1, 4, 2, 1, 130, 32, tm.bf16)
    check("attention", q.astype(np.float32), k, v)


def test_scale_and_values_of_another_size(target):
    q, k, v = arrays(1, 2, 2, 17, 66, 32)
    check("attention", q, k, v[..., :19], scale=0.05)
    check("attention", q, k, v[..., :19], scale=-0.3, causal=True)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("shape", [(2, 4, 33, 300), (33, 300), (2, 1, 1, 300)], ids=["whole", "shared", "padding"])
def test_masks(target, shape, causal):
    check("attention", *arrays(2, 4, 2, 33, 300, 32), causal, mask=normal(*shape, seed=7) > 0)


def test_queries_that_keep_no_key_give_zeros(target):
    mask = np.ones((33, 300), bool)
    mask[[0, 17, 32]] = False
    mask[5, :-1] = False  # Its first key comes after blocks that have none.
    mask[6, 1:] = False
    result = check("attention", *arrays(2, 4, 2, 33, 300, 32), mask=mask)
    assert not result[:, :, [0, 17, 32]].any()


def test_no_keys_give_zeros(target):
    assert not check("attention", *arrays(1, 2, 2, 5, 0, 32)).any()


def test_scores_far_outside_the_range_of_exp(target):
    q, k, v = arrays(1, 2, 2, 17, 300, 32)
    # Whole numbers, so that the scores are exact in f32 too.
    q, k = np.round(q * 2), np.round(k * 2)
    q[..., 0], k[..., 0] = np.resize([64, -64], 17), 64
    check("attention", q, k, v, scale=0.25)


def test_the_layout_of_a_model(target):
    """[batch, length, heads, size], with the heads moved forward."""
    check("attention", *(each.swapaxes(1, 2).copy().swapaxes(1, 2) for each in arrays(2, 3, 3, 129, 129, 64)), True)


@pytest.mark.heavy
def test_a_growing_cache_compiles_few_times():
    q, k, v = arrays(1, 6, 2, 1, 5000, 24)
    before = STATISTICS.compilations
    for keys in [*range(1, 101), *range(149, 5001, 49)]:
        check("attention", q, k[:, :, :keys], v[:, :, :keys], causal=True)
    assert 1 <= STATISTICS.compilations - before <= 12


@pytest.mark.parametrize("shape", [(1, 4, 2, 300, 310, 24), (2, 6, 2, 3, 300, 24)], ids=["prefill", "decode"])
def test_a_short_window_with_sinks(target, shape):
    """Most rows have no key in most of their tiles."""
    sinks = np.resize(np.float32([0.5, -np.inf, 9, -3]), shape[1])
    for window in (3, 1, 140, 2**70):
        check("attention", *arrays(*shape), window=window, sinks=sinks, return_lse=True)


def test_keys_before_every_window_have_no_effect(target):
    q, k, v = arrays(1, 4, 2, 5, 300, 24)
    wanted = check("attention", q, k, v, window=140)
    k[:, :, :156] = v[:, :, :156] = np.nan
    assert_same(ops.attention(q, k, v, window=140), wanted)


def test_a_soft_cap_does_not_overflow(target):
    q, k, v = np.ones((1, 1, 1), np.float32), np.float32([[[5000], [-10000]]]), np.float32([[[1], [2]]])
    assert check("attention", q, k, v, softcap=50, return_lse=True)[1] == 50
    assert check("attention", q, k[:, 1:], v[:, 1:], softcap=50, return_lse=True)[1] == -50


def test_a_float_mask_is_added_after_the_cap(target):
    q, k, v = arrays(2, 4, 2, 33, 150, 32, tm.bf16)
    mask = np.where(normal(33, 150, seed=7) > 1, -np.inf, 3 * normal(33, 150, seed=8))
    mask[4], mask[:, 70:80] = -np.inf, -np.inf
    result, lse = check("attention", q, k, v, True, mask=mask, softcap=1.5, return_lse=True)
    assert not result[:, :, 4].any() and (lse[:, :, 4] == -np.inf).all()
    k[:, :, 70:80] = v[:, :, 70:80] = np.nan
    assert_same(ops.attention(q, k, v, True, mask=mask, softcap=1.5, return_lse=True)[0], result)
