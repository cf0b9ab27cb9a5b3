"""Reading bits as another dtype, and splitting words into narrower fields. The lowest bits come first."""

from functools import reduce
from operator import or_

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.errors import TraceError
from tilemlir.language.conversion import as_dtype, convert, settle
from tilemlir.language.primitives import emit
from tilemlir.language.shapes import along, iota, normalise_axis, reindex, reshape
from tilemlir.language.subscripts import slice_axis
from tilemlir.language.values import Operand, Range, Tile

_UNSIGNED = {each.bits: each for each in (dtypes.u4, dtypes.u8, dtypes.u16, dtypes.u32, dtypes.u64)}
_FIELDS = "tm.u4, tm.i4 or tm.f4e2m1"


def bitcast(x: Operand, dtype: object) -> Tile:
    """The same bits as another dtype. Between different widths the last axis scales, as in NumPy's `view`."""
    tile, target = settle(x), as_dtype(dtype)
    if tile.storage.bits == target.bits:
        return _same_bits(tile, target)
    if dtypes.bool in (tile.storage, target) or not tile.axes:
        raise TraceError(
            f"bitcast of a scalar or of bool needs dtypes of one width, not {tile.storage} and {target}: "
            "convert with .astype first, or give a scalar an axis with [None]"
        )
    return (_split if target.bits < tile.storage.bits else _joined)(tile, target, tile.ndim - 1)


def unpack(x: Operand, dtype: object, axis: int = -1) -> Tile:
    """Split integers into fields of `tm.u4`, `tm.i4` or `tm.f4e2m1`, the lowest first, so that `axis` grows."""
    tile, field = settle(x), as_dtype(dtype)
    if field not in dtypes.FIELDS:
        raise TraceError(f"tm.unpack gives {_FIELDS}, not {field}: for wider parts, use tm.bitcast")
    if not _is_word(tile.storage):
        raise TraceError(f"tm.unpack splits integers of 8 bits or more, not {tile.storage}: see tm.bitcast")
    tile = tile if tile.axes else tile[None]
    return _split(tile, field, normalise_axis(axis, tile.ndim))


def pack(x: Operand, dtype: object, axis: int = -1) -> Tile:
    """Join four-bit fields into integers of `dtype`, the first lowest, so that `axis` shrinks.

    With a four-bit `dtype`, `x` is first cast to that, and the result is u8.
    """
    tile, word = settle(x), as_dtype(dtype)
    if word in dtypes.FIELDS:
        tile, word = convert(tile, word), dtypes.u8
    if tile.storage not in dtypes.FIELDS:
        raise TraceError(f"tm.pack joins fields of {_FIELDS}, not {tile.storage}: convert them with .astype")
    if not _is_word(word):
        raise TraceError(f"tm.pack gives integers of 8 bits or more, not {word}: see tm.bitcast")
    return _joined(tile, word, normalise_axis(axis, tile.ndim))


def _is_word(dtype: DType) -> bool:
    return dtype.kind in ("int", "uint") and dtype.bits >= 8


def _same_bits(tile: Tile, dtype: DType) -> Tile:
    return tile if tile.storage is dtype else emit("bitcast", [tile], dtype, tile.axes)


def _fixed_size(tile: Tile, axis: int) -> int:
    if isinstance(size := tile.axes[axis], Range):
        raise TraceError(
            "a range's axis has a run-time length, so it cannot grow or shrink: load a fixed window with "
            "r.start + tm.arange(n), or put the parts on an axis of their own, as in x[r, None]"
        )
    return size


def _split(tile: Tile, part: DType, axis: int) -> Tile:
    size, count, word = _fixed_size(tile, axis), tile.storage.bits // part.bits, _UNSIGNED[tile.storage.bits]
    before, after = tile.axes[:axis], tile.axes[axis + 1 :]
    walks = [each + (each > axis) for each in range(tile.ndim)]
    repeated = reindex(_same_bits(tile, word), (*before, size, count, *after), walks)
    words = reshape(repeated, [(*before, size * count, *after)])
    # Made at the full shape, the shifts are no table to keep: each packet folds them into constants.
    shifts = convert(along(iota(size * count), axis, words.axes) % count * part.bits, word)
    return _same_bits(convert(emit("shr", [words, shifts], word, words.axes), _UNSIGNED[part.bits]), part)


def _joined(tile: Tile, target: DType, axis: int) -> Tile:
    size, bits, word = _fixed_size(tile, axis), tile.storage.bits, _UNSIGNED[target.bits]
    if size % (count := target.bits // bits):
        raise TraceError(f"one {target} takes {count} of {tile.storage}, which does not divide an axis of {size}")
    source = _same_bits(tile, _UNSIGNED[bits])
    parts = (convert(slice_axis(source, axis, slice(first, None, count)), word) for first in range(count))
    return _same_bits(reduce(or_, (part << place * bits for place, part in enumerate(parts))), target)
