"""Measures, and prints a table. With no filter, runs every standard case and figure."""

import argparse
import dataclasses
import datetime
import importlib.metadata
import platform
import re
import shlex
import sys
from pathlib import Path

from tqdm import tqdm

from tilemlir.tools.bench import BenchError, show
from tilemlir.tools.bench.cpu import environment
from tilemlir.tools.bench.device import Choices, Device
from tilemlir.tools.bench.load import LoadMeter
from tilemlir.tools.bench.method import QUICK, Method, summarise
from tilemlir.tools.bench.results import Figure, Results, Row, Timing

_PACKAGES = ("tilemlir", "xtc-mlir-python-bindings", "llvmlite", "numpy", "torch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="name", help='an op, a group, a figure, or "figures" (see --list)')
    add("--list", action="store_true", help="list the names and the standard shapes")
    add("--shape", type=_shape, action="append", help="such as 128x1024, standard or not; may be repeated")
    add("--timing", choices=("call", "native"), action="append", help="default: call, and native for the row ops")
    add("--threads", type=_threads, help='such as "1,all"; default: all for calls, and 1 for native entries')
    add("--target", default="cpu", help='"cpu:haswell" times AVX2 code, with the peers held to AVX2')
    add("--arrays", choices=("torch", "numpy"), default="torch", help="what tilemlir is called on (default: torch)")
    add("--unfused", action="store_true", help="add a column with fusion off")
    add("--tuned", action="store_true", help="add a column with the fastest of the planner's best few plans")
    add("--no-inductor", action="store_true", help="leave out Inductor, which compiles slowly and needs a C++ compiler")
    add("--quick", action="store_true", help="take three short samples in place of seven")
    add("--json", type=Path, metavar="FILE", help="save the results")
    show.add_report_arguments(parser)


def main(options: argparse.Namespace) -> int:
    show.check_destinations(options.json, options.chart)
    method = QUICK if options.quick else Method()
    choices = Choices(options.target, method, options.arrays, not options.no_inductor, options.unfused, options.tuned)
    environment.restart_if_needed(options.target, options.words)
    from tilemlir.tools.bench.cpu.device import open_cpu  # It imports PyTorch, which --help should not wait for.

    with open_cpu(choices) as device:
        if options.list:
            print(_listing(device))
            return 0
        rows, figures = _select(device, options)
        results = Results(
            command=shlex.join(["tile-bench", *options.words]),
            date=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            hardware=device.hardware(),
            versions=_versions() | device.versions(),
            method=dataclasses.asdict(method),
            rows=rows,
        )
        _measure(device, results, figures)
    if options.json:
        results.save(options.json)
    show.report(results, options)
    return int(results.has_failures)


def _measure(device: Device, results: Results, figures: list[str]) -> None:
    """After Ctrl-C, what is left is listed as not run."""
    meter, rows, figures = LoadMeter(), list(results.rows), list(figures)
    with tqdm(total=len(rows) + len(figures), unit="case", leave=False, disable=None) as progress:
        try:
            while rows:
                row = rows[0]
                progress.set_description(f"{row.label} ({row.timing})")
                if results.roofline(row.threads) is None:
                    results.rooflines.append(device.roofline(row.threads))
                try:
                    device.measure(row)
                except Exception as error:
                    row.error = summarise(error)
                if progress.disable:
                    outcome = "failed" if row.errors else f"{ratio:.2f}" if (ratio := row.ratio()) else "no peer"
                    print(f"[{len(rows) + len(figures) - 1} left] {row.label} {row.timing}: {outcome}", file=sys.stderr)
                del rows[0]
                progress.update()
            while figures:
                progress.set_description(figures[0])
                try:
                    results.figures += device.figures[figures[0]]()
                except Exception as error:
                    results.figures.append(Figure(figures[0], None, detail=summarise(error)))
                del figures[0]
                progress.update()
        except KeyboardInterrupt:
            for row in rows:
                row.error = "not run"
            results.figures += [Figure(name, None, detail="not run") for name in figures]
    results.outside_load = meter.share()


def _select(device: Device, options: argparse.Namespace) -> tuple[list[Row], list[str]]:
    from tilemlir.tools.bench.cases import OPS

    names = set(options.names)
    known = [*dict.fromkeys(op.group for op in OPS.values()), *OPS, "figures", *device.figures]
    if unknown := names.difference(known):
        raise BenchError(f"there is no {min(unknown)!r}; the names are {', '.join(dict.fromkeys(known))}")
    everything = not (names or options.shape or options.timing)
    figures = [name for name in device.figures if everything or names & {name, "figures"}]
    chosen = [op for op in OPS.values() if not names or names & {op.name, op.group}]
    cases = []
    for op in chosen:
        standard = device.shapes.get(op.name) or device.shapes[op.group]
        cases += [(op, shape) for shape in options.shape or standard if len(shape) == len(op.axes)]
    for shape in options.shape or ():
        if all(shape != taken for _, taken in cases):
            takes = "".join(f"; {op.name} takes {' x '.join(op.axes)}" for op in chosen)
            raise BenchError(f"no chosen op has a shape of {len(shape)} numbers{takes}")

    rows: list[Row] = []
    timings: list[Timing] = options.timing or ["call", "native"]
    for timing in dict.fromkeys(timings):
        counts = options.threads or [None if timing == "call" else 1]
        for threads in dict.fromkeys(count or device.threads for count in counts):
            for op, shape in cases:
                if options.timing or timing == "call" or (op.group in device.native_groups and not options.no_inductor):
                    rows.append(Row(op.group, op.name, list(shape), timing, threads))
    return rows, figures


def _listing(device: Device) -> str:
    from tilemlir.tools.bench.cases import OPS

    lines = []
    for op in OPS.values():
        shapes = " ".join("x".join(map(str, shape)) for shape in device.shapes.get(op.name) or device.shapes[op.group])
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
