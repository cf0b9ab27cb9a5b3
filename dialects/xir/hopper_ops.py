"""The ops of XIR for Hopper: TMA copies whole tiles in the background, and wgmma multiplies them from shared memory.

Such a tile is *swizzled*: its contiguous axis is cut into panels of 128 bytes, each of which starts at a multiple of
1024 bytes, and row r of a panel has its pieces of 16 bytes in the order of their numbers xor r % 8.

An *mbarrier*, which the ops' names call a signal, is 8 bytes of a shared snapshot. It goes through phases, each
of which ends when its count of arrivals and all the bytes that they announced are there.

A *warpgroup* is four packets, and a *cluster* two blocks. Every offset here counts bytes.
"""

from collections.abc import Sequence
from typing import Self

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.definition import I64, INTEGER_ATTR, INTEGERS_ATTR, POINTER, STRING_ATTR, VECTOR, Op, segments
from tilemlir.dialects.xir.ops import XIR


@XIR.op("init_signal")
class MbarrierInitOp(Op):
    """Starts an mbarrier's phase 0. Other lanes may use it after an `xir.fence` and a barrier."""

    operand_spec = {"base": POINTER, "offset": I64}
    attribute_spec = {"count": INTEGER_ATTR}

    @classmethod
    def create(cls, base: ir.Value, offset: ir.Value, count: int) -> Self:
        return cls._create([base, offset], [], {"count": build.integer_attr(count)})

    @property
    def count(self) -> int:
        return self._integer("count")


@XIR.op("arrive")
class MbarrierArriveOp(Op):
    """Counts one arrival at an mbarrier, and announces `bytes` that TMA copies will bring in this phase.

    With `block`, 0 or 1, it is the mbarrier at this place in that block of the cluster, and `bytes` is 0.
    """

    operand_spec = {"base": POINTER, "offset": I64, "block": I64.optional}
    attribute_spec = {"bytes": INTEGER_ATTR}

    @classmethod
    def create(cls, base: ir.Value, offset: ir.Value, size: int = 0, block: ir.Value | None = None) -> Self:
        return cls._create(
            [base, offset] if block is None else [base, offset, block], [], {"bytes": build.integer_attr(size)}
        )

    @property
    def size(self) -> int:
        return self._integer("bytes")


@XIR.op("await_signal")
class MbarrierWaitOp(Op):
    """Waits until the parity of an mbarrier's phase is not `parity`. It then sees what came before the arrivals."""

    operand_spec = {"base": POINTER, "offset": I64, "parity": I64}

    @classmethod
    def create(cls, base: ir.Value, offset: ir.Value, parity: ir.Value) -> Self:
        return cls._create([base, offset, parity])


@XIR.op("copy_tile")
class TmaLoadOp(Op):
    """Starts a TMA copy of a box of an array into a panel, and reports its bytes to an mbarrier.

    `array` is an argument, and the arguments after it are its extents and strides. `axes` lists all its axes, the
    contiguous one first; `box` and `corner` follow that order. A row of the box has 128 bytes, which gives the size of
    an element. What lies outside the array becomes 0. The array's address and strides are multiples of 16 bytes, and
    its extents and the corner's coordinates fit in 32 signed bits. With the unit `to_pair`, both blocks of the cluster
    get the box and the report.
    """

    operand_spec = {
        "target": POINTER,
        "target_offset": I64,
        "signal": POINTER,
        "signal_offset": I64,
        "array": POINTER,
        "corner": I64.many,
    }
    attribute_spec = {"axes": INTEGERS_ATTR, "box": INTEGERS_ATTR}
    ARRAY = 4

    @classmethod
    def create(cls, operands: Sequence[ir.Value], axes: Sequence[int], box: Sequence[int], is_multicast: bool) -> Self:
        marks = {"to_pair": ir.UnitAttr.get()} if is_multicast else {}
        return cls._create(operands, [], {"axes": build.integers_attr(axes), "box": build.integers_attr(box), **marks})

    @property
    def is_multicast(self) -> bool:
        return self._has("to_pair")

    @property
    def axes(self) -> tuple[int, ...]:
        return self._integers("axes")

    @property
    def box(self) -> tuple[int, ...]:
        return self._integers("box")


