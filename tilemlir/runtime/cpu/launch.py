"""Turns a checked call into a launch record, and runs it."""

import array
import ctypes
import itertools
import math
import struct
from collections.abc import Callable, Mapping, Sequence

from tilemlir.errors import LaunchError
from tilemlir.language.trace import Interface
from tilemlir.runtime import tensors
from tilemlir.runtime.array import Array, contiguous_strides
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.checks import written_tensors
from tilemlir.runtime.cpu import pytorch, threads
from tilemlir.runtime.cpu.loader import LoadedObject
from tilemlir.runtime.cpu.native import native
from tilemlir.runtime.lock import compiling
from tilemlir.runtime.target import Links, Recorder
from tilemlir.runtime.variant import ArgumentProperties

# More than any machine has, and small enough that the native code's sums cannot overflow.
_MAX_BYTES = 1 << 50
_WORD_MASK = (1 << 64) - 1
_DOUBLE, _WORD = struct.Struct("d"), struct.Struct("q")
# Code may prefetch from an empty array, or read it under a mask that is all off.
_NOWHERE = (ctypes.c_uint64 * 16)()


def pack_record(
    fields: Sequence[int], words: Sequence[int], relative: Sequence[int], sources: Mapping[int, int], links: Links
) -> bytes:
    """As `layout.Record` describes it. `fields` are those before the counts."""
    words, patches = list(words), []
    for place, index in sources.items():
        if index in links.values:
            leaf, words[place] = links.values[index]
            patches.append(place << 32 | leaf)
    lists = (words, relative, patches, links.written_tensors)
    numbers = itertools.chain(fields, map(len, lists), *lists)
    return array.array("Q", [number & _WORD_MASK for number in numbers]).tobytes()


class Executable:
    """Compiled code and the properties that it relies on. It is loaded when it is first run."""

    def __init__(self, artifact: Artifact, properties: Sequence[ArgumentProperties]) -> None:
        self.artifact = artifact
        self.properties = properties
        self._loaded: LoadedObject | None = None

    @property
    def entry(self) -> int:
        if self._loaded is None:
            with compiling():
                self._loaded = self._loaded or LoadedObject(self.artifact.code, [self.artifact.entry])
        return self._loaded.addresses[self.artifact.entry]


class Launch:
    def __init__(
        self, executable: Executable, trace: Interface, call: Call, scratch_shapes: Sequence[tuple[int, ...]]
    ) -> None:
        self.executable = executable
        self.call = call
        self.trace = trace
        self._words: list[int] = []
        self._sources: dict[int, int] = {}
        """For each word that holds a float or an address, the index of that value in the call."""
        self._uses_tensors = False
        for index, value in enumerate(call.values):
            if isinstance(value, Array):
                self._add_array(value, index, executable.properties[index])
            elif isinstance(value, float):
                self._sources[len(self._words)] = index
                self._words += _WORD.unpack(_DOUBLE.pack(value))
            else:
                self._words.append(value)

        self._scratch_words: list[int] = []
        self._scratch_bytes = 0
        for shape, parameter in zip(scratch_shapes, trace.parameters[len(call.values) :], strict=True):
            self._scratch_words.append(len(self._words))
            strides = contiguous_strides(shape)
            self._words += (self._scratch_bytes, *shape, *(min(stride, _MAX_BYTES) for stride in strides))
            self._scratch_bytes += -(-math.prod(shape) * parameter.dtype.itemsize // 64) * 64
            if self._scratch_bytes > _MAX_BYTES:
                raise self._out_of_memory()

        self._tensors = written_tensors(trace, call)
        artifact = executable.artifact
        sizes = (min(artifact.launch_bytes, _MAX_BYTES), min(artifact.worker_bytes, _MAX_BYTES), self._scratch_bytes)
        self._fields = (executable.entry, *sizes, self._uses_tensors, 0)
        self.record = pack_record(self._fields, self._words, self._scratch_words, {}, Links({}, ()))

    def run(self) -> None:
        for index in self._tensors:
            tensors.mark_written(self.call.arrays[index].owner)
        self.run_native()

    def native_record(self, links: Links) -> tuple[bytes, object]:
        return pack_record(self._fields, self._words, self._scratch_words, self._sources, links), self.executable

    def recorder(self) -> Recorder:
        return _record

    def run_native(self) -> None:
        words = array.array("q", self._words)
        if not native().run(self.record, words.buffer_info()[0]):
            raise self._out_of_memory()

    def _add_array(self, value: Array, index: int, properties: ArgumentProperties) -> None:
        if value.kind == "torch":
            self._uses_tensors = True
            pytorch.connect()
        words = self._words
        if 0 in value.shape:
            words.append(ctypes.addressof(_NOWHERE))
        else:
            self._sources[len(words)] = index
            words.append(value.address)
        words += value.shape
        words += [1 if is_unit else value.strides[axis] for axis, is_unit in enumerate(properties.unit_strides)]

    def _out_of_memory(self) -> LaunchError:
        artifact = self.executable.artifact
        size = artifact.launch_bytes + artifact.worker_bytes * threads.count() + self._scratch_bytes
        cause = f"kernel {self.trace.name} needs {size:,} bytes of scratch and workspace, which cannot be allocated"
        return LaunchError(cause, caller_location())


def _record(launches: Sequence[Launch]) -> Callable[[], None]:
    records, run_all = (ctypes.c_char_p * len(launches))(*(each.record for each in launches)), native().run_all

    def replay() -> None:
        if (done := run_all(records, len(launches))) < len(launches):
            raise launches[done]._out_of_memory()

    return replay
