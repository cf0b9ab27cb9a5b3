"""The only code that calls the CUDA driver. Addresses, streams and handles are plain integers."""

import array
import contextlib
import ctypes
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilemlir.errors import Error, LaunchError, TargetError
from tilemlir.hardware.cuda import LEAST_CAPABILITY, Gpu
from tilemlir.runtime.caller import caller_location

_TENSOR_MAP_BYTES = 128
# The driver's numbers for unsigned elements of each size, and for each width of swizzle.
TENSOR_MAP_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
TENSOR_MAP_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
TENSOR_MAP_PROMOTION = 2  # The L2 cache fetches 128 bytes at a time.

_LEAST_VERSION = 12000
# The first whose graphs keep programmatic dependent launches.
_OVERLAPPING_VERSION = 12030
# The `CUlaunchAttribute` that allows one: its number, and the value 1.
_OVERLAP_ATTRIBUTE = (ctypes.c_uint64 * 9)(6, 1)
_LOG_BYTES = 8192
_KEPT_BYTES = 1 << 30
_ADVICE = {
    "CUDA_ERROR_OUT_OF_MEMORY": "the GPU is out of memory",
    "CUDA_ERROR_NO_DEVICE": "there is no GPU, or CUDA_VISIBLE_DEVICES hides it",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "update the NVIDIA driver",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA does not work in the child of a fork: start processes with 'spawn'",
    "CUDA_ERROR_ILLEGAL_ADDRESS": "earlier work on this GPU may be the cause, and the process cannot use it again",
    "CUDA_ERROR_LAUNCH_FAILED": "earlier work on this GPU may be the cause, and the process cannot use it again",
    "CUDA_ERROR_ASSERT": "earlier work on this GPU is the cause, and the process cannot use it again",
}


