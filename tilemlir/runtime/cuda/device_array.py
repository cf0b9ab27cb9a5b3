"""An array on an NVIDIA GPU that belongs to no library, and that any library can take."""

from typing import TYPE_CHECKING, Any, cast

from tilemlir.runtime import dlpack
from tilemlir.runtime.cuda.layout import DLPACK_CUDA, LEGACY_STREAM
from tilemlir.runtime.gpu import device_array

if TYPE_CHECKING:
    from tilemlir.runtime.cuda.devices import Device


class DeviceArray(device_array.DeviceArray):
    """A library takes it with no copy, by its `from_dlpack`. The stream that it names waits for our work."""

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, int(self.device.removeprefix("cuda:"))

    def __dlpack__(
        self, *, stream: object = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("this array is only shared, on its own device: copy it in the library that takes it")
        if isinstance(stream, int) and stream > LEGACY_STREAM:
            driver = cast("Device", self._device).driver
            with driver.entered():
                if not driver.is_capturing(stream):
                    driver.order(stream, after=LEGACY_STREAM)
        return dlpack.export(self._array, self.__dlpack_device__(), max_version)
