"""Runs a kernel with NumPy, one program after the other. It shares no lowering with the compiler."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilemlir.errors import LaunchError, TraceError
from tilemlir.language.execution import execute
from tilemlir.language.interpreter.evaluator import Evaluator
from tilemlir.language.interpreter.silence import silenced
from tilemlir.language.launch import LaunchTable
from tilemlir.language.session import Session
from tilemlir.language.trace import Trace
from tilemlir.language.tracing import record

__all__ = ["interpret", "scratch_arrays"]


def interpret(
    function: Callable[..., object],
    arguments: Mapping[str, object],
    values: Sequence[Any],
    reproducible: bool | str,
    check: Callable[[Trace], None],
) -> None:
    """Run `function`. The arguments are as for tracing, and `values` has each array or number among them.

    The body is first traced, in silence, and `check` sees the trace. That refuses what the compiler would before
    anything is written, and settles the types of carries and branches, which a run that skips a body could not know.
    """
    with silenced():
        trace, state, rehearsal = record(function, arguments, reproducible, is_rehearsal=True)
        if (
            not state.holds()
            and record(function, arguments, reproducible, is_rehearsal=True).trace.digest != trace.digest
        ):
            cause = "the interpreter runs a body twice, and this one does something else each time, since it changes"
            raise TraceError(f"{cause} Python state that it reads: pass such values as arguments", trace.location)
    check(trace)

    launch = LaunchTable()
    evaluator = Evaluator(trace, launch, [*values, *scratch_arrays(trace, values)])
    session = Session(evaluator, launch, reproducible, rehearsal.root.notes)
    session.rewrites_helpers = rehearsal.rewrites_helpers
    with np.errstate(all="ignore"):
        execute(function, arguments, session)


def scratch_arrays(trace: Trace, values: Sequence[Any]) -> list[Any]:
    shapes = trace.scratch_shapes([value.shape if isinstance(value, np.ndarray) else value for value in values])
    try:
        return [
            np.zeros(shape, each.dtype.numpy)
            for shape, each in zip(shapes, trace.parameters[len(values) :], strict=True)
        ]
    except (MemoryError, ValueError):
        raise LaunchError(f"there is no memory for scratch arrays of the shapes {shapes}", trace.location) from None
