"""Turns a checked call into launches of device kernels, and queues them."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from tilemlir.errors import LaunchError
from tilemlir.language.trace import Trace
from tilemlir.runtime import ndarrays, printing, tensors
from tilemlir.runtime.array import HOST
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cuda import native
from tilemlir.runtime.cuda.devices import device_for
from tilemlir.runtime.cuda.job import Job
from tilemlir.runtime.cuda.staging import Staging
from tilemlir.runtime.cuda.streams import stream_of
from tilemlir.runtime.facts import written_arrays, written_tensors
from tilemlir.runtime.gpu.arguments import Arguments
from tilemlir.runtime.gpu.manifest import LOG_HEADER, Manifest, empty_log
from tilemlir.runtime.variant import ArgumentFacts

LOG_BYTES = 16 << 20


class Executable:
    def __init__(self, artifact: Artifact, facts: Sequence[ArgumentFacts]) -> None:
        self.artifact = artifact
        self.facts = facts
        self.manifest = Manifest.from_json(artifact.manifest)


class Launch:
    def __init__(
        self, executable: Executable, trace: Trace, call: Call, scratch_shapes: Sequence[tuple[int, ...]]
    ) -> None:
        self.executable = executable
        self.trace = trace
        self.call = call
        self._scratch_shapes = scratch_shapes
        self._device = device_for(call.device)
        self._is_repeatable = not executable.manifest.prints and native.reads(call)

    @functools.cached_property
    def job(self) -> Job:
        """For the call's own addresses, which must be the device's."""
        return self._job(self.call)

    def run(self) -> None:
        with self._named_in_errors(), stream_of(self.call, self._device) as stream:
            if self.call.device != HOST:
                job = self.job
                self._mark_written()
                self.queue(job, stream)
                return
            written = written_arrays(self.trace, self.call)
            with Staging(self._device, stream, self.call, self.executable.facts, written) as staging:
                self.queue(self._job(staging.call), stream)
                self._mark_written()
                staging.write_back()

    def queue(self, job: Job, stream: int) -> None:
        if not self.executable.manifest.prints:
            job.queue(stream)
            return
        driver = self._device.driver
        if driver.is_capturing(stream):
            raise LaunchError("tm.print waits for the GPU, so it cannot be captured in a graph", caller_location())
        log = driver.allocate(LOG_BYTES, stream)
        try:
            header = np.frombuffer(empty_log(LOG_BYTES), np.uint8)
            driver.copy(log, ndarrays.address_of(header), header.size, stream)
            job.queue(stream, log)
            wanted, _, _ = LOG_HEADER.unpack(self._download(log, LOG_HEADER.size, stream))
            content = self._download(log, min(LOG_HEADER.size + wanted, LOG_BYTES), stream)
        finally:
            driver.free(log, stream)
        entries, dropped = self.executable.manifest.read_log(content)
        for pieces, record in entries:
            memory = np.frombuffer(record, np.uint8)
            printing.print_record(pieces, ndarrays.address_of(memory))
        if dropped:
            cause = f"kernel {self.trace.name} printed more than {LOG_BYTES:,} bytes of values, and the rest is lost"
            warnings.warn(cause, stacklevel=1)

    def native_entry(self) -> tuple[bytes, object] | None:
        if not self._is_repeatable:
            return None
        return native.entry(self.job, self.call, written_tensors(self.trace, self.call), self.trace.name)

    def _job(self, call: Call) -> Job:
        arguments = Arguments(self.trace, call, self.executable.facts, self._scratch_shapes)
        return Job(self._device, self.executable.artifact.code, self.executable.manifest, arguments)

    def _mark_written(self) -> None:
        for index in written_tensors(self.trace, self.call):
            tensors.mark_written(self.call.arrays[index].owner)

    def _download(self, address: int, size: int, stream: int) -> bytes:
        memory = np.empty(size, np.uint8)
        self._device.driver.copy(ndarrays.address_of(memory), address, size, stream)
        self._device.driver.synchronize(stream)
        return memory.tobytes()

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
