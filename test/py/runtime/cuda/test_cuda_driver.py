"""What reaches the CUDA driver's C functions, from Python and from the native launcher. No kernel runs."""

import ctypes
import functools
import gc
import importlib.util
import os
import shutil
import struct
import tempfile
import threading
from unittest import mock

import pytest
import stand_in_driver
from export_kernels import matmul
from runtime_harness import run_python
from stand_in_driver import CONTEXT, EXECUTABLE_GRAPH, FUNCTION, GRAPH, MEMORY, POOL, STREAM

import tilemlir as tm
from tilemlir.hardware.cuda import find_gpu
from tilemlir.program import Variant
from tilemlir.runtime import tensors
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.cpu import dispatcher, pytorch
from tilemlir.runtime.cpu.layout import Config
from tilemlir.runtime.cpu.native import native
from tilemlir.runtime.cuda.device_array import DeviceArray
from tilemlir.runtime.cuda.devices import device_for
from tilemlir.runtime.cuda.driver import Driver
from tilemlir.runtime.gpu.manifest import DeviceKernel, Manifest, Parameter, TensorMap

NEEDS = pytest.mark.skipif(
    not shutil.which("cc") or not importlib.util.find_spec("cuda"), reason="needs a C compiler and cuda-bindings"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    stand_in_driver.build(folder)
    return folder


def with_stand_in(scenario):
    """Makes a test that has a process of its own, since a process loads one driver for good."""

    @NEEDS
    def test(folder):
        source = f"""
            import stand_in_driver, {__name__} as tests
            driver = stand_in_driver.StandIn()
            try:
                tests.{scenario.__name__}.scenario(driver)
            except AssertionError as error:
                error.add_note(f"the last calls were {{driver.taken}}")
                raise
        """
        run_python(source, LD_LIBRARY_PATH=folder)

    test.scenario = scenario
    return test


@tm.kernel
def shifted(x, out, by):
    spare = tm.scratch((3, 5), tm.f32)
    for r in tm.parallel(x.shape[0]):
        out[r, 0] = x[r, 0] + by + spare[0, 0]


# The call's words: x is 0 to 4, out 5 to 9, by 10, and the scratch 11 to 15.
_FIRST = [("address", 0), ("tensor_map", 0), ("float", 10), ("integer", 3), ("address", 11), ("integer", 14)]
_SECOND = [("workspace", 0), ("address", 5)]
MANIFEST = Manifest(
    kernels=(
        DeviceKernel("kernel0", 128, 60_000, tuple(Parameter(*each) for each in _FIRST)),
        DeviceKernel("kernel1", 32, 0, tuple(Parameter(*each) for each in _SECOND)),
    ),
    program=[["dispatch", 0, 1], ["dispatch", 1, 2]],
    call_bytes=512,
    tensor_maps=(TensorMap(address_word=0, rank=2, element_bytes=4, axes=(1, 0), box=(32, 8), swizzle=128),),
)


class Tensors:
    """Has PyTorch's CPU tensors pass for those of a GPU, and `shifted` compile to MANIFEST."""

    code = b"the PTX"

    def __init__(self, driver):
        import torch

        self.torch, self.ordinal, self.stream, self.python_calls, self.properties = torch, 0, 0x51, 0, []
        driver.parameter_sizes = [[8, 128, 8, 8, 8, 8], [8, 8]]
        pytorch.connect()
        describing = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_uint64)
        self._describe = describing(native().config[Config.DESCRIBE_TENSOR])
        finding = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_uint64)
        self._callbacks = describing(self._describe_on_gpu), finding(self._current_stream)
        describe, current_stream = (ctypes.cast(each, ctypes.c_void_p).value for each in self._callbacks)
        native().config[Config.DESCRIBE_TENSOR] = describe
        pytorch.current_stream_function = lambda: current_stream
        tensors.device_of = lambda _: f"cuda:{self.ordinal}"
        tensors.current_stream = lambda ordinal: self.stream + ordinal
        Variant.artifact = lambda variant, plan: self._artifact(variant)
        dispatcher.Call = functools.partial(self._count, dispatcher.Call)

    def _describe_on_gpu(self, tensor, result):
        status = self._describe(tensor, result)
        (ctypes.c_int * 2).from_address(result + 8)[:] = 2, self.ordinal
        return status

    def _current_stream(self, kind, ordinal, result):
        ctypes.c_uint64.from_address(result).value = self.stream + ordinal if kind == 2 else 0
        return 0

    def _artifact(self, variant):
        self.properties.append(variant.properties)
        return Artifact(self.code, "", 0, 0, tm.Plan(), MANIFEST.to_json())

    def _count(self, call, *arguments):
        self.python_calls += 1
        return call(*arguments)


