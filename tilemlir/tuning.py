"""Times a variant's best few plans, and names the record that keeps the winner."""

import ast
import dataclasses
import hashlib
import inspect
import json
import re
import textwrap
import time
from collections.abc import Callable

from tilemlir.errors import PlanError
from tilemlir.language.trace import Trace
from tilemlir.plan import Plan
from tilemlir.program import Variant
from tilemlir.runtime.call import Call
from tilemlir.runtime.checks import check_root_tiles, written_arrays
from tilemlir.runtime.lock import compiling
from tilemlir.runtime.target import Launch, Trial

_CANDIDATES = 8
# The plans take turns, so that a slow spell of the machine falls on all of them.
_ROUNDS = 4
_SECONDS_A_TURN = 0.02


def record_key(
    function: Callable[..., object], call: Call, variant: Variant, pinned: Plan, reproducible: bool | str
) -> str:
    """Users keep their records, so this must not change with the compiler, or when the function moves in its file."""
    properties = [[each.unit_strides, each.align, each.alias_group, each.typical] for each in variant.properties]
    arguments = call.arguments(lambda array: f"{array.dtype.name}[{len(array.shape)}]")
    parts = [
        _source(function),
        [_stable_text(value) for value in arguments.values()],
        _fixed_sizes(variant.trace),
        properties,
        variant.machine.name,
        pinned._pinned(),
        reproducible,
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=sorted).encode()).hexdigest()[:32]


def fastest_plan(variant: Variant, call: Call, pinned: Plan) -> tuple[Plan, float]:
    """The plan and its time in seconds."""
    from tqdm.auto import tqdm

    with compiling():
        from tilemlir import compiler

        candidates = compiler.candidates(variant.request(pinned), _CANDIDATES)
    # Pinned factors must divide the extents, and a record serves other extents too: leave them to the planner.
    plans = list(
        dict.fromkeys(dataclasses.replace(plan, root_axis_tiles=pinned.root_axis_tiles) for plan in candidates)
    )
    scratch_shapes = variant.trace.scratch_shapes(call.sizes)
    launches: dict[Plan, Launch] = {}
    errors: list[PlanError] = []
    with (
        variant.target.trial(call, variant.properties, written_arrays(variant.trace, call)) as trial,
        tqdm(desc=f"tuning {variant.trace.name}", total=len(plans) * (1 + _ROUNDS), leave=False) as progress,
    ):
        for plan in plans:
            try:
                executable = variant.executable(plan)
                check_root_tiles(variant.trace, call, pinned, executable.artifact.plan)
                launches[plan] = variant.target.launch(executable, variant.trace, trial.call, scratch_shapes)
            except PlanError as error:
                errors.append(error)
                progress.update(_ROUNDS)
            progress.update()
        if not launches:
            raise errors[0]
        seconds = dict.fromkeys(launches, float("inf"))
        for _ in range(_ROUNDS):
            for plan, launch in launches.items():
                seconds[plan] = min(seconds[plan], _shortest_time(launch, trial))
                progress.update()
    return min(seconds.items(), key=lambda item: item[1])


def _shortest_time(launch: Launch, trial: Trial) -> float:
    shortest, deadline = float("inf"), time.perf_counter() + _SECONDS_A_TURN
    while True:
        shortest = min(shortest, trial.time(launch))
        if time.perf_counter() > deadline:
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
