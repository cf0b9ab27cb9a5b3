"""`Kernel` and its methods, and the settings around a call."""

import asyncio
import inspect
import multiprocessing
import pickle
import platform
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from runtime_harness import run_python
from runtime_kernels import add, fresh, matrix, scale, scaled

import tilemlir as tm
from tilemlir.program import STATISTICS
from tilemlir.runtime import settings

IS_X86 = platform.machine() == "x86_64"


def test_a_kernel_looks_like_its_function():
    for kernel in (scale, scale.using(tm.Plan(tile_sizes=(32,)))):
        assert (kernel.__name__, kernel.__doc__) == ("scale", "Multiplies a matrix by a number.")
        assert str(inspect.signature(kernel)) == "(x, out, factor=2.0)"


@pytest.mark.parametrize("function", [3, print, scale, lambda **options: None])
def test_what_cannot_be_a_kernel(function):
    with pytest.raises(tm.TraceError):
        tm.kernel(function)


@pytest.mark.parametrize("target", ["cpu", "interpret"])
def test_a_kernel_cannot_call_another(target):
    x = np.ones(3, np.float32)
    for _ in range(3):
        add(x, x, out := np.zeros(3, np.float32))

    @tm.kernel
    def outer(y):
        add(x, x, out)

    with tm.target(target), pytest.raises(tm.TraceError, match=r"tm\.function"):
        outer(x)


def test_pickles_by_reference_with_its_plan():
    pinned = scale.using(tm.Plan(tile_sizes=(32,)))
    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        assert pickle.loads(pickle.dumps(scale, protocol)) is scale
        assert pickle.loads(pickle.dumps(pinned, protocol)) is pinned
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        np.testing.assert_array_equal(executor.submit(scaled, pinned, matrix(3, 5)).result(), 2 * matrix(3, 5))
        assert executor.submit(repr, pinned).result() == "<kernel scale using Plan(tile_sizes=(32,))>"


def test_cloudpickle_sends_a_scripts_kernel_by_value(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, cloudpickle, tilemlir as tm\n"
        "OFFSET = 7\n"
        "@tm.kernel\n"
        "def fill(out, step=2):\n"
        "    for i in tm.parallel(out.shape[0]):\n"
        "        out[i] = i * step + OFFSET\n"
        "print(cloudpickle.dumps(fill).hex())\n"
    )
    pickled = bytes.fromhex(run_python(script))
    script.unlink()
    kernel, out = pickle.loads(pickled), np.zeros(3, np.int32)
    kernel(out)
    assert (kernel.__qualname__, out.tolist()) == ("fill", [7, 9, 11])


def test_using_adds_to_the_pinned_choices():
    x = matrix(8, 100)
    kernel = scale.using(tm.Plan(tile_sizes=(64,), blocks_per_task=2)).using(tm.Plan(tile_sizes=(32,)))
    plan = kernel.compile(x, x.copy()).plan
    assert (plan.tile_sizes, plan.blocks_per_task) == ((32,), 2)
    np.testing.assert_array_equal(scaled(kernel, x), 2 * x)
    assert "tile_sizes=(32,)" in str(kernel.explain(x, x.copy()))
    with pytest.raises(tm.PlanError, match=r"takes a tm\.Plan"):
        scale.using({"unroll": 2})


def test_pinned_root_tiles_are_checked_at_each_launch():
    kernel = scale.using(tm.Plan(tile_sizes=(32,), root_axis_tiles=(4, 2)))
    for _ in range(3):
        np.testing.assert_array_equal(scaled(kernel, matrix(8, 100)), 2 * matrix(8, 100))
    for shape, axis in [((10, 100), 0), ((8, 96), 1)]:
        out = np.zeros(shape, np.float32)
        with pytest.raises(tm.PlanError, match=f"root axis {axis}"):
            kernel(matrix(*shape), out)
        assert not out.any()


def test_a_compiled_kernel_runs_what_fits_and_refuses_the_rest():
    x, out = matrix(8, 100), np.zeros((8, 100), np.float32)
    compiled = scale.compile(x, out)
    assert not out.any()
    before = STATISTICS.compilations
    for shape in [(8, 100), (8, 100), (8, 100), (1, 1), (700, 3), (2, 5000), (0, 4)]:
        np.testing.assert_array_equal(scaled(compiled, matrix(*shape), 3.0), 3 * matrix(*shape))
    assert STATISTICS.compilations == before
    unaligned = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    for cause, bad in [
        ("dtypes", x.astype(np.int32)),
        ("stride", x[:, ::-1]),
        ("aligned", unaligned),
        ("overlaps", out),
    ]:
        with pytest.raises(tm.ArgumentError, match=cause):
            compiled(bad, out)
    with tm.reproducible(), pytest.raises(tm.ArgumentError, match="reproducible"):
        compiled(x, out)


