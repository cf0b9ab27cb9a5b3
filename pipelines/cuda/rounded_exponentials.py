"""Takes an exp2 from the hardware where rounding leaves the bits that every target gives."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import find, replace
from tilemlir.pipelines.common.values import operands_of

_LEAST_NORMAL_POWER = -126
# From 2**13 up, floats are multiples of 2**-10. A smaller one, less this, is below the least power.
_LEAST_SHIFTER = 2**13 - _LEAST_NORMAL_POWER


@dataclass(frozen=True)
class CudaRoundedExponentials(KernelPass):
    """Mark an f32 exp2 as the hardware's if its argument is a multiple of 2^-10, and its result is rounded to 16 bits.

        %x = arith.subf %y, 12288
        xir.narrow(select(%x < -126, 0, exp2(%x)))    ->    xir.narrow(exp2(%x) fastmath<afn>)

    No such power with a fraction is within 2.7 ULP of a tie between two f16 or bf16, so the hardware's error of 2 ULP
    changes no bit. It is exact at whole powers, and gives the 0 below -126 by itself.
    """

    name = "cuda-rounded-exponentials"

    def run_on_kernel(self, function: ir.Operation) -> None:
        for exp2 in find(function, "math.exp2"):
            if _has_few_fractions(exp2.operands[0]) and (flush := _flush_of(exp2)) and _is_only_rounded(flush.result):
                exp2.attributes["fastmath"] = ir.Attribute.parse("#arith.fastmath<afn>")
                replace(flush, lambda select: [select.operands[2]])


def _has_few_fractions(x: ir.Value) -> bool:
    terms = operands_of(x, "arith.subf")
    if terms is None or not isinstance(build.element_of(x.type), ir.F32Type):
        return False
    return (build.splat_of(terms[1]) or 0) >= _LEAST_SHIFTER


def _flush_of(exp2: ir.Operation) -> ir.Operation | None:
    """The select that is its only use, and puts +0 in the place of a subnormal."""
    uses = list(exp2.result.uses)
    if len(uses) != 1 or (select := uses[0].owner.operation).name != "arith.select":
        return None
    test = build.defining_op(select.operands[0])
    if test is None or test.name != "arith.cmpf" or repr(build.splat_of(select.operands[1])) != "0.0":
        return None
    found = (
        test.operands[0],
        build.FLOAT_PREDICATES[test.attributes["predicate"].value],
        build.splat_of(test.operands[1]),
    )
    return select if found == (exp2.operands[0], "olt", _LEAST_NORMAL_POWER) else None


def _is_only_rounded(value: ir.Value) -> bool:
    users = (use.owner.operation for use in value.uses)
    return all(each.name == xir.NarrowOp.name and xir.NarrowOp(each).format in ("f16", "bf16") for each in users)
