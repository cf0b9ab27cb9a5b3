"""Loops that are written in other ways than attention's are split too, and keep their results."""

import numpy as np
import pytest
from support import assert_same, normal, output, run

import tilemlir as tm

pytestmark = [pytest.mark.behaviour, pytest.mark.filterwarnings("ignore::tilemlir.PerformanceWarning")]
CPU_TARGETS = ("cpu",)
IN_PARTS = tm.Plan(pipeline_splits=5)


@pytest.mark.parametrize("is_first_masked", [False, True])
def test_the_parts_of_a_softmax_from_minus_infinity_make_only_the_nans_of_the_whole(target, is_first_masked):
    @tm.kernel
    def kernel(x, out):
        for r in tm.parallel(x.shape[0]):
            top, total = -np.inf, 0.0
            for k in tm.pipeline(tm.tiles(x.shape[1], 64)):
                previous, top = top, tm.maximum(top, tm.max(x[r, k]))
                total = total * tm.exp(previous - top) + tm.sum(tm.exp(x[r, k] - top))
            out[r] = top + tm.log(total)

    x = normal(2, 1000)
    x[0, 0 if is_first_masked else 64 : 900] = -np.inf
    expected = np.where([is_first_masked, False], np.nan, np.log(np.exp(x.astype(np.float64)).sum(1)))
    for splits in (1, 5):
        np.testing.assert_allclose(run(kernel.using(tm.Plan(pipeline_splits=splits)), x, output(2)), expected, 1e-6)


def test_a_softmax_of_sums_under_a_branch_in_two_loops(target):
    @tm.kernel
    def kernel(scores, values, kept, out):
        for r in tm.parallel(out.shape[0]):
            top, total, acc = -np.inf, 0.0, tm.zeros((int(out.shape[1]),))
            for page in tm.pipeline(tm.tiles(scores.shape[1], 100)):
                if kept[page.start // 100]:
                    for k in tm.pipeline(tm.tiles(page.start + page.size, 32, start=page.start)):
                        previous, top = top, tm.maximum(top, tm.max(scores[r, k]))
                        weights, fading = tm.exp(scores[r, k] - top), tm.exp(previous - top)
                        total = total * fading + tm.sum(weights)
                        acc = acc * fading + tm.sum(weights[:, None] * values[k, :], axis=0)
            out[r, :] = acc / total

    scores, values, kept = normal(2, 950), normal(950, 24), np.isin(np.arange(10), (2, 3, 6, 9))
    weights = np.exp(scores.astype(np.float64)) * np.repeat(kept, 100)[:950]
    found = run(kernel.using(IN_PARTS), scores, values, kept, output((2, 24)))
    np.testing.assert_allclose(found, weights @ values / weights.sum(1, keepdims=True), atol=1e-6)


@tm.kernel
def summary(x, out):
    for r in tm.parallel(x.shape[0]):
        least, most, total = (tm.full((), each, x.dtype) for each in (50, -50, 7))
        for k in tm.serial(tm.tiles(x.shape[1], 64)):
            least, most = tm.minimum(least, tm.min(x[r, k])), tm.maximum(most, tm.max(x[r, k]))
            total += tm.sum(x[r, k])
        out[r, 0], out[r, 1], out[r, 2] = least, most, total


def test_a_serial_loop_is_split_only_where_that_changes_no_bit(target):
    x = np.arange(600).reshape(2, 300) * [[1], [-1]] + [[100], [0]]
    expected = np.stack((x.min(1, initial=50), x.max(1, initial=-50), x.sum(1) + 7), axis=1)
    assert_same(run(summary.using(IN_PARTS), x, output((2, 3), np.int64)), expected)
    with pytest.raises(tm.PlanError, match="adds floats in order"):
        summary.using(IN_PARTS)(x.astype(np.float32), np.empty((2, 3), np.float32))


@pytest.mark.gpu_only
def test_a_long_sum_with_no_nest_is_split(target):
    @tm.kernel
    def norm(x, out):
        total = 0.0
        for k in tm.pipeline(tm.tiles(x.shape[0])):
            total += tm.sum(x[k] * x[k])
        out[0] = tm.sqrt(total)

    x = normal(70_001)
    np.testing.assert_allclose(run(norm.using(IN_PARTS), x, output(1)), np.linalg.norm(x.astype(np.float64)), 1e-6)


def _if_the_total_is_small(x, k, total):
    if total < 100:
        total += tm.sum(x[k])
    return total


def _doubled_on_the_other_side(x, k, total):
    if x[k.start] > 0:
        total += tm.sum(x[k])
    else:
        total *= 2
    return total


def _with_the_total_before_the_inner_loop(x, k, total):
    before = total
    for _ in tm.pipeline(x[k.start]):
        total += before
    return total


def _as_many_times_as_the_total(x, k, total):
    for _ in tm.pipeline(total):
        total += x[k.start]
    return total


def _until_a_zero(x, k, total):
    for j in tm.pipeline(k.size):
        if x[k.start + j] == 0:
            break
        total += 1
        if total > 100:
            break
    return total


@pytest.mark.parametrize(
    "step",
    [
        _if_the_total_is_small,
        _doubled_on_the_other_side,
        _with_the_total_before_the_inner_loop,
        _as_many_times_as_the_total,
        _until_a_zero,
    ],
)
def test_a_step_that_depends_on_the_total_is_not_split(step):
    @tm.kernel
    def kernel(x, out, step):
        for r in tm.parallel(out.shape[0]):
            total = tm.full((), 1, tm.i64)
            for k in tm.pipeline(tm.tiles(x.shape[0], 16)):
                total = step(x, k, total)
            out[r] = total

    with pytest.raises(tm.PlanError, match="a carry is no sum or maximum"):
        kernel.using(IN_PARTS).compile(np.zeros(100, np.int64), np.zeros(2, np.int64), tm.function(step))


@pytest.mark.gpu_only
def test_a_sum_with_no_nest_keeps_its_checks_and_its_scratch(target):
    @tm.kernel
    def dot(x, y, out, scale):
        assert x.shape == y.shape
        kept, total = tm.scratch(1, tm.i64), 0
        for k in tm.serial(tm.tiles(x.shape[0])):
            total += tm.sum(x[k] * y[k])
        kept[0] += total
        out[0] = kept[0] * scale + x.shape[0]

    x = np.arange(70_001)
    for kernel in (dot, dot.using(IN_PARTS)):
        assert_same(run(kernel, x, x % 3, output(1, np.int64), 2), np.array([2 * x @ (x % 3) + len(x)]))


@pytest.mark.parametrize("by_rows", [True, False])
def test_programs_share_a_merge_unless_its_rows_meet(target, by_rows):
    @tm.kernel
    def kernel(x, out, by_rows):
        for m in tm.parallel(tm.tiles(out.shape[0], 32)):
            total = tm.zeros((m, 40), tm.i64)
            for k in tm.pipeline(x.shape[0]):
                total += x[k, m, :]
            out[m, :] += total if by_rows else total - tm.max(total, axis=0)

    x = np.random.default_rng(0).integers(-99, 99, (9, 27, 40))
    total = x.sum(axis=0)
    expected = 1 + (total if by_rows else total - total.max(axis=0))
    split = kernel.using(IN_PARTS)
    assert_same(run(split, x, output((27, 40), np.int64, 1), by_rows), expected)
    assert ("  if, line" in split.compile(x, total, by_rows, target="cuda:sm_90").ir("schedule")) == by_rows
