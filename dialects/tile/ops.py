"""The ops of the Tile dialect. The package's docstring gives the conventions that they share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.definition import (
    ANY,
    I1,
    I64,
    INTEGER_ATTR,
    INTEGERS_ATTR,
    MEMREF,
    STRING_ATTR,
    TENSOR,
    Dialect,
    Op,
    filled,
    segments,
)

TILE = Dialect("tile")
MMA_ORDERS = ("strict", "native", "hopper")
POLICIES = ("unordered_tree", "ordered_tree", "fold_left", "fold_right")
MAX_REDUCED_TILES = 8
MAX_PRINTED_VALUES = 16


def _rank(value: ir.Value) -> int:
    return len(build.shape_of(value.type))


@TILE.op("dim")
class DimOp(Op):
    """The extent of an array along `axis`."""

    operand_spec = {"array": MEMREF}
    result_spec = {"extent": I64}
    attribute_spec = {"axis": INTEGER_ATTR}
    pure = True

    @classmethod
    def create(cls, array: ir.Value, axis: int) -> Self:
        return cls._create([array], [build.integer(64)], {"axis": build.integer_attr(axis)})

    @property
    def axis(self) -> int:
        return self._integer("axis")


@TILE.op("assume")
class AssumeOp(Op):
    """A fact that the launcher has checked. It stands in the kernel's own block."""

    operand_spec = {"condition": I1}

    @classmethod
    def create(cls, condition: ir.Value) -> Self:
        return cls._create([condition])


@TILE.op("size")
class SizeOp(Op):
    """A tile size that the planner will choose. `id` counts the kernel's automatic domains from 0, in source order."""

    result_spec = {"size": I64}
    attribute_spec = {"id": INTEGER_ATTR}
    pure = True

    @classmethod
    def create(cls, id: int) -> Self:
        return cls._create([], [build.integer(64)], {"id": build.integer_attr(id)})

    @property
    def id(self) -> int:
        return self._integer("id")


@TILE.op("workers")
class WorkersOp(Op):
    """How many programs can run at once. It stands outside every nest, and guides only choices that keep meaning."""

    result_spec = {"count": I64}
    pure = True

    @classmethod
    def create(cls) -> Self:
        return cls._create([], [build.integer(64)])


@TILE.op("workspace")
class WorkspaceOp(Op):
    """An uninitialised array of a fixed shape, in row-major order, that overlaps no other. It lasts for one launch,
    and stands in the kernel's own block."""

    result_spec = {"array": MEMREF}

    @classmethod
    def create(cls, shape: Sequence[int], element: ir.Type) -> Self:
        return cls._create([], [ir.MemRefType.get(list(shape), element)])


@TILE.op("count")
class CountOp(Op):
    """How many tiles of a positive `size` cover `extent`: none for a negative extent."""

    operand_spec = {"extent": I64, "size": I64}
    result_spec = {"count": I64}
    pure = True

    @classmethod
    def create(cls, extent: ir.Value, size: ir.Value) -> Self:
        return cls._create([extent, size], [build.integer(64)])


@TILE.op("range")
class RangeOp(Op):
    """Tile `index` of those that `tile.count` counts. It starts at `index * size`, and is clipped to `extent`."""

    operand_spec = {"extent": I64, "size": I64, "index": I64}
    result_spec = {"start": I64, "length": I64}
    pure = True

    @classmethod
    def create(cls, extent: ir.Value, size: ir.Value, index: ir.Value) -> Self:
        return cls._create([extent, size, index], [build.integer(64)] * 2)

    @property
    def start(self) -> ir.Value:
        return self.operation.results[0]

    @property
    def length(self) -> ir.Value:
        return self.operation.results[1]


@TILE.op("expect")
class ExpectOp(Op):
    """`value` itself. The planner takes it to be about `typical`, or with the optional `per` a share of one in that."""

    operand_spec = {"value": I64, "typical": I64}
    result_spec = {"result": I64}
    pure = True

    @classmethod
    def create(cls, value: ir.Value, typical: ir.Value, per: int = 1) -> Self:
        return cls._create([value, typical], [value.type], {"per": build.integer_attr(per)} if per > 1 else None)

    @property
    def per(self) -> int:
        return self._integer("per") if self._has("per") else 1


