"""The state of one program's lowering: its lanes, the tiles that they hold, and its snapshots."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import gcd

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Load, Node, Value
from tilemlir.passes.analysis.readers import is_invariant
from tilemlir.passes.gpu.lowering.buffers import Buffer
from tilemlir.passes.gpu.lowering.emitter import LaneEmitter
from tilemlir.passes.gpu.lowering.hazards import Hazards
from tilemlir.passes.gpu.lowering.memory import Memory, Region
from tilemlir.passes.gpu.schedule.forms import PingPong, Snapshot, StageBuffers, Sweep
from tilemlir.passes.gpu.schedule.kernel import Schedule
from tilemlir.passes.gpu.schedule.layout import Digit
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.addressing import Mask, linear
from tilemlir.passes.lowering.emitter import TRUE, ZERO, Offset, Packet, index
from tilemlir.passes.lowering.tiles import Position, TileEvaluator


def lanes_of(offsets: Sequence[Offset], width: int) -> list[tuple[int, ...]]:
    """The offsets on every axis, for each element of a vector."""
    return (
        list(zip(*(each if isinstance(each, tuple) else (each,) * width for each in offsets), strict=False))
        or [()] * width
    )


class Registers:
    """What one lane holds of a tile."""

    def __init__(self, parts: Sequence[ir.Value | None], width: int) -> None:
        """`parts` are what the lane's number adds to each coordinate."""
        self.parts, self.width = parts, width
        self.packets: dict[tuple[Offset, ...], Packet] = {}
        self._elements: dict[tuple[int, ...], tuple[Packet, int]] = {}

    def put(self, offsets: tuple[Offset, ...], packet: Packet) -> None:
        self.packets[offsets] = packet
        self._elements |= {place: (packet, lane) for lane, place in enumerate(lanes_of(offsets, self.width))}

    def find(self, emit: LaneEmitter, value: Value, position: Position) -> Packet | None:
        if any(each.wide or each.value is not part for each, part in zip(position, self.parts, strict=True)):
            return None
        offsets = tuple(each.offset for each in position)
        if offsets in self.packets:
            return self.packets[offsets]
        scalars = []
        for place in lanes_of(offsets, emit.width):
            if place in self._elements:
                scalars.append(emit.extract(*self._elements[place]))
            elif any(offset >= size for offset, size in zip(place, value.shape, strict=True)):
                scalars.append(elementwise.constant(emit, 0, value.element))
            else:
                return None
        return emit.assemble(scalars)


