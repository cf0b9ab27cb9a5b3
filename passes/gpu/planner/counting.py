"""Counts the work of one block."""

from collections.abc import Mapping
from math import ceil, prod

from tilemlir.passes.analysis.dependence import window_step
from tilemlir.passes.analysis.expression import Access, Slopes
from tilemlir.passes.analysis.nodes import (
    ELEMENT_BYTES,
    Block,
    Constant,
    Elementwise,
    For,
    If,
    Load,
    Mma,
    Node,
    Parallel,
    Sort,
    Value,
)
from tilemlir.passes.analysis.operations import combiner_instructions, instructions
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.gpu.schedule.accesses import contiguous_axis, is_aligned
from tilemlir.passes.gpu.schedule.forms import (
    ACCESS_BYTES,
    Method,
    Operand,
    PipelinedLoad,
    Product,
    Reduction,
    Step,
    Sweep,
)
from tilemlir.passes.gpu.schedule.kernel import Schedule
from tilemlir.passes.gpu.schedule.reductions import exchanged_digits
from tilemlir.passes.gpu.schedule.registers import registers_needed
from tilemlir.passes.gpu.schedule.sorts import count_sort
from tilemlir.passes.gpu.schedule.units import FMA_RUN
from tilemlir.passes.planner.geometry import traversal
from tilemlir.passes.planner.work import Work

_SECTOR_BYTES = 32
_SHIFT_INSTRUCTIONS = 18
_INSTRUCTIONS_OF_A_TRIP = 60
"""Of a pipeline by cp.async, apart from its copies."""
_LEAST_SCATTER = 1 / 8
# So many stores of half a sector take as long as a round trip to memory.
_NARROW_STORES_A_TRIP = 12
# A GPU has instructions for most of these, and none for integer division.
_INSTRUCTIONS = {"math.exp": 3, "math.exp2": 2, "math.rsqrt": 4, "math.tanh": 8, "arith.divf": 9, "arith.truncf": 0.5}


