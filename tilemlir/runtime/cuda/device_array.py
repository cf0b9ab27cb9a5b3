"""An array on an NVIDIA GPU that belongs to no library, and that any library can take."""

from typing import Any

from tilemlir.runtime import dlpack
from tilemlir.runtime.cuda.layout import DLPACK_CUDA
from tilemlir.runtime.gpu import device_array


class DeviceArray(device_array.DeviceArray):
    """A library takes it with no copy, by its `from_dlpack`. Kernels that use it have finished when they return."""

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, int(self.device.removeprefix("cuda:"))

    def __dlpack__(
        self, *, stream: object = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("this array is only shared, on its own device: copy it in the library that takes it")
        return dlpack.export(self._array, self.__dlpack_device__(), max_version)
