"""The GPU's measurements that are not races in a case: a launch's cost to the host, and the first call."""

import functools
import importlib
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

import tilemlir as tm
from tilemlir import ops
from tilemlir.tools.bench import BenchError, training
from tilemlir.tools.bench.cases import Shape
from tilemlir.tools.bench.cuda import contenders, environment, quantised, timing
from tilemlir.tools.bench.cuda.data import Data
from tilemlir.tools.bench.device import Choices
from tilemlir.tools.bench.method import Contender, Entrant, race
from tilemlir.tools.bench.results import OURS, Figure

_SECONDS = 120
_ROW_CASES: dict[str, Shape] = dict.fromkeys(("rmsnorm", "softmax", "swiglu", "cumsum"), (8192, 4096))
_PRODUCT_CASES: dict[str, Shape] = {"matmul": (1024, 1024, 1024), "attention": (8, 32, 8, 1024, 1024, 64)}
_IMPORTS = {OURS: ("tilemlir.compiler", "llvmlite.binding"), "Inductor": ("torch._inductor.compile_fx", "triton")}


@tm.kernel
def _add(a: Any, b: Any, out: Any) -> None:
    for i in tm.parallel(tm.tiles(out.shape[0])):
        out[i] = a[i] + b[i]


def _launch(choices: Choices) -> list[Figure]:
    with environment.worker() as worker:
        return worker.run(functools.partial(_launches, choices), _SECONDS)


def _launches(choices: Choices) -> list[Figure]:
    a, b, out = (torch.randn(16, device=environment.device()) for _ in range(3))

    def with_triton() -> Callable[[], Any]:
        from tilemlir.tools.bench.cuda.triton_add import add

        return lambda: add[(1,)](a, b, out, 16, block=16)

    def prepare(build: Callable[[], Callable[[], Any]], expected: Any) -> Contender:
        repeat = timing.calling(build(), [()]).repeat

        def checked(count: int) -> tuple[float, Any]:
            out.zero_()
            seconds, result = repeat(count)
            torch.testing.assert_close(result if torch.is_tensor(result) else out, expected.float())
            return seconds, None

        return Contender(checked)

    total = a.double() + b
    calls: dict[str, tuple[Callable[[], Callable[[], Any]], Any]] = {
        "a kernel": (lambda: lambda: _add(a, b, out), total),
        "Triton's": (with_triton, total),
        "torch.add": (lambda: lambda: torch.add(a, b, out=out), total),
        "ops.swiglu": (lambda: lambda: ops.swiglu(a, b), torch.nn.functional.silu(a.double()) * b),
    }
    entrants = [Entrant(name, False, functools.partial(prepare, *each)) for name, each in calls.items()]
    return [
        Figure(f"host cost of a launch: {name}", each.median and each.median * 1e6, "µs", each.error or "16 elements")
        for name, each in race(entrants, choices.method, lambda: None, lambda result: None).items()
    ]


def _compile(choices: Choices) -> list[Figure]:
    sides = {OURS: _ROW_CASES | _PRODUCT_CASES} | ({"Inductor": _ROW_CASES} if choices.inductor else {})
    figures = []
    for side, cases in sides.items():
        runs = [_first_calls(side, cases, choices.dtype) for _ in range(choices.method.samples // 2)]
        for index, op in enumerate(cases):
            name, outcomes = f"first call, empty caches: {side}'s {op}", [run[index] for run in runs]
            seconds = [each for each in outcomes if isinstance(each, float)]
            if len(seconds) < len(outcomes):
                figures.append(Figure(name, None, detail=next(each for each in outcomes if isinstance(each, str))))
            else:
                place = "after the ops above" if index else "the first of its process, after imports"
                detail = f"{place}; {min(seconds):.2f} to {max(seconds):.2f} s in {len(seconds)}"
                figures.append(Figure(name, statistics.median(seconds), "s", detail))
    return figures


def _first_calls(side: str, cases: dict[str, Shape], dtype: str) -> list[float | str]:
    """The seconds, or the failure, of each case in one new process."""
    outcomes: list[float | str] = []
    with tempfile.TemporaryDirectory() as folder:
        caches = {f"{name}_CACHE_DIR": f"{folder}/{name}" for name in ("TILEMLIR", "TORCHINDUCTOR", "TRITON")}
        with environment.worker(CUDA_CACHE_DISABLE="1", **caches) as worker:
            for op, shape in cases.items():
                try:
                    outcomes.append(worker.run(functools.partial(_first_call, side, op, shape, dtype), _SECONDS))
                except BenchError as error:
                    outcomes.append(str(error))
    return outcomes


def _first_call(side: str, op: str, shape: Shape, dtype: str) -> float:
    for name in _IMPORTS[side]:
        importlib.import_module(name)
    data = Data(op, shape, dtype)
    environment.synchronize()
    start = time.perf_counter()
    result = (data.case.ours if side == OURS else contenders.compiled(data.case, side))(*data.inputs[0])
    environment.synchronize()
    seconds = time.perf_counter() - start
    data.check(result)
    return seconds


def _training(name: str, choices: Choices) -> list[Figure]:
    with environment.worker() as worker:
        return worker.run(functools.partial(_trained, name, choices), 4 * _SECONDS)


def _trained(name: str, choices: Choices) -> list[Figure]:
    dtype = getattr(torch, getattr(tm, choices.dtype).numpy_name)
    place = training.Place(choices, environment.device(), dtype, environment.synchronize, replaying=timing.replaying)
    return training.FIGURES[name](place)


FIGURES: dict[str, Callable[[Choices], list[Figure]]] = {"launch": _launch, "compile": _compile, "int4": quantised.int4}
FIGURES |= {name: functools.partial(_training, name) for name in training.FIGURES}
