"""Finds the user's line: the innermost frame that is neither the language's own nor a library's."""

import os
import sys
from functools import cache
from types import FrameType, TracebackType

from tilemlir.errors import SourceLocation

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_OURS = tuple(
    os.path.join(_PACKAGE, name) for name in (f"language{os.sep}", f"quant{os.sep}", "dtypes.py", "__init__.py")
)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_ARRAY_LIBRARIES = tuple(f"-packages{os.sep}{name}{os.sep}" for name in ("numpy", "torch", "triton"))


@cache
def _is_users(file: str) -> bool:
    if file.startswith((*_OURS, "<frozen ")) or any(map(file.__contains__, _ARRAY_LIBRARIES)):
        return False
    return not file.startswith(_STANDARD_LIBRARY) or "-packages" in file


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while not _is_users(frame.f_code.co_filename) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def is_asked_by_user() -> bool:
    """Whether the special method that calls this runs for the user's code, and not for the language's own."""
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_name in ("__instancecheck__", "__repr__"):
        frame = frame.f_back
    file = frame.f_code.co_filename
    return not file.startswith(_OURS) or file.endswith("builtins.py")  # Those stand in for the user's operators.


def here() -> SourceLocation:
    frame = user_frame()
    return SourceLocation(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)


def last_user_entry(traceback: TracebackType | None) -> TracebackType | None:
    found = None
    while traceback is not None:
        if _is_users(traceback.tb_frame.f_code.co_filename) and traceback.tb_lineno:
            found = traceback
        traceback = traceback.tb_next
    return found


def raised_at(traceback: TracebackType | None) -> SourceLocation | None:
    entry = last_user_entry(traceback)
    return None if entry is None else SourceLocation(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
