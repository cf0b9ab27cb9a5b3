"""Turns a checked call into a launch record, and runs it."""

import array
import ctypes
import math
import struct
from collections.abc import Sequence

import numpy as np

from tilemlir.errors import LaunchError
from tilemlir.language.trace import Interface
from tilemlir.runtime import tensors
from tilemlir.runtime.array import Array, contiguous_strides
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cpu import pytorch, threads
from tilemlir.runtime.cpu.loader import LoadedObject
from tilemlir.runtime.cpu.native import native
from tilemlir.runtime.facts import written_tensors
from tilemlir.runtime.lock import COMPILER_LOCK
from tilemlir.runtime.variant import ArgumentFacts

# More than any machine has, and small enough that the native code's sums cannot overflow.
_MAX_BYTES = 1 << 50
_DOUBLE, _WORD = struct.Struct("d"), struct.Struct("q")
# Code may prefetch from an empty array, or read it under a mask that is all off.
_NOWHERE = (ctypes.c_uint64 * 16)()


class Executable:
    """Compiled code and the facts that it relies on. It is loaded when it is first run."""

    def __init__(self, artifact: Artifact, facts: Sequence[ArgumentFacts]) -> None:
        self.artifact = artifact
        self.facts = facts
        self._loaded: LoadedObject | None = None

    @property
    def entry(self) -> int:
        if self._loaded is None:
            with COMPILER_LOCK:
                self._loaded = self._loaded or LoadedObject(self.artifact.code, [self.artifact.entry])
        return self._loaded.addresses[self.artifact.entry]


class Launch:
    def __init__(
        self, executable: Executable, trace: Interface, call: Call, scratch_shapes: Sequence[tuple[int, ...]]
    ) -> None:
        self.executable = executable
        self.call = call
        self.trace = trace
        self.is_repeatable = True
        """Whether the native launcher sees all that differs between this call and another with its key."""
        self._words: list[int] = []
        self._patches: list[int] = []
        self._uses_tensors = False
        for index, value in enumerate(call.values):
            if isinstance(value, Array):
                self._add_array(value, call.leaves[index], executable.facts[index])
            elif isinstance(value, float):
                if type(source := call.sources[index]) is float or isinstance(source, np.floating):
                    self._patch(call.leaves[index])
                self._words += _WORD.unpack(_DOUBLE.pack(value))
            else:
                self._words.append(value)

        scratch_words, self._scratch_bytes = [], 0
        for shape, parameter in zip(scratch_shapes, trace.parameters[len(call.values) :], strict=True):
            scratch_words.append(len(self._words))
            strides = contiguous_strides(shape)
            self._words += (self._scratch_bytes, *shape, *(min(stride, _MAX_BYTES) for stride in strides))
            self._scratch_bytes += -(-math.prod(shape) * parameter.dtype.itemsize // 64) * 64
            if self._scratch_bytes > _MAX_BYTES:
                raise self._out_of_memory()

        self._tensors = written_tensors(trace, call)
        artifact = executable.artifact
        sizes = (min(artifact.launch_bytes, _MAX_BYTES), min(artifact.worker_bytes, _MAX_BYTES), self._scratch_bytes)
        lists = (self._words, scratch_words, self._patches, [call.leaves[index] or 0 for index in self._tensors])
        fields = [executable.entry, *sizes, self._uses_tensors, 0, *map(len, lists)]
        for each in lists:
            fields += each
        self.record = array.array("q", fields).tobytes()
        """As `layout.Record` describes it."""

    def run(self) -> None:
        for index in self._tensors:
            tensors.mark_written(self.call.arrays[index].owner)
        self.run_native()

    def native_entry(self) -> tuple[bytes, object] | None:
        return (self.record, self.executable) if self.is_repeatable else None

    def run_native(self) -> None:
        words = array.array("q", self._words)
        if not native().run(self.record, words.buffer_info()[0]):
            raise self._out_of_memory()

    def _add_array(self, value: Array, leaf: int | None, facts: ArgumentFacts) -> None:
        if value.kind == "torch":
            self._uses_tensors = True
            self.is_repeatable &= type(value.owner) in pytorch.connect()
        if value.kind == "other" or leaf is None:
            self.is_repeatable = False
        words = self._words
        if 0 in value.shape:
            words.append(ctypes.addressof(_NOWHERE))
        else:
            self._patch(leaf)
            words.append(value.address)
        words += value.shape
        words += [1 if is_unit else value.strides[axis] for axis, is_unit in enumerate(facts.unit_strides)]

    def _patch(self, leaf: int | None) -> None:
        """Has the launcher take the next word from each call's arguments."""
        if leaf is not None:
            self._patches.append(len(self._words) << 32 | leaf)

    def _out_of_memory(self) -> LaunchError:
        artifact = self.executable.artifact
        size = artifact.launch_bytes + artifact.worker_bytes * threads.count() + self._scratch_bytes
        cause = f"kernel {self.trace.name} needs {size:,} bytes of scratch and workspace, which cannot be allocated"
        return LaunchError(cause, caller_location())
