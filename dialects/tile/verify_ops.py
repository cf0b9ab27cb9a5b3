"""One rule for each Tile op. A rule also records the shapes of the op's results."""

import math
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.definition import Op
from tilemlir.dialects.tile import attributes as names
from tilemlir.dialects.tile import ops
from tilemlir.dialects.tile.attributes import GATHER
from tilemlir.dialects.tile.verify_shapes import Shape, Shapes, Size, show, verify_lengths
from tilemlir.dialects.verify import (
    STORAGE_OF_DTYPE,
    Attributes,
    expect_count,
    expect_element,
    expect_positive,
    invalid,
    is_inside,
    printed_values,
    verify_atomic_kind,
    verify_body,
    verify_gather,
)

_MAX_AUTOMATIC_SIZES = 2**16  # A plan lists a size for every id up to the greatest.
_MAX_CHOICE = 2**31 - 1  # As for the fields of a Plan.
_MMA_OPERANDS = {
    "f32": ("f8E4M3FN", "f8E5M2", "f16", "bf16", "f32"),
    "f64": ("f8E4M3FN", "f8E5M2", "f16", "bf16", "f32", "f64"),
    "i32": ("i1", "i8", "i16", "i32"),
    "i64": ("i1", "i8", "i16", "i32", "i64"),
}


def _dim(op: ops.DimOp, shapes: Shapes) -> None:
    array = op.operands[0].type
    if not array.rank:
        raise invalid(op.operation, "an array with an axis", array)
    Attributes(op.operation).integer("axis", 0, array.rank - 1)


def _assume(op: ops.AssumeOp, shapes: Shapes) -> None:
    if op.operation.parent.name != "func.func":
        raise invalid(op.operation, "to stand in the kernel's own block", f"it in '{op.operation.parent.name}'")


def _size(op: ops.SizeOp, shapes: Shapes) -> None:
    attributes = Attributes(op.operation)
    if (attributes.integer("id", 0) or 0) >= _MAX_AUTOMATIC_SIZES:
        raise attributes.invalid("id", f"below {_MAX_AUTOMATIC_SIZES}")


def _workers(op: ops.WorkersOp, shapes: Shapes) -> None:
    if is_inside(op.operation, ops.ParallelOp.name):
        raise invalid(op.operation, "to stand outside every nest", "it in one")


def _tiles(op: ops.CountOp | ops.RangeOp, shapes: Shapes) -> None:
    expect_positive(op.operation, "size", op.operands[1])


def _expect(op: ops.ExpectOp, shapes: Shapes) -> None:
    Attributes(op.operation).integer("per", 1, _MAX_CHOICE)


def _sort(op: ops.SortOp, shapes: Shapes) -> None:
    keys = op.operands[0]
    expect_element(op.operation, "the keys", keys, "i64")
    expect_element(op.operation, "its result", op.result, "i64")
    verify_lengths(op.operation, shapes.of(keys), op.lengths)
    shapes.define(op.operation, op.result, shapes.of(keys))
    Attributes(op.operation).unit("peaked")
    if build.constant_of(op.lengths[-1]) != shapes.of(keys)[-1]:
        raise invalid(op.operation, "the last axis to be whole", "a ragged one")


def _parallel(op: ops.ParallelOp, shapes: Shapes) -> None:
    Attributes(op.operation).integer(names.LOCAL_LANES, 1, _MAX_CHOICE)
    verify_body(op.operation, [count.type for count in op.operands], [])


def _iota(op: ops.IotaOp, shapes: Shapes) -> None:
    expect_element(op.operation, "its result", op.result, "i64")
    shapes.define_by_lengths(op.operation, op.operands)


def _reindex(op: ops.ReindexOp, shapes: Shapes) -> None:
    source = op.operands[0]
    expect_element(op.operation, "its result", op.result, build.element_of(source.type))
    shape, source_shape = shapes.define_by_lengths(op.operation, op.lengths), shapes.of(source)
    _walk(op.operation, len(source_shape), len(shape))
    Attributes(op.operation).integers("offsets", len(source_shape))
    if 0 in shape:
        return
    for axis, (size, along, step, offset) in enumerate(zip(source_shape, op.axes, op.steps, op.offsets, strict=True)):
        count = 1 if along < 0 or step == 0 else shape[along]
        if not _inside(size, offset, step, count):
            expected = f"positions inside axis {axis} of the source, of size {size}"
            raise invalid(op.operation, expected, f"{count} from {offset} in steps of {step}")


def _inside(size: Size, offset: int, step: int, count: Size) -> bool:
    if not isinstance(count, int):
        return (size, offset, step) == (count, 0, 1)
    least_size = size if isinstance(size, int) else 1
    return 0 <= offset < least_size and 0 <= offset + step * (count - 1) < least_size


def _walk(operation: ir.Operation, source_rank: int, rank: int) -> None:
    attributes = Attributes(operation)
    attributes.integers("axes", source_rank, range(-1, rank))
    attributes.integers("steps", source_rank)


