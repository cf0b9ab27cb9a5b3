"""What a loop over a row does once, before its first packet: it reads what they share, and tests its bounds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.nodes import ArrayAccess, Elementwise, Node, Reindex, Value
from tilemlir.passes.cpu.lowering.evaluator import Evaluator
from tilemlir.passes.cpu.schedule.bounds import HUGE_STEP, Bound, unproven_axes
from tilemlir.passes.cpu.schedule.patterns import is_computed
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ONE, TRUE, ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position


class Walk(NamedTuple):
    """Where a tile is read at the row's position 0, and how far each coordinate moves for each position."""

    origin: Position
    slopes: tuple[int, ...]


class Row:
    def __init__(self, ev: Evaluator, sinks: Sequence[Node | Value], origin: Position, axis: int) -> None:
        """`origin` has 0 on `axis`, along which the row lies. What all its positions share is evaluated here."""
        self.ev, self.emit = ev, ev.emit
        self.accesses: list[tuple[Node, Walk]] = []
        self._seen: set[tuple[Value, Walk]] = set()
        walk = Walk(origin, tuple(int(each == axis) for each in range(len(origin))))
        for sink in sinks:
            if isinstance(sink, Node):
                self._run(sink, walk)
            else:
                self._read(sink, walk)

    def interior(self, start: Packet, stop: Packet) -> tuple[Packet, Packet, frozenset[Bound]]:
        """The positions, in whole packets or up to `stop`, at which the bounds that are returned all hold."""
        emit, width = self.emit, self.emit.width
        lines = list(self._lines())
        low, high = start, stop
        for _, first, slope, extent in lines:
            if slope == 1:
                low = emit.maximum(low, emit.subtract(ZERO, first))
                high = emit.minimum(high, emit.subtract(extent, first))
        if low != start:
            low = emit.round_down(emit.add(emit.minimum(low, stop), index(width - 1)), width)
        if high != stop:
            high = emit.select(emit.compare("eq", high, stop), stop, emit.round_down(emit.maximum(high, ZERO), width))
        # The arithmetic above may wrap, so only this test proves anything.
        holds = emit.compare("slt", low, high) if (low, high) != (start, stop) else TRUE
        for _, first, slope, extent in lines:
            for end in (low, emit.subtract(high, ONE)) if slope else (ZERO,):
                holds = emit.both(holds, emit.compare("ult", emit.add(first, emit.multiply(end, index(slope))), extent))
        settled = {bound for bound, *_ in lines} - {bound for bound, slope, _ in self._slopes() if slope is None}
        return low, emit.select(holds, high, low), frozenset(settled)

    def _slopes(self) -> Iterator[tuple[Bound, int | None, Walk]]:
        for node, walk in self.accesses:
            assert node.subscript
            for axis in unproven_axes(node):
                start, walked = node.subscript.indices[axis], node.subscript.axes[axis]
                assert isinstance(start, Value)
                (slope,) = Expression(1, is_computed).index_slope(start, tuple((each,) for each in walk.slopes))
                if slope is not None and walked >= 0:
                    slope += walk.slopes[walked] * node.subscript.steps[axis]
                yield (node, axis), None if slope is None or abs(slope) >= HUGE_STEP else slope, walk

    def _lines(self) -> Iterator[tuple[Bound, Packet, int, Packet]]:
        """For each bound whose coordinate moves evenly: that at position 0, its slope, and the array's extent."""
        for (node, axis), slope, walk in self._slopes():
            assert node.subscript
            if slope is not None:
                start, walked = node.subscript.indices[axis], node.subscript.axes[axis]
                assert isinstance(start, Value)
                steps = (
                    ZERO if walked < 0 else self.emit.multiply(walk.origin[walked], index(node.subscript.steps[axis]))
                )
                first = self.emit.add(self.ev.at(start, walk.origin, Mask()), steps)
                yield (node, axis), first, slope, self.ev.arrays[node.operands[0]].extents[axis]

    def _read(self, value: Value, walk: Walk) -> None:
        if not value.shape or (value, walk) in self._seen:
            return
        self._seen.add((value, walk))
        if not any(walk.slopes):
            self.ev.at(value, walk.origin, Mask())
        elif value.node and is_computed(value):
            self._run(value.node, walk)

    def _run(self, node: Node, walk: Walk) -> None:
        if isinstance(node, Reindex):
            assert node.subscript
            moves = zip(node.subscript.axes, node.subscript.steps, strict=True)
            slopes = tuple(0 if axis < 0 else step * walk.slopes[axis] for axis, step in moves)
            self._read(node.operands[0], Walk(self.ev.coordinates(node, walk.origin, Mask()), slopes))
        elif isinstance(node, ArrayAccess | Elementwise):
            self.accesses += [(node, walk)] * isinstance(node, ArrayAccess)
            for operand in node.operands:
                self._read(operand, walk)
