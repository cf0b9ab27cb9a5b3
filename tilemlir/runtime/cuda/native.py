"""Describes a job on tensors or on our own arrays to the native launcher, which then repeats it with no Python."""

import array
import functools
import struct
from collections.abc import Sequence

from tilemlir.hardware.cpu import host_cpu
from tilemlir.runtime import cache
from tilemlir.runtime.cpu import pytorch
from tilemlir.runtime.cpu.launch import pack_record
from tilemlir.runtime.cpu.loader import LoadedObject, keep_for_ever
from tilemlir.runtime.cuda import driver
from tilemlir.runtime.cuda.devices import Device
from tilemlir.runtime.cuda.job import Job, Map
from tilemlir.runtime.cuda.layout import MAP_WORDS, MAX_MAP_AXES, Header
from tilemlir.runtime.lock import compiling
from tilemlir.runtime.target import Links

# A job's words and maps are copied to the stack.
_MAX_WORDS = 4096


def record(device: Device, job: Job, links: Links, name: str, on_tensors: bool) -> tuple[bytes, object] | None:
    """As `Launch.native_record`."""
    current_stream, functions = pytorch.current_stream_function() if on_tensors else 0, _functions(device)
    if (
        (on_tensors and not current_stream)
        or not all(functions)
        or len(job.words) + MAP_WORDS * len(job.maps) > _MAX_WORDS
    ):
        return None
    fail = functools.partial(driver.check, failure=f"kernel {name} on {device.name}: the launch failed")
    pool = device.driver.pool if job.memory_bytes else 0
    if job.memory_bytes and not pool:
        return None
    header = (device.ordinal, device.driver.context, pool, id(fail), current_stream, len(job.grids), len(job.maps))
    memory = array.array("Q", (*header, *functions))
    for function, kernel, blocks, places in job.grids:
        memory.extend((function, places.start))
        memory.extend(device.driver.configuration(function, blocks, kernel.lanes, kernel.shared_bytes))
    for place, shape in job.maps.items():
        memory.frombytes(_map(place, shape))

    fields = (memory.buffer_info()[0], job.memory_bytes, 0, job.zeroed_bytes, 0, _run())
    return pack_record(fields, job.words, job.relative, job.sources, links), (memory, fail, device)


def _map(place: int, shape: Map) -> bytes:
    def padded(numbers: Sequence[int], count: int) -> list[int]:
        return [*numbers, *[1] * (count - len(numbers))]

    kind, swizzle = driver.TENSOR_MAP_TYPES[shape.size], driver.TENSOR_MAP_SWIZZLES[shape.swizzle]
    lists = (*padded(shape.extents, MAX_MAP_AXES), *padded(shape.strides, MAX_MAP_AXES), *padded(shape.box, 12))
    return struct.pack(f"15q12I{8 * MAP_WORDS}x", place, 0, kind, len(shape.extents), swizzle, *lists)


@functools.cache
def _functions(device: Device) -> list[int]:
    return [device.driver.address_of(field.name) for field in Header if field.name.startswith("cu")]


@functools.cache
def _run() -> int:
    triple = host_cpu().triple
    key = cache.make_key("cuda support", triple)
    with compiling():
        code = cache.read(key)
        if code is None:
            from tilemlir.runtime.cuda.support import compile_support

            code = compile_support(triple)
            cache.write(key, code)
        loaded = LoadedObject(code, ["tilemlir_cuda_run"], allowed=None)
    keep_for_ever(loaded)
    return loaded.addresses["tilemlir_cuda_run"]
