"""The math functions for GPUs, whose special function units approximate 2**x, log2, 1/x and 1/√x."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.replace import replace_all
from tilemlir.passes.xir.elementary.constants import F32
from tilemlir.passes.xir.expand_math import ExpandMath
from tilemlir.passes.xir.lanes import Constants, Lanes, fma, polynomial, where
from tilemlir.pipelines.common import values

_LOG2E = 1 / math.log(2)
_SMOOTH = ("math.exp", "math.exp2", "math.tanh", "math.erf")
_Unit = Callable[[str, Lanes], Lanes]


@dataclass(frozen=True)
class ApproximateMath(ExpandMath):
    """As xir-expand-math, but f32 functions use the hardware's approximations as far as the kernel's xir.math allows.

    "accurate" takes only rsqrt from them, with a Newton step: the others are not within the documented errors.
    "coarse" takes exp, exp2, log, log2, tanh, erf and rsqrt, and its exponentials give 0 for a subnormal result.
    It also divides roughly by a sum with an exponential, which is no more exact itself, and where the quotient goes
    only into exp, exp2, tanh or erf. An exact division branches for each element, so none overlaps with the next.
    An f32 exp2 with the flag `afn` is the hardware's in every kernel.
    """

    @abstractmethod
    def approximate(self, function: str, x: ir.Value) -> ir.Value:
        """The hardware's "exp2", "log2", "reciprocal" or "rsqrt" of one f32."""

    def run_on_kernel(self, function: ir.Operation) -> None:
        mode = mode_of(function)
        algorithms, constants = _ALGORITHMS.get(mode, {}), Constants(function)

        def unit(function: str, x: Lanes) -> Lanes:
            return x.wrap(values.each_element(x.value, partial(self.approximate, function)))

        def expand(operation: ir.Operation) -> list[ir.Value] | None:
            x = Lanes(operation.operands[0], constants)
            return [algorithms[operation.name](x, unit).value] if isinstance(x.element, ir.F32Type) else None

        def rough_exp2(operation: ir.Operation) -> list[ir.Value] | None:
            is_rough = "afn" in str(operation.attributes["fastmath"])
            return [unit("exp2", Lanes(operation.operands[0], constants)).value] if is_rough else None

        def divide(operation: ir.Operation) -> list[ir.Value] | None:
            if not may_be_rough(operation):
                return None
            x, y = (Lanes(each, constants) for each in operation.operands)
            return [(x * unit("reciprocal", y) if _is_exponential(y.value, 2) else _quotient(x, y, unit)).value]

        if mode == "coarse":
            replace_all(function, {"arith.divf": divide})
        replace_all(function, {"math.exp2": rough_exp2})
        if algorithms:
            replace_all(function, dict.fromkeys(algorithms, expand))
        super().run_on_kernel(function)


def mode_of(function: ir.Operation) -> str:
    return str(function.attributes[xir.MATH].value) if xir.MATH in function.attributes else "portable"


def may_be_rough(division: ir.Operation) -> bool:
    """Whether a coarse kernel takes it from the hardware's reciprocal."""
    if not isinstance(build.element_of(division.result.type), ir.F32Type):
        return False
    return _is_exponential(division.operands[1], 2) or all(use.owner.name in _SMOOTH for use in division.result.uses)


def _is_exponential(value: ir.Value, depth: int) -> bool:
    owner = build.defining_op(value)
    if owner is None or owner.name != "arith.addf":
        return owner is not None and owner.name in ("math.exp", "math.exp2")
    return depth > 0 and any(_is_exponential(each, depth - 1) for each in owner.operands)


def _quotient(x: Lanes, y: Lanes, unit: _Unit) -> Lanes:
    """Both are scaled where the divisor or its reciprocal is subnormal, since the hardware flushes those."""
    scale = where(abs(y) > 2.0**126, y.like(0.25), where(abs(y) < 2.0**-126, y.like(2.0**24), 1))
    return x * scale * unit("reciprocal", y * scale)


def _refined_rsqrt(x: Lanes, unit: _Unit) -> Lanes:
    """The step makes a NaN of the results for 0 and infinity, which need none."""
    y = unit("rsqrt", x)
    refined = fma(y * 0.5, fma(-(x * y), y, 1), y)
    return where(refined.is_nan(), y, refined)


def _logarithm(x: Lanes, unit: _Unit, per_octave: float) -> Lanes:
    """The hardware's error is absolute near 1, so a series takes over there."""
    f = x - 1
    series = polynomial(f, [per_octave * _LOG2E * (-1) ** power / (power + 1) for power in range(5)])
    return where(abs(f) < 0.1, f * series, unit("log2", x) * per_octave)


def _tanh(x: Lanes, unit: _Unit) -> Lanes:
    """The hardware's own tanh may have only 11 bits."""
    far = fma(unit("reciprocal", unit("exp2", x * (2 * _LOG2E)) + 1), -2, 1)
    return where(abs(x) < 0.125, x * polynomial(x * x, (1, -1 / 3, 2 / 15)), far)


def _erf(x: Lanes, unit: _Unit) -> Lanes:
    size = where(x.like(F32.erf_end) < abs(x), F32.erf_end, abs(x))
    near = fma(size, polynomial(size * size, F32.erf_near), size)
    far = 1 - unit("exp2", polynomial(size - 1, F32.erf_far))
    return where(size < 1, near, far).apply("math.copysign", x)


_ALGORITHMS: dict[str, dict[str, Callable[[Lanes, _Unit], Lanes]]] = {
    "accurate": {"math.rsqrt": _refined_rsqrt},
    "coarse": {
        "math.erf": _erf,
        "math.exp": lambda x, unit: unit("exp2", x * _LOG2E),
        "math.exp2": lambda x, unit: unit("exp2", x),
        "math.log": lambda x, unit: _logarithm(x, unit, math.log(2)),
        "math.log2": lambda x, unit: _logarithm(x, unit, 1),
        "math.rsqrt": lambda x, unit: unit("rsqrt", x),
        "math.tanh": _tanh,
    },
}
