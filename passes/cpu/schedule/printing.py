"""A CPU schedule as text."""

from collections.abc import Iterable, Iterator

from tilemlir.passes.analysis.nodes import Load, Node
from tilemlir.passes.cpu.schedule.forms import Product, Reduction, RowsAhead, Sweep
from tilemlir.passes.cpu.schedule.kernel import Schedule
from tilemlir.passes.lowering.printing import Printer, shape_text


class CpuPrinter(Printer):
    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule.graph, schedule.steps)
        self.schedule = schedule

    def heading(self) -> str:
        return f"packets of {self.schedule.hardware.packet_width} lanes"

    def details(self, node: Node) -> Iterator[str]:
        if context := self.schedule.contexts.get(node):
            lanes = context.lanes
            yield f"{lanes.programs} programs a packet" if lanes.own_programs else f"{lanes.width} lanes a program"
            names = {self.name(each.operands[0]) for each in self.schedule.in_panels if each.root is node}
            yield from (f"prefetches {name} along its panels" for name in sorted(names))
        if (step := self.schedule.steps.get(node)) is None:
            return
        yield from (f"with {self.title(member)}" for member in step.members if member is not node)
        for snapshot in step.allocates:
            panels = f", in panels of {snapshot.panel} columns" if snapshot.panel else ""
            yield f"snapshot #{self.number(snapshot)}: {snapshot.size_in_bytes} bytes of {snapshot.element}{panels}"
        yield from (f"copy into #{self.number(copy.target)}" for copy in step.copies if not copy.unless_run)
        if step.unless_run:
            yield "done by the last trip of the loop"
        elif step.finishes:
            yield "done by the blocks of the mma"
        elif step.sweep:
            yield from self._sweep(step.sweep)
        if step.reduction:
            yield from self._reduction(step.reduction)
        if step.product:
            yield from self._product(step.product)

    def _sweep(self, sweep: Sweep) -> Iterator[str]:
        if sweep.lane_axis is not None:
            loop = "written out" if sweep.written_out else f"unrolled {sweep.unroll}"
            yield f"sweep {shape_text(sweep.shape)}: {sweep.width} lanes along axis {sweep.lane_axis}, {loop}"
        if sweep.transposed:
            yield f"transposes squares of axes {sweep.block_axis} and {sweep.lane_axis}"
        for each in sweep.prefetches:
            assert isinstance(each.load, Load)
            where = "along the row" if each.axis is None else "for the next program"
            yield f"prefetches {self.name(each.load.array)} {where}"
        yield from self._rows_ahead(sweep.rows_ahead)
        if sweep.tests_rows:
            yield "tests bounds for each row"
        if sweep.streams_from is not None:
            yield "streaming stores"

    def _rows_ahead(self, found: Iterable[RowsAhead]) -> Iterator[str]:
        for each in found:
            names = sorted(self.name(load.operands[0]) for load in each.loads)
            yield f"prefetches the rows of {', '.join(names)}, {each.rows} ahead"

    def _reduction(self, reduction: Reduction) -> Iterator[str]:
        compensated = f", compensated every {reduction.period} steps" if reduction.period else ""
        yield f"{reduction.method.name.lower()} over axes {list(reduction.axes)}{compensated}"
        if reduction.side_by_side:
            yield "the trees of a row of outputs grow side by side"
        if reduction.spare:
            yield "writes its leaves out a group at a time"
        yield from self._sweep(reduction.sweep)

    def _product(self, product: Product) -> Iterator[str]:
        block = f"{product.rows} x {product.columns * (1 if product.along_k else product.width)}"
        along = "k" if product.along_k else "n"
        yield f"{product.instruction}: blocks of {block}, lanes along {along}, unrolled {product.k_unroll}"
        for name, packing in (("A", product.a), ("B", product.b)):
            yield f"{name} is packed into #{self.number(packing.snapshot)}" if packing else f"{name} is read in place"
        if product.dot and product.dot.steps_in_halves:
            yield f"sums {product.dot.steps_in_halves * product.dot.terms} terms in 16 bits"
        if product.square:
            yield "B is transposed in registers"
        if product.depth:
            yield f"all blocks take {product.depth} terms at a time"
        if product.powers:
            yield "sums as Hopper's tensor cores do"
        if product.chains > 1:
            yield f"each output has {product.chains} sums"
        if product.staged:
            yield "B is computed along k, and transposed"
        yield from (
            f"prefetches the next {'AB'[each.operand]}{', row by row' * bool(each.share)}"
            for each in product.lookaheads
        )
        yield from self._rows_ahead(product.rows_ahead)
        yield from self._rows_ahead(each for packing in product.packings for each in packing.sweep.rows_ahead)
        if product.panels_ahead:
            yield "prefetches the next B along its panels"
        if product.fetches_outputs:
            yield "prefetches each block's outputs"
        if product.adds_seed_last:
            yield "sums each trip's terms apart"
        yield from (f"its last trip does {self.title(member)}" for member in product.epilogue)
