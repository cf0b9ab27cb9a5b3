"""The Python side of the native launcher: it handles each call that is new, and records it for the next time."""

from collections.abc import Callable
from typing import Any

from tilemlir.errors import TraceError
from tilemlir.runtime import settings
from tilemlir.runtime.call import Call, Parameters
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cpu.native import native
from tilemlir.runtime.table import Table
from tilemlir.runtime.target import Launch

MAX_RECORDS = 1024


class Dispatcher:
    def __init__(self, parameters: Parameters, prepare: Callable[[Call], Launch | None]) -> None:
        """`prepare` checks a call and gives its launch, or None if it has carried the call out in another way."""
        self._parameters = parameters
        self._prepare = prepare
        self._records: Table[bytes, Any] = Table(MAX_RECORDS)
        self._is_native = False
        self.call: Callable[..., None] = self._call_in_python
        """Takes the kernel's arguments. It becomes the native launcher at the first launch."""

    def forget(self) -> None:
        """Has every call prepared afresh."""
        self._records.clear()

    def _call_in_python(self, /, *arguments: Any, **keywords: Any) -> None:
        self._miss((*arguments, *keywords.values()), tuple(keywords), None, None)

    def _miss(
        self, passed: tuple[Any, ...], keywords: tuple[str, ...] | None, key: bytes | None, float_key: bytes | None
    ) -> None:
        refuse_inside_kernel()
        launch = self._prepare(Call(self._parameters, passed, keywords or ()))
        if launch is None:
            return
        launch.run()
        if key is not None and float_key is not None and (entry := launch.native_entry()) is not None:
            self._records.add(float_key if _depends_on_floats(launch) else key, (*entry, launch.call.constants))
        elif not self._is_native and native().reads_arguments:
            self._is_native = True
            self.call = native().launcher(self._records, self._miss)


def refuse_inside_kernel() -> None:
    if settings.CURRENT.get().inside_kernel:
        cause = "a kernel cannot be called from the body of another: mark the shared code with @tm.function"
        raise TraceError(cause, caller_location())


def _depends_on_floats(launch: Launch) -> bool:
    """Whether a float's value enters a specialisation, an assertion or the shape of a scratch array."""
    read = (node.detail[0] for node in launch.trace.conditions.nodes if node.name == "parameter")
    return any(isinstance(launch.call.values[index], float) for index in read)
