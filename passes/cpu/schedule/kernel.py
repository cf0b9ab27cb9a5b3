"""Schedules a whole kernel, sink by sink in program order."""

from collections.abc import Iterator

from tilemlir.passes.analysis.expression import Access, Expression, identity
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.nodes import Block, For, If, Mma, Node, Parallel, Print, Reduce, Sort, Value, Write, Yield
from tilemlir.passes.analysis.readers import Readers, is_free
from tilemlir.passes.analysis.sizes import natural_axis
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.cpu.schedule.epilogues import can_be_epilogue, can_finish
from tilemlir.passes.cpu.schedule.forms import Copy, Product, Snapshot, Step
from tilemlir.passes.cpu.schedule.lanes import Lanes, lanes_of
from tilemlir.passes.cpu.schedule.overlap import panel_loads, plan_prefetches, plan_streaming
from tilemlir.passes.cpu.schedule.patterns import is_computed
from tilemlir.passes.cpu.schedule.products import plan_product
from tilemlir.passes.cpu.schedule.reductions import plan_reduction
from tilemlir.passes.cpu.schedule.sorts import sort_snapshots
from tilemlir.passes.cpu.schedule.sweeps import Context, plan_sweep
from tilemlir.passes.lowering.prints import record_bytes
from tilemlir.plan import Plan


