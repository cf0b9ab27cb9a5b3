"""Loads that run ahead in every form, and the atoms of every type, against f64."""

import contextlib

import emulator
import ml_dtypes
import numpy as np
import pytest
from support import normal, output, run
from target_harness import checking_staging

import tilemlir as tm

pytestmark = pytest.mark.cuda_behaviour

WIDE = tm.Plan(local_lanes=256, pipeline_stages=2)
NARROW = tm.Plan(local_lanes=128, pipeline_stages=3)


@pytest.fixture(params=["sm_80", "sm_90"])
def launch(request, chosen_target):
    """Runs a kernel, and demands some words of its schedule: the first for sm_80 and the last for sm_90."""
    gpu = request.param

    def launch(kernel, plan, sizes, *arguments, has=()):
        kernel = kernel.using(plan).using(tm.Plan(tile_sizes=sizes)) if sizes else kernel.using(plan)
        plain = [getattr(each, "array", each) for each in arguments]
        schedule = kernel.compile(*plain, target=f"cuda:{gpu}").ir("schedule")
        for each in has:
            assert (each if isinstance(each, str) else each[gpu == "sm_90"]) in schedule
        return run(kernel, *arguments)

    with contextlib.ExitStack() as stack:
        if chosen_target == "cpu":
            if reason := emulator.unavailable():
                pytest.skip(reason)
            stack.enter_context(emulator.emulated(gpu, multiprocessors=2))
            stack.enter_context(checking_staging(guards=False))
            stack.enter_context(tm.target("cuda"))
        elif gpu == "sm_80":
            pytest.skip("the chosen target runs one architecture's code, which the other case covers")
        yield launch


def halves(*shape, seed=0):
    return normal(*shape, seed=seed).astype(np.float16)


def f64(array):
    return np.asarray(array).astype(np.float64)


def assert_close(actual, expected, tolerance=3e-3):
    np.testing.assert_allclose(f64(actual), expected, rtol=0, atol=tolerance * np.abs(expected).max())


