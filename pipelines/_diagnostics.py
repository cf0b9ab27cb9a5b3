"""MLIR's diagnostics as plain data, and as tilemlir's errors."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlir import ir

from tilemlir.dialects import build
from tilemlir.errors import CompileError, Error, SourceLocation


class Diagnostic(NamedTuple):
    severity: str
    """One of "error", "warning", "note" and "remark"."""
    message: str
    location: SourceLocation | None = None


class DiagnosedError(CompileError):
    """A failure with more to say than its cause: the notes and the further errors that follow it."""

    def __init__(self, cause: str, location: SourceLocation | None = None, more: Sequence[Diagnostic] = ()) -> None:
        super().__init__(cause, location)
        self.more = list(more)

    def __str__(self) -> str:
        more = (f"{each.severity}: {Error(each.message, each.location)}" for each in self.more)
        return "\n".join([super().__str__(), *more])


def of_error(error: Error) -> list[Diagnostic]:
    more = error.more if isinstance(error, DiagnosedError) else []
    return [Diagnostic("error", error.cause, error.location), *more]


def of_mlir(diagnostic: ir.Diagnostic | ir.DiagnosticInfo) -> list[Diagnostic]:
    """A diagnostic and then its notes."""
    return [
        Diagnostic(each.severity.name.lower(), _message(each), locate(each.location))
        for each in (diagnostic, *diagnostic.notes)
    ]


def _message(diagnostic: ir.Diagnostic | ir.DiagnosticInfo) -> str:
    try:
        return str(diagnostic.message)
    except UnicodeDecodeError as error:  # MLIR quotes the input's bytes as they are.
        return error.object.decode(errors="backslashreplace")


def is_readable(location: ir.Location) -> bool:
    """Whether the names in a location are UTF-8. The bindings abort when asked for one that is not."""
    unescaped = re.sub(rb"\\\\|\\([0-9A-F]{2})", _unescape, str(location).encode())
    return unescaped.decode(errors="ignore").encode() == unescaped


def _unescape(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 16)]) if match[1] else match[0]


def locate(location: ir.Location) -> SourceLocation | None:
    """The file position in a location. MLIR gives line 0 to what it made itself, such as an implicit module."""
    position = build.source_location(location) if is_readable(location) else None
    return position if position and position.line else None


def error_from(
    failure: ir.MLIRError, fallback: str, adjust: Callable[[Diagnostic], Diagnostic] = lambda each: each
) -> DiagnosedError:
    """What MLIR reported, or `fallback` where it failed without a word."""
    reported = [adjust(each) for diagnostic in failure.error_diagnostics for each in of_mlir(diagnostic)]
    first, *more = reported or [Diagnostic("error", fallback)]
    return DiagnosedError(first.message, first.location, more)
