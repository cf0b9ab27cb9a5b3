"""Reads the input and writes the output. `-` is the standard stream."""

import os
import shutil
import sys
from pathlib import Path

from tilemlir.errors import Error


def display_name(path: str) -> str:
    return "<stdin>" if path == "-" else os.fsencode(path).decode(errors="backslashreplace")


def read(path: str) -> bytes:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            return file.read()
    except OSError as error:
        raise Error(f"cannot read '{display_name(path)}': {error.strerror}") from None


def write(path: str, data: bytes) -> None:
    try:
        if path == "-":
            _write_standard_output(data)
        elif os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe cannot be replaced.
            Path(path).write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "standard output" if path == "-" else f"'{display_name(path)}'"
        raise Error(f"cannot write {name}: {error.strerror}") from None


def _write_standard_output(data: bytes) -> None:
    """Bypasses `sys.stdout`, which after a failure would try its buffer again at exit, and complain."""
    if sys.stdout is None:
        raise Error("cannot write standard output: it is closed")
    with open(1, "wb", closefd=False) as file:
        file.write(data)


def _replace(path: Path, data: bytes) -> None:
    """A reader sees the old file or the whole new one, even if the disk fills up."""
    temporary = path.with_name(f".tile-opt-{os.urandom(8).hex()}")
    try:
        temporary.write_bytes(data)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
