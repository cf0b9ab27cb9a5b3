"""Keeps LLVM from turning a masked access of AVX-512 into a wider one."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import find
from tilemlir.pipelines.cpu.avx512 import hidden_mask


@dataclass(frozen=True)
class Avx512HideMasks(KernelPass):
    """Pass the masks of stores of narrow integers, and of shuffled loads, through an empty `llvm.inline_asm`.

    LLVM folds a truncation into such a store. If it then finds that only one lane is on, it stores that lane in the
    wide type, over the elements after it. It folds a load into a permutation with the same mask, which reads all lanes.
    """

    name = "cpu-avx512-hide-masks"

    def run_on_kernel(self, function: ir.Operation) -> None:
        for store in find(function, "llvm.intr.masked.store"):
            value, _, mask = store.operands
            element, lanes = value.type.element_type, value.type.shape[0]
            if not isinstance(element, ir.IntegerType) or element.width == 64 or not 1 < lanes <= 64:
                continue
            with ir.InsertionPoint(store), store.location:
                store.operands[2] = hidden_mask(mask)
        for load in find(function, "llvm.intr.masked.load"):
            if _is_shuffled(load.result) and 1 < load.result.type.shape[0] <= 64:
                with ir.InsertionPoint(load), load.location:
                    load.operands[1] = hidden_mask(load.operands[1])


def _is_shuffled(value: ir.Value) -> bool:
    users = [use.owner for use in value.uses]
    return any(
        each.name == "vector.shuffle" or (each.name.endswith(".bitcast") and _is_shuffled(each.result))
        for each in users
    )
