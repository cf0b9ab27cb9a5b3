"""Records the launches that a graph has on one GPU."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tilemlir.errors import ArgumentError
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.gpu.device import OWN, Device, kinds_on_device
from tilemlir.runtime.gpu.device_array import Memory
from tilemlir.runtime.gpu.job import Job
from tilemlir.runtime.gpu.queue import Queue

if TYPE_CHECKING:
    from tilemlir.runtime.gpu.launch import Launch


class Replay:
    """The launches run one after another, so they share their scratch and workspace."""

    def __init__(self, device: Device, launches: Sequence["Launch"]) -> None:
        self._device, self._launches, self._process = device, launches, os.getpid()
        self._lock = threading.Lock()
        jobs = [each.job for each in launches]
        size = max(job.memory_bytes for job in jobs)
        self._memory = Memory(device, size) if size else None
        self._kinds = (OWN if size else frozenset()).union(*(kinds_on_device(each.call) for each in launches))
        with device.queue_for() as queue:
            self._recording = queue.record(partial(_enqueue, jobs, self._memory.address if self._memory else 0))

    def __call__(self) -> None:
        if os.getpid() != self._process:
            cause = "this graph is on the GPU of the process that this one was forked from"
            raise ArgumentError(cause, caller_location())
        with self._device.queue_for(self._kinds) as queue, self._lock:
            self._run(queue)

    def _run(self, queue: Queue) -> None:
        queue.replay(self._recording)


@dataclass(frozen=True)
class DeviceRecorder:
    device: Device
    replay: type[Replay] = Replay

    def __call__(self, launches: Sequence["Launch"]) -> Callable[[], None]:
        return self.replay(self.device, launches)


def _enqueue(jobs: Sequence[Job], memory: int, queue: Queue) -> None:
    for job in jobs:
        job.enqueue_with(queue, memory)
