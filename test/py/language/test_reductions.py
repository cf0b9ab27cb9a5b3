"""Reduction policies and mma, bit for bit against references that take one scalar at a time."""

import functools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from planner_harness import run as run_module
from planner_harness import tile_text
from support import assert_same, evaluate, normal, output, run

import tilemlir as tm
from tilemlir import pipelines

pytestmark = pytest.mark.behaviour

ORDERED = ("ordered_tree", "fold_left", "fold_right")
POLICIES = ("unordered_tree", *ORDERED)


def reference(policy, combine, seed, items):
    items = list(items)
    if policy == "fold_left":
        return functools.reduce(combine, items, seed)
    if policy == "fold_right":
        return functools.reduce(lambda rest, item: combine(item, rest), reversed(items), seed)
    while len(items) > 1:
        items = [functools.reduce(combine, items[place : place + 2]) for place in range(0, len(items), 2)]
    return combine(seed, items[0]) if items else seed


def cancelling(*shape):
    """Values whose sum depends on the order."""
    return normal(*shape) * np.float32(10) ** np.random.default_rng(1).integers(-3, 8, shape).astype(np.float32)


@pytest.mark.parametrize("size", [0, 1, 7, 16, 37, 300])
def test_policies_mix_in_one_kernel(target, size):
    x, seed = cancelling(3, size), np.float32(1e4)
    results = evaluate(lambda tile: tuple(tm.sum(tile, 1, init=1e4, policy=policy) for policy in ORDERED), x)
    for result, policy in zip(results, ORDERED, strict=True):
        assert_same(result, np.float32([reference(policy, operator.add, seed, row) for row in x]))
    if size > 16:
        assert len({result.tobytes() for result in results}) == 3


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_an_ordered_tree_of_every_length(target, dtype):
    def combine(left, right):
        return right - left * 3

    @tm.kernel
    def trees(x, lengths, out):
        for r in tm.parallel(out.shape[0]):
            for k in tm.serial(tm.tiles(lengths[r], int(x.shape[0]))):
                out[r] = tm.reduce(x[k], combine, 1, policy="ordered_tree")

    x, lengths = (normal(4200) * 99).astype(dtype), np.r_[1:20, 63:67, 255:259, 511:515, 577, 4096, 4097, 4200]
    with np.errstate(over="ignore"):
        expected = [reference("ordered_tree", combine, dtype(1), x[:length]) for length in lengths]
    assert_same(run(trees, x, lengths, output(len(lengths), dtype)), np.array(expected))


def test_ordered_trees_down_long_rows_and_of_costly_leaves(target):
    @tm.kernel
    def sums(x, lengths, columns, quotients):
        for r in tm.parallel(lengths.shape[0]):
            for k in tm.serial(tm.tiles(lengths[r], int(x.shape[0]))):
                columns[r, :] = tm.sum(x[k, :], 0, policy="ordered_tree")
            quotients[r] = tm.sum(x[r, :] / 3, policy="ordered_tree")

    x, lengths, zero = cancelling(150, 2101), np.array([1, 8, 9, 64, 70, 150]), np.zeros(2101, np.float32)
    columns, quotients = run(sums, x, lengths, output((6, 2101)), output(6))
    assert_same(columns, np.array([reference("ordered_tree", operator.add, zero, x[:length]) for length in lengths]))
    assert_same(quotients, reference("ordered_tree", operator.add, zero[:6], x[:6].T / 3))


def test_policies_survive_printing_and_parsing():
    @tm.kernel
    def sums(x, out):
        for r in tm.parallel(x.shape[0]):
            for place, policy in enumerate(ORDERED):
                out[r, place] = tm.sum(x[r, :], init=1e4, policy=policy)

    x, out = cancelling(3, 300), np.zeros((3, 3), np.float32)
    text = tile_text(sums, x, out)
    for stage in pipelines.xir_pipeline(pipelines.cpu_target()).stages:
        pipelines.Pipeline([stage]).run(module := pipelines.parse_module(text))
        text = str(module)
    run_module(pipelines.parse_module(text), x, out)
    assert_same(
        out, np.float32([[reference(each, operator.add, np.float32(1e4), row) for each in ORDERED] for row in x])
    )


