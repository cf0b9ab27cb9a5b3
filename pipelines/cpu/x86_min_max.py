"""Builds IEEE 754's maximum and minimum from x86's instructions, which neither pass NaNs on nor order the zeros."""

import math
from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import replace_all
from tilemlir.passes.xir.lanes import Constants, Lanes, where
from tilemlir.pipelines.cpu import avx512


@dataclass(frozen=True)
class X86MinMax(KernelPass):
    """Rewrite arith.maximumf and arith.minimumf to the shortest exact sequence for x86.

    Against a constant that is no zero and no NaN, it is one MAXPS. Otherwise `avx512` takes two instructions, a compare
    and a masked VRANGEPS, and AVX2 five for the maximum and three for the minimum, none of them a blend.
    """

    name = "cpu-x86-min-max"
    avx512: bool = False

    def run_on_kernel(self, function: ir.Operation) -> None:
        constants = Constants(function)

        def rewrite(operation: ir.Operation) -> list[ir.Value] | None:
            left, right = (Lanes(operand, constants) for operand in operation.operands)
            if not isinstance(left.element, ir.F32Type | ir.F64Type):
                return None
            return [self._extreme(left, right, operation.name == "arith.maximumf").value]

        replace_all(function, {"arith.maximumf": rewrite, "arith.minimumf": rewrite})

    def _extreme(self, left: Lanes, right: Lanes, greatest: bool) -> Lanes:
        for bound, other in ((right, left), (left, right)):
            number = build.splat_of(bound.value)
            if number is not None and not math.isnan(number):
                if number != 0 or (math.copysign(1, number) < 0) == greatest:
                    return _instruction(bound, other, greatest)
                # This zero wins against the other one, and MAXPS would give it whenever they are equal.
                return where(other.compare("ugt" if greatest else "ult", bound), other, bound)
        if self.avx512 and avx512.fills_registers(left.value.type):
            ordered = left.wrap(avx512.extreme(left.value, right.value, greatest))
            return where(left.compare("ord", right), ordered, math.nan)
        # The two orders differ only for zeros and NaNs. Merging their bits keeps a NaN, and prefers -0.
        forward, backward = _instruction(left, right, greatest).bits(), _instruction(right, left, greatest).bits()
        merged = (forward | backward).as_float()
        # Where the zeros differ this is -0 less -0, which is +0. Elsewhere it subtracts +0, or from a NaN.
        return merged - (forward ^ backward).as_float() if greatest else merged


def _instruction(first: Lanes, second: Lanes, greatest: bool) -> Lanes:
    """What MAXPS or MINPS computes: `second` where the two are equal or unordered."""
    return where(first > second if greatest else first < second, first, second)
