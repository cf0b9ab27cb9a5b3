"""Schedules a whole kernel, sink by sink in program order."""

from collections.abc import Mapping, Sequence

from tilemlir.passes.analysis.dependence import uneven_roots
from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.graph import ELEMENT_BYTES, REDUCTIONS, WRITES, Block, Graph, Node, Value
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.readers import Readers, is_inline
from tilemlir.passes.gpu.schedule.accesses import Reading, is_invariant
from tilemlir.passes.gpu.schedule.batons import plan_baton
from tilemlir.passes.gpu.schedule.forms import GROUP_LANES, Copy, Snapshot, Step
from tilemlir.passes.gpu.schedule.layout import Layout
from tilemlir.passes.gpu.schedule.products import plan_product
from tilemlir.passes.gpu.schedule.reductions import plan_early_loads, plan_reduction
from tilemlir.passes.gpu.schedule.site import Homes, Site
from tilemlir.passes.gpu.schedule.stores import plan_relay
from tilemlir.passes.schedule.forms import round_up
from tilemlir.passes.schedule.sweeps import natural_axis
from tilemlir.plan import Plan

_ATTEMPTS = 4
_USUAL_BLOCK = 128
_SHARED_ALIGNMENT = 128
_OUTPUTS_OF_A_SMALL_BLOCK = 64
_RESERVED_BYTES = 1024


def schedule_kernel(graph: Graph, readers: Readers, hardware: Hardware, plan: Plan) -> "Schedule":
    """A loop's carries are laid out before its body is seen, so each attempt starts from what the last one wanted."""
    wanted: dict[Value, Layout] = {}
    for _ in range(_ATTEMPTS):
        schedule = Schedule(graph, readers, hardware, plan, wanted)
        if schedule.homes.wanted.keys() == wanted.keys():
            break
        wanted = schedule.homes.wanted
    return schedule


def usual_block(lanes: int, hardware: Hardware) -> int:
    return lanes if lanes > hardware.packet_width else min(_USUAL_BLOCK, hardware.block_lanes)


