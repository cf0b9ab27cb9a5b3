"""From a kernel's function to its traces, and from a trace to code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilemlir.language.syntax.marking import remember_source, unwrap
from tilemlir.language.trace import ArraySpec, Trace, trace
from tilemlir.plan import Plan
from tilemlir.runtime import cache, calibration, facts, settings
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.call import Call, Parameters
from tilemlir.runtime.lock import COMPILER_LOCK, without_collection
from tilemlir.runtime.table import Table
from tilemlir.runtime.target import Executable, Machine, Target
from tilemlir.runtime.variant import ArgumentFacts

if TYPE_CHECKING:
    from tilemlir.compiler import Request

_MAX_SIGNATURES = 256
_MAX_TRACES = 256


@dataclass
class Statistics:
    """What this process has done, for tests."""

    traces: int = 0
    compilations: int = 0
    cache_hits: int = 0


STATISTICS = Statistics()


class Program:
    """A function and its traces, which the kernels that differ only in their plans share."""

    def __init__(self, function: Callable[..., object]) -> None:
        remember_source(function)
        self.function = function
        self.parameters = Parameters.of(unwrap(function))
        self._traces: Table[object, tuple[Trace, ...]] = Table(_MAX_SIGNATURES)

    def trace(self, call: Call, reproducible: bool) -> Trace:
        """A trace that fits the call, whose assertions the call has passed."""
        key = (call.signature, reproducible)
        found = self._find(key, call)
        if found is None:
            with COMPILER_LOCK:
                found = self._find(key, call)
                if found is None:
                    arguments = call.arguments(lambda array: ArraySpec(array.dtype, array.shape))
                    with settings.changed(inside_kernel=True), without_collection():
                        found = trace(self.function, arguments, reproducible)
                    STATISTICS.traces += 1
                    self._traces.add(key, (found, *self._traces.get(key, ())[: _MAX_TRACES - 1]))
        found.check(call.sizes)
        return found

    def _find(self, key: object, call: Call) -> Trace | None:
        for each in self._traces.get(key, ()):
            if each.accepts(call.sizes):
                return each
        return None


@dataclass(frozen=True)
class Variant:
    """All that decides a kernel's code, apart from the plan."""

    trace: Trace
    facts: tuple[ArgumentFacts, ...]
    target: Target
    machine: Machine

    @classmethod
    def of(cls, trace: Trace, call: Call, target: Target, machine: Machine) -> "Variant":
        found = facts.derive_facts(trace, call, trace.scratch_shapes(call.sizes), target.alignment)
        return cls(trace, found, target, machine)

    def executable(self, plan: Plan) -> Executable:
        return self.target.executable(self.artifact(plan), self.facts)

    def request(self, plan: Plan) -> "Request":
        from tilemlir.compiler import Request

        weights = calibration.fitted_weights(self.machine.name)
        return Request(self.trace, self.facts, self.machine, plan, weights)

    def artifact(self, plan: Plan) -> Artifact:
        """From the disk cache if it is there: only a miss imports the compiler."""
        weights = calibration.fitted_weights(self.machine.name)
        key = cache.make_key(self.trace.digest, repr(self.facts), repr(self.machine), repr(plan), repr(weights))
        with COMPILER_LOCK:
            artifact = cache.read_artifact(key)
            if artifact is not None:
                STATISTICS.cache_hits += 1
                return artifact
            from tilemlir import compiler

            artifact = compiler.compile(self.request(plan))
            STATISTICS.compilations += 1
            cache.write_artifact(key, artifact)
            return artifact
