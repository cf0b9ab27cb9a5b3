"""Keeps address arithmetic out of inner loops."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import find


@dataclass(frozen=True)
class HideDivisions(KernelPass):
    """Pass each index division by a run-time value through an empty `llvm.inline_asm`.

    LLVM's strength reduction rebuilds an address from its formula, and will not hoist a formula that holds such a
    division. A program's indices come from one, so every access of an inner loop would compute its row anew.
    """

    name = "cpu-hide-divisions"

    def run_on_kernel(self, function: ir.Operation) -> None:
        for division in find(function, "arith.divui", "arith.remui", "arith.divsi", "arith.remsi"):
            result = division.result
            if result.type == build.integer(64) and build.constant_of(division.operands[1]) is None:
                with ir.InsertionPoint.after(division), division.location:
                    text, registers = ir.StringAttr.get(""), ir.StringAttr.get("=r,0")
                    hidden = build.op("llvm.inline_asm", result, asm_string=text, constraints=registers)
                result.replace_all_uses_except(hidden, hidden.owner.operation)
