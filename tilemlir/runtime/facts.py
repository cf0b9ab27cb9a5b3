"""Holds a call against its trace: refuses what cannot be launched, and derives the facts that pick a variant."""

import functools
from bisect import bisect_left
from collections.abc import Sequence

from tilemlir.errors import PlanError
from tilemlir.language.trace import Trace
from tilemlir.plan import Plan
from tilemlir.runtime import tensors
from tilemlir.runtime.array import Array, refusal
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.overlap import alias_groups, overlaps_itself
from tilemlir.runtime.variant import ArgumentFacts

SIZE_CLASSES = (1, 4, 16, 64, 256, 1024, 4096, 16384)

# Making a frozen dataclass takes longer than finding it, and equal objects that are one compare at once.
_facts = functools.lru_cache(4096)(ArgumentFacts)


def written_arrays(trace: Trace, call: Call) -> list[int]:
    parameters = trace.parameters
    return [index for index in call.arrays if parameters[index].written is not None]


def written_tensors(trace: Trace, call: Call) -> list[int]:
    return [index for index in written_arrays(trace, call) if call.arrays[index].kind == "torch"]


def _why_unwritable(array: Array, atomically: bool) -> str | None:
    if not array.writable:
        return "is read-only"
    if atomically and _alignment(array) < array.dtype.itemsize:
        return f"is not aligned to its {array.dtype.itemsize}-byte elements, as atomics need (use an aligned copy)"
    if overlaps_itself(array):
        return f"overlaps itself (shape {array.shape}, strides {array.strides} in elements)"
    if array.kind == "torch" and tensors.is_recording_gradient(array.owner):
        return "requires a gradient, which a write would lose (use torch.no_grad() or .detach())"
    return None


def check_outputs(trace: Trace, call: Call) -> None:
    for index in written_arrays(trace, call):
        if (problem := _why_unwritable(call.arrays[index], trace.parameters[index].atomic)) is not None:
            write = trace.parameters[index].written
            assert write is not None
            raise refusal(call.names[index], f"{problem}, but the kernel writes it at {write.file}:{write.line}")


def check_root_tiles(trace: Trace, call: Call, pinned: Plan, plan: Plan) -> None:
    """Factors that the user pinned must divide the root's extents. `plan` is the one that the code follows."""
    factors = pinned.root_axis_tiles
    if factors is None:
        return
    for counts in trace.root_counts(call.sizes, plan.tile_sizes):
        if len(counts) != len(factors):
            continue
        for axis, (count, factor) in enumerate(zip(counts, factors, strict=True)):
            if count is not None and count % factor:
                cause = f"root_axis_tiles={factors}: {factor} does not divide the {count} programs of root axis {axis}"
                raise PlanError(cause, caller_location())


def derive_facts(trace: Trace, call: Call, scratch_shapes: Sequence[tuple[int, ...]]) -> tuple[ArgumentFacts, ...]:
    groups = alias_groups(call.arrays, written_arrays(trace, call))
    sized = trace.sized
    facts = []
    for index, size in enumerate((*call.sizes, *scratch_shapes)):
        if isinstance(size, float):
            facts.append(_facts((), 1, index, ()))
        elif isinstance(size, int):
            facts.append(_facts((), 1, index, (size_class(size) if (index, None) in sized else 0,)))
        else:
            typical = tuple([size_class(extent) if (index, axis) in sized else 0 for axis, extent in enumerate(size)])
            array = call.arrays.get(index)
            if array is None:
                dtype = trace.parameters[index].dtype
                last = len(size) - 1
                facts.append(_facts(tuple(axis == last for axis in range(len(size))), dtype.itemsize, index, typical))
            else:
                facts.append(_facts(_unit_strides(array), _alignment(array), groups[index], typical))
    return tuple(facts)


def check_facts(trace: Trace, call: Call, facts: Sequence[ArgumentFacts]) -> None:
    """Refuses arguments of which the facts that some code relies on are not true."""
    groups = alias_groups(call.arrays, written_arrays(trace, call))
    for index, array in call.arrays.items():
        problem = None
        for axis, is_unit in enumerate(facts[index].unit_strides):
            if is_unit and array.strides[axis] != 1 and array.shape[axis] > 1 and 0 not in array.shape:
                problem = f"has the stride {array.strides[axis]} along axis {axis}, and the code was compiled for 1"
        if _alignment(array) < facts[index].align:
            problem = f"is not aligned to {facts[index].align} bytes, as the code was compiled for"
        if facts[groups[index]].alias_group != facts[index].alias_group:
            problem = f"overlaps {call.names[groups[index]]!r}, and the code was compiled for arrays that do not"
        if problem is not None:
            raise refusal(call.names[index], f"{problem}: compile for these arguments, or call the kernel itself")


def size_class(size: int) -> int:
    return SIZE_CLASSES[bisect_left(SIZE_CLASSES, size, hi=len(SIZE_CLASSES) - 1)]


def _unit_strides(array: Array) -> tuple[bool, ...]:
    """Where a stride means nothing, this says what is most often so, to need no variant of its own."""
    shape, last = array.shape, len(array.shape) - 1
    if 0 in shape:
        return tuple([axis == last for axis in range(last + 1)])
    return tuple([stride == 1 if shape[axis] > 1 else axis == last for axis, stride in enumerate(array.strides)])


def _alignment(array: Array) -> int:
    size = array.dtype.itemsize
    return 1 if array.address % size and 0 not in array.shape else size
