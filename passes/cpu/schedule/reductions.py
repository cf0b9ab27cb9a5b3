"""Chooses how a reduction runs."""

from math import ceil, prod

from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.nodes import Gather, Node, Reduce, Value
from tilemlir.passes.analysis.operations import combiner_instructions
from tilemlir.passes.analysis.readers import can_be_inline, is_free
from tilemlir.passes.analysis.sizes import round_up
from tilemlir.passes.cpu.schedule.forms import Method, Reduction, Snapshot, Sweep
from tilemlir.passes.cpu.schedule.sweeps import Context, packet_cost, packets, size_up
from tilemlir.passes.lowering.compensation import compensation_period

# Rows that a sum down long columns reads side by side: enough to hide the outputs' traffic, few enough to prefetch.
_ROWS_AT_A_TIME = 8
_DEEPEST_LOOK = 24
# A tree whose leaves take more for a group writes them out first, in a loop.
_MOST_GROUP_INSTRUCTIONS = 112
# With more leaves than stay in the first cache, it does so a group at a time.
_MOST_LEAVES_WRITTEN = 2048


def unfused_view(rank: int, origin: Node) -> Expression:
    """An expression that looks through every tile that could be inline, whether or not it is.

    A choice that affects rounding reads this one, so that fusion never changes a result.
    """
    depth: dict[Node, int] = {origin: 0}

    def inline(value: Value) -> bool:
        node = value.node
        if node is None or not (is_free(value) or (can_be_inline(node) and not isinstance(node, Gather))):
            return False
        depth.setdefault(node, 1 + min(depth.get(user, _DEEPEST_LOOK) for user in value.users))
        return depth[node] < _DEEPEST_LOOK

    return Expression(rank, inline)


def plan_reduction(context: Context, node: Reduce, expression: Expression, partitions: int) -> Reduction:
    axes, policy = node.axes, node.policy
    kept = [axis for axis in range(len(node.shape)) if axis not in axes]
    if policy.endswith("tree"):
        # An ordered tree is the one parallel order that needs no value to pad with.
        policy = "unordered_tree" if node.has_free_order and node.identity is not None else "ordered_tree"
    across = {"unordered_tree": axes, "ordered_tree": axes[-1:]}.get(policy, ())
    lane_axis = _lane_axis(context, node, [*kept, *across], axes)
    sweep = Sweep(node.shape, node.lengths, expression, lane_axis, context.width if lane_axis is not None else 1)
    body = expression.instructions + combiner_instructions(node)
    size_up(context, sweep, body)
    if policy == "ordered_tree":
        return _tree(context, node, sweep, axes, body)
    if lane_axis is not None and lane_axis in axes:
        sweep.unroll = max(1, min(partitions, ceil(node.shape[lane_axis] / sweep.width)))
        steps = prod(node.shape[axis] for axis in axes) / (sweep.unroll * sweep.width)
        return Reduction(Method.PARTITIONED, sweep, axes, period=compensation_period(node, steps))
    reduction = Reduction(Method.SEQUENTIAL, sweep, axes, backwards=policy == "fold_right")
    reduction.period = compensation_period(node, prod(node.shape[axis] for axis in axes))
    if lane_axis is not None and _has_long_rows(context, sweep, axes) and not reduction.backwards:
        reduction.chunk, sweep.unroll = _ROWS_AT_A_TIME, min(sweep.unroll, 4 if body <= 8 else 1)
        for each in node.results if reduction.period else ():
            reduction.levels.append(Snapshot.lay_out(each.element, (node.shape[lane_axis],), 0, sweep.width))
            reduction.levels[-1].mutable = True
    return reduction


def _lane_axis(context: Context, node: Reduce, candidates: list[int], reduced: tuple[int, ...]) -> int | None:
    if context.width == 1:
        return max((axis for axis in candidates if axis in reduced), default=None)
    if len(node.shape) == 1:
        return 0 if candidates else None
    view = unfused_view(len(node.shape), node)
    for operand in node.tiles:
        view.read(operand)
    typical = context.typical_lengths(node.shape, node.lengths)
    outputs = prod(length for axis, length in enumerate(typical) if axis not in reduced)
    combine = combiner_instructions(node)

    def cost(axis: int | None) -> float:
        if axis is None:
            return prod(typical) * (1 + view.instructions + 2 * combine)
        merge = outputs * context.width.bit_length() * (1 + combine) if axis in reduced else 0
        return packets(typical, axis, context.width) * (packet_cost(context, view, axis) + combine) + merge

    return min([*sorted(candidates, reverse=True), None], key=cost)


def group_packets(width: int) -> int:
    """How many packets of a tree's nodes are paired up in registers."""
    return width if width > 1 else 8


def _tree(context: Context, node: Reduce, sweep: Sweep, axes: tuple[int, ...], body: int) -> Reduction:
    across = sweep.lane_axis in axes
    width = sweep.width if across else 1
    interleave = context.lanes.programs if across else max(context.lanes.programs, sweep.width)
    group, leaves = group_packets(width), prod(node.shape[axis] for axis in axes)
    is_small = len(axes) == 1 and min(group, ceil(leaves / width)) * body <= _MOST_GROUP_INSTRUCTIONS
    is_staged = len(axes) == 1 and across and not is_small and leaves > _MOST_LEAVES_WRITTEN
    sweep.unroll = sweep.unroll if across and not is_small else 1
    reduction = Reduction(Method.TREE, sweep, axes, chunk=group if is_small or is_staged else 1)
    # A whole group is read, whatever the count.
    nodes = round_up(ceil(leaves / reduction.chunk), group * width)
    reduction.spare, nodes = (nodes, nodes + group * width) if is_staged else (0, nodes)
    reduction.side_by_side = is_small and _has_long_rows(context, sweep, axes)
    for each in node.results:
        if sweep.lane_axis is not None and reduction.side_by_side:
            level = Snapshot.lay_out(each.element, (nodes, node.shape[sweep.lane_axis]), 1, sweep.width)
        else:
            level = Snapshot.lay_out(each.element, (nodes,), 0, width, interleave)
        level.mutable = True
        reduction.levels.append(level)
    return reduction


def _has_long_rows(context: Context, sweep: Sweep, axes: tuple[int, ...]) -> bool:
    """Whether the lanes run along many outputs, which each have many contributions along one axis."""
    if sweep.lane_axis is None or sweep.lane_axis in axes or len(axes) > 1 or sweep.width == 1:
        return False
    typical = context.typical_lengths(sweep.shape, sweep.lengths)
    return typical[sweep.lane_axis] > 2 * sweep.unroll * sweep.width and typical[axes[0]] > 2 * _ROWS_AT_A_TIME
