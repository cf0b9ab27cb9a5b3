"""Walks a kernel's blocks, with one rule for each kind of op."""

from collections.abc import Mapping
from functools import partial

from mlir import ir

from tilemlir.dialects import build, tile, xir
from tilemlir.passes.analysis.nodes import (
    Atomic,
    Block,
    For,
    If,
    Mma,
    Node,
    Parallel,
    Print,
    Range,
    Reduce,
    Sort,
    Yield,
)
from tilemlir.passes.gpu.lowering import mbarriers, operands
from tilemlir.passes.gpu.lowering.async_copies import Copier
from tilemlir.passes.gpu.lowering.buffers import allocate
from tilemlir.passes.gpu.lowering.carries import Carrier, parked
from tilemlir.passes.gpu.lowering.emitter import LaneEmitter
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.lowering.late_products import Delayer
from tilemlir.passes.gpu.lowering.launches import Launcher
from tilemlir.passes.gpu.lowering.products import multiply
from tilemlir.passes.gpu.lowering.reductions import Reducer
from tilemlir.passes.gpu.lowering.sorts import Sorter
from tilemlir.passes.gpu.lowering.staged_stores import run_staged
from tilemlir.passes.gpu.lowering.sweeps import declare, produce_where_needed, sweep_over
from tilemlir.passes.gpu.schedule.accuracy import math_mode
from tilemlir.passes.gpu.schedule.forms import ACCESS_BYTES, Step
from tilemlir.passes.gpu.schedule.kernel import Schedule
from tilemlir.passes.gpu.schedule.registers import registers_needed
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ZERO, Packet
from tilemlir.passes.lowering.prints import print_line
from tilemlir.passes.lowering.walker import Walker, replace_kernel

_LARGE_BLOCK = 512


def lower_for_lanes(schedule: Schedule, given: Mapping[str, ir.Attribute]) -> None:
    marks = {
        **given,
        xir.BLOCK_LANES: build.integer_attr(schedule.block_lanes + schedule.producer_lanes),
        xir.MATH: ir.StringAttr.get(math_mode(schedule.graph)),
    }
    if schedule.is_clustered:
        marks[xir.PAIRED] = ir.UnitAttr.get()
    if schedule.producer_lanes:
        marks[xir.RESIDENT_BLOCKS] = build.integer_attr(schedule.resident_blocks)
    elif _needs_all_registers(schedule):
        marks[xir.RESIDENT_BLOCKS] = build.integer_attr(1)
    replace_kernel(schedule.graph, partial(_Walker, schedule), marks)


def _needs_all_registers(schedule: Schedule) -> bool:
    """Unless told otherwise, ptxas spills to leave room for a second large block. Gathered atomics count on that."""
    contexts = (
        schedule.contexts.values() if schedule.block_lanes >= _LARGE_BLOCK and not schedule.graph.all(Atomic) else ()
    )
    return any(2 * registers_needed(schedule, each) > schedule.most_registers(each) for each in contexts)


