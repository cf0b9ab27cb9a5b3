"""`mma` with lanes along n. A block of outputs stays in registers, and takes its terms one after the other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Value
from tilemlir.passes.cpu.lowering import loops, overlap, sinks
from tilemlir.passes.cpu.lowering.evaluator import Trip
from tilemlir.passes.cpu.lowering.loops import Carries, Span, Stop
from tilemlir.passes.cpu.lowering.operands import ACCUMULATOR, A, B, Operands
from tilemlir.passes.cpu.schedule.forms import Product
from tilemlir.passes.cpu.schedule.overlap import is_plain
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import FALSE, ONE, ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position

Fetch = Callable[[Packet], None]
"""Prefetches for a step of the k loop."""


class OuterProducts(Operands):
    def _along_n(self, product: Product) -> Carries:
        emit = self.emit
        write_out = self.m.size if product.outputs_written_out else 1

        def panel(product: Product, top: Packet, _: Carries) -> Carries:
            bottom = emit.add(top, index(product.panel_rows))
            bottom = bottom if product.has_whole_blocks else emit.minimum(bottom, self.m.stop)
            if product.a:
                self._pack(A, product.a, Span(top, bottom, product.panel_rows), self.k)
            if product.panels_ahead:
                part, parts = (emit.quotient(each, product.panel_rows) for each in (top, self.m.stop))
                ends = (*self.batch, self.k.stop, self.n.stop)
                overlap.prefetch_panels(self.ev, self.node.b, product.panels_ahead, ends, part, emit.add(parts, ONE))

            def down(columns: list[Stop], _: Carries) -> Carries:
                if product.panel_rows == product.rows:
                    return self._outer_block(product, top, top, columns)
                return emit.loop(
                    top, bottom, product.rows, (), lambda first, _: self._outer_block(product, top, first, columns)
                )

            return loops.along(
                self.ev, self.n, product.width, product.columns, down, written_out=product.outputs_written_out
            )

        if not product.has_whole_blocks or product.rows == 1:
            return emit.loop(ZERO, self.m.stop, product.panel_rows, (), partial(panel, product), write_out=write_out)
        whole, row = emit.round_down(self.m.stop, product.rows), replace(product, rows=1, panel_rows=1, panels_ahead={})
        emit.loop(ZERO, whole, product.rows, (), partial(panel, product))
        return emit.loop(whole, self.m.stop, 1, (), partial(panel, row))

    def _outer_block(self, product: Product, top: Packet, first: Packet, columns: list[Stop]) -> Carries:
        """Each step of k adds a column of A, broadcast, times a row of B."""
        emit = self.emit
        rows = self._clamped(first, product.rows, None if product.has_whole_blocks else self.m)
        rows_of_a = (
            [emit.add(emit.subtract(first, top), index(each)) for each in range(len(rows))] if product.a else rows
        )

        fetch = self._lookaheads(product, top, first, columns)
        outputs = [((*self.batch, row, column), mask) for row in rows for column, mask in columns]
        self.ev.epoch += 1  # Each block reads its own operands, which keeps their registers short-lived.
        if product.fetches_outputs and len(columns) == product.columns:
            self._fetch_outputs(rows, columns)
        zeros = [emit.number(-0.0, self.element)] * len(outputs)
        seeds = zeros if product.adds_seed_last else self._seeds(outputs)
        totals = self._outer_terms(product, rows_of_a, columns, seeds, fetch)
        totals = self._seeds(outputs, totals) if product.adds_seed_last else totals
        # A repeated row may have read past A's packed rows, so the real one is written after it.
        self._finish(outputs[::-1], totals[::-1])
        return []

    def _fetch_outputs(self, rows: list[Packet], columns: list[Stop]) -> None:
        result = (self.product.reader or self.node).result
        emit, size, kept = self.emit, result.itemsize, self.ev.buffer(result)
        left, apart = emit.extract(columns[0].coordinate, 0), self.ev.schedule.hardware.line_bytes // size
        # The last of a line's elements, since the block before has fetched a line that the two share.
        ends = [
            min(first + apart, len(columns) * emit.width) - 1 for first in range(0, len(columns) * emit.width, apart)
        ]
        positions = [(*self.batch, row, emit.add(left, index(end))) for row in rows for end in ends]
        for position in positions:
            xir.PrefetchOp.create(kept.base, emit.scalar(emit.multiply(kept.offset(position), index(size))), 1)

        def stores() -> Carries:
            for position in positions:
                overlap.prefetch_stores(self.ev, list(filter(is_plain, self.product.epilogue)), position)
            return []

        emit.branch(self._trip.is_last if self.product.epilogue else FALSE, stores)

    def _outer_terms(
        self, product: Product, rows: list[Packet], columns: list[Stop], seeds: Carries, fetch: Fetch
    ) -> Carries:
        count = len(seeds)

        def terms(steps: list[Stop], totals: Carries) -> Carries:
            if len(steps) == product.k_unroll:
                fetch(steps[0].coordinate)
            for k, _ in steps:
                b = [self._read(B, k, column, mask, product.b) for column, mask in columns]
                current, totals = iter(totals[:count]), totals[count:]
                for row in rows:
                    a = self._read(A, row, k, self.ev.programs, product.a)
                    totals += [self._multiply_add(a, each, next(current)) for each in b]
            return totals

        zeros = [self.emit.number(-0.0, self.element) for _ in range(count * (product.chains - 1))]
        totals = loops.along(
            self.ev, self.k, 1, product.k_unroll, terms, seeds + zeros, True, product.terms_written_out
        )
        while len(totals) > count:
            totals = totals[2 * count :] + list(map(self._add, totals[:count], totals[count : 2 * count]))
        return totals

    def _seeds(self, outputs: Sequence[tuple[Position, Mask]], added: Sequence[Packet] = ()) -> Carries:
        def read(value: Value) -> Carries:
            seeds = (self.ev.at(value, *output) for output in outputs)
            return list(map(self._add, seeds, added) if added else seeds)

        initial, carried = self.product.first_seed, self.node.operands[ACCUMULATOR]
        if initial is None:
            return read(carried)
        elements = [self.element] * len(outputs)
        return self.emit.branch(self._trip.is_first, lambda: read(initial), lambda: read(carried), elements, True)

    def _finish(self, outputs: Sequence[tuple[Position, Mask]], totals: Carries) -> None:
        def keep() -> Carries:
            reader, packets = self.product.reader, list(totals)
            # The reader may overwrite a carry that it reads, and an edge row may be repeated. So it writes last.
            for number, output in enumerate(outputs) if reader else ():
                self.ev.supply(self.node.result, *output, totals[number])
                packets[number] = self.ev.compute(reader or self.node, *output)
            for (position, mask), packet in zip(outputs, packets, strict=True):
                self.ev.buffer((reader or self.node).result).write(position, packet, mask)
            return []

        def store() -> Carries:
            block = self.node.block
            assert block.owner
            for (position, mask), total in zip(outputs, totals, strict=True):
                self.ev.supply(block.owner.results[block.yields.index(self.node.result)], position, mask, total)
                sinks.produce(self.ev, self.product.epilogue, position, mask)
            return []

        self.emit.branch(self._trip.is_last if self.product.epilogue else FALSE, store, keep)

    @property
    def _trip(self) -> Trip:
        assert self.node.block.owner
        return self.ev.trips[self.node.block.owner]

    def _lookaheads(self, product: Product, top: Packet, first: Packet, columns: list[Stop]) -> Fetch:
        """What one block prefetches at each step of its k loop."""
        emit, across = self.emit, product.columns * product.width
        if not product.lookaheads or (len(columns) < product.columns and self.n.stop.constant is None):
            return lambda _: None
        blocks_across = emit.quotient(emit.add(self.n.stop, index(across - 1)), across)
        within_panel = emit.add(
            emit.multiply(
                emit.quotient(emit.extract(columns[0].coordinate, 0), across), index(product.panel_rows // product.rows)
            ),
            emit.quotient(emit.subtract(first, top), product.rows),
        )
        steps = emit.maximum(self.k.stop, ONE)
        walks = []
        for ahead in product.lookaheads:
            spans = {-2: self.m, -1: self.k} if ahead.operand == A else {-2: self.k, -1: self.n}
            origin, done = dict.fromkeys(spans, ZERO), top
            if ahead.shifted is None:
                spans[-2], done = Span(ZERO, index(product.panel_rows), 0), ZERO
                origin[-2] = emit.add(top, spans[-2].stop)
            else:
                origin[ahead.shifted] = emit.select(self._trip.is_last, ZERO, spans[ahead.shifted].stop)
            block = emit.add(emit.multiply(emit.quotient(done, product.rows), blocks_across), within_panel)
            group, part = emit.divide(block, index(ahead.parts))
            major, share = (
                -3 - ahead.minor,
                emit.quotient(emit.add(spans[ahead.minor].stop, index(ahead.parts - 1)), ahead.parts),
            )
            # Positions for each step of k, in sixteenths: along the rows, or from one row to the next.
            pace = emit.divide(emit.multiply(index(ahead.share) if ahead.share else share, index(16)), steps)[0]
            first_row = emit.add(origin[major], emit.multiply(group, index(ahead.share or ahead.rows)))
            last_row = emit.add(origin[major], emit.subtract(spans[major].stop, ONE))
            start = emit.add(origin[ahead.minor], emit.multiply(part, share))
            walks += [(ahead, emit.add(first_row, index(each)), last_row, start, pace) for each in range(ahead.rows)]

        def step(k: Packet) -> None:
            for ahead, row, last_row, column, pace in walks:
                moved = emit.quotient(emit.multiply(k, pace), 16)
                row, column = (emit.add(row, moved), column) if ahead.share else (row, emit.add(column, moved))
                row = emit.minimum(row, last_row)
                position = (*self.batch, *((row, column) if ahead.minor == -1 else (column, row)))
                overlap.prefetch_tile(
                    self.ev, self.node.operands[ahead.operand], position, ahead.lines, self._looked_ahead
                )

        return step
