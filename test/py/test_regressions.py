"""Kernels that the compiler once got wrong, each in its smallest form."""

import re

import numpy as np
import pytest
from differential.memory import fenced
from support import assert_same, output, run

import tilemlir as tm

CPU_TARGETS = ("cpu", "cpu:haswell")
pytestmark = [pytest.mark.behaviour, pytest.mark.usefixtures("target")]


def test_a_load_whose_mask_turns_out_all_false_reads_nothing():
    @tm.kernel
    def kernel(table, fills, x, out):
        out[:] = x[tm.load(table, 63 - tm.arange(65), fill=fills[tm.arange(65) ^ 1])]

    table, x, out = fenced("i64", 64), np.arange(1, 9, dtype=np.float32), np.zeros(65, np.float32)
    kernel(table, np.full(200, 7)[::2], x, out)
    assert out.tolist() == [*np.where(table >= 0, x[table], 0)[::-1], 8]


def test_a_reduction_reads_a_carry_before_its_loop_replaces_it():
    @tm.kernel
    def kernel(x, out):
        previous = tm.zeros((100,))
        for i in tm.serial(x.shape[0]):
            row = tm.sqrt(x[i, :] * x[i, :])
            out[i] = tm.sum(row * previous)
            previous = row

    x, out = np.arange(300, dtype=np.float32).reshape(3, 100) % 7, np.ones(3, np.float32)
    kernel(x, out)
    assert out.tolist() == [0, x[0] @ x[1], x[1] @ x[2]]


@pytest.mark.parametrize("start", [1, 2**40])
def test_lanes_whose_steps_cancel_keep_their_bounds_tests(start):
    @tm.kernel
    def kernel(column, out, i, j):
        out[:] = column[i + tm.arange(16), j - tm.arange(16)]

    out = np.ones(16, np.float32)
    kernel(np.arange(20, dtype=np.float32).reshape(20, 1), out, start, 3)
    assert out.tolist() == [0, 0, 0, 4 if start == 1 else 0, *[0] * 12]


def test_a_store_masked_by_a_product_skips_the_rows_that_pad_its_last_block():
    @tm.kernel
    def kernel(a, b, c):
        for m, n in tm.parallel(tm.tiles(c.shape[0], 32), tm.tiles(c.shape[1], 32)):
            total = tm.zeros((m, n))
            for k in tm.pipeline(tm.tiles(a.shape[1], 16)):
                total = tm.mma(a[m, k] + 1, b[k, n], total)
            tm.store(c, (m, n), total, where=total > 0)

    a, b = fenced("f32", 45 * 40).reshape(45, 40), fenced("f32", 40 * 64).reshape(40, 64)
    c, product = np.full((45, 64), -99, np.float32), (a + 1.0) @ b
    kernel(a, b, c)
    assert np.array_equal(c, np.where(product > 0, product, -99))


def test_an_empty_tile_reshapes_to_any_empty_shape():
    @tm.kernel
    def kernel(x, out):
        out[:] = tm.sum(x[:].reshape(0, 2), axis=0, init=3)

    out = np.zeros(2, np.float32)
    kernel(np.zeros(0, np.float32), out)
    assert out.tolist() == [3, 3]


def test_a_store_after_a_product_waits_for_a_tile_that_a_later_reduction_computes():
    @tm.kernel
    def kernel(a, b, weight, c, total):
        scale = tm.sqrt(weight[:] * weight[:])
        product = tm.zeros((32, 64))
        for k in tm.pipeline(tm.tiles(a.shape[1], 16)):
            product = tm.mma(a[:, k], b[k, :], product)
        summed = tm.sum(scale)
        c[:, :] = product * scale
        total[()] = summed

    a, b, weight = fenced("f32", 32 * 40).reshape(32, 40), fenced("f32", 40 * 64).reshape(40, 64), fenced("f32", 64)
    c, total = np.zeros((32, 64), np.float32), np.zeros((), np.float32)
    kernel(a, b, weight, c, total)
    assert np.array_equal(c, a @ b * np.abs(weight))
    assert total == np.abs(weight).sum()


