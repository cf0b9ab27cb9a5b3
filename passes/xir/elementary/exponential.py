"""exp, exp2, and the functions that are made of an exponential: tanh and erf."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tilemlir.passes.xir.elementary.format import Format, Polynomial
from tilemlir.passes.xir.lanes import Lanes, fma, polynomial, where


class Instructions(NamedTuple):
    """What a target has. They change the speed, and no result."""

    scale: Callable[[Lanes, Lanes], Lanes] | None = None
    """`value * 2**power`, rounded once. The power is a whole float of any size. Where it is +inf, so is the result,
    even if the value is a NaN."""
    has_extrema: bool = False
    """Whether a minimum or a maximum that keeps NaNs is one instruction, and a product underflows at no cost."""

    def at_most(self, x: Lanes, bound: float) -> Lanes:
        return x.apply("arith.minimumf", bound) if self.has_extrema else where(x.like(bound) < x, bound, x)

    def at_least(self, x: Lanes, bound: float) -> Lanes:
        return x.apply("arith.maximumf", bound) if self.has_extrema else where(x.like(bound) > x, bound, x)


class _Split(NamedTuple):
    """An argument as `power` octaves and a `rest`. The low bits of `shifted` are the power plus an even offset."""

    rest: Lanes
    power: Lanes
    shifted: Lanes


def exp(x: Lanes, format: Format, instructions: Instructions, tail: Lanes | None = None) -> Lanes:
    """e**x, or e**(x + tail) for a tail of about x's rounding error."""
    return _exponential(x, math.log(2), partial(_split_exp, format, tail), format.exp, format, instructions)


def exp2(x: Lanes, format: Format, instructions: Instructions) -> Lanes:
    def split(x: Lanes, offset: int) -> _Split:
        shifted = x + (format.shifter + offset)
        power = shifted - (format.shifter + offset)
        return _Split(x - power, power, shifted)

    return _exponential(x, 1, split, format.exp2, format, instructions)


def exp_plus(x: Lanes, addend: float, format: Format, instructions: Instructions) -> Lanes:
    """The bits of `exp(x) + addend`, for an addend from 2**-60 to 2**60 in size.

    The sum hides a subnormal exponential, so one factor holds the power. It has half, and the significand is doubled,
    since a finite result may have a power that no float has.
    """
    lowest, highest = (each * math.log(2) for each in (2 - format.largest_exponent, format.largest_exponent + 1.25))
    clamped = instructions.at_least(instructions.at_most(x, highest), lowest)
    rest, _, shifted = _split_exp(format, None, clamped, format.largest_exponent - 1)
    doubled = polynomial(rest, [2 * each for each in format.exp])
    return fma(doubled, (shifted.bits() << format.fraction_bits).as_float(), addend)


def _split_exp(format: Format, tail: Lanes | None, x: Lanes, offset: int) -> _Split:
    shifted = fma(x, format.log2e[0], format.shifter + offset)
    power = shifted - (format.shifter + offset)
    high = fma(power, -format.ln2[0], x)
    rest = fma(power, -format.ln2[1], high) if tail is None else high + fma(power, -format.ln2[1], tail)
    return _Split(rest, power, shifted)


def _exponential(
    x: Lanes,
    octave: float,
    split: Callable[[Lanes, int], _Split],
    coefficients: Polynomial,
    format: Format,
    instructions: Instructions,
) -> Lanes:
    """An exponential that doubles with each `octave` of x.

    On a CPU, a result of 0 is never made by a product that underflows, which takes Intel's over a hundred cycles.
    """
    lowest, biases = -(format.largest_exponent + format.fraction_bits + 0.25) * octave, 2 * format.largest_exponent
    if instructions.scale is not None:
        # Past the overflow the reduction fails, but the significand stays positive and the power huge.
        rest, power, _ = split(x, biases)
        return where(x < lowest, 0, instructions.scale(polynomial(rest, coefficients), power))
    capped = instructions.at_most(x, (format.largest_exponent + 2) * octave)
    # The least power makes both exponent fields below 0, and so both factors.
    clamped = (
        instructions.at_least(capped, lowest)
        if instructions.has_extrema
        else where(x < lowest, -biases * octave, capped)
    )
    rest, _, shifted = split(clamped, biases)
    significand = polynomial(rest, coefficients)
    # Two factors, each with half of the power, reach the subnormals and the overflow. Only the second one rounds.
    fields = shifted.bits()
    first = (fields >> 1) << format.fraction_bits
    second = (fields << format.fraction_bits) - first
    return significand * first.as_float() * second.as_float()


def tanh(x: Lanes, format: Format) -> Lanes:
    """With e**(-2|x|) = s e**(2r) for a power of two s, and h = r / (e**(-2r) - 1), which is smooth near 0,

        tanh(-|x|) = ((1 - s) h + r) / (-(1 + s) h - r).

    Nothing cancels near 0, where s is 1, and nothing overflows. The quotient reaches 1 and never passes it.
    """
    lowest = -(format.bits + 4) * math.log(2) / 2
    negative = -abs(x)
    y = where(x.like(lowest) > negative, lowest, negative)
    shifter = format.shifter + format.largest_exponent
    shifted = fma(y, 2 * format.log2e[0], shifter)
    # One word of ln(2) is enough: its error counts only where s has all but vanished.
    r = fma(shifted - shifter, -math.log(2) / 2, y)
    s = (shifted.bits() << format.fraction_bits).as_float()
    h = polynomial(r, format.tanh)
    return (fma(1 - s, h, r) / fma(s + 1, h, r)).apply("math.copysign", x)


def erf(x: Lanes, format: Format, instructions: Instructions) -> Lanes:
    size = instructions.at_most(abs(x), format.erf_end)
    near = fma(size, polynomial(size * size, format.erf_near), size)
    far = 1 - exp2(polynomial(abs(size - 1), format.erf_far), format, instructions)
    return where(size < 1, near, far).apply("math.copysign", x)