@pytest.mark.parametrize("size", [0, 1, 37, 300])
def test_combiners_of_one_op_a_tile_need_no_seed_for_idle_lanes(target, size):
    operators = (operator.add, operator.mul, operator.and_, operator.or_, operator.xor)
    operators += (operator.add, operator.mul, tm.maximum, tm.minimum)

    def reduce(tiles, seeds, chosen):
        return tm.reduce(tiles, lambda a, b: tuple(map(lambda op, x, y: op(x, y), chosen, a, b)), seeds)

    def reductions(odd, signs):
        integers = reduce((odd,) * 5, (7,) * 5, operators[:5])
        return *integers, *reduce((signs, signs, signs - 5, signs + 5), (7, 7, -9, 9), operators[5:])

    odd = np.random.default_rng(0).integers(0, 99, size, np.int32) * 8 + 3
    signs = np.sign(normal(size))
    ufuncs = (np.add, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
    expected = [ufunc.reduce(odd, dtype=np.int32, initial=7) for ufunc in ufuncs]
    expected += [signs.sum(initial=7), signs.prod(initial=7), (signs - 5).max(initial=-9), (signs + 5).min(initial=9)]
    for result, wanted in zip(evaluate(reductions, odd, signs), expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize("policy", ORDERED)
def test_two_axes_go_in_row_major_order_through_a_combiner_that_does_not_commute(target, policy):
    def combine(left, right):
        return left * 3 - right

    x, seeds = np.arange(105, dtype=np.int64).reshape(5, 3, 7) ** 2, np.array([4, 5, 6])
    result = evaluate(lambda tile, init: tm.reduce(tile, combine, init, (2, 0), policy=policy), x, seeds)
    expected = [reference(policy, combine, int(seeds[j]), x[:, j].ravel().tolist()) for j in range(3)]
    assert result.tolist() == [(each + 2**63) % 2**64 - 2**63 for each in expected]


@pytest.mark.parametrize("policy", ORDERED)
def test_tuples_on_a_ragged_axis(target, policy):
    def compose(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    @tm.kernel
    def recurrence(a, b, out):
        for k in tm.parallel(tm.tiles(a.shape[0], 12)):
            out[k.start // 12, 0], out[k.start // 12, 1] = tm.reduce((a[k], b[k]), compose, (2, 0.5), policy=policy)

    a, b, seed = normal(29), normal(29, seed=1), (np.float32(2), np.float32(0.5))
    expected = [reference(policy, compose, seed, zip(a[s : s + 12], b[s : s + 12], strict=True)) for s in (0, 12, 24)]
    assert_same(run(recurrence, a, b, output((3, 2))), np.float32(expected))


@pytest.mark.parametrize("policy", POLICIES)
def test_seeds_zeros_and_empty_domains(target, policy):
    def reductions(zeros, empty, counts):
        return (
            tm.sum(zeros, policy=policy),
            tm.sum(zeros, init=-0.0, policy=policy),
            tm.max(zeros, policy=policy),
            *(reduce(empty, policy=policy) for reduce in (tm.sum, tm.prod, tm.max, tm.min)),
            tm.sum(empty, init=-0.0, policy=policy),
            tm.sum(counts, init=1000, policy=policy),
            tm.reduce(counts, operator.add, 1000, policy=policy),
        )

    results = evaluate(reductions, np.full(19, -0.0, np.float32), normal(0), np.arange(1, 49, dtype=np.float32))
    assert_same(np.array(results), np.float32([0.0, -0.0, -0.0, 0.0, 1, -math.inf, math.inf, -0.0, 2176, 2176]))


def test_axes_and_keepdims_follow_numpy(target):
    def reductions(module, x):
        return (
            module.sum(x),
            module.sum(x, 0),
            module.max(x, (0, -1), keepdims=True),
            module.min(x, -2),
            module.prod(x, 1, keepdims=True),
            module.sum(x, ()),
            module.sum(x[0, 0, 0]),
        )

    x = np.random.default_rng(0).integers(-9, 9, (3, 4, 5))
    for result, expected in zip(evaluate(lambda tile: reductions(tm, tile), x), reductions(np, x), strict=True):
        assert_same(result, expected)
    seeded = evaluate(lambda tile: tm.max(tile, 1, keepdims=True, init=tile[:, :1] + 5), x)
    assert_same(seeded, np.maximum(x.max(1, keepdims=True), x[:, :1] + 5))


def test_accumulators_are_wide(target):
    ones, small = np.ones(4096, tm.bf16.numpy), np.full(300, 200, np.uint8)
    results = evaluate(lambda x, y: (tm.sum(x), tm.sum(y), tm.sum(y > 0), tm.max(y), tm.min(y > 0)), ones, small)
    for result, expected in zip(results, (np.float32(4096), 60000, 300, np.uint8(200), True), strict=True):
        assert_same(result, expected)


def test_nan_wins_max_and_min(target):
    x = np.float32([[math.nan, math.inf, 1], [-math.inf, 2, math.nan]])
    assert np.isnan(evaluate(lambda tile: (tm.max(tile, 1), tm.min(tile, 1)), x)).all()


def test_a_combiner_may_branch_and_read_outer_scalars(target):
    @tm.kernel
    def nearest(x, out, goal):
        def closer(a, b):
            best = b
            if abs(a - goal) <= abs(b - goal):
                best = a
            return best

        out[0, :] = tm.reduce(x[:, :], closer, math.inf, 1)
        out[1, :] = tm.reduce(x[:, :], max, -math.inf, 1)
        out[2, :] = tm.scan(x[:, :], closer, 1)[:, -1]

    x = normal(3, 21)
    best = x[range(3), np.abs(x - 0.5).argmin(1)]
    assert_same(run(nearest, x, output((3, 3)), 0.5), np.stack([best, x.max(1), best]))


@tm.kernel
def matmul(a, b, c):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        acc = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            acc = tm.mma(a[m, k], b[k, n], acc)
        c[m, n] = acc


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype"), [(16, 104, 70, tm.f32), (33, 5, 0, tm.f32), (7, 35, 41, tm.bf16)], ids=str
)
def test_matmul(target, m, n, k, dtype):
    a, b = normal(m, k, dtype=dtype), normal(k, n, dtype=dtype, seed=1)
    expected = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(run(matmul, a, b, output((m, n), fill=9)), expected, atol=1e-4)


def test_f32_means_f32(target):
    b = np.full((16, 16), 1 + 2.0**-12, np.float32)
    assert_same(run(matmul, np.eye(16, dtype=np.float32), b, output((16, 16))), b)


@pytest.mark.parametrize(
    ("dtype", "result"), [(tm.i8, tm.i32), (tm.u8, tm.i32), (tm.i64, tm.i64), (tm.f64, tm.f64)], ids=str
)
def test_mma_broadcasts_batches_and_widens(target, dtype, result):
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-128, 128, shape).astype(dtype.numpy) for shape in ((2, 1, 3, 9), (4, 9, 5)))
    assert_same(evaluate(lambda x, y: tm.mma(x, y, 7), a, b), a.astype(result.numpy) @ b.astype(result.numpy) + 7)


def fused_dot(row, column):
    total = np.float32(0)
    for x, y in zip(row.tolist(), column.tolist(), strict=True):
        exact = Fraction(x) * Fraction(y) + Fraction(float(total))
        near = np.float32(float(exact))
        candidates = (near, np.nextafter(near, np.float32(-np.inf)), np.nextafter(near, np.float32(np.inf)))
        total = min(candidates, key=lambda each: abs(Fraction(float(each)) - exact))
    return total


def test_strict_mma_fuses_each_term_in_order(target):
    a, b = cancelling(3, 150), normal(150, 2, seed=2)
    expected = np.float32([[fused_dot(row, column) for column in b.T] for row in a])
    assert_same(evaluate(lambda x, y: tm.mma(x, y, 0.0, strict=True), a, b), expected)
    with tm.reproducible():
        assert_same(run(matmul, a, b, output((3, 2))), expected)


def test_reproducible_mode_fixes_the_tree_and_the_tile_size(target):
    @tm.kernel
    def row_sums(x, out):
        for m in tm.parallel(tm.tiles(x.shape[0])):
            total = 0.0
            for k in tm.pipeline(tm.tiles(x.shape[1])):
                total += tm.sum(x[m, k], 1)
            out[m] = total

    x, zero = cancelling(6, 300), np.float32(0)
    parts = [[reference("ordered_tree", operator.add, zero, row[s : s + 128]) for s in (0, 128, 256)] for row in x]
    expected = np.float32([reference("fold_left", operator.add, zero, row) for row in parts])
    with tm.reproducible():
        assert_same(run(row_sums, x, output(6)), expected)
        assert_same(run(row_sums, x[:3], output(3)), expected[:3])


def test_a_precise_kernel_forms_no_fma(target):
    x, y = normal(64), normal(64, seed=1)
    result, _ = evaluate(lambda a, b, c: (a * b + c, tm.sum(a, policy="fold_left")), x, y, -(x * y))
    assert not result.any()
