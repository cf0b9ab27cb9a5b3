"""Tells which of the work after an `mma` its blocks can do, while their results are still in registers."""

from collections.abc import Sequence

from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.nodes import Elementwise, Load, Mma, Node, Store, Value, Write
from tilemlir.passes.analysis.readers import Readers, Use, inline_closure, may_alias
from tilemlir.passes.cpu.schedule.forms import Product, Sweep
from tilemlir.passes.cpu.schedule.operands import reading_of
from tilemlir.passes.cpu.schedule.patterns import is_computed
from tilemlir.passes.cpu.schedule.sweeps import Context

# An epilogue is written out once for each accumulator of a block.
_LARGEST_EPILOGUE = 64


def can_be_epilogue(context: Context, readers: Readers, total: Value, members: Sequence[Node]) -> bool:
    """Whether the stores that alone read a loop's result can run in its last trip, one block of it at a time."""
    loop, leader = total.node, members[-1]
    assert loop
    if leader.block is not loop.block or any(not isinstance(each, Store) for each in members):
        return False
    if (
        leader.shape != total.shape
        or leader.lengths != total.lengths
        or any(path for _, path in readers.uses_of(total))
    ):
        return False
    # A repeated edge row may hold anything until the real one is stored over it, which a mask could prevent.
    if any(member.operands[2].shape for member in members):
        return False
    expression = Expression(len(total.shape), is_computed)
    for member in members:
        expression.run(member)
    accesses = (*expression.reads, *expression.writes)
    if expression.instructions > _LARGEST_EPILOGUE or any(
        context.step(each, expression.rank - 1) is None for each in accesses
    ):
        return False
    moved = {node for member in members for node, _ in inline_closure(member)}
    for value in (operand for node in moved for operand in node.operands):
        early = value.node is None or readers.runs_in(value.node).position < loop.position or value.constant is not None
        if not (early or value is total or value.node in moved):
            return False
    # The stores move ahead of all that follows in the loop, and repeat an edge row.
    passed = readers.graph.nodes[loop.position : leader.position]
    if any(isinstance(node, Write) and node not in members for node in passed):
        return False
    loads = [node for node in readers.graph.all(Load) if node.position < leader.position]
    return not any(may_alias(load, member) for load in loads for member in members)


def can_finish(context: Context, readers: Readers, node: Mma, product: Product, reader: Node, sweep: Sweep) -> bool:
    """Whether an `mma` can wait for the one tile that reads its result, and compute that from each block."""
    if product.along_k or product.depth or context.width == 1 or product.reader or not isinstance(reader, Elementwise):
        return False
    if list(readers.uses_of(node.result)) != [Use(reader, ())] or reader.shape != node.shape:
        return False
    if reader.lengths != node.lengths[:-1]:
        return False
    expression = sweep.expression
    if expression.instructions > _LARGEST_EPILOGUE or not context.is_contiguous(expression, expression.rank - 1):
        return False
    if sweep.lane_axis != expression.rank - 1 or reader.block is not node.block:
        return False
    # Nothing on the way may change what the operands read: an array, or the snapshot of a carry.
    leaders = set(readers.leader.values())
    for each in readers.graph.nodes[node.position + 1 : reader.position]:
        if isinstance(each, Write) or each.blocks or each in leaders or set(each.results) & set(node.block.yields):
            return False
    return not _reads_what_it_writes(context, node, reader)


def _reads_what_it_writes(context: Context, node: Mma, reader: Node) -> bool:
    """The operands are read again for later blocks."""
    written = context.snapshots[reader.result]
    sources = (each.source for operand in node.operands for each in reading_of(operand).reads if not each.node)
    return any(context.snapshots.get(each) is written for each in sources)
