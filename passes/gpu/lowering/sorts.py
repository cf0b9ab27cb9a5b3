"""Runs a sort's network: the keys go into its snapshot, through each round, and back to the threads that had them."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Sort
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.lowering.sweeps import Carries, Spot, Visit, declare, sweep_over
from tilemlir.passes.gpu.schedule.forms import Step
from tilemlir.passes.gpu.schedule.layout import Digit
from tilemlir.passes.gpu.schedule.sorts import Network
from tilemlir.passes.lowering.addressing import Mask, linear
from tilemlir.passes.lowering.emitter import ONE, TRUE, ZERO, Packet, index

_LAST_KEY = index((1 << 63) - 1)


class Sorter:
    def __init__(self, ev: Evaluator, node: Sort, step: Step) -> None:
        assert step.sweep and step.sorted_keys
        self.ev, self.emit, self.node, self.sweep, self.snapshot = ev, ev.emit, node, step.sweep, step.sorted_keys
        self.buffer, self.network = ev.buffers[self.snapshot], Network.of(node, ev.context.lanes)
        self._is_local = False
        """Whether in the last round each packet kept to its own run of keys."""

    def run(self) -> None:
        ev, network = self.ev, self.network
        declare(ev, self.sweep, (), writes=[self.snapshot])
        sweep_over(ev, self.sweep, self._put)
        if network.bits and network.is_one_merge:
            self._halve(index(network.stages))
        elif network.bits:
            self._round(ZERO, [flip for stage in range(1, network.bits + 1) for flip in _merging(stage)], is_first=True)
            self._repeat(index(network.bits + 1), index(network.stages + 1), self._merge)
        ev.hazards.touch([self.snapshot], filter(None, [ev.homes.snapshots.get(self.node.result)]))
        sweep_over(ev, self.sweep, self._take)

    def _merge(self, stage: Packet, _: Carries) -> Carries:
        low = self.emit.subtract(stage, index(self.network.bits))
        self._round(low, _merging(self.network.bits), mirrors=True)
        return self._halve(low)

    def _halve(self, top: Packet) -> Carries:
        """Exchange along each bit below `top`. The first round may repeat some bits, which moves no key."""
        emit, bits = self.emit, self.network.bits
        last = emit.quotient(emit.subtract(top, ONE), bits)

        def one_round(number: Packet, _: Carries) -> Carries:
            low = emit.multiply(emit.subtract(last, number), index(bits))
            self._round(emit.minimum(low, index(self.network.stages - bits)), _halving(bits))
            return []

        return self._repeat(ZERO, emit.add(last, ONE), one_round)

    def _repeat(self, start: Packet, stop: Packet, body: Callable[[Packet, Carries], Carries]) -> Carries:
        if not self.network.is_unrolled:
            return self.ev.loop(start, stop, 1, (), body)
        assert start.constant is not None and stop.constant is not None
        for number in range(start.constant, stop.constant):
            body(index(number), [])
        return []

    def _round(self, low: Packet, flips: Sequence[int], mirrors: bool = False, is_first: bool = False) -> None:
        """A thread's keys differ in the bits from `low` up. Each flip is the xor of two partners' numbers among them.

        If it `mirrors`, the later half of those keys have the bits below `low` inverted.
        """
        ev, emit, shape, lanes = self.ev, self.emit, self.node.shape, self.ev.context.lanes
        rows = emit.multiply(ev.length(shape[0], self.node.lengths[0]), index(prod(shape[1:-1]))) if shape[1:] else ONE

        def group(number: Packet, _: Carries) -> Carries:
            places = self._places(number, low, mirrors)
            if self.network.is_unrolled:
                return self._exchange([(at, exists if is_first else TRUE) for at, exists in places], flips)
            return emit.branch(places[0][1], partial(self._exchange, places, flips))

        width, was_local = ev.schedule.hardware.packet_width, self._is_local
        self._is_local = self.network.is_unrolled and 1 << (low.constant or 0) <= width <= lanes
        if was_local and self._is_local:
            xir.BarrierOp.create(width)
        else:
            ev.hazards.touch([self.snapshot], [self.snapshot])
        lane, groups = ev.part([Digit(1, lanes, 1)]), emit.multiply(rows, index(self.network.groups))
        if self.network.rows * self.network.groups > lanes:
            emit.loop(lane, groups, lanes, (), group)
        else:
            emit.branch(emit.compare("slt", lane, groups), partial(group, lane, []))

    def _offset(self, spot: Spot) -> Packet:
        emit, shape, (*leading, place) = self.emit, self.node.shape, spot.position
        strides = [index(prod(shape[axis + 1 : -1]) * self.network.row_stride) for axis in range(len(leading))]
        return self.buffer.offset([emit.add(linear(emit, leading, strides), self._spaced(place))])

    def _put(self, visit: Visit) -> None:
        for spot, packet in zip(visit.spots, visit.read(self.node.keys), strict=True):
            self.ev.memory.write(self.buffer.region, self._offset(spot), packet, visit.owned(visit.mask(spot)))

    def _take(self, visit: Visit) -> None:
        read = partial(self.ev.memory.read, self.buffer.region)
        visit.define(self.node.result, [read(self._offset(spot), visit.mask(spot)) for spot in visit.spots])

    def _places(self, number: Packet, low: Packet, mirrors: bool) -> list[tuple[Packet, Packet]]:
        """For each key of a group: its offset, and whether it exists."""
        emit, network, count = self.emit, self.network, 1 << self.network.bits
        row, number = emit.divide(number, index(network.groups)) if network.rows > 1 else (ZERO, number)
        distance = emit.apply("arith.shli", ONE, low) if low.constant is None else index(1 << low.constant)
        low_bits = emit.subtract(distance, ONE)
        below = emit.both(number, low_bits)
        above = emit.multiply(emit.subtract(number, below), index(count))
        firsts = [emit.add(above, each) for each in (below, emit.subtract(low_bits, below) if mirrors else below)]
        places = []
        for key in range(count):
            first, step = firsts[2 * key // count], emit.multiply(distance, index(key))
            start = self.buffer.offset([emit.add(emit.multiply(row, index(network.row_stride)), self._spaced(first))])
            exists = TRUE
            if network.size.bit_count() > 1:
                exists = emit.compare("slt", *map(emit.narrow_index, (first, emit.subtract(index(network.size), step))))
            places.append((emit.add(start, self._spaced(step)), exists))
        return places

    def _spaced(self, place: Packet) -> Packet:
        return self.emit.add(place, self.emit.divide(place, index(1 << self.network.bits))[0])

    def _exchange(self, places: Sequence[tuple[Packet, Packet]], flips: Sequence[int]) -> Carries:
        emit, memory, region = self.emit, self.ev.memory, self.buffer.region
        keys = [emit.select(exists, memory.read(region, at, Mask(guard=exists)), _LAST_KEY) for at, exists in places]
        for flip in flips:
            for one, other in ((one, one ^ flip) for one in range(len(keys)) if one < one ^ flip):
                first, second = keys[one], keys[other]
                swaps = emit.compare("slt", second, first)
                keys[one], keys[other] = emit.select(swaps, second, first), emit.select(swaps, first, second)
        for (at, exists), key in zip(places, keys, strict=True):
            memory.write(region, at, key, Mask(guard=TRUE if self.network.is_unrolled else exists))
        return []


def _halving(bits: int) -> list[int]:
    return [1 << bit for bit in reversed(range(bits))]


def _merging(bits: int) -> list[int]:
    return [(1 << bits) - 1, *_halving(bits - 1)]
