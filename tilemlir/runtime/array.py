"""An array of any library, as the runtime sees it: typed memory."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.errors import ArgumentError
from tilemlir.runtime.caller import caller_location

Kind = Literal["numpy", "torch", "cupy", "own", "other"]
"""An "own" array is a `tm.DeviceArray` whose memory we allocated."""
HOST = "cpu"

# As NumPy and PyTorch spell them.
LONG_NAMES = {dtype.numpy_name: dtype for dtype in dtypes.ALL}


@dataclass(slots=True, eq=False)
class Array:
    owner: Any
    """Keeps the memory alive. It is the user's object for NumPy, PyTorch and CuPy."""
    kind: Kind
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements. The stride of an axis whose extent is at most 1 means nothing."""
    address: int
    writable: bool
    device: str = HOST
    """Or as PyTorch names it: "cuda:0"."""

    def span(self) -> tuple[int, int]:
        """The address of the lowest byte, and of the one past the highest. Both are 0 for an empty array."""
        low = high = 0
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if extent == 0:
                return 0, 0
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        size = self.dtype.itemsize
        return self.address + low * size, self.address + (high + 1) * size

    def numpy(self) -> NDArray[Any]:
        """A view of the same memory."""
        if self.kind == "numpy":
            return np.asarray(self.owner)
        return self.bits().view(self.dtype.numpy)

    def bits(self) -> NDArray[Any]:
        """A view of the same memory as unsigned integers, which takes no ml_dtypes."""
        size = self.dtype.itemsize
        if 0 in self.shape:
            return np.empty(self.shape, f"u{size}")
        interface = {
            "version": 3,
            "data": (self.address, not self.writable),
            "shape": self.shape,
            "strides": tuple(stride * size for stride in self.strides),
            "typestr": np.dtype(f"u{size}").str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))


def refusal(name: str, problem: str) -> ArgumentError:
    """The error for an argument, at the line that passed it."""
    return ArgumentError(f"argument {name!r} {problem}", caller_location())


def unsupported_dtype(name: str, dtype: object) -> ArgumentError:
    return refusal(name, f"has the dtype {dtype}; the supported ones are {', '.join(LONG_NAMES)}")


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)
