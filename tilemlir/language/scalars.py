"""Python's built-in functions and comparisons of sequences, for run-time scalars."""

import builtins
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from tilemlir.errors import TraceError
from tilemlir.language.arrays import Array
from tilemlir.language.conversion import as_tile, is_numeric
from tilemlir.language.elementwise import operate, truth
from tilemlir.language.session import current
from tilemlir.language.values import Range, Tile


def _extreme(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*arguments: Any, **options: Any) -> Any:
        candidates = list(arguments[0] if len(arguments) == 1 else arguments)
        tiles = [each for each in candidates if isinstance(each, Tile)]
        if not tiles or "key" in options:
            return original(candidates, **options)
        if current().combiner is None and any(tile.axes for tile in tiles):
            raise TraceError(f"Python's {name} takes scalars: for tiles use tm.{name}imum, or reduce with tm.{name}")
        return reduce(lambda left, right: operate(name, left, right), candidates)

    return extreme


def _all(values: Iterable[Any]) -> Any:
    return _join(values, False, operator.and_)


def _any(values: Iterable[Any]) -> Any:
    return _join(values, True, operator.or_)


def _join(values: Iterable[Any], decisive: bool, join: Callable[[Any, Any], Any]) -> Any:
    tiles = []
    for value in values:
        if isinstance(value, Tile):
            tiles.append(truth(value))
        elif bool(value) == decisive:
            return decisive
    return reduce(join, tiles) if tiles else not decisive


def _length(value: Any) -> Any:
    if isinstance(value, Array | Tile) and value.ndim:
        first = value.shape[0]
        return first.size if isinstance(first, Range) else first
    return value.size if isinstance(value, Range) else len(value)


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "min": _extreme("min", min),
    "max": _extreme("max", max),
    "all": _all,
    "any": _any,
    "len": _length,
}
_BY_IDENTITY = {id(getattr(builtins, name)): replacement for name, replacement in REPLACEMENTS.items()}


def substitute(function: Any) -> Any:
    """The version of a built-in function that takes run-time scalars. Any other object comes back as it is."""
    return _BY_IDENTITY.get(id(function), function)


def _holds_tiles(value: Any) -> bool:
    return isinstance(value, tuple | list) and any(isinstance(each, Tile) or _holds_tiles(each) for each in value)


def equal(left: Any, right: Any) -> Any:
    """`left == right`. Shapes compare extent by extent, which specialises nothing."""
    if isinstance(left, tuple | list) and isinstance(right, tuple | list) and _holds_tiles([left, right]):
        return len(left) == len(right) and _all(map(_equal_entries, left, right))
    _check_comparable(left, right)
    return left == right


def _equal_entries(left: Any, right: Any) -> Any:
    return left is right if isinstance(left, Range) or isinstance(right, Range) else equal(left, right)


def unequal(left: Any, right: Any) -> Any:
    _check_comparable(left, right)
    return negate(equal(left, right)) if _holds_tiles(left) or _holds_tiles(right) else left != right


def _check_comparable(left: Any, right: Any) -> None:
    """Python would call a range or an array unequal to every number, which the user cannot have meant."""
    for value, other in ((left, right), (right, left)):
        if isinstance(value, Range | Array) and is_numeric(other):
            as_tile(value)  # Raises the error that says what to do.


def contained(value: Any, container: Any) -> Any:
    if isinstance(container, tuple | list | set | frozenset | range) and _holds_tiles([value, container]):
        return _any(equal(value, each) for each in container)
    return value in container


def negate(value: Any) -> Any:
    return ~as_condition(value) if isinstance(value, Tile) else not value


def as_condition(tile: Tile) -> Tile:
    """The truth of a scalar. A combiner's arguments count as scalars, though a scan passes it whole tiles."""
    if tile.axes and current().combiner is None:
        bool(tile)  # Raises the error that says what to do.
    return truth(tile)
