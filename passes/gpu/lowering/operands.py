"""Brings the operands of an `mma` into their snapshots through the registers of the lanes."""

from collections.abc import Sequence
from dataclasses import replace

from tilemlir.dialects import xir
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.lowering.sweeps import Visit, sweep_over
from tilemlir.passes.gpu.schedule.forms import Operand
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.emitter import Packet


def padded_terms(visit: Visit, operand: Operand, packets: Sequence[Packet]) -> list[Packet]:
    """The packets of an operand, with zeros for the terms past its end."""
    emit, zero = visit.emit, elementwise.constant(visit.emit, 0, operand.value.element)
    masks = (visit.mask(spot, [operand.k_axis]).lanes(emit) for spot in visit.spots)
    return [emit.select(mask, packet, zero) for mask, packet in zip(masks, packets, strict=True)]


def fill(ev: Evaluator, operand: Operand) -> None:
    snapshot, value = operand.snapshot, operand.value
    assert snapshot

    def write(visit: Visit) -> None:
        (packets,) = visit.produce((), [value])
        packets = padded_terms(visit, operand, packets) if operand.is_padded else packets
        for spot, packet in zip(visit.spots, packets, strict=True):
            packet = elementwise.convert(ev.emit, packet, value.element, snapshot.element, operand.is_unsigned)
            visit.keep(snapshot, spot, packet)

    ev.epoch += 1
    ev.touch(operand.sweep, [snapshot])
    # The loops must reach the terms past the end too.
    sweep = operand.sweep
    if operand.is_padded and sweep.layout.is_looped:
        whole = replace(sweep, lengths=(None,) * len(sweep.shape))
        sweep_over(ev, whole, lambda visit: write(Visit(ev, sweep, visit.origins)))
    else:
        sweep_over(ev, sweep, write)
    if operand.is_for_wgmma:
        xir.ProxyFenceOp.create()