class Evaluator(TileEvaluator):
    emit: LaneEmitter

    def __init__(self, emit: LaneEmitter, schedule: Schedule) -> None:
        super().__init__(emit)
        self.schedule, self.homes, self.memory = schedule, schedule.homes, Memory(emit)
        self.context = schedule.contexts[None]
        self.hazards = Hazards(lambda: self.context.lanes > 1 and xir.BarrierOp.create(self.context.lanes))
        self.registers: dict[Value, Registers] = {}
        self.buffers: dict[Snapshot, Buffer] = {}
        self.turns: dict[StageBuffers | PingPong, Packet] = {}
        """How often each has been used so far, modulo its cycle."""
        self.due_copies: Callable[[], None] | None = None
        """Starts the copies for a later trip, which wait until the matrix units have work."""
        self._regions: dict[Node, Region] = {}

    @property
    def lane_of_block(self) -> Packet:
        lane: Packet = self.emit.recall("lane") or self.emit.remember("lane", Packet("i64", xir.LaneOp.create().result))
        return self.emit.promise(lane, 1, True)

    def first_of_packet(self) -> Packet:
        """That lane's number. It comes from a shuffle, by which ptxas knows that it can go to a uniform register."""
        emit, own = self.emit, self.emit.narrow_index(self.lane_of_block)
        if not (first := emit.recall("first of packet")):
            shared = Packet("i32", xir.ShuffleOp.create(emit.scalar(own), emit.scalar(ZERO), None).result)
            first = emit.remember("first of packet", emit.apply("arith.extui", shared, element="i64"))
        return emit.promise(first, 1, True)

    def part(self, digits: Sequence[Digit], lane: Packet | None = None) -> Packet:
        """What a lane's number adds to a coordinate."""
        emit, total = self.emit, ZERO
        for divisor, count, stride in digits:
            digit = (
                emit.both(emit.quotient(lane or self.lane_of_block, divisor), index(count - 1)) if count > 1 else ZERO
            )
            total = emit.add(total, emit.multiply(emit.promise(digit, 1, True), index(stride)))
        emit.bound(total, sum((digit.radix - 1) * digit.stride for digit in digits))
        return emit.promise(total, reduce(gcd, (digit.stride for digit in digits), 0), True)

    def start_copies(self) -> None:
        due, self.due_copies = self.due_copies, None
        if due:
            due()

    def is_first(self, used_bits: int) -> Packet:
        """Whether this lane is the first of the replicas that agree in `used_bits` of their numbers."""
        others = (self.context.lanes - 1) & ~used_bits
        return self.emit.compare("eq", self.emit.both(self.lane_of_block, index(others)), ZERO) if others else TRUE

    def region(self, access: Node) -> Region:
        if access not in self._regions:
            array = access.operands[0]
            assert array.array
            invariant = isinstance(access, Load) and is_invariant(self.schedule.graph, access)
            self._regions[access] = Region(self.arrays[array].base, array.element, array.array.align, invariant)
        return self._regions[access]

    def touch(self, sweep: Sweep, writes: Sequence[Node | Snapshot] = (), reads: Sequence[Snapshot] = ()) -> None:
        """Declare what a sweep reads, and more."""
        loads = [each.node for each in sweep.expression.reads if each.node and not self.region(each.node).is_invariant]
        self.hazards.touch([*loads, *sweep.snapshots, *reads], writes)

    def loop(
        self,
        start: Packet,
        stop: Packet,
        step: int,
        initial: Sequence[Packet],
        body: Callable[[Packet, list[Packet]], Sequence[Packet]],
        wide: bool = False,
        until: int | None = None,
    ) -> list[Packet]:
        """A loop that all lanes of the program run together."""

        def trip(number: Packet, carries: list[Packet]) -> Sequence[Packet]:
            with self.hazards.trip():
                return body(number, carries)

        return self.emit.loop(start, stop, step, initial, trip, wide, until=until)

    def _read_kept(self, value: Value, position: Position, mask: Mask) -> Packet:
        if value in self.registers and (packet := self.registers[value].find(self.emit, value, position)):
            return packet
        buffer = self.buffers[self.homes.snapshots[value]]
        if buffer.snapshot.panel_stride:
            return buffer.read_swizzled(self.memory, value.shape, position, mask, self.epoch)
        # Inside the snapshot a read is harmless, and with no mask all rows share that of a column's number.
        if all(not at.wide and self.emit.is_below(at, size) for at, size in zip(position, value.shape, strict=True)):
            mask = Mask()
        return self.memory.read(buffer.region, buffer.offset(position), mask)

    def _read_array(self, load: Node, offset: Packet, mask: Mask) -> Packet:
        return self.memory.read(self.region(load), offset, mask)

    def _offset(self, coordinates: Position, strides: Sequence[Packet]) -> Packet:
        """A coordinate's constant is multiplied apart, so that a lane's positions share the costly product."""
        apart = [isinstance(each.offset, int) and not each.wide for each in coordinates]
        varying = [
            each._replace(offset=0) if is_apart else each for each, is_apart in zip(coordinates, apart, strict=False)
        ]
        constants = [
            Packet("i64", None, each.offset if is_apart else 0)
            for each, is_apart in zip(coordinates, apart, strict=False)
        ]
        return self.emit.add(*(linear(self.emit, part, strides) for part in (varying, constants)))
