"""Spells the elementwise primitives in `arith` and `math`, so that no input gives poison or traps."""

import math

from mlir import ir

from tilemlir import dtypes
from tilemlir.dialects import build
from tilemlir.dtypes import DType
from tilemlir.language.backend import COMPARISONS
from tilemlir.replay.builder import Builder

_FLOAT_OPS = {
    **{name: f"{name}f" for name in ("add", "sub", "mul", "div", "neg")},
    **{name: f"math.{name}" for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos")},
    **{name: f"math.{name}" for name in ("floor", "ceil", "fma")},
    **{"max": "maximumf", "min": "minimumf", "abs": "math.absf", "pow": "math.powf", "round": "math.roundeven"},
}


def elementwise(b: Builder, name: str, dtype: DType, operands: list[ir.Value]) -> ir.Value:
    """One primitive, other than a cast, on operands of `dtype`."""
    if name == "select":
        return b.select(*operands)
    if name in COMPARISONS:
        if dtype.kind == "float":
            return b.compare("une" if name == "ne" else f"o{name}", *operands)
        return b.compare(name if name in ("eq", "ne") else _sign(dtype) + name, *operands)
    return (_on_floats if dtype.kind == "float" else _on_integers)(b, name, dtype, operands)


def _sign(dtype: DType) -> str:
    return "s" if dtype.kind == "int" else "u"


def _integer_constant(value: ir.Value, dtype: DType) -> int | None:
    number = build.constant_of(value)
    return None if number is None else dtypes.wrap(int(number), dtype)


def _on_integers(b: Builder, name: str, dtype: DType, operands: list[ir.Value]) -> ir.Value:
    x, y = operands[0], operands[-1]
    match name:
        case "max" | "min":
            return b(f"{name}{_sign(dtype)}i", x, y)
        case "neg":
            return b("subi", 0, x)
        case "abs":
            return b("maxsi", x, b("subi", 0, x)) if dtype.kind == "int" else x
        case "not":
            return b("xori", x, -1)
        case "shl" | "shr":
            return _shift(b, "shli" if name == "shl" else f"shr{_sign(dtype)}i", dtype, x, y)
        case "floordiv" | "mod":
            return _divide(b, name == "mod", dtype, x, y)
        case "pow":
            return _power(b, dtype, x, y)
    return b(f"{name}i", x, y)


def _shift(b: Builder, op: str, dtype: DType, value: ir.Value, count: ir.Value) -> ir.Value:
    """A count that is negative or too large shifts every bit out."""
    if (known := _integer_constant(count, dtype)) is not None and 0 <= known < dtype.bits:
        return b(op, value, count)
    shifted = b(op, value, b("minui", count, dtype.bits - 1))
    return shifted if op == "shrsi" else b.select(b.compare("ult", count, dtype.bits), shifted, 0)


def _divide(b: Builder, remainder: bool, dtype: DType, x: ir.Value, y: ir.Value) -> ir.Value:
    """Floor division or its remainder. Both are 0 for a divisor of 0."""
    known = _integer_constant(y, dtype) or 0
    if known > 0 and known.bit_count() == 1:
        return b("andi", x, known - 1) if remainder else b(f"shr{_sign(dtype)}i", x, known.bit_length() - 1)
    if dtype.kind != "int":
        result = b("remui" if remainder else "divui", x, y if known else b("maxui", y, 1))
        return result if known or remainder else b.select(b.compare("eq", y, 0), 0, result)
    # Dividing by 0 traps, and so does the least integer over -1.
    special = None if known > 0 else b.compare("ule", b("addi", y, 1), 1)
    divisor = y if special is None else b.select(special, 1, y)
    rest = b("remsi", x, divisor)
    if special is None:
        rounded_up = b.compare("slt", rest, 0)
    else:
        rounded_up = b("andi", b.compare("ne", rest, 0), b.compare("slt", b("xori", rest, y), 0))
    if remainder:
        return b.select(rounded_up, b("addi", rest, y), rest)
    quotient = b("subi", b("divsi", x, divisor), b.convert("extui", rounded_up, dtype))
    return quotient if special is None else b.select(special, b("muli", x, y), quotient)


def _power(b: Builder, dtype: DType, base: ir.Value, exponent: ir.Value) -> ir.Value:
    """By squaring, modulo the width. A negative power is 0, unless the base is 1 or -1."""
    known = _integer_constant(exponent, dtype)
    result, square = b.constant(1, base), base
    for bit in range(dtype.bits if known is None else abs(known).bit_length()):
        square = b("muli", square, square) if bit else square
        if known is None:
            is_set = b.compare("ne", b("andi", exponent, 1 << bit), 0)
            result = b.select(is_set, b("muli", result, square), result)
        elif abs(known) >> bit & 1:
            result = b("muli", result, square)
    if dtype.kind != "int" or (known is not None and known >= 0):
        return result
    is_unit = b("ori", b.compare("eq", base, 1), b.compare("eq", base, -1))
    return b.select(b("ori", b.compare("sge", exponent, 0), is_unit), result, 0)


def _on_floats(b: Builder, name: str, dtype: DType, operands: list[ir.Value]) -> ir.Value:
    if name in _FLOAT_OPS:
        return b(_FLOAT_OPS[name], *operands)
    if name == "sigmoid":
        return b("divf", 1, b("addf", 1, b("math.exp", b("negf", operands[0]))))
    x, y = operands
    rest = _truncated_remainder(b, dtype, x, y)
    # From here on, the steps are those that define Python's operators.
    signs_differ = b("xori", b.compare("olt", y, 0), b.compare("olt", rest, 0))
    rounded_up = b("andi", b.compare("une", rest, 0), signs_differ)
    if name == "mod":
        return b("math.copysign", b.select(rounded_up, b("addf", rest, y), rest), y)
    plain, near = b("divf", x, y), b("divf", b("subf", x, rest), y)
    near = b.select(rounded_up, b("subf", near, 1), near)
    whole = b("math.floor", near)
    whole = b.select(b.compare("ogt", b("subf", near, whole), 0.5), b("addf", whole, 1), whole)
    return b.select(b.compare("oeq", y, 0), plain, b("math.copysign", whole, plain))


def _truncated_remainder(b: Builder, dtype: DType, x: ir.Value, y: ir.Value) -> ir.Value:
    """C's `fmod`, which is exact.

    An FMA takes a multiple of the divisor off exactly while the quotient is small. So this takes off multiples of
    `|y| * 2**(digits * k)`, for k falling to 0, over as many levels as the exponents of x and y can lie apart.
    """
    digits, least, greatest = (50, -1074, 1024) if dtype is dtypes.f64 else (21, -149, 128)
    if (known := build.constant_of(y)) and math.isfinite(known):
        least = math.frexp(known)[1] - 1
    size, unit = b("math.absf", x), b("math.absf", y)
    ladder = [unit]
    for _ in range((greatest - least - 1) // digits):
        larger = b("mulf", ladder[-1], 2.0**digits)
        ladder.append(b.select(b.compare("ole", larger, size), larger, ladder[-1]))
    rest = size
    for step in reversed(ladder):
        rest = b("math.fma", b("negf", b("math.roundeven", b("divf", rest, step))), step, rest)
    rest = b.select(b.compare("olt", rest, 0), b("addf", rest, unit), rest)
    return b.select(b.compare("olt", size, unit), x, b("math.copysign", rest, x))
