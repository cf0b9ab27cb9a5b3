"""Tracing: runs a kernel's body once on abstract values, and keeps what it did. It imports no MLIR."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tilemlir.dtypes import DType
from tilemlir.errors import SourceLocation
from tilemlir.language.conditions import Conditions, Values
from tilemlir.language.record import Automatic, Operation, ValueType


@dataclass(frozen=True)
class ArraySpec:
    """An array argument as the tracer sees it."""

    dtype: DType
    shape: tuple[int, ...]


class Parameter(NamedTuple):
    """A run-time parameter. The dtype of an "int" is i64, and that of a "float" is f64."""

    name: str
    kind: Literal["array", "int", "float", "scratch"]
    dtype: DType
    shape: tuple[int | None, ...] = ()
    """An array's extents where the trace specialised them, and None elsewhere."""
    written: SourceLocation | None = None
    """The first write."""
    read: bool = False
    atomic: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True, eq=False)
class Interface:
    """What a launch needs to know of a trace. An export holds no more of it."""

    name: str
    parameters: tuple[Parameter, ...]
    """The arguments, flattened depth-first, and then the scratch arrays."""
    conditions: Conditions

    def accepts(self, values: Values) -> bool:
        """Whether every specialisation still holds, so that this trace serves a launch with these values."""
        return self.conditions.accepts(values)

    def check(self, values: Values) -> None:
        """Raise an ArgumentError if one of the kernel's asserts fails."""
        self.conditions.check(values)

    def scratch_shapes(self, values: Values) -> list[tuple[int, ...]]:
        return self.conditions.scratch_shapes(values)

    def root_counts(self, values: Values, tile_sizes: Sequence[int] | None) -> list[list[int | None]]:
        """For each root nest, the number of programs along each axis. None where that is not known at launch."""
        return self.conditions.root_counts(values, tile_sizes)


@dataclass(frozen=True, eq=False)
class Trace(Interface):
    location: SourceLocation
    sized: frozenset[tuple[int, int | None]]
    """Each (parameter, axis or None) whose run-time value feeds the extent of a nest."""
    digest: str
    """A hash of everything that reaches the IR."""
    operations: Sequence[Operation]
    types: Mapping[int, ValueType]
    automatic: tuple[Automatic, ...]
    """The sizes left to the planner, in source order. Reproducible mode has fixed the others."""
    precise: bool
    reproducible: bool

    @functools.cached_property
    def multiplies(self) -> bool:
        """Whether it has an `mma`."""
        return self.first("mma") is not None

    def first(self, name: str) -> Operation | None:
        """An operation of that name, at the least depth."""
        operations = list(self.operations)
        for operation in operations:
            operations += [each for region in operation.regions for each in region.operations]
        return next((operation for operation in operations if operation.name == name), None)


def trace(function: Callable[..., object], arguments: Mapping[str, object], reproducible: bool) -> Trace:
    """Trace `function`. Each argument is an ArraySpec, an int, a float, a compile-time value or a tuple of these."""
    from tilemlir.language.tracing import record  # It builds on the classes above.

    return record(function, arguments, reproducible)[0]
