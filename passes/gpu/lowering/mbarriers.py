"""The mbarriers by which the producer warp and the consumers share stage buffers, and those of ping-pong.

Each stage has two mbarriers. *Full* completes a phase when TMA has written the stage's bytes, and *free* when every
consumer warp has read them. A *turn* is twice the stage that is next, plus the parity of its phase. It goes on over
all trips and programs of a persistent block. With three stages:

    turn                              0  2  4  1  3  5  0
    stage                             0  1  2  0  1  2  0
    consumers wait for full, parity   0  0  0  1  1  1  0
    producer waits for free, parity   1  1  1  0  0  0  1

A wait for parity 1 on a new mbarrier returns at once. So the producer fills all three stages, and the first again
when the consumers have released it.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import ceil

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import For, Node
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.schedule.forms import (
    ACCESS_BYTES,
    MBARRIER_BYTES,
    WARPGROUP_LANES,
    PingPong,
    PipelinedLoad,
    Snapshot,
    StageBuffers,
    Step,
)
from tilemlir.passes.gpu.schedule.layout import Digit
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import FALSE, ONE, TRUE, ZERO, Packet, index

_FULL, _FREE = 0, 1


def initialise(ev: Evaluator) -> None:
    width = ev.schedule.hardware.packet_width
    for buffers in ev.context.stage_buffers:
        for stage in range(buffers.stages):
            for kind, count in ((_FULL, 1), (_FREE, ev.context.lanes // width * blocks_of(ev, buffers))):
                xir.MbarrierInitOp.create(*_mbarrier(ev, buffers.mbarriers, index(2 * stage + kind)), count)
    for ping_pong in ev.context.ping_pongs:
        for warpgroup in (ZERO, ONE):
            xir.MbarrierInitOp.create(*_mbarrier(ev, ping_pong.mbarriers, warpgroup), WARPGROUP_LANES // width)


class Turns:
    """Takes the turns that are counted in a loop or a branch through it, after its own carries."""

    def __init__(self, ev: Evaluator, control: Node) -> None:
        self.ev, self.counted = ev, ev.context.turns_in(control)

    def added(self, carries: Sequence[Packet]) -> list[Packet]:
        return [*carries, *(self.ev.turns[each] for each in self.counted)]

    def taken(self, carries: Sequence[Packet]) -> list[Packet]:
        count = len(carries) - len(self.counted)
        self.ev.turns.update(zip(self.counted, carries[count:], strict=True))
        return list(carries[:count])

    def around(
        self, body: Callable[[Packet, list[Packet]], Sequence[Packet]]
    ) -> Callable[[Packet, list[Packet]], list[Packet]]:
        return lambda number, carries: self.added(body(number, self.taken(carries)))

    def branch(
        self, condition: Packet, arms: Sequence[Callable[[], Sequence[Packet]]], types: Sequence[str]
    ) -> list[Packet]:
        before = self.added([])

        def run(arm: Callable[[], Sequence[Packet]]) -> list[Packet]:
            self.taken(before)
            return self.added(arm())

        then, *otherwise = (partial(run, arm) for arm in (*arms, *[_nothing] * bool(before))[:2])
        return self.taken(
            self.ev.emit.branch(condition, then, next(iter(otherwise), None), [*types, *["i32"] * len(before)])
        )


def _nothing() -> Sequence[Packet]:
    return []


def claim(ev: Evaluator, buffers: StageBuffers, size: int) -> tuple[ir.Value, ir.Value]:
    """The producer waits for the next stage to be free, and announces its bytes. Returns its full mbarrier."""
    stage, parity = turn_to(ev, buffers)
    xir.MbarrierWaitOp.create(*_of_stage(ev, buffers, stage, _FREE), ev.emit.scalar(ev.emit.subtract(ONE, parity)))
    full = _of_stage(ev, buffers, stage, _FULL)
    xir.MbarrierArriveOp.create(*full, size)
    _advance(ev, buffers, buffers.stages)
    return full


def acquire(ev: Evaluator, node: Node) -> None:
    """Wait for the stages that an op is the first to read, and before a ping-pong's second product pass the turn.

    ptxas would hoist that to the start of a basic block. A wait ends one, and else the product settles its operand.
    """
    own = [each for each in ev.context.stage_buffers if each.first is node]
    for buffers in own:
        stage, parity = turn_to(ev, buffers)
        xir.MbarrierWaitOp.create(*_of_stage(ev, buffers, stage, _FULL), ev.emit.scalar(parity))
    for ping_pong in (each for each in ev.context.ping_pongs if each.passed_before is node):
        _arrive(ev, _mbarrier(ev, ping_pong.mbarriers, ev.part([Digit(WARPGROUP_LANES, 2, 1)])), 1)
    for buffers in own:
        tails = [(each, axis) for each in buffers.loads for axis in sorted(each.term_axes)]
        is_short = reduce(partial(ev.emit.apply, "arith.ori"), (_is_short(ev, *each) for each in tails), FALSE)
        ev.emit.branch(is_short, partial(_clear_tails, ev, tails))


def release(ev: Evaluator, node: Node) -> None:
    """Free the stages that an op was the last to read, and after a ping-pong's first product wait for the turn."""
    emit = ev.emit
    for buffers in (each for each in ev.context.stage_buffers if each.last is node and not each.is_read_late):
        free(ev, buffers)
    for ping_pong in (each for each in ev.context.ping_pongs if each.taken_after is node):
        # The second warpgroup waits for the first one's turn, and the first for the second one's turn before.
        other = emit.subtract(ONE, ev.part([Digit(WARPGROUP_LANES, 2, 1)]))
        parity = emit.both(emit.add(emit.apply("arith.extui", ev.turns[ping_pong], element="i64"), other), ONE)
        xir.MbarrierWaitOp.create(*_mbarrier(ev, ping_pong.mbarriers, other), emit.scalar(parity))
        _advance(ev, ping_pong, 1)


