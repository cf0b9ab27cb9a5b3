"""Tile types, and which automatic size each `?` in them stands for.

Two `?` axes look alike in their types, but the planner may give them different sizes. So the verifier follows each
from the `tile.size` behind its length through every op, and compares these shapes and not the types.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.tile.ops import RangeOp, SizeOp
from tilemlir.dialects.verify import (
    INTEGER_TYPES,
    MAX_RANK,
    MAX_TILE_ELEMENTS,
    NARROW_FLOATS,
    alternatives,
    expect_count,
    invalid,
)

ELEMENT_TYPES = (*INTEGER_TYPES, *NARROW_FLOATS, "f32", "f64")


@dataclass(frozen=True)
class Automatic:
    """The size that the `tile.size` of this id will get. Messages show it as `?id`."""

    id: int

    def __str__(self) -> str:
        return f"?{self.id}"


Size = int | Automatic
Shape = tuple[Size, ...]


def show(shape: Sequence[Size]) -> str:
    return f"the shape [{', '.join(map(str, shape))}]" if shape else "a scalar"


def verify_value_type(operation: ir.Operation, type: ir.Type) -> None:
    if isinstance(type, ir.ShapedType) and (not isinstance(type, ir.RankedTensorType) or type.encoding is not None):
        raise invalid(operation, "a scalar or a ranked tensor with no encoding", type)
    if str(build.element_of(type)) not in ELEMENT_TYPES:
        raise invalid(operation, f"the element type {alternatives(ELEMENT_TYPES)}", type)
    if isinstance(type, ir.RankedTensorType):
        if not 1 <= type.rank <= MAX_RANK:
            raise invalid(operation, f"a tile of rank 1 to {MAX_RANK}", type)
        if math.prod(size or 1 for size in build.shape_of(type)) > MAX_TILE_ELEMENTS:
            raise invalid(operation, f"a tile of at most {MAX_TILE_ELEMENTS} elements", type)


class Shapes:
    """The shapes of the values of one kernel, recorded in program order."""

    def __init__(self) -> None:
        self._recorded: dict[ir.Value, Shape] = {}

    def of(self, value: ir.Value) -> Shape:
        return self._recorded.get(value) or tuple(size for size in build.shape_of(value.type) if size is not None)

    def define(self, operation: ir.Operation, value: ir.Value, shape: Shape) -> None:
        """Record the shape that the rules give a result, once its type agrees."""
        if build.shape_of(value.type) != tuple(size if isinstance(size, int) else None for size in shape):
            raise invalid(operation, f"its result to be {_with(shape)}", value.type)
        self._recorded[value] = shape

    def define_by_lengths(self, operation: ir.Operation, lengths: Sequence[ir.Value]) -> Shape:
        """Record and return the shape of the op's one result, whose axes have these lengths."""
        sizes = build.shape_of(operation.result.type)
        expect_count(operation, "one length for each axis", len(lengths), len(sizes))
        shape = tuple(_size_for(operation, axis, size, lengths[axis]) for axis, size in enumerate(sizes))
        self._recorded[operation.result] = shape
        return shape

    def expect(self, operation: ir.Operation, what: str, value: ir.Value, *shapes: Shape) -> None:
        if self.of(value) not in shapes:
            expected = " or ".join(dict.fromkeys(map(_with, shapes)))
            raise invalid(operation, f"{what} to be {expected}", show(self.of(value)))


def _with(shape: Shape) -> str:
    return f"of {show(shape)}" if shape else show(shape)


def verify_lengths(operation: ir.Operation, shape: Shape, lengths: Sequence[ir.Value]) -> None:
    """The lengths fit the axes of a tile that the op consumes."""
    expect_count(operation, "one length for each axis", len(lengths), len(shape))
    for axis, (size, length) in enumerate(zip(shape, lengths, strict=True)):
        found = _size_for(operation, axis, size if isinstance(size, int) else None, length)
        if found != size:
            raise invalid(operation, f"the length of axis {axis} to come from the size {size}", f"one from {found}")


def _size_for(operation: ir.Operation, axis: int, size: int | None, length: ir.Value) -> Size:
    """The size of an axis, given what its type says and its length."""
    what = f"the length of axis {axis}"
    number, tiles = build.constant_of(length), _range_of(length)
    if number is None and tiles is None:
        owner = build.defining_op(length)
        found = "a block argument" if owner is None else f"another result of '{owner.name}'"
        raise invalid(operation, f"{what} to be a constant or the length of a 'tile.range'", found)
    step = None if tiles is None else tiles.operands[1]
    source = None if step is None else build.defining_op(step)
    if source is not None and source.name == SizeOp.name:
        if size is not None:
            raise invalid(operation, f"axis {axis} to have the size ?, as its length comes from a 'tile.size'", size)
        return Automatic(SizeOp(source).id)
    if size is None:
        raise invalid(operation, f"axis {axis} to have a fixed size, as its length comes from no 'tile.size'", "?")
    if number is not None and not 0 <= number <= size:
        raise invalid(operation, f"{what} to be from 0 to its size {size}", number)
    # The planner bounds a step that is a run-time value, in ways that the verifier cannot follow.
    if step is not None and (longest := build.constant_of(step)) is not None and longest > size:
        raise invalid(operation, f"{what} to fit its size {size}", f"a 'tile.range' of size {longest}")
    return size


def _range_of(length: ir.Value) -> RangeOp | None:
    owner = build.defining_op(length)
    if owner is not None and owner.name == RangeOp.name and RangeOp(owner).length == length:
        return RangeOp(owner)
    return None
