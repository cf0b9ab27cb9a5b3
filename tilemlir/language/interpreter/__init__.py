"""Runs a kernel with NumPy, one program after the other. It shares no lowering with the compiler."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilemlir import dtypes
from tilemlir.errors import ArgumentError, LaunchError
from tilemlir.language.execution import execute
from tilemlir.language.interpreter.evaluator import Evaluator
from tilemlir.language.interpreter.silence import silenced
from tilemlir.language.launch import LaunchTable
from tilemlir.language.session import Session
from tilemlir.language.trace import ArraySpec, Trace
from tilemlir.language.tracing import record

__all__ = ["interpret"]


def interpret(function: Callable[..., object], arguments: Mapping[str, object], reproducible: bool) -> None:
    """Run `function` on NumPy arrays, numbers and compile-time values, or tuples of these.

    The body is first traced, in silence. That refuses what the compiler would before anything is written, and settles
    the types of carries and branches, which a run that skips a body could not know.
    """
    values: list[Any] = []
    abstract = {name: _abstract(value, values) for name, value in arguments.items()}
    with silenced():
        trace, notes = record(function, abstract, reproducible)
    for parameter, value in zip(trace.parameters, values, strict=False):
        if parameter.written is not None and not value.flags.writeable:
            raise ArgumentError(f"{parameter.name} is read-only, and the kernel writes to it", parameter.written)
    launch = LaunchTable()
    evaluator = Evaluator(trace, launch, values + _scratch_arrays(trace, values))
    with np.errstate(all="ignore"):
        execute(function, abstract, Session(evaluator, launch, reproducible, notes))


def _abstract(value: Any, values: list[Any]) -> object:
    """An argument as the tracer sees it. Its run-time parts go to `values`."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([_abstract(part, values) for part in value])
    if isinstance(value, np.ndarray | int | float) and not isinstance(value, bool):
        values.append(value)
    return ArraySpec(dtypes.from_numpy(value.dtype), value.shape) if isinstance(value, np.ndarray) else value


def _scratch_arrays(trace: Trace, values: list[Any]) -> list[Any]:
    shapes = trace.scratch_shapes([value.shape if isinstance(value, np.ndarray) else value for value in values])
    try:
        return [
            np.zeros(shape, each.dtype.numpy)
            for shape, each in zip(shapes, trace.parameters[len(values) :], strict=True)
        ]
    except (MemoryError, ValueError):
        raise LaunchError(f"there is no memory for scratch arrays of the shapes {shapes}", trace.location) from None
