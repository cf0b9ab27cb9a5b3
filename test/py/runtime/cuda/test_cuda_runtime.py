"""Launching on a GPU: on the emulator, or with `--target cuda` on hardware."""

import contextlib
import dataclasses
import gc
import json
import threading

import numpy as np
import pytest
import torch
from ops_oracle import ALL_OPS, arguments_for, as_tuple, assert_right
from runtime_kernels import accumulate, add, fresh, matrix, scale, scaled
from support import assert_same, normal
from target_harness import EMULATED, running_on

import tilemlir as tm
from tilemlir import dtypes, ops
from tilemlir.runtime import arrays, records
from tilemlir.runtime.cuda.device_array import DeviceArray
from tilemlir.runtime.cuda.devices import device_for
from tilemlir.runtime.cuda.layout import LEGACY_STREAM
from tilemlir.runtime.gpu import launch

pytestmark = pytest.mark.cuda_behaviour


@pytest.fixture(autouse=True)
def driver(chosen_target):
    with running_on(EMULATED) if chosen_target == "cpu" else contextlib.nullcontext():
        yield device_for("cpu").driver


def on_gpu(value):
    return tm.to_device(value, "cuda") if isinstance(value, np.ndarray) else value


def on_host(value):
    return value.numpy()


class Foreign:
    """An array of a library that has nothing but DLPack."""

    def __init__(self, array):
        self._array, self.streams = array, []

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self._array.__dlpack__()


def test_arrays_on_the_gpu_are_used_in_place_whatever_the_target_for_host_arrays():
    x, memory = Foreign(on_gpu(matrix(5, 37))), on_gpu(np.full((6, 80), -1, np.float32))
    with tm.target("cpu"):
        scale(x, memory[5:0:-1, 1:75:2], 3.0)
    expected = np.full((6, 80), -1, np.float32)
    expected[5:0:-1, 1:75:2] = 3 * matrix(5, 37)
    assert_same(on_host(memory), expected)
    assert set(x.streams) == {LEGACY_STREAM}


@pytest.mark.parametrize("name", ALL_OPS)
def test_ops_give_their_results_on_the_gpu(name):
    arguments = arguments_for(name, (2, 5, 34))
    foreign = [Foreign(on_gpu(each)) if isinstance(each, np.ndarray) else each for each in arguments]
    results = as_tuple(getattr(ops, name)(*foreign))
    assert all(each.__dlpack_device__() == (2, 0) for each in results)
    assert_right(name, tuple(map(on_host, results)), arguments)


def test_ops_broadcast_and_overlap_on_the_gpu():
    x, row = normal(34, 34), normal(34, seed=1)
    assert_right("swiglu", on_host(ops.swiglu(on_gpu(x), Foreign(on_gpu(row)))), [x, row])
    assert_right("matmul", on_host(ops.matmul(on_gpu(row), on_gpu(x))), [row, x])
    there = on_gpu(x)
    assert_right("softmax", on_host(ops.softmax(there, out=there[::-1])), [x])


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_empty_is_on_the_device_of_like(dtype):
    made = arrays.read(tm.empty((3, 0, 5), dtype, like=Foreign(on_gpu(matrix(1, 1)))), "made")
    assert (made.device, made.dtype, made.shape) == ("cuda:0", dtype, (3, 0, 5))


def test_an_export_keeps_the_memory_and_then_frees_it(driver, monkeypatch):
    gc.collect()
    freed, free = [], driver.free
    monkeypatch.setattr(driver, "free", lambda address, stream: (freed.append(address), free(address, stream)))
    exported = arrays.read(Foreign(on_gpu(matrix(2, 3))[1]), "row")
    capsule, address = exported.owner[1], exported.address
    del exported
    gc.collect()
    assert not freed
    del capsule
    assert freed == [address - 12]


def test_host_arrays_keep_their_overlap():
    @tm.kernel
    def relay(first, second, out):
        for _ in tm.parallel(1):
            first[:] = first[:] + 100
            out[:] = second[:]

    memory, out = np.arange(40, dtype=np.float32), np.zeros(10, np.float32)
    relay(memory[:20:2], memory[22:12:-1], out)
    assert out.tolist() == [22, 21, 20, 19, 118, 17, 116, 15, 114, 13]


