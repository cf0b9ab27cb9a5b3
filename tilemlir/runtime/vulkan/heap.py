"""Hands out parts of large buffers, since a driver allocates slowly and only a few thousand times."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable

from tilemlir.runtime.vulkan.device import Buffer

ALIGNMENT = 256
_SHARED_BUFFER_BYTES = 32 << 20


class Heap:
    """A part can be given out again as soon as it is freed, because all work runs in order."""

    def __init__(self, create: Callable[[int], Buffer]) -> None:
        self._create = create
        self._buffers: list[Buffer] = []
        """In the order of their addresses."""
        self._sizes: dict[int, int] = {}
        """Of the parts that are given out, by address."""
        self._gaps: list[tuple[int, int]] = []
        """Sizes and addresses, in order."""
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        """Each end of each gap, by the other."""

    def allocate(self, size: int) -> int:
        size += -size % ALIGNMENT
        found = bisect_left(self._gaps, (size, 0))
        # A small part must not keep a huge buffer from being released.
        if found == len(self._gaps) or self._gaps[found][0] > max(2 * _SHARED_BUFFER_BYTES, 2 * size):
            # Never a buffer's last bytes, so that the gaps of neighbouring buffers never meet.
            buffer = self._create(max(size, _SHARED_BUFFER_BYTES) + 2 * ALIGNMENT)
            insort(self._buffers, buffer, key=_address)
            start, end = _usable(buffer)
        else:
            start, end = self._take(self._gaps[found][1])
        self._sizes[start] = size
        self._give(start + size, end)
        return start

    def free(self, address: int) -> None:
        start, end = address, address + self._sizes.pop(address)
        if start in self._starts:
            start, _ = self._take(self._starts[start])
        if end in self._ends:
            _, end = self._take(end)
        self._give(start, end)

    def locate(self, address: int) -> tuple[int, int]:
        """The handle of a buffer, and an offset in it."""
        buffer = self._buffers[bisect_right(self._buffers, address, key=_address) - 1]
        return buffer.handle, address - buffer.address

    def unused(self) -> list[Buffer]:
        return [each for each in self._buffers if self._ends.get(_usable(each)[0]) == _usable(each)[1]]

    def forget(self, unused: Buffer) -> None:
        self._take(_usable(unused)[0])
        self._buffers.remove(unused)

    def _take(self, start: int) -> tuple[int, int]:
        end = self._ends.pop(start)
        del self._starts[end], self._gaps[bisect_left(self._gaps, (end - start, start))]
        return start, end

    def _give(self, start: int, end: int) -> None:
        if start < end:
            self._ends[start], self._starts[end] = end, start
            insort(self._gaps, (end - start, start))


def _address(buffer: Buffer) -> int:
    return buffer.address


def _usable(buffer: Buffer) -> tuple[int, int]:
    start = buffer.address + -buffer.address % ALIGNMENT
    return start, start + buffer.size - 2 * ALIGNMENT
