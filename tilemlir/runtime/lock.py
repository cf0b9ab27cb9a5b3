"""The lock that is held to trace, compile or load code."""

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

COMPILER_LOCK = threading.RLock()

# A fork waits for the lock, so that the child never inherits a compilation, or LLVM's own locks, half way through.
os.register_at_fork(
    before=COMPILER_LOCK.acquire, after_in_parent=COMPILER_LOCK.release, after_in_child=COMPILER_LOCK.release
)


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """A compilation makes enough objects to set off a full collection, which can take as long again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
