"""Evaluates a tile at a packet of positions, through its inline ops. A target says how the rest is read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from mlir import ir

from tilemlir.dialects.verify import NARROW_FLOATS
from tilemlir.passes.analysis.expression import reshaped_axes
from tilemlir.passes.analysis.graph import static_length
from tilemlir.passes.analysis.nodes import Constant, Gather, Iota, Load, Node, Reindex, Reshape, Value
from tilemlir.passes.analysis.readers import inline_closure, is_inline
from tilemlir.passes.base import error_at
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.addressing import Mask, direction, linear
from tilemlir.passes.lowering.emitter import TRUE, Emitter, Packet, index

Position = tuple[Packet, ...]
_WIDEST_PACKET = 128


class ArrayParts(NamedTuple):
    base: ir.Value
    extents: list[Packet]
    strides: list[Packet]


class TileEvaluator(ABC):
    def __init__(self, emit: Emitter) -> None:
        self.emit = emit
        self.scalars: dict[Value, Packet] = {}
        self.arrays: dict[Value, ArrayParts] = {}
        self.own_programs = False
        """Whether the lanes of a vector belong to different programs."""
        self.epoch = 0
        """Counts sinks. A tile evaluated for one is not reused by the next, which may come after a store."""

    @abstractmethod
    def _read_kept(self, value: Value, position: Position, mask: Mask) -> Packet:
        """Of a tile that is not inline."""

    @abstractmethod
    def _read_array(self, load: Node, offset: Packet, mask: Mask) -> Packet:
        """Gives zero bits where `valid` or `guard` is false."""

    def _needs_test(self, access: Node, axis: int) -> bool:
        assert access.subscript
        return not access.subscript.in_bounds[axis]

    def _may_widen(self) -> bool:
        """Whether a tile can be evaluated here in packets of more lanes."""
        return not self.own_programs

    def _offset(self, coordinates: Position, strides: Sequence[Packet]) -> Packet:
        return linear(self.emit, coordinates, strides)

    def scalar(self, value: Value) -> Packet:
        if value.constant is not None:
            return elementwise.constant(self.emit, value.constant, value.element)
        return self.scalars[value]

    def length(self, size: int, length: Value | None) -> Packet:
        return index(size) if length is None else self.scalar(length)

    def at(self, value: Value, position: Position, mask: Mask) -> Packet:
        if not value.shape:
            return self.scalar(value)
        if known := self.supplied(value, position, mask):
            return known
        if value.node is not None and is_inline(value):
            return self.compute(value.node, position, mask)
        return self.emit.remember((self.epoch, value, position, mask), self._read_kept(value, position, mask))

    def supply(self, value: Value, position: Position, mask: Mask, packet: Packet) -> None:
        """Say what a tile holds at a position, for the rest of this sink."""
        self.emit.remember((self.epoch, value, position, mask), packet)

    def supplied(self, value: Value, position: Position, mask: Mask) -> Packet | None:
        known: Packet | None = self.emit.recall((self.epoch, value, position, mask))
        return known

    def compute(self, node: Node, position: Position, mask: Mask) -> Packet:
        """Run one op at a position, whether or not its result has a snapshot."""
        with node.operation.location:
            if isinstance(node, Load):
                packet = self._load(node, position, mask)
            elif isinstance(node, Reindex):
                coordinates = self.coordinates(node, position, mask)
                packet = self._deinterleaved(node, coordinates, mask) or self.at(node.source, coordinates, mask)
            elif isinstance(node, Gather):
                packet = self._gather(node, position, mask)
            elif isinstance(node, Reshape):
                packet = self.at(node.operands[0], self._reshaped(node, position), mask)
            elif isinstance(node, Iota):
                packet = position[0]
            elif isinstance(node, Constant):
                packet = self._constant_tile(node, position)
            else:
                packet = elementwise.apply(self.emit, node, [self.at(each, position, mask) for each in node.operands])
        return self.emit.remember((self.epoch, node.result, position, mask), packet) if position else packet

    def address(self, node: Node, position: Position, mask: Mask) -> tuple[Packet, Packet, Mask]:
        """The offset of an array access, where it is inside the array, and `mask` narrowed to there."""
        emit, array = self.emit, self.arrays[node.operands[0]]
        coordinates = self.coordinates(node, position, mask)
        within = TRUE
        for axis, (coordinate, extent) in enumerate(zip(coordinates, array.extents, strict=True)):
            if self._needs_test(node, axis):
                test = emit.compare("ult", coordinate, extent)
                within, mask = emit.both(within, test), mask.where(emit, test)
        return self._offset(coordinates, array.strides), within, mask

    def coordinates(self, node: Node, position: Position, mask: Mask) -> Position:
        assert node.subscript
        emit, coordinates = self.emit, []
        for start, axis, step in zip(node.subscript.indices, node.subscript.axes, node.subscript.steps, strict=True):
            coordinate = index(start) if isinstance(start, int) else self.at(start, position, mask)
            coordinates.append(
                coordinate if axis < 0 else emit.add(coordinate, emit.multiply(position[axis], index(step)))
            )
        return tuple(coordinates)

    def _load(self, node: Node, position: Position, mask: Mask) -> Packet:
        fill = node.operands[1]
        offset, within, narrowed = self.address(node, position, mask)
        packet = self._read_array(node, offset, narrowed)
        # A masked read gives zero bits by itself, except where lanes that share one address differ in their mask.
        if within == TRUE or (str(fill.constant) in ("0", "0.0", "False") and (offset.varies or not within.varies)):
            return packet
        return self.emit.select(within, packet, self.at(fill, position, mask))

    def _gather(self, node: Node, position: Position, mask: Mask) -> Packet:
        emit, source = self.emit, node.operands[0]
        lengths = [self.scalar(each) for each in node.operands[1 : 1 + len(source.shape)]]
        coordinates = self.coordinates(node, position, mask)
        assert node.subscript
        within, narrowed = TRUE, mask
        for axis, (coordinate, length) in enumerate(zip(coordinates, lengths, strict=True)):
            if not node.subscript.in_bounds[axis]:
                within = emit.both(within, emit.compare("ult", coordinate, length))
                narrowed = narrowed.below(emit, coordinate, length)
        zero = elementwise.constant(emit, 0, source.element)
        if within.constant == 0:
            return zero
        packet = self._shuffled(source, coordinates, lengths[-1], narrowed) or self.at(source, coordinates, narrowed)
        return emit.select(within, packet, zero)

    def _shuffled(self, source: Value, coordinates: Position, length: Packet, mask: Mask) -> Packet | None:
        """Constant positions along the last axis, picked from at most two whole packets of the source."""
        *leading, last = coordinates
        width, count = self.emit.width, length.constant
        if self.own_programs or any(each.varies for each in leading) or count is None:
            return None
        if last.value is not None or isinstance(last.offset, int):
            return None
        starts = sorted({each // width * width for each in last.offset if 0 <= each < count})
        if not 1 <= len(starts) <= 2 or (not is_inline(source) and direction(last) and mask.valid == TRUE):
            return None
        packets = []
        for start in starts:
            whole = Mask(self.emit.first_lanes(index(count - start), width), TRUE, mask.guard)
            packets.append(self.at(source, (*leading, self.emit.lanes(index(start), width)), whole))
        picks = [
            starts.index(each // width * width) * width + each % width if 0 <= each < count else lane
            for lane, each in enumerate(last.offset)
        ]
        return packets[0] if picks == list(range(width)) else self.emit.shuffle(packets[0], packets[-1], picks)

    def _deinterleaved(self, node: Reindex, coordinates: Position, mask: Mask) -> Packet | None:
        """Slices that take all of a tile between them, as `v[0::2]` and `v[1::2]` do, share a wider packet of it."""
        emit, source, moving = self.emit, node.source, [axis for axis, each in enumerate(coordinates) if each.varies]
        if len(moving) != 1 or not self._may_widen() or (mask.edge, mask.valid) != (TRUE, TRUE):
            return None
        (axis,), width = moving, emit.width
        step, first, lanes = node.subscript.steps[axis], node.subscript.indices[axis], coordinates[axis]
        if not isinstance(first, int) or step * width > _WIDEST_PACKET or not _is_dealt_out(source, axis, step):
            return None
        start = emit.subtract(emit.extract(lanes, 0), index(first))
        if lanes != emit.add(start, Packet("i64", None, tuple(range(first, step * width, step)))):
            return None
        with emit.vectors_of(step * width):
            whole = (*coordinates[:axis], emit.lanes(start, emit.width), *coordinates[axis + 1 :])
            wide = self.at(source, whole, mask)
            wide = Packet(wide.element, emit.vector(wide), 0, True)
            if source.itemsize < 4 and (bits := 8 * source.itemsize * step) <= 64:
                wide = emit.recast(wide, f"i{bits}", width)
        if wide.element == (element := elementwise.held_as(source.element)):
            return emit.shuffle(wide, wide, range(first, step * width, step))
        # Where the slices are joined again, as by a bitcast, LLVM folds these away.
        shifted = emit.apply("arith.shrui", wide, emit.number(8 * source.itemsize * first, wide.element))
        return emit.apply("arith.trunci", shifted, element=element)

    def _reshaped(self, node: Node, position: Position) -> Position:
        source, result = node.operands[0].shape, node.shape
        front, back = reshaped_axes(source, result)
        end = len(result) - back
        flat = linear(self.emit, position[front:end], _row_major(result[front:end]))
        middle: list[Packet] = []
        for size in reversed(source[front + 1 : len(source) - back]):
            flat, coordinate = self.emit.divide(flat, index(max(1, size)))
            middle.append(coordinate)
        if front < len(source) - back:
            middle.append(flat)
        return (*position[:front], *reversed(middle), *position[end:])

    def _constant_tile(self, node: Node, position: Position) -> Packet:
        """A constant tile has no snapshot: reading it at a run-time position is a chain of selects."""
        emit, attribute, element = self.emit, node.attribute("value"), node.result.element
        if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
            return elementwise.constant(emit, attribute.get_splat_value().value, element)
        if element in NARROW_FLOATS or not isinstance(attribute, ir.DenseIntElementsAttr | ir.DenseFPElementsAttr):
            raise error_at(node.operation, "expected a constant tile to be a splat, or dense and not of narrow floats")
        flat = linear(emit, position, _row_major(node.shape))
        packet = emit.number(0, element)
        for number in range(node.result.size):
            packet = emit.select(
                emit.compare("eq", flat, index(number)), emit.number(attribute[number], element), packet
            )
        return packet


def _is_dealt_out(tile: Value, axis: int, step: int) -> bool:
    """Whether slices with this step start at each of its first positions, and any packet of it can be evaluated."""
    size = tile.shape[axis]
    if step not in (2, 4, 8) or size % step or static_length(size, tile.lengths[axis]) != size or tile.element == "i1":
        return False
    slices = (each.subscript for each in tile.users if isinstance(each, Reindex))
    if {each.indices[axis] for each in slices if each.steps[axis] == step} != set(range(step)):
        return False
    return not (
        tile.node and is_inline(tile) and any(isinstance(each, Gather) for each, _ in inline_closure(tile.node))
    )


def _row_major(shape: Sequence[int]) -> list[Packet]:
    return [index(prod(shape[axis + 1 :])) for axis in range(len(shape))]
