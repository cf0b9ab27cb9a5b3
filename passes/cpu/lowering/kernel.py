"""Walks a kernel's blocks, with one rule for each kind of op."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.analysis.divisors import is_digit, known_divisor
from tilemlir.passes.analysis.nodes import Atomic, Block, For, If, Mma, Node, Parallel, Print, Range, Reduce, Sort
from tilemlir.passes.cpu.lowering import gathering, loops, sinks
from tilemlir.passes.cpu.lowering.evaluator import Evaluator, Trip
from tilemlir.passes.cpu.lowering.hopper_products import HopperMultiplier
from tilemlir.passes.cpu.lowering.integer_products import IntegerMultiplier
from tilemlir.passes.cpu.lowering.memory import Buffer
from tilemlir.passes.cpu.lowering.products import Multiplier
from tilemlir.passes.cpu.lowering.reductions import Reducer
from tilemlir.passes.cpu.lowering.sorts import Sorter
from tilemlir.passes.cpu.lowering.thin_products import SlicedMultiplier, TransposingMultiplier
from tilemlir.passes.cpu.schedule.forms import Product
from tilemlir.passes.cpu.schedule.kernel import Schedule
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.elementwise import held_as
from tilemlir.passes.lowering.emitter import ONE, TRUE, ZERO, Emitter, Packet, index
from tilemlir.passes.lowering.prints import print_line
from tilemlir.passes.lowering.walker import Walker, replace_kernel

# Tasks that gather atomics are few, since each flushes its copy, but enough to even out the threads' work.
_COPIES_A_THREAD = 4


def lower_kernel(schedule: Schedule, marks: Mapping[str, ir.Attribute]) -> None:
    replace_kernel(schedule.graph, partial(_Walker, schedule), marks)


def _multiplier(ev: Evaluator, node: Mma, product: Product) -> Multiplier:
    kinds = {
        IntegerMultiplier: product.dot,
        HopperMultiplier: node.order == "hopper",
        TransposingMultiplier: product.square,
        SlicedMultiplier: product.depth,
    }
    return next((kind for kind, suits in kinds.items() if suits), Multiplier)(ev, node, product)


class _Walker(Walker):
    def __init__(self, schedule: Schedule, entry: ir.Block) -> None:
        self.schedule, self.ev = schedule, Evaluator(Emitter(entry), schedule)
        super().__init__(schedule.graph, entry, self.ev)
        self.emit.width = schedule.hardware.packet_width

    def block(self, block: Block) -> list[Packet]:
        for node in block.nodes:
            with node.operation.location:
                self.ev.epoch += 1
                step = self.schedule.steps.get(node)
                for snapshot in step.allocates if step else ():
                    self.ev.buffers[snapshot] = Buffer(self.emit, snapshot)
                for copy in step.copies if step else ():
                    self._unless_run(copy.unless_run, partial(sinks.copy, self.ev, copy))
                self._unless_run(
                    step.unless_run if step else None, partial(_RULES.get(type(node), _Walker._other), self, node)
                )
        return self._scalars(block.yields)

    def _unless_run(self, loop: Node | None, action: Callable[[], None]) -> None:
        def run() -> list[Packet]:
            action()
            return []

        self.emit.branch(self.emit.compare("sge", *self._scalars(loop.operands[:2])) if loop else TRUE, run)

    def _other(self, node: Node) -> None:
        step = self.schedule.steps.get(node)
        if step and step.finishes:
            product = self.schedule.steps[step.finishes].product
            assert product
            _multiplier(self.ev, step.finishes, product).run()
        elif step and step.sweep:
            loops.sweep_over(
                self.ev, step.sweep, lambda position, mask: sinks.produce(self.ev, step.members, position, mask)
            )
        else:
            self.scalar_op(node, self.ev.programs)
            if is_digit(node):
                self.emit.note_multiple(self.ev.scalar(node.result), 1)

    def _range(self, node: Range) -> None:
        self.scalar_op(node, self.ev.programs)
        if (multiple := known_divisor(self.schedule.graph, node.results[0], 16)) > 1:
            self.emit.note_multiple(self.ev.scalar(node.results[0]), multiple)

    def _for(self, node: For) -> None:
        body = node.blocks[0]

        def step(number: Packet, carries: list[Packet]) -> list[Packet]:
            self._bind(body.arguments, [number, *carries])
            if any(isinstance(each, Mma) for each in body.nodes):
                last = self.emit.subtract(stop, ONE)
                self.ev.trips[node] = Trip(
                    self.emit.compare("eq", number, start), self.emit.compare("eq", number, last)
                )
            return self.block(body)

        start, stop, _, *initial = self._scalars(node.operands)
        results = self.emit.loop(start, stop, 1, initial, step, self.ev.own_programs, until=node.scalar_until)
        self._bind(node.results, results)

    def _if(self, node: If) -> None:
        then, otherwise = (lambda: self.block(node.blocks[0])), (lambda: self.block(node.blocks[1]))
        elements = [held_as(each.element) for each in node.results if not each.shape]
        condition = self.ev.scalar(node.operands[0])
        results = self.emit.branch(
            condition, then, otherwise if node.blocks[1:] else None, elements, self.ev.own_programs
        )
        self._bind(node.results, results)

    def _parallel(self, node: Parallel) -> None:
        if node.is_root:
            self._launch(node)
            return

        def program(place: loops.Place, _: loops.Carries) -> loops.Carries:
            self._bind(node.blocks[0].arguments, loops.position_of(place))
            return self.block(node.blocks[0])

        spans = [loops.Span(ZERO, count, 0) for count in self._scalars(node.operands)]
        loops.nest(self.ev, range(len(spans)), spans, {}, program)

    def _launch(self, node: Parallel) -> None:
        emit, ev, plan, lanes = self.emit, self.ev, self.schedule.plan, self.schedule.contexts[node].lanes
        counts, total = self._counts(node)

        def packet(number: Packet, _: Sequence[Packet] = ()) -> list[Packet]:
            first = emit.multiply(number, index(lanes.programs))
            ev.own_programs = lanes.own_programs
            with emit.vectors_of(lanes.width), emit.scope():
                if lanes.own_programs:
                    ev.programs = Mask(emit.first_lanes(emit.subtract(total, first), lanes.width))
                self._enter(node, counts, emit.lanes(first, lanes.programs))
                for each in self._scalars(node.blocks[0].arguments):
                    emit.note_multiple(each, 1)
                self.block(node.blocks[0])
            ev.own_programs, ev.programs = False, Mask()
            return []

        packets_per_block = max(1, (plan.block_size or 1) // self.schedule.hardware.packet_width)
        grain = index((plan.blocks_per_task or 1) * packets_per_block)
        packets, inside = self._ceiling(total, index(lanes.programs)), self.schedule.graph.inside(node)
        gathered = [each for each in inside if isinstance(each, Atomic) and each.gathered]
        if not gathered:
            xir.LaunchOp.create(emit.scalar(packets), emit.scalar(grain), lambda each: packet(Packet("i64", each)))
            return
        tasks = emit.multiply(Packet("i64", xir.WorkersOp.create().result), index(_COPIES_A_THREAD))
        share = emit.maximum(self._ceiling(packets, tasks), grain)

        def task(number: ir.Value) -> None:
            with emit.vectors_of(lanes.width), emit.scope():
                copies = gathering.begin(ev, gathered)
                first = emit.multiply(Packet("i64", number), share)
                emit.loop(first, emit.minimum(emit.add(first, share), packets), 1, (), packet)
                for copy in copies:
                    copy.flush()

        xir.LaunchOp.create(emit.scalar(self._ceiling(packets, share)), emit.scalar(ONE), task)

    def _reduce(self, node: Reduce) -> None:
        Reducer(self.ev, node, self.schedule.steps[node]).run()

    def _mma(self, node: Mma) -> None:
        product = self.schedule.steps[node].product
        assert product
        if not product.reader:
            _multiplier(self.ev, node, product).run()

    def _print(self, node: Print) -> None:
        print_line(self.ev, node, self.ev.buffers[self.schedule.steps[node].allocates[0]].base)


_RULES: dict[type[Node], Callable[[_Walker, Any], None]] = {
    For: _Walker._for,
    If: _Walker._if,
    Mma: _Walker._mma,
    Parallel: _Walker._parallel,
    Print: _Walker._print,
    Range: _Walker._range,
    Reduce: _Walker._reduce,
    Sort: lambda walker, node: Sorter(walker.ev, node).run(),
}
