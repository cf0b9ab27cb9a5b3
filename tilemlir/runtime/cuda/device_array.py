"""An array on a GPU that belongs to no library: a result for a DLPack array, or a view of one."""

import dataclasses
import math
import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.dtypes import DType
from tilemlir.runtime import dlpack, ndarrays
from tilemlir.runtime.array import Array, contiguous_strides, refusal
from tilemlir.runtime.cuda.devices import LEGACY_STREAM, Device, device_for
from tilemlir.runtime.cuda.layout import DLPACK_CUDA
from tilemlir.runtime.gpu.arguments import ALIGNMENT, round_up


class _Memory:
    def __init__(self, device: Device, size: int) -> None:
        with device.driver.entered():
            self.address = device.driver.allocate(round_up(max(size, 1), ALIGNMENT), LEGACY_STREAM)
            device.driver.synchronize(LEGACY_STREAM)  # Now any stream may use it.
        weakref.finalize(self, _free, device, self.address, os.getpid()).atexit = False


def _free(device: Device, address: int, process: int) -> None:
    if os.getpid() == process:
        with device.driver.entered():
            device.driver.free(address, LEGACY_STREAM)


class DeviceArray:
    """Any library takes it with no copy, by its `from_dlpack`. Kernels that use it have finished when they return."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.dtype = array.dtype
        self.shape = array.shape
        self.ndim = len(array.shape)
        self.strides = tuple(stride * array.dtype.itemsize for stride in array.strides)
        self.device = array.device

    @classmethod
    def empty(cls, device: str, shape: tuple[int, ...], dtype: DType) -> "DeviceArray":
        memory = _Memory(device_for(device), math.prod(shape) * dtype.itemsize)
        return cls(Array(memory, "other", dtype, shape, contiguous_strides(shape), memory.address, True, device))

    def __repr__(self) -> str:
        return f"<array {self.dtype.name}{list(self.shape)} on {self.device}>"

    # NumPy works the views out. Its arrays have the GPU's addresses, so nothing may read their elements.
    def __getitem__(self, index: Any) -> "DeviceArray":
        items = index if isinstance(index, tuple) else (index,)
        if not all(each is None or each is ... or type(each) in (int, slice) for each in items):
            raise refusal("index", "must be made of integers, slices, None and ...")
        return self._like(self._array.bits()[items if ... in items else (*items, ...)])

    def reshape(self, *shape: int) -> "DeviceArray":
        return self._like(self._array.bits().reshape(shape, copy=False))

    def broadcast_to(self, shape: tuple[int, ...]) -> "DeviceArray":
        return self._like(np.broadcast_to(self._array.bits(), shape))

    def _like(self, view: NDArray[Any]) -> "DeviceArray":
        found = ndarrays.read(view, "view")
        changes: dict[str, Any] = {name: getattr(found, name) for name in ("shape", "strides", "address", "writable")}
        return DeviceArray(dataclasses.replace(self._array, **changes))

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, int(self.device.removeprefix("cuda:"))

    def __dlpack__(
        self, *, stream: object = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("this array is only shared, on its own device: copy it in the library that takes it")
        return dlpack.export(self._array, self.__dlpack_device__(), max_version)
