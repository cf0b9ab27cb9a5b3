"""Measures the planner's regret: the automatic plan's time over the best of many timed candidates."""

import argparse
import gc
import statistics
import timeit
from functools import partial

from tqdm import tqdm

import tilemlir as tm
from tilemlir.tools.bench import BenchError

# None of these shapes is among calibration's, and the last six kernels are not there at all.
HELD_OUT = [
    ("rmsnorm", (300, 2048)),
    ("rmsnorm", (3000, 1537)),
    ("layernorm", (50, 768)),
    ("softmax", (700, 3000)),
    ("softmax", (2000, 100)),
    ("swiglu", (200, 1536)),
    ("swiglu", (1500, 3000)),
    ("cumsum", (100, 5000)),
    ("matmul", (100, 200, 300)),
    ("matmul", (700, 900, 500)),
    ("matmul", (3, 3000, 2000)),
    ("matmul", (48, 2048, 1536)),
    ("linear", (1, 3000, 2048)),
    ("linear", (200, 1536, 576)),
    ("attention", (1, 6, 2, 700, 700, 64)),
    ("attention", (2, 16, 4, 1, 3000, 64)),
    ("rope", (900, 128)),
    ("gelu_residual", (600, 700)),
    ("add_rmsnorm", (500, 3072)),
    ("cross_entropy", (40, 32000)),
    ("matmul_bias_gelu", (400, 1000, 600)),
    ("sliding_window_attention", (4, 1500, 64, 200)),
]
_FINALISTS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--op", action="append", help="only this op; may be repeated")
    parser.add_argument(
        "--candidates", type=int, default=32, help="plans to time beside the automatic one (default 32)"
    )
    parser.add_argument("--plans", action="store_true", help="also print the automatic plan and the fastest")


def main(options: argparse.Namespace) -> int:
    from tilemlir import compiler
    from tilemlir.tools.bench.cpu.environment import keep_freed_memory
    from tilemlir.tools.bench.plans import Subject

    pairs = [pair for pair in HELD_OUT if not options.op or pair[0] in options.op]
    if not pairs or options.candidates < 1:
        raise BenchError(f"this needs at least one candidate, and ops out of {', '.join(dict(HELD_OUT))}")
    keep_freed_memory()
    lines, regrets, planning = [f"{'case':<42} {'plans':>5} {'automatic':>12} {'regret':>7} {'planning':>9}"], [], []
    for op, shape in tqdm(pairs, unit="case", leave=False, disable=None):
        subject = Subject.of(op, shape)
        plans = subject.candidates(options.candidates // 3, options.candidates - options.candidates // 3)
        times = subject.time(plans, 5)
        # The least of many noisy times is too low, so the leaders are timed afresh beside the automatic plan.
        finalists = [plans[0], *sorted(plans[1:], key=dict(zip(plans, times, strict=True)).__getitem__)[:_FINALISTS]]
        final = subject.time(finalists, 15)
        regrets.append(final[0] / min(final))
        request = subject.request(tm.Plan())
        automatic = compiler.explain(request).plan
        planning.append(
            statistics.median(timeit.repeat(partial(compiler.explain, request), gc.enable, repeat=5, number=1))
        )
        figures = f"{final[0] * 1e6:>9.1f} us {regrets[-1]:>7.2f} {planning[-1] * 1e3:>6.0f} ms"
        lines.append(f"{subject.name:<42} {len(plans) - 1:>5} {figures}")
        if options.plans:
            lines += [f"    automatic {automatic}", f"    fastest   {finalists[final.index(min(final))]}"]
    lines.append(f"regret: geometric mean {statistics.geometric_mean(regrets):.3f}, worst {max(regrets):.2f}")
    lines.append(f"planning, with the making of the Tile IR: at most {max(planning) * 1e3:.0f} ms")
    print("\n".join(lines))
    return 0
