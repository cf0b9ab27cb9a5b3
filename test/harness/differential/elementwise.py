"""Elementwise expressions."""

from math import inf

from differential.accesses import condition, keep, operand
from differential.values import DTYPES, Value, volume
from tilemlir import dtypes
from tilemlir.language.promotion import computing_dtype, promote

_MATH = ("exp", "exp2", "log", "log2", "rsqrt", "tanh", "sigmoid", "erf", "sin", "cos", "log1p", "expm1")
# The loosest function is within 2.6 units in the last place, sigmoid adds two roundings to exp, and the oracle rounds.
_MATH_ULPS = 4


def elementwise(w, x):
    """Some function of `x` and of other operands, with the shape of `x`."""
    kinds = {binary: 10, _unary: 3, _select: 2, _cast: 2, _compare: 1, _multiply_add: 2, _bitcast: 1, _clip: 1}
    return w.rng.choices(list(kinds), list(kinds.values()))[0](w, x)


def binary(w, x, y=None):
    if y is None and x.dtype is not dtypes.bool and w.chance(0.25):
        y = _weak(w, x)
    y = y or operand(w, x.axes, x.dtype if w.chance(0.8) else None)
    dtype = computing_dtype(promote(x.dtype, y.dtype))
    if dtype.kind == "bool":
        return Value(f"({x} {w.pick('&', '|', '^')} {y})", dtype, x.axes, 1)
    common = ("+", "+", "+", "+", "-", "-", "*", "*", "maximum", "minimum")
    rare = ("/", "/", "/", "//", "%") if dtype.kind == "float" else ("^", "^", "&", "|", "//", "%", "<<", ">>", "**")
    name = w.rng.choice(rare if w.chance(0.25) else common)
    if name == "*" and dtype.kind == "float" and not w.precise:
        # The product may become part of a fused multiply-add, which shows unless it is exact.
        x, y = (w.tame(each if each.dtype is dtype else each.cast(dtype), 2048) for each in (x, y))
    bounds = {"+": x.bound + y.bound, "-": x.bound + y.bound, "*": max(1, x.bound) * max(1, y.bound)}
    bound = max(x.bound, y.bound) if name.isalpha() else bounds.get(name, inf)
    left, right = (x, y) if w.chance(0.7) else (y, x)
    text = f"tm.{name}({left}, {right})" if name.isalpha() else f"({left} {name} {right})"
    return Value(text, dtype, x.axes, bound if dtype.kind == "float" and bound < 2**24 else inf)


def _weak(w, x):
    """A number or an index, which takes the dtype of `x`."""
    if x.dtype.itemsize <= 2 and x.is_float:
        return None
    if x.is_float and not w.precise:
        return Value(f"tm.full((), {w.pick(2, -1, 0, 3)}, {x.dtype!r})", x.dtype, (), 3)
    number = w.pick(0.1, -1.5, 3.0, 0.0, 1.0) if x.is_float else w.pick(0, 1, 2, 3, 7, 16)
    counters = [each.name for each in w.domains if each.size is None]
    return Value(w.pick(f"({number})", w.number(number), *counters), x.dtype)


def _unary(w, x):
    dtype = computing_dtype(x.dtype)
    if not x.is_float:
        forms = ["(~{})"] if dtype is dtypes.bool else ["(~{})", "(-{})", "tm.abs({})"]
        return Value(w.pick(*forms).format(x), dtype, x.axes)
    if w.chance(0.3 if w.exact else 0.8):
        return Value(f"tm.{'sqrt' if w.exact else w.pick(*_MATH)}(tm.abs({x}))", dtype, x.axes)
    return Value(
        w.pick("(-{})", "tm.abs({})", "tm.floor({})", "tm.ceil({})", "tm.round({})").format(x), dtype, x.axes, x.bound
    )


def _select(w, x):
    y = operand(w, x.axes, x.dtype)
    return x._replace(text=f"tm.where({condition(w, x.axes)}, {x}, {y})", bound=max(x.bound, y.bound))


def _clip(w, x):
    x = x.cast(dtypes.i32 if x.dtype is dtypes.bool else computing_dtype(x.dtype))
    ends = [operand(w, x.axes, x.dtype), w.pick(None, 2, operand(w, (), x.dtype))]
    w.rng.shuffle(ends)
    return Value(w.pick("tm.clip({}, {}, {})", "{}.clip({}, {})").format(x, *ends), x.dtype, x.axes)


def _cast(w, x):
    if w.chance(0.25):
        through = w.pick(dtypes.u4, dtypes.i4, dtypes.f4e2m1, dtypes.f8e8m0)
        return Value(f"{x}.astype({through!r})", through, x.axes).cast(w.pick(computing_dtype(through), x.dtype))
    return x.cast(w.rng.choice(DTYPES))


def _compare(w, x):
    return Value(f"({x} {w.pick('<', '<=', '==', '!=', '>', '>=')} {operand(w, x.axes)})", dtypes.bool, x.axes, 1)


def _multiply_add(w, x):
    if not x.is_float or (x.dtype is dtypes.f64 and volume(x.axes) * w.trips > 5000):
        return binary(w, x)
    dtype, y, z = computing_dtype(x.dtype), operand(w, x.axes, x.dtype), operand(w, x.axes, x.dtype)
    if w.chance(0.3):
        return Value(f"tm.fma({x}, {y}, {z})", dtype, x.axes)
    if not w.precise:
        x, y = w.tame(x, 2048), w.tame(y, 2048)
    return Value(w.pick("({} * {} + {})", "({} * {} - {})", "({2} - {0} * {1})").format(x, y, z), dtype, x.axes)


def _bitcast(w, x):
    if x.is_integer and w.chance(0.1):
        return Value(f"tm.maximum(tm.rand({w.pick(0, 7)}, {x}), 0)", dtypes.f32, x.axes)
    dtype = w.rng.choice([each for each in DTYPES if each.bits == x.dtype.bits])
    # The bits of a NaN are not specified.
    source = f"tm.where(tm.isnan({x}), 1, {x})" if x.is_float else x
    return Value(f"tm.bitcast({source}, {dtype!r})", dtype, x.axes)


def approximate(w, x):
    """A math function. Its result goes straight to an array of its own, so that the error is that of one function."""
    # It has two functions, and an FMA before its sine would change a small result by much.
    if (w.precise or not w.exact) and w.chance(0.2):
        keep(w, Value(f"tm.randn({w.index()}, {x.cast(dtypes.i32)})", dtypes.f32, x.axes), 2 * _MATH_ULPS * w.exact)
        return
    x = x.cast(dtypes.f64 if x.dtype is dtypes.f64 else dtypes.f32)
    text = f"tm.pow({x}, {operand(w, x.axes, x.dtype)})" if w.chance(0.1) else f"tm.{w.pick(*_MATH)}({x})"
    keep(w, Value(text, x.dtype, x.axes), _MATH_ULPS if w.exact else 0)
