"""A launch on an NVIDIA GPU, which the native launcher may be able to repeat."""

from collections.abc import Sequence

from tilemlir.language.trace import Interface
from tilemlir.runtime.call import Call
from tilemlir.runtime.cuda import native
from tilemlir.runtime.cuda.devices import Device
from tilemlir.runtime.cuda.job import Job
from tilemlir.runtime.gpu import launch
from tilemlir.runtime.gpu.device import OWN, kinds_on_device
from tilemlir.runtime.target import Links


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

    def native_record(self, links: Links) -> tuple[bytes, object] | None:
        if self.executable.manifest.prints or (kinds := kinds_on_device(self.call)) not in (OWN, {"torch"}):
            return None
        assert isinstance(self.job, Job)
        return native.record(self._cuda, self.job, links, self.trace.name, kinds != OWN) or super().native_record(links)