class Schedule:
    def __init__(
        self, graph: Graph, readers: Readers, hardware: Hardware, plan: Plan, wanted: Mapping[Value, Layout]
    ) -> None:
        self.graph, self.readers, self.hardware, self.plan = graph, readers, hardware, plan
        self.block_lanes = plan.block_size or usual_block(
            max([1, *(root.local_lanes or 1 for root in graph.roots)]), hardware
        )
        self.homes = Homes(wanted=dict(wanted))
        self.steps: dict[Node, Step] = {}
        self.sites: dict[Node | None, Site] = {}
        """For each root nest, and under None for the code outside them."""
        self._members: dict[Node, list[Node]] = {}
        for member, leader in reversed(readers.leader.items()):
            self._members.setdefault(leader, []).append(member)
        self._schedule(graph.body, self._site(None))
        for root in graph.roots:
            plan_early_loads(self.sites[root], self.steps)
            for loop in self.ring_loops(self.sites[root]):
                self.steps[loop].baton = plan_baton(self.sites[root], loop, self.steps)
        made = {tile for step in self.steps.values() if step.sweep for node in step.members for tile in node.results}
        self.homes.held -= made - self.homes.found
        self.shared_bytes = {root: self._share(site) for root, site in self.sites.items()}
        """Of one block."""
        has_rings = any(step.rings or step.preloads for step in self.steps.values())
        wanted_lanes = GROUP_LANES if self.block_lanes > GROUP_LANES else hardware.packet_width
        self.producer_lanes = wanted_lanes * has_rings
        """Those of a block beyond `block_lanes`. Only a whole group can hand its registers to the others."""

    @property
    def resident_blocks(self) -> int:
        """How many blocks that stay a multiprocessor gets."""
        outputs = max(step.product.sweep.layout.elements for step in self.steps.values() if step.product)
        is_small = self.block_lanes == GROUP_LANES and outputs <= _OUTPUTS_OF_A_SMALL_BLOCK
        return (
            2 if is_small and 2 * max(self.shared_bytes.values()) + _RESERVED_BYTES <= self.hardware.shared_bytes else 1
        )

    @property
    def is_paired(self) -> bool:
        return (self.plan.cluster_size or 1) > 1

    def ring_loops(self, site: Site) -> list[Node]:
        return [
            node for node, step in self.steps.items() if (step.rings or step.preloads) and node.block.owner is site.root
        ]

    def refusal(self) -> str | None:
        if (size := max(self.shared_bytes.values())) > self.hardware.shared_bytes:
            return f"a block needs {size} bytes of shared memory, and the target has {self.hardware.shared_bytes}"
        if self.is_paired and not self._may_pair():
            return "cluster_size=2 needs one root nest, whose programs copy tiles equally often and read no output"
        return None

    def _may_pair(self) -> bool:
        """Paired blocks go in step, and where the programs are odd in number both run the last."""
        graph = self.graph
        if (
            len(graph.roots) != 1
            or (self.plan.pipeline_splits or 1) > 1
            or graph.named("tile.atomic")
            or graph.named("tile.print")
        ):
            return False
        loops = self.ring_loops(self.sites[graph.roots[0]])
        is_even = bool(loops) and graph.roots[0] not in uneven_roots(graph)
        return is_even and all(is_invariant(graph, load) for load in graph.named("tile.load"))

    def _site(self, root: Node | None) -> Site:
        lanes = self.block_lanes
        # A print has one record a block, and more lanes than a packet's can only wait for the whole block.
        if root and not any(node.name == "tile.print" for node in self.graph.inside(root)):
            wanted = root.local_lanes or self.hardware.packet_width
            lanes = wanted if wanted <= self.hardware.packet_width else lanes
        run = 1 << (self.plan.unroll or 4).bit_length() - 1
        site = Site(
            self.graph,
            self.hardware,
            self.homes,
            root,
            lanes,
            self.block_lanes // lanes,
            run,
            self._may_specialise(lanes),
        )
        self.sites[root] = site
        return site

    def _may_specialise(self, lanes: int) -> bool:
        """All lanes of a block run the code outside the roots, so none of it may tell them apart."""
        if self.hardware.matrix_lanes != GROUP_LANES or lanes not in (GROUP_LANES, 2 * GROUP_LANES):
            return False
        outside = [
            node for node in self.graph.nodes if not any(each in self.graph.roots for each in (node, *node.ancestors()))
        ]
        loads = [node for node in outside if node.name == "tile.load"]
        if loads and (
            any(node.blocks for node in outside) or not all(is_invariant(self.graph, each) for each in loads)
        ):
            return False
        return not any(
            node.name in (*WRITES, "tile.print") or any(each.shape for each in (*node.operands, *node.results))
            for node in outside
            if not (len(node.results) == 1 and is_inline(node.result))
        )

    def _share(self, site: Site) -> int:
        """The smallest snapshots get the memory on the chip, after those that have to."""
        used = self._share_outside() if site.root else 0
        for snapshot in sorted(site.snapshots, key=lambda each: (not each.must_be_shared, each.size_in_bytes)):
            size = round_up(snapshot.size_in_bytes * site.programs, _SHARED_ALIGNMENT)
            if snapshot.must_be_shared or (site.root and used + size <= self.hardware.shared_bytes):
                snapshot.is_shared = True
                used += size
        return used

    def _share_outside(self) -> int:
        return sum(each.size_in_bytes for each in self.sites[None].snapshots if each.must_be_shared)

    def _schedule(self, block: Block, site: Site) -> None:
        for node in block.nodes:
            if node.name == "tile.parallel":
                self._schedule(node.blocks[0], site if site.root else self._site(node))
            elif node.name in ("scf.for", "scf.if"):
                self._control(node, site)
            elif node.name == "scf.yield":
                assert block.owner
                self.steps[node] = Step(copies=self._copies(node.operands, block.owner.results, site, block.arguments))
            elif node.name == "tile.print":
                self._print(node, site)
            elif node.name == "tile.mma":
                product = plan_product(site, node, self.steps, self.plan)
                self.steps[node] = Step(product=product)
                site.define(node.result, product.sweep.layout)
            elif node.name in REDUCTIONS:
                self._reduction(node, site)
            elif node not in self.readers.leader and self._is_sink(node):
                self._sweep(node, site)

    @staticmethod
    def _is_sink(node: Node) -> bool:
        if node.name in WRITES or len(node.results) != 1:
            return node.name in WRITES
        if node.result.shape:
            return not is_inline(node.result)
        return node.name == "tile.load" or any(each.shape for each in node.operands)

    @staticmethod
    def _reading(node: Node, members: Sequence[Node]) -> Expression:
        reading = Reading(len(node.shape))
        for member in members:
            reading.run(member)
        return reading

    def _sweep(self, node: Node, site: Site) -> None:
        step = self.steps[node] = Step([*self._members.get(node, ()), node])
        reading, tiles = self._reading(node, step.members), [each for member in step.members for each in member.results]
        layout = site.layout_for(node.shape, reading, tiles)
        stores = [access for access in reading.writes if access.node]
        step.relays = list(filter(None, (plan_relay(site, each.node, each, layout) for each in stores if each.node)))
        if step.relays:
            # The lanes that write evaluate the mask and the indices.
            relayed = [relay.store for relay in step.relays]
            reading = Reading(len(node.shape))
            for member in step.members:
                reading.read(member.operands[1]) if member in relayed else reading.run(member)
        step.sweep = site.sweep(node.shape, node.lengths, reading, layout)
        for tile in tiles if node.shape else ():
            site.define(tile, layout)

    def _reduction(self, node: Node, site: Site) -> None:
        step = self.steps[node] = Step(self._members.get(node, []))
        reading = self._reading(node, step.members)
        for operand in node.operands[: len(node.results)]:
            reading.read(operand)
        step.reduction = plan_reduction(site, node, reading)
        for member in step.members:
            site.define(member.result, step.reduction.sweep.layout)
        for result in node.results if node.result.shape else ():
            site.define(result, step.reduction.results.layout)

    def _control(self, node: Node, site: Site) -> None:
        step = self.steps[node] = Step()
        carries = node.blocks[0].arguments[1:] if node.name == "scf.for" else node.results
        for result, carry in zip(node.results, carries, strict=True):
            if result.shape:
                wanted = self.homes.wanted.get(result, self.homes.wanted.get(carry)) if site.root else None
                layout = wanted or site.blocked(result.shape, natural_axis(result.shape), Reading(0))
                site.define(result, layout)
                if result in self.homes.snapshots:
                    self.homes.snapshots[carry] = self.homes.snapshots[result]
                site.define(carry, layout)
        if node.name == "scf.for":
            step.copies = self._copies(node.operands[3:], node.results, site, ())
        for block in node.blocks:
            self._schedule(block, site)
            for value, result in zip(block.yields, node.results, strict=True):
                if value in self.homes.held and self.homes.layouts[value].is_fixed:
                    self.homes.wanted.setdefault(result, self.homes.layouts[value])
        step.peeled = _range_to_peel(node) if step.feeds else None

    def _copies(
        self, sources: Sequence[Value], targets: Sequence[Value], site: Site, carries: Sequence[Value]
    ) -> list[Copy]:
        copies = []
        for source, target in zip(sources, targets, strict=True):
            if target.shape:
                reading = Reading(len(source.shape))
                reading.read(source)
                lengths = tuple(own or other for own, other in zip(source.lengths, target.lengths, strict=True))
                copy = Copy(source, site.sweep(source.shape, lengths, reading, self.homes.layouts[target]))
                if source in carries and not self.homes.held & {source, target}:
                    # Carries that trade places go through a spare snapshot, before any of them is overwritten.
                    copy.spare = site.allocate(
                        Snapshot.plain(source.element, source.shape, copy.sweep.layout.lane_axis)
                    )
                copies.append(copy)
        return copies

    def _print(self, node: Node, site: Site) -> None:
        values = node.operands[: sum(tuple(node.attribute("operandSegmentSizes"))[:-1])]
        size = sum(8 * len(each.shape) + round_up(each.size * ELEMENT_BYTES[each.element], 8) for each in values)
        step = self.steps[node] = Step(record=site.allocate(Snapshot("i8", (1,), 0, max(8, size))))
        reading = Reading(0)
        for value in values:
            reading.read(value, ((),) * len(value.shape), False)
        step.sweep = site.sweep((), (), reading, Layout((), None))


def _range_to_peel(loop: Node) -> Node | None:
    """That of a loop over all the tiles of an extent, if a reduction in the loop would have to mask it."""
    body, count = loop.blocks[0], loop.operands[1].node
    masked = {length for node in body.nodes if node.name in REDUCTIONS for length in node.lengths}
    for node in body.arguments[0].users:
        if count and (count.name, node.name) == ("tile.count", "tile.range") and node.results[1] in masked:
            return node if node.operands[:2] == count.operands and node.block is body else None
    return None
