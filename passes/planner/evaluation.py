"""Judges one candidate: geometry, then resources and budget, then schedule and cost."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, isfinite, prod
from numbers import Real

from tilemlir.errors import Error, PlanError
from tilemlir.passes.analysis.dependence import root_dependence, uneven_roots
from tilemlir.passes.analysis.fusion import fuse
from tilemlir.passes.analysis.graph import Graph, Node
from tilemlir.passes.analysis.readers import Readers
from tilemlir.passes.base import error_at
from tilemlir.passes.planner import geometry
from tilemlir.passes.planner.counting import InstructionCounter
from tilemlir.passes.planner.report import Candidate, Rejection
from tilemlir.passes.planner.target import TargetInfo
from tilemlir.passes.planner.traffic import TrafficCounter
from tilemlir.passes.schedule.kernel import Schedule
from tilemlir.plan import Plan

_GRAINS = tuple(1 << power for power in range(13))
# The share of a task for which the other threads wait at the end. Real extents are uneven, and so are cores.
_USUAL_WAIT = 0.03
UNEVEN_WAIT = 0.5


class Judge:
    def __init__(self, graph: Graph, target: TargetInfo) -> None:
        self.graph, self.target, self.hardware = graph, target, target.hardware
        self.dependence = root_dependence(graph)
        self.uneven = uneven_roots(graph)
        self._given_marks = [node.fuse for node in graph.nodes]
        if any(self._given_marks):
            Readers.of(graph)  # Refuses a mark that is not legal.
        self._fused: dict[frozenset[str], tuple[list[str | None], Readers]] = {}

    def judge(self, plan: Plan, grain: int | None) -> Candidate | Rejection:
        """`plan` has every choice made but the grain, which is the best for it unless one is given."""
        plan = replace(plan, blocks_per_task=grain)
        if reason := self._apply(plan):
            return Rejection(plan, reason)
        schedule = Schedule(self.graph, self._fuse(plan.fusion or frozenset()), self.hardware, plan)
        size = max(
            ceil(sum(each.size_in_bytes for each in schedule.allocations(root)) / site.lanes.width)
            for root, site in schedule.sites.items()
        )
        if reason := self._over_budget(plan, size):
            return Rejection(plan, reason)
        grains: Sequence[int] = (grain,) if grain else _GRAINS
        if self.target.rules:
            reasons = {each: self._refusal(replace(plan, blocks_per_task=each)) for each in grains}
            grains = [each for each, reason in reasons.items() if not reason]
            if not grains:
                return Rejection(plan, str(next(iter(reasons.values()))))
        return self._cost(schedule, size, grains)

    def fits(self, plan: Plan) -> bool:
        """Whether the geometry is legal, so that only the target's budget or rules can refuse the plan."""
        return self._apply(plan) is None

    def _apply(self, plan: Plan) -> str | None:
        graph, width = self.graph, self.hardware.packet_width
        reason = (
            geometry.check_counts(plan, self.hardware)
            or geometry.check_sizes(graph, plan.tile_sizes or ())
            or geometry.check_splits(graph, plan.pipeline_splits or 1)
            or geometry.check_traversal(graph, plan)
            or geometry.map_lanes(graph, plan.local_lanes, self.hardware)
        )
        if reason is None:
            geometry.cap_products(graph, plan.snapshot_cap or 0)
            geometry.block_products(graph, plan.mma_output_block or 1, width)
        return reason

    def _over_budget(self, plan: Plan, size: int) -> str | None:
        if self.target.snapshot_budget and size > (budget := self.target.snapshot_budget(plan)):
            return f"its snapshots take {size} bytes a lane, and the budget is {budget}"
        return None

    def _refusal(self, plan: Plan) -> str | None:
        return next(filter(None, (rule(plan) for rule in self.target.rules)), None)

    def _fuse(self, fusions: frozenset[str]) -> Readers:
        """Fusion does not depend on the automatic sizes, so it is decided once for each set."""
        known = self._fused.get(fusions)
        for node, mark in zip(self.graph.nodes, known[0] if known else self._given_marks, strict=True):
            node.fuse = mark
        if known is None:
            fuse(self.graph, fusions)
            known = self._fused[fusions] = [node.fuse for node in self.graph.nodes], Readers.marked(self.graph)
        return known[1]

    def marks(self, plan: Plan) -> list[str | None]:
        self.graph.resize(plan.tile_sizes or ())
        self._fuse(plan.fusion or frozenset())
        return self._fused[plan.fusion or frozenset()][0]

    def _cost(self, schedule: Schedule, size: int, grains: Sequence[int]) -> Candidate:
        plan, outside = schedule.plan, InstructionCounter(schedule, None)
        per_block = (plan.block_size or 1) // self.hardware.packet_width or 1
        works, packets, launches = [], [], []
        for root in self.graph.roots:
            counter = InstructionCounter(schedule, root)
            TrafficCounter(schedule, root, counter.times, counter.work).count(self.dependence)
            programs = prod(max(1.0, schedule.typical.of(count)) for count in root.operands)
            count = ceil(programs / schedule.sites[root].lanes.programs)
            score = self._checked(self.target.policy(counter.work, self.hardware), "cost policy", root)
            works.append(counter.work)
            packets.append(count * outside.times[root])
            launches.append((root, ceil(count / per_block), score * min(count, per_block)))

        def path(grain: int, part: int = 1, fewest: int = 1) -> float:
            total, threads = 0.0, self.hardware.threads
            for root, blocks, score in launches:
                count = ceil(blocks / part)
                cut = max(count, fewest)
                if cut > grain:
                    waited = UNEVEN_WAIT if root in self.uneven else _USUAL_WAIT
                    score *= 1 + waited * (threads - 1) * grain / cut
                found = self.target.schedule(cut, score * count / cut, grain, threads)
                total += outside.times[root] * self._checked(found, "schedule model", None)
            return total

        # A size hint is the top of its class, so the grain must suit smaller launches too. Balancing cuts those finer.
        fewest = self.hardware.threads if plan.balance_tiles else 1
        grain = min(grains, key=lambda grain: sum(part * path(grain, part, fewest) for part in (1, 2, 3)))
        total = path(grain) + self._checked(self.target.policy(outside.work, self.hardware), "cost policy", None)
        return Candidate(replace(plan, blocks_per_task=grain), total, size, works, packets)

    def _checked(self, score: object, source: str, root: Node | None) -> float:
        if not isinstance(score, float | Real) or not isfinite(score) or float(score) < 0:
            raise self.error(f"the {source} gave the score {score!r}, and a score is finite and not negative", root)
        return float(score)

    def error(self, cause: str, node: Node | None = None) -> Error:
        return error_at(node.operation if node else self.graph.function, cause, PlanError)
