"""The back end that computes each primitive at once. A ragged axis has its real length, so nothing is masked."""

import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tilemlir.dtypes import DType
from tilemlir.language import arithmetic
from tilemlir.language.arithmetic import FUNCTIONS, Data
from tilemlir.language.backend import WRITES, Dimension, Reduction
from tilemlir.language.conditions import Number
from tilemlir.language.conversion import STORAGE
from tilemlir.language.interpreter import access, hopper, races
from tilemlir.language.interpreter.updates import Updates
from tilemlir.language.launch import LaunchTable
from tilemlir.language.printing import format_line
from tilemlir.language.record import REPRODUCIBLE_TILE_SIZE, Automatic, Size
from tilemlir.language.trace import Trace
from tilemlir.language.values import Axes, Tile

AUTOMATIC_TILE_SIZE = 32

Combine = Callable[[list[Data], list[Data]], list[Data]]


class Evaluator:
    def __init__(self, trace: Trace, launch: LaunchTable, values: Sequence[Any]) -> None:
        self._trace = trace
        self._launch = launch
        self._values = values
        self._races = races.RaceDetector(trace.parameters, values)
        self._updates = Updates(trace)

    def constant(self, value: Number, dtype: DType) -> Data:
        return arithmetic.cast(np.float64(value), dtype) if dtype.kind == "float" else dtype.numpy.type(value)

    def launch_value(self, node: int) -> Data:
        value = self._launch.values[node]
        return STORAGE[type(value)].numpy.type(value)

    def contents(self, tile: Tile) -> Data:
        return arithmetic.native(tile.handle)

    def apply(
        self, name: str, operands: Sequence[Tile], dtype: DType | None, axes: Axes, attributes: tuple[Any, ...]
    ) -> Data:
        data = [operand.handle for operand in operands]
        if name in WRITES:
            name, data[0] = self._updates.resolve(name, data, attributes, operands[0].storage)
            return self._write(name, data, *attributes)
        result = self._compute(name, data, dtype, axes, attributes)
        self._updates.note(name, data, attributes, result)
        return result

    def _compute(
        self, name: str, data: list[Data], dtype: DType | None, axes: Axes, attributes: tuple[Any, ...]
    ) -> Data:
        if name in FUNCTIONS:
            return FUNCTIONS[name](*data)
        if dtype is None:
            return _print(data, *attributes)
        shape = tuple(axis if isinstance(axis, int) else int(axis.length.handle) for axis in axes)
        match name:
            case "cast":
                return arithmetic.cast(data[0], dtype)
            case "bitcast":
                return arithmetic.bitcast(data[0], dtype)
            case "expect":
                return data[0]
            case "iota":
                return np.arange(shape[0], dtype=np.int64)
            case "reindex":
                return access.reindex(data[0], shape, *attributes)
            case "reshape":
                return data[0].reshape(shape)
            case "sort":
                return np.sort(data[0], axis=-1)
            case "gather":
                places = access.locate(data[0].shape, shape, data[1:], *attributes)
                return access.read(data[0], places, np.zeros((), data[0].dtype))
            case "mma":
                if attributes[0] == "hopper":
                    return hopper.mma(*data)
                return arithmetic.mma(data[0], data[1], data[2], strict=attributes[0] is not None)
        return self._load(shape, data, *attributes)

    def _load(self, shape: tuple[int, ...], data: list[Data], array: int, walks: Any, steps: Any) -> Data:
        fill, *indices = data
        places = access.locate(self._values[array].shape, shape, indices, walks, steps)
        if not self._updates.is_absorbed(array):
            self._note(races.READ, array, places)
        return access.read(self._values[array], places, fill)

    def _write(self, name: str, data: list[Data], array: int, walks: Any, steps: Any) -> Data:
        tile, mask, *indices = data
        places = access.locate(self._values[array].shape, tile.shape, indices, walks, steps, mask)
        self._note(races.WRITE if name == "store" else races.ATOMIC, array, places)
        return access.write(name, self._values[array], places, tile)

    def _note(self, kind: int, array: int, places: access.Places) -> None:
        if self._races.watches(array) and places.present.any():
            self._races.note(kind, array, places.positions)

    def reduce(
        self,
        tiles: Sequence[Tile],
        seeds: Sequence[Tile],
        reduction: Reduction,
        combine: Callable[[list[Data], list[Data]], list[Tile]],
    ) -> list[Data]:
        """The combiner takes scalars, but is given whole arrays: all that it can do works elementwise."""
        data, first = ([each.handle for each in side] for side in (tiles, seeds))
        return reduced(
            data, first, reduction.axes, reduction.policy, lambda a, b: [each.handle for each in combine(a, b)]
        )

    def loop(self, kind: str, dimensions: Sequence[Dimension], initial: Sequence[Tile]) -> "_Loop":
        axes = [(int(extent.handle), self._size(size)) for extent, size in dimensions]
        return _Loop(axes, initial, self._races if kind == "parallel" else None, kind == "until")

    def _size(self, size: Size | None) -> int | None:
        if isinstance(size, Automatic):
            return AUTOMATIC_TILE_SIZE if size in self._trace.automatic else REPRODUCIBLE_TILE_SIZE
        return size

    def branch(self, condition: Tile) -> "_Branch":
        return _Branch(bool(condition.handle))


