"""Keeps LLVM from looking into the divisions that give a program its indices."""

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

    A quotient by another power of two that is multiplied by 2, 4 or 8 is hidden too. LLVM 22 may keep that product
    in two forms, and merge them while it matches an x86 address, which then refers to a freed node.
    """

    name = "cpu-hide-divisions"

    def run_on_kernel(self, function: ir.Operation) -> None:
        for division in find(function, "arith.divui", "arith.remui", "arith.divsi", "arith.remsi"):
            result = division.result
            if result.type == build.integer(64) and _must_hide(division):
                with ir.InsertionPoint.after(division), division.location:
                    text, registers = ir.StringAttr.get(""), ir.StringAttr.get("=r,0")
                    hidden = build.op("llvm.inline_asm", result, asm_string=text, constraints=registers)
                result.replace_all_uses_except(hidden, hidden.owner.operation)


def _must_hide(division: ir.Operation) -> bool:
    if (divisor := build.constant_of(division.operands[1])) is None:
        return True
    products = (use.owner for use in division.result.uses if use.owner.name == "arith.muli")
    scales = {build.constant_of(factor) for each in products for factor in each.operands} & {2, 4, 8}
    return division.name == "arith.divui" and int(divisor).bit_count() == 1 and bool(scales - {divisor})
