"""Times a variant's best few plans, and names the record that keeps the winner."""

import ast
import copy
import ctypes
import dataclasses
import hashlib
import inspect
import json
import re
import textwrap
import time
from collections.abc import Callable, Iterable

import numpy as np

from tilemlir.errors import PlanError
from tilemlir.language.trace import Trace
from tilemlir.plan import Plan
from tilemlir.program import Variant
from tilemlir.runtime import ndarrays
from tilemlir.runtime.array import Array
from tilemlir.runtime.call import Call
from tilemlir.runtime.cpu.launch import Executable, Launch
from tilemlir.runtime.facts import check_root_tiles, written_arrays
from tilemlir.runtime.lock import COMPILER_LOCK
from tilemlir.runtime.overlap import alias_groups

_CANDIDATES = 8
# The plans take turns, so that a slow spell of the machine falls on all of them.
_ROUNDS = 4
_SECONDS_A_TURN = 0.02
_PAGE = 4096


def record_key(function: Callable[..., object], call: Call, variant: Variant, pinned: Plan, reproducible: bool) -> str:
    """Users keep their records, so this must not change with the compiler, or when the function moves in its file."""
    facts = [[each.unit_strides, each.align, each.alias_group, each.typical] for each in variant.facts]
    arguments = call.arguments(lambda array: f"{array.dtype.name}[{len(array.shape)}]")
    parts = [
        _source(function),
        [_stable_text(value) for value in arguments.values()],
        _fixed_sizes(variant.trace),
        facts,
        variant.cpu.name,
        pinned._pinned(),
        reproducible,
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=sorted).encode()).hexdigest()[:32]


def fastest_plan(variant: Variant, call: Call, pinned: Plan) -> tuple[Plan, float]:
    """The plan and its time in seconds."""
    from tqdm.auto import tqdm

    with COMPILER_LOCK:
        from tilemlir import compiler

        candidates = compiler.candidates(variant.request(pinned), _CANDIDATES)
    # Pinned factors must divide the extents, and a record serves other extents too: leave them to the planner.
    plans = list(
        dict.fromkeys(dataclasses.replace(plan, root_axis_tiles=pinned.root_axis_tiles) for plan in candidates)
    )
    copies = _Copies(call, written_arrays(variant.trace, call))
    scratch_shapes = variant.trace.scratch_shapes(call.sizes)
    launches: dict[Plan, Launch] = {}
    errors: list[PlanError] = []
    with tqdm(desc=f"tuning {variant.trace.name}", total=len(plans) * (1 + _ROUNDS), leave=False) as progress:
        for plan in plans:
            try:
                executable = Executable(variant.artifact(plan), variant.facts)
                check_root_tiles(variant.trace, call, pinned, executable.artifact.plan)
                launches[plan] = Launch(executable, variant.trace, copies.call, scratch_shapes)
            except PlanError as error:
                errors.append(error)
                progress.update(_ROUNDS)
            progress.update()
        if not launches:
            raise errors[0]
        seconds = dict.fromkeys(launches, float("inf"))
        for _ in range(_ROUNDS):
            for plan, launch in launches.items():
                seconds[plan] = min(seconds[plan], _shortest_time(launch, copies))
                progress.update()
    return min(seconds.items(), key=lambda item: item[1])


class _Copies:
    """A call whose outputs, and the inputs that overlap them, are copies with the same strides and overlaps."""

    def __init__(self, call: Call, written: Iterable[int]) -> None:
        self.call = copy.copy(call)
        self.call.values, self.call.arrays = list(call.values), dict(call.arrays)
        self._moves: list[tuple[int, int, int]] = []
        outputs = [index for index in written if 0 not in call.arrays[index].shape]
        groups = alias_groups(call.arrays, outputs)
        self._memory = []
        for group in {groups[index] for index in outputs}:
            members = {index: array for index, array in call.arrays.items() if groups[index] == group}
            lows, highs = zip(*map(Array.span, members.values()), strict=True)
            low, size = min(lows), max(highs) - min(lows)
            memory = np.empty(size + _PAGE, np.uint8)
            # The offset within a page decides alignment, and which accesses collide in the cache.
            start = ndarrays.address_of(memory) + (low - ndarrays.address_of(memory)) % _PAGE
            self._memory.append(memory)
            self._moves.append((start, low, size))
            for index, array in members.items():
                moved = dataclasses.replace(array, address=array.address - low + start)
                self.call.values[index] = self.call.arrays[index] = moved

    def refresh(self) -> None:
        """Gives each run the user's values: a kernel's time, and even its loop bounds, may depend on them."""
        for destination, source, size in self._moves:
            ctypes.memmove(destination, source, size)


def _shortest_time(launch: Launch, copies: _Copies) -> float:
    shortest, deadline = float("inf"), time.perf_counter() + _SECONDS_A_TURN
    while True:
        copies.refresh()
        start = time.perf_counter()
        launch.run_native()
        end = time.perf_counter()
        shortest = min(shortest, end - start)
        if end > deadline:
            return shortest


def _source(function: Callable[..., object]) -> str:
    """The body, without comments or layout. Kernels that have no source are told apart by their names alone."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return ""
    statements = definition.body if isinstance(definition, ast.FunctionDef) else [definition]
    return "\n".join(map(ast.unparse, statements))


def _stable_text(value: object) -> object:
    if isinstance(value, tuple):
        return [_stable_text(item) for item in value]
    if type(value) in (int, float):
        return type(value).__name__
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _fixed_sizes(trace: Trace) -> list[object]:
    """The extents and the numbers that the trace is specialised on."""
    nodes, guards = trace.conditions.nodes, trace.conditions.guards
    fixed = [(nodes[node].detail, value) for node, value in guards if nodes[node].name == "parameter"]
    numbers = sorted((detail[0], value) for detail, value in fixed if detail[1] is None)
    return [[parameter.shape for parameter in trace.parameters], numbers]
