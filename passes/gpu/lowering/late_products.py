"""Runs a loop's last matrix instructions one trip late, so that they overlap with the start of the next trip.

With wgmma, that is the second of two products, which then runs beside the work between them:

    s = q @ k[j]                          start s = q @ k[j];  if j > 0: start o += p @ v[j - 1]
    p = softmax(s)                ->      wait for s;  p' = softmax(s)
    o = o * f + p @ v[j]                  wait for o;  o = o * f;  p = p'

The loop carries `p` and the seed `o`, and holds the stage of `v[j]` until the next trip. One more product follows it.

With a warp's atoms, it is the last step of terms, which covers the wait for the next trip's first fragments.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Mma, Value
from tilemlir.passes.gpu.lowering import mbarriers, wgmma
from tilemlir.passes.gpu.lowering.atoms import Elements, Fragments, add_steps, fragment, steps_of
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.lowering.products import elements_of, multiply, packets_of
from tilemlir.passes.gpu.lowering.sweeps import Visit
from tilemlir.passes.gpu.schedule.forms import LateProduct, Product, StageBuffers
from tilemlir.passes.lowering.emitter import ZERO, Packet

_Arm = Callable[[], list[ir.Value]]


class Delayer(ABC):
    def __init__(self, ev: Evaluator, form: LateProduct, counts: Sequence[int]) -> None:
        self.ev, self.emit, self.form = ev, ev.emit, form
        self.words = [fragment(ev, [ev.emit.number(0, "i32")] * count) for count in counts]
        """The fragments of what is yet to run."""

    @staticmethod
    def of(ev: Evaluator, form: LateProduct) -> "Delayer":
        if form.product.is_wgmma:
            return _ForWarpgroups(ev, form, [form.product.b.sweep.shape[0] // 4])
        down, across = form.product.sweep.layout.spreads
        return _ForPackets(ev, form, [4] * (len(down.offsets) // 2 + len(across.offsets) // 4))

    @property
    def carried(self) -> list[Packet]:
        return list(map(_whole, self.words))

    def resume(self, trips: Packet, carries: Sequence[Packet]) -> None:
        """After so many trips, with carries that end in its own."""
        self.is_due = self.emit.compare("sgt", trips, ZERO)
        self.words = [each.value for each in carries[-len(self.words) :]]

    @abstractmethod
    def run(self, node: Mma, product: Product) -> None:
        """One of the loop's products."""

    def finish(self) -> None:
        """After the loop."""
        seeds, idle = self._seeds(self.form.result)
        (total,) = self._if_due(lambda: [self._add_last(seeds)], [idle], lambda: [idle])
        self._define(self.form.result, total)

    @abstractmethod
    def _add_last(self, seeds: Elements) -> ir.Value: ...

    def _if_due(self, then: _Arm, like: Sequence[ir.Value], otherwise: _Arm) -> list[ir.Value]:
        def run(arm: _Arm) -> list[Packet]:
            return list(map(_whole, arm()))

        arms, types = (partial(run, then), partial(run, otherwise)), [str(each.type) for each in like]
        return [each.value for each in self.emit.branch(self.is_due, *arms, types)]

    def _seeds(self, tile: Value) -> tuple[Elements, ir.Value]:
        """Also as one vector."""
        with self.emit.vectors_of(self.form.product.sweep.layout.width):
            visit = Visit(self.ev, self.form.product.sweep)
            seeds = elements_of(visit, visit.read(tile))
        return seeds, wgmma.joined(self.ev, self.form.product, seeds)

    def _define(self, tile: Value, total: ir.Value) -> None:
        totals = wgmma.outputs(self.ev, self.form.product, total)
        with self.emit.vectors_of(self.form.product.sweep.layout.width):
            visit = Visit(self.ev, self.form.product.sweep)
            visit.define(tile, packets_of(visit, totals))
        self.ev.epoch += 1


class _ForPackets(Delayer):
    """The first trip adds a product of zeros."""

    def run(self, node: Mma, product: Product) -> None:
        multiply(self.ev, node, product, self._shifted)

    def _shifted(self, ev: Evaluator, product: Product, seeds: Elements, held: Elements | None) -> Elements:
        def steps() -> Iterator[Fragments]:
            for following in steps_of(ev, product, held):
                yield self._fragments
                self.words = [*following.lefts, *following.rights]

        return add_steps(ev, product, seeds, steps())

    def _add_last(self, seeds: Elements) -> ir.Value:
        return wgmma.joined(self.ev, self.form.product, add_steps(self.ev, self.form.product, seeds, [self._fragments]))

    @property
    def _fragments(self) -> Fragments:
        rows = len(self.form.product.sweep.layout.spreads[0].offsets) // 2
        return Fragments(self.words[:rows], self.words[rows:])


class _ForWarpgroups(Delayer):
    def run(self, node: Mma, product: Product) -> None:
        if node is self.form.first:
            multiply(self.ev, node, product, self._start_both)
            return
        self._define(self.form.carry, xir.AwaitWgmmaOp.create(self.running, self.words).result)
        mbarriers.free(self.ev, self._buffers, self.is_due)
        multiply(self.ev, node, product, self._put_off)

    def finish(self) -> None:
        super().finish()
        mbarriers.free(self.ev, self._buffers, self.is_due)

    @property
    def _buffers(self) -> StageBuffers:
        assert self.form.buffers
        return self.form.buffers

    def _start_both(self, ev: Evaluator, product: Product, seeds: Elements, held: Elements | None) -> Elements:
        words, (late_seeds, idle) = wgmma.fragments(ev, product, held), self._seeds(self.form.carry)
        first = wgmma.issue(ev, product, seeds, words, is_running=True)
        self.running, done = self._if_due(
            lambda: [self._add_last(late_seeds, True), xir.AwaitWgmmaOp.create(first, words, 1).result],
            [idle, first],
            lambda: [idle, xir.AwaitWgmmaOp.create(first, words).result],
        )
        return wgmma.outputs(ev, product, done)

    def _put_off(self, ev: Evaluator, product: Product, seeds: Elements, held: Elements | None) -> Elements:
        self.words = wgmma.fragments(ev, product, held)
        return seeds

    def _add_last(self, seeds: Elements, is_running: bool = False) -> ir.Value:
        mbarriers.turn_to(self.ev, self._buffers)
        return wgmma.issue(self.ev, self.form.product, seeds, self.words, is_running=is_running)


def _whole(vector: ir.Value) -> Packet:
    return Packet(str(vector.type), vector)
