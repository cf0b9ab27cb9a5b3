"""Puts fields of words side by side, with one shift and one mask for all that move together.

The terms `(w >> 4) & 15`, `(w >> 12) & 15`, `(w >> 20) & 15` and `(w >> 28) & 15`, as the bytes of a word, are
`(w >> 4) & 0x0F0F0F0F`.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tilemlir.passes.analysis.nodes import Reindex, Value, splat_of
from tilemlir.passes.cpu.lowering.evaluator import Evaluator
from tilemlir.passes.cpu.schedule.patterns import is_computed
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import Packet
from tilemlir.passes.lowering.tiles import Position

_WORD = 0xFFFFFFFF


def as_bytes(ev: Evaluator, terms: Sequence[tuple[Value, Position]], mask: Mask) -> Packet:
    """A word of the lowest bytes of some elements of `i32` tiles."""
    emit, masks = ev.emit, defaultdict[tuple[Packet, int], int](int)
    for number, (value, position) in enumerate(terms):
        for word, shift, bits in _fields(ev, value, position, mask, 0xFF):
            masks[word, shift + 8 * number] |= bits << 8 * number
    parts = [emit.number(0, "i32")] * (not masks)
    for (word, shift), bits in masks.items():
        if shift:
            word = emit.apply("arith.shli" if shift > 0 else "arith.shrui", word, emit.number(abs(shift), "i32"))
        parts.append(word if bits == _WORD else emit.both(word, emit.number(bits, "i32")))
    return functools.reduce(functools.partial(emit.apply, "arith.ori"), parts)


def _fields(
    ev: Evaluator, value: Value, position: Position, mask: Mask, bits: int
) -> Iterator[tuple[Packet, int, int]]:
    """Some `bits` of an element, as words that are each shifted left and masked, and then joined."""
    node = value.node if is_computed(value) else None
    if not bits:
        return
    if isinstance(node, Reindex) and node.source.shape:
        yield from _fields(ev, node.source, ev.coordinates(node, position, mask), mask, bits)
    elif node and node.name == "arith.ori":
        for operand in node.operands:
            yield from _fields(ev, operand, position, mask, bits)
    elif node and node.name == "arith.andi" and (kept := splat_of(node.operands[1])) is not None:
        yield from _fields(ev, node.operands[0], position, mask, bits & int(kept))
    elif node and (shift := _shift(ev, value, position, mask, bits)) is not None:
        for word, earlier, found in _fields(ev, node.operands[0], position, mask, _shifted(bits, -shift)):
            yield word, earlier + shift, _shifted(found, shift)
    else:
        yield ev.at(value, position, mask), 0, bits


def _shift(ev: Evaluator, value: Value, position: Position, mask: Mask, bits: int) -> int | None:
    """How far left an op shifts, if that is known and none of `bits` is a copy of the sign."""
    node = value.node
    if node is None or node.name not in ("arith.shli", "arith.shrui", "arith.shrsi"):
        return None
    amount = ev.at(node.operands[1], position, mask).constant
    if amount is None or not 0 <= amount < 32 or (node.name == "arith.shrsi" and bits << amount > _WORD):
        return None
    return amount if node.name == "arith.shli" else -amount


def _shifted(bits: int, left: int) -> int:
    return (bits << left if left > 0 else bits >> -left) & _WORD
