"""Feeds that one extra lane, the producer, copies as whole tiles while the program's lanes multiply.

The operands of an `mma` share a ring of stages, each with two signals: one for full, and one for free.
A *turn* counts the uses of a ring over all trips and programs of a block, modulo twice its stages.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import ceil

from tilemlir.dialects import xir
from tilemlir.passes.analysis.graph import Node
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.schedule.forms import PANEL, SIGNAL_BYTES, Feed, Ring
from tilemlir.passes.gpu.schedule.layout import Digit
from tilemlir.passes.lowering.emitter import ONE, ZERO, Packet, index
from tilemlir.passes.lowering.memory import Mask

_FULL, _FREE = 0, 1
# A box that starts this far away lies outside every array that a tile copy can read.
_FARTHEST = 2**31 - 1024


def initialise(ev: Evaluator, ring: Ring) -> None:
    base, packets = ev.buffers[ring.signals].region.base, ev.site.lanes // ev.schedule.hardware.packet_width
    for stage in range(ring.stages):
        for kind, count in ((_FULL, 1), (_FREE, packets)):
            xir.InitSignalOp.create(base, ev.emit.scalar(_signal(ev, index(stage), kind)), count)


def turn_after(ev: Evaluator, loop: Node, trips: Packet) -> Packet:
    """That of a loop's rings, `trips` after the loop's start."""
    return ev.emit.modulo(ev.emit.add(ev.turns[loop], trips), 2 * ev.schedule.steps[loop].rings[0].stages)


def produce(ev: Evaluator, loop: Node, compute: Callable[[Node], None]) -> None:
    """The producer's part in one loop of one program. `compute` emits a scalar op."""
    emit, rings = ev.emit, ev.schedule.steps[loop].rings
    feeds = [feed for ring in rings for feed in ring.feeds]
    for node in sorted({node for feed in feeds for node in feed.before_loop or ()}, key=lambda node: node.position):
        compute(node)

    def trip(number: Packet, _: list[Packet]) -> list[Packet]:
        ev.scalars[loop.blocks[0].arguments[0]] = number
        for node in sorted({node for feed in feeds for node in feed.scalars}, key=lambda node: node.position):
            compute(node)
        for ring in rings:
            stage, parity = _place(ev, ring, turn_after(ev, loop, number))
            base, full = ev.buffers[ring.signals].region.base, _signal(ev, stage, _FULL)
            xir.AwaitSignalOp.create(base, *map(emit.scalar, (_signal(ev, stage, _FREE), emit.subtract(ONE, parity))))
            xir.ArriveOp.create(base, emit.scalar(full), sum(map(_bytes_of, ring.feeds)))
            for feed in ring.feeds:
                _copy(ev, ring, feed, stage, full)
        return []

    emit.loop(ZERO, ev.scalar(loop.operands[1]), 1, (), trip)


@contextmanager
def consumed(ev: Evaluator, node: Node, ring: Ring | None) -> Iterator[None]:
    """Around the code that reads this trip's stage."""
    loop, emit = node.block.owner, ev.emit
    if ring is None or loop is None:
        yield
        return
    stage, parity = _place(ev, ring, turn_after(ev, loop, ev.scalar(node.block.arguments[0])))
    base, width = ev.buffers[ring.signals].region.base, ev.schedule.hardware.packet_width
    xir.AwaitSignalOp.create(base, emit.scalar(_signal(ev, stage, _FULL)), emit.scalar(parity))
    for feed in ring.feeds:
        ev.buffers[feed.snapshot].stage = stage
        _clear_tail(ev, feed)
    yield
    if not ring.feeds[0].operand.is_for_groups:
        xir.BarrierOp.create(width)

    def release() -> list[Packet]:
        xir.ArriveOp.create(base, emit.scalar(_signal(ev, stage, _FREE)))
        return []

    emit.branch(ev.is_first(-width), release)