def free(ev: Evaluator, buffers: StageBuffers, is_held: Packet = TRUE) -> None:
    """Hand the stage of this turn back to the producer."""
    if not all(_is_only_for_wgmma(ev, each) for each in buffers.loads):
        if not all(step.product and step.product.is_wgmma for each in buffers.loads for step in _readers(ev, each)):
            xir.ProxyFenceOp.create()  # A read whose value nothing has needed yet may still be queued.
        xir.BarrierOp.create(ev.schedule.hardware.packet_width)
    _arrive(ev, _of_stage(ev, buffers, turn_to(ev, buffers)[0], _FREE), blocks_of(ev, buffers), is_held)
    turn = ev.turns[buffers]
    _advance(ev, buffers, buffers.stages)
    ev.turns[buffers] = ev.emit.select(is_held, ev.turns[buffers], turn)


def blocks_of(ev: Evaluator, buffers: StageBuffers) -> int:
    """How many blocks a stage's data may go to."""
    return 2 if ev.schedule.is_clustered and isinstance(buffers.block.owner, For) else 1


def _readers(ev: Evaluator, pipelined: PipelinedLoad) -> list[Step]:
    return [ev.schedule.steps[each] for each in ev.context.readers.get(pipelined.snapshot, ())]


def _is_only_for_wgmma(ev: Evaluator, pipelined: PipelinedLoad) -> bool:
    """A warp's wait for that is a wait for all its threads."""
    steps = _readers(ev, pipelined)
    is_read = any(pipelined.snapshot in sweep.snapshots for step in steps for sweep in step.sweeps)
    return not is_read and all(step.product and step.product.is_wgmma for step in steps)


def _advance(ev: Evaluator, counted: StageBuffers | PingPong, stages: int) -> None:
    emit, turn, number = ev.emit, ev.turns[counted], partial(ev.emit.number, element="i32")
    first = emit.apply("arith.xori", emit.both(turn, number(1)), number(1))
    ev.turns[counted] = emit.select(emit.compare("uge", turn, number(2 * stages - 2)), first, emit.add(turn, number(2)))


