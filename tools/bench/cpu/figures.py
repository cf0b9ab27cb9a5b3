"""The measurements that are not races against peers: compilation, start-up, launch cost and scaling."""

import functools
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import tilemlir as tm
from tilemlir import ops
from tilemlir.hardware.cpu import host_cpu
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.calls import calling
from tilemlir.tools.bench.cases import OPS, Case, Shape
from tilemlir.tools.bench.cpu import environment, first_call, roofline
from tilemlir.tools.bench.cpu.data import past_the_caches
from tilemlir.tools.bench.device import Choices
from tilemlir.tools.bench.method import Entrant, race
from tilemlir.tools.bench.results import Figure
from tilemlir.tools.bench.table import duration

_ROW_SHAPE = (128, 1024)
_COMPILED = {"matmul": (1024, 1024, 1024), "attention": (1, 8, 8, 512, 512, 64)}
_COMPILER = (
    "tilemlir.ops",
    "tilemlir.compiler",
    *(f"tilemlir.pipelines.cpu.{name}" for name in ("backend", "emit", "target")),
    *(f"tilemlir.runtime.cpu.{name}" for name in ("support", "target")),
)
_INDUCTOR_FIRST_CALL = """
import json, time, torch, torch._inductor.compile_fx
x, weight = torch.randn{shape}, torch.randn({shape}[-1])
start = time.perf_counter()
torch.compile(lambda x, w: torch.nn.functional.rms_norm(x, w.shape, w, 1e-5), dynamic=False)(x, weight)
print(json.dumps(time.perf_counter() - start))
"""


