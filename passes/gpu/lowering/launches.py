"""Turns a root nest into a launch: a block for some programs, or a persistent, warp-specialised kernel."""

from collections.abc import Callable
from functools import partial

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Node
from tilemlir.passes.gpu.lowering import mbarriers
from tilemlir.passes.gpu.lowering.buffers import allocate
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.lowering.producer import Producer
from tilemlir.passes.gpu.schedule.forms import WARPGROUP_LANES
from tilemlir.passes.lowering.emitter import ONE, TRUE, ZERO, Packet, index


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
        self.ev, self.emit, self.context, self.total = ev, ev.emit, ev.context, total
        self.enter, self.body, self.compute = enter, body, compute
        self.cluster_size = 2 if ev.schedule.is_clustered else 1

    def run(self) -> None:
        emit, programs = self.emit, self.context.programs
        blocks = emit.quotient(emit.add(self.total, index(programs - 1)), programs)
        if self.context.has_producer:
            workers = emit.multiply(
                Packet("i64", xir.WorkersOp.create().result), index(self.ev.schedule.resident_blocks)
            )
            size = self.cluster_size
            blocks = emit.round_down(
                emit.minimum(emit.add(blocks, index(size - 1)), emit.maximum(workers, index(size))), size
            )

        def block(number: ir.Value) -> None:
            with emit.scope():
                own = emit.quotient(self._lane(), self.context.lanes) if programs > 1 else ZERO
                self.ev.buffers |= allocate(emit, self.context, emit.promise(own, 1, True))
                if self.context.has_producer:
                    self._specialised(Packet("i64", number), blocks)
                else:
                    self._plain(emit.add(emit.multiply(Packet("i64", number), index(programs)), own))

        xir.LaunchOp.create(emit.scalar(blocks), emit.scalar(ONE), block)

    def _lane(self) -> Packet:
        """One of this program's. ptxas crashes on products of fp8 unless it sees that a warp has one program."""
        has_atoms = any(unit.atom for unit in self.context.units.values()) and self.ev.schedule.hardware.async_copies
        return self.ev.first_of_packet() if has_atoms else self.ev.lane_of_block

    def _plain(self, program: Packet) -> None:
        emit = self.emit
        exists = emit.compare("slt", program, self.total) if self.context.programs > 1 else TRUE
        if self.ev.schedule.producer_lanes:
            exists = emit.both(exists, emit.compare("slt", self.ev.lane_of_block, index(self.ev.schedule.block_lanes)))
        self._fix_parts()
        emit.branch(exists, partial(self._consume, program))

    def _fix_parts(self) -> None:
        """Held tiles are found by these very values, so they must be there for all the code."""
        for digits in dict.fromkeys(each.digits for sweep in self.context.sweeps for each in sweep.layout.spreads):
            self.ev.part(digits)
        if any(unit.atom and unit.atom.reads_shared_memory for unit in self.context.units.values()):
            self.ev.first_of_packet()

    def _specialised(self, number: Packet, blocks: Packet) -> None:
        ev, emit, lane, lanes = self.ev, self.emit, self.ev.lane_of_block, self.context.lanes
        shares_registers = ev.schedule.producer_lanes == WARPGROUP_LANES

        def initialise() -> list[Packet]:
            mbarriers.initialise(ev)
            xir.ProxyFenceOp.create()
            return []

        def producer() -> list[Packet]:
            if shares_registers:
                xir.SetRegistersOp.create(ev.schedule.producer_registers(self.context), grows=False)
            is_first = emit.compare("eq", lane, index(lanes))
            produce = Producer(ev, self.enter, self.compute).run
            return emit.branch(is_first, partial(self._in_turn, number, blocks, produce))

        def consumers() -> list[Packet]:
            if shares_registers:
                xir.SetRegistersOp.create(ev.schedule.most_registers(self.context), grows=True)
            self._fix_parts()
            return self._in_turn(number, blocks, lambda programs, _: self._consume(programs[-1]))

        emit.branch(emit.compare("eq", lane, ZERO), initialise)
        xir.ClusterBarrierOp.create() if self.cluster_size > 1 else xir.BarrierOp.create(
            lanes + ev.schedule.producer_lanes
        )
        emit.branch(emit.compare("sge", lane, index(lanes)), producer, consumers)
        if self.cluster_size > 1:
            xir.ClusterBarrierOp.create()  # The other block may still be arriving at this one's mbarriers.

    def _in_turn(self, number: Packet, blocks: Packet, run: Callable[[list[Packet], Packet], object]) -> list[Packet]:
        """Every other round deals the programs out backwards, which evens out work that grows with their numbers."""
        ev, emit, size = self.ev, self.emit, self.cluster_size
        (cluster, rank), clusters = emit.divide(number, index(size)), emit.quotient(blocks, size)
        whole, rest = emit.divide(
            emit.quotient(emit.add(self.total, index(size - 1)), size), emit.maximum(clusters, ONE)
        )
        assert self.context.root
        turns = mbarriers.Turns(ev, self.context.root)

        def place(round: Packet) -> Packet:
            is_even = emit.compare("eq", emit.both(round, ONE), ZERO)
            return emit.select(is_even, cluster, emit.subtract(emit.subtract(clusters, ONE), cluster))

        def program(round: Packet, _: list[Packet]) -> list[Packet]:
            programs = [emit.multiply(emit.add(emit.multiply(round, clusters), place(round)), index(size))]
            if size > 1:
                last = emit.subtract(self.total, ONE)
                programs = [
                    emit.minimum(emit.add(programs[0], each), last) for each in (emit.subtract(ONE, rank), rank)
                ]
            run(programs, rank)
            ev.hazards.end_program()
            return []

        rounds = emit.add(whole, emit.select(emit.compare("slt", place(whole), rest), ONE, ZERO))
        ev.loop(ZERO, rounds, 1, [emit.number(0, "i32")] * len(turns.counted), turns.around(program))
        return []

    def _consume(self, program: Packet) -> list[Packet]:
        self.enter(program)
        self.body()
        return []
