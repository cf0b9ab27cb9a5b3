"""One step of Hopper's tensor cores, in elementwise ops. What it computes in floats is exact, so all targets agree."""

from collections.abc import Callable

from mlir import ir

from tilemlir.hardware.cuda import ZERO_EXPONENT, Sums
from tilemlir.passes.xir.lanes import Lanes, where

LEAST_EXPONENTS = {"f8E4M3FN": -6, "f8E5M2": -14, "f16": -14, "bf16": -126, "f32": -126}
INFINITY, MAGNITUDE = 0x7F800000, 0x7FFFFFFF
# Added to each exponent but that of a zero, so that a product with a zero has less than any other.
_BIAS = 400
# A term whose scale has a lesser exponent field is cut to 0, as it is with this one.
_LEAST_FIELD = 120

Spread = Callable[[Lanes], Lanes]
"""Gives a value of each output to its terms."""
Fold = Callable[[Lanes, str, Callable[[Lanes, Lanes, Spread], Lanes]], Lanes]
"""Reduces a function of each term onto a seed, with the op of that name.

The function takes the product of the two factors' significands and the sum of their exponents, as `split` gives them.
"""


def split(x: Lanes, element: str) -> tuple[Lanes, Lanes]:
    """Twice the significand of an f32 that came from `element`, and its biased exponent. Infinities and NaNs stay."""
    size = x.bits() & MAGNITUDE
    exponent = ((size >> 23) - 127).apply("arith.maxsi", LEAST_EXPONENTS[element]).apply("arith.minsi", 127)
    significand = x * (128 - exponent << 23).as_float()
    return significand, where(size > 0, exponent + _BIAS, 0)


def step(unit: Sums, fold: Fold, total: Lanes) -> Lanes:
    """Each product is its significand times 2 ** (its exponent - 2 * _BIAS - 2), and so is the total made."""
    significand, exponent = split(total, "f32")
    significand, exponent = significand * 2.0, exponent + _BIAS
    least = exponent.apply("arith.maxsi", ZERO_EXPONENT + 2 * _BIAS)
    largest = fold(least, "arith.maxui", lambda _, exponents, __: exponents)
    offset = unit.kept_bits - 2 + 127 - largest

    def cut(significand: Lanes, field: Lanes) -> Lanes:
        scale = (field.apply("arith.maxsi", _LEAST_FIELD) << 23).as_float()
        return (significand * scale).convert("arith.fptosi", field.element)

    terms = fold(largest.like(0), "arith.addi", lambda each, exponents, spread: cut(each, exponents + spread(offset)))
    whole = cut_sum(terms, cut(significand, exponent + offset))
    finite = _scaled(whole, largest - (2 * _BIAS + unit.kept_bits), 23 - unit.result_bits)
    # Significands are small, so their sum is finite unless a term is not.
    special = fold(significand, "arith.addf", lambda each, *_: each)
    return where((special.bits() & MAGNITUDE) < INFINITY, finite, special)


def cut_sum(first: Lanes, second: Lanes) -> Lanes:
    """The bits of the sum of two i32, which may not fit one, as an f32 that is rounded towards zero."""
    parts = first.apply("arith.shrsi", 8) + second.apply("arith.shrsi", 8), (first & 255) + (second & 255)
    high, low = (each.convert("arith.sitofp", ir.F32Type.get()) for each in parts)
    nearest = (high := high * 256.0) + low
    is_beyond = (low - (nearest - high)) * nearest < 0
    return where(is_beyond, nearest.bits() - 1, nearest.bits())


def _scaled(bits: Lanes, power: Lanes, dropped: int) -> Lanes:
    """An f32 times 2 ** power, without the last `dropped` bits, towards zero. A zero is positive."""
    size = bits & MAGNITUDE
    field = (size >> 23) + power
    small = (size & 0x7FFFFF | 0x800000).apply("arith.shrui", (1 - field).apply("arith.minui", 31))
    scaled = where(field > 254, INFINITY, where(field > 0, size + (power << 23), small)) & -(1 << dropped)
    return where((size > 0) & (scaled > 0), scaled | bits ^ size, 0).as_float()
