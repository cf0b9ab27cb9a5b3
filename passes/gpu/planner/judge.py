"""Judges one candidate for a GPU."""

from dataclasses import replace
from math import ceil

from tilemlir.passes.analysis.nodes import Count, Value
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.gpu.planner.counting import BlockCounter
from tilemlir.passes.gpu.schedule.kernel import schedule_kernel, usual_block
from tilemlir.passes.gpu.schedule.units import order_refusal
from tilemlir.passes.planner.judge import UNEVEN_WAIT, Judge
from tilemlir.passes.planner.report import Candidate, Rejection
from tilemlir.plan import Plan

# Counts are those at the top of their size classes. Half as many programs get this weight, so that of two plans that
# are alike the one with more blocks wins, or the one whose tiles do not span a whole class.
_DOUBT = 0.03


class GpuJudge(Judge):
    def judge(self, plan: Plan, grain: int | None) -> Candidate | Rejection:
        hardware = self.hardware
        plan = replace(plan, block_size=plan.block_size or usual_block(plan.local_lanes or 1, hardware))
        if reason := self._apply(plan) or self._refusal(plan):
            return Rejection(plan, reason)
        schedule = schedule_kernel(self.graph, self._fuse(plan.fusion or frozenset()), hardware, plan)
        if reason := schedule.refusal() or next(filter(None, map(order_refusal, schedule.contexts.values())), None):
            return Rejection(plan, reason)
        size = max(
            ceil(sum(each.size_in_bytes for each in context.snapshots) / context.lanes)
            for context in schedule.contexts.values()
        )
        if reason := self._over_budget(plan, size):
            return Rejection(plan, reason)
        typical = Typical(self.graph)
        outside, works = BlockCounter(schedule, typical, None, self.dependence), []
        total = self._checked(self.target.policy(outside.work, hardware), "cost policy", None)
        for root in self.graph.roots:
            works.append(work := BlockCounter(schedule, typical, root, self.dependence).work)
            score = self._checked(self.target.policy(work, hardware), "cost policy", root)
            path = self._path(work.blocks, score)
            if any(count.constant is None for count in root.operands):
                covering = sum(_may_be_half_empty(count, typical) for count in root.operands) * (
                    not schedule.contexts[root].units
                )
                path += _DOUBT * (2 * self._path(work.blocks / 2, score) - path + covering * path)
            total += outside.times[root] * (path + UNEVEN_WAIT * score * (root in self.uneven))
        packets = [work.blocks * outside.times[root] for work, root in zip(works, self.graph.roots, strict=True)]
        return Candidate(plan, total, size, works, packets)

    def _path(self, blocks: float, score: float) -> float:
        return self._checked(
            self.target.schedule(ceil(blocks), score, 1, self.hardware.threads), "schedule model", None
        )


def _may_be_half_empty(count: Value, typical: Typical) -> bool:
    node = count.node
    return (
        isinstance(node, Count)
        and node.operands[0].constant is None
        and typical.of(node.operands[0]) / 2 < typical.of(node.size)
    )
