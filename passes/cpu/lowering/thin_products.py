"""`mma` of few rows whose terms keep their order. B is read once, so it is read as it lies, and never packed."""

from collections.abc import Sequence
from functools import partial

from tilemlir.dialects import xir
from tilemlir.passes.cpu.lowering import overlap, pairs
from tilemlir.passes.cpu.lowering.loops import Carries, Stop
from tilemlir.passes.cpu.lowering.operands import A, B
from tilemlir.passes.cpu.lowering.outer_products import Fetch
from tilemlir.passes.cpu.lowering.products import Multiplier
from tilemlir.passes.cpu.lowering.rows import Row
from tilemlir.passes.cpu.schedule.forms import Product
from tilemlir.passes.cpu.schedule.thin_products import narrow_terms
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ONE, TRUE, ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position


class SlicedMultiplier(Multiplier):
    """B's rows are long. All blocks take a few of them at a time, and their sums wait in the result's snapshot."""

    def _along_n(self, product: Product) -> Carries:
        emit, whole = self.emit, self.k

        def piece(first: Packet, _: Carries) -> Carries:
            self.k = whole.piece(emit, first, product.depth)
            self._is_first = emit.compare("eq", first, ZERO)
            self._is_last = emit.compare("sge", self.k.stop, whole.stop)
            return Multiplier._along_n(self, product)

        emit.loop(ZERO, emit.maximum(whole.stop, ONE), product.depth, (), piece)
        self.k = whole
        return []

    def _seeds(self, outputs: Sequence[tuple[Position, Mask]], added: Sequence[Packet] = ()) -> Carries:
        sums, seeds = self.ev.buffer(self.node.result), super()._seeds
        return self.emit.branch(
            self._is_first,
            lambda: seeds(outputs),
            lambda: [sums.read(*each) for each in outputs],
            [self.element] * len(outputs),
            True,
        )

    def _finish(self, outputs: Sequence[tuple[Position, Mask]], totals: Carries) -> None:
        def finish() -> Carries:
            Multiplier._finish(self, outputs, totals)
            return []

        def keep() -> Carries:
            for (position, mask), total in zip(outputs, totals, strict=True):
                self.ev.buffer(self.node.result).write(position, total, mask)
            return []

        self.emit.branch(self._is_last, finish, keep)


class TransposingMultiplier(Multiplier):
    """B's columns are contiguous. Squares of them are transposed in registers, so that each lane has a column."""

    def _outer_terms(
        self, product: Product, rows: list[Packet], columns: list[Stop], seeds: Carries, fetch: Fetch
    ) -> Carries:
        emit, whole = self.emit, self.k
        if product.k_unroll < product.square:
            return super()._outer_terms(product, rows, columns, seeds, fetch)
        lines = [self._lines(*column) for column in columns]
        for line in (each for packet in lines for each in packet):
            Row(self.ev, [self.node.b], (*self.batch, ZERO, line), len(self.batch))

        def squares(first: Packet, totals: Carries) -> Carries:
            """All loads come first. So each cache line is read at once, and the packets' sums then take turns."""
            starts = [emit.add(first, index(each)) for each in range(0, product.k_unroll, product.square)]
            turned = []
            for packet in lines:
                self._fetch(product, first, packet)
                turned.append([row for start in starts for row in self._square(product, start, packet)])
            k = first
            for words in zip(*turned, strict=True):
                in_pairs = product.square > emit.width
                for b in zip(*(pairs.halves_of(emit, each) for each in words), strict=True) if in_pairs else [words]:
                    totals, k = add(k, b, totals), emit.add(k, ONE)
            return totals

        def add(k: Packet, b: Sequence[Packet], totals: Carries) -> Carries:
            factors = ((self._read(A, row, k, Mask(), product.a), each) for row in rows for each in b)
            return [self._multiply_add(*pair, total) for pair, total in zip(factors, totals, strict=True)]

        def term(k: Packet, totals: Carries) -> Carries:
            return add(k, [emit.of_lanes([self._read(B, k, line, Mask()) for line in each]) for each in lines], totals)

        done = emit.round_down(whole.stop, product.k_unroll)
        return emit.loop(done, whole.stop, 1, emit.loop(ZERO, done, product.k_unroll, seeds, squares, True), term, True)

    def _lines(self, column: Packet, mask: Mask) -> list[Packet]:
        """Each lane's column. Those past the end repeat the last."""
        emit = self.emit
        lanes = [emit.extract(column, lane) for lane in range(emit.width)]
        return lanes if mask.edge == TRUE else [emit.minimum(each, emit.subtract(self.n.stop, ONE)) for each in lanes]

    def _square(self, product: Product, first: Packet, lines: Sequence[Packet]) -> Carries:
        """B's rows from `first`. Those of bf16 come as words, two in each."""
        emit, in_pairs = self.emit, product.square > self.emit.width
        if in_pairs:
            columns = [pairs.words_of(emit, partial(self._narrow, line), first) for line in lines]
        else:
            columns = [self._read(B, emit.lanes(first, emit.width), line, Mask()) for line in lines]
        turned = xir.TransposeOp.create(list(map(emit.vector, columns))).operation.results
        return [Packet(columns[0].element, each, 0, True) for each in turned]

    def _narrow(self, line: Packet, k: Packet) -> Packet:
        return self.ev.at(narrow_terms(self.node.b), (*self.batch, k, line), Mask())

    def _lookaheads(self, product: Product, top: Packet, first: Packet, columns: list[Stop]) -> Fetch:
        return lambda _: None

    def _fetch(self, product: Product, k: Packet, lines: Sequence[Packet]) -> None:
        """The same terms of the next block's columns. A table of gathered ones ends with the tile."""
        emit, b, last = self.emit, self.node.b, self.emit.subtract(self.n.stop, ONE)
        for line in lines:
            following = emit.add(line, index(product.columns * product.width))
            if product.lookaheads:
                overlap.prefetch_tile(self.ev, b, (*self.batch, k, following), 1, self._looked_ahead)
            for ahead in product.rows_ahead:
                overlap.prefetch_tile(self.ev, b, (*self.batch, k, emit.minimum(following, last)), 1, ahead.loads)