class Driver:
    """One GPU, through its primary context, which PyTorch, CuPy and JAX use too.

    All methods but `current_ordinal` are called inside `entered`. Those with a stream only queue their work, except
    that `free` waits for it on a GPU with no memory pools.
    """

    gpu: Gpu
    context: int

    def __init__(self, ordinal: int) -> None:
        cuda = self._cuda = _initialised()
        self._ordinal = ordinal
        opening = f"GPU {ordinal} cannot be opened"
        device = _checked(cuda.cuDeviceGet(ordinal), opening, TargetError)

        def ask(name: str) -> int:
            attribute = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_checked(cuda.cuDeviceGetAttribute(attribute, device), opening, TargetError))

        capability = 10 * ask("COMPUTE_CAPABILITY_MAJOR") + ask("COMPUTE_CAPABILITY_MINOR")
        if capability < LEAST_CAPABILITY:
            cause = f"GPU {ordinal} is sm_{capability}, and tilemlir needs sm_{LEAST_CAPABILITY} (Ampere) or later"
            raise TargetError(cause, caller_location())
        sizes = map(ask, ("MULTIPROCESSOR_COUNT", "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", "L2_CACHE_SIZE"))
        self.gpu = Gpu(f"sm_{capability}", capability, *sizes)
        self._may_overlap = _checked(cuda.cuDriverGetVersion(), opening, TargetError) >= _OVERLAPPING_VERSION
        self._waits: dict[int, bool] = {}
        """For each module and function: whether its code waits for the kernel before it, and so may start early."""
        self._has_pools = bool(ask("MEMORY_POOLS_SUPPORTED"))
        with self._beside_captures():
            self.context = int(_checked(cuda.cuDevicePrimaryCtxRetain(device), opening, TargetError))

    @staticmethod
    def current_ordinal() -> int:
        """The GPU of this thread's context, or the first."""
        cuda = _initialised()
        status, context = cuda.cuCtxGetCurrent()
        if status or not int(context or 0):  # To ask for the device then is an error, which compute-sanitizer reports.
            return 0
        status, device = cuda.cuCtxGetDevice()
        return 0 if status else int(device)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Makes this GPU's context the thread's, and then puts the caller's back."""
        cuda = self._cuda
        if int(_checked(cuda.cuCtxGetCurrent(), "the GPU cannot be used") or 0) == self.context:
            yield
            return
        _checked(cuda.cuCtxPushCurrent(self.context), "the GPU cannot be used")
        try:
            yield
        finally:
            cuda.cuCtxPopCurrent()

    def load(self, code: bytes) -> int:
        """The module that the driver compiles from PTX."""
        cuda, log = self._cuda, bytearray(_LOG_BYTES)
        options = [cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        with self._beside_captures():
            result = cuda.cuModuleLoadDataEx(code + b"\0", 2, options, [log, _LOG_BYTES])
        report = log.partition(b"\0")[0].decode(errors="replace").strip()
        module = int(_checked(result, "compiled code could not be loaded" + (f" ({report})" if report else "")))
        self._waits[module] = self._may_overlap and b"griddepcontrol.wait;" in code
        return module

    def function(self, module: int, name: str, shared_bytes: int) -> int:
        """An entry point, which may then be launched with that much dynamic shared memory."""
        cuda, failure = self._cuda, "compiled code could not be loaded"
        with self._beside_captures():
            function = _checked(cuda.cuModuleGetFunction(module, name.encode()), failure)
            limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _checked(cuda.cuFuncSetAttribute(function, limit, shared_bytes), failure)
        self._waits[int(function)] = self._waits[module]
        return int(function)

    def configuration(self, function: int, blocks: int, lanes: int, shared_bytes: int, stream: int = 0) -> list[int]:
        """The words of a `CUlaunchConfig`."""
        shape = blocks | 1 << 32, 1 | lanes << 32, 1 | 1 << 32
        return [*shape, shared_bytes, stream, ctypes.addressof(_OVERLAP_ATTRIBUTE), self._waits[function]]

    def launch(
        self, function: int, blocks: int, lanes: int, shared_bytes: int, stream: int, parameters: Sequence[bytes]
    ) -> None:
        """`parameters` has the bytes of each of the function's."""
        joined = b"".join(parameters)
        memory = ctypes.create_string_buffer(joined, len(joined))
        starts = itertools.accumulate(map(len, parameters), initial=ctypes.addressof(memory))
        pointers = (ctypes.c_uint64 * (len(parameters) + 1))(*starts)
        words = array.array("Q", self.configuration(function, blocks, lanes, shared_bytes, stream))
        configuration = self._cuda.CUlaunchConfig(words.buffer_info()[0])
        _checked(
            self._cuda.cuLaunchKernelEx(configuration, function, ctypes.addressof(pointers), 0), "the launch failed"
        )

    def tensor_map(
        self, address: int, size: int, extents: Sequence[int], strides: Sequence[int], box: Sequence[int], swizzle: int
    ) -> bytes:
        """For elements of `size` bytes. The contiguous axis is first; `strides` has the others', in bytes."""
        rank, memory = len(extents), ctypes.create_string_buffer(2 * _TENSOR_MAP_BYTES)
        result = ctypes.addressof(memory) + -ctypes.addressof(memory) % _TENSOR_MAP_BYTES
        wide, narrow = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
        lists = (wide(*extents), wide(*strides), narrow(*box), narrow(*[1] * rank))
        modes = (0, TENSOR_MAP_SWIZZLES[swizzle], TENSOR_MAP_PROMOTION, 0)  # No interleaving, and a fill of zeros.
        status = self._encode_tiled(result, TENSOR_MAP_TYPES[size], rank, address, *lists, *modes)
        check(status, f"no tensor map describes the extents {list(extents)} with the strides {list(strides)}")
        return ctypes.string_at(result, _TENSOR_MAP_BYTES)

    @functools.cached_property
    def _encode_tiled(self) -> Callable[..., int]:
        """The bindings' own wrapper does not align its result to 64 bytes, as the driver asks."""
        pointer, number = ctypes.c_void_p, ctypes.c_int
        return self._bound("cuTensorMapEncodeTiled", pointer, number, number, *[pointer] * 5, *[number] * 4)

    @functools.cached_property
    def pool(self) -> int:
        """Ours, so that it can keep freed memory without changing how other libraries' pool behaves.

        It is 0 on a GPU that has no pools, such as a vGPU slice.
        """
        if not self._has_pools:
            return 0
        cuda, failure = self._cuda, "the GPU's memory pool cannot be made"
        properties = cuda.CUmemPoolProps()
        properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self._ordinal
        with self._beside_captures():
            pool = _checked(cuda.cuMemPoolCreate(properties), failure)
            threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            _checked(cuda.cuMemPoolSetAttribute(pool, threshold, cuda.cuuint64_t(_KEPT_BYTES)), failure)
        return int(pool)

    def allocate(self, size: int, stream: int) -> int:
        """At least 1 byte, aligned to 256."""
        if self.pool:
            result = self._cuda.cuMemAllocFromPoolAsync(size, self.pool, stream)
        elif self.is_capturing(stream):
            cause = "this GPU has no memory pools, so work that allocates memory cannot be captured in a graph"
            raise LaunchError(cause, caller_location())
        else:
            with self._beside_captures():
                result = self._cuda.cuMemAlloc(size)
        return int(_checked(result, f"{size:,} bytes cannot be allocated"))

    def free(self, address: int, stream: int) -> None:
        """It fails only after another call has, so it reports nothing."""
        with self._beside_captures():
            if self._has_pools:
                self._cuda.cuMemFreeAsync(address, stream)
            else:
                self._cuda.cuStreamSynchronize(stream)
                self._cuda.cuMemFree(address)

    def zero(self, address: int, size: int, stream: int) -> None:
        _checked(self._cuda.cuMemsetD8Async(address, 0, size, stream), "the GPU's memory cannot be cleared")

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Between any memories. That of the host must stay as it is until `synchronize`."""
        _checked(self._cuda.cuMemcpyAsync(target, source, size, stream), "a copy to or from the GPU failed")

    def synchronize(self, stream: int) -> None:
        _checked(self._cuda.cuStreamSynchronize(stream), "the work on the GPU failed")

    def order(self, stream: int, after: int) -> None:
        """Makes later work on `stream` wait for what is on `after` now."""
        with self._event(self._cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING) as event:
            _checked(self._cuda.cuEventRecord(event, after), "two streams cannot be ordered")
            _checked(self._cuda.cuStreamWaitEvent(stream, event, 0), "two streams cannot be ordered")

    def is_capturing(self, stream: int) -> bool:
        """Whether work on the stream would go into a graph, or break the capture of one."""
        status, capture = self._cuda.cuStreamIsCapturing(stream)
        return status == self._cuda.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT or bool(not status and capture)

    def capture(self, run: Callable[[int], None]) -> int:
        """An executable graph of what `run` queues on the stream that it is given."""
        cuda, failure = self._cuda, "the graph cannot be recorded"
        with self._beside_captures(), contextlib.ExitStack() as stack:
            # The legacy stream, on which the garbage collector frees, cannot be used beside a blocking one's capture.
            stream = _checked(cuda.cuStreamCreate(int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)), failure)
            stack.callback(cuda.cuStreamDestroy, stream)
            relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            _checked(cuda.cuStreamBeginCapture(stream, relaxed), failure)
            try:
                run(int(stream))
            finally:
                if not (ended := cuda.cuStreamEndCapture(stream))[0]:
                    stack.callback(cuda.cuGraphDestroy, ended[1])
            return int(_checked(cuda.cuGraphInstantiate(_checked(ended, failure), 0), failure))

    def launch_graph(self, graph: int, stream: int) -> None:
        _checked(self._cuda.cuGraphLaunch(graph, stream), "the launch of a graph failed")

    def destroy_graph(self, graph: int) -> None:
        """One that is running finishes first."""
        with self._beside_captures():
            self._cuda.cuGraphExecDestroy(graph)

    def time(self, run: Callable[[], None], stream: int) -> float:
        """The seconds that the GPU takes for what `run` queues."""
        cuda, flags = self._cuda, self._cuda.CUevent_flags.CU_EVENT_DEFAULT
        with self._event(flags) as start, self._event(flags) as end:
            _checked(cuda.cuEventRecord(start, stream), "the GPU cannot be timed")
            run()
            _checked(cuda.cuEventRecord(end, stream), "the GPU cannot be timed")
            self.synchronize(stream)
            milliseconds = ctypes.c_float()
            check(self._elapsed_time(ctypes.byref(milliseconds), int(start), int(end)), "the GPU cannot be timed")
            return milliseconds.value / 1000

    @functools.cached_property
    def _elapsed_time(self) -> Callable[..., int]:
        """Version 13 of the bindings asks for the form that CUDA 12.8 added, which older drivers lack."""
        return self._bound("cuEventElapsedTime", *[ctypes.c_void_p] * 3)

    def _bound(self, name: str, *parameters: Any) -> Callable[..., int]:
        if not (address := self.address_of(name)):
            raise TargetError(f"this NVIDIA driver has no {name}: update it", caller_location())
        return ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(address)

    def address_of(self, name: str) -> int:
        """One of the driver's C functions, as CUDA 12.0 declares it. 0 sends every launch through Python."""
        status, address, _ = self._cuda.cuGetProcAddress(name.encode(), _LEAST_VERSION, 0)
        return 0 if status else int(address or 0)

    @contextlib.contextmanager
    def _event(self, flags: Any) -> Iterator[Any]:
        event = _checked(self._cuda.cuEventCreate(int(flags)), "the GPU cannot be used")
        try:
            yield event
        finally:
            self._cuda.cuEventDestroy(event)

    @contextlib.contextmanager
    def _beside_captures(self) -> Iterator[None]:
        """Allows calls that the driver would otherwise refuse while any graph is being captured."""
        relaxed = self._cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        status, previous = self._cuda.cuThreadExchangeStreamCaptureMode(relaxed)
        try:
            yield
        finally:
            if not status:
                self._cuda.cuThreadExchangeStreamCaptureMode(previous)


def check(status: int, failure: str) -> None:
    """Raises the error for a status that native code got from the driver."""
    _checked((_initialised().CUresult(status),), failure)


def _checked(result: tuple[Any, ...], failure: str, kind: type[Error] = LaunchError) -> Any:
    """The value in what a call gave, after its status."""
    if result[0]:
        name = result[0].name
        raise kind(f"{failure}: {name}" + (f" ({_ADVICE[name]})" if name in _ADVICE else ""), caller_location())
    return result[-1]


@functools.cache
def _initialised() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        cause = "the cuda target needs the package cuda-bindings: install tilemlir[cuda]"
        raise TargetError(cause, caller_location()) from None
    try:
        result = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        cause = f"the cuda target needs the NVIDIA driver, which cannot be loaded: {error}"
        raise TargetError(cause, caller_location()) from None
    _checked(result, "the NVIDIA driver cannot be started", TargetError)
    if (version := _checked(driver.cuDriverGetVersion(), "the NVIDIA driver failed", TargetError)) < _LEAST_VERSION:
        cause = f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}: update it to 12.0 or later"
        raise TargetError(cause, caller_location())
    return driver


os.register_at_fork(after_in_child=_initialised.cache_clear)
