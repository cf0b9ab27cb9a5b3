"""Runs the second product of each trip one trip late, so that the work between two products overlaps with it.

    s = q @ k[j]                          start s = q @ k[j];  if j > 0: start o += p @ v[j - 1]
    p = softmax(s)                ->      wait for s;  p' = softmax(s)
    o = o * f + p @ v[j]                  wait for o;  o = o * f;  p = p'

The loop carries `p` and the seed `o`, and holds the stage of `v[j]` until the next trip. One more product follows it.
"""

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Mma, Value
from tilemlir.passes.gpu.lowering import mbarriers, wgmma
from tilemlir.passes.gpu.lowering.atoms import Elements, fragment
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.lowering.products import elements_of, multiply, packets_of
from tilemlir.passes.gpu.lowering.sweeps import Visit
from tilemlir.passes.gpu.schedule.forms import LateProduct, Product
from tilemlir.passes.lowering.emitter import ZERO, Packet

_Arm = Callable[[], list[ir.Value]]


class Delayer:
    def __init__(self, ev: Evaluator, form: LateProduct) -> None:
        self.ev, self.emit, self.form = ev, ev.emit, form
        self.words = fragment(ev, [ev.emit.number(0, "i32")] * (form.product.b.sweep.shape[0] // 4))
        """The fragments of the product that is yet to run."""

    @property
    def carried(self) -> Packet:
        return _whole(self.words)

    def resume(self, trips: Packet, carried: Packet) -> None:
        """After so many trips."""
        self.is_due, self.words = self.emit.compare("sgt", trips, ZERO), carried.value

    def run(self, node: Mma, product: Product) -> None:
        if node is self.form.first:
            multiply(self.ev, node, product, self._start_both)
            return
        self._define(self.form.carry, xir.AwaitWgmmaOp.create(self.running, [self.words]).result)
        mbarriers.free(self.ev, self.form.buffers, self.is_due)
        multiply(self.ev, node, product, self._put_off)

    def finish(self) -> None:
        """After the loop."""
        seeds, idle = self._seeds(self.form.result)
        (total,) = self._if_due(lambda: [self._issue(seeds, False)], [idle], lambda: [idle])
        self._define(self.form.result, total)
        mbarriers.free(self.ev, self.form.buffers, self.is_due)

    def _start_both(self, ev: Evaluator, product: Product, seeds: Elements, held: Elements | None) -> Elements:
        words, (late_seeds, idle) = wgmma.fragments(ev, product, held), self._seeds(self.form.carry)
        first = wgmma.issue(ev, product, seeds, words, is_running=True)
        self.running, done = self._if_due(
            lambda: [self._issue(late_seeds, True), xir.AwaitWgmmaOp.create(first, words, 1).result],
            [idle, first],
            lambda: [idle, xir.AwaitWgmmaOp.create(first, words).result],
        )
        return wgmma.outputs(ev, product, done)

    def _put_off(self, ev: Evaluator, product: Product, seeds: Elements, held: Elements | None) -> Elements:
        (self.words,) = wgmma.fragments(ev, product, held)
        return seeds

    def _issue(self, seeds: Elements, is_running: bool) -> ir.Value:
        mbarriers.turn_to(self.ev, self.form.buffers)
        return wgmma.issue(self.ev, self.form.product, seeds, [self.words], is_running=is_running)

    def _if_due(self, then: _Arm, like: Sequence[ir.Value], otherwise: _Arm) -> list[ir.Value]:
        def run(arm: _Arm) -> list[Packet]:
            return list(map(_whole, arm()))

        types = [str(each.type) for each in like]
        return [
            each.value for each in self.emit.branch(self.is_due, partial(run, then), partial(run, otherwise), types)
        ]

    def _seeds(self, tile: Value) -> tuple[Elements, ir.Value]:
        with self.emit.vectors_of(self.form.product.sweep.layout.width):
            visit = Visit(self.ev, self.form.product.sweep)
            seeds = elements_of(visit, visit.read(tile))
        return seeds, wgmma.accumulator(self.ev, self.form.product, seeds)

    def _define(self, tile: Value, total: ir.Value) -> None:
        with self.emit.vectors_of(self.form.product.sweep.layout.width):
            visit = Visit(self.ev, self.form.product.sweep)
            visit.define(tile, packets_of(visit, wgmma.outputs(self.ev, self.form.product, total)))
        self.ev.epoch += 1


def _whole(vector: ir.Value) -> Packet:
    return Packet(str(vector.type), vector)
