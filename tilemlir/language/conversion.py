"""Turns Python objects into values of the language, and values into other dtypes."""

import math
from numbers import Integral, Real

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.errors import ArgumentError, TraceError
from tilemlir.language.conditions import Number
from tilemlir.language.precision import widened
from tilemlir.language.primitives import emit
from tilemlir.language.session import current
from tilemlir.language.values import Loose, Origin, Range, Tile

STORAGE = {bool: dtypes.bool, int: dtypes.i64, float: dtypes.f64}
FARTHEST_INDEX = 1 << 62
"""Outside every array, with room left to add to it."""


def as_number(value: object) -> Number | None:
    """A Python or NumPy number as a plain one, or None for anything else."""
    if type(value) is int or type(value) is float or type(value) is bool:
        return value
    if isinstance(value, Tile):
        return None
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    return bool(value) if type(value).__name__ == "bool" else None


def is_numeric(value: object) -> bool:
    return isinstance(value, Tile) or as_number(value) is not None


def as_tile(value: object) -> Tile:
    if isinstance(value, Tile):
        current().check_visible(value.scope)
        return value
    if (number := as_number(value)) is not None:
        return launch_scalar(current().launch.constant(number))
    if isinstance(value, Range):
        hint = "use its .index, .start or .size"
    elif type(value).__module__.startswith("tilemlir.") and hasattr(value, "parameter"):
        hint = "index the array to load a tile, as in x[i, :] or x[...]"
    elif hasattr(value, "__array__") or isinstance(value, list | tuple):
        hint = "pass data to the kernel as an array argument"
    else:
        hint = "check what this expression gives"
    raise TraceError(f"expected a tile or a number, and found {describe(value)}: {hint}")


def describe(value: object) -> str:
    if isinstance(value, Tile):
        return value.describe()
    if value is None or isinstance(value, str) or as_number(value) is not None:
        return repr(value)
    return f"an object of type {type(value).__name__}"


def as_dtype(dtype: object, of_array: bool = False) -> DType:
    try:
        return dtypes.of_array(dtype) if of_array else dtypes.resolve(dtype)
    except ArgumentError as error:
        raise TraceError(error.cause) from None


def launch_scalar(node: int) -> Tile:
    session = current()
    tile = Tile(None, STORAGE[type(session.launch.values[node])], (), session.root, weak=True)
    tile.node = node
    return tile


def literal_of(tile: Tile) -> Number | None:
    """The Python number that a scalar was made from, if it was."""
    launch = current().launch
    return launch.values[tile.node] if tile.node is not None and launch.is_constant(tile.node) else None


def weaken(tile: Tile) -> Tile:
    """The same i64, f32 or bool scalar, as a weak one. In the combiner of a scan, tiles stand for scalars."""
    return tile if tile.weak else _same(tile, weak=True)


def _same(tile: Tile, weak: bool) -> Tile:
    result = Tile(tile.handle, tile.storage, tile.axes, tile.scope, weak)
    result.loose, result.origin = tile.loose, Origin("same", [tile])
    return result


def convert(tile: Tile, dtype: DType) -> Tile:
    """`tile` as a value of `dtype` that is not weak, and so has a handle."""
    if tile.storage is dtype and not tile.weak:
        return tile
    session = current()
    session.check_visible(tile.scope)
    if tile.node is not None:
        return _launch_value(tile, tile.node, dtype)
    if tile.loose is not None and (
        dtype is dtypes.f64 or (dtype.kind != "float" and tile.loose >= Loose.FINE and session.has_f64)
    ):
        tile = widened(tile)
    if tile.storage is dtype:
        return _same(tile, weak=False) if tile.weak else tile
    result = emit("cast", [tile], dtype, tile.axes)
    if dtype is dtypes.f32 and tile.storage.kind != "float":
        is_wide = tile.storage.itemsize > 2 and not tile.is_small
        result.loose, result.origin = Loose.FINE if is_wide else Loose.COARSE, Origin("cast", [tile])
    return result


def _launch_value(tile: Tile, node: int, dtype: DType) -> Tile:
    session = current()
    if (number := literal_of(tile)) is not None:
        result = Tile(session.backend.constant(_convert_number(number, dtype), dtype), dtype, (), session.root)
    else:
        result = Tile(session.backend.launch_value(node), tile.storage, (), tile.scope)
        result = result if tile.storage is dtype else emit("cast", [result], dtype, ())
    if dtype is dtypes.f32:
        result.loose, result.origin = Loose.COARSE, Origin(lambda: _launch_value(tile, node, dtypes.f64), ())
    return result


def settle(value: object) -> Tile:
    """A value in the dtype that it has on its own."""
    tile = as_tile(value)
    return convert(tile, tile.dtype)


def as_index(value: object, role: str) -> Tile:
    """An integer as an i64. One that is too large for that stays outside every array."""
    tile = as_tile(value)
    if tile.storage.kind not in ("int", "uint"):
        hint = "select with tm.where or tm.store(where=...)" if tile.storage is dtypes.bool else "use // or .astype"
        raise TraceError(f"{role} must be an integer, and this is {describe(value)}: {hint}")
    if (number := literal_of(tile)) is not None:
        tile = as_tile(max(-FARTHEST_INDEX, min(number, FARTHEST_INDEX)))
    elif tile.storage is dtypes.u64:
        tile = emit("min", [tile, convert(as_tile(FARTHEST_INDEX), dtypes.u64)], dtypes.u64, tile.axes)
    return convert(tile, dtypes.i64)


def fits(number: Number, dtype: DType) -> bool:
    """Whether a dtype holds a number, rounding aside."""
    if dtype.kind == "float":
        return True
    least, greatest = dtypes.integer_range(dtype)
    return least <= number <= greatest and number == int(number)


def rounded(number: Number, dtype: DType) -> float:
    """What a cast to a float makes of a number."""
    import numpy as np

    from tilemlir.language.arithmetic import cast

    with np.errstate(all="ignore"):
        return float(cast(np.float64(number), dtype))


def _convert_number(number: Number, dtype: DType) -> Number:
    if dtype.kind == "bool":
        return bool(number)
    if dtype.kind == "float":
        if isinstance(number, int) and dtype is not dtypes.f64 and (excess := number.bit_length() - 53) > 0:
            # Round to odd, so that the later rounding to the dtype is as good as the only one.
            number = (number >> excess | bool(number % (1 << excess))) << excess
        return rounded(number, dtype) if dtypes.is_tiny_float(dtype) else float(number)
    if isinstance(number, float):
        least, greatest = dtypes.integer_range(dtype)
        return 0 if math.isnan(number) else int(max(least, min(number, greatest)))
    return dtypes.wrap(number, dtype)
