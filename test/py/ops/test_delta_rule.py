"""The gated delta rule against its recurrence in f64."""

import numpy as np
import pytest
from ops_oracle import assert_close, assert_right, check, expected
from support import assert_same, normal, numpy_dtype

import tilemlir as tm
from tilemlir import ops

pytestmark = pytest.mark.behaviour


def unit(keys):
    return keys / np.linalg.norm(keys, axis=-1, keepdims=True)


def arrays(length, dtype=np.float32):
    """Two heads of values share each head of keys."""
    q, k = normal(2, length, 2, 24), unit(normal(2, length, 2, 24, seed=1))
    v, beta = normal(2, length, 4, 40, seed=2), 2 / (1 + np.exp(normal(2, length, 4, seed=3)))
    q, k, v, beta = (each.astype(numpy_dtype(dtype)) for each in (q, k, v, beta))
    return q, k, v, -abs(normal(2, length, 4, seed=4)) / 8, beta, normal(2, 4, 24, 40, seed=5)


@pytest.mark.parametrize(
    ("length", "dtype"), [(0, tm.f32), (1, tm.bf16), (5, tm.f32), (131, tm.f32), (131, tm.bf16), (70, tm.f64)], ids=str
)
def test_lengths(target, length, dtype):
    check("gated_delta_rule", *arrays(length, dtype), 0.3)


@pytest.mark.parametrize("spread", [0, 0.05, 100], ids=["equal keys", "close keys", "any keys"])
def test_no_decay_is_stable(spread):
    q, k, v, g, beta, _ = arrays(128)
    check("gated_delta_rule", abs(q), unit(1 + spread * k), v, 0 * g, np.ones_like(beta))


def test_decays_that_forget_everything(target):
    q, k, v, g, beta, _ = arrays(128)
    g[:, 3::17], g[:, 5::29], g[0, 70:90] = -np.inf, -1e30, -30
    check("gated_delta_rule", q, k, v, g, beta)


@pytest.mark.parametrize("dtype", [tm.f32, tm.bf16], ids=str)
def test_what_is_not_finite_reaches_no_earlier_token(dtype):
    """Padding may hold anything."""
    q, k, v, g, beta, state = arrays(131, dtype)
    clean = expected("gated_delta_rule", q, k, v, g, beta, state)[0]
    k[0, 70:, 0], v[0, 75, 2, 5], g[1, 77, 0], beta[1, 130, 1], q[1, 9, 1] = np.nan, np.inf, np.nan, np.nan, np.nan
    with np.errstate(invalid="ignore"):
        is_spoilt = ~np.isfinite(expected("gated_delta_rule", q, k, v, g, beta, state)[0])
    found, _ = ops.gated_delta_rule(q, k, v, g, beta, state, out=(np.empty_like(v), state))
    assert (np.isfinite(found) != is_spoilt).all() and np.isnan(state[0, 0]).all() and np.isfinite(state[1, 3]).all()
    assert_close(
        np.where(is_spoilt, v.dtype.type(0), found), np.where(is_spoilt, 0, clean), 6 * 2**-8 * (dtype is tm.bf16)
    )


def test_equal_keys_are_stable_in_16_bits():
    """A GPU then takes longer chunks, and solves them with less precision."""
    q, k, v, g, beta, _ = arrays(128, tm.bf16)
    arguments = abs(q), np.full_like(k, 24**-0.5), v, 0 * g, np.ones_like(beta)
    for found, wanted in zip(ops.gated_delta_rule(*arguments), expected("gated_delta_rule", *arguments), strict=True):
        # The roundings of a chunk's 64 updates add up, since no key is orthogonal to another.
        assert abs(found - wanted).max() < 8 * 2**-8 * abs(wanted).max()


@pytest.mark.heavy
def test_a_state_is_carried_on_in_place(target):
    *inputs, state = arrays(131)
    first, out = state.copy(), np.empty_like(inputs[2])
    for part in (np.s_[:, :126], np.s_[:, 126:]):
        assert ops.gated_delta_rule(*(each[part] for each in inputs), state, out=(out[part], state))[1] is state
    assert_right("gated_delta_rule", (out, state), [*inputs, first])


@pytest.mark.heavy
def test_reproducible_decoding_gives_the_bits_of_prefill():
    *inputs, state = arrays(70)
    with tm.reproducible():
        whole = check("gated_delta_rule", *inputs, state)
        _, state = ops.gated_delta_rule(*(each[:, :69] for each in inputs), state)
        out, state = ops.gated_delta_rule(*(each[:, 69:] for each in inputs), state)
    assert_same(out, whole[0][:, 69:])
    assert_same(state, whole[1])
