"""Rows that are shared among programs, against NumPy and the interpreter."""

import os
import random
from unittest import mock

import numpy as np
import pytest
from differential.memory import fenced
from ops_oracle import check
from support import Guarded, assert_same, normal, result_types, run

import tilemlir as tm
from tilemlir.passes.tile.split_rows import SplitRows
from tilemlir.pipelines.stages import RESHAPE

pytestmark = pytest.mark.behaviour
CPU_TARGETS = ("cpu",)


def in_pieces(piece):
    return mock.patch.dict(vars(next(each for each in RESHAPE if isinstance(each, SplitRows))), piece=piece)


def by_rows(function):
    @tm.kernel
    def kernel(x, out):
        for r in tm.parallel(x.shape[0]):
            out[r, ...] = function(x[r, :])

    return kernel


def is_split(kernel, *arguments):
    return any("shared among programs" in each.message for each in kernel.explain(*arguments).remarks)


def split_and_interpreted(function, x, piece):
    """Also gives whether the rows were split."""
    ((dtype, shape),) = result_types(function, x[0])
    kernel, (split, whole) = by_rows(function), (Guarded((len(x), *shape), dtype) for _ in range(2))
    with tm.target("interpret"):
        run(kernel, x, whole)
    with in_pieces(piece):
        return run(kernel, x, split), whole.array, is_split(kernel, x, split.array)


def with_ties(*shape):
    x = normal(*shape).round(1)
    x[1, ::7], x[1, 3::11], x[1, 5::13] = np.nan, -0.0, -np.inf
    return x


@pytest.mark.parametrize(("width", "piece"), [(1003, 64), (67, 2)])
def test_runs_are_merged_in_stable_order(target, width, piece):
    x = with_ties(2, width)
    order, _, was_split = split_and_interpreted(lambda v: tm.sort(v)[1], x, piece)
    assert was_split
    assert_same(order, np.argsort(x, -1, kind="stable"))


@pytest.mark.parametrize(
    "function", [tm.cumsum, lambda v: v / tm.sum(v, policy="ordered_tree")], ids=["scan", "ordered tree"]
)
def test_promised_trees_keep_their_bits(target, function):
    x = normal(2, 4999) * np.exp(4 * normal(2, 4999, seed=1))
    split, whole, was_split = split_and_interpreted(function, x, 256)
    assert was_split
    assert_same(split, whole)


def test_a_gather_past_the_end_of_a_sort_reads_zero(target):
    x = normal(2, 100)
    order, _, was_split = split_and_interpreted(lambda v: tm.gather(tm.sort(v)[1], tm.arange(97, 103)), x, 64)
    assert was_split
    assert_same(order, np.pad(np.argsort(x, -1)[:, 97:], ((0, 0), (0, 3))))


def test_more_rows_than_the_workspaces_hold(target):
    kernel, x = by_rows(lambda v: v - tm.max(v)), normal(7, 300)
    out = Guarded(x.shape)
    with in_pieces(64):
        compiled = kernel.compile(x[:1], out.array[:1])
    assert_same(run(compiled, x, out), x - x.max(-1, keepdims=True))


def test_a_row_is_updated_in_place_or_stays_whole(target):
    @tm.kernel
    def update(x, step):
        for r in tm.parallel(x.shape[0]):
            x[r, ::step] = x[r, :] - tm.min(x[r, :])

    for step in 1, -1:
        x = normal(2, 300)
        wanted = (x - x.min(-1, keepdims=True))[:, ::step]
        with in_pieces(64):
            update(x, step)
            assert is_split(update, x, step) == (step == 1)
        assert_same(x, wanted)


def test_a_vocabulary_with_the_automatic_pieces(target):
    x = with_ties(3, 66_003)
    x[2, -1] = 9  # After the last whole group.
    check("topk", x, 20)
    check("argmax", x)


def _fold(v, choose):
    size = v.shape[0]
    columns = choose([each for each in (2, 3, 16, 50) if each <= size] or [1])
    square = v[: size - size % columns].reshape(-1, columns)
    return choose([tm.max(square, 1), tm.sum(square, 0), square.T.reshape(-1), tm.cumsum(square, 0)[:, -1]])


@tm.function
def _branch(v, _):
    return v * 2 if tm.sum(v) % 2 == 0 else v + 1


_STEPS = (
    lambda v, _: v * 3 % 1009,
    lambda v, _: v - tm.max(v),
    lambda v, _: v + tm.argmin(v) + v[-1],
    lambda v, _: tm.cumsum(v) % 1013,
    lambda v, _: v[::-1],
    lambda v, choose: v[choose([0, 1]) % v.shape[0] :: choose([1, 2])],
    lambda v, choose: v + tm.gather(v, tm.arange(v.shape[0]) + choose([-70, -1, 5])),
    lambda v, _: tm.gather(v, v % (v.shape[0] + 3)),
    lambda v, choose: tm.sort(v.astype(tm.i32), descending=choose([False, True]))[choose([0, 1])].astype(tm.i64),
    lambda v, _: v + tm.sum(tm.topk(v.astype(tm.i32), min(3, v.shape[0]))[1]),
    _branch,
    _fold,
)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPLIT_PROGRAMS", "8"))))
def test_random_chains(target, seed):
    draw = random.Random(seed)
    steps = [(draw.choice(_STEPS), draw.random()) for _ in range(draw.randint(1, 4))]

    def function(v):
        for step, fraction in steps:
            v = step(v, lambda options, fraction=fraction: options[int(fraction * len(options))])
        return v

    x = np.random.default_rng(seed).integers(-99, 99, (2, draw.choice([129, 256, 331, 1030])))
    assert_same(*split_and_interpreted(function, x, draw.choice([16, 64, 128]))[:2])


def test_a_range_that_is_shorter_than_its_tile_stays_whole(target):
    @tm.kernel
    def copy(x, out):
        for k in tm.parallel(tm.tiles(70, 256)):
            out[k] = x[k]

    x = normal(256)
    with in_pieces(32):
        assert_same(run(copy, x, Guarded(x.shape)), np.where(np.arange(256) < 70, x, 0))


def test_a_short_part_of_a_concatenation_is_not_read_past_its_end():
    """The page after the array cannot be read."""
    x = fenced("f32", 1024, "end")[None]
    split, whole, was_split = split_and_interpreted(lambda v: tm.concatenate([v, v * 2, v + 1]), x, 64)
    assert was_split
    assert_same(split, whole)
