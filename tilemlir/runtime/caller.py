"""Finds the line of the user's program that a failure belongs to."""

import sys
from types import FrameType

from tilemlir.errors import SourceLocation

_PASSED_OVER = ("tilemlir", "torch", "contextlib", "importlib")


def caller_location() -> SourceLocation | None:
    """The innermost running line outside this package and PyTorch, which may stand between it and its caller."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _PASSED_OVER:
            return SourceLocation(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
