"""Turns a checked call into launches of device kernels, and queues them."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from tilemlir.errors import LaunchError, LimitError
from tilemlir.language.trace import Interface
from tilemlir.runtime import ndarrays, printing, tensors
from tilemlir.runtime.array import HOST
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.checks import written_arrays, written_tensors
from tilemlir.runtime.cpu.launch import pack_record
from tilemlir.runtime.cpu.native import native
from tilemlir.runtime.gpu import undo
from tilemlir.runtime.gpu.arguments import Arguments
from tilemlir.runtime.gpu.device import OWN, Device, kinds_on_device
from tilemlir.runtime.gpu.graph import DeviceRecorder
from tilemlir.runtime.gpu.job import Job
from tilemlir.runtime.gpu.manifest import LOG_HEADER, Manifest, empty_log
from tilemlir.runtime.gpu.queue import Queue
from tilemlir.runtime.gpu.staging import Staging
from tilemlir.runtime.overlap import Region, regions
from tilemlir.runtime.target import Links, Recorder
from tilemlir.runtime.variant import ArgumentProperties

LOG_BYTES = 16 << 20
"""At first. A launch that prints more is undone, and runs again with a larger log."""
MAX_LOG_BYTES = 1 << 30


class Executable:
    def __init__(self, artifact: Artifact, properties: Sequence[ArgumentProperties]) -> None:
        self.artifact = artifact
        self.properties = properties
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
        with (
            _named_in_errors(self.trace.name, self._device),
            self._device.queue_for(kinds_on_device(self.call), waits) as queue,
        ):
            if self.call.device != HOST:
                job = self.job
                self._mark_written()
                self.enqueue(job, queue)
                return
            written = written_arrays(self.trace, self.call)
            with Staging(queue, self.call, self.executable.properties, written) as staging:
                self.enqueue(self._job(staging.call), queue, staging.call)
                self._mark_written()
                staging.write_back()

    def enqueue(self, job: Job, queue: Queue, staged: Call | None = None) -> None:
        """`staged` is the call that the job was made for, if that is not this launch's own."""
        if not self.executable.manifest.prints:
            job.enqueue(queue)
            return
        size = LOG_BYTES
        with undo.saved(queue, self._changed_by_a_repeat(staged or self.call)) as restore:
            while (log := _run_with_log(job, queue, size)) is None:
                restore()
                if (size := 4 * size) > MAX_LOG_BYTES:
                    cause = f"kernel {self.trace.name} prints more than {MAX_LOG_BYTES:,} bytes of values in one launch"
                    raise LimitError(f"{cause}: print under a condition", caller_location())
        for pieces, record in self.executable.manifest.read_log(log)[0]:
            memory = np.frombuffer(record, np.uint8)
            printing.print_record(pieces, ndarrays.address_of(memory))

    def _changed_by_a_repeat(self, call: Call) -> list[Region]:
        """The outputs that a second run may not leave as the first did."""
        parameters = self.trace.parameters
        has_atomics = any(each.atomic for each in parameters)
        return [
            region
            for region in regions(call.arrays, written_arrays(self.trace, call))
            if region.is_written and (has_atomics or any(parameters[index].read for index in region.arrays))
        ]

    def native_record(self, links: Links) -> tuple[bytes, object] | None:
        """The launcher checks the call and fills the words in, and Python only hands them to the driver."""
        if self.executable.manifest.prints or kinds_on_device(self.call) != OWN:
            return None
        job = self.job
        enqueue = functools.partial(_enqueue, self.trace.name, self._device, job)
        fields = (id(enqueue), 0, 0, 0, 0, native().run_in_python)
        return pack_record(fields, job.words, (), job.sources, links), enqueue

    def recorder(self) -> Recorder | None:
        if self.executable.manifest.prints or self.call.device == HOST:
            return None
        with _named_in_errors(self.trace.name, self._device):
            _ = self.job  # What is wrong with it is raised at the line of its call.
        return DeviceRecorder(self._device)

    def _job(self, call: Call) -> Job:
        arguments = Arguments(self.trace, call, self.executable.properties, self._scratch_shapes)
        return self._device.job(self.executable.artifact.code, self.executable.manifest, arguments)

    def _mark_written(self) -> None:
        for index in written_tensors(self.trace, self.call):
            tensors.mark_written(self.call.arrays[index].owner)


@contextlib.contextmanager
def _named_in_errors(kernel: str, device: Device) -> Iterator[None]:
    try:
        yield
    except LaunchError as error:
        if error.cause.startswith("kernel "):
            raise
        raise LaunchError(f"kernel {kernel} on {device.name}: {error.cause}", error.location) from None


def _enqueue(kernel: str, device: Device, job: Job, words: int) -> None:
    with _named_in_errors(kernel, device), device.queue_for() as queue:
        job.enqueue(queue, words=(ctypes.c_uint64 * len(job.words)).from_address(words)[:])


def _run_with_log(job: Job, queue: Queue, size: int) -> bytes | None:
    """What the job wrote to a log of that size, or None if there was not room for it all."""
    log = queue.allocate(size)
    try:
        header = np.frombuffer(empty_log(size), np.uint8)
        queue.upload(log, ndarrays.address_of(header), header.size)
        job.enqueue(queue, log)
        wanted, room, _ = LOG_HEADER.unpack(_download(queue, log, LOG_HEADER.size))
        return _download(queue, log, LOG_HEADER.size + wanted) if wanted <= room else None
    finally:
        queue.free(log)


def _download(queue: Queue, address: int, size: int) -> bytes:
    memory = np.empty(size, np.uint8)
    queue.download(ndarrays.address_of(memory), address, size)
    return memory.tobytes()
