"""Index patterns: integer tiles such as `k.index // 2` and `k.index % 8 * 4`.

A CPU never keeps one. Evaluated at a packet that starts on a multiple of its period, it is a scalar plus a constant in
each lane, so that an array which it indexes is read by a load and a shuffle.
"""

from typing import NamedTuple

from tilemlir.passes.analysis.divisors import known_divisor
from tilemlir.passes.analysis.graph import Graph, static_length
from tilemlir.passes.analysis.nodes import Constant, For, Iota, Node, Range, Reindex, Size, Value, splat_of
from tilemlir.passes.analysis.readers import is_inline

_BY_A_CONSTANT = ("arith.shrsi", "arith.shli", "arith.andi", "arith.muli", "arith.minui", "arith.subi")
_CASTS = ("arith.trunci", "arith.extsi", "arith.extui")
_DEEPEST = 14


def is_computed(value: Value) -> bool:
    """Whether a tile is evaluated where it is read, and has no snapshot."""
    return is_inline(value) or is_pattern(value)


def is_pattern(value: Value) -> bool:
    return bool(value.shape) and value.element[0] == "i" and _is_pattern(value.node, _DEEPEST)


def _is_pattern(node: Node | None, depth: int) -> bool:
    if node is None or not depth or node.fuse == "join":
        return False
    if isinstance(node, Iota):
        return True
    if isinstance(node, Reindex) or node.name in _CASTS:
        return bool(node.operands[0].shape) and _is_pattern(node.operands[0].node, depth - 1)
    if node.name == "arith.addi":
        moving = [each for each in node.operands if _scalar_of(each) is None]
        if len(moving) > 1 and sum(size != 1 for size in map(static_length, node.shape, node.lengths)) > 1:
            return False
        return bool(moving) and all(_is_pattern(each.node, depth - len(moving)) for each in moving)
    return (
        node.name in _BY_A_CONSTANT
        and splat_of(node.operands[1]) is not None
        and _is_pattern(node.operands[0].node, depth - 1)
    )


def _scalar_of(tile: Value) -> Node | None:
    """The op that fills a tile with one number, if one does."""
    node = tile.node
    is_filled = isinstance(node, Reindex) and not node.operands[0].shape
    return node if is_filled or (isinstance(node, Constant) and splat_of(tile) is not None) else None


class Division(NamedTuple):
    """`(start + iota) // divisor`, or its remainder."""

    start: Value | None
    divisor: int

    def is_whole_in(self, graph: Graph, width: int) -> bool:
        """Whether no packet straddles a multiple of the divisor."""
        return self.divisor % width == 0 and (self.start is None or known_divisor(graph, self.start, 16) % width == 0)


def quotient_of(index: Value) -> Division | None:
    """Of an index tile that is a view of one, with a power of two for its divisor."""
    node = _behind_views(index)
    if node is None or node.name != "arith.shrsi" or (amount := splat_of(node.operands[1])) is None:
        return None
    return _division(node.operands[0], 1 << min(max(int(amount), 0), 32))


def remainder_of(index: Value) -> Division | None:
    node = _behind_views(index)
    if (
        node is None
        or node.name != "arith.andi"
        or (mask := int(splat_of(node.operands[1]) or 0)) < 1
        or mask & mask + 1
    ):
        return None
    return _division(node.operands[0], mask + 1)


def _behind_views(index: Value) -> Node | None:
    while isinstance(index.node, Reindex) and index.node.operands[0].shape:
        if any(step not in (0, 1) for step in index.node.subscript.steps):
            return None
        index = index.node.operands[0]
    return index.node if is_pattern(index) else None


def _division(dividend: Value, divisor: int) -> Division | None:
    counted = _behind_views(dividend)
    if isinstance(counted, Iota):
        return Division(None, divisor)
    if counted is None or counted.name != "arith.addi":
        return None
    parts = [each.node for each in counted.operands]
    starts = [each.operands[0] for each in parts if isinstance(each, Reindex) and not each.operands[0].shape]
    return Division(starts[0], divisor) if starts and any(isinstance(each, Iota) for each in parts) else None


def repeats_neighbours(index: Value) -> bool:
    """Whether it is such a quotient, and the lowering can tell that its packets start on multiples of their width."""
    if (quotient := quotient_of(index)) is None or (start := quotient.start) is None:
        return quotient is not None
    if not isinstance(start.node, Range):
        return start.constant is not None
    size, number = start.node.operands[1:3]
    return isinstance(number.block.owner, For) and (isinstance(size.node, Size) or size.constant is not None)
