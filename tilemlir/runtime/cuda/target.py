"""NVIDIA's GPUs as a `Target`."""

import contextlib
from collections.abc import Collection, Iterator, Sequence

from tilemlir.errors import LaunchError, TargetError
from tilemlir.gpus import LEAST_CAPABILITY, Gpu, find_gpu
from tilemlir.runtime.array import HOST
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cuda.devices import Device, device_for
from tilemlir.runtime.cuda.launch import Executable, Launch
from tilemlir.runtime.cuda.staging import Staging
from tilemlir.runtime.cuda.streams import stream_of
from tilemlir.runtime.gpu.arguments import ALIGNMENT
from tilemlir.runtime.target import Target
from tilemlir.runtime.variant import ArgumentFacts

# Clearing this many times the L2 cache empties it, and keeps the GPU busy while Python queues the launch.
_FLUSHES = 4


class _Trial:
    def __init__(self, device: Device, stream: int, staging: Staging, filler: int) -> None:
        self.call = staging.call
        self._driver, self._stream, self._staging, self._filler = device.driver, stream, staging, filler

    def time(self, launch: Launch) -> float:
        job = launch.job
        self._staging.refresh()
        self._driver.zero(self._filler, _FLUSHES * self._driver.gpu.l2_bytes, self._stream)
        return self._driver.time(lambda: launch.queue(job, self._stream), self._stream)


class _CudaTarget:
    name = "cuda"
    alignment = ALIGNMENT
    executable = staticmethod(Executable)
    launch = staticmethod(Launch)

    def machine(self, hardware: str | None, device: str) -> Gpu:
        try:
            return device_for(device).driver.gpu if hardware is None else find_gpu(hardware)
        except TargetError as error:
            if hardware is None and device == HOST:
                return find_gpu(f"sm_{LEAST_CAPABILITY}")  # Compiling needs no GPU. Running will say what is missing.
            raise TargetError(error.cause, caller_location()) from None

    def require_runnable(self, machine: Gpu, device: str) -> None:
        present = device_for(device).driver.gpu
        if present.capability < machine.capability:
            raise TargetError(f"code for {machine.name} cannot run on this GPU, an {present.name}", caller_location())

    @contextlib.contextmanager
    def trial(self, call: Call, facts: Sequence[ArgumentFacts], written: Collection[int]) -> Iterator[_Trial]:
        device = device_for(call.device)
        with stream_of(call, device) as stream:
            if device.driver.is_capturing(stream):
                raise LaunchError("a kernel cannot be tuned while a graph is being captured", caller_location())
            filler = device.driver.allocate(_FLUSHES * device.driver.gpu.l2_bytes, stream)
            try:
                with Staging(device, stream, call, facts, written) as staging:
                    yield _Trial(device, stream, staging, filler)
            finally:
                device.driver.free(filler, stream)


TARGET: Target = _CudaTarget()
