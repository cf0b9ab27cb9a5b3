"""Scans and orderings against NumPy."""

import numpy as np
import pytest
from ops_oracle import check
from support import assert_same, normal

import tilemlir as tm
from tilemlir import ops

pytestmark = pytest.mark.behaviour

WIDTHS = (1, 6, 7, 32, 65, 66, 128, 129, 1024, 1025, 4097)


def awkward(width):
    """Mostly ties, with NaNs, infinities and zeros of both signs in some rows."""
    random = np.random.default_rng(0)
    x = random.integers(-3, 4, (17, width)).astype(np.float32)
    x[:6] = random.choice(np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 1]), (6, width))
    x[6], x[7], x[8] = -np.inf, np.nan, np.inf
    return x


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", ["cumsum", "argmax"])
def test_widths(target, name, width):
    check(name, normal(17, width))


@pytest.mark.parametrize("width", [1, 7, 32, 129, 1025])
def test_sort_is_stable(target, width):
    x = awkward(width)
    values, indices = check("sort", x)
    assert_same(values, np.take_along_axis(x, indices, -1))


def test_descending_sort_is_stable(target):
    check("sort", awkward(129), descending=True)


@pytest.mark.parametrize(("width", "k"), [(1, 1), (7, 7), (7, 0), (129, 1), (1025, 40), (9001, 64)])
def test_topk_is_stable(target, width, k):
    check("topk", awkward(width), k)


def test_topk_of_a_vocabulary():
    check("topk", normal(3, 50_000), 50)


def test_argmax_takes_the_first_of_ties_and_a_nan_wins(target):
    assert ops.argmax(np.float32([[2, 4, 3, 4], [np.nan, 6, 8, 1], [np.inf, 1, np.nan, np.nan]])).tolist() == [1, 0, 2]
    check("argmax", awkward(129))


@pytest.mark.parametrize("name", ["cumsum", "argmax", "sort"])
def test_integers_stay_exact(target, name):
    check(name, np.random.default_rng(0).integers(-(2**55), 2**55, (17, 66)))


def test_bf16_cumsum_rounds_each_sum_once(target):
    check("cumsum", normal(17, 1025, dtype=tm.bf16))


def test_cumsum_carries_infinities_and_nans_forward_only(target):
    x = normal(17, 129)
    x[0, 70], x[1, 70], x[2, [20, 100]] = np.inf, np.nan, (np.inf, -np.inf)
    check("cumsum", x)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.uint64, np.uint32, np.int8])
def test_selection_tells_all_bits_apart(target, dtype):
    """The keys are few, and differ in the low half of their bits, in the high half, or in the sign."""
    size = np.dtype(dtype).itemsize
    bits = np.random.default_rng(0).choice(np.uint8([0, 1, 0x80]), (3, 403, size), p=[0.8, 0.1, 0.1])
    x = bits.view(dtype)[..., 0]
    order = 402 - np.argsort(x[:, ::-1], kind="stable")[:, :-21:-1]
    assert_same(ops.topk(x, 20)[1], order)
