"""Counts the instructions and accesses of a schedule."""

from collections import defaultdict
from math import ceil, log, prod

from tilemlir.passes.analysis.expression import Access, Expression
from tilemlir.passes.analysis.graph import static_length
from tilemlir.passes.analysis.nodes import (
    Block,
    Constant,
    Elementwise,
    For,
    Gather,
    If,
    Load,
    Mma,
    Node,
    Parallel,
    Sort,
    Value,
)
from tilemlir.passes.analysis.operations import combiner_instructions, instructions
from tilemlir.passes.cpu.schedule.forms import Method, Product, Reduction, Snapshot, Step, Sweep
from tilemlir.passes.cpu.schedule.kernel import Schedule
from tilemlir.passes.cpu.schedule.patterns import is_pattern
from tilemlir.passes.cpu.schedule.reductions import group_packets
from tilemlir.passes.cpu.schedule.sorts import count_sort
from tilemlir.passes.cpu.schedule.sweeps import reads_of
from tilemlir.passes.planner.work import Work

# Most ops of an index pattern fold, or are scalar and shared by the packets of a step.
_PATTERN_INSTRUCTIONS = 0.25
# For a packet of terms of Hopper's sums, with packed operands.
_HOPPER_INSTRUCTIONS = 6


class InstructionCounter:
    """Walks one root nest, or with None the code outside them all."""

    def __init__(self, schedule: Schedule, root: Node | None) -> None:
        self.schedule, self.context, self.work = schedule, schedule.contexts[root], Work(calls=1 if root else 0)
        self.times: dict[Node, float] = {}
        """How often one packet runs each op."""
        self._in_registers: set[Snapshot] = set()
        self._writes: defaultdict[Snapshot, float] = defaultdict(float)
        self._read: set[Snapshot] = set()
        self._block(root.blocks[0] if root else schedule.graph.body, 1.0)
        self.work.snapshot_writes = sum(count for each, count in self._writes.items() if each in self._read)

    def _block(self, block: Block, times: float) -> None:
        typical, work = self.schedule.typical, self.work
        for node in block.nodes:
            self.times[node] = times
            if step := self.schedule.steps.get(node):
                self._step(node, step, times)
            elif isinstance(node, Elementwise) and not node.result.shape:
                work.arithmetic += times * instructions(node)
            elif isinstance(node, Load) and not node.result.shape:
                self._access(Access(node.operands[0], node, (), True), None, times, True)
            if isinstance(node, If):
                for arm in node.blocks:
                    self._block(arm, times / 2)
            elif isinstance(node, For) or (isinstance(node, Parallel) and node not in self.schedule.contexts):
                counts = node.counts
                trips = prod(max(0.0, typical.of(count)) for count in counts)
                work.loops += times
                work.loop_steps += times * trips
                self._block(node.blocks[0], times * trips)

    def _step(self, node: Node, step: Step, times: float) -> None:
        for copy in step.copies:
            self._sweep(copy.sweep, times)
        if isinstance(node, Sort):
            count_sort(self.work, node, self.context.lanes.programs, times)
        elif isinstance(node, Mma) and step.product:
            self._product(node, step.product, times)
        elif step.finishes and step.sweep:
            self._finishing(step.finishes, step.sweep, times)
        elif sweep := step.sweep or (step.reduction and step.reduction.sweep):
            packets = self._sweep(sweep, times)
            for member in step.members:
                if member.results and not self.schedule.snapshots[member.result].mutable:
                    self._define(member.result, packets, sweep.written_out)
            if step.reduction:
                self._reduction(node, step.reduction, packets, times)

    def _finishing(self, product: Mma, sweep: Sweep, times: float) -> None:
        """A sweep that a product's blocks do has no loops, and takes their results from registers."""
        *rows, columns = self.context.typical_lengths(sweep.shape, sweep.lengths)
        packets = times * prod(rows) * ceil(columns / sweep.width)
        self.work.arithmetic += packets * sum(
            self._instructions(each, False) for each, _ in sweep.expression.operations
        )
        for access in sweep.expression.reads:
            self._access(access, sweep.lane_axis, packets * (access.source is not product.result), True)

    def _define(self, value: Value, packets: float, at_constants: bool) -> None:
        snapshot = self.schedule.snapshots[value]
        self._writes[snapshot] += packets
        if at_constants and not snapshot.mutable:
            self._in_registers.add(snapshot)

    def _sweep(self, sweep: Sweep, times: float) -> float:
        """Returns how many packets it visits."""
        work, axis = self.work, sweep.lane_axis
        lengths = self.context.typical_lengths(sweep.shape, sweep.lengths)
        rows = times * prod(length for each, length in enumerate(lengths) if each != axis)
        row = 1 if axis is None else ceil(lengths[axis] / sweep.width)
        packets = rows * row
        if not sweep.written_out:
            work.loops += rows
            work.loop_steps += rows * (row // sweep.unroll + row % sweep.unroll)
        if axis is not None and lengths[axis] % sweep.width:
            work.edge_packets += rows
        for node, slopes in sweep.expression.operations:
            hoisted = axis is not None and not any(slope[axis] != 0 for slope in slopes)
            work.arithmetic += (rows if hoisted else packets) * self._instructions(node, sweep.written_out)
        work.exchanges += packets * (sweep.width.bit_length() - 1) * len(sweep.transposed)
        across = reads_of(sweep.expression, sweep.transposed) if sweep.transposed else ()
        for access in sweep.expression.reads:
            is_hoisted = sweep.sinks and axis is not None and sweep.width > 1 and not access.moves(axis)
            count = rows if is_hoisted and not sweep.transposed else packets
            self._access(access, sweep.block_axis if access in across else axis, count, True, sweep.written_out)
        for access in sweep.expression.writes:
            self._access(access, axis, packets, False, sweep.written_out)
        for each in sweep.prefetches:
            work.prefetches += packets * sweep.width * each.load.result.itemsize / self.context.hardware.line_bytes
        self._versions(sweep.expression, rows if sweep.tests_rows else times)
        work.code_size += sweep.expression.instructions * (sweep.width if sweep.transposed else sweep.unroll + 1)
        return packets

    def _instructions(self, node: Node, at_constants: bool) -> float:
        if isinstance(node, Constant):
            return 0 if at_constants or node.attribute("value").is_splat else 2 * node.result.size
        if self.context.width > 1 and node.results and is_pattern(node.result):
            return _PATTERN_INSTRUCTIONS
        wide = max(each.itemsize for each in (*node.results, *node.operands)) > 4 and not isinstance(node, Gather)
        return instructions(node) * (2 if wide else 1)

    def _versions(self, expression: Expression, times: float) -> None:
        nodes = (each.node for each in (*expression.reads, *expression.writes) if each.node)
        if any(node.subscript and not all(node.subscript.in_bounds) for node in nodes):
            self.work.fallback_paths += 1
            self.work.guards += times

    def _access(self, access: Access, axis: int | None, count: float, reads: bool, at_constants: bool = False) -> None:
        work, context = self.work, self.context
        step = 0 if axis is None or context.width == 1 else context.step(access, axis)
        if access.node is None:
            snapshot = self.schedule.snapshots[access.source]
            if not reads:
                self._writes[snapshot] += count
            elif count and not (at_constants and snapshot in self._in_registers):
                work.snapshot_reads += count
                self._read.add(snapshot)
            work.strided_snapshot_accesses += count * (step is None)
            return
        if context.lanes.own_programs:
            step = self._step_across_programs(access.node)
            work.guards += count * (not all(access.node.subscript.in_bounds if access.node.subscript else ()))
        if step is None or (step == 0 and not reads and context.lanes.own_programs):
            work.gathered_accesses += count
        elif step == 0 and reads:
            work.broadcast_accesses += count
        else:
            work.contiguous_accesses += count

    def _step_across_programs(self, node: Node) -> int | None:
        assert node.subscript
        steps = self.context.lanes.steps
        slopes = tuple((steps.get(index, 0) if isinstance(index, Value) else 0,) for index in node.subscript.indices)
        return self.context.step(Access(node.operands[0], node, slopes, True), 0)

    def _reduction(self, node: Node, reduction: Reduction, packets: float, times: float) -> None:
        work, sweep = self.work, reduction.sweep
        combine = combiner_instructions(node)
        lengths = self.context.typical_lengths(sweep.shape, sweep.lengths)
        outputs = times * prod(length for axis, length in enumerate(lengths) if axis not in reduction.axes)
        across = sweep.lane_axis in reduction.axes
        stores = outputs if across else outputs / sweep.width
        work.arithmetic += packets * combine
        if reduction.method is Method.PARTITIONED:
            merges = sweep.width.bit_length() - 1 + sweep.unroll
            work.arithmetic += outputs * merges * combine
            work.exchanges += outputs * (sweep.width.bit_length() - 1) * len(node.results)
            work.dependent_steps += packets / sweep.unroll * combine
            work.spills += packets * max(0, len(node.results) - self.context.hardware.registers / 2 / sweep.unroll)
        elif reduction.method is Method.SEQUENTIAL:
            work.dependent_steps += 0 if reduction.chunk > 1 else packets / sweep.unroll * combine
            work.snapshot_reads += 2 * packets / reduction.chunk if reduction.chunk > 1 else 0
        else:
            leaves, group = packets / max(1.0, stores) * sweep.width, group_packets(sweep.width if across else 1)
            work.exchanges += 2 * packets * len(node.results) * (across and sweep.width > 1)
            work.snapshot_reads += 2 * packets / reduction.chunk * len(node.results)
            work.loops += stores * ceil(log(max(1.0, leaves), group))
        for result in node.results:
            if result.shape:
                self._define(result, stores, sweep.written_out)

    def _product(self, node: Mma, product: Product, times: float) -> None:
        work, counts, context = self.work, self.work.mma_per_packet, self.context
        *batch, m, n, k = context.typical_lengths((*node.shape, node.a.shape[-1]), node.lengths)
        for packing in filter(None, (product.a, product.b)):
            terms = product.dot.terms if product.dot and product.period and packing is product.b else 1
            work.snapshot_reads += self._sweep(packing.sweep, times / terms)
        times *= prod(batch)
        row_blocks, narrow = times * ceil(m / product.rows), 0.0
        if product.along_k:
            blocks, steps = row_blocks * ceil(n / product.columns), ceil(k / product.width)
            columns = blocks * product.columns
            if product.dots_pairs:
                steps = ceil(steps / 2)
                work.arithmetic += times * (3 * (m + n) * steps + 16 * (m + n / product.columns))
            work.exchanges += 3 * columns * product.rows + 2 * blocks * product.width.bit_length()
        else:
            packets, steps = ceil(n / product.width), ceil(k)
            whole, rest = divmod(packets, product.columns)
            # A run-time remainder goes packet by packet.
            ragged = node.lengths[-2] is not None and node.lengths[-2].constant is None
            blocks, columns = row_blocks * (whole + (rest if ragged else rest > 0)), row_blocks * packets
            narrow = (blocks - row_blocks * whole) * _waiting(product.rows * (1 if ragged else rest))
        if product.dot:
            steps = ceil(steps / product.dot.terms)
        if product.staged:
            work.exchanges += times * ceil(n / product.width) * steps * (product.width.bit_length() - 1)
        if product.square:
            work.exchanges += columns * steps * (product.width.bit_length() - 1) * product.width / product.square
        outputs = columns * product.rows
        if product.depth:
            counts.seed_reads += outputs * (steps / product.depth - 1)
        if node.order == "hopper":
            work.arithmetic += outputs * steps * (_HOPPER_INSTRUCTIONS if product.powers else 5 * _HOPPER_INSTRUCTIONS)
        unroll = product.k_unroll // (product.dot.terms if product.dot else 1)
        counts.multiply_adds += outputs * steps
        counts.broadcast_reads += blocks * product.rows * steps
        counts.other_reads += columns * steps
        counts.seed_reads += outputs
        work.arithmetic += 2 * outputs * steps
        work.dependent_steps += steps * (narrow + blocks * _waiting(product.rows * product.columns * product.chains))
        if not product.terms_written_out:
            counts.loops += blocks
            counts.loop_steps += blocks * steps
            work.loops += blocks
            work.loop_steps += blocks * (steps // unroll + steps % unroll)
        if product.along_k or _waiting(product.rows * product.columns):  # A full block has load slots to spare.
            work.prefetches += blocks * (steps // unroll) * sum(each.rows * each.lines for each in product.lookaheads)
        live = (product.rows + 1) * product.columns * max(1, node.result.itemsize // 4) + 1
        live += product.dot is not None and product.dot.format in ("i16", "u8i8_halves")  # Products, not yet added.
        if product.period and not (product.b or product.dot):
            live += 3 * product.columns  # The halves of a word of codes, and their scale.
        if product.dot and (words := product.dot.steps_in_halves):
            work.arithmetic += outputs * steps / words
        work.spills += blocks * steps * max(0, live - context.hardware.registers)
        work.code_size += (
            (product.columns + 1) * (product.rows + 1) * (steps if product.terms_written_out else unroll + 3)
        )
        self._operands(node, product, (blocks * product.rows * steps, columns * steps, outputs))
        self._versions(product.expression, times)
        self._define(node.result, outputs, product.outputs_written_out)

    def _operands(self, node: Mma, product: Product, reads: tuple[float, float, float]) -> None:
        """Charge what the blocks read of A, B and the seed."""
        rank = product.expression.rank
        lane_axis = rank - (1 if product.along_k else 2)
        shares = self._constant_shares(node, product)
        for number, packing in enumerate((product.a, product.b, None)):
            total, operand = reads[number], product.operands[number]
            if packing:
                self.work.snapshot_reads += total
                continue
            is_cut = number == 1 and product.dot is not None and product.period > 0
            widening = 0 if product.dots_pairs or is_cut else 1 if product.in_pairs else 2
            self.work.arithmetic += widening * total * (node.operands[number].element != node.result.element)
            constant = round(total * shares[number], 6)
            for count, at_constants in ((constant, True), (total - constant, False)):
                for each, _ in operand.operations if count else ():
                    is_folded = number == 1 and product.period and each.results and is_pattern(each.result)
                    self.work.arithmetic += 0 if is_folded else count * self._instructions(each, at_constants)
                for access in operand.reads if count else ():
                    self._access(
                        access, rank - 1 if number == 1 and product.square else lane_axis, count, True, at_constants
                    )

    def _constant_shares(self, node: Mma, product: Product) -> tuple[float, float, float]:
        """How much of the reading of A, B and the seed is at constant positions.

        A loop of one step is no loop, and the columns that remain after the whole blocks have none either.
        """
        *batch, m, n = map(static_length, node.shape, node.lengths)
        if product.outputs_written_out:
            rows = columns = 1.0
        elif product.width > 1 or any(length != 1 for length in batch):
            rows = columns = 0.0
        else:
            rows = float(m is not None and m <= product.rows)
            columns = 0.0 if not n else 1.0 if n < 2 * product.columns else n % product.columns / n
        return rows * product.terms_written_out, columns * product.terms_written_out, rows * columns


def _waiting(accumulators: int) -> float:
    """How long a step of k has no multiply-add that is ready. Eight sums nearly fill two units, and ten surely do."""
    return max(0.0, 2 - accumulators / 4, (1 - accumulators / 10) / 4)
