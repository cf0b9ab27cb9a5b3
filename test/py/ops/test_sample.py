"""Sampling, against the chances that a sort in f64 gives."""

import numpy as np
import pytest
from support import Guarded, assert_same, normal

import tilemlir as tm
from tilemlir import ops
from tilemlir.tools.references import chances

pytestmark = pytest.mark.behaviour

DRAWS, WORDS = 20_000, 150
ROW = np.round(normal(WORDS) * 6) / 4
"""With many ties."""
SETTINGS = [
    (1.0, None, None, None),
    (0.7, 7, None, None),
    (1.3, None, 0.4, None),
    (1.0, 8, 0.6, 0.01),
    (2.0, 100, 0.5, 0.1),
    (0.0, 100, 0.5, 0.1),
]


def for_rows(rows, temperature, top_k, top_p, min_p):
    """The same settings as arrays."""
    floats = [np.full(rows, each, np.float32) for each in (temperature, 1 if top_p is None else top_p, min_p or 0)]
    return floats[0], np.full(rows, top_k or 0, np.int32), *floats[1:]


@pytest.mark.heavy
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_tokens_come_as_often_as_they_should(settings):
    wanted = chances(ROW.astype(np.float64), *settings)
    counts = np.bincount(ops.sample(np.broadcast_to(ROW, (DRAWS, WORDS)), 5, *settings), minlength=WORDS)
    assert not counts[wanted == 0].any()
    assert (abs(counts - DRAWS * wanted) <= 4.5 * np.sqrt(DRAWS * wanted * (1 - wanted)) + 1).all()


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_arrays_of_settings_draw_what_numbers_do(settings):
    logits, out = np.tile(ROW, (40, 1)), Guarded(40, np.int64, -1)
    tokens = ops.sample(logits, 5, *settings, out=out.array)
    out.check()
    assert (chances(ROW.astype(np.float64), *settings)[tokens] > 0).all()
    assert len(set(tokens)) > 2 or not settings[0]
    assert_same(ops.sample(logits, np.array([5]), *for_rows(40, *settings)), tokens)


def test_the_interpreter_draws_the_same():
    settings = [np.concatenate(each) for each in zip(*(for_rows(1, *each) for each in SETTINGS), strict=True)]
    logits, seeds = np.tile(ROW, (6, 1)), np.arange(6)
    with tm.target("interpret"):
        tokens = ops.sample(logits, seeds, *settings)
    assert_same(ops.sample(logits, seeds, *settings), tokens)


@pytest.mark.heavy
def test_a_row_with_its_own_seed_does_not_depend_on_the_batch():
    settings = [np.concatenate(each) for each in zip(*(for_rows(4, *each) for each in SETTINGS), strict=True)]
    logits, seeds = normal(24, WORDS), np.arange(24) * 2**40 - 7
    tokens = ops.sample(logits, seeds, *settings)
    assert_same(ops.sample(logits[::-1].copy(), *(each[::-1].copy() for each in (seeds, *settings))), tokens[::-1])
    assert [ops.sample(logits[row], int(seeds[row]), *SETTINGS[1]) for row in range(4, 8)] == tokens[4:8].tolist()


@pytest.mark.heavy
def test_the_first_of_ties_are_kept():
    row = np.float32([2, 1, 1, 1])
    assert set(ops.sample(np.tile(row, (60, 1)), 0, top_k=2)) == {0, 1}
    assert {int(ops.sample(row, seed, top_k=2)) for seed in range(20)} == {0, 1}
    assert set(ops.sample(np.tile(row, (60, 1)), 0, top_p=0.7)) == {0, 1, 2}


@pytest.mark.parametrize("settings", [SETTINGS[2], SETTINGS[3], SETTINGS[5]], ids=str)
def test_rows_that_are_not_finite(settings):
    logits = np.tile(ROW, (40, 1))
    wanted = ops.sample(logits, 5, *settings)
    logits[0], logits[1], logits[2], logits[3], logits[4, 9] = -np.inf, -np.inf, np.nan, np.nan, np.inf
    logits[1, 77] = logits[3, 149] = -3e38
    for given in (settings, for_rows(40, *settings)):
        tokens = ops.sample(logits, np.array(5) if given is not settings else 5, *given)
        assert 0 <= tokens[0] < WORDS and 0 <= tokens[2] < WORDS and tokens[[1, 3, 4]].tolist() == [77, 149, 9]
        assert_same(tokens[5:], wanted[5:])


@pytest.mark.heavy
@pytest.mark.cpu_only
def test_a_masked_token_loses_to_the_extreme_draws():
    """Each of the 2^24 values of the noise comes about twice."""
    logits, out = np.broadcast_to(np.float32([-np.inf, 0]), (2**25, 2)), np.empty(2**25, np.int8)
    assert ops.sample(logits, 1, out=out).all()


def test_tiny_and_wild_settings_give_the_likeliest_token():
    logits = normal(40, WORDS) * 100
    for temperature in (1e-38, 1e-300, 1e-29, 1e-7):
        assert_same(ops.sample(logits, 5, temperature), logits.argmax(1))
    for place, values in ((0, [1e-38, -1, np.nan, 1e-45]), (2, [0, -1, 1e-30, -np.inf]), (3, [1, 7, np.inf, 2])):
        settings = for_rows(40, 50.0, None, None, None)
        settings[place][:] = np.resize(values, 40)
        assert_same(ops.sample(logits, np.array(5), *settings), logits.argmax(1))


@pytest.mark.heavy
@pytest.mark.parametrize("settings", [(0.8, 40, 0.9), (1.0, None, 0.3), (1.0, 3000, 0.5)], ids=str)
def test_a_vocabulary(settings):
    logits = (normal(2, 70_001) * 2).astype(tm.bf16.numpy)
    wanted = [chances(row.astype(np.float64), *settings) for row in logits]
    tokens = np.array([ops.sample(logits, 2**64 - 1 - seed, *settings) for seed in range(20)])
    assert all((each[drawn] > 0).all() and len(set(drawn)) > 3 for each, drawn in zip(wanted, tokens.T, strict=True))
