"""A CUDA stream as a `Queue`, and the stream that a call belongs on."""

import contextlib
import os
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence

from tilemlir.runtime import cupy_arrays, tensors
from tilemlir.runtime.array import Kind
from tilemlir.runtime.cuda.driver import Driver
from tilemlir.runtime.cuda.layout import LEGACY_STREAM
from tilemlir.runtime.gpu.manifest import DeviceKernel, Manifest

THREAD_STREAM = 2
TENSOR_MAP_BYTES = 128
# The first of these that a call has gives its stream. Other libraries were told to expect the legacy one.
_LIBRARIES = {"torch": tensors, "cupy": cupy_arrays, "own": None, "other": None}


class Graph:
    def __init__(self, driver: Driver, handle: int, enqueue: Callable[["Stream"], None]) -> None:
        self.handle, self.enqueue = handle, enqueue
        weakref.finalize(self, _destroy, driver, handle, os.getpid()).atexit = False


def _destroy(driver: Driver, graph: int, process: int) -> None:
    if os.getpid() == process:
        with driver.entered():
            driver.destroy_graph(graph)


class Stream:
    def __init__(self, driver: Driver, handle: int, functions: Callable[[bytes, Manifest], Sequence[int]]) -> None:
        self.gpu, self._driver, self._handle, self._functions = driver.gpu, driver, handle, functions

    def allocate(self, size: int) -> int:
        return self._driver.allocate(size, self._handle)

    def free(self, address: int) -> None:
        self._driver.free(address, self._handle)

    def copy(self, target: int, source: int, size: int) -> None:
        self._driver.copy(target, source, size, self._handle)

    def download(self, target: int, source: int, size: int) -> None:
        self.copy(target, source, size)
        self.synchronize()

    upload = download

    def zero(self, address: int, size: int) -> None:
        self._driver.zero(address, size, self._handle)

    def functions(self, code: bytes, manifest: Manifest) -> Sequence[int]:
        return self._functions(code, manifest)

    def launch(self, function: int, kernel: DeviceKernel, blocks: int, words: Sequence[int]) -> None:
        """The word of a tensor map has all its bytes."""
        sizes = (TENSOR_MAP_BYTES if each.kind == "tensor_map" else 8 for each in kernel.parameters)
        parameters = [word.to_bytes(size, "little") for word, size in zip(words, sizes, strict=True)]
        self._driver.launch(function, blocks, kernel.lanes, kernel.shared_bytes, self._handle, parameters)

    def record(self, enqueue: Callable[["Stream"], None]) -> Graph:
        handle = self._driver.capture(lambda stream: enqueue(Stream(self._driver, stream, self._functions)))
        return Graph(self._driver, handle, enqueue)

    def replay(self, recording: Graph) -> None:
        """Another library's capture takes launches, but no graph."""
        if self._handle != LEGACY_STREAM and self._driver.is_capturing(self._handle):
            recording.enqueue(self)
        else:
            self._driver.launch_graph(recording.handle, self._handle)

    def submit(self) -> None:
        """The driver does by itself."""

    def synchronize(self) -> None:
        self._driver.synchronize(self._handle)

    def time(self, enqueue: Callable[[], None]) -> float:
        return self._driver.time(enqueue, self._handle)


@contextlib.contextmanager
def stream_of(kinds: Collection[Kind], driver: Driver, ordinal: int) -> Iterator[int]:
    """Enters the device. Work that is queued inside comes after each library's earlier work, and before its later."""
    with driver.entered():
        if not kinds:
            yield THREAD_STREAM
            return
        libraries = [library for kind, library in _LIBRARIES.items() if kind in kinds]
        streams = [0 if library is None else library.current_stream(ordinal) for library in libraries]
        stream, *others = dict.fromkeys(each or LEGACY_STREAM for each in streams)
        # A graph cannot depend on work outside it.
        if not (others or "other" in kinds) or driver.is_capturing(stream):
            yield stream
            return
        for other in others:
            driver.order(stream, after=other)
        yield stream
        for other in others:
            driver.order(other, after=stream)
        if "other" in kinds:
            # DLPack has no way to tell an owner of our work. It may read or free the array on any stream.
            driver.synchronize(stream)