class BlockCounter:
    """Walks one root nest, or with None the code outside them all. Instructions are those of one lane."""

    def __init__(
        self, schedule: Schedule, typical: Typical, root: Node | None, dependence: Mapping[Node, frozenset[int]]
    ) -> None:
        self.schedule, self.typical, self.context, self.dependence = (
            schedule,
            typical,
            schedule.contexts[root],
            dependence,
        )
        self.counts = [max(1.0, typical.of(count)) for count in root.operands] if root else []
        self.work = Work(calls=1 if root else 0, lanes=schedule.block_lanes, shared_bytes=schedule.shared_bytes[root])
        self.splits = (schedule.plan.pipeline_splits or 1) if root else 1
        self.work.blocks = ceil(prod(self.counts) * self.splits / self.context.programs)
        self.work.is_paired = schedule.is_clustered and root is not None
        self.work.registers = registers_needed(schedule, self.context)
        if self.context.has_producer:
            self.work.resident, self.work.most_registers = (
                schedule.resident_blocks,
                schedule.most_registers(self.context),
            )
        self.times: dict[Node, float] = {}
        self._loaded: set[Node] = set()
        self._block(root.blocks[0] if root else schedule.graph.body, 1.0)

    def _block(self, block: Block, times: float) -> None:
        for node in block.nodes:
            self.times[node] = times
            if step := self.schedule.steps.get(node):
                self._step(node, step, times)
            elif pipelined := self.context.pipelined.get(node):
                self._pipelined_load(pipelined, times)
            elif isinstance(node, Elementwise) and not node.result.shape:
                self.work.arithmetic += times * 2
            if isinstance(node, If):
                for arm in node.blocks:
                    self._block(arm, times / 2)
            elif isinstance(node, For) or (isinstance(node, Parallel) and node not in self.schedule.contexts):
                counts = node.counts
                trips = times * prod(max(0.0, self.typical.of(count)) for count in counts)
                if self.splits > 1 and block.owner is self.context.root and not self.work.merged_lines:
                    trips = ceil(trips / self.splits)
                    size = sum(each.size * each.itemsize for each in node.results) * self.splits * prod(self.counts)
                    self.work.merged_lines = max(1, size / self.schedule.hardware.line_bytes)
                    self.work.merged_parts, self.work.merged_tiles = self.splits, len(node.results)
                self.work.loop_steps += trips
                if step and step.loads:
                    self._pipeline(step, times, trips)
                self._block(node.blocks[0], trips)

    def _pipeline(self, step: Step, times: float, trips: float) -> None:
        work = self.work
        # Loads that arrive apart have stages of their own, and the work on the others covers their waits.
        apart = max(1, sum(each.loads[0] in step.loads for each in self.context.stage_buffers))
        work.overlapped_lines += 3 * trips / (step.loads[0].snapshot.stages * apart - 1) ** 2
        if not all(each.is_tma for each in step.loads):
            work.dependent_steps += times
            work.barriers += trips
            work.arithmetic += trips * _INSTRUCTIONS_OF_A_TRIP

    def _pipelined_load(self, pipelined: PipelinedLoad, times: float) -> None:
        work, load, before = self.work, pipelined.node, self.work.split_lines
        pieces = prod(pipelined.sweep.shape) * load.result.itemsize / ACCESS_BYTES / self.context.lanes
        work.snapshot_writes += times * pieces * (not pipelined.is_outer)
        work.arithmetic += times * (
            6 * (not pipelined.is_outer)
            if pipelined.is_tma
            else (8 + _SHIFT_INSTRUCTIONS * (not pipelined.route.is_aligned))
            * pipelined.sweep.layout.elements
            / pipelined.route.piece
        )
        work.dependent_steps += times * (pipelined.snapshot.stages == 1)
        if not pipelined.is_tma and any(each.node for each in pipelined.sweep.expression.reads):
            work.dependent_steps += times / 2
        lengths = map(self.typical.length, load.shape, load.lengths)
        kept = [ceil(length / repeat) for length, repeat in zip(lengths, pipelined.route.repeats, strict=True)]
        self._lines(load, kept.pop(pipelined.route.minor), prod(kept), times)
        # Sharing a copy was measured to pay only where rows straddle lines.
        if self.schedule.is_clustered and not pipelined.is_outer and self._fastest_axis() not in self.dependence[load]:
            work.shared_lines -= (work.split_lines - before) / 2
            work.split_lines = (work.split_lines + before) / 2

    def _step(self, node: Node, step: Step, times: float) -> None:
        sweeps = [step.sweep, *(copy.sweep for copy in step.copies), *(staged.sweep for staged in step.staged_stores)]
        for staged in step.staged_stores:
            self._keep(staged.store.operands[1], step.sweep, times)
            spans = ceil(staged.store.shape[staged.snapshot.minor or 0] / staged.span)
            pieces = times * spans * staged.sweep.layout.elements * staged.store.operands[1].itemsize / ACCESS_BYTES
            self.work.snapshot_reads += pieces * (1 + staged.is_shifted)
            self.work.arithmetic += pieces * staged.is_shifted * 2 * _SHIFT_INSTRUCTIONS
            self.work.barriers += times * (2 * spans - 1) / (4 if staged.stays_in_packet else 1)
            self.work.dependent_steps += times * spans * 4 * (not staged.snapshot.is_shared)
        self.work.takes_turns |= bool(step.ping_pong or (step.late_product and step.late_product.buffers))
        for operand in step.operands:
            self._fill(operand, times)
        if isinstance(node, Mma) and step.product:
            self._product(node, step.product, times)
        if isinstance(node, Sort):
            count_sort(self.work, node, step, self.context.lanes, times)
        if step.reduction:
            sweeps += [step.reduction.sweep, step.reduction.results]
            self._reduction(node, step.reduction, times)
        for sweep in filter(None, sweeps):
            self._sweep(sweep, times, bool(step.staged_stores))
        for tile in (each for member in (*step.members, node) for each in member.results):
            if tile in self.schedule.homes.snapshots:
                self._keep(tile, step.sweep, times)

    def _lengths(self, sweep: Sweep) -> list[float]:
        return [self.typical.length(size, length) for size, length in zip(sweep.shape, sweep.lengths, strict=True)]

    def _trips(self, sweep: Sweep) -> float:
        spreads = zip(sweep.layout.spreads, self._lengths(sweep), strict=True)
        return prod(ceil(length / spread.period) for spread, length in spreads if spread.period)

    @staticmethod
    def _instances(sweep: Sweep, slopes: Slopes) -> int:
        """How many different elements of a tile one trip meets."""
        spreads = enumerate(sweep.layout.spreads)
        return prod(len(spread.offsets) for axis, spread in spreads if any(slope[axis] != 0 for slope in slopes))

    def _sweep(self, sweep: Sweep, times: float, is_staged: bool = False) -> None:
        work, trips = self.work, times * self._trips(sweep)
        for node, slopes in sweep.expression.operations:
            wide = max(each.itemsize for each in (*node.results, *node.operands)) > 4
            each = 0 if isinstance(node, Constant) else _INSTRUCTIONS.get(node.name, instructions(node)) * (1 + wide)
            work.arithmetic += trips * self._instances(sweep, slopes) * each
            work.code_size += self._instances(sweep, slopes) * each
        waits = 0.0
        for access in sweep.expression.reads:
            if access.node is None:
                if self.schedule.homes.snapshots.get(access.source) in sweep.snapshots:
                    self._read_kept(sweep, access, trips)
            elif sweep.layout.is_looped or access.node not in self._loaded:
                self._loaded.add(access.node)
                self._access(sweep, access, trips, False, True)
                self._traffic(sweep, access, times)
                waits = max(waits, 1.0 if self.dependence.get(access.node) else 0.3)
        for access in sweep.expression.writes:
            assert access.node
            self._access(sweep, access, trips, is_staged, False)
            self._traffic(sweep, access, times)
        work.dependent_steps += trips * waits
        work.barriers += times * any(not each.panel_stride for each in sweep.snapshots)

    def _read_kept(self, sweep: Sweep, access: Access, trips: float) -> None:
        snapshot, axis = self.schedule.homes.snapshots[access.source], sweep.layout.lane_axis
        count = (
            trips
            * self._instances(sweep, access.slopes)
            / min(prod(snapshot.repeats), max(2, prod(snapshot.repeats) / 4))
        )
        is_contiguous = axis is not None and access.step(axis, [snapshot.minor or 0]) == 1
        self.work.snapshot_reads += count / (_piece(sweep, access.source.itemsize) if is_contiguous else 1)
        if not snapshot.is_shared:
            self.work.shared_lines += (
                count * self.work.lanes * access.source.itemsize / self.schedule.hardware.line_bytes
            )
            self.work.memory_lines += (
                2 * count * self.work.lanes * access.source.itemsize / self.schedule.hardware.line_bytes
            )
            self.work.dependent_steps += trips / 2

    def _keep(self, tile: Value, sweep: Sweep | None, times: float) -> None:
        piece = _piece(sweep, tile.itemsize) if sweep and sweep.shape == tile.shape else 1
        self.work.snapshot_writes += times * ceil(tile.size / self.context.lanes / piece)

    def _access(self, sweep: Sweep, access: Access, trips: float, is_staged: bool, reads: bool) -> None:
        work, count, axis = self.work, trips * self._instances(sweep, access.slopes), sweep.layout.lane_axis
        piece = _piece(sweep, access.source.itemsize)
        assert access.node
        aligned = is_staged or is_aligned(self.schedule.graph, access.node, piece * access.source.itemsize)
        if axis is None or not access.moves(axis):
            work.broadcast_accesses += count
        elif contiguous_axis(access, sweep.shape) != axis or not sweep.layout.spreads[axis].digits:
            count /= piece if aligned and contiguous_axis(access, sweep.shape) == axis else 1
            work.gathered_accesses += count * self._scatter(sweep, access)
        elif aligned or piece == 1:
            work.contiguous_accesses += count / piece
            is_narrow = sweep.layout.is_fixed and not (reads or is_staged) and piece * access.source.itemsize < 8
            work.dependent_steps += is_narrow * count / piece / _NARROW_STORES_A_TRIP
        elif reads and piece >= 4:
            work.contiguous_accesses += 2 * count / piece
            work.arithmetic += _SHIFT_INSTRUCTIONS * count / piece
        else:
            work.contiguous_accesses += count * piece

    def _scatter(self, sweep: Sweep, access: Access) -> float:
        """The share of a sector by which the accesses of neighbouring lanes lie apart."""
        assert access.node and sweep.layout.lane_axis is not None
        if self.context.lanes == 1 or not _has_computed_indices(access.node):
            return 1
        apart = sweep.layout.spreads[sweep.layout.lane_axis].run * access.source.itemsize
        return min(1, max(_LEAST_SCATTER, apart / _SECTOR_BYTES))

    def _traffic(self, sweep: Sweep, access: Access, times: float) -> None:
        assert access.node
        lengths, along = self._lengths(sweep), contiguous_axis(access, sweep.shape)
        if len(access.node.shape) == len(lengths) and not isinstance(access.node, Load):
            lengths = [self.typical.length(*each) for each in zip(access.node.shape, access.node.lengths, strict=True)]
        rows = prod(length for axis, length in enumerate(lengths) if axis != along and access.moves(axis))
        if along is None and _has_computed_indices(access.node):
            self._lines(access.node, rows, 1, times)
        else:
            self._lines(access.node, 1 if along is None else lengths[along], rows, times)

    def _lines(self, node: Node, length: float, rows: float, times: float) -> None:
        """Programs that read the same tile find it in the shared cache, all but the first."""
        array = node.operands[0]
        row = length * array.itemsize
        if self.context.lanes > 1:
            row = ceil(row / _SECTOR_BYTES) * _SECTOR_BYTES + _SECTOR_BYTES * (rows > 1 and row < 4 * _SECTOR_BYTES)
        elif row > _SECTOR_BYTES or rows * row > 2 * _SECTOR_BYTES:
            row *= 2  # Each lane asks for half a sector at a time.
        lines = times * self.context.programs * rows * row / self.schedule.hardware.line_bytes
        axes = self.dependence.get(node, frozenset())
        sharers = prod(count for axis, count in enumerate(self.counts) if axis not in axes)
        self.work.shared_lines += lines if axes else lines / 4
        assert array.array
        self.work.split_lines += lines * (rows > 1 and array.array.align < self.schedule.hardware.line_bytes)
        self.work.memory_lines += lines / min(sharers, self._neighbours(axes)) * self._unshared(node, times)

    def _unshared(self, node: Node, times: float) -> float:
        """The share of a loop's loads that the program before has not made, where each has a window of an axis."""
        if not isinstance(node, Load) or times <= 1:
            return 1
        walks = zip(node.indices, node.subscript.axes, strict=True)
        steps = ((window_step(start), node.shape[axis]) for start, axis in walks if axis >= 0)
        return min((min(1, self.typical.of(step) / (times * size)) for step, size in steps if step), default=1)

    def _fastest_axis(self) -> int | None:
        """The root axis along which neighbouring programs differ."""
        digits = traversal(self.context.root, self.schedule.plan) if self.context.root else []
        return digits[-1].axis if digits else None

    def _neighbours(self, axes: frozenset[int]) -> float:
        """How many of the programs that share a tile run close enough in time, in the plan's order."""
        rank, threads = len(self.counts), self.schedule.hardware.threads
        if not axes or rank - 1 not in axes or rank < 2:
            return prod(self.counts)
        factors = self.schedule.plan.root_axis_tiles or ()
        return max(factors[-2] if len(factors) == rank else 1, 2 * threads / self.counts[-1], 1)

    def _reduction(self, node: Node, reduction: Reduction, times: float) -> None:
        work, sweep, combine = self.work, reduction.sweep, combiner_instructions(node)
        steps = times * self._trips(sweep) * sweep.layout.elements
        work.arithmetic += steps * (min(combine, 1) if combine == 3 else combine)
        outputs = times * self._trips(reduction.results) * reduction.results.layout.elements
        if reduction.method is Method.EXCHANGED:
            within, above = exchanged_digits(sweep.layout, reduction.axes, self.schedule.hardware.packet_width)
            work.exchanges += outputs * len(within) * len(node.results)
            work.arithmetic += outputs * (len(within) + (1 << len(above))) * combine
            work.snapshot_reads += outputs * bool(above) * (1 << len(above)) / 16
            work.barriers += times * bool(above)
        elif reduction.method is Method.TREE:
            work.snapshot_reads += 2 * steps
            work.snapshot_writes += 2 * steps
            work.barriers += times * prod(sweep.shape[axis] for axis in reduction.axes).bit_length()

    def _fill(self, operand: Operand, times: float) -> None:
        self._sweep(operand.sweep, times)
        if operand.snapshot:
            piece = _piece(operand.sweep, ELEMENT_BYTES[operand.snapshot.element])
            self.work.snapshot_writes += times * self._trips(operand.sweep) * operand.sweep.layout.elements / piece
            self.work.barriers += times

    def _product(self, node: Mma, product: Product, times: float) -> None:
        work, layout = self.work, product.sweep.layout
        for operand in (product.a, product.b):
            if not operand.is_placed:
                self._fill(operand, times)
        self._sweep(product.sweep, times)
        *_, rows, columns = (len(spread.offsets) for spread in layout.spreads)
        if product.atom is None:
            terms = times * self._trips(product.sweep) * self.typical.length(node.a.shape[-1], node.lengths[-1])
            work.arithmetic += terms * layout.elements
            work.snapshot_reads += terms * (rows + columns) / 3
            work.mma_per_packet.multiply_adds += terms * layout.elements
            for operand, reads in ((product.a, rows / FMA_RUN), (product.b, columns / FMA_RUN)):
                if operand.snapshot and not operand.snapshot.is_shared:
                    work.gathered_accesses += terms * reads
                    work.dependent_steps += terms / FMA_RUN
            return
        steps = times * product.own_terms * (1 / 16 if product.is_on_squares else product.atom.bits / 256)
        if product.sharers:
            work.barriers += 2 * times
            work.snapshot_reads += times * (1 + product.sharers.radix) * layout.elements / 4
        if product.is_wgmma:
            work.group_steps += steps * layout.elements / 4
            work.arithmetic += times * layout.elements * product.promotions(node)
            late = self.schedule.steps[node.block.owner].late_product if isinstance(node.block.owner, For) else None
            is_late = late is not None and late.last is node
            work.late_steps += steps * layout.elements / 4 * is_late
            work.group_products += times * rows / 2 * (not is_late)
            work.snapshot_reads += steps * rows / 2 * (columns / 16 + bool(product.a.snapshot))
            return
        work.matrix_steps += steps * layout.elements / (1 if product.is_on_squares else 4)
        for operand, squares in ((product.a, rows / 2), (product.b, columns / 4)):
            if snapshot := operand.snapshot:
                # Without an instruction for it, a square of 16 takes a read for each pair of neighbours, or two.
                pair_axis = 1 if product.is_on_squares else operand.k_axis
                reads = 1 if snapshot.panel_stride else 1.5 * (1 + (snapshot.minor != pair_axis))
                work.snapshot_reads += steps * squares * reads


def _piece(sweep: Sweep, itemsize: int) -> int:
    """The elements of one aligned access."""
    axis = sweep.layout.lane_axis
    return 1 if axis is None else max(1, min(sweep.layout.spreads[axis].run, ACCESS_BYTES // itemsize))


def _has_computed_indices(access: Node) -> bool:
    """Whether it has index tiles that no load has a part in. Their neighbours mostly lead to neighbours."""
    assert access.subscript
    stack = [each for each in access.subscript.indices if isinstance(each, Value) and each.shape]
    seen = set(stack)
    while stack and not isinstance(node := stack[-1].node, Load):
        stack[-1:] = fresh = [each for each in (node.operands if node else ()) if each.shape and each not in seen]
        seen.update(fresh)
    return bool(seen) and not stack
