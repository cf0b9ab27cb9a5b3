"""The elementwise functions that have no operator."""

from numbers import Integral
from typing import overload

from tilemlir.language.conversion import as_tile
from tilemlir.language.elementwise import operate
from tilemlir.language.promotion import common_dtype, computing_dtype
from tilemlir.language.values import Operand, Tile


def maximum(x: Operand, y: Operand) -> Tile:
    """The greater of each pair. A NaN wins, and +0 is greater than -0."""
    return operate("max", x, y)


def minimum(x: Operand, y: Operand) -> Tile:
    """The lesser of each pair. A NaN wins, and -0 is less than +0."""
    return operate("min", x, y)


def abs(x: Operand) -> Tile:
    """The magnitude. That of the least signed integer is itself."""
    return operate("abs", x)


def exp(x: Operand) -> Tile:
    """`e ** x`."""
    return operate("exp", x)


def exp2(x: Operand) -> Tile:
    """`2 ** x`."""
    return operate("exp2", x)


def log(x: Operand) -> Tile:
    """The natural logarithm."""
    return operate("log", x)


def log2(x: Operand) -> Tile:
    """The logarithm to base 2."""
    return operate("log2", x)


def sqrt(x: Operand) -> Tile:
    """The square root."""
    return operate("sqrt", x)


def rsqrt(x: Operand) -> Tile:
    """`1 / sqrt(x)`."""
    return operate("rsqrt", x)


def tanh(x: Operand) -> Tile:
    """The hyperbolic tangent."""
    return operate("tanh", x)


def sigmoid(x: Operand) -> Tile:
    """`1 / (1 + exp(-x))`."""
    return operate("sigmoid", x)


def erf(x: Operand) -> Tile:
    """The error function."""
    return operate("erf", x)


def sin(x: Operand) -> Tile:
    """Of an angle in radians."""
    return operate("sin", x)


def cos(x: Operand) -> Tile:
    """Of an angle in radians."""
    return operate("cos", x)


def pow(x: Operand, y: Operand) -> Tile:
    """`x ** y`."""
    return operate("pow", x, y)


def floor(x: Operand) -> Tile:
    """The nearest whole number that is not greater."""
    return operate("floor", x)


def ceil(x: Operand) -> Tile:
    """The nearest whole number that is not less."""
    return operate("ceil", x)


def round(x: Operand) -> Tile:
    """The nearest whole number, with ties to even."""
    return operate("round", x)


def fma(x: Operand, y: Operand, z: Operand) -> Tile:
    """`x * y + z`, rounded once."""
    tiles = [as_tile(x), as_tile(y), as_tile(z)]
    if (dtype := common_dtype(tiles)).kind == "float":
        return operate("fma", *tiles)
    return tiles[0].astype(computing_dtype(dtype)) * tiles[1] + tiles[2]


def isnan(x: Operand) -> Tile:
    """True where an element is a NaN."""
    return operate("ne", x, x)


@overload
def cdiv(x: int, y: int) -> int: ...
@overload
def cdiv(x: Tile, y: Tile | int) -> Tile: ...
@overload
def cdiv(x: int, y: Tile) -> Tile: ...
def cdiv(x: Tile | int, y: Tile | int) -> Tile | int:
    """`x / y`, rounded up to a whole number. On Python integers it works outside kernels too."""
    if isinstance(x, Integral) and isinstance(y, Integral):
        return -(-int(x) // int(y)) if y else 0
    left, right = as_tile(x), as_tile(y)
    return left // right + operate("ne", left % right, 0)
