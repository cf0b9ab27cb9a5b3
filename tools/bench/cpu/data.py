"""A case's arrays, which all contenders share, and the checks that follow each visit."""

import itertools
import math
from typing import Any

import numpy as np
import torch

import tilemlir as tm
from tilemlir.hardware.cpu import host_cpu
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.cases import Case, Shape, as_tuple, blank_value

_GUARD_ELEMENTS = 17
_GUARD_BYTE = 0xA5
_ALIGNMENT = 64
_ELEMENTS_A_CHECK = 1 << 19
# Of the largest element of the reference.
_TOLERANCES = {2: 2**-7, 4: 2e-5}


def past_the_caches() -> int:
    """A number of bytes of which next to nothing is still cached when it is read again."""
    return max(256 << 20, 5 * host_cpu().l3_bytes)


class Guarded:
    """An aligned array between two guard zones, with a view of it for each library."""

    def __init__(self, shape: Shape, dtype: tm.DType) -> None:
        size, guard = math.prod(shape) * dtype.itemsize, _GUARD_ELEMENTS * dtype.itemsize
        self._memory = np.full(-(-(size + 2 * guard + _ALIGNMENT) // 8) * 8, _GUARD_BYTE, np.uint8)
        start = guard + -(self._memory.ctypes.data + guard) % _ALIGNMENT
        before, inside, after = np.split(self._memory, (start, start + size))
        self._zones = (before, after)
        self.numpy = inside.view(dtype.numpy).reshape(shape)
        self.torch = torch.from_numpy(inside).view(getattr(torch, dtype.numpy_name)).view(shape)

    def is_intact(self) -> bool:
        return all((zone == _GUARD_BYTE).all() for zone in self._zones)

    def checksum(self) -> int:
        return int(self._memory.view(np.uint64).sum())


class Data:
    def __init__(self, case: Case) -> None:
        random = np.random.default_rng(0)
        inputs = [Guarded(each.shape, each.dtype or tm.f32) for each in case.inputs]
        for array, each in zip(inputs, case.inputs, strict=True):
            array.numpy[...] = each.draw(random, each.shape)
        streamed = sum(array.numpy.nbytes for array, each in zip(inputs, case.inputs, strict=True) if each.is_streamed)
        self._sets = [inputs]
        for _ in range(min(1024, past_the_caches() // streamed) if streamed else 0):
            self._sets.append(list(inputs))
            for index, each in enumerate(case.inputs):
                if each.is_streamed:
                    self._sets[-1][index] = Guarded(each.shape, each.dtype or tm.f32)
                    self._sets[-1][index].numpy[...] = inputs[index].numpy
        self._checksums = {array: array.checksum() for array in set(itertools.chain(*self._sets))}

        wide = [each.torch.double() if each.torch.is_floating_point() else each.torch for each in inputs]
        self._references = [each.numpy() for each in as_tuple((case.reference or case.pytorch)(*wide))]
        usual = case.inputs[0].dtype or tm.f32
        self._outputs = [Guarded(each.shape, case.dtypes.get(i, usual)) for i, each in enumerate(self._references)]
        self._checks, self._is_possible = itertools.count(), case.is_possible
        self.read_bytes = case.read_bytes([each.numpy for each in inputs])
        self.written_bytes = sum(each.numpy.nbytes for each in self._outputs)

    def inputs(self, kind: str) -> list[tuple[Any, ...]]:
        """Sets of equal inputs, for calls to take in turn. There are several where an input is streamed."""
        return [tuple(getattr(array, kind) for array in each) for each in self._sets]

    def blank_outputs(self, kind: str) -> Any:
        """What to pass as `out=`. It holds NaN, so that an earlier visit's result cannot pass for the next one's."""
        for each in self._outputs:
            each.numpy.fill(blank_value(each.torch))
        outputs = tuple(getattr(each, kind) for each in self._outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def check(self, result: Any) -> None:
        """Of a large result, each check takes the last row and another sample of the rest."""
        if not all(array.is_intact() for array in (*self._checksums, *self._outputs)):
            raise BenchError("a guard zone was overwritten")
        if any(array.checksum() != checksum for array, checksum in self._checksums.items()):
            raise BenchError("an input was changed")
        if self._is_possible:
            if not self._is_possible(torch.as_tensor(result), *self.inputs("torch")[0]):
                raise BenchError("the result is not one of those that can be drawn")
            return
        turn = next(self._checks)
        for found, expected, like in zip(as_tuple(result), self._references, self._outputs, strict=True):
            if tuple(found.shape) != expected.shape:
                raise BenchError(f"the result has the shape {tuple(found.shape)}, not {expected.shape}")
            found, expected = found.reshape(-1, expected.shape[-1]), expected.reshape(-1, expected.shape[-1])
            step = -(-expected.size // _ELEMENTS_A_CHECK)
            rows = [*range(turn % step, len(expected), step), len(expected) - 1]
            sample = found[rows].double().numpy() if torch.is_tensor(found) else found[rows].astype(np.float64)
            error, scale = np.abs(sample - expected[rows]).max(), np.abs(expected[rows]).max()
            if not error <= (_TOLERANCES[like.numpy.itemsize] * scale if like.torch.is_floating_point() else 0):
                raise BenchError(f"the result is {error:.2g} away from f64, whose largest element is {scale:.2g}")
