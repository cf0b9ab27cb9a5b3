"""Ordered trees. A group of packets is paired up in registers, to one packet of nodes some levels higher."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil

from tilemlir.passes.analysis.nodes import Reduce
from tilemlir.passes.cpu.lowering.evaluator import Evaluator
from tilemlir.passes.cpu.lowering.loops import Carries
from tilemlir.passes.cpu.schedule.forms import Reduction
from tilemlir.passes.cpu.schedule.reductions import group_packets
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.combiners import choose, combine
from tilemlir.passes.lowering.emitter import ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position
from tilemlir.passes.xir.expand_transpose import GROUP_BITS

Level = Callable[[Packet, bool], Carries]
"""Gives the packet of nodes from a position, and is told whether all of those are known to exist."""
Group = Callable[[Packet, Packet], object]
"""Takes the first node of a group, and how many it has."""


class Tree:
    def __init__(self, ev: Evaluator, node: Reduce, form: Reduction, width: int, column: Position = ()) -> None:
        """`column` is its place in snapshots that hold several trees side by side."""
        self.ev, self.emit, self.node, self.width, self.column = ev, ev.emit, node, width, column
        self.buffers = [ev.buffers[each] for each in form.levels]
        self.packets = group_packets(width)
        self.near = min(width, GROUP_BITS // 8 // max(each.itemsize for each in node.results))
        """Shuffles are cheapest within each run of this many lanes."""

    def write(self, first: Packet, nodes: Carries) -> None:
        for buffer, packet in zip(self.buffers, nodes, strict=True):
            buffer.write([self.emit.lanes(first, self.width), *self.column], packet, Mask())

    def read(self, first: Packet, _: bool = True) -> Carries:
        return [each.read([self.emit.lanes(first, self.width), *self.column], Mask()) for each in self.buffers]

    def root(self, level: Level, count: Packet, most: int) -> Carries:
        """Of `count` nodes, which are at most `most`. It is of no use if there are none."""
        most = most if count.constant is None else count.constant
        if most <= 1:
            return [self.emit.extract(each, 0) for each in level(ZERO, False)] if self.width > 1 else level(ZERO, False)
        if most > self.packets * self.width:
            self.each_group(count, partial(self.climb, level))
            return self.root_above(self.read, count, most)
        nodes, _ = self._group(level, ZERO, count, most, min(self.packets, 1 << (most - 1).bit_length()))
        return self.root_above(lambda *_: nodes, count, most)

    def root_above(self, level: Level, count: Packet, most: int) -> Carries:
        """`level` has what the groups of those nodes gave."""
        higher = self.emit.quotient(self.emit.add(count, index(self.packets - 1)), self.packets)
        return self.root(level, higher, ceil(most / self.packets))

    def each_group(self, count: Packet, visit: Group) -> None:
        emit, size = self.emit, self.packets * self.width

        def group(first: Packet, count: Packet) -> Carries:
            visit(first, count)
            return []

        whole = emit.round_down(count, size)
        emit.loop(ZERO, whole, size, (), lambda first, _: group(first, index(size)))
        emit.branch(emit.compare("slt", whole, count), lambda: group(whole, emit.subtract(count, whole)))

    def climb(self, level: Level, first: Packet, count: Packet) -> None:
        """Writes the nodes above a group, where none is still to be read."""
        most = self.packets * self.width if count.constant is None else count.constant
        self.write(self.emit.quotient(first, self.packets), self._group(level, first, count, most, self.packets)[0])

    def _group(
        self, level: Level, first: Packet, count: Packet, most: int, packets: int, start: int = 0
    ) -> tuple[Carries, Sequence[int]]:
        """The nodes over some packets from `first + start`, and each one's first leaf. `count` exist from `first`."""
        emit, width = self.emit, self.width
        if packets == 1:
            is_whole = (count.constant or 0) >= start + width
            return level(emit.add(first, index(start)), is_whole), range(start, start + width)
        half = packets // 2 * width
        low, leaves = self._group(level, first, count, most, packets // 2, start)
        high = self._group(level, first, count, most, packets // 2, start + half)[0] if start + half < most else low
        leaves, sides = [*leaves, *(each + half for each in leaves)], self._siblings(packets)
        left_leaves, right_leaves = ([leaves[pick] for pick in picks] for picks in sides)
        if width > 1:
            low, high = ([emit.shuffle(*pair, picks) for pair in zip(low, high, strict=True)] for picks in sides)
        if min(right_leaves) >= most:
            return low, left_leaves
        parents = combine(self.ev, self.node, low, high)
        if count.constant is None or any(a < most <= b for a, b in zip(left_leaves, right_leaves, strict=True)):
            # An odd last node moves up unchanged.
            firsts = Packet("i32", None, tuple(right_leaves) if width > 1 else right_leaves[0])
            has_right = emit.compare("slt", firsts, emit.apply("arith.trunci", count, element="i32"))
            parents = choose(emit, has_right, parents, low)
        return parents, left_leaves

    def _siblings(self, packets: int) -> list[list[int]]:
        """Where the left and the right children are, in the two halves of a group side by side.

        The first levels keep to runs of near lanes, and the later ones move whole runs. The last leaves all in order.
        """
        width, near = self.width, self.near
        if packets > near:
            sides = (range(side * near, 2 * width, 2 * near) for side in (0, 1))
            return [[run + lane for run in each for lane in range(near)] for each in sides]
        runs = [run + half for run in range(0, width, near) for half in (0, width)]
        return [[run + lane for run in runs for lane in range(side, near, 2)] for side in (0, 1)]
