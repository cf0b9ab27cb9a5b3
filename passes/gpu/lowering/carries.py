"""Takes scalars and tiles into and out of a loop or a branch. A held tile goes as its vectors."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tilemlir.passes.analysis.nodes import For, Node, Value
from tilemlir.passes.gpu.lowering.evaluator import Evaluator, Registers
from tilemlir.passes.gpu.lowering.memory import Region
from tilemlir.passes.gpu.lowering.sweeps import Visit, sweep_over
from tilemlir.passes.gpu.schedule.accesses import Reading
from tilemlir.passes.gpu.schedule.forms import Copy, Snapshot, Sweep
from tilemlir.passes.gpu.schedule.layout import Digit
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.elementwise import held_as
from tilemlir.passes.lowering.emitter import ZERO, Offset, Packet, index


class Carrier:
    """The packets that it lists each have a whole type for their element, since their widths differ."""

    def __init__(self, ev: Evaluator, owner: Node) -> None:
        self.ev, self.emit, self.results = ev, ev.emit, owner.results

    def types(self) -> list[str]:
        return [self._type(result) for result in self.results for _ in range(self._count(result))]

    def place_of(self, number: int) -> int:
        """Where the packets of a carry start."""
        return sum(map(self._count, self.results[:number]))

    def hand_over(self, sources: Sequence[Value], copies: Sequence[Copy]) -> list[Packet]:
        """Every source is read before any tile in a snapshot is overwritten."""
        ev, packets, remaining, last = self.ev, [], iter(copies), []
        ev.epoch += 1
        for source, result in zip(sources, self.results, strict=True):
            if not result.shape:
                packets.append(ev.scalar(source))
                continue
            copy = next(remaining)
            if result in ev.homes.held:
                ev.touch(copy.sweep)
                with self.emit.vectors_of(copy.sweep.layout.width):
                    values = [self.emit.value(each, self.emit.width > 1) for each in Visit(ev, copy.sweep).read(source)]
                packets += [Packet(self._type(result), value) for value in values]
                continue
            if copy.spare:
                self._copy(copy, None, copy.spare)
            last.append((copy, ev.homes.snapshots[result]))
        for copy, target in last:
            self._copy(copy, copy.spare, target)
        return packets

    def take_over(self, values: Sequence[Value], packets: Sequence[Packet]) -> None:
        ev, remaining = self.ev, iter(packets)
        for value in values:
            own = [next(remaining) for _ in range(self._count(value))]
            if not value.shape:
                ev.scalars[value] = own[0]
            elif value in ev.homes.held:
                layout = ev.homes.layouts[value]
                ev.hazards.touch(writes=[ev.homes.snapshots[value]] if value in ev.homes.snapshots else ())
                with self.emit.vectors_of(layout.width):
                    vectors = [Packet(held_as(value.element), each.value, 0, layout.width > 1) for each in own]
                    Visit(ev, Sweep(value.shape, value.lengths, layout, Reading(0))).define(value, vectors)

    def _count(self, value: Value) -> int:
        if not value.shape:
            return 1
        layout = self.ev.homes.layouts[value]
        return layout.elements // layout.width if value in self.ev.homes.held else 0

    def _type(self, value: Value) -> str:
        width = self.ev.homes.layouts[value].width if value.shape else 1
        return f"vector<{width}x{held_as(value.element)}>" if width > 1 else held_as(value.element)

    def _copy(self, copy: Copy, spare: Snapshot | None, target: Snapshot) -> None:
        ev = self.ev

        def write(visit: Visit) -> None:
            if spare is None:
                packets = visit.read(copy.source)
            else:
                source = ev.buffers[spare]
                packets = [
                    ev.memory.read(source.region, source.offset(each.position), visit.mask(each))
                    for each in visit.spots
                ]
            for spot, packet in zip(visit.spots, packets, strict=True):
                visit.keep(target, spot, packet)

        ev.touch(copy.sweep, [target], [spare] if spare else ())
        sweep_over(ev, copy.sweep, write)


@contextmanager
def parked(ev: Evaluator, loop: For, tiles: Mapping[Value, Snapshot]) -> Iterator[None]:
    """Around the loop. Each lane has a place of its own, and the zeros of the outer loop's first trip need none."""
    emit = ev.emit

    def places(tile: Value) -> Iterator[tuple[tuple[Offset, ...], Region, Packet, Mask]]:
        buffer, registers, lanes = ev.buffers[tiles[tile]], ev.registers[tile], ev.context.lanes
        is_later = emit.compare("sgt", ev.scalar(loop.block.arguments[0]), ZERO)
        with emit.vectors_of(registers.width):
            for number, offsets in enumerate(registers.packets):
                first = emit.multiply(emit.add(ev.part([Digit(1, lanes, 1)]), index(number * lanes)), index(emit.width))
                yield (
                    offsets,
                    buffer.region,
                    emit.lanes(emit.add(buffer.start, first), emit.width),
                    Mask(guard=is_later),
                )

    for tile in tiles:
        for offsets, region, place, mask in places(tile):
            ev.memory.write(region, place, ev.registers[tile].packets[offsets], mask)
    yield
    for tile in tiles:
        back = Registers(ev.registers[tile].parts, ev.registers[tile].width)
        for offsets, region, place, mask in places(tile):
            back.put(offsets, ev.memory.read(region, place, mask))
        ev.registers[tile] = back
