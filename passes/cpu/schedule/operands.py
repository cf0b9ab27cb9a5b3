"""What reading an `mma` operand takes, and the copy that packs one."""

from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.nodes import Mma, Value
from tilemlir.passes.cpu.schedule.bounds import index_tile
from tilemlir.passes.cpu.schedule.forms import Packing, Snapshot, Sweep
from tilemlir.passes.cpu.schedule.patterns import is_computed, quotient_of
from tilemlir.passes.cpu.schedule.sweeps import Context, plan_sweep


def reading_of(operand: Value) -> Expression:
    expression = Expression(len(operand.shape), is_computed)
    expression.read(operand)
    return expression


def computes(operand: Value, node: Mma) -> bool:
    return operand.element != node.result.element or bool(reading_of(operand).operations)


def reads_array(expression: Expression) -> bool:
    return any(access.node for access in expression.reads)


def pack(context: Context, node: Mma, operand: Value, lane_axis: int, snapshot: Snapshot) -> Packing:
    *batch, m, n, k = node.lengths
    # An operand that stands on both sides is A where this packs along its last axis into plain rows.
    is_a = operand is node.a and not snapshot.panel and lane_axis == len(operand.shape) - 1
    lengths = (*batch, m, k) if is_a else (*batch, k, n)
    sweep: Sweep = plan_sweep(context, operand.shape, lengths, reading_of(operand), [operand], [lane_axis])
    sweep.written_out = False
    if sweep.block_axis is not None and sweep.block_axis < len(batch):
        sweep.block_axis, sweep.transposed = None, frozenset()
    if snapshot.panel and sweep.block_axis is None:
        sweep.unroll = snapshot.panel // context.width
    snapshot.mutable = True
    return Packing(snapshot, sweep)


def period_of(node: Mma) -> int:
    """For a B whose neighbours along k share words, and whose lanes can only run along n: how many do. Else 0."""
    rank, periods = len(node.shape), [0]
    for access in reading_of(node.b).reads:
        if access.node and access.source.element == "i32" and access.source.array:
            for axis, (slope, stride) in enumerate(zip(access.slopes, access.source.array.strides, strict=True)):
                tile = index_tile(access.node, axis)
                if tile and stride != 1 and slope[rank - 2] != 0 and (quotient := quotient_of(tile)):
                    periods += [quotient.divisor] * (4 <= quotient.divisor <= 32)
    return max(periods)
