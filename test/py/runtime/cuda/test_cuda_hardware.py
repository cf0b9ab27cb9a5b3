"""What only a real GPU shows: PyTorch's, CuPy's and JAX's arrays, streams, graphs, and arrays of many gigabytes."""

import os
import threading

import numpy as np
import pytest
import torch
from ops_oracle import ALL_OPS, arguments_for, as_tuple, assert_right
from runtime_harness import run_python
from runtime_kernels import accumulate, add, fresh, matrix, scale
from support import normal
from target_harness import why_no_gpu

import tilemlir as tm
from tilemlir import ops
from tilemlir.runtime.cpu import dispatcher

pytestmark = pytest.mark.cuda_behaviour

# A process's first four calls of an op may go through Python, and later ones through the native launcher.
REPEATS = 5
DELAY_CYCLES = 100_000_000


@pytest.fixture(autouse=True)
def gpu(chosen_target):
    if chosen_target == "cuda-emulated" or not torch.cuda.is_available():
        pytest.skip("needs a GPU, and a build of PyTorch for it")
    if reason := why_no_gpu():
        pytest.skip(reason)
    with tm.target("cpu"):  # The arrays alone must lead to the GPU.
        yield
    torch.cuda.synchronize()


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy", reason="needs CuPy")


@pytest.fixture
def python_calls(monkeypatch):
    calls, original = [], dispatcher.Call
    monkeypatch.setattr(dispatcher, "Call", lambda *arguments: calls.append(None) or original(*arguments))
    return calls


def to_torch(value):
    if not isinstance(value, np.ndarray):
        return value
    is_bf16 = value.dtype.name == "bfloat16"
    return (torch.tensor(value.view(np.int16)).view(torch.bfloat16) if is_bf16 else torch.tensor(value)).cuda()


def to_numpy(tensor):
    is_bf16 = tensor.dtype == torch.bfloat16
    return tensor.cpu().view(torch.int16).numpy().view(tm.bf16.numpy) if is_bf16 else tensor.cpu().numpy()


def zeros(*shape):
    return torch.zeros(shape, device="cuda")


@tm.kernel
def reverse_through_scratch(x, out):
    spare = tm.scratch(x.shape, tm.f32)
    for i in tm.parallel(tm.tiles(x.shape[0])):
        spare[i] = spare[i] + x[i]
    for i in tm.parallel(tm.tiles(x.shape[0])):
        out[i] = spare[x.shape[0] - 1 - i.index]


@pytest.mark.parametrize("dtype", [tm.f32, tm.bf16], ids=str)
@pytest.mark.parametrize("name", ALL_OPS)
def test_ops_on_tensors(name, dtype, python_calls):
    arguments = arguments_for(name, (3, 17, 72), dtype)
    for repeat in range(REPEATS):
        python_calls.clear()
        results = as_tuple(getattr(ops, name)(*map(to_torch, arguments)))
        assert all(each.is_cuda for each in results) and (repeat < REPEATS - 1 or not python_calls)
        assert_right(name, tuple(map(to_numpy, results)), arguments)


def test_a_known_call_follows_addresses_alignments_and_floats(python_calls):
    kernel, memory = fresh(scale), torch.arange(5000.0, device="cuda")
    for repeat in range(REPEATS):
        for start in (0, 1, 4, 6):
            x, out = memory[start:][:4096].view(32, 128), zeros(4200)
            kernel(x, out[start:][:4096].view(32, 128), repeat + 0.5)
            assert torch.equal(out[start:][:4096], x.flatten() * (repeat + 0.5))
            assert not out[:start].any() and not out[start + 4096 :].any() and out._version == 1
    assert len(python_calls) <= 3


def test_each_of_a_chain_of_launches_sees_what_the_one_before_wrote():
    @tm.kernel
    def reverse(x, out):
        for i in tm.parallel(tm.tiles(x.shape[0])):
            out[i] = x[x.shape[0] - 1 - i.index] + 1

    def chain():
        for _ in range(200):
            reverse(x, other)
            reverse(other, x)

    for size in (1000, 3_000_000):
        x, other = zeros(size), zeros(size)
        chain()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            chain()
        graph.replay()
        assert torch.equal(x, torch.full_like(x, 800))


def test_launches_are_ordered_on_the_current_stream():
    kernel, x, out = fresh(reverse_through_scratch), zeros(5000), zeros(5000)
    kernel.compile(x, out)
    for repeat in range(1, 1 + REPEATS):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            torch.cuda._sleep(DELAY_CYCLES)
            x.fill_(repeat)
            kernel(x, out)
            total = out.sum()
        stream.synchronize()
        assert total.item() == 5000 * repeat


