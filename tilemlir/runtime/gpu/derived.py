"""Computes for a device kernel the scalars that follow from its parameters in f64, which the GPU does not have.

The steps in `DeviceKernel.derived` read numbered slots, of which the parameters are the first. A slot holds a value's
bits. Each step but "word" fills the next slot.

    ("constant", bits)
    (name, the result's width, the last operand's width, operand slots...)
    ("word", slot)      The kernel takes this slot as one more word.
"""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tilemlir.runtime.gpu.manifest import OPERATIONS, Step

_FLOATS = {32: np.float32, 64: np.float64}


def _fma(left: float, right: float, addend: float) -> float:
    if not (math.isfinite(left) and math.isfinite(right)):
        return left * right + addend
    if not math.isfinite(addend):
        return addend
    exact = Fraction(left) * Fraction(right) + Fraction(addend)
    try:
        return float(exact) if exact else left * right + addend
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _extreme(choose: Callable[..., float]) -> Callable[..., float]:
    return lambda *pair: math.nan if any(np.isnan(pair)) else choose(pair, key=lambda x: (x, math.copysign(1, x)))


# By their names in MLIR's `arith` and `math`.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide, "powf": np.power, "fma": _fma},
    **{"negf": np.negative, "absf": np.abs, "roundeven": np.rint, "maximumf": _extreme(max), "minimumf": _extreme(min)},
    **{
        name: getattr(np, name)
        for name in ["copysign", "floor", "ceil", "sqrt", "exp", "exp2", "log", "log2", "sin", "cos", "tanh"]
    },
    **{"erf": math.erf, "rsqrt": lambda x: 1 / np.sqrt(x)},
}
"""On f64 only."""
_ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_CONVERSIONS = ("extf", "truncf", "sitofp", "uitofp", "fptosi", "fptoui", "bitcast")
# A comparison of floats has an "f" before its predicate.
_COMPARISONS = {f"f{nans}{name}": (nans == "u", order) for nans in "ou" for name, order in _ORDERS.items()}
_COMPARISONS |= {"ford": (False, lambda *_: True), "funo": (True, lambda *_: False)}
ON_ANY_TYPE = frozenset((*OPERATIONS, *_CONVERSIONS, *_COMPARISONS))


def derived_words(steps: Sequence[Step], parameters: Sequence[int]) -> list[int]:
    slots, words = list(parameters), []
    with np.errstate(all="ignore"):
        for step in steps:
            match step:
                case ["constant", bits]:
                    slots.append(bits)
                case ["word", slot]:
                    words.append(slots[slot])
                case [name, result_width, width, *sources]:
                    result = _compute(name, result_width, width, [slots[each] for each in sources])
                    slots.append(result % 2**result_width)
    return words


def _compute(name: str, result_width: int, width: int, operands: list[int]) -> int:
    if name in OPERATIONS:
        return OPERATIONS[name](width, *operands)
    if name == "bitcast":
        return operands[0]
    result: Any
    if name in ("sitofp", "uitofp"):
        result = np.int64(OPERATIONS["extsi"](width, *operands)) if name == "sitofp" else np.uint64(operands[0])
    else:
        floats = [np.frombuffer(each.to_bytes(width // 8, "little"), _FLOATS[width])[0] for each in operands]
        if name in _COMPARISONS:
            if_unordered, order = _COMPARISONS[name]
            return int(if_unordered if any(np.isnan(floats)) else order(*floats))
        if name in ("fptosi", "fptoui"):
            return int(floats[0]) if np.isfinite(floats[0]) else 0
        result = ARITHMETIC[name](*floats) if name in ARITHMETIC else floats[0]
    return int.from_bytes(np.asarray(result).astype(_FLOATS[result_width]).tobytes(), "little")
