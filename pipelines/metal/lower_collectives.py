"""Turns the ops by which lanes work together into AIR's intrinsics."""

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.dialects.xir.ops import is_shared
from tilemlir.errors import TargetError
from tilemlir.hardware.metal import SIMDGROUP_LANES
from tilemlir.passes.base import error_at
from tilemlir.passes.replace import Rule, find
from tilemlir.pipelines.common import values
from tilemlir.pipelines.common.shuffles import butterfly
from tilemlir.pipelines.metal import intrinsics
from tilemlir.pipelines.metal.entry import Entry
from tilemlir.pipelines.metal.lower_accesses import filled, parts_of

_DEVICE_MEMORY, _THREADGROUP_MEMORY = 1, 2
_THREADGROUP_SCOPE = 1
_MATRIX_ELEMENTS = 64
_LOOPS = ("scf.for", "scf.while")


def lower_barriers(function: ir.Operation, block_lanes: int, simdgroup_scope: int) -> None:
    """A barrier also waits for device memory, unless nothing before it can have used any that the kernel writes."""
    used = (xir.LoadOp.name, xir.StoreOp.name, xir.AtomicOp.name, xir.PrintOp.name)
    operations = find(function, xir.BarrierOp.name, *used)
    first = next((place for place, each in enumerate(operations) if _uses_changing_memory(each)), len(operations))
    loops = _loops_around(operations[first]) if operations[first:] else set()
    for place, operation in enumerate(operations):
        if operation.name != xir.BarrierOp.name:
            continue
        is_early = place < first and loops.isdisjoint(_loops_around(operation))
        lanes = xir.BarrierOp(operation).lanes
        with ir.InsertionPoint(operation), operation.location:
            memory = values.word(_THREADGROUP_MEMORY | (0 if is_early else _DEVICE_MEMORY))
            if lanes == block_lanes:
                intrinsics.effect("wg.barrier", memory, values.word(_THREADGROUP_SCOPE))
            elif lanes == SIMDGROUP_LANES:
                intrinsics.effect("simdgroup.barrier", memory, values.word(simdgroup_scope))
            else:
                cause = f"the metal target cannot wait for {lanes} lanes, only for a simdgroup or a whole threadgroup"
                raise error_at(operation, cause, TargetError)
        operation.erase()


def _uses_changing_memory(operation: ir.Operation) -> bool:
    if operation.name == xir.BarrierOp.name or "invariant" in operation.attributes:
        return False
    return not is_shared(operation.operands[0])


def _loops_around(operation: ir.Operation) -> set[ir.Operation]:
    loops = set()
    while (operation := operation.parent).name != "func.func":
        if operation.name in _LOOPS:
            loops.add(operation)
    return loops


def collective_rules(entry: Entry) -> dict[str, Rule]:
    """They recognise xir.lane, so they run before it is lowered."""

    def shuffle(operation: ir.Operation) -> list[ir.Value]:
        (value, lane), i32 = operation.operands, build.integer(32)
        is_float = isinstance(value.type, ir.F32Type)
        distance = butterfly(lane, SIMDGROUP_LANES) if is_float else None
        source = entry.own_lane(values.resize(lane if distance is None else build.index(distance), 16))
        if is_float:
            name = "simd_shuffle.f32" if distance is None else "simd_shuffle_xor.f32"
            return [intrinsics.call(name, value, source, type=value.type)]

        def exchange(part: ir.Value) -> ir.Value:
            word = intrinsics.call("simd_shuffle.u.i32", values.resize(part, 32), source, type=i32)
            return values.resize(word, value.type.width)

        if value.type.width <= 32:
            return [exchange(value)]
        high = exchange(build.op("arith.shrui", value, build.index(32)))
        return [build.op("arith.ori", exchange(value), build.op("arith.shli", high, build.index(32)))]

    return {xir.ShuffleOp.name: shuffle, xir.SquareMmaOp.name: _square_mma}


def _square_mma(operation: ir.Operation) -> list[ir.Value]:
    """A matrix is a vector of 64 elements, of which only the first two are the lane's."""
    format, f32 = xir.SquareMmaOp(operation).format, ir.F32Type.get()
    matrices = []
    for operand, element in zip(operation.operands, (ir.Type.parse(format), ir.Type.parse(format), f32), strict=True):
        parts = [intrinsics.reinterpret(each, element) for each in values.elements(operand)]
        matrices.append(filled(ir.VectorType.get([_MATRIX_ELEMENTS], element), parts))
    name = f"simdgroup_matrix_8x8_multiply_accumulate.v64f32.v64{format}.v64{format}.v64f32"
    return [build.vector_of(parts_of(intrinsics.call(name, *matrices, type=matrices[2].type), 2))]
