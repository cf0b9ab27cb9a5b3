"""Measures what the CPU can do at best, with loops that owe nothing to the compiler under test."""

import ctypes
import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from llvmlite import ir

import tilemlir as tm
from tilemlir.hardware.cpu import Cpu
from tilemlir.runtime.cpu.loader import keep_for_ever
from tilemlir.runtime.cpu.support.builder import Code, Library, Word
from tilemlir.tools.bench.cpu import loops
from tilemlir.tools.bench.cpu.data import past_the_caches
from tilemlir.tools.bench.results import Roofline

_TRIES = 5
# One core keeps more loads in flight on several streams of addresses than on one. The best count differs by CPU.
_STREAMS = (1, 4, 8)
_FMA_STEPS = 4_000_000


def measure(cpu: Cpu, threads: int) -> Roofline:
    native = _native_loops(cpu)
    source, destination = (tm.empty((threads, _share(past_the_caches(), threads) // 4), tm.f32) for _ in range(2))
    source[...] = destination[...] = np.float32(1)
    share = source[0].nbytes

    with ThreadPoolExecutor(threads) as pool:

        def shortest(loop: Callable[[int, int, int], Any], size: int) -> float:
            def attempt() -> float:
                start = time.perf_counter()
                list(pool.map(lambda to, of: loop(to.ctypes.data, of.ctypes.data, size), destination, source))
                return time.perf_counter() - start

            return min(attempt() for _ in range(_TRIES))

        fma = shortest(native["fma"], _FMA_STEPS)
        copy = min(shortest(ctypes.memmove, share), *(shortest(native[f"copy{n}"], share) for n in _STREAMS))
        read = min(shortest(native[f"read{streams}"], share) for streams in _STREAMS)
        fma = min(fma, shortest(native["fma"], _FMA_STEPS))  # Again, since a shared machine has slow spells.
    flops = 2 * (cpu.vector_bytes // 4) * _chains(cpu) * _FMA_STEPS
    return Roofline(threads, 2 * threads * share / copy, threads * share / read, threads * flops / fma)


def readers(cpu: Cpu, array: Any, pool: ThreadPoolExecutor, threads: int) -> list[Callable[[], object]]:
    """Functions that do nothing but read a contiguous array, all but a few lines of it, in each of the ways tried."""
    share = _share(array.nbytes - 128 * max(_STREAMS) * threads, threads)
    sums = tm.empty((threads, 4096), tm.f32)  # The loops' stores must be aligned, and a small array need not be.

    def read(loop: Callable[[int, int, int], Any]) -> object:
        return list(pool.map(lambda n: loop(sums[n].ctypes.data, array.ctypes.data + n * share, share), range(threads)))

    return [functools.partial(read, _native_loops(cpu)[f"read{streams}"]) for streams in _STREAMS]


def _share(size: int, threads: int) -> int:
    """An odd number of lines a stream, so that the streams fall in different sets of the caches."""
    return (size // threads // (64 * max(_STREAMS)) | 1) * 64 * max(_STREAMS)


def _chains(cpu: Cpu) -> int:
    return cpu.vector_registers - 4


@functools.cache
def _native_loops(cpu: Cpu) -> dict[str, Callable[[int, int, int], Any]]:
    vector = ir.VectorType(ir.FloatType(), cpu.vector_bytes // 4)
    library = Library(cpu.triple)
    library.export("fma", _fma_loop(vector, _chains(cpu)))
    for streams in _STREAMS:
        library.export(f"read{streams}", _memory_loop(vector, streams, copies=False))
        library.export(f"copy{streams}", _memory_loop(vector, streams, copies=True))
    names = ["fma", *(f"{kind}{streams}" for kind in ("read", "copy") for streams in _STREAMS)]
    code = loops.load(library.module, names, cpu.name, cpu.features)
    keep_for_ever(code)
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
    return {name: prototype(address) for name, address in code.addresses.items()}


def _memory_loop(vector: Any, streams: int, copies: bool) -> Callable[[Code, Word, Word, Word], None]:
    def loop(c: Code, destination: Word, source: Word, size: Word) -> None:
        length = size // streams
        with c.count(length // 64) as line:
            offsets = [length * stream + line * 64 + at for stream in range(streams) for at in range(0, 64, width)]
            values = [c.builder.load((source + offset).pointer(vector)) for offset in offsets]
            if copies:
                for offset, value in zip(offsets, values, strict=True):
                    c.builder.store(value, (destination + offset).pointer(vector))
            else:
                c.builder.store(functools.reduce(c.builder.fadd, values), destination.pointer(vector))

    width = 4 * vector.count
    return loop


def _fma_loop(vector: Any, chains: int) -> Callable[[Code, Word, Word, Word], None]:
    def loop(c: Code, destination: Word, source: Word, steps: Word) -> None:
        builder = c.builder
        fma = c.library.declare(f"llvm.fma.v{vector.count}f32", vector, [vector] * 3)
        factor, *starts = (builder.load((source + 64 * index).pointer(vector)) for index in range(chains + 1))
        before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        firsts = [steps.value, *starts]
        left, *sums = carried = [builder.phi(first.type) for first in firsts]
        nexts = [builder.sub(left, left.type(1)), *(builder.call(fma, [factor, factor, each]) for each in sums)]
        for phi, first, following in zip(carried, firsts, nexts, strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(following, body)
        builder.cbranch(builder.icmp_signed(">", nexts[0], left.type(0)), body, after)
        builder.position_at_end(after)
        builder.store(functools.reduce(builder.fadd, nexts[1:]), destination.pointer(vector))

    return loop