@pytest.mark.parametrize("earlier_calls", [0, 1, REPEATS])
def test_a_graph_replays_launches(earlier_calls):
    @tm.kernel
    def offset(x, out):  # Code that no other test has loaded.
        for i in tm.parallel(tm.tiles(x.shape[0])):
            out[i] = x[i] + (earlier_calls + 0.25)

    kernel, x, middle, out = fresh(reverse_through_scratch), zeros(3000), zeros(3000), zeros(3000)
    for _ in range(earlier_calls):
        kernel(x, middle)
        offset(middle, out)
    out.zero_()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(x, middle)
        offset(middle, out)
        result = ops.softmax(out)
    assert not out.any()
    for seed in range(3):
        x.copy_(to_torch(normal(3000, seed=seed)))
        graph.replay()
        assert torch.equal(out, x.flip(0) + (earlier_calls + 0.25))
        torch.testing.assert_close(result, out.softmax(0))


def test_a_first_call_of_the_process_may_be_captured():
    source = """
        import torch
        from test_cuda_hardware import reverse_through_scratch
        x, out = torch.arange(99.0, device="cuda"), torch.zeros(99, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            reverse_through_scratch(x, out)
        graph.replay()
        print(torch.equal(out, x.flip(0)))
    """
    assert run_python(source) == "True"


def test_what_cannot_be_captured_is_refused_and_the_capture_goes_on():
    @tm.kernel
    def show(x):
        tm.print(x[0, 0])

    x, out = zeros(2, 3) + 1, zeros(2, 3)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(tm.LaunchError, match="cannot be captured"):
            show(x)
        with pytest.raises(tm.LaunchError, match="cannot be tuned"):
            fresh(scale).tune(x, out)
        scale(x, out)
    graph.replay()
    assert out.sum().item() == 12


def test_a_thread_with_no_context_is_left_with_none():
    from cuda.bindings import driver

    kernel, x, out, found = fresh(accumulate), zeros(4, 9) + 1, zeros(4, 9), []

    def work():
        for _ in range(REPEATS):
            before = int(driver.cuCtxGetCurrent()[1] or 0)
            kernel(x, out)
            found.append(int(driver.cuCtxGetCurrent()[1] or 0) == before)

    scale(x, zeros(4, 9))
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert found == [True] * REPEATS and (out == REPEATS).all()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_arrays_on_a_gpu_that_is_not_the_current_one():
    for device in ("cuda:0", "cuda:1") * REPEATS:
        x = torch.ones(4, 9, device=device)
        assert ops.cumsum(x).sum().item() == 180 and torch.cuda.current_device() == 0
    with pytest.raises(tm.ArgumentError, match="one device"):
        scale(x, zeros(4, 9))


def test_tuning_leaves_tensors_alone():
    kernel, x, out = fresh(accumulate), zeros(64, 4096) + 1, zeros(64, 4096)
    kernel.tune(x, out)
    kernel(x, out)
    assert (out == 1).all()


