"""Walks a sweep's layout, and does at each packet what its stores and tiles ask."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from tilemlir.dialects import build
from tilemlir.passes.analysis.expression import identity
from tilemlir.passes.analysis.nodes import Atomic, Node, Value, Write
from tilemlir.passes.analysis.readers import may_alias
from tilemlir.passes.analysis.sizes import round_up
from tilemlir.passes.gpu.lowering.evaluator import Evaluator, Registers
from tilemlir.passes.gpu.lowering.exponentials import settle_exponentials
from tilemlir.passes.gpu.lowering.selects import settle_selects
from tilemlir.passes.gpu.schedule.forms import Snapshot, Sweep
from tilemlir.passes.lowering import atomics
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ONE, TRUE, ZERO, Offset, Packet, index
from tilemlir.passes.lowering.tiles import Position

Carries = list[Packet]
Origins = Mapping[int, Packet]
"""What the loops so far add to the coordinates, by axis."""


class Spot(NamedTuple):
    """One packet of a lane."""

    position: Position
    offsets: tuple[Offset, ...]


class Visit:
    """One trip of a sweep's loops, written out. The emitter must have the layout's width."""

    def __init__(self, ev: Evaluator, sweep: Sweep, origins: Origins | None = None) -> None:
        self.ev, self.emit, self.sweep, self.layout = ev, ev.emit, sweep, sweep.layout
        self.origins = origins or {}
        spreads, width = self.layout.spreads, self.layout.width
        self.bases = [ev.emit.add(ev.part(each.digits), self.origins.get(n, ZERO)) for n, each in enumerate(spreads)]
        choices: list[Sequence[Offset]] = [spread.offsets for spread in spreads]
        if (axis := self.layout.lane_axis) is not None and width > 1:
            offsets = spreads[axis].offsets
            choices[axis] = [offsets[first : first + width] for first in range(0, len(offsets), width)]
        self.spots = [
            Spot(
                tuple(
                    ev.emit.add(base, Packet("i64", None, at)) for base, at in zip(self.bases, offsets, strict=False)
                ),
                offsets,
            )
            for offsets in product(*choices)
        ]

    def mask(self, spot: Spot, axes: Iterable[int] | None = None) -> Mask:
        """The lanes whose positions exist: on all axes, or on `axes`."""
        shape, lengths = self.sweep.shape, self.sweep.lengths
        chosen = range(len(shape)) if axes is None else axes
        return self.below(spot, {axis: self.ev.length(shape[axis], lengths[axis]) for axis in chosen})

    def owned(self, mask: Mask) -> Mask:
        return mask.where(self.emit, self.ev.is_first(self.layout.used_bits))

    def below(self, spot: Spot, limits: Mapping[int, Packet]) -> Mask:
        emit, mask = self.emit, Mask()
        for axis, limit in limits.items():
            spread, offsets = self.layout.spreads[axis], spot.offsets[axis]
            numbers = offsets if isinstance(offsets, tuple) else (offsets,)
            sure = -1 if limit.constant is None else limit.constant - spread.reach
            if spread.period:
                size = self.sweep.shape[axis]
                sure = (
                    spread.period
                    if limit.constant is not None and limit.constant >= round_up(size, spread.period)
                    else -1
                )
            if numbers[-1] < sure:
                continue
            left = emit.narrow_index(emit.subtract(limit, self.bases[axis]))
            if numbers[0] >= sure:
                mask = mask.where(emit, emit.compare("slt", emit.number(numbers[0], "i32"), left))
            if isinstance(offsets, tuple):
                mask = mask._replace(edge=emit.compare("slt", Packet("i32", None, offsets), left))
                self.ev.memory.limits[mask.edge] = left, offsets
        return mask

    def hold(self, packets: Sequence[Packet]) -> Registers:
        registers = Registers([base.value for base in self.bases], self.layout.width)
        for spot, packet in zip(self.spots, packets, strict=True):
            registers.put(spot.offsets, packet)
        return registers

    def define(self, value: Value, packets: Sequence[Packet]) -> None:
        """Give a tile its contents, one packet for each spot. Its snapshot's write must have been declared."""
        ev = self.ev
        if not value.shape:
            ev.scalars[value] = packets[0]
        if value in ev.homes.held:
            ev.registers[value] = self.hold(packets)
        for spot, packet in zip(self.spots, packets, strict=True) if value in ev.homes.snapshots else ():
            self.keep(ev.homes.snapshots[value], spot, packet)

    def keep(self, snapshot: Snapshot, spot: Spot, packet: Packet, position: Position | None = None) -> None:
        """Write a packet to a snapshot of the sweep's shape. Whatever lies past the lengths is written too."""
        emit, buffer, sizes, axis = self.emit, self.ev.buffers[snapshot], list(self.sweep.shape), self.layout.lane_axis
        run, is_whole = 1 if axis is None else self.layout.spreads[axis].run, False
        if axis is not None and axis == snapshot.minor and snapshot.row % max(1, run) == 0:
            sizes[axis], is_whole = round_up(sizes[axis], max(1, run)), True
        mask = self.owned(self.below(spot, {axis: index(size) for axis, size in enumerate(sizes)}))
        position = position or spot.position
        if not snapshot.panel_stride or emit.width == 1:
            self.ev.memory.write(buffer.region, buffer.offset(position), packet, mask, "whole" * is_whole)
            return
        count = min(run, emit.width, 8) if is_whole else 1
        for first in range(0, emit.width, count):
            offset = buffer.offset([emit.extract(each, first) for each in position])
            scalars = [emit.extract(packet, lane) for lane in range(first, first + count)]
            where = Mask().where(emit, emit.extract(mask.lanes(emit), first))
            with emit.vectors_of(count):
                self.ev.memory.write(buffer.region, emit.lanes(offset, count), emit.assemble(scalars), where)

    def read(self, value: Value) -> list[Packet]:
        return [self.ev.at(value, spot.position, self.mask(spot)) for spot in self.spots]

    def computes(self, node: Node) -> bool:
        """Whether the sweep evaluates an op at its own positions."""
        return (node, identity(len(self.sweep.shape))) in self.sweep.expression.operations

    def settle(self, node: Node, make: Callable[[], list[Packet]]) -> None:
        """Give an op of the sweep its packets all at once, one for each spot."""
        key = ("settled", node, tuple(spot.position for spot in self.spots))
        for spot, packet in zip(self.spots, self.emit.recall(key) or self.emit.remember(key, make()), strict=True):
            self.ev.supply(node.result, spot.position, self.mask(spot), packet)

    def produce(self, members: Sequence[Node], wanted: Sequence[Value] = ()) -> list[list[Packet]]:
        """Returns the packets of each of `wanted`. These and the members are all read before any member is written."""
        ev, writes = self.ev, [node for node in members if isinstance(node, Write)]
        tiles: dict[Node, list[Packet]] = {node: [] for node in members if node not in writes}
        found: list[list[Packet]] = [[] for _ in wanted]
        stores = []
        settle_selects(self)
        settle_exponentials(self)
        for spot in self.spots:
            position, mask = spot.position, self.mask(spot)
            for node, packets in tiles.items():
                packets.append(ev.supplied(node.result, position, mask) or ev.compute(node, position, mask))
            stores += [(node, *self._prepare(node, position, mask)) for node in writes]
            for value, packets in zip(wanted, found, strict=True):
                packets.append(ev.at(value, position, mask))
        if tiles and self._replicas_may_race(writes):
            ev.hazards.barrier()
            declare(ev, self.sweep, members)
        for node, packets in tiles.items():
            self.define(node.result, packets)
        old = []
        for node, offset, packet, where in stores:
            with node.operation.location:
                if isinstance(node, Atomic):
                    old.append(_atomic(ev, node, offset, packet, self.owned(where)))
                else:
                    ev.memory.write(ev.region(node), offset, packet, self.owned(where))
        for result in (each for node in writes for each in node.results):
            self.define(result, old)  # An atomic shares its sweep with no other.
        return found

    def _prepare(self, node: Node, position: Position, mask: Mask) -> tuple[Packet, Packet, Mask]:
        ev = self.ev
        offset, _, within = ev.address(node, position, mask)
        packet = ev.at(node.operands[1], position, mask)
        return offset, packet, within.where(self.emit, ev.at(node.operands[2], position, mask))

    def _replicas_may_race(self, stores: Sequence[Node]) -> bool:
        """Whether one could make its copy of a tile from an element that the first has overwritten already."""
        loads = [each.node for each in self.sweep.expression.reads if each.node]
        has_replicas = self.ev.is_first(self.layout.used_bits) != TRUE
        return has_replicas and any(may_alias(load, store) for load in loads for store in stores)


