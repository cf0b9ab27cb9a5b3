"""Gives the automatic domains their sizes."""

from dataclasses import dataclass
from math import gcd

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.errors import PlanError
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.nodes import Count, Mma, Node, Range, Reindex, Size, Value, splat_of
from tilemlir.passes.analysis.recorded_plan import recorded_plan
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.base import TilePass, error_at
from tilemlir.passes.planner.geometry import check_sizes
from tilemlir.plan import Plan

# A product takes as long for fewer rows, since they share one pass over its other operand.
_ROWS_OF_A_BLOCK = 4


@dataclass(frozen=True)
class SetSizes(TilePass):
    """Replace each `tile.size` with a number, and the `?` of its axes too. The options default to the kernel's plan.

        %size = tile.size {id = 0}                      %size = arith.constant 64
        tile.iota(%length) : tensor<?xi64>      ->      tile.iota(%length) : tensor<64xi64>

    With `balance`, the size of a root axis is only an upper bound: at launch its tiles are made about equal, and one
    axis is cut finer if that lets the workers share the programs evenly. A product's few rows stay together.
    """

    name = "tile-set-sizes"
    sizes: tuple[int, ...] | None = None
    balance: bool | None = None

    def run_on_kernel(self, function: ir.Operation) -> None:
        plan = Plan(tile_sizes=self.sizes, balance_tiles=self.balance)._over(recorded_plan(function))
        graph = Graph(function)
        sizes = plan.tile_sizes or ()
        if reason := check_sizes(graph, sizes):
            raise error_at(function, reason, PlanError)
        for value, _ in graph.open:
            value.handle.set_type(build.tile_type(value.shape, value.handle.type.element_type))
        for root in graph.roots if plan.balance_tiles else ():
            _balance(graph, root, Hardware.of(function).packet_width)
        for node in graph.all(Size):
            with ir.InsertionPoint(node.operation):
                node.result.handle.replace_all_uses_with(build.index(sizes[node.id]))
            node.operation.erase()


def _automatic_count(root: Node, axis: int) -> Node | None:
    """The `tile.count` of a root axis whose size is automatic, if the axis's index feeds ranges alone."""
    count, index = root.operands[axis].node, root.blocks[0].arguments[axis]
    if (
        count is None
        or not isinstance(count, Count)
        or (size := count.operands[1].node) is None
        or not isinstance(size, Size)
    ):
        return None
    in_ranges = all(isinstance(user, Range) and user.operands == [*count.operands, index] for user in index.users)
    return count if in_ranges else None


def _balance(graph: Graph, root: Node, width: int) -> None:
    automatic = {axis: count for axis in range(len(root.operands)) if (count := _automatic_count(root, axis))}
    if not automatic:
        return
    typical = Typical(graph)
    cut = max(automatic, key=lambda axis: (typical.of(automatic[axis].operands[0]) > 4 * width, axis))
    with ir.InsertionPoint(root.operation), root.operation.location:
        one = build.index(1)
        counts = [build.op("arith.maxsi", count.handle, one) for count in root.operands]
        others = one
        for count in counts[:cut] + counts[cut + 1 :]:
            others = build.op("arith.muli", others, count)
        total = _round_up(build.op("arith.muli", others, counts[cut]), tile.WorkersOp.create().result)
        counts[cut] = tile.CountOp.create(total, others).result
        for axis, count in automatic.items():
            extent, bound = (each.handle for each in count.operands)
            most, ranges = int(typical.of(count.operands[1])), root.blocks[0].arguments[axis].users
            # Whole packets, unless the tiles are too short for that to matter.
            granule = max(width if most >= 4 * width else 1, *(_period(each.results[0], most) for each in ranges), 1)
            if most <= _ROWS_OF_A_BLOCK and any(_are_rows(graph, each.results[1]) for each in ranges):
                granule = most
            even = _round_up(tile.CountOp.create(extent, counts[axis]).result, least := build.index(granule))
            size = build.op("arith.minsi", build.op("arith.maxsi", even, least), bound)
            root.operation.operands[axis] = tile.CountOp.create(extent, size).result
            for user in root.blocks[0].arguments[axis].users:
                user.operation.operands[1] = size


def _are_rows(graph: Graph, length: Value) -> bool:
    return any(product.lengths[-3] is length for product in graph.all(Mma))


def _period(value: Value, size: int, depth: int = 4) -> int:
    """The width of the panels that positions are cut into, as by `n.index % 16`, or its part that divides `size`."""
    periods = [1]
    for user in value.users if depth else ():
        if user.name == "arith.andi" and (mask := int(splat_of(user.operands[1]) or 0)) > 0:
            periods.append(gcd(size, mask + 1))
        elif isinstance(user, Reindex) or user.name == "arith.addi":
            periods.append(_period(user.result, size, depth - 1))
    return max(periods)


def _round_up(value: ir.Value, multiple: ir.Value) -> ir.Value:
    return build.op("arith.muli", tile.CountOp.create(value, multiple).result, multiple)
