"""`tm.Graph`, on host arrays and on those that stay on a GPU."""

import contextvars
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch
from ops_oracle import ALL_OPS, SERVING_OPS, arguments_for, assert_right
from runtime_kernels import accumulate, add, matrix, scale
from support import assert_same, normal, output
from target_harness import EMULATED, available

import tilemlir as tm
from tilemlir import ops
from tilemlir.tools.references import as_tuple

pytestmark = pytest.mark.behaviour


@pytest.fixture(params=["host", "interpreter", "device"])
def place(request, chosen_target):
    """Gives a function that copies an array to where the test's graph runs."""
    if request.param == "device":
        with available(EMULATED if chosen_target == "cpu" else chosen_target) as name:
            yield lambda array: tm.to_device(array, name)
    elif request.param == "host":
        yield np.array
    else:
        with tm.target("interpret"):
            yield np.array


def held(array):
    return array if isinstance(array, np.ndarray) else array.numpy()


@tm.kernel
def counted(x, out):
    """Its scratch must be zeros at every launch."""
    spare = tm.scratch(x.shape, tm.f32)
    for r, c in tm.parallel(x.shape[0], tm.tiles(x.shape[1])):
        spare[r, c] = spare[r, c] + x[r, c]
    for r, c in tm.parallel(x.shape[0], tm.tiles(x.shape[1])):
        out[r, c] = spare[x.shape[0] - 1 - r, c]


def test_recording_runs_nothing_and_each_call_runs_all_in_order(place):
    x, middle, total = place(matrix(3, 37)), place(np.zeros((3, 37), np.float32)), place(np.ones((3, 37), np.float32))
    with tm.Graph() as step:
        for factor in (2.0, 5.0):
            scale(x, middle, factor)
            accumulate(middle, total)
    assert not held(middle).any() and (held(total) == 1).all() and repr(step) == "<graph of 4 launches>"
    step()
    x[...] = 1
    step()
    assert_same(held(total), 8 + 7 * matrix(3, 37))


def test_what_ops_allocate_belongs_to_the_graph(place):
    inputs = normal(5, 34), normal(34, seed=1), normal(19, 34, seed=2)
    x, gain, weight = map(place, inputs)
    with tm.Graph() as step:
        y = ops.linear(ops.rmsnorm(x, gain), weight)
    del gain, weight
    gc.collect()
    others = [place(np.full((5, 34), np.nan, np.float32)) for _ in range(8)]
    for seed in (3, 4):
        x[...] = rows = normal(5, 34, seed=seed)
        step()
        normed = rows.astype(float) / np.sqrt((rows.astype(float) ** 2).mean(-1, keepdims=True) + 1e-5) * inputs[1]
        np.testing.assert_allclose(held(y), normed @ inputs[2].T, atol=1e-4)
    assert all(np.isnan(held(each)).all() for each in others)


def test_ops_share_their_workspaces_but_not_their_results(place):
    inputs = x, *others = arguments_for("moe", (5, 34))
    first, *placed = map(place, inputs)
    with tm.Graph() as step:
        results = [ops.moe(first, *placed)]
        constant = tm.empty((10, 34), like=first)
        results += [ops.moe(results[0], *placed), ops.moe(first, *placed)]
    constant[...] = 7
    step()
    for result, tokens in zip(results, (x, held(results[0]), x), strict=True):
        assert_right("moe", held(result), [tokens, *others])
    answers = [each.call.arrays[0] for each, _ in step._steps if each.trace.name == "_mix"]
    assert len(answers) == 3 and {(each.address, each.shape) for each in answers} == {(answers[0].address, (10, 34))}
    assert (held(constant) == 7).all()


def test_a_workspace_outlives_larger_calls(place):
    x, out, wide = place(matrix(1, 50)), place(matrix(1, 50)), place(matrix(256, 50))
    with tm.Graph() as step:
        counted(x, out)
        counted(out, x)
        sums = ops.cumsum(place(np.ones((1, 70_000), np.float32)))
    for _ in range(2):
        counted(wide, results := place(matrix(256, 50)))
        ops.cumsum(place(np.ones((2, 140_000), np.float32)))
        step()
        assert_same(held(x), matrix(1, 50))
        assert_same(held(sums)[0], np.arange(1, 70_001, dtype=np.float32))
        assert_same(held(results), matrix(256, 50)[::-1])


@pytest.mark.parametrize("name", [*ALL_OPS, *SERVING_OPS])
def test_every_op_can_be_recorded(name):
    arguments = arguments_for(name, (5, 34) if name in ("grouped_linear", "moe") else (2, 5, 34))
    blanks = [np.zeros_like(each) if isinstance(each, np.ndarray) else each for each in arguments]
    with tm.Graph() as step:
        results = as_tuple(getattr(ops, name)(*blanks))
    for blank, each in zip(blanks, arguments, strict=True):
        if isinstance(each, np.ndarray):
            blank[...] = each
    for _ in range(2):
        step()
        assert_right(name, results, arguments)


