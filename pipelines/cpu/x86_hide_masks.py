"""Keeps LLVM from turning a masked load of AVX2 into one that reads every lane."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import find
from tilemlir.pipelines.common.llvm_ops import per_register

# A mask of fewer 32-bit lanes fills no register.
_LEAST_LANES, _REGISTER_BYTES = 4, 32


@dataclass(frozen=True)
class X86HideMasks(KernelPass):
    """Pass each computed mask of a masked load through an empty `llvm.inline_asm`, which is no instruction.

    LLVM replaces a load by a whole one if the first and last lanes of its constant mask are not zero. Where it finds
    out late that a computed mask is constant, it can take lanes that are off for such, and read outside the array.
    """

    name = "cpu-x86-hide-masks"

    def run_on_kernel(self, function: ir.Operation) -> None:
        for load in find(function, "llvm.intr.masked.load"):
            mask, type = load.operands[1], load.result.type
            owner = build.defining_op(mask)
            is_constant = owner is not None and owner.name == "arith.constant"
            if is_constant or type.shape[0] < _LEAST_LANES or type.element_type.width < 32:
                continue
            words = build.with_element(type, build.integer(32))
            with ir.InsertionPoint(load), load.location:
                hidden = per_register(_hidden, [build.op("arith.extsi", mask, type=words)], _REGISTER_BYTES)
                load.operands[1] = build.compare("slt", hidden, build.constant(0, words))


def _hidden(words: ir.Value) -> ir.Value:
    return build.op("llvm.inline_asm", words, asm_string=ir.StringAttr.get(""), constraints=ir.StringAttr.get("=x,0"))
