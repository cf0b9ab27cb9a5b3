"""The traces of a gradient's kernel: which arrays a call pairs with gradients, and what it must check."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tilemlir import dtypes
from tilemlir.errors import ArgumentError
from tilemlir.language.state.guards import State
from tilemlir.language.trace import ArraySpec, Trace
from tilemlir.language.tracing import record
from tilemlir.program import Program, refuse_without_effect
from tilemlir.runtime import settings
from tilemlir.runtime.array import refusal
from tilemlir.runtime.call import Call, Parameters
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.lock import compiling
from tilemlir.runtime.overlap import shares_bytes

PREFIX = "grad_"


class GradientProgram(Program):
    """`passes` are the user's, which the forward has."""

    def __init__(self, forward: Program, passes: Sequence[Any], accumulates: bool) -> None:
        super().__init__(forward.function)
        self.name = f"{forward.function.__name__}_vjp"
        self._passes, self._accumulates = passes, accumulates
        own = forward.parameters.signature.parameters
        for name in own:
            if PREFIX + name in own:
                cause = f"tm.vjp would name the gradient of {name!r} {PREFIX + name!r}, which is another parameter"
                raise ArgumentError(f"{cause} of {forward.function.__name__}: rename one", caller_location())
        added = [inspect.Parameter(PREFIX + name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in own]
        self._own = list(own)
        self.parameters = Parameters(self.name, inspect.Signature([*own.values(), *added]))
        self.parameters.are_elementwise = forward.parameters.are_elementwise

    def _record(self, call: Call, reproducible: bool | str, has_f64: bool) -> tuple[Trace, State]:
        arguments = call.abstract_arguments()
        with settings.changed(inside_kernel=True):
            forward, state, _ = record(self.function, {key: arguments[key] for key in self._own}, reproducible, has_f64)
        refuse_without_effect(forward)
        for name in self._own:
            _require_arrays(PREFIX + name, arguments[PREFIX + name])
        pairs = self._pairs(forward, call)
        with compiling():
            from tilemlir.gradients.derivation import derive

            return derive(self.name, forward, call, pairs, self._passes, self._accumulates), state

    def _pairs(self, forward: Trace, call: Call) -> dict[int, int]:
        """For the number of each gradient, that of its array."""
        count = sum(each.kind != "scratch" for each in forward.parameters)
        numbers, pairs = {name: number for number, name in enumerate(call.names[:count])}, {}
        for number, name in enumerate(call.names[count:], count):
            primal = numbers.get(own := name.removeprefix(PREFIX), -1)
            if primal not in call.arrays or call.arrays[primal].dtype.kind != "float":
                raise refusal(name, f"is given, but {own!r} is no array of floats, and so has no gradient")
            array, shape = call.arrays[number], call.arrays[primal].shape
            if array.dtype.kind != "float" or dtypes.is_tiny_float(array.dtype):
                raise refusal(name, f"must hold floats of 16 bits or more, not {array.dtype.name}")
            if array.shape != shape:
                raise refusal(name, f"must have the shape {shape} of {own!r}, not {array.shape}")
            pairs[number] = primal
        for is_output, what in ((True, "that the kernel writes"), (False, "that the kernel only reads")):
            floats = [
                each for each in forward.parameters[:count] if each.kind == "array" and each.dtype.kind == "float"
            ]
            names = [PREFIX + each.name for each in floats if (each.written is not None) == is_output]
            if set(names).isdisjoint(call.names[count:]):
                advice = f"pass {' or '.join(names)}" if names else "it has none"
                raise ArgumentError(f"{self.name} needs the gradient of an array {what}: {advice}", caller_location())
        return pairs

    def check(self, trace: Trace, call: Call) -> None:
        for overlap in trace.overlaps:
            output, other = call.arrays[overlap.written], call.arrays[overlap.other]
            if trace.parameters[overlap.written].written is None and shares_bytes(output, other):
                problem = (
                    f"overlaps {call.names[overlap.other]!r}, so the kernel has overwritten what its gradient needs"
                )
                raise refusal(call.names[overlap.written], f"{problem}: give it an array of its own")

    def interpret(
        self, call: Call, values: Sequence[Any], reproducible: bool | str, check: Callable[[Trace], None]
    ) -> None:
        trace, _ = self.trace(call, reproducible)
        check(trace)
        with compiling():
            from tilemlir.gradients.evaluator import evaluate

            evaluate(trace, values)


def _require_arrays(name: str, value: object) -> None:
    if isinstance(value, tuple):
        for place, each in enumerate(value):
            _require_arrays(f"{name}[{place}]", each)
    elif value is not None and not isinstance(value, ArraySpec):
        raise refusal(name, f"must be an array or None, not a {type(value).__name__}")
