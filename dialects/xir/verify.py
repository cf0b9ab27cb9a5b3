"""The rules of XIR."""

import json
import math
from collections.abc import Callable
from typing import Any

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.definition import Op
from tilemlir.dialects.verify import (
    INTEGER_TYPES,
    MAX_RANK,
    MAX_TILE_ELEMENTS,
    NARROW_FLOATS,
    Attributes,
    alternatives,
    expect_count,
    expect_element,
    expect_positive,
    invalid,
    is_inside,
    kernel_block,
    nested_operations,
    printed_values,
    verify_atomic_kind,
    verify_body,
    verify_gather,
    verify_until,
)
from tilemlir.dialects.xir import gpu_ops, ops, verify_gpu, verify_hopper

MAX_LANES = 1024
MAX_SNAPSHOT_BYTES = 2**40
_POINTER = "!llvm.ptr"
_MEMORY_TYPES = ("i8", "i16", "i32", "i64", "f32", "f64")
# No XIR op takes or gives a 16-bit float, but expanding a conversion leaves one between two `arith` ops.
_ELEMENT_TYPES = (*INTEGER_TYPES, "f16", "bf16", "f32", "f64")
_FORMATS = ("f16", "bf16")
# Upstream's folding makes `ub.poison`. A back end may add these `llvm` ops before it removes the XIR ops.
_UPSTREAM = (
    "arith.",
    "math.",
    "scf.",
    "vector.",
    "func.return",
    "ub.poison",
    "llvm.call_intrinsic",
    "llvm.fence",
    "llvm.inline_asm",
)


def verify_kernel(function: ir.Operation) -> None:
    for argument in kernel_block(function).arguments:
        if str(argument.type) not in (_POINTER, "i64", "f64"):
            raise invalid(function, f"each argument of an XIR kernel to be {_POINTER}, i64 or f64", argument.type)
    _nested(function, 0, verify_gpu.verify_attributes(function))


def _nested(parent: ir.Operation, depth: int, block_lanes: int | None) -> None:
    for operation in nested_operations(parent, depth):
        cls = ops.XIR.ops.get(operation.name)
        if cls is None and not operation.name.startswith(_UPSTREAM):
            expected = (
                "to stand outside any XIR kernel, which holds only 'xir', 'arith', 'math', 'scf' and 'vector' ops"
            )
            raise invalid(operation, expected, "it in one")
        for result in operation.results:
            _value_type(operation, result.type)
        for region in operation.regions:
            if len(region.blocks) > 1:
                raise invalid(operation, "one block in each region", len(region.blocks))
        if cls in _RULES:
            _RULES[cls](cls(operation))
        elif operation.name == "scf.for":
            verify_until(operation, ops.UNTIL)
        verify_gpu.verify_operation(operation, cls, block_lanes)
        if len(operation.regions):
            _nested(operation, depth + 1, block_lanes)


def _value_type(operation: ir.Operation, type: ir.Type) -> None:
    if str(type) == _POINTER:
        return
    if isinstance(type, ir.ShapedType):
        if not isinstance(type, ir.VectorType) or type.rank != 1 or type.scalable:
            raise invalid(operation, "a scalar or a one-dimensional vector of fixed length", type)
        if type.shape[0] > MAX_LANES:
            raise invalid(operation, f"a vector of at most {MAX_LANES} elements", type)
    if str(build.element_of(type)) not in _ELEMENT_TYPES:
        raise invalid(operation, f"the element type {alternatives(_ELEMENT_TYPES)}", type)


def _expect_like(op: Op, what: str, value: ir.Value, element: ir.Type, model: ir.Value) -> None:
    """`value` has `element`s, and as many as `model` has."""
    if value.type != (expected := build.with_element(model.type, element)):
        raise invalid(op.operation, f"{what} to be {expected}", value.type)


def _outside_launches(op: Op) -> None:
    if is_inside(op.operation, ops.LaunchOp.name):
        raise invalid(op.operation, "to stand outside every launch", "it in one")


def _launch(op: ops.LaunchOp) -> None:
    _outside_launches(op)
    expect_positive(op.operation, "grain", op.operands[1])
    verify_body(op.operation, [build.integer(64)], [])


def _snapshot(op: ops.SnapshotOp) -> None:
    Attributes(op.operation).integer("bytes", 0, MAX_SNAPSHOT_BYTES)
    for use in op.result.uses:
        user = use.owner.operation
        cls = ops.XIR.ops.get(user.name, Op)
        is_base = use.operand_number == 0 and issubclass(cls, ops.Access | ops.PrefetchOp | ops.PrintOp)
        if not is_base and cls not in (gpu_ops.CopyOp, gpu_ops.LoadMatricesOp, *verify_hopper.RULES):
            raise invalid(op.operation, "to be used only as the base of an access", f"another use by '{user.name}'")