def _reshape(op: ops.ReshapeOp, shapes: Shapes) -> None:
    expect_element(op.operation, "its result", op.result, op.operands[0].type.element_type)
    old, new = shapes.of(op.operands[0]), shapes.define_by_lengths(op.operation, op.lengths)
    front = _shared(old, new)
    back = _shared(old[front:][::-1], new[front:][::-1])
    old_count, new_count = (_count(shape[front : len(shape) - back]) for shape in (old, new))
    if old_count is None or new_count is None:
        raise invalid(op.operation, "fixed sizes on the axes that change", f"{show(old)} and {show(new)}")
    if old_count != new_count and not (0 in old and 0 in new):
        raise invalid(op.operation, f"as many elements as in {show(old)}", show(new))
    for axis in range(front, len(new) - _shared(old[::-1], new[::-1])):
        if build.constant_of(op.lengths[axis]) != new[axis]:
            raise invalid(op.operation, f"axis {axis}, which changes, to be whole", "a ragged one")


def _shared(first: Shape, second: Shape) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))


def _count(shape: Shape) -> int | None:
    fixed = [size for size in shape if isinstance(size, int)]
    return math.prod(fixed) if len(fixed) == len(shape) else None


def _subscript_lengths(op: ops.SubscriptOp) -> list[ir.Value]:
    """Like `op.subscript.lengths`, but safe on an op that is not verified yet."""
    return op._groups()[-2]


def _subscript(op: ops.SubscriptOp, shapes: Shapes, shape: Shape) -> None:
    *_, starts, _, tiles = op._groups()
    rank = op.source.type.rank
    _walk(op.operation, rank, len(shape))
    attributes = Attributes(op.operation)
    attributes.integers("in_bounds", rank, range(2))
    indexed = attributes.integers("indexed", within=range(rank), ascending=True) or ()
    expect_count(op.operation, "one index tile for each entry of 'indexed'", len(tiles), len(indexed))
    expect_count(op.operation, "one start for each axis that is not indexed", len(starts), rank - len(indexed))
    for tile in tiles:
        expect_element(op.operation, "an index", tile, "i64")
        shapes.expect(op.operation, "an index", tile, shape)


def _read(op: ops.SubscriptOp, shapes: Shapes) -> Shape:
    expect_element(op.operation, "its result", op.result, op.source.type.element_type)
    shape = shapes.define_by_lengths(op.operation, _subscript_lengths(op))
    _subscript(op, shapes, shape)
    return shape


def _load(op: ops.LoadOp, shapes: Shapes) -> None:
    shape, fill = _read(op, shapes), op.operands[1]
    expect_element(op.operation, "the fill", fill, op.source.type.element_type)
    shapes.expect(op.operation, "the fill", fill, (), shape)


def _gather(op: ops.GatherOp, shapes: Shapes) -> None:
    verify_lengths(op.operation, shapes.of(op.source), op.source_lengths)
    _read(op, shapes)


def _store(op: ops.SubscriptOp, shapes: Shapes) -> None:
    array, value, mask = op.operands[:3]
    shape = shapes.of(value)
    expect_element(op.operation, "the value", value, array.type.element_type)
    expect_element(op.operation, "the mask", mask, "i1")
    shapes.expect(op.operation, "the mask", mask, (), shape)
    verify_lengths(op.operation, shape, _subscript_lengths(op))
    _subscript(op, shapes, shape)


def _atomic(op: ops.AtomicOp, shapes: Shapes) -> None:
    _store(op, shapes)
    element = op.source.type.element_type
    if str(element) == "i1":
        raise invalid(op.operation, "an array of numbers", op.source.type)
    if isinstance(element, ir.FloatType) and element.width == 8:
        raise invalid(op.operation, "floats of 16 bits or more", op.source.type)
    verify_atomic_kind(op.operation, isinstance(element, ir.FloatType))
    verify_gather(op.operation, GATHER, str(element) in ("f16", "bf16"))
    for old in op.operation.results:
        if old.type != op.operands[1].type:
            raise invalid(op.operation, "its result to have the value's type", old.type)
        shapes.define(op.operation, old, shapes.of(op.operands[1]))


def _reduce(op: ops.ReduceOp, shapes: Shapes) -> None:
    attributes = Attributes(op.operation)
    shape = shapes.of(op.tiles[0])
    verify_lengths(op.operation, shape, op.lengths)
    attributes.string("policy", ops.POLICIES)
    if not attributes.integers("axes", within=range(len(shape)), ascending=True):
        raise attributes.invalid("axes", "one axis or more")
    kept = tuple(size for axis, size in enumerate(shape) if axis not in op.axes)
    elements = [tile.type.element_type for tile in op.tiles]
    for tile, seed, result, element in zip(op.tiles, op.seeds, op.results, elements, strict=True):
        shapes.expect(op.operation, "every tile", tile, shape)
        expect_element(op.operation, "the seed", seed, element)
        shapes.expect(op.operation, "the seed", seed, (), kept)
        expect_element(op.operation, "its result", result, element)
        shapes.define(op.operation, result, kept)
    identity = attributes.of_kind("identity", ir.ArrayAttr, "an array")
    if identity is not None and [_type_of_number(each) for each in identity] != list(map(str, elements)):
        raise attributes.invalid("identity", f"constants of the types [{', '.join(map(str, elements))}]")
    verify_body(op.operation, elements * 2, elements)
    _combiner(op)


