"""The GPUs that this process has opened, and the code that is loaded on each."""

import contextlib
import os
from collections.abc import Collection, Iterator

from tilemlir.errors import LaunchError, TargetError
from tilemlir.hardware.cuda import LEAST_CAPABILITY
from tilemlir.runtime.array import HOST, Kind
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cuda import driver
from tilemlir.runtime.cuda.job import Job
from tilemlir.runtime.cuda.layout import LEGACY_STREAM
from tilemlir.runtime.cuda.streams import Stream, stream_of
from tilemlir.runtime.gpu import device
from tilemlir.runtime.gpu.arguments import Arguments
from tilemlir.runtime.gpu.manifest import Manifest
from tilemlir.runtime.lock import COMPILER_LOCK


class Device(device.Device):
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.name = f"cuda:{ordinal}"
        self.driver = driver.Driver(ordinal)
        self.gpu = self.driver.gpu
        self._functions: dict[bytes, list[int]] = {}

    @contextlib.contextmanager
    def queue_for(self, kinds: Collection[Kind] = device.OWN, waits: str = "") -> Iterator[Stream]:
        with stream_of(kinds, self.driver, self.ordinal) as stream:
            if waits and self.driver.is_capturing(stream):
                raise LaunchError(waits, caller_location())
            yield Stream(self.driver, stream, self.functions)

    def job(self, code: bytes, manifest: Manifest, arguments: Arguments) -> Job:
        return Job(self.driver, Stream(self.driver, LEGACY_STREAM, self.functions), code, manifest, arguments)

    def release(self, address: int) -> None:
        with self.driver.entered():
            self.driver.free(address, LEGACY_STREAM)

    def functions(self, code: bytes, manifest: Manifest) -> list[int]:
        """One for each device kernel. Code is never unloaded, since a graph may have captured it."""
        found = self._functions.get(code)
        if found is None:
            with COMPILER_LOCK, self.driver.entered():
                found = self._functions[code] = self._functions.get(code) or self._load(code, manifest)
        return found

    def require_shared_memory(self, manifest: Manifest) -> None:
        """A later architecture may have less of it."""
        gpu = self.driver.gpu
        if (shared := max((kernel.shared_bytes for kernel in manifest.kernels), default=0)) > gpu.shared_bytes:
            cause = f"the code needs {shared:,} bytes of shared memory, and this {gpu.name} has {gpu.shared_bytes:,}"
            advice = f'compile for the target "cuda" here, or for "cuda:sm_{LEAST_CAPABILITY}", which suits every GPU'
            raise TargetError(f"{cause}: {advice}", caller_location())

    def _load(self, code: bytes, manifest: Manifest) -> list[int]:
        self.require_shared_memory(manifest)
        module = self.driver.load(code) if manifest.kernels else 0
        return [self.driver.function(module, kernel.symbol, kernel.shared_bytes) for kernel in manifest.kernels]


OPENED: dict[int, Device] = {}
os.register_at_fork(after_in_child=OPENED.clear)


def device_for(arrays_device: str) -> Device:
    """The GPU that arrays are on. For host arrays, it is the thread's current one."""
    ordinal = driver.Driver.current_ordinal() if arrays_device == HOST else int(arrays_device.removeprefix("cuda:"))
    found = OPENED.get(ordinal)
    if found is None:
        with COMPILER_LOCK:
            found = OPENED[ordinal] = OPENED.get(ordinal) or Device(ordinal)
    return found
