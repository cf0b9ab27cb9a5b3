"""Finds the loops whose second product can run a trip late, beside the work that follows the first one."""

from collections.abc import Mapping

from tilemlir.passes.analysis.nodes import For, Node
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import LateProduct, Step

# Besides the outputs of both products and the fragments of the second, which are all live at once.
_OTHER_REGISTERS = 48


def plan_late_products(context: Context, steps: Mapping[Node, Step], registers: int) -> None:
    """`registers` are those of a consumer's lane."""
    for loop in dict.fromkeys(each.block.owner for each in context.stage_buffers):
        if isinstance(loop, For) and loop.until is None and (found := _plan(context, loop, steps, registers)):
            steps[loop].late_product, found.buffers.is_read_late = found, True


def _plan(context: Context, loop: For, steps: Mapping[Node, Step], registers: int) -> LateProduct | None:
    inside = {node: steps[node] for node in context.graph.inside(loop) if node in steps}
    products = {node: step.product for node, step in inside.items() if step.product}
    if len(products) != 2 or any(node.block is not loop.body for node in inside):
        return None
    (first, one), (last, other) = products.items()
    if not all(each.is_wgmma and len(each.sweep.layout.spreads[0].offsets) == 2 for each in (one, other)):
        return None
    if one.promotions(first):
        return None
    needed = one.sweep.layout.elements + other.sweep.layout.elements + other.b.sweep.shape[0] // 4
    if other.a.snapshot or other.a.value.itemsize != 2 or needed + _OTHER_REGISTERS > registers:
        return None
    buffers = next((each for each in context.stage_buffers if each.first is last and each.last is last), None)
    if not buffers or [each.snapshot for each in buffers.loads] != [other.b.snapshot] or buffers.stages < 2:
        return None
    if last.result.users != loop.body.nodes[-1:] or loop.body.yields.count(last.result) != 1:
        return None
    number, homes = loop.body.yields.index(last.result), context.homes
    tiles = carry, result, _ = loop.carries[number], loop.results[number], last.result
    if any(each in homes.snapshots or homes.layouts[each] != other.sweep.layout for each in tiles):
        return None
    readers = (each for step in inside.values() for each in step.sweeps if each is not other.sweep)
    if any(access.source is carry for each in readers for access in each.expression.reads):
        return None
    return LateProduct(first, last, other, buffers, carry, result)
