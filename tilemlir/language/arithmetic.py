"""The elementwise primitives on NumPy arrays and scalars. The caller has turned NumPy's warnings off."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir import dtypes
from tilemlir.dtypes import DType

Data = Any
"""A NumPy array or scalar."""


def native(value: Data) -> Data:
    """The same numbers in one of NumPy's own dtypes, where they are in one of ml_dtypes'."""
    if value.dtype.isbuiltin != 2:
        return value
    return value.astype(np.int8 if "int" in value.dtype.name else np.float32)


def cast(value: Data, target: DType) -> Data:
    value = value.astype(np.float32) if value.dtype == np.float16 else native(value)
    is_float = value.dtype.kind == "f"
    if is_float and target.kind in ("int", "uint"):
        least, greatest = dtypes.integer_range(target)
        whole = np.trunc(value.astype(np.float64))
        inside = np.where((whole >= least) & (whole < float(greatest + 1)), whole, 0).astype(target.numpy)
        number = target.numpy.type
        return np.where(whole >= float(greatest + 1), number(greatest), np.where(whole < least, number(least), inside))
    if target.kind == "float" and target.itemsize <= 2 and value.dtype != np.float32:
        if is_float or value.dtype.itemsize < 8:
            value = _odd_f32(value.astype(np.float64), 0.0)
        else:
            value = _odd_f32(
                *_two_sum((value >> 32).astype(np.float64) * 2.0**32, (value & 0xFFFFFFFF).astype(np.float64))
            )
    if limit := dtypes.SATURATION.get(target):
        value = np.where(np.isnan(value), np.float32(np.nan), np.clip(value, -limit, limit))
    if target is dtypes.f8e8m0:  # Some versions of ml_dtypes round these up.
        is_least = (value > 0) & (value < 1.5 * dtypes.LEAST_SCALE)
        value = np.where(is_least, np.float32(dtypes.LEAST_SCALE), value)
    return value.astype(target.numpy)


def bitcast(value: Data, target: DType) -> Data:
    """ml_dtypes keeps a field in the low bits of a byte, and not every cast clears the others."""
    bits = np.asarray(value)
    return (np.asarray(bits.view(np.uint8) & 15) if target in dtypes.FIELDS else bits).view(target.numpy)


def _two_sum(left: Data, right: Data) -> tuple[Data, Data]:
    """The rounded sum, and exactly what the rounding lost."""
    total = left + right
    part = total - left
    return total, (left - (total - part)) + (right - part)


def _to_odd(nearest: Data, excess: Data) -> Data:
    """Of the two floats around `nearest + excess`, the one whose last bit is set.

    A later rounding to at least two bits fewer then gives what rounding the exact value would.
    """
    nearest = np.asarray(nearest)
    is_even = (nearest.view(f"u{nearest.itemsize}") & 1) == 0
    neighbour = np.nextafter(nearest, np.where(excess > 0, np.inf, -np.inf).astype(nearest.dtype))
    return np.where(is_even & np.isfinite(nearest) & (np.abs(excess) > 0), neighbour, nearest)


def _odd_f32(value: Data, excess: Data) -> Data:
    nearest = value.astype(np.float32)
    return _to_odd(nearest, (value - nearest) + excess)


def fma(x: Data, y: Data, z: Data) -> Data:
    if x.dtype == np.float64:
        return np.asarray(_fma_f64(x, y, z), np.float64)
    return _to_odd(*_two_sum(x.astype(np.float64) * y, z.astype(np.float64))).astype(np.float32)


def _exact_fma(x: float, y: float, z: float) -> float:
    if not (math.isfinite(x) and math.isfinite(y) and x and y):
        return x * y + z
    if not math.isfinite(z):
        return z
    (a, b), (c, d), (e, f) = x.as_integer_ratio(), y.as_integer_ratio(), z.as_integer_ratio()
    numerator = a * c * f + e * b * d
    try:
        return numerator / (b * d * f)
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


_fma_f64: Callable[..., Data] = np.frompyfunc(_exact_fma, 3, 1)
_erf: Callable[..., Data] = np.frompyfunc(math.erf, 1, 1)


def _extreme(function: Callable[..., Data], negative_zero_wins: bool) -> Callable[[Data, Data], Data]:
    def extreme(x: Data, y: Data) -> Data:
        if x.dtype.kind != "f":
            return function(x, y)
        return np.where(x == y, np.where(np.signbit(x) == negative_zero_wins, x, y), function(x, y))

    return extreme


def _power(base: Data, exponent: Data) -> Data:
    if base.dtype.kind == "f":
        # Broadcast in full: for a scalar exponent of 0.5 NumPy takes a square root, which differs at -0 and -inf.
        operands = (np.array(each, np.float64).ravel() for each in np.broadcast_arrays(base, exponent))
        return np.power(*operands).reshape(np.broadcast(base, exponent).shape).astype(base.dtype)
    result = np.power(base.astype(np.uint64), exponent.astype(np.uint64)).astype(base.dtype)
    return np.where((exponent < 0) & (base != 1) & (base != -1), base.dtype.type(0), result)


def _in_f64(function: Callable[[Data], Data]) -> Callable[[Data], Data]:
    return lambda x: np.asarray(function(x.astype(np.float64))).astype(x.dtype)


def _shift(function: Callable[..., Data], fills_with_sign: bool) -> Callable[[Data, Data], Data]:
    def shift(value: Data, count: Data) -> Data:
        inside = (count >= 0) & (count < 8 * value.dtype.itemsize)
        outside = np.where((value < 0) & fills_with_sign, -1, 0).astype(value.dtype)
        return np.where(inside, function(value, np.where(inside, count, count.dtype.type(0))), outside)

    return shift


FUNCTIONS: dict[str, Callable[..., Data]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    # On integers NumPy floors, gives 0 for a divisor of 0, and wraps the least integer over -1, as the language does.
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": _power,
    "neg": np.negative,
    "abs": np.absolute,
    "max": _extreme(np.maximum, negative_zero_wins=False),
    "min": _extreme(np.minimum, negative_zero_wins=True),
    "fma": fma,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": _shift(np.left_shift, fills_with_sign=False),
    "shr": _shift(np.right_shift, fills_with_sign=True),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "select": np.where,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sqrt": np.sqrt,
    "rsqrt": _in_f64(lambda x: 1 / np.sqrt(x)),
    "sigmoid": _in_f64(lambda x: 1 / (1 + np.exp(-x))),
    "erf": _in_f64(_erf),
    **{name: _in_f64(getattr(np, name)) for name in ("exp", "exp2", "log", "log2", "tanh", "sin", "cos")},
}


def mma(a: Data, b: Data, acc: Data, strict: bool) -> Data:
    if not a.shape[-1]:
        return acc
    if acc.dtype.kind != "f":
        return (acc.astype(np.uint64) + a.astype(np.uint64) @ b.astype(np.uint64)).astype(acc.dtype)
    if not strict:
        return (acc + a.astype(np.float64) @ b.astype(np.float64)).astype(acc.dtype)
    a, b = a.astype(acc.dtype), b.astype(acc.dtype)
    for term in range(a.shape[-1]):
        acc = fma(a[..., :, term, None], b[..., None, term, :], acc)
    return acc
