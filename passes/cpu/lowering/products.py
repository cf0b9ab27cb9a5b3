"""`mma` on vector FMAs: operands are packed where the schedule says so, and blocks of outputs stay in registers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Mma, Value
from tilemlir.passes.cpu.lowering import loops, overlap, pairs, sinks
from tilemlir.passes.cpu.lowering.evaluator import Evaluator, Trip
from tilemlir.passes.cpu.lowering.loops import Carries, Place, Span, Stop
from tilemlir.passes.cpu.lowering.memory import Buffer
from tilemlir.passes.cpu.lowering.reductions import split_neighbours
from tilemlir.passes.cpu.lowering.rows import Row
from tilemlir.passes.cpu.schedule.forms import Packing, Product
from tilemlir.passes.cpu.schedule.overlap import is_plain
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import FALSE, ONE, ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position

A, B, ACCUMULATOR = range(3)
Fetch = Callable[[Packet], None]
"""Prefetches for a step of the k loop."""


class Multiplier:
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

    def run(self) -> None:
        def matrix(place: Place, _: Carries) -> Carries:
            self.batch = loops.position_of(place)
            if self.product.b:
                self._pack(B, self.product.b, self.k, self.n)
            return loops.versioned(self.ev, accesses, version, small=self.product.outputs_written_out)

        accesses = self.product.expression
        if self.product.reader and (sweep := self.ev.schedule.steps[self.product.reader].sweep):
            accesses = replace(accesses, reads=[*accesses.reads, *sweep.expression.reads])

        def version(fast: bool) -> Carries:
            product = self.product
            if not fast:
                k_unroll = product.k_unroll if product.in_pairs or product.dot else 1  # It decides which terms pair up.
                product = replace(
                    product,
                    rows=1,
                    columns=1,
                    k_unroll=k_unroll,
                    lookaheads=[],
                    rows_ahead=[],
                    panels_ahead={},
                    fetches_outputs=False,
                )
            return self._along_k(product) if product.along_k else self._along_n(product)

        batch_axes = range(len(self.spans) - 3)
        loops.nest(self.ev, batch_axes, self.spans, {}, matrix, written_out=self.product.outputs_written_out)

    def _pack(self, operand: int, packing: Packing, rows: Span, columns: Span) -> None:
        if operand == B and self.product.staged:
            self._transpose_columns(self.product.staged, packing)
            return
        buffer = self.ev.buffers[packing.snapshot]

        def visit(position: Position, mask: Mask) -> None:
            row, column = position[-2:]
            buffer.write((self.emit.subtract(row, rows.start), column), self._packed(operand, row, column, mask), mask)

        loops.sweep_over(self.ev, packing.sweep, visit, dict(enumerate(self.batch)), [*self.spans[:-3], rows, columns])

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

    def _terms(self, product: Product, operand: int, line: Packet) -> Callable[[Packet], Packet]:
        """Reads a row of A or a column of B, as it is stored."""
        if operand == A:
            return lambda k: self._stored(A, line, k, Mask(), product.a)
        return lambda k: self._stored(B, k, line, Mask(), product.b)

    def _unzip(self, a: Buffer, product: Product) -> None:
        """Put the even terms of each two packets first, as far as the whole steps of the k loop reach."""
        emit, width = self.emit, product.width

        def row(number: Packet, _: Carries) -> Carries:
            def pair(first: Packet, _: Carries) -> Carries:
                places = [(number, emit.lanes(emit.add(first, index(at)), width)) for at in (0, width)]
                halves = split_neighbours(emit, *(a.read(place, Mask()) for place in places))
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
            return split_neighbours(emit, *(self._read(B, k, column, Mask(), product.b) for k in starts))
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
            level = [self._add(*split_neighbours(self.emit, low, high)) for low, high in pairs]
        return [self.emit.extract(level[0], lane) for lane in range(len(packets))]

    def _add(self, left: Packet, right: Packet) -> Packet:
        return self.emit.apply("arith.addi" if self.element[0] == "i" else "arith.addf", left, right)
