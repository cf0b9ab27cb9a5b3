"""Schedules a whole kernel, sink by sink in program order."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from math import ceil

from tilemlir.passes.analysis.dependence import uneven_roots
from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.nodes import (
    Atomic,
    Block,
    Count,
    Elementwise,
    For,
    If,
    Load,
    Mma,
    Node,
    Parallel,
    Print,
    Range,
    Reduce,
    Reindex,
    Sort,
    Value,
    Write,
    Yield,
)
from tilemlir.passes.analysis.operations import DIVISIONS
from tilemlir.passes.analysis.readers import Readers, is_free, is_inline, is_invariant, is_run_by_host
from tilemlir.passes.analysis.sizes import natural_axis
from tilemlir.passes.gpu.schedule.accesses import Reading
from tilemlir.passes.gpu.schedule.accuracy import rough_exponentials
from tilemlir.passes.gpu.schedule.context import Context, Homes
from tilemlir.passes.gpu.schedule.forms import (
    WARPGROUP_LANES,
    Copy,
    PipelinedLoad,
    Route,
    Snapshot,
    Step,
)
from tilemlir.passes.gpu.schedule.late_products import plan_late_products
from tilemlir.passes.gpu.schedule.layout import Layout
from tilemlir.passes.gpu.schedule.ping_pong import plan_ping_pongs
from tilemlir.passes.gpu.schedule.pipelining import Reach, group_stage_buffers, plan_pipelined_loads
from tilemlir.passes.gpu.schedule.products import plan_product
from tilemlir.passes.gpu.schedule.reductions import plan_early_loads, plan_reduction
from tilemlir.passes.gpu.schedule.routes import loop_around
from tilemlir.passes.gpu.schedule.shared_memory import place_snapshots
from tilemlir.passes.gpu.schedule.sorts import plan_sort
from tilemlir.passes.gpu.schedule.staged_stores import plan_staged_store
from tilemlir.passes.gpu.schedule.units import choose_unit
from tilemlir.passes.lowering.prints import record_bytes
from tilemlir.plan import Plan

_ATTEMPTS = 4
_USUAL_BLOCK = 128
_OUTPUTS_OF_A_SMALL_BLOCK = 64
_RESERVED_BYTES = 1024
# A multiprocessor deals its packets out to schedulers, each with this many registers for a lane of all its packets.
_SCHEDULERS, _REGISTERS_OF_A_SCHEDULER = 4, 512


def schedule_kernel(graph: Graph, readers: Readers, hardware: Hardware, plan: Plan) -> "Schedule":
    """Changes the graph's marks. Where shared memory is short, fewer loads are pipelined."""
    marks, routes = [node.fuse for node in graph.nodes], dict[Node, Route | str]()
    wanted: dict[Value, Layout] = {}
    for reach in Reach:
        for node, mark in zip(graph.nodes, marks, strict=True):
            node.fuse = mark
        # A loop's carries are laid out before its body is seen, so each attempt starts from what the last one wanted.
        for _ in range(_ATTEMPTS):
            schedule = Schedule(graph, readers, hardware, plan, wanted, reach, routes)
            if schedule.homes.wanted.keys() == wanted.keys():
                break
            wanted = _along_carries(graph, schedule.homes.wanted)
        loads = (each for context in schedule.contexts.values() for each in context.pipelined.values())
        if max(schedule.shared_bytes.values()) <= hardware.shared_bytes or all(
            each.term_axes and each.node.result.itemsize == 2 for each in loads
        ):
            break
    return schedule


def _along_carries(graph: Graph, wanted: dict[Value, Layout]) -> dict[Value, Layout]:
    """A tile that passes through nested loops and branches had better have one layout in all of them."""
    links: list[Sequence[Value]] = []
    for node in graph.nodes:
        if isinstance(node, For | If):
            own = (node.initial, node.carries) if isinstance(node, For) else ()
            links += zip(node.results, *own, *(block.yields for block in node.blocks), strict=True)
    for link in (*links, *reversed(links), *links):
        if layout := next(filter(None, map(wanted.get, link)), None):
            wanted = dict.fromkeys(link, layout) | wanted
    return wanted