def encoding(x):
    return "cuTensorMapEncodeTiled", 0, 2, x.data_ptr(), [40, 7], [160], [32, 8], [1, 1], (0, 3, 2, 0)


def queued(x, out, by, stream, ordinal=0):
    (bits,) = struct.unpack("Q", struct.pack("d", by))
    first = [x.data_ptr(), x.data_ptr() << 960 | 1, bits, 40, MEMORY, 8]
    second = [MEMORY + 256, out.data_ptr()]
    return [
        ("cuMemAllocFromPoolAsync", 256 + 512, POOL, stream),
        ("cuMemsetD8Async", MEMORY, 0, 256, stream),
        ("cuLaunchKernelEx", CONTEXT + ordinal, FUNCTION, [7, 1, 1, 128, 1, 1, 60_000], stream, first, [], 0),
        ("cuLaunchKernelEx", CONTEXT + ordinal, FUNCTION + 1, [40, 1, 1, 32, 1, 1, 0], stream, second, [], 0),
        ("cuMemFreeAsync", MEMORY, stream),
    ]


def with_encoding(calls, x):
    return [calls[0], encoding(x), *calls[1:]]


@with_stand_in
def test_python_and_native_code_queue_the_same(driver):
    gpu = Tensors(driver)
    x, other, out = (gpu.torch.zeros(7, 40) for _ in range(3))
    shifted(x, out, 1.5)
    assert driver.take() == [
        ("cuModuleLoadDataEx", b"the PTX", 8192),
        ("cuFuncSetAttribute", FUNCTION, 8, 60_000),
        ("cuFuncSetAttribute", FUNCTION + 1, 8, 0),
        ("cuMemPoolCreate", 1, 0, 1, 0),
        ("cuMemPoolSetAttribute", POOL, 4, 1 << 30),
        *with_encoding(queued(x, out, 1.5, 0x51), x),
    ]
    shifted(x, out, 1.5)
    driver.take()

    # Addresses, floats and the stream are read afresh, and the map is encoded only for a new address.
    gpu.stream = 0x52
    for source, is_new in ((x, True), (x, False), (other, True), (other, False)):
        shifted(source, out, -2.0)
        expected = queued(source, out, -2.0, 0x52)
        assert driver.take() == (with_encoding(expected, source) if is_new else expected)
    assert (gpu.python_calls, out._version, x._version, driver.contexts) == (2, 6, 0, [0])

    for context in (CONTEXT, CONTEXT + 5):
        driver.contexts[:] = [context]
        shifted(other, out, 3.0)
        assert (driver.take(), driver.contexts) == (queued(other, out, 3.0, 0x52), [context])
    thread = threading.Thread(target=shifted, args=(other, out, 4.0))
    thread.start()
    thread.join()
    assert (driver.take(), gpu.python_calls) == (queued(other, out, 4.0, 0x52), 2)

    # Another GPU, or another alignment, is another call.
    gpu.ordinal = 1
    for _ in range(3):
        shifted(x, out, 1.0)
        assert [each for each in driver.take() if each[0] == "cuLaunchKernelEx"] == queued(x, out, 1.0, 0x53, 1)[2:4]
    shifted(gpu.torch.zeros(281)[1:].view(7, 40), out, 1.0)
    assert (gpu.python_calls, [facts[0].align for facts in gpu.properties]) == (4, [16, 4])


@with_stand_in
def test_our_own_arrays_take_the_native_launcher_and_do_not_wait(driver):
    gpu = Tensors(driver)
    whole = DeviceArray._empty(device_for("cuda:0"), (4, 7, 40), tm.f32)
    views = [whole[index] for index in range(4)]
    for view in views:
        view.data_ptr = functools.partial(getattr, view._array, "address")
    for _ in range(2):
        shifted(*views[:2], 1.5)
    driver.take()
    with mock.patch.object(Driver, "launch", None):
        shifted(*views[2:], 2.5)
    assert (driver.take(), gpu.python_calls) == (with_encoding(queued(*views[2:], 2.5, 1), views[2]), 2)
    whole.__dlpack__(stream=1)
    whole.__dlpack__(stream=0x51)
    assert driver.take()[:2] == [("cuEventRecord", 0xE000, 1), ("cuStreamWaitEvent", 0x51, 0xE000, 0)]


