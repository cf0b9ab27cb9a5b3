"""Reads CuPy's arrays. It never imports CuPy: whoever has one has done so."""

import sys
from typing import Any

from tilemlir.dtypes import DType
from tilemlir.runtime import ndarrays
from tilemlir.runtime.array import Array


def is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def read(array: Any, name: str) -> Array:
    dtype = ndarrays.dtype_of(array.dtype, name)
    strides = ndarrays.element_strides(array, name)
    return Array(array, "cupy", dtype, array.shape, strides, array.data.ptr, True, f"cuda:{array.device.id}")


def empty(like: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    with like.device:
        return sys.modules["cupy"].empty(shape, dtype.numpy)


def current_stream(ordinal: int) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr)
