"""The ops of the XIR dialect. The package's docstring gives the conventions that they share."""

from collections.abc import Callable, Sequence
from typing import Self

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.definition import ANY, I64, INTEGER_ATTR, POINTER, STRING_ATTR, VECTOR, Dialect, Op

XIR = Dialect("xir")

# On an `scf.for`, an i64: the number of an `i1` carry. No trip starts while that carry is true.
UNTIL = "xir.until"


def until(loop: ir.Operation) -> int | None:
    return int(loop.attributes[UNTIL].value) if UNTIL in loop.attributes else None


@XIR.op("launch")
class LaunchOp(Op):
    """Runs its body once for each block number below `count`, in parallel, and waits for all.

    A task takes `grain` or more consecutive blocks; a count of at most `grain` stays on the launching worker. The body
    takes the block number, may read values from outside, holds no other launch and ends in an empty `vector.yield`.
    """

    operand_spec = {"count": I64, "grain": I64}
    region_names = ("body",)

    @classmethod
    def create(cls, count: ir.Value, grain: ir.Value, body: Callable[[ir.Value], object]) -> Self:
        launch = cls._create([count, grain])
        block = build.append_block(launch.operation.regions[0], [build.integer(64)])
        with ir.InsertionPoint(block):
            body(block.arguments[0])
            build.effect("vector.yield")
        return launch


@XIR.op("workers")
class WorkersOp(Op):
    """How many threads of a CPU, or multiprocessors of a GPU, share a launch. It stands outside every launch."""

    result_spec = {"count": I64}
    pure = True

    @classmethod
    def create(cls) -> Self:
        return cls._create([], [build.integer(64)])


@XIR.op("snapshot")
class SnapshotOp(Op):
    """Memory for a stored tile: `bytes` of it, uninitialised, aligned for any vector.

    It lives from here to its last use. It is used only as the base of an access, so it never escapes. On a GPU the
    optional unit `shared` puts it in the memory on the chip, where it does not outlast the start or end of a launch.
    In a device kernel it has an `offset` in that memory, in its block's workspace, or with `per_call` in the call's.
    """

    result_spec = {"base": POINTER}
    attribute_spec = {"bytes": INTEGER_ATTR}

    @classmethod
    def create(cls, size: int, shared: bool = False) -> Self:
        marks = {"shared": ir.UnitAttr.get()} if shared else {}
        return cls._create([], [build.pointer()], {"bytes": build.integer_attr(size), **marks})

    @property
    def is_shared(self) -> bool:
        return self._has("shared")

    @property
    def size(self) -> int:
        return self._integer("bytes")


def snapshot_of(base: ir.Value) -> SnapshotOp | None:
    owner = build.defining_op(base)
    return SnapshotOp(owner) if owner is not None and owner.name == SnapshotOp.name else None


def is_shared(base: ir.Value) -> bool:
    return (snapshot := snapshot_of(base)) is not None and snapshot.is_shared


class Access(Op):
    """An op whose operands are a base, an offset, the value if it writes one, and an optional mask."""

    @property
    def base(self) -> ir.Value:
        return self.operation.operands[0]

    @property
    def offset(self) -> ir.Value:
        return self.operation.operands[1]

    @property
    def mask(self) -> ir.Value | None:
        operands = self.operands
        return operands[-1] if len(operands) == len(self.operand_spec) else None


class Read(Access):
    @classmethod
    def create(
        cls, type: ir.Type, base: ir.Value, offset: ir.Value, mask: ir.Value | None = None, **attributes: ir.Attribute
    ) -> Self:
        return cls._create([base, offset] if mask is None else [base, offset, mask], [type], attributes)


class Write(Access):
    @classmethod
    def create(
        cls, base: ir.Value, offset: ir.Value, value: ir.Value, mask: ir.Value | None = None, **attributes: ir.Attribute
    ) -> Self:
        return cls._create([base, offset, value] if mask is None else [base, offset, value, mask], [], attributes)

    @property
    def value(self) -> ir.Value:
        return self.operation.operands[2]


@XIR.op("load")
class LoadOp(Read):
    """Reads a scalar, or a vector of neighbouring elements. What the mask leaves out is 0.

    The optional unit `invariant` says that nothing in the launch writes this memory.
    """

    operand_spec = {"base": POINTER, "offset": I64, "mask": ANY.optional}
    result_spec = {"value": ANY}


@XIR.op("gather")
class GatherOp(Read):
    """Reads a vector, each element at an offset of its own. What the mask leaves out is 0."""

    operand_spec = {"base": POINTER, "offsets": VECTOR, "mask": VECTOR.optional}
    result_spec = {"value": VECTOR}


@XIR.op("store")
class StoreOp(Write):
    """Writes a scalar, or a vector of neighbouring elements.

    The optional unit `streaming` says that the address is aligned to the vector, and that it will not be read soon.
    """

    operand_spec = {"base": POINTER, "offset": I64, "value": ANY, "mask": ANY.optional}


@XIR.op("scatter")
class ScatterOp(Write):
    """Writes a vector, each element at an offset of its own."""

    operand_spec = {"base": POINTER, "offsets": VECTOR, "value": VECTOR, "mask": VECTOR.optional}


