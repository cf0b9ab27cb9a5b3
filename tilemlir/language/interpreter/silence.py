"""Keeps one thread's prints and breakpoints quiet, while the interpreter traces a body that it is about to run."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

# The streams and the hook belong to the whole process, so threads take turns.
from tilemlir.runtime.lock import COMPILER_LOCK


class _Muted:
    """A stream that drops what the thread that made it writes."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._thread = threading.get_ident()

    def write(self, text: str) -> int:
        if self._stream is not None and threading.get_ident() != self._thread:
            self._stream.write(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def silenced() -> Iterator[None]:
    with COMPILER_LOCK, ExitStack() as stack:
        hook, thread = sys.breakpointhook, threading.get_ident()

        def muted_hook(*args: Any, **kwargs: Any) -> Any:
            return None if threading.get_ident() == thread else hook(*args, **kwargs)

        streams: list[Any] = [_Muted(sys.stdout), _Muted(sys.stderr)]
        stack.enter_context(redirect_stdout(streams[0]))
        stack.enter_context(redirect_stderr(streams[1]))
        stack.callback(setattr, sys, "breakpointhook", hook)
        sys.breakpointhook = muted_hook
        yield