def _type_of_number(attribute: ir.Attribute) -> str | None:
    return str(attribute.type) if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr) else None


def _combiner(op: ops.ReduceOp) -> None:
    for view in list(op.body.operations)[:-1]:
        inner = view.operation
        if not inner.name.startswith(("arith.", "math.")):
            raise invalid(inner, "to stand outside any combiner, which holds only 'arith' and 'math' ops", "it in one")
        for value in (*inner.operands, *inner.results):
            if isinstance(value.type, ir.ShapedType):
                raise invalid(inner, "scalars in a combiner", value.type)


def _reduce_tuple(op: ops.ReduceTupleOp, shapes: Shapes) -> None:
    slots = list(op.operation.attributes["operandSegmentSizes"])
    tiles, seeds = sum(slots[: ops.MAX_REDUCED_TILES]), sum(slots[ops.MAX_REDUCED_TILES : -1])
    if tiles < 2:
        raise invalid(op.operation, "two tiles or more", tiles)
    expect_count(op.operation, "one seed for each tile", seeds, tiles)
    expect_count(op.operation, "one result for each tile", len(op.results), tiles)
    _reduce(op, shapes)


def _mma(op: ops.MmaOp, shapes: Shapes) -> None:
    a, b, acc = op.operands[:3]
    if a.type.rank < 2:
        raise invalid(op.operation, "'a' to have two axes or more", a.type)
    if b.type.rank != a.type.rank:
        raise invalid(op.operation, f"'b' to have the rank of 'a', {a.type.rank}", b.type)
    *batch, m, k = shapes.of(a)
    n = shapes.of(b)[-1]
    shapes.expect(op.operation, "'b'", b, (*batch, k, n))
    shapes.expect(op.operation, "'acc'", acc, (*batch, m, n))
    shapes.define(op.operation, op.result, (*batch, m, n))
    verify_lengths(op.operation, (*batch, m, n, k), op.lengths)
    expect_element(op.operation, "'acc'", acc, *_MMA_OPERANDS)
    expect_element(op.operation, "its result", op.result, acc.type.element_type)
    expect_element(op.operation, "'a'", a, *_MMA_OPERANDS[str(acc.type.element_type)])
    expect_element(op.operation, "'b'", b, a.type.element_type)
    attributes = Attributes(op.operation)
    orders = [each for each in ops.MMA_ORDERS if attributes.unit(each)]
    if orders[1:] or (
        orders not in ([], ["strict"]) and (a.type.element_type.width > 16 or str(acc.type.element_type) != "f32")
    ):
        raise invalid(op.operation, "one order, and 'native' or 'hopper' only for narrow floats into f32", orders)
    attributes.unit("tf32")
    attributes.unit(names.UNROLLED)
    attributes.integers(names.OUTPUT_BLOCK, 2, range(1, _MAX_CHOICE + 1))
    if attributes.unit("unsigned") and isinstance(a.type.element_type, ir.FloatType):
        raise invalid(op.operation, "integers with 'unsigned'", a.type)


def _print(op: ops.PrintOp, shapes: Shapes) -> None:
    pieces = printed_values(op.operation)
    expect_count(op.operation, "one dtype in 'pieces' for each value", len(pieces), len(op.values))
    for piece, value in zip(pieces, op.values, strict=True):
        expect_element(op.operation, f"a value of dtype {piece['dtype']}", value, STORAGE_OF_DTYPE[piece["dtype"]])
    verify_lengths(op.operation, tuple(size for value in op.values for size in shapes.of(value)), op.lengths)


RULES: dict[type[Op], Callable[[Any, Shapes], None]] = {
    ops.AssumeOp: _assume,
    ops.AtomicOp: _atomic,
    ops.CountOp: _tiles,
    ops.DimOp: _dim,
    ops.ExpectOp: _expect,
    ops.GatherOp: _gather,
    ops.IotaOp: _iota,
    ops.LoadOp: _load,
    ops.MmaOp: _mma,
    ops.ParallelOp: _parallel,
    ops.PrintOp: _print,
    ops.RangeOp: _tiles,
    ops.ReduceOp: _reduce,
    ops.ReduceTupleOp: _reduce_tuple,
    ops.ReindexOp: _reindex,
    ops.ReshapeOp: _reshape,
    ops.SizeOp: _size,
    ops.SortOp: _sort,
    ops.StoreOp: _store,
    ops.WorkersOp: _workers,
}