def test_the_gaps_of_a_host_output_are_not_written_back(driver, monkeypatch):
    memory, queue = np.zeros((4, 10), np.float32), driver.launch

    def meanwhile(*arguments):
        memory[:, 1::2] = 7  # As another thread might.
        queue(*arguments)

    monkeypatch.setattr(launch, "Staging", launch.Staging.__base__)
    monkeypatch.setattr(driver, "launch", meanwhile)
    scale(matrix(4, 5), memory[:, ::2])
    assert (memory[:, 1::2] == 7).all() and (memory[:, ::2] == 2 * matrix(4, 5)).all()


@pytest.mark.parametrize("index", [np.s_[:, :8], np.s_[::-1, 3:8], np.s_[:, ::50_000]], ids=str)
def test_a_host_array_that_is_mostly_gaps_is_packed(index, driver, monkeypatch):
    sizes, allocate = [], driver.allocate
    monkeypatch.setattr(driver, "allocate", lambda size, stream: sizes.append(size) or allocate(size, stream))
    x, out = matrix(5, 200_000)[index], np.zeros((5, 200_000), np.float32)
    scale(x, out[index])
    assert (out[index] == 2 * x).all() and out.sum() == 2 * x.sum()
    np.testing.assert_array_equal(scaled(scale, np.broadcast_to(x[:, :1], (5, 9))), np.tile(2 * x[:, :1], 9))
    assert max(sizes) < 4096


def test_misaligned_elements_are_copied_from_the_host_and_refused_on_the_gpu():
    memory = np.zeros(1 + 4 * 24, np.uint8)
    odd = memory[1:].view(np.float32).reshape(4, 6)
    odd[...] = matrix(4, 6)
    accumulate(odd, odd)
    np.testing.assert_array_equal(odd, 2 * matrix(4, 6))

    @tm.kernel
    def copy_row(x, out):
        out[0, :] = x[0, :]

    with pytest.raises(tm.ArgumentError, match="'x' overlaps 'out' so that the elements of both cannot be aligned"):
        copy_row(odd, memory[:-1].view(np.float32).reshape(4, 6))
    there = arrays.read(on_gpu(matrix(5, 6))[:4], "there")
    with pytest.raises(tm.ArgumentError, match="'x' is not aligned to its 4-byte elements"):
        scale(
            DeviceArray(device_for("cuda:0"), dataclasses.replace(there, address=there.address + 2)),
            on_gpu(matrix(4, 6)),
        )


def test_tensors_on_the_host_are_copied_and_their_versions_bumped():
    x, out = torch.ones(3, 5), torch.zeros(3, 5)
    scale(x, out)
    assert (x._version, out._version, out.sum().item()) == (0, 1, 30)


def test_arrays_in_the_wrong_place_are_refused():
    here, there = matrix(2, 3), on_gpu(matrix(2, 3))
    with pytest.raises(tm.ArgumentError, match="'out' is on cuda:0 and 'x' is on cpu"):
        scale(here, there)
    with pytest.raises(tm.ArgumentError, match="'x' is on cuda:0, and the code was compiled for the cpu target"):
        scale.compile(there, there, target="cpu")(there, there)
    with pytest.raises(tm.ArgumentError, match="the interpreter takes arrays on the CPU"), tm.target("interpret"):
        scale(there, there)


def test_a_compiled_kernel_takes_host_and_gpu_arrays_that_keep_its_alignment():
    x, out = on_gpu(matrix(4, 16)), on_gpu(matrix(4, 16))
    compiled = scale.compile(x, out)
    compiled(x[:3, 4:9], out[:3, :5])
    np.testing.assert_array_equal(on_host(out)[:3, :5], 2 * matrix(4, 16)[:3, 4:9])
    with tm.target("cpu"):
        np.testing.assert_array_equal(scaled(compiled, matrix(4, 16)), 2 * matrix(4, 16))
    for bad in (x[:, 1:], x.reshape(32, 2)[:4]):
        with pytest.raises(tm.ArgumentError, match="'x' is not aligned to 16 bytes in its address and its strides"):
            compiled(bad, out[:, : bad.shape[1]])


