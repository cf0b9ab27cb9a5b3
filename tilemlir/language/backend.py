"""The primitives that the language is made of. One back end records them, and another evaluates them with NumPy.

The language has already checked, converted and broadcast the operands, so a back end decides nothing. These go through
`Backend.apply`, with the attributes in brackets:

- add sub mul div floordiv mod pow neg abs max min and or xor not shl shr fma, eq ne lt le gt ge, select, cast, bitcast,
  exp exp2 log log2 sqrt rsqrt tanh sigmoid erf sin cos floor ceil round. An operand is a scalar or has the result's
  shape. Only select, cast and bitcast see floats of 16 bits or fewer, or four-bit integers. A bitcast keeps the
  width.
- iota; reindex source [axes, steps, offsets]; reshape source; sort keys; mma a, b, acc [order, tf32].
  The order is None, "strict", "native" or "hopper".
- expect value, typical; print *values [pieces].
- gather source, *indices [axes, steps]; load fill, *indices [array, axes, steps]; store and atomic_add, atomic_max,
  atomic_min value, mask, *indices [array, axes, steps]. The array is the number of a parameter. An atomic
  gives the old values.

Each means what the Tile op of that name means.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from tilemlir.dtypes import DType
    from tilemlir.language.conditions import Number
    from tilemlir.language.record import Size
    from tilemlir.language.values import Axes, Tile

Handle = Any
"""What a back end keeps for a value."""

MATH = frozenset(("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "tanh", "sigmoid", "erf", "sin", "cos"))
COMPARISONS = frozenset(("eq", "ne", "lt", "le", "gt", "ge"))
ELEMENTWISE = frozenset(
    (
        *("add", "sub", "mul", "div", "floordiv", "mod", "pow", "neg", "abs", "max", "min", "fma"),
        *("and", "or", "xor", "not", "shl", "shr", "select", "cast", "bitcast", "floor", "ceil", "round"),
        *MATH,
        *COMPARISONS,
    )
)
WRITES = frozenset(("store", "atomic_add", "atomic_max", "atomic_min"))


class Dimension(NamedTuple):
    """One axis of a nest. With no size each trip gets an index, and with one a start and a length."""

    extent: Tile
    size: Size | None


class Reduction(NamedTuple):
    axes: tuple[int, ...]
    policy: str
    identity: tuple[Number, ...] | None


class Loop(Protocol):
    def trips(self) -> Iterator[tuple[list[tuple[Handle, ...]], list[Handle]]]:
        """For each run of the body: its place along each dimension, and the carries."""

    def advance(self, carries: Sequence[Tile]) -> None:
        """End one run of the body."""

    def discard(self) -> None:
        """Forget the loop, in the middle of its body. Only tracing does this, to try other types for the carries."""

    def finish(self) -> list[Handle]: ...


class Branch(Protocol):
    def enter(self, side: bool) -> bool:
        """Go to the end of one side, and say whether that side is to be run. If so, `leave` follows."""

    def leave(self, results: Sequence[Tile]) -> None: ...

    def finish(self) -> list[Handle]: ...


class Backend(Protocol):
    def constant(self, value: Number, dtype: DType) -> Handle:
        """A scalar. A float is rounded to the dtype, and an integer is within its range."""

    def launch_value(self, node: int) -> Handle: ...

    def apply(
        self, name: str, operands: Sequence[Tile], dtype: DType | None, axes: Axes, attributes: tuple[Any, ...]
    ) -> Handle:
        """One primitive, whose result has that dtype and those axes. With no dtype it has no result."""

    def reduce(
        self,
        tiles: Sequence[Tile],
        seeds: Sequence[Tile],
        reduction: Reduction,
        combine: Callable[[list[Handle], list[Handle]], list[Tile]],
    ) -> list[Handle]: ...

    def loop(self, kind: str, dimensions: Sequence[Dimension], initial: Sequence[Tile]) -> Loop:
        """A "parallel", "serial" or "pipeline" nest. The last dimension moves fastest.

        An "until" nest is a serial one in which no trip starts while the first carry is true.
        """

    def branch(self, condition: Tile) -> Branch: ...

    def contents(self, tile: Tile) -> Any:
        """The numbers in a tile as a NumPy array, or None if they are not known yet."""
