"""From a kernel's function to its traces, and from a trace to code."""

import logging
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilemlir.errors import TraceError
from tilemlir.language.state.guards import State
from tilemlir.language.syntax.marking import remember_source, unwrap
from tilemlir.language.trace import Parameter, Trace
from tilemlir.language.tracing import record
from tilemlir.plan import Plan, Stages
from tilemlir.runtime import cache, calibration, checks, settings
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.call import Call, Parameters
from tilemlir.runtime.lock import COMPILER_LOCK, compiling, without_collection
from tilemlir.runtime.table import Table
from tilemlir.runtime.target import Executable, Machine, Target
from tilemlir.runtime.variant import ArgumentProperties

if TYPE_CHECKING:
    from tilemlir.compiler import Cache, Request

_LOG = logging.getLogger("tilemlir")
_MAX_SIGNATURES = 256
_MAX_TRACES = 256


@dataclass
class Statistics:
    """What this process has done, for tests."""

    traces: int = 0
    compilations: int = 0
    cache_hits: int = 0


STATISTICS = Statistics()
KERNELS: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()
"""By a key that a graph of PyTorch's can hold."""


class Program:
    """A function and its traces, which the kernels that differ only in their plans share."""

    def __init__(self, function: Callable[..., object]) -> None:
        remember_source(function)
        self.function = function
        self.parameters = Parameters.of(unwrap(function))
        self.recipe: tuple[Callable[..., Any], tuple[Any, ...]] | None = None
        """For a kernel that was made of another: the call that makes it again."""
        self._traces: Table[object, tuple[tuple[Trace, State], ...]] = Table(_MAX_SIGNATURES)

    def trace(self, call: Call, reproducible: bool | str, has_f64: bool = True) -> tuple[Trace, State]:
        """A trace that fits the call, whose checks the call has passed, and the Python state that it relies on."""
        key = (call.signature, reproducible, has_f64)
        found = self._find(key, call)
        if found is None:
            with COMPILER_LOCK:
                found = self._find(key, call)
                if found is None:
                    with without_collection():
                        trace, state = self._record(call, reproducible, has_f64)
                    STATISTICS.traces += 1
                    current = [each for each in self._traces.get(key, ()) if each[1].holds()]
                    self._traces.add(key, (found := (trace, state), *current[: _MAX_TRACES - 1]))
        found[0].check(call.sizes)
        return found

    def _record(self, call: Call, reproducible: bool | str, has_f64: bool) -> tuple[Trace, State]:
        with settings.changed(inside_kernel=True):
            trace, state, _ = record(self.function, call.abstract_arguments(), reproducible, has_f64)
        refuse_without_effect(trace)
        return trace, state

    def check(self, trace: Trace, call: Call) -> None:
        """Refuses arrays for a cause that only this kind of program has."""

    def interpret(
        self, call: Call, values: Sequence[Any], reproducible: bool | str, check: Callable[[Trace], None]
    ) -> None:
        """`check` sees the trace before anything is written."""
        from tilemlir.language.interpreter import interpret

        with settings.changed(inside_kernel=True):
            interpret(self.function, call.abstract_arguments(), values, reproducible, check)

    def _find(self, key: object, call: Call) -> tuple[Trace, State] | None:
        for trace, state in self._traces.get(key, ()):
            is_alike = not trace.kinds or all(type(call.sources[index]) is kind for index, kind in trace.kinds.items())
            if is_alike and trace.accepts(call.sizes) and state.holds():
                return trace, state
        return None


def refuse_without_effect(trace: Trace) -> None:
    if not trace.has_effect:
        raise TraceError(
            f"{trace.name} stores nothing: assign its result to an array, as in out[k] = ...", trace.location
        )


def _described(array: Parameter, properties: ArgumentProperties) -> str:
    """With `~` before the size class of an extent, and `?` for one that the code does not depend on."""
    extents = (
        str(fixed) if fixed is not None else f"~{usual}" if usual else "?"
        for fixed, usual in zip(array.shape, properties.typical, strict=True)
    )
    return f"{array.name}={array.dtype}[{', '.join(extents)}]"


@dataclass(frozen=True)
class Variant:
    """All that decides a kernel's code, apart from the plan."""

    trace: Trace
    properties: tuple[ArgumentProperties, ...]
    target: Target
    machine: Machine
    stages: Stages

    @classmethod
    def of(cls, trace: Trace, call: Call, target: Target, machine: Machine, stages: Stages) -> "Variant":
        found = checks.derive_properties(trace, call, trace.scratch_shapes(call.sizes), target.alignment)
        return cls(trace, found, target, machine, stages)

    def executable(self, plan: Plan) -> Executable:
        return self.target.executable(self.artifact(plan), self.properties)

    def request(self, plan: Plan) -> "Request":
        from tilemlir.compiler import Request

        weights = calibration.fitted_weights(self.machine.name)
        return Request(self.trace, self.properties, self.machine, plan, weights, self.stages)

    def artifact(self, plan: Plan) -> Artifact:
        """From the disk cache if it is there: only a miss imports the compiler.

        A user's pass may depend on anything, so it always runs, and what it makes is the key.
        """

        def make(by_xir: "Cache | None" = None) -> Artifact:
            from tilemlir import compiler

            name, (file, line, _), start = self.trace.name, self.trace.location, time.perf_counter()
            arrays = zip(self.trace.parameters, self.properties, strict=True)
            shapes = ", ".join(_described(*each) for each in arrays if each[0].kind == "array")
            _LOG.info("compiling %s(%s) of %s:%d for %s", name, shapes, file, line, self.machine.name)
            artifact = compiler.compile(self.request(plan), by_xir)
            _LOG.info("compiled %s in %.1f s", name, time.perf_counter() - start)
            return artifact

        with compiling():
            if any(self.stages):
                return make(self._cached)
            weights = calibration.fitted_weights(self.machine.name)
            return self._cached(repr((self.trace.digest, self.properties, plan, weights)), make)

    def _cached(self, text: str, make: Callable[[], Artifact]) -> Artifact:
        key = cache.make_key(text, repr(self.machine))
        if (artifact := cache.read_artifact(key)) is not None:
            STATISTICS.cache_hits += 1
            return artifact
        artifact = make()
        STATISTICS.compilations += 1
        cache.write_artifact(key, artifact)
        return artifact
