"""Elementwise operations: which dtype each works in, and what weak operands make of it."""

from collections.abc import Callable, Sequence

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.errors import TraceError
from tilemlir.language.backend import COMPARISONS, MATH
from tilemlir.language.conditions import OPERATIONS, compute
from tilemlir.language.conversion import as_tile, convert, fits, launch_scalar, literal_of, weaken
from tilemlir.language.primitives import emit
from tilemlir.language.promotion import common_dtype, computing_dtype, floating_dtype
from tilemlir.language.session import current
from tilemlir.language.shapes import broadcast_axes, broadcast_to
from tilemlir.language.values import Operand, Tile, Walk

_BITWISE = {"and": "&", "or": "|", "xor": "^", "not": "~", "shl": "<<", "shr": ">>"}
# An integer literal that the dtype does not hold may wrap in these, because the result is the same modulo the width.
_MODULAR = frozenset(("add", "sub", "mul", "and", "or", "xor"))
_ON_BOOLS = {"add": "or", "mul": "and", "max": "or", "min": "and"}
_LARGEST_STEP = 1 << 31


def operate(name: str, *operands: object) -> Tile:
    """Apply the elementwise primitive `name`, other than select, to whatever the user wrote."""
    tiles = [as_tile(operand) for operand in operands]
    dtype = common_dtype(tiles)
    weak = all(tile.weak for tile in tiles)
    if name in _BITWISE and dtype.kind == "float":
        found = " and ".join(str(tile.dtype) for tile in tiles)
        raise TraceError(f"{_BITWISE[name]} takes integers or bools that share a dtype, not {found}: use .astype")
    if name in COMPARISONS:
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
    if name == "pow" and (exponent := literal_of(tiles[1])) is not None:
        if weak and exponent < 0:
            dtype = dtypes.f32
        elif not weak and (power := _simple_power(convert(tiles[0], dtype), exponent)) is not None:
            return power
    if name not in _MODULAR:
        check_literals(tiles, dtype)
    if weak and name in OPERATIONS:
        return _weak(name, tiles, dtype)
    result = _apply(name, tiles, dtype)
    if dtype is dtypes.i64 and name in ("add", "sub", "mul") and result.axes:
        result.walk = _moved_walk(name, *tiles)
    return result


def where(condition: Operand, x: Operand, y: Operand) -> Tile:
    """`x` where the condition is not zero, and `y` elsewhere."""
    test, choices = truth(condition), [as_tile(x), as_tile(y)]
    dtype = common_dtype(choices)
    check_literals(choices, dtype)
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


def check_literals(tiles: Sequence[Tile], dtype: DType) -> None:
    if (number := _misfit(tiles, dtype)) is not None:
        raise TraceError(f"{number} does not fit the other operand's dtype, {dtype}: widen that with .astype")


def _misfit(tiles: Sequence[Tile], dtype: DType) -> float | None:
    """A literal among the operands that the dtype does not hold."""
    numbers = (literal_of(tile) for tile in tiles if tile.weak)
    return next((number for number in numbers if number is not None and not fits(number, dtype)), None)


def _apply(name: str, tiles: Sequence[Tile], dtype: DType) -> Tile:
    axes = broadcast_axes(*(tile.axes for tile in tiles))
    conditions = int(name == "select")
    operands = [convert(tile, dtypes.bool if place < conditions else dtype) for place, tile in enumerate(tiles)]
    operands = [broadcast_to(operand, axes) if operand.axes else operand for operand in operands]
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
    if dtype.kind == "float":
        result.widen = _remembered(lambda: _apply(name, tiles, dtypes.f64))
    return result


def _remembered(make: Callable[[], Tile]) -> Callable[[], Tile]:
    made: list[Tile] = []

    def get() -> Tile:
        if not made or made[0].scope.owner is None:
            made[:] = [make()]
        return made[0]

    return get


def _compare(name: str, tiles: Sequence[Tile], dtype: DType) -> Tile:
    """Integers compare by their exact values, whatever their dtypes."""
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
