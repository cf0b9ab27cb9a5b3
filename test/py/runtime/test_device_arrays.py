"""Arrays that stay on a GPU: `tm.to_device`, their views, and kernels and ops on them."""

import gc
import pickle

import numpy as np
import pytest
from ops_oracle import ALL_OPS, arguments_for, assert_right
from runtime_kernels import add, fresh, scale
from support import assert_same, normal
from target_harness import EMULATED, available

import tilemlir as tm
from tilemlir import ops
from tilemlir.runtime.cpu import dispatcher
from tilemlir.tools.references import as_tuple

pytestmark = pytest.mark.behaviour


@pytest.fixture
def gpu(chosen_target):
    with available(EMULATED if chosen_target == "cpu" else chosen_target) as name:
        yield name


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)], ids=str)
@pytest.mark.parametrize("dtype", [tm.bool, tm.bf16, tm.f32, tm.i64], ids=lambda each: each.name)
def test_an_array_comes_back_as_it_went(shape, dtype, gpu):
    x = np.asarray(normal(*shape) * 100).astype(dtype.numpy).T
    there = tm.to_device(x, gpu)
    assert isinstance(there, tm.DeviceArray) and (there.shape, there.dtype, there.device) == (
        x.shape,
        dtype,
        f"{gpu}:0",
    )
    assert_same(there.numpy(), x)


def test_kernels_run_in_order_on_views_that_share_memory(gpu):
    x = normal(6, 40)
    there, total = tm.to_device(x, gpu), tm.to_device(np.zeros((2, 40), np.float32), gpu)
    for row in np.arange(6):
        add(total[1], there[row, ::-1], total[1])
    np.testing.assert_allclose(total.numpy(), [np.zeros(40), x.sum(0)[::-1]], atol=1e-5)
    assert_same(there.T[3::2].numpy(), x.T[3::2])
    assert_same(there.reshape(2, 3, 40).swapaxes(0, 1).numpy(), x.reshape(2, 3, 40).swapaxes(0, 1))
    assert_same(there.numpy(), x)


def test_memory_outlives_its_array_for_queued_work(gpu):
    total = tm.to_device(np.zeros(1000, np.float32), gpu)
    for step in range(5):
        add(total, tm.to_device(np.full(1000, step, np.float32), gpu), total)
        gc.collect()
    assert (total.numpy() == 10).all()


@pytest.mark.parametrize("name", ALL_OPS)
def test_ops_leave_their_results_on_the_device(name, gpu):
    arguments = arguments_for(name, (2, 5, 34))
    moved = [tm.to_device(each, gpu) if isinstance(each, np.ndarray) else each for each in arguments]
    assert_right(name, tuple(each.numpy() for each in as_tuple(getattr(ops, name)(*moved))), arguments)


@pytest.mark.parametrize("index", [..., 1, np.s_[::-2, 1:4], np.s_[2, 3], np.s_[:0]], ids=str)
def test_assignment_changes_only_its_elements(index, gpu):
    x = normal(5, 7)
    there = tm.to_device(x, gpu)
    for values in (3, normal(*x[index].shape, seed=1)):
        x[index] = there[index] = values
        assert_same(there.numpy(), x)
    with pytest.raises(tm.ArgumentError, match="cannot be assigned"):
        there[index] = normal(9, 9)
    with pytest.raises(tm.ArgumentError, match="read-only"):
        there.broadcast_to((2, 5, 7))[0] = 1


def test_repeated_calls_take_the_native_launcher(gpu, monkeypatch):
    x = normal(4, 3, 40)
    there, outs, kernel = tm.to_device(x, gpu), tm.to_device(np.zeros_like(x), gpu), fresh(scale)
    if getattr(there._device.gpu, "cuts_loops", False):
        pytest.skip("on this driver each launch goes through Python, which may have to undo it")
    for _ in range(4):
        kernel(there[0], outs[0], 1.0)
        ops.softmax(there[0])
    calls, original = [], dispatcher.Call
    monkeypatch.setattr(dispatcher, "Call", lambda *arguments: calls.append(None) or original(*arguments))
    kernel(there[1], outs[2], 3.0)
    first, second = ops.softmax(there[1]), ops.softmax(there[2])
    assert not calls
    assert_same(outs.numpy(), np.stack([x[0], 0 * outs[1].numpy(), 3 * x[1], 0 * outs[3].numpy()]))
    assert_right("softmax", first.numpy(), [x[1]])
    assert_right("softmax", second.numpy(), [x[2]])

    # Each of these differs in one thing that the launcher must see.
    with pytest.raises(tm.ArgumentError, match="read-only"):
        kernel(there[1], outs[2].broadcast_to((3, 40)), 3.0)
    shifted = outs.reshape(-1)[1:121].reshape(3, 40)
    with pytest.raises(tm.RaceError):
        kernel(outs[0], outs.reshape(-1)[4:124].reshape(3, 40), 3.0)
    kernel(there[1], shifted, 2.0)
    kernel(tm.to_device(np.ones((3, 40), np.int32), gpu), outs[3], 2.0)
    assert len(calls) == 4 and (outs[3].numpy() == 2).all()
    assert_same(shifted.numpy(), 2 * x[1])


def test_misuse_is_refused(gpu):
    there = tm.to_device(normal(4, 6), gpu)
    with pytest.raises(tm.ArgumentError, match=f"{gpu}:0"):
        add(there[0], normal(6), there[1])
    with pytest.raises(tm.ArgumentError, match="has no such view"):
        there.T.reshape(24)
    with pytest.raises(tm.ArgumentError, match="cannot be pickled"):
        pickle.dumps(there)
    with pytest.raises(tm.ArgumentError, match=r"use its \.numpy\(\)"):
        np.asarray(there)
    with pytest.raises(tm.ArgumentError, match="must be an array"):
        tm.to_device([1, 2], gpu)
    with pytest.raises(tm.TargetError, match="takes the target of a GPU"):
        tm.to_device(normal(4), "cpu")
