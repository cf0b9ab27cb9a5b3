"""Says what one part of a tile is made from, for the passes that compute a tile piece by piece.

Rows 8 to 16 of `exp(x - max(x, axis=1))` need those rows of `x`. Its columns 8 to 16 need those columns of `x`, and
the whole of the maximum.
"""

from collections.abc import Callable, Iterable
from math import prod
from typing import NamedTuple

from tilemlir.passes.analysis.expression import reshaped_axes
from tilemlir.passes.analysis.graph import static_length
from tilemlir.passes.analysis.nodes import (
    ArrayAccess,
    Constant,
    Elementwise,
    For,
    Gather,
    If,
    Iota,
    Mma,
    Node,
    Reduce,
    Reindex,
    Reshape,
    Sort,
    Value,
)


class Cut(NamedTuple):
    """Piece p has the positions from `p * size` of one axis."""

    axis: int
    size: int
    drops: bool = False
    """Whether pieces of one position lose the axis."""


Part = tuple[Value, Cut | None]
"""One piece of a tile, or with None a whole value."""


def parts_behind(wanted: Iterable[Part], anchor: Node, is_given: Callable[[Value, Cut | None], bool]) -> set[Part]:
    """All that must be at hand to build the wanted parts where `anchor` stands, as far back as the given ones."""
    found: set[Part] = set()
    stack = list(wanted)
    while stack:
        if (part := stack.pop()) not in found:
            found.add(part)
            if not is_given(*part):
                stack += sources(*part, anchor) or ([(part[0], None)] if part[1] and not is_made(part[0]) else [])
    return found


def is_made(value: Value) -> bool:
    return isinstance(value.node, Constant) and value.node.attribute("value").is_splat


def sources(value: Value, cut: Cut | None, anchor: Node) -> list[Part] | None:
    """What a part is computed from. None where it can only be picked out of the whole tile."""
    node = value.node or value.block.owner
    if isinstance(node, For | If):
        is_before_nest = cut is not None and node.root is not anchor.root
        return None if node.holds(anchor) or _has_effects(node) or is_before_nest else _of_control(node, value, cut)
    if value.node is None or node is None or node.has_effect or (cuts := operand_cuts(node, cut)) is None:
        return None
    inner = [each for block in node.blocks for op in block.nodes for each in op.operands if each.block is not block]
    return [*zip(node.operands, cuts, strict=True), *((each, None) for each in inner)]


def _has_effects(node: Node) -> bool:
    return node.has_effect or any(_has_effects(each) for block in node.blocks for each in block.nodes)


def _of_control(node: For | If, value: Value, cut: Cut | None) -> list[Part]:
    if isinstance(node, If):
        return [(node.condition, None), *((block.yields[node.results.index(value)], cut) for block in node.blocks)]
    needed: list[Part] = [(each, None) for each in node.operands[:3]]
    if node.until is not None:
        needed.append((node.carries[node.until], None))
    if value is node.counter:
        return needed
    number = (node.results if value.node else node.carries).index(value)
    return [*needed, *((each[number], cut) for each in (node.initial, node.carries, node.body.yields))]


def operand_cuts(node: Node, cut: Cut | None) -> list[Cut | None] | None:
    """For a piece of an op's result, or of what it writes: the piece of each operand."""
    if cut is None:
        return [None] * len(node.operands)
    cuts = [cut if each.shape else None for each in node.operands]
    if isinstance(node, Elementwise | Iota | ArrayAccess):
        return cuts
    if isinstance(node, Reindex | Gather):
        axis = axis_in_place(node, cut.axis)
        return [None if axis is None else cut._replace(axis=axis), *cuts[1:]]
    if isinstance(node, Reshape):
        source = _before_reshape(node, cut)
        return source and [source, *cuts[1:]]
    if isinstance(node, Reduce):
        kept = [axis for axis in range(len(node.shape)) if axis not in node.axes]
        return [*[cut._replace(axis=kept[cut.axis])] * len(node.tiles), *cuts[len(node.tiles) :]]
    if isinstance(node, Mma) and not (cut.drops and cut.axis >= len(node.shape) - 2):
        rows = len(node.shape) - 2
        return [None if cut.axis == rows + 1 else cut, None if cut.axis == rows else cut, *cuts[2:]]
    return cuts if isinstance(node, Sort) and cut.axis < len(node.shape) - 1 else None


def axis_in_place(node: Reindex | Gather, axis: int) -> int | None:
    """The axis of a view's source whose position p is read at position p of the result's `axis`."""
    subscript = node.subscript
    walking = [number for number, each in enumerate(subscript.axes) if each == axis]
    if len(walking) != 1:
        return None
    start = subscript.indices[walking[0]]
    is_from_zero = (start if isinstance(start, int) else start.constant) == 0 and subscript.steps[walking[0]] == 1
    source, result = node.source, node.result
    lengths = [static_length(each.shape[at], each.lengths[at]) for each, at in ((source, walking[0]), (result, axis))]
    is_alike = None not in lengths or node.source.lengths[walking[0]] is node.result.lengths[axis]
    return walking[0] if is_from_zero and is_alike else None


def _before_reshape(node: Reshape, cut: Cut) -> Cut | None:
    source, result = node.source.shape, node.shape
    front, back = reshaped_axes(source, result)
    if cut.axis < front or cut.axis >= len(result) - back:
        return cut if cut.axis < front else cut._replace(axis=cut.axis + len(source) - len(result))
    if cut.axis > front or cut.drops or front >= len(source) - back:
        return None
    elements = cut.size * prod(result[front + 1 : len(result) - back])
    size, rest = divmod(elements, max(1, prod(source[front + 1 : len(source) - back])))
    return None if rest else Cut(front, size)