@TILE.op("parallel")
class ParallelOp(Op):
    """Independent programs, one for each point of a grid. A count below 1 gives none.

    The body takes one index an axis and ends in an empty `vector.yield`. A nest inside no other is a *root*.
    """

    operand_spec = {"counts": I64.many}
    region_names = ("body",)

    @classmethod
    def create(cls, counts: Sequence[ir.Value], body: Callable[[list[ir.Value]], None]) -> Self:
        nest = cls._create(counts)
        block = build.append_block(nest.operation.regions[0], [build.integer(64)] * len(counts))
        with ir.InsertionPoint(block):
            body(list(block.arguments))
            build.effect("vector.yield")
        return nest


@TILE.op("iota")
class IotaOp(Op):
    """The `i64` tile 0, 1, 2, ... with one axis."""

    operand_spec = {"length": I64}
    result_spec = {"tile": TENSOR}
    pure = True

    @classmethod
    def create(cls, size: int | None, length: ir.Value) -> Self:
        return cls._create([length], [build.tile_type([size], build.integer(64))])


@TILE.op("reindex")
class ReindexOp(Op):
    """A broadcast, transpose or constant slice of a tile, or the splat of a scalar.

    The result at position `p` is the source at `offsets[d] + steps[d] * p[axes[d]]` along each source axis `d`, or at
    `offsets[d]` where `axes[d]` is -1. That position is always inside the source. `steps` defaults to ones and
    `offsets` to zeros. With no lengths, the result is a scalar.
    """

    operand_spec = {"source": ANY, "lengths": I64.many}
    result_spec = {"tile": ANY}
    attribute_spec = {"axes": INTEGERS_ATTR}
    pure = True

    @classmethod
    def create(
        cls,
        source: ir.Value,
        shape: Sequence[int | None],
        lengths: Sequence[ir.Value],
        axes: Sequence[int] = (),
        steps: Sequence[int] = (),
        offsets: Sequence[int] = (),
    ) -> Self:
        attributes = _walk_attributes(axes, steps)
        if any(offsets):
            attributes["offsets"] = build.integers_attr(offsets)
        return cls._create([source, *lengths], [build.tile_type(shape, build.element_of(source.type))], attributes)

    @property
    def lengths(self) -> list[ir.Value]:
        return self.operands[1:]

    @property
    def axes(self) -> tuple[int, ...]:
        return self._integers("axes")

    @property
    def steps(self) -> tuple[int, ...]:
        return self._integers("steps") if self._has("steps") else (1,) * len(self.axes)

    @property
    def offsets(self) -> tuple[int, ...]:
        return self._integers("offsets") if self._has("offsets") else (0,) * len(self.axes)


@TILE.op("reshape")
class ReshapeOp(Op):
    """The same elements in row-major order, in another shape.

    Axes that the two shapes share at the front or at the back may be ragged; those between them are whole.
    """

    operand_spec = {"source": TENSOR, "lengths": I64.many}
    result_spec = {"tile": TENSOR}
    pure = True

    @classmethod
    def create(cls, source: ir.Value, shape: Sequence[int | None], lengths: Sequence[ir.Value]) -> Self:
        return cls._create([source, *lengths], [build.tile_type(shape, build.element_of(source.type))])

    @property
    def lengths(self) -> list[ir.Value]:
        return self.operands[1:]


class Subscript(NamedTuple):
    """Where each position `p` of a tile lies in an array, or in another tile.

    Along the source's axis `d` it is at `indices[d] + steps[d] * p[axes[d]]`, or at `indices[d]` where `axes[d]` is
    -1. An index is an `i64` scalar, or an `i64` tile of the whole shape that is read at `p`. `lengths` has one entry
    for each axis of the tile, and none for a scalar. `steps` defaults to ones.
    """

    indices: Sequence[ir.Value]
    lengths: Sequence[ir.Value]
    axes: Sequence[int]
    steps: Sequence[int] = ()