def produce_where_needed(members: Sequence[Node], visit: Visit) -> None:
    """Where all results go to memory, replicas skip the work, and so do lanes that have nothing to store."""
    ev, tiles = visit.ev, [tile for node in members for tile in node.results]
    wanted = TRUE
    if not tiles and visit.spots:
        wanted = visit.owned(visit.mask(visit.spots[0])).guard
    elif not any(isinstance(node, Write) for node in members) and all(
        tile.shape and tile not in ev.homes.held for tile in tiles
    ):
        wanted = ev.is_first(visit.layout.used_bits | ev.schedule.hardware.packet_width - 1)

    def produce() -> Carries:
        visit.produce(members)
        return []

    ev.emit.branch(wanted, produce)


def declare(
    ev: Evaluator,
    sweep: Sweep,
    members: Sequence[Node],
    reads: Sequence[Snapshot] = (),
    writes: Sequence[Snapshot] = (),
) -> None:
    """Declare what a sweep reads and its members write, and more. No barrier may come between this and the accesses."""
    tiles = [ev.homes.snapshots.get(result) for node in members for result in node.results]
    ev.touch(sweep, [*filter(None, tiles), *(node for node in members if isinstance(node, Write)), *writes], reads)


def walk(
    ev: Evaluator,
    sweep: Sweep,
    axes: Sequence[int],
    origins: Origins,
    body: Callable[[Origins, Carries], Sequence[Packet]],
    carries: Sequence[Packet] = (),
    backwards: bool = False,
) -> Carries:
    """Run the loops that a sweep has on `axes`, outermost first. The carries are vectors."""
    looped = [axis for axis in axes if sweep.layout.spreads[axis].period]
    if not looped:
        return list(body(origins, list(carries)))
    emit, axis, period = ev.emit, looped[0], sweep.layout.spreads[looped[0]].period
    length = ev.length(sweep.shape[axis], sweep.lengths[axis])

    def trip(origin: Packet, current: Carries) -> Carries:
        if backwards:
            origin = emit.subtract(emit.round_down(emit.subtract(length, ONE), period), origin)
        return walk(ev, sweep, looped[1:], {**origins, axis: origin}, body, current, backwards)

    return ev.loop(ZERO, length, period, carries, trip, True)


def sweep_over(ev: Evaluator, sweep: Sweep, action: Callable[[Visit], object]) -> None:
    """The caller has declared what the sweep touches."""

    def trip(origins: Origins, _: Carries) -> Carries:
        action(Visit(ev, sweep, origins))
        return []

    with ev.emit.vectors_of(sweep.layout.width):
        walk(ev, sweep, range(len(sweep.shape)), {}, trip)


def _atomic(ev: Evaluator, node: Atomic, offset: Packet, packet: Packet, mask: Mask) -> Packet:
    emit, base, old = ev.emit, ev.arrays[node.array].base, []
    marks = {"gather": build.integer_attr(node.gathered)} if node.gathered else {}
    for lane in range(emit.width if node.shape else 1):
        place, value, where = (emit.extract(each, lane) for each in (offset, packet, mask.lanes(emit)))
        old.append(atomics.update(emit, node, base, place, value, where, False, **marks))
    return emit.assemble(old)
