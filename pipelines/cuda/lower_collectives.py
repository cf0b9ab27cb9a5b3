"""Turns the ops by which lanes work together into the nvvm dialect's."""

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.replace import Rule
from tilemlir.pipelines.common import llvm_ops, values
from tilemlir.pipelines.common.shuffles import butterfly
from tilemlir.pipelines.cuda import ptx
from tilemlir.pipelines.cuda.addresses import Addresses

_WHOLE_WARP = -1


def collective_rules(addresses: Addresses, block_lanes: int) -> dict[str, Rule]:
    """They recognise xir.lane, so they run before it is lowered."""

    def members(lanes: int | None) -> ir.Value:
        """The mask of the aligned group that this lane is in."""
        if lanes is None or lanes >= ptx.WARP_LANES:
            return values.word(_WHOLE_WARP)
        first = build.op(
            "arith.andi", addresses.low_word(xir.LaneOp.create().result), values.word(ptx.WARP_LANES - lanes)
        )
        return build.op("arith.shli", values.word((1 << lanes) - 1), first)

    def barrier(operation: ir.Operation) -> list[ir.Value]:
        lanes = xir.BarrierOp(operation).lanes
        if lanes <= ptx.WARP_LANES:
            build.effect("nvvm.bar.warp.sync", members(lanes))
        elif lanes == block_lanes:
            build.effect("nvvm.barrier0")
        else:
            # LLVM would copy inline PTX into the arms of a branch that only some lanes take.
            llvm_ops.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.count", [values.word(1), values.word(lanes)], [])
        return []

    def shuffle(operation: ir.Operation) -> list[ir.Value]:
        value, lane = operation.operands
        distance, mask = butterfly(lane, ptx.WARP_LANES), members(xir.ShuffleOp(operation).lanes)
        if distance is None:
            return [_shuffle(value, "idx", addresses.low_word(lane), mask)]
        return [_shuffle(value, "bfly", values.word(distance % ptx.WARP_LANES), mask)]

    def copy(operation: ir.Operation) -> list[ir.Value]:
        target, target_offset, source, source_offset, size = operation.operands
        byte, whole, choice = build.integer(8), xir.CopyOp(operation).size, build.defining_op(size)
        operands = [addresses.pointer(target, target_offset, byte), addresses.pointer(source, source_offset, byte)]
        # Only copies of 16 bytes can pass by the first-level cache.
        text = f"cp.async.{'cg' if whole == 16 else 'ca'}.shared.global [$0], [$1], {whole}"
        if choice and choice.name == "arith.select" and [*map(build.constant_of, choice.operands)][1:] == [whole, 0]:
            text, count = f"{{ .reg .pred skips; not.pred skips, $2; {text}, skips; }}", choice.operands[0]
        else:
            text, count = f"{text}{', $2' * (build.constant_of(size) != whole)};", addresses.low_word(size)
        return ptx.assemble(text, [*operands, count])

    def commit_copies(_: ir.Operation) -> list[ir.Value]:
        build.effect("nvvm.cp.async.commit.group")
        return []

    def await_copies(operation: ir.Operation) -> list[ir.Value]:
        build.effect("nvvm.cp.async.wait.group", n=values.word_attr(xir.AwaitCopiesOp(operation).pending))
        return []

    def load_matrices(operation: ir.Operation) -> list[ir.Value]:
        base, offset = operation.operands
        types = [build.integer(32)] * 4
        fragments = build.op(
            "nvvm.ldmatrix",
            addresses.pointer(base, offset, build.integer(8)),
            type=ptx.struct_of(types),
            num=values.word_attr(4),
            layout=ir.Attribute.parse(
                f"#nvvm.mma_layout<{'col' if xir.LoadMatricesOp(operation).transposed else 'row'}>"
            ),
            shape=ir.Attribute.parse("#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
            eltType=ir.Attribute.parse("#nvvm.ld_st_matrix_elt_type<b16>"),
        )
        return [build.vector_of(ptx.unpack(fragments, types))]

    return {
        xir.AwaitCopiesOp.name: await_copies,
        xir.BarrierOp.name: barrier,
        xir.CommitCopiesOp.name: commit_copies,
        xir.CopyOp.name: copy,
        # ptxas predicates an arm of a hundred instructions beside a product, but none that may sleep.
        xir.KeepBranchOp.name: lambda _: ptx.assemble("nanosleep.u32 0;", []),
        xir.LoadMatricesOp.name: load_matrices,
        xir.MmaOp.name: _mma,
        xir.ShuffleOp.name: shuffle,
    }


def _shuffle(value: ir.Value, kind: str, lane: ir.Value, members: ir.Value) -> ir.Value:
    def exchange(word: ir.Value) -> ir.Value:
        operands = (members, word, lane, values.word(ptx.WARP_LANES - 1))
        return build.op(
            "nvvm.shfl.sync", *operands, type=word.type, kind=ir.Attribute.parse(f"#nvvm<shfl_kind {kind}>")
        )

    bits = value.type.width
    if bits == 64:
        halves = ptx.reinterpret(value, ir.VectorType.get([2], build.integer(32)))
        return ptx.reinterpret(values.each_element(halves, exchange), value.type)
    return exchange(value) if bits == 32 else values.resize(exchange(values.resize(value, 32)), bits)


def _mma(operation: ir.Operation) -> list[ir.Value]:
    """LLVM takes its own intrinsic for a pure function, and could sink it into a branch that only some lanes take."""
    terms, total, operand = ptx.mma_types(xir.MmaOp(operation).format)
    fragments = ", ".join(ptx.registers(first, count) for first, count in ((0, 4), (4, 4), (8, 2), (10, 4)))
    text = f"mma.sync.aligned.m16n8k{terms}.row.col.{total}.{operand}.{operand}.{total} {fragments};"
    operands = [element for operand in operation.operands for element in values.elements(operand)]
    return [build.vector_of(ptx.assemble(text, operands, [operation.result.type.element_type] * 4))]
