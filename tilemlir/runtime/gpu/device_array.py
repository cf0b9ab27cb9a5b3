"""An array on a GPU that belongs to no library."""

import dataclasses
import functools
import math
import os
import struct
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from tilemlir.dtypes import DType
from tilemlir.errors import ArgumentError
from tilemlir.runtime import ndarrays
from tilemlir.runtime.array import HOST, Array, contiguous_strides, refusal
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.recording import refuse_in_graph

if TYPE_CHECKING:
    from tilemlir.runtime.gpu.device import Device

_ALLOCATION_BYTES = 16


class Memory:
    """Some that lasts as long as this does."""

    def __init__(self, device: "Device", size: int) -> None:
        with device.queue_for() as queue:
            self.address = queue.allocate(max(size + -size % _ALLOCATION_BYTES, _ALLOCATION_BYTES))
        weakref.finalize(self, _release, device, self.address, os.getpid()).atexit = False


def _release(device: "Device", address: int, process: int) -> None:
    if os.getpid() == process:
        device.release(address)


class DeviceArray:
    """What `tm.to_device` gives, and what ops make of such arrays. Its views share its memory, as NumPy's do."""

    def __init__(self, device: "Device", array: Array) -> None:
        """Not for users."""
        self._device, self._array, self._process = device, array, os.getpid()
        self.dtype = array.dtype
        self.shape = array.shape
        self.ndim = len(array.shape)
        self.strides = tuple(stride * array.dtype.itemsize for stride in array.strides)
        self.device = array.device

    @classmethod
    def _empty(cls, device: "Device", shape: tuple[int, ...], dtype: DType) -> Self:
        memory, strides = Memory(device, math.prod(shape) * dtype.itemsize), contiguous_strides(shape)
        return cls(device, Array(memory, "own", dtype, shape, strides, memory.address, True, device.name))

    def _read(self, name: str) -> Array:
        if os.getpid() != self._process:
            raise refusal(name, "is on the GPU of the process that this one was forked from")
        return dataclasses.replace(self._array)

    @functools.cached_property
    def _description(self) -> bytes:
        """For the native launcher, as `layout.Described` has it."""
        array = self._array
        if array.kind != "own":
            raise AttributeError("the launcher does not wait, as it must for another library's memory")
        kind = id(array.dtype) | array.writable | (array.address % _ALLOCATION_BYTES == 0) << 1
        head = (array.address, id(self._device), kind, array.dtype.itemsize, self._process, self.ndim)
        words = (*head, *array.shape, *array.strides)
        return struct.pack(f"{len(words)}q", *words)

    def __repr__(self) -> str:
        return f"<array {self.dtype.name}{list(self.shape)} on {self.device}>"

    def __reduce__(self) -> str:
        raise ArgumentError("an array on a GPU cannot be pickled or copied: use its .numpy()", caller_location())

    def __array__(self, *_: object, **__: object) -> NoReturn:
        """Or NumPy would take it for one object."""
        raise ArgumentError(f"NumPy cannot read {self!r}: use its .numpy()", caller_location())

    def numpy(self) -> NDArray[Any]:
        """A contiguous copy on the host. It waits for the kernels that were called before."""
        refuse_in_graph("a copy to the host", "read the array after the graph has been called")
        return self._downloaded()[1].numpy().copy()

    def __setitem__(self, index: Any, values: Any) -> None:
        """Copies numbers or a host array in, as NumPy's assignment does, after the kernels that were called before."""
        refuse_in_graph("a copy from the host", "assign before each call of the graph")
        view = self if index is ... else self[index]
        if not view._read("array").writable:
            raise refusal("array", "is read-only")
        try:
            filled = np.empty(view.shape, view.dtype.numpy)
            filled[...] = values.numpy() if isinstance(values, DeviceArray) else values
        except (ValueError, TypeError, OverflowError) as error:
            raise refusal("values", f"cannot be assigned to {view!r}: {error}") from None
        if view._array.strides != contiguous_strides(view.shape):
            memory, spread = view._downloaded()
            spread.numpy()[...] = filled
            filled = memory
        if filled.size:
            with self._device.queue_for() as queue:
                queue.upload(view._array.span()[0], ndarrays.address_of(filled), filled.nbytes)

    def _downloaded(self) -> tuple[NDArray[Any], Array]:
        """All the bytes that the array spans, and the array within them."""
        array = self._read("array")
        low, high = array.span()
        memory = np.empty(high - low, np.uint8)
        if memory.size:
            with self._device.queue_for() as queue:
                queue.download(ndarrays.address_of(memory), low, memory.size)
        address = ndarrays.address_of(memory) + array.address - low
        return memory, dataclasses.replace(array, owner=memory, address=address, device=HOST)

    def __getitem__(self, index: Any) -> Self:
        items = index if isinstance(index, tuple) else (index,)
        if not all(
            each is None or each is ... or type(each) in (int, slice) or isinstance(each, np.integer) for each in items
        ):
            raise refusal("index", "must be made of integers, slices, None and ...")
        return self._like(self._array.bits()[items if ... in items else (*items, ...)])

    def reshape(self, *shape: Any) -> Self:
        """Only where no copy is needed."""
        return self._view(lambda bits: bits.reshape(*shape, copy=False))

    def swapaxes(self, first: int, second: int) -> Self:
        return self._view(lambda bits: bits.swapaxes(first, second))

    @property
    def T(self) -> Self:
        return self._like(self._array.bits().T)

    def broadcast_to(self, shape: tuple[int, ...]) -> Self:
        return self._view(lambda bits: np.broadcast_to(bits, shape))

    def _view(self, make: Callable[[NDArray[Any]], NDArray[Any]]) -> Self:
        try:
            return self._like(make(self._array.bits()))
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"{self!r} has no such view: {error}", caller_location()) from None

    def _like(self, view: NDArray[Any]) -> Self:
        """NumPy works the views out. Its arrays have the GPU's addresses, so nothing may read their elements."""
        found = ndarrays.read(view, "view")
        changes: dict[str, Any] = {name: getattr(found, name) for name in ("shape", "strides", "address", "writable")}
        return type(self)(self._device, dataclasses.replace(self._read("array"), **changes))
