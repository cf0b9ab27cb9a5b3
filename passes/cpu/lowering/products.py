"""`mma` on vector FMAs: each matrix of a batch, in a quick version and one that tests bounds."""

from dataclasses import replace

from tilemlir.passes.cpu.lowering import loops
from tilemlir.passes.cpu.lowering.inner_products import InnerProducts
from tilemlir.passes.cpu.lowering.loops import Carries, Place
from tilemlir.passes.cpu.lowering.operands import B
from tilemlir.passes.cpu.lowering.outer_products import OuterProducts


class Multiplier(OuterProducts, InnerProducts):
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
