"""Narrow integers, several to a word, as `xir.dot_integers` takes them."""

from collections.abc import Callable, Sequence

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.analysis.nodes import Mma
from tilemlir.passes.cpu.schedule.forms import IntegerDot
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.emitter import Emitter, Packet

_TOP_BITS = 0x80808080


class Words:
    """An instruction that mixes signs takes one operand with its top bits flipped, which adds 128 to a signed term, and
    takes 128 from an unsigned one. Each output then exceeds the right one by the other operand times flipped zeros.
    """

    def __init__(self, emit: Emitter, node: Mma, dot: IntegerDot) -> None:
        self.emit, self.node, self.dot = emit, node, dot

    def term(self, packet: Packet) -> Packet:
        return elementwise.convert(self.emit, packet, packet.element, self.dot.element, self.node.is_unsigned)

    def along(self, read: Callable[[Packet], Packet], first: Packet) -> Packet:
        """A packet of words, of the terms from `first`. `read` takes their positions."""
        with self.emit.vectors_of(self.dot.terms * self.emit.width):
            terms = self.emit.vector(self.term(read(self.emit.lanes(first, self.emit.width))))
        return self._as_words(terms)

    def across(self, rows: Sequence[Packet]) -> Packet:
        """Each word takes one term from each of `rows`."""
        emit = self.emit
        vectors = [emit.vector(each) for each in rows]
        while len(vectors) > 1:
            half, lanes = len(vectors) // 2, vectors[0].type.shape[0]
            picks = build.integers_attr([lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)])
            type = ir.VectorType.get([2 * lanes], vectors[0].type.element_type)
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [build.op("vector.shuffle", *pair, type=type, mask=picks) for pair in pairs]
        with emit.vectors_of(self.dot.terms * emit.width):
            terms = emit.vector(self.term(Packet(rows[0].element, vectors[0], 0, True)))
        return self._as_words(terms)

    def one(self, base: ir.Value, offset: Packet) -> Packet:
        """The word at an offset that counts terms, in every lane."""
        type = ir.VectorType.get([self.dot.terms], self.emit.type(self.dot.element))
        terms = xir.LoadOp.create(type, base, self.emit.scalar(offset), None).result
        word = build.op("vector.bitcast", terms, type=ir.VectorType.get([1], build.integer(32)))
        return self.emit.extract(Packet("i32", word, 0, True), 0)

    def flipped(self, b: Packet) -> Packet:
        is_flipped = self.dot.excesses and not self.dot.flips_a
        return self.emit.apply("arith.xori", b, self.flipped_zeros) if is_flipped else b

    @property
    def flipped_zeros(self) -> Packet:
        return self.emit.number(_TOP_BITS, "i32")

    def multiply_add(self, a: Packet, b: Packet, total: Packet) -> Packet:
        """They are flipped already."""
        is_b_unsigned = self.dot.is_b_small or (self.dot.excesses and self.node.is_unsigned == self.dot.flips_a)
        return self._dot(self.dot.format, *((b, a) if is_b_unsigned else (a, b)), total)

    def dot_product(self, a: Sequence[Packet], b: Sequence[Packet], total: Packet) -> Packet:
        """`total` plus that of some words, which are few enough for sums in halves."""
        partial = self.emit.number(0, "i32") if self.dot.steps_in_halves else total
        for left, right in zip(a, b, strict=True):
            partial = self.multiply_add(left, right, partial)
        return self.add_halves(partial, total) if self.dot.steps_in_halves else partial

    def add_halves(self, halves: Packet, total: Packet) -> Packet:
        return self._dot("i16", halves, self.emit.number(0x10001, "i32"), total)

    def widened_pair(self, word: Packet, first: int) -> Packet:
        """Two bytes of each word, from the one with the number `first`, as terms of 16 bits."""
        emit = self.emit
        picks = [lane // 4 * 4 + first + lane % 4 // 2 for lane in range(4 * emit.width)]
        whole = emit.vector(word)
        with emit.vectors_of(4 * emit.width):
            parts = Packet("i8", build.op("vector.bitcast", whole, type=emit.type("i8", True)), 0, True)
            doubled = emit.vector(emit.shuffle(parts, parts, picks))
        with emit.vectors_of(2 * emit.width):
            halves = Packet("i16", build.op("vector.bitcast", doubled, type=emit.type("i16", True)), 0, True)
            terms = emit.vector(
                emit.apply(f"arith.shr{'us'[not self.node.is_unsigned]}i", halves, emit.number(8, "i16"))
            )
        return self._as_words(terms)

    def _dot(self, format: str, *words: Packet) -> Packet:
        vectors = [Packet("i32", self.emit.vector(each), 0, True) for each in words]
        return self.emit.apply(xir.DotIntegersOp.name, *vectors, format=ir.StringAttr.get(format))

    def _as_words(self, terms: ir.Value) -> Packet:
        return Packet("i32", build.op("vector.bitcast", terms, type=self.emit.type("i32", True)), 0, True)