def _arrive(ev: Evaluator, mbarrier: tuple[ir.Value, ir.Value], blocks: int, condition: Packet = TRUE) -> None:
    """One thread of each warp arrives, for each block of the cluster."""
    lane = ev.part([Digit(1, ev.schedule.hardware.packet_width, 1)])

    def arrive() -> list[Packet]:
        xir.MbarrierArriveOp.create(*mbarrier, 0, ev.emit.scalar(lane) if blocks > 1 else None)
        return []

    ev.emit.branch(ev.emit.both(condition, ev.emit.compare("ult", lane, index(blocks))), arrive)


def turn_to(ev: Evaluator, buffers: StageBuffers) -> tuple[Packet, Packet]:
    """The stage of this turn, which the buffers are set to, and the parity of its phase."""
    emit, turn, one = ev.emit, ev.turns[buffers], ev.emit.number(1, "i32")
    parts = emit.apply("arith.shrui", turn, one), emit.both(turn, one)
    stage, parity = (emit.apply("arith.extui", each, element="i64") for each in parts)
    for pipelined in buffers.loads:
        ev.buffers[pipelined.snapshot].stage = stage
    return stage, parity


def _of_stage(ev: Evaluator, buffers: StageBuffers, stage: Packet, kind: int) -> tuple[ir.Value, ir.Value]:
    return _mbarrier(ev, buffers.mbarriers, ev.emit.add(ev.emit.multiply(stage, index(2)), index(kind)))


def _mbarrier(ev: Evaluator, mbarriers: Snapshot, number: Packet) -> tuple[ir.Value, ir.Value]:
    return ev.buffers[mbarriers].region.base, ev.emit.scalar(ev.emit.multiply(number, index(MBARRIER_BYTES)))


def _length(ev: Evaluator, pipelined: PipelinedLoad, axis: int) -> Packet:
    return ev.length(pipelined.node.shape[axis], pipelined.node.lengths[axis])


def _is_short(ev: Evaluator, pipelined: PipelinedLoad, axis: int) -> Packet:
    return ev.emit.compare("slt", _length(ev, pipelined, axis), index(pipelined.sweep.shape[axis]))


def _clear_tails(ev: Evaluator, tails: Sequence[tuple[PipelinedLoad, int]]) -> list[Packet]:
    """TMA fills zeros only past the array's end. Where a tile's terms end before that, the rest must become zeros."""
    emit = ev.emit
    for pipelined, k_axis in tails:
        load, route, shape = pipelined.node, pipelined.route, pipelined.sweep.shape
        length, is_needed = _length(ev, pipelined, k_axis), _is_short(ev, pipelined, k_axis)
        if k_axis == route.minor or (pipelined.box_rows == shape[k_axis] and len(route.array_axes) > 1):
            axis = route.array_axes[k_axis != route.minor]
            if not load.indices[axis].shape:
                end = emit.add(ev.scalar(load.indices[axis]), length)
                is_needed = emit.both(is_needed, emit.compare("slt", end, ev.arrays[load.array].extents[axis]))
        emit.branch(is_needed, partial(_write_zeros, ev, pipelined, k_axis, length))
    return []


def _write_zeros(ev: Evaluator, pipelined: PipelinedLoad, k_axis: int, length: Packet) -> list[Packet]:
    emit, buffer, shape = ev.emit, ev.buffers[pipelined.snapshot], pipelined.sweep.shape
    width = 1 if k_axis == pipelined.route.minor else ACCESS_BYTES // buffer.region.itemsize
    across = ceil(shape[1 - k_axis] / width)

    def write(number: Packet, _: list[Packet]) -> list[Packet]:
        term, piece = emit.divide(number, index(across))
        other = emit.multiply(piece, index(width))
        offset = buffer.offset((other, term) if k_axis else (term, other))
        with emit.vectors_of(width):
            ev.memory.write(
                buffer.region, emit.lanes(offset, width), elementwise.constant(emit, 0, buffer.region.element), Mask()
            )
        return []

    first = emit.add(emit.multiply(length, index(across)), ev.part([Digit(1, ev.context.lanes, 1)]))
    emit.loop(first, index(shape[k_axis] * across), ev.context.lanes, (), write)
    xir.ProxyFenceOp.create()
    xir.BarrierOp.create(ev.context.lanes)
    return []