def test_scratch_starts_as_zeros_at_each_launch():
    @tm.kernel
    def count(out):
        spare = tm.scratch(out.shape, tm.i32)
        for r in tm.parallel(out.shape[0]):
            spare[r, :] = spare[r, :] + r
        for r in tm.parallel(out.shape[0]):
            out[r, :] = spare[out.shape[0] - 1 - r, :]

    out = on_gpu(np.zeros((5, 7), np.int32))
    for _ in range(3):
        count(out)
        assert on_host(out).tolist() == [[r] * 7 for r in (4, 3, 2, 1, 0)]


def test_scratch_that_no_gpu_has_is_an_error():
    @tm.kernel
    def greedy(out, size):
        spare = tm.scratch((size,), tm.f32)
        for i in tm.parallel(1):
            out[i] = spare[i] + 1

    out = np.zeros(1, np.float32)
    for size in (2**46, 2**60):
        with pytest.raises(tm.LaunchError, match=r"kernel greedy .* cannot be allocated"):
            greedy(out, size)
    assert out[0] == 0
    greedy(out, 9)
    assert out[0] == 1


def test_every_print_arrives(capsys, monkeypatch):
    @tm.kernel
    def show(x):
        for r in tm.serial(x.shape[0]):
            tm.print("row", r, x[r, :])

    x = matrix(30, 3)
    with tm.target("interpret"):
        show(x)
    expected = capsys.readouterr().out
    show(on_gpu(x))
    assert capsys.readouterr().out == expected
    monkeypatch.setattr(launch, "LOG_BYTES", 512)
    show(x)
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("place", [np.asarray, on_gpu])
def test_a_launch_that_outgrows_its_log_takes_effect_once(place, capsys, monkeypatch):
    @tm.kernel
    def advance(x):
        for r in tm.parallel(x.shape[0]):
            tm.print(x[r])
            x[r] += 100

    def values():
        return (x if place is np.asarray else on_host(x)).tolist()

    x = place(np.arange(40))
    monkeypatch.setattr(launch, "LOG_BYTES", 128)
    advance(x)
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(40)) and values() == list(range(100, 140))
    monkeypatch.setattr(launch, "MAX_LOG_BYTES", 256)
    with pytest.raises(tm.LimitError, match="prints more than 256 bytes"):
        advance(x)
    assert not capsys.readouterr().out and values() == list(range(100, 140))


@pytest.mark.parametrize("place", [np.asarray, on_gpu])
def test_tuning_works_on_copies_and_is_recorded(place, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEMLIR_TUNING_FILE", str(tmp_path / "tuning.json"))
    monkeypatch.setattr("tilemlir.tuning._CANDIDATES", 3)
    kernel, x, out = fresh(accumulate), place(matrix(9, 300)), place(matrix(9, 300))
    plan = kernel.tune(x, out)
    assert kernel.compile(x, out).plan.tile_sizes == plan.tile_sizes
    kernel(x, out)
    np.testing.assert_array_equal(out if place is np.asarray else on_host(out), 2 * matrix(9, 300))
    with open(records.path()) as file:
        (record,) = json.load(file)["kernels"]["accumulate"].values()
    assert record["cuda"].startswith("sm_") and record["seconds"] > 0


def test_threads_launch_at_once():
    x, results = on_gpu(np.arange(1000, dtype=np.float32)), {}

    def work(number):
        total = on_gpu(np.full(1000, number, np.float32))
        for _ in range(5):
            add(x, total, total)
        results[number] = on_host(total)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number in range(3):
        np.testing.assert_array_equal(results[number], 5 * np.arange(1000) + number)


@pytest.mark.parametrize("name", ["rmsnorm", "layernorm", "softmax", "matmul", "attention"])
def test_reproducible_ops_give_the_bits_of_the_cpu(name):
    arguments = arguments_for(name, (37, 72 if name == "attention" else 1027))
    arguments[0][..., 1, :] *= 1e-39  # Subnormals.
    arguments[0][..., 2, :] *= 60
    with tm.reproducible():
        there = getattr(ops, name)(*arguments)
        with tm.target("cpu"):
            assert_same(there, getattr(ops, name)(*arguments))