class _Walker(Walker):
    def __init__(self, schedule: Schedule, entry: ir.Block) -> None:
        self.schedule, self.ev = schedule, Evaluator(LaneEmitter(entry), schedule)
        super().__init__(schedule.graph, entry, self.ev)
        for array, parts in self.ev.arrays.items():
            assert array.array
            for stride in parts.strides:
                self.ev.emit.promise(stride, max(1, min(array.array.align, ACCESS_BYTES) // array.itemsize))
        self._whole: set[Node] = set()
        """The ranges that are known to have their full size here."""
        self._delayer: Delayer | None = None
        """Of the loop that is being emitted, if it has a late product."""
        self.ev.buffers |= allocate(self.ev.emit, self.ev.context, ZERO)

    def block(self, block: Block) -> list[Packet]:
        """Also returns what the block yields of tiles, as `Carrier` lists it."""
        for node in block.nodes:
            with node.operation.location:
                self.ev.epoch += 1
                if (
                    self.ev.context.root is None
                    and (node in self.schedule.steps or node.blocks)
                    and not isinstance(node, Yield)
                ):
                    # Only scalars may outlive a step here, since a launch may come between it and the next.
                    with self.emit.scope():
                        self._run(node)
                elif isinstance(node, Yield):
                    mbarriers.acquire(self.ev, node)
                else:
                    self._run(node)
                    mbarriers.release(self.ev, node)
        step = self.schedule.steps.get(block.nodes[-1])
        if step is None or block.owner is None:
            return []
        yields = Carrier(self.ev, block.owner).hand_over(block.yields, step.copies)
        mbarriers.release(self.ev, block.nodes[-1])
        return yields

    def _run(self, node: Node) -> None:
        ev, step = self.ev, self.schedule.steps.get(node)
        if not isinstance(node, Mma):
            mbarriers.acquire(ev, node)
        if isinstance(node, Parallel):
            self._nested(node, []) if ev.context.root else self._launch(node)
        elif step is None:
            self._compute(node)
            if isinstance(node, Range) and (size := node.size.constant):
                ev.emit.promise_start(ev.scalar(node.start), int(size))
            if node in self._whole:
                self._bind(node.results[1:], self._scalars(node.operands[1:2]))
        elif isinstance(node, For):
            with parked(ev, node, step.parked):
                self._for(node, step)
        elif isinstance(node, If):
            self._if(node)
        elif isinstance(node, Mma) and step.product:
            self._delayer.run(node, step.product) if self._delayer else multiply(ev, node, step.product)
        elif isinstance(node, Reduce):
            Reducer(ev, node, step).run()
        elif isinstance(node, Sort):
            Sorter(ev, node, step).run()
        elif isinstance(node, Print):
            self._print(node, step)
        elif step.sweep:
            ev.hazards.touch(
                writes=[
                    each.snapshot
                    for each in step.staged_stores
                    if each.snapshot.offset is not None and each.stays_in_packet
                ]
            )
            declare(
                ev, step.sweep, [each for each in step.members if all(each is not r.store for r in step.staged_stores)]
            )
            run_staged(ev, step) if step.staged_stores else sweep_over(
                ev, step.sweep, partial(produce_where_needed, step.members)
            )

    def _launch(self, node: Node) -> None:
        ev, outside, (counts, total) = self.ev, self.ev.context, self._counts(node)
        ev.context = self.schedule.contexts[node]
        ev.hazards.forget()
        Launcher(
            ev, total, partial(self._enter, node, counts), partial(self.block, node.blocks[0]), self._compute
        ).run()
        ev.hazards.forget()
        ev.context = outside

    def _compute(self, node: Node) -> None:
        self.scalar_op(node, Mask())

    def _nested(self, node: Node, indices: list[Packet]) -> list[Packet]:
        if len(indices) == len(node.operands):
            self._bind(node.blocks[0].arguments, indices)
            return self.block(node.blocks[0])
        count, turns = self.ev.scalar(node.operands[len(indices)]), mbarriers.Turns(self.ev, node)
        trip = turns.around(lambda number, _: self._nested(node, [*indices, number]))
        return turns.taken(self.ev.loop(ZERO, count, 1, turns.added([]), trip))

    def _for(self, node: For, step: Step) -> None:
        ev, body, carrier, turns = self.ev, node.body, Carrier(self.ev, node), mbarriers.Turns(self.ev, node)
        start, stop = self._scalars(node.operands[:2])
        for operand in step.operands:
            operands.fill(ev, operand)
        copier = Copier(ev, node, step, self._compute)
        late = self._delayer = Delayer.of(ev, step.late_product) if step.late_product else None

        @turns.around
        def trip(number: Packet, carries: list[Packet]) -> list[Packet]:
            copier.begin_trip(number)
            self._bind(body.arguments[:1], [number])
            carrier.take_over(body.arguments[1:], carries)
            if late:
                late.resume(number, carries)
            yields = self.block(body)
            if node.attribute(tile.attributes.PROGRAMS) is not None:
                ev.hazards.end_program()
            return yields + (late.carried if late else [])

        carries = turns.added(carrier.hand_over(node.initial, step.copies) + (late.carried if late else []))
        if step.peeled:
            extent, size = self._scalars(step.peeled.operands[:2])
            whole = self.emit.divide(self.emit.maximum(extent, ZERO), size)[0]
            self._whole.add(step.peeled)
            start, carries = whole, ev.loop(start, whole, 1, carries, trip)
            self._whole.remove(step.peeled)
        until = None if node.until is None else carrier.place_of(node.until)
        carries = turns.taken(ev.loop(start, stop, 1, carries, trip, until=until))
        copier.end()
        carrier.take_over(node.results, carries)
        if late:
            late.resume(stop, carries)
            late.finish()
        self._delayer = None

    def _if(self, node: If) -> None:
        carrier = Carrier(self.ev, node)
        with self.ev.hazards.arms() as arm:

            def run(block: Block) -> list[Packet]:
                with arm():
                    return self.block(block)

            arms, turns = [partial(run, block) for block in node.blocks], mbarriers.Turns(self.ev, node)
            results = turns.branch(self.ev.scalar(node.condition), arms, carrier.types())
        carrier.take_over(node.results, results)

    def _print(self, node: Print, step: Step) -> None:
        ev = self.ev
        assert step.sweep and step.record
        record = ev.buffers[step.record].region.base

        def write() -> list[Packet]:
            print_line(ev, node, record)
            return []

        ev.touch(step.sweep)
        self.emit.branch(ev.is_first(0), write)
