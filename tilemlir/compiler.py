"""Takes a trace through the pipeline. This is where MLIR is first imported, so a cache hit never comes here."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tilemlir.platforms import importing_mlir

with importing_mlir():
    from mlir import ir

from tilemlir import remarks
from tilemlir.dialects import build, create_context
from tilemlir.errors import CompileError, Error
from tilemlir.language.trace import Trace
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.signature import signature
from tilemlir.passes.base import Pass
from tilemlir.passes.plan import ChoosePlan
from tilemlir.passes.planner.report import Report
from tilemlir.passes.print_schedule import PrintSchedule
from tilemlir.passes.tile_to_xir import TileToXir
from tilemlir.pipelines import Pipeline
from tilemlir.pipelines._diagnostics import DiagnosedError, Diagnostic, of_error
from tilemlir.pipelines._planning import run_planner
from tilemlir.pipelines._targets import BackEnd, back_end
from tilemlir.plan import Plan, Stages
from tilemlir.replay import replay
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.lock import without_collection
from tilemlir.runtime.target import Machine
from tilemlir.runtime.variant import ArgumentProperties

__all__ = ["Report", "Request", "candidates", "compile", "explain", "stage_text"]

_TOLERATED_SLOWDOWN = 3
_PACKAGE = os.path.dirname(__file__) + os.sep

Cache = Callable[[str, Callable[[], Artifact]], Artifact]
"""Gives the artifact that it has under a key, or makes it."""


@dataclass(frozen=True)
class Request:
    trace: Trace
    properties: Sequence[ArgumentProperties]
    machine: Machine
    plan: Plan
    weights: Mapping[str, float] = field(default_factory=dict)
    """Those of the cost policy that calibration has replaced."""
    stages: Stages = field(default_factory=Stages)


def compile(request: Request, by_xir: Cache | None = None) -> Artifact:
    """`by_xir` is asked for the code of the kernel's XIR, which is all that a user's passes leave behind."""
    target = back_end(request.machine, request.weights)
    with _tile_module(request) as (module, _):
        report = _lower(module, request, target)

        def finish() -> Artifact:
            _warn(report)
            return emit(module, request.machine, target, report.plan)

        return by_xir(f"{report.plan!r}{module}", finish) if by_xir else finish()


def emit(module: ir.Module, machine: Machine, target: BackEnd, plan: Plan) -> Artifact:
    """From XIR."""
    Pipeline(target.to_llvm).run(module, verify=False)
    artifact: Artifact = target.emit.artifact(module, machine, plan)
    return artifact


def stage_text(request: Request, stage: str) -> str:
    target = back_end(request.machine, request.weights)
    with _tile_module(request) as (module, _):
        if stage == "schedule":
            texts: list[str] = []
            run_planner(module, _planner(request, target), target.checks, [PrintSchedule(texts.append)])
            return texts[0] + "\n"
        if stage != "tile":
            _lower(module, request, target)
        if stage in ("tile", "xir"):
            return str(module)
        Pipeline(target.to_llvm).run(module, verify=False)
        return str((target.emit.llvm_text if stage == "llvm" else target.emit.assembly)(module, request.machine))


def explain(request: Request, thorough: bool = False) -> Report:
    target = back_end(request.machine, request.weights)
    with _tile_module(request) as (module, own):
        planner = replace(_planner(request, target), thorough=thorough)
        report = run_planner(module, planner, target.checks, [PrintSchedule(len)])
        return replace(report, remarks=(*own, *report.remarks))


def candidates(request: Request, count: int) -> list[Plan]:
    return [each.plan for each in explain(request, thorough=True).candidates[:count]]


@contextmanager
def _tile_module(request: Request) -> Iterator[tuple[ir.Module, list[remarks.Remark]]]:
    """After the user's Tile passes, and with their remarks."""
    with without_collection(), create_context(), ir.Location.unknown():
        with remarks.collected() as found:
            module = replay(request.trace, request.properties)
            _run_own(module, request.stages.tile, lambda function: _interface(signature(Graph(function))))
        yield module, list(found)


def _planner(request: Request, target: BackEnd) -> ChoosePlan:
    return ChoosePlan(target=target.info, pinned=request.plan)


def _lower(module: ir.Module, request: Request, target: BackEnd) -> Report:
    report = run_planner(module, _planner(request, target), target.checks, [TileToXir()])
    _run_own(module, request.stages.xir, lambda function: {str(function.attributes["function_type"])})
    return report


def _interface(described: Mapping[str, list[dict[str, object]]]) -> set[str]:
    """What the launch has checked, and so what no pass may add to."""
    uses = ("read", "written", "atomic")
    found = {str([{key: each[key] for key in each if key not in (*uses, "name")} for each in described["arguments"]])}
    found |= {
        f"{number} {use}" for number, each in enumerate(described["arguments"]) for use in uses[1:] if each.get(use)
    }
    return found


def _run_own(module: ir.Module, stages: Sequence[Pass | str], interface: Callable[[ir.Operation], set[str]]) -> None:
    """Runs a user's passes one by one, so that whatever goes wrong has a name."""
    allowed = interface(build.functions(module.operation)[0]) if stages else set()
    for stage in Pipeline(stages).stages:
        name = stage if isinstance(stage, str) else stage.name
        try:
            Pipeline([stage]).run(module)
        except Error as error:
            if f"'{name}'" in str(error):
                raise
            first, *more = of_error(error)
            raise DiagnosedError(
                first.message, first.location, [*more, Diagnostic("note", f"in the pass '{name}'")]
            ) from error
        functions = build.functions(module.operation)
        if len(functions) != 1 or not interface(functions[0]) <= allowed:
            raise CompileError(f"the pass '{name}' must leave one kernel, with the same arguments and no new outputs")


def _warn(report: Report) -> None:
    miss, slowdown = report.costliest_miss or (None, 0)
    # A user cannot change the kernel of an op.
    if miss and slowdown > _TOLERATED_SLOWDOWN and not (miss.location and miss.location.file.startswith(_PACKAGE)):
        text = f"{report.kernel} may take {slowdown:.0f} times as long as it could: {miss.message}"
        file, line, _ = miss.location or (report.kernel, 0, 0)
        warnings.warn_explicit(text, remarks.PerformanceWarning, file, line)
