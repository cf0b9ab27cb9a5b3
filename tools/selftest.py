"""`python -m tilemlir selftest`: lists the targets of this machine, and checks every op on each."""

import argparse
import time
from collections.abc import Sequence

import numpy as np

import tilemlir as tm
from tilemlir import ops
from tilemlir.runtime import targets
from tilemlir.runtime.array import HOST
from tilemlir.tools import references

# With a row that fills no packet, and one that fills several and a part.
_SHAPES = ((17, 6), (17, 130))
# Relative to the largest element of a result.
_TOLERANCES = {tm.f32: 1e-5, tm.f16: 3e-3, tm.bf16: 2e-2}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tilemlir")
    command = parser.add_subparsers(required=True).add_parser("selftest", help="check every op on every target")
    add = command.add_argument
    add(
        "--target", action="append", metavar="NAME", help="only this target, and fail if it is missing; may be repeated"
    )
    add("--op", action="append", choices=ops.__all__, metavar="NAME", help="only this op; may be repeated")
    options = parser.parse_args(arguments)
    present, failures = [], 0
    for name in options.target or targets.NAMES:
        try:
            with tm.target(name):
                print(f"{name}: {targets.named(name, HOST)[1].name}", flush=True)
            present.append(name)
        except tm.TargetError as error:
            print(f"{name}: missing: {error.cause}", flush=True)
            failures += bool(options.target)
    for name in present:
        print(f"\nChecking {name} against f64, in {', '.join(each.name for each in _TOLERANCES)}", flush=True)
        failures += sum(not _passes(op, name) for op in options.op or ops.__all__)
    print(f"\n{failures} failed" if failures else "\nAll passed")
    return int(bool(failures))


def _passes(op: str, target: str) -> bool:
    start = time.monotonic()
    cases = [(tm.f32, _SHAPES[0]), *((dtype, _SHAPES[1]) for dtype in _TOLERANCES)]
    problems = [
        f"{dtype.name}{list(shape)}: {text}" for dtype, shape in cases if (text := _problem(op, target, dtype, shape))
    ]
    print(
        f"  {op:<16} {'FAILED' if problems else 'ok':<6} {time.monotonic() - start:5.1f} s",
        *problems,
        sep="\n    ",
        flush=True,
    )
    return not problems


def _problem(op: str, target: str, dtype: tm.DType, shape: tuple[int, ...]) -> str | None:
    arguments = references.arguments_for(op, shape, dtype)
    try:
        with tm.target(target):
            results = references.as_tuple(getattr(ops, op)(*arguments))
    except tm.Error as error:
        return error.cause
    for found, wanted in zip(results, references.expected(op, *arguments), strict=True):
        allowed = (
            _TOLERANCES[tm.bf16 if found.dtype == tm.bf16 else dtype] * np.abs(wanted).max()
            if references.is_float(found)
            else 0
        )
        if not (error_found := np.abs(found.astype(np.float64) - wanted).max()) <= allowed:
            return f"the largest error is {error_found:.2g}, and at most {allowed:.2g} is allowed"
    return None
