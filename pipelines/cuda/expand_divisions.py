"""Gives the exact divisions of a vector one branch, where ptxas would give one to each element."""

import math
from dataclasses import dataclass
from functools import cmp_to_key, partial, reduce

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.analysis.operations import DIVISIONS
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import find, replace
from tilemlir.passes.xir.lanes import Constants, Lanes, fma
from tilemlir.pipelines.common import values
from tilemlir.pipelines.common.approximate_math import may_be_rough, mode_of
from tilemlir.pipelines.common.values import operands_of
from tilemlir.pipelines.cuda import ptx
from tilemlir.pipelines.cuda.expand_math import CudaExpandMath

# From a dividend of 2**-100 up, the remainder is exact. With a divisor below 2**24, the quotient is then normal.
_LEAST_POWER = -100
_DIVISOR_LIMIT = 2.0**24
_MOST_EARLY_LOADS = 4
_COPIES = ("vector.broadcast", "arith.sitofp", "arith.uitofp", "arith.truncf")


@dataclass(frozen=True)
class CudaExpandDivisions(KernelPass):
    """Divide a vector of f32 by one scalar, or by a sigmoid's `1 + exp(x)`, with one branch and the same bits.

    It takes the steps of ptxas's `div.rn`, and that instruction only if an element was outside their range. With one
    scalar, a dividend of 0 is inside, as a masked softmax has many. ptxas moves no load past a branch, so the next few
    invariant loads go before each exact division of a vector.
    """

    name = "cuda-expand-divisions"

    def run_on_kernel(self, function: ir.Operation) -> None:
        is_coarse, constants = mode_of(function) == "coarse", Constants(function)
        divisions = [
            each for each in find(function, "arith.divf") if _branches(each) and not (is_coarse and may_be_rough(each))
        ]
        loads = (
            [each for each in find(function, xir.LoadOp.name) if "invariant" in each.attributes] if divisions else []
        )
        for division in divisions:
            for load in [each for each in loads if _follows(each, division)][:_MOST_EARLY_LOADS]:
                _move_before(load, division)
            replace(division, partial(_divide, constants))


def _branches(division: ir.Operation) -> bool:
    """Whether it is on vectors of f32. LLVM makes a multiplication of one by a power of two."""
    type, divisor = division.result.type, _number(division.operands[1])
    is_a_scaling = divisor is not None and abs(math.frexp(divisor)[0]) == 0.5
    return isinstance(type, ir.VectorType) and isinstance(type.element_type, ir.F32Type) and not is_a_scaling


def _number(value: ir.Value) -> float | None:
    """What a constant held before it was converted and broadcast."""
    return _number(copied[0]) if (copied := operands_of(value, *_COPIES)) else build.splat_of(value)


def _divide(constants: Constants, division: ir.Operation) -> list[ir.Value] | None:
    x, y = (Lanes(each, constants) for each in division.operands)
    is_shared = bool(operands_of(y.value, "vector.broadcast"))
    if not is_shared and not _is_one_plus_exp(y.value):
        return None
    rough = y.wrap(values.each_element(y.value, partial(CudaExpandMath().approximate, "reciprocal")))
    reciprocal = fma(rough, fma(-y, rough, 1), rough)
    guess = x * reciprocal
    quotient = fma(fma(-y, guess, x), reciprocal, guess)  # An overflow in any step makes this a NaN.
    if is_shared:
        is_zero_or_large = ((x.bits() << 1) - 1).compare("uge", _LEAST_POWER + 127 << 24)
        is_usual = is_zero_or_large & (abs(y) < _DIVISOR_LIMIT) & quotient.compare("ord", quotient)
        quotient = quotient.apply("math.copysign", guess)
    else:
        is_usual = abs(quotient) > 2.0**_LEAST_POWER

    def again() -> list[ir.Value]:
        """LLVM would compute a plain division before the branch."""
        pairs = zip(values.elements(x.value), values.elements(y.value), strict=True)
        return [build.vector_of([ptx.assemble("div.rn.f32 $0, $1, $2;", each, [x.element])[0] for each in pairs])]

    everywhere = reduce(partial(build.op, "arith.andi"), values.elements(is_usual.value))
    return build.branch(everywhere, [x.value.type], lambda: [quotient.value], again)


def _is_one_plus_exp(value: ir.Value) -> bool:
    terms = operands_of(value, "arith.addf") or ()
    return any(build.splat_of(each) == 1 for each in terms) and any(operands_of(each, "math.exp") for each in terms)


def _follows(operation: ir.Operation, other: ir.Operation) -> bool:
    return bool(operation.block == other.block and other.is_before_in_block(operation))


def _move_before(load: ir.Operation, division: ir.Operation) -> None:
    """With the arithmetic on its address and its mask, if that is all that it waits for."""
    moved, stack = {load}, [load]
    while stack:
        for source in filter(None, map(build.defining_op, stack.pop().operands)):
            if source not in moved and (source == division or _follows(source, division)):
                if source == division or not source.name.startswith(("arith.", "vector.")) or source.name in DIVISIONS:
                    return
                moved.add(source)
                stack.append(source)
    for each in sorted(moved, key=cmp_to_key(lambda one, other: 1 if _follows(one, other) else -1)):
        each.move_before(division)
