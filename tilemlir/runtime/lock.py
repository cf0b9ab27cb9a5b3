"""The lock that is held to trace, compile or load code."""

import os
import threading

COMPILER_LOCK = threading.RLock()

# A fork waits for the lock, so that the child never inherits a compilation, or LLVM's own locks, half way through.
os.register_at_fork(
    before=COMPILER_LOCK.acquire, after_in_parent=COMPILER_LOCK.release, after_in_child=COMPILER_LOCK.release
)
