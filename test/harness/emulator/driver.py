"""Stands in for the CUDA driver. Device addresses are the host's, and all work is done at once."""

import contextlib
import ctypes
import dataclasses
import itertools
import re
import struct
import time
from typing import NamedTuple

from emulator import native
from emulator.llvm_text import KERNEL, parameter_sizes
from tilemlir.errors import LaunchError
from tilemlir.hardware.cuda import find_gpu

# An emulated artifact is PTX, and then the LLVM IR that it was made from, in comments.
_MARK = b"\n//llvm "
_MAX_BLOCKS = 2**31 - 1
_MAX_CLUSTER = 8
_REGISTER_FILE = 65536
# As `TensorMap` in tma.c.
_TENSOR_MAP = struct.Struct("<4s3I11Q5H14x")
_QUOTED = 240


class Fault(AssertionError):
    """The code did what a GPU would not forgive. It is no `tm.Error`, so that no test takes it for a refusal."""


def with_llvm(ptx, text):
    return ptx + b"".join(_MARK + line for line in text.encode().splitlines())


def emulated_gpu(name, multiprocessors=None):
    """It has a line less of L2 than the typical one, so that no cache takes their artifacts for each other's."""
    typical = find_gpu(name)
    count = multiprocessors or typical.multiprocessors
    return dataclasses.replace(typical, l2_bytes=typical.l2_bytes - 128, multiprocessors=count)


class _Function(NamedTuple):
    name: str
    address: int
    source: object
    parameter_sizes: list
    shared_bytes: int
    lanes: int
    cluster_size: int
    registers: int
    """Those that each lane starts with, if the assembler takes all that it may."""


def _attributes(text, group):
    """The first number of each `nvvm` attribute in a group."""
    line = re.search(rf"^attributes {group} = .*", text, re.MULTILINE)[0]
    return {name: int(number) for name, number in re.findall(r'"nvvm\.(\w+)"="(\d+)', line)}


def _report(kernel, fault, site):
    """The fault, and each line of the IR that it speaks of."""
    lines, quotes = kernel.source.read_text().splitlines(), []
    for number in dict.fromkeys(filter(None, [site, *map(int, re.findall(r"\bline (\d+)", fault))])):
        line = re.sub(r"\{ ?[\w$]+(?:, [\w$]+){4,} ?\}", "{...}", lines[number - 1].strip())
        line = line.replace("\\0A", " ").replace("\\09", "")
        quotes.append(f"{kernel.source}:{number}: {line[:_QUOTED]}{'...' * (len(line) > _QUOTED)}")
    return "\n".join([f"{kernel.name}, {fault}", *quotes])


