"""Launches that are undone if the driver cuts their loops short, as lavapipe does."""

import contextlib
from collections.abc import Iterable, Iterator

from tilemlir.errors import TargetError
from tilemlir.runtime.array import HOST
from tilemlir.runtime.checks import written_arrays
from tilemlir.runtime.gpu import graph, launch, undo
from tilemlir.runtime.gpu.queue import Queue
from tilemlir.runtime.overlap import regions
from tilemlir.runtime.target import Links, Recorder


class UndoneLaunch(launch.Launch):
    def run(self) -> None:
        """Host arrays need no saving, since only a launch that has succeeded writes them."""
        if self.call.device == HOST:
            super().run()
            return
        with self._device.queue_for() as queue, _undone_if_cut(queue, [self]):
            super().run()

    def native_record(self, links: Links) -> None:
        return None

    def recorder(self) -> Recorder | None:
        return super().recorder() and graph.DeviceRecorder(self._device, _UndoneReplay)


class _UndoneReplay(graph.Replay):
    def _run(self, queue: Queue) -> None:
        with _undone_if_cut(queue, self._launches):
            super()._run(queue)


@contextlib.contextmanager
def _undone_if_cut(queue: Queue, launches: Iterable[launch.Launch]) -> Iterator[None]:
    spans = (region for each in launches for region in regions(each.call.arrays, written_arrays(each.trace, each.call)))
    with undo.saved(queue, {(each.low, each.size): each for each in spans if each.is_written}.values()) as restore:
        try:
            yield
            queue.synchronize()
        except TargetError:
            restore()
            raise
