"""Generates the native code that queues a known job. The launcher calls it in place of the CPU's `run`."""

from tilemlir.runtime.cpu.layout import Record
from tilemlir.runtime.cpu.support import object_file
from tilemlir.runtime.cpu.support.builder import INT, VOID, Code, Library, Word
from tilemlir.runtime.cuda.driver import TENSOR_MAP_PROMOTION
from tilemlir.runtime.cuda.layout import (
    CONFIGURATION_STREAM,
    CONFIGURATION_WORDS,
    DLPACK_CUDA,
    LEGACY_STREAM,
    MAP_WORDS,
    GridField,
    Header,
    MapField,
)

_MAP_BYTES = 8 * MAP_WORDS


def compile_support(triple: str) -> bytes:
    library = Library(triple)
    library.export("tilemlir_cuda_run", run)
    return object_file(library)


def run(c: Code, record: Word, words: Word) -> Word:
    """Gives 1, 0 if nothing was queued and Python should try, or -1 with an exception set. The GIL is held."""
    job = record[Record.ENTRY]
    stream, context = c.variable(LEGACY_STREAM), c.variable(0)
    # This comes first because it fails in the child of a fork, where nothing else may be called.
    c.leave_if(_driver(c, job, Header.cuCtxGetCurrent, context.address).differs(0))
    with c.when(job[Header.CURRENT_STREAM].differs(0)):
        found = c.call(job[Header.CURRENT_STREAM], DLPACK_CUDA, job[Header.ORDINAL], stream.address, returns=INT)
        c.leave_if(found.differs(0), -1)
    is_foreign = context.differs(job[Header.CONTEXT])
    with c.when(is_foreign):
        c.leave_if(_driver(c, job, Header.cuCtxPushCurrent, job[Header.CONTEXT]).differs(0))
    status = c.call(_with_memory, record, words, stream)
    with c.when(is_foreign):
        _driver(c, job, Header.cuCtxPopCurrent, context.address)
    c.leave_if(status.equals(0), 1)
    number = c.call("PyLong_FromLongLong", status)
    with c.when(number.differs(0)):
        c.call("Py_DecRef", c.call("PyObject_CallOneArg", job[Header.FAIL], number), returns=VOID)
        c.call("Py_DecRef", number, returns=VOID)
    return c.select(c.call("PyErr_Occurred").equals(0), 0, -1)


def _driver(c: Code, job: Word, function: Header, *arguments: Word | int) -> Word:
    return c.call(job[function], *arguments, returns=INT)


def _with_memory(c: Code, record: Word, words: Word, stream: Word) -> Word:
    job, size, memory = record[Record.ENTRY], record[Record.LAUNCH_BYTES], c.variable(0)
    with c.when(size.equals(0)):
        c.leave(c.call(_queue, record, words, stream, 0))
    status = _driver(c, job, Header.cuMemAllocFromPoolAsync, memory.address, size, job[Header.POOL], stream)
    c.leave_if(status.differs(0), status)
    offsets = record.at(record[Record.WORDS] + len(Record))
    with c.count(record[Record.SCRATCH]) as index:
        words[offsets[index]] += memory
    status = c.call(_queue, record, words, stream, memory)
    _driver(c, job, Header.cuMemFreeAsync, memory, stream)
    return status


def _queue(c: Code, record: Word, words: Word, stream: Word, memory: Word) -> Word:
    job = record[Record.ENTRY]
    grids = job.at(len(Header))
    maps = grids.at(job[Header.GRIDS] * GridField.SIZE)
    pointers = c.stack(record[Record.WORDS])
    with c.count(record[Record.WORDS]) as index:
        pointers[index] = words.at(index)
    # Each launch has its own copy of the maps, since another thread may change the job's once the GIL is released.
    copies = (c.stack((job[Header.MAPS] + 1) * MAP_WORDS) + (_MAP_BYTES - 1)) & -_MAP_BYTES
    with c.count(job[Header.MAPS]) as index:
        wanted, copy = maps.at(index * MapField.SIZE), copies.at(index * MAP_WORDS)
        refused = c.call(_encode, job, wanted, words[wanted[MapField.WORD]], copy)
        c.leave_if(refused.differs(0), refused)
        pointers[wanted[MapField.WORD]] = copy

    thread_state = c.call("PyEval_SaveThread")  # A launch waits when the stream's queue is full.
    status, zeroed = c.variable(0), record[Record.SCRATCH_BYTES]
    with c.when(memory.differs(0) & zeroed.differs(0)):
        status.set(_driver(c, job, Header.cuMemsetD8Async, memory, 0, zeroed, stream))
    configuration = c.stack(CONFIGURATION_WORDS)
    with c.count(job[Header.GRIDS]) as index, c.when(status.equals(0)):
        grid = grids.at(index * GridField.SIZE)
        c.call("memcpy", configuration, grid.at(GridField.CONFIGURATION), 8 * CONFIGURATION_WORDS)
        configuration[CONFIGURATION_STREAM] = stream
        parameters = pointers.at(grid[GridField.FIRST_WORD])
        status.set(_driver(c, job, Header.cuLaunchKernelEx, configuration, grid[GridField.FUNCTION], parameters, 0))
    c.call("PyEval_RestoreThread", thread_state, returns=VOID)
    return status


def _encode(c: Code, job: Word, wanted: Word, address: Word, result: Word) -> int:
    """Asks the driver only if the address has changed."""
    with c.when(address.equals(wanted[MapField.ADDRESS])):
        c.call("memcpy", result, wanted.at(MapField.ENCODED), _MAP_BYTES)
        c.leave(0)
    lists = (wanted.at(each) for each in (MapField.EXTENTS, MapField.STRIDES, MapField.BOX, MapField.STEPS))
    head = (result, wanted[MapField.TYPE], wanted[MapField.RANK], address)
    tail: tuple[Word | int, ...] = (0, wanted[MapField.SWIZZLE], TENSOR_MAP_PROMOTION, 0)
    status = _driver(c, job, Header.cuTensorMapEncodeTiled, *head, *lists, *tail)
    c.leave_if(status.differs(0), status)
    c.call("memcpy", wanted.at(MapField.ENCODED), result, _MAP_BYTES)
    wanted[MapField.ADDRESS] = address
    return 0
