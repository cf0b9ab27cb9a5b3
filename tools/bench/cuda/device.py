"""The GPU's standard cases, and how they are compiled ahead and measured."""

import contextlib
import functools
import importlib
import importlib.metadata
import platform
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

import tilemlir as tm
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.attributes import replaced
from tilemlir.tools.bench.cases import OPS, Shape
from tilemlir.tools.bench.cuda import contenders, environment, figures, timing
from tilemlir.tools.bench.cuda.data import Data
from tilemlir.tools.bench.device import Choices, Device
from tilemlir.tools.bench.kernels import kernel_calls, planners
from tilemlir.tools.bench.method import Entrant, race
from tilemlir.tools.bench.results import OURS, Figure, Roofline, Row, Times, Timing
from tilemlir.tools.bench.shapes import GPU_SHAPES
from tilemlir.tools.bench.workers import Worker

_COMPILE_SECONDS = 120
_CASE_SECONDS = 45
_COPY_BYTES = 1 << 30
_PRODUCT_SIDE = 8192


@contextlib.contextmanager
def open_cuda(choices: Choices) -> Iterator[Device]:
    importlib.import_module("tilemlir.compiler")  # Once, for all the workers.
    with environment.worker() as worker:
        yield _Cuda(choices, worker)


class _Cuda:
    shapes: Mapping[str, Sequence[Shape]] = GPU_SHAPES
    threads = 0

    def __init__(self, choices: Choices, worker: Worker) -> None:
        self._choices, self._worker = choices, worker
        self.figures: Mapping[str, Callable[[], list[Figure]]] = {
            name: functools.partial(measure, choices) for name, measure in figures.FIGURES.items()
        }

    @functools.cached_property
    def _hardware(self) -> dict[str, Any]:
        return self._worker.run(environment.hardware, _CASE_SECONDS)

    def timings(self, group: str) -> Sequence[Timing]:
        return ("native", "call") if group == "rows" else ("native",)

    def hardware(self) -> dict[str, Any]:
        name = f"{self._hardware['name']}, {self._choices.dtype}"
        return self._hardware | {"name": name, "dtype": self._choices.dtype, "system": platform.platform()}

    def versions(self) -> dict[str, str]:
        found = {"CUDA": str(torch.version.cuda)}
        for each in importlib.metadata.distributions():
            if (each.name or "").startswith(("triton", "cuda-bindings", "nvidia-cublas", "nvidia-cudnn")):
                found[each.name] = each.version
        return found

    def prepare(self, rows: Sequence[Row]) -> None:
        """Fills the disk caches. What fails here is tried again, and reported, when its case is measured."""
        cases, dtype = list(dict.fromkeys((row.op, tuple(row.shape)) for row in rows)), self._choices.dtype
        theirs = [each for each in cases if self._choices.inductor and OPS[each[0]].peers in contenders.INDUCTOR_GROUPS]
        # The slowest come first.
        tasks = [
            functools.partial(_compile_theirs, *each, dtype, False) for each in theirs if OPS[each[0]].peers == "user"
        ]
        tasks += [functools.partial(_compile_theirs, *each, dtype, True) for each in reversed(theirs)]
        tasks += [functools.partial(_compile_ours, *each, dtype) for each in reversed(cases)]
        start, memory_bytes = time.monotonic(), self._hardware["memory_bytes"]
        self._worker.submit(functools.partial(_warm_up, bool(theirs)), _COMPILE_SECONDS)
        environment.on_all_cores(tasks, memory_bytes, _COMPILE_SECONDS)
        with contextlib.suppress(BenchError):
            self._worker.result()
        print(f"compiled ahead in {time.monotonic() - start:.0f} s", file=sys.stderr)

    def roofline(self, threads: int) -> Roofline:
        return self._worker.run(functools.partial(_roofline, self._choices.dtype), _CASE_SECONDS)

    def measure(self, row: Row) -> None:
        choices = self._choices
        seconds = _CASE_SECONDS + _COMPILE_SECONDS * (choices.tuned or choices.unfused)
        try:
            vars(row).update(vars(self._worker.run(functools.partial(_measure, row, choices, True), seconds)))
            is_spoilt = bool(row.times[OURS].error) and any(each.error for each in row.times.values() if each.is_peer)
        except BenchError as error:
            row.times, is_spoilt = {OURS: Times(False, error=f"it, or a peer: {error}")}, True
        if is_spoilt:  # A kernel that faults, hangs or writes astray takes the peers with it, so they run again alone.
            ours = {name: times for name, times in row.times.items() if not times.is_peer}
            vars(row).update(vars(self._worker.run(functools.partial(_measure, row, choices, False), seconds)))
            row.times = ours | row.times


def _measure(row: Row, choices: Choices, with_ours: bool) -> Row:
    data = Data(row.op, tuple(row.shape), choices.dtype)
    timer = timing.replaying if row.timing == "native" else timing.calling
    row.flops, row.read_bytes, row.written_bytes = data.case.flops, data.read_bytes, data.written_bytes
    entrants = [
        Entrant(name, False, functools.partial(contenders.ours, data, timer, planner))
        for name, planner in planners(choices).items()
        if with_ours
    ]
    entrants += contenders.eager_peers(row.op, data, timer)
    if choices.inductor and OPS[row.op].peers in contenders.INDUCTOR_GROUPS:
        entrants += contenders.inductor_peers(data, timer)
    row.times = race(entrants, choices.method, lambda: None, data.check)
    return row


def _compile_ours(op: str, shape: Shape, dtype: str) -> None:
    data = Data(op, shape, dtype)
    for function in filter(None, (data.case.ours, data.case.default)):
        for call in kernel_calls(function, *data.inputs[0]):
            contenders.load(call, tm.Plan())


def _compile_theirs(op: str, shape: Shape, dtype: str, is_plain: bool) -> None:
    """The plain function, or the case's other forms."""
    from torch._inductor.runtime.autotune_cache import AutotuneCache

    def save(*_: object, **__: object) -> None:
        """Inductor pickles the method by its name."""

    data = Data(op, shape, dtype)
    torch.compiler.reset()
    # Inductor times a few configurations at the first call. What wins on a crowded GPU must not be kept.
    with replaced(AutotuneCache, "save", save):
        for name in ["Inductor"] if is_plain else data.case.compiled:
            contenders.compiled(data.case, name)(*data.inputs[0])


def _warm_up(inductor: bool) -> None:
    """Gets the first use of the libraries over with, while the others compile."""
    x = torch.ones(64, 64, dtype=torch.bfloat16, device=environment.device())
    for each in (x, x.double()):
        torch.mm(each, each)
    if inductor:
        torch.compile(lambda x: x + 1)(x)


def _roofline(dtype: str) -> Roofline:
    def shortest(function: Callable[..., Any], *arguments: Any) -> float:
        repeat = timing.replaying(function, [arguments]).repeat
        return min(repeat(4)[0] for _ in range(3)) / 4

    device = environment.device()
    source = torch.randn(_COPY_BYTES // 4, device=device)
    square = torch.randn(
        _PRODUCT_SIDE, _PRODUCT_SIDE, dtype=getattr(torch, getattr(tm, dtype).numpy_name), device=device
    )
    # Both the driver's copy and a kernel's are tried.
    copy = 2 * _COPY_BYTES / min(shortest(torch.clone, source), shortest(torch.neg, source))
    read = max(copy, _COPY_BYTES / shortest(torch.sum, source))
    return Roofline(0, copy, read, 2 * _PRODUCT_SIDE**3 / shortest(torch.mm, square, square))
