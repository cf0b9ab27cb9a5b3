"""Turns a root nest into a launch: a block for some programs, or blocks that stay and take programs in turn."""

from collections.abc import Callable
from functools import partial

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.analysis.graph import Node
from tilemlir.passes.gpu.lowering import rings
from tilemlir.passes.gpu.lowering.evaluator import Buffer, Evaluator
from tilemlir.passes.gpu.schedule.forms import GROUP_LANES
from tilemlir.passes.lowering.emitter import ONE, TRUE, ZERO, Packet, index

# With two groups and the producer's, the register file has 168 for each lane.
_PRODUCER_REGISTERS = 40
_CONSUMER_REGISTERS = 232


def allocate(ev: Evaluator, program: Packet) -> None:
    """The snapshots of the current site, for the program that has this number in its block."""
    ev.buffers |= {each: Buffer(ev.emit, each, ev.site, program) for each in ev.site.snapshots}


class Launcher:
    def __init__(
        self,
        ev: Evaluator,
        total: Packet,
        enter: Callable[[Packet], None],
        body: Callable[[], object],
        compute: Callable[[Node], None],
    ) -> None:
        """`enter` binds the indices of a program, `body` emits its code, and `compute` a scalar op."""
        self.ev, self.emit, self.site, self.total = ev, ev.emit, ev.site, total
        self.enter, self.body, self.compute = enter, body, compute
        self.loops = ev.schedule.ring_loops(ev.site)

    def run(self) -> None:
        emit, programs = self.emit, self.site.programs
        blocks = emit.quotient(emit.add(self.total, index(programs - 1)), programs)
        if self.loops:
            workers = emit.multiply(
                Packet("i64", xir.WorkersOp.create().result), index(self.ev.schedule.resident_blocks)
            )
            blocks = emit.minimum(blocks, workers)

        def block(number: ir.Value) -> None:
            with emit.scope():
                own = emit.quotient(self.ev.lane_of_block, self.site.lanes) if programs > 1 else ZERO
                allocate(self.ev, emit.promise(own, 1, True))
                if self.loops:
                    self._specialised(Packet("i64", number), blocks)
                else:
                    self._plain(emit.add(emit.multiply(Packet("i64", number), index(programs)), own))

        xir.LaunchOp.create(emit.scalar(blocks), emit.scalar(ONE), block)

    def _plain(self, program: Packet) -> None:
        emit = self.emit
        exists = emit.compare("slt", program, self.total) if self.site.programs > 1 else TRUE
        if self.ev.schedule.producer_lanes:
            exists = emit.both(exists, emit.compare("slt", self.ev.lane_of_block, index(self.ev.schedule.block_lanes)))
        self._fix_parts()
        emit.branch(exists, partial(self._consume, program))

    def _fix_parts(self) -> None:
        """Held tiles are found by these very values, so they must be there for all the code."""
        for digits in dict.fromkeys(each.digits for sweep in self.site.sweeps for each in sweep.layout.spreads):
            self.ev.part(digits)

    def _specialised(self, number: Packet, blocks: Packet) -> None:
        ev, emit, lane, lanes = self.ev, self.emit, self.ev.lane_of_block, self.site.lanes
        shares_registers = ev.schedule.producer_lanes == GROUP_LANES

        def initialise() -> list[Packet]:
            for ring in (ring for loop in self.loops for ring in ev.schedule.steps[loop].rings):
                rings.initialise(ev, ring)
            xir.FenceOp.create()
            return []

        def producer() -> list[Packet]:
            if shares_registers:
                xir.SetRegistersOp.create(_PRODUCER_REGISTERS, grows=False)
            is_first = emit.compare("eq", lane, index(lanes))
            return emit.branch(is_first, partial(self._in_turn, number, blocks, self._produce))

        def consumers() -> list[Packet]:
            if shares_registers:
                xir.SetRegistersOp.create(_CONSUMER_REGISTERS, grows=True)
            self._fix_parts()
            return self._in_turn(number, blocks, self._consume)

        emit.branch(emit.compare("eq", lane, ZERO), initialise)
        xir.BarrierOp.create(lanes + ev.schedule.producer_lanes)
        emit.branch(emit.compare("sge", lane, index(lanes)), producer, consumers)

    def _in_turn(self, number: Packet, blocks: Packet, run: Callable[[Packet], list[Packet]]) -> list[Packet]:
        """Every other round deals the programs out backwards, which evens out work that grows with their numbers."""
        ev, emit = self.ev, self.emit
        whole, rest = emit.divide(self.total, emit.maximum(blocks, ONE))

        def place(round: Packet) -> Packet:
            is_even = emit.compare("eq", emit.both(round, ONE), ZERO)
            return emit.select(is_even, number, emit.subtract(emit.subtract(blocks, ONE), number))

        def program(round: Packet, turns: list[Packet]) -> list[Packet]:
            ev.turns = dict(zip(self.loops, turns, strict=True))
            run(emit.add(emit.multiply(round, blocks), place(round)))
            return [rings.turn_after(ev, loop, emit.maximum(ev.scalar(loop.operands[1]), ZERO)) for loop in self.loops]

        rounds = emit.add(whole, emit.select(emit.compare("slt", place(whole), rest), ONE, ZERO))
        ev.loop(ZERO, rounds, 1, [ZERO] * len(self.loops), program)
        return []

    def _produce(self, program: Packet) -> list[Packet]:
        self.enter(program)
        for loop in self.loops:
            rings.produce(self.ev, loop, self.compute)
        return []

    def _consume(self, program: Packet) -> list[Packet]:
        self.enter(program)
        self.body()
        return []
