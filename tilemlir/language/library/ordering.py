"""argmax, argmin, sort and topk. In all of them a NaN is the extreme, the zeros tie, and the first of ties wins."""

import operator
from collections.abc import Callable
from math import isqrt

from tilemlir import dtypes
from tilemlir.errors import TraceError
from tilemlir.language import reductions
from tilemlir.language.conversion import as_tile, convert, settle
from tilemlir.language.elementwise import where
from tilemlir.language.functions import isnan, maximum, minimum
from tilemlir.language.library.packing import bitcast
from tilemlir.language.library.scans import doublings
from tilemlir.language.loops import repeat
from tilemlir.language.primitives import sort_keys
from tilemlir.language.promotion import computing_dtype
from tilemlir.language.session import current
from tilemlir.language.shapes import along, iota, length_of, normalise_axis, transpose, zeros
from tilemlir.language.subscripts import Run, gather, select, slice_axis, whole
from tilemlir.language.values import Axes, Axis, Operand, Tile

_LAST = (1 << 63) - 1
# A key of 32 bits is the high half of an i64, and its position the low half.
_HALF = 32
# Finding the best elements one after the other is less work than sorting: for a few, or for more of a short axis.
_ALWAYS_SELECTED, _MOST_SELECTED, _LONGEST_SELECTED = 16, 32, 256
_LONGEST_NETWORK = 16
# topk looks for its elements among about this many.
_CANDIDATES = 1024
_SMALLEST_GROUP, _LARGEST_GROUP = 4, 64
# The same for argmax and argmin.
_SHORTEST_GROUPED, _GROUP = 1 << 15, 256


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
    positions = _moved(_ordered(_keys(tile, axis, descending), None, tile.axes[axis]), tile.ndim - 1, axis)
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
    positions = _moved(_first(_keys(tile, axis, largest), k), tile.ndim - 1, axis)
    if not isinstance(size, int):
        positions = where(along(iota(k), axis, positions.axes) < size.length, positions, -1)
    return gather(tile, positions, axis), positions


def _position_of_best(x: Tile, axis: int | None, keepdims: bool, beats: Callable[[Tile, Tile], Tile]) -> Tile:
    tile = settle(x)
    tile = convert(tile, computing_dtype(tile.storage))
    axes = reductions.reduced_axes(axis, tile.ndim)
    if axes == (tile.ndim - 1,) and isinstance(size := tile.axes[-1], int) and size >= _SHORTEST_GROUPED:
        # Only the best group needs positions.
        extremes = (reductions.max if beats is operator.gt else reductions.min)(_in_groups(tile, _GROUP), -1)
        places = _candidates(_position_of_best(extremes, -1, True, beats), _GROUP, size)
        best = gather(places, _position_of_best(gather(tile, places), -1, True, beats))
        return best if keepdims else slice_axis(best, axes[0], 0)
    positions = None
    for place in axes:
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

    identity = (reductions.extreme(tile.storage, greatest=beats is operator.lt), dtypes.integer_range(dtypes.i32)[1])
    # No tile has so many elements that a position needs more than 32 bits.
    tiles = [tile, zeros(tile.axes, dtypes.i32) if positions is None else positions.astype(dtypes.i32)]
    found = reductions.reduce_tiles(tiles, list(map(as_tile, identity)), combine, axis, keepdims, identity=identity)
    return found[1].astype(dtypes.i64)


def _keys(tile: Tile, axis: int, descending: bool) -> Tile:
    """An i32 or i64 tile whose ascending order is the wanted one, with `axis` last."""
    current().affects_rounding(tile.axes[axis])
    key = convert(tile, computing_dtype(tile.storage))
    integer = dtypes.i64 if key.storage.itemsize == 8 else dtypes.i32
    least, greatest = dtypes.integer_range(integer)
    if key.storage.kind == "float":
        bits, infinity = bitcast(key, integer), 0x7FF << 52 if integer is dtypes.i64 else 0xFF << 23
        magnitude = bits & greatest
        key = where(magnitude > infinity, greatest, where(bits < 0, -magnitude, magnitude))
    else:
        key = bitcast(key, integer) ^ least if key.storage in (dtypes.u32, dtypes.u64) else key.astype(integer)
    return _moved(~key if descending else key, axis, tile.ndim - 1)


def _moved(tile: Tile, source: int, target: int) -> Tile:
    order = [axis for axis in range(tile.ndim) if axis != source]
    return transpose(tile, [*order[:target], source, *order[target:]])


def _places(axes: Axes) -> Tile:
    return along(iota(axes[-1]), len(axes) - 1, axes)


def _window(tile: Tile, size: Axis) -> Tile:
    """The start of the last axis, and zeros past its end."""
    if isinstance(size, int) and isinstance(tile.axes[-1], int) and size <= tile.axes[-1]:
        return slice_axis(tile, tile.ndim - 1, slice(size))
    return select(tile, [*whole(tile.axes[:-1]), Run(0, 1, size)])


