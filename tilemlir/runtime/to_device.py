"""`tm.to_device`."""

from typing import Any

import numpy as np

from tilemlir.errors import TargetError
from tilemlir.runtime import arrays, ndarrays, targets
from tilemlir.runtime.array import HOST, refusal
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.gpu.device_array import DeviceArray


def to_device(array: Any, target: str) -> DeviceArray:
    """A contiguous copy of a host array on the GPU of "cuda", "vulkan" or "metal". Kernels that take it run there."""
    source = arrays.read(array.numpy() if isinstance(array, DeviceArray) else array, "array")
    if source.device != HOST:
        raise refusal("array", f"is on {source.device}, and to_device copies from the host")
    found, _ = targets.named(target, HOST)
    if found.name == HOST:
        raise TargetError(f"to_device takes the target of a GPU, not {target!r}", caller_location())
    gpus = targets.gpu_target(found.name)
    device, bits = gpus.device(HOST), np.ascontiguousarray(source.bits())
    copy = gpus.array_type._empty(device, source.shape, source.dtype)
    if bits.size:
        with device.queue_for() as queue:
            queue.upload(copy._array.address, ndarrays.address_of(bits), bits.nbytes)
    return copy
