"""All that one call queues on a GPU, worked out to the last word."""

from typing import NamedTuple

from tilemlir.errors import CompileError
from tilemlir.runtime.cuda.devices import Device
from tilemlir.runtime.gpu.arguments import ALIGNMENT, Arguments, round_up
from tilemlir.runtime.gpu.manifest import Manifest, TensorMap


class Map(NamedTuple):
    """A tensor map, as `Driver.tensor_map` takes it after the address."""

    size: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int


class Grid(NamedTuple):
    function: int
    blocks: int
    lanes: int
    shared_bytes: int
    words: range
    """Those of the job that are its parameters."""


class Job:
    def __init__(self, device: Device, code: bytes, manifest: Manifest, arguments: Arguments) -> None:
        self.device = device
        self.grids: list[Grid] = []
        self.words: list[int] = []
        """Unsigned, one for each parameter of each grid."""
        self.sources: dict[int, int] = {}
        self.relative: list[int] = []
        """With `sources`, as in `Arguments`."""
        self.maps: dict[int, Map] = {}
        """The words that stand for a tensor map, and hold its array's address."""
        self.zeroed_bytes = arguments.zeroed_bytes
        self._logs: list[int] = []

        functions = device.functions(code, manifest)
        dispatches = manifest.dispatches(arguments.words, device.driver.gpu.multiprocessors)
        for number, blocks, words in dispatches:
            kernel, first = manifest.kernels[number], len(self.words)
            self.words += words
            for place, (kind, source) in enumerate(kernel.parameters, first):
                self._fill(place, kind, source, manifest, arguments)
            places = range(first, len(self.words))
            self.grids.append(Grid(functions[number], blocks, kernel.lanes, kernel.shared_bytes, places))
        size = max(1, self.zeroed_bytes + manifest.workspace_bytes(dispatches))
        self.memory_bytes = round_up(size, ALIGNMENT) if self.relative else 0
        """The scratch, and then the workspace."""

    def queue(self, stream: int, log: int = 0) -> None:
        """The device must be entered. `support.run` does the same natively."""
        driver, words = self.device.driver, list(self.words)
        memory = driver.allocate(self.memory_bytes, stream) if self.memory_bytes else 0
        try:
            for place in self.relative:
                words[place] += memory
            for place in self._logs:
                words[place] = log
            parameters = [word.to_bytes(8, "little") for word in words]
            for place, shape in self.maps.items():
                parameters[place] = driver.tensor_map(words[place], *shape)
            if memory and self.zeroed_bytes:
                driver.zero(memory, self.zeroed_bytes, stream)
            for function, blocks, lanes, shared_bytes, places in self.grids:
                driver.launch(function, blocks, lanes, shared_bytes, stream, parameters[places.start : places.stop])
        finally:
            if memory:
                driver.free(memory, stream)

    def _fill(self, place: int, kind: str, source: int, manifest: Manifest, arguments: Arguments) -> None:
        if kind in ("address", "float"):
            self._take(place, source, arguments)
        elif kind == "workspace":
            self.words[place] = self.zeroed_bytes
            self.relative.append(place)
        elif kind == "log":
            self._logs.append(place)
        elif kind == "tensor_map":
            wanted = manifest.tensor_maps[source]
            self._take(place, wanted.address_word, arguments)
            self.maps[place] = _map(wanted, arguments.words)
        elif kind not in ("integer", "first"):
            raise CompileError(f"a device kernel has a parameter of the unknown kind {kind!r}")

    def _take(self, place: int, word: int, arguments: Arguments) -> None:
        self.words[place] = arguments.words[word]
        if word in arguments.relative:
            self.relative.append(place)
        else:
            self.sources[place] = arguments.sources[word]


def _map(wanted: TensorMap, words: list[int]) -> Map:
    """The driver takes no extent of 0 and no stride of 0, also where they mean nothing."""
    first, size = wanted.address_word + 1, wanted.element_bytes
    shape, strides = words[first : first + wanted.rank], words[first + wanted.rank :]
    extents = tuple(1 if 0 in shape else shape[axis] for axis in wanted.axes)
    pitches = tuple(
        ALIGNMENT if extent == 1 else strides[axis] * size for axis, extent in zip(wanted.axes, extents, strict=True)
    )
    return Map(size, extents, pitches[1:], tuple(wanted.box), wanted.swizzle)
