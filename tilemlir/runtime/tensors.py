"""Reads PyTorch tensors. It never imports PyTorch: whoever has a tensor has done so."""

import ctypes
import functools
import mmap
import sys
from typing import Any

from tilemlir.dtypes import DType
from tilemlir.language.state.guards import Guard, Read
from tilemlir.runtime.array import HOST, LONG_NAMES, Array, refusal, unsupported_dtype

_DTYPES: dict[Any, DType] = {}
_HUGE_FROM_BYTES = 4 << 20


def torch() -> Any:
    return sys.modules["torch"]


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def read(tensor: Any, name: str) -> Array:
    dtype = dtype_of(tensor.dtype, name)
    if tensor.layout is not torch().strided or tensor.is_nested:
        layout = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        raise refusal(name, f"is a {layout} tensor, and kernels take only dense, strided ones")
    if tensor.is_neg():
        raise refusal(name, "is negated lazily, so its memory does not hold its values: pass .resolve_neg()")
    shape = tuple(tensor.shape)
    device = device_of(tensor)
    if device != HOST and not device.startswith("cuda:"):
        return Array(tensor, "torch", dtype, shape, tensor.stride(), 0, True, device)
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    if address <= tensor.storage_offset() * dtype.itemsize and 0 not in shape:
        raise refusal(name, "is a tensor with no memory of its own, such as one that PyTorch is tracing")
    array = Array(tensor, "torch", dtype, shape, tensor.stride(), address, True, device)
    if (
        0 not in shape
        and array.span()[1] - address + tensor.storage_offset() * dtype.itemsize > tensor.untyped_storage().nbytes()
    ):
        raise refusal(name, "reaches past the end of its storage, which has been resized")
    return array


def device_of(tensor: Any) -> str:
    return HOST if tensor.is_cpu else str(tensor.device)


def current_stream(ordinal: int) -> int:
    return int(torch().cuda.current_stream(ordinal).cuda_stream)


def dtype_of(dtype: Any, name: str) -> DType:
    found = _DTYPES.get(dtype)
    if found is None:
        found = LONG_NAMES.get(str(dtype).removeprefix("torch."))
        if found is None:
            raise unsupported_dtype(name, dtype)
        _DTYPES[dtype] = found
    return found


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch(), dtype.numpy_name)


def empty(like: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    tensor = torch().empty(shape, dtype=torch_dtype(dtype), device=like.device)
    if takes_huge_pages(tensor):
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(tensor.data_ptr() + skipped), ctypes.c_size_t(tensor.nbytes - skipped)
        _c_library().madvise(start, size, mmap.MADV_HUGEPAGE)
    return tensor


def takes_huge_pages(tensor: Any) -> bool:
    """As a large array of NumPy's does on Linux. With small pages, touching it first takes longer than most kernels."""
    is_large = type(tensor) is torch().Tensor and tensor.is_cpu and tensor.nbytes >= _HUGE_FROM_BYTES
    return is_large and sys.platform == "linux" and is_unwatched()


_c_library = functools.cache(lambda: ctypes.CDLL(None))


def are_apart(first: Any, second: Any) -> bool:
    """A quick test that two tensors share no memory. It may fail to see that."""
    try:
        if not (first.is_contiguous() and second.is_contiguous()):
            return False
        distance = second.data_ptr() - first.data_ptr()
        return bool(distance >= first.nbytes if distance >= 0 else -distance >= second.nbytes)
    except RuntimeError:
        return False


def is_recording_gradient(tensor: Any) -> bool:
    return bool(tensor.requires_grad and torch().is_grad_enabled())


def has_tangent(tensor: Any) -> bool:
    forward = torch().autograd.forward_ad
    return forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None


def is_intercepted() -> bool:
    """Whether a tracer or a dispatch mode of this thread expects to see all work on tensors."""
    library = torch()
    has_mode = library._C._len_torch_dispatch_stack() or library._ops._len_torch_dispatch_stack_pre_dispatch()
    return bool(has_mode or library._C._is_tracing())


def is_unwatched() -> bool:
    """Whether work on plain tensors is seen by reverse-mode autograd at most."""
    library = torch()
    is_transformed = library.autograd.forward_ad._current_level >= 0 or library._C._are_functorch_transforms_active()
    return not (is_transformed or is_intercepted())


@functools.cache
def quiet() -> tuple[Guard, ...]:
    """While these hold, nothing is intercepted or transformed, and no tensor has a tangent."""
    library = torch()
    return (
        Guard(Read.ENTRY, vars(library.utils._python_dispatch), "_is_in_torch_dispatch_mode", False),
        Guard(Read.ENTRY, vars(library.autograd.forward_ad), "_current_level", -1),
        Guard(Read.CALL, library._C._is_tracing, None, False),
        Guard(Read.CALL, library._C._are_functorch_transforms_active, None, False),
    )


def mark_written(tensor: Any) -> None:
    """Lets autograd notice if it saved the old values."""
    if not tensor.is_inference():
        torch().autograd.graph.increment_version(tensor)
