"""Times whole models as a user calls them: GGUF files beside llama.cpp, or else random weights against the roofline."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

from tilemlir.tools.bench import BenchError, run, show, table
from tilemlir.tools.bench.results import Figure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE.gguf", help="with none, a bf16 model of Llama-3.2-1B's shape")
    add("--target", default="cpu", help='"cuda", "vulkan" or "metal"')
    add("--only", choices=("speed", "perplexity"), help="of the two that a file gets")
    add("--reproducible", action="store_true", help='time random weights with mma="native", against the default')
    add("--quick", action="store_true", help="take three samples in place of seven")
    add("--json", type=Path, metavar="FILE", help="save the results, after every model")
    parser.set_defaults(threads=None, arrays="torch", no_inductor=True, unfused=False, tuned=False, dtype=None)


def main(options: argparse.Namespace) -> int:
    show.check_destinations(options.json, None)
    if options.files and options.target != "cpu":
        raise BenchError("files are timed beside llama.cpp on the CPU, so they take no --target")
    if options.files and options.reproducible:
        raise BenchError("--reproducible times random weights, so it takes no file")
    with run.open_device(options) as device:
        from tilemlir.tools.bench.llm import beside_llama_cpp, random_model

        samples = 3 if options.quick else 7
        parts: dict[str, Callable[[Path], list[Figure]]] = {
            "speed": functools.partial(beside_llama_cpp.speed, samples),
            "perplexity": beside_llama_cpp.perplexity,
        }
        device.figures = {
            f"{name} of {path}": functools.partial(part, path)
            for path in options.files
            for name, part in parts.items()
            if options.only in (None, name)
        } or {"llm": lambda: random_model.figures(options.target, device.roofline(device.threads), samples)}
        if options.reproducible:
            device.figures = {"llm": lambda: random_model.reproducible_figures(options.target, samples)}
        results = run.measure(device, options, [], list(device.figures))
    print(table.render(results, plans=False))
    return int(results.has_failures)
