"""The Python side of the native launcher: it handles each call that is new, and records it for the next time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir.errors import TraceError
from tilemlir.language.state.guards import State
from tilemlir.runtime import settings
from tilemlir.runtime.call import Call, Parameters
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.checks import written_tensors
from tilemlir.runtime.cpu.entries import is_read_natively, make_entry
from tilemlir.runtime.cpu.native import native
from tilemlir.runtime.recording import RECORDING
from tilemlir.runtime.table import Table
from tilemlir.runtime.target import Launch, Links

MAX_RECORDS = 1024


Prepared = tuple[Launch, State]


class NativeCall(ABC):
    """Something to call, whose repeated calls run no Python."""

    def __init__(self) -> None:
        self._entries: Table[bytes, Any] = Table(MAX_RECORDS)
        self._is_native = False
        self.call: Callable[..., Any] = self._call_in_python
        """It becomes the native launcher at the first launch."""

    def forget(self) -> None:
        """Has every call prepared afresh."""
        self._entries.clear()

    def _call_in_python(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._miss((*arguments, *keywords.values()), tuple(keywords), None, None)

    @abstractmethod
    def _miss(
        self, passed: tuple[Any, ...], keywords: tuple[str, ...] | None, key: bytes | None, float_key: bytes | None
    ) -> Any:
        """Carries out a call that the launcher has no entry for. It may file one under either key."""

    def _go_native(self) -> None:
        if not self._is_native and native().reads_arguments:
            self._is_native = True
            self.call = native().launcher(self._entries, self._miss)


class Dispatcher(NativeCall):
    def __init__(self, owner: object, parameters: Parameters, prepare: Callable[[Call], Prepared | None]) -> None:
        """`prepare` checks a call and gives its launch, or None if it has carried the call out in another way."""
        super().__init__()
        self._owner = owner
        self._parameters = parameters
        self._prepare = prepare

    def _miss(
        self, passed: tuple[Any, ...], keywords: tuple[str, ...] | None, key: bytes | None, float_key: bytes | None
    ) -> None:
        refuse_inside_kernel()
        if settings.CURRENT.get().is_recorded and not RECORDING.get().runs:
            if (defer := RECORDING.get().defer) is None:
                RECORDING.get().calls.append((self._owner, *split_arguments(passed, keywords)))
            elif (deferred := self._prepare(Call(self._parameters, passed, keywords or ()))) is not None:
                defer(deferred[0], settings.CURRENT.get().reproducible)
            return
        prepared = self._prepare(call := Call(self._parameters, passed, keywords or ()))
        if settings.CURRENT.get().is_recorded:
            RECORDING.get().launches.append(prepared)
            key = None
        if prepared is None:
            return
        launch, state = prepared
        launch.run()
        self._go_native()
        if key is None or float_key is None or not state.holds() or (links := _links(launch)) is None:
            return
        if (entry := make_entry([(launch, links)], state.renewed(), call.constants)) is not None:
            self._entries.pop(key, None)  # One that another trace left there would hide the other key.
            self._entries.add(float_key if _depends_on_floats(launch) else key, entry)


def _links(launch: Launch) -> Links | None:
    """None unless the launcher sees all that differs between this call and another with its key."""
    call, values = launch.call, {}
    for index, (source, leaf) in enumerate(zip(call.sources, call.leaves, strict=True)):
        if index in call.arrays and (leaf is None or not is_read_natively(source)):
            return None
        # The launcher knows other floats by their identity.
        if leaf is not None and (index in call.arrays or type(source) is float or isinstance(source, np.floating)):
            values[index] = leaf, 0
    return Links(values, [values[index][0] for index in written_tensors(launch.trace, call)])


def split_arguments(
    passed: tuple[Any, ...], keywords: tuple[str, ...] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    count = len(passed) - len(keywords or ())
    return passed[:count], dict(zip(keywords or (), passed[count:], strict=True))


def refuse_inside_kernel() -> None:
    if settings.CURRENT.get().inside_kernel:
        cause = "a kernel cannot be called from the body of another: mark the shared code with @tm.function"
        raise TraceError(cause, caller_location())


def _depends_on_floats(launch: Launch) -> bool:
    """Whether a float's value enters a specialisation, an assertion or the shape of a scratch array."""
    read = (node.detail[0] for node in launch.trace.conditions.nodes if node.name == "parameter")
    return any(isinstance(launch.call.values[index], float) for index in read)
