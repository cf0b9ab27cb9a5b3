"""`mma` of narrow integers on dot products, each of which takes a word of terms in every lane."""

from collections.abc import Callable, Sequence

from tilemlir.passes.analysis.nodes import Mma
from tilemlir.passes.cpu.lowering import fields, loops
from tilemlir.passes.cpu.lowering.evaluator import Evaluator
from tilemlir.passes.cpu.lowering.loops import Carries, Span, Stop
from tilemlir.passes.cpu.lowering.memory import Buffer
from tilemlir.passes.cpu.lowering.operands import A, B
from tilemlir.passes.cpu.lowering.outer_products import Fetch
from tilemlir.passes.cpu.lowering.products import Multiplier
from tilemlir.passes.cpu.lowering.words import Words
from tilemlir.passes.cpu.schedule.fields import words_behind
from tilemlir.passes.cpu.schedule.forms import Packing, Product
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ONE, ZERO, Packet, index

# Sums in 16 bits of up to this many words are made one output at a time, with all those words of B in registers.
_MOST_WORDS_HELD = 2
_MOST_WORDS_WRITTEN_OUT = 8


class IntegerMultiplier(Multiplier):
    def __init__(self, ev: Evaluator, node: Mma, product: Product) -> None:
        super().__init__(ev, node, product)
        assert product.dot
        self.dot, self.words = product.dot, Words(ev.emit, node, product.dot)

    def _packed(self, operand: int, row: Packet, column: Packet, mask: Mask) -> Packet:
        term = self.words.term(self._stored(operand, row, column, mask))
        return self.emit.apply("arith.xori", term, self._zero_of_a) if operand == A and self.dot.flips_a else term

    @property
    def _zero_of_a(self) -> Packet:
        return self.emit.number(-128 if self.dot.flips_a else 0, self.dot.element)

    def _pack(self, operand: int, packing: Packing, rows: Span, columns: Span) -> None:
        if operand == A:
            super()._pack(operand, packing, rows, columns)
            self._end_rows(packing, Span(ZERO, self.emit.subtract(rows.stop, rows.start), rows.size))
        elif self.product.along_k or self.product.staged:
            super()._pack(operand, packing, rows, columns)
        else:
            self._pack_by_periods(packing, self._words, self.dot.terms, self._word_of_b)
        if operand == B and self.dot.flips_a and self.dot.excesses:
            self._correct_columns(self.ev.buffers[self.dot.excesses], packing)

    def _end_rows(self, packing: Packing, rows: Span) -> None:
        """Zeros after a row of A cancel whatever fills the last word of B."""
        emit, a, stop = self.emit, self.ev.buffers[packing.snapshot], self.k.stop

        def end(row: Packet, _: Carries) -> Carries:
            with emit.vectors_of(self.dot.terms * emit.width):
                a.write((row, emit.lanes(stop, emit.width)), self._zero_of_a, Mask())
            return []

        of_rows = None if self.dot.flips_a else self.dot.excesses
        if self.product.along_k:
            stop = emit.round_down(stop, self.product.k_unroll * emit.width)
        elif of_rows or not self.product.is_brief:
            emit.loop(ZERO, rows.stop, 1, (), end)
        if of_rows:
            self._correct_rows(self.ev.buffers[of_rows], rows, stop)

    def _correct_columns(self, corrections: Buffer, packing: Packing) -> None:
        emit, zero, words = self.emit, self.emit.number(0, "i32"), self.words

        def packet(left: Packet, _: Carries) -> Carries:
            def step(word: Packet, total: Carries) -> Carries:
                return [words.multiply_add(words.flipped_zeros, self._stored(B, word, column, Mask(), packing), *total)]

            column = emit.lanes(left, emit.width)
            (excess,) = emit.loop(ZERO, self._words.stop, 1, [zero], step, True, _MOST_WORDS_WRITTEN_OUT)
            corrections.write([column], emit.subtract(zero, excess), Mask())
            return []

        emit.loop(ZERO, self.n.stop, emit.width, (), packet)

    def _correct_rows(self, corrections: Buffer, rows: Span, stop: Packet) -> None:
        """A few rows at a time, which share the shuffles that sum their lanes."""
        emit, zero = self.emit, self.emit.number(0, "i32")
        count = min(rows.size, self.product.rows, emit.width) or 1

        def some(top: Packet, _: Carries) -> Carries:
            numbers = self._clamped(top, count, rows)

            def step(k: Packet, totals: Carries) -> Carries:
                words = (self.words.along(self._terms(self.product, A, row), k) for row in numbers)
                return [
                    self.words.multiply_add(a, self.words.flipped_zeros, total)
                    for a, total in zip(words, totals, strict=True)
                ]

            totals = emit.loop(ZERO, stop, self.dot.terms * emit.width, [zero] * len(numbers), step, True)
            for row, excess in zip(numbers, self._sums(totals), strict=True):
                corrections.write([row], emit.subtract(zero, excess), Mask())
            return []

        emit.loop(ZERO, rows.stop, count, (), some)

    def _word_of_b(self, k: Packet, column: Packet, mask: Mask) -> Packet:
        emit, last, terms = self.emit, self.emit.subtract(self.k.stop, ONE), self.dot.terms
        rows = [emit.add(k, index(each)) for each in range(terms)]
        if (self.k.stop.constant or 1) % terms:
            rows[1:] = [emit.minimum(each, last) for each in rows[1:]]
        if not self.product.period or self.node.b.element != "i8" or not words_behind(self.node.b):
            return self.words.flipped(self.words.across([self._stored(B, row, column, mask) for row in rows]))
        # A pair of terms is taken from its whole word, where that is known, since that may need no shift at all.
        first = emit.divide(k, index(4))[1].constant if terms == 2 and (self.k.stop.constant or 1) % 4 == 0 else None
        rows = rows if first is None else [emit.add(k, index(each - first)) for each in range(4)]
        places = [fields.uncut(self.ev, self.node.b, (*self.batch, row, column), mask) for row in rows]
        word = fields.as_bytes(self.ev, list(filter(None, places)), mask)
        return self.words.flipped(word if terms == 4 else self.words.widened_pair(word, first or 0))

    @property
    def _words(self) -> Span:
        """Those of the k axis."""
        terms = self.dot.terms
        return Span(
            ZERO, self.emit.quotient(self.emit.add(self.k.stop, index(terms - 1)), terms), -(-self.k.size // terms)
        )

    def _staged_words(self, read: Callable[[Packet], Packet], k: Packet) -> Packet:
        return self.words.flipped(self.words.along(read, k))

    def _outer_terms(
        self, product: Product, rows: list[Packet], columns: list[Stop], seeds: Carries, fetch: Fetch
    ) -> Carries:
        emit, terms = self.emit, self.dot.terms
        unroll = max(1, product.k_unroll // terms)

        def step(steps: list[Stop], totals: Carries) -> Carries:
            if len(steps) == unroll:
                fetch(emit.multiply(steps[0].coordinate, index(terms)))
            chunk = self.dot.steps_in_halves or 1
            for first in range(0, len(steps), chunk):
                words = [each.coordinate for each in steps[first : first + chunk]]
                totals = by_outputs(words, totals) if chunk <= _MOST_WORDS_HELD else by_words(words, totals)
            return totals

        def words_of_b(word: Packet) -> Carries:
            k = emit.multiply(word, index(terms))
            return [
                self._stored(B, word, column, mask, product.b) if product.b else self._word_of_b(k, column, mask)
                for column, mask in columns
            ]

        def word_of_a(row: Packet, word: Packet) -> Packet:
            k = emit.multiply(word, index(terms))
            if product.a:
                a = self.ev.buffers[product.a.snapshot]
                return self.words.one(a.base, a.offset((row, k)))
            load = self.node.a.node
            assert load
            return self.words.one(
                self.ev.arrays[load.operands[0]].base, self.ev.address(load, (*self.batch, row, k), Mask())[0]
            )

        def by_outputs(words: list[Packet], totals: Carries) -> Carries:
            b, current, totals = list(map(words_of_b, words)), iter(totals), []
            for row in rows:
                own = [word_of_a(row, word) for word in words]
                totals += [self.words.dot_product(own, column, next(current)) for column in zip(*b, strict=True)]
            return totals

        def by_words(words: list[Packet], totals: Carries) -> Carries:
            halves = [emit.number(0, "i32")] * len(totals)
            for word in words:
                b, current, halves = words_of_b(word), iter(halves), []
                for row in rows:
                    own = word_of_a(row, word)
                    halves += [self.words.multiply_add(own, each, next(current)) for each in b]
            return list(map(self.words.add_halves, halves, totals))

        if self.dot.flips_a and self.dot.excesses:
            corrections = [self.ev.buffers[self.dot.excesses].read([column], mask) for column, mask in columns]
            seeds = list(map(emit.add, seeds, corrections * len(rows)))
        return loops.along(self.ev, self._words, 1, unroll, step, self._less_excesses(rows, seeds), True)

    def _whole_step(
        self, product: Product, rows: list[Packet], columns: list[Packet], steps: list[Stop], totals: Carries
    ) -> Carries | None:
        for step in steps[:: self.dot.terms]:
            first, current, totals = self.emit.extract(step.coordinate, 0), iter(totals), []
            b = [self.words.flipped(self.words.along(self._terms(product, B, each), first)) for each in columns]
            for row in rows:
                a = self.words.along(self._terms(product, A, row), first)
                totals += [self.words.multiply_add(a, each, next(current)) for each in b]
        return totals

    def _less_excesses(self, rows: Sequence[Packet], outputs: Carries) -> Carries:
        if self.dot.excesses is None or self.dot.flips_a:
            return outputs
        corrections = [self.ev.buffers[self.dot.excesses].read([row], Mask()) for row in rows]
        across = len(outputs) // len(rows)
        return [self.emit.add(each, corrections[number // across]) for number, each in enumerate(outputs)]
