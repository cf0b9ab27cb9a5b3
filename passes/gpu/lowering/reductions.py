"""Reductions, by each of the three methods."""

from collections.abc import Sequence
from functools import partial
from math import prod

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Node, Reduce
from tilemlir.passes.gpu.lowering.evaluator import Evaluator, lanes_of
from tilemlir.passes.gpu.lowering.exponentials import scaled_maximum
from tilemlir.passes.gpu.lowering.sweeps import Carries, Origins, Visit, declare, sweep_over, walk
from tilemlir.passes.gpu.schedule.forms import Method, Step
from tilemlir.passes.gpu.schedule.layout import Digit
from tilemlir.passes.gpu.schedule.reductions import exchanged_digits, tree_levels
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.addressing import Mask, linear
from tilemlir.passes.lowering.combiners import choose, combine
from tilemlir.passes.lowering.compensation import Compensation
from tilemlir.passes.lowering.emitter import ONE, ZERO, Offset, Packet, index

# Lanes that combine the same two values get the same bits from these, whichever comes first.
_SYMMETRIC = ("addf", "mulf", "maximumf", "minimumf", "addi", "muli", "andi", "ori", "maxsi", "minsi", "maxui", "minui")

Partials = dict[tuple[Offset, ...], Carries]


def _load(load: Node, visit: Visit) -> None:
    """The memory remembers what it has read of an array that nothing writes."""
    for spot in visit.spots:
        visit.ev.compute(load, spot.position, visit.mask(spot))


