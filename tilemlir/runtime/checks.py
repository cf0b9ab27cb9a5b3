"""Holds a call against its trace: refuses what cannot be launched, and derives the properties that pick a variant."""

import functools
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from tilemlir.errors import PlanError
from tilemlir.language.trace import Interface, Trace
from tilemlir.plan import Plan
from tilemlir.runtime import dlpack, settings, tensors
from tilemlir.runtime.array import HOST, Array, refusal
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.overlap import alias_groups, overlaps_itself
from tilemlir.runtime.races import check_overlaps
from tilemlir.runtime.variant import ArgumentProperties

# An axis causes no more compilations than it has classes.
SIZE_CLASSES = tuple(1 << 2 * power for power in range(12))
# The best tiles of a product depend on how evenly they fill the target.
_PRODUCT_CLASSES = (1, 4, 16, 64, 128, 256, 512, 1024, 2048, 3072, 4096, 16384)
# A GPU pads a few rows anyway, and has more to fill with the outputs of a layer.
_GPU_PRODUCT_CLASSES = (1, 16, 32, *_PRODUCT_CLASSES[3:-1], 6144, 8192, 12288, 16384, 32768)
# Axes before the last two count batches and heads, which are few, and decide whether a GPU has enough programs.
_LEADING_CLASSES = tuple(1 << power for power in range(len(SIZE_CLASSES)))
_VARYING_CLASSES = (1, 4, 16, 2048)
# A GPU's plan for large arrays costs small ones microseconds, and one for small arrays slows large ones severalfold.
_GPU_VARYING_CLASSES, _GPU_VARYING_VECTORS = (1, 4, 16, 8192), (1, 4, 16, SIZE_CLASSES[-1])
# On a GPU, what a product's operands are best aligned to. The planner weighs it, and no code relies on it.
_LINE_BYTES = 128

# Making a frozen dataclass takes longer than finding it, and equal objects that are one compare at once.
_properties = functools.lru_cache(4096)(ArgumentProperties)


def written_arrays(trace: Interface, call: Call) -> list[int]:
    parameters = trace.parameters
    return [index for index in call.arrays if parameters[index].written is not None]


def written_tensors(trace: Interface, call: Call) -> list[int]:
    return [index for index in written_arrays(trace, call) if call.arrays[index].kind == "torch"]


def _why_unwritable(array: Array, atomically: bool) -> str | None:
    if not array.writable:
        return dlpack.why_read_only(array) or "is read-only"
    if atomically and not _has_aligned_elements(array):
        return f"is not aligned to its {array.dtype.itemsize}-byte elements, as atomics need (use an aligned copy)"
    if overlaps_itself(array):
        return f"overlaps itself (shape {array.shape}, strides {array.strides} in elements)"
    if array.kind == "torch" and tensors.is_recording_gradient(array.owner):
        return "requires a gradient, which a write would lose (use torch.no_grad() or .detach())"
    return None


def check_arrays(trace: Interface, call: Call) -> None:
    """Refuses arrays on which a launch would lose something, or race."""
    _check_outputs(trace, call)
    _check_tensors(trace, call)
    check_overlaps(trace, call)


def _check_tensors(trace: Interface, call: Call) -> None:
    found = {index: array.owner for index, array in call.arrays.items() if array.kind == "torch"}
    advice = "make the kernel an op with tilemlir.torch.custom_op"
    if found and tensors.is_intercepted():
        raise refusal(
            call.names[min(found)], f"is under a tracer or a dispatch mode that cannot see a kernel: {advice}"
        )
    for index, tensor in found.items():
        parameter = trace.parameters[index]
        if parameter.read and tensors.is_recording_gradient(tensor):
            problem = "requires a gradient, which a kernel would drop"
            raise refusal(call.names[index], f"{problem}: use .detach() or torch.no_grad(), or {advice}")
        if (parameter.read or parameter.written) and tensors.has_tangent(tensor):
            raise refusal(call.names[index], "has a tangent, which a kernel would drop: use .detach()")


def _check_outputs(trace: Interface, call: Call) -> None:
    for index in written_arrays(trace, call):
        if (problem := _why_unwritable(call.arrays[index], trace.parameters[index].atomic)) is not None:
            write = trace.parameters[index].written
            assert write is not None
            raise refusal(call.names[index], f"{problem}, but the kernel writes it at {write.file}:{write.line}")


def check_root_tiles(trace: Interface, call: Call, pinned: Plan, plan: Plan) -> None:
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


