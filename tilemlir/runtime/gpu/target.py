"""A kind of GPU as a `Target`."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from tilemlir.errors import TargetError
from tilemlir.language.trace import Interface
from tilemlir.runtime.array import HOST
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.gpu.arguments import ALIGNMENT
from tilemlir.runtime.gpu.device import Device, QueueDevice, kinds_on_device
from tilemlir.runtime.gpu.device_array import DeviceArray
from tilemlir.runtime.gpu.launch import Executable, Launch
from tilemlir.runtime.gpu.queue import Queue
from tilemlir.runtime.gpu.staging import Staging
from tilemlir.runtime.lock import COMPILER_LOCK
from tilemlir.runtime.variant import ArgumentProperties

# Clearing this many times the last cache empties it, and keeps the GPU busy while Python queues the launch.
_FLUSHES = 4
_USUAL_CACHE_BYTES = 8 << 20


class _Trial:
    def __init__(self, queue: Queue, staging: Staging, filler: int, filler_bytes: int) -> None:
        self.call = staging.call
        self._queue, self._staging, self._filler, self._filler_bytes = queue, staging, filler, filler_bytes

    def time(self, launch: Launch) -> float:
        job = launch.job
        self._staging.refresh()
        self._queue.zero(self._filler, self._filler_bytes)
        return self._queue.time(lambda: launch.enqueue(job, self._queue))


class GpuTarget(ABC):
    alignment = ALIGNMENT
    executable = staticmethod(Executable)
    array_type = DeviceArray

    def __init__(
        self,
        name: str,
        find_gpu: Callable[[str], Any],
        default_gpu: Callable[[], Any],
        why_not_runnable: Callable[[Any, Any], str | None],
    ) -> None:
        """`default_gpu` gives what the bare name compiles for where no GPU is present. `why_not_runnable` takes the
        GPU that code was compiled for, and the one that is present.
        """
        self.name = name
        self._find_gpu, self._default_gpu, self._why_not_runnable = find_gpu, default_gpu, why_not_runnable

    @abstractmethod
    def device(self, arrays_device: str) -> Device:
        """The GPU that arrays are on, or that host arrays would go to."""

    def machine(self, hardware: str | None, device: str) -> Any:
        try:
            return self.device(device).gpu if hardware is None else self._find_gpu(hardware)
        except TargetError as error:
            if hardware is None and device == HOST:
                return self._default_gpu()  # Compiling needs no GPU. Running will say what is missing.
            raise TargetError(error.cause, caller_location()) from None

    def has_f64(self, machine: Any) -> bool:
        return bool(getattr(machine, "floats", 64 if self.name == "cuda" else 32) & 64)

    def require_runnable(self, machine: Any, device: str) -> None:
        present = self.device(device).gpu
        if machine != present and (reason := self._why_not_runnable(machine, present)):
            raise TargetError(reason, caller_location())

    def launch(
        self, executable: Executable, trace: Interface, call: Call, scratch_shapes: Sequence[tuple[int, ...]]
    ) -> Launch:
        return Launch(self.device(call.device), executable, trace, call, scratch_shapes)

    @contextlib.contextmanager
    def trial(self, call: Call, properties: Sequence[ArgumentProperties], written: Collection[int]) -> Iterator[_Trial]:
        device = self.device(call.device)
        with device.queue_for(
            kinds_on_device(call), waits="a kernel cannot be tuned while a graph is being captured"
        ) as queue:
            size = _FLUSHES * getattr(device.gpu, "l2_bytes", _USUAL_CACHE_BYTES)
            filler = queue.allocate(size)
            try:
                with Staging(queue, call, properties, written) as staging:
                    yield _Trial(queue, staging, filler, size)
            finally:
                queue.free(filler)


class QueueTarget(GpuTarget):
    """One that uses a single GPU, through a single queue."""

    def __init__(
        self,
        name: str,
        open_queue: Callable[[], Queue],
        find_gpu: Callable[[str], Any],
        default_gpu: Callable[[], Any],
        why_not_runnable: Callable[[Any, Any], str | None],
    ) -> None:
        """`open_queue` raises a `TargetError` that says what is missing. The child of a fork calls it again."""
        super().__init__(name, find_gpu, default_gpu, why_not_runnable)
        self._open_queue = open_queue
        self.opened: dict[int, QueueDevice] = {}
        """By the process that did."""

    def device(self, arrays_device: str) -> Device:
        if (process := os.getpid()) not in self.opened:
            with COMPILER_LOCK:
                try:
                    if process not in self.opened:
                        self.opened[process] = QueueDevice(f"{self.name}:0", self._open_queue())
                except TargetError as error:
                    raise TargetError(error.cause, caller_location()) from None
        return self.opened[process]
