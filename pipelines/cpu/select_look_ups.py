"""Picks a CPU's instruction for looking bytes up in a table."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import replace_all
from tilemlir.pipelines.common import llvm_ops

# By the words of a register, which tell the architectures apart.
_INTRINSICS = {4: "llvm.aarch64.neon.tbl1", 8: "llvm.x86.avx2.pshuf.b", 16: "llvm.x86.avx512.pshuf.b.512"}


@dataclass(frozen=True)
class SelectLookUps(KernelPass):
    """Turn each xir.look_up of `lanes` lanes into Arm's TBL for 4, or x86's PSHUFB for 8 or 16.

    Others are left for xir-to-cpu to expand.
    """

    name = "cpu-select-look-ups"
    lanes: int = 8

    def run_on_kernel(self, function: ir.Operation) -> None:
        replace_all(function, {xir.LookUpOp.name: self._select})

    def _select(self, operation: ir.Operation) -> list[ir.Value] | None:
        words, type = operation.result.type, ir.VectorType.get([4 * self.lanes], build.integer(8))
        if words.shape[0] != self.lanes or self.lanes not in _INTRINSICS:
            return None
        operands = [build.op("vector.bitcast", each, type=type) for each in operation.operands]
        return [build.op("vector.bitcast", *llvm_ops.intrinsic(_INTRINSICS[self.lanes], operands, [type]), type=words)]