def derive_properties(
    trace: Trace, call: Call, scratch_shapes: Sequence[tuple[int, ...]], widest: int = 0
) -> tuple[ArgumentProperties, ...]:
    """`widest` is the target's `alignment`."""
    groups = alias_groups(call.arrays, written_arrays(trace, call))
    sized = trace.sized
    usual = (_GPU_PRODUCT_CLASSES if widest else _PRODUCT_CLASSES) if trace.multiplies else SIZE_CLASSES
    leading = _LEADING_CLASSES if widest else usual
    if settings.CURRENT.get().sizes_vary:
        are_vectors = all(len(each.shape) < 2 for each in call.arrays.values())
        on_a_gpu = _GPU_VARYING_VECTORS if are_vectors else _GPU_VARYING_CLASSES
        usual = leading = on_a_gpu if widest else _VARYING_CLASSES
    properties = []
    for index, size in enumerate((*call.sizes, *scratch_shapes)):
        if isinstance(size, float):
            properties.append(_properties((), 1, index, ()))
        elif isinstance(size, int):
            properties.append(_properties((), 1, index, (size_class(size, usual) if (index, None) in sized else 0,)))
        else:
            classes = [leading] * (len(size) - 2) + [usual] * 2
            typical = tuple(
                [size_class(each, classes[axis]) if (index, axis) in sized else 0 for axis, each in enumerate(size)]
            )
            array = call.arrays.get(index)
            if array is None:
                units = tuple(axis == len(size) - 1 for axis in range(len(size)))
                properties.append(_properties(units, widest or trace.parameters[index].dtype.itemsize, index, typical))
            else:
                units = _unit_strides(array)
                align = _alignment(array, units, widest)
                if align == widest and trace.multiplies:
                    there = replace(array, address=0) if array.device == HOST else array  # It will be copied.
                    align = max(align, _alignment(there, units, _LINE_BYTES))
                properties.append(_properties(units, align, groups[index], typical))
    return tuple(properties)


def check_properties(
    trace: Interface, call: Call, properties: Sequence[ArgumentProperties], widest: int, advice: str
) -> None:
    """Refuses arguments of which the properties that some code relies on are not true."""
    groups = alias_groups(call.arrays, written_arrays(trace, call))
    for index, array in call.arrays.items():
        problem = None
        if _alignment(array, properties[index].unit_strides, widest) < (
            align := min(properties[index].align, widest or _LINE_BYTES)
        ):
            where = " in its address and its strides" if align > array.dtype.itemsize else ""
            if where and align < widest:
                where = f" in its strides, and to {widest} in its address"
            problem = f"is not aligned to {align} bytes{where}, as the code was compiled for"
        for axis, is_unit in enumerate(properties[index].unit_strides):
            if is_unit and array.strides[axis] != 1 and array.shape[axis] > 1 and 0 not in array.shape:
                problem = f"has the stride {array.strides[axis]} along axis {axis}, and the code was compiled for 1"
        if properties[groups[index]].alias_group != properties[index].alias_group:
            problem = f"overlaps {call.names[groups[index]]!r}, and the code was compiled for arrays that do not"
        if problem is not None:
            raise refusal(call.names[index], f"{problem}: {advice}")


def size_class(size: int, classes: Sequence[int] = SIZE_CLASSES) -> int:
    return classes[bisect_left(classes, size, hi=len(classes) - 1)]


def _unit_strides(array: Array) -> tuple[bool, ...]:
    """Where a stride means nothing, this says what is most often so, to need no variant of its own."""
    shape, last = array.shape, len(array.shape) - 1
    if 0 in shape:
        return tuple([axis == last for axis in range(last + 1)])
    return tuple([stride == 1 if shape[axis] > 1 else axis == last for axis, stride in enumerate(array.strides)])


def _has_aligned_elements(array: Array) -> bool:
    return array.address % array.dtype.itemsize == 0 or 0 in array.shape


def _alignment(array: Array, units: tuple[bool, ...], widest: int) -> int:
    """A target with a `widest` takes only aligned elements: it copies host arrays, and refuses others."""
    size = array.dtype.itemsize
    if not widest:
        return size if _has_aligned_elements(array) else 1
    if sum(units) > 1 or max(array.shape, default=0) > 2**30:  # A tile copy has coordinates of 32 bits.
        return size
    axes = zip(array.shape, array.strides, units, strict=True)
    offsets = [array.address, *(stride * size for extent, stride, is_unit in axes if extent > 1 and not is_unit)]
    # The native launcher tells only whether an address has the widest alignment.
    is_regular = array.address % widest == 0 and min(offsets) >= 0
    return widest if 0 in array.shape else max(size, math.gcd(widest, *offsets)) if is_regular else size