def _compile(choices: Choices) -> list[Figure]:
    shapes: dict[str, Shape] = {name: _ROW_SHAPE for name, op in OPS.items() if op.group in ("rows", "scan")}
    figures = []
    for name, shape in (shapes | _COMPILED).items():
        seconds = []
        for _ in range(choices.method.samples // 2):
            with tempfile.TemporaryDirectory() as cache:
                seconds.append(_first_call(OPS[name].build(*shape), choices, cache, _COMPILER)[0])
        figures.append(_median(f"first call, empty cache: {name}", seconds, "after imports"))
    if choices.inductor:
        with tempfile.TemporaryDirectory() as cache:
            script = _INDUCTOR_FIRST_CALL.format(shape=_ROW_SHAPE)
            value = _python(["-c", script], b"", TORCHINDUCTOR_CACHE_DIR=cache)
        figures.append(Figure("first call, empty cache: Inductor's rmsnorm", value, "s", "after imports; one process"))
    return figures


def _start(choices: Choices) -> list[Figure]:
    case = OPS["rmsnorm"].build(*_ROW_SHAPE)
    with tempfile.TemporaryDirectory() as cache:
        seconds = [_first_call(case, choices, cache)[0] for _ in range(1 + choices.method.samples)][1:]
    return [_median("first result of a new process, warm cache: rmsnorm", seconds, "from after importing NumPy")]


def _memory(choices: Choices) -> list[Figure]:
    figures = []
    with tempfile.TemporaryDirectory() as cache:
        for length in (2048, 4096, 8192, 16384):
            case = OPS["attention"].build(1, 2, 2, length, length, 64)
            _first_call(case, choices, cache)  # So that the compiler's memory is not counted.
            peak = _first_call(case, choices, cache, ["tilemlir.ops", "llvmlite.binding"])[1]
            detail = f"2 heads of size 64; the output is {2 * length * 64 * 4 / 2**20:g} MiB of it"
            figures.append(Figure(f"attention's peak memory, length {length}", peak / 2**20, "MiB", detail))
    return figures


@tm.kernel
def _add(a: Any, b: Any, out: Any) -> None:
    for i in tm.parallel(tm.tiles(out.shape[0])):
        out[i] = a[i] + b[i]


def _launch(choices: Choices) -> list[Figure]:
    a, b = np.random.default_rng(0).standard_normal((2, 16), np.float32)
    c = np.empty_like(a)
    calls: dict[str, tuple[Callable[[], Any], Any]] = {
        "a kernel": (lambda: _add(a, b, c), a + b),
        "ops.swiglu": (lambda: ops.swiglu(a, b), a / (1 + np.exp(-a.astype(np.float64))) * b),
    }
    figures = []
    for name, (function, expected) in calls.items():
        result = function()
        np.testing.assert_allclose(c if result is None else result, expected, rtol=1e-5)
        figures.append(versus(f"tiny call over np.add: {name}", function, lambda: np.add(a, b, out=c), choices))
    return figures


@tm.kernel
def _row_sums(x: Any, out: Any, policy: str) -> None:
    for r in tm.parallel(x.shape[0]):
        out[r] = tm.sum(x[r, :], policy=policy)


def _ordered(choices: Choices) -> list[Figure]:
    x, out = tm.empty((4096, 4096)), tm.empty(4096)
    np.random.default_rng(0).standard_normal(dtype=np.float32, out=x)
    ordered, unordered = (functools.partial(_row_sums, x, out, each) for each in ("ordered_tree", "unordered_tree"))
    for function in (ordered, unordered):
        out.fill(np.nan)
        function()
        np.testing.assert_allclose(out, x.sum(axis=1, dtype=np.float64), atol=1e-3)
    return [versus("ordered over unordered tree: row sums of 4096x4096", ordered, unordered, choices)]


def _hopper(choices: Choices) -> list[Figure]:
    figures = []
    for rows in (128, 1):
        x, weight = _arrays(OPS["linear"].build(rows, 1536, 576))
        hopper, strict = (
            tm.reproducible(mma=each)(functools.partial(ops.linear, x, weight)) for each in ("hopper", "strict")
        )
        np.testing.assert_allclose(hopper().astype(float), x.astype(float) @ weight.astype(float).T, 2**-7, 1e-3)
        figures.append(versus(f'mma="hopper" over "strict": linear {rows}x1536x576', hopper, strict, choices))
    return figures


def _stream(choices: Choices) -> list[Figure]:
    """Bandwidth changes from second to second on a shared machine, so plain reads of the weights take turns too."""
    width, threads = 4096, tm.get_num_threads()
    x, weight = tm.empty((1, width), tm.bf16), tm.empty((past_the_caches() // (2 * width), width), tm.bf16)
    x[...] = weight[...] = 1
    np.testing.assert_array_equal(ops.linear(x, weight).astype(np.float32), width)
    with ThreadPoolExecutor(threads) as pool:
        functions = [lambda: ops.linear(x, weight), *roofline.readers(host_cpu(), weight, pool, threads)]
        entrants = [Entrant(str(id(each)), False, functools.partial(calling, each, [()])) for each in functions]
        times = race(entrants, choices.method, environment.pause, lambda result: None).values()
    ours, *plain = (weight.nbytes / (each.median or np.inf) / 1e9 for each in times)
    name, detail = "linear on 1 row of bf16, over the read bandwidth", f"{ours:.1f} GB/s over {max(plain):.1f} GB/s"
    return [Figure(name, ours / max(plain), "", detail)]


def _scaling(choices: Choices) -> list[Figure]:
    """The smaller size of each is already past the caches, or bound by arithmetic, as the larger is."""
    figures = []
    for name, rows, rest in (("rmsnorm", 3000, (4096,)), ("softmax", 3000, (4096,)), ("matmul", 1000, (1024, 1024))):
        cases = [OPS[name].build(count, *rest) for count in (10 * rows, rows)]
        larger, smaller = (functools.partial(case.ours, *_arrays(case)) for case in cases)
        figures.append(versus(f"{10 * rows} rows over {rows}: {name}", larger, smaller, choices))
    return figures


def versus(name: str, first: Callable[[], Any], second: Callable[[], Any], choices: Choices) -> Figure:
    entrants = [Entrant(str(id(each)), False, functools.partial(calling, each, [()])) for each in (first, second)]
    above, below = race(entrants, choices.method, environment.pause, lambda result: None).values()
    if not (above.median and below.median):
        return Figure(name, None, detail=above.error or below.error or "")
    return Figure(name, above.median / below.median, "", f"{duration(above.median)} over {duration(below.median)}")


def _median(name: str, seconds: Sequence[float], detail: str) -> Figure:
    spread = f"{len(seconds)} processes, {min(seconds):.2f} to {max(seconds):.2f} s" if seconds[1:] else "one process"
    return Figure(name, statistics.median(seconds), "s", f"{detail}; {spread}")


def _arrays(case: Case) -> list[Any]:
    random = np.random.default_rng(0)
    arrays = [tm.empty(each.shape, each.dtype) for each in case.inputs]
    for array, each in zip(arrays, case.inputs, strict=True):
        array[...] = each.draw(random, each.shape)
    return arrays


def _first_call(case: Case, choices: Choices, cache: str, imports: Sequence[str] = ()) -> Any:
    pickles = pickle.dumps(_arrays(case), protocol=5) + pickle.dumps(case.ours)
    return _python(["-P", first_call.__file__, choices.target, *imports], pickles, TILEMLIR_CACHE_DIR=cache)


def _python(arguments: Sequence[str], given: bytes, **variables: str) -> Any:
    environment.pause()
    process = subprocess.run([sys.executable, *arguments], input=given, env=os.environ | variables, capture_output=True)
    if process.returncode:
        raise BenchError(f"its process ended with status {process.returncode}: {process.stderr.decode()[-200:]}")
    return json.loads(process.stdout)


FIGURES: dict[str, Callable[[Choices], list[Figure]]] = {
    "compile": _compile,
    "start": _start,
    "launch": _launch,
    "ordered": _ordered,
    "hopper": _hopper,
    "stream": _stream,
    "memory": _memory,
    "scaling": _scaling,
}
