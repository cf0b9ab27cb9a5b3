"""A call that a graph leaves to the interpreter."""

from collections.abc import Callable
from typing import NamedTuple

from tilemlir.errors import LaunchError
from tilemlir.language.state.guards import State
from tilemlir.language.trace import Interface
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location


class Interpreted(NamedTuple):
    """A `Step`."""

    call: Call
    trace: Interface
    state: State
    interpret: Callable[[], None]

    def run(self) -> None:
        if not all(guard.holds() for guard in self.state.guards):
            cause = f"{self.trace.name} reads Python state that has changed since the graph was recorded"
            raise LaunchError(f"{cause}, and the interpreter runs its body again: pass arguments", caller_location())
        self.interpret()

    def recorder(self) -> None:
        return None
