"""A job whose parameters may be tensor maps."""

from typing import NamedTuple

from tilemlir.runtime.cuda.driver import Driver
from tilemlir.runtime.gpu import job
from tilemlir.runtime.gpu.arguments import ALIGNMENT, Arguments
from tilemlir.runtime.gpu.manifest import Manifest, TensorMap
from tilemlir.runtime.gpu.queue import Queue


class Map(NamedTuple):
    """A tensor map, as `Driver.tensor_map` takes it after the address."""

    size: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int


class Job(job.Job):
    """`support.run` does natively what `enqueue` does."""

    def __init__(self, driver: Driver, queue: Queue, code: bytes, manifest: Manifest, arguments: Arguments) -> None:
        self._driver = driver
        self.maps: dict[int, Map] = {}
        """The words that stand for a tensor map, and hold its array's address."""
        super().__init__(queue, code, manifest, arguments)

    def _completed(self, words: list[int]) -> list[int]:
        for place, shape in self.maps.items():
            words[place] = int.from_bytes(self._driver.tensor_map(words[place], *shape), "little")
        return words

    def _fill(self, place: int, kind: str, source: int, manifest: Manifest, arguments: Arguments) -> None:
        if kind == "tensor_map":
            wanted = manifest.tensor_maps[source]
            self.maps[place] = _map(wanted, arguments.words)
            kind, source = "address", wanted.address_word
        super()._fill(place, kind, source, manifest, arguments)


def _map(wanted: TensorMap, words: list[int]) -> Map:
    """The driver takes no extent of 0 and no stride of 0, also where they mean nothing."""
    first, size = wanted.address_word + 1, wanted.element_bytes
    shape, strides = words[first : first + wanted.rank], words[first + wanted.rank :]
    extents = tuple(1 if 0 in shape else shape[axis] for axis in wanted.axes)
    pitches = tuple(
        ALIGNMENT if extent == 1 else strides[axis] * size for axis, extent in zip(wanted.axes, extents, strict=True)
    )
    return Map(size, extents, pitches[1:], tuple(wanted.box), wanted.swizzle)
