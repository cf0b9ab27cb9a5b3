"""Fits a cost policy's weights to timed plans. It knows a policy only by calling it."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mlir import ir

from tilemlir import pipelines
from tilemlir.passes.planner.target import CostPolicy
from tilemlir.pipelines import Hardware, TargetInfo, Work
from tilemlir.plan import Plan

# How hard a weight is pulled to its shipped value, and a case's scale to the common one, against one timing's pull.
_WEIGHT_PRIOR = 0.5
_SCALE_PRIOR = 0.3
_NUDGE = 1e-4
_MOST_STEPS = 40
_SETTLED = 0.005
# Scores that differ by about this share are as likely to be ranked wrongly, on a kernel that was not timed.
_CONFUSION = 0.02
_RANKING_PRIOR = 0.03
_FACTORS = (2, 2, 1.4, 1.4, 1.15)


@dataclass(frozen=True)
class Costed:
    """A plan's score, as a function of the policy."""

    terms: Sequence[tuple[float, Work]]
    """Each root nest's work, and how many times it lies on the critical path."""
    fixed: float
    hardware: Hardware

    def score(self, policy: CostPolicy) -> float:
        return self.fixed + sum(times * policy(work, self.hardware) for times, work in self.terms)


Timings = Sequence[tuple[Sequence[Costed], Any]]
"""For each case, its plans and an array of their times."""
Policies = Callable[[Mapping[str, float]], CostPolicy]
"""Makes the policy that has those weights."""


def costed(module: ir.Module, target: TargetInfo, plan: Plan) -> Costed:
    """Of a plan with every choice made.

    The planner scores it twice, the second time with the roots' work free. That leaves what the policy has no say in.
    """
    best = pipelines.explain(module, target, plan).candidates[0]

    def free(work: Work, hardware: Hardware) -> float:
        return 0.0 if work in best.work else target.policy(work, hardware)

    fixed = pipelines.explain(module, replace(target, policy=free), plan).candidates[0].score
    roots = list(zip(best.packets, best.work, strict=True))
    share = (best.score - fixed) / Costed(roots, 0, target.hardware).score(target.policy)
    return Costed([(share * packets, work) for packets, work in roots], fixed, target.hardware)


def fit(cases: Timings, policies: Policies, prior: Mapping[str, float]) -> dict[str, float]:
    weights = _ranking(cases, policies, _closest(cases, policies, prior))
    return {name: float(f"{weight:.3g}") for name, weight in weights.items()}


def _ranking(cases: Timings, policies: Policies, start: Mapping[str, float]) -> dict[str, float]:
    """Moves one weight at a time while that lowers the regret of a planner that may mistake close scores."""

    def loss(weights: Mapping[str, float]) -> float:
        policy, total = policies(weights), 0.0
        for plans, times in cases:
            found = scores(plans, policy)
            chances = (found.min() / found) ** (1 / _CONFUSION)
            total += chances @ np.log(times / times.min()) / chances.sum()
        return total + _RANKING_PRIOR * sum(math.log(weights[name] / start[name]) ** 2 for name in start if start[name])

    best, least = dict(start), loss(start)
    for factor, name in itertools.product(_FACTORS, start):
        for tried in (best | {name: best[name] * factor}, best | {name: best[name] / factor}):
            if (found := loss(tried)) < least:
                best, least = tried, found
    return best


def _closest(cases: Timings, policies: Policies, prior: Mapping[str, float]) -> dict[str, float]:
    """Least squares on the logarithms of times and of weights, which keeps the weights positive.

    Each case has a scale of its own, since the planner only ranks the plans of one case, and fast plans count for more
    than slow ones.
    """
    plans, times = [plan for each, _ in cases for plan in each], np.concatenate([each for _, each in cases])
    member = np.repeat(np.eye(len(cases)), [len(each) for _, each in cases], axis=0)
    importance = np.concatenate([each.min() / each for _, each in cases])
    start, size = np.array(list(prior.values())), len(prior)
    pulls = np.diag([*[_WEIGHT_PRIOR] * size, *[_SCALE_PRIOR] * len(cases), 0])
    unknowns = np.zeros(len(pulls))

    def logarithms(factors: Any) -> Any:
        return np.log(scores(plans, policies(dict(zip(prior, (start * np.exp(factors)).tolist(), strict=True)))))

    def residuals(point: Any) -> Any:
        errors = logarithms(point[:size]) - np.log(times) + member @ point[size:-1] + point[-1]
        return np.concatenate([errors * importance, pulls @ point])

    unknowns[-1] = (np.log(times) - logarithms(0)).mean()
    for _ in range(_MOST_STEPS):
        here, left = logarithms(unknowns[:size]), residuals(unknowns)
        gradients = [(logarithms(unknowns[:size] + nudge) - here) / _NUDGE for nudge in _NUDGE * np.eye(size)]
        slopes = np.column_stack([*gradients, member, np.ones(len(times))])
        step = np.linalg.lstsq(np.vstack([slopes * importance[:, None], pulls]), left)[0]
        # A policy may have kinks, so a step is halved until it helps.
        while abs(step).max() > _SETTLED and not np.linalg.norm(residuals(unknowns - step)) < np.linalg.norm(left):
            step /= 2
        if abs(step).max() <= _SETTLED:
            break
        unknowns -= step
    return dict(zip(prior, (start * np.exp(unknowns[:size])).tolist(), strict=True))


def scores(plans: Sequence[Costed], policy: CostPolicy) -> Any:
    return np.array([plan.score(policy) for plan in plans])


def regret(cases: Timings, policy: CostPolicy) -> float:
    return statistics.geometric_mean(times[np.argmin(scores(plans, policy))] / times.min() for plans, times in cases)
