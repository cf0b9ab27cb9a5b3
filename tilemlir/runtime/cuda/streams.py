"""Finds the stream that a call belongs on, and keeps it in order with the libraries that own its arrays."""

import contextlib
from collections.abc import Iterator

from tilemlir.runtime import cupy_arrays, tensors
from tilemlir.runtime.array import HOST
from tilemlir.runtime.call import Call
from tilemlir.runtime.cuda.devices import LEGACY_STREAM, THREAD_STREAM, Device

# The first of these that a call has gives its stream. Other libraries were told to expect the legacy one.
_LIBRARIES = {"torch": tensors, "cupy": cupy_arrays, "other": None}


@contextlib.contextmanager
def stream_of(call: Call, device: Device) -> Iterator[int]:
    """Enters the device. Work that is queued inside comes after each library's earlier work, and before its later."""
    driver = device.driver
    with driver.entered():
        if call.device == HOST:
            yield THREAD_STREAM
            return
        kinds = {array.kind for array in call.arrays.values()}
        libraries = [library for kind, library in _LIBRARIES.items() if kind in kinds]
        streams = [0 if library is None else library.current_stream(device.ordinal) for library in libraries]
        stream, *others = dict.fromkeys(each or LEGACY_STREAM for each in streams)
        # A graph cannot depend on work outside it.
        if not (others or "other" in kinds) or driver.is_capturing(stream):
            yield stream
            return
        for other in others:
            driver.order(stream, after=other)
        yield stream
        for other in others:
            driver.order(other, after=stream)
        if "other" in kinds:
            # DLPack has no way to tell an owner of our work. It may read or free the array on any stream.
            driver.synchronize(stream)
