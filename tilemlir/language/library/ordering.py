"""argmax, argmin, sort and topk. In all of them a NaN is the extreme, the zeros tie, and the first of ties wins."""

import operator
from collections.abc import Callable

from tilemlir import dtypes
from tilemlir.errors import TraceError
from tilemlir.language import reductions
from tilemlir.language.conversion import as_tile, convert, settle
from tilemlir.language.elementwise import where
from tilemlir.language.functions import bitcast, isnan, maximum, minimum
from tilemlir.language.library.scans import doublings
from tilemlir.language.loops import repeat
from tilemlir.language.promotion import computing_dtype
from tilemlir.language.session import current
from tilemlir.language.shapes import along, iota, length_of, normalise_axis, zeros
from tilemlir.language.subscripts import Run, gather, select, slice_axis, whole
from tilemlir.language.values import Operand, Tile

_LAST = (1 << 63) - 1
# A key of up to 32 bits shares one i64 with its position, which has this many bits.
_POSITION_BITS = 31
# Up to this many, finding the best elements one after the other is less work than sorting.
_MOST_SELECTED = 64


def argmax(x: Tile, axis: int | None = None, keepdims: bool = False) -> Tile:
    """The position of the first greatest element. A NaN wins. With no axis, positions are in row-major order."""
    return _position_of_best(x, axis, keepdims, operator.gt)


def argmin(x: Tile, axis: int | None = None, keepdims: bool = False) -> Tile:
    """The position of the first least element. A NaN wins. With no axis, positions are in row-major order."""
    return _position_of_best(x, axis, keepdims, operator.lt)


def sort(x: Tile, axis: int = -1, descending: bool = False) -> tuple[Tile, Tile]:
    """The sorted values, and the positions that they came from. It is stable, and NaN is the largest value."""
    tile = settle(x)
    axis = normalise_axis(axis, tile.ndim)
    positions = _sorted_positions(_keys(tile, axis, descending), axis)
    return gather(tile, positions, axis), positions


def topk(x: Tile, k: int, axis: int = -1, largest: bool = True) -> tuple[Tile, Tile]:
    """The first `k` values and positions of a stable sort, descending unless `largest` is False.

    Where a range is shorter than `k`, the rest have the value 0 and the position -1.
    """
    tile, k = settle(x), operator.index(k)
    axis = normalise_axis(axis, tile.ndim)
    size = tile.axes[axis]
    if k < 0 or (isinstance(size, int) and k > size):
        raise TraceError(f"topk cannot take {k} elements from an axis of size {size}")
    keys = _keys(tile, axis, largest)
    if len(keys) == 1 and k <= _MOST_SELECTED:
        positions = _least(keys[0], k, axis) & ((1 << _POSITION_BITS) - 1)
    elif isinstance(size, int):
        positions = slice_axis(_sorted_positions(keys, axis), axis, slice(k))
    else:
        selectors = whole(tile.axes)
        selectors[axis] = Run(0, 1, k)
        positions = select(_sorted_positions(keys, axis), selectors)
    if not isinstance(size, int):
        positions = where(along(iota(k), axis, positions.axes) < size.length, positions, -1)
    return gather(tile, positions, axis), positions


def _position_of_best(x: Tile, axis: int | None, keepdims: bool, beats: Callable[[Tile, Tile], Tile]) -> Tile:
    tile = settle(x)
    tile = convert(tile, computing_dtype(tile.storage))
    positions = None
    for place in reductions.reduced_axes(axis, tile.ndim):
        size = tile.axes[place]
        if size == 0:
            raise TraceError("argmax and argmin have no answer for an axis of size 0")
        offsets = along(iota(size), place, tile.axes)
        positions = offsets if positions is None else positions * length_of(size) + offsets

    def combine(left: list[Tile], right: list[Tile]) -> list[Tile]:
        (a, i), (b, j) = left, right
        wins = beats(a, b) | ((a == b) & (i < j))
        if tile.storage.kind == "float":
            wins |= isnan(a) & ((b == b) | (i < j))
        return [where(wins, a, b), where(wins, i, j)]

    identity = (reductions.extreme(tile.storage, greatest=beats is operator.lt), _LAST)
    tiles = [tile, zeros(tile.axes, dtypes.i64) if positions is None else positions]
    return reductions.reduce_tiles(tiles, list(map(as_tile, identity)), combine, axis, keepdims, identity=identity)[1]


def _keys(tile: Tile, axis: int, descending: bool) -> list[Tile]:
    """One or two i64 tiles, all different along the axis, whose ascending order is the wanted one."""
    current().affects_rounding(tile.axes[axis])
    key = convert(tile, computing_dtype(tile.storage))
    if key.storage.kind == "float":
        integer, infinity = (dtypes.i64, 0x7FF << 52) if key.storage is dtypes.f64 else (dtypes.i32, 0xFF << 23)
        bits, greatest = bitcast(key, integer), dtypes.integer_range(integer)[1]
        magnitude = bits & greatest
        key = where(magnitude > infinity, greatest, where(bits < 0, -magnitude, magnitude))
    elif key.storage is dtypes.u64:
        key = key ^ (1 << 63)
    key = (~key if descending else key).astype(dtypes.i64)
    positions = along(iota(tile.axes[axis]), axis, tile.axes)
    return [key, positions] if tile.storage.itemsize == 8 else [(key << _POSITION_BITS) | positions]


def _sorted_positions(keys: list[Tile], axis: int) -> Tile:
    """A bitonic network in which every exchange puts the lesser key first.

    Positions past the end would hold the greatest keys and never move, so leaving their exchanges out sorts any length.
    """
    shape = keys[0].axes
    size = shape[axis]
    own = iota(size)

    def exchange(keys: list[Tile], flipped: Operand) -> list[Tile]:
        partner = own ^ flipped
        partner = where(partner < length_of(size), partner, own)
        others = [gather(key, along(partner, axis, shape), axis) for key in keys]
        first = along(own < partner, axis, shape)
        if len(keys) == 1:
            return [where(first, minimum(keys[0], others[0]), maximum(keys[0], others[0]))]
        less = (keys[0] < others[0]) | ((keys[0] == others[0]) & (keys[1] < others[1]))
        return [where(less == first, key, other) for key, other in zip(keys, others, strict=True)]

    def merge(stage: Tile, keys: list[Tile]) -> list[Tile]:
        # The first exchange mirrors each pair of sorted runs, and the others halve the distance.
        def flipped(step: Tile) -> Tile:
            return where(step == 0, (2 << stage) - 1, 1 << (stage - step))

        return repeat(stage + 1, keys, lambda step, keys: exchange(keys, flipped(step)))

    keys = repeat(doublings(size), keys, merge)
    return keys[1] if len(keys) == 2 else keys[0] & ((1 << _POSITION_BITS) - 1)


def _least(key: Tile, count: int, axis: int) -> Tile:
    """The least `count` keys in order: each round finds the least of those above the last one found."""
    shape = (*key.axes[:axis], count, *key.axes[axis + 1 :])
    places = along(iota(count), axis, shape)

    def find_next(place: Tile, carries: list[Tile]) -> list[Tile]:
        found, last = carries
        least = reductions.min(where(key > last, key, _LAST), axis, keepdims=True)
        return [where(places == place, least, found), least]

    lowest = zeros((*key.axes[:axis], 1, *key.axes[axis + 1 :]), dtypes.i64) + ~_LAST
    return repeat(count, [zeros(shape, dtypes.i64), lowest], find_next)[0]