def test_a_graph_joins_the_one_that_calls_it_and_then_lets_its_arrays_go(place):
    x, total = place(matrix(2, 9)), place(matrix(2, 9))
    with tm.Graph() as inner:
        accumulate(x, total)
    with tm.Graph() as outer:
        inner()
        accumulate.compile(x, total)(x, total)
        inner()
    assert tm.kernel_calls(outer) == []
    del inner
    outer()
    assert_same(held(total), 4 * matrix(2, 9))
    memory = weakref.ref(x if isinstance(x, np.ndarray) else x._array.owner)
    del x, outer
    gc.collect()
    assert memory() is None


def test_a_kernel_that_prints_does_at_each_call(place, capfd):
    @tm.kernel
    def show(x):
        tm.print(x[0, 1])

    x = place(matrix(1, 4))
    with tm.Graph() as step:
        accumulate(x, x)
        show(x)
        accumulate(x, x)
    step()
    step()
    assert [float(each) for each in capfd.readouterr().out.split()] == [2, 8]


def test_bad_calls_are_refused_at_once_and_leave_no_graph(place):
    x, out = place(matrix(2, 9)), place(matrix(2, 9))
    with pytest.raises(tm.ArgumentError, match="past the end"), tm.Graph() as step:
        scale(x, out)
        scale(x[:1], out)
    with pytest.raises(tm.LaunchError, match="no finished `with` block"):
        step()
    scale(x, out, 3.0)
    assert_same(held(out), 3 * matrix(2, 9))


def test_misuse_is_refused():
    x, out = matrix(2, 9), output((2, 9))
    with tm.Graph() as step:
        scale(x, out.array)
        inside = contextvars.copy_context()
        with pytest.raises(tm.LaunchError, match="still being recorded"):
            step()
        with pytest.raises(tm.LaunchError, match="tune cannot be recorded"):
            scale.tune(x, out.array)
        with pytest.raises(tm.LaunchError, match="softmax of tensors that PyTorch watches cannot be recorded"):
            ops.softmax(torch.ones(2, 9, requires_grad=True))
        with pytest.raises(tm.LaunchError, match="linear of tensors that PyTorch watches cannot be recorded"):
            ops.linear(torch.ones(2, 9, requires_grad=True), tm.quant.quantize(x, "int8"))
    with pytest.raises(tm.LaunchError, match="which has ended"):
        inside.run(scale, x, out.array)
    with pytest.raises(tm.LaunchError, match="recorded only once"), step:
        pass
    with pytest.raises(tm.ArgumentError, match=r"outside tm\.reproducible"), tm.reproducible():
        step()
    with pytest.raises(tm.ArgumentError, match="cannot be pickled"):
        pickle.dumps(step)
    step()
    out.check()
    assert_same(out.array, 2 * x)


def test_copies_to_and_from_a_gpu_are_refused(chosen_target):
    with available(EMULATED if chosen_target == "cpu" else chosen_target) as name, tm.Graph():
        x = tm.to_device(matrix(2, 9), name)
        with pytest.raises(tm.LaunchError, match="a copy to the host cannot be recorded"):
            x.numpy()
        with pytest.raises(tm.LaunchError, match="a copy from the host cannot be recorded"):
            x[0] = 1


def test_other_threads_are_not_recorded():
    x = matrix(2, 9)
    with tm.Graph() as step:
        thread = threading.Thread(target=contextvars.Context().run, args=(accumulate, x, x))
        thread.start()
        thread.join()
    step()
    assert_same(x, 2 * matrix(2, 9))


def test_tensors_are_bound_by_their_memory(device):
    x, out = torch.ones(40, device=device), torch.zeros(40, device=device)
    with tm.Graph() as step:
        add(x, x, out)
    x.data = torch.full((40,), 7.0, device=device)
    others = [torch.full((40,), 9.0, device=device) for _ in range(8)]
    assert out._version == 0
    step()
    assert (out == 2).all() and out._version > 0 and (torch.stack(others) == 9).all()
    out.resize_(1 << 20)
    with pytest.raises(tm.ArgumentError, match="has been resized"):
        step()


def test_python_state_is_that_of_the_recording(target):
    factors = [2.0]

    @tm.kernel
    def times(x):
        x[0] = x[0] * factors[0]

    x = np.ones(1, np.float32)
    with tm.Graph() as step:
        times(x)
    factors[0] = 5.0
    if target == "interpret":
        with pytest.raises(tm.LaunchError, match="has changed since the graph was recorded"):
            step()
    else:
        step()
        assert x[0] == 2
