"""Fits the cost policy to this machine's CPU or GPU, by timing many plans of a set of kernels."""

import argparse
import contextlib
import importlib
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

import tilemlir as tm
from tilemlir.runtime import calibration
from tilemlir.tools.bench import BenchError, is_cuda, show

if TYPE_CHECKING:
    from tilemlir.tools.bench.timed_plans import TimedPlans

# Their run-time extents are the tops of size classes, so that the work which is counted is the work which is timed.
# None is a shape of the benchmark, or of the regret test.
TRAINING = [
    ("rmsnorm", (16, 1024)),
    ("rmsnorm", (1024, 4096)),
    ("layernorm", (256, 512)),
    ("softmax", (64, 4096)),
    ("softmax", (4096, 64)),
    ("swiglu", (64, 1024)),
    ("swiglu", (1024, 4096)),
    ("cumsum", (256, 1024)),
    ("column_sum", (16384, 1024)),
    ("column_sum", (1024, 256)),
    ("transpose", (16384, 1024)),
    ("transpose", (256, 256)),
    ("matmul", (64, 64, 64)),
    ("matmul", (256, 256, 256)),
    ("matmul", (2048, 1024, 512)),
    ("matmul", (256, 4096, 1024)),
    ("matmul", (4096, 256, 1024)),
    ("matmul", (1, 16384, 1024)),
    ("matmul", (16, 3072, 4096)),
    ("matmul", (64, 4096, 4096)),
    ("linear", (1, 16384, 4096)),
    ("linear", (16, 16384, 4096)),
    ("linear", (256, 1024, 1024)),
    ("int8_matmul", (16, 4096, 4096, 128)),
    ("attention", (1, 4, 4, 1024, 1024, 64)),
    ("attention", (1, 4, 1, 1024, 1024, 128)),
    ("attention", (1, 16, 4, 1, 4096, 128)),
]
GPU_TRAINING = [
    ("rmsnorm", (256, 1024)),
    ("rmsnorm", (16384, 4096)),
    ("rmsnorm", (1024, 16384)),
    ("layernorm", (16384, 1024)),
    ("layernorm", (4096, 2049)),
    ("softmax", (4096, 8192)),
    ("softmax", (65536, 256)),
    ("swiglu", (256, 1024)),
    ("swiglu", (16384, 4096)),
    ("cumsum", (4096, 4096)),
    ("column_sum", (16384, 4096)),
    ("transpose", (4096, 4096)),
    ("matmul", (256, 256, 256)),
    ("matmul", (2048, 1024, 512)),
    ("matmul", (4096, 3072, 4096)),
    ("matmul", (256, 16384, 4096)),
    ("matmul", (16384, 1024, 256)),
    ("matmul", (16, 16384, 4096)),
    ("linear", (1, 16384, 4096)),
    ("linear", (1024, 4096, 4096)),
    ("attention", (4, 16, 16, 4096, 4096, 128)),
    ("attention", (4, 16, 4, 1024, 1024, 64)),
    ("attention", (16, 16, 4, 1, 4096, 128)),
    ("causal_attention", (4, 16, 4, 1024, 1024, 256)),
    ("sliding_window_attention", (16, 4096, 128, 1024)),
    ("short_layernorm", (262144, 96)),
    ("short_cumsum", (262144, 100)),
    ("matmul_f32", (1024, 4096, 1024)),
    ("matmul_i8", (1024, 4096, 4096)),
    ("matmul_deep", (256, 64, 65536)),
    ("int8_matmul", (4, 4096, 4096, 128)),
    ("int4_matmul", (16, 16384, 4096, 128)),
    ("int4_matmul", (1024, 4096, 4096, 128)),
    ("grouped_matmul", (16, 16384, 1024, 1024)),
    ("paged_attention", (16, 4, 4096, 128)),
    ("full_attention", (4, 16, 4096, 64)),
    ("latent_decoding", (16, 128, 4096)),
    ("fp8_rows", (1024, 4096, 4096)),
    ("fp8_blocks", (4096, 4096, 4096)),
    ("matmul+gathered_rows", (4096, 1024, 1024)),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", choices=("cpu", "cuda"), default="cpu")
    add("--op", action="append", help="only this op; may be repeated")
    add("--candidates", type=int, default=24, help="plans to time for each case (default 24)")
    add("--json", type=Path, metavar="FILE", help="save every timed plan and its time, after every case")
    add("--no-fit", action="store_true", help="stop after timing; needs --json")
    add("--refit", type=Path, metavar="FILE", help="time nothing, and fit to what --json saved")
    add("--dry-run", action="store_true", help="print the weights, and do not save them")


def main(options: argparse.Namespace) -> int:
    from tilemlir.tools.bench import timed_plans
    from tilemlir.tools.bench.plans import label

    if (options.no_fit and not options.json) or (options.refit and options.json):
        raise BenchError("--no-fit needs --json, and --refit takes neither")
    show.check_destinations(options.json, None)
    calibration.read()  # A file that cannot be updated is refused before the timing.
    found = timed_plans.load(options.refit) if options.refit else _time(options)
    found.cases = {pair: timed for pair, timed in found.cases.items() if not options.op or pair[0] in options.op}
    failures = [(pair, each) for pair, timed in found.cases.items() for each in timed if each.error]
    for pair, each in failures:
        print(f"failed: {label(pair)}, {each.plan}: {each.error}", file=sys.stderr)
    if not options.no_fit:
        weights = _fit(found)
        if not options.dry_run:
            calibration.save(found.machine, weights)
            print(f"saved to {calibration.path()}")
    return int(bool(failures) and not options.refit)


def _time(options: argparse.Namespace) -> "TimedPlans":
    from tilemlir.tools.bench.plans import Timed, candidates
    from tilemlir.tools.bench.stopwatches import open_stopwatch
    from tilemlir.tools.bench.timed_plans import TimedPlans

    training = GPU_TRAINING if options.target == "cuda" else TRAINING
    pairs = [pair for pair in training if not options.op or pair[0] in options.op]
    if not pairs or options.candidates < 2:
        raise BenchError(f"this needs at least two candidates, and ops out of {', '.join(dict(training))}")
    near = options.candidates // 6
    with open_stopwatch(options.target) as stopwatch:
        target, dtype = stopwatch.target, stopwatch.dtype
        found = TimedPlans(target, stopwatch.machine, dtype)
        tasks = [partial(candidates, pair, target, dtype, near, options.candidates - near) for pair in pairs]
        drawn = dict(zip(pairs, stopwatch.map(tasks), strict=True))
        stopwatch.compile([(pair, plan) for pair, each in drawn.items() if isinstance(each, list) for plan in each])
        for pair, plans in tqdm(drawn.items(), unit="case", leave=False, disable=None):
            if isinstance(plans, BenchError):
                found.cases[pair] = [Timed(tm.Plan(), error=str(plans))]
            else:
                found.cases[pair] = stopwatch.time(pair, plans, 5)
            if options.json:
                found.save(options.json)
    return found


def _fit(found: "TimedPlans") -> dict[str, float]:
    """The work is counted here, by today's planner. A plan that it now refuses is left out."""
    from tilemlir.pipelines.common.gpu_policy import GpuPolicy
    from tilemlir.pipelines.cpu.policy import CpuPolicy
    from tilemlir.tools.bench import fitting
    from tilemlir.tools.bench.plans import Subject

    kind = GpuPolicy if is_cuda(found.target) else CpuPolicy
    shipped, cases = importlib.import_module(f"tilemlir.pipelines.{found.target.partition(':')[0]}.policy").WEIGHTS, []
    for pair, timed in tqdm(found.cases.items(), unit="case", leave=False, disable=None):
        subject, plans, times = Subject(pair, found.target, found.dtype), [], []
        for each in timed:
            if not each.error:
                with contextlib.suppress(tm.PlanError):
                    plans.append(fitting.costed(subject.module, subject.target, each.plan))
                    times.append(each.seconds)
        if plans:
            cases.append((plans, np.array(times)))
    if not cases:
        raise BenchError("there is no timed plan to fit to")
    weights = fitting.fit(cases, kind, shipped)
    print(f"{'weight':<24} {'shipped':>9} {'fitted':>9}")
    for name, weight in weights.items():
        print(f"{name:<24} {shipped[name]:>9.3g} {weight:>9.3g}")
    before, after = fitting.regret(cases, kind(shipped)), fitting.regret(cases, kind(weights))
    used, total = sum(len(plans) for plans, _ in cases), sum(map(len, found.cases.values()))
    print(f"regret among {used} of {total} plans, in geometric mean: {before:.3f} shipped, {after:.3f} fitted")
    return weights
