"""A weight as an argument of a user's kernel, and a user's own format."""

import sys

import numpy as np
import pytest
from quant_oracle import assert_product, example, fetched, gguf_blocks, moved, place_of
from support import normal, output, refused, run

import tilemlir as tm
from tilemlir import ops, quant


@tm.kernel
def product(x, w, out):
    for m, n in tm.parallel(tm.tiles(x.shape[0]), tm.tiles(w.shape[0])):
        acc = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(w.shape[1])):
            acc = tm.mma(x[m, k], w[n, k].T, acc)
        out[m, n] = acc


@tm.kernel
def embed(tokens, w, out):
    for t in tm.parallel(tokens.shape[0]):
        out[t, :] = w[tokens[t], :]


@pytest.mark.behaviour
@pytest.mark.parametrize(("name", "rows"), [("Q4_K", 1), ("Q8_0", 19), ("gptq", 19)])
def test_a_users_product(target, name, rows):
    weight, weights = example(name)
    x = normal(rows, weight.shape[1])
    assert_product(run(product, x, weight, output((rows, len(weights)))), x, weights)


@pytest.mark.behaviour
def test_rows_are_gathered_and_wild_ones_are_zeros(target):
    weight, weights = example("Q5_1")
    tokens, out = np.array([3, 36, -1, 37, 1 << 40, 0]), moved(np.ones((6, 160), np.float32), target)
    embed(moved(tokens, target), weight.to(place_of(target)), out)
    np.testing.assert_array_equal(fetched(out), np.float32(weights[tokens % 37] * (tokens == tokens % 37)[:, None]))


@pytest.mark.parametrize(
    "pick",
    [
        lambda w: w[1, 2, 33],
        lambda w: w[-1, 3:, 60:1:-3],
        lambda w: w[..., None, -1],
        lambda w: w[None, 0, 1, 2],
        lambda w: w[tm.arange(4)[:, None] - 1, tm.arange(7) - 1, 5],
        lambda w: w[1, :, tm.arange(80) * 7 % 71 - 2],
    ],
    ids=range(6),
)
def test_subscripts_are_those_of_an_array(pick):
    @tm.kernel
    def differences(w, array, out):
        for _ in tm.parallel(1):
            ours, wanted = pick(w), pick(array)
            assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
            out[0], out[1] = tm.sum(abs(ours - wanted)), tm.sum(abs(wanted))

    data, weights = gguf_blocks("Q4_1", 2, 5, 64)
    difference, total = run(differences, quant.from_gguf(data, "Q4_1"), weights, output(2))
    assert difference == 0 < total


def test_a_range_that_starts_before_the_matrix(interpreter):
    @tm.kernel
    def row(w, out):
        for k in tm.parallel(tm.tiles(w.shape[1], start=-3)):
            out[k + 3] = w[1, k]

    weight, weights = example("gptq")
    np.testing.assert_array_equal(run(row, weight, output(203, fill=1)), np.float32([0, 0, 0, *weights[1]]))


def test_mistakes_are_refused_at_the_users_line():
    @tm.kernel
    def too_wide(x, w, out):
        for k in tm.parallel(tm.tiles(x.shape[0])):
            out[k] = w[0, k]  # here

    @tm.kernel
    def writes(w):
        for n in tm.parallel(w.shape[0]):
            w[n, 0] = 1  # here

    @tm.kernel
    def closes_over(out):
        for n in tm.parallel(out.shape[0]):
            out[n] = weight[n, 0]  # here

    weight, _ = example("Q4_0")
    with refused("that it takes as an argument"):
        closes_over(normal(3))
    with refused("runs past the end of the weight", tm.ArgumentError):
        too_wide(normal(161), weight, normal(161))
    with refused("does not support item assignment"):
        writes(weight)


def test_repeated_calls_run_no_python():
    (first, weights), second = example("Q4_0"), quant.from_gguf(gguf_blocks("Q4_0", 37, 160, seed=1)[0], "Q4_0")
    x, out, entered = normal(1, 160), np.empty((1, 37), np.float32), []
    for _ in range(3):
        product(x, second, out)
        ops.linear(x, second)
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    product(x, first, out)
    result = ops.linear(x, first)
    sys.setprofile(None)
    assert set(entered) <= {"call", "is_compiling"}
    assert_product(out, x, weights)
    assert_product(result, x, weights)


def test_an_export_takes_its_own_format_and_no_other(tmp_path):
    (weight, weights), x = example("Q4_0"), normal(1, 160)
    compiled = product.compile(x, weight, out := np.empty((1, 37), np.float32))
    compiled.export(tmp_path / "product.o")
    compiled.export(tmp_path / "product.tmk")
    loaded = tm.load_kernel(tmp_path / "product.tmk")
    loaded(x, weight, out)
    assert_product(out, x, weights)
    with refused("exported for .*Q4_0", tm.ArgumentError):
        loaded(x, example("Q8_0")[0], out)  # here


GAIN = 1.0


@tm.function
def cubes(codes, step):
    return (codes - 1.5) ** 3 * step * GAIN


CUBES = quant.Format("cubes", cubes, codes=quant.Field(2), step=quant.Field(tm.f32, 48))


@pytest.mark.behaviour
def test_a_users_format(target, monkeypatch):
    codes, step, x = np.random.default_rng(0).integers(0, 4, (21, 100)), normal(21, 3), normal(2, 100)
    weight, weights = quant.Weight(CUBES, codes=codes, step=step), (codes - 1.5) ** 3 * step.repeat(48, 1)[:, :100]
    for _ in range(3):
        assert_product(ops.linear(x, weight), x, weights)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert_product(ops.linear(x, weight), x, 2 * weights)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"codes": np.zeros((2, 48), int)}, "'fields' must be codes, step"),
        ({"codes": np.full((2, 48), 4), "step": normal(2, 1)}, "'codes' must hold integers from 0 to 3"),
        ({"codes": np.zeros((2, 49), int), "step": normal(2, 1)}, "'step' must have the shape \\(2, 2\\)"),
        ({"codes": np.zeros((2, 48), int), "step": np.ones((2, 1))}, "'step' must have the dtype f32"),
    ],
)
def test_fields_that_do_not_suit_the_format(fields, message):
    with refused(message, tm.ArgumentError):
        quant.Weight(CUBES, **fields)  # here
