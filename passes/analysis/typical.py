"""Guesses the run-time integers of a kernel from its size hints. A guess guides choices and never proves anything."""

import operator
from collections.abc import Callable
from math import ceil

from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import (
    ArrayAccess,
    Count,
    Dim,
    Expect,
    For,
    Load,
    Loop,
    Node,
    Parallel,
    Range,
    Reindex,
    Size,
    Value,
    Workers,
    splat_of,
)

# The guess for a number of which nothing is known.
_UNKNOWN = 256.0
_MOST_FOLLOWED = 200
_CASTS = ("arith.extsi", "arith.extui", "arith.trunci")

_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.divsi": lambda a, b: max(a / b, min(a, 1)) if b else 0,
    "arith.divui": lambda a, b: max(a / b, min(a, 1)) if b else 0,
    "arith.shrsi": lambda a, b: max(a / 2 ** min(max(b, 0), 63), min(a, 1)),
    "arith.remsi": lambda a, b: min(a, b / 2),
    "arith.remui": lambda a, b: min(a, b / 2),
}


class Typical:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._known: dict[Value, float] = {}

    def length(self, size: int, length: Value | None) -> float:
        return size if length is None else min(size, max(0.0, self.of(length)))

    def of(self, value: Value, depth: int = 32) -> float:
        if value.constant is not None:
            return value.constant
        if value not in self._known:
            self._known[value] = self._guess(value, depth - 1) if depth else _UNKNOWN
        return self._known[value]

    def _guess(self, value: Value, depth: int) -> float:
        node = value.node
        if node is None:
            return self._argument(value, depth)
        if isinstance(node, Dim):
            return typical_extent(node.array, node.axis) or _UNKNOWN
        if isinstance(node, Expect):
            return self.of(node.operands[1], depth) / node.per
        if isinstance(node, Load):
            return self._loaded(node, depth)
        if node.name == "arith.subi" and (gap := self._between_offsets(node, depth)):
            return gap
        if isinstance(node, Workers):
            return 1  # Sizes that are balanced over the workers then stay what the planner priced.
        if isinstance(node, Size):
            return self.graph.sizes[node.id] if self.graph.sizes else 1
        if isinstance(node, Count | Range):
            extent, size = max(0.0, self.of(node.operands[0], depth)), max(1.0, self.of(node.operands[1], depth))
            count = ceil(extent / size)
            if isinstance(node, Count):
                return count
            return size * max(0, count - 1) / 2 if value is node.result else extent / max(1, count)
        if node.name in _ARITHMETIC:
            return _ARITHMETIC[node.name](*(self.of(each, depth) for each in node.operands))
        if node.name == "arith.select":
            return max(self.of(each, depth) for each in node.operands[1:])
        if node.name in ("arith.extsi", "arith.trunci"):
            return self.of(node.operands[0], depth)
        return 0 if node.name == "arith.extui" and node.operands[0].element == "i1" else _UNKNOWN

    def _argument(self, value: Value, depth: int) -> float:
        owner, number = value.block.owner, value.block.arguments.index(value)
        if owner is None:
            return (value.typical[0] if value.typical else 0) or _UNKNOWN
        if isinstance(owner, Parallel):
            return max(0.0, self.of(owner.operands[number], depth) - 1) / 2
        return (
            max(0.0, self.of(owner.operands[1], depth) - 1) / 2 if isinstance(owner, For) and not number else _UNKNOWN
        )

    def _loaded(self, load: Load, depth: int) -> float:
        """A loaded integer is taken to reach half way along the arrays that it indexes.

        One that is added to another loaded integer is the length of one segment.
        """
        reach, is_segment = _reach(load.result)
        return max(1, reach / (self._segments(load, depth) if is_segment else 2)) if reach else _UNKNOWN

    def _between_offsets(self, difference: Node, depth: int) -> float:
        """Offsets such as `offsets[e + 1] - offsets[e]` cut an axis into segments. 0 for any other difference."""
        end, start = map(_load_behind, difference.operands)
        if not end or not start:
            return 0
        reach = max(_reach(load.result)[0] for load in (end, start))
        return max(1, reach / min(self._segments(load, depth) for load in (end, start))) if reach else _UNKNOWN

    def _segments(self, load: Load, depth: int) -> float:
        """How many entries a table has, or the index takes. Offsets are often a power of two and one more, which lies
        at the foot of a size class."""
        moving = [(axis, index) for axis, index in enumerate(load.indices) if index.constant is None]
        if not moving or not load.array.array:
            return 1
        axis, index = moving[-1]
        entries = load.array.array.extents[axis] or (typical_extent(load.array, axis) or _UNKNOWN) / 2
        taken = 2 * self.of(index, depth) + 1 if _is_an_index(index) else entries
        return max(1, min(entries, taken))


def _is_an_index(value: Value) -> bool:
    return value.node is None and isinstance(value.block.owner, Loop) and value in value.block.owner.indices


def typical_extent(array: Value, axis: int) -> int:
    """0 where there is no hint."""
    assert array.array
    known = array.array.extents[axis]
    return known if known is not None else array.typical[axis] if array.typical else 0


def _load_behind(value: Value) -> Load | None:
    while value.node and (value.node.name in _CASTS or _clamps(value.node)):
        value = next(each for each in value.node.operands if each.constant is None)
    return value.node if isinstance(value.node, Load) else None


def _clamps(node: Node) -> bool:
    return node.name in ("arith.minsi", "arith.maxsi") and any(each.constant is None for each in node.operands)


def _reach(loaded: Value) -> tuple[float, bool]:
    """The least value at which it would leave an array that it indexes, and whether a loaded offset is added first."""
    found, seen, stack = [], {loaded}, [(loaded, 1.0, False)]
    while stack and len(seen) < _MOST_FOLLOWED:
        value, scale, is_shifted = stack.pop()
        for user in value.users:
            if isinstance(user, ArrayAccess):
                extents = (typical_extent(user.array, axis) for axis, each in enumerate(user.indices) if each is value)
                found += [(extent * scale, is_shifted) for extent in extents if extent]
            for result, factor in _carried(user, value):
                if result not in seen:
                    seen.add(result)
                    adds = user.name == "arith.addi" and value.node is not None and _load_behind(value) is None
                    stack.append(
                        (result, scale * factor, is_shifted or (adds and any(map(_load_behind, user.operands))))
                    )
    return min(found, default=(0, False))


def _carried(user: Node, value: Value) -> list[tuple[Value, float]]:
    """The values that grow with `value`, each with how much `value` grows for one step of it."""
    number = splat_of(user.operands[-1])
    if isinstance(user, Loop):
        return [(index, 1) for index, count in zip(user.indices, user.counts, strict=True) if count is value]
    if isinstance(user, Range):
        return [(user.start, 1)] if value is user.extent else []
    if user.name == "arith.shrsi" and number is not None:
        return [(user.result, 2 ** min(max(number, 0), 32))]
    if user.name in ("arith.divsi", "arith.muli") and number and number > 0:
        return [(user.result, number if user.name == "arith.divsi" else 1 / number)]
    differences = (user, *(each.node for each in user.operands))
    if any(each and each.name == "arith.subi" and each.operands[1] is value for each in differences):
        return []  # It cancels, as in the place of a range within its page.
    is_passed = user.name in (*_CASTS, "arith.subi") or isinstance(user, Reindex | Expect)
    if user.name in ("arith.addi", "arith.minsi", "arith.maxsi") or (is_passed and value is user.operands[0]):
        return [(user.result, 1)]
    return []
