"""Times many plans of one kernel, for the commands that judge and fit the planner."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tilemlir as tm
from tilemlir import compiler
from tilemlir.plan import FUSIONS
from tilemlir.tools.bench.cases import OPS, Shape
from tilemlir.tools.bench.cpu import loops
from tilemlir.tools.bench.cpu.calls import time_loops
from tilemlir.tools.bench.cpu.data import Data
from tilemlir.tools.bench.cpu.ours import KernelCall, kernel_calls

_BATCH_SECONDS = 0.004
# A plan this much slower than the best so far is timed only twice.
_OUT_OF_THE_RACE = 2.0


@dataclass(frozen=True)
class Subject:
    """One kernel on the arguments of one shape."""

    name: str
    call: KernelCall
    data: Data

    @classmethod
    def of(cls, op: str, shape: Shape) -> "Subject":
        case = OPS[op].build(*shape)
        data = Data(case)
        (call,) = kernel_calls(case.ours, *data.inputs("numpy")[0], out=data.blank_outputs("numpy"))
        return cls(f"{op} {'x'.join(map(str, shape))}", call, data)

    def request(self, plan: tm.Plan) -> compiler.Request:
        return self.call.kernel._specialise(self.call.arguments, self.call.keywords, None)[1].request(plan)

    def candidates(self, near: int, far: int) -> list[tm.Plan]:
        """The automatic plan, the model's runners-up, and seeded draws from around it that the model has no say in."""
        plans = dict.fromkeys(compiler.candidates(self.request(tm.Plan()), 1 + near))
        automatic, draw = next(iter(plans)), random.Random(self.name)
        for _ in range(20 * far):
            if len(plans) > near + far:
                break
            with contextlib.suppress(tm.PlanError):
                plans[compiler.explain(self.request(_varied(automatic, draw))).plan] = None
        # The planner's own root tiling takes any extent, but a pinned one does not.
        return [tm.Plan(), *(replace(plan, root_axis_tiles=None) for plan in list(plans)[1:])]

    def time(self, plans: Sequence[tm.Plan], rounds: int) -> list[float]:
        """The lower quartile of the seconds that each plan's native entry takes. The plans take turns."""
        entries = [loops.around_entry(self.call.launch(plan)) for plan in plans]
        samples: list[list[float]] = [[] for _ in plans]
        firsts = [min(time_loops([entry], 1) for _ in range(2)) for entry in entries]
        counts = [max(1, round(_BATCH_SECONDS / max(seconds, 1e-6))) for seconds in firsts]
        for _ in range(rounds):
            best = min((min(each) for each in samples if each), default=0)
            for entry, count, times in zip(entries, counts, samples, strict=True):
                if len(times) < 2 or min(times) < _OUT_OF_THE_RACE * best:
                    time_loops([entry], count // 4)
                    times.append(time_loops([entry], count) / count)
        return [sorted(times)[len(times) // 4] for times in samples]


def _varied(plan: tm.Plan, draw: random.Random) -> tm.Plan:
    changes = dict(_draws(plan, draw))
    chosen = draw.sample(sorted(changes), draw.randint(1, 3))
    if plan.tile_sizes and draw.random() < 0.8:
        chosen.append("tile_sizes")
    return replace(plan, **{name: changes[name] for name in chosen})


def _draws(plan: tm.Plan, draw: random.Random) -> Iterator[tuple[str, Any]]:
    yield "unroll", draw.choice((1, 2, 4, 8))
    yield "reduction_partitions", draw.choice((1, 2, 4, 8))
    yield "pipeline_stages", 1 if plan.pipeline_stages == 2 else 2
    yield "stream_stores", not plan.stream_stores
    yield "blocks_per_task", draw.choice((1, 2, 4, 16, 64))
    yield "fusion", frozenset(FUSIONS) - {draw.choice(FUSIONS)}
    if plan.tile_sizes:
        yield "tile_sizes", tuple(max(1, int(size * 2.0 ** draw.randint(-2, 2))) for size in plan.tile_sizes)
    if plan.mma_output_block:
        yield "mma_output_block", (draw.choice((2, 4, 6, 8, 12)), draw.randint(1, 4) * (plan.local_lanes or 1))
