"""Weights are repacked with NumPy. This brings arrays of any library to the host, and takes the results back."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tilemlir as tm
from tilemlir.runtime import allocation, arrays, ndarrays, tensors
from tilemlir.runtime.array import HOST, refusal

Host = NDArray[Any]


class Place(NamedTuple):
    device: str
    is_torch: bool

    @classmethod
    def of(cls, array: Any, name: str) -> "Place":
        found = arrays.read(array, name)
        return cls(found.device, found.kind == "torch")

    def copy(self, values: Host) -> Any:
        """It is contiguous, and shares no memory with anything that the user has."""
        dtype, family = ndarrays.dtype_of(values.dtype, "array"), self.device.partition(":")[0]
        if family != HOST and not self.is_torch:
            return tm.to_device(values, family)
        if self.is_torch:
            with tensors.torch().inference_mode(False):
                tensor = tensors.torch().empty(values.shape, dtype=tensors.torch_dtype(dtype), device=HOST)
                tensors.read(tensor, "array").numpy()[...] = values
                return tensor.to(self.device)
        array = allocation.allocate(None, values.shape, dtype)
        array[...] = values
        array.flags.writeable = False
        return array


def on_host(array: Any, name: str, *ranks: int) -> Host:
    """Without a copy, if it is there."""
    found = arrays.read(array, name)
    if ranks and len(found.shape) not in ranks:
        raise refusal(name, f"must have {' or '.join(map(str, ranks))} axes, and has the shape {found.shape}")
    if found.device == HOST:
        return found.numpy()
    if found.kind == "torch" and not array.is_meta:
        return on_host(array.detach().cpu(), name)
    if found.kind == "cupy":
        return np.asarray(array.get())
    copy: Host = allocation.indexable(array).numpy()
    return copy


def floats_on_host(array: Any, name: str, *ranks: int) -> Host:
    values = on_host(array, name, *ranks)
    if (dtype := ndarrays.dtype_of(values.dtype, name)).kind != "float":
        raise refusal(name, f"must hold floats, not {dtype.name}")
    return values


def padded(values: Host, axis: int, multiple: int) -> Host:
    """With zero bits up to a multiple, along one axis."""
    if not (missing := -values.shape[axis] % multiple):
        return values
    shape = list(values.shape)
    shape[axis] = missing
    return np.concatenate((values, np.zeros(shape, values.dtype)), axis)
