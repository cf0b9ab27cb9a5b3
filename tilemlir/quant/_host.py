"""Weights are repacked with NumPy. This brings arrays of any library to the host, and takes the results back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tilemlir as tm
from tilemlir.runtime import allocation, arrays, ndarrays, tensors
from tilemlir.runtime.array import HOST, refusal

Host = NDArray[Any]
_LINE_BYTES = 64


class Place(NamedTuple):
    device: str
    is_torch: bool

    @classmethod
    def of(cls, array: Any, name: str) -> "Place":
        found = arrays.read(array, name)
        return cls(found.device, found.kind == "torch")

    def copies(self, parts: Sequence[Host]) -> list[Any]:
        """They are contiguous, and share no memory with anything that the user has."""
        family = self.device.partition(":")[0]
        if family != HOST and not self.is_torch:
            return [tm.to_device(each, family) for each in parts]
        # NumPy asks for huge pages in a large allocation, and memory then delivers a twentieth more.
        starts = np.cumsum([0, *(each.nbytes + -each.nbytes % _LINE_BYTES for each in parts)])
        memory = allocation.allocate(None, (int(starts[-1]),), tm.u8)
        copies = [np.ndarray(each.shape, each.dtype, memory, start) for each, start in zip(parts, starts, strict=False)]
        for copy, values in zip(copies, parts, strict=True):
            copy[...] = values
            copy.flags.writeable = False
        return list(map(self._tensor, copies)) if self.is_torch else copies

    def _tensor(self, values: Host) -> Any:
        dtype = tensors.torch_dtype(ndarrays.dtype_of(values.dtype, "array"))
        with tensors.torch().inference_mode(False):
            return tensors.torch().from_numpy(as_integers(values)).view(dtype).to(self.device)


def as_integers(values: Host) -> Host:
    """A view of the bits of one of our copies. PyTorch takes no fp8 from NumPy, and warns of what is read-only."""
    view = values.view(f"i{values.itemsize}")
    view.flags.writeable = True
    return view


def on_host(array: Any, name: str, *ranks: int) -> Host:
    """Without a copy, if it is there."""
    found = arrays.read(array, name)
    if ranks and len(found.shape) not in ranks:
        raise refusal(name, f"must have {' or '.join(map(str, ranks))} axes, and has the shape {found.shape}")
    if found.device == HOST:
        return found.numpy()
    if found.kind == "torch":
        if array.is_meta:
            raise refusal(name, "is on the meta device, and so has no values")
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
