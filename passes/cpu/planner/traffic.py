"""Counts the cache lines that a schedule moves, by where each comes from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from math import ceil, prod

from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.nodes import ELEMENT_BYTES, Node, Value, Write
from tilemlir.passes.cpu.schedule.bounds import index_tile, is_scattered, varying_axes
from tilemlir.passes.cpu.schedule.forms import Product, Step, Sweep
from tilemlir.passes.cpu.schedule.kernel import Schedule
from tilemlir.passes.cpu.schedule.operands import reading_of
from tilemlir.passes.cpu.schedule.overlap import FOLLOWED_ROWS, ROW_DISTANCE_BYTES
from tilemlir.passes.cpu.schedule.patterns import quotient_of, remainder_of
from tilemlir.passes.planner.geometry import traversal
from tilemlir.passes.planner.work import Work

# The share of a cache that data can fill and still be found there again.
_USABLE = 0.7


@dataclass
class _Stream:
    """What one program moves through one load or store."""

    node: Node
    lines: float
    runs: float
    axes: frozenset[int]


class TrafficCounter:
    def __init__(self, schedule: Schedule, root: Node, times: Mapping[Node, float], work: Work) -> None:
        self.schedule, self.root, self.times, self.work = schedule, root, times, work
        self.hardware, self.context = schedule.hardware, schedule.contexts[root]
        self.line = self.hardware.line_bytes
        self.abreast: dict[Node, float] = {}
        """For each access, the rows that its loop walks side by side."""
        self.lead: dict[Node, float] = {}
        """For an `mma` operand, the bytes that pass through the cache between a line's prefetch and its use."""
        self.hidden: set[Node] = set()
        """Accesses that nothing waits for, though no prefetch names them."""
        self.overshooting: set[Node] = set()
        """Loads that are prefetched along their rows, and so past the end of each."""

    def count(self, dependence: Mapping[Node, frozenset[int]]) -> None:
        steps = [(node, step) for node, step in self.schedule.steps.items() if node in self.times]
        working_set = sum(self._bytes_of(value) for value in self._kept())
        for node, step in steps:
            self._note_walks(node, step)
            if step.product:
                self._product(node, step.product, working_set)
            for lines in () if step.finishes else self._snapshot_lines(step):
                self._move(lines * self.times[node], working_set)
        self._arrays([self._stream(node, axes) for node, axes in dependence.items() if node in self.times], working_set)

    def _note_walks(self, node: Node, step: Step) -> None:
        def walk(expression: Expression, rows: float) -> list[Node]:
            nodes = [each.node for each in (*expression.reads, *expression.writes) if each.node]
            self.abreast.update(dict.fromkeys(nodes, rows))
            return nodes

        sweeps: list[Sweep | None] = [step.sweep]
        if step.reduction:
            sweeps.append(step.reduction.sweep)
        if product := step.product:
            m, n, k = self.context.typical_lengths((*node.shape, node.operands[0].shape[-1]), node.lengths)[-3:]
            walk(product.operands[0], product.rows)
            k = n if product.square else product.depth or k
            loads = walk(product.operands[1], product.columns if product.along_k else k)
            # One row asks for B at an even pace. With more, their arithmetic keeps the core from reading far ahead.
            if not product.along_k and m <= 1 and k <= 2 * FOLLOWED_ROWS:
                self.hidden.update(loads)
            # Each panel is a stream, and those of a load's scales are as many again.
            if not product.b and self.schedule.in_panels.intersection(loads):
                panels = max(n / self.context.hardware.line_bytes * 4, 1)
                self.abreast.update(dict.fromkeys(loads, 2 * panels))
            sweeps += [packing.sweep for packing in (product.a, product.b) if packing]
        for sweep in filter(None, sweeps):
            chunk = step.reduction.chunk if step.reduction and sweep.lane_axis not in step.reduction.axes else 1
            walk(sweep.expression, sweep.width if sweep.transposed else chunk)
            self.overshooting.update(each.load for each in sweep.prefetches if each.axis is None)
            if sweep.streams_from is not None:
                self.hidden.update(each.node for each in sweep.expression.writes if each.node)

    def _kept(self) -> list[Value]:
        snapshots = self.schedule.snapshots
        unkept = {step.finishes for step in self.schedule.steps.values()}
        kept = (value for value in snapshots if value.node in self.times and value.node not in unkept)
        return list({snapshots[value]: value for value in kept}.values())

    def _bytes_of(self, value: Value) -> float:
        return (
            prod(self.context.typical_lengths(value.shape, value.lengths))
            * value.itemsize
            * self.context.lanes.programs
        )

    def _snapshot_lines(self, step: Step) -> Iterator[float]:
        sweeps = [step.sweep, step.reduction and step.reduction.sweep, *(copy.sweep for copy in step.copies)]
        expressions: list[Expression] = [sweep.expression for sweep in sweeps if sweep]
        touched = {
            each.source
            for expression in expressions
            for each in (*expression.reads, *expression.writes)
            if not each.node
        }
        for value in touched.union(*(member.results for member in step.members)):
            yield self._bytes_of(value) / self.line

    def _move(self, lines: float, distance: float, by_all: float | None = None) -> None:
        """Charge `lines`, since whose last use this core has touched `distance` bytes, and all cores `by_all`."""
        hardware, work = self.hardware, self.work
        in_l1 = _share(distance, hardware.l1_bytes)
        in_l2 = _share(distance, hardware.l2_bytes)
        in_l3 = max(in_l2, _share(by_all or distance * hardware.threads, hardware.l3_bytes / 2))
        work.l2_lines += lines * (in_l2 - in_l1)
        work.shared_lines += lines * (in_l3 - in_l2)
        work.memory_lines += lines * (1 - in_l3)

    def _product(self, node: Node, product: Product, working_set: float) -> None:
        *batch, m, n, k = self.context.typical_lengths((*node.shape, node.operands[0].shape[-1]), node.lengths)
        times, size = self.times[node] * prod(batch), ELEMENT_BYTES[node.result.element]
        a, b, c = m * k * size, k * n * size, m * n * size
        if product.dot:
            size = ELEMENT_BYTES[product.dot.element]
            a, b = m * k * size, k * n * size
        if product.along_k:
            across, down = max(1, ceil(n / product.columns)), max(1, ceil(m / product.rows))
            a, b = a / 2 if product.dots_pairs else a, k * n * node.operands[1].itemsize
            for again, distance in ((a * across, a), (b * (down - 1), (a / down + b / across) / 2)):
                self._move(times * again / self.line, distance)
                # These come from the second cache as fast as a block asks, all its rows side by side.
                missed = times * again / self.line * (1 - _share(distance, self.hardware.l1_bytes))
                self.work.crowded_lines += missed * _crowding(2 * product.rows + product.columns)
        else:
            panel = product.rows * k * size
            loads = (each.node for each in reading_of(node.operands[1]).reads if each.node)
            self.lead.update(dict.fromkeys(loads, working_set + 3 * b + a))
            passes = ceil(m / product.rows) + (1 if product.b else -1)
            self._move(times * b * passes / self.line, b + panel)
            across = ceil(n / product.width / product.columns)
            self._move(times * a * across / self.line, panel * (2 + product.columns))
            if not product.a and not self.context.is_contiguous(reading_of(node.operands[0]), len(node.shape) - 1):
                # Each step of k reads A from another row, and no hardware prefetcher follows that.
                steps = times * across * ceil(m / product.rows) * k
                self.work.crowded_lines += steps * (1 - _share(a, self.hardware.l1_bytes))
        before = self.work.shared_lines + self.work.memory_lines
        self._move(times * 2 * c / self.line, working_set + b + (a if m > product.rows else 0))
        if product.fetches_outputs:
            self.work.overlapped_lines += self.work.shared_lines + self.work.memory_lines - before

    def _stream(self, node: Node, axes: frozenset[int]) -> _Stream:
        array, subscript = node.operands[0], node.subscript
        assert array.array and subscript
        lengths = self.context.typical_lengths(node.shape, node.lengths)
        extents = [known or hint for known, hint in zip_longest(array.array.extents, array.typical)]
        walked, panel = list(subscript.axes), 0
        for axis in range(len(walked)):
            # An index that is computed from positions most often moves on slowly, as a range does.
            tile = index_tile(node, axis)
            if tile and not is_scattered(node) and len(moving := varying_axes(tile)) == 1:
                walked[axis] = moving[0]
                if quotient := quotient_of(tile):
                    lengths[moving[0]] = max(1.0, lengths[moving[0]] / quotient.divisor)
                elif (remainder := remainder_of(tile)) and array.array.strides[axis] == 1:
                    panel = remainder.divisor
        if panel:  # Each is read from end to end, by a loop's trips in turn.
            return _Stream(node, self.times[node] * prod(lengths) * panel * array.itemsize / self.line, 0, axes)
        steps = [step if axis >= 0 else 1 for axis, step in zip(subscript.axes, subscript.steps, strict=True)]
        walks = zip(array.array.strides, walked, steps, extents, strict=True)
        along, extent = next(
            ((axis, n) for stride, axis, step, n in walks if stride == 1 and axis >= 0 and abs(step) <= 2), (None, 0)
        )
        run = (1 if along is None else lengths[along]) * array.itemsize
        runs = (
            self.times[node]
            * self.context.lanes.programs
            * prod(length for axis, length in enumerate(lengths) if axis != along)
        )
        # Whole rows, and single elements, most often follow one another in memory.
        if not node.shape or len(subscript.axes) == 1 or (along is not None and extent == lengths[along]):
            return _Stream(node, runs * run / self.line, 0, axes)
        lines = runs * ceil(run / self.line)
        # A gather that comes back to the lines of a small table finds them in the cache.
        is_gather = any(index_tile(node, axis) for axis in range(len(walked)))
        share = (
            min(1.0, prod(extents) * array.itemsize / self.line / lines) if is_gather and all(extents) and lines else 1
        )
        return _Stream(node, share * lines, share * runs, axes)

    def _arrays(self, streams: list[_Stream], working_set: float) -> None:
        counts = [max(1.0, self.schedule.typical.of(count)) for count in self.root.operands]
        digits = [
            (
                digit.axis,
                ceil(counts[digit.axis] / digit.factor) if digit.outer else min(digit.factor, counts[digit.axis]),
            )
            for digit in reversed(traversal(self.root, self.schedule.plan))
        ]
        # The bytes that programs touch while each digit stands still, and at the end in the whole launch.
        spans = [
            self.line
            * sum(each.lines * prod(radix for axis, radix in digits[:level] if axis in each.axes) for each in streams)
            for level in range(len(digits) + 1)
        ]
        spans[-1] /= self.context.lanes.programs
        cores = min(self.hardware.threads, prod(counts))
        for stream in streams:
            new = 1.0
            reuses = [
                (spans[level] + working_set, 1 - 1 / radix)
                for level, (axis, radix) in enumerate(digits)
                if axis not in stream.axes
            ]
            for distance, share in reuses:
                self._move_stream(stream, new * share, distance, distance)
                new *= 1 - share
            self._move_stream(stream, new, spans[-1] / cores, spans[-1])

    def _move_stream(self, stream: _Stream, share: float, distance: float, by_all: float) -> None:
        node, work = stream.node, self.work
        lines, runs = share * stream.lines, share * stream.runs
        far = 1 - _share(distance, self.hardware.l2_bytes)
        # A line that is written is read first and written back later, unless it is streamed.
        unseen = lines if isinstance(node, Write) and node not in self.hidden else 0
        if node in self.overshooting:
            unseen = far * runs * ROW_DISTANCE_BYTES / self.line
        self._move(lines + unseen, distance, by_all)
        fetched = (node in self.schedule.prefetched) * _share(self.lead.get(node, 0), self.hardware.l2_bytes)
        abreast = max(1.0, self.abreast.get(node, 1))
        work.overlapped_lines += far * (unseen + lines * max(fetched, node in self.hidden))
        work.runs += far * runs
        work.distant_runs += far * runs / min(abreast, FOLLOWED_ROWS) * (node in self.overshooting or 1 - fetched)
        # Such rows compete for cache sets, even when they are prefetched.
        work.crowded_lines += far * lines * _crowding(abreast) * (1 - fetched / 2)


def _crowding(rows: float) -> float:
    return max(0.0, 1 - FOLLOWED_ROWS / rows)


def _share(distance: float, capacity: float) -> float:
    """How much of the data that was touched `distance` bytes ago a cache still holds."""
    usable = _USABLE * capacity
    return 1.0 if distance <= usable else max(0.0, 2 - distance / usable) ** 2
