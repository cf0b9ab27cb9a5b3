"""Inclusive scans. An element's tree depends only on its position, so its bits are the same on every target."""

from collections.abc import Callable
from typing import Any

from tilemlir import dtypes
from tilemlir.language.combiners import Combine, adapt, combine_tiles, unpack
from tilemlir.language.conversion import convert, settle
from tilemlir.language.elementwise import where
from tilemlir.language.functions import maximum
from tilemlir.language.library.packing import bitcast
from tilemlir.language.loops import repeat
from tilemlir.language.precision import firm, remade
from tilemlir.language.promotion import computing_dtype, summing_dtype
from tilemlir.language.session import current
from tilemlir.language.shapes import along, iota, normalise_axis, reindex
from tilemlir.language.subscripts import Run, Selector, select, slice_axis, whole
from tilemlir.language.values import Axis, Operand, Range, Tile

# A shift within this many elements is a shuffle of registers.
_BLOCK = 16


def scan(x: Any, combine: Callable[[Any, Any], Any], axis: int = -1) -> Any:
    """The inclusive scan of a tile, or of a tuple of tiles, with the associative `combine(earlier, later)`."""
    tiles, several = unpack(x)
    tiles = [firm(convert(tile, computing_dtype(tile.storage))) for tile in tiles]
    results = _scan(tiles, adapt(combine, several), normalise_axis(axis, tiles[0].ndim))
    return tuple(results) if several else results[0]


def cumsum(x: Tile, axis: int = -1) -> Tile:
    """Running sums. 16-bit floats accumulate in f32, and integers and bools in 64 bits."""
    tile = settle(x)
    tiles = [convert(tile, summing_dtype(tile.storage))]
    sums = _scan([firm(tiles[0])], lambda earlier, later: [earlier[0] + later[0]], normalise_axis(axis, tile.ndim))[0]
    return remade(sums, tiles[0], lambda wide: cumsum(wide, axis))


def doublings(axis: Axis) -> Operand:
    """How often 1 must be doubled to reach the axis's length, or at times once more."""
    if isinstance(axis, int):
        return max(axis - 1, 0).bit_length()
    exponent = bitcast((axis.length - 1).astype(dtypes.f32), dtypes.i32) >> 23
    return maximum(exponent - 126, 0)


def _scan(tiles: list[Tile], combine: Combine, axis: int) -> list[Tile]:
    size = tiles[0].axes[axis]
    current().affects_rounding(size)
    if isinstance(size, Range):
        return repeat(doublings(size), tiles, lambda step, carried: _step(carried, combine, axis, 1 << step))
    if size <= _BLOCK:
        for step in range(int(doublings(size))):
            tiles = _step(tiles, combine, axis, 1 << step)
        return tiles
    count = -(-size // _BLOCK)
    before, after = tiles[0].axes[:axis], tiles[0].axes[axis + 1 :]
    if size % _BLOCK:
        tiles = [_window(tile, axis, 0, count * _BLOCK) for tile in tiles]
    blocks = _scan([tile.reshape(*before, count, _BLOCK, *after) for tile in tiles], combine, axis + 1)
    totals = _scan([slice_axis(tile, axis + 1, _BLOCK - 1) for tile in blocks], combine, axis)
    shape = blocks[0].axes
    others = [place for place in range(len(shape)) if place != axis + 1]
    earlier = [reindex(_window(total, axis, -1, count), shape, others) for total in totals]
    blocks = _combine_from(1, axis, combine, earlier, blocks)
    return [slice_axis(tile.reshape(*before, count * _BLOCK, *after), axis, slice(size)) for tile in blocks]


def _step(tiles: list[Tile], combine: Combine, axis: int, distance: Operand) -> list[Tile]:
    earlier = [_window(tile, axis, -distance, tile.axes[axis]) for tile in tiles]
    return _combine_from(distance, axis, combine, earlier, tiles)


def _combine_from(first: Operand, axis: int, combine: Combine, earlier: list[Tile], later: list[Tile]) -> list[Tile]:
    """Combine from position `first` of the axis on. The positions before it have nothing earlier."""
    shape = later[0].axes
    handles = ([tile.handle for tile in side] for side in (earlier, later))
    combined = combine_tiles(combine, next(handles), next(handles), [tile.storage for tile in later], shape)
    has_earlier = along(iota(shape[axis]), axis, shape) >= first
    return [where(has_earlier, new, old) for new, old in zip(combined, later, strict=True)]


def _window(tile: Tile, axis: int, start: Operand, size: Axis) -> Tile:
    selectors: list[Selector] = whole(tile.axes)
    selectors[axis] = Run(start, 1, size)
    return select(tile, selectors)
