"""The rules of the ops for TMA, mbarriers and wgmma."""

from collections.abc import Callable
from typing import Any

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.definition import Op
from tilemlir.dialects.verify import Attributes, expect_element, invalid
from tilemlir.dialects.xir import gpu_ops, hopper_ops, ops

MAX_TILE_RANK = 5
MAX_BOX = 256
PANEL_BYTES = 128
_MAX_COUNT = 2**20 - 1


def _expect_shared(op: Op, *places: int) -> None:
    for place in places:
        if not ops.is_shared(op.operands[place]):
            raise invalid(op.operation, f"operand {place} to be a shared snapshot", "another base")


def _mbarrier(op: Op) -> None:
    _expect_shared(op, 0)
    Attributes(op.operation).integer("count", 1, _MAX_COUNT)
    is_remote = isinstance(op, hopper_ops.MbarrierArriveOp) and len(op.operands) == 3
    Attributes(op.operation).integer("bytes", 0, 0 if is_remote else _MAX_COUNT)
    if is_remote:
        _expect_cluster(op)


def _expect_cluster(op: Op) -> None:
    if gpu_ops.PAIRED not in build.function_of(op.operation).attributes:
        raise invalid(op.operation, f"a kernel that has '{gpu_ops.PAIRED}'", "one whose blocks run alone")


def _tma_load(op: hopper_ops.TmaLoadOp) -> None:
    _expect_shared(op, 0, 2)
    array, rank, attributes = op.operands[op.ARRAY], len(op.operands) - op.ARRAY - 1, Attributes(op.operation)
    if attributes.unit("to_pair"):
        _expect_cluster(op)
    if not 1 <= rank <= MAX_TILE_RANK:
        raise invalid(op.operation, f"a corner of 1 to {MAX_TILE_RANK} coordinates", rank)
    if len(set(attributes.integers("axes", rank, range(rank)) or ())) != rank:
        raise attributes.invalid("axes", "a permutation")
    if (attributes.integers("box", rank, range(1, MAX_BOX + 1)) or (0,))[0] not in (16, 32, 64, 128):
        raise attributes.invalid("box", f"the elements of {PANEL_BYTES} bytes along the contiguous axis")
    if gpu_ops.MANIFESTS in build.function_of(op.operation).parent.attributes:
        return  # A device kernel has a tensor map in the array's place.
    words = (
        list(array.owner.arguments)[ir.BlockArgument(array).arg_number + 1 :]
        if build.defining_op(array) is None
        else []
    )
    if [str(word.type) for word in words[: 2 * rank]] != ["i64"] * 2 * rank:
        raise invalid(op.operation, f"an argument that {rank} extents and strides follow as the array", "another base")


def _set_registers(op: hopper_ops.SetRegistersOp) -> None:
    attributes = Attributes(op.operation)
    attributes.unit("grows")
    if (attributes.integer("count", 24, 256) or 0) % 8:
        raise attributes.invalid("count", "a multiple of 8")


def _wgmma(op: hopper_ops.WgmmaOp) -> None:
    attributes, (c, _, _, *a) = Attributes(op.operation), op.operands
    size, accumulator = gpu_ops.MMA_FORMATS[attributes.string("format", tuple(gpu_ops.MMA_FORMATS)) or ""]
    attributes.unit("fresh")
    readers = {use.owner.name for use in op.result.uses} - {hopper_ops.AwaitWgmmaOp.name, "scf.yield"}
    if attributes.unit("running") and readers:
        raise invalid(op.operation, "only xir.await_mma to read a running product", min(readers))
    for name in ("a_across", "b_across"):
        if attributes.unit(name) and size != 2:
            raise invalid(op.operation, f"'{name}' only with elements of 16 bits", op.format)
    for name, multiple, least, most in (
        ("terms", 32 // size, 32 // size, 1024 // size),
        ("a_stride", 1024, 0, 1 << 17),
        ("b_stride", 1024, 0, 1 << 17),
    ):
        if (attributes.integer(name, least, most) or 0) % multiple:
            raise attributes.invalid(name, f"a multiple of {multiple}")
    if str(c.type.element_type) != accumulator or c.type.shape[0] not in range(4, 129, 4) or op.result.type != c.type:
        raise invalid(op.operation, f"'c' and the result to be one vector of 4 to 128 {accumulator}, in fours", c.type)
    if [str(each.type) for each in a] not in (["!llvm.ptr", "i64"], [f"vector<{op.terms * size // 8}xi32>"]):
        raise invalid(
            op.operation, f"A as a base and an offset, or as vector<{op.terms * size // 8}xi32>", "something else"
        )
    _expect_shared(op, 1, *[3] * (len(a) - 1))


def _await_wgmma(op: hopper_ops.AwaitWgmmaOp) -> None:
    Attributes(op.operation).integer("running", 0, 7)
    c, *fragments = op.operands
    if str(c.type.element_type) not in ("f32", "i32") or c.type.rank != 1 or op.result.type != c.type:
        raise invalid(op.operation, "'c' and the result to be one vector of f32 or i32", c.type)
    if any(str(each.type.element_type) != "i32" or each.type.rank != 1 for each in fragments):
        raise invalid(op.operation, "the fragments to be a vector of i32", fragments[0].type)


RULES: dict[type[Op], Callable[[Any], None]] = {
    hopper_ops.MbarrierArriveOp: _mbarrier,
    hopper_ops.MbarrierWaitOp: _mbarrier,
    hopper_ops.TmaLoadOp: _tma_load,
    hopper_ops.WgmmaOp: _wgmma,
    hopper_ops.AwaitWgmmaOp: _await_wgmma,
    hopper_ops.SettleOp: lambda op: expect_element(op.operation, "its values", op.operands[0], "f32", "i32"),
    hopper_ops.MbarrierInitOp: _mbarrier,
    hopper_ops.ClusterBarrierOp: _expect_cluster,
    hopper_ops.SetRegistersOp: _set_registers,
}