class Reducer:
    def __init__(self, ev: Evaluator, node: Reduce, step: Step) -> None:
        assert step.reduction
        self.ev, self.emit, self.node, self.members = ev, ev.emit, node, step.members
        self.form, self.sweep, self.axes = step.reduction, step.reduction.sweep, step.reduction.axes
        self.count = len(node.results)
        self.kept = [axis for axis in range(len(node.shape)) if axis not in self.axes]
        self.buffers = [ev.buffers[each] for each in self.form.partials]
        self.factor: Packet | None = None
        """What has yet to multiply a maximum."""

    def run(self) -> None:
        ev = self.ev
        for sweep, load in self.form.early_loads:
            sweep_over(ev, sweep, partial(_load, load))
        if self.form.method is Method.TREE:
            self._tree()
            return

        def outputs(origins: Origins, _: Carries) -> Carries:
            (self._sequential if self.form.method is Method.SEQUENTIAL else self._exchanged)(origins)
            return []

        with self.emit.vectors_of(self.sweep.layout.width):
            walk(ev, self.sweep, self.kept, {}, outputs)

    def _results(self, origins: Origins) -> Visit:
        return Visit(self.ev, self.form.results, {self.kept.index(axis): each for axis, each in origins.items()})

    def _seeds(self, results: Visit) -> list[Carries]:
        """For each spot."""
        seeds = self.node.seeds
        return [list(packets) for packets in zip(*map(results.read, seeds), strict=True)]

    def _define(self, results: Visit, totals: Sequence[Carries]) -> None:
        for number, value in enumerate(self.node.results):
            results.define(value, [total[number] for total in totals])

    def _accumulate(self, origins: Origins, initial: Partials, identity: Carries | None) -> Partials:
        """Take all of a lane's contributions into one accumulator for each of its offsets on the kept axes."""
        emit, backwards = self.emit, self.form.backwards

        def regroup(packets: Sequence[Packet]) -> Partials:
            return {key: list(packets[n * self.count :][: self.count]) for n, key in enumerate(initial)}

        def trip(origins: Origins, carries: Carries) -> Carries:
            visit, totals = Visit(self.ev, self.sweep, origins), regroup(carries)
            scaled = scaled_maximum(visit, self.node) if identity and self.sweep.layout.is_fixed else None
            tiles = visit.produce(self.members, self.node.tiles)
            if scaled:
                tiles, self.factor = [scaled.packets], scaled.factor
            taken = zip(visit.spots, zip(*tiles, strict=False), strict=True)
            for spot, packets in reversed(list(taken)) if backwards else taken:
                key, exists = tuple(spot.offsets[axis] for axis in self.kept), visit.mask(spot, self.axes).lanes(emit)
                so_far = totals[key]
                if identity is None:
                    merged = self._combine(packets, so_far) if backwards else self._combine(so_far, packets)
                    totals[key] = choose(emit, exists, merged, so_far)
                else:
                    padded = choose(emit, exists, packets, identity)
                    totals[key] = padded if so_far == identity else self._combine(so_far, padded)
            return [packet for total in totals.values() for packet in total]

        def step_number(origins: Origins) -> Packet:
            number = ZERO
            for axis in self.axes:
                if period := self.sweep.layout.spreads[axis].period:
                    number = emit.multiply(number, index(-(-self.sweep.shape[axis] // period)))
                    number = emit.add(number, emit.quotient(origins[axis], period))
            return number

        def compensated(origins: Origins, carries: Carries) -> Carries:
            return sums.step(partial(step_number, origins), carries, partial(trip, origins))

        declare(self.ev, self.sweep, self.members)
        sums = Compensation(emit, self.form.period, wide=True)
        flat = [packet for total in initial.values() for packet in total]
        return regroup(
            sums.end(walk(self.ev, self.sweep, self.axes, origins, compensated, sums.begin(flat), backwards))
        )

    def _sequential(self, origins: Origins) -> None:
        results = self._results(origins)
        self.ev.touch(self.form.results)
        seeds = dict(zip((spot.offsets for spot in results.spots), self._seeds(results), strict=True))
        totals = self._accumulate(origins, seeds, None)
        declare(self.ev, self.form.results, [self.node])
        self._define(results, list(totals.values()))

    def _exchanged(self, origins: Origins) -> None:
        emit = self.emit
        given = zip(self.node.identity or (), self.node.results, strict=True)
        identity = [elementwise.constant(emit, number, result.element) for number, result in given]
        with emit.vectors_of(self.form.results.layout.width):
            results = self._results(origins)
            places = [lanes_of(spot.offsets, emit.width) for spot in results.spots]
        if (levels := tree_levels(self.node, self.sweep.layout, self.ev.schedule.hardware.packet_width)) is None:
            partials = self._in_any_order(origins, identity, results, places)
        else:
            partials = self._level_by_level(origins, identity, levels)
        declare(self.ev, self.form.results, [self.node])
        with emit.vectors_of(self.form.results.layout.width):
            totals = (
                [emit.assemble(lanes) for lanes in zip(*(partials[place] for place in each), strict=False)]
                for each in places
            )
            self._define(results, list(map(self._combine, self._seeds(results), totals)))

    def _in_any_order(
        self, origins: Origins, identity: Carries, results: Visit, places: Sequence[Sequence[tuple[int, ...]]]
    ) -> Partials:
        emit, layout = self.emit, self.sweep.layout
        is_across = layout.lane_axis in self.axes
        keys = [place for each in places for place in each] if is_across else [spot.offsets for spot in results.spots]
        partials: Partials = {}
        for key, total in self._accumulate(origins, dict.fromkeys(keys, identity), identity).items():
            lanes = [list(each) for each in zip(*map(emit.split, total), strict=True)]
            partials.update(
                {key: self._halve(lanes)} if is_across else zip(lanes_of(key, emit.width), lanes, strict=False)
            )
        if self.factor:
            partials = {place: [emit.apply("arith.mulf", own, self.factor)] for place, (own,) in partials.items()}
        within, above = exchanged_digits(layout, self.axes, self.ev.schedule.hardware.packet_width)
        for bit in within:
            partials = {place: self._exchange(own, bit) for place, own in partials.items()}
        if above:
            partials = dict(zip(partials, self._among_packets(list(partials.values()), above), strict=True))
        return partials

    def _level_by_level(self, origins: Origins, identity: Carries, levels: Sequence[Digit]) -> Partials:
        """An ordered tree. Positions that do not exist hold the identity, so an odd last node moves up unchanged.

        Two lanes that pair many nodes deal them out by a higher bit of their positions, and meet again at its level.
        """
        emit, visit, (axis,) = self.emit, Visit(self.ev, self.sweep, origins), self.axes
        declare(self.ev, self.sweep, self.members)
        nodes: dict[tuple[tuple[int, ...], int], Carries] = {}
        for spot, *packets in zip(visit.spots, *visit.produce(self.members, self.node.tiles), strict=True):
            padded = choose(emit, visit.mask(spot, self.axes).lanes(emit), packets, identity)
            for place, *scalars in zip(lanes_of(spot.offsets, emit.width), *map(emit.split, padded), strict=True):
                nodes[(*place[:axis], *place[axis + 1 :]), place[axis]] = scalars
        width, dealt = self.ev.schedule.hardware.packet_width, list[Digit]()
        for number, (divisor, _, stride) in enumerate(levels):
            later = [each for each in levels[number + 1 :] if each.stride not in (level.stride for level in dealt)]
            if turned := next((each for each in dealt if each.stride == stride), None):
                divisor = turned.divisor
            if not divisor:
                nodes = {
                    (place, at): self._combine(own, nodes[place, at | stride]) if (place, at | stride) in nodes else own
                    for (place, at), own in nodes.items()
                    if not at & stride
                }
            elif divisor < width:
                bit = next((each.stride for each in reversed(later) if not each.divisor), 0)
                if (
                    bit
                    and all(each.divisor < width for each in later)
                    and all((p, at ^ bit) in nodes for p, at in nodes)
                ):
                    dealt.append(Digit(divisor, 2, bit))
                    lower = ((place, at) for place, at in nodes if not at & bit)
                    nodes = {key: self._trade(nodes[key], nodes[key[0], key[1] | bit], divisor) for key in lower}
                else:
                    nodes = {key: self._exchange(own, divisor) for key, own in nodes.items()}
            elif divisor == (above := exchanged_digits(self.sweep.layout, self.axes, width)[1])[0].divisor:
                nodes = dict(zip(nodes, self._among_packets(list(nodes.values()), above), strict=True))
        return {place: total for (place, _), total in nodes.items()}

    def _halve(self, parts: list[Carries]) -> Carries:
        while len(parts) > 1:
            parts = [*parts[2:], self._combine(*parts[:2])]
        return parts[0]

    def _exchange(self, own: Carries, bit: int) -> Carries:
        return self._trade(own, own, bit)

    def _trade(self, first: Carries, second: Carries, bit: int) -> Carries:
        """Of two lanes whose numbers differ in `bit`, the lower combines their `first`, the upper their `second`."""
        emit, lane = self.emit, self.ev.lane_of_block
        partner = emit.scalar(emit.apply("arith.xori", lane, index(bit)))
        group = self.ev.context.lanes if self.ev.context.lanes < self.ev.schedule.hardware.packet_width else None

        def by_lane(lower: Carries, upper: Carries) -> Carries:
            return (
                lower
                if lower is upper
                else choose(emit, emit.compare("eq", emit.both(lane, index(bit)), ZERO), lower, upper)
            )

        own, given = by_lane(first, second), by_lane(second, first)
        other = [Packet(each.element, xir.ShuffleOp.create(emit.scalar(each), partner, group).result) for each in given]
        if all(node.name[6:] in _SYMMETRIC for node in self.node.blocks[0].nodes[:-1]) and self._is_direct():
            return self._combine(own, other)
        return self._combine(by_lane(own, other), by_lane(other, own))

    def _is_direct(self) -> bool:
        """Whether each result is one op on its own two arguments."""
        block = self.node.blocks[0]
        pairs = zip(block.yields, block.arguments, block.arguments[self.count :], strict=False)
        return all(result.node and set(result.node.operands) == {left, right} for result, left, right in pairs)

    def _among_packets(self, partials: list[Carries], above: Sequence[Digit]) -> list[Carries]:
        """Every lane combines what the packets found for its outputs, and all in the same order."""
        ev, emit, kept_bits = self.ev, self.emit, self.form.results.layout.used_bits
        bits = [1 << place for place in range(kept_bits.bit_length()) if kept_bits >> place & 1]
        own = ev.part([Digit(bit, 2, 1 << place) for place, bit in enumerate(bits)])
        rows = [emit.add(own, index(number << len(bits))) for number in range(len(partials))]
        writes = Mask().where(emit, ev.is_first(kept_bits | sum(digit.divisor for digit in above)))
        ev.hazards.touch(writes=self.form.partials)
        for row, packets in zip(rows, partials, strict=True):
            for buffer, packet in zip(self.buffers, packets, strict=True):
                ev.memory.write(buffer.region, buffer.offset([row, ev.part(above)]), packet, writes)
        ev.hazards.touch(reads=self.form.partials)
        totals = []
        with emit.vectors_of(1 << len(above)):
            for row in rows:
                place = [row, emit.lanes(ZERO, emit.width)]
                found = [emit.split(ev.memory.read(each.region, each.offset(place), Mask())) for each in self.buffers]
                totals.append(self._halve([list(each) for each in zip(*found, strict=True)]))
        return totals

    def _tree(self) -> None:
        """Node i of level l lies at i * 2^l, so a level overwrites only what it has read."""
        ev, emit, shape = self.ev, self.emit, self.node.shape
        strides, count = [], ONE
        for axis in reversed(self.axes):
            strides.append(count)
            count = emit.multiply(count, ev.length(shape[axis], self.node.lengths[axis]))
        outputs = [shape[axis] for axis in self.kept]
        rows = [index(prod(outputs[axis + 1 :])) for axis in range(len(outputs))]

        def leaves(visit: Visit) -> None:
            for buffer, packets in zip(self.buffers, visit.produce(self.members, self.node.tiles), strict=False):
                for spot, packet in zip(visit.spots, packets, strict=True):
                    row = linear(emit, [spot.position[axis] for axis in self.kept], rows)
                    column = linear(emit, [spot.position[axis] for axis in reversed(self.axes)], strides)
                    ev.memory.write(buffer.region, buffer.offset([row, column]), packet, visit.owned(visit.mask(spot)))

        def level(number: Packet, _: Carries) -> Carries:
            ev.hazards.touch(self.form.partials, self.form.partials)
            self._pair_up(emit.apply("arith.shli", ONE, number), count, prod(outputs))
            return []

        def roots(results: Visit) -> None:
            totals = []
            for spot, seeds in zip(results.spots, self._seeds(results), strict=True):
                place = [linear(emit, spot.position, rows), ZERO]
                root = [ev.memory.read(each.region, each.offset(place), results.mask(spot)) for each in self.buffers]
                totals.append(choose(emit, emit.compare("sgt", count, ZERO), self._combine(seeds, root), seeds))
            self._define(results, totals)

        declare(ev, self.sweep, self.members, writes=self.form.partials)
        sweep_over(ev, self.sweep, leaves)
        ev.loop(ZERO, index(max(0, prod(shape[axis] for axis in self.axes) - 1).bit_length()), 1, (), level)
        declare(ev, self.form.results, [self.node], self.form.partials)
        sweep_over(ev, self.form.results, roots)

    def _pair_up(self, distance: Packet, count: Packet, outputs: int) -> None:
        ev, emit = self.ev, self.emit
        stride = emit.multiply(distance, index(2))
        pairs = emit.divide(emit.add(count, emit.subtract(distance, ONE)), stride)[0]

        def pair(number: Packet, _: Carries) -> Carries:
            row, place = emit.divide(number, emit.maximum(pairs, ONE)) if outputs > 1 else (ZERO, number)
            first = emit.multiply(place, stride)
            left, right = (
                [ev.memory.read(each.region, each.offset([row, column]), Mask()) for each in self.buffers]
                for column in (first, emit.add(first, distance))
            )
            for buffer, packet in zip(self.buffers, self._combine(left, right), strict=True):
                ev.memory.write(buffer.region, buffer.offset([row, first]), packet, Mask())
            return []

        lane = ev.part([Digit(1, ev.context.lanes, 1)])
        emit.loop(lane, emit.multiply(pairs, index(outputs)), ev.context.lanes, (), pair)

    def _combine(self, left: Sequence[Packet], right: Sequence[Packet]) -> Carries:
        return combine(self.ev, self.node, left, right)
