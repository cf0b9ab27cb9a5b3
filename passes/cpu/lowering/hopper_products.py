"""`mma` with the bits of Hopper's tensor cores. A step finds its largest exponent, and then cuts and adds its terms."""

from collections.abc import Callable, Sequence

from tilemlir.hardware.cuda import HOPPER_SUMS
from tilemlir.passes.analysis.nodes import Mma
from tilemlir.passes.cpu.lowering import loops, memory
from tilemlir.passes.cpu.lowering.evaluator import Evaluator
from tilemlir.passes.cpu.lowering.loops import Carries, Span, Stop
from tilemlir.passes.cpu.lowering.operands import A, B
from tilemlir.passes.cpu.lowering.outer_products import Fetch
from tilemlir.passes.cpu.lowering.products import Multiplier
from tilemlir.passes.cpu.schedule.forms import Packing, Product
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ONE, ZERO, Packet, index
from tilemlir.passes.xir import hopper_sums
from tilemlir.passes.xir.hopper_sums import INFINITY, LEAST_EXPONENTS, MAGNITUDE, Spread
from tilemlir.passes.xir.lanes import Constants, Lanes, where

# With a largest exponent in this range, an f32 holds every product that is not cut to 0, the scale, and the result.
_LEAST_PLAIN, _MOST_PLAIN = -98, 120


