"""Makes the programs of an inner `tile.parallel` programs of the launch."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.independence import keep_apart
from tilemlir.passes.analysis.merges import merges_of
from tilemlir.passes.analysis.nodes import Expect, For, If, Loop, Mma, Node, Parallel, Reduce, Sort, Value
from tilemlir.passes.analysis.parts import Cut
from tilemlir.passes.analysis.recorded_plan import recorded_plan
from tilemlir.passes.base import TilePass, remark
from tilemlir.passes.replace import find
from tilemlir.passes.tile.free_nests import (
    enclose,
    feeding,
    interchange,
    is_overwritten,
    isolate,
    leave_branch,
    make_parallel,
    sections,
)
from tilemlir.passes.tile.nests import (
    at_least,
    digits_of,
    end_of,
    move_body,
    pins_axes_of,
    product_of,
    replace_nest,
    typical_programs,
    typical_work,
)
from tilemlir.passes.tile.simplify import Simplify
from tilemlir.passes.tile.slicer import Slicer

# The workers of a ragged nest, for each thread or multiprocessor. On a GPU, few blocks that multiply fit at once.
_WORKERS_ON_A_CPU, _WORKERS_WITH_PRODUCTS, _WORKERS_WITHOUT = 8, 2, 16
# Every worker looks at every segment. With more segments than this, there are enough of them to share out as they are.
_MOST_SEGMENTS = 1024
# In elements: the work of a loop that is worth a launch of its own.
_LEAST_WORK = 1 << 16
_AS_PROGRAMS = "the trips of this loop keep to their own elements, so they run as programs"


@dataclass(frozen=True)
class MergeNests(TilePass):
    """Join each root nest with the nests that its programs hold. What stands before one is done by each new program.

        tile.parallel(%m) { tile.parallel(%n) { ... } }    ->    tile.parallel(%m, %n) { ... }

    Where the inner count differs between programs or is loaded, the space is *ragged*. A fixed number of workers then
    walk through its segments, and each takes its share of the programs, so the host needs no bound:

        tile.parallel(%experts) { ^bb0(%e):              tile.parallel(%workers) { ^bb0(%w):
          tile.parallel(%rows_of_e) { ... } }      ->      scf.for %e { scf.for (%w's share of %rows_of_e) { ... } } }

    A nest under a branch has no programs where that is not taken. Where programs are few, the writes beside an inner
    nest get a launch of their own, and a loop whose trips keep to their own elements counts as a nest. A loop around a
    nest whose programs keep to their own elements in all its trips moves inside them. A long loop outside every nest
    becomes a root, or where its carries merge, the one program of a root, which the planner may split.
    """

    name = "tile-merge-nests"

    def run_on_kernel(self, function: ir.Operation) -> None:
        while _may_change(function) and _step(Graph(function)):
            Simplify().run_on_kernel(function)


def _may_change(function: ir.Operation) -> bool:
    loops = find(function, tile.ParallelOp.name, "scf.for")
    return len(loops) > 1 or any(each.name == "scf.for" for each in loops)


def _give_a_root(graph: Graph, loop: For, hardware: Hardware) -> bool:
    """To a long loop that has no nest in it or around it."""
    inside = graph.inside(loop)
    if any(isinstance(each, Parallel) for each in inside) or typical_work(graph, inside, None) < _LEAST_WORK:
        return False
    if not loop.results and _is_free(graph, loop):
        remark(loop.operation, _AS_PROGRAMS)
        make_parallel(loop)
        return True
    may_split = hardware.is_gpu and not graph.precise and not graph.roots and loop.block is graph.body
    if may_split and loop.results and not isinstance(merges_of(graph, loop), str):
        enclose(graph)
        return True
    return False


def _step(graph: Graph) -> bool:
    """From the inside, so that three nests become one. Remarks wait until nothing more can be done."""
    hardware, misses = Hardware.of(graph.function), []
    for inner in reversed(graph.all(Loop)):
        outer = next((each for each in inner.ancestors() if not isinstance(each, If)), None)
        if outer is None and isinstance(inner, For) and _give_a_root(graph, inner, hardware):
            return True
        if not isinstance(outer, Loop) or inner.results or not any(each.has_effect for each in graph.inside(inner)):
            continue
        with inner.operation.location:
            pair = _Pair(graph, outer, inner, hardware)
            if (cause := pair.around_a_nest() if isinstance(outer, For) else pair.in_a_nest()) is None:
                return True
        if isinstance(inner, Parallel) and inner.root and cause and pair.has_few_programs():
            misses.append((inner, inner.root, cause))
    for nest, root, cause in misses:
        trips, programs = (typical_programs(graph, each.counts) for each in (nest, root))
        message = f"this inner tm.parallel runs as a serial loop, since {cause}"
        remark(nest.operation, message, True, min(trips, hardware.threads / programs))
    return False


class _Pair:
    """A loop or a nest, and the next one out. Its methods take a step, or say why not: "" if nothing is lost."""

    def __init__(self, graph: Graph, outer: Loop, inner: Loop, hardware: Hardware) -> None:
        self.graph, self.outer, self.inner, self.hardware = graph, outer, inner, hardware
        earlier, own, later = sections(graph, outer, inner)
        self.is_alone = not earlier and not later
        self.before = [node for node in feeding(graph, outer, own) if node.end < inner.position]
        self.branches = [each for each in inner.ancestors() if isinstance(each, If) and outer.holds(each)]
        multiplies = any(isinstance(node, Mma) for node in graph.inside(inner))
        each = _WORKERS_WITH_PRODUCTS if multiplies else _WORKERS_WITHOUT
        if not any(node.shape for node in graph.inside(inner)):
            each *= hardware.packet_width  # A program of scalars is one lane.
        self.workers = hardware.threads * (each if hardware.is_gpu else _WORKERS_ON_A_CPU)

    def in_a_nest(self) -> str | None:
        graph, outer, inner = self.graph, self.outer, self.inner
        assert isinstance(outer, Parallel)
        if isinstance(inner, For) and not (self.has_few_programs() and _is_free(graph, inner)):
            return ""
        if cause := self._obstacle():
            return cause
        counter = _Counter(outer, inner, [each.condition for each in self.branches])
        segments = typical_programs(graph, counter.of(outer.counts))
        if counter.is_ragged and (not outer.is_root or segments > _MOST_SEGMENTS):
            return ""
        if isinstance(inner, For):
            remark(inner.operation, _AS_PROGRAMS)
            make_parallel(inner)
        elif not self.is_alone:
            remark(inner.operation, "the writes beside this nest get a launch of their own")
            isolate(graph, outer, inner)
        elif isinstance(inner, Parallel) and self.branches:
            leave_branch(inner, self.branches[0])
        else:
            with ir.InsertionPoint(outer.operation), outer.operation.location:
                _stride(graph, counter, self.workers, self.hardware) if counter.is_ragged else _join(counter)
        return None

    def around_a_nest(self) -> str | None:
        graph, loop, inner = self.graph, self.outer, self.inner
        assert isinstance(loop, For)
        if not isinstance(inner, Parallel) or (loop.root and not self.has_few_programs()):
            return ""
        cause = "it stands in a loop whose trips may need each other's results"
        if loop.results or not self.is_alone or self.branches or any(map(_is_costly, self.before)):
            return cause
        counter = _Counter(loop, inner)
        if _is_free(graph, loop) and not (inner.is_root and pins_axes_of(graph.function, inner)):
            if self._obstacle() or (counter.is_ragged and loop.root):
                return cause
            remark(loop.operation, _AS_PROGRAMS)
            make_parallel(loop)
            return None
        if counter.is_ragged or not keep_apart(graph, loop, inner.indices):
            return cause
        # A CPU's programs of scalars are the lanes of a packet, which would take a part of each cache line in turn.
        if not self.hardware.is_gpu and not any(node.shape for node in graph.inside(inner)):
            return ""
        remark(loop.operation, "each program of the nest in this loop keeps to its own elements, and takes every trip")
        interchange(loop, inner, counter.counts)
        return None

    def _programs(self) -> float:
        nests = (each for each in self.inner.ancestors() if isinstance(each, Parallel))
        return typical_programs(self.graph, [count for nest in nests for count in nest.counts])

    def has_few_programs(self) -> bool:
        return self._programs() < self.workers and typical_programs(self.graph, self.inner.counts) > 1

    def _obstacle(self) -> str | None:
        graph, outer, inner = self.graph, self.outer, self.inner
        if isinstance(outer, Parallel) and outer.is_root and pins_axes_of(graph.function, outer):
            return "the plan orders the outer nest's axes"
        needs_one_root = (recorded_plan(graph.function).pipeline_splits or 1) > 1
        if not self.is_alone and (needs_one_root or not self.has_few_programs()):
            return "the outer nest writes outside it: give that work a nest of its own"
        if is_overwritten(graph, outer, inner):
            return "it may overwrite what the outer nest has loaded"
        if any(isinstance(node, Loop) and branch.holds(node) for node in self.before for branch in self.branches):
            return "it follows a loop in its branch"
        if (isinstance(inner, For) or any(map(_is_costly, self.before))) and not self._pays():
            return "each of its programs would repeat the outer nest's work"
        return None

    def _pays(self) -> bool:
        """By the rounds that the threads take, with the work before the inner nest done once or by each program."""
        graph, inner, programs = self.graph, self.inner, self._programs()
        before, trip = typical_work(graph, self.before, self.outer), typical_work(graph, graph.inside(inner), inner)
        trips, threads = typical_programs(graph, inner.counts), self.hardware.threads
        if self.hardware.is_gpu and not any(map(_is_costly, self.before)):
            threads = self.workers  # A multiprocessor needs several blocks to hide their waits.
        merged, serial = ceil(programs * trips / threads), ceil(programs / threads)
        return merged * (before + trip) <= serial * (before + trips * trip)


def _is_costly(node: Node) -> bool:
    return isinstance(node, Loop | Mma | Reduce | Sort)


def _is_free(graph: Graph, loop: For) -> bool:
    """A loop with an expected count is a worker's share."""
    return not isinstance(loop.trips.node, Expect) and keep_apart(graph, loop, loop.indices)


class _Counter(Slicer):
    """Computes the inner nest's counts outside the outer one."""

    def __init__(self, outer: Loop, inner: Loop, conditions: Sequence[Value] = ()) -> None:
        super().__init__(inner)
        self.outer, self.inner = outer, inner
        values = {value for value, _ in self.behind((count, None) for count in (*inner.counts, *conditions))}
        self.axes = [axis for axis, index in enumerate(outer.indices) if index in values]
        """Those of the outer nest that the counts depend on."""
        own = [value.node for value in values if value.node and outer.holds(value.node)]
        self.is_ragged = bool(self.axes) or any(node.blocks or node.subscript or node.shape for node in own)

    def is_given(self, value: Value, cut: Cut | None) -> bool:
        node = value.node or value.block.owner
        return node is None or not self.outer.holds(node)

    def of(self, entries: Sequence[Value]) -> list[Value]:
        return [entries[axis] for axis in self.axes]

    def counts(self, indices: Sequence[ir.Value] = ()) -> list[ir.Value]:
        self.built = {(old, None): new for old, new in zip(self.of(self.outer.indices), indices, strict=True)}
        self.make((count, None) for count in self.inner.counts)
        return list(map(self.get, self.inner.counts))


def _join(counter: _Counter) -> None:
    outer, inner = counter.outer, counter.inner
    nest = tile.ParallelOp.create([*(count.handle for count in outer.counts), *counter.counts()], lambda _: None)
    indices, rank = list(nest.body.arguments), len(outer.counts)
    move_body(inner, inner.operation, indices[rank:])
    replace_nest(outer, nest, indices[:rank])


def _stride(graph: Graph, counter: _Counter, workers: int, hardware: Hardware) -> None:
    outer, inner = counter.outer, counter.inner
    # With an even number, each of a GPU's workers would get the same row tiles in every round, whose work may differ.
    workers -= hardware.is_gpu and workers % 2 == 0
    least = ceil(workers / typical_programs(graph, counter.of(outer.counts))) if hardware.is_gpu else 1
    remark(inner.operation, f"{workers} workers share the programs of this nest and the one around it")
    counts = [at_least(count.handle, 0) for count in outer.counts]
    others = [axis for axis in range(len(counts)) if axis not in counter.axes]
    zero, one, stride = map(build.index, (0, 1, workers))
    indices: dict[int, ir.Value] = {}
    bodies: list[ir.Block] = []
    marks = {tile.attributes.PROGRAMS: ir.UnitAttr.get()}

    def segment(number: ir.Value, carries: list[ir.Value]) -> list[ir.Value]:
        """The carry is the worker's place in the queue for this segment."""
        (first,), point = carries, digits_of(number, [counts[axis] for axis in counter.axes])
        grid = [*(counts[axis] for axis in others), *(at_least(count, 0) for count in counter.counts(point))]
        total = product_of(grid)
        start, step, trips, following = (_in_turn if hardware.is_gpu else _in_runs)(first, total, stride)

        def place(trip: ir.Value) -> ir.Value:
            return build.op("arith.addi", start, build.op("arith.muli", trip, step))

        def program(trip: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
            axes = [*counter.axes, *others, *range(len(counts), len(counts) + len(inner.counts))]
            indices.update(zip(axes, [*point, *digits_of(place(trip), grid)], strict=True))
            bodies.append(ir.InsertionPoint.current.block)
            return []

        build.loop(zero, tile.ExpectOp.create(trips, at_least(total, least), workers).result, one, [], program, marks)
        return [following]

    def worker(numbers: list[ir.Value]) -> None:
        build.loop(zero, product_of(counts[axis] for axis in counter.axes), one, numbers, segment, marks)

    tile.ParallelOp.create([stride], worker)
    ordered = [indices[axis] for axis in sorted(indices)]
    move_body(inner, inner.operation, ordered[len(counts) :])
    move_body(outer, end_of(bodies[0]), ordered[: len(counts)])


def _in_turn(first: ir.Value, total: ir.Value, workers: ir.Value) -> tuple[ir.Value, ...]:
    """A worker's first program, its step and its trips, and its place for the next segment.

    A GPU's workers run together, so neighbouring programs share their loads in the cache.
    """
    trips = tile.CountOp.create(build.op("arith.subi", total, first), workers).result
    beyond = build.op("arith.addi", first, build.op("arith.muli", trips, workers))
    return first, workers, trips, build.op("arith.subi", beyond, total)


def _in_runs(first: ir.Value, total: ir.Value, workers: ir.Value) -> tuple[ir.Value, ...]:
    """As `_in_turn`, with a run of neighbours for each: a CPU's workers follow each other, and own cache lines."""
    length = at_least(tile.CountOp.create(total, workers).result, 1)
    start = build.op("arith.muli", first, length)
    trips = at_least(build.op("arith.minsi", build.op("arith.subi", total, start), length), 0)
    return start, build.index(1), trips, _in_turn(first, tile.CountOp.create(total, length).result, workers)[-1]
