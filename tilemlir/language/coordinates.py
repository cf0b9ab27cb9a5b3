"""Subscripts of something that is computed from its coordinates, and that stands in for an array."""

import functools
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, cast

from tilemlir.language.arrays import Array, _at_most, _selector
from tilemlir.language.shapes import iota, reindex
from tilemlir.language.subscripts import assemble, entries
from tilemlir.language.values import Operand, Range, Tile


def coordinates_of(shape: Sequence[Tile], name: str, index: Any) -> tuple[list[Operand], Tile | None]:
    """What `index` selects in an array of `shape`: a scalar or a tile for each axis, which broadcast to the result.

    Also where those are inside the array, unless they all surely are.
    """
    extents, named, parts = iter(shape), cast(Array, SimpleNamespace(name=name)), entries(index, len(shape), name)
    starts, walks, steps, axes = assemble(
        [None if part is None else _selector(part, next(extents), named, True) for part in parts]
    )
    found: list[Operand] = []
    tests: list[Any] = []
    for part, extent, start, walk, step in zip(
        (each for each in parts if each is not None), shape, starts, walks, steps, strict=True
    ):
        if walk >= 0:
            positions = iota(axes[walk]) if step == 1 else iota(axes[walk]) * step
            start = reindex(positions + start, tuple(a if n == walk else 1 for n, a in enumerate(axes)), [walk])
        found.append(start)
        bound = part.bound if isinstance(part, Range | Tile) else None
        if not isinstance(part, slice) and (bound is None or not _at_most(bound, extent)):
            tests.append((extent > start) & (start >= 0))
        elif isinstance(part, Range) and not (part.first.origin and part.first.origin.name == "index"):
            tests.append(start >= 0)  # Its domain has a start of its own.
    if not any(isinstance(each, Tile) and each.axes for each in found) and axes:
        found[-1] = reindex(iota(1) + found[-1], axes, [0])
    return found, functools.reduce(operator.and_, tests) if tests else None
