"""Reads and exports arrays through the DLPack protocol. NumPy's own reader would refuse bf16 and fp8."""

import ctypes
from typing import Any

from tilemlir.runtime.array import HOST, LONG_NAMES, Array, contiguous_strides, refusal, unsupported_dtype

_HOST_DEVICES = (1, 3, 11)  # Plain memory, and that which CUDA or ROCm has pinned.
_DEVICE_NAMES = {2: "cuda", 4: "opencl", 7: "vulkan", 8: "metal", 10: "rocm", 13: "cuda", 14: "oneapi"}
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_QUARTERS = {10: "float8_e4m3fn", 12: "float8_e5m2", 14: "float8_e8m0fnu"}
_READ_ONLY, _COPIED = 1, 2
# The owner of a CUDA array is asked to make this stream wait for its work.
_LEGACY_STREAM = 1

_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def capsule_address(capsule: object, name: bytes) -> int | None:
    return int(_open_capsule(capsule, name)) if _is_capsule(capsule, name) else None


def read(source: Any, name: str) -> Array:
    """The capsule is left unconsumed, so it frees the export when the result is dropped."""
    try:
        is_cuda = hasattr(source, "__dlpack_device__") and _DEVICE_NAMES.get(source.__dlpack_device__()[0]) == "cuda"
        options = {"stream": _LEGACY_STREAM} if is_cuda else {}
        try:
            capsule = source.__dlpack__(max_version=(1, 0), **options)
        except TypeError:
            capsule = source.__dlpack__(**options)
    except Exception as error:
        raise refusal(name, f"could not be read through DLPack: {error}") from error
    if (address := capsule_address(capsule, b"dltensor_versioned")) is not None:
        versioned = _VersionedTensor.from_address(address)
        if versioned.major != 1:
            raise refusal(name, f"uses version {versioned.major} of DLPack, and only 1 is supported")
        tensor, writable = versioned.tensor, not versioned.flags & (_READ_ONLY | _COPIED)
    elif (address := capsule_address(capsule, b"dltensor")) is not None:
        tensor, writable = _Tensor.from_address(address), False
    else:
        raise refusal(name, f"has a __dlpack__ method that gives a {type(capsule).__name__}, not a DLPack capsule")

    long_name = f"{_KINDS.get(tensor.kind, f'DLPack code {tensor.kind}, width ')}{tensor.bits}".replace("bool8", "bool")
    long_name = _QUARTERS.get(tensor.kind, long_name) if tensor.bits == 8 else long_name
    if long_name not in LONG_NAMES or tensor.lanes != 1:
        raise unsupported_dtype(name, long_name if tensor.lanes == 1 else f"{long_name}x{tensor.lanes}")
    shape = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else contiguous_strides(shape)
    device = HOST
    if tensor.device_type not in _HOST_DEVICES:
        device = f"{_DEVICE_NAMES.get(tensor.device_type, f'DLPack device {tensor.device_type}')}:{tensor.device_id}"
    if not tensor.data and 0 not in shape:
        raise refusal(name, "is a DLPack array with no memory")
    address = tensor.data + tensor.byte_offset
    return Array((source, capsule), "other", LONG_NAMES[long_name], shape, strides, address, writable, device)


def why_read_only(array: Array) -> str | None:
    """For an array that `read` gave, where "read-only" would mislead."""
    capsule = array.owner[1] if type(array.owner) is tuple else None
    if capsule_address(capsule, b"dltensor") is not None:
        return "comes in an unversioned DLPack capsule, which cannot say that it is writable (use tm.empty(like=...))"
    address = capsule_address(capsule, b"dltensor_versioned")
    if address is not None and _VersionedTensor.from_address(address).flags & _COPIED:
        return "was copied by its __dlpack__ method, so a write would be lost (use tm.empty(like=...))"
    return None


def export(array: Array, device: tuple[int, int], max_version: tuple[int, int] | None) -> object:
    """NumPy makes the capsule, which keeps the array's owner alive. Only its device and dtype are then corrected."""
    capsule = array.bits().__dlpack__(max_version=max_version)
    if (address := capsule_address(capsule, b"dltensor_versioned")) is not None:
        tensor = _VersionedTensor.from_address(address).tensor
    else:
        tensor = _Tensor.from_address(capsule_address(capsule, b"dltensor") or 0)
    tensor.device_type, tensor.device_id = device
    tensor.kind = next(code for code, kind in (_QUARTERS | _KINDS).items() if array.dtype.numpy_name.startswith(kind))
    if 0 in array.shape:
        tensor.data = 0
    return capsule
