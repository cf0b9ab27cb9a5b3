"""Takes narrow integers out of words, with one shift and one mask for all that move together.

The terms `(w >> 4) & 15`, `(w >> 12) & 15`, `(w >> 20) & 15` and `(w >> 28) & 15`, as the bytes of a word, are
`(w >> 4) & 0x0F0F0F0F`.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Load, Node, Reindex, Value, splat_of
from tilemlir.passes.cpu.schedule.fields import code_behind, is_small_whole_number, possible_bits, words_behind
from tilemlir.passes.cpu.schedule.patterns import is_computed
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import Emitter, Packet
from tilemlir.passes.lowering.tiles import Position, TileEvaluator

_WORD = 0xFFFFFFFF
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


class _Field(NamedTuple):
    """`(word << shift) & bits`, where a negative shift is to the right."""

    word: Packet
    shift: int
    bits: int
    is_loaded: bool = False

    def moved(self, left: int) -> "_Field":
        return self._replace(shift=self.shift + left, bits=_shifted(self.bits, left))


def uncut(ev: TileEvaluator, value: Value, position: Position, mask: Mask) -> tuple[Value, Position] | None:
    """For a tile that is truncated from words where it is read: those, and its position among them."""
    value, position = _behind_views(ev, value, position, mask)
    return (words, position) if (words := words_behind(value)) else None


def as_bytes(ev: TileEvaluator, terms: Sequence[tuple[Value, Position]], mask: Mask) -> Packet:
    """A word of the lowest bytes of some elements of `i32` tiles."""
    found = (_fields(ev, value, position, mask, 0xFF) for value, position in terms)
    return _joined(ev.emit, (field.moved(8 * number) for number, each in enumerate(found) for field in each))


def widened(ev: TileEvaluator, node: Node, position: Position, mask: Mask) -> Packet | None:
    """A narrow integer that is cut from a word, and widened again, stays in its word. That saves two shuffles."""
    if node.name not in ("arith.sitofp", "arith.extsi", "arith.subf") or node.result.element not in ("f32", "i32"):
        return None
    if node.name != "arith.extsi" and (floats := _as_float(ev, node, position, mask)):
        return floats
    if node.name == "arith.subf" or (words := uncut(ev, node.operands[0], position, mask)) is None:
        return None
    emit, bits = ev.emit, 8 * node.operands[0].itemsize
    byte = _looked_up(ev, *words, mask) if bits == 8 else None
    word = emit.apply("arith.shrui", byte.word, emit.number(-byte.shift, "i32")) if byte else ev.at(*words, mask)
    if byte or possible_bits(words[0]) >> (bits - 1):
        spare = emit.number(32 - bits, "i32")
        word = emit.apply("arith.shrsi", emit.apply("arith.shli", word, spare), spare)
    return word if node.result.element == "i32" else emit.apply(node.name, word, element="f32")


def _as_float(ev: TileEvaluator, node: Node, position: Position, mask: Mask) -> Packet | None:
    """For a conversion of a field, or that less a zero point: a mask and one subtraction, which is exact."""
    integers, place, zeros = node.operands[0], position, node.operands[1:]
    if zeros:
        floats, place = _behind_views(ev, integers, position, mask)
        if not (floats.node and floats.node.name == "arith.sitofp" and is_computed(floats)):
            return None
        integers = floats.node.operands[0]
    if not all(map(is_small_whole_number, zeros)) or (found := _in_mantissa(ev, integers, place, mask)) is None:
        return None
    biased, bias = found
    for zero in zeros:
        bias = ev.emit.apply("arith.addf", bias, ev.at(zero, position, mask))
    return ev.emit.apply("arith.subf", biased, bias)


def _in_mantissa(ev: TileEvaluator, value: Value, position: Position, mask: Mask) -> tuple[Packet, Packet] | None:
    """A field of loaded words plus a power of two, as an f32, and that power.

    The field stays where it is in its half of the word, under the exponent that gives its lowest bit the weight 1. With
    all the exponent's bits set once for each half, one mask selects both.
    """
    value, position = uncut(ev, value, position, mask) or (value, position)
    if value.element != "i32" or not 0 < (bits := possible_bits(value)) < 128:
        return None
    emit, parts = ev.emit, list(_fields(ev, value, position, mask, bits))
    if not parts or not all(each.is_loaded for each in parts):
        return None
    word, place = parts[0].word, -parts[0].shift
    if len(parts) > 1 or place < 0 or parts[0].bits != bits:
        word, place = _among_neighbours(emit, parts)
    half, place = divmod(place, 16)
    word = emit.apply("arith.shrui", word, emit.number(16, "i32")) if half else word
    word = emit.apply("arith.ori", word, emit.number(-1 << _MANTISSA_BITS, "i32"))
    power = _MANTISSA_BITS - place
    word = emit.both(word, emit.number((_EXPONENT_BIAS + power) << _MANTISSA_BITS | bits << place, "i32"))
    return emit.apply("arith.bitcast", word, element="f32"), emit.number(2.0**power, "f32")


def _among_neighbours(emit: Emitter, parts: Sequence[_Field]) -> tuple[Packet, int]:
    """A word that has some fields joined in one byte, and where that starts. It serves the other three bytes too."""
    place = max(0, -parts[0].shift) // 8 * 8
    spread = (each._replace(shift=each.shift + place, bits=each.bits * 0x01010101) for each in parts)
    return _joined(emit, spread), place


def _looked_up(ev: TileEvaluator, value: Value, position: Position, mask: Mask) -> _Field | None:
    """The low byte of a function of four bits. Its table is what it makes of the 16 codes, which LLVM folds."""
    emit = ev.emit
    if emit.width % 4 or not any(each.varies for each in position) or (code := code_behind(value)) is None:
        return None
    parts = list(_fields(ev, code, position, mask, 15))
    if not parts or not all(each.is_loaded and each.word.wide for each in parts):
        return None

    @functools.cache
    def entries(tile: Value) -> Packet:
        if tile is code:
            return Packet("i32", None, tuple(lane & possible_bits(tile) for lane in range(emit.width)))
        if (number := splat_of(tile)) is not None:
            return elementwise.constant(emit, number, tile.element)
        assert tile.node
        return elementwise.apply(emit, tile.node, list(map(entries, tile.node.operands)))

    words = emit.width
    with emit.vectors_of(4 * words):
        table = emit.recast(emit.apply("arith.trunci", entries(value), element="i8"), "i32", words)
    codes, place = _among_neighbours(emit, parts)
    return _Field(emit.apply(xir.LookUpOp.name, table, codes), -place, 0xFF, True)


def _behind_views(ev: TileEvaluator, value: Value, position: Position, mask: Mask) -> tuple[Value, Position]:
    while isinstance(value.node, Reindex) and is_computed(value) and value.node.source.shape:
        position = ev.coordinates(value.node, position, mask)
        value = value.node.source
    return value, position


def _joined(emit: Emitter, fields: Iterable[_Field]) -> Packet:
    masks = defaultdict[tuple[Packet, int], int](int)
    for field in fields:
        masks[field.word, field.shift] |= field.bits
    parts = [emit.number(0, "i32")] * (not masks)
    for (word, shift), bits in masks.items():
        if shift:
            word = emit.apply("arith.shli" if shift > 0 else "arith.shrui", word, emit.number(abs(shift), "i32"))
        parts.append(word if bits == _WORD else emit.both(word, emit.number(bits, "i32")))
    return functools.reduce(functools.partial(emit.apply, "arith.ori"), parts)


def _fields(ev: TileEvaluator, value: Value, position: Position, mask: Mask, bits: int) -> Iterator[_Field]:
    """Some `bits` of an element, as fields that are joined."""
    value, position = _behind_views(ev, value, position, mask)
    node = value.node if is_computed(value) else None
    if not bits:
        return
    if node and node.name == "arith.ori":
        for operand in node.operands:
            yield from _fields(ev, operand, position, mask, bits)
    elif node and node.name == "arith.andi" and (kept := splat_of(node.operands[1])) is not None:
        yield from _fields(ev, node.operands[0], position, mask, bits & int(kept))
    elif node and (shift := _shift(ev, value, position, mask, bits)) is not None:
        for each in _fields(ev, node.operands[0], position, mask, _shifted(bits, -shift)):
            yield each.moved(shift)
    elif bits <= 0xFF and (found := _looked_up(ev, value, position, mask)):
        yield found._replace(bits=bits)
    else:
        yield _Field(ev.at(value, position, mask), 0, bits, isinstance(value.node, Load))


def _shift(ev: TileEvaluator, value: Value, position: Position, mask: Mask, bits: int) -> int | None:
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