def _first(keys: Tile, count: int, longest: int = _LONGEST_SELECTED) -> Tile:
    """The positions of the least `count` keys, in stable order.

    They lie in the `count` groups of neighbours that have the least minima, so only those groups are looked at twice.
    """
    size = keys.axes[-1]
    if not isinstance(size, int) or not count or size <= max(longest, count * _SMALLEST_GROUP**2):
        return _ordered(keys, None, count)
    wanted = min(isqrt(2 * size // count), _CANDIDATES // count, _LARGEST_GROUP)
    group = 1 << max(wanted, _SMALLEST_GROUP).bit_length() - 1
    if size % group and count * group == _CANDIDATES:
        # The few after the last whole group would double the size of a sorting network.
        keys = _window(keys, size + -size % group)
        keys = where(_places(keys.axes).astype(dtypes.i32) < size, keys, dtypes.integer_range(keys.storage)[1])
        size += -size % group
    chosen = _first(reductions.min(_in_groups(keys, group), -1), count, _CANDIDATES)
    positions = _candidates(chosen, group, size)
    return _ordered(gather(keys, positions), positions, count)


def _in_groups(tile: Tile, group: int) -> Tile:
    """The whole groups of neighbours along the last axis."""
    *leading, size = tile.axes
    assert isinstance(size, int)
    return _window(tile, size - size % group).reshape(*leading, size // group, group)


def _candidates(chosen: Tile, group: int, size: int) -> Tile:
    """The positions in the chosen groups, and then those after the last whole group."""
    *leading, count = chosen.axes
    assert isinstance(count, int)
    places = _places((*leading, count * group + size % group))
    starts = gather(chosen, places >> group.bit_length() - 1)
    return (where(places < count * group, starts, size // group) if size % group else starts) * group + (
        places & group - 1
    )


def _ordered(keys: Tile, labels: Tile | None, count: Axis) -> Tile:
    """The labels of the least `count` keys, in the order of keys and then labels. The default labels are positions."""
    if keys.storage is dtypes.i32:
        packed = (keys.astype(dtypes.i64) << _HALF) | (_places(keys.axes) if labels is None else labels)
        return _least(packed, count) & ((1 << _HALF) - 1)
    # A stable sort by each half in turn, and before them by the labels.
    halves = [(keys ^ (1 << _HALF - 1)).astype(dtypes.i32), (keys >> _HALF).astype(dtypes.i32)]
    first, *later = halves if labels is None else [labels.astype(dtypes.i32), *halves]
    order = _ordered(first, None, keys.axes[-1])
    for each in later:
        order = gather(order, _ordered(gather(each, order), None, count if each is later[-1] else keys.axes[-1]))
    return order if labels is None else gather(labels, order)


def _least(keys: Tile, count: Axis) -> Tile:
    """The least `count` of i64 keys that all differ, in order."""
    size = keys.axes[-1]
    is_short = not isinstance(size, int) or size <= _LONGEST_SELECTED
    if isinstance(count, int) and count != size and count <= (_MOST_SELECTED if is_short else _ALWAYS_SELECTED):
        return _selected(keys, count)
    capacity = size if isinstance(size, int) else size.capacity
    if not isinstance(capacity, int) or capacity <= _LONGEST_NETWORK:
        return _window(_through_network(keys), count)
    if not isinstance(size, int):
        keys = _window(keys, capacity)
        keys = where(_places(keys.axes) < size.length, keys, _LAST)
    return _window(sort_keys(keys), count)


def _through_network(keys: Tile) -> Tile:
    """A bitonic network in which every exchange puts the lesser key first.

    Positions past the end would hold the greatest keys and never move, so leaving their exchanges out sorts any length.
    """
    shape, size, axis = keys.axes, keys.axes[-1], keys.ndim - 1
    own = iota(size)

    def exchange(keys: Tile, flipped: Operand) -> list[Tile]:
        partner = own ^ flipped
        partner = where(partner < length_of(size), partner, own)
        others = gather(keys, along(partner, axis, shape), axis)
        return [where(along(own < partner, axis, shape), minimum(keys, others), maximum(keys, others))]

    def merge(stage: Tile, carries: list[Tile]) -> list[Tile]:
        # The first exchange mirrors each pair of sorted runs, and the others halve the distance.
        def flipped(step: Tile) -> Tile:
            return where(step == 0, (2 << stage) - 1, 1 << (stage - step))

        return repeat(stage + 1, carries, lambda step, carries: exchange(carries[0], flipped(step)))

    return repeat(doublings(size), [keys], merge)[0]


def _selected(keys: Tile, count: int) -> Tile:
    """Each round finds the least of the keys above the last one found."""
    shape = (*keys.axes[:-1], count)
    places = _places(shape)

    def find_next(place: Tile, carries: list[Tile]) -> list[Tile]:
        found, floor = carries
        least = reductions.min(where(keys >= floor, keys, _LAST), -1, keepdims=True)
        return [where(places == place, least, found), least + 1]

    lowest = zeros((*keys.axes[:-1], 1), dtypes.i64) + ~_LAST
    return repeat(count, [zeros(shape, dtypes.i64), lowest], find_next)[0]
