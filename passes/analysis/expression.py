"""What one loop evaluates: its inline ops, and how each read moves through memory as the loop's axes advance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from tilemlir.passes.analysis.nodes import Elementwise, Gather, Iota, Load, Node, Reindex, Reshape, Value, Write
from tilemlir.passes.analysis.operations import instructions
from tilemlir.passes.analysis.readers import is_inline

Slope = tuple[int | None, ...]
"""How far a coordinate moves for one step along each axis of the loop. None is by no fixed amount."""
Slopes = tuple[Slope, ...]
"""One slope for each axis of a tile or an array."""


class Access(NamedTuple):
    source: Value
    """An array, or a tile with a snapshot."""
    node: Node | None
    """The load or store of an array."""
    slopes: Slopes
    exact: bool
    """Whether the slopes hold at every position. Past a reshape or an index tile they are a guide."""

    def moves(self, axis: int) -> bool:
        return any(slope[axis] != 0 for slope in self.slopes)

    def step(self, axis: int, unit_axes: Sequence[int]) -> int | None:
        """The address step along a loop axis where that is 0, 1 or -1, given the source axes of stride 1."""
        moving = [(number, slope[axis]) for number, slope in enumerate(self.slopes) if slope[axis] != 0]
        if not moving:
            return 0
        number, amount = moving[0]
        return amount if len(moving) == 1 and number in unit_axes and amount in (1, -1) else None


def identity(rank: int) -> Slopes:
    return tuple(tuple(int(row == column) for column in range(rank)) for row in range(rank))


def reshaped_axes(source: Sequence[int], result: Sequence[int]) -> tuple[int, int]:
    """How many axes a reshape keeps at the front, and how many at the back."""
    most = min(len(source), len(result))
    front = next((axis for axis in range(most) if source[axis] != result[axis]), most)
    back = next((axis for axis in range(most - front) if source[-1 - axis] != result[-1 - axis]), most - front)
    return front, back


@dataclass
class Expression:
    rank: int
    inline: Callable[[Value], bool] = is_inline
    operations: list[tuple[Node, Slopes]] = field(default_factory=list)
    reads: list[Access] = field(default_factory=list)
    writes: list[Access] = field(default_factory=list)
    _seen: set[tuple[Value, Slopes, bool]] = field(default_factory=set)

    def read(self, value: Value, slopes: Slopes | None = None, exact: bool = True) -> None:
        slopes = identity(self.rank) if slopes is None else slopes
        if not value.shape or (value, slopes, exact) in self._seen:
            return
        self._seen.add((value, slopes, exact))
        if value.node is not None and self.inline(value):
            self._evaluate(value.node, slopes, exact)
        else:
            self.reads.append(Access(value, None, slopes, exact))

    def run(self, node: Node) -> None:
        """Add a sink that works over the loop's own domain: a store, or an op whose result is kept."""
        slopes = identity(self.rank)
        if not isinstance(node, Write):
            self._seen.add((node.result, slopes, True))
            self._evaluate(node, slopes, True)
            return
        self.read(node.operands[1])
        self.read(node.operands[2])
        self.writes.append(Access(node.operands[0], node, *self._subscripted(node, slopes, True)))

    @property
    def instructions(self) -> int:
        """Roughly, for one packet."""
        return sum(instructions(node) for node, _ in self.operations) + len(self.reads) + len(self.writes)

    def index_slope(self, value: Value, slopes: Slopes) -> Slope:
        """The slope of an index tile's values."""
        return self._index_slope(value, slopes, 8)

    def _evaluate(self, node: Node, slopes: Slopes, exact: bool) -> None:
        if isinstance(node, Load):
            self.read(node.operands[1], slopes, exact)
            self.reads.append(Access(node.operands[0], node, *self._subscripted(node, slopes, exact)))
        elif isinstance(node, Reindex):
            self.read(node.operands[0], *self._subscripted(node, slopes, exact))
        elif isinstance(node, Gather):
            self.operations.append((node, slopes))
            self.read(node.operands[0], self._subscripted(node, slopes, exact)[0], False)
        elif isinstance(node, Reshape):
            self.read(node.operands[0], self._reshaped(node, slopes), False)
        elif not isinstance(node, Iota):
            self.operations.append((node, slopes))
            for operand in node.operands:
                self.read(operand, slopes, exact)

    def _subscripted(self, node: Node, slopes: Slopes, exact: bool) -> tuple[Slopes, bool]:
        assert node.subscript
        rows = []
        for index, axis, step in zip(node.subscript.indices, node.subscript.axes, node.subscript.steps, strict=True):
            row = self._still if axis < 0 else _scaled(slopes[axis], step)
            if isinstance(index, Value) and index.shape:
                self.read(index, slopes, exact)
                row, exact = _sum(row, self.index_slope(index, slopes)), False
            rows.append(row)
        return tuple(rows), exact

    @property
    def _still(self) -> Slope:
        return (0,) * self.rank

    def _index_slope(self, value: Value, slopes: Slopes, depth: int) -> Slope:
        node = value.node
        if not value.shape:
            return self._still
        if node is None or depth == 0 or not self.inline(value):
            return self._irregular(slopes)
        if isinstance(node, Iota):
            return slopes[0]
        if isinstance(node, Reindex):
            return self._index_slope(node.operands[0], self._subscripted(node, slopes, False)[0], depth)
        if not isinstance(node, Elementwise):
            return self._irregular(slopes)
        parts = [self._index_slope(operand, slopes, depth - 1) for operand in node.operands]
        if node.name in ("arith.addi", "arith.subi"):
            return _sum(parts[0], _scaled(parts[1], 1 if node.name == "arith.addi" else -1))
        return self._irregular(parts)

    def _irregular(self, slopes: Sequence[Slope]) -> Slope:
        return tuple(None if any(slope[axis] != 0 for slope in slopes) else 0 for axis in range(self.rank))

    def _reshaped(self, node: Node, slopes: Slopes) -> Slopes:
        source, result = node.operands[0].shape, node.shape
        front, back = reshaped_axes(source, result)
        flat = self._still
        for axis in range(front, len(result) - back):
            flat = _sum(flat, _scaled(slopes[axis], prod(result[axis + 1 : len(result) - back])))
        # Within a packet, only the innermost of the new axes moves, leaving aside those that repeat an element.
        middle, view = range(front, len(source) - back), node.operands[0].node
        walked = view.subscript.axes if isinstance(view, Reindex) and self.inline(view.result) else middle
        innermost = max((axis for axis in middle if source[axis] > 1 and axis in walked), default=-1)
        rows = [flat if axis == innermost else self._still for axis in middle]
        return (*slopes[:front], *rows, *slopes[len(result) - back :])


def _scaled(slope: Slope, factor: int) -> Slope:
    return slope if factor == 1 else tuple(None if each is None else each * factor for each in slope)


def _sum(first: Slope, second: Slope) -> Slope:
    return tuple(None if a is None or b is None else a + b for a, b in zip(first, second, strict=True))
