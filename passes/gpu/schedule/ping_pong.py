"""Finds the loops in which two warpgroups should play ping-pong."""

from collections.abc import Mapping
from itertools import pairwise

from tilemlir.passes.analysis.nodes import Block, For, If, Node, Yield
from tilemlir.passes.analysis.readers import is_invariant
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import WARPGROUP_LANES, PingPong, Snapshot, Step

# With fewer terms in all for each element between the products, the other work takes longer than they do. It then
# goes quicker with both warpgroups at it.
_FEWEST_TERMS = 192


def plan_ping_pongs(context: Context, steps: Mapping[Node, Step]) -> None:
    for block in dict.fromkeys(each.block for each in context.stage_buffers):
        if isinstance(block.owner, For | If) and (found := _plan(context, block, steps)):
            steps[block.owner].ping_pong = found
            context.ping_pongs.append(found)


def _plan(context: Context, block: Block, steps: Mapping[Node, Step]) -> PingPong | None:
    """Left alone, warpgroups that wait for the same stages fall into step, and the tensor cores idle half the time."""
    products = {node: step.product for node in block.nodes if (step := steps.get(node)) and step.product}
    if (
        context.lanes != 2 * WARPGROUP_LANES
        or len(products) < 2
        or not all(each.is_wgmma for each in products.values())
    ):
        return None
    first, second = max(pairwise(products), key=lambda pair: _work_between(steps, *pair))
    if products[second].a.snapshot or not products[second].b.is_placed or first.result in context.homes.snapshots:
        return None
    if sum(each.result.size * each.operands[0].shape[-1] for each in products) < _FEWEST_TERMS * first.result.size:
        return None
    # Clearing a stage's tail may need a barrier. The second product passes the turn before it does that.
    if any(first.position < each.first.position < second.position for each in context.stage_buffers):
        return None
    # A barrier would wait for the warpgroup that waits for its turn.
    for node in context.graph.nodes[first.position + 1 : second.position + 1]:
        step = steps.get(node)
        if step and (isinstance(node, For | If | Yield) or _may_wait(context, node, step)):
            return None
    return PingPong(first, second, context.allocate(Snapshot.for_mbarriers(2)))


def _work_between(steps: Mapping[Node, Step], first: Node, second: Node) -> int:
    """Of one lane, in instructions."""
    between = (step for node, step in steps.items() if first.position < node.position <= second.position)
    return sum(each.expression.instructions * each.layout.elements for step in between for each in step.sweeps)


def _may_wait(context: Context, node: Node, step: Step) -> bool:
    if step.record or (step.reduction and step.reduction.partials) or any(not each.results for each in step.members):
        return True
    if any(tile in context.homes.snapshots for each in (node, *step.members) for tile in each.results):
        return True
    loads = filter(None, (access.node for sweep in step.sweeps for access in sweep.expression.reads))
    is_staged = all(each.is_exclusive for sweep in step.sweeps for each in sweep.snapshots)
    return not is_staged or not all(is_invariant(context.graph, each) for each in loads)
