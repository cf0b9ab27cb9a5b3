"""A GPU that this process has opened."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

from tilemlir.runtime.array import HOST, Kind
from tilemlir.runtime.call import Call
from tilemlir.runtime.gpu.arguments import Arguments
from tilemlir.runtime.gpu.job import Job
from tilemlir.runtime.gpu.manifest import Manifest
from tilemlir.runtime.gpu.queue import Queue

OWN: frozenset[Kind] = frozenset(["own"])


def kinds_on_device(call: Call) -> frozenset[Kind]:
    return frozenset(array.kind for array in call.arrays.values() if array.device != HOST)


class Device(ABC):
    name: str
    """As its arrays have it: "cuda:0"."""
    gpu: Any

    @abstractmethod
    def queue_for(self, kinds: Collection[Kind] = OWN, waits: str = "") -> contextlib.AbstractContextManager[Queue]:
        """The queue for work on the device's arrays of these kinds. With none, it is on copies of host arrays.

        `waits` says why the caller will wait for the GPU, for the error where that is not possible.
        """

    @abstractmethod
    def job(self, code: bytes, manifest: Manifest, arguments: Arguments) -> Job: ...

    @abstractmethod
    def release(self, address: int) -> None:
        """Frees an array's memory. The garbage collector may call it at any time."""


class QueueDevice(Device):
    """One whose work all goes through a single queue, which threads take turns at."""

    def __init__(self, name: str, queue: Queue) -> None:
        self.name, self.gpu, self._queue = name, queue.gpu, queue
        self._lock = threading.RLock()
        self._released: deque[int] = deque()

    @contextlib.contextmanager
    def queue_for(self, kinds: Collection[Kind] = OWN, waits: str = "") -> Iterator[Queue]:
        with self._lock:
            while self._released:
                self._queue.free(self._released.popleft())
            yield self._queue
            self._queue.submit()

    def job(self, code: bytes, manifest: Manifest, arguments: Arguments) -> Job:
        with self._lock:
            return Job(self._queue, code, manifest, arguments)

    def release(self, address: int) -> None:
        self._released.append(address)
