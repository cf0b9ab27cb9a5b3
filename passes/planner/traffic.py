"""Counts the cache lines that a schedule moves, by where each comes from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import ceil, prod

from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.graph import ELEMENT_BYTES, WRITES, Graph, Node, Value
from tilemlir.passes.planner.geometry import traversal
from tilemlir.passes.planner.work import Work
from tilemlir.passes.schedule.forms import Product, Step
from tilemlir.passes.schedule.kernel import Schedule

# The share of a cache that data can fill and still be found there again.
_USABLE = 0.7
# A hardware prefetcher follows a run to the end of its page.
_PAGE_BYTES = 4096


def root_dependence(graph: Graph) -> dict[Node, frozenset[int]]:
    """For each array access in a root nest: the root axes that its place depends on."""
    axes: dict[Value, frozenset[int]] = {}
    found = {}
    for root in graph.roots:
        axes |= {index: frozenset({axis}) for axis, index in enumerate(root.blocks[0].arguments)}
        for node in graph.inside(root):
            axes |= dict.fromkeys(node.results, frozenset().union(*(axes.get(each, ()) for each in node.operands)))
            if node.subscript and node.operands[0].array:
                indices = (each for each in node.subscript.indices if isinstance(each, Value))
                found[node] = frozenset().union(*(axes.get(each, ()) for each in indices))
    return found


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
        self.hardware, self.site = schedule.hardware, schedule.sites[root]
        self.line = self.hardware.line_bytes

    def count(self, dependence: Mapping[Node, frozenset[int]]) -> None:
        steps = [(node, step) for node, step in self.schedule.steps.items() if node in self.times]
        working_set = sum(self._bytes_of(value) for value in self._kept())
        for node, step in steps:
            if step.product:
                self._product(node, step.product, working_set)
            for lines in self._snapshot_lines(step):
                self._move(lines * self.times[node], working_set)
        self._arrays([self._stream(node, axes) for node, axes in dependence.items() if node in self.times], working_set)

    def _kept(self) -> list[Value]:
        snapshots = self.schedule.snapshots
        return list({snapshot: value for value, snapshot in snapshots.items() if value.node in self.times}.values())

    def _bytes_of(self, value: Value) -> float:
        return prod(self.site.typical_lengths(value.shape, value.lengths)) * value.itemsize * self.site.lanes.programs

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

    def _move(self, lines: float, distance: float, shared: bool = False) -> None:
        """Charge `lines`, which were last touched `distance` bytes ago: by this core, or by any if `shared`."""
        hardware, work = self.hardware, self.work
        in_l1 = _share(distance, hardware.l1_bytes)
        in_l2 = _share(distance, hardware.l2_bytes)
        in_l3 = max(in_l2, _share(distance * (1 if shared else hardware.threads), hardware.l3_bytes / 2))
        work.l2_lines += lines * (in_l2 - in_l1)
        work.shared_lines += lines * (in_l3 - in_l2)
        work.memory_lines += lines * (1 - in_l3)

    def _product(self, node: Node, product: Product, working_set: float) -> None:
        *batch, m, n, k = self.site.typical_lengths((*node.shape, node.operands[0].shape[-1]), node.lengths)
        times, size = self.times[node] * prod(batch), ELEMENT_BYTES[node.result.element]
        a, b, c = m * k * size, k * n * size, m * n * size
        if product.along_k:
            self._move(times * a * ceil(n / product.columns) / self.line, a + product.columns * k * size)
        else:
            panel = product.rows * k * size
            passes = ceil(m / product.rows) + (1 if product.b else -1)
            self._move(times * b * passes / self.line, b + panel)
            self._move(times * a * ceil(n / product.width / product.columns) / self.line, panel * (2 + product.columns))
        self._move(times * 2 * c / self.line, working_set + b + (a if m > product.rows else 0))

    def _stream(self, node: Node, axes: frozenset[int]) -> _Stream:
        array, subscript = node.operands[0], node.subscript
        assert array.array and subscript
        lengths = self.site.typical_lengths(node.shape, node.lengths)
        walks = zip(array.array.strides, subscript.axes, subscript.steps, array.array.extents, strict=True)
        along, extent = next(
            ((axis, n) for stride, axis, step, n in walks if stride == 1 and axis >= 0 and abs(step) == 1), (None, None)
        )
        run = (1 if along is None else lengths[along]) * array.itemsize
        runs = (
            self.times[node]
            * self.site.lanes.programs
            * prod(length for axis, length in enumerate(lengths) if axis != along)
        )
        # Whole rows, and single elements, most often follow one another in memory.
        if not node.shape or len(subscript.axes) == 1 or (along is not None and extent == lengths[along]):
            return _Stream(node, runs * run / self.line, runs * run / _PAGE_BYTES, axes)
        return _Stream(node, runs * ceil(run / self.line), runs * ceil(run / _PAGE_BYTES), axes)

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
        spans[-1] /= self.site.lanes.programs
        for stream in streams:
            new = 1.0
            reuses = [
                (spans[level] + working_set, 1 - 1 / radix)
                for level, (axis, radix) in enumerate(digits)
                if axis not in stream.axes
            ]
            for distance, share in (*reuses, (spans[-1], 1.0)):
                self._move_stream(stream, new * share, distance)
                new *= 1 - share

    def _move_stream(self, stream: _Stream, share: float, distance: float) -> None:
        lines = share * stream.lines * (2 if stream.node.name in WRITES else 1)
        self._move(lines, distance, shared=True)
        far = 1 - _share(distance, self.hardware.l2_bytes)
        if stream.node in self.schedule.prefetched:
            self.work.overlapped_lines += far * lines
        else:
            self.work.distant_runs += far * share * stream.runs


def _share(distance: float, capacity: float) -> float:
    """How much of the data that was touched `distance` bytes ago a cache still holds."""
    usable = _USABLE * capacity
    return 1.0 if distance <= usable else max(0.0, 2 - distance / usable) ** 2
