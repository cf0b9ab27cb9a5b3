"""The ops of XIR for targets on which each lane is a thread. The package's docstring gives their conventions."""

from typing import Self

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.definition import ANY, I64, INTEGER_ATTR, POINTER, STRING_ATTR, VECTOR, Op
from tilemlir.dialects.xir.ops import XIR

# On a kernel, a string: what its Tile kernel asked of the arguments, as JSON. `pipelines.compile` checks calls by it.
SIGNATURE = "xir.signature"
# On a kernel, an i64: the lanes of a block. A kernel without it is written for a CPU.
BLOCK_LANES = "xir.block_lanes"
# On a kernel, an i64: how many of its blocks one multiprocessor should be able to hold at once.
RESIDENT_BLOCKS = "xir.resident_blocks"
# On a kernel with one launch, of an even count: a unit. Blocks 2n and 2n + 1 run at once, as a cluster.
PAIRED = "xir.paired"
# On a kernel, a string: how `math` functions may be computed. The default is "portable".
MATH = "xir.math"
MATH_MODES = (
    "portable",  # By the algorithms that give the same bits on every target.
    "accurate",  # By any, within the documented errors.
    "coarse",  # Every float that is stored has 16 bits, so a relative error of 2^-18 in an f32 function will do.
)
# On a module, strings: for each kernel that was split into device kernels, its `runtime.gpu.manifest` as JSON.
MANIFESTS = "xir.manifests"


# What the operands of `xir.mma` and `xir.group_mma` may hold: the bytes of an element, and the accumulator's type.
MMA_FORMATS = {"f16": (2, "f32"), "bf16": (2, "f32"), "tf32": (4, "f32"), "i8": (1, "i32"), "u8": (1, "i32")}
MMA_FORMATS |= dict.fromkeys(("f8E4M3FN", "f8E5M2"), (1, "f32"))

COPY_SIZES = (4, 8, 16)


@XIR.op("grid")
class GridOp(Op):
    """In a device kernel: the number of this block in its grid, and how many the grid has."""

    result_spec = {"block": I64, "blocks": I64}
    pure = True

    @classmethod
    def create(cls) -> Self:
        return cls._create([], [build.integer(64)] * 2)


@XIR.op("lane")
class LaneOp(Op):
    """The number of this lane in its block."""

    result_spec = {"lane": I64}
    pure = True

    @classmethod
    def create(cls) -> Self:
        return cls._create([], [build.integer(64)])


@XIR.op("barrier")
class BarrierOp(Op):
    """Waits for `lanes` lanes: this packet's, an aligned group in it, or the block's first.

    Each then sees all that the others wrote.
    """

    attribute_spec = {"lanes": INTEGER_ATTR}

    @classmethod
    def create(cls, lanes: int) -> Self:
        return cls._create([], [], {"lanes": build.integer_attr(lanes)})

    @property
    def lanes(self) -> int:
        return self._integer("lanes")


@XIR.op("shuffle")
class ShuffleOp(Op):
    """The scalar that another lane of this packet holds.

    All lanes of the packet run it together, or with the optional `lanes` an aligned group of that many.
    """

    operand_spec = {"value": ANY, "lane": I64}
    result_spec = {"result": ANY}

    @classmethod
    def create(cls, value: ir.Value, lane: ir.Value, lanes: int | None = None) -> Self:
        """`lane` counts modulo the packet's width."""
        return cls._create([value, lane], [value.type], {"lanes": build.integer_attr(lanes)} if lanes else None)

    @property
    def lanes(self) -> int | None:
        return self._integer("lanes") if self._has("lanes") else None


@XIR.op("copy")
class CopyOp(Op):
    """Starts copying 16 bytes from an array to a shared snapshot. Only the first `bytes` are read; the rest become 0.

    Both offsets count bytes, and both addresses are multiples of 16. `bytes` is from 0 to 16. The optional `size`, 4 or
    8, stands in place of all these 16s.
    """

    operand_spec = {"target": POINTER, "target_offset": I64, "source": POINTER, "source_offset": I64, "bytes": I64}

    @classmethod
    def create(cls, *operands: ir.Value, size: int = 16) -> Self:
        return cls._create(operands, [], {"size": build.integer_attr(size)} if size < 16 else None)

    @property
    def size(self) -> int:
        return self._integer("size") if self._has("size") else 16


@XIR.op("keep_branch")
class KeepBranchOp(Op):
    """Does nothing. It asks that lanes jump over the arm in which it stands, and not run it under a predicate."""

    @classmethod
    def create(cls) -> Self:
        return cls._create([])


@XIR.op("commit_copies")
class CommitCopiesOp(Op):
    """Makes a group, which may be empty, of the copies that this lane has started since its last group."""

    @classmethod
    def create(cls) -> Self:
        return cls._create([])


@XIR.op("await_copies")
class AwaitCopiesOp(Op):
    """Waits for all groups of this lane but the latest `pending`. Other lanes see the data after a barrier."""

    attribute_spec = {"pending": INTEGER_ATTR}

    @classmethod
    def create(cls, pending: int) -> Self:
        return cls._create([], [], {"pending": build.integer_attr(pending)})

    @property
    def pending(self) -> int:
        return self._integer("pending")


@XIR.op("load_matrices")
class LoadMatricesOp(Op):
    """A packet of 32 lanes reads four 8 x 8 matrices of 16-bit elements from a shared snapshot.

    Lane l gives the offset, in bytes and a multiple of 16, of row l % 8 of matrix l / 8. From each matrix it gets the
    elements 2 * (l % 4) and the next of row l / 4, or with the unit `transposed` those of column l / 4.
    """

    operand_spec = {"base": POINTER, "offset": I64}
    result_spec = {"fragments": VECTOR}

    @classmethod
    def create(cls, base: ir.Value, offset: ir.Value, transposed: bool) -> Self:
        type = ir.VectorType.get([4], build.integer(32))
        return cls._create([base, offset], [type], {"transposed": ir.UnitAttr.get()} if transposed else None)

    @property
    def transposed(self) -> bool:
        return self._has("transposed")


@XIR.op("mma")
class MmaOp(Op):
    """A packet of 32 lanes adds the product of a 16 x 16 and a 16 x 8 matrix in `format` to a 16 x 8 one of f32.

    With r = l / 4 and c = 2 * (l % 4), lane l holds pairs of neighbours along k or n, two 16-bit elements to an `i32`:
    of `a` those at (r, c), (r + 8, c), (r, c + 8) and (r + 8, c + 8); of `b` those at k = c and c + 8 in column r; and
    of `c` and the result those at (r, c) and (r + 8, c).

    With "tf32" the same words hold one term each, so k is 8. With "i8", "u8", "f8E4M3FN" or "f8E5M2" they hold four, so
    k is 32. Integers add up in i32.
    """

    operand_spec = {"a": VECTOR, "b": VECTOR, "c": VECTOR}
    result_spec = {"result": VECTOR}
    attribute_spec = {"format": STRING_ATTR}

    @classmethod
    def create(cls, a: ir.Value, b: ir.Value, c: ir.Value, format: str) -> Self:
        return cls._create([a, b, c], [c.type], {"format": ir.StringAttr.get(format)})

    @property
    def format(self) -> str:
        return self._string("format")


@XIR.op("square_mma")
class SquareMmaOp(MmaOp):
    """A packet of 32 lanes adds the product of two 8 x 8 matrices in `format` to one of f32.

    Of each, lane l holds the elements 2 * (l % 4) and the next of row l / 4. Those of 16 bits are `i16`.
    """
