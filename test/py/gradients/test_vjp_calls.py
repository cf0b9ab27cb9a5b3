"""What the kernel of `tm.vjp` takes and refuses, and that it does what other kernels do."""

import pickle

import numpy as np
import pytest
from gradient_kernels import gather_and_scatter
from support import normal, refused

import tilemlir as tm


@tm.kernel
def weighted(pair, count, y, factor=2.0):
    for r in tm.parallel(y.shape[0]):
        y[r, :] = pair[0][r, :] * pair[1][:] * factor * count[r]


def arguments():
    return (normal(5, 3), normal(3)), np.arange(5), np.zeros((5, 3), np.float32)


def test_it_is_a_kernel(tmp_path):
    (x, _), count, _ = given = arguments()
    backward, dy = tm.vjp(weighted), normal(5, 3, seed=1)
    assert backward is tm.vjp(weighted) is pickle.loads(pickle.dumps(backward)) and "weighted_vjp" in repr(backward)
    dw = np.zeros(3)
    compiled = backward.using(tm.Plan(unroll=1)).compile(*given, grad_y=dy, grad_pair=(None, dw))
    compiled.export(tmp_path / "backward.tmk")
    for kernel in (backward, backward, compiled, tm.load_kernel(tmp_path / "backward.tmk")):
        kernel(*given, grad_y=dy, grad_pair=(None, dw))
    np.testing.assert_allclose(dw, 4 * 2 * (x * dy * count[:, None]).sum(0), rtol=1e-5)
    for kernel in (backward, compiled):
        with pytest.raises(tm.ArgumentError, match="grad_y must have the shape of y"):
            kernel(*given, grad_y=dy[:4], grad_pair=(None, dw))
        with pytest.raises(tm.RaceError, match="overlaps"):
            kernel(*given, grad_y=dy, grad_pair=(None, dy.ravel()[:6].view(float)))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"grad_pair": None}, r"an array that the kernel only reads: pass grad_pair\[0\] or grad_pair\[1\]"),
        ({"grad_y": None}, "an array that the kernel writes: pass grad_y"),
        ({"grad_count": np.zeros(5)}, "'count' is no array of floats"),
        ({"grad_factor": np.zeros(())}, "'factor' is no array of floats"),
        ({"grad_pair": np.zeros((5, 3))}, "'pair' is no array of floats"),
        ({"grad_y": 1.0}, "must be an array or None, not a float"),
        ({"grad_y": np.zeros((5, 3), int)}, "must hold floats"),
        ({"grad_y": np.zeros(5)}, r"must have the shape \(5, 3\) of 'y'"),
        ({"grad_z": np.zeros(5)}, "called wrongly"),
    ],
)
def test_bad_gradients_are_refused(keywords, cause):
    with pytest.raises(tm.ArgumentError, match=cause):
        tm.vjp(weighted)(*arguments(), **{"grad_y": normal(5, 3), "grad_pair": (np.zeros((5, 3)), None)} | keywords)


def test_only_kernels_with_free_names_are_taken():
    @tm.kernel
    def clash(x, grad_x):
        grad_x[0] = x[0]

    with pytest.raises(tm.ArgumentError, match="'grad_x', which is another parameter"):
        tm.vjp(clash)
    with pytest.raises(tm.ArgumentError, match="not a function"):
        tm.vjp(lambda x: x)


def test_an_input_that_the_forward_overwrote_is_refused():
    (x, w), count, _ = arguments()
    with pytest.raises(tm.ArgumentError, match="has overwritten what its gradient needs"):
        tm.vjp(weighted)((x, w), count, x, grad_y=normal(5, 3), grad_pair=(None, np.zeros(3)))


@tm.kernel
def in_place(x, y):
    for i in tm.parallel(x.shape[0]):
        y[i] = y[i] * x[i]  # here


@tm.kernel
def raises(x, y):
    for i in tm.parallel(x.shape[0]):
        tm.atomic_max(y, 0, x[i])  # here


@tm.kernel
def tickets(x, y):
    count = tm.scratch(1, tm.i32)
    for i in tm.parallel(x.shape[0]):
        y[tm.atomic_add(count, 0, 1)] = x[i]  # here


@tm.kernel
def from_bits(x, y):
    for i in tm.parallel(x.shape[0]):
        y[i] = tm.bitcast(tm.bitcast(x[i], tm.i32) & ~0xFFFF, tm.f32)  # here


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (in_place, "then overwrites y"),
        (raises, "which program won"),
        (tickets, "an atomic returns"),
        (from_bits, "bits"),
    ],
)
def test_what_has_no_gradient_is_refused_at_its_line(kernel, cause):
    x, dx = normal(4), np.ones(4, np.float32)
    with refused(cause):
        tm.vjp(kernel, accumulate=False)(x, x + 1, grad_y=x + 2, grad_x=dx)
    assert (dx == 1).all()


def test_adding_to_an_output_needs_no_old_values(interpreter):
    @tm.kernel
    def adds(x, y):
        for i in tm.parallel(x.shape[0]):
            y[i] += x[i] * x[i]

    x, dx = normal(4), np.zeros(4, np.float32)
    tm.vjp(adds)(x, x + 1, grad_y=x + 2, grad_x=dx)
    np.testing.assert_allclose(dx, 2 * x * (x + 2))


def test_atomics_are_explained_and_reproducible_mode_has_none():
    table, places, rows = normal(4, 3), np.array([1, 1]), np.zeros((2, 3), np.float32)
    given, gradients = (table, places, places, rows, rows.copy()), {"grad_rows": rows + 1, "grad_table": table * 0}
    remarks = tm.vjp(gather_and_scatter).explain(*given, **gradients).remarks
    assert any(each.missed and "added with atomics" in each.message for each in remarks)

    @tm.kernel
    def embed(table, places, rows):
        for r in tm.parallel(tm.tiles(places.shape[0])):
            rows[r, :] = table[places[r], :]

    random = np.random.default_rng(0)
    places, incoming, expected = random.integers(-1, 5, 300), normal(300, 3), np.zeros((6, 3), np.float32)
    np.add.at(expected, places + 1, incoming)
    with tm.reproducible():
        tm.vjp(embed)(table, places, incoming * 0, grad_rows=incoming, grad_table=gradients["grad_table"])
    assert gradients["grad_table"].tobytes() == expected[1:5].tobytes()


def test_a_substitution_that_reads_its_own_element_is_refused():
    @tm.kernel
    def solve(lower, y):
        for _ in tm.parallel(1):
            for i in tm.serial(y.shape[0]):
                rest = lower[i, i]
                for j in tm.serial(i + 1):
                    rest -= lower[i, j] * y[j]  # here
                y[i] = rest

    with refused("the kernel then overwrites y"):
        tm.vjp(solve)(normal(3, 3), normal(3), grad_y=normal(3), grad_lower=normal(3, 3))
