"""The evaluator for targets whose packets are vectors: tiles are kept in snapshots, and may be read in squares."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import gcd
from typing import NamedTuple

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.analysis.nodes import Load, Node, Reindex, Value, splat_of
from tilemlir.passes.cpu.lowering import fields, memory
from tilemlir.passes.cpu.lowering.memory import Buffer
from tilemlir.passes.cpu.schedule.bounds import Bound, index_tile, unproven_axes, varying_axes
from tilemlir.passes.cpu.schedule.forms import Snapshot
from tilemlir.passes.cpu.schedule.kernel import Schedule
from tilemlir.passes.cpu.schedule.overlap import ROW_DISTANCE_BYTES
from tilemlir.passes.cpu.schedule.patterns import is_computed, quotient_of, remainder_of
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.addressing import Mask, direction, linear
from tilemlir.passes.lowering.emitter import ONE, TRUE, ZERO, Emitter, Packet, index, lanewise
from tilemlir.passes.lowering.tiles import Position, TileEvaluator

_CONVERSIONS = ("arith.extf", "arith.extsi", "arith.extui")
_SHIFTS = {"arith.shrui": "arith.extui", "arith.shrsi": "arith.extsi"}
# In a row of fewer packets than this, a test for the ends costs more than their masks.
_LEAST_PACKETS_APART = 3


class Trip(NamedTuple):
    """Where a loop stands."""

    is_first: Packet
    is_last: Packet


@dataclass
class Square:
    """Says that the position is in row `row` of a whole square, so `tiles` can be read across and transposed."""

    tiles: frozenset[Value]
    row: int


class Evaluator(TileEvaluator):
    def __init__(self, emit: Emitter, schedule: Schedule) -> None:
        super().__init__(emit)
        self.schedule = schedule
        self.buffers: dict[Snapshot, Buffer] = {}
        self.programs = Mask()
        """The lanes that have a program."""
        self.inside: frozenset[Bound] = frozenset()
        """The bounds that are known to hold here."""
        self.square: Square | None = None
        self.streaming = False
        """Whether array stores are aligned here, and should bypass the caches."""
        self.trips: dict[Node, Trip] = {}

    def buffer(self, value: Value) -> Buffer:
        return self.buffers[self.schedule.snapshots[value]]

    def at(self, value: Value, position: Position, mask: Mask) -> Packet:
        if value.node and is_computed(value):
            return self.supplied(value, position, mask) or self.compute(value.node, position, mask)
        if self.square and value in self.square.tiles:
            # A tile that this sweep makes is supplied, since the rest of its square is not in its snapshot yet.
            known, buffer = self.supplied(value, position, mask), self.buffer(value)
            return known or self._transposed(value, buffer.base, position, buffer.offset)
        return super().at(value, position, mask)

    def compute(self, node: Node, position: Position, mask: Mask) -> Packet:
        rules = (self._in_square, self._divided, self._shifted, partial(fields.widened, self)) if position else ()
        if packet := next(filter(None, (rule(node, position, mask) for rule in rules)), None):
            self.supply(node.result, position, mask, packet)
            return packet
        return super().compute(node, position, mask)

    def _divided(self, node: Node, position: Position, mask: Mask) -> Packet | None:
        """A shift or a mask that divides a position by a power of two leaves its lanes' distances known."""
        if node.name not in ("arith.shrsi", "arith.andi") or not (number := splat_of(node.operands[1])):
            return None
        period = 1 << min(max(int(number), 0), 32) if node.name == "arith.shrsi" else int(number) + 1
        emit, packet = self.emit, self.at(node.operands[0], position, mask)
        is_known = packet.element == "i64" and not packet.wide and emit.is_natural(packet)
        if not is_known or period.bit_count() > 1 or not 1 < period < 1 << 20:
            return None
        start, lanes = packet._replace(offset=0), packet.offset if isinstance(packet.offset, tuple) else [packet.offset]
        granule, offsets = gcd(multiple := emit.multiple(start), period), packet.offset
        if granule < period:  # Then all lanes must share one quotient.
            if max(lanes) >= (base := min(lanes) // granule * granule) + granule:
                return None
            start, offsets = start._replace(offset=base), lanewise(lambda each: each - base, offsets)
        if node.name == "arith.andi":
            whole = ZERO if granule == period else emit.both(start, index(period - 1))
            return emit.add(whole, Packet("i64", None, lanewise(lambda each: each % period, offsets)))
        whole = self._quotient(start, period)
        if granule == period:
            emit.note_multiple(whole, multiple // period)
        return emit.add(whole, Packet("i64", None, lanewise(lambda each: each // period, offsets)))

    def _quotient(self, start: Packet, period: int) -> Packet:
        """That of a multiple of a loop's counter is one too, so that LLVM can step the addresses made from it."""
        source = None if start.value is None or start.offset else build.defining_op(start.value)
        if source is not None and source.name == "arith.muli" and build.defining_op(source.operands[0]) is None:
            factor = int(build.constant_of(source.operands[1]) or 1)
            if factor % period == 0:
                return self.emit.multiply(Packet("i64", source.operands[0]), index(factor // period))
        return ZERO if start == ZERO else self.emit.apply("arith.shrsi", start, index(period.bit_length() - 1))

    def _shifted(self, node: Node, position: Position, mask: Mask) -> Packet | None:
        """x86 shifts each lane by its own amount only from 32 bits up."""
        if node.name not in _SHIFTS or node.result.itemsize >= 4 or splat_of(node.operands[1]) is not None:
            return None
        emit, widen = self.emit, _SHIFTS[node.name]
        operands = [emit.apply(widen, self.at(each, position, mask), element="i32") for each in node.operands]
        return emit.apply("arith.trunci", emit.apply(node.name, *operands), element=node.result.element)

    def _offset(self, coordinates: Position, strides: Sequence[Packet]) -> Packet:
        """The lanes' distances along a strided axis are multiplied apart from the rest, and so outside the loops."""
        apart = [
            (each._replace(offset=0), each._replace(value=None))
            if each.value is not None and isinstance(each.offset, tuple) and stride.constant is None
            else (each, ZERO)
            for each, stride in zip(coordinates, strides, strict=True)
        ]
        if all(lanes == ZERO for _, lanes in apart):
            return super()._offset(coordinates, strides)
        return self.emit.add(*(linear(self.emit, part, strides) for part in zip(*apart, strict=True)))

    def all_inside(self, bounds: Iterable[Bound]) -> Packet:
        """Whether they hold at every position of their tiles."""
        emit, result = self.emit, TRUE
        for node, axis in bounds:
            assert node.subscript
            start, walked = node.subscript.indices[axis], node.subscript.axes[axis]
            extent = self.arrays[node.operands[0]].extents[axis]
            assert isinstance(start, Value)
            ends = [self._greatest(start) if start.shape else self.scalar(start)]
            if walked >= 0:
                last = emit.subtract(self.length(node.shape[walked], node.lengths[walked]), ONE)
                ends.append(emit.add(ends[0], emit.multiply(last, index(node.subscript.steps[axis]))))
            for end in ends:
                result = emit.both(result, emit.compare("ult", end, extent))
        return result

    def _greatest(self, tile: Value) -> Packet:
        """Of an index tile that varies along one axis at most, with its elements taken as unsigned."""
        emit, axes = self.emit, varying_axes(tile)

        def step(place: Packet, carried: list[Packet]) -> list[Packet]:
            position = tuple(place if axis in axes else ZERO for axis in range(len(tile.shape)))
            return [emit.apply("arith.maxui", carried[0], self.at(tile, position, Mask()))]

        count = self.length(tile.shape[axes[0]], tile.lengths[axes[0]]) if axes else ONE
        for size, length in zip(tile.shape, tile.lengths, strict=True):
            if length is None or not length.constant:
                count = emit.select(emit.compare("sgt", self.length(size, length), ZERO), count, ZERO)
        if remainder := remainder_of(tile):
            return index(remainder.divisor - 1)
        if quotient_of(tile):  # It ascends, so that its ends tell.
            last = emit.maximum(emit.subtract(count, ONE), ZERO)
            return step(last, step(ZERO, [ZERO]))[0]
        key = (self.epoch, tile, "greatest")
        return emit.recall(key) or emit.remember(key, emit.loop(ZERO, count, 1, [ZERO], step)[0])

    def _load(self, node: Node, position: Position, mask: Mask) -> Packet:
        """A CPU with no quick gather reads a lane at a time, and then each index best goes straight to a scalar."""
        assert node.subscript
        emit, axes = self.emit, range(len(node.subscript.axes))
        is_plain = mask == Mask() and not self.own_programs and not any(each.wide for each in position)
        if (
            is_plain
            and not self.schedule.hardware.cheap_masks
            and not any(self._needs_test(node, each) for each in axes)
        ):
            tiles = filter(None, (index_tile(node, axis) for axis in axes))
            moving = [tile for tile in tiles if any(position[axis].varies for axis in varying_axes(tile))]
            if moving and all(map(_is_kept_or_its_view, moving)):
                load = super()._load
                lanes = (tuple(emit.extract(each, lane) for each in position) for lane in range(emit.width))
                return emit.of_lanes([load(node, lane, mask) for lane in lanes])
        return super()._load(node, position, mask)

    def _read_kept(self, value: Value, position: Position, mask: Mask) -> Packet:
        return self.buffer(value).read(position, mask)

    def _read_array(self, load: Node, offset: Packet, mask: Mask) -> Packet:
        """Positions that share a word or a scale share its load."""
        emit, array = self.emit, load.operands[0]
        key = (self.epoch, load, offset, mask, emit.width)
        known: Packet | None = emit.recall(key)
        if known:
            return known
        base, first = self.arrays[array].base, emit.extract(offset, 0)
        if load in self.schedule.in_panels and direction(offset) and first.offset == 0:
            ahead = emit.add(emit.multiply(first, index(array.itemsize)), index(ROW_DISTANCE_BYTES))
            xir.PrefetchOp.create(base, emit.scalar(ahead), 2)
        return emit.remember(key, memory.read(emit, base, offset, array.element, mask))

    def _gather(self, node: Node, position: Position, mask: Mask) -> Packet:
        """A window that overhangs a long row of an array masks only the packets at its ends.

        Hardware prefetchers do not follow masked loads on every CPU.
        """
        assert node.subscript
        emit, source, masked = self.emit, node.operands[0], super()._gather
        *leading_are_inside, last_is_inside = node.subscript.in_bounds
        if last_is_inside or not all(leading_are_inside) or self.own_programs or not _is_converted_load(source):
            return masked(node, position, mask)
        coordinates, length = self.coordinates(node, position, mask), self.scalar(node.operands[len(source.shape)])
        last, starts = coordinates[-1], (length.constant or 0) - emit.width + 1
        if last.value is None or direction(last) != 1 or starts < _LEAST_PACKETS_APART * emit.width:
            return masked(node, position, mask)
        return emit.branch(
            emit.compare("ult", emit.extract(last, 0), index(starts)),
            lambda: [self.at(source, coordinates, mask)],
            lambda: [masked(node, position, mask)],
            [elementwise.held_as(source.element)],
            True,
        )[0]

    def _may_widen(self) -> bool:
        return super()._may_widen() and self.square is None

    def _needs_test(self, access: Node, axis: int) -> bool:
        return super()._needs_test(access, axis) and (access, axis) not in self.inside

    def _in_square(self, node: Node, position: Position, _: Mask) -> Packet | None:
        if not self.square or node.result not in self.square.tiles:
            return None
        if not isinstance(node, Load):
            return self._computed_across(node, position)
        if any(self._needs_test(node, axis) for axis in unproven_axes(node)):
            return None
        array, coordinates = self.arrays[node.array], self.coordinates(node, position, Mask())
        return self._transposed(node.result, array.base, coordinates, lambda at: linear(self.emit, at, array.strides))

    def _transposed(
        self, value: Value, base: ir.Value, coordinates: Sequence[Packet], offset_of: Callable[[Position], Packet]
    ) -> Packet:
        assert self.square
        emit = self.emit
        back = index(-self.square.row)
        starts = tuple(
            emit.add(offset_of(tuple(emit.extract(each, lane) for each in coordinates)), back)
            for lane in range(emit.width)
        )
        columns: list[ir.Value] | None = emit.recall((self.epoch, value, starts))
        if columns is None:
            rows = [memory.read(emit, base, emit.lanes(start, emit.width), value.element, Mask()) for start in starts]
            columns = list(xir.TransposeOp.create([row.value for row in rows]).operation.results)
            emit.remember((self.epoch, value, starts), columns)
        return Packet(elementwise.held_as(value.element), columns[self.square.row], 0, True)

    def _computed_across(self, node: Node, position: Position) -> Packet:
        """The square is computed with its lanes along the other of its last two axes."""
        emit, square = self.emit, self.square
        assert square
        across = len(position) - (2 if position[-1].varies else 1)
        corner = (*position[:across], emit.add(position[across], index(-square.row)), *position[across + 1 :])
        columns: list[ir.Value] | None = emit.recall(key := (self.epoch, node, corner))
        if columns is None:
            self.square, rows = None, []
            for lane in range(emit.width):
                place = [emit.extract(each, lane) for each in corner]
                place[across] = emit.lanes(place[across], emit.width)
                rows.append(emit.vector(self.compute(node, tuple(place), Mask())))
            self.square, columns = square, emit.remember(key, list(xir.TransposeOp.create(rows).operation.results))
        return Packet(node.result.element, columns[square.row], 0, True)


def _is_converted_load(value: Value) -> bool:
    while value.node is not None and is_computed(value) and value.node.name in _CONVERSIONS:
        value = value.node.operands[0]
    return value.node is not None and is_computed(value) and isinstance(value.node, Load)


def _is_kept_or_its_view(value: Value) -> bool:
    while isinstance(value.node, Reindex) and is_computed(value):
        value = value.node.operands[0]
    return not is_computed(value)
