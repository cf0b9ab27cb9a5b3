"""tilemlir as a contender: its calls and its native entries, under the automatic plan or another."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import tilemlir as tm
from tilemlir import tuning
from tilemlir.runtime.cpu.launch import Launch
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.cases import Case
from tilemlir.tools.bench.cpu import loops
from tilemlir.tools.bench.cpu.calls import calling, time_loops
from tilemlir.tools.bench.cpu.data import Data
from tilemlir.tools.bench.method import Contender


@dataclass(frozen=True)
class KernelCall:
    kernel: tm.Kernel
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def launch(self, plan: tm.Plan) -> Launch:
        kernel = self.kernel.using(plan)
        launch = kernel._prepare(kernel._specialise(self.arguments, self.keywords, None)[0])
        assert launch is not None
        return launch


Planner = Callable[[KernelCall], tm.Plan]


def automatic(call: KernelCall) -> tm.Plan:
    return tm.Plan()


def unfused(call: KernelCall) -> tm.Plan:
    return tm.Plan(fusion=frozenset())


def tuned(call: KernelCall) -> tm.Plan:
    """As `Kernel.tune`, but leaves no record, which the automatic column would pick up."""
    bound, variant = call.kernel._specialise(call.arguments, call.keywords, None)
    return tuning.fastest_plan(variant, bound, tm.Plan())[0]


def kernel_calls(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> list[KernelCall]:
    """The kernels that a function would launch. None of them runs."""
    calls: list[KernelCall] = []
    with mock.patch.object(tm.Kernel, "__call__", lambda kernel, *a, **k: calls.append(KernelCall(kernel, a, k))):
        function(*arguments, **keywords)
    if not calls:
        raise BenchError("no kernel was seen to be called")
    return calls


def call(case: Case, data: Data, kind: str, planner: Planner) -> Contender:
    inputs = data.inputs(kind)
    plans = [(each, planner(each)) for each in kernel_calls(case.ours, *inputs[0])]

    @contextlib.contextmanager
    def planned() -> Iterator[None]:
        """An op takes no plan, so its kernels hand their calls to the ones that have it."""
        with contextlib.ExitStack() as stack:
            for each, plan in plans:
                stack.enter_context(mock.patch.object(each.kernel, "_dispatcher", each.kernel.using(plan)._dispatcher))
            yield

    with planned():
        repeat = calling(case.ours, inputs).repeat
    guarded = planned()(lambda: case.ours(*inputs[0], out=data.blank_outputs(kind)))
    return Contender(planned()(repeat), guarded, _describe([each.launch(plan) for each, plan in plans]))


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


def _describe(launches: list[Launch]) -> str:
    return "; ".join(repr(launch.executable.artifact.plan) for launch in launches)
