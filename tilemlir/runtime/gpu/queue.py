"""What the runtime asks of a GPU, whatever its driver."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tilemlir.runtime.gpu.manifest import DeviceKernel, Manifest


class Queue(Protocol):
    """Work runs in the order in which it is queued. An address on the device may lie anywhere in an allocation."""

    @property
    def gpu(self) -> Any:
        """What code is compiled for. It has a `name`, and a number of `multiprocessors`."""

    def allocate(self, size: int) -> int:
        """At least 1 byte, aligned to 256."""

    def free(self, address: int) -> None:
        """Takes effect after the work that is queued so far."""

    def upload(self, target: int, source: int, size: int) -> None:
        """From the host's memory, which may change as soon as this returns."""

    def download(self, target: int, source: int, size: int) -> None:
        """To the host's memory. It waits."""

    def copy(self, target: int, source: int, size: int) -> None: ...

    def zero(self, address: int, size: int) -> None:
        """Both are multiples of 256."""

    def functions(self, code: bytes, manifest: Manifest) -> Sequence[Any]:
        """One for each device kernel. The same code is loaded only once."""

    def launch(self, function: Any, kernel: DeviceKernel, blocks: int, words: Sequence[int]) -> None:
        """With an unsigned word for each parameter."""

    def record(self, enqueue: Callable[["Queue"], None]) -> Any:
        """The launches and zeroing that `enqueue` queues, for `replay`. It may be called again then."""

    def replay(self, recording: Any) -> None: ...

    def submit(self) -> None:
        """Lets the GPU start on what is queued, and does not wait."""

    def synchronize(self) -> None: ...

    def time(self, enqueue: Callable[[], None]) -> float:
        """The seconds that the GPU itself takes for what `enqueue` queues."""
