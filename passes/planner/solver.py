"""The one solver for all targets: a descent over every open field of the plan, from each lane mapping."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from tilemlir.passes.planner.judge import Judge
from tilemlir.passes.planner.report import Candidate, Rejection, Report, limits_of
from tilemlir.passes.planner.space import Space
from tilemlir.plan import Plan

# Candidates times ops. The search is bounded by a count and not by a clock, so that it always picks the same plan.
_EFFORT = 3200
_FEWEST_CANDIDATES = 6
# A change must gain this much, so that noise in the model does not move a field off its usual value.
_LEAST_GAIN = 0.997
# A lane mapping that starts this far behind the best plan is not searched further.
_HOPELESS = 3
# The same for square tiles, where flat ones started better.
_CLOSE = 1.25
# A distant plan is not refined, so it must win clearly.
_CLEAR_GAIN = 0.9


def solve(space: Space, judge: Judge, thorough: bool = False) -> Report:
    """With `thorough`, go on to cost the neighbours of the runners-up too, for a caller that will time them."""
    search, graph, pinned = _Search(space, judge), space.graph, space.pinned
    for wanted in search.space.starts():
        starts = list(map(search.fitted, wanted))
        first = min(starts, key=search.score)
        search.descend(first, _HOPELESS)
        if first is not starts[0]:
            search.descend(starts[0], _CLOSE)
    to_beat = _CLEAR_GAIN * min(map(search.score, search.ends))
    search.ends += [plan for plan in space.distant() if search.score(plan, always=True) < to_beat]
    if not search.ranked():
        reasons = dict.fromkeys(each.reason for each in search.rejections())
        raise search.judge.error(f"no plan is legal: {'; '.join(list(reasons)[:3])}")
    chosen = search.chosen()
    if thorough:
        search.budget = 20 * len(search.outcomes)
        for candidate in search.ranked()[:8]:
            for plan in search.neighbours(replace(candidate.plan, blocks_per_task=pinned.blocks_per_task)):
                search.score(plan)
    ranked = [chosen, *(each for each in search.ranked() if each is not chosen)]
    return Report(graph.name, ranked, search.rejections(), limits_of(chosen, space.target))


class _Search:
    def __init__(self, space: Space, judge: Judge) -> None:
        self.judge, self.space, self.pinned = judge, space, space.pinned
        self.outcomes: dict[Plan, Candidate | Rejection] = {}
        self.ends: list[Plan] = []
        # Each root with products has tile sizes of its own to find, and gets the candidates that it would alone.
        roots = max(1, len({each.root for each in space.products}))
        self.budget = max(_FEWEST_CANDIDATES, _EFFORT * roots**2 // len(space.graph.nodes))

    def ranked(self) -> list[Candidate]:
        return sorted(
            (each for each in self.outcomes.values() if isinstance(each, Candidate)), key=lambda each: each.score
        )

    def rejections(self) -> list[Rejection]:
        return [each for each in self.outcomes.values() if isinstance(each, Rejection)]

    def chosen(self) -> Candidate:
        best = self.outcomes[min(self.ends, key=self.score)]
        return best if isinstance(best, Candidate) else self.ranked()[0]

    def score(self, plan: Plan, always: bool = False) -> float:
        if plan not in self.outcomes:
            if self.budget <= 0 and not always:
                return inf
            outcome = self.outcomes[plan] = self.judge.judge(plan, self.pinned.blocks_per_task)
            self.budget -= isinstance(outcome, Candidate)
        outcome = self.outcomes[plan]
        return outcome.score if isinstance(outcome, Candidate) else inf

    def fitted(self, start: Plan) -> Plan:
        plan: Plan | None = start
        while plan and self.score(plan) == inf:
            plan = self.space.leaner(plan)
        return plan or start

    def descend(self, plan: Plan, allowance: float) -> None:
        best = min(map(self.score, self.ends), default=inf)
        if self.score(plan, always=True) == inf:
            plan = self._first_legal(plan)
        if self.score(plan) < allowance * best:
            previous = None
            while plan != previous:
                previous, plan = plan, self._best_choices(self._best_sizes(plan))
        self.ends.append(plan)

    def neighbours(self, plan: Plan) -> Iterator[Plan]:
        for domain in range(len(self.space.largest)):
            yield from filter(None, (self.space.resized(plan, domain, grow) for grow in (True, False)))
        for name, values in self.space.choices(plan).items():
            yield from (replace(plan, **{name: value}) for value in values)

    def _first_legal(self, start: Plan) -> Plan:
        """Try other choices, and then smaller and smaller tiles."""
        plan: Plan | None = start
        while plan is not None:
            for other in (plan, *self.neighbours(plan)) if plan is start and self.judge.fits(plan) else (plan,):
                if self.score(other, always=True) < inf:
                    return other
            sizes = plan.tile_sizes or ()
            plan = self.space.resized(plan, sizes.index(max(sizes)), grow=False) if sizes else None
        return start

    def _improves(self, plan: Plan | None, on: Plan) -> bool:
        return plan is not None and self.score(plan) < _LEAST_GAIN * self.score(on)

    def _best_sizes(self, plan: Plan) -> Plan:
        """One step at a time for each size in turn, since the best of one depends on the others."""
        directions = dict.fromkeys(range(len(self.space.largest)), (True, False))
        while directions:
            for domain, ways in list(directions.items()):
                del directions[domain]
                for grow in ways:
                    other = self.space.resized(plan, domain, grow)
                    if other and self._improves(other, plan):
                        plan, directions[domain] = other, (grow,)  # type: ignore[assignment]
                        break
        return self._best_shape(plan) if self.space.products and len(self.space.largest) > 2 else plan

    def _best_shape(self, plan: Plan) -> Plan:
        """Trade the last two sizes against each other, where a cache holds their product."""
        last = len(self.space.largest) - 1
        for grow in (True, False):
            while (half := self.space.resized(plan, last, not grow)) is not None:
                other = self.space.resized(half, last - 1, grow)
                if other is None or not self._improves(other, plan):
                    break
                plan = other
        return plan

    def _best_choices(self, plan: Plan) -> Plan:
        for name, values in self.space.choices(plan).items():
            for value in values:
                other = replace(plan, **{name: value})
                if name == "fusion" and (self.budget <= 0 or self.judge.marks(other) == self.judge.marks(plan)):
                    continue
                if self._improves(other, plan):
                    plan = other
        return plan
