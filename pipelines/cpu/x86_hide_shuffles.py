"""Keeps LLVM from choosing x86's horizontal additions."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import find
from tilemlir.pipelines.common.llvm_ops import intrinsic


@dataclass(frozen=True)
class X86HideShuffles(KernelPass):
    """Where floats from two shuffles of the same two vectors are added, fence one of the shuffles.

    LLVM would make VHADDPS of the three. That is the same two shuffles and an addition, and twice as slow on Zen.
    """

    name = "cpu-x86-hide-shuffles"

    def run_on_kernel(self, function: ir.Operation) -> None:
        for shuffle in find(function, "vector.shuffle"):
            sources, users = list(shuffle.operands), [use.owner for use in shuffle.result.uses]
            for user in users if sources[0] != sources[1] else ():
                other = build.defining_op(user.operands[0]) if user.name == "arith.addf" else None
                if other is not None and other != shuffle and list(other.operands) == sources:
                    with ir.InsertionPoint(user), user.location:
                        (fenced,) = intrinsic("llvm.arithmetic.fence", [shuffle.result], [shuffle.result.type])
                    user.operands[1] = fenced
