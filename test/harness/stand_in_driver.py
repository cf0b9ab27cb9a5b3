"""A libcuda that runs nothing and notes each call, for the real bindings and native code to call with no GPU.

It is the oldest driver that is supported: it has no function in a form that came after CUDA 12.0.
"""

import ctypes
import itertools
import subprocess
import threading
from ctypes import c_char_p, c_int, c_uint, c_uint64, c_void_p

SOURCE = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **result, int version, unsigned long flags, int *status) {
    *result = version > 12000 ? 0 : find(name);
    if (status) *status = !*result;
    return 0;
}
"""
CONTEXT, POOL, MODULE, FUNCTION, MEMORY = 0xC000, 0xB000, 0xA000, 0xF000, 1 << 40
STREAM, GRAPH, EXECUTABLE_GRAPH = 0x5000, 0x6000, 0x7000
_ATTRIBUTES = {16: 132, 38: 50 << 20, 97: 227 << 10, 75: 9, 76: 0, 115: 1}
# The parameters of each function, as cuda.h has them: a pointer or a size, a 32-bit number, or a string.
_SIGNATURES = {
    "cuInit": "i",
    "cuDriverGetVersion": "p",
    "cuDeviceGet": "pi",
    "cuDeviceGetAttribute": "pii",
    "cuDevicePrimaryCtxRetain": "pi",
    "cuCtxGetCurrent": "p",
    "cuCtxGetDevice": "p",
    "cuCtxPushCurrent": "p",
    "cuCtxPopCurrent": "p",
    "cuThreadExchangeStreamCaptureMode": "p",
    "cuModuleLoadDataEx": "psipp",
    "cuModuleGetFunction": "pps",
    "cuFuncSetAttribute": "pii",
    "cuLaunchKernelEx": "pppp",
    "cuTensorMapEncodeTiled": "piipppppiiii",
    "cuMemPoolCreate": "pp",
    "cuMemPoolSetAttribute": "pip",
    "cuMemAllocFromPoolAsync": "pppp",
    "cuMemFreeAsync": "pp",
    "cuMemAlloc": "pp",
    "cuMemFree": "p",
    "cuMemsetD8Async": "pbpp",
    "cuMemcpyAsync": "pppp",
    "cuStreamSynchronize": "p",
    "cuStreamIsCapturing": "pp",
    "cuStreamWaitEvent": "ppi",
    "cuStreamCreate": "pi",
    "cuStreamDestroy": "p",
    "cuStreamBeginCapture": "pi",
    "cuStreamEndCapture": "pp",
    "cuGraphInstantiateWithFlags": "ppp",
    "cuGraphDestroy": "p",
    "cuGraphLaunch": "pp",
    "cuGraphExecDestroy": "p",
    "cuEventCreate": "pi",
    "cuEventRecord": "pp",
    "cuEventDestroy": "p",
    "cuEventElapsedTime": "ppp",
}
_TYPES = {"p": c_uint64, "i": c_uint, "b": ctypes.c_uint8, "s": c_char_p}


def build(folder):
    (folder / "libcuda.c").write_text(SOURCE)
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1", "libcuda.c"]
    subprocess.run(command, cwd=folder, check=True)


def _numbers(kind, address, count):
    return list((kind * count).from_address(address)) if count else []


def _store(address, value, kind=c_uint64):
    kind.from_address(address).value = value


class StandIn:
    """The library's folder must be in LD_LIBRARY_PATH."""

    version = 12000

    def __init__(self):
        self.calls = []
        """Those that queue work or change the context, with what their pointers lead to."""
        self.taken = []
        self.failures = {}
        self.attributes = dict(_ATTRIBUTES)
        self.parameter_sizes = []
        """In bytes, for each function by its number, which ends its name."""
        self._threads, self._events = threading.local(), itertools.count(0xE000)
        library = ctypes.CDLL("libcuda.so.1")
        self._callbacks = {name: self._callback(name, letters) for name, letters in _SIGNATURES.items()}
        addresses = {name.encode(): ctypes.cast(each, c_void_p).value for name, each in self._callbacks.items()}
        addresses[b"cuGetProcAddress"] = ctypes.cast(library.cuGetProcAddress_v2, c_void_p).value
        self._find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(addresses.get)
        c_void_p.in_dll(library, "find").value = ctypes.cast(self._find, c_void_p).value

    @property
    def contexts(self):
        return vars(self._threads).setdefault("contexts", [0])

    def take(self):
        self.taken, self.calls = self.calls, []
        return self.taken

    def _callback(self, name, letters):
        def call(*arguments):
            if name in self.failures:
                return self.failures[name]
            if hasattr(self, name):
                arguments = getattr(self, name)(*arguments)
            if arguments is not None:
                self.calls.append((name, *arguments))
            return 0

        return ctypes.CFUNCTYPE(c_int, *(_TYPES[letter] for letter in letters))(call)

    def cuInit(self, flags):
        pass

    def cuDriverGetVersion(self, result):
        _store(result, self.version, c_int)

    def cuDeviceGet(self, result, ordinal):
        _store(result, ordinal, c_int)

    def cuDeviceGetAttribute(self, result, attribute, device):
        _store(result, self.attributes[attribute], c_int)

    def cuDevicePrimaryCtxRetain(self, result, device):
        _store(result, CONTEXT + device)

    def cuCtxGetCurrent(self, result):
        _store(result, self.contexts[-1])

    def cuCtxGetDevice(self, result):
        _store(result, max(0, self.contexts[-1] - CONTEXT), c_int)

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent(self, result):
        _store(result, self.contexts.pop())

    def cuThreadExchangeStreamCaptureMode(self, mode):
        pass

    def cuModuleLoadDataEx(self, result, text, count, options, values):
        found = dict(zip(_numbers(c_int, options, count), _numbers(c_uint64, values, count), strict=True))
        ctypes.memmove(found[5], b"a note\0", 7)
        _store(result, MODULE)
        return text, found[6] & 0xFFFF_FFFF

    def cuModuleGetFunction(self, result, module, name):
        _store(result, FUNCTION + int(name[-1:]))

    def cuMemPoolCreate(self, result, properties):
        _store(result, POOL)
        return _numbers(c_int, properties, 4)

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        return pool, attribute, c_uint64.from_address(value).value

    def cuMemAllocFromPoolAsync(self, result, size, pool, stream):
        _store(result, MEMORY)
        return size, pool, stream

    def cuMemAlloc(self, result, size):
        _store(result, MEMORY)
        return (size,)

    def cuLaunchKernelEx(self, configuration, function, parameters, extra):
        shape, (stream, attributes, count) = (
            _numbers(c_uint, configuration, 7),
            _numbers(c_uint64, configuration + 32, 3),
        )
        named = [_numbers(c_uint, attributes + 72 * number, 3)[::2] for number in range(count & 0xFFFF_FFFF)]
        sizes = self.parameter_sizes[function - FUNCTION]
        contents = map(ctypes.string_at, _numbers(c_uint64, parameters, len(sizes)), sizes)
        words = [int.from_bytes(each, "little") for each in contents]
        return self.contexts[-1], function, shape, stream, words, named, extra

    def cuTensorMapEncodeTiled(self, result, kind, rank, address, extents, strides, box, steps, *modes):
        ctypes.memmove(result, (address << 960 | 1).to_bytes(128, "little"), 128)
        wide = [_numbers(c_uint64, extents, rank), _numbers(c_uint64, strides, rank - 1)]
        return result % 64, kind, address, *wide, _numbers(c_uint, box, rank), _numbers(c_uint, steps, rank), modes

    def cuStreamIsCapturing(self, stream, result):
        _store(result, stream == 0xCA, c_int)

    def cuStreamCreate(self, result, flags):
        _store(result, STREAM)
        return (flags,)

    def cuStreamEndCapture(self, stream, result):
        _store(result, GRAPH)
        return (stream,)

    def cuGraphInstantiateWithFlags(self, result, graph, flags):
        _store(result, EXECUTABLE_GRAPH)
        return graph, flags

    def cuEventCreate(self, result, flags):
        _store(result, next(self._events))

    def cuEventElapsedTime(self, result, start, end):
        _store(result, 250.0 * (end - start), ctypes.c_float)
