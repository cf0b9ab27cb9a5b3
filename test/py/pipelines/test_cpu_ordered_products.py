"""A CPU's forms of products whose terms keep an order, against the interpreter's bits."""

import numpy as np
import pytest
from hopper_products import NARROW, multiply_add
from support import assert_same, normal, output, run

import tilemlir as tm

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@tm.kernel
def shifted(a, b, shift, out):
    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        total = tm.full((m, n), 0.5)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            total = tm.mma(a[m, k].astype(tm.f32), b[k + shift, n].astype(tm.f32), total)
        out[m, n] = total * 3


def assert_as_interpreted(kernel, *inputs, shape):
    with tm.target("interpret"):
        expected = run(kernel, *inputs, output(shape))
    assert_same(run(kernel, *inputs, output(shape)), expected)


@pytest.mark.parametrize(
    ("dtype", "order", "block", "form"),
    [
        (tm.f32, "F", (3, 16), "transposed in registers"),
        (tm.bf16, "F", (4, 32), "transposed in registers"),
        (tm.f16, "C", (4, 16), "terms at a time"),
    ],
    ids=str,
)
def test_few_rows_keep_the_order_of_their_terms(dtype, order, block, form):
    kernel = shifted.using(tm.Plan(tile_sizes=(block[0], 512), mma_output_block=block, balance_tiles=False))
    a, b = normal(7, 301, dtype=dtype), np.asarray(normal(301, 1043, dtype=dtype, seed=1), order=order)
    with tm.reproducible():
        assert form in kernel.compile(a, b, 0, np.empty((7, 1043), np.float32)).ir("schedule")
        for shift in (0, 40):
            assert_as_interpreted(kernel, a, b, shift, shape=(7, 1043))


@pytest.mark.parametrize("mma", ["strict", "hopper"])
def test_a_product_with_hardly_any_columns_is_transposed(mma):
    inputs = normal(77, 150, dtype=tm.f16), normal(3, 150, dtype=tm.f16, seed=1), normal(77, 3)
    with tm.reproducible(mma=mma):
        assert "the product is transposed" in str(multiply_add.explain(*inputs, np.empty((77, 3), np.float32)))
        assert_as_interpreted(multiply_add, *inputs, shape=(77, 3))


@pytest.mark.parametrize(("dtype", "lanes"), [*((each, None) for each in NARROW), (tm.bf16, 1)], ids=str)
def test_hoppers_sums_where_a_whole_block_has_terms_of_one_size(dtype, lanes):
    """Sizes run across both ends of the range in which the products themselves are scaled."""
    random, reach = np.random.default_rng(0), 124 if dtype == tm.bf16 else 4
    powers = np.repeat(np.linspace(-reach, reach, 72).round(), 2)[:-1, None]
    a, b = (normal(rows, 147, seed=rows) * 2.0 ** random.integers(-9, 2, (rows, 147)) for rows in (143, 37))
    a[:, 16:32], b[:, ::5] = 0, 0
    a, b, seeds = (a * 2**powers).astype(dtype.numpy), b.astype(dtype.numpy), normal(143, 37) * 2**powers
    seeds[:, :16] = 0
    with tm.reproducible(mma="hopper"):
        kernel = multiply_add.using(tm.Plan(local_lanes=lanes))
        assert_as_interpreted(kernel, a, b, seeds.astype(np.float32), shape=seeds.shape)
