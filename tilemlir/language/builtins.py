"""Python's built-in functions, `is`, `in` and comparisons of sequences, for run-time scalars."""

import builtins
import operator
from collections.abc import Callable, Iterable, KeysView, ValuesView
from functools import reduce
from typing import Any

from tilemlir import dtypes
from tilemlir.dtypes import DType, Spelling
from tilemlir.errors import TraceError
from tilemlir.language.arrays import Array
from tilemlir.language.conversion import as_number, describe, is_numeric
from tilemlir.language.elementwise import operate, truth
from tilemlir.language.session import current
from tilemlir.language.values import Range, Tile

_COLLECTIONS = (tuple, list, set, frozenset, range, dict, KeysView, ValuesView)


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


def _type_of(*arguments: Any, **options: Any) -> Any:
    if len(arguments) == 1 and type(arguments[0]) in (Tile, Array):
        return arguments[0].__class__
    return type(*arguments, **options)


def _on_number(function: Callable[..., Any]) -> Callable[..., Any]:
    """A weak scalar stands for a Python number, which has no `shape` or `dtype` to be told from an array by."""

    def probe(value: Any, name: str, *default: Any) -> Any:
        is_test = function is hasattr or bool(default)
        if is_test and type(value) is Tile and value.weak and not hasattr(value.__class__, name):
            value = None
        return function(value, name, *default)

    return probe


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "min": _extreme("min", min),
    "max": _extreme("max", max),
    "all": _all,
    "any": _any,
    "len": _length,
}
_BY_IDENTITY = {id(getattr(builtins, name)): replacement for name, replacement in REPLACEMENTS.items()}


# These stay themselves where they are not called, as in `isinstance(x, type)`.
CALLED = {id(type): _type_of, id(hasattr): _on_number(hasattr), id(getattr): _on_number(getattr)}


def substitute(function: Any) -> Any:
    """The version of a built-in function that takes run-time scalars. Any other object comes back as it is."""
    return _BY_IDENTITY.get(id(function), function)


def _holds_tiles(value: Any) -> bool:
    return (
        type(value) is not Tile
        and isinstance(value, tuple | list)
        and any(type(each) is Tile or _holds_tiles(each) for each in value)
    )


def equal(left: Any, right: Any) -> Any:
    """`left == right`. Shapes compare extent by extent, which specialises nothing."""
    if all(issubclass(type(each), tuple | list) for each in (left, right)) and _holds_tiles([left, right]):
        is_alike = isinstance(left, tuple) == isinstance(right, tuple) and len(left) == len(right)
        return is_alike and _all(map(_equal_entries, left, right))
    if Spelling in (type(left), type(right)) and isinstance(left, str) and isinstance(right, str):
        return left == right or getattr(left, "in_numpy", left) == getattr(right, "in_numpy", right)
    return left == right


def _equal_entries(left: Any, right: Any) -> Any:
    return left is right if isinstance(left, Range) or isinstance(right, Range) else equal(left, right)


def unequal(left: Any, right: Any) -> Any:
    is_special = _holds_tiles(left) or _holds_tiles(right) or Spelling in (type(left), type(right))
    return negate(equal(left, right)) if is_special else left != right


def identical(left: Any, right: Any) -> Any:
    """`left is right`. Two values that differ here may be one object in Python."""
    if left is right:
        return True
    if DType in (type(left), type(right)) and "torch" in (type(left).__module__, type(right).__module__):
        return left == right
    if type(left) is type(right) is Array:
        raise TraceError("a kernel cannot tell whether two arrays are one object: pass a bool that says so")
    for value, other in ((left, right), (right, left)):
        if type(value) is not Tile or value.axes or not is_numeric(other):
            continue
        if value.weak and value.storage is dtypes.bool and type(other) is bool:
            return value if other else ~value
        if value.weak and value.storage is not dtypes.bool and type(other) is bool:
            return False
        if type(other) is Tile or type(other) is type(as_number(other)):
            raise TraceError(f"`is` cannot compare {value.describe()} with {describe(other)}: use ==")
    return False


def lookup(table: dict[Any, Any], key: Any, default: Any = None) -> Any:
    """`table.get`. A dtype equals other libraries' dtypes, but cannot share a hash with them all."""
    if type(key) in (DType, Spelling) and key not in table:
        return next((value for other, value in table.items() if equal(key, other)), default)
    return table.get(key, default)


def concrete(subject: Any) -> Any:
    """The subject of a `match` that has the pattern True or False, which Python tests with `is`."""
    if type(subject) in (tuple, list):
        return type(subject)(map(concrete, subject))
    return bool(subject) if type(subject) is Tile and subject.storage is dtypes.bool else subject


def contained(value: Any, container: Any) -> Any:
    if type(container) is range and container.step == 1 and type(value) is Tile and value.storage.kind == "int":
        return (value >= container.start) & (value < container.stop)
    if type(value) is Spelling and isinstance(container, str):
        return value in container or value.in_numpy in container
    if isinstance(container, _COLLECTIONS) and (type(value) in (DType, Spelling) or _holds_tiles([value, container])):
        return _any(equal(value, each) for each in container)
    return value in container


def negate(value: Any) -> Any:
    return ~as_condition(value) if isinstance(value, Tile) else not value


def as_condition(tile: Tile) -> Tile:
    """The truth of a scalar. A combiner's arguments count as scalars, though a scan passes it whole tiles."""
    if tile.axes and current().combiner is None:
        bool(tile)  # Raises the error that says what to do.
    return truth(tile)