class EmulatedDriver:
    context = pool = 1
    # Handles outlive a driver, as launches that hold them may.
    _modules, _functions = [], []

    def __init__(self, gpu, seed=0, races=True, edit=None):
        self.gpu, self.races, self._edit = gpu, races, edit
        self._seeds = itertools.count(seed << 32)
        self._library = native.library()

    @staticmethod
    def current_ordinal():
        return 0

    def entered(self):
        return contextlib.nullcontext()

    def load(self, code):
        _, *lines = code.split(_MARK)
        assert lines, "this code was compiled outside `emulated()`"
        text = b"\n".join(lines).decode()
        text = self._edit(text) if self._edit else text
        self._modules.append((text, *native.load(text)))
        return len(self._modules)

    def function(self, module, name, shared_bytes):
        text, loaded, source = self._modules[module - 1]
        (kernel,) = (each for each in KERNEL.finditer(text) if each["name"] == name)
        attributes = _attributes(text, kernel["group"])
        lanes, cluster_size = attributes["reqntid"], attributes.get("cluster_dim", 1)
        registers = attributes.get("maxnreg", min(256, _REGISTER_FILE // lanes // attributes.get("minctasm", 1) & -8))
        assert shared_bytes <= self.gpu.shared_bytes and lanes <= 1024 and lanes % 32 == 0
        assert cluster_size <= (_MAX_CLUSTER if self.gpu.capability >= 90 else 1)
        address = ctypes.cast(loaded[f"{name}.start"], ctypes.c_void_p).value
        sizes = parameter_sizes(kernel["parameters"])
        self._functions.append(_Function(name, address, source, sizes, shared_bytes, lanes, cluster_size, registers))
        return len(self._functions)

    def launch(self, function, blocks, lanes, shared_bytes, stream, parameters):
        if isinstance(stream, list):
            stream.append(lambda: self.launch(function, blocks, lanes, shared_bytes, 1, parameters))
            return
        kernel = self._functions[function - 1]
        assert 0 < blocks <= _MAX_BLOCKS and blocks % kernel.cluster_size == 0 and shared_bytes <= kernel.shared_bytes
        assert (lanes, list(map(len, parameters))) == (kernel.lanes, kernel.parameter_sizes)
        settings = {"finds_races": self.races, "capability": self.gpu.capability, "registers": kernel.registers}
        for name, value in settings.items():
            ctypes.c_int.in_dll(self._library, f"emu_{name}").value = value
        site, seed = ctypes.c_int(), next(self._seeds) * 0x9E3779B97F4A7C15 % 2**64
        shape, words = (blocks, kernel.cluster_size, lanes, shared_bytes), b"".join(parameters)
        if fault := self._library.emu_launch_clusters(kernel.address, words, *shape, seed, ctypes.byref(site)):
            raise Fault(_report(kernel, fault.decode(), site.value))

    def tensor_map(self, address, size, extents, strides, box, swizzle):
        """It refuses what cuTensorMapEncodeTiled does."""
        rank, row_bytes = len(extents), box[0] * size
        rules = {
            "1 to 5 axes": 1 <= rank <= 5 and len(box) == rank == len(strides) + 1,
            "elements of 1, 2, 4 or 8 bytes": size in (1, 2, 4, 8),
            "an address that is a multiple of 16": address % 16 == 0,
            "extents from 1 to 2**32": all(1 <= each <= 2**32 for each in extents),
            "strides that are multiples of 16, below 2**40": all(0 <= n < 2**40 and n % 16 == 0 for n in strides),
            "a box of 1 to 256 along each axis": all(1 <= each <= 256 for each in box),
            "rows of the box that are multiples of 16 bytes": row_bytes % 16 == 0,
            "a swizzle of 0, 32, 64 or 128 bytes": swizzle in (0, 32, 64, 128),
            "rows of the box that are no wider than its swizzle": not swizzle or row_bytes <= swizzle,
            "rows of the box as wide as its swizzle, for the emulator": swizzle in (0, row_bytes),
        }
        for rule, holds in rules.items():
            if not holds:
                raise Fault(f"a tensor map needs {rule}: {size=}, {extents=}, {strides=}, {box=}, {swizzle=}")
        lists = (number for each in (extents, [size, *strides], box) for number in [*each, *[0] * (5 - rank)])
        return _TENSOR_MAP.pack(b"tmap", rank, size, swizzle, address, *lists)

    def allocate(self, size, stream):
        assert size > 0
        if address := size < 2**34 and self._library.emu_allocate(size):
            return address
        raise LaunchError(f"{size:,} bytes cannot be allocated: the GPU is out of memory")

    def free(self, address, stream):
        assert self._library.emu_free(address), "this was not allocated, or is freed twice"

    def zero(self, address, size, stream):
        if isinstance(stream, list):
            stream.append(lambda: self.zero(address, size, 1))
        else:
            ctypes.memset(address, 0, size)

    def copy(self, target, source, size, stream):
        ctypes.memmove(target, source, size)

    def synchronize(self, stream):
        pass

    def order(self, stream, after):
        pass

    def is_capturing(self, stream):
        return False

    def capture(self, run):
        """The stream, and then the graph, is a list of what to call."""
        run(graph := [])
        return graph

    def launch_graph(self, graph, stream):
        for node in graph:
            node()

    def destroy_graph(self, graph):
        graph.clear()

    def time(self, run, stream):
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    def address_of(self, name):
        return 0