def _print(data: list[Data], pieces: str) -> None:
    sys.stdout.write(format_line(json.loads(pieces), map(np.asarray, data)) + "\n")


def reduced(tiles: list[Data], seeds: list[Data], axes: Sequence[int], policy: str, combine: Combine) -> list[Data]:
    shape = tiles[0].shape
    kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    count = math.prod(shape[axis] for axis in axes)
    items = [np.moveaxis(tile, axes, range(len(axes))).reshape(count, *kept) for tile in tiles]
    results = [np.broadcast_to(seed, kept) for seed in seeds]

    def combined(left: list[Data], right: list[Data]) -> list[Data]:
        wanted = left[0].shape
        return [part if part.shape == wanted else np.broadcast_to(part, wanted) for part in combine(left, right)]

    if policy == "fold_left":
        for position in range(count):
            results = combined(results, [item[position] for item in items])
    elif policy == "fold_right":
        for position in reversed(range(count)):
            results = combined([item[position] for item in items], results)
    elif count:
        results = combined(results, _tree(items, combined))
    return results


def _tree(items: list[Data], combine: Combine) -> list[Data]:
    """Pair neighbours along the first axis, level by level. An odd last one moves up unchanged."""
    while (count := len(items[0])) > 1:
        end = count - count % 2
        pairs = combine([item[0:end:2] for item in items], [item[1:end:2] for item in items])
        items = [np.concatenate([pair, item[end:]]) for pair, item in zip(pairs, items, strict=True)]
    return [item[0] for item in items]


def _grid(counts: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Every point in row-major order. Unlike itertools.product, this lists no axis in advance."""
    if not counts:
        yield ()
    elif min(counts) > 0:
        yield from ((first, *rest) for first in range(counts[0]) for rest in _grid(counts[1:]))


class _Loop:
    def __init__(
        self,
        axes: list[tuple[int, int | None]],
        initial: Sequence[Tile],
        detector: races.RaceDetector | None,
        may_stop: bool,
    ) -> None:
        self._may_stop = may_stop
        self._axes = axes
        self._detector = detector
        self.advance(initial)

    def trips(self) -> Iterator[tuple[list[tuple[Data, ...]], list[Data]]]:
        log = races.Log()
        if self._detector is not None:
            self._detector.logs.append(log)
        for point in _grid([-(-extent // (size or 1)) for extent, size in self._axes]):
            if self._may_stop and self._carries[0]:
                break
            if self._detector is not None:
                log.programs.append(point)
            places = [
                (index,) if size is None else (index * size, min(size, extent - index * size))
                for index, (extent, size) in zip(point, self._axes, strict=True)
            ]
            yield [tuple(map(np.int64, place)) for place in places], self._carries
        if self._detector is not None:
            self._detector.check(self._detector.logs.pop())

    def advance(self, carries: Sequence[Tile]) -> None:
        self._carries = [tile.handle for tile in carries]

    def discard(self) -> None:
        raise AssertionError("the interpreter takes the types of carries from the trace, and never tries others")

    def finish(self) -> list[Data]:
        return self._carries


class _Branch:
    def __init__(self, outcome: bool) -> None:
        self._outcome = outcome
        self._results: list[Data] = []

    def enter(self, side: bool) -> bool:
        return side == self._outcome

    def leave(self, results: Sequence[Tile]) -> None:
        self._results = [tile.handle for tile in results]

    def finish(self) -> list[Data]:
        return self._results