def _walk_attributes(axes: Sequence[int], steps: Sequence[int]) -> dict[str, ir.Attribute]:
    attributes = {"axes": build.integers_attr(axes)}
    if any(step != 1 for step in steps):
        attributes["steps"] = build.integers_attr(steps)
    return attributes


_SUBSCRIPT = {"starts": I64.many, "lengths": I64.many, "indices": TENSOR.many}


class SubscriptOp(Op):
    """An op whose first operand is subscripted.

    The optional `indexed` lists the source axes whose index is a tile, in `indices`; the others have a scalar in
    `starts`. The optional `in_bounds` has a 1 for each source axis along which no position is outside the source.
    """

    attribute_spec = {"axes": INTEGERS_ATTR}

    @classmethod
    def _subscripted(
        cls,
        leading: Sequence[Sequence[ir.Value]],
        subscript: Subscript,
        results: Sequence[ir.Type] = (),
        **attributes: ir.Attribute,
    ) -> Self:
        indexed = [axis for axis, index in enumerate(subscript.indices) if _rank(index)]
        starts = [index for axis, index in enumerate(subscript.indices) if axis not in indexed]
        groups = [*leading, starts, subscript.lengths, [subscript.indices[axis] for axis in indexed]]
        attributes |= _walk_attributes(subscript.axes, subscript.steps)
        attributes["operandSegmentSizes"] = segments(*map(len, groups))
        if indexed:
            attributes["indexed"] = build.integers_attr(indexed)
        return cls._create([value for group in groups for value in group], results, attributes)

    def _groups(self) -> list[list[ir.Value]]:
        operands = iter(self.operands)
        return [[next(operands) for _ in range(size)] for size in self._integers("operandSegmentSizes")]

    @property
    def source(self) -> ir.Value:
        return self.operation.operands[0]

    @property
    def subscript(self) -> Subscript:
        *_, starts, lengths, tiles = self._groups()
        axes = self._integers("axes")
        steps = self._integers("steps") if self._has("steps") else (1,) * len(axes)
        indexed = self._integers("indexed") if tiles else ()
        indices = [(tiles if axis in indexed else starts).pop(0) for axis in range(len(axes))]
        return Subscript(indices, lengths, axes, steps)

    @property
    def in_bounds(self) -> tuple[bool, ...]:
        if self._has("in_bounds"):
            return tuple(map(bool, self._integers("in_bounds")))
        return (False,) * _rank(self.source)


@TILE.op("load")
class LoadOp(SubscriptOp):
    """A snapshot of part of an array. A position outside it reads `fill`, a scalar or a tile of the whole shape."""

    operand_spec = {"array": MEMREF, "fill": ANY, **_SUBSCRIPT}
    result_spec = {"tile": ANY}

    @classmethod
    def create(cls, array: ir.Value, fill: ir.Value, subscript: Subscript, shape: Sequence[int | None]) -> Self:
        return cls._subscripted([[array], [fill]], subscript, [build.tile_type(shape, array.type.element_type)])


@TILE.op("gather")
class GatherOp(SubscriptOp):
    """Reads a tile at run-time positions. A position outside it, or past its length, reads 0."""

    operand_spec = {"source": TENSOR, "source_lengths": I64.many, **_SUBSCRIPT}
    result_spec = {"tile": ANY}
    pure = True

    @classmethod
    def create(
        cls, source: ir.Value, source_lengths: Sequence[ir.Value], subscript: Subscript, shape: Sequence[int | None]
    ) -> Self:
        type = build.tile_type(shape, source.type.element_type)
        return cls._subscripted([[source], source_lengths], subscript, [type])

    @property
    def source_lengths(self) -> list[ir.Value]:
        return self._groups()[1]