@XIR.op("pair_barrier")
class ClusterBarrierOp(Op):
    """As `xir.barrier`, for all lanes of both blocks of a cluster."""

    @classmethod
    def create(cls) -> Self:
        return cls._create([])


@XIR.op("fence")
class ProxyFenceOp(Op):
    """Orders this lane's accesses to shared memory before the TMA copies and wgmmas that follow a barrier."""

    @classmethod
    def create(cls) -> Self:
        return cls._create([])


@XIR.op("set_registers")
class SetRegistersOp(Op):
    """A warpgroup gives up registers, or waits for more, until each of its lanes has `count`."""

    attribute_spec = {"count": INTEGER_ATTR}

    @classmethod
    def create(cls, count: int, grows: bool) -> Self:
        return cls._create(
            [], [], {"count": build.integer_attr(count), **({"grows": ir.UnitAttr.get()} if grows else {})}
        )

    @property
    def count(self) -> int:
        return self._integer("count")

    @property
    def grows(self) -> bool:
        return self._has("grows")


@XIR.op("group_mma")
class WgmmaOp(Op):
    """A warpgroup adds the product of a 64 x `terms` and a `terms` x n matrix to a 64 x n one.

    Packet p has the rows from 16 * p, and `c` and the result hold them as n / 8 results of `xir.mma` would. B is a
    swizzled tile from `b_offset`, with panels `b_stride` apart; k is its contiguous axis, unless the unit `b_across`
    says that n is. A is the same, or `fragments` holds it as a row of operands of `xir.mma` would. With the unit
    `fresh`, `c` counts as zeros. With the unit `running` it does not wait, and only `xir.await_mma` may read its
    result. The sums of an fp8 format keep only 13 bits of their fractions.
    """

    operand_spec = {
        "c": VECTOR,
        "b": POINTER,
        "b_offset": I64,
        "a": POINTER.optional,
        "a_offset": I64.optional,
        "fragments": VECTOR.optional,
    }
    result_spec = {"result": VECTOR}
    attribute_spec = {"format": STRING_ATTR, "terms": INTEGER_ATTR, "a_stride": INTEGER_ATTR, "b_stride": INTEGER_ATTR}

    @classmethod
    def create(
        cls,
        c: ir.Value,
        b: Sequence[ir.Value],
        a: Sequence[ir.Value],
        format: str,
        units: Sequence[str],
        **numbers: int,
    ) -> Self:
        """`b` is a base and an offset, and `a` those or the fragments."""
        attributes = {name: build.integer_attr(number) for name, number in numbers.items()}
        attributes |= dict.fromkeys(units, ir.UnitAttr.get()) | {"format": ir.StringAttr.get(format)}
        attributes["operandSegmentSizes"] = segments(1, 1, 1, *((1, 1, 0) if len(a) == 2 else (0, 0, 1)))
        return cls._create([c, *b, *a], [c.type], attributes)

    @property
    def format(self) -> str:
        return self._string("format")

    @property
    def terms(self) -> int:
        return self._integer("terms")

    @property
    def is_fresh(self) -> bool:
        return self._has("fresh")

    @property
    def is_running(self) -> bool:
        return self._has("running")

    def panels(self, operand: str) -> tuple[int, bool]:
        """Of "a" or "b": their stride, and whether they run across k."""
        return self._integer(f"{operand}_stride"), self._has(f"{operand}_across")


@XIR.op("await_mma")
class AwaitWgmmaOp(Op):
    """Waits until only the latest `running` of a warpgroup's products have yet to end. `c` is the result of an earlier
    one, and `fragments` are those that it reads."""

    operand_spec = {"c": VECTOR, "fragments": VECTOR.optional}
    result_spec = {"result": VECTOR}
    attribute_spec = {"running": INTEGER_ATTR}

    @classmethod
    def create(cls, c: ir.Value, fragments: Sequence[ir.Value], running: int = 0) -> Self:
        return cls._create([c, *fragments], [c.type], {"running": build.integer_attr(running)})

    @property
    def running(self) -> int:
        return self._integer("running")


@XIR.op("settle")
class SettleOp(Op):
    """Has `values` computed before any later instruction starts, which frees the registers of their operands."""

    operand_spec = {"values": VECTOR}

    @classmethod
    def create(cls, values: ir.Value) -> Self:
        return cls._create([values])
