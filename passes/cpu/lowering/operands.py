"""Reads the operands of an `mma`, and packs them where the schedule says so."""

from collections.abc import Callable
from functools import partial

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Mma
from tilemlir.passes.cpu.lowering import loops
from tilemlir.passes.cpu.lowering.evaluator import Evaluator
from tilemlir.passes.cpu.lowering.loops import Carries, Span, Stop
from tilemlir.passes.cpu.schedule.forms import Packing, Product
from tilemlir.passes.cpu.schedule.overlap import is_plain
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position

A, B, ACCUMULATOR = range(3)


class Operands:
    def __init__(self, ev: Evaluator, node: Mma, product: Product) -> None:
        self.ev, self.emit, self.node, self.product = ev, ev.emit, node, product
        sizes = (*node.shape, node.operands[A].shape[-1])
        self.spans = [
            Span(ZERO, ev.length(size, length), size) for size, length in zip(sizes, node.lengths, strict=True)
        ]
        self.m, self.n, self.k = self.spans[-3:]
        self.element = node.result.element
        self.unsigned = node.is_unsigned
        self.batch: Position = ()
        self._looked_ahead = {each for each in ev.schedule.prefetched if is_plain(each)}

    def _pack(self, operand: int, packing: Packing, rows: Span, columns: Span) -> None:
        if operand == B and self.product.staged:
            self._transpose_columns(self.product.staged, packing)
            return
        if operand == B and self.product.period and not packing.sweep.transposed:
            self._pack_by_periods(packing, rows, 1, partial(self._packed, B))
            return
        buffer = self.ev.buffers[packing.snapshot]

        def visit(position: Position, mask: Mask) -> None:
            row, column = position[-2:]
            buffer.write((self.emit.subtract(row, rows.start), column), self._packed(operand, row, column, mask), mask)

        loops.sweep_over(self.ev, packing.sweep, visit, dict(enumerate(self.batch)), [*self.spans[:-3], rows, columns])

    def _pack_by_periods(
        self, packing: Packing, words: Span, terms: int, word_at: Callable[[Packet, Packet, Mask], Packet]
    ) -> None:
        """B in words of `terms` each. A step takes a whole period, in which the place of each field is a constant."""
        emit, panels, product = self.emit, self.ev.buffers[packing.snapshot], self.product

        def version(fast: bool) -> Carries:
            def rows(steps: list[Stop], _: Carries) -> Carries:
                def packets(stops: list[Stop], _: Carries) -> Carries:
                    for column, mask in stops:
                        for word in (each.coordinate for each in steps):
                            panels.write((word, column), word_at(emit.multiply(word, index(terms)), column, mask), mask)
                    return []

                return loops.along(self.ev, self.n, emit.width, product.columns if fast else 1, packets)

            return loops.along(self.ev, words, 1, max(1, product.period // terms * fast), rows)

        loops.versioned(self.ev, packing.sweep.expression, version)

    def _transpose_columns(self, staged: Packing, packing: Packing) -> None:
        emit, width, terms = self.emit, self.emit.width, self.product.dot.terms if self.product.dot else 1
        stage, panels = self.ev.buffers[staged.snapshot], self.ev.buffers[packing.snapshot]

        def column(number: int, k: Packet) -> Packet:
            return stage.read((k, index(number)), Mask())

        def some(left: Packet, _: Carries) -> Carries:
            def visit(position: Position, mask: Mask) -> None:
                k, column = position[-2:]
                stage.write((k, emit.subtract(column, left)), self._packed(B, k, column, mask), mask)

            def square(k: Packet, _: Carries) -> Carries:
                columns = [emit.vector(self._staged_words(partial(column, each), k)) for each in range(width)]
                for number, row in enumerate(xir.TransposeOp.create(columns).operation.results):
                    position = emit.add(emit.quotient(k, terms), index(number)), emit.lanes(left, width)
                    panels.write(position, Packet(packing.snapshot.element, row, 0, True), Mask())
                return []

            columns = Span(left, emit.minimum(emit.add(left, index(width)), self.n.stop), width)
            spans = [*self.spans[:-3], self.k, columns]
            loops.sweep_over(self.ev, staged.sweep, visit, dict(enumerate(self.batch)), spans)
            return emit.loop(ZERO, self.k.stop, terms * width, (), square)

        emit.loop(ZERO, self.n.stop, width, (), some)

    def _staged_words(self, read: Callable[[Packet], Packet], k: Packet) -> Packet:
        """One packet of a staged column, as the blocks take its terms."""
        return read(self.emit.lanes(k, self.emit.width))

    def _packed(self, operand: int, row: Packet, column: Packet, mask: Mask) -> Packet:
        return (self._stored if self.product.dots_pairs else self._read)(operand, row, column, mask)

    def _stored(self, operand: int, row: Packet, column: Packet, mask: Mask, packing: Packing | None = None) -> Packet:
        if packing:
            return self.ev.buffers[packing.snapshot].read((row, column), mask)
        return self.ev.at(self.node.operands[operand], (*self.batch, row, column), mask)

    def _read(self, operand: int, row: Packet, column: Packet, mask: Mask, packing: Packing | None = None) -> Packet:
        element = packing.snapshot.element if packing else self.node.operands[operand].element
        packet = self._stored(operand, row, column, mask, packing)
        return elementwise.convert(self.emit, packet, element, self.element, self.unsigned)

    def _multiply_add(self, a: Packet, b: Packet, total: Packet) -> Packet:
        if self.element[0] == "i":
            return self.emit.add(total, self.emit.multiply(a, b))
        return self.emit.apply("math.fma", a, b, total)

    def _clamped(self, first: Packet, count: int, span: Span | None) -> list[Packet]:
        """`count` positions from `first`. Those past the end repeat the last, so an edge needs no code of its own."""
        positions = [self.emit.add(first, index(each)) for each in range(count)]
        if span is None or (span.stop.constant is not None and span.stop.constant % count == 0):
            return positions
        clamped = [first, *(self.emit.minimum(each, self.emit.add(span.stop, index(-1))) for each in positions[1:])]
        # A known repeat is left out. What is computed from it would be taken for the real position's.
        return list(dict.fromkeys(clamped))

    def _terms(self, product: Product, operand: int, line: Packet) -> Callable[[Packet], Packet]:
        """Reads a row of A or a column of B, as it is stored."""
        if operand == A:
            return lambda k: self._stored(A, line, k, Mask(), product.a)
        return lambda k: self._stored(B, k, line, Mask(), product.b)

    def _add(self, left: Packet, right: Packet) -> Packet:
        return self.emit.apply("arith.addi" if self.element[0] == "i" else "arith.addf", left, right)
