"""Turns XIR's atomics into AIR's, which have 32 bits."""

from collections.abc import Callable
from functools import partial

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.errors import TargetError
from tilemlir.passes.base import error_at
from tilemlir.pipelines.common import atomics, llvm_ops, values
from tilemlir.pipelines.metal import intrinsics
from tilemlir.pipelines.metal.check_kernel import check_atomic
from tilemlir.pipelines.metal.lower_accesses import Addresses, at

_RELAXED, _THREADGROUP_SCOPE, _DEVICE_SCOPE = 0, 1, 2


def lower_atomic(op: xir.AtomicOp, addresses: Addresses, adds_floats: bool) -> list[ir.Value]:
    base, type = addresses.bases[op.base], op.value.type
    if base.is_shared and (op.kind != "add" or type != build.integer(32)):
        cause = "the metal target cannot update threadgroup memory atomically, but for sums of 32-bit integers"
        raise error_at(op.operation, cause, TargetError)
    check_atomic(op.operation, type)
    position = addresses.position(op, type)

    def add_locally() -> ir.Value:
        manner = _manner(_THREADGROUP_SCOPE)
        return intrinsics.call("atomic.local.add.u.i32", at(base, position), op.value, *manner, type=type)

    def add_halves() -> ir.Value:
        """The sum is right once all have added, and no program reads it before."""
        low, high = (values.resize(build.op("arith.shrui", op.value, build.index(bits)), 32) for bits in (0, 32))
        total = build.op("arith.addi", add(at(base, position), low), low)
        carry = values.resize(build.compare("ult", total, low), 32)
        add(at(base, build.op("arith.addi", position, build.index(4))), build.op("arith.addi", high, carry))
        return total

    def update_word() -> ir.Value:
        """An element of under 32 bits is swapped with the word around it."""
        byte = values.resize(build.op("arith.andi", position, build.index(3)), 32)
        pointer = at(base, build.op("arith.andi", position, build.index(-4)))
        return atomics.update_within(op, byte, partial(update, pointer))

    if base.is_shared:
        return atomics.masked(op, op.mask, add_locally)
    if type.width != 32:
        return atomics.masked(op, op.mask, add_halves if type.width == 64 else update_word)
    if op.kind == "add" and (adds_floats or isinstance(type, ir.IntegerType)):
        return atomics.masked(op, op.mask, lambda: add(at(base, position), op.value))
    return atomics.masked(
        op, op.mask, lambda: update(at(base, position), lambda old: atomics.combine(op, old, op.value))
    )


def add(pointer: ir.Value, value: ir.Value) -> ir.Value:
    """Returns what the word held."""
    name = "add.f32" if isinstance(value.type, ir.F32Type) else "add.u.i32"
    return intrinsics.call(f"atomic.global.{name}", pointer, value, *_manner(), type=value.type)


def update(pointer: ir.Value, change: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """Returns what the word held. As in Apple's own code, a swap has happened if it finds what was expected."""
    i32 = build.integer(32)
    first = intrinsics.call("atomic.global.load.i32", pointer, *_manner(), type=i32)
    function = build.function_of(first.owner.operation)
    with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]):
        facts = {"elem_type": ir.TypeAttr.get(i32), "alignment": build.integer_attr(4)}
        cell = build.op("llvm.alloca", values.word(1), type=build.pointer(), **facts)

    def swap(expected: ir.Value, wanted: ir.Value) -> ir.Value:
        llvm_ops.store(expected, cell, 4)
        operands = (pointer, cell, wanted, values.word(_RELAXED), *_manner())
        return intrinsics.call("atomic.global.cmpxchg.weak.i32", *operands, type=i32)

    return atomics.retry(first, change, swap)


def _manner(scope: int = _DEVICE_SCOPE) -> list[ir.Value]:
    """The order, the scope, and that it is volatile."""
    return [values.word(_RELAXED), values.word(scope), build.constant(1, build.integer(1))]
