"""A Metal command queue as the runtime's `Queue`."""

import contextlib
import ctypes
import struct
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilemlir.errors import LaunchError, TargetError
from tilemlir.hardware.metal import ADDRESS_KINDS, SIMDGROUP_LANES, WORDS_SLOT
from tilemlir.runtime.gpu.derived import derived_words
from tilemlir.runtime.gpu.manifest import DeviceKernel, Manifest
from tilemlir.runtime.metal.framework import Framework
from tilemlir.runtime.metal.memory import Memory

# On macOS, the offsets and the size of a blit are multiples of this.
_BLIT_ALIGNMENT = 4


class MetalQueue:
    """Metal orders the commands that use one buffer, and the host waits before it touches a buffer that one uses."""

    def __init__(self, framework: Framework) -> None:
        self.gpu = framework.gpu
        self._framework, self._memory = framework, Memory(framework)
        # A Python thread has no pool that is ever drained, so every command buffer would stay for good.
        self._pool = framework.objc.autorelease_pool
        self._queue = framework.device.newCommandQueue()
        if self._queue is None:
            raise TargetError(f"Metal gives no command queue for {self.gpu.name}")
        self._pipelines: dict[bytes, list[Any]] = {}
        self._open: Any = None
        """The command buffer that is being filled."""
        self._committed: deque[Any] = deque()
        self._busy: set[int] = set()
        """The starts of the allocations that unfinished commands may use."""
        self._timed: list[Any] | None = None

    def allocate(self, size: int) -> int:
        with self._pool():
            return self._memory.allocate(size)

    def free(self, address: int) -> None:
        self._memory.free(address)

    def upload(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(self._for_the_host(target, size), source, size)

    def download(self, target: int, source: int, size: int) -> None:
        self.synchronize()
        ctypes.memmove(target, self._for_the_host(source, size), size)

    def copy(self, target: int, source: int, size: int) -> None:
        if (target | source | size) % _BLIT_ALIGNMENT or not size:
            ctypes.memmove(self._for_the_host(target, size), self._for_the_host(source, size), size)
            return
        places = (*self._for_the_gpu(source, size), *self._for_the_gpu(target, size))
        with self._encoder(lambda commands: commands.blitCommandEncoder()) as encoder:
            encoder.copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size_(*places, size)

    def zero(self, address: int, size: int) -> None:
        buffer, offset = self._for_the_gpu(address, size)
        with self._encoder(lambda commands: commands.blitCommandEncoder()) as encoder:
            encoder.fillBuffer_range_value_(buffer, (offset, size), 0)

    def functions(self, code: bytes, manifest: Manifest) -> Sequence[Any]:
        if code not in self._pipelines and manifest.kernels:
            with self._pool():
                data = self._framework.dispatch.dispatch_data_create(code, len(code), None, None)
                library, error = self._framework.device.newLibraryWithData_error_(data, None)
                if library is None:
                    raise LaunchError(f"Metal cannot load the compiled library: {_described(error)}")
                self._pipelines[code] = [self._pipeline(library, kernel) for kernel in manifest.kernels]
        return self._pipelines.get(code, ())

    def launch(self, function: Any, kernel: DeviceKernel, blocks: int, words: Sequence[int]) -> None:
        passed, buffers = [*words, *derived_words(kernel.derived, words)] or [0], []
        for place, parameter in enumerate(kernel.parameters):
            if parameter.kind in ADDRESS_KINDS:
                buffer, passed[place] = self._for_the_gpu(words[place])
                buffers.append(buffer)
        packed = struct.pack(f"<{len(passed)}Q", *passed)
        with self._encoder(lambda commands: commands.computeCommandEncoder()) as encoder:
            encoder.setComputePipelineState_(function)
            encoder.setBytes_length_atIndex_(packed, len(packed), WORDS_SLOT)
            for slot, buffer in enumerate(buffers, WORDS_SLOT + 1):
                encoder.setBuffer_offset_atIndex_(buffer, 0, slot)
            encoder.dispatchThreadgroups_threadsPerThreadgroup_((blocks, 1, 1), (kernel.lanes, 1, 1))

    def record(self, enqueue: Callable[["MetalQueue"], None]) -> Callable[["MetalQueue"], None]:
        """A command buffer runs only once, so each replay encodes another."""
        return enqueue

    def replay(self, recording: Callable[["MetalQueue"], None]) -> None:
        recording(self)

    def submit(self) -> None:
        if self._timed is None:
            self._commit()
            self._retire(waits=False)

    def synchronize(self) -> None:
        self._commit()
        self._retire(waits=True)

    def time(self, enqueue: Callable[[], None]) -> float:
        """The GPU starts only when all is queued, so the host's speed is no part of the result."""
        self.synchronize()
        timed = self._timed = []
        try:
            enqueue()
            self.synchronize()
        finally:
            self._timed = None
        return float(sum(each.GPUEndTime() - each.GPUStartTime() for each in timed))

    def _pipeline(self, library: Any, kernel: DeviceKernel) -> Any:
        function = library.newFunctionWithName_(kernel.symbol)
        if function is None:
            raise LaunchError(f"Metal finds no kernel {kernel.symbol} in the compiled library")
        pipeline, error = self._framework.device.newComputePipelineStateWithFunction_error_(function, None)
        if pipeline is None:
            raise LaunchError(f"Metal cannot compile {kernel.symbol} for {self.gpu.name}: {_described(error)}")
        if (width := pipeline.threadExecutionWidth()) != SIMDGROUP_LANES:
            cause = f"the metal target cannot run on {self.gpu.name}, whose simdgroups have {width} lanes"
            raise TargetError(f"{cause}, not {SIMDGROUP_LANES}")
        if (most := pipeline.maxTotalThreadsPerThreadgroup()) < kernel.lanes:
            cause = f"{kernel.symbol} has {kernel.lanes} lanes a block, and {self.gpu.name} runs at most {most} of it"
            raise LaunchError(f"{cause}: pin a smaller block_size in a tm.Plan")
        return pipeline

    def _for_the_host(self, address: int, size: int) -> int:
        allocation, offset = self._memory.find(address, size)
        if allocation.start in self._busy:
            self.synchronize()
        return allocation.host_address + offset

    def _for_the_gpu(self, address: int, size: int = 0) -> tuple[Any, int]:
        allocation, offset = self._memory.find(address, size)
        self._busy.add(allocation.start)
        return allocation.buffer, offset

    @contextlib.contextmanager
    def _encoder(self, create: Callable[[Any], Any]) -> Iterator[Any]:
        """Each command has its own, since Metal aborts the process if one is released before it is ended."""
        with self._pool():
            if self._open is None:
                self._open = self._queue.commandBuffer()
            encoder = None if self._open is None else create(self._open)
            if encoder is None:
                raise LaunchError(f"Metal takes no more commands for {self.gpu.name}")
            try:
                yield encoder
            finally:
                encoder.endEncoding()

    def _commit(self) -> None:
        commands, self._open = self._open, None
        if commands is not None:
            with self._pool():
                commands.commit()
            self._committed.append(commands)
            if self._timed is not None:
                self._timed.append(commands)

    def _retire(self, waits: bool) -> None:
        metal, failures = self._framework.metal, []
        with self._pool():
            while self._committed:
                if waits:
                    self._committed[0].waitUntilCompleted()
                status = self._committed[0].status()
                if status == metal.MTLCommandBufferStatusError:
                    failures.append(_described(self._committed[0].error()))
                elif status != metal.MTLCommandBufferStatusCompleted:
                    break
                self._committed.popleft()
        if not self._committed:
            self._busy.clear()
        if failures:
            raise LaunchError(f"work on {self.gpu.name} failed: {failures[0]}")


def _described(error: Any) -> str:
    return "it gives no reason" if error is None else str(error.localizedDescription())
