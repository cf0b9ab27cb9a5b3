"""What the solver found, in a form that can be read or printed."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilemlir.passes.planner.work import Work
from tilemlir.plan import Plan

_RUNNERS_UP = 5


@dataclass(frozen=True)
class Candidate:
    plan: Plan
    score: float
    snapshot_bytes: int
    """Of one lane, in the root nest that needs the most."""
    work: Sequence[Work]
    """Of one packet of each root nest."""
    packets: Sequence[float]
    """How many of those packets a typical launch runs."""


@dataclass(frozen=True)
class Rejection:
    plan: Plan
    reason: str


@dataclass(frozen=True, repr=False)
class Report:
    kernel: str
    candidates: Sequence[Candidate]
    """Every legal plan that was costed, best first."""
    rejections: Sequence[Rejection]

    @property
    def plan(self) -> Plan:
        return self.candidates[0].plan

    def __repr__(self) -> str:
        best, *others = self.candidates
        lines = [
            f"Plan for {self.kernel}, out of {len(self.candidates)} costed and {len(self.rejections)} rejected:",
            *(f"  {each}" for each in _fields(best.plan)),
            f"  score {best.score:.4g}; {best.snapshot_bytes} bytes of snapshots a lane",
        ]
        if others:
            lines.append("Runners-up, by their score over the best and how they differ:")
            lines += [
                f"  {each.score / (best.score or 1):.3f}  {self._changes(each.plan)}" for each in others[:_RUNNERS_UP]
            ]
        if self.rejections:
            lines.append("Rejected:")
            lines += [f"  {self._changes(each.plan)}: {each.reason}" for each in self.rejections]
        return "\n".join(lines)

    def _changes(self, plan: Plan) -> str:
        chosen = _fields(self.plan)
        return ", ".join(each for each in _fields(plan) if each not in chosen)


def _fields(plan: Plan) -> list[str]:
    return [repr(Plan(**{name: value}))[len("Plan(") : -1] for name, value in plan._pinned().items()]
