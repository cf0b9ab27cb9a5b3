"""Turns a checked call into launches of device kernels, and queues them."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from tilemlir.errors import LaunchError
from tilemlir.language.trace import Interface
from tilemlir.runtime import ndarrays, printing, tensors
from tilemlir.runtime.array import HOST
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.call import Call
from tilemlir.runtime.facts import written_arrays, written_tensors
from tilemlir.runtime.gpu.arguments import Arguments
from tilemlir.runtime.gpu.device import Device
from tilemlir.runtime.gpu.job import Job
from tilemlir.runtime.gpu.manifest import LOG_HEADER, Manifest, empty_log
from tilemlir.runtime.gpu.queue import Queue
from tilemlir.runtime.gpu.staging import Staging
from tilemlir.runtime.variant import ArgumentFacts

LOG_BYTES = 16 << 20


class Executable:
    def __init__(self, artifact: Artifact, facts: Sequence[ArgumentFacts]) -> None:
        self.artifact = artifact
        self.facts = facts
        self.manifest = Manifest.from_json(artifact.manifest)


class Launch:
    def __init__(
        self, device: Device, executable: Executable, trace: Interface, call: Call, shapes: Sequence[tuple[int, ...]]
    ) -> None:
        self.executable = executable
        self.trace = trace
        self.call = call
        self._scratch_shapes = shapes
        self._device = device

    @functools.cached_property
    def job(self) -> Job:
        """For the call's own addresses, which must be the device's."""
        return self._job(self.call)

    def run(self) -> None:
        waits = "tm.print waits for the GPU, so it cannot be captured in a graph" * bool(
            self.executable.manifest.prints
        )
        with self._named_in_errors(), self._device.queue_for(self.call, waits) as queue:
            if self.call.device != HOST:
                job = self.job
                self._mark_written()
                self.enqueue(job, queue)
                return
            written = written_arrays(self.trace, self.call)
            with Staging(queue, self.call, self.executable.facts, written) as staging:
                self.enqueue(self._job(staging.call), queue)
                self._mark_written()
                staging.write_back()

    def enqueue(self, job: Job, queue: Queue) -> None:
        if not self.executable.manifest.prints:
            job.enqueue(queue)
            return
        log = queue.allocate(LOG_BYTES)
        try:
            header = np.frombuffer(empty_log(LOG_BYTES), np.uint8)
            queue.upload(log, ndarrays.address_of(header), header.size)
            job.enqueue(queue, log)
            wanted, _, _ = LOG_HEADER.unpack(_download(queue, log, LOG_HEADER.size))
            content = _download(queue, log, min(LOG_HEADER.size + wanted, LOG_BYTES))
        finally:
            queue.free(log)
        entries, dropped = self.executable.manifest.read_log(content)
        for pieces, record in entries:
            memory = np.frombuffer(record, np.uint8)
            printing.print_record(pieces, ndarrays.address_of(memory))
        if dropped:
            cause = f"kernel {self.trace.name} printed more than {LOG_BYTES:,} bytes of values, and the rest is lost"
            warnings.warn(cause, stacklevel=1)

    def native_entry(self) -> tuple[bytes, object] | None:
        return None

    def _job(self, call: Call) -> Job:
        arguments = Arguments(self.trace, call, self.executable.facts, self._scratch_shapes)
        return self._device.job(self.executable.artifact.code, self.executable.manifest, arguments)

    def _mark_written(self) -> None:
        for index in written_tensors(self.trace, self.call):
            tensors.mark_written(self.call.arrays[index].owner)

    @contextlib.contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except LaunchError as error:
            if error.cause.startswith("kernel "):
                raise
            raise LaunchError(
                f"kernel {self.trace.name} on {self._device.name}: {error.cause}", error.location
            ) from None


def _download(queue: Queue, address: int, size: int) -> bytes:
    memory = np.empty(size, np.uint8)
    queue.download(ndarrays.address_of(memory), address, size)
    return memory.tobytes()
