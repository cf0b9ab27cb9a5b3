"""Elementwise operations: which dtype each works in, and what weak operands make of it."""

import math
from collections.abc import Sequence

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.errors import TraceError
from tilemlir.language.backend import COMPARISONS, MATH
from tilemlir.language.conditions import OPERATIONS, compute
from tilemlir.language.conversion import as_tile, convert, fits, launch_scalar, literal_of, rounded, weaken
from tilemlir.language.intervals import interval
from tilemlir.language.precision import narrowed, needs_f64, widened
from tilemlir.language.primitives import emit
from tilemlir.language.promotion import common_dtype, computing_dtype, floating_dtype
from tilemlir.language.session import current
from tilemlir.language.shapes import broadcast_axes, broadcast_to
from tilemlir.language.values import Operand, Origin, Tile, Walk

_BITWISE = {"and": "&", "or": "|", "xor": "^", "not": "~", "shl": "<<", "shr": ">>"}
# An integer literal that the dtype does not hold may wrap in these, because the result is the same modulo the width.
_MODULAR = frozenset(("add", "sub", "mul", "and", "or", "xor"))
_ON_BOOLS = {"add": "or", "mul": "and", "max": "or", "min": "and"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_LARGEST_STEP = 1 << 31


def operate(name: str, *operands: object) -> Tile:
    """Apply the elementwise primitive `name`, other than select, to whatever the user wrote."""
    tiles = [as_tile(operand) for operand in operands]
    result = _operate(name, tiles)
    is_power = name == "pow" and result.storage.kind == "float" and all(each.storage.kind != "float" for each in tiles)
    is_mixed = name not in (*COMPARISONS, *MATH, "div") and any(tile.is_mixed for tile in tiles)
    # A NumPy scalar is weak here, but in Python it gives its own type to the result.
    is_mixed |= result.weak and name not in COMPARISONS and any(type(each).__module__ == "numpy" for each in operands)
    return result.mixed() if is_mixed or (is_power and literal_of(tiles[1]) is None) else result


def _operate(name: str, tiles: list[Tile]) -> Tile:
    dtype = common_dtype(tiles)
    weak = all(tile.weak for tile in tiles)
    if name in _BITWISE and dtype.kind == "float":
        found = " and ".join(str(tile.dtype) for tile in tiles)
        raise TraceError(f"{_BITWISE[name]} takes integers or bools that share a dtype, not {found}: use .astype")
    if name in COMPARISONS:
        dtype = computing_dtype(dtype) if dtype.itemsize == 1 else dtype
        return _weak(name, tiles, dtype) if weak and _misfit(tiles, dtype) is None else _compare(name, tiles, dtype)
    if name in MATH or name == "div":
        dtype = floating_dtype(dtype)
    elif name in ("floor", "ceil", "round") and dtype.kind != "float":
        return tiles[0]
    elif dtype is dtypes.bool and name not in ("and", "or", "xor", "not"):
        if name in ("max", "min") or (name in _ON_BOOLS and not weak):
            name = _ON_BOOLS[name]
        elif name == "abs":
            return tiles[0]
        elif name in ("sub", "neg") and not weak:
            raise TraceError("bool values cannot be subtracted or negated: use ^ or ~, or convert them with .astype")
        else:
            dtype = dtypes.i64 if weak else dtypes.i8
    dtype = computing_dtype(dtype)
    if name == "pow":
        if weak and dtype.kind != "float" and _may_be_negative(tiles[1]):
            dtype = dtypes.f32
        elif not weak and (exponent := literal_of(tiles[1])) is not None:
            power = _simple_power(convert(tiles[0], dtype), exponent)
            if power is not None:
                return power
    if name not in _MODULAR:
        dtype = holding(tiles, dtype)
    if weak and name in OPERATIONS:
        return _weak(name, tiles, dtype)
    result = _apply(name, tiles, dtype)
    if dtype is dtypes.i64 and name in ("add", "sub", "mul") and result.axes:
        result.walk = _moved_walk(name, *tiles)
    if name == "and":
        result.is_small = any(0 <= number < 1 << 16 for number in map(literal_of, tiles) if number is not None)
    return result


def where(condition: Operand, x: Operand, y: Operand) -> Tile:
    """`x` where the condition is not zero, and `y` elsewhere."""
    test, choices = truth(condition), [as_tile(x), as_tile(y)]
    dtype = holding(choices, common_dtype(choices))
    if (not test.axes or current().combiner) and all(choice.weak for choice in choices):
        # These two are `a and b` and `a or b`. Spelt so, the parts of an assert can be assumed one by one.
        if dtype is dtypes.bool and literal_of(choices[1]) is False:
            return weaken(operate("and", test, choices[0]))
        if dtype is dtypes.bool and literal_of(choices[0]) is True:
            return weaken(operate("or", test, choices[1]))
        return _weak("select", [test, *choices], dtype)
    return _apply("select", [test, *choices], dtype)


def truth(value: object) -> Tile:
    tile = as_tile(value)
    return tile if tile.storage is dtypes.bool else operate("ne", tile, 0)


def holding(tiles: Sequence[Tile], dtype: DType) -> DType:
    """`dtype`, or i64 in a launch where it may not hold a weak integer among the operands. A literal is refused.

    A float of 8 bits or fewer gives way to f32, unless it holds each weak operand exactly.
    """
    if dtypes.is_tiny_float(dtype):
        numbers = (literal_of(tile) for tile in tiles if tile.weak)
        return dtype if all(each is not None and rounded(each, dtype) == each for each in numbers) else dtypes.f32
    if (number := _misfit(tiles, dtype)) is not None:
        raise TraceError(f"{number} does not fit the other operand's dtype, {dtype}: widen that with .astype")
    if dtype.kind in ("float", "bool") or dtype is dtypes.i64:
        return dtype
    session, launch = current(), current().launch
    least, greatest = (launch.constant(min(end, (1 << 63) - 1)) for end in dtypes.integer_range(dtype))
    for tile in tiles:
        if not tile.weak or tile.storage is not dtypes.i64 or literal_of(tile) is not None:
            continue
        bounds = interval(tile)
        is_held = bounds and launch.apply(
            "and", launch.apply("ge", bounds[0], least), launch.apply("le", bounds[1], greatest)
        )
        if dtype is not dtypes.u64 and (is_held is None or not launch.holds(is_held)):
            return dtypes.i64
        if dtype is dtypes.u64 and tile.node is not None:
            session.require(is_held, "a negative number meets a u64: convert one with .astype", if_reached=True)  # type: ignore[arg-type]
    return dtype


def _may_be_negative(exponent: Tile) -> bool:
    """Python gives a float for such a power of an integer."""
    launch, bounds = current().launch, interval(exponent)
    return bounds is not None and launch.holds(launch.apply("lt", bounds[0], launch.constant(0)))


def _misfit(tiles: Sequence[Tile], dtype: DType) -> float | None:
    """A literal among the operands that the dtype does not hold."""
    numbers = (literal_of(tile) for tile in tiles if tile.weak)
    return next((number for number in numbers if number is not None and not fits(number, dtype)), None)


def _apply(name: str, tiles: Sequence[Tile], dtype: DType) -> Tile:
    axes = broadcast_axes(*(tile.axes for tile in tiles))
    conditions = int(name == "select")
    operands = [convert(tile, dtypes.bool if place < conditions else dtype) for place, tile in enumerate(tiles)]
    operands = [broadcast_to(operand, axes) if operand.axes else operand for operand in operands]
    if dtype is dtypes.f32 and needs_f64(name, operands):
        wide = _apply(name, list(map(widened, operands)), dtypes.f64)
        return wide if name in COMPARISONS else narrowed(wide)
    return emit(name, operands, dtypes.bool if name in COMPARISONS else dtype, axes)


def _weak(name: str, tiles: Sequence[Tile], dtype: DType) -> Tile:
    """Weak scalars give a weak scalar. Launch-time ones are computed as Python would, so that they act as literals."""
    nodes = [tile.node for tile in tiles if tile.node is not None]
    if len(nodes) == len(tiles):
        launch = current().launch
        for place in range(name == "select", len(tiles)):
            if dtype.kind != tiles[place].storage.kind:
                nodes[place] = launch.apply("to_float" if dtype.kind == "float" else "to_int", nodes[place])
        return launch_scalar(launch.apply(name, *nodes))
    if name in COMPARISONS:
        return weaken(_compare(name, tiles, dtype))
    result = weaken(_apply(name, tiles, dtype))
    if dtype.kind != "float":
        result.origin = Origin(name, tiles)
    return result


def _compare(name: str, tiles: Sequence[Tile], dtype: DType) -> Tile:
    """Integers compare by their exact values, with each other and with Python's floats."""
    for place, tile in enumerate(tiles):
        other = tiles[1 - place]
        if tile.storage.kind == "float" and tile.node is not None and other.storage.kind != "float":
            number = literal_of(tile)
            if number is not None and math.isfinite(number):
                return _compare_with_fraction(_MIRRORED[name] if place == 0 else name, other, number)
            dtype = dtypes.f64 if number is None and current().has_f64 else dtype
    if dtype.kind == "float" and any(tile.storage.kind == "float" for tile in tiles):
        return _apply(name, [convert(tile, dtype) for tile in tiles], computing_dtype(dtype))
    axes = broadcast_axes(*(tile.axes for tile in tiles))
    for place, tile in enumerate(tiles):
        number = literal_of(tile)
        if number is not None and not fits(number, dtype):
            outcome = compute(name, (0, number) if place else (number, 0))
            return broadcast_to(convert(as_tile(outcome), dtypes.bool), () if current().combiner else axes)
        if number is None and tile.storage.kind == "int" and tiles[1 - place].storage is dtypes.u64:
            if_negative = compute(name, (0, -1) if place else (-1, 0))
            return where(operate("lt", tile, 0), if_negative, _apply(name, tiles, dtypes.u64))
        if number is None and tile.weak and tile.storage is dtypes.i64:
            dtype = dtypes.i64
    return _apply(name, tiles, dtype)


def _compare_with_fraction(name: str, integer: Tile, number: float) -> Tile:
    """`integer` against a float, as against the whole number that gives the same outcome."""
    if number != int(number) and name in ("eq", "ne"):
        return operate(name, integer, 1 << 64)
    return operate(name, integer, math.floor(number) if name in ("gt", "le") else math.ceil(number))


def _simple_power(base: Tile, exponent: float) -> Tile | None:
    if exponent in (1, 2, 3, 4):
        if exponent == 1:
            return base
        square = base * base
        return square if exponent == 2 else square * (base if exponent == 3 else square)
    if base.storage.kind == "float" and exponent in (0.5, -0.5, -1):
        return 1 / base if exponent == -1 else operate("sqrt" if exponent > 0 else "rsqrt", base)
    return None


def _moved_walk(name: str, left: Tile, right: Tile) -> Walk | None:
    """Follow `start + tm.arange(n)` and the like, which subscripts turn into strided accesses instead of gathers."""
    tile, scalar = (left, right) if left.axes else (right, left)
    if tile.walk is None or scalar.axes:
        return None
    start, axis, step = tile.walk
    if name == "mul":
        factor = literal_of(scalar)
        if factor is None or not 0 < abs(step * factor) < _LARGEST_STEP:
            return None
        return Walk(start * factor, axis, step * int(factor))
    offset = scalar if scalar.weak else convert(scalar, dtypes.i64)
    if name == "add":
        return Walk(offset if isinstance(start, int) and not start else offset + start, axis, step)
    return Walk(start - offset, axis, step) if tile is left else Walk(offset - start, axis, -step)
