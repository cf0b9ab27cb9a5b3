"""A GPU schedule as text."""

from collections.abc import Iterator
from math import prod

from tilemlir.passes.analysis.nodes import Node, Value
from tilemlir.passes.gpu.schedule.forms import ACCESS_BYTES, Operand, PipelinedLoad, Product, Snapshot, Step, Sweep
from tilemlir.passes.gpu.schedule.kernel import Schedule
from tilemlir.passes.gpu.schedule.layout import Layout, Spread
from tilemlir.passes.gpu.schedule.routes import loop_around
from tilemlir.passes.lowering.printing import Printer, shape_text


class GpuPrinter(Printer):
    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule.graph, schedule.steps)
        self.schedule = schedule

    def heading(self) -> str:
        schedule = self.schedule
        parts = [f"blocks of {schedule.block_lanes} threads"]
        if schedule.producer_lanes:
            parts += [f"warp specialised with {schedule.producer_lanes} more"]
            parts += [f"persistent with {schedule.resident_blocks} a multiprocessor"]
        return ", ".join(parts + ["clusters of 2"] * schedule.is_clustered)

    def details(self, node: Node) -> Iterator[str]:
        if context := self.schedule.contexts.get(node):
            size = self.schedule.shared_bytes[node]
            yield f"threads a program: {context.lanes}, programs a block: {context.programs}, shared bytes: {size}"
            outer = (each for each in context.pipelined.values() if each.is_outer or not loop_around(each.node))
            yield from (f"preloads {self._load(each)}" for each in outer)
        if step := self.schedule.steps.get(node):
            yield from self._step(node, step)
            for tile in (each for member in dict.fromkeys((*step.members, node)) for each in member.results):
                yield from self._home(tile)

    def _step(self, node: Node, step: Step) -> Iterator[str]:
        yield from (f"with {self.title(member)}" for member in step.members if member is not node)
        if step.sweep and step.sweep.shape:
            yield _sweep(step.sweep)
        for staged in step.staged_stores:
            notes = ", realigned" * staged.is_shifted + ", within each warp" * staged.stays_in_packet
            yield f"staged store, {staged.span} at a time{notes}: {self._snapshot(staged.snapshot)}"
        if reduction := step.reduction:
            yield f"{reduction.method.name.lower()} over axes {list(reduction.axes)}, {_sweep(reduction.sweep)}"
            yield from (f"partial results: {self._snapshot(each)}" for each in reduction.partials)
        if step.sorted_keys:
            yield f"bitonic network in {self._snapshot(step.sorted_keys)}"
        if step.product:
            yield from self._product(step.product)
        yield from (f"fills #{self.number(each.snapshot)} once" for each in step.operands)
        yield from (f"pipelines {self._load(each)}" for each in step.loads)
        groups = (each for context in self.schedule.contexts.values() for each in context.stage_buffers)
        for loads in (each.loads for each in groups if each.loads[1:] and each.loads[0] in step.loads):
            yield f"{' and '.join(f'#{self.number(each.snapshot)}' for each in loads)} arrive together"
        if step.copies_in_product:
            yield "the copies start inside the first product"
        if step.ping_pong:
            yield "ping-pong between two warpgroups"
        if step.late_product:
            yield f"the last {'product' if step.late_product.product.is_wgmma else 'step of terms'} runs a trip late"
        yield from (f"an outer carry waits in {self._snapshot(each)}" for each in step.parked.values())
        if step.peeled:
            yield "the last trip is peeled"

    def _load(self, pipelined: PipelinedLoad) -> str:
        rows = prod(pipelined.sweep.shape) // pipelined.sweep.shape[pipelined.route.minor]
        copy = (
            "TMA" + f" in boxes of {pipelined.box_rows} rows" * (pipelined.box_rows < rows)
            if pipelined.is_tma
            else pipelined.means
        )
        names = ("element" if axis == pipelined.route.minor else "row" for axis in range(2))
        shared = "".join(
            f", each {name} for {n}" for name, n in zip(names, pipelined.route.repeats, strict=False) if n > 1
        )
        size = pipelined.route.piece * pipelined.node.result.itemsize
        copy += f" of {size} bytes" * (size < ACCESS_BYTES)
        return f"{self.name(pipelined.node.array)} by {copy}{shared}: {self._snapshot(pipelined.snapshot)}"

    def _product(self, product: Product) -> Iterator[str]:
        atom = product.atom
        yield f"atom {atom.name} {atom.operand}" if atom else "on FMAs"
        yield _sweep(product.sweep)
        yield from (f"{name}: {self._operand(each)}" for name, each in (("A", product.a), ("B", product.b)))
        if product.sharers and product.partials:
            yield f"{product.sharers.radix} warps share the terms: {self._snapshot(product.partials)}"

    def _operand(self, operand: Operand) -> str:
        if operand.snapshot is None:
            return "registers"
        return f"#{self.number(operand.snapshot)}" if operand.is_placed else self._snapshot(operand.snapshot)

    def _home(self, tile: Value) -> Iterator[str]:
        if snapshot := self.schedule.homes.snapshots.get(tile):
            yield f"{self.name(tile)} goes to {self._snapshot(snapshot)}"

    def _snapshot(self, snapshot: Snapshot) -> str:
        place = "shared" if snapshot.is_shared else "global"
        notes = ", swizzled" * bool(snapshot.panel_stride) + f", {snapshot.stages} stages" * (snapshot.stages > 1)
        notes += f", at {snapshot.offset}" * (snapshot.offset is not None)
        return f"#{self.number(snapshot)} ({snapshot.size_in_bytes} bytes of {place} memory{notes})"


def _sweep(sweep: Sweep) -> str:
    return f"layout of {shape_text(sweep.shape)}: {_layout(sweep.layout)}"


def _layout(layout: Layout) -> str:
    """For each axis, the threads along it and the elements of each."""
    return " by ".join(map(_spread, layout.spreads))


def _spread(spread: Spread) -> str:
    threads = 1 << sum((digit.radix - 1).bit_length() for digit in spread.digits)
    notes = f" in runs of {spread.run}" * (spread.run > 1) + f", looped every {spread.period}" * bool(spread.period)
    return f"({threads} threads x {len(spread.offsets)}{notes})"
