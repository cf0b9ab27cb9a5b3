"""Turns XIR's loads and stores into LLVM's."""

from collections.abc import Sequence

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.replace import find, replace_all
from tilemlir.passes.xir.lanes import Constants
from tilemlir.pipelines.common import llvm_ops

# An array may start at any byte. No CPU that we support is slower for not being told more.
UNALIGNED = 1


def lower_accesses(function: ir.Operation, store_fence: bool) -> None:
    """Lower xir.load, store, gather, scatter, prefetch and address to the llvm dialect.

    A masked vector becomes one of LLVM's masked intrinsics, and a masked scalar a branch. An unmasked store that is
    marked `streaming` bypasses the caches. With `store_fence`, a function that has one runs x86's SFENCE before each
    call and return, since nothing else there orders such a store before what tells another thread to read it.
    """
    lowering = _Lowering(function)
    rules = {
        xir.LoadOp.name: lowering.load,
        xir.StoreOp.name: lowering.store,
        xir.GatherOp.name: lowering.gather,
        xir.ScatterOp.name: lowering.scatter,
        xir.PrefetchOp.name: _prefetch,
        xir.AddressOp.name: lambda op: [build.op("llvm.ptrtoint", op.operands[0], type=build.integer(64))],
    }
    replace_all(function, rules)
    if lowering.streams and store_fence:
        for operation in find(function, "llvm.call", "func.return"):
            with ir.InsertionPoint(operation):
                llvm_ops.intrinsic("llvm.x86.sse.sfence", [], [])


class _Lowering:
    def __init__(self, function: ir.Operation) -> None:
        self.constants = Constants(function)
        self.streams = False

    def load(self, operation: ir.Operation) -> list[ir.Value]:
        base, offset, *mask = operation.operands
        type = operation.result.type
        pointer = llvm_ops.address(base, offset, build.element_of(type))
        if not mask:
            return [llvm_ops.load(type, pointer, UNALIGNED)]
        zero = self.constants.get(0, type)
        if isinstance(type, ir.VectorType):
            return [build.op("llvm.intr.masked.load", pointer, *mask, zero, alignment=_i32(UNALIGNED))]
        return build.branch(mask[0], [type], lambda: [llvm_ops.load(type, pointer, UNALIGNED)], lambda: [zero])

    def store(self, operation: ir.Operation) -> list[ir.Value]:
        base, offset, value, *mask = operation.operands
        type = value.type
        pointer = llvm_ops.address(base, offset, build.element_of(type))

        def whole() -> list[ir.Value]:
            llvm_ops.store(value, pointer, UNALIGNED)
            return []

        if mask and isinstance(type, ir.VectorType):
            build.effect("llvm.intr.masked.store", value, pointer, *mask, alignment=_i32(UNALIGNED))
        elif mask:
            build.branch(mask[0], [], whole)
        elif "streaming" in operation.attributes:
            llvm_ops.store(value, pointer, llvm_ops.size_of(type), nontemporal=ir.UnitAttr.get())
            self.streams = True
        else:
            whole()
        return []

    def gather(self, operation: ir.Operation) -> list[ir.Value]:
        base, offsets, *mask = operation.operands
        type = operation.result.type
        pointers = self._pointers(base, offsets, type.element_type)
        operands = (pointers, self._mask(mask, type), self.constants.get(0, type))
        return [build.op("llvm.intr.masked.gather", *operands, alignment=_i32(UNALIGNED))]

    def scatter(self, operation: ir.Operation) -> list[ir.Value]:
        base, offsets, value, *mask = operation.operands
        pointers = self._pointers(base, offsets, value.type.element_type)
        operands = (value, pointers, self._mask(mask, value.type))
        build.effect("llvm.intr.masked.scatter", *operands, alignment=_i32(UNALIGNED))
        return []

    def _pointers(self, base: ir.Value, offsets: ir.Value, element: ir.Type) -> ir.Value:
        """LLVM 22 aborts where a factor times the element's size overflows, so such a factor's lost bits go first."""
        if _has_huge_factor(offsets) and (size := llvm_ops.size_of(element)) > 1:
            offsets = build.op("arith.andi", offsets, self.constants.get(2**64 // size - 1, offsets.type))
        return llvm_ops.address(base, offsets, element)

    def _mask(self, optional: Sequence[ir.Value], type: ir.Type) -> ir.Value:
        return optional[0] if optional else self.constants.get(1, build.with_element(type, build.integer(1)))


def _has_huge_factor(value: ir.Value, depth: int = 4) -> bool:
    source = build.defining_op(value)
    if source is None or source.name not in ("arith.addi", "arith.muli") or not depth:
        return abs(build.splat_of(value) or 0) >= 2**61
    return any(_has_huge_factor(each, depth - 1) for each in source.operands)


def _prefetch(operation: ir.Operation) -> list[ir.Value]:
    base, offset = operation.operands
    pointer = llvm_ops.address(base, offset, build.integer(8))
    # LLVM's hint counts down from 3, for the nearest cache. The other two say that this is a read, of data.
    build.effect(
        "llvm.intr.prefetch", pointer, hint=_i32(4 - xir.PrefetchOp(operation).level), rw=_i32(0), cache=_i32(1)
    )
    return []


def _i32(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(build.integer(32), value)