def _access(op: ops.Access, value: ir.Value, own_offsets: bool) -> None:
    expect_element(op.operation, "the value", value, *_MEMORY_TYPES)
    if own_offsets:
        _expect_like(op, "the offset", op.offset, build.integer(64), value)
    if op.mask is not None and not verify_gpu.is_for_gpu(op.operation):
        _expect_like(op, "the mask", op.mask, build.integer(1), value)


def _read(op: ops.Read) -> None:
    snapshot = Attributes(op.operation).unit("invariant") and ops.snapshot_of(op.base)
    # One that the launches share may have been written by an earlier launch.
    if snapshot and (snapshot.is_shared or is_inside(snapshot.operation, ops.LaunchOp.name)):
        raise invalid(op.operation, "memory that outlasts the launch as the base of an invariant load", "a block's own")
    _access(op, op.result, isinstance(op, ops.GatherOp))


def _write(op: ops.Write) -> None:
    _access(op, op.value, not isinstance(op, ops.StoreOp))


def _store(op: ops.StoreOp) -> None:
    _write(op)
    Attributes(op.operation).unit("streaming")


def _atomic(op: ops.AtomicOp) -> None:
    _write(op)
    if op.fetches and op.result.type != op.value.type:
        raise invalid(op.operation, f"its result to be {op.value.type}", op.result.type)
    has_format = Attributes(op.operation).string("format", _FORMATS) is not None
    verify_gather(op.operation, "gather", has_format)
    if has_format:
        expect_element(op.operation, "a value with a 'format'", op.value, "i16")
    verify_atomic_kind(op.operation, has_format or isinstance(build.element_of(op.value.type), ir.FloatType))


def _prefetch(op: ops.PrefetchOp) -> None:
    Attributes(op.operation).integer("level", 1, 2)


def _transpose(op: ops.TransposeOp) -> None:
    rows, columns = op.operands, list(op.operation.results)
    if len(rows).bit_count() != 1:
        raise invalid(op.operation, "a power of two as the number of rows", len(rows))
    expect_count(op.operation, "one result for each row", len(columns), len(rows))
    expected = ir.VectorType.get([len(rows)], rows[0].type.element_type)
    for value in (*rows, *columns):
        if value.type != expected:
            raise invalid(op.operation, f"every row and result to be {expected}", value.type)


def _dot_pairs(op: ops.DotPairsOp) -> None:
    left, right, total = op.operands
    expect_element(op.operation, "its total", total, "f32")
    _expect_like(op, "its left operand", left, build.integer(32), total)
    _expect_like(op, "its right operand", right, build.integer(32), total)
    _expect_like(op, "its result", op.result, ir.F32Type.get(), total)


def _dot_integers(op: ops.DotIntegersOp) -> None:
    Attributes(op.operation).string("format", op.FORMATS)
    _of_words(op)


def _look_up(op: ops.LookUpOp) -> None:
    _of_words(op)
    if ir.VectorType(op.result.type).shape[0] % 4:
        raise invalid(op.operation, "a multiple of four words", op.result.type)


def _of_words(op: ops.DotIntegersOp | ops.LookUpOp) -> None:
    for value in op.operands:
        _expect_like(op, "each operand", value, build.integer(32), op.result)
    expect_element(op.operation, "its result", op.result, "i32")


def _conversion(op: ops.Conversion) -> None:
    Attributes(op.operation).string("format", tuple(NARROW_FLOATS))
    bits, widens = build.integer(NARROW_FLOATS[op.format].bits), isinstance(op, ops.WidenOp)
    expect_element(op.operation, "its operand", op.operands[0], *([str(bits)] if widens else ["f32", "f64"]))
    _expect_like(op, "its result", op.result, ir.F32Type.get() if widens else bits, op.operands[0])


def _print(op: ops.PrintOp) -> None:
    for piece in printed_values(op.operation):
        if not _is_tile_shape(piece.get("shape")):
            raise invalid(op.operation, 'the "shape" of a tile beside each dtype', json.dumps(piece))


def _is_tile_shape(shape: object) -> bool:
    if not isinstance(shape, list) or not all(type(size) is int and size >= 0 for size in shape):
        return False
    return len(shape) <= MAX_RANK and math.prod(shape) <= MAX_TILE_ELEMENTS


_RULES: dict[type[Op], Callable[[Any], None]] = {
    ops.AtomicOp: _atomic,
    ops.DotIntegersOp: _dot_integers,
    ops.DotPairsOp: _dot_pairs,
    ops.GatherOp: _read,
    ops.LaunchOp: _launch,
    ops.LoadOp: _read,
    ops.LookUpOp: _look_up,
    ops.NarrowOp: _conversion,
    ops.PrefetchOp: _prefetch,
    ops.PrintOp: _print,
    ops.ScatterOp: _write,
    ops.SnapshotOp: _snapshot,
    ops.StoreOp: _store,
    ops.TransposeOp: _transpose,
    ops.WidenOp: _conversion,
    ops.WorkersOp: _outside_launches,
}
