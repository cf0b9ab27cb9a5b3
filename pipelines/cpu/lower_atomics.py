"""Turns XIR's atomics into LLVM's."""

from collections.abc import Callable

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.replace import replace_all
from tilemlir.pipelines.cpu import llvm_ops

# The llvm dialect's numbers for the operations of `atomicrmw`, and for the relaxed memory order. That order is enough:
# programs read nothing that others write, and the end of a launch orders all of it.
_INTEGER_OPERATIONS = {"add": 1, "max": 7, "min": 8, "umax": 9, "umin": 10}
_RELAXED = 2
_FLOAT_OPERATIONS = {"add": "arith.addf", "max": "arith.maximumf", "min": "arith.minimumf"}


def lower_atomics(function: ir.Operation) -> None:
    """Lower xir.atomic to atomicrmw for an integer and to a compare-and-swap loop for a float, lane by lane.

    A 16-bit float is combined in f32, through xir.widen and xir.narrow. The element must be aligned to its size.
    """
    replace_all(function, {xir.AtomicOp.name: lambda operation: _lower(xir.AtomicOp(operation))})


def _lower(op: xir.AtomicOp) -> list[ir.Value]:
    _, *operands = op.operands
    if not isinstance(op.value.type, ir.VectorType):
        return _update_element(op, *operands)

    def lane(number: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        elements = [build.op("llvm.extractelement", each, number, type=each.type.element_type) for each in operands]
        return _update_element(op, *elements)

    return build.loop(build.index(0), build.index(op.value.type.shape[0]), build.index(1), [], lane)


def _update_element(
    op: xir.AtomicOp, offset: ir.Value, value: ir.Value, mask: ir.Value | None = None
) -> list[ir.Value]:
    if mask is not None:
        return build.branch(mask, [], lambda: _update_element(op, offset, value))
    pointer = llvm_ops.address(op.base, offset, value.type)
    if op.format is None and isinstance(value.type, ir.IntegerType):
        operation = build.integer_attr(_INTEGER_OPERATIONS[op.kind])
        build.op("llvm.atomicrmw", pointer, value, bin_op=operation, ordering=build.integer_attr(_RELAXED))
    else:
        _swap_until_done(pointer, build.integer(value.type.width), lambda bits: _combine_floats(op, bits, value))
    return []


def _combine_floats(op: xir.AtomicOp, bits: ir.Value, value: ir.Value) -> ir.Value:
    """The new bits of an element that held `bits`."""
    name = _FLOAT_OPERATIONS[op.kind]
    if op.format is None:
        result = build.op(name, build.op("arith.bitcast", bits, type=value.type), value)
        return build.op("arith.bitcast", result, type=bits.type)
    result = build.op(name, xir.WidenOp.create(bits, op.format).result, xir.WidenOp.create(value, op.format).result)
    return xir.NarrowOp.create(result, op.format).result


def _swap_until_done(pointer: ir.Value, type: ir.Type, update: Callable[[ir.Value], ir.Value]) -> None:
    relaxed = build.integer_attr(_RELAXED)
    first = llvm_ops.load(type, pointer, llvm_ops.size_of(type), ordering=relaxed)
    loop = ir.Operation.create("scf.while", [type], [first], None, None, 2)
    attempt, again = (build.append_block(region, [type]) for region in loop.regions)
    with ir.InsertionPoint(attempt):
        (expected,) = attempt.arguments
        outcome = build.op(
            "llvm.cmpxchg",
            *(pointer, expected, update(expected)),
            type=ir.Type.parse(f"!llvm.struct<({type}, i1)>"),
            success_ordering=relaxed,
            failure_ordering=relaxed,
        )
        found = build.op("llvm.extractvalue", outcome, type=type, position=build.integers_attr([0]))
        build.effect("scf.condition", build.compare("ne", found, expected), found)
    with ir.InsertionPoint(again):
        build.effect("scf.yield", *again.arguments)
