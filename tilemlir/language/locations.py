"""Finds the user's line: the innermost frame that is neither the language's own nor a library's."""

import os
import sys
from functools import cache
from types import FrameType, TracebackType

from tilemlir.errors import SourceLocation

_LANGUAGE = os.path.dirname(__file__) + os.sep
_DTYPES = os.path.join(os.path.dirname(os.path.dirname(__file__)), "dtypes.py")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_NUMPY = f"{os.sep}site-packages{os.sep}numpy{os.sep}"


@cache
def _is_users(file: str) -> bool:
    if file.startswith((_LANGUAGE, _DTYPES, "<frozen ")) or _NUMPY in file:
        return False
    return not file.startswith(_STANDARD_LIBRARY) or "-packages" in file


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while not _is_users(frame.f_code.co_filename) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def here() -> SourceLocation:
    frame = user_frame()
    return SourceLocation(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)


def raised_at(traceback: TracebackType | None) -> SourceLocation | None:
    location = None
    while traceback is not None:
        if _is_users(file := traceback.tb_frame.f_code.co_filename) and traceback.tb_lineno:
            location = SourceLocation(file, traceback.tb_lineno)
        traceback = traceback.tb_next
    return location
