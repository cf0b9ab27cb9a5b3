"""Removes bounds tests that cannot fail."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.analysis.bounds import NOTHING, Linear, Prover
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Iota, Node, Reindex, Value, splat_of
from tilemlir.passes.base import TilePass

# An extent that is shifted left by this much cannot wrap.
_LONGEST_SHIFT = 14


@dataclass(frozen=True)
class ProveBounds(TilePass):
    """Mark each axis of an access that stays inside its array, or of a gather that stays inside its tile.

    The proof uses the extents of loops and ranges, and `tile.assume`, also for `k.index // 8` and `k.index % 8`.
    An axis that it cannot prove keeps its test.

        %n = tile.dim(%x) {axis = 0}
        tile.parallel(%n) { ^bb0(%i): tile.load(%x, %fill, %i) }  ->  tile.load(%x, %fill, %i) {in_bounds = [1]}
    """

    name = "tile-prove-bounds"

    def run_on_kernel(self, function: ir.Operation) -> None:
        graph = Graph(function)
        prover = Prover(graph)
        for node in graph.nodes:
            if node.subscript and not isinstance(node, Reindex):
                proven = [
                    known or _is_inside(prover, node, axis) for axis, known in enumerate(node.subscript.in_bounds)
                ]
                if any(proven):
                    node.operation.attributes["in_bounds"] = build.integers_attr(list(map(int, proven)))


def _is_inside(prover: Prover, node: Node, axis: int) -> bool:
    assert node.subscript
    start, walked, step = node.subscript.indices[axis], node.subscript.axes[axis], node.subscript.steps[axis]
    assert isinstance(start, Value)
    source = node.operands[0]
    extent = prover.extent(source, axis) if source.array else prover.form(node.operands[1 + axis])
    if walked < 0 and source.array and _is_below(prover, start, extent):
        return True
    if start.shape:
        return False
    first = last = prover.form(start)
    if walked >= 0:
        last = first.plus(_last(prover, node, walked), step)
    return _is_between(prover, *((first, last) if step >= 0 else (last, first)), extent)


def _last(prover: Prover, node: Node, axis: int) -> Linear:
    length = node.lengths[axis]
    return (Linear({}, node.shape[axis]) if length is None else prover.form(length)).plus(-1)


def _is_between(prover: Prover, low: Linear, high: Linear, limit: Linear) -> bool:
    return prover.is_natural(low) and prover.is_natural(limit.plus(high, -1).plus(-1))


def _is_below(prover: Prover, index: Value, limit: Linear) -> bool:
    """Whether a scalar or a tile is a quotient or a remainder by a power of two, all from 0 up to `limit`."""
    while isinstance(index.node, Reindex):
        index = index.node.source
    node = index.node
    if node is None or node.name not in ("arith.andi", "arith.shrsi") or index.element != "i64":
        return False
    if not isinstance(number := splat_of(node.operands[1]), int) or number < 0:
        return False
    if node.name == "arith.andi":
        return prover.is_natural(limit.plus(-1 - number))
    ends = _ends(prover, node.operands[0]) if number <= _LONGEST_SHIFT else None
    return ends is not None and _is_between(prover, *ends, NOTHING.plus(limit, 1 << number))


def _ends(prover: Prover, value: Value, depth: int = 6) -> tuple[Linear, Linear] | None:
    """Bounds on the elements of a sum of scalars and positions."""
    node = value.node
    if not value.shape:
        return prover.form(value), prover.form(value)
    if isinstance(node, Iota):
        return NOTHING, _last(prover, node, 0)
    if isinstance(node, Reindex) and depth:
        return _ends(prover, node.source, depth - 1)
    if node and node.name == "arith.addi" and depth:
        left, right = (_ends(prover, each, depth - 1) for each in node.operands)
        return (left[0].plus(right[0]), left[1].plus(right[1])) if left and right else None
    return None
