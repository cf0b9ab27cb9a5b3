"""Brings the operands of an `mma` into their snapshots: at once, or by copies that run some trips ahead."""

from dataclasses import replace

from tilemlir.dialects import xir
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.lowering.sweeps import Spot, Visit, sweep_over
from tilemlir.passes.gpu.schedule.forms import ACCESS_BYTES, Feed, Operand
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.emitter import ZERO, Packet, index


def padded_terms(visit: Visit, operand: Operand) -> list[Packet]:
    """The packets of a 16-bit operand, with zeros for the terms past its end."""
    emit, zero = visit.emit, visit.emit.number(0, "i16")
    packets = zip(visit.spots, visit.read(operand.value), strict=True)
    return [emit.select(visit.mask(spot, [operand.k_axis]).lanes(emit), packet, zero) for spot, packet in packets]


def fill(ev: Evaluator, operand: Operand) -> None:
    snapshot, value = operand.snapshot, operand.value
    assert snapshot

    def write(visit: Visit) -> None:
        packets = padded_terms(visit, operand) if snapshot.panel_stride else visit.read(value)
        for spot, packet in zip(visit.spots, packets, strict=True):
            packet = elementwise.convert(ev.emit, packet, value.element, snapshot.element, operand.is_unsigned)
            visit.keep(snapshot, spot, packet)

    ev.epoch += 1
    ev.touch(operand.sweep, [snapshot])
    # The loops must reach the terms past the end too.
    sweep = operand.sweep
    if snapshot.panel_stride and sweep.layout.is_looped:
        whole = replace(sweep, lengths=(None,) * len(sweep.shape))
        sweep_over(ev, whole, lambda visit: write(Visit(ev, sweep, visit.origins)))
    else:
        sweep_over(ev, sweep, write)


def start_copies(ev: Evaluator, feed: Feed, stage: Packet) -> None:
    """Copy what the load reads under the scalars as they are bound now."""
    emit, load, snapshot = ev.emit, feed.load, feed.operand.snapshot
    assert snapshot and snapshot.minor is not None and load.subscript
    buffer, minor, size = ev.buffers[snapshot], snapshot.minor, load.result.itemsize
    array, along = ev.arrays[load.operands[0]], load.subscript.axes.index(feed.axes[minor])
    sweep = replace(feed.operand.sweep, lengths=tuple(load.lengths[axis] for axis in feed.axes))

    def copy(visit: Visit, spot: Spot) -> list[Packet]:
        assert load.subscript
        first = [emit.extract(each, 0) for each in spot.position]
        position = tuple(first[feed.axes.index(axis)] for axis in range(2))
        offset, _, mask = ev.address(load, position, visit.mask(spot))
        count = index(ACCESS_BYTES // size)
        length = ev.length(sweep.shape[minor], sweep.lengths[minor])
        if emit.divisor(length) * size < ACCESS_BYTES:
            count = emit.minimum(count, emit.subtract(length, first[minor]))
        if not load.subscript.in_bounds[along]:
            count = emit.minimum(
                count, emit.subtract(array.extents[along], ev.coordinates(load, position, mask)[along])
            )
        target, source, wanted = (
            emit.scalar(emit.multiply(each, index(size)))
            for each in (buffer.offset(first), offset, emit.select(mask.guard, count, ZERO))
        )
        xir.CopyOp.create(buffer.region.base, target, array.base, source, wanted)
        return []

    def copy_all(visit: Visit) -> None:
        for spot in visit.spots:
            fits = visit.owned(visit.below(spot, {axis: index(each) for axis, each in enumerate(sweep.shape)}))
            emit.branch(fits.guard, lambda spot=spot: copy(visit, spot))  # type: ignore[misc]

    current, buffer.stage = buffer.stage, stage
    sweep_over(ev, sweep, copy_all)
    buffer.stage = current
