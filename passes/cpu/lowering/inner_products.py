"""`mma` with lanes along k. Each output is a dot product, whose lanes are summed at the end."""

from collections.abc import Sequence
from dataclasses import replace

from tilemlir.dialects import xir
from tilemlir.passes.cpu.lowering import loops, overlap, pairs
from tilemlir.passes.cpu.lowering.loops import Carries, Stop
from tilemlir.passes.cpu.lowering.memory import Buffer
from tilemlir.passes.cpu.lowering.operands import ACCUMULATOR, A, B, Operands
from tilemlir.passes.cpu.lowering.rows import Row
from tilemlir.passes.cpu.schedule.forms import Product
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ONE, ZERO, Emitter, Packet, index


def _split_neighbours(emit: Emitter, low: Packet, high: Packet) -> tuple[Packet, Packet]:
    """The even and the odd lanes of two packets side by side."""
    return emit.shuffle(low, high, range(0, 2 * emit.width, 2)), emit.shuffle(low, high, range(1, 2 * emit.width, 2))


class InnerProducts(Operands):
    def _along_k(self, product: Product) -> Carries:
        emit = self.emit
        if product.a:
            self._pack(A, product.a, self.m, self.k)
            if product.in_pairs and not product.dots_pairs:
                self._unzip(self.ev.buffers[product.a.snapshot], product)

        def down(product: Product, left: Packet) -> Carries:
            def block(top: Packet, _: Carries) -> Carries:
                rows, columns = self._clamped(top, product.rows, self.m), self._clamped(left, product.columns, self.n)
                return self._dot_block(product, rows, columns)

            return emit.loop(ZERO, self.m.stop, product.rows, (), block)

        if not product.dots_pairs:
            return emit.loop(ZERO, self.n.stop, product.columns, (), lambda left, _: down(product, left))

        paired = emit.round_down(self.k.stop, product.k_unroll * product.width)
        widened = replace(product, rows=1, k_unroll=1, in_pairs=False, dots_pairs=False, lookaheads=[])

        def least_of_a(row: Packet, least: Carries) -> Carries:
            return [emit.minimum(least[0], pairs.least_exponent(emit, [self._terms(product, A, row)], paired))]

        def either(left: Packet, _: Carries) -> Carries:
            columns = [self._terms(product, B, each) for each in self._clamped(left, product.columns, self.n)]
            is_exact = pairs.makes_no_subnormals(emit, of_a, pairs.least_exponent(emit, columns, paired))
            return emit.branch(is_exact, lambda: down(product, left), lambda: down(widened, left))

        (of_a,) = emit.loop(ZERO, self.m.stop, 1, [index(255)], least_of_a)
        return emit.loop(ZERO, self.n.stop, product.columns, (), either)

    def _unzip(self, a: Buffer, product: Product) -> None:
        """Put the even terms of each two packets first, as far as the whole steps of the k loop reach."""
        emit, width = self.emit, product.width

        def row(number: Packet, _: Carries) -> Carries:
            def pair(first: Packet, _: Carries) -> Carries:
                places = [(number, emit.lanes(emit.add(first, index(at)), width)) for at in (0, width)]
                halves = _split_neighbours(emit, *(a.read(place, Mask()) for place in places))
                for place, half in zip(places, halves, strict=True):
                    a.write(place, half, Mask())
                return []

            return emit.loop(ZERO, emit.round_down(self.k.stop, product.k_unroll * width), 2 * width, (), pair)

        emit.loop(ZERO, self.m.stop, 1, (), row)

    def _even_and_odd(self, product: Product, first: Packet, column: Packet) -> Sequence[Packet]:
        """Of the two packets of B's terms from `first`."""
        emit, width = self.emit, product.width
        if product.b:
            starts = (emit.lanes(emit.add(first, index(at)), width) for at in (0, width))
            return _split_neighbours(emit, *(self._read(B, k, column, Mask(), product.b) for k in starts))
        return pairs.halves_of(emit, pairs.words_of(emit, self._terms(product, B, column), first))

    def _dot_block(self, product: Product, rows: list[Packet], columns: list[Packet]) -> Carries:
        """Each output is a dot product, with its terms spread over the lanes."""
        emit = self.emit

        def terms(steps: list[Stop], totals: Carries) -> Carries:
            for ahead in product.lookaheads if len(steps) == product.k_unroll else ():
                for column in columns:
                    following = (emit.extract(steps[0].coordinate, 0), emit.add(column, index(product.columns)))
                    overlap.prefetch_tile(
                        self.ev, self.node.operands[B], (*self.batch, *following), ahead.lines, self._looked_ahead
                    )
            is_whole = len(steps) == product.k_unroll and steps[-1].mask == Mask()
            if is_whole and (dotted := self._whole_step(product, rows, columns, steps, totals)):
                return dotted
            is_paired = product.in_pairs and is_whole
            for number, (k, mask) in enumerate(steps):
                if is_paired:
                    self.ev.epoch += 1  # A second read of the words costs less than the registers to keep them.
                    first = emit.extract(steps[number // 2 * 2].coordinate, 0)
                    b = [self._even_and_odd(product, first, column)[number % 2] for column in columns]
                else:
                    b = [self._read(B, k, column, mask, product.b) for column in columns]
                current, totals = iter(totals), []
                for row in rows:
                    a = self._read(A, row, k, mask, product.a)
                    for each, total in zip(b, current, strict=False):
                        totals.append(emit.select(mask.edge, self._multiply_add(a, each, total), total))
            return totals

        for ahead in product.rows_ahead:
            for column in columns:
                following = emit.minimum(emit.add(column, index(ahead.rows)), emit.subtract(self.n.stop, ONE))
                overlap.prefetch_tile(self.ev, self.node.b, (*self.batch, ZERO, following), ahead.lines, ahead.loads)
        for row in () if product.a else rows:
            Row(self.ev, [self.node.a], (*self.batch, row, ZERO), len(self.batch) + 1)
        for column in () if product.b else columns:
            Row(self.ev, [self.node.b], (*self.batch, ZERO, column), len(self.batch))
        outputs = [(row, column) for row in rows for column in columns]
        zeros = [emit.number(-0.0, self.element)] * len(outputs)
        totals = loops.along(self.ev, self.k, product.width, product.k_unroll, terms, zeros, True)
        sums = [
            each
            for first in range(0, len(totals), emit.width)
            for each in self._sums(totals[first : first + emit.width])
        ]
        seeds = self._less_excesses(rows, [self._read(ACCUMULATOR, row, column, Mask()) for row, column in outputs])
        for output, seed, total in zip(outputs, seeds, sums, strict=True):
            self.ev.buffer(self.node.result).write((*self.batch, *output), self._add(seed, total), Mask())
        return []

    def _whole_step(
        self, product: Product, rows: list[Packet], columns: list[Packet], steps: list[Stop], totals: Carries
    ) -> Carries | None:
        """One step of the k loop with no mask, where a dot instruction does that."""
        if not product.dots_pairs:
            return None
        emit = self.emit
        for step in steps[::2]:
            first, current, totals = emit.extract(step.coordinate, 0), iter(totals), []
            b = [pairs.words_of(emit, self._terms(product, B, column), first) for column in columns]
            for row in rows:
                a = pairs.words_of(emit, self._terms(product, A, row), first)
                totals += [emit.apply(xir.DotPairsOp.name, a, each, next(current)) for each in b]
        return totals

    def _less_excesses(self, rows: Sequence[Packet], outputs: Carries) -> Carries:
        """Takes off what the dot instruction adds beyond the product. `outputs` are in row-major order."""
        return outputs

    def _sums(self, packets: Sequence[Packet]) -> Carries:
        """The sum of each packet's lanes. Up to a packet's width of them share the shuffles."""
        level = list(packets)
        for _ in range(self.emit.width.bit_length() - 1):
            pairs = zip(level[::2], [*level[1::2], level[-1]], strict=False)
            level = [self._add(*_split_neighbours(self.emit, low, high)) for low, high in pairs]
        return [self.emit.extract(level[0], lane) for lane in range(len(packets))]
