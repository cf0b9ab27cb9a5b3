"""Runs one launch: finds its memory, releases the GIL, and calls the kernel's entry point.

All workspaces of a launch lie in one arena, which is kept for the next. Threads that launch at the same time each take
an arena from a shelf, so they share nothing, and a thread that ends leaves nothing behind.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from tilemlir.runtime.cpu.layout import Config, Record
from tilemlir.runtime.cpu.support import platform, pool
from tilemlir.runtime.cpu.support.builder import INT, VOID, Code, Word
from tilemlir.runtime.cpu.support.pool import SHARE_BYTES, Runtime

_PAGE = 4096
_HUGE_PAGE = 2 << 20
_SHELF_SLOTS = 16


class _Arena(IntEnum):
    """The header of an arena, in the room of one share. The shares, the launch's bytes and the workers' follow."""

    THREADS = 0
    LAUNCH_BYTES = 1
    WORKER_BYTES = 2


def run(c: Code, record: Word, words: Word) -> Word:
    """Gives 1, or 0 if memory ran out before the kernel started, or -1 with the exception of a signal's handler set.

    The caller holds the GIL, and lends us `words`.
    """
    with _released(c) as runtime:
        status = c.call(_execute, record, words, runtime)
    return status


def run_all(c: Code, records: Word, count: Word) -> Word:
    """Runs records that have no patches, from a list of their addresses. It gives how many had the memory to run."""
    done, status = c.variable(0), c.variable(1)
    with _released(c) as runtime, c.loop(lambda: (done < count) & (status > 0)):
        status.set(c.call(_execute_copy, records[done], runtime))
        done.set(done + c.maximum(status, 0))
    return done


def run_in_python(c: Code, record: Word, words: Word) -> Word:
    """As `run`, for a record whose ENTRY is a function that takes the address of the words."""
    address = c.call("PyLong_FromLongLong", words)
    c.leave_if(address.equals(0), -1)
    result = c.call("PyObject_CallOneArg", record[Record.ENTRY], address)
    for reference in (address, result):
        c.call("Py_DecRef", reference, returns=VOID)
    return c.select(result.equals(0), -1, 1)


@contextmanager
def _released(c: Code) -> Iterator[Word]:
    """Gives a `Runtime` to fill in, and runs without the GIL."""
    runtime = c.stack(len(Runtime))
    runtime[Runtime.STOPPED] = runtime[Runtime.NEXT_POLL] = 0
    runtime[Runtime.THREAD_STATE] = thread_state = c.call("PyEval_SaveThread")
    with platform.default_floating_point(c):
        yield runtime
    c.call("PyEval_RestoreThread", thread_state, returns=VOID)


def _execute_copy(c: Code, record: Word, runtime: Word) -> Word:
    words = c.stack(record[Record.WORDS])
    c.call("memcpy", words, record.at(len(Record)), record[Record.WORDS] * 8)
    return c.call(_execute, record, words, runtime)


def _execute(c: Code, record: Word, words: Word, runtime: Word) -> Word:
    settings = pool.config(c)
    threads = settings[Config.THREADS][0]
    arena = c.call(_take_arena, threads, record[Record.LAUNCH_BYTES], record[Record.WORKER_BYTES])
    c.leave_if(arena.equals(0))
    scratch = c.variable(0)
    with c.when(record[Record.SCRATCH].differs(0)):
        scratch.set(c.call("calloc", record[Record.SCRATCH_BYTES] + 64, 1))
        with c.when(scratch.equals(0)):
            c.call(_shelve_arena, arena)
            c.leave(0)
        offsets = record.at(record[Record.WORDS] + len(Record))
        with c.count(record[Record.SCRATCH]) as index:
            words[offsets[index]] += _round_up(scratch, 64)

    workspace = arena + _header_bytes(arena[_Arena.THREADS])
    runtime[Runtime.PARALLEL_FOR] = c.address(pool.parallel_for)
    runtime[Runtime.PRINT] = settings[Config.PRINT]
    runtime[Runtime.THREADS] = threads
    runtime[Runtime.WORKSPACE] = workspace
    runtime[Runtime.WORKER_MEMORY] = workspace + arena[_Arena.LAUNCH_BYTES]
    runtime[Runtime.WORKER_STRIDE] = arena[_Arena.WORKER_BYTES]
    runtime[Runtime.SHARES] = arena + SHARE_BYTES
    runtime[Runtime.OPENMP] = record[Record.OPENMP]

    c.call(record[Record.ENTRY], words, runtime, returns=VOID)
    with c.when(scratch.differs(0)):
        c.call("free", scratch, returns=VOID)
    c.call(_shelve_arena, arena)
    return c.select(runtime[Runtime.STOPPED].equals(0), 1, -1)


def _round_up(value: Word, multiple: int) -> Word:
    return (value + (multiple - 1)) & -multiple


def _header_bytes(threads: Word) -> Word:
    return _round_up((threads + 1) * SHARE_BYTES, _PAGE)


def _shelf(c: Code) -> Word:
    return c.static("tilemlir_shelf", _SHELF_SLOTS)


def _take_arena(c: Code, threads: Word, launch_bytes: Word, worker_bytes: Word) -> Word:
    with c.count(_SHELF_SLOTS) as slot:
        old = _shelf(c).at(slot).update("xchg", 0)
        with c.when(old.differs(0)):
            needed = (threads, launch_bytes, worker_bytes)
            fits = [old[field] >= size for field, size in zip(_Arena, needed, strict=True)]
            c.leave_if(fits[0] & fits[1] & fits[2], old)
            grown = [c.maximum(old[field], size) for field, size in zip(_Arena, needed, strict=True)]
            c.call("free", old, returns=VOID)
            c.leave(c.call(_allocate_arena, *grown))
    return c.call(_allocate_arena, threads, launch_bytes, worker_bytes)


def _allocate_arena(c: Code, threads: Word, launch_bytes: Word, worker_bytes: Word) -> Word:
    launch_bytes, worker_bytes = _round_up(launch_bytes, _PAGE), _round_up(worker_bytes, _PAGE)
    size = _header_bytes(threads) + launch_bytes + threads * worker_bytes
    is_large = size >= _HUGE_PAGE // 2
    size = c.select(is_large, _round_up(size, _HUGE_PAGE), size)
    arena = c.variable(0)
    c.leave_if(c.call("posix_memalign", arena.address, c.select(is_large, _HUGE_PAGE, _PAGE), size, returns=INT) > 0)
    with c.when(is_large):
        platform.advise_huge_pages(c, arena, size)
    for field, value in zip(_Arena, (threads, launch_bytes, worker_bytes), strict=True):
        arena[field] = value
    return arena


def _shelve_arena(c: Code, arena: Word) -> None:
    """Puts it first, so that the arena that is warm in the caches is the next to be taken."""
    displaced = c.variable(arena)
    with c.count(_SHELF_SLOTS) as slot:
        displaced.set(_shelf(c).at(slot).update("xchg", displaced))
        c.leave_if(displaced.equals(0))
    c.call("free", displaced, returns=VOID)
