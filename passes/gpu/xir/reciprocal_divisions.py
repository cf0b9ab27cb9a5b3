"""Divides by multiplying where the host knows the divisor, as it does those that give a program its indices."""

from dataclasses import dataclass
from functools import cache

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.analysis.operations import DIVISIONS
from tilemlir.passes.base import KernelPass
from tilemlir.passes.gpu.xir.placement import host_operation
from tilemlir.passes.replace import find

# Each reciprocal is one more parameter of a device kernel.
_MOST_DIVISIONS = 24
_DEEPEST = 24


@dataclass(frozen=True)
class ReciprocalDivisions(KernelPass):
    """In a launch, turn each division of `i64` scalars by a number that the host has into a multiplication.

        %q = arith.divui %n, %d    ->    %q = the high word of %n * (2^64 - 1) / %d, plus 1 if the rest reaches %d

    `gpu-split-kernel` then moves the reciprocal to the host. What is left has no branch and no long wait.
    """

    name = "gpu-reciprocal-divisions"

    def run_on_kernel(self, function: ir.Operation) -> None:
        arguments = set(function.regions[0].blocks[0].arguments)

        @cache
        def is_on_host(value: ir.Value, depth: int = _DEEPEST) -> bool:
            owner = build.defining_op(value)
            if owner is None or not depth or not isinstance(value.type, ir.IntegerType):
                return value in arguments and isinstance(value.type, ir.IntegerType)
            if owner.name in ("arith.constant", xir.WorkersOp.name):
                return True
            return bool(host_operation(owner)) and all(is_on_host(each, depth - 1) for each in owner.operands)

        for launch in find(function, xir.LaunchOp.name):
            divisions = [
                each
                for each in find(launch, *DIVISIONS)
                if each.result.type == build.integer(64) and build.constant_of(each.operands[1]) is None
                if is_on_host(each.operands[1]) and not is_on_host(each.operands[0])
            ]
            for each in divisions[:_MOST_DIVISIONS]:
                with ir.InsertionPoint(each), each.location:
                    each.result.replace_all_uses_with(_divided(each.name, *each.operands))
                each.erase()


def _divided(name: str, x: ir.Value, y: ir.Value) -> ir.Value:
    is_remainder = name.startswith("arith.rem")
    if name.endswith("ui"):
        return _unsigned(x, y)[is_remainder]
    size = _unsigned(build.op("math.absi", x), build.op("math.absi", y))[is_remainder]
    is_negative = build.compare("slt", x if is_remainder else build.op("arith.xori", x, y), build.index(0))
    return build.op("arith.select", is_negative, build.op("arith.subi", build.index(0), size), size)


def _unsigned(x: ir.Value, y: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The quotient and the remainder. The reciprocal is rounded down, which leaves the guess at most one short."""
    reciprocal = build.op("arith.divui", build.index(-1), y)
    guess = ir.Operation.create("arith.mului_extended", [x.type] * 2, [x, reciprocal]).results[1]
    rest = build.op("arith.subi", x, build.op("arith.muli", guess, y))
    is_short = build.compare("uge", rest, y)
    quotient = build.op("arith.addi", guess, build.op("arith.extui", is_short, type=x.type))
    return quotient, build.op("arith.select", is_short, build.op("arith.subi", rest, y), rest)