@XIR.op("atomic")
class AtomicOp(Write):
    """Combines a scalar with an element atomically, or each element of a vector with the one at its own offset.

    `kind` and the optional result are as for `tile.atomic`. The optional `format`, "f16" or "bf16", says that `i16`
    bits are floats. On a GPU the optional `gather` says that its launch only updates this memory, all in the same
    way, and mostly that many elements from the base.
    """

    operand_spec = {"base": POINTER, "offset": ANY, "value": ANY, "mask": ANY.optional}
    result_spec = {"old": ANY.optional}
    attribute_spec = {"kind": STRING_ATTR}

    @classmethod
    def fetch(
        cls, base: ir.Value, offset: ir.Value, value: ir.Value, mask: ir.Value | None = None, **attributes: ir.Attribute
    ) -> Self:
        """As `create`, with the result."""
        operands = [base, offset, value] if mask is None else [base, offset, value, mask]
        return cls._create(operands, [value.type], attributes)

    @property
    def gathered(self) -> int | None:
        return self._integer("gather") if self._has("gather") else None

    @property
    def fetches(self) -> bool:
        return bool(len(self.operation.results))

    @property
    def kind(self) -> str:
        return self._string("kind")

    @property
    def format(self) -> str | None:
        return self._string("format") if self._has("format") else None


@XIR.op("address")
class AddressOp(Op):
    """An array's base as a number, for finding out how it is aligned."""

    operand_spec = {"base": POINTER}
    result_spec = {"address": I64}
    pure = True

    @classmethod
    def create(cls, base: ir.Value) -> Self:
        return cls._create([base], [build.integer(64)])


@XIR.op("prefetch")
class PrefetchOp(Op):
    """Starts moving the line at an offset, counted in bytes, into cache `level`: 1 or 2. It never faults."""

    operand_spec = {"base": POINTER, "offset": I64}
    attribute_spec = {"level": INTEGER_ATTR}

    @classmethod
    def create(cls, base: ir.Value, offset: ir.Value, level: int) -> Self:
        return cls._create([base, offset], [], {"level": build.integer_attr(level)})

    @property
    def level(self) -> int:
        return self._integer("level")


@XIR.op("transpose")
class TransposeOp(Op):
    """Transposes n vectors of n elements, for n a power of two: element j of result i is element i of operand j."""

    operand_spec = {"rows": VECTOR.many}
    result_spec = {"columns": VECTOR.many}
    pure = True

    @classmethod
    def create(cls, rows: Sequence[ir.Value]) -> Self:
        return cls._create(rows, [row.type for row in rows])


@XIR.op("dot_pairs")
class DotPairsOp(Op):
    """Adds two products to each f32 of `total`: of the bf16 in the high halves of two words, and of those in the low.

    It rounds to f32 at most twice. It may flush a subnormal operand or sum to zero.
    """

    operand_spec = {"left": VECTOR, "right": VECTOR, "total": VECTOR}
    result_spec = {"result": VECTOR}
    pure = True

    @classmethod
    def create(cls, left: ir.Value, right: ir.Value, total: ir.Value) -> Self:
        return cls._create([left, right, total], [total.type])


@XIR.op("dot_integers")
class DotIntegersOp(Op):
    """Adds to each i32 of `total` the products of the narrow integers that fill two words. Only the sum wraps.

    `format` names their type: "i16", "i8", "u8", or "u8i8" where those of `left` are unsigned and of `right` signed.
    "u8i8_halves" is the same, but each half of a word of `total` takes its own two products, whose sum must fit it.
    """

    operand_spec = {"left": VECTOR, "right": VECTOR, "total": VECTOR}
    result_spec = {"result": VECTOR}
    attribute_spec = {"format": STRING_ATTR}
    pure = True
    FORMATS = ("i16", "i8", "u8", "u8i8", "u8i8_halves")


@XIR.op("look_up")
class LookUpOp(Op):
    """Each byte of the i32 words `codes`, which is below 16, picks one of the 16 bytes of `table` that lie beside it.

    So `table` most often repeats four words.
    """

    operand_spec = {"table": VECTOR, "codes": VECTOR}
    result_spec = {"result": VECTOR}
    pure = True


class Conversion(Op):
    operand_spec = {"value": ANY}
    result_spec = {"result": ANY}
    attribute_spec = {"format": STRING_ATTR}
    pure = True

    @classmethod
    def _to(cls, element: ir.Type, value: ir.Value, format: str) -> Self:
        return cls._create([value], [build.with_element(value.type, element)], {"format": ir.StringAttr.get(format)})

    @property
    def format(self) -> str:
        return self._string("format")


@XIR.op("widen")
class WidenOp(Conversion):
    """The `f32` value of `i16` or `i8` bits in `format`: "f16", "bf16", "f8E4M3FN", "f8E5M2" or "f8E8M0FNU"."""

    @classmethod
    def create(cls, bits: ir.Value, format: str) -> Self:
        return cls._to(ir.F32Type.get(), bits, format)


@XIR.op("narrow")
class NarrowOp(Conversion):
    """The bits of an `f32` or `f64` value in `format`, rounded once to nearest even. Subnormals are kept.

    "f8E4M3FN" and "f8E5M2" saturate. "f8E8M0FNU" rounds ties up, and gives NaN for what is too large or not positive.
    """

    @classmethod
    def create(cls, value: ir.Value, format: str) -> Self:
        return cls._to(build.integer(ir.Type.parse(format).width), value, format)


@XIR.op("print")
class PrintOp(Op):
    """Prints one line from a record in memory.

    `pieces` is as for `tile.print`, with the `"shape"` of each value beside its dtype. For each value the record holds
    one `i64` length an axis and then its elements in row-major order of the shape, padded to a multiple of 8 bytes.
    In a device kernel, `number` is its place among the prints of the manifest.
    """

    operand_spec = {"record": POINTER}
    attribute_spec = {"pieces": STRING_ATTR}

    @classmethod
    def create(cls, record: ir.Value, pieces: str) -> Self:
        return cls._create([record], [], {"pieces": ir.StringAttr.get(pieces)})

    @property
    def pieces(self) -> str:
        return self._string("pieces")
