"""Reductions, by each of the three methods."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, prod

from tilemlir.passes.analysis.nodes import Reduce
from tilemlir.passes.cpu.lowering import loops, overlap, sinks
from tilemlir.passes.cpu.lowering.evaluator import Evaluator
from tilemlir.passes.cpu.lowering.loops import Carries, Place, Span, Stop, position_of
from tilemlir.passes.cpu.lowering.trees import Tree
from tilemlir.passes.cpu.schedule.forms import Method, Step
from tilemlir.passes.lowering import elementwise
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.combiners import choose, combine, of_all_lanes
from tilemlir.passes.lowering.compensation import Compensation, settle
from tilemlir.passes.lowering.emitter import ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position


class Reducer:
    def __init__(self, ev: Evaluator, node: Reduce, step: Step) -> None:
        assert step.reduction
        self.ev, self.emit, self.node, self.members = ev, ev.emit, node, step.members
        self.form, self.sweep, self.axes = step.reduction, step.reduction.sweep, step.reduction.axes
        self.count = len(node.results)
        self.kept = [axis for axis in range(len(node.shape)) if axis not in self.axes]
        self.spans = loops.spans_of(ev, self.sweep)
        self.across = self.sweep.lane_axis in self.axes
        self.wide = ev.own_programs or self.sweep.width > 1
        self.compensation = Compensation(self.emit, self.form.period, self.wide)

    def run(self) -> None:
        scalars = [] if self.kept else self.node.results
        elements = [elementwise.held_as(each.element) for each in scalars]
        results = loops.versioned(self.ev, self.sweep.expression, self._all_outputs, elements, self.sweep.written_out)
        self.ev.scalars.update(zip(scalars, results, strict=True))

    def _all_outputs(self, fast: bool) -> Carries:
        if not self.kept:
            return self._outputs([({}, self.ev.programs)])[0]
        lane_axis = None if self.across else self.sweep.lane_axis

        def some(outputs: list[tuple[Place, Mask]]) -> Carries:
            for (place, mask), results in zip(outputs, self._outputs(outputs), strict=True):
                self._keep(place, mask, results)
            return []

        def row(place: Place, _: Carries) -> Carries:
            if lane_axis is None:
                return some([(place, self.ev.programs)])
            if fast and self.form.method is Method.SEQUENTIAL and self.form.chunk > 1:
                return self._in_chunks(place, lane_axis)
            if self.form.side_by_side:
                return self._trees_side_by_side(place, lane_axis)

            def packets(stops: list[Stop], _: Carries) -> Carries:
                return some([({**place, lane_axis: coordinate}, mask) for coordinate, mask in stops])

            return self._along(lane_axis, self.sweep.unroll if fast else 1, packets)

        return self._nest([axis for axis in self.kept if axis != lane_axis], {}, row)

    def _outputs(self, outputs: list[tuple[Place, Mask]]) -> list[Carries]:
        if self.form.method is Method.SEQUENTIAL:
            return self._sequential(outputs)
        method = self._tree if self.form.method is Method.TREE else self._partitioned
        return [method(place, mask) for place, mask in outputs]

    def _sequential(self, outputs: list[tuple[Place, Mask]]) -> list[Carries]:
        def step(reduced: Place, carries: Carries) -> Carries:
            following = []
            for (place, mask), so_far in zip(outputs, self._split(carries), strict=True):
                taken = self._contribution(position_of({**place, **reduced}), mask)
                following += self._combine(taken, so_far) if self.form.backwards else self._combine(so_far, taken)
            return following

        seeds = [packet for place, mask in outputs for packet in self._seeds(place, mask)]
        sums = self.compensation

        def compensated(reduced: Place, carries: Carries) -> Carries:
            return sums.step(partial(self._step_number, reduced), carries, partial(step, reduced))

        return self._split(sums.end(self._nest(self.axes, {}, compensated, sums.begin(seeds), self.form.backwards)))

    def _step_number(self, place: Place, stops: Sequence[Stop] = ()) -> Packet:
        """Counts the steps over the reduced axes, as if none were ragged. `stops` are those of the innermost loop."""
        emit, number = self.emit, ZERO
        for axis in self.axes:
            if axis in place:
                number = emit.add(emit.multiply(number, index(self.node.shape[axis])), place[axis])
        if not stops:
            return number
        assert self.sweep.lane_axis is not None
        stride = self.sweep.width * self.sweep.unroll
        number = emit.multiply(number, index(ceil(self.node.shape[self.sweep.lane_axis] / stride)))
        return emit.add(number, emit.quotient(emit.extract(stops[0].coordinate, 0), stride))

    def _in_chunks(self, place: Place, lane_axis: int) -> Carries:
        """Add a few rows at a time to all the outputs, so that long rows stream. Each output keeps its order."""
        ev, emit, (axis,) = self.ev, self.emit, self.axes

        def add(rows: list[Stop] | None, _: Carries) -> Carries:
            def so_far(here: Place, mask: Mask) -> Carries:
                if rows is None:
                    return self._seeds(here, mask)
                return [ev.buffer(each).read(position_of(here), mask) for each in self.node.results]

            def packets(stops: list[Stop], _: Carries) -> Carries:
                outputs = [({**place, lane_axis: coordinate}, mask) for coordinate, mask in stops]
                totals = [so_far(*output) for output in outputs]
                for row, _mask in rows or ():
                    taken = [self._contribution(position_of(here, axis, row), mask) for here, mask in outputs]
                    totals = list(map(self._combine, totals, taken))
                for output, total in zip(outputs, totals, strict=True):
                    self._keep(*output, total)
                return []

            return self._along(lane_axis, self.sweep.unroll if rows and len(rows) > 1 else 1, packets)

        def update(change: Callable[[Packet, Callable[[], Packet]], tuple[Packet, Packet]]) -> Carries:
            """Change each output, which is an accumulator, and its total."""

            def packets(stops: list[Stop], _: Carries) -> Carries:
                for coordinate, mask in stops:
                    position = position_of(place, lane_axis, coordinate)
                    for result, level in zip(self.node.results, self.form.levels, strict=True):
                        own, totals = ev.buffer(result), ev.buffers[level]
                        accumulator, total = change(own.read(position, mask), partial(totals.read, [coordinate], mask))
                        own.write(position, accumulator, mask)
                        totals.write([coordinate], total, mask)
                return []

            return self._along(lane_axis, 1, packets) if self.form.levels else []

        def add_and_settle(rows: list[Stop], _: Carries) -> Carries:
            add(rows, [])
            if self.form.levels and len(rows) == self.form.chunk:
                is_due = self.compensation.is_due(rows[0].coordinate)
                emit.branch(is_due, lambda: update(lambda own, total: settle(emit, own, total())))
            return []

        add(None, [])
        update(lambda own, _: (own, emit.number(-0.0, own.element)))
        loops.along(ev, self.spans[axis], 1, self.form.chunk, add_and_settle)
        return update(lambda own, total: (emit.apply("arith.addf", total(), own), own))

    def _partitioned(self, place: Place, mask: Mask) -> Carries:
        emit, lane_axis, width = self.emit, self.sweep.lane_axis, self.sweep.width
        assert lane_axis is not None
        sums = self.compensation
        given = zip(self.node.identity or (), self.node.results, strict=True)
        identity = [elementwise.constant(emit, number, result.element) for number, result in given]

        def row(reduced: Place, carries: Carries) -> Carries:
            def step(stops: list[Stop], carries: Carries) -> Carries:
                partitions = self._split(carries)
                for number, (coordinate, where) in enumerate(stops):
                    taken = self._contribution(position_of(reduced, lane_axis, coordinate), where)
                    merged = self._combine(partitions[number], taken)
                    partitions[number] = (
                        choose(self.emit, where.edge, merged, partitions[number]) if width > 1 else merged
                    )
                return [packet for partition in partitions for packet in partition]

            def compensated(stops: list[Stop], carries: Carries) -> Carries:
                return sums.step(partial(self._step_number, reduced, stops), carries, partial(step, stops))

            return self._along(lane_axis, self.sweep.unroll, compensated, carries)

        outer = [axis for axis in self.axes if axis != lane_axis]
        partitions = self._split(sums.end(self._nest(outer, place, row, sums.begin(identity * self.sweep.unroll))))
        while len(partitions) > 1:
            partitions = [*partitions[2:], self._combine(*partitions[:2])]
        total = of_all_lanes(emit, partitions[0], self._combine) if width > 1 else partitions[0]
        return self._combine(self._seeds(place, mask), total)

    def _tree(self, place: Place, mask: Mask) -> Carries:
        emit, last, width = self.emit, self.axes[-1], self.sweep.width if self.across else 1
        tree, span = Tree(self.ev, self.node, self.form, width), self.spans[last]

        def write_out(row: Place, part: Span, at: Packet) -> None:
            def step(stops: list[Stop], _: Carries) -> Carries:
                for coordinate, where in stops:
                    taken = self._contribution(position_of(row, last, coordinate), where if width > 1 else mask)
                    tree.write(emit.add(at, emit.subtract(emit.extract(coordinate, 0), part.start)), taken)
                return []

            loops.along(self.ev, part, width, self.sweep.unroll, step)

        def write_row(row: Place, before: Carries) -> Carries:
            write_out(row, span, before[0])
            return [emit.add(before[0], span.stop)]

        def staged(first: Packet, count: Packet) -> None:
            spare = index(self.form.spare)
            write_out(place, Span(first, emit.add(first, count), self.form.chunk * width), spare)
            tree.climb(lambda at, _: tree.read(emit.add(spare, emit.subtract(at, first))), first, count)

        spans, count = [self.spans[axis] for axis in self.axes], span.stop
        most = prod(each.size if each.stop.constant is None else each.stop.constant for each in spans)
        if self.form.spare:
            tree.each_group(count, staged)
            root = tree.root_above(tree.read, count, most)
        elif self.form.chunk > 1:
            root = tree.root(partial(self._leaves, place, mask, width), count, most)
        else:
            (count,) = loops.nest(self.ev, self.axes[:-1], self.spans, place, write_row, [ZERO])
            root = tree.root(tree.read, count, most)
        return self._seeded(place, mask, root, count)

    def _trees_side_by_side(self, place: Place, lane_axis: int) -> Carries:
        """Each group of rows is read across all the outputs, so that long rows stream."""
        span = self.spans[self.axes[0]]

        def each_tree(visit: Callable[[Tree, Place, Mask], None]) -> Carries:
            def packets(stops: list[Stop], _: Carries) -> Carries:
                for column, mask in stops:
                    visit(Tree(self.ev, self.node, self.form, 1, (column,)), {**place, lane_axis: column}, mask)
                return []

            return self._along(lane_axis, 1, packets)

        def group(first: Packet, count: Packet) -> None:
            each_tree(lambda tree, here, mask: tree.climb(partial(self._leaves, here, mask, 1), first, count))

        def finish(tree: Tree, here: Place, mask: Mask) -> None:
            self._keep(
                here, mask, self._seeded(here, mask, tree.root_above(tree.read, span.stop, span.size), span.stop)
            )

        Tree(self.ev, self.node, self.form, 1).each_group(span.stop, group)
        return each_tree(finish)

    def _leaves(self, place: Place, mask: Mask, width: int, first: Packet, is_whole: bool) -> Carries:
        (axis,), coordinate = self.axes, self.emit.lanes(first, width)
        where = mask if is_whole else mask.below(self.emit, coordinate, self.spans[axis].stop)
        return self._contribution(position_of(place, axis, coordinate), where)

    def _seeded(self, place: Place, mask: Mask, root: Carries, count: Packet) -> Carries:
        seeds = self._seeds(place, mask)
        return choose(self.emit, self.emit.compare("sgt", count, ZERO), self._combine(seeds, root), seeds)

    def _contribution(self, position: Position, mask: Mask) -> Carries:
        overlap.prefetch_for_sweep(self.ev, self.sweep, position, mask)
        return sinks.produce(self.ev, self.members, position, mask, self.node.tiles)

    def _seeds(self, place: Place, mask: Mask) -> Carries:
        position = tuple(place[axis] for axis in self.kept)
        return [self.ev.at(each, position, mask) for each in self.node.seeds]

    def _keep(self, place: Place, mask: Mask, results: Carries) -> None:
        for value, packet in zip(self.node.results, results, strict=True):
            self.ev.buffer(value).write(position_of(place), packet, mask)

    def _combine(self, left: Carries, right: Carries) -> Carries:
        return combine(self.ev, self.node, left, right)

    def _split(self, packets: Carries) -> list[Carries]:
        return [packets[first : first + self.count] for first in range(0, len(packets), self.count)]

    def _along(self, axis: int, unroll: int, body: loops.Step, carries: Sequence[Packet] = ()) -> Carries:
        span: Span = self.spans[axis]
        return loops.along(self.ev, span, self.sweep.width, unroll, body, carries, self.wide, self.sweep.written_out)

    def _nest(
        self,
        axes: Sequence[int],
        place: Place,
        body: loops.Body,
        carries: Sequence[Packet] = (),
        backwards: bool = False,
    ) -> Carries:
        return loops.nest(self.ev, axes, self.spans, place, body, carries, self.wide, self.sweep.written_out, backwards)