@TILE.op("store")
class StoreOp(SubscriptOp):
    """Writes `value` where `mask`, an `i1` scalar or a tile of the value's shape, holds and the array exists."""

    operand_spec = {"array": MEMREF, "value": ANY, "mask": ANY, **_SUBSCRIPT}

    @classmethod
    def create(cls, array: ir.Value, value: ir.Value, mask: ir.Value, subscript: Subscript) -> Self:
        return cls._subscripted([[array], [value], [mask]], subscript)


@TILE.op("atomic")
class AtomicOp(SubscriptOp):
    """Like `tile.store`, but combines with the element atomically.

    `kind` is "add", "max" or "min" (signed, or NaN-propagating for floats), "umax" or "umin". The optional result,
    which only the update of a tile can have, is what each position found in its element, or 0 where it made no update.
    """

    operand_spec = StoreOp.operand_spec
    result_spec = {"old": TENSOR.optional}
    attribute_spec = {"axes": INTEGERS_ATTR, "kind": STRING_ATTR}

    @classmethod
    def create(
        cls, kind: str, array: ir.Value, value: ir.Value, mask: ir.Value, subscript: Subscript, fetches: bool = False
    ) -> Self:
        results = [value.type] if fetches else []
        return cls._subscripted([[array], [value], [mask]], subscript, results, kind=ir.StringAttr.get(kind))

    @property
    def kind(self) -> str:
        return self._string("kind")


@TILE.op("reduce")
class ReduceOp(Op):
    """Combines a tile over the ascending `axes`, in the order that `policy` allows.

    The result lacks the reduced axes, and the seed is a scalar or a tile of the result's shape. The combiner takes a
    left and a right scalar, and gives one to a `vector.yield`. It holds elementwise ops on scalars, and may read
    scalars from outside. The optional `identity` is an array of one constant a tile, with which the combiner leaves
    any value unchanged, on either side.
    """

    operand_spec = {"tile": TENSOR, "seed": ANY, "lengths": I64.many}
    result_spec = {"result": ANY}
    attribute_spec = {"axes": INTEGERS_ATTR, "policy": STRING_ATTR}
    region_names = ("combiner",)
    pure = True

    @classmethod
    def create(
        cls,
        tiles: Sequence[ir.Value],
        seeds: Sequence[ir.Value],
        lengths: Sequence[ir.Value],
        axes: Sequence[int],
        policy: str,
        combine: Callable[[list[ir.Value], list[ir.Value]], Sequence[ir.Value]],
        identity: Sequence[float] | None = None,
    ) -> "ReduceOp":
        """A `tile.reduce` of one tile, or a `tile.reduce_tuple` of several."""
        elements = [tile.type.element_type for tile in tiles]
        kept = [size for axis, size in enumerate(build.shape_of(tiles[0].type)) if axis not in axes]
        attributes = {"axes": build.integers_attr(axes), "policy": ir.StringAttr.get(policy)}
        if identity is not None:
            attributes["identity"] = ir.ArrayAttr.get(list(map(build.number_attr, identity, elements)))
        types = [build.tile_type(kept, element) for element in elements]
        if len(tiles) > 1:
            slots = filled(len(tiles), MAX_REDUCED_TILES)
            attributes["operandSegmentSizes"] = segments(*slots, *slots, len(lengths))
            attributes["resultSegmentSizes"] = segments(*slots)
        kind = ReduceTupleOp if len(tiles) > 1 else ReduceOp
        reduction = kind._create([*tiles, *seeds, *lengths], types, attributes)
        block = build.append_block(reduction.operation.regions[0], elements * 2)
        with ir.InsertionPoint(block):
            arguments = list(block.arguments)
            build.effect("vector.yield", *combine(arguments[: len(tiles)], arguments[len(tiles) :]))
        return reduction

    @property
    def results(self) -> list[ir.Value]:
        return list(self.operation.results)

    @property
    def tiles(self) -> list[ir.Value]:
        return self.operands[: len(self.results)]

    @property
    def seeds(self) -> list[ir.Value]:
        count = len(self.results)
        return self.operands[count : 2 * count]

    @property
    def lengths(self) -> list[ir.Value]:
        return self.operands[2 * len(self.results) :]

    @property
    def axes(self) -> tuple[int, ...]:
        return self._integers("axes")

    @property
    def policy(self) -> str:
        return self._string("policy")


