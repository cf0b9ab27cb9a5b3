"""Runs cases in another process, so that a crash or a hang is one more failure, and shrinks those that fail."""

import faulthandler
import gc
import math
import multiprocessing
import os
import runpy
import tempfile
import threading
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from target_harness import available, refusal

import tilemlir as tm
from differential.compare import InvalidProgram
from differential.generate import generate
from tilemlir import compiler
from tilemlir.runtime import targets

_HANG_SECONDS = int(os.environ.get("DIFFERENTIAL_HANG_SECONDS", "300"))
_CASES_A_PROCESS = 500
# The language refuses these, and a random program now and then has one.
_LIKELY_MISTAKES = ("this index is negated", "stores nothing", "past the end of a tile")


class Outcome(NamedTuple):
    failure: str | None = None
    """The kind of failure: the name of an exception, or "crash"."""
    details: str = ""
    plan_was_legal: bool = True
    was_refused: bool = False


def packet_width(target):
    if not target.startswith("cpu"):
        with available(target) as name:
            return compiler.back_end(targets.named(name, "cpu")[1], {}).info.hardware.packet_width

    @tm.kernel
    def double(x):
        for row in tm.parallel(1):
            x[row, :] = x[row, :] * 2

    return double.compile(np.zeros((1, 4096), np.float32), target=target).plan.local_lanes


class Campaign:
    """The programs of some seeds, on targets that take turns."""

    def __init__(self, targets, folder, shrinks, most_lines=math.inf):
        self.targets, self.folder, self.shrinks, self.most_lines = targets, folder, shrinks, most_lines
        self.widths = {target: packet_width(target) for target in targets}
        self.counts, self.failures = Counter(), {}
        self._lock, self._start = threading.Lock(), time.monotonic()

    def __str__(self):
        counts = ", ".join(f"{count} {what}" for what, count in self.counts.items())
        return f"{counts} in {time.monotonic() - self._start:.0f} s. Failed seeds: {sorted(self.failures) or 'none'}"

    def run(self, seeds, jobs=1, deadline=math.inf):
        """Seeds are started in order, so those that ran are the first ones."""
        seeds = iter(seeds)

        def work(_):
            with tempfile.TemporaryDirectory() as folder, closing(Runner(Path(folder))) as runner:
                while time.monotonic() < deadline and (seed := next(seeds, None)) is not None:
                    self._try(seed, runner)

        with ThreadPoolExecutor(jobs) as threads:
            list(threads.map(work, range(jobs)))

    def _try(self, seed, runner):
        target = self.targets[seed % len(self.targets)]
        case = generate(seed, target, self.widths[target])
        with self._lock:
            self.counts["seeds"] += 1
        if len(case.lines) > self.most_lines:
            return
        outcome = runner.run(case)
        if outcome.failure:
            small, last = runner.shrink(case, outcome) if self.shrinks else (case, outcome)
            (path := self.folder / f"failure_{seed}.py").write_text(small.script())
            self.failures[seed] = f"{path}: {last.failure}\n{small.script()}\n{last.details}"
            print(f"seed {seed} on {target}, in {path}: {last.details.strip()[-300:]}", flush=True)
        with self._lock:
            kind = "against the interpreter" if case.exact else "fusion on against off"
            self.counts.update(["programs", f"on {target}", kind])
            self.counts["with pins"] += case.plan != tm.Plan()
            self.counts["with pins refused, run unpinned"] += not outcome.plan_was_legal
            self.counts["refused"] += outcome.was_refused
            if self.counts["programs"] % 200 == 0:
                print(self, flush=True)


class Runner:
    def __init__(self, folder):
        self.script = folder / "program.py"
        self._pool = None

    def run(self, case):
        self.script.write_text(case.script())
        if self._pool is None:
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(1, context, _start_worker, max_tasks_per_child=_CASES_A_PROCESS)
        try:
            outcome = self._pool.submit(_run_script, str(self.script)).result()
        except BrokenProcessPool:
            self.close()
            return Outcome("crash", f"the process crashed, or did not finish within {_HANG_SECONDS} s")
        if outcome.failure == "LaunchError":
            self.close()  # After a fault, a process cannot use its GPU again.
        return outcome

    def shrink(self, case, outcome):
        """A case from which no statement and no pin can be left out without losing this kind of failure."""
        previous = None
        while case != previous and outcome.failure != InvalidProgram.__name__:
            previous = case
            for simplify in _simplifications(case):
                smaller = simplify(case)
                if smaller != case and (found := self.run(smaller)).failure == outcome.failure:
                    case, outcome = smaller, found
        return case, outcome

    def close(self):
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None


def _simplifications(case):
    for number in reversed(range(len(case.lines))):
        yield lambda case, number=number: replace(case, lines=_without(case.lines, number))
    for field in fields(case.plan):
        yield lambda case, name=field.name: replace(case, plan=replace(case.plan, **{name: None}))
    yield lambda case: replace(case, threads=1)
    yield lambda case: replace(case, tiny_caches=False)
    yield lambda case: replace(case, tiny_limits=False)


def _without(lines, number):
    """Leave out a statement with its block. The last one of a block leaves a `pass`."""

    def depth(place):
        return len(lines[place]) - len(lines[place].lstrip()) if 0 <= place < len(lines) else 0

    end = number + 1
    while depth(end) > depth(number):
        end += 1
    alone = depth(number - 1) < depth(number) > depth(end)
    return (*lines[:number], *([" " * depth(number) + "pass"] if alone else ()), *lines[end:])


def _start_worker():
    os.environ["TILEMLIR_CACHE_DIR"] = os.devnull  # No program comes twice.
    gc.set_threshold(100_000)  # Compiling makes many objects that live long.
    warnings.simplefilter("ignore", tm.PerformanceWarning)


def _run_script(path):
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
    try:
        return Outcome(plan_was_legal=runpy.run_path(path)["plan_was_legal"])
    except Exception as error:
        if refusal(error) or any(text in str(error) for text in _LIKELY_MISTAKES):
            return Outcome(was_refused=True)
        return Outcome(type(error).__name__, "".join(traceback.format_exception(error, limit=-6)))
    finally:
        faulthandler.cancel_dump_traceback_later()
