"""Stores whose values change lanes on the way, so that each lane writes whole, aligned pieces."""

from collections.abc import Sequence
from functools import partial

from tilemlir.dialects import xir
from tilemlir.passes.gpu.lowering.evaluator import Evaluator, lanes_of
from tilemlir.passes.gpu.lowering.sweeps import Spot, Visit, sweep_over
from tilemlir.passes.gpu.schedule.forms import StagedStore, Step
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position


def run_staged(ev: Evaluator, step: Step) -> None:
    """The step's layout has no loops, and its other members have been declared."""
    assert step.sweep
    stores, width = [staged.store for staged in step.staged_stores], ev.schedule.hardware.packet_width
    with ev.emit.vectors_of(step.sweep.layout.width):
        visit = Visit(ev, step.sweep)
        others = [node for node in step.members if node not in stores]
        values = visit.produce(others, [store.operands[1] for store in stores])
        for staged, packets in zip(step.staged_stores, values, strict=True):
            axis = staged.snapshot.minor
            assert axis is not None
            if staged.stays_in_packet:
                ev.touch(staged.sweep, [staged.store])
                ev.hazards.touch_in_packet(staged.snapshot)
            for start in range(0, staged.store.shape[axis], staged.span):
                xir.BarrierOp.create(width) if staged.stays_in_packet else ev.hazards.touch(writes=[staged.snapshot])
                for spot, packet in zip(visit.spots, packets, strict=True):
                    if start <= lanes_of(spot.offsets, ev.emit.width)[0][axis] < start + staged.span:
                        visit.keep(staged.snapshot, spot, packet, _moved(ev, spot.position, axis, index(-start)))
                if staged.stays_in_packet:
                    xir.BarrierOp.create(width)
                else:
                    ev.touch(staged.sweep, [staged.store], [staged.snapshot])
                sweep_over(ev, staged.sweep, _Writer(ev, staged, axis, start).run)


def _moved(ev: Evaluator, position: Position, axis: int, distance: Packet) -> Position:
    return (*position[:axis], ev.emit.add(position[axis], distance), *position[axis + 1 :])


class _Writer:
    """Writes the span of a store that begins at `start`."""

    def __init__(self, ev: Evaluator, staged: StagedStore, axis: int, start: int) -> None:
        self.ev, self.emit, self.staged, self.axis, self.start = ev, ev.emit, staged, axis, start
        store, self.buffer = staged.store, ev.buffers[staged.snapshot]
        self.lengths = [ev.length(size, length) for size, length in zip(store.shape, store.lengths, strict=True)]
        left = self.emit.maximum(self.emit.subtract(self.lengths[axis], index(start)), ZERO)
        self.lengths[axis] = self.emit.minimum(left, index(staged.span))

    def run(self, visit: Visit) -> None:
        emit, store, axis = self.emit, self.staged.store, self.axis
        if self.staged.is_shifted:
            self._write(visit, [self._shifted(visit, spot) for spot in visit.spots], "aligned")
            return
        assert store.subscript
        walks = zip(store.subscript.axes, store.subscript.in_bounds, strict=True)
        is_plain = not store.operands[2].shape and all(known for each, known in walks if each == axis)
        if not is_plain or visit.layout.spreads[axis].run < emit.width:
            self._write(visit, [self._plain(visit, spot) for spot in visit.spots])
            return
        # A piece that the row's end cuts is rare, so a loop takes its elements, and the others need no tests for it.
        length, self.lengths[axis] = self.lengths[axis], emit.round_down(self.lengths[axis], emit.width)
        self._write(visit, [self._plain(visit, spot) for spot in visit.spots], "whole")
        with emit.vectors_of(1):
            emit.loop(self.lengths[axis], length, 1, (), partial(self._write_column, visit))

    def _write_column(self, visit: Visit, column: Packet, _: list[Packet]) -> list[Packet]:
        emit, axis = self.emit, self.axis
        limits = {each: length for each, length in enumerate(self.lengths) if each != axis}
        rows = {(*spot.position[:axis], column, *spot.position[axis + 1 :]): spot for spot in visit.spots}
        is_first = emit.compare("eq", visit.bases[axis], ZERO)
        masks = {place: visit.below(spot, limits).where(emit, is_first) for place, spot in rows.items()}
        self._write(visit, [(place, mask, mask) for place, mask in masks.items()])
        return []

    def _write(self, visit: Visit, places: Sequence[tuple[Position, Mask, Mask]], in_pieces: str = "") -> None:
        """Each place has a mask for the store, and one for the snapshot."""
        ev, store = self.ev, self.staged.store
        writes = []
        for place, mask, readable in places:
            position = _moved(ev, place, self.axis, index(self.start))
            offset, _, within = ev.address(store, position, mask)
            packet = ev.memory.read(self.buffer.region, self.buffer.offset(place), readable)
            writes.append((offset, packet, within.where(self.emit, ev.at(store.operands[2], position, mask))))
        with store.operation.location:
            for offset, packet, where in writes:
                ev.memory.write(ev.region(store), offset, packet, visit.owned(where), in_pieces)

    def _plain(self, visit: Visit, spot: Spot) -> tuple[Position, Mask, Mask]:
        mask = visit.below(spot, dict(enumerate(self.lengths)))
        return spot.position, mask, mask

    def _shifted(self, visit: Visit, spot: Spot) -> tuple[Position, Mask, Mask]:
        """The snapshot has margins, so a piece that reaches into its row can be read whole."""
        ev, emit, axis, store = self.ev, self.emit, self.axis, self.staged.store
        row = (*spot.position[:axis], index(self.start), *spot.position[axis + 1 :])
        shift = ev.memory.misalignment(ev.region(store), ev.address(store, row, Mask())[0], emit.width)
        place = _moved(ev, spot.position, axis, emit.subtract(ZERO, shift))
        mask = visit.below(spot, {each: length for each, length in enumerate(self.lengths) if each != axis})
        first, length = emit.narrow_index(place[axis]._replace(offset=0)), emit.narrow_index(self.lengths[axis])
        columns = emit.add(first, Packet("i32", None, place[axis].offset))
        mask = mask.where(emit, emit.compare("slt", emit.extract(columns, 0), length))
        return place, mask.where(emit, emit.compare("ult", columns, length)), mask
