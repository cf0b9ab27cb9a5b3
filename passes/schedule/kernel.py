"""Schedules a whole kernel, sink by sink in program order."""

from collections.abc import Iterator

from tilemlir.passes.analysis.expression import Access, Expression, identity
from tilemlir.passes.analysis.graph import ELEMENT_BYTES, REDUCTIONS, WRITES, Block, Graph, Node, Value
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.lanes import Lanes, lanes_of
from tilemlir.passes.analysis.readers import Readers, is_free, is_inline
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.schedule.forms import Copy, Product, Snapshot, Step, round_up
from tilemlir.passes.schedule.overlap import plan_prefetches, plan_streaming
from tilemlir.passes.schedule.products import can_be_epilogue, plan_product
from tilemlir.passes.schedule.reductions import plan_reduction
from tilemlir.passes.schedule.sweeps import Site, natural_axis, plan_sweep
from tilemlir.plan import Plan


class Schedule:
    def __init__(self, graph: Graph, readers: Readers, hardware: Hardware, plan: Plan) -> None:
        self.graph, self.readers, self.hardware, self.plan = graph, readers, hardware, plan
        self.typical = Typical(graph)
        self.snapshots: dict[Value, Snapshot] = {}
        self.steps: dict[Node, Step] = {}
        self.sites: dict[Node | None, Site] = {}
        """For each root nest, and under None for the code outside them."""
        self.prefetched: set[Node] = set()
        self._members: dict[Node, list[Node]] = {}
        for member, leader in reversed(readers.leader.items()):
            self._members.setdefault(leader, []).append(member)
        self._done_by: dict[Node, Node] = {}
        self._schedule(graph.body, self._site(None, Lanes(hardware.packet_width)))
        if (plan.pipeline_stages or 1) > 1:
            for root, site in self.sites.items():
                self.prefetched |= plan_prefetches(site, root, self._steps_of(root))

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

    def _site(self, root: Node | None, lanes: Lanes) -> Site:
        site = self.sites[root] = Site(self.hardware, lanes, self.typical, self.snapshots, self.plan.unroll or 1)
        return site

    def _schedule(self, block: Block, site: Site) -> None:
        for node in block.nodes:
            if node.name == "tile.parallel":
                width = self.hardware.packet_width
                is_root = site is self.sites[None]
                lanes = lanes_of(self.graph, node, node.local_lanes or width, width) if is_root else site.lanes
                self._schedule(node.blocks[0], self._site(node, lanes) if is_root else site)
            elif node.name in ("scf.for", "scf.if"):
                self._control(node, site)
            elif node.name == "scf.yield":
                self._yield(node, site)
            elif node.name == "tile.print":
                self._print(node, site)
            elif node.name == "tile.mma":
                self._product(node, site)
            elif node.name in REDUCTIONS:
                self._reduction(node, site)
            elif node not in self.readers.leader and (node.name in WRITES or self._is_kept(node)):
                self._sweep(node, site)

    @staticmethod
    def _is_kept(node: Node) -> bool:
        return len(node.results) == 1 and bool(node.result.shape) and not is_inline(node.result)

    def _begin(self, node: Node, members: list[Node]) -> tuple[Step, Expression]:
        step = self.steps[node] = Step(members)
        expression = Expression(len(node.shape))
        for member in members:
            expression.run(member)
            if member.results and (reused := self._carry_to_overwrite(member.result, node)):
                self.snapshots[member.result] = reused
                expression.writes.append(Access(member.result, None, identity(expression.rank), True))
        return step, expression

    def _keep(self, step: Step, value: Value, site: Site, lane_axis: int | None) -> Snapshot:
        if value not in self.snapshots:
            self.snapshots[value] = site.snapshot(value.element, value.shape, lane_axis)
            step.allocates.append(self.snapshots[value])
        return self.snapshots[value]

    def _keep_members(self, step: Step, site: Site, lane_axis: int | None) -> None:
        for member in step.members:
            for result in member.results:
                self._keep(step, result, site, natural_axis(result.shape) if lane_axis is None else lane_axis)

    def _sweep(self, node: Node, site: Site) -> None:
        step, expression = self._begin(node, [*self._members.get(node, ()), node])
        step.sweep = plan_sweep(site, node.shape, node.lengths, expression)
        self._keep_members(step, site, step.sweep.lane_axis)
        if node in self._done_by:
            step.unless_run, step.sweep.unroll = self._done_by[node], 1
        elif self.plan.stream_stores:
            plan_streaming(site, self.graph, step)

    def _reduction(self, node: Node, site: Site) -> None:
        step, expression = self._begin(node, self._members.get(node, []))
        for operand in node.operands[: len(node.results)]:
            expression.read(operand)
        reduction = step.reduction = plan_reduction(site, node, expression, self.plan.reduction_partitions or 1)
        lane_axis = reduction.sweep.lane_axis
        self._keep_members(step, site, lane_axis)
        step.allocates += reduction.levels
        kept = [axis for axis in range(len(node.shape)) if axis not in reduction.axes]
        for result in node.results if kept else ():
            axis = kept.index(lane_axis) if lane_axis in kept else natural_axis(result.shape)
            self._keep(step, result, site, axis).mutable = reduction.chunk > 1

    def _product(self, node: Node, site: Site) -> None:
        step = self.steps[node] = Step()
        product = step.product = plan_product(site, node, self.graph.precise)
        step.allocates += [packing.snapshot for packing in (product.a, product.b) if packing]
        if reused := self._carry_to_overwrite(node.result, node):
            self.snapshots[node.result] = reused
            if site.width > 1 and not product.along_k:
                self._absorb_ends(node, product, site)
        self._keep(step, node.result, site, natural_axis(node.shape) if product.along_k else len(node.shape) - 1)

    def _absorb_ends(self, node: Node, product: Product, site: Site) -> None:
        """Let an `mma` that accumulates over a loop start from the initial tile, and do the stores that follow."""
        loop = node.block.owner
        assert loop
        number = node.block.yields.index(node.result)
        carry, initial = node.block.arguments[1 + number], loop.operands[3 + number]
        if carry is not node.operands[2] or carry.users != [node] or node.block.yields.count(node.result) > 1:
            return
        if is_free(initial):
            product.first_seed = initial
            copy = next(each for each in self.steps[loop].copies if each.target is self.snapshots[carry])
            copy.unless_run, copy.sweep.unroll = loop, 1
        sinks = [use.sink for use in self.readers.uses_of(loop.results[number])]
        if len(sinks) == 1 and len(node.result.users) == 1:
            members = [*self._members.get(sinks[0], ()), sinks[0]]
            if can_be_epilogue(site, self.readers, loop.results[number], members):
                product.epilogue, self._done_by[sinks[0]] = members, loop

    def _carry_to_overwrite(self, value: Value, sink: Node) -> Snapshot | None:
        """The snapshot of the carry that `value` replaces, if nothing needs the old tile once `sink` has passed."""
        block = value.block
        if block.owner is None or block.owner.name != "scf.for" or value not in block.yields:
            return None
        carry = block.arguments[1 + block.yields.index(value)]
        for reader, path in self.readers.uses_of(carry):
            if reader.position > sink.position or (reader is sink and path):
                return None
        return self.snapshots[carry]

    def _control(self, node: Node, site: Site) -> None:
        step = self.steps[node] = Step()
        for number, result in enumerate(node.results):
            if result.shape:
                snapshot = self._keep(step, result, site, natural_axis(result.shape))
                snapshot.mutable = True
                if node.name == "scf.for":
                    self.snapshots[node.blocks[0].arguments[1 + number]] = snapshot
                    step.copies.append(self._copy(node.operands[3 + number], result, site))
        for block in node.blocks:
            self._schedule(block, site)

    def _yield(self, node: Node, site: Site) -> None:
        owner = node.block.owner
        assert owner
        step = self.steps[node] = Step()
        last = []
        for value, result in zip(node.operands, owner.results, strict=True):
            if not result.shape or self.snapshots.get(value) is self.snapshots[result]:
                continue
            copy = self._copy(value, result, site)
            if value in node.block.arguments:
                # Carries that trade places go through a spare snapshot, before any of them is overwritten.
                spare = site.snapshot(value.element, value.shape, copy.target.lane_axis)
                step.allocates.append(spare)
                step.copies.append(Copy(value, spare, copy.sweep))
                copy = Copy(spare, copy.target, copy.sweep)
            last.append(copy)
        step.copies += last

    def _copy(self, source: Value, target: Value, site: Site) -> Copy:
        expression = Expression(len(source.shape))
        expression.read(source)
        expression.writes.append(Access(target, None, identity(expression.rank), True))
        lengths = tuple(own or other for own, other in zip(source.lengths, target.lengths, strict=True))
        return Copy(source, self.snapshots[target], plan_sweep(site, source.shape, lengths, expression))

    def _print(self, node: Node, site: Site) -> None:
        values = node.operands[: sum(tuple(node.attribute("operandSegmentSizes"))[:-1])]
        size = sum(8 * len(each.shape) + round_up(each.size * ELEMENT_BYTES[each.element], 8) for each in values)
        self.steps[node] = Step(allocates=[Snapshot("i8", (1,), 0, max(8, size), mutable=True)])
