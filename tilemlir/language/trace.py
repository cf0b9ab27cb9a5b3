"""A trace: what a kernel's body did in one run on abstract values, and what a launch must check first."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from tilemlir.dtypes import DType
from tilemlir.errors import SourceLocation
from tilemlir.language.conditions import Conditions, Values
from tilemlir.language.record import Automatic, Operation, ValueType
from tilemlir.remarks import Remark

if TYPE_CHECKING:
    from tilemlir.language.races.probe import Probe


@dataclass(frozen=True)
class ArraySpec:
    """An array argument as the tracer sees it."""

    dtype: DType
    shape: tuple[int, ...]
    kind: type | None = None
    """The argument's class."""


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


class Overlap(NamedTuple):
    """How the programs of a root nest stand to one array that they write, and to another that they touch."""

    root: int
    written: int
    other: int
    axes: tuple[tuple[int, int] | None, ...]
    """For each parallel axis, the root's first: the axis of each array at which its programs have their own index."""
    is_same_subscript: bool
    """Whether the other array is touched only at subscripts at which the first is written."""
    location: SourceLocation

    @property
    def allows_same_view(self) -> bool:
        """Whether no two programs meet if both arrays are one view."""
        return self.is_same_subscript or all(pair is not None and pair[0] == pair[1] for pair in self.axes)


@dataclass(frozen=True, eq=False)
class Interface:
    """What a launch needs to know of a trace. An export holds no more of it."""

    name: str
    parameters: tuple[Parameter, ...]
    """The arguments, flattened depth-first, and then the scratch arrays."""
    conditions: Conditions
    overlaps: tuple[Overlap, ...]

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
    """Each (parameter, axis or None) whose run-time value guides the planner, as one that feeds an extent does."""
    digest: str
    """A hash of everything that reaches the IR."""
    operations: Sequence[Operation]
    types: Mapping[int, ValueType]
    automatic: tuple[Automatic, ...]
    """The sizes left to the planner, in source order. Reproducible mode has fixed the others."""
    precise: bool
    reproducible: bool | str
    probe: "Probe | None"
    """For a kernel whose subscripts do not plainly keep its programs apart."""
    kinds: Mapping[int, type | None]
    """The classes of the array arguments that the body asked for."""
    has_effect: bool
    """False if it loads, and neither stores nor prints."""
    written_out: tuple[str, tuple[int, ...], tuple[Remark, ...]] | None = None
    """In place of operations: a module of Tile IR, its argument for each parameter, and the remarks of its making."""

    def check(self, values: Values) -> None:
        """Also raise a RaceError if two programs can be seen to touch one element."""
        super().check(values)
        if self.probe is not None:
            self.probe.check([*values, *self.scratch_shapes(values)])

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
