"""How an index tile changes along one of its axes, which decides the copies that can fetch what it selects.

For a range `n` of 64 that starts at a multiple of 64:

    n.index          Walk(WHOLE, 1, 64)     one box of 64 rows
    n.index // 8     Walk(WHOLE, 8, 8)      one box of 8 rows, each of which is read 8 times
    n.index % 16     Walk(16, 1, 16)        four boxes of 16 rows
    table[n.index]   Walk(1, 0, 1)          each row by itself
"""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from tilemlir.passes.analysis.divisors import known_divisor
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Elementwise, Iota, Load, Reindex, Value, splat_of
from tilemlir.passes.analysis.parts import axis_in_place

WHOLE = 1 << 30
_DEEPEST = 24


class Walk(NamedTuple):
    """Position p of each run of `period` positions holds the run's first value plus `p // repeat`."""

    period: int
    """A power of two."""
    repeat: int
    """A power of two, or 0 if the value is the same throughout a run."""
    divisor: int
    """Of the first value of each run."""

    @property
    def steady(self) -> int:
        """The length of the runs in which the value does not change."""
        return self.repeat or self.period

    def within(self, period: int) -> "Walk":
        """The same, in runs that may be shorter."""
        if period >= self.period or not self.repeat:
            return self._replace(period=min(period, self.period))
        if period <= self.repeat:
            return Walk(period, 0, 1)
        return Walk(period, self.repeat, gcd(self.divisor, period // self.repeat))

    def plus(self, other: "Walk") -> "Walk":
        if self.repeat and other.repeat:
            return Walk(min(self.steady, other.steady), 0, 1)
        one, other = self.within(other.period), other.within(self.period)
        return Walk(one.period, one.repeat or other.repeat, gcd(one.divisor, other.divisor))


def walks_along(graph: Graph, load: Load, axis: int) -> list[Walk]:
    """For each axis of the array: how its coordinate changes along an axis of the loaded tile."""
    walks = []
    for start, own, step in zip(load.indices, load.subscript.axes, load.subscript.steps, strict=True):
        walk = _walk(graph, start, axis, _DEEPEST)
        if own == axis and step:
            walk = walk.plus(Walk(WHOLE, 1, 0) if step == 1 else Walk(1, 0, step))
        elif own >= 0:
            walk = walk.plus(Walk(WHOLE, 0, step))
        walks.append(walk)
    return walks


def _walk(graph: Graph, value: Value, axis: int | None, depth: int) -> Walk:
    """With no axis, only the divisor says anything: it is that of every element."""
    node = value.node
    if not value.shape:
        return Walk(WHOLE, 0, known_divisor(graph, value, 16))
    if isinstance(node, Iota):
        return Walk(WHOLE, 0, 1) if axis is None else Walk(WHOLE, 1, 0)
    unknown = Walk(WHOLE if axis is None else 1, 0, 1)
    if isinstance(node, Reindex) and depth:
        subscript = node.subscript
        moving = [number for number, each in enumerate(subscript.axes) if each == axis and subscript.steps[number]]
        if not moving:
            return _walk(graph, node.source, None, depth - 1)
        is_in_place = axis is not None and axis_in_place(node, axis) is not None
        return _walk(graph, node.source, moving[0], depth - 1) if is_in_place else unknown
    if isinstance(node, Load) and axis is not None and depth and not node.fill.shape:
        parts = [_walk(graph, each, axis, depth // 2) for each in node.indices]
        return unknown if axis in node.subscript.axes else Walk(min(each.steady for each in parts), 0, 1)
    if isinstance(node, Elementwise) and depth:
        return (
            _computed(node, [_walk(graph, each, axis, depth - 2) for each in node.operands]) if depth > 1 else unknown
        )
    return unknown


def _computed(node: Elementwise, parts: Sequence[Walk]) -> Walk:
    first, number, steady = parts[0], splat_of(node.operands[-1]), min(each.steady for each in parts)
    if node.result.element != "i64":
        return Walk(steady, 0, 1)
    if node.name == "arith.addi" or (node.name == "arith.subi" and not parts[1].repeat):
        return first.plus(parts[1])
    if node.name == "arith.muli" and not any(each.repeat for each in parts):
        return Walk(steady, 0, first.divisor * parts[1].divisor)
    if first.repeat and isinstance(number, int) and node.name == "arith.shrsi" and 0 <= number < 20:
        if first.divisor % (1 << number) == 0 and first.repeat << number < first.period:
            return Walk(first.period, first.repeat << number, first.divisor >> number)
        return Walk(min(first.period, gcd(first.divisor, 1 << number) * first.repeat), 0, 1)
    if (
        first.repeat
        and isinstance(number, int)
        and node.name == "arith.andi"
        and number >= 0
        and not number & number + 1
    ):
        common = gcd(first.divisor, number + 1)
        walk = first.within(common * first.repeat)
        return walk._replace(divisor=gcd(walk.divisor, common))
    return Walk(steady, 0, 1)
