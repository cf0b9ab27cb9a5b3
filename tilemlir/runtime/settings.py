"""The settings that a launch follows: the target, reproducible mode and the number of threads."""

import functools
import operator
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from tilemlir.errors import ArgumentError, TargetError
from tilemlir.hardware.cpu import Cpu, find_cpu, host_cpu
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cpu import threads
from tilemlir.runtime.cpu.layout import MAX_THREADS
from tilemlir.runtime.lock import compiling

INTERPRET = "interpret"


class Settings(NamedTuple):
    target: str | None = None
    reproducible: bool | str = False
    """True with strict products, and otherwise the `mma` of `tm.reproducible`."""
    inside_kernel: bool = False
    """Whether a kernel's body is being traced or interpreted."""
    is_recorded: bool = False
    """Whether launches are being noted, so that each has to pass through Python."""
    plans: tuple[tuple[Any, Any], ...] = ()
    """Kernels, each with the plan that it is to use. The first for a kernel counts."""
    sizes_vary: bool = False


_DEFAULT = Settings()
# The launcher tells settings by their address, so equal ones are one object, which lives for ever.
_INTERNED = {_DEFAULT: _DEFAULT}
CURRENT = ContextVar("tilemlir.settings", default=_DEFAULT)


@contextmanager
def changed(**fields: Any) -> Iterator[None]:
    settings = CURRENT.get()._replace(**fields)
    token = CURRENT.set(_INTERNED.setdefault(settings, settings))
    try:
        yield
    finally:
        CURRENT.reset(token)


def resumed(earlier: Settings) -> AbstractContextManager[None]:
    """Those that were set in a forward, for its backward. PyTorch may run that on a thread of its own."""
    return changed(**{field: value for field, value in earlier._asdict().items() if value})


@contextmanager
def reproducible(enabled: bool = True, *, mma: str = "strict") -> Iterator[None]:
    """Makes the results of the kernels that this thread or task calls depend on their inputs alone.

    `mma` says how products of 16-bit floats and fp8 are summed: by one FMA a term ("strict"), by the target's matrix
    instruction in one order ("native"), or as Hopper's sums them, on every target ("hopper").
    """
    if not isinstance(mma, str) or mma not in ("strict", "native", "hopper"):
        raise ArgumentError(f'mma is "strict", "native" or "hopper", not {mma!r}', caller_location())
    with changed(reproducible=bool(enabled) and (mma == "strict" or mma)):
        yield


def require_mode(had: bool | str, subject: str) -> None:
    """Refuses to call in reproducible mode what was fixed in another. `subject` is such as "f was compiled"."""
    if (mode := CURRENT.get().reproducible) and mode != had:
        call = "tm.reproducible()" if mode is True else f'tm.reproducible(mma="{mode}")'
        raise ArgumentError(f"{subject} outside {call}, so it cannot be called inside", caller_location())


@contextmanager
def varying_sizes(enabled: bool = True) -> Iterator[None]:
    """Has all extents above 16 share the code of large ones, so that a new length compiles nothing."""
    with changed(sizes_vary=bool(enabled)):
        yield


def set_num_threads(count: int) -> None:
    """Sets how many threads each later launch in this process may use, the caller's included."""
    if isinstance(count, bool) or not hasattr(count, "__index__") or not 1 <= operator.index(count) <= MAX_THREADS:
        cause = f"the number of threads is an integer from 1 to {MAX_THREADS}, not {count!r}"
        raise ArgumentError(cause, caller_location())
    threads.set_count(operator.index(count))


def get_num_threads() -> int:
    """How many threads a launch may use."""
    return threads.count()


def target_cpu(name: str) -> Cpu:
    """The CPU that "cpu" or "cpu:<name>" compiles for."""
    try:
        if name.partition(":")[0] != "cpu":
            raise TargetError(f"the target {name!r} is not a CPU")
        return _cpu(name)
    except TargetError as error:
        raise TargetError(error.cause, caller_location()) from None


@functools.cache
def _cpu(name: str) -> Cpu:
    with compiling():
        return host_cpu() if name == "cpu" else find_cpu(name.removeprefix("cpu:"))


def require_runnable(cpu: Cpu) -> None:
    if not cpu.runs_here():
        host = host_cpu()
        lacks = ", ".join(sorted(cpu.extensions - host.extensions))
        reason = f"lacks {lacks}" if cpu.platform == host.platform else f"is {host.triple}, not {cpu.triple}"
        raise TargetError(f"code for {cpu.name} cannot run on this CPU, which {reason}", caller_location())
