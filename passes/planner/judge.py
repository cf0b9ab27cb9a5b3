"""Judges one candidate: geometry, then resources and budget, then schedule and cost."""

from abc import ABC, abstractmethod
from math import isfinite
from numbers import Real

from tilemlir.errors import Error, PlanError
from tilemlir.passes.analysis.dependence import root_dependence, uneven_roots
from tilemlir.passes.analysis.fusion import fuse
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Node
from tilemlir.passes.analysis.readers import Readers
from tilemlir.passes.base import error_at
from tilemlir.passes.planner import geometry
from tilemlir.passes.planner.report import Candidate, Rejection
from tilemlir.passes.planner.target import TargetInfo
from tilemlir.plan import Plan

# The share of a task for which the other workers wait at the end, where programs differ in how long they take.
UNEVEN_WAIT = 0.5


class Judge(ABC):
    def __init__(self, graph: Graph, target: TargetInfo) -> None:
        self.graph, self.target, self.hardware = graph, target, target.hardware
        self.dependence = root_dependence(graph)
        self.uneven = uneven_roots(graph)
        self._given_marks = [node.fuse for node in graph.nodes]
        if any(self._given_marks):
            Readers.of(graph)  # Refuses a mark that is not legal.
        self._fused: dict[frozenset[str], tuple[list[str | None], Readers]] = {}

    @abstractmethod
    def judge(self, plan: Plan, grain: int | None) -> Candidate | Rejection:
        """`plan` has every choice made but the grain, which is the best for it unless one is given."""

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
            fuse(self.graph, fusions, self.hardware)
            known = self._fused[fusions] = [node.fuse for node in self.graph.nodes], Readers.marked(self.graph)
        return known[1]

    def marks(self, plan: Plan) -> list[str | None]:
        self.graph.resize(plan.tile_sizes or ())
        self._fuse(plan.fusion or frozenset())
        return self._fused[plan.fusion or frozenset()][0]

    def _checked(self, score: object, source: str, root: Node | None) -> float:
        if not isinstance(score, float | Real) or not isfinite(score) or float(score) < 0:
            raise self.error(f"the {source} gave the score {score!r}, and a score is finite and not negative", root)
        return float(score)

    def error(self, cause: str, node: Node | None = None) -> Error:
        return error_at(node.operation if node else self.graph.function, cause, PlanError)
