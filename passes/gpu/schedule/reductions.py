"""Chooses how a reduction runs."""

from collections.abc import Mapping
from itertools import pairwise
from math import prod

from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.nodes import Node, Reduce
from tilemlir.passes.analysis.readers import is_invariant
from tilemlir.passes.analysis.sizes import natural_axis
from tilemlir.passes.gpu.schedule.accesses import Reading, followed_axes
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import Method, Reduction, Snapshot, Step
from tilemlir.passes.gpu.schedule.layout import Digit, Layout
from tilemlir.passes.lowering.compensation import compensation_period

_MOST_EARLY_ELEMENTS = 16


def plan_reduction(context: Context, node: Reduce, expression: Expression) -> Reduction:
    shape, axes, policy = node.shape, node.axes, node.policy
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    levels = None
    if policy in ("fold_left", "fold_right"):
        axis = context.preferred_axis(shape, expression)
        method, layout = Method.SEQUENTIAL, context.blocked(shape, axis if axis in kept else None, expression, axes)
    else:
        layout = context.layout_for(shape, expression)
        levels = tree_levels(node, layout, context.hardware.packet_width)
        is_exchanged = node.identity is not None and (node.has_free_order or levels is not None)
        method = Method.EXCHANGED if is_exchanged else Method.TREE
    seeds, outputs = Reading(len(kept)), node.result.shape
    for seed in node.seeds:
        seeds.read(seed)
    after = context.blocked(outputs, natural_axis(outputs), seeds) if method is Method.TREE else layout.arranged(kept)
    sweep = context.sweep(shape, node.lengths, expression, layout)
    results = context.sweep(outputs, node.result.lengths, seeds, after)
    reduction = Reduction(method, sweep, axes, results, policy == "fold_right")
    spreads = [(shape[axis], layout.spreads[axis]) for axis in axes]
    if method is Method.EXCHANGED and any(spread.period for _, spread in spreads):
        terms = prod(len(spread.offsets) for _, spread in spreads) // (layout.width if layout.lane_axis in axes else 1)
        steps = prod(size / spread.period for size, spread in spreads if spread.period)
        reduction.period = compensation_period(node, steps, max(1, terms))
    sizes = None
    if method is Method.TREE:
        sizes = (prod(outputs), max(1, prod(shape[axis] for axis in axes)))
    elif packets := prod(digit.radix for digit in exchanged_digits(layout, axes, context.hardware.packet_width)[1]) - 1:
        shared = next((each.stride for each in levels or () if each.divisor >= context.hardware.packet_width), None)
        nodes = len({each // shared for each in spreads[0][1].offsets}) if shared else 1
        sizes = (nodes * after.elements << after.used_bits.bit_count(), packets + 1)
    if sizes:
        reduction.partials = [
            context.allocate(Snapshot(each.element, (sizes[1], 1), 1, max(1, prod(sizes)))) for each in node.results
        ]
    return reduction


def tree_levels(node: Reduce, layout: Layout, width: int) -> list[Digit] | None:
    """For each level of an ordered tree, the bit of a lane's number that tells a pair apart, or 0 if a lane has both.

    None unless each bit of a position comes from one place, and those that tell packets apart are neighbours.
    """
    if node.has_free_order or node.axes[1:]:
        return None
    spread = layout.spreads[node.axes[0]]
    bits = {
        stride << place: divisor << place
        for divisor, radix, stride in spread.digits
        for place in range(radix.bit_length() - 1)
    }
    if spread.period or any(each.bit_count() != 1 for each in bits) or any(each & sum(bits) for each in spread.offsets):
        return None
    count = (sum(bits) + max(spread.offsets, default=0)).bit_length()
    levels = [Digit(bits.get(1 << place, 0), 2, 1 << place) for place in range(count)]
    above = [each for each in levels if each.divisor >= width]
    are_neighbours = all(high[::2] == (2 * low.divisor, 2 * low.stride) for low, high in pairwise(above))
    return levels if are_neighbours and spread.offsets else None


def exchanged_digits(layout: Layout, axes: tuple[int, ...], width: int) -> tuple[list[int], list[Digit]]:
    """The bits of a lane's number over which a reduction is spread: those within a packet, and digits for the rest."""
    bits = layout.arranged(axes).used_bits
    spread = [1 << place for place in range(bits.bit_length()) if bits >> place & 1]
    above = [bit for bit in spread if bit >= width]
    return [bit for bit in spread if bit < width], [Digit(bit, 2, 1 << place) for place, bit in enumerate(above)]


def plan_early_loads(context: Context, steps: Mapping[Node, Step]) -> None:
    nodes = context.root.blocks[0].nodes if context.root else []
    first = next((node for node in nodes if node in steps and steps[node].reduction), None)
    if first is None or (reduction := steps[first].reduction) is None:
        return
    for sweep in (each for node in nodes[nodes.index(first) + 1 :] if node in steps for each in steps[node].sweeps):
        if sweep.layout.is_looped or sweep.layout.elements > _MOST_EARLY_ELEMENTS:
            continue
        for access in sweep.expression.reads:
            load = access.node
            if load and access.exact and load.shape == sweep.shape:
                scalars = [*load.operands, *filter(None, sweep.lengths)]
                is_known = all(
                    not each.shape and (each.node is None or each.node.position < first.position) for each in scalars
                )
                is_in_place = load.subscript and [each for each in followed_axes(access) or () if each is not None] == [
                    each for each in load.subscript.axes if each >= 0
                ]
                if is_known and is_in_place and is_invariant(context.graph, load):
                    reduction.early_loads.append((sweep, load))
