"""Makes arrays and views that are like those of any library. All but `empty` is private to this package."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.errors import ArgumentError
from tilemlir.runtime import cupy_arrays, ndarrays, targets, tensors
from tilemlir.runtime.array import HOST, refusal
from tilemlir.runtime.arrays import describe, may_overlap, read
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.gpu.device_array import DeviceArray
from tilemlir.runtime.recording import RECORDING

if TYPE_CHECKING:
    from tilemlir.runtime.gpu.target import GpuTarget

_ALIGNMENT = 64
# Below this size, aligning an array takes longer than the accesses that straddle cache lines.
_ALIGNED_FROM_BYTES = 8192


def empty(shape: SupportsIndex | Iterable[SupportsIndex], dtype: Any = None, like: Any = None) -> Any:
    """An uninitialised, contiguous array on the device of `like`, and PyTorch's or CuPy's if that is.

    Otherwise it is NumPy's on the host, and on a GPU a `tm.DeviceArray`.

    `dtype` is tilemlir's, NumPy's or PyTorch's. By default it is that of `like`, or f32.
    """
    default = dtypes.f32 if like is None else describe(like, "like").dtype
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    except TypeError:
        raise refusal("shape", f"is an integer or a tuple of integers, not {shape!r}") from None
    if min(extents, default=0) < 0:
        raise refusal("shape", f"has a negative extent: {extents}")
    try:
        return allocate(like, extents, default if dtype is None else dtypes.of_array(dtype))
    except ArgumentError as error:
        raise ArgumentError(error.cause, caller_location()) from None
    except (MemoryError, ValueError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"an array of shape {extents} cannot be allocated: {error}", caller_location()) from None


def allocate(like: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    """As `empty`, for arguments that are known to be good."""
    array = _allocate(like, shape, dtype)
    if (recording := RECORDING.get(None)) is not None:
        recording.arrays.append(array := _reused(array, recording.idle) if recording.is_in_op else array)
    return array


def sharing_workspaces(op: Callable[[], Any]) -> Any:
    """Records an op in a graph. Launches run in turn, so what it allocates and does not return can serve the next."""
    token = RECORDING.set(own := (outer := RECORDING.get())._replace(arrays=[], is_in_op=True))
    try:
        result = op()
    finally:
        RECORDING.reset(token)
    results = result if isinstance(result, tuple) else (result,)
    for array in own.arrays:
        is_returned = any(array is each or may_overlap(array, each) for each in results)
        (outer.arrays if is_returned else outer.idle).append(array)
    return result


def _reused(array: Any, idle: list[Any]) -> Any:
    def traits(array: Any) -> object:
        found = read(array, "array")
        return type(array), found.device, found.dtype, found.shape

    wanted = traits(array)
    return next((idle.pop(place) for place, each in enumerate(idle) if traits(each) == wanted), array)


def allocator_like(array: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The quickest function, and its arguments, that makes another of what `allocate` gave for NumPy, PyTorch or us."""
    if isinstance(array, DeviceArray):
        return array._empty, (array._device, array.shape, array.dtype)
    if tensors.is_tensor(array):
        like, shape = array.new_empty(0), tuple(array.shape)
        if tensors.takes_huge_pages(array):
            return tensors.empty, (like, shape, tensors.dtype_of(array.dtype, "array"))
        return like.new_empty, shape or ((),)
    if array.nbytes < _ALIGNED_FROM_BYTES:
        return np.empty, (array.shape, array.dtype)
    return _allocate, (None, array.shape, ndarrays.dtype_of(array.dtype, "array"))


def _allocate(like: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    if type(like) is not np.ndarray and like is not None:
        if tensors.is_tensor(like):
            return tensors.empty(like, shape, dtype)
        if cupy_arrays.is_array(like):
            return cupy_arrays.empty(like, shape, dtype)
        if (device := read(like, "like").device) != HOST:
            gpus = _gpu_target(device, "like")
            return gpus.array_type._empty(gpus.device(device), shape, dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < _ALIGNED_FROM_BYTES:
        return np.empty(shape, dtype.numpy)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype.numpy, memory, -ndarrays.address_of(memory) % _ALIGNMENT)


def indexable(value: Any) -> Any:
    """The array as something that has NumPy's views, with no copy."""
    if describe(value, "array").kind != "other":
        return value
    array = read(value, "array")
    if array.device == HOST:
        return array.numpy()
    gpus = _gpu_target(array.device, "array")
    return gpus.array_type(gpus.device(array.device), array)


def broadcast_to(value: Any, shape: tuple[int, ...]) -> Any:
    if tensors.is_tensor(value):
        return value.expand(shape)
    value = indexable(value)
    # NumPy hands CuPy's arrays on to CuPy.
    return value.broadcast_to(shape) if hasattr(value, "broadcast_to") else np.broadcast_to(value, shape)


def _gpu_target(device: str, name: str) -> "GpuTarget":
    if (family := device.partition(":")[0]) not in targets.NAMES:
        raise refusal(name, f"is on {device}, and {targets.WHERE_ARRAYS_ARE}")
    return targets.gpu_target(family)