class HopperMultiplier(Multiplier):
    def __init__(self, ev: Evaluator, node: Mma, product: Product) -> None:
        super().__init__(ev, node, product)
        self.unit, self.wide = HOPPER_SUMS[node.a.itemsize], self.emit.width > 1
        self._last_row = ZERO

    def _lanes(self, packet: Packet) -> Lanes:
        return Lanes(self.emit.value(packet, self.wide), Constants())

    def _packet(self, lanes: Lanes) -> Packet:
        return Packet(str(lanes.element), lanes.value, 0, self.wide)

    def _pack(self, operand: int, packing: Packing, rows: Span, columns: Span) -> None:
        """Each factor's power of two goes into a second snapshot, at the same place."""
        super()._pack(operand, packing, rows, columns)
        emit, least = self.emit, 127 + LEAST_EXPONENTS[self.node.a.element] << 23
        factors, powers = (self.ev.buffers[each].base for each in (packing.snapshot, self.product.powers[operand]))

        def step(first: Packet, _: Carries) -> Carries:
            place = emit.lanes(first, emit.width)
            size = self._lanes(memory.read(emit, factors, place, "i32", Mask())) & MAGNITUDE
            power = where(size > 0, (size & INFINITY).apply("arith.maxsi", least), 0)
            memory.write(emit, powers, place, self._packet(power), Mask())
            return []

        emit.loop(ZERO, index(packing.snapshot.elements // emit.width * emit.width), emit.width, (), step)
        self._last_row = emit.subtract(emit.subtract(rows.stop, rows.start), ONE)

    def _outer_terms(
        self, product: Product, rows: list[Packet], columns: list[Stop], seeds: Carries, fetch: Fetch
    ) -> Carries:
        emit, unit = self.emit, self.unit
        rows = [emit.minimum(row, self._last_row) for row in rows] if product.a else rows

        def step(terms: Span, totals: Carries) -> Carries:
            if not product.powers:
                return self._any_step(rows, columns, terms, totals)
            return self._step(product, rows, columns, terms, totals, fetch)

        def run(terms: Span, totals: Carries) -> Carries:
            zeros = [emit.number(0, "f32")] * len(totals)
            return list(map(self._add, totals, self._in_pieces(terms, unit.terms, step, zeros)))

        return self._in_pieces(self.k, unit.run or unit.terms, run if unit.run else step, seeds)

    def _in_pieces(self, span: Span, size: int, body: Callable[[Span, Carries], Carries], totals: Carries) -> Carries:
        def piece(first: Packet, totals: Carries) -> Carries:
            return body(span.piece(self.emit, first, size), totals)

        return self.emit.loop(span.start, span.stop, size, totals, piece, True)

    def _step(
        self, product: Product, rows: list[Packet], columns: list[Stop], terms: Span, totals: Carries, fetch: Fetch
    ) -> Carries:
        """Where all exponents are moderate, the products themselves can be scaled."""
        emit, unit = self.emit, self.unit
        a, b = (self.ev.buffers[each] for each in product.powers)

        def powers(k: Packet, largest: Carries) -> Carries:
            found = (
                emit.apply("arith.mulf", a.read((row, k), Mask()), b.read((k, column), mask))
                for row in rows
                for column, mask in columns
            )
            bits = (emit.apply("arith.bitcast", each, element="i32") for each in found)
            return [emit.apply("arith.maxui", *pair) for pair in zip(largest, bits, strict=True)]

        def cut(value: Packet, scale: Packet) -> Packet:
            return emit.apply("arith.fptosi", emit.apply("arith.mulf", value, scale), element="i32")

        def plain() -> Carries:
            scales = [self._packet((((254 + unit.kept_bits) << 23) - (1 << 32) - each).as_float()) for each in largest]

            def cuts(k: Packet, sums: Carries) -> Carries:
                found = (
                    emit.apply(
                        "arith.mulf", self._read(A, row, k, Mask(), product.a), self._read(B, k, *column, product.b)
                    )
                    for row in rows
                    for column in columns
                )
                return list(map(emit.add, sums, map(cut, found, scales)))

            sums, results = self._over(terms, product.k_unroll, cuts, [emit.number(0, "i32")] * len(totals), fetch), []
            for own, total, top in zip(sums, map(cut, totals, scales), largest, strict=True):
                whole = hopper_sums.cut_sum(self._lanes(own), self._lanes(total)) & -(1 << 23 - unit.result_bits)
                results.append(self._packet(whole.as_float() * (top - (unit.kept_bits << 23)).as_float()))
            return results

        of_totals = [self._packet(self._lanes(each).bits() & INFINITY) for each in totals]
        largest = list(map(self._lanes, self._over(terms, product.k_unroll, powers, of_totals)))
        is_extreme = emit.number(0, "i1")
        for top, (_, mask) in zip(largest, columns * len(rows), strict=True):
            beyond = (top - (127 + _LEAST_PLAIN << 23)).compare("ugt", _MOST_PLAIN - _LEAST_PLAIN << 23)
            is_extreme = emit.apply("arith.ori", is_extreme, emit.both(self._packet(beyond), mask.edge))
        is_any = Packet("i1", self._lanes(is_extreme).any())
        elements = [self.element] * len(totals)
        return emit.branch(is_any, lambda: self._any_step(rows, columns, terms, totals), plain, elements, True)

    def _over(
        self,
        terms: Span,
        unroll: int,
        body: Callable[[Packet, Carries], Carries],
        carries: Sequence[Packet],
        fetch: Fetch = lambda _: None,
    ) -> Carries:
        def some(steps: list[Stop], carries: Carries) -> Carries:
            if len(steps) == unroll:
                fetch(steps[0].coordinate)
            for k, _ in steps:
                carries = body(k, carries)
            return carries

        return loops.along(self.ev, terms, 1, unroll, some, carries, True)

    def _any_step(self, rows: list[Packet], columns: list[Stop], terms: Span, totals: Carries) -> Carries:
        """For terms of any size, one packet of outputs at a time."""
        emit, product = self.emit, self.product

        def output(down: Packet, across: Packet, totals: Carries) -> Carries:
            number = emit.add(emit.multiply(down, index(len(columns))), across)
            row = self._picked(rows, down)
            column = emit.add(columns[0].coordinate, emit.multiply(across, index(product.width)))

            def fold(seed: Lanes, name: str, term: Callable[[Lanes, Lanes, Spread], Lanes]) -> Lanes:
                def add(k: Packet, so_far: Carries) -> Carries:
                    a = self._read(A, row, k, self.ev.programs, product.a)
                    b = self._read(B, k, column, columns[0].mask, product.b)
                    left, right = (hopper_sums.split(self._lanes(each), self.node.a.element) for each in (a, b))
                    taken = term(left[0] * right[0], left[1] + right[1], lambda each: each)
                    return [emit.apply(name, so_far[0], self._packet(taken))]

                return self._lanes(self._over(terms, 1, add, [self._packet(seed)])[0])

            new = self._packet(hopper_sums.step(self.unit, fold, self._lanes(self._picked(totals, number))))
            return [emit.select(emit.compare("eq", number, index(at)), new, old) for at, old in enumerate(totals)]

        def line(down: Packet, totals: Carries) -> Carries:
            return emit.loop(ZERO, index(len(columns)), 1, totals, lambda *each: output(down, *each), True)

        return emit.loop(ZERO, index(len(rows)), 1, totals, line, True)

    def _picked(self, packets: Sequence[Packet], number: Packet) -> Packet:
        picked = packets[0]
        for place, packet in enumerate(packets[1:], 1):
            picked = self.emit.select(self.emit.compare("eq", number, index(place)), packet, picked)
        return picked
