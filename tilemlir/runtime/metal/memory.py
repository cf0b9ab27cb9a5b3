"""Gives Metal's buffers addresses. Only the host knows those: a kernel gets a buffer, and an offset into it."""

import bisect
import ctypes
from typing import Any, NamedTuple

from tilemlir.errors import LaunchError
from tilemlir.runtime.gpu.arguments import ALIGNMENT, round_up
from tilemlir.runtime.metal.framework import Framework

_FIRST_ADDRESS = 1 << 40
_ALIGNMENT = 256
# Freed buffers are used again, or each call in flight would hold a workspace of its own.
_MOST_SPARES, _MOST_SPARE_BYTES = 16, 1 << 30


class Allocation(NamedTuple):
    start: int
    size: int
    buffer: Any
    host_address: int
    """The CPU and the GPU share the memory."""


class Memory:
    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._live: list[Allocation] = []
        """In the order of their addresses."""
        self._spares: list[Allocation] = []
        self._next = _FIRST_ADDRESS

    def allocate(self, size: int) -> int:
        allocation = next((each for each in self._spares if each.size == size), None) or self._create(size)
        self._spares = [each for each in self._spares if each is not allocation]
        bisect.insort(self._live, allocation, key=lambda each: each.start)
        return allocation.start

    def free(self, address: int) -> None:
        """A command buffer keeps the buffers that it uses alive."""
        self._spares.append(self._live.pop(self._position(address, 0)))
        while len(self._spares) > _MOST_SPARES or sum(each.size for each in self._spares) > _MOST_SPARE_BYTES:
            del self._spares[0]

    def find(self, address: int, size: int = 0) -> tuple[Allocation, int]:
        """The allocation that holds these bytes, and their offset in it."""
        allocation = self._live[self._position(address, size)]
        return allocation, address - allocation.start

    def _position(self, address: int, size: int) -> int:
        position = bisect.bisect(self._live, address, key=lambda each: each.start) - 1
        if position < 0 or address + size > self._live[position].start + self._live[position].size:
            raise LaunchError(f"{size:,} bytes at {address:#x} are not in any allocation on the GPU")
        return position

    def _create(self, size: int) -> Allocation:
        metal, device = self._framework.metal, self._framework.device
        if size > (most := device.maxBufferLength()):
            raise LaunchError(f"{size:,} bytes cannot be allocated: a buffer on this GPU has at most {most:,}")
        # A load that is masked out reads the start of its buffer.
        buffer = device.newBufferWithLength_options_(max(size, ALIGNMENT), metal.MTLResourceStorageModeShared)
        if buffer is None and self._spares:
            self._spares.clear()
            return self._create(size)
        if buffer is None:
            raise LaunchError(f"{size:,} bytes cannot be allocated: the GPU is out of memory")
        start, self._next = self._next, self._next + round_up(size + 1, _ALIGNMENT)
        return Allocation(
            start, size, buffer, ctypes.addressof(ctypes.c_char.from_buffer(buffer.contents().as_buffer(1)))
        )
