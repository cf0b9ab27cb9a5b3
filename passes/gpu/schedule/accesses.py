"""What is known of an array access at compile time: which way it is contiguous, its alignment, and who writes there."""

from tilemlir.passes.analysis.divisors import known_divisor
from tilemlir.passes.analysis.expression import Access, Expression, Slopes
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Node, Reindex, Value
from tilemlir.passes.gpu.schedule.forms import ACCESS_BYTES


class Reading(Expression):
    """An expression in which a read is exact only if no view shifts it."""

    def _subscripted(self, node: Node, slopes: Slopes, exact: bool) -> tuple[Slopes, bool]:
        assert node.subscript
        shifts = isinstance(node, Reindex) and any(node.subscript.indices)
        return super()._subscripted(node, slopes, exact and not shifts)


def followed_axes(access: Access) -> list[int | None] | None:
    """For each axis of a tile that is read in place, the axis of the sweep that it follows, or None for 0."""
    axes: list[int | None] = []
    for slope in access.slopes:
        moving = [axis for axis, amount in enumerate(slope) if amount != 0]
        if len(moving) > 1 or any(slope[axis] != 1 or axis in axes for axis in moving):
            return None
        axes.append(moving[0] if moving else None)
    return axes if access.exact else None


def unit_axes(array: Value) -> list[int]:
    assert array.array
    return [axis for axis, stride in enumerate(array.array.strides) if stride == 1]


def contiguous_axis(access: Access, shape: tuple[int, ...]) -> int | None:
    """The axis of a sweep along which an array access moves to its neighbour."""
    units = unit_axes(access.source)
    return next((axis for axis, size in enumerate(shape) if size > 1 and access.step(axis, units) == 1), None)


def has_scalar_indices(node: Node) -> bool:
    assert node.subscript
    return not any(isinstance(index, Value) and index.shape for index in node.subscript.indices)


def is_aligned(graph: Graph, node: Node, size: int = ACCESS_BYTES) -> bool:
    """Whether every row of an access starts at a multiple of `size` bytes."""
    array = node.operands[0]
    assert array.array and node.subscript
    starts = [node.subscript.indices[axis] for axis in unit_axes(array)]
    return (
        array.array.align >= size
        and len(starts) == 1
        and isinstance(starts[0], Value)
        and known_divisor(graph, starts[0], 16) * array.itemsize % size == 0
    )