def usual_block(lanes: int, hardware: Hardware) -> int:
    return lanes if lanes > hardware.packet_width else min(_USUAL_BLOCK, hardware.block_lanes)


class Schedule:
    def __init__(
        self,
        graph: Graph,
        readers: Readers,
        hardware: Hardware,
        plan: Plan,
        wanted: Mapping[Value, Layout],
        reach: Reach,
        routes: dict[Node, Route | str],
    ) -> None:
        self.graph, self.readers, self.hardware, self.plan = graph, readers, hardware, plan
        self.block_lanes = plan.block_size or usual_block(
            max([1, *(root.local_lanes or 1 for root in graph.roots)]), hardware
        )
        self.homes = Homes(wanted=dict(wanted))
        self.steps: dict[Node, Step] = {}
        self.contexts: dict[Node | None, Context] = {}
        """For each root nest, and under None for the code outside them."""
        outside = self._context(None)
        for context in (outside, *map(self._context, graph.roots)):
            context.units = {
                each: choose_unit(context, each, plan) for each in graph.all(Mma) if each.root is context.root
            }
            if context.root and context.units and hardware.async_copies and (plan.pipeline_stages or 1) > 1:
                plan_pipelined_loads(context, plan.pipeline_stages or 1, reach, routes)
            _inline_positions(context, readers)
        self._members: dict[Node, list[Node]] = {}
        for member, leader in reversed(readers.leader.items()):
            self._members.setdefault(leader, []).extend([member] * (member.fuse == "join"))
        self._schedule(graph.body, outside)
        for context in (self.contexts[root] for root in graph.roots):
            plan_early_loads(context, self.steps)
            group_stage_buffers(context)
            plan_ping_pongs(context, self.steps)
        self.shared_bytes = {root: self._share(context) for root, context in self.contexts.items()}
        """Of one block."""
        for context in (each for each in self.contexts.values() if each.pipelined):
            plan_late_products(context, self.steps, self.most_registers(context))
        made = {tile for step in self.steps.values() if step.sweep for node in step.members for tile in node.results}
        self.homes.held -= made - self.homes.found
        has_tma = any(context.has_producer for context in self.contexts.values())
        wanted_lanes = (
            WARPGROUP_LANES
            if self.block_lanes > WARPGROUP_LANES and (not has_tma or self.resident_blocks == 1)
            else hardware.packet_width
        )
        self.producer_lanes = wanted_lanes * has_tma
        """The producer's threads, beyond `block_lanes`. `setmaxnreg` gives up the registers of whole warpgroups."""

    @cached_property
    def resident_blocks(self) -> int:
        """How many blocks of a persistent kernel a multiprocessor gets."""
        products = {node: step.product for node, step in self.steps.items() if step.product}
        outputs = [each.sweep.layout.elements * (1 + bool(each.promotions(node))) for node, each in products.items()]
        if self.block_lanes > WARPGROUP_LANES:  # A lane would have only 96 registers.
            carried = {each for loop in self.graph.all(For) for each in loop.body.yields if each.node not in products}
            outputs = [
                2 * max(outputs),
                sum(outputs) + sum(self.homes.layouts[each].elements for each in carried if each.shape[1:]),
            ]
        fits = 2 * max(self.shared_bytes.values()) + _RESERVED_BYTES <= self.hardware.shared_bytes
        return 2 if fits and max(outputs) <= _OUTPUTS_OF_A_SMALL_BLOCK else 1

    @staticmethod
    def producer_registers(context: Context) -> int:
        """What a lane of the producer's warpgroup keeps. One that follows tables or offsets would spill with fewer."""
        values = (
            value for each in context.pipelined.values() if each.is_tma for value in each.route.for_producer or ()
        )
        return 56 if any(isinstance(each.node, Load) for each in values) else 40

    def most_registers(self, context: Context) -> int:
        """The most that a lane which multiplies can have."""
        blocks = self.resident_blocks if context.has_producer else 1
        if context.has_producer and self.block_lanes > WARPGROUP_LANES and blocks == 1:
            return (_REGISTERS_OF_A_SCHEDULER - self.producer_registers(context)) // 16 * 8
        packets = blocks * (self.block_lanes // self.hardware.packet_width + context.has_producer)
        return min(self.hardware.registers, _REGISTERS_OF_A_SCHEDULER // ceil(packets / _SCHEDULERS) // 8 * 8)

    @cached_property
    def rough(self) -> set[Node]:
        """The exponentials that the hardware approximates, whatever the rest of the kernel's math is."""
        return {node for each in self.contexts.values() for node in rough_exponentials(self.graph, each.units)}

    @property
    def is_clustered(self) -> bool:
        return (self.plan.cluster_size or 1) > 1

    def refusal(self) -> str | None:
        if (size := max(self.shared_bytes.values())) > self.hardware.shared_bytes:
            return f"a block needs {size} bytes of shared memory, and the target has {self.hardware.shared_bytes}"
        if self.is_clustered and not self._may_cluster():
            return "cluster_size=2 needs one root nest, whose programs copy tiles equally often and read no output"
        return None

    def _may_cluster(self) -> bool:
        """The two blocks of a cluster go in step, and where the programs are odd in number both run the last."""
        graph = self.graph
        if (
            len(graph.roots) != 1
            or (self.plan.pipeline_splits or 1) > 1
            or any(isinstance(node, Atomic | Print) for node in graph.nodes)
        ):
            return False
        (root,) = graph.roots
        context = self.contexts[root]
        # The producer follows both blocks' programs, so nothing may steer them apart.
        owners = [each.block.owner for each in context.stage_buffers]
        is_flat = all(each is root or (isinstance(each, For) and each.block is root.body) for each in owners)
        values = (
            value for each in context.pipelined.values() if each.is_tma for value in each.route.for_producer or ()
        )
        is_straight = all(
            not value.node.blocks if value.node else value is value.block.arguments[0] for value in values
        )
        is_even = bool(owners) and is_flat and is_straight and root not in uneven_roots(graph)
        return is_even and all(is_invariant(graph, load) for load in graph.all(Load))

    def _context(self, root: Parallel | None) -> Context:
        lanes = self.block_lanes
        # A print has one record a block, and more lanes than a packet's can only wait for the whole block.
        if root and not any(isinstance(node, Print) for node in self.graph.inside(root)):
            wanted = root.local_lanes or self.hardware.packet_width
            lanes = wanted if wanted <= self.hardware.packet_width else lanes
        run = 1 << (self.plan.unroll or 4).bit_length() - 1
        context = Context(
            self.graph,
            self.hardware,
            self.homes,
            root,
            lanes,
            self.block_lanes // lanes,
            run,
            self._may_specialise(lanes),
        )
        self.contexts[root] = context
        return context

    def _may_specialise(self, lanes: int) -> bool:
        """All lanes of a block run the code outside the roots, so none of it may tell them apart."""
        if not self.hardware.has_tma or lanes not in (WARPGROUP_LANES, 2 * WARPGROUP_LANES):
            return False
        outside = [
            node for node in self.graph.nodes if not any(each in self.graph.roots for each in (node, *node.ancestors()))
        ]
        loads = [node for node in outside if isinstance(node, Load)]
        controls = [node for node in outside if node.blocks]
        if loads and not (all(map(is_run_by_host, controls)) and all(is_invariant(self.graph, each) for each in loads)):
            return False
        return not any(
            isinstance(node, Write | Print) or any(each.shape for each in (*node.operands, *node.results))
            for node in outside
            if not (len(node.results) == 1 and is_inline(node.result))
        )

    def _share(self, context: Context) -> int:
        """Where shared memory is short, outer loads give up their second stage, and then stores are not staged."""
        outside = sum(each.size_in_bytes for each in self.contexts[None].snapshots if each.must_be_shared)
        place = partial(place_snapshots, context, outside if context.root else 0)
        size, staged = (
            place(),
            [node for node, step in self.steps.items() if step.staged_stores and node.root is context.root],
        )

        def misfits() -> list[Node]:
            return [
                node for node in staged if not all(each.snapshot.is_shared for each in self.steps[node].staged_stores)
            ]

        if context.root and context.units and (size > self.hardware.shared_bytes or misfits()):
            for buffers in (each for each in context.stage_buffers if each.loads[0].is_outer):
                buffers.set_stages(1)
            place()
            for context.node in misfits():
                for each in self.steps[context.node].staged_stores:
                    context.snapshots.remove(each.snapshot)
                self._sweep(context.node, context, may_stage=False)
            size = place()
        return size

    def _schedule(self, block: Block, context: Context) -> None:
        for node in block.nodes:
            context.node = node
            if isinstance(node, Parallel):
                self._schedule(node.blocks[0], context if context.root else self.contexts[node])
            elif pipelined := context.pipelined.get(node):
                self._pipelined(pipelined, context)
            elif isinstance(node, For | If):
                self._control(node, context)
            elif isinstance(node, Yield):
                assert block.owner
                self.steps[node] = Step(
                    copies=self._copies(node.operands, block.owner.results, context, block.arguments)
                )
            elif isinstance(node, Print):
                self._print(node, context)
            elif isinstance(node, Mma):
                product = plan_product(context, node, self.steps)
                self.steps[node] = Step(product=product)
                context.define(node.result, product.sweep.layout)
            elif isinstance(node, Reduce):
                self._reduction(node, context)
            elif isinstance(node, Sort):
                self.steps[node] = plan_sort(context, node)
            elif not (node.fuse == "join" and node in self.readers.leader) and self._is_sink(node):
                self._sweep(node, context)

    def _pipelined(self, pipelined: PipelinedLoad, context: Context) -> None:
        """The threads that copy read the indices from snapshots, since they visit other positions than a reader."""
        sweep, loop = pipelined.sweep, loop_around(pipelined.node)
        for index in pipelined.node.indices:
            sweep.expression.read(index, None, False)
        if not pipelined.is_tma and loop:
            pipelined.sweep = context.sweep(sweep.shape, sweep.lengths, sweep.expression, sweep.layout)
            pipelined.snapshot.life = loop.position, loop.end
        if loop and not pipelined.is_outer:
            self.steps[loop].loads.append(pipelined)

    @staticmethod
    def _is_sink(node: Node) -> bool:
        if isinstance(node, Write) or len(node.results) != 1:
            return isinstance(node, Write)
        if node.result.shape:
            return not is_inline(node.result)
        return isinstance(node, Load) or any(each.shape for each in node.operands)

    @staticmethod
    def _reading(node: Node, members: Sequence[Node]) -> Expression:
        reading = Reading(len(node.shape))
        for member in members:
            reading.run(member)
        return reading

    def _sweep(self, node: Node, context: Context, may_stage: bool = True) -> None:
        step = self.steps[node] = Step([*self._members.get(node, ()), node])
        reading, tiles = self._reading(node, step.members), [each for member in step.members for each in member.results]
        layout = context.layout_for(node.shape, reading, tiles)
        stores = [access for access in reading.writes if access.node and may_stage]
        step.staged_stores = list(
            filter(None, (plan_staged_store(context, each.node, each, layout) for each in stores if each.node))
        )
        if step.staged_stores:
            # The lanes that write evaluate the mask and the indices.
            staged_nodes = [staged.store for staged in step.staged_stores]
            reading = Reading(len(node.shape))
            for member in step.members:
                reading.read(member.operands[1]) if member in staged_nodes else reading.run(member)
        step.sweep = context.sweep(node.shape, node.lengths, reading, layout)
        for tile in tiles if node.shape else ():
            context.define(tile, layout)

    def _reduction(self, node: Reduce, context: Context) -> None:
        step = self.steps[node] = Step(self._members.get(node, []))
        reading = self._reading(node, step.members)
        for operand in node.tiles:
            reading.read(operand)
        step.reduction = plan_reduction(context, node, reading)
        for member in step.members:
            context.define(member.result, step.reduction.sweep.layout)
        for result in node.results if node.result.shape else ():
            context.define(result, step.reduction.results.layout)

    def _control(self, node: Node, context: Context) -> None:
        step = self.steps[node] = Step()
        carries = node.carries if isinstance(node, For) else node.results
        for result, carry in zip(node.results, carries, strict=True):
            if result.shape:
                wanted = self.homes.wanted.get(result, self.homes.wanted.get(carry)) if context.root else None
                chosen = wanted or context.blocked(result.shape, natural_axis(result.shape), Reading(0))
                context.define(result, chosen)
                if result in self.homes.snapshots:
                    self.homes.snapshots[carry] = self.homes.snapshots[result]
                context.define(carry, chosen)
        if isinstance(node, For):
            step.copies = self._copies(node.initial, node.results, context, ())
        for block in node.blocks:
            self._schedule(block, context)
            for value, result in zip(block.yields, node.results, strict=True):
                layout = self.homes.layouts.get(value)
                if layout and value in self.homes.held and (layout.is_fixed or isinstance(value.node, Mma)):
                    self.homes.wanted.setdefault(result, layout)
        step.copies_in_product = _can_hide_copies(node, step, self.steps)
        step.peeled = (
            _range_to_peel(node, self.steps) if step.loads and isinstance(node, For) and node.until is None else None
        )

    def _copies(
        self, sources: Sequence[Value], targets: Sequence[Value], context: Context, carries: Sequence[Value]
    ) -> list[Copy]:
        copies = []
        for source, target in zip(sources, targets, strict=True):
            if target.shape:
                reading = Reading(len(source.shape))
                reading.read(source)
                lengths = tuple(own or other for own, other in zip(source.lengths, target.lengths, strict=True))
                copy = Copy(source, context.sweep(source.shape, lengths, reading, self.homes.layouts[target]))
                if source in carries and not self.homes.held & {source, target}:
                    # Carries that trade places go through a spare snapshot, before any of them is overwritten.
                    copy.spare = context.allocate(
                        Snapshot.plain(source.element, source.shape, copy.sweep.layout.lane_axis)
                    )
                copies.append(copy)
        return copies

    def _print(self, node: Print, context: Context) -> None:
        step = self.steps[node] = Step(record=context.allocate(Snapshot("i8", (1,), 0, record_bytes(node))))
        reading = Reading(0)
        for value in node.values:
            reading.read(value, ((),) * len(value.shape), False)
        step.sweep = context.sweep((), (), reading, Layout((), None))


def _inline_positions(context: Context, readers: Readers) -> None:
    """Beside atoms, a trip's positions are one number and constants, and what follows from them alone mostly folds.

    A mask that compares them is then known for what it is, and can be skipped.
    """
    found: set[Value] = set()

    def is_at_hand(tile: Value, user: Node) -> bool:
        is_spread = isinstance(user, Reindex) and len(tile.shape) < len(user.shape)
        return not tile.shape or tile in found or is_free(tile) or is_spread

    for loop in filter(None, {loop_around(node) for node, unit in context.units.items() if unit.atom}):
        for node in (each for each in context.graph.inside(loop) if isinstance(each, Elementwise | Reindex)):
            is_cheap = node.result.element[0] == "i" and node.name not in DIVISIONS and node.fuse != "join"
            is_cheap &= all(each.element[0] == "i" and is_at_hand(each, node) for each in node.operands)
            if node.shape and is_cheap and readers.may_inline(node):
                node.fuse = "inline"
                found.add(node.result)


def _can_hide_copies(loop: Node, step: Step, steps: Mapping[Node, Step]) -> bool:
    """Whether a trip begins with a wgmma or a long run of a warp's atoms, beside which the copies cost nothing."""
    if all(each.is_tma for each in step.loads):
        return False
    product = next(steps[node] for node in loop.blocks[0].nodes if node in steps).product
    if not product or not product.atom:
        return False
    return product.is_wgmma or product.sweep.layout.elements >= _OUTPUTS_OF_A_SMALL_BLOCK


def _range_to_peel(loop: Node, steps: Mapping[Node, Step]) -> Node | None:
    """That of a loop over all the tiles of an extent, if a reduction or a computed operand would have to mask it."""
    body, count = loop.blocks[0], loop.operands[1].node
    masked = {length for node in body.nodes if isinstance(node, Reduce) for length in node.lengths}
    products = (step.product for node in body.nodes if (step := steps.get(node)) and step.product)
    masked |= {
        each.a.sweep.lengths[-1] for each in products if each.atom and not (each.a.is_placed and each.b.is_placed)
    }
    for node in body.arguments[0].users:
        if isinstance(count, Count) and isinstance(node, Range) and node.length in masked:
            return node if node.operands[:2] == count.operands and node.block is body else None
    return None
