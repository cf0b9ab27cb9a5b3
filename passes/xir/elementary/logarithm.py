"""log, log2 and pow."""

import math
import struct

from tilemlir.passes.xir.elementary.exponential import Instructions, exp
from tilemlir.passes.xir.elementary.format import Format
from tilemlir.passes.xir.lanes import Lanes, fma, polynomial, where


def log(x: Lanes, format: Format) -> Lanes:
    exponent, f = _decompose(x, format)
    small = fma(exponent, format.ln2[1], -_shortfall(f, format))
    return _with_special_cases(x, fma(exponent, format.ln2[0], f + small))


def log2(x: Lanes, format: Format) -> Lanes:
    exponent, f = _decompose(x, format)
    high, low = format.log2e
    small = fma(f, low, _shortfall(f, format) * -high)
    return _with_special_cases(x, exponent + fma(f, high, small))


def pow(x: Lanes, y: Lanes, format: Format, instructions: Instructions) -> Lanes:
    """As C's `pow`. The logarithm has two words, since the product with y magnifies its error up to a thousandfold."""
    size = abs(x)
    high, low = _wide_log(size, format)
    high = _with_special_cases(size, high)
    product = y * high
    tail = fma(y, low, fma(y, high, -product))
    # Far past the overflow and the underflow, the tail is not small, or not a number.
    result = exp(product, format, instructions, where(abs(product) < format.largest_exponent, tail, 0))
    result = where(size.compare("oeq", 1) & y.compare("ord", y), 1, result)

    whole = y.apply("math.roundeven").compare("oeq", y)
    half = y * 0.5
    odd = whole & half.apply("math.roundeven").compare("one", half)
    result = where(odd, result.apply("math.copysign", x), result)
    result = where((x < 0) & (x > -math.inf), where(whole, result, math.nan), result)
    return where(x.compare("oeq", 1) | y.compare("oeq", 0), 1, result)


def _decompose(x: Lanes, format: Format) -> tuple[Lanes, Lanes]:
    """The whole float e and the f with x = 2**e (1 + f) and 1 + f between √½ and √2, for a positive finite x."""
    subnormal = x < 2.0 ** (1 - format.largest_exponent)
    bits = (x * where(subnormal, x.like(2.0**format.bits), 1)).bits()
    root, one, shifter = (_bits_of(number, x.width) for number in (math.sqrt(0.5), 1, format.shifter))
    # The exponent field of this sum steps up where the significand reaches √2.
    stepped = bits + (one - root)
    significand = ((stepped & (1 << format.fraction_bits) - 1) + root).as_float()
    bias = format.shifter + format.largest_exponent
    biased = ((stepped >> format.fraction_bits) | shifter).as_float()
    return biased - where(subnormal, x.like(bias + format.bits), bias), significand - 1


def _bits_of(number: float, width: int) -> int:
    return int.from_bytes(struct.pack(">f" if width == 32 else ">d", number))


def _shortfall(f: Lanes, format: Format) -> Lanes:
    """f - log(1 + f). That logarithm is 2 atanh(s) for s = f / (2 + f), and 2s is f - s f."""
    s = f / (f + 2)
    square = s * s
    return s * fma(-square, polynomial(square, format.log), f)


def _with_special_cases(x: Lanes, logarithm: Lanes) -> Lanes:
    not_positive = where(x.compare("oeq", 0), x.like(-math.inf), math.nan)
    return where(x > 0, where(x < math.inf, logarithm, x), not_positive)


def _wide_log(x: Lanes, format: Format) -> tuple[Lanes, Lanes]:
    """log(x) as the sum of two words. Each name that ends in `_low` is the error of the name without it."""
    exponent, f = _decompose(x, format)
    divisor, divisor_low = _sum(f.like(2), f)
    s = f / divisor
    s_low = fma(-s, divisor_low, fma(-s, divisor, f)) / divisor

    square, square_low = _product(s, s)
    cube, cube_low = _product(s, square)
    cube_low = fma(s, square_low, cube_low)
    series = polynomial(square, format.log_wide)
    factor = fma(square, series, format.two_thirds[0])
    factor_low = fma(square, series, format.two_thirds[0] - factor) + format.two_thirds[1]
    term, term_low = _product(cube, factor)
    term_low = fma(cube, factor_low, fma(cube_low, factor, term_low))

    # The error of s enters through the derivative of 2 atanh(s), which is 2 / (1 - s**2).
    low = fma(s_low, polynomial(square, (2, 2, 2)), term_low)
    fraction, fraction_low = _sum(s + s, term)
    high, high_low = _sum(exponent * format.ln2[0], fraction)
    return _sum(high, fma(exponent, format.ln2[1], low + fraction_low + high_low))


def _sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    """A rounded sum and its error. The larger operand may also be 0."""
    total = larger + smaller
    return total, smaller - (total - larger)


def _product(left: Lanes, right: Lanes) -> tuple[Lanes, Lanes]:
    """A rounded product and its error."""
    product = left * right
    return product, fma(left, right, -product)
