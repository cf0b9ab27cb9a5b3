"""Makes each weight of a softmax over a product's rows with one FMA and one `exp2`.

    s = x * c;  m = max(s)        m = max(x) * c
    p = exp(s - m)          ->    p = exp2(fma(x, c * log2(e), -m * log2(e)))

The maximum is the same for a positive `c`. The exponent is off by as much as the rounding of `m`, which matters only
where `m` is large. For any other `c`, and for a large `m`, a branch first applies them to `x` as written.
"""

import math
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.analysis.expression import identity
from tilemlir.passes.analysis.nodes import Reduce, Reindex, Value, splat_of
from tilemlir.passes.analysis.readers import is_inline
from tilemlir.passes.gpu.lowering.selects import select_where_needed
from tilemlir.passes.lowering.emitter import Emitter, Packet

if TYPE_CHECKING:
    from tilemlir.passes.gpu.lowering.sweeps import Visit

_LOG2E = 1 / math.log(2)
_LARGEST_SHIFT = 256.0
# A scale up to this, and down to its reciprocal, neither overflows nor underflows when log2(e) joins it.
_LARGEST_SCALE = 2.0**64


class Scaled(NamedTuple):
    """A tile, as packets that a positive scalar has yet to multiply."""

    packets: list[Packet]
    factor: Packet


def settle_exponentials(visit: "Visit") -> None:
    """Supply the packets of each of a sweep's exponentials that the schedule lets be rough."""
    for node, slopes in reversed(visit.sweep.expression.operations):
        if node in visit.ev.schedule.rough and slopes == identity(2) and node.shape == visit.sweep.shape:
            visit.settle(node, partial(_exponentials, visit, node.operands[0]))


def scaled_maximum(visit: "Visit", node: Reduce) -> Scaled | None:
    """What a reduction may take in place of its tile, if it is the maximum of the scores of such an exponential."""
    tile, (combiner, *_) = node.tiles[0], node.blocks[0].nodes
    if len(node.blocks[0].nodes) != 2 or combiner.name != "arith.maximumf" or node.identity != [-math.inf]:
        return None
    differences = filter(None, (each.operands[0].node for each in visit.ev.schedule.rough))
    shifted = [each.position for each in differences if each.name == "arith.subf" and each.operands[0] is tile]
    if min(shifted, default=0) < node.position:
        return None
    if scaled := _scaled(visit, tile):
        visit.emit.remember(("scaled", tile), (visit.hold(scaled.packets), scaled.factor))
        if tile.node and visit.computes(tile.node):
            visit.settle(tile.node, lambda: [_times(visit.emit, each, scaled.factor) for each in scaled.packets])
    return scaled


def _exponentials(visit: "Visit", argument: Value) -> list[Packet]:
    emit, node = visit.emit, argument.node
    shifts = visit.read(node.operands[1]) if node and node.name == "arith.subf" and is_inline(argument) else []
    one, log2e = emit.number(1, "f32"), emit.number(_LOG2E, "f32")
    if not node or not shifts:
        return [_exp2(emit, _times(emit, each, log2e)) for each in visit.read(argument)]
    scores = node.operands[0]
    packets, factor = _kept(visit, scores) or _scaled(visit, scores) or Scaled(visit.read(scores), one)
    if any(each.varies for each in shifts):
        pairs = zip(packets, (emit.apply("arith.negf", each) for each in shifts), strict=True)
        return [_exp2(emit, _times(emit, emit.apply("math.fma", x, factor, start), log2e)) for x, start in pairs]
    limit = emit.number(_LARGEST_SHIFT, "f32")
    is_usual = reduce(emit.both, (_below(emit, emit.apply("math.absf", each), limit) for each in dict.fromkeys(shifts)))

    def as_written() -> list[Packet]:
        return [emit.apply("arith.subf", _times(emit, x, factor), m) for x, m in zip(packets, shifts, strict=True)]

    chosen = emit.branch(is_usual, lambda: packets, as_written, ["f32"] * len(packets), True)
    slope, zero = _times(emit, emit.select(is_usual, factor, one), log2e), emit.number(0, "f32")
    starts = (emit.select(is_usual, _times(emit, each, emit.number(-_LOG2E, "f32")), zero) for each in shifts)
    return [_exp2(emit, emit.apply("math.fma", x, slope, start)) for x, start in zip(chosen, starts, strict=True)]


def _kept(visit: "Visit", tile: Value) -> Scaled | None:
    """As its maximum took it."""
    if not (found := visit.emit.recall(("scaled", tile))):
        return None
    registers, factor = found
    packets = [registers.find(visit.emit, tile, spot.position) for spot in visit.spots]
    return Scaled(list(filter(None, packets)), factor) if all(packets) else None


def _scaled(visit: "Visit", tile: Value) -> Scaled | None:
    node = tile.node
    if node is None or not visit.computes(node):
        return None
    if node.name == "arith.select" and splat_of(node.operands[2]) == -math.inf:
        kept = _scaled(visit, node.operands[1])
        return kept and Scaled(select_where_needed(visit, node, kept.packets), kept.factor)
    for x, c in (node.operands, node.operands[::-1]) if node.name == "arith.mulf" else ():
        if isinstance(c.node, Reindex) and not c.node.source.shape:
            return _with_positive(visit.emit, visit.read(x), visit.ev.scalar(c.node.source))
    return None


def _with_positive(emit: Emitter, packets: list[Packet], factor: Packet) -> Scaled:
    least, most = (emit.number(_LARGEST_SCALE**power, "f32") for power in (-1, 1))
    is_usual = emit.both(_below(emit, least, factor), _below(emit, factor, most))
    chosen = emit.branch(
        is_usual,
        lambda: packets,
        lambda: [_times(emit, each, factor) for each in packets],
        ["f32"] * len(packets),
        True,
    )
    return Scaled(chosen, emit.select(is_usual, factor, emit.number(1, "f32")))


def _times(emit: Emitter, left: Packet, right: Packet) -> Packet:
    return emit.apply("arith.mulf", left, right)


def _below(emit: Emitter, left: Packet, right: Packet) -> Packet:
    predicate = build.integer_attr(build.FLOAT_PREDICATES.index("olt"))
    return emit.apply("arith.cmpf", left, right, element="i1", predicate=predicate)


def _exp2(emit: Emitter, x: Packet) -> Packet:
    return emit.apply("math.exp2", x, fastmath=ir.Attribute.parse("#arith.fastmath<afn>"))
