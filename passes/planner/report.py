"""What the solver found, in a form that can be read or printed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tilemlir.passes.planner.target import TargetInfo
from tilemlir.passes.planner.work import Work
from tilemlir.plan import Plan
from tilemlir.remarks import Remark

_RUNNERS_UP = 5
# In cycles. A kernel that is done sooner takes little longer than its launch, whatever it misses.
_LEAST_SCORE = 100_000
_MEANINGS = {
    "memory": "it waits for data to be moved, so only moving fewer bytes would help",
    "matrix units": "the instructions that multiply are busy",
    "instructions": "it is busy with other arithmetic, and with addressing",
    "latency": "too little runs at once to fill the waits for memory and for other threads",
}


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
    """What a search found: its candidates, the chosen one first, and why it rejected others."""

    kernel: str
    candidates: Sequence[Candidate]
    """Every legal plan that was costed, best first."""
    rejections: Sequence[Rejection]
    limits: Mapping[str, float] = field(default_factory=dict)
    """For each part of the hardware, the score that the chosen plan would have if only that part took time."""
    remarks: tuple[Remark, ...] = ()

    @property
    def plan(self) -> Plan:
        return self.candidates[0].plan

    def __repr__(self) -> str:
        best, *others = self.candidates
        missed, done = ([f"  {each}" for each in self.remarks if each.missed is kind] for kind in (True, False))
        lines = [
            *self._bound(),
            *(["Missed:", *missed] if missed else ["No fast path was missed."]),
            *(["Done:", *done] if done else []),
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

    @property
    def costliest_miss(self) -> tuple[Remark, float] | None:
        """With how many times as long the kernel takes for it. None could bring it below the time that memory takes."""
        score = self.candidates[0].score
        worst = max((each for each in self.remarks if each.missed), key=lambda each: each.slowdown, default=None)
        if worst is None or score < _LEAST_SCORE:
            return None
        return worst, min(worst.slowdown, score / max(self.limits.get("memory", 0), _LEAST_SCORE / 10))

    def _bound(self) -> list[str]:
        if not any(self.limits.values()):
            return []
        (first, most), *others = sorted(self.limits.items(), key=lambda entry: -entry[1])
        shares = ", ".join(f"{name} {score / most:.0%}" for name, score in others)
        return [
            f"{self.kernel} is bound by {first}: {_MEANINGS[first]}.",
            f"  Beside that, by the planner's estimate: {shares}.",
        ]

    def _changes(self, plan: Plan) -> str:
        chosen = _fields(self.plan)
        return ", ".join(each for each in _fields(plan) if each not in chosen)


def limits_of(candidate: Candidate, target: TargetInfo) -> dict[str, float]:
    """Empty for a policy that has no method `limits`."""
    limits: Counter[str] = Counter()
    for work, packets in (
        zip(candidate.work, candidate.packets, strict=True) if hasattr(target.policy, "limits") else ()
    ):
        for name, cycles in target.policy.limits(work, target.hardware).items():  # type: ignore[attr-defined]
            limits[name] += cycles * packets / target.hardware.threads
    return dict(limits)


def _fields(plan: Plan) -> list[str]:
    return [repr(Plan(**{name: value}))[len("Plan(") : -1] for name, value in plan._pinned().items()]