@pytest.mark.parametrize(("skipped", "shift"), [(0, 2**40), (16, -16)])
def test_a_gather_past_a_reshaped_broadcast_reads_no_memory(skipped, shift):
    @tm.kernel
    def kernel(x, out):
        repeated = tm.full((64, 16), x[:][:, None]).reshape(1024)[skipped:]
        out[:] = repeated[tm.arange(1280) + shift]

    x, out = fenced("f32", 64, "end"), np.ones(1280, np.float32)
    kernel(x, out)
    repeated = np.repeat(x, 16)[skipped:]
    assert out.tolist() == [repeated[i] if 0 <= i < len(repeated) else 0 for i in range(shift, shift + 1280)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_product_stored_to_unaligned_rows_leaves_their_gaps_alone(dtype):
    @tm.kernel
    def product(a, b, out):
        for m in tm.parallel(tm.tiles(a.shape[0], 24)):
            out[m, :] = tm.mma(a[m, :], b[:, :], tm.zeros((m, 64), out.dtype))

    memory = np.full((12, 65), -1, dtype)
    product.using(tm.Plan(unroll=4))(np.ones((12, 90), dtype), np.ones((90, 64), dtype), memory[:, :64])
    assert (memory[:, :64] == 90).all() and (memory[:, 64] == -1).all()


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_lanes_past_the_edge_of_a_kept_divisor_do_not_trap(dtype):
    @tm.kernel
    def divide(x, y, out):
        for rows in tm.parallel(tm.tiles(x.shape[0], 8)):
            out[rows, :] = x[rows, :] // y[rows, :]

    x, y = (np.arange(start, start + 9 * 17).reshape(9, 17).astype(dtype) for start in (100, 1))
    out = np.zeros_like(x)
    divide.using(tm.Plan(fusion=()))(x, y, out)
    assert np.array_equal(out, x // y)


def test_a_last_packet_of_one_narrowed_element_writes_no_other():
    @tm.kernel
    def square(x):
        for row in tm.parallel(x.shape[0]):
            v = x[row, 0:17]
            left, right = (each.astype(tm.f32).astype(tm.i32) % 7 - 3 for each in (v, v[(tm.arange(17) + 17) % 17]))
            x[row, 0:17] = left.astype(tm.f32) * right.astype(tm.f32)

    x = np.full((2, 22), 5, tm.bf16.numpy)
    square(x)
    assert x.tolist() == [[4] * 17 + [5] * 5] * 2


@pytest.mark.cpu_only
def test_the_outputs_of_an_empty_reduction_are_not_all_written_out():
    @tm.kernel
    def kernel(x, seeds, out):
        out[:, :] = tm.reduce(x[:, :, :], lambda a, b: a + b, seeds[:, :], axis=0, policy="ordered_tree")

    x, seeds = np.zeros((0, 129, 31), np.float32), np.ones((129, 31), np.float32)
    assert kernel.compile(x, seeds, seeds.copy()).ir("xir").count("\n") < 500


@pytest.mark.cpu_only
@pytest.mark.parametrize("rows", [7, 9, 11])
def test_a_products_last_row_is_stored_from_itself_and_not_from_its_repeat(target, rows):
    @tm.kernel
    def product(a, b, out):
        for m, n in tm.parallel(tm.tiles(rows, 32), tm.tiles(b.shape[1], 32)):
            total = tm.zeros((m, n), tm.f32)
            for k in tm.pipeline(tm.tiles(b.shape[0], 16)):
                total = tm.mma(a[k, m].T, b[k, n], total)
            out[m, n] = total.astype(tm.f16)

    a, b = (np.arange(50 * count).reshape(50, count).astype(np.float16) % 5 for count in (rows, 33))
    found = run(product.using(tm.Plan(mma_output_block=(12, 16))), a, b, output((rows, 33), np.float16))
    assert_same(found, (a.T.astype(float) @ b.astype(float)).astype(np.float16))


def test_a_window_that_overhangs_its_array_updates_each_element_once(target):
    @tm.kernel
    def double(x):
        for r in tm.parallel(x.shape[0]):
            x[r, tm.arange(200)] = x[r, tm.arange(200)] * 2

    assert (run(double, output((3, 21), fill=1)) == 2).all()


@pytest.mark.filterwarnings("ignore::tilemlir.PerformanceWarning")
@pytest.mark.parametrize(("rows", "width"), [(40, 4000), (1, 1 << 17)], ids=["cut", "split"])
def test_pieces_of_a_nest_see_a_tile_as_it_was_loaded_before_the_nest(rows, width):
    @tm.kernel
    def kernel(x, out):
        before = x[:, :]
        x[:, :] = before + 1
        for i in tm.parallel(out.shape[0]):
            out[i, :, :] = before * 2

    x, out = np.ones((rows, width), np.float32), np.zeros((1, rows, width), np.float32)
    kernel(x, out)
    assert (x == 2).all() and (out == 2).all()


@pytest.mark.filterwarnings("ignore::tilemlir.PerformanceWarning")
def test_a_reshape_whose_pieces_are_single_elements():
    @tm.kernel
    def kernel(x, out):
        for i in tm.parallel(x.shape[0]):
            out[i, :, :] = x[i, :, :][:, -1].reshape((1, 5))

    x = np.arange(2 * 5 * 40_000, dtype=np.float32).reshape(2, 5, -1)
    assert_same(run(kernel, x, output((2, 1, 5))), x[:, None, :, -1])


def test_a_constant_is_added_to_the_last_of_an_odd_number_of_halfwords():
    @tm.kernel
    def kernel(x, out):
        for i in tm.parallel(x.shape[0]):
            out[i, :] = x[i, :] + 2

    x = np.arange(35, dtype=np.int16).reshape(5, 7)
    assert_same(run(kernel, x, output(x.shape, x.dtype)), x + 2)
    one_thread = kernel.using(tm.Plan(local_lanes=1))
    assert "add.s16x2" not in one_thread.compile(x, x.copy(), target="cuda:sm_90").ir("asm")


def test_hoppers_sums_of_fp8_outside_every_nest():
    @tm.kernel
    def kernel(a, out):
        out[:, :] = tm.mma(a[:, :], a[:, :])

    a = np.arange(9, dtype=np.float32).reshape(3, 3)
    with tm.reproducible(mma="hopper"):
        assert_same(run(kernel, a.astype(tm.f8e4m3.numpy), output((3, 3))), a @ a)


@pytest.mark.filterwarnings("ignore::tilemlir.PerformanceWarning")
def test_pieces_of_a_nest_take_a_tile_from_a_loop_before_the_nest():
    @tm.kernel
    def kernel(x, factors, out):
        total = tm.zeros((int(x.shape[0]),))
        for k in tm.serial(factors.shape[0]):
            total += x[:] * factors[k]
        for i in tm.parallel(out.shape[0]):
            out[i, :] = total * 2

    x = np.arange(1 << 17, dtype=np.float32)
    assert_same(run(kernel, x, np.float32([1, 2]), output((1, x.size))), 6 * x[None])


@pytest.mark.filterwarnings("ignore::tilemlir.PerformanceWarning")
def test_a_sort_of_a_few_long_rows_in_one_tile():
    @tm.kernel
    def kernel(x, out):
        for i in tm.parallel(x.shape[0]):
            out[i, :, :] = tm.sort(x[i, :, :], 1)[0]

    x = np.random.default_rng(0).permuted(np.tile(np.arange(33_000, dtype=np.float32), (1, 2, 1)), axis=2)
    with tm.reproducible():
        assert "sort" in kernel.compile(x, x.copy(), target="cuda:sm_90").ir("schedule")
    assert_same(run(kernel, x, output(x.shape)), np.sort(x))


def test_a_product_in_the_order_of_the_matrix_units_may_be_tiny():
    @tm.kernel
    def kernel(a, out):
        for i in tm.parallel(a.shape[0]):
            out[i, :, :] = tm.mma(a[i, :, :], a[i, :, :])

    a = np.arange(18, dtype=np.float32).reshape(2, 3, 3)
    with tm.reproducible(mma="hopper"):
        assert "mma.sync" in kernel.compile(a.astype(np.float16), a, target="cuda:sm_90").ir("asm")
        assert_same(run(kernel, a.astype(np.float16), output(a.shape)), a @ a)


def test_an_ordered_product_of_few_rows_may_load_which_matrix_it_takes():
    @tm.kernel
    def kernel(a, b, which, c):
        for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
            total = tm.zeros((m, n))
            for k in tm.pipeline(tm.tiles(a.shape[1])):
                total = tm.mma(a[m, k], b[which[0], k, n], total)
            c[m, n] = total

    a, b, which = (
        np.ones((3, 40), np.float16),
        np.arange(2, dtype=np.float16).repeat(40 * 16).reshape(2, 40, 16),
        np.array([1]),
    )
    with tm.reproducible(mma="hopper"):
        kernel.compile(a, b, which, np.empty((3, 16), np.float32), target="cuda:sm_90")
        assert (run(kernel, a, b, which, output((3, 16))) == 40).all()


def test_a_tile_of_two_may_start_at_a_quarter_of_its_programs_number():
    """LLVM freed a node of the address that it was matching, and aborted."""

    @tm.kernel
    def kernel(x, out):
        for n, m in tm.parallel(tm.tiles(x.shape[1], 2), tm.tiles(63, 16)):
            out[m, n + -1] = x[m, n][:, n.index * 2 + (n.size + n.start)]

    x = np.arange(63 * 3, dtype=np.float32).reshape(63, 3)
    with tm.target("interpret"):
        kernel(x, expected := np.zeros_like(x))
    kernel(x, out := np.zeros_like(x))
    assert_same(out, expected)


def test_a_load_that_is_kept_may_be_stored_transposed():
    @tm.kernel
    def kernel(x, turned, products):
        v = tm.load(x, (slice(None), slice(None)), fill=x[:, tm.arange(40) // 2].T)
        turned[:, :] = v
        for i in tm.parallel(products.shape[0]):
            products[i, :, :] = v @ v

    x = np.random.default_rng(0).integers(-3, 4, (40, 40)).astype(np.float32)
    kernel(x, turned := np.zeros_like(x).T, products := np.empty((1, 40, 40), np.float32))
    assert_same(products[0], x @ x)
    assert_same(turned, x)


def test_the_mask_of_a_store_may_read_the_kept_tile_that_it_stores():
    @tm.kernel
    def kernel(x, positive, product):
        v = tm.sin(x[:, :])
        tm.store(positive, (slice(None), slice(None)), v, where=v > 0)
        product[:, :] = tm.mma(v, positive[:, :], strict=True)

    x = np.random.default_rng(0).standard_normal((16, 16), np.float32).T
    kernel(x, positive := np.zeros((16, 16), np.float32), product := np.empty_like(positive))
    np.testing.assert_allclose(positive, np.maximum(np.sin(x), 0), 1e-6)
    np.testing.assert_allclose(product, np.sin(x) @ positive, atol=1e-5)


def test_an_index_may_have_a_factor_that_overflows_an_address():
    """LLVM took the factor times the element's size for a scale of 0, and aborted."""

    @tm.kernel
    def kernel(x, which, out):
        out[:] = x[which[:] * 2**62]

    x, which = np.arange(1, 9, dtype=np.float32), np.arange(32)
    kernel.compile(x, which, np.empty(32, np.float32), target="cpu:skylake-avx512")
    assert run(kernel, x, which, output((32,))).tolist() == [1, 0, 0, 0] * 8


def test_a_batch_of_products_in_the_order_of_the_matrix_units_may_stay_whole():
    @tm.kernel
    def kernel(a, out):
        out[:, :, :] = tm.mma(a[:, :, :], a[:, :, :])

    a = np.arange(18, dtype=np.float32).reshape(2, 3, 3)
    with tm.reproducible(mma="hopper"):
        assert "mma.sync" not in kernel.compile(a.astype(np.float16), a, target="cuda:sm_90").ir("asm")
        assert_same(run(kernel, a.astype(np.float16), output(a.shape)), a @ a)


def test_a_product_in_the_order_of_the_matrix_units_may_have_no_terms():
    @tm.kernel
    def kernel(a, seed, out):
        for i in tm.parallel(a.shape[0]):
            out[i, :, :] = tm.mma(a[i, :, :], a[i, :, :].T, seed[i, :, :])

    a, seed = np.zeros((2, 3, 0), np.float16), np.arange(18, dtype=np.float32).reshape(2, 3, 3)
    with tm.reproducible(mma="hopper"):
        kernel.compile(a, seed, np.empty_like(seed), target="cuda:sm_90")
        assert_same(run(kernel, a, seed, output(seed.shape)), seed)


def test_a_product_of_bytes_may_have_no_rows():
    @tm.kernel
    def kernel(a, b, out):
        for n in tm.parallel(tm.tiles(b.shape[1])):
            out[:, n] = tm.mma(a[:, :], b[:, n], tm.zeros((0, n), tm.i32))

    arrays = np.zeros((0, 64), np.int8), np.zeros((100, 64), np.int8).T, np.zeros((0, 100), np.int32)
    assert kernel.compile(*arrays, target="cpu:sapphirerapids").ir("asm")


def test_a_reversed_row_outside_its_array_is_not_read():
    """LLVM let an AVX-512 permutation read it, whose mask hides no fault."""

    @tm.kernel
    def kernel(x, rows, out):
        for r in tm.parallel(out.shape[0]):
            out[r, :] = tm.load(x, (rows[r], slice(None, None, -1)), fill=3)

    x, rows = fenced("i32", 64).reshape(2, 32), np.array([1, -1])
    code = kernel.compile(x, rows, np.empty_like(x), target="cpu:skylake-avx512").ir("asm")
    assert not re.search(r"vperm\w+\s+\S*\(%r\w+.*\{%k", code)
    assert run(kernel, x, rows, output(x.shape, np.int32)).tolist() == [x[1, ::-1].tolist(), [3] * 32]
