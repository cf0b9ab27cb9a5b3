"""tilemlir as a contender: its calls and its native entries, under the automatic plan or another."""

from typing import Any

from tilemlir.tools.bench.calls import calling, time_loops
from tilemlir.tools.bench.cases import Case
from tilemlir.tools.bench.cpu import loops
from tilemlir.tools.bench.cpu.data import Data
from tilemlir.tools.bench.kernels import Planner, kernel_calls, planned
from tilemlir.tools.bench.method import Contender


def call(case: Case, data: Data, kind: str, planner: Planner) -> Contender:
    inputs = data.inputs(kind)
    plans = [(each, planner(each)) for each in kernel_calls(case.ours, *inputs[0])]
    with planned(plans):
        repeat = calling(case.ours, inputs).repeat
    guarded = planned(plans)(lambda: case.ours(*inputs[0], out=data.blank_outputs(kind)))
    return Contender(planned(plans)(repeat), guarded, _describe([each.launch(plan) for each, plan in plans]))


def native(case: Case, data: Data, kind: str, planner: Planner) -> Contender:
    calls = kernel_calls(case.ours, *data.inputs(kind)[0], out=data.blank_outputs(kind))
    launches = [each.launch(planner(each)) for each in calls]
    entries = [loops.around_entry(launch) for launch in launches]
    outputs = data.blank_outputs(kind)

    def guarded() -> Any:
        blank = data.blank_outputs(kind)
        time_loops(entries, 1)
        return blank

    return Contender(lambda count: (time_loops(entries, count), outputs), guarded, _describe(launches))


def _describe(launches: list[Any]) -> str:
    return "; ".join(repr(launch.executable.artifact.plan) for launch in launches)