class Schedule:
    def __init__(self, graph: Graph, readers: Readers, hardware: Hardware, plan: Plan) -> None:
        self.graph, self.readers, self.hardware, self.plan = graph, readers, hardware, plan
        self.typical = Typical(graph)
        self.snapshots: dict[Value, Snapshot] = {}
        self.steps: dict[Node, Step] = {}
        self.contexts: dict[Node | None, Context] = {}
        """For each root nest, and under None for the code outside them."""
        self.prefetched: set[Node] = set()
        self.in_panels: set[Node] = set()
        """The loads that each fetch ahead along their panels."""
        self._members: dict[Node, list[Node]] = {}
        for member, leader in reversed(readers.leader.items()):
            self._members.setdefault(leader, []).append(member)
        self._shared: dict[Value, Value] = {}
        """The results of inner loops and branches that live in the snapshot of a carry."""
        self._done_by: dict[Node, Node] = {}
        self._schedule(graph.body, self._context(None, Lanes(hardware.packet_width)))
        if (plan.pipeline_stages or 1) > 1:
            for root, context in self.contexts.items():
                self.prefetched |= plan_prefetches(context, root, self._steps_of(root))
                self.in_panels |= panel_loads(context, self._steps_of(root))
            self.prefetched |= self.in_panels

    def allocations(self, root: Node | None) -> Iterator[Snapshot]:
        """The snapshots that one packet of a root nest allocates, or the code outside all of them."""
        for step in self._steps_of(root).values():
            yield from step.allocates

    def _steps_of(self, root: Node | None) -> dict[Node, Step]:
        nests = [root] if root else self.graph.roots
        return {
            node: step
            for node, step in self.steps.items()
            if any(nest.position < node.position <= nest.end for nest in nests) == (root is not None)
        }

    def _context(self, root: Node | None, lanes: Lanes) -> Context:
        context = self.contexts[root] = Context(
            self.hardware, lanes, self.typical, self.snapshots, self.plan.unroll or 1
        )
        return context

    def _schedule(self, block: Block, context: Context) -> None:
        for node in block.nodes:
            if isinstance(node, Parallel):
                width = self.hardware.packet_width
                is_root = context is self.contexts[None]
                lanes = lanes_of(self.graph, node, node.local_lanes or width, width) if is_root else context.lanes
                self._schedule(node.blocks[0], self._context(node, lanes) if is_root else context)
            elif isinstance(node, For | If):
                self._control(node, context)
            elif isinstance(node, Yield):
                self._yield(node, context)
            elif isinstance(node, Print):
                self.steps[node] = Step(allocates=[Snapshot("i8", (1,), 0, record_bytes(node), mutable=True)])
            elif isinstance(node, Mma):
                self._product(node, context)
            elif isinstance(node, Reduce):
                self._reduction(node, context)
            elif isinstance(node, Sort):
                step = self.steps[node] = Step(allocates=sort_snapshots(node))
                self._keep(step, node.result, context, len(node.shape) - 1).mutable = True
                step.copies.append(self._copy(node.keys, node.result, context))
            elif node not in self.readers.leader and (isinstance(node, Write) or self._is_kept(node)):
                self._sweep(node, context)

    @staticmethod
    def _is_kept(node: Node) -> bool:
        return len(node.results) == 1 and bool(node.result.shape) and not is_computed(node.result)

    def _begin(self, node: Node, members: list[Node]) -> tuple[Step, Expression]:
        step = self.steps[node] = Step(members)
        expression = Expression(len(node.shape), is_computed)
        for member in members:
            expression.run(member)
            if member.results and (reused := self._carry_to_overwrite(member.result, node)):
                self.snapshots[member.result] = reused
                expression.writes.append(Access(member.result, None, identity(expression.rank), True))
        return step, expression

    def _keep(self, step: Step, value: Value, context: Context, lane_axis: int | None) -> Snapshot:
        if value not in self.snapshots:
            self.snapshots[value] = context.snapshot(value.element, value.shape, lane_axis)
            step.allocates.append(self.snapshots[value])
        return self.snapshots[value]

    def _keep_members(self, step: Step, context: Context, lane_axis: int | None) -> None:
        for member in step.members:
            for result in member.results:
                self._keep(step, result, context, natural_axis(result.shape) if lane_axis is None else lane_axis)

    def _sweep(self, node: Node, context: Context) -> None:
        step, expression = self._begin(node, [*self._members.get(node, ()), node])
        step.sweep = plan_sweep(context, node.shape, node.lengths, expression, step.members)
        self._keep_members(step, context, step.sweep.lane_axis)
        if node in self._done_by:
            step.unless_run, step.sweep.unroll = self._done_by[node], 1
        elif (source := self._product_to_finish(node, step, context)) is not None:
            step.finishes = source
        elif self.plan.stream_stores:
            plan_streaming(context, self.graph, step)

    def _product_to_finish(self, node: Node, step: Step, context: Context) -> Mma | None:
        """A product that is scaled, or added to a carry, then never passes through memory."""
        assert step.sweep
        for source in (each.source.node for each in step.sweep.expression.reads if step.members == [node]):
            if (
                not isinstance(source, Mma)
                or self.snapshots[source.result] not in (own := self.steps[source]).allocates
            ):
                continue
            if own.product and can_finish(context, self.readers, source, own.product, node, step.sweep):
                own.product.reader = node
                own.allocates.remove(self.snapshots[source.result])
                return source
        return None

    def _reduction(self, node: Reduce, context: Context) -> None:
        step, expression = self._begin(node, self._members.get(node, []))
        for operand in node.tiles:
            expression.read(operand)
        reduction = step.reduction = plan_reduction(context, node, expression, self.plan.reduction_partitions or 1)
        lane_axis = reduction.sweep.lane_axis
        self._keep_members(step, context, lane_axis)
        step.allocates += reduction.levels
        kept = [axis for axis in range(len(node.shape)) if axis not in reduction.axes]
        for result in node.results if kept else ():
            axis = kept.index(lane_axis) if lane_axis in kept else natural_axis(result.shape)
            self._keep(step, result, context, axis).mutable = reduction.chunk > 1

    def _product(self, node: Mma, context: Context) -> None:
        step = self.steps[node] = Step()
        product = step.product = plan_product(context, node, self.graph.precise)
        step.allocates += product.snapshots
        if reused := self._carry_to_overwrite(node.result, node):
            self.snapshots[node.result] = reused
            if context.width > 1 and not product.along_k and isinstance(node.block.owner, For):
                self._absorb_ends(node, product, context)
        self._keep(step, node.result, context, natural_axis(node.shape) if product.along_k else len(node.shape) - 1)

    def _absorb_ends(self, node: Mma, product: Product, context: Context) -> None:
        """Let an `mma` that accumulates over a loop start from the initial tile, and do the stores that follow."""
        loop = node.block.owner
        assert isinstance(loop, For)
        if loop.until is not None:
            return  # No trip knows that it is the last.
        number = node.block.yields.index(node.result)
        carry, initial = loop.carries[number], loop.initial[number]
        if carry is not node.accumulator or carry.users != [node] or node.block.yields.count(node.result) > 1:
            return
        if is_free(initial):
            product.first_seed = initial
            copy = next(each for each in self.steps[loop].copies if each.target is self.snapshots[carry])
            copy.unless_run, copy.sweep.unroll = loop, 1
        sinks = [use.sink for use in self.readers.uses_of(loop.results[number])]
        if len(sinks) == 1 and len(node.result.users) == 1:
            members = [*self._members.get(sinks[0], ()), sinks[0]]
            if can_be_epilogue(context, self.readers, loop.results[number], members):
                product.epilogue, self._done_by[sinks[0]] = members, loop

    def _replaced_carry(self, value: Value) -> Value | None:
        """The carry whose snapshot a value is yielded into: by a loop, or by a branch that shares that snapshot."""
        block = value.block
        if not isinstance(block.owner, For | If) or value not in block.yields:
            return None
        number = block.yields.index(value)
        return (
            block.owner.carries[number]
            if isinstance(block.owner, For)
            else self._shared.get(block.owner.results[number])
        )

    def _carry_to_overwrite(self, value: Value, sink: Node) -> Snapshot | None:
        """The snapshot of the carry that `value` replaces, if nothing needs the old tile once `sink` has passed."""
        if (carry := self._replaced_carry(value)) is None:
            return None
        for reader, path in self.readers.uses_of(carry):
            if (reader.position > sink.position and not _are_exclusive(sink, reader)) or (reader is sink and path):
                return None
        return self.snapshots[carry]

    def _shares_carry(self, node: Node, number: int) -> bool:
        """Whether a result of an inner loop or a branch can live in the snapshot of the carry that it replaces."""
        result = node.results[number]
        if (carry := self._replaced_carry(result)) is None:
            return False
        if isinstance(node, For):
            return node.initial[number] is carry and self._carry_to_overwrite(result, node) is not None
        others = [each for block in node.blocks for at, each in enumerate(block.yields) if at != number]
        return carry not in others and all(use.sink.position <= node.end for use in self.readers.uses_of(carry))

    def _control(self, node: Node, context: Context) -> None:
        step = self.steps[node] = Step()
        for number, result in enumerate(node.results):
            if not result.shape:
                continue
            if (is_shared := self._shares_carry(node, number)) and (carry := self._replaced_carry(result)):
                self._shared[result], self.snapshots[result] = carry, self.snapshots[carry]
            snapshot = self._keep(step, result, context, natural_axis(result.shape))
            snapshot.mutable = True
            if isinstance(node, For):
                self.snapshots[node.carries[number]] = snapshot
                step.copies += [] if is_shared else [self._copy(node.initial[number], result, context)]
        for block in node.blocks:
            self._schedule(block, context)

    def _yield(self, node: Node, context: Context) -> None:
        owner = node.block.owner
        assert owner
        step = self.steps[node] = Step()
        last = []
        for value, result in zip(node.operands, owner.results, strict=True):
            if not result.shape or self.snapshots.get(value) is self.snapshots[result]:
                continue
            copy = self._copy(value, result, context)
            if value in node.block.arguments:
                # Carries that trade places go through a spare snapshot, before any of them is overwritten.
                spare = context.snapshot(value.element, value.shape, copy.target.lane_axis)
                step.allocates.append(spare)
                step.copies.append(Copy(value, spare, copy.sweep))
                copy = Copy(spare, copy.target, copy.sweep)
            last.append(copy)
        step.copies += last

    def _copy(self, source: Value, target: Value, context: Context) -> Copy:
        expression = Expression(len(source.shape), is_computed)
        expression.read(source)
        expression.writes.append(Access(target, None, identity(expression.rank), True))
        lengths = tuple(own or other for own, other in zip(source.lengths, target.lengths, strict=True))
        return Copy(source, self.snapshots[target], plan_sweep(context, source.shape, lengths, expression, [source]))


def _are_exclusive(first: Node, second: Node) -> bool:
    """Whether they stand in the two arms of one branch."""
    around = next((each for each in first.ancestors() if each.holds(second)), None)
    return isinstance(around, If) and (first.position <= around.blocks[0].nodes[-1].position < second.position)
