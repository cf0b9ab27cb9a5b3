"""Fits the CPU cost policy to this machine, by timing many plans of a set of kernels."""

import argparse
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

import tilemlir as tm
from tilemlir.machine import host_cpu
from tilemlir.runtime import calibration
from tilemlir.tools.bench import BenchError

# Their run-time extents are the tops of size classes, so that the work which is counted is the work which is timed.
TRAINING = [
    ("rmsnorm", (16, 1024)),
    ("rmsnorm", (1024, 4096)),
    ("layernorm", (256, 512)),
    ("softmax", (64, 4096)),
    ("softmax", (4096, 64)),
    ("swiglu", (64, 1024)),
    ("swiglu", (1024, 4096)),
    ("cumsum", (256, 1024)),
    ("column_sum", (4096, 4096)),
    ("column_sum", (1024, 256)),
    ("transpose", (4096, 4096)),
    ("transpose", (256, 256)),
    ("matmul", (64, 64, 64)),
    ("matmul", (256, 256, 256)),
    ("matmul", (1024, 1024, 1024)),
    ("matmul", (256, 4096, 1024)),
    ("matmul", (4096, 256, 1024)),
    ("matmul", (1, 4096, 4096)),
    ("matmul", (16, 4096, 4096)),
    ("matmul", (64, 4096, 4096)),
    ("linear", (1, 16384, 4096)),
    ("linear", (16, 16384, 4096)),
    ("linear", (256, 1024, 1024)),
    ("int8_matmul", (16, 4096, 4096, 128)),
    ("attention", (1, 4, 4, 1024, 1024, 64)),
    ("attention", (1, 4, 1, 1024, 1024, 128)),
    ("attention", (1, 16, 4, 1, 4096, 128)),
]
# How hard a weight is pulled to its shipped value, and a case's scale to the common one, against one timing's pull.
_WEIGHT_PRIOR = 0.5
_SCALE_PRIOR = 0.3
_NUDGE = 1e-4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--op", action="append", help="only this op; may be repeated")
    parser.add_argument("--candidates", type=int, default=24, help="plans to time for each case (default 24)")
    parser.add_argument("--dry-run", action="store_true", help="print the weights, and do not save them")


def main(options: argparse.Namespace) -> int:
    from tilemlir.pipelines.cpu.policy import WEIGHTS
    from tilemlir.tools.bench.cpu.environment import keep_freed_memory
    from tilemlir.tools.bench.plans import Subject

    pairs = [pair for pair in TRAINING if not options.op or pair[0] in options.op]
    if not pairs or options.candidates < 2:
        raise BenchError(f"this needs at least two candidates, and ops out of {', '.join(dict(TRAINING))}")
    calibration.read()  # A file that cannot be updated is refused before the timing.
    keep_freed_memory()
    cases = []
    for op, shape in tqdm(pairs, unit="case", leave=False, disable=None):
        subject = Subject.of(op, shape)
        plans = subject.candidates(options.candidates // 6, options.candidates - options.candidates // 6)
        cases.append((np.array([counts(subject, plan) for plan in plans]), np.array(subject.time(plans, 5))))
    weights = fit(cases, WEIGHTS)
    print(f"{'weight':<18} {'shipped':>9} {'fitted':>9}")
    for name, weight in weights.items():
        print(f"{name:<18} {WEIGHTS[name]:>9.3g} {weight:>9.3g}")
    before, after = regret(cases, WEIGHTS), regret(cases, weights)
    print(f"regret among the timed plans, in geometric mean: {before:.3f} shipped, {after:.3f} fitted")
    if not options.dry_run:
        calibration.save(host_cpu().name, weights)
        print(f"saved to {calibration.path()}")
    return 0


def counts(subject: Any, plan: tm.Plan) -> list[float]:
    """What each weight multiplies on a plan's critical path, and last the part of its score that has no weight."""
    from tilemlir import compiler
    from tilemlir.pipelines.cpu.policy import WEIGHTS, CpuPolicy, features
    from tilemlir.pipelines.cpu.target import target_info

    request = subject.request(plan)
    target, best = target_info(request.cpu), compiler.explain(request).candidates[0]
    (work,), (packets,) = best.work, best.packets
    fixed = target.schedule(round(packets), 0, best.plan.blocks_per_task or 1, target.hardware.threads)
    on_path = (best.score - fixed) / CpuPolicy(WEIGHTS | dict(request.weights))(work, target.hardware)
    found = features(work, target.hardware)
    return [*(on_path * found[name] for name in WEIGHTS), fixed]


def fit(cases: Sequence[tuple[Any, Any]], prior: Mapping[str, float]) -> dict[str, float]:
    """Least squares on the logarithms of times and of weights, which keeps the weights positive.

    Each case is a matrix of `counts` and its times. It has a scale of its own, since the planner only ranks the plans
    of one case, and fast plans count for more than slow ones.
    """
    matrix, times = np.vstack([each for each, _ in cases]), np.concatenate([each for _, each in cases])
    member = np.repeat(np.eye(len(cases)), [len(each) for _, each in cases], axis=0)
    importance = np.concatenate([each.min() / each for _, each in cases])
    start, size = np.array(list(prior.values())), len(prior)
    pulls = np.diag([*[_WEIGHT_PRIOR] * size, *[_SCALE_PRIOR] * len(cases), 0])
    unknowns = np.zeros(len(pulls))

    def logarithms(factors: Any) -> Any:
        return np.log(scores(matrix, dict(zip(prior, start * np.exp(factors), strict=True))))

    unknowns[-1] = (np.log(times) - logarithms(0)).mean()
    for _ in range(100):
        here = logarithms(unknowns[:size])
        errors = here - np.log(times) + member @ unknowns[size:-1] + unknowns[-1]
        gradients = [(logarithms(unknowns[:size] + nudge) - here) / _NUDGE for nudge in _NUDGE * np.eye(size)]
        slopes = np.column_stack([*gradients, member, np.ones(len(times))])
        system = np.vstack([slopes * importance[:, None], pulls])
        unknowns -= 0.3 * np.linalg.lstsq(system, np.concatenate([errors * importance, pulls @ unknowns]))[0]
    return {name: float(f"{weight:.3g}") for name, weight in zip(prior, start * np.exp(unknowns[:size]), strict=True)}


def scores(matrix: Any, weights: Mapping[str, float]) -> Any:
    """What the planner makes of each row of `counts`."""
    from tilemlir.pipelines.cpu.policy import BANDWIDTH, together

    parts, is_memory = matrix[:, :-1] * [*weights.values()], np.isin(list(weights), BANDWIDTH)
    return together(parts[:, ~is_memory].sum(1), parts[:, is_memory].sum(1)) + matrix[:, -1]


def regret(cases: Sequence[tuple[Any, Any]], weights: Mapping[str, float]) -> float:
    return statistics.geometric_mean(times[np.argmin(scores(matrix, weights))] / times.min() for matrix, times in cases)
