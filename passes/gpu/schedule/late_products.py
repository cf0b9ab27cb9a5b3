"""Finds the loops whose last matrix instructions can run a trip late."""

from collections.abc import Mapping

from tilemlir.passes.analysis.nodes import For, Node, splat_of
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import LateProduct, Product, Snapshot, StageBuffers, Step

# Besides the outputs and the fragments that are live at once.
_OTHER_REGISTERS = 48
_FEWEST_PARKED = 16


def plan_late_products(context: Context, steps: Mapping[Node, Step], registers: int) -> None:
    """`registers` are those of a lane that multiplies."""
    for loop in (each for each in steps if isinstance(each, For) and each.root is context.root and each.until is None):
        if steps[loop].loads and (found := _plan(context, loop, steps, registers - _OTHER_REGISTERS)):
            steps[loop].late_product = found
            if found.buffers:
                found.buffers.is_read_late = True
                _park(context, loop, steps, registers - _OTHER_REGISTERS)
            # Each warpgroup now overlaps its own work, and taking turns as well was measured to cost 5 to 20%.
            if ping_pong := steps[loop].ping_pong:
                context.ping_pongs.remove(ping_pong)
                steps[loop].ping_pong = None


def _park(context: Context, loop: For, steps: Mapping[Node, Step], registers: int) -> None:
    """An outer loop's large sums make way. ptxas would spill only a few, and keep too few free to hide latency."""
    outer, homes = loop.block.owner, context.homes
    needed = _registers([step.product for node in loop.body.nodes if (step := steps.get(node)) and step.product])
    for carry, initial in zip(outer.carries, outer.initial, strict=True) if isinstance(outer, For) else ():
        is_idle = (
            carry.shape and str(splat_of(initial)) == "0.0" and all(loop.end < user.position for user in carry.users)
        )
        if is_idle and carry in homes.held and carry not in homes.snapshots and carry.element == "f32":
            count = homes.layouts[carry].elements
            if count >= _FEWEST_PARKED and needed + count > registers:
                steps[loop].parked[carry] = context.allocate(Snapshot("f32", (1,), 0, count * context.lanes))


def _registers(products: list[Product]) -> int:
    """For both outputs, and the second one's A."""
    return sum(each.sweep.layout.elements for each in products) + products[-1].b.sweep.shape[0] // 4


def _plan(context: Context, loop: For, steps: Mapping[Node, Step], registers: int) -> LateProduct | None:
    inside = {node: steps[node] for node in context.graph.inside(loop) if node in steps}
    products = [(node, step.product) for node, step in inside.items() if step.product]
    if not products or any(node.block is not loop.body for node in inside):
        return None
    (first, _), (last, product) = products[0], products[-1]
    if product.sharers or last.result.users != loop.body.nodes[-1:] or loop.body.yields.count(last.result) != 1:
        return None
    number, homes = loop.body.yields.index(last.result), context.homes
    tiles = carry, result, _ = loop.carries[number], loop.results[number], last.result
    if any(each in homes.snapshots or homes.layouts[each] != product.sweep.layout for each in tiles):
        return None
    readers = (each for step in inside.values() for each in step.sweeps if each is not product.sweep)
    if any(access.source is carry for each in readers for access in each.expression.reads):
        return None
    if buffers := _buffers_to_hold(context, products, registers):
        return LateProduct(first, last, product, buffers, carry, result)
    is_plain = first is last and last.operands[2] is carry and steps[loop].copies_in_product
    if not is_plain or product.is_wgmma or product.is_on_squares:
        return None
    rows, columns = (len(each.offsets) for each in product.sweep.layout.spreads)
    fits = product.sweep.layout.elements + 2 * (2 * rows + columns) <= registers
    return LateProduct(first, last, product, None, carry, result) if fits else None


def _buffers_to_hold(context: Context, products: list[tuple[Node, Product]], registers: int) -> StageBuffers | None:
    """Those of B, for the second of two wgmmas whose A is in registers."""
    if len(products) != 2 or not all(
        each.is_wgmma and len(each.sweep.layout.spreads[0].offsets) == 2 for _, each in products
    ):
        return None
    (first, one), (last, other) = products
    needed = _registers([one, other])
    if one.promotions(first) or other.a.snapshot or other.a.value.itemsize != 2 or needed > registers:
        return None
    buffers = next((each for each in context.stage_buffers if each.first is last and each.last is last), None)
    is_own = buffers and [each.snapshot for each in buffers.loads] == [other.b.snapshot] and buffers.stages > 1
    return buffers if is_own else None
