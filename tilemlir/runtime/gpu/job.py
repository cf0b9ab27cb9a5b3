"""All that one call queues on a GPU, worked out to the last word."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilemlir.errors import CompileError
from tilemlir.runtime.gpu.arguments import ALIGNMENT, Arguments, round_up
from tilemlir.runtime.gpu.manifest import DeviceKernel, Manifest
from tilemlir.runtime.gpu.queue import Queue


class Grid(NamedTuple):
    function: Any
    kernel: DeviceKernel
    blocks: int
    words: slice
    """Those of the job that are its parameters."""


class Job:
    def __init__(self, queue: Queue, code: bytes, manifest: Manifest, arguments: Arguments) -> None:
        self.grids: list[Grid] = []
        self.words: list[int] = []
        """Unsigned, one for each parameter of each grid."""
        self.sources: dict[int, int] = {}
        self.relative: list[int] = []
        """With `sources`, as in `Arguments`."""
        self.zeroed_bytes = arguments.zeroed_bytes
        self._logs: list[int] = []

        functions = queue.functions(code, manifest)
        dispatches = manifest.dispatches(arguments.words, queue.gpu.multiprocessors)
        for number, blocks, words in dispatches:
            kernel, first = manifest.kernels[number], len(self.words)
            self.words += words
            for place, (kind, source) in enumerate(kernel.parameters, first):
                self._fill(place, kind, source, manifest, arguments)
            self.grids.append(Grid(functions[number], kernel, blocks, slice(first, len(self.words))))
        size = max(1, self.zeroed_bytes + manifest.workspace_bytes(dispatches))
        self.memory_bytes = round_up(size, ALIGNMENT) if self.relative else 0
        """The scratch, and then the workspace."""

    def enqueue(self, queue: Queue, log: int = 0, words: Sequence[int] | None = None) -> None:
        """`words` are those of a call that differs from the job's own in its addresses and floats."""
        memory = queue.allocate(self.memory_bytes) if self.memory_bytes else 0
        try:
            self.enqueue_with(queue, memory, log, words)
        finally:
            if memory:
                queue.free(memory)

    def enqueue_with(self, queue: Queue, memory: int, log: int = 0, words: Sequence[int] | None = None) -> None:
        """`memory` is the address of `memory_bytes` that no other running job uses."""
        words = list(self.words if words is None else words)
        for place in self.relative:
            words[place] += memory
        for place in self._logs:
            words[place] = log
        words = self._completed(words)
        if self.memory_bytes and self.zeroed_bytes:
            queue.zero(memory, self.zeroed_bytes)
        for function, kernel, blocks, places in self.grids:
            queue.launch(function, kernel, blocks, words[places])

    def _completed(self, words: list[int]) -> list[int]:
        """For a target that has other kinds of parameter."""
        return words

    def _fill(self, place: int, kind: str, source: int, manifest: Manifest, arguments: Arguments) -> None:
        if kind in ("address", "float"):
            self.words[place] = arguments.words[source]
            if source in arguments.relative:
                self.relative.append(place)
            else:
                self.sources[place] = arguments.sources[source]
        elif kind == "workspace":
            self.words[place] = self.zeroed_bytes
            self.relative.append(place)
        elif kind == "log":
            self._logs.append(place)
        elif kind not in ("integer", "first"):
            raise CompileError(f"a device kernel has a parameter of the unknown kind {kind!r}")