@with_stand_in
def test_a_graph_is_captured_once_and_launched_on_the_current_stream(driver):
    gpu = Tensors(driver)
    x, out = gpu.torch.zeros(7, 40), gpu.torch.zeros(7, 40)
    with tm.Graph() as step:
        shifted(x, out, 1.5)
        shifted(x, out, 2.5)
    calls, work = driver.take(), lambda by, stream: [encoding(x), *queued(x, out, by, stream)[1:-1]]
    assert calls[calls.index(("cuMemAllocFromPoolAsync", 256 + 512, POOL, 1)) + 1 :] == [
        ("cuStreamCreate", 1),
        ("cuStreamBeginCapture", STREAM, 2),
        *work(1.5, STREAM),
        *work(2.5, STREAM),
        ("cuStreamEndCapture", STREAM),
        ("cuGraphInstantiateWithFlags", GRAPH, 0),
        ("cuGraphDestroy", GRAPH),
        ("cuStreamDestroy", STREAM),
    ]
    gpu.stream = 0
    step()
    assert (driver.take(), out._version) == ([("cuGraphLaunch", EXECUTABLE_GRAPH, 1)], 1)

    # The workspace is allocated and freed on the legacy stream, so another is ordered with that.
    gpu.stream = 0x51
    step()
    assert [each[:2] for each in driver.take() if "Event" not in each[0] or "Wait" in each[0]] == [
        ("cuStreamWaitEvent", 0x51),
        ("cuGraphLaunch", EXECUTABLE_GRAPH),
        ("cuStreamWaitEvent", 1),
    ]
    gpu.stream = 0xCA
    step()
    assert driver.take() == [*work(1.5, 0xCA), *work(2.5, 0xCA)]
    del step
    gc.collect()
    assert sorted(driver.take()) == [("cuGraphExecDestroy", EXECUTABLE_GRAPH), ("cuMemFreeAsync", MEMORY, 1)]

    with (
        mock.patch.dict(driver.failures, cuLaunchKernelEx=1),
        pytest.raises(tm.LaunchError, match="the launch failed"),
        tm.Graph(),
    ):
        shifted(x, out, 1.5)
    ends = [each[0] for each in driver.take() if "Capture" in each[0] or "Destroy" in each[0]]
    assert ends == ["cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphDestroy", "cuStreamDestroy"]


@with_stand_in
def test_only_code_that_waits_is_launched_as_a_dependant(driver):
    driver.version = 12030
    gpu = Tensors(driver)
    for columns, code, attributes in ((40, b"griddepcontrol.wait;", [[6, 1]]), (41, b"the PTX", [])):
        gpu.code, x = code, gpu.torch.zeros(7, columns)
        for _ in range(4):
            shifted(x, x.clone(), 1.0)
            assert [each[6] for each in driver.take() if each[0] == "cuLaunchKernelEx"] == [attributes] * 2
    assert gpu.python_calls < 5


