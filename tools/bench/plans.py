"""The plans of one kernel that are worth timing, for the commands that judge and fit the planner."""

import contextlib
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import torch

import tilemlir as tm
from tilemlir import pipelines
from tilemlir.plan import FUSIONS
from tilemlir.tools.bench import BenchError, is_cuda
from tilemlir.tools.bench.cases import OPS, Shape
from tilemlir.tools.bench.kernels import kernel_calls

T = TypeVar("T")
Pair = tuple[str, Shape]

OUT_OF_THE_RACE = 2.0
"""A plan this much slower than the best so far is timed only twice."""


@dataclass(frozen=True)
class Timed:
    plan: tm.Plan
    """With every choice made, unless it failed."""
    seconds: float = math.inf
    error: str | None = None


class Stopwatch(Protocol):
    """Times plans on one device."""

    target: str
    """Plans for the device. A known GPU's needs no GPU."""
    machine: str
    """Its name in the calibration file."""
    dtype: str

    def map(self, tasks: Sequence[Callable[[], T]]) -> list[T | BenchError]:
        """Runs tasks that need no device."""

    def compile(self, plans: Sequence[tuple[Pair, tm.Plan]]) -> None:
        """Gets these ready for `time`, if doing so for all at once is quicker."""

    def time(self, pair: Pair, plans: Sequence[tm.Plan], rounds: int) -> list[Timed]:
        """The lower quartile of the seconds that each plan's native entry takes. The plans take turns."""


def label(pair: Pair) -> str:
    return f"{pair[0]} {'x'.join(map(str, pair[1]))}"


class Subject:
    """A case's first kernel, as the planner sees it. It needs no device, and its arrays are never touched."""

    def __init__(self, pair: Pair, target: str, dtype: str) -> None:
        case = OPS[pair[0]].build(*pair[1])
        dtypes = [getattr(torch, (each.dtype or getattr(tm, dtype)).numpy_name) for each in case.inputs]
        inputs = [torch.empty(each.shape, dtype=kind) for each, kind in zip(case.inputs, dtypes, strict=True)]
        call = kernel_calls(case.ours, *inputs)[0]
        self._name, self._draws = label(pair), _gpu_draws if is_cuda(target) else _cpu_draws
        is_flattened = is_cuda(target) and call.kernel._program.parameters.are_elementwise
        arguments = tuple(each.flatten() for each in call.arguments) if is_flattened else call.arguments
        self.module = pipelines.parse_module(call.kernel.compile(*arguments, target=target, **call.keywords).ir("tile"))
        self.target = (
            pipelines.gpu_target(target if ":" in target else "cuda:sm_90")
            if is_cuda(target)
            else pipelines.cpu_target(target.partition(":")[2] or "host")
        )

    def candidates(self, near: int, far: int) -> list[tm.Plan]:
        """The automatic plan, the model's runners-up, and seeded draws from around it that the model has no say in."""
        plans = dict.fromkeys(each.plan for each in pipelines.explain(self.module, self.target).candidates[: 1 + near])
        automatic, draw = next(iter(plans)), random.Random(self._name)
        for _ in range(20 * far):
            if len({replace(plan, root_axis_tiles=None) for plan in plans}) > near + far:
                break
            with contextlib.suppress(tm.PlanError):
                plans[pipelines.explain(self.module, self.target, self._varied(automatic, draw)).plan] = None
        # The planner's own root tiling takes any extent, but a pinned one does not.
        others = dict.fromkeys(replace(plan, root_axis_tiles=None) for plan in list(plans)[1:])
        return [tm.Plan(), *others]

    def _varied(self, plan: tm.Plan, draw: random.Random) -> tm.Plan:
        choices = list(self._draws(plan, draw))
        chosen = draw.sample(choices, draw.randint(1, 3))
        if plan.tile_sizes and draw.random() < 0.8:
            chosen.append({"tile_sizes": tuple(max(1, int(n * 2.0 ** draw.randint(-2, 2))) for n in plan.tile_sizes)})
        return replace(plan, **{name: value for change in chosen for name, value in change.items()})


def candidates(pair: Pair, target: str, dtype: str, near: int, far: int) -> list[tm.Plan]:
    return Subject(pair, target, dtype).candidates(near, far)


def _cpu_draws(plan: tm.Plan, draw: random.Random) -> Iterator[dict[str, Any]]:
    yield {"unroll": draw.choice((1, 2, 4, 8))}
    yield {"reduction_partitions": draw.choice((1, 2, 4, 8))}
    yield {"pipeline_stages": 1 if plan.pipeline_stages == 2 else 2}
    yield {"stream_stores": not plan.stream_stores}
    yield {"blocks_per_task": draw.choice((1, 2, 4, 16, 64))}
    yield {"fusion": frozenset(FUSIONS) - {draw.choice(FUSIONS)}}
    if plan.mma_output_block:
        yield {"mma_output_block": (draw.choice((2, 4, 6, 8, 12)), draw.randint(1, 4) * (plan.local_lanes or 1))}


def _gpu_draws(plan: tm.Plan, draw: random.Random) -> Iterator[dict[str, Any]]:
    lanes = 1 << draw.randint(5, 10)
    yield {"local_lanes": lanes, "block_size": lanes if lanes > 32 else draw.choice((128, 256))}
    yield {"unroll": draw.choice((1, 2, 4, 8))}
    # Stages change nothing in a kernel that has no tiles to step through.
    yield {"pipeline_stages": draw.randint(2, 6)} if plan.tile_sizes else {}
    if (plan.pipeline_splits or 1) > 1:
        yield {"pipeline_splits": draw.choice((2, 4, 8, 16, 32))}
