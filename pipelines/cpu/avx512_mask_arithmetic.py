"""Lets a select with a constant mask become part of the AVX-512 instruction before it."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import find
from tilemlir.pipelines.cpu.avx512 import hidden_mask

_MASKABLE = ("arith.addf", "arith.mulf", "arith.addi")
_LANES = 16


@dataclass(frozen=True)
class Avx512MaskArithmetic(KernelPass):
    """Hide the constant mask of a select between a sum or product and one of its own operands, as in a scan's step.

    LLVM turns a select with a mask that it knows into a shuffle. With any other mask the two are one instruction.
    """

    name = "cpu-avx512-mask-arithmetic"

    def run_on_kernel(self, function: ir.Operation) -> None:
        hidden: dict[ir.Attribute, ir.Value] = {}
        for select in find(function, "arith.select"):
            mask, new, old = select.operands
            constant, update = build.defining_op(mask), build.defining_op(new)
            if constant is None or constant.name != "arith.constant" or getattr(mask.type, "shape", None) != [_LANES]:
                continue
            if update is None or update.name not in _MASKABLE or old not in list(update.operands):
                continue
            lanes = constant.attributes["value"]
            if lanes not in hidden:
                with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]):
                    hidden[lanes] = hidden_mask(constant.clone().result)
            select.operands[0] = hidden[lanes]