@tm.kernel
def matmul(a, b, c, precision=None):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        total = tm.zeros((m, n), tm.i32 if c.dtype == tm.i32 else tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            total = tm.mma(a[m, k], b[k, n], total, precision=precision)
        c[m, n] = total


def in_order(array, order):
    return np.asarray(array, order=order)


@pytest.mark.parametrize("orders", ["CF", "CC", "FC"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
def test_bytes_and_tf32_run_on_atoms(launch, dtype, orders):
    limit = 4 if dtype is np.float32 else 256
    a, b = (
        np.random.default_rng(n).integers(0, limit, shape).astype(dtype)
        for n, shape in enumerate([(80, 176), (176, 96)])
    )
    precision, c = ("tf32", output((80, 96))) if dtype is np.float32 else (None, output((80, 96), np.int32))
    name = precision or {np.int8: "i8", np.uint8: "u8"}[dtype]
    arguments = (*map(in_order, (a, b), orders), c, precision)
    launch(
        matmul,
        tm.Plan(local_lanes=128, pipeline_stages=2),
        (64, 64, 128 // a.itemsize),
        *arguments,
        has=[(f"mma.sync {name}", f"wgmma {name}"), "pipelines a", "pipelines b"],
    )
    np.testing.assert_array_equal(c.array, f64(a) @ f64(b))


@pytest.mark.parametrize("orders", ["CC", "FF"])
def test_products_on_fmas_are_pipelined(launch, orders):
    a, b, c = normal(72, 100), normal(100, 44, seed=1), output((72, 44))
    launch(matmul, NARROW, (64, 32, 16), *map(in_order, (a, b), orders), c, has=["on FMAs", "a by cp.async"])
    assert_close(c.array, f64(a) @ f64(b), 1e-6)


@pytest.mark.parametrize(("sizes", "sharers"), [((16, 16, 256), 4), ((5, 32, 256), 2)])
def test_spare_warps_share_the_terms(launch, sizes, sharers):
    a, b, c = halves(21, 616), halves(616, 40, seed=1), output((21, 40))
    launch(matmul, NARROW, sizes, a, in_order(b, "F"), c, has=[f"{sharers} warps share the terms"])
    assert_close(c.array, f64(a) @ f64(b))


@tm.kernel
def shifted(a, b, c, shift):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        total = tm.zeros((m, n))
        for k in tm.pipeline(tm.tiles(b.shape[0])):
            total = tm.mma(a[m, k + shift], b[k, n], total)
        c[m, n] = total


def test_a_piece_of_a_shifted_operand_may_hang_over_either_end_of_its_row(launch):
    a, b, c = halves(21, 128), halves(128, 40, seed=1), output((21, 40))
    for shift in (-11, -1, 1):
        launch(shifted, NARROW, (32, 64, 32), a, b, c, shift, has=["a by shifts in registers"])
        assert_close(c.array, np.pad(f64(a), ((0, 0), (16, 16)))[:, 16 + shift : 144 + shift] @ f64(b))


def test_warpgroups_share_the_columns_of_few_rows(launch):
    a, b, c = halves(70, 72), halves(72, 264, seed=1), output((70, 264))
    for order in "CF":
        launch(matmul, WIDE, (64, 256, 64), a, in_order(b, order), c, has=[("mma.sync", "by (8 threads x 32")])
        assert_close(c.array, f64(a) @ f64(b))


@pytest.mark.parametrize("columns", [128, 192, 256])
def test_a_staged_store_takes_the_columns_of_both_warpgroups(launch, columns):
    a, b, c = halves(70, 72), halves(72, 264, seed=1), output((70, 264), np.float16)
    launch(matmul, WIDE, (64, columns, 64), a, b, c, has=["staged store"])
    assert_close(c.array, f64(a) @ f64(b))


@tm.kernel
def experts(x, weights, ends, out):
    for e in tm.parallel(weights.shape[0]):
        first = ends[e]
        for m, n in tm.parallel(tm.tiles(ends[e + 1] - first), tm.tiles(out.shape[1])):
            total = tm.zeros((m, n), tm.f32)
            for k in tm.pipeline(tm.tiles(x.shape[1])):
                total = tm.mma(x[m + first, k], weights[e, k, n], total)
            out[m + first, n] = total


def test_a_ragged_nest_keeps_its_copies(launch):
    ends, x, weights, out = (
        np.array([0, 70, 70, 73, 210]),
        halves(210, 72),
        halves(4, 72, 80, seed=1),
        output((210, 80)),
    )
    launch(experts, NARROW, (64, 64, 32), x, weights, ends, out, has=[("x by cp.async", "x by TMA")])
    assert_close(out.array, np.concatenate([f64(x[ends[e] : ends[e + 1]]) @ f64(weights[e]) for e in range(4)]))


@tm.kernel
def block_sparse(a, b, kept, c):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        total = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1], 32)):
            if kept[k.start // 32] > 0:
                total = tm.mma(a[m, k], b[k, n], total)
            elif kept[k.start // 32] < 0:
                total = tm.mma((-a[m, k]).astype(a.dtype), b[k, n], total)
        c[m, n] = total


def test_loads_under_branches(launch):
    kept, a, b, c = np.array([1, 0, -1, 1, 1, 0, -1]), halves(70, 200), halves(200, 72, seed=1), output((70, 72))
    launch(block_sparse, NARROW, (64, 64), a, b, kept, c, has=[("b by cp.async", "b by TMA")])
    assert_close(c.array, f64(a) * np.repeat(kept, 32)[:200] @ f64(b))


@tm.kernel
def gathered(a, rows, b, scales, c):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        total, chosen = tm.zeros((m, n), tm.f32), rows[m]
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            total = tm.mma((a[chosen, k] * scales[k][None, :]).astype(a.dtype), b[k, n], total)
        c[m, n] = total


def test_gathered_rows_with_a_prologue(launch):
    a, b, scales, c = halves(50, 136), halves(136, 72, seed=1), halves(136, seed=2), output((90, 72))
    rows = np.random.default_rng(0).integers(0, 60, 90)
    launch(
        gathered, NARROW, (64, 64, 64), a, rows, b, scales, c, has=["a by cp.async", "pipelines scales", "A: registers"]
    )
    assert_close(c.array, np.where(rows[:, None] < 50, f64(a * scales)[rows % 50], 0) @ f64(b))


@tm.kernel
def nibbles(a, words, scales, c, group):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        total = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            fields = words[k.index // 8, n] >> (4 * (k.index % 8)).astype(tm.i32)[:, None] & 15
            total = tm.mma(a[m, k], (fields * scales[k.index // int(group), n]).astype(a.dtype), total)
        c[m, n] = total


@pytest.mark.parametrize("group", [32, 128, 24])
def test_packed_weights_are_decoded_between_buffer_and_atom(launch, group):
    fields, a, c = np.random.default_rng(0).integers(0, 16, (168, 72)), halves(20, 168), output((20, 72))
    words = (fields.reshape(21, 8, 72) << 4 * np.arange(8)[:, None]).sum(1).astype(np.int32)
    scales = halves(-(-168 // group), 72, seed=1)
    has = [("words by cp.async, each row for 8", "words by TMA, each row for 8"), "pipelines scales"]
    launch(nibbles, NARROW, (32, 64, 64), a, words, scales, c, group, has=has)
    assert_close(c.array, f64(a) @ (fields * np.repeat(f64(scales), group, 0)[:168]))


@tm.kernel
def paged(q, cache, table, lengths, bias, out):
    """The cache is both the keys and the values, so its tail is cleared along both axes."""
    page = int(cache.shape[1])
    for b, m in tm.parallel(q.shape[0], tm.tiles(q.shape[1])):
        queries, total = q[b, m, :], tm.zeros((m, int(q.shape[2])), tm.f32)
        for n in tm.pipeline(tm.tiles(lengths[b])):
            rows = cache[table[b, n.index // page], n.index % page, : int(q.shape[2])]
            total = tm.mma(tm.tanh(tm.mma(queries, rows.T) + bias[m, n]).astype(q.dtype), rows, total)
        out[b, m, :] = total


@pytest.mark.parametrize(
    ("page", "copy", "plan"), [(16, "TMA in boxes of 16", WIDE), (4, "cp.async", NARROW), (128, "TMA:", NARROW)]
)
def test_pages_with_stale_data_past_their_lengths(launch, page, copy, plan):
    lengths, count = np.array([131, 0, 1, 64]), -(-131 // page)
    table = np.random.default_rng(0).permutation(4 * count).reshape(4, count)
    q, rows, bias, out = (
        halves(4, 70, 40) / 4,
        halves(4, count * page, 40, seed=1),
        halves(70, 136),
        output((4, 70, 40)),
    )
    is_kept = np.arange(count * page)[:, None] < lengths[:, None, None]
    cache = np.full((4 * count, page, 48), np.nan, np.float16)
    cache[table, :, :40] = np.where(is_kept, rows, np.nan).reshape(4, count, page, 40)
    launch(
        paged,
        plan,
        (64, 64),
        q,
        cache,
        table,
        lengths,
        bias,
        out,
        has=[("cache by cp.async", f"cache by {copy}"), "pipelines bias"],
    )
    rows = f64(np.where(is_kept, rows, 0))[:, :131]
    assert_close(out.array, np.tanh(f64(q) @ rows.transpose(0, 2, 1) + f64(bias)[:, :131]) @ rows)


@tm.kernel
def powers(x, out):
    for b in tm.parallel(x.shape[0]):
        one = power = x[b, :, :]
        for _ in range(7):
            power = tm.mma(one.T, power).astype(x.dtype)
        out[b, :, :] = power


def test_operands_take_turns_in_shared_memory(launch):
    x, out = (normal(3, 128, 128) / 11).astype(ml_dtypes.bfloat16), output((3, 128, 128))
    launch(powers, WIDE, (), x, out, has=["swizzled, at 0)"])
    expected = f64(x)
    for _ in range(7):
        expected = f64(x).transpose(0, 2, 1) @ expected
    assert_close(out.array, expected, 3e-2)


@tm.kernel
def packed_rows(a, pairs, c):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        total = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            fields = pairs[n, k.index // 2] >> (k.index % 2 * 4).astype(tm.u8) & 15
            total = tm.mma(a[m, k], fields.astype(a.dtype).T, total)
        c[m, n] = total


def test_weights_that_are_packed_along_their_rows(launch):
    fields, a, c = np.random.default_rng(0).integers(0, 16, (70, 160), np.uint8), halves(20, 160), output((20, 70))
    has = [("pairs by cp.async, each element for 2", "pairs by TMA, each element for 2"), "A: registers"]
    launch(packed_rows, NARROW, (32, 64, 64), a, fields[:, ::2] | fields[:, 1::2] << 4, c, has=has)
    assert_close(c.array, f64(a) @ f64(fields).T)


def test_rows_with_less_alignment_take_smaller_copies(launch):
    a, b, c = halves(70, 150), halves(150, 76, seed=1), output((70, 76))
    launch(matmul, NARROW, (64, 64, 64), a, b, c, has=["a by cp.async of 4 bytes", "b by cp.async of 8 bytes"])
    assert_close(c.array, f64(a) @ f64(b))


@tm.kernel
def taps(x, order, weights, out):
    for m in tm.parallel(tm.tiles(out.shape[0])):
        total, rows = tm.zeros((m, int(out.shape[1])), tm.f32), order[m]
        for tap in tm.serial(weights.shape[0]):
            shifted = rows + tap
            for k in tm.pipeline(tm.tiles(x.shape[1])):
                total = tm.mma(x[shifted, k], weights[tap, k, :], total)
        out[m, :] = total


def test_nested_loops_share_a_pipeline(launch):
    x, weights, out = halves(73, 72), halves(3, 72, 32, seed=1), output((70, 32))
    order = np.random.default_rng(0).permutation(70)
    launch(taps, NARROW, (64, 32), x, order, weights, out, has=["x by cp.async"])
    assert_close(out.array, sum(f64(x[order + tap]) @ f64(weights[tap]) for tap in range(3)))


@tm.kernel
def weighted(q, k, v, scale, floor, out, logs):
    """Query i keeps the keys up to i + 70."""
    for m in tm.parallel(tm.tiles(q.shape[0])):
        top, total, result = tm.full((m,), floor, tm.f32), tm.zeros((m,)), tm.zeros((m, 64))
        for n in tm.pipeline(tm.tiles(k.shape[0])):
            scores = tm.where(n.index <= m.index[:, None] + 70, tm.mma(q[m, :], k[n, :].T) * scale, -np.inf)
            previous, top = top, tm.maximum(top, tm.max(scores, axis=1))
            weights, fading = tm.exp(scores - top[:, None]), tm.exp(previous - top)
            total = total * fading + tm.sum(weights, axis=1)
            result = tm.mma(weights.astype(v.dtype), v[n, :], result * fading[:, None])
        out[m, :], logs[m] = result / total[:, None], top + tm.log(total)


def test_a_softmax_of_products_is_right_for_any_scale(launch):
    q, k, v = halves(100, 64), halves(110, 64, seed=1), halves(110, 64, seed=2)
    for scale in (0.125, -0.125, 0.0, 1e-30, 40.0, 1e9, -1e30):
        outputs = output((100, 64), np.float16), output((100,))
        out, logs = launch(weighted, WIDE, (128, 64), q, k, v, scale, -1e38, *outputs, has=["peeled"])
        scores = np.where(np.arange(110) <= np.arange(100)[:, None] + 70, f64(q) @ f64(k).T * scale, -np.inf)
        top = scores.max(axis=1, keepdims=True)
        weights = np.exp(scores - top)
        assert_close(out, weights @ f64(v) / weights.sum(axis=1, keepdims=True))
        np.testing.assert_allclose(logs, top[:, 0] + np.log(weights.sum(axis=1)), rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("orders", ["CC", "FF"])
def test_rows_with_no_alignment_are_shifted_in_registers(launch, orders):
    a, b = in_order(halves(131, 199), orders[0]), in_order(halves(199, 133, seed=1), orders[1])
    c = launch(matmul, WIDE, (128, 128, 64), a, b, output((131, 133), np.float16), has=["by shifts in registers"])
    assert_close(c, f64(a) @ f64(b))


@pytest.mark.parametrize("terms", [0, 24, 200])
def test_the_last_step_of_terms_runs_a_trip_late(launch, terms):
    a, b = halves(130, 200)[:, :terms], halves(200, 136, seed=1)[:terms]
    c = launch(matmul, NARROW, (128, 128, 32), a, b, output((130, 136)), has=[("a trip late", "TMA")] * bool(terms))
    assert_close(c, f64(a) @ f64(b))


@tm.kernel
def quotients(x, divisor, out):
    for i in tm.parallel(x.shape[0]):
        out[i, 0], out[i, 1] = x[i] // divisor, x[i] % divisor


def test_a_reciprocal_divides_exactly(launch):
    edges = [0, 1, 2, 3, 7, 2**31, 2**32 - 1, 2**32 + 1, 3**39, 2**63 - 1]
    numbers = [*edges, *(-each for each in edges), -(2**63)]
    for divisor in (each for each in numbers if each not in (0, -1)):
        out = launch(quotients, tm.Plan(), None, np.array(numbers), divisor, output((len(numbers), 2), np.int64))
        assert out.tolist() == [list(divmod(each, divisor)) for each in numbers]


@pytest.mark.parametrize(("rows", "fences"), [(16, True), (128, False)])
def test_lanes_fence_their_reads_of_a_stage_before_tma_refills_it(rows, fences):
    """Only wgmma's own wait says that a read has ended. No emulator delays one for long enough to show it."""
    plan = tm.Plan(tile_sizes=(rows, 64, 64), local_lanes=128, pipeline_stages=3, pipeline_splits=1)
    arrays = halves(rows, 256), halves(256, 64), halves(rows, 64)
    before = matmul.using(plan).compile(*arrays, target="cuda:sm_90").ir("xir").rpartition('"xir.arrive"')[0]
    assert ('"xir.fence"' in before.rpartition('mma"')[2]) == fences
