"""Replaces the math functions that no instruction computes by inline code."""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.base import KernelPass, error_at
from tilemlir.passes.replace import find, replace, replace_all
from tilemlir.passes.xir.elementary import exponential, logarithm, trigonometry
from tilemlir.passes.xir.elementary.constants import F32, F64
from tilemlir.passes.xir.elementary.exponential import Instructions
from tilemlir.passes.xir.elementary.format import Format
from tilemlir.passes.xir.lanes import Constants, Lanes

# Each takes the operands, their format, and the target's instructions.
_ALGORITHMS: dict[str, Callable[..., Lanes]] = {
    "math.exp": exponential.exp,
    "math.exp2": exponential.exp2,
    "math.erf": exponential.erf,
    "math.tanh": lambda x, format, _: exponential.tanh(x, format),
    "math.log": lambda x, format, _: logarithm.log(x, format),
    "math.log2": lambda x, format, _: logarithm.log2(x, format),
    "math.powf": logarithm.pow,
    "math.sin": lambda x, format, _: trigonometry.sin(x, format),
    "math.cos": lambda x, format, _: trigonometry.cos(x, format),
    "math.rsqrt": lambda x, *_: x.like(1) / x.apply("math.sqrt"),
}


@dataclass(frozen=True)
class ExpandMath(KernelPass):
    """Expand exp, exp2, log, log2, tanh, erf, sin, cos, powf and rsqrt, on scalars and vectors of f32 and f64.

    The code calls nothing and gives the same bits on every target. Only sin and cos branch, for huge arguments.
    An exp that is only added to a constant, as in a sigmoid, takes a shorter form with the same bits.
    """

    name = "xir-expand-math"

    def run_on_kernel(self, function: ir.Operation) -> None:
        constants = Constants(function)

        def expand(operation: ir.Operation) -> list[ir.Value]:
            operands = (Lanes(operand, constants) for operand in operation.operands)
            instructions = self.instructions_for(operation.result.type)
            return [_ALGORITHMS[operation.name](*operands, _format_of(operation), instructions).value]

        for operation in find(function, "math.exp"):
            self._expand_with_addend(operation, constants)
        replace_all(function, dict.fromkeys(_ALGORITHMS, expand))

    def instructions_for(self, type: ir.Type) -> Instructions:
        return Instructions()

    def _expand_with_addend(self, exp: ir.Operation, constants: Constants) -> None:
        uses, instructions = list(exp.result.uses), self.instructions_for(exp.result.type)
        if len(uses) != 1 or (total := uses[0].owner.operation).name != "arith.addf" or instructions.scale:
            return
        addend = build.splat_of(total.operands[1 - uses[0].operand_number])
        if addend is not None and 2**-60 <= abs(addend) <= 2**60:
            x, format = Lanes(exp.operands[0], constants), _format_of(exp)
            replace(total, lambda _: [exponential.exp_plus(x, addend, format, instructions).value])
            exp.erase()


def _format_of(operation: ir.Operation) -> Format:
    type = operation.result.type
    format = {"f32": F32, "f64": F64}.get(str(build.element_of(type)))
    if format is None or (isinstance(type, ir.ShapedType) and not _is_packet(type)):
        cause = f"expected '{operation.name}' on a scalar or a one-dimensional vector of f32 or f64, found {type}"
        raise error_at(operation, cause)
    return format


def _is_packet(type: ir.Type) -> bool:
    return isinstance(type, ir.VectorType) and type.rank == 1 and not type.scalable
