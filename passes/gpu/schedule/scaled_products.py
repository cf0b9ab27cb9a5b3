"""Finds the products whose sums are used up 64 rows at a time, so that each part can have the registers of the last."""

from tilemlir.passes.analysis.nodes import Elementwise, Node, splat_of
from tilemlir.passes.analysis.readers import Use, is_inline, is_invariant
from tilemlir.passes.gpu.schedule.kernel import Schedule


def scaler_of(schedule: Schedule, node: Node) -> Node | None:
    """The op that follows a wgmma from zero and alone reads it, from registers, as in `total += (a @ b) * scale`."""
    product = schedule.steps[node].product
    if not product or not product.is_wgmma or splat_of(node.operands[2]) != 0:
        return None
    if len(product.sweep.layout.spreads[0].offsets) == 2:
        return None
    later = node.block.nodes[node.block.nodes.index(node) + 1 :]
    sink = next(each for each in later if len(each.results) != 1 or not is_inline(each.result))
    step = schedule.steps.get(sink)
    if not isinstance(sink, Elementwise) or not step or not step.sweep or step.members != [sink]:
        return None
    loads = [each.node for each in step.sweep.expression.reads if each.node]
    is_at_hand = not step.sweep.snapshots and all(is_invariant(schedule.graph, each) for each in loads)
    is_alone = list(schedule.readers.uses_of(node.result)) == [Use(sink, ())]
    is_alike = sink.result.element in ("f32", "i32") and step.sweep.layout == product.sweep.layout
    return sink if is_at_hand and is_alone and is_alike else None
