"""Pipelined loads that the program's own threads copy some trips ahead, up to 16 bytes each at a time.

They use cp.async, or for rows with no alignment their registers, in which they shift what they have read.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import For, Load, Node
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.lowering.sweeps import Spot, Visit
from tilemlir.passes.gpu.schedule.forms import PipelinedLoad, Step
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import FALSE, ONE, TRUE, ZERO, Packet, index

_Copy = Callable[[], list[Packet]]


class _Piece(NamedTuple):
    """Its offsets count elements. What lies past `size` becomes zeros, and so does all of one that does not exist."""

    source: Packet
    target: Packet
    size: Packet
    exists: Packet
    skipped: Packet
    """The elements before its row's start, which become zeros too. An aligned piece has none."""


class Copier:
    def __init__(self, ev: Evaluator, loop: For, step: Step, compute: Callable[[Node], None]) -> None:
        """Starts the copies of the first trips. `compute` emits a scalar op."""
        self.ev, self.emit, self.loop, self.compute = ev, ev.emit, loop, compute
        self.is_in_product = step.copies_in_product
        self.loads = [pipelined for pipelined in step.loads if not pipelined.is_tma]
        self.snapshots = [pipelined.snapshot for pipelined in self.loads]
        self.stages = self.snapshots[0].stages if self.loads else 1
        for pipelined in self.loads:
            ev.touch(pipelined.sweep)
        ev.hazards.touch(writes=self.snapshots)
        for trip in map(index, range(self.stages - 1)):
            self.emit.branch(self._exists(trip), partial(self._start, trip, trip, TRUE))
            xir.CommitCopiesOp.create()

    def begin_trip(self, trip: Packet) -> None:
        if not self.loads:
            return
        ev = self.ev
        # After this barrier the trip's own copies are there, and nobody reads those of the trip before.
        xir.AwaitCopiesOp.create(self.stages - 2)
        if any(unit.atom and unit.atom.reads_shared_memory for unit in ev.context.units.values()):
            xir.ProxyFenceOp.create()
        ev.hazards.barrier()
        if self.is_in_product:
            ev.due_copies = partial(self._run_ahead_inside, trip)
        else:
            self._run_ahead(trip)
        self._turn_to(trip)

    def _turn_to(self, trip: Packet) -> None:
        for pipelined in self.loads:
            self.ev.buffers[pipelined.snapshot].stage = self.emit.modulo(trip, self.stages)

    def _run_ahead_inside(self, trip: Packet) -> None:
        """The trip has its own scalars by now, which those of the later trip must not replace."""
        ev, scalars = self.ev, dict(self.ev.scalars)
        with self.emit.vectors_of(1):
            self._run_ahead(trip)
            self._turn_to(trip)
        ev.scalars.update(scalars)
        ev.epoch += 1

    def _run_ahead(self, trip: Packet) -> None:
        """Past the last trip it copies no bytes."""
        ev, emit = self.ev, self.emit
        later = emit.add(trip, index(self.stages - 1))
        self._start(later, emit.minimum(later, emit.subtract(ev.scalar(self.loop.trips), ONE)), self._exists(later))
        xir.CommitCopiesOp.create()
        for pipelined in self.loads:
            ev.touch(pipelined.sweep)

    def end(self) -> None:
        """The last copies write zeros, which must be there before the buffers get another use."""
        if self.loads:
            xir.AwaitCopiesOp.create(0)
            self.ev.hazards.declare(writes=self.snapshots)

    def _exists(self, trip: Packet) -> Packet:
        return self.emit.compare("slt", trip, self.ev.scalar(self.loop.trips))

    def _start(self, turn: Packet, trip: Packet, exists: Packet) -> list[Packet]:
        ev, emit = self.ev, self.emit
        ev.scalars[self.loop.counter] = trip
        ev.epoch += 1
        nodes = {value.node for each in self.loads for value in each.route.for_trip or () if value.node}
        for node in sorted(nodes, key=lambda each: each.position):
            self.compute(node)
        wanted = []
        for pipelined in self.loads:
            tests = (
                ev.scalar(each) if holds else emit.apply("arith.xori", ev.scalar(each), TRUE)
                for each, holds in pipelined.route.conditions
            )
            wanted.append(reduce(emit.both, tests, exists))
            ev.buffers[pipelined.snapshot].stage = emit.modulo(turn, self.stages)
        are_whole = reduce(emit.both, [*wanted, *map(self._is_whole, self.loads)])
        whole = partial(self._copy, [TRUE] * len(wanted), True)
        return emit.branch(are_whole, whole, partial(self._copy, wanted, False))

    def _is_whole(self, pipelined: PipelinedLoad) -> Packet:
        """Whether the tile has its full size and no end cuts a piece. Copies then need a third of the instructions."""
        ev, emit, load, route = self.ev, self.emit, pipelined.node, pipelined.route
        lengths = zip(map(ev.length, load.shape, load.lengths), self._lengths(load, True), strict=True)
        ends, along, tests = [self._limits(pipelined, True)[route.minor]], route.array_axes[0], []
        extent = ev.arrays[load.array].extents[along]
        if route.is_aligned:
            ends += [extent] * (not load.subscript.in_bounds[along])
        elif not load.subscript.in_bounds[along]:
            if load.indices[along].shape:  # Each row may start at a column of its own.
                return FALSE
            start = ev.scalar(load.indices[along])
            tests = [
                emit.compare("ult", each, extent) for each in (start, emit.add(start, emit.subtract(ends[0], ONE)))
            ]
        pairs = [*lengths, *((emit.both(each, index(route.piece - 1)), ZERO) for each in ends)]
        return reduce(emit.both, (*tests, *(emit.compare("eq", *each) for each in pairs)))

    def _lengths(self, load: Load, is_whole: bool) -> list[Packet]:
        lengths = zip(map(self.ev.length, load.shape, load.lengths), map(index, load.shape), strict=True)
        return [size if is_whole and length.constant is None else length for length, size in lengths]

    def _limits(self, pipelined: PipelinedLoad, is_whole: bool) -> list[Packet]:
        """The lengths of what is copied."""
        lengths = zip(self._lengths(pipelined.node, is_whole), pipelined.route.repeats, strict=True)
        return [self.emit.quotient(self.emit.add(length, index(repeat - 1)), repeat) for length, repeat in lengths]

    def _copy(self, wanted: Sequence[Packet], is_whole: bool) -> list[Packet]:
        """All addresses and reads come first: none can move past a copy or a write."""
        copies = []
        for pipelined, exists in zip(self.loads, wanted, strict=True):
            with self.emit.vectors_of(pipelined.sweep.layout.width):
                visit = Visit(self.ev, pipelined.sweep)
                owned = [visit.owned(visit.mask(spot)).guard for spot in visit.spots]
            prepare = self._asynchronous if pipelined.route.is_aligned else self._through_registers
            for spot, is_own in zip(visit.spots, owned, strict=True):
                copies.append((is_own, prepare(pipelined, self._piece(pipelined, exists, is_whole, visit, spot))))
        for is_own, copy in copies:
            self.emit.branch(is_own, copy)
        if not is_whole:
            xir.KeepBranchOp.create()
        return []

    def _piece(self, pipelined: PipelinedLoad, exists: Packet, is_whole: bool, visit: Visit, spot: Spot) -> _Piece:
        ev, emit, load, route = self.ev, self.emit, pipelined.node, pipelined.route
        first, minor, along = [emit.extract(each, 0) for each in spot.position], route.minor, route.array_axes[0]
        position, limits = (
            tuple(map(emit.multiply, first, map(index, route.repeats))),
            self._limits(pipelined, is_whole),
        )
        offsets = tuple(each if isinstance(each, int) else each[0] for each in spot.offsets)
        inside = Mask(guard=visit.below(Spot(position, offsets), dict(enumerate(limits))).guard)
        count, skipped = index(route.piece), ZERO
        if not is_whole:
            count = emit.minimum(count, emit.subtract(limits[minor], first[minor]))
        if not is_whole and not load.subscript.in_bounds[along]:
            column = ev.coordinates(load, position, inside)[along]
            count = emit.minimum(count, emit.subtract(ev.arrays[load.array].extents[along], column))
            if not route.is_aligned and not emit.is_natural(column):
                skipped = emit.subtract(ZERO, emit.minimum(emit.maximum(column, index(1 - route.piece)), ZERO))
        position = tuple(emit.add(each, skipped) if axis == minor else each for axis, each in enumerate(position))
        source, _, mask = ev.address(load, position, inside)
        target = ev.buffers[pipelined.snapshot].offset(first)
        return _Piece(emit.subtract(source, skipped), target, count, emit.both(mask.guard, exists), skipped)

    def _asynchronous(self, pipelined: PipelinedLoad, piece: _Piece) -> _Copy:
        ev, emit, size = self.ev, self.emit, pipelined.node.result.itemsize
        source, count = (emit.multiply(each, index(size)) for each in (piece.source, piece.size))
        operands = [*ev.buffers[pipelined.snapshot].in_bytes(piece.target), ev.arrays[pipelined.node.array].base]
        operands += map(emit.scalar, (source, emit.select(piece.exists, count, ZERO)))

        def copy() -> list[Packet]:
            xir.CopyOp.create(*operands, size=pipelined.route.piece * size)
            return []

        return copy

    def _through_registers(self, pipelined: PipelinedLoad, piece: _Piece) -> _Copy:
        ev, emit, width = self.ev, self.emit, pipelined.route.piece
        with emit.vectors_of(width):
            numbers, count = tuple(range(width)), emit.narrow_index(piece.size)
            mask = Mask(guard=piece.exists)._replace(edge=emit.compare("slt", Packet("i32", None, numbers), count))
            ev.memory.limits[mask.edge] = count, numbers
            if piece.skipped != ZERO:
                mask = mask.where(
                    emit, emit.compare("sge", Packet("i32", None, numbers), emit.narrow_index(piece.skipped))
                )
            packet = ev.memory.read(ev.region(pipelined.node), emit.lanes(piece.source, width), mask)
            packet = emit.select(emit.both(mask.edge, mask.valid), packet, emit.number(0, packet.element))

        def write() -> list[Packet]:
            with emit.vectors_of(width):
                region, target = ev.buffers[pipelined.snapshot].region, emit.lanes(piece.target, width)
                ev.memory.write(region, target, packet, Mask(), "aligned")
            return []

        return write
