"""Takes a trace through the pipeline. This is where MLIR is first imported, so a cache hit never comes here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from mlir import ir

from tilemlir.dialects import build, create_context
from tilemlir.language.trace import Trace
from tilemlir.machine import Cpu
from tilemlir.passes.analysis.recorded_plan import recorded_plan
from tilemlir.passes.base import Pass
from tilemlir.passes.plan import ChoosePlan
from tilemlir.passes.planner.report import Report
from tilemlir.passes.tile_to_xir import TileToXir
from tilemlir.pipelines import Pipeline
from tilemlir.pipelines.cpu import backend, emit
from tilemlir.pipelines.cpu.policy import WEIGHTS, CpuPolicy
from tilemlir.pipelines.cpu.target import target_info
from tilemlir.pipelines.stages import PREPARE, REWRITE
from tilemlir.plan import Plan
from tilemlir.replay import replay
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.variant import ArgumentFacts

__all__ = ["Report", "Request", "candidates", "compile", "explain", "stage_text"]


@dataclass(frozen=True)
class Request:
    trace: Trace
    facts: Sequence[ArgumentFacts]
    cpu: Cpu
    plan: Plan
    weights: Mapping[str, float] = field(default_factory=dict)
    """Those of the cost policy that calibration has replaced."""


def compile(request: Request) -> Artifact:
    with _tile_module(request) as module:
        plan = _lower(module, request)
        _run(module, backend.passes(request.cpu))
        return emit.artifact(module, request.cpu, plan)


def stage_text(request: Request, stage: str) -> str:
    with _tile_module(request) as module:
        if stage != "tile":
            _lower(module, request)
        if stage in ("tile", "xir"):
            return str(module)
        _run(module, backend.passes(request.cpu))
        return emit.llvm_text(module, request.cpu) if stage == "llvm" else emit.assembly(module, request.cpu)


def explain(request: Request, thorough: bool = False) -> Report:
    with _tile_module(request) as module:
        _run(module, PREPARE)
        return _planner(request).report(build.functions(module.operation)[0], thorough)


def candidates(request: Request, count: int) -> list[Plan]:
    return [each.plan for each in explain(request, thorough=True).candidates[:count]]


@contextmanager
def _tile_module(request: Request) -> Iterator[ir.Module]:
    with create_context(), ir.Location.unknown():
        yield replay(request.trace, request.facts)


def _planner(request: Request) -> ChoosePlan:
    return ChoosePlan(target=target_info(request.cpu, CpuPolicy(WEIGHTS | dict(request.weights))), pinned=request.plan)


def _lower(module: ir.Module, request: Request) -> Plan:
    _run(module, [*PREPARE, _planner(request)])
    plan = recorded_plan(build.functions(module.operation)[0])
    _run(module, [*REWRITE, TileToXir()])
    return plan


def _run(module: ir.Module, stages: Sequence[Pass | str]) -> None:
    Pipeline(stages).run(module, verify=False)
