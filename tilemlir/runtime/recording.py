"""Notes what some Python code allocates and launches, so that it can be done again without that code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from tilemlir.errors import LaunchError
from tilemlir.runtime import settings
from tilemlir.runtime.caller import caller_location

# Takes a `Step`, and its reproducible mode.
Defer = Callable[[Any, bool | str], None]


class Recording(NamedTuple):
    runs: bool
    calls: list[tuple[Any, tuple[Any, ...], dict[str, Any]]]
    """If nothing runs: each kernel that was called, with its arguments and keywords."""
    arrays: list[Any]
    launches: list[Any]
    """Each launch with the Python state that it relies on, or None for a call that was interpreted."""
    defer: Defer | None
    """That of a graph, which takes each launch in place of `calls`."""
    idle: list[Any]
    """In a graph, the workspaces of the ops that have returned."""
    is_in_op: bool = False


RECORDING: ContextVar[Recording] = ContextVar("tilemlir.recording")


@contextmanager
def recorded(runs: bool = True, defer: Defer | None = None) -> Iterator[Recording]:
    token = RECORDING.set(recording := Recording(runs, [], [], [], defer, []))
    try:
        with settings.changed(is_recorded=True):
            yield recording
    finally:
        RECORDING.reset(token)


def deferring() -> Defer | None:
    """That of the graph which this thread or task is recording."""
    return RECORDING.get().defer if settings.CURRENT.get().is_recorded else None


def refuse_in_graph(what: str, advice: str) -> None:
    if deferring() is not None:
        raise LaunchError(f"{what} cannot be recorded in a tm.Graph: {advice}", caller_location())
