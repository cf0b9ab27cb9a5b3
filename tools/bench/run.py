"""Measures, and prints a table. With no filter, runs every standard case and figure."""

import argparse
import contextlib
import dataclasses
import datetime
import importlib.metadata
import platform
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from tilemlir.tools.bench import BenchError, is_cuda, show
from tilemlir.tools.bench.cpu import environment
from tilemlir.tools.bench.device import Choices, Device
from tilemlir.tools.bench.load import LoadMeter
from tilemlir.tools.bench.method import QUICK, QUICK_ON_A_GPU, Method, summarise
from tilemlir.tools.bench.results import Figure, Results, Row, Timing
from tilemlir.tools.bench.shapes import standard

_PACKAGES = ("tilemlir", "xtc-mlir-python-bindings", "llvmlite", "numpy", "torch")
# Figures that download a model, or that take minutes.
_ON_REQUEST = ("patch", "row_gradients", "user_gradients", "attention_gradients", "variant_gradients", "training")
_NOT_RUN = "not run"
# Each has a module `rivals` in a folder of its name.
_QUEUE_TARGETS = ("vulkan", "metal")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="name", help='an op, a group, a figure, or "figures" (see --list)')
    add("--list", action="store_true", help="list the names and the standard shapes")
    add("--shape", type=_shape, action="append", help="such as 128x1024, standard or not; may be repeated")
    add(
        "--timing",
        choices=("call", "native"),
        action="append",
        help="default: both for row ops; else call, or native on a GPU",
    )
    add("--threads", type=_threads, help='such as "1,all"; default: all for calls, and 1 for native entries')
    add("--target", default="cpu", help='"cuda", "vulkan", "metal", or "cpu:haswell" to hold all to AVX2')
    add("--dtype", choices=("bf16", "f16"), help="of the inputs on a GPU (default: bf16)")
    add("--arrays", choices=("torch", "numpy"), default="torch", help="what tilemlir is called on (default: torch)")
    add("--unfused", action="store_true", help="add a column with fusion off")
    add("--tuned", action="store_true", help="add a column with the fastest of the planner's best few plans")
    add("--no-inductor", action="store_true", help="leave out Inductor, which compiles slowly and needs a C++ compiler")
    add("--quick", action="store_true", help="take three short samples in place of seven")
    add("--json", type=Path, metavar="FILE", help="save the results, after every case")
    show.add_report_arguments(parser)


def main(options: argparse.Namespace) -> int:
    show.check_destinations(options.json, options.chart)
    with open_device(options) as device:
        if options.list:
            print(_listing(device))
            return 0
        results = measure(device, options, *_select(device, options))
    show.report(results, options)
    return int(results.has_failures)


def measure(device: Device, options: argparse.Namespace, rows: list[Row], figures: Sequence[str] = ()) -> Results:
    results = Results(
        command=shlex.join(["tile-bench", *options.words]),
        date=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        hardware=device.hardware(),
        versions=_versions() | device.versions(),
        method=dataclasses.asdict(_method(options)),
        rows=rows,
    )
    _measure(device, results, list(figures), options.json)
    return results


def _method(options: argparse.Namespace) -> Method:
    on_a_gpu = is_cuda(options.target) or options.target in _QUEUE_TARGETS
    return (QUICK_ON_A_GPU if on_a_gpu else QUICK) if options.quick else Method()


def open_device(options: argparse.Namespace) -> contextlib.AbstractContextManager[Device]:
    """Both devices import PyTorch, which --help should not wait for."""
    dtype = options.dtype or ("bf16" if is_cuda(options.target) or options.target in _QUEUE_TARGETS else "f32")
    inductor, method = not options.no_inductor, _method(options)
    choices = Choices(options.target, method, options.arrays, inductor, options.unfused, options.tuned, dtype)
    if is_cuda(options.target):
        if options.target != "cuda" or options.threads or options.arrays != "torch":
            raise BenchError('a GPU is the target "cuda", which takes neither --threads nor --arrays')
        from tilemlir.tools.bench.cuda.device import open_cuda

        return open_cuda(choices)
    if options.target in _QUEUE_TARGETS:
        if options.threads or options.arrays != "torch":
            raise BenchError(f'the target "{options.target}" takes neither --threads nor --arrays')
        from tilemlir.tools.bench.queue.device import open_queue

        return open_queue(choices, importlib.import_module(f"tilemlir.tools.bench.{options.target}.rivals").RIVALS)
    if options.dtype:
        raise BenchError("--dtype needs --target cuda, or another GPU's")
    environment.restart_if_needed(options.target, options.words)
    from tilemlir.tools.bench.cpu.device import open_cpu

    return open_cpu(choices)


