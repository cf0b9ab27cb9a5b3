"""Which dtype the operands of an operation meet in: PyTorch's table, with NumPy's for u16, u32 and u64."""

from collections.abc import Iterable
from functools import cache

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.language.values import Tile

_LEVELS = {"bool": 0, "uint": 1, "int": 1, "float": 2}
_SIGNED = {2: dtypes.i16, 4: dtypes.i32, 8: dtypes.i64}


def level(dtype: DType) -> int:
    """Orders the kinds: bool, then the integers, then the floats."""
    return _LEVELS[dtype.kind]


def _mixing(dtype: DType, other: DType) -> DType:
    """What a dtype that is only for storage counts as beside another: that one, if it is a float and holds it."""
    if dtypes.is_tiny_float(dtype):
        return other if other is dtypes.bf16 or (other is dtypes.f16 and dtype in dtypes.SATURATION) else dtypes.f32
    return dtypes.i8 if dtype in dtypes.FIELDS else dtype


@cache
def promote(left: DType, right: DType) -> DType:
    if left is not right and dtypes.bool not in (left, right):
        left, right = _mixing(left, right), _mixing(right, left)
    if left is right:
        return left
    low, high = sorted((left, right), key=lambda dtype: (level(dtype), dtype.itemsize))
    if level(low) < level(high):
        if high.kind == "float" and low.kind == "uint" and low is not dtypes.u8:
            return promote(high, dtypes.f32 if low is dtypes.u16 else dtypes.f64)
        return high
    if low.kind == high.kind:
        return high if low.itemsize < high.itemsize else dtypes.f32
    signed, unsigned = (low, high) if low.kind == "int" else (high, low)
    return signed if signed.itemsize > unsigned.itemsize else _SIGNED.get(2 * unsigned.itemsize, dtypes.f64)


def common_dtype(tiles: Iterable[Tile]) -> DType:
    """A weak operand counts only where its kind is above that of all the others."""
    strong = weak = dtypes.bool
    for tile in tiles:
        if tile.weak:
            weak = max(weak, tile.dtype, key=level)
        else:
            strong = promote(strong, tile.storage)
    return weak if level(weak) > level(strong) else strong


def computing_dtype(dtype: DType) -> DType:
    """Arithmetic on floats of 16 bits or fewer gives f32, and on four-bit integers i32."""
    if dtype.kind == "float":
        return floating_dtype(dtype)
    return dtypes.i32 if dtype in dtypes.FIELDS else dtype


def floating_dtype(dtype: DType) -> DType:
    return dtypes.f64 if dtype is dtypes.f64 else dtypes.f32


def summing_dtype(dtype: DType) -> DType:
    """What sums and products accumulate in."""
    if dtype.kind == "float":
        return computing_dtype(dtype)
    return dtypes.u64 if dtype.kind == "uint" and dtype.bits > 8 else dtypes.i64
