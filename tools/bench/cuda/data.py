"""A case's tensors, which are drawn on the GPU, and the checks that follow each visit."""

import functools
import itertools
import math
from typing import Any

import torch

import tilemlir as tm
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.cases import OPS, Shape, as_tuple, blank_value
from tilemlir.tools.bench.cuda import environment

# At least 17 elements of any dtype, and the array stays aligned as PyTorch's own are.
_GUARD_BYTES = 512
_GUARD_BYTE = 0xA5
_ELEMENTS_A_CHECK = 1 << 25
_PAST_THE_CACHE = 256 << 20
_MOST_SETS = 32
# Of the largest element in the same row of the reference. Eager PyTorch rounds after every step. Integers are exact.
_TOLERANCES = {torch.bfloat16: 2**-5, torch.float16: 2**-8, torch.float32: 1e-4}


class Guarded:
    """A tensor between two guard zones."""

    def __init__(self, shape: Shape, dtype: Any, device: Any) -> None:
        size = math.prod(shape) * dtype.itemsize
        whole = (-(-size // 8) * 8 + 2 * _GUARD_BYTES,)
        self._memory = torch.full(whole, _GUARD_BYTE, dtype=torch.uint8, device=device)
        before, inside, after = self._memory.tensor_split((_GUARD_BYTES, _GUARD_BYTES + size))
        self.zones = (before, after)
        self.tensor = inside.view(dtype).view(shape).detach()

    def checksum(self) -> Any:
        return self._memory.view(torch.int64).sum()


class Data:
    def __init__(self, op: str, shape: Shape, dtype: str, device: Any = None) -> None:
        """`device` is PyTorch's, by default the current GPU of CUDA."""
        if device is None:
            device = environment.device()
            environment.release_memory()
        with device:
            self.case = case = OPS[op].build(*shape)
        random = torch.Generator(device).manual_seed(0)
        dtypes = [getattr(torch, (each.dtype or getattr(tm, dtype)).numpy_name) for each in case.inputs]
        self._arrays = [Guarded(each.shape, kind, device) for each, kind in zip(case.inputs, dtypes, strict=True)]
        first = tuple(array.tensor for array in self._arrays)
        for tensor, each in zip(first, case.inputs, strict=True):
            each.fill(tensor, random)
        self.inputs = [first]
        """Sets of equal inputs, for calls to take in turn. There are several where an input is streamed."""
        pairs = list(zip(first, (each.is_streamed for each in case.inputs), strict=True))
        streamed = sum(tensor.nbytes for tensor, is_streamed in pairs if is_streamed)
        for _ in range(min(_MOST_SETS, _PAST_THE_CACHE // streamed) if streamed else 0):
            self.inputs.append(tuple(self._copy(tensor) if is_streamed else tensor for tensor, is_streamed in pairs))
        self._drawn = self._checksums()
        self._checks = itertools.count()

    @property
    def read_bytes(self) -> int:
        return self.case.read_bytes(self.inputs[0])

    @property
    def written_bytes(self) -> int:
        return sum(each.tensor.nbytes for each in self._outputs)

    def blank_outputs(self) -> Any:
        """What to pass as `out=`. It holds NaN, so that an earlier visit's result cannot pass for the next one's."""
        outputs = tuple(each.tensor.fill_(blank_value(each.tensor)) for each in self._outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def check(self, result: Any) -> None:
        """Of a large result, each check takes another sample of the rows, and the last."""
        zones = [zone for array in (*self._arrays, *self._outputs) for zone in array.zones]
        if (torch.cat(zones) != _GUARD_BYTE).any():
            raise BenchError("a guard zone was overwritten")
        if not torch.equal(self._checksums(), self._drawn):
            raise BenchError("an input was changed")
        if self.case.is_possible:
            if not self.case.is_possible(result, *self.inputs[0]):
                raise BenchError("the result is not one of those that can be drawn")
            return
        turn = next(self._checks)
        for found, expected, like in zip(as_tuple(result), self._references, self._outputs, strict=True):
            if found.shape != expected.shape:
                raise BenchError(f"the result has the shape {tuple(found.shape)}, not {tuple(expected.shape)}")
            found, expected = found.reshape(-1, expected.shape[-1]), expected.reshape(-1, expected.shape[-1])
            # An odd step meets every place in a tile.
            step, count = -(-expected.numel() // _ELEMENTS_A_CHECK) | 1, len(expected)
            rows = torch.arange(turn % step, count + step, step, device=found.device).clamp_(max=count - 1)
            sample = expected[rows]
            errors = (sample - found[rows]).abs_().amax(1) / sample.abs().amax(1).clamp_(min=1e-30)
            wrong = rows[~(errors <= _TOLERANCES.get(like.tensor.dtype, 0))].unique()
            if len(wrong):
                where = f"{len(wrong)} of {len(rows.unique())} rows, from row {int(wrong[0])}"
                raise BenchError(
                    f"the result is {float(errors.max()):.2g} of a row's largest away from f64, in {where}"
                )

    def _copy(self, tensor: Any) -> Any:
        self._arrays.append(Guarded(tensor.shape, tensor.dtype, tensor.device))
        return self._arrays[-1].tensor.copy_(tensor)

    def _checksums(self) -> Any:
        return torch.stack([array.checksum() for array in self._arrays])

    @functools.cached_property
    def _references(self) -> tuple[Any, ...]:
        wide = [each.double() if each.is_floating_point() else each for each in self.inputs[0]]
        if not self.case.has_heads:
            return tuple(each.double() for each in as_tuple((self.case.reference or self.case.pytorch)(*wide)))
        # All the scores at once would take tens of gigabytes.
        heads = zip(*(each.chunk(wide[1].shape[1], dim=1) for each in wide), strict=True)
        return (torch.cat([self.case.pytorch(*each) for each in heads], dim=1),)

    @functools.cached_property
    def _outputs(self) -> list[Guarded]:
        usual = self.inputs[0][0].dtype
        dtypes = {place: getattr(torch, dtype.numpy_name) for place, dtype in self.case.dtypes.items()}
        return [Guarded(each.shape, dtypes.get(i, usual), each.device) for i, each in enumerate(self._references)]
