"""The addresses of a snapshot's elements."""

from collections.abc import Sequence
from functools import partial
from math import gcd

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import ELEMENT_BYTES
from tilemlir.passes.gpu.lowering.emitter import LaneEmitter
from tilemlir.passes.gpu.lowering.memory import Memory, Region
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import ACCESS_BYTES, Snapshot
from tilemlir.passes.lowering.addressing import Mask, linear
from tilemlir.passes.lowering.emitter import TRUE, ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position


class Buffer:
    """A program's snapshot, once allocated."""

    def __init__(self, emit: LaneEmitter, snapshot: Snapshot, base: ir.Value, start: Packet) -> None:
        """`start` counts elements from the base."""
        self.emit, self.snapshot, self.region = emit, snapshot, Region(base, snapshot.element)
        self._first, self.stage = emit.add(start, index(snapshot.first)), ZERO

    @property
    def start(self) -> Packet:
        """Of the current stage."""
        return self.emit.add(self._first, self.emit.multiply(self.stage, index(self.snapshot.elements)))

    def in_bytes(self, offset: Packet) -> list[ir.Value]:
        """A base and an offset, as copies and matrix instructions take them."""
        return [self.region.base, self.emit.scalar(self.emit.multiply(offset, index(self.region.itemsize)))]

    def offset(self, position: Sequence[Packet]) -> Packet:
        emit, snapshot = self.emit, self.snapshot
        if not snapshot.panel_stride:
            return emit.add(self.start, linear(emit, position, [index(each) for each in snapshot.strides]))
        assert snapshot.minor is not None
        row, column = position[1 - snapshot.minor] if len(position) > 1 else ZERO, position[snapshot.minor]
        assert isinstance(row.offset, int) and isinstance(column.offset, int)
        # Only the constants' low bits enter the arithmetic that is not linear, so most positions share it.
        (panels, inside), piece = divmod(column.offset, snapshot.row), ACCESS_BYTES // self.region.itemsize
        panel, place = emit.divide(column._replace(offset=inside), index(snapshot.row))
        twist = emit.multiply(emit.both(row._replace(offset=row.offset % 8), index(7)), index(piece))
        twisted = place if twist == ZERO else emit.apply("arith.xori", place, twist)
        twisted = twisted if twist == ZERO else emit.promise(twisted, min(piece, emit.divisor(column)))
        strides = [index(each) for each in (snapshot.panel_stride, snapshot.row, 1)]
        return emit.add(self.start, linear(emit, [emit.add(panel, index(panels)), row, twisted], strides))

    def read_swizzled(self, memory: Memory, shape: Sequence[int], position: Position, mask: Mask, epoch: int) -> Packet:
        """Of a tile of `shape`, in the widest pieces that the swizzle leaves whole."""
        emit = self.emit
        width = emit.width if any(each.varies for each in position) else 1
        inside = all(not each.wide and emit.is_below(each, size) for each, size in zip(position, shape, strict=True))
        axes = list(zip(position, map(index, self.snapshot.repeats), strict=False))
        wanted = [tuple(emit.divide(emit.extract(each, lane), n)[0] for each, n in axes) for lane in range(width)]
        places = list(dict.fromkeys(wanted)) if inside else wanted
        count = gcd(len(places), ACCESS_BYTES // self.region.itemsize) if inside or mask.valid == TRUE else 1
        while not all(self._is_run(places[first : first + count]) for first in range(0, len(places), count)):
            count //= 2
        scalars = []
        for first in range(0, len(places), count):
            guard = TRUE if inside else emit.extract(mask.lanes(emit), first) if width > 1 else mask.guard
            key = (epoch, self, offset := self.offset(places[first]), count, guard)
            with emit.vectors_of(count):
                read = partial(memory.read, self.region, emit.lanes(offset, count), Mask(guard=guard))
                scalars += emit.split(emit.recall(key) or emit.remember(key, read()))
        return emit.assemble([scalars[places.index(each)] for each in wanted] if inside else scalars)

    def _is_run(self, places: Sequence[Sequence[Packet]]) -> bool:
        minor, first = self.snapshot.minor or 0, places[0]
        wanted = [
            [self.emit.add(each, index(step * (axis == minor))) for axis, each in enumerate(first)]
            for step in range(len(places))
        ]
        return list(map(list, places)) == wanted and self.emit.divisor(first[minor]) % len(places) == 0


def allocate(emit: LaneEmitter, context: Context, program: Packet) -> dict[Snapshot, Buffer]:
    """The snapshots of a context, for the program that has this number in its block."""
    arena = xir.SnapshotOp.create(context.arena_bytes * context.programs, True).result if context.arena_bytes else None
    buffers = {}
    for each in context.snapshots:
        size, itemsize = each.size_in_bytes if each.offset is None else context.arena_bytes, ELEMENT_BYTES[each.element]
        base = xir.SnapshotOp.create(size * context.programs, each.is_shared).result if each.offset is None else arena
        start = emit.add(emit.multiply(program, index(size // itemsize)), index((each.offset or 0) // itemsize))
        buffers[each] = Buffer(emit, each, base, start)
    return buffers