@with_stand_in
def test_failures_are_reported_once_and_leak_nothing(driver):
    gpu = Tensors(driver)
    x, out = gpu.torch.zeros(7, 40), gpu.torch.zeros(7, 40)
    for is_native in (False, True):
        for name, status, message, last in (
            ("cuMemAllocFromPoolAsync", 2, "out of memory", []),
            (
                "cuLaunchKernelEx",
                700,
                "the launch failed: CUDA_ERROR_ILLEGAL_ADDRESS",
                [("cuMemFreeAsync", MEMORY, 0x51)],
            ),
        ):
            for _ in range(2 if is_native else 0):
                shifted(x, out, 1.0)
            before = gpu.python_calls
            driver.take()
            with (
                mock.patch.dict(driver.failures, {name: status}),
                pytest.raises(tm.LaunchError, match=f"kernel shifted on cuda:0: .*{message}") as caught,
            ):
                shifted(x, out, 1.0)
            assert caught.value.location.file == __file__ and (gpu.python_calls == before) == is_native
            assert [each for each in driver.take() if each[0] == "cuMemFreeAsync"] == last and driver.contexts == [0]
    with pytest.raises(tm.ArgumentError, match="requires a gradient"):
        shifted(x, gpu.torch.zeros(7, 40, requires_grad=True), 1.0)

    if (child := os.fork()) == 0:
        driver.failures = dict.fromkeys(("cuInit", "cuCtxGetCurrent"), 3)
        try:
            shifted(x, out, 1.0)
        except tm.TargetError as error:
            os._exit(0 if "child of a fork" in error.cause else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@with_stand_in
def test_a_gpu_with_no_memory_pools(driver):
    driver.attributes[115] = 0
    driver.failures = dict.fromkeys(("cuMemPoolCreate", "cuMemAllocFromPoolAsync", "cuMemFreeAsync"), 801)
    gpu = Tensors(driver)
    x, out = gpu.torch.zeros(7, 40), gpu.torch.zeros(7, 40)
    work = [encoding(x), *queued(x, out, 1.5, 0x51)[1:-1]]
    for _ in range(4):
        shifted(x, out, 1.5)
        assert driver.take()[-7:] == [("cuMemAlloc", 768), *work, ("cuStreamSynchronize", 0x51), ("cuMemFree", MEMORY)]
    gpu.stream = 0xCA
    with pytest.raises(tm.LaunchError, match=r"no memory pools, so .* cannot be captured"):
        shifted(x, out, 1.5)
    assert driver.take() == []


@with_stand_in
def test_exports_on_a_later_gpu_with_less_shared_memory(driver):
    driver.attributes |= {75: 8, 76: 9, 97: 99 << 10}
    a, b, c = (tm.empty((4096, 4096), dtype) for dtype in (tm.f16, tm.f16, tm.f32))
    with tempfile.NamedTemporaryFile() as file:
        matmul.compile(a, b, c, target="cuda:sm_80").export(file.name)
        assert "sm_80" in repr(tm.load_kernel(file.name))
        large = matmul.using(tm.Plan(tile_sizes=(128, 128, 64), pipeline_stages=4))
        large.compile(a, b, c, target="cuda:sm_87").export(file.name)
        with pytest.raises(tm.TargetError, match=r"cannot be used here: .* shared memory, and this sm_89 has 101,376"):
            tm.load_kernel(file.name)


@with_stand_in
def test_the_rest_of_the_driver(driver):
    driver.failures["cuInit"] = 100
    with pytest.raises(tm.TargetError, match="there is no GPU"), tm.target("cuda"):
        pass
    driver.failures.clear()
    with (
        mock.patch.dict(driver.attributes, {75: 7, 76: 5}),
        pytest.raises(tm.TargetError, match="GPU 0 is sm_75, and tilemlir needs sm_80"),
        tm.target("cuda"),
    ):
        pass
    with pytest.raises(tm.TargetError, match="sm_100 cannot run on this GPU, an sm_90"), tm.target("cuda:sm_100"):
        pass

    gpu = Driver(1)
    assert gpu.gpu == find_gpu("sm_90")
    with gpu.entered():
        assert Driver.current_ordinal() == 1
        assert [gpu.is_capturing(stream) for stream in (0xCA, 1)] == [True, False]
        gpu.copy(1 << 47, 1 << 46, 1 << 33, 2)
        gpu.order(7, after=1)
        assert gpu.time(lambda: None, 7) == 0.25
        gpu.tensor_map(4096, 2, [1000], [], [64], 0)
    assert driver.take() == [
        ("cuMemcpyAsync", 1 << 47, 1 << 46, 1 << 33, 2),
        ("cuEventRecord", 0xE000, 1),
        ("cuStreamWaitEvent", 7, 0xE000, 0),
        ("cuEventDestroy", 0xE000),
        ("cuEventRecord", 0xE001, 7),
        ("cuEventRecord", 0xE002, 7),
        ("cuStreamSynchronize", 7),
        ("cuEventDestroy", 0xE002),
        ("cuEventDestroy", 0xE001),
        ("cuTensorMapEncodeTiled", 0, 1, 4096, [1000], [], [64], [1], (0, 0, 2, 0)),
    ]


def test_missing_bindings_are_named():
    source = """
        import sys, pytest, tilemlir as tm
        sys.modules["cuda"] = None
        with pytest.raises(tm.TargetError, match=r"install tilemlir.cuda."), tm.target("cuda"):
            pass
    """
    run_python(source)


@pytest.mark.skipif(not importlib.util.find_spec("cuda"), reason="needs cuda-bindings")
def test_a_missing_driver_or_gpu_is_named():
    source = """
        import pytest, tilemlir as tm
        with pytest.raises(tm.TargetError, match="NVIDIA driver") as caught, tm.target("cuda"):
            pass
        assert caught.value.location.file == "<string>"
    """
    run_python(source, CUDA_VISIBLE_DEVICES="")


def test_pytorch_has_the_function_that_gives_its_stream():
    import torch  # noqa: F401

    stream = ctypes.c_uint64(1)
    find = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_void_p)
    assert find(pytorch.current_stream_function())(1, 0, ctypes.addressof(stream)) == 0 and stream.value == 0