def test_mixed_devices_and_gradients_are_refused():
    with pytest.raises(tm.ArgumentError, match="'out' is on cuda:0 and 'x' is on cpu"):
        scale(torch.ones(2, 3), zeros(2, 3))
    with pytest.raises(tm.ArgumentError, match="requires a gradient"):
        scale(zeros(2, 3), zeros(2, 3).requires_grad_())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_gets_an_error():
    x = zeros(2, 3)
    for _ in range(REPEATS):
        scale(x, x)
    if (child := os.fork()) == 0:
        try:
            scale(x, x)
        except tm.Error as error:
            os._exit(0 if "fork" in error.cause else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.heavy
def test_a_fault_on_the_gpu_is_an_error():
    source = """
        import dataclasses, tilemlir as tm
        from runtime_kernels import add
        from tilemlir.runtime import arrays
        from tilemlir.runtime.cuda.device_array import DeviceArray
        x = tm.to_device(tm.empty(64), "cuda")
        try:
            add(x, x, DeviceArray(x._device, dataclasses.replace(arrays.read(x, "x"), address=4096, kind="other")))
        except tm.LaunchError as error:
            print(error.cause)
    """
    assert "kernel add on cuda:0: the work on the GPU failed: CUDA_ERROR_ILLEGAL_ADDRESS" in run_python(source)


@pytest.mark.parametrize("name", ALL_OPS)
def test_ops_on_cupy_arrays(name, cupy):
    arguments = arguments_for(name, (3, 17, 72))
    results = getattr(ops, name)(*(cupy.asarray(each) if isinstance(each, np.ndarray) else each for each in arguments))
    assert_right(name, tuple(each.get() for each in as_tuple(results)), arguments)


def test_views_of_cupy_arrays(cupy):
    x, row = normal(34, 34), normal(34, seed=1)
    assert_right("swiglu", ops.swiglu(cupy.asarray(x)[::-1].T, cupy.asarray(row)).get(), [x[::-1].T, row])
    there = cupy.asarray(x)
    assert_right("softmax", ops.softmax(there, out=there.T).get(), [x])


@pytest.mark.parametrize("with_tensor", [False, True])
def test_launches_are_ordered_on_the_stream_of_cupy(with_tensor, cupy):
    x, out = cupy.zeros(5000, cupy.float32), cupy.zeros(5000, cupy.float32)
    ones = zeros(5000) + 1 if with_tensor else cupy.ones(5000, cupy.float32)
    for repeat in range(1, 4):  # The first round has both libraries compile their kernels.
        torch.cuda.synchronize()
        with cupy.cuda.Stream(non_blocking=True) as stream:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                torch.cuda._sleep(DELAY_CYCLES)
            x += 1
            add(ones, x, out)
            total = out.sum()
        stream.synchronize()
        assert total.get() == 5000 * (repeat + 1)


@pytest.mark.heavy
def test_jax_arrays():
    pytest.importorskip("jax", reason="needs JAX")
    source = """
        import jax, jax.numpy as jnp, numpy as np, torch
        from tilemlir import ops
        x = jax.random.normal(jax.random.key(0), (3, 50, 72))
        result = ops.softmax(x * 2, x[0, 0] > -9)
        np.testing.assert_allclose(jnp.from_dlpack(result), jax.nn.softmax(x * 2), rtol=1e-5)
        assert torch.from_dlpack(result).is_cuda
        assert jnp.from_dlpack(ops.cumsum(jnp.ones((2, 100), jnp.bfloat16)))[1, 99] == 100
    """
    run_python(source, XLA_PYTHON_CLIENT_PREALLOCATE="false")


def test_results_for_other_libraries_pass_to_pytorch_and_cupy(cupy):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        result = ops.cumsum(Foreign(zeros(4, 9) + to_torch(matrix(4, 9))))
    np.testing.assert_array_equal(to_numpy(torch.from_dlpack(result)), matrix(4, 9).cumsum(1))
    np.testing.assert_array_equal(cupy.from_dlpack(result).get(), matrix(4, 9).cumsum(1))


def test_our_arrays_do_not_wait_and_an_export_orders_the_stream_that_takes_it(python_calls):
    x, total = (tm.to_device(np.full((4, 5000), each, np.float32), "cuda") for each in (1, 0))
    for _ in range(REPEATS):
        accumulate(x, total)
    python_calls.clear()
    torch.cuda._sleep(DELAY_CYCLES)  # On the legacy stream, as our arrays' work is.
    accumulate(x, total)
    assert not python_calls and not torch.cuda.default_stream().query()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert (torch.from_dlpack(total) == REPEATS + 1).all()


def test_a_graph_runs_on_the_current_stream_and_inside_a_capture():
    x, long = zeros(4, 72), zeros(1, 200_000)
    with tm.Graph() as step:
        y, sums = ops.softmax(x), ops.cumsum(long)  # The second has a workspace.
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        torch.cuda._sleep(DELAY_CYCLES)
        long += 1
        step()
        assert not side.query() and sums[0, -1] == 200_000 and torch.allclose(y, x + 1 / 72)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        long += 1
        step()
    graph.replay()
    assert sums[0, -1] == 400_000


@pytest.mark.heavy
def test_more_than_2_to_the_31_elements():
    count = 2**31 + 2**20 + 3
    if torch.cuda.mem_get_info()[0] < 8 * count:
        pytest.skip("needs 17 GB of free memory on the GPU")
    x = torch.ones(count + 64, dtype=torch.int8, device="cuda")
    x[count - 1] = 20
    add(x[:count], x[:count], x[:count])
    assert (x[: count - 1] == 2).all() and x[count - 1] == 40 and (x[count:] == 1).all()
    del x

    rows = torch.zeros(2**19 + 5, 4096, dtype=torch.bfloat16, device="cuda")
    rows[-2:] = torch.randn(2, 4096, device="cuda")
    last = to_numpy(rows[-2:])
    weight = normal(16, 4096, dtype=tm.bf16)
    assert_right("linear", to_numpy(ops.linear(rows, to_torch(weight))[-2:]), [last, weight])
    assert_right("softmax", to_numpy(ops.softmax(rows, out=rows)[-2:]), [last])
    assert (rows[:-2] == 2**-12).all()
    del rows
    torch.cuda.empty_cache()


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "shape"),
    [("rmsnorm", (3000, 4096)), ("layernorm", (700, 5001)), ("softmax", (40, 70_000)), ("matmul", (1030, 1030))],
)
def test_large_reproducible_ops_give_the_bits_of_the_cpu(name, shape):
    arguments = [normal(*shape), normal(*shape, seed=1)] if name == "matmul" else arguments_for(name, shape)
    with tm.reproducible():
        there, here = getattr(ops, name)(*map(to_torch, arguments)), getattr(ops, name)(*arguments)
    np.testing.assert_array_equal(to_numpy(there).view(np.uint32), here.view(np.uint32))