def _place(ev: Evaluator, ring: Ring, turn: Packet) -> tuple[Packet, Packet]:
    """The stage of a turn, and the parity of its phase."""
    is_second = ev.emit.compare("uge", turn, index(ring.stages))
    return ev.emit.subtract(turn, ev.emit.select(is_second, index(ring.stages), ZERO)), ev.emit.select(
        is_second, ONE, ZERO
    )


def _signal(ev: Evaluator, stage: Packet, kind: int) -> Packet:
    return ev.emit.add(ev.emit.multiply(stage, index(2 * SIGNAL_BYTES)), index(kind * SIGNAL_BYTES))


def _bytes_of(feed: Feed) -> int:
    shape = feed.operand.value.shape
    return ceil(shape[feed.minor] / PANEL) * PANEL * shape[1 - feed.minor] * feed.load.result.itemsize


def _copy(ev: Evaluator, ring: Ring, feed: Feed, stage: Packet, full: Packet) -> None:
    emit, buffer, shape = ev.emit, ev.buffers[feed.snapshot], feed.operand.value.shape
    starts = ev.coordinates(feed.load, (ZERO, ZERO), Mask())
    walked = [feed.array_axis(feed.minor), feed.array_axis(1 - feed.minor)]
    axes = [*walked, *(axis for axis in reversed(range(len(starts))) if axis not in walked)]
    box = [PANEL, shape[1 - feed.minor], *[1] * (len(axes) - 2)]
    corner = [emit.maximum(emit.minimum(starts[axis], index(_FARTHEST)), index(-_FARTHEST)) for axis in axes]
    for panel in range(ceil(shape[feed.minor] / PANEL)):
        place = emit.add(emit.multiply(stage, index(feed.snapshot.elements)), index(panel * feed.snapshot.panel_stride))
        target = [buffer.region.base, emit.scalar(emit.multiply(place, index(buffer.region.itemsize)))]
        signal = [ev.buffers[ring.signals].region.base, emit.scalar(full)]
        coordinates = map(emit.scalar, (emit.add(corner[0], index(panel * PANEL)), *corner[1:]))
        xir.CopyTileOp.create([*target, *signal, ev.arrays[feed.load.operands[0]].base, *coordinates], axes, box)


def _clear_tail(ev: Evaluator, feed: Feed) -> None:
    """A box has zeros only past the array's end. Where a tile's terms end before that, the rest must become zeros."""
    emit, k_axis, shape = ev.emit, feed.operand.k_axis, feed.operand.value.shape
    length, axis = ev.length(shape[k_axis], feed.load.lengths[feed.axes[k_axis]]), feed.array_axis(k_axis)
    is_short = emit.compare("slt", length, index(shape[k_axis]))
    if is_short.constant == 0:
        return
    end = emit.add(ev.coordinates(feed.load, (ZERO, ZERO), Mask())[axis], length)
    goes_on = emit.compare("slt", end, ev.arrays[feed.load.operands[0]].extents[axis])
    emit.branch(emit.both(is_short, goes_on), partial(_write_zeros, ev, feed, length))


def _write_zeros(ev: Evaluator, feed: Feed, length: Packet) -> list[Packet]:
    emit, buffer, k_axis, shape = ev.emit, ev.buffers[feed.snapshot], feed.operand.k_axis, feed.operand.value.shape
    width = 1 if k_axis == feed.minor else 8
    across = ceil(shape[1 - k_axis] / width)

    def write(number: Packet, _: list[Packet]) -> list[Packet]:
        term, piece = emit.divide(number, index(across))
        other = emit.multiply(piece, index(width))
        offset = buffer.offset((other, term) if k_axis else (term, other))
        with emit.vectors_of(width):
            ev.memory.write(buffer.region, emit.lanes(offset, width), emit.number(0, "i16"), Mask())
        return []

    first = emit.add(emit.multiply(length, index(across)), ev.part([Digit(1, ev.site.lanes, 1)]))
    emit.loop(first, index(shape[k_axis] * across), ev.site.lanes, (), write)
    xir.FenceOp.create()
    xir.BarrierOp.create(ev.site.lanes)
    return []
