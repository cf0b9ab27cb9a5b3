"""A launch on an NVIDIA GPU, which the native launcher may be able to repeat."""

from collections.abc import Sequence

from tilemlir.language.trace import Interface
from tilemlir.runtime.call import Call
from tilemlir.runtime.cuda import native
from tilemlir.runtime.cuda.devices import Device
from tilemlir.runtime.cuda.job import Job
from tilemlir.runtime.facts import written_tensors
from tilemlir.runtime.gpu import launch


class Launch(launch.Launch):
    def __init__(
        self,
        device: Device,
        executable: launch.Executable,
        trace: Interface,
        call: Call,
        shapes: Sequence[tuple[int, ...]],
    ) -> None:
        super().__init__(device, executable, trace, call, shapes)
        self._cuda = device
        self._is_repeatable = not executable.manifest.prints and native.reads(call)

    def native_entry(self) -> tuple[bytes, object] | None:
        if not self._is_repeatable:
            return None
        assert isinstance(self.job, Job)
        return native.entry(self._cuda, self.job, self.call, written_tensors(self.trace, self.call), self.trace.name)
