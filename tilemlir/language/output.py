"""Printing from a running kernel."""

import json

from tilemlir import dtypes
from tilemlir.errors import LimitError
from tilemlir.language import limits
from tilemlir.language.conversion import convert, settle
from tilemlir.language.precision import widened
from tilemlir.language.primitives import effect
from tilemlir.language.promotion import computing_dtype
from tilemlir.language.session import current
from tilemlir.language.values import Range, Tile


def print(*values: object, sep: str = " ") -> None:
    """Print one line each time that a program gets here. Tiles show their values, and a range its positions."""
    pieces: list[str | dict[str, str]] = []
    tiles: list[Tile] = []

    def add_all(items: tuple[object, ...] | list[object], separator: str) -> None:
        for place, item in enumerate(items):
            if place:
                pieces.append(separator)
            add(item)

    def add(item: object) -> None:
        if isinstance(item, Tile | Range):
            tile = settle(item.index if isinstance(item, Range) else item)
            tile = convert(tile, computing_dtype(tile.storage)) if tile.storage in dtypes.FIELDS else tile
            tiles.append(widened(tile) if current().has_f64 and isinstance(item, Tile) and item.weak else tile)
            pieces.append({"dtype": tiles[-1].storage.name})
        elif isinstance(item, tuple | list):
            pieces.append("(" if isinstance(item, tuple) else "[")
            add_all(item, ", ")
            pieces.append("]" if isinstance(item, list) else ",)" if len(item) == 1 else ")")
        else:
            pieces.append(str(item))

    add_all(values, str(sep))
    if len(tiles) > limits.PRINTED_VALUES:
        raise LimitError(f"tm.print has {len(tiles)} run-time values, and the limit is {limits.PRINTED_VALUES}")
    effect("print", tiles, json.dumps(pieces))
