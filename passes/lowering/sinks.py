"""What a loop does at each packet for the stores and snapshots that it produces."""

import json
from collections.abc import Sequence
from math import prod

from mlir import ir

from tilemlir.dialects import tile, xir
from tilemlir.passes.analysis.graph import Node, Value
from tilemlir.passes.lowering import elementwise, loops, memory
from tilemlir.passes.lowering.emitter import FALSE, TRUE, ZERO, Packet, index
from tilemlir.passes.lowering.evaluator import Evaluator
from tilemlir.passes.lowering.memory import Mask
from tilemlir.passes.lowering.tiles import Position, TileEvaluator
from tilemlir.passes.schedule.forms import Copy, round_up


def produce(
    ev: Evaluator, members: Sequence[Node], position: Position, mask: Mask, wanted: Sequence[Value] = ()
) -> list[Packet]:
    """Returns the packets of `wanted`. These and the members are all read before any member is written."""
    tiles = [(node, ev.compute(node, position, mask)) for node in members if node.results]
    stores = [(node, *_prepare(ev, node, position, mask)) for node in members if not node.results]
    packets = [ev.at(each, position, mask) for each in wanted]
    for node, packet in tiles:
        ev.buffer(node.result).write(position, packet, mask)
    for node, offset, packet, where in stores:
        with node.operation.location:
            (_atomic if node.name == "tile.atomic" else _store)(ev, node, offset, packet, where)
    return packets


def _prepare(ev: Evaluator, node: Node, position: Position, mask: Mask) -> tuple[Packet, Packet, Mask]:
    offset, _, within = ev.address(node, position, mask)
    return (
        offset,
        ev.at(node.operands[1], position, mask),
        within.where(ev.emit, ev.at(node.operands[2], position, mask)),
    )


def _store(ev: Evaluator, node: Node, offset: Packet, packet: Packet, mask: Mask) -> None:
    memory.write(ev.emit, ev.arrays[node.operands[0]].base, offset, packet, mask, ev.streaming)


def _atomic(ev: Evaluator, node: Node, offset: Packet, packet: Packet, mask: Mask) -> None:
    emit, array = ev.emit, node.operands[0]
    lanes, kind = mask.lanes(emit), tile.AtomicOp(node.operation).kind
    if lanes == FALSE:
        return
    if array.element == "i1":
        packet, kind = emit.apply("arith.extui", packet, element="i8"), "umin" if kind.endswith("min") else "umax"
    # Lanes that agree on everything still count once each.
    wide = emit.width > 1 and (ev.own_programs or bool(node.shape))
    attributes = {"kind": ir.StringAttr.get(kind)}
    if array.element in elementwise.HALVES:
        attributes["format"] = ir.StringAttr.get(array.element)
    where = None if lanes == TRUE else emit.value(lanes, wide)
    xir.AtomicOp.create(ev.arrays[array].base, emit.value(offset, wide), emit.value(packet, wide), where, **attributes)


def copy(ev: Evaluator, step: Copy) -> None:
    source, target = step.source, ev.buffers[step.target]
    ev.epoch += 1

    def visit(position: Position, mask: Mask) -> None:
        packet = ev.at(source, position, mask) if isinstance(source, Value) else ev.buffers[source].read(position, mask)
        target.write(position, packet, mask)

    loops.sweep_over(ev, step.sweep, visit)


def print_line(ev: TileEvaluator, node: Node, record: ir.Value) -> None:
    op = tile.PrintOp(node.operation)
    values, lengths = node.operands[: len(op.values)], iter(node.operands[len(op.values) :])
    used = 0
    for value in values:
        spans = [loops.Span(ZERO, ev.scalar(next(lengths)), size) for size in value.shape]
        for span in spans:
            memory.write(ev.emit, record, index(used // 8), span.stop, Mask())
            used += 8
        _record_elements(ev, value, spans, record, used // value.itemsize)
        used += round_up(value.size * value.itemsize, 8)
    shapes = (list(value.shape) for value in values)
    pieces = [each if isinstance(each, str) else {**each, "shape": next(shapes)} for each in json.loads(op.pieces)]
    xir.PrintOp.create(record, json.dumps(pieces))


def _record_elements(ev: TileEvaluator, value: Value, spans: list[loops.Span], record: ir.Value, first: int) -> None:
    strides = [index(prod(value.shape[axis + 1 :])) for axis in range(len(spans))]

    def element(place: loops.Place, _: loops.Carries) -> loops.Carries:
        position = loops.position_of(place)
        offset = ev.emit.add(index(first), memory.linear(ev.emit, position, strides))
        memory.write(ev.emit, record, offset, ev.at(value, position, Mask()), Mask())
        return []

    loops.nest(ev, range(len(spans)), spans, {}, element)
