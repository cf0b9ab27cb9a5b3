"""Picks a CPU's instructions for dot products of narrow integers."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import replace_all
from tilemlir.pipelines.common import llvm_ops

_UNIFORM = ("vector.broadcast", "arith.constant")


@dataclass(frozen=True)
class SelectIntegerDots(KernelPass):
    """Turn each xir.dot_integers of `lanes` lanes into the one of `intrinsics` that stands where its format does.

    x86's PMADDWD and PMADDUBSW have no accumulator, so an addition follows. Where one operand is a broadcast, as in a
    register block, the sum passes through an empty `llvm.inline_asm`: LLVM would regroup the block's sums, and spill
    them. Other dot products are left for xir-to-cpu to expand.
    """

    name = "cpu-select-integer-dots"
    lanes: int = 8
    formats: tuple[str, ...] = ()
    intrinsics: tuple[str, ...] = ()

    def run_on_kernel(self, function: ir.Operation) -> None:
        replace_all(function, {xir.DotIntegersOp.name: self._select})

    def _select(self, operation: ir.Operation) -> list[ir.Value] | None:
        *words, total = operation.operands
        format = operation.attributes["format"].value
        name = dict(zip(self.formats, self.intrinsics, strict=False)).get(format)
        if name is None or total.type.shape[0] != self.lanes:
            return None
        bits = 16 if format == "i16" else 8
        type = ir.VectorType.get([self.lanes * 32 // bits], build.integer(bits))
        terms = [build.op("vector.bitcast", each, type=type) for each in words]
        if "pmadd" in name:
            sums = ir.VectorType.get([self.lanes * 16 // bits], build.integer(2 * bits))
            before = build.op("vector.bitcast", total, type=sums) if bits == 8 else total
            after = build.op("arith.addi", before, *llvm_ops.intrinsic(name, terms, [sums]))
            if any(each and each.name in _UNIFORM for each in map(build.defining_op, words)):
                after = _pinned(after)
            return [build.op("vector.bitcast", after, type=total.type) if bits == 8 else after]
        return llvm_ops.intrinsic(name, [total, *terms], [total.type])


def _pinned(value: ir.Value) -> ir.Value:
    text, registers = ir.StringAttr.get(""), ir.StringAttr.get("=v,0")
    return build.op(
        "llvm.inline_asm", value, asm_string=text, constraints=registers, has_side_effects=ir.UnitAttr.get()
    )