@TILE.op("reduce_tuple")
class ReduceTupleOp(ReduceOp):
    """`tile.reduce` of n tiles of one shape. The combiner takes n left scalars and then n right ones, and gives n."""

    operand_spec = {
        **TENSOR.slots("tile", MAX_REDUCED_TILES),
        **ANY.slots("seed", MAX_REDUCED_TILES),
        "lengths": I64.many,
    }
    result_spec = ANY.slots("result", MAX_REDUCED_TILES)


@TILE.op("sort")
class SortOp(Op):
    """An `i64` tile with its last axis, which is not ragged, in ascending order.

    The optional unit `peaked` promises that the keys rise and then fall, so that one merge sorts them.
    """

    operand_spec = {"keys": TENSOR, "lengths": I64.many}
    result_spec = {"tile": TENSOR}
    pure = True

    @classmethod
    def create(cls, keys: ir.Value, lengths: Sequence[ir.Value], peaked: bool = False) -> Self:
        return cls._create([keys, *lengths], [keys.type], {"peaked": ir.UnitAttr.get()} if peaked else None)

    @property
    def lengths(self) -> list[ir.Value]:
        return self.operands[1:]


@TILE.op("mma")
class MmaOp(Op):
    """`acc + a @ b`, for `a` of shape [batch..., M, K], `b` of [batch..., K, N] and `acc` of [batch..., M, N].

    The lengths are those of the batch axes, M, N and K. `a` and `b` share an element type, which is extended to the
    accumulator's: `f32`, `f64`, `i32` or `i64`. Three optional unit attributes refine it: `unsigned` zero-extends,
    `strict` asks for one fused multiply-add a term in ascending k, and `tf32` allows rounding `f32` operands to TF32.

    With an `f32` accumulator and narrower operands, the unit `native` asks for the target's matrix instruction in
    ascending k, whatever the plan, and `hopper` for the bits that this gives on Hopper.
    """

    operand_spec = {"a": TENSOR, "b": TENSOR, "acc": TENSOR, "lengths": I64.many}
    result_spec = {"tile": TENSOR}
    pure = True

    @classmethod
    def create(cls, a: ir.Value, b: ir.Value, acc: ir.Value, lengths: Sequence[ir.Value], **flags: bool) -> Self:
        attributes = {name: ir.UnitAttr.get() for name, wanted in flags.items() if wanted}
        return cls._create([a, b, acc, *lengths], [acc.type], attributes)

    @property
    def lengths(self) -> list[ir.Value]:
        return self.operands[3:]

    @property
    def strict(self) -> bool:
        return self._has("strict")


@TILE.op("print")
class PrintOp(Op):
    """Prints one line. The operands are the values and then the lengths of each in turn.

    `pieces` is a JSON array with a string for each piece of text, and `{"dtype": name}` for each value.
    """

    operand_spec = {**ANY.slots("value", MAX_PRINTED_VALUES), "lengths": I64.many}
    attribute_spec = {"pieces": STRING_ATTR}

    @classmethod
    def create(cls, pieces: str, values: Sequence[ir.Value], lengths: Sequence[ir.Value]) -> Self:
        sizes = segments(*filled(len(values), MAX_PRINTED_VALUES), len(lengths))
        return cls._create([*values, *lengths], [], {"pieces": ir.StringAttr.get(pieces), "operandSegmentSizes": sizes})

    @property
    def values(self) -> list[ir.Value]:
        return self.operands[: sum(self._integers("operandSegmentSizes")[:-1])]

    @property
    def lengths(self) -> list[ir.Value]:
        return self.operands[len(self.values) :]

    @property
    def pieces(self) -> str:
        return self._string("pieces")
