"""Keeps LLVM from turning a masked store of AVX-512 into a wider one."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import find
from tilemlir.pipelines.cpu.avx512 import hidden_mask


@dataclass(frozen=True)
class Avx512HideStoreMasks(KernelPass):
    """Pass the mask of each masked store of narrow integers through an empty `llvm.inline_asm`.

    LLVM folds a truncation into such a store. If it then finds that only one lane is on, it stores that lane in the
    wide type, over the elements after it.
    """

    name = "cpu-avx512-hide-store-masks"

    def run_on_kernel(self, function: ir.Operation) -> None:
        for store in find(function, "llvm.intr.masked.store"):
            value, _, mask = store.operands
            element, lanes = value.type.element_type, value.type.shape[0]
            if not isinstance(element, ir.IntegerType) or element.width == 64 or not 1 < lanes <= 64:
                continue
            with ir.InsertionPoint(store), store.location:
                store.operands[2] = hidden_mask(mask)
