"""Puts a model's arrays where its kernels run."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilemlir as tm
from tilemlir.runtime.ndarrays import address_of

_SLAB_BYTES, _HUGE_PAGE_BYTES, _LINE_BYTES = 128 << 20, 2 << 20, 64


def is_on_host(target: str) -> bool:
    return target.partition(":")[0] in ("cpu", "interpret")


def placed(array: NDArray[Any], target: str) -> Any:
    """The array itself on the host, and a copy on a GPU."""
    return array if is_on_host(target) else tm.to_device(array, target)


def on_host(array: Any) -> NDArray[Any]:
    return array.numpy() if isinstance(array, tm.DeviceArray) else np.array(array)


class Slabs:
    """Host memory for arrays that live equally long.

    Decoding reads all of a model for each token, so it is quicker from huge pages, which NumPy asks for only in large
    allocations.
    """

    def __init__(self) -> None:
        self._left = np.empty(0, np.uint8)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        if (size := math.prod(shape) * dtype.itemsize) > self._left.size:
            slab = np.empty(max(size, _SLAB_BYTES) + _HUGE_PAGE_BYTES, np.uint8)
            self._left = slab[-address_of(slab) % _HUGE_PAGE_BYTES :]
        taken, self._left = self._left[:size], self._left[size + -size % _LINE_BYTES :]
        return taken.view(dtype).reshape(shape)

    def copy(self, array: NDArray[Any]) -> NDArray[Any]:
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy
