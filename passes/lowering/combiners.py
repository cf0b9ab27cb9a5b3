"""Applies a reduction's combiner to packets."""

from collections.abc import Callable, Sequence

from tilemlir.passes.analysis.nodes import Constant, Node, Value
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.emitter import Emitter, Packet
from tilemlir.passes.lowering.tiles import TileEvaluator


def combine(ev: TileEvaluator, reduction: Node, left: Sequence[Packet], right: Sequence[Packet]) -> list[Packet]:
    block = reduction.blocks[0]
    known: dict[Value, Packet] = dict(zip(block.arguments, (*left, *right), strict=True))

    def read(values: Sequence[Value]) -> list[Packet]:
        return [known.get(each) or ev.scalar(each) for each in values]

    for node in block.nodes[:-1]:
        if not isinstance(node, Constant):
            known[node.result] = elementwise.apply(ev.emit, node, read(node.operands))
    return read(block.yields)


def of_all_lanes(
    emit: Emitter, packets: list[Packet], merge: Callable[[list[Packet], list[Packet]], list[Packet]]
) -> list[Packet]:
    """Merges the lanes of vectors in any order, down to scalars."""
    for bit in reversed(range(emit.width.bit_length() - 1)):
        partners = [lane ^ 1 << bit for lane in range(emit.width)]
        packets = merge(packets, [emit.shuffle(each, each, partners) for each in packets])
    return [emit.extract(each, 0) for each in packets]


def choose(emit: Emitter, condition: Packet, then: Sequence[Packet], otherwise: Sequence[Packet]) -> list[Packet]:
    return [emit.select(condition, one, other) for one, other in zip(then, otherwise, strict=True)]
