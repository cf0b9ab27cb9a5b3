"""The rules that XIR adds for GPUs."""

from collections.abc import Callable
from typing import Any

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.definition import Op
from tilemlir.dialects.verify import INTEGER_TYPES, Attributes, alternatives, invalid
from tilemlir.dialects.xir import gpu_ops, hopper_ops, ops, verify_hopper

MAX_BLOCK_LANES = 1024
MAX_ACCESS_BYTES = 16
_MAX_PACKET_LANES = 64
_MAX_PENDING = 63
_GPU_ONLY = {cls for cls in ops.XIR.ops.values() if cls.__module__ in (gpu_ops.__name__, hopper_ops.__name__)}


def verify_attributes(function: ir.Operation) -> int | None:
    """Returns the lanes of a block, or None for a kernel that is written for a CPU."""
    attributes = Attributes(function)
    attributes.integer(gpu_ops.RESIDENT_BLOCKS, 1, 64)
    attributes.unit(gpu_ops.PAIRED)
    attributes.string(gpu_ops.MATH, gpu_ops.MATH_MODES)
    return attributes.integer(gpu_ops.BLOCK_LANES, 1, MAX_BLOCK_LANES)


def verify_operation(operation: ir.Operation, cls: type[Op] | None, block_lanes: int | None) -> None:
    if block_lanes is None:
        if cls in _GPU_ONLY or (cls is ops.SnapshotOp and "shared" in operation.attributes):
            raise invalid(operation, f"a kernel for a GPU, which has '{gpu_ops.BLOCK_LANES}'", "one for a CPU")
    elif cls is gpu_ops.BarrierOp:
        _barrier(gpu_ops.BarrierOp(operation), block_lanes)
    elif cls in _RULES:
        _RULES[cls](cls(operation))
    elif cls is None and any(str(result.type) == "!llvm.ptr" for result in operation.results):
        raise invalid(operation, "every base on a GPU to be an argument or a snapshot", "a computed one")


def is_for_gpu(operation: ir.Operation) -> bool:
    return gpu_ops.BLOCK_LANES in build.function_of(operation).attributes


def _expect_type(op: Op, what: str, value: ir.Value, *types: str) -> None:
    if str(value.type) not in types:
        raise invalid(op.operation, f"{what} to be {alternatives(types)}", value.type)


def _expect_shared(op: Op, what: str, base: ir.Value) -> None:
    if not ops.is_shared(base):
        raise invalid(op.operation, f"{what} to be a shared snapshot", "another base")


def _barrier(op: gpu_ops.BarrierOp, block_lanes: int) -> None:
    lanes = Attributes(op.operation).integer("lanes", 1, block_lanes) or 0
    if lanes != block_lanes and (lanes.bit_count() != 1 or (lanes <= _MAX_PACKET_LANES and block_lanes % lanes)):
        raise invalid(
            op.operation, f"'lanes' to be those of a packet, a larger power of two, or the block's {block_lanes}", lanes
        )


def _access(op: ops.Access, value: ir.Value) -> None:
    if isinstance(value.type, ir.VectorType):
        size = value.type.shape[0] * value.type.element_type.width // 8
        if size > MAX_ACCESS_BYTES or size.bit_count() != 1:
            raise invalid(op.operation, "a vector of 1, 2, 4, 8 or 16 bytes on a GPU", value.type)
    if op.mask is not None:
        _expect_type(op, "the mask on a GPU", op.mask, "i1")


def _atomic(op: ops.AtomicOp) -> None:
    if isinstance(op.value.type, ir.VectorType):
        raise invalid(op.operation, "a scalar on a GPU", op.value.type)
    _access(op, op.value)


def _indexed(op: Op) -> None:
    raise invalid(op.operation, "a kernel for a CPU", "one for a GPU, where each lane makes its own accesses")


def _snapshot(op: ops.SnapshotOp) -> None:
    attributes = Attributes(op.operation)
    attributes.integer("offset", 0)
    attributes.unit("per_call")
    launches = (build.enclosing(use.owner.operation, ops.LaunchOp.name) for use in op.result.uses)
    if attributes.unit("shared") and len(set(launches)) > 1:
        raise invalid(op.operation, "shared memory not to outlast the start or end of a launch", "uses on both sides")


def _shuffle(op: gpu_ops.ShuffleOp) -> None:
    if (lanes := Attributes(op.operation).integer("lanes", 1, _MAX_PACKET_LANES)) and lanes.bit_count() != 1:
        raise invalid(op.operation, "'lanes' to be a power of two", lanes)
    _expect_type(op, "the value", op.operands[0], *INTEGER_TYPES, "f32", "f64")
    _expect_type(op, "its result", op.result, str(op.operands[0].type))


def _copy(op: gpu_ops.CopyOp) -> None:
    target, _, source, _, size = op.operands
    _expect_shared(op, "the target", target)
    if ops.is_shared(source):
        raise invalid(op.operation, "a source outside shared memory", "a shared snapshot")
    if Attributes(op.operation).integer("size", 1) not in (None, *gpu_ops.COPY_SIZES):
        raise invalid(op.operation, "a 'size' of 4, 8 or 16", op.size)
    if (number := build.constant_of(size)) is not None and not 0 <= number <= op.size:
        raise invalid(op.operation, f"from 0 to {op.size} bytes", number)


def _await_copies(op: gpu_ops.AwaitCopiesOp) -> None:
    Attributes(op.operation).integer("pending", 0, _MAX_PENDING)


def _load_matrices(op: gpu_ops.LoadMatricesOp) -> None:
    Attributes(op.operation).unit("transposed")
    _expect_shared(op, "the base", op.operands[0])
    _expect_type(op, "its result", op.result, "vector<4xi32>")


def _mma(op: gpu_ops.MmaOp) -> None:
    _, accumulator = gpu_ops.MMA_FORMATS[Attributes(op.operation).string("format", tuple(gpu_ops.MMA_FORMATS)) or ""]
    a, b, c = op.operands
    _expect_type(op, "'a'", a, "vector<4xi32>")
    _expect_type(op, "'b'", b, "vector<2xi32>")
    _expect_type(op, "'c'", c, f"vector<4x{accumulator}>")
    _expect_type(op, "its result", op.result, f"vector<4x{accumulator}>")


def _square_mma(op: gpu_ops.SquareMmaOp) -> None:
    format = Attributes(op.operation).string("format", ("f16", "bf16", "f32"))
    for what, value in zip(("'a'", "'b'", "'c'", "its result"), (*op.operands, op.result), strict=True):
        _expect_type(
            op, what, value, "vector<2xi16>" if format != "f32" and what in ("'a'", "'b'") else "vector<2xf32>"
        )


def _print(op: ops.PrintOp) -> None:
    Attributes(op.operation).integer("number", 0)


_RULES: dict[type[Op], Callable[[Any], None]] = {
    **verify_hopper.RULES,
    ops.AtomicOp: _atomic,
    ops.GatherOp: _indexed,
    ops.LoadOp: lambda op: _access(op, op.result),
    ops.PrintOp: _print,
    ops.ScatterOp: _indexed,
    ops.SnapshotOp: _snapshot,
    ops.StoreOp: lambda op: _access(op, op.value),
    gpu_ops.AwaitCopiesOp: _await_copies,
    gpu_ops.CopyOp: _copy,
    gpu_ops.LoadMatricesOp: _load_matrices,
    gpu_ops.MmaOp: _mma,
    gpu_ops.ShuffleOp: _shuffle,
    gpu_ops.SquareMmaOp: _square_mma,
}
