"""The back end that tracing uses: it writes each primitive down, and computes nothing."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.errors import SourceLocation
from tilemlir.language import limits
from tilemlir.language.backend import ELEMENTWISE, Dimension, Reduction
from tilemlir.language.conditions import Number
from tilemlir.language.conversion import STORAGE
from tilemlir.language.launch import LaunchTable
from tilemlir.language.locations import here
from tilemlir.language.record import Operation, Ragged, Region, ValueType
from tilemlir.language.values import Axes, Tile

# These become long sequences in the IR, and count as that much against the limit.
_WEIGHTS = {"mod": 10, "floordiv": 10, "pow": 10}
# A body is traced again while the types of its carries settle. All attempts together get this many times the limit.
_ATTEMPTS = 4
_SPECULATED_OPERATIONS = 8


class Recorder:
    def __init__(self, launch: LaunchTable) -> None:
        self.launch = launch
        self.types: dict[int, ValueType] = {}
        self.constants: dict[tuple[str, DType], Operation] = {}
        self.launch_values: dict[int, tuple[int, SourceLocation]] = {}
        """For each node that the body uses: its value, and the first use."""
        self.blocks: list[list[Operation]] = [[]]
        self.size = 0
        self._work = 0

    def new_value(self, dtype: DType, axes: Axes = ()) -> int:
        sizes = tuple(axis if isinstance(axis, int) else Ragged(axis.capacity, axis.length.handle) for axis in axes)
        self.types[value := len(self.types)] = ValueType(dtype, sizes)
        return value

    def values_like(self, tiles: Sequence[Tile]) -> tuple[int, ...]:
        return tuple(self.new_value(tile.storage, tile.axes) for tile in tiles)

    def append(self, operation: Operation) -> None:
        weight = _WEIGHTS.get(operation.name, 1)
        self.size += weight
        self._work += weight
        if self.size > limits.OPERATIONS or self._work > _ATTEMPTS * limits.OPERATIONS:
            raise limits.too_many_operations()
        self.blocks[-1].append(operation)

    def constant(self, value: Number, dtype: DType) -> int:
        key = (repr(value), dtype)
        if key not in self.constants:
            self.constants[key] = Operation("constant", (), (self.new_value(dtype),), (value,), here())
        return self.constants[key].results[0]

    def launch_value(self, node: int) -> int:
        if node not in self.launch_values:
            self.launch_values[node] = self.new_value(STORAGE[type(self.launch.values[node])]), here()
        return self.launch_values[node][0]

    def apply(
        self, name: str, operands: Sequence[Tile], dtype: DType | None, axes: Axes, attributes: tuple[Any, ...]
    ) -> int | None:
        results = () if dtype is None else (self.new_value(dtype, axes),)
        self.append(Operation(name, _handles(operands), results, attributes, here()))
        return results[0] if results else None

    def reduce(
        self,
        tiles: Sequence[Tile],
        seeds: Sequence[Tile],
        reduction: Reduction,
        combine: Callable[[list[int], list[int]], list[Tile]],
    ) -> list[int]:
        left, right = ([self.new_value(tile.storage) for tile in tiles] for _ in range(2))
        self.blocks.append([])
        combined = _handles(combine(left, right))
        region = Region((*left, *right), self.blocks.pop(), combined)
        kept = tuple(axis for place, axis in enumerate(tiles[0].axes) if place not in reduction.axes)
        results = tuple(self.new_value(tile.storage, kept) for tile in tiles)
        self.append(Operation("reduce", _handles([*tiles, *seeds]), results, tuple(reduction), here(), (region,)))
        return list(results)

    def loop(self, kind: str, dimensions: Sequence[Dimension], initial: Sequence[Tile]) -> "_Loop":
        return _Loop(self, kind, dimensions, initial)

    def branch(self, condition: Tile) -> "_Branch":
        return _Branch(self, condition)

    def contents(self, tile: Tile) -> None:
        return None


def _handles(tiles: Sequence[Tile]) -> tuple[int, ...]:
    return tuple(tile.handle for tile in tiles)


class _Loop:
    """Records the operation `kind` *extents, *initial [*sizes]. Its region takes the places and then the carries."""

    def __init__(self, recorder: Recorder, kind: str, dimensions: Sequence[Dimension], initial: Sequence[Tile]) -> None:
        self._recorder = recorder
        self._initial = initial
        self._size_before = recorder.size
        self._places = [
            tuple(recorder.new_value(dtypes.i64) for _ in range(1 if size is None else 2)) for _, size in dimensions
        ]
        self._carries = recorder.values_like(initial)
        operands = _handles([*(extent for extent, _ in dimensions), *initial])
        self._operation = Operation(kind, operands, (), tuple(size for _, size in dimensions), here())

    def trips(self) -> Iterator[tuple[list[tuple[int, ...]], list[int]]]:
        self._recorder.blocks.append([])
        yield self._places, list(self._carries)

    def advance(self, carries: Sequence[Tile]) -> None:
        arguments = (*(value for place in self._places for value in place), *self._carries)
        region = Region(arguments, self._recorder.blocks.pop(), _handles(carries))
        self._operation = self._operation._replace(regions=(region,))

    def discard(self) -> None:
        self._recorder.blocks.pop()
        self._recorder.size = self._size_before

    def finish(self) -> list[int]:
        results = self._recorder.values_like(self._initial)
        self._recorder.append(self._operation._replace(results=results))
        return list(results)


class _Branch:
    """Records the operation "if" condition, with two regions, or selects where both sides are short and harmless."""

    def __init__(self, recorder: Recorder, condition: Tile) -> None:
        self._recorder = recorder
        self._condition: int = condition.handle
        self._location = here()
        self._blocks: dict[bool, list[Operation]] = {True: [], False: []}
        self._results: dict[bool, Sequence[Tile]] = {}
        self._side = True

    def enter(self, side: bool) -> bool:
        self._side = side
        self._recorder.blocks.append(self._blocks[side])
        return True

    def leave(self, results: Sequence[Tile]) -> None:
        self._results[self._side] = results
        self._recorder.blocks.pop()

    def finish(self) -> list[int]:
        recorder, location = self._recorder, self._location
        results = recorder.values_like(self._results[True])
        then, otherwise = (Region((), self._blocks[side], _handles(self._results[side])) for side in (True, False))
        inside = [*then.operations, *otherwise.operations]
        values = [*results, *(value for operation in inside for value in operation.results)]
        if (
            len(inside) <= _SPECULATED_OPERATIONS
            and all(operation.name in ELEMENTWISE for operation in inside)
            and not any(recorder.types[value].axes for value in values)
        ):
            recorder.blocks[-1] += inside
            for result, *choices in zip(results, then.results, otherwise.results, strict=True):
                recorder.append(Operation("select", (self._condition, *choices), (result,), (), location))
        else:
            recorder.append(Operation("if", (self._condition,), results, (), location, (then, otherwise)))
        return list(results)