def test_a_compiled_kernel_keeps_its_fixed_sizes():
    @tm.kernel
    def rows(x, out):
        for r in tm.parallel(x.shape[0]):
            out[r, :] = x[r, :]

    compiled = rows.compile(matrix(3, 5), matrix(3, 5))
    with pytest.raises(tm.ArgumentError, match=r"compiled for \(x=f32\[3, 5\].*fixed sizes"):
        compiled(matrix(3, 6), matrix(3, 6))


def test_a_parameter_may_be_named_target():
    @tm.kernel
    def copy(source, target):
        for i in tm.parallel(source.shape[0]):
            target[i] = source[i]

    out = np.zeros(3, np.int64)
    copy.compile(np.arange(3), target=out)(np.arange(3), target=out)
    assert out.tolist() == [0, 1, 2]


def test_compiling_for_another_cpu():
    x = matrix(8, 100)
    name, instruction = ("neoverse-n1", "fmul") if IS_X86 else ("haswell", "vmulps")
    compiled = scale.compile(x, x.copy(), target=f"cpu:{name}")
    for stage, text in [("tile", "tile."), ("xir", "xir."), ("llvm", "define"), ("asm", instruction)]:
        assert text in compiled.ir(stage)
    with pytest.raises(tm.ArgumentError, match="stages are"):
        compiled.ir("ptx")
    with pytest.raises(tm.TargetError, match="cannot run on this CPU"):
        compiled(x, x.copy())
    with pytest.raises(tm.TargetError, match="cannot run on this CPU"), tm.target(f"cpu:{name}"):
        pass


def test_running_an_older_cpus_code():
    kernel, x = fresh(scale), matrix(8, 100)
    name = "haswell" if IS_X86 else "cortex-a72"
    for _ in range(3):
        scaled(kernel, x)
    with tm.target(f"cpu:{name}"):
        np.testing.assert_array_equal(scaled(kernel, x), 2 * x)
    assert [cpu.name for _, _, cpu in kernel._executables][1] == name


@pytest.mark.parametrize("name", ["cuda:sm_70", "cuda:", "vulkan:s3", "metal:m0", "cpu:z80", "gpu", "", 3])
def test_targets_that_are_not_there(name):
    with pytest.raises(tm.TargetError), tm.target(name):
        pass
    with pytest.raises(tm.TargetError):
        scale.compile(matrix(2, 3), matrix(2, 3), target=name)


def test_settings_nest_and_are_local_to_a_thread_or_task():
    def current():
        return settings.CURRENT.get()[:2]

    async def task(name):
        with tm.target(name):
            await asyncio.sleep(0)
            return current()

    async def both():
        return await asyncio.gather(task("interpret"), task("cpu"))

    seen, entered = [], threading.Event()
    thread = threading.Thread(target=lambda: entered.wait() and seen.append(current()))
    thread.start()
    with tm.target("interpret"):
        with tm.reproducible(), tm.target("cpu"):
            entered.set()
            thread.join()
            seen.append(current())
        seen.append(current())
    assert [*seen, current()] == [(None, False), ("cpu", True), ("interpret", False), (None, False)]
    assert asyncio.run(both()) == [("interpret", False), ("cpu", False)]


def test_printing_matches_the_interpreter(capsys):
    @tm.kernel
    def show(x, flags):
        for r, c in tm.parallel(x.shape[0], tm.tiles(x.shape[1], 4)):
            tm.print("row", r, flags[c], x[r, c])

    lines = []
    for target in ("cpu", "interpret"):
        with tm.target(target):
            show(matrix(3, 6), np.arange(6) % 2 == 0)
        lines.append(sorted(capsys.readouterr().out.splitlines()))
    assert lines[0] == lines[1] and len(lines[0]) == 6 and "17." in "".join(lines[0])


def test_the_kernels_inside_a_function_can_be_listed_and_pinned():
    x, out = np.ones((3, 40), np.float32), np.zeros((3, 40), np.float32)
    (call,) = tm.kernel_calls(tm.ops.softmax, x, out=out)
    assert call.args[0] is x and not out.any()
    for _ in range(3):  # The last is repeated natively.
        tm.ops.softmax(x, out=out)
    with tm.pinned({call.kernel: tm.Plan(local_lanes=3)}), pytest.raises(tm.PlanError, match="local_lanes"):
        tm.ops.softmax(x, out=out)
    assert np.allclose(tm.ops.softmax(x), 1 / 40)


def test_varying_sizes_share_one_compilation_and_the_log_says_so(caplog):
    @tm.kernel
    def copy_of_any_length(x, out):
        for k in tm.parallel(tm.tiles(x.shape[0])):
            out[k] = x[k]

    with caplog.at_level("INFO", "tilemlir"), tm.varying_sizes():
        for length in (17, 300, 100_000):
            copy_of_any_length(np.ones(length), out := np.zeros(length))
            assert out.all()
    started, ended = caplog.messages
    assert "copy_of_any_length(x=f64[~2048], out=f64[?]) of " in started and ended.startswith("compiled")
