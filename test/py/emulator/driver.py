"""Stands in for the CUDA driver. Device addresses are the host's, and all work is done at once."""

import contextlib
import ctypes
import dataclasses
import itertools
import re
import time
from typing import NamedTuple

from emulator import native
from tilemlir.errors import LaunchError
from tilemlir.gpus import find_gpu

# An emulated artifact is PTX, and then the LLVM IR that it was made from, in comments.
_MARK = b"\n//llvm "
_MAX_BLOCKS = 2**31 - 1


class Fault(AssertionError):
    """The code did what a GPU would not forgive. It is no `tm.Error`, so that no test takes it for a refusal."""


def with_llvm(ptx, text):
    return ptx + b"".join(_MARK + line for line in text.encode().splitlines())


def emulated_gpu(name):
    """It has a line less of L2 than the typical one, so that no cache takes their artifacts for each other's."""
    typical = find_gpu(name)
    return dataclasses.replace(typical, l2_bytes=typical.l2_bytes - 128)


class _Function(NamedTuple):
    name: str
    address: int
    source: object
    lanes: int
    parameters: int
    shared_bytes: int


class EmulatedDriver:
    context = pool = 1
    # Handles outlive a driver, as launches that hold them may.
    _modules, _functions = [], []

    def __init__(self, gpu, seed=0, races=True):
        self.gpu, self.races = gpu, races
        self._seeds = itertools.count(seed << 32)
        self._library = native.library()

    @staticmethod
    def current_ordinal():
        return 0

    def entered(self):
        return contextlib.nullcontext()

    def load(self, code):
        ptx, *lines = code.split(_MARK)
        assert lines, "this code was compiled outside `emulated()`"
        self._modules.append((ptx.decode(), *native.load(b"\n".join(lines).decode())))
        return len(self._modules)

    def function(self, module, name, shared_bytes):
        ptx, loaded, source = self._modules[module - 1]
        parameters, lanes = re.search(rf"\.entry {name}\((.*?)\)\s*\.reqntid (\d+)", ptx, re.DOTALL).groups()
        address = ctypes.cast(loaded[f"{name}.start"], ctypes.c_void_p).value
        assert shared_bytes <= self.gpu.shared_bytes
        self._functions.append(_Function(name, address, source, int(lanes), parameters.count(".param"), shared_bytes))
        return len(self._functions)

    def launch(self, function, blocks, lanes, shared_bytes, stream, parameters):
        kernel = self._functions[function - 1]
        assert 0 < blocks <= _MAX_BLOCKS and shared_bytes <= kernel.shared_bytes
        assert (lanes, len(parameters)) == (kernel.lanes, kernel.parameters)
        ctypes.c_int.in_dll(self._library, "emu_finds_races").value = self.races
        site, seed = ctypes.c_int(), next(self._seeds) * 0x9E3779B97F4A7C15 % 2**64
        words = b"".join(parameters)
        if fault := self._library.emu_launch(
            kernel.address, words, blocks, lanes, shared_bytes, seed, ctypes.byref(site)
        ):
            line = kernel.source.read_text().splitlines()[site.value - 1] if site.value else ""
            raise Fault(f"{kernel.name}, {fault.decode()}\n{kernel.source}:{site.value}: {line.strip()}")

    def allocate(self, size, stream):
        assert size > 0
        if address := size < 2**34 and self._library.emu_allocate(size):
            return address
        raise LaunchError(f"{size:,} bytes cannot be allocated: the GPU is out of memory")

    def free(self, address, stream):
        assert self._library.emu_free(address), "this was not allocated, or is freed twice"

    def zero(self, address, size, stream):
        ctypes.memset(address, 0, size)

    def copy(self, target, source, size, stream):
        ctypes.memmove(target, source, size)

    def synchronize(self, stream):
        pass

    def order(self, stream, after):
        pass

    def is_capturing(self, stream):
        return False

    def time(self, run, stream):
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    def address_of(self, name):
        return 0