def _measure(device: Device, results: Results, names: list[str], json: Path | None) -> None:
    """Whatever ends the run, the saved results list what is left as not run."""

    def save() -> None:
        if json:
            results.save(json)

    meter, rows = LoadMeter(), results.rows
    for row in rows:
        row.error = _NOT_RUN
    results.figures = [Figure(name, None, detail=_NOT_RUN) for name in names]
    total = len(rows) + len(names)
    with tqdm(total=total, unit="case", leave=False, disable=None) as progress, contextlib.suppress(KeyboardInterrupt):
        if rows:
            device.prepare(rows)
            meter = LoadMeter()
        for done, row in enumerate(rows, 1):
            progress.set_description(f"{row.label} ({row.timing})")
            try:
                if results.roofline(row.threads) is None:
                    results.rooflines.append(device.roofline(row.threads))
                device.measure(row)
                row.error = None
            except Exception as error:
                row.error = summarise(error)
            if progress.disable:
                outcome = row.errors[0] if row.errors else f"{ratio:.2f}" if (ratio := row.ratio()) else "no peer"
                print(f"[{total - done} left] {row.label} {row.timing}: {outcome}", file=sys.stderr)
            save()
            progress.update()
        for left, name in zip(range(len(names), 0, -1), names, strict=True):
            progress.set_description(name)
            try:
                found = device.figures[name]()
            except Exception as error:
                found = [Figure(name, None, detail=summarise(error))]
            place = len(results.figures) - left
            results.figures[place : place + 1] = found
            save()
            progress.update()
    # A GPU's workers would count as others, and what the CPUs do beside it matters little.
    results.outside_load = meter.share() if device.threads else None
    save()


def _select(device: Device, options: argparse.Namespace) -> tuple[list[Row], list[str]]:
    from tilemlir.tools.bench.cases import OPS

    names = set(options.names)
    known = [*dict.fromkeys(op.group for op in OPS.values()), *OPS, "figures", *device.figures]
    if unknown := names.difference(known):
        raise BenchError(f"there is no {min(unknown)!r}; the names are {', '.join(dict.fromkeys(known))}")
    everything = not (names or options.shape or options.timing)
    takes_all = everything or "figures" in names
    figures = [name for name in device.figures if name in names or (takes_all and name not in _ON_REQUEST)]
    chosen = [op for op in OPS.values() if not names or names & {op.name, op.group}]
    cases = []
    for op in chosen:
        usual = standard(device.shapes, op.name, op.group)
        cases += [(op, shape) for shape in options.shape or usual if len(shape) == len(op.axes)]
    for shape in options.shape or ():
        if all(shape != taken for _, taken in cases):
            takes = "".join(f"; {op.name} takes {' x '.join(op.axes)}" for op in chosen)
            raise BenchError(f"no chosen op has a shape of {len(shape)} numbers{takes}")

    rows: list[Row] = []
    timings: list[Timing] = options.timing or [*device.timings("rows")]
    for timing in dict.fromkeys(timings):
        counts = options.threads or [1 if timing == "native" and device.threads else None]
        for threads in dict.fromkeys(count or device.threads for count in counts):
            for op, shape in cases:
                if options.timing or timing in device.timings(op.group):
                    rows.append(Row(op.group, op.name, list(shape), timing, threads))
    return rows, figures


def _listing(device: Device) -> str:
    from tilemlir.tools.bench.cases import OPS

    lines = []
    for op in OPS.values():
        shapes = " ".join("x".join(map(str, shape)) for shape in standard(device.shapes, op.name, op.group))
        lines.append(f"{op.group:10} {op.name:25} {' x '.join(op.axes)}: {shapes}")
    return "\n".join([*lines, *(f"{'figures':10} {name}" for name in device.figures)])


def _versions() -> dict[str, str]:
    installed = {name: next(iter(importlib.metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {"python": platform.python_version()} | {name: each.version for name, each in installed.items() if each}


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9][0-9]*(x[1-9][0-9]*)*", text):
        raise argparse.ArgumentTypeError(f"a shape is positive numbers with x between them, not {text!r}")
    return tuple(map(int, text.split("x")))


def _threads(text: str) -> list[int | None]:
    words = text.split(",")
    if not all(re.fullmatch(r"all|[1-9][0-9]{0,2}", word) for word in words):
        raise argparse.ArgumentTypeError(f'expected "all" or counts from 1 to 999, with commas between, not {text!r}')
    return [None if word == "all" else int(word) for word in words]
